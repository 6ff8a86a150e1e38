//! The passes between checked handlers and what the back end and the interpreter are given.

use std::fmt;

use rtap_ir::abi::ProbeKind;
use rtap_ir::{
    Event, Function, FunctionId, Global, GlobalId, Holds, Home, IndexVec, Module, Op, PerfEvent,
    Trigger, Type, Unit, UserBlock, verify,
};
use rtap_probes::Runs;
use rtap_syntax::Diagnostic;

use crate::builder::{constant_op, zero};
use crate::effects::Summaries;
use crate::handler::Handler;
use crate::inline::Inliner;
use crate::kernel::{
    Deferral, Fuser, OnError, Recipes, expand_captures, expand_formats, infer_bounds, name_sites,
};
use crate::legality::check_context;
use crate::link::{link, reachable};
use crate::optimise::{Side, absorb_constants, promote, simplify};
use crate::placement::{place_globals, size_maps};
use crate::specialise::specialise;
use crate::{Errors, refuse};

/// A script in its final IR, with each global in its home.
#[derive(Debug)]
pub struct Optimised {
    pub module: Module,
    pub blocks: Vec<UserBlock>,
    pub units: Vec<Unit>,
}

pub fn optimise(
    mut module: Module,
    mut handlers: Vec<Handler<Runs>>,
    suppress_errors: bool,
    warnings: &mut Vec<Diagnostic>,
) -> Result<Optimised, Errors> {
    build_ssa(&mut module, &mut handlers);
    let summaries = Summaries::of(&module);
    let (mut in_userspace, mut in_kernel) = split(handlers, &summaries, warnings);

    let mut inliner = Inliner::new(&module, &summaries);
    let bodies = in_userspace.iter_mut().map(|handler| (&mut handler.function, handler.kind));
    let bodies =
        bodies.chain(in_kernel.iter_mut().map(|handler| (&mut handler.function, handler.kind)));
    refuse(
        bodies
            .filter_map(|(function, kind)| specialise(function, kind, &module, &mut inliner).err())
            .collect(),
    )?;
    inline_needed_calls(&mut in_kernel, &module, &summaries, &mut inliner)?;
    refuse(
        in_kernel
            .iter()
            .flat_map(|handler| check_context(&handler.function, handler.kind))
            .collect(),
    )?;

    let on_error = error_policy(&mut module, suppress_errors);
    let mut units = Fuser { module: &mut module, handlers: &in_kernel, on_error }.units();
    let deferral = Deferral::of(
        &units.iter().map(|unit| &unit.function).collect::<Vec<_>>(),
        &module,
        &summaries,
    );
    refuse(deferral.check())?;
    let mut recipes = Recipes::new(&mut module, &deferral);
    units
        .iter_mut()
        .enumerate()
        .for_each(|(index, unit)| recipes.extract(index, &mut unit.function));
    for unit in &mut units {
        simplify(&mut unit.function, &module, Side::Kernel);
        absorb_constants(&mut unit.function);
        refuse(expand_captures(&mut unit.function, &mut module))?;
        expand_formats(&mut unit.function, &mut module);
        simplify(&mut unit.function, &module, Side::Kernel);
    }

    let mut blocks = user_blocks(in_userspace, &mut module);
    link(&mut module, &mut blocks, &mut units);
    finish_userspace(&mut module, &blocks)?;
    link(&mut module, &mut blocks, &mut units);
    refuse(place_globals(&mut module, &units, &blocks, &deferral))?;
    infer_bounds(
        &mut units.iter_mut().map(|unit| &mut unit.function).collect::<Vec<_>>(),
        &mut module,
    );
    refuse(size_maps(&mut module))?;

    let optimised = Optimised { module, blocks, units };
    if cfg!(debug_assertions) {
        optimised.verify()?;
    }
    Ok(optimised)
}

/// Promotes locals, and takes each scalar that nothing assigns for the constant that it is.
fn build_ssa(module: &mut Module, handlers: &mut [Handler<Runs>]) {
    let mut functions = std::mem::take(&mut module.functions);
    let mut all: Vec<&mut Function> = functions
        .iter_mut()
        .chain(handlers.iter_mut().map(|handler| &mut handler.function))
        .collect();
    let mut varies: IndexVec<GlobalId, bool> =
        module.globals.iter().map(|global| !global.keys.is_empty()).collect();
    for inst in all.iter().flat_map(|function| function.insts()) {
        if let Op::Store(id) | Op::Add(id) | Op::Delete(id, _) = inst.op {
            varies[id] = true;
        }
    }
    for function in &mut all {
        for inst in function.insts_mut() {
            if let Op::Load(id) = inst.op
                && let (false, &Holds::Value(ty)) = (varies[id], &module[id].holds)
            {
                inst.op = constant_op(module[id].initial.clone().unwrap_or(zero(ty)));
            }
        }
        promote(function);
        simplify(function, module, Side::User);
    }
    module.functions = functions;
}

/// A trigger, and the number that orders it among its like.
type Moment = (Trigger, i64);

/// Sorts handlers by where they run. A timer that asks about the current task runs in the kernel.
fn split(
    handlers: Vec<Handler<Runs>>,
    summaries: &Summaries,
    warnings: &mut Vec<Diagnostic>,
) -> (Vec<Handler<Moment>>, Vec<Handler<Event>>) {
    let (mut in_userspace, mut in_kernel) = (Vec::new(), Vec::new());
    for Handler { function, kind, sites } in handlers {
        let (mut moments, mut events) = (Vec::new(), Vec::new());
        for (runs, names) in sites {
            match runs {
                Runs::Never => {}
                Runs::Kernel(event) => events.push((event, names)),
                Runs::User { trigger: Trigger::Timer { period, jitter }, .. }
                    if summaries.within(&function).needs_task =>
                {
                    if !jitter.is_zero() {
                        let warning = Diagnostic::warning("`.randomize` has no effect here");
                        warnings.push(warning.at(function.span).note(
                            "a timer that asks about the current task runs on a fixed clock in the kernel",
                        ));
                    }
                    events.push((Event::Perf(PerfEvent::Timer { period }), names));
                }
                Runs::User { trigger, sequence } => moments.push(((trigger, sequence), names)),
            }
        }
        if !moments.is_empty() {
            in_userspace.push(Handler { function: function.clone(), kind, sites: moments });
        }
        if !events.is_empty() {
            let kind = if kind == ProbeKind::Userspace { ProbeKind::Perf } else { kind };
            in_kernel.push(Handler { function, kind, sites: events });
        }
    }
    (in_userspace, in_kernel)
}

/// Inlines the pure calls whose results the kernel needs, and then those that these make.
fn inline_needed_calls(
    handlers: &mut [Handler<Event>],
    module: &Module,
    summaries: &Summaries,
    inliner: &mut Inliner<'_>,
) -> Result<(), Errors> {
    loop {
        let deferral = Deferral::of(
            &handlers.iter().map(|handler| &handler.function).collect::<Vec<_>>(),
            module,
            summaries,
        );
        let mut settled = true;
        for (index, Handler { function, kind, .. }) in handlers.iter_mut().enumerate() {
            let needed = |value| deferral.is_needed(index, value);
            if function.insts().any(|inst| {
                matches!(inst.op, Op::Call(_)) && inst.results.iter().copied().any(needed)
            }) {
                inliner.inline_calls(function, *kind, &needed).map_err(|error| vec![error])?;
                settled = false;
            }
        }
        if settled {
            return Ok(());
        }
    }
}

fn error_policy(module: &mut Module, suppress_errors: bool) -> OnError {
    if suppress_errors {
        return OnError::Count;
    } else if module.limits.max_errors == 0 {
        return OnError::Stop;
    }
    module.globals.push(Global {
        name: "__errors".into(),
        span: rtap_ir::Span::default(),
        keys: Vec::new(),
        holds: Holds::Value(Type::Long),
        initial: None,
        capacity: 1,
        sized: false,
        wraps: false,
        home: Home::User,
    });
    OnError::CountThenStop(GlobalId(module.globals.len() as u32 - 1))
}

fn user_blocks(handlers: Vec<Handler<Moment>>, module: &mut Module) -> Vec<UserBlock> {
    let mut blocks = Vec::new();
    for handler in handlers {
        for ((trigger, sequence), names) in &handler.sites {
            let mut function =
                Function { name: names.texts[0].to_string(), ..handler.function.clone() };
            name_sites(&mut function, &[names], module);
            blocks.push((
                *sequence,
                UserBlock {
                    trigger: *trigger,
                    function: FunctionId(module.functions.len() as u32),
                },
            ));
            module.functions.push(function);
        }
    }
    blocks.sort_by_key(|&(sequence, _)| sequence);
    blocks.into_iter().map(|(_, block)| block).collect()
}

/// Specialises for the interpreter the blocks, the recipes and the functions that they call.
fn finish_userspace(module: &mut Module, blocks: &[UserBlock]) -> Result<(), Errors> {
    let summaries = Summaries::of(module);
    let mut inliner = Inliner::new(module, &summaries);
    let mut functions = module.functions.clone();
    for function in &mut functions {
        inliner.flatten(function, ProbeKind::Userspace).map_err(|error| vec![error])?;
        absorb_constants(function);
        simplify(function, module, Side::User);
    }
    module.functions = functions;
    let run = reachable(module, blocks.iter().map(|block| block.function));
    refuse(
        run.into_iter().flat_map(|id| check_context(&module[id], ProbeKind::Userspace)).collect(),
    )
}

impl Optimised {
    fn verify(&self) -> Result<(), Errors> {
        let in_userspace = self.module.functions.iter().map(|function| (function, false));
        for (function, kernel) in
            in_userspace.chain(self.units.iter().map(|unit| (&unit.function, true)))
        {
            verify(function, &self.module, kernel).map_err(|fault| {
                vec![
                    Diagnostic::error(
                        "rtap made faulty code for this; please report the script as a bug",
                    )
                    .at(function.span)
                    .note(fault),
                ]
            })?;
        }
        Ok(())
    }
}

impl fmt::Display for Optimised {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.module.globals.iter().try_for_each(|global| writeln!(f, "{global}"))?;
        for Unit { function, kind, attach } in &self.units {
            let sites = match attach {
                rtap_ir::Attach::Events(events) => events.len(),
                rtap_ir::Attach::Slots { slots, .. } => slots.len(),
            };
            let kind = format!("{kind:?}");
            let kind = kind.split(' ').next().unwrap_or_default();
            write!(
                f,
                "\n# in the kernel: {kind}, {sites} site{}\n{}",
                if sites == 1 { "" } else { "s" },
                function.display(&self.module)
            )?;
        }
        let functions = &self.module.functions.raw[1..];
        functions.iter().try_for_each(|function| {
            write!(f, "\n# in userspace\n{}", function.display(&self.module))
        })
    }
}

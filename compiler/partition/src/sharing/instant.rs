//! Gives each timer its turn among the handlers' runs.
//!
//! Userspace can be descheduled, so it never makes a handler wait. A timer that uses locked globals
//! has one program in the kernel take the lock, take snapshots, and make the timer's changes to them
//! there and then. The block then runs whole on the snapshots, for its output and its other globals.

use rtap_diagnostic::Diagnostic;
use rtap_ir::abi::ProbeKind;
use rtap_ir::builder::Builder;
use rtap_ir::{
    BinaryOp, BlockId, Draft, Event, Function, Global, GlobalId, Handler, Home, IndexVec, Inst,
    Intrinsic, Module, Op, Runs, SiteNames, Terminator, Turn, Type, group_by,
};
use rtap_optimise::{Call, Inliner, Side, Summaries, absorb_constants, simplify, size, splice};

use super::slice::{Obstacle, Slice};
use super::uses::{BlockUses, Uses};
use crate::strings::Deferral;

/// A bit of the instant's argument stands for each timer.
const MOST_TURNS: usize = 63;
/// All timers' parts make one program, which has to stay within the kernel's limits.
const MOST_LOOPS: usize = 40;
const MOST_INSTRUCTIONS: usize = 5000;

const TOO_LARGE: &str = "it is too large for the kernel";

/// A timer that uses locked globals.
struct Timer {
    handler: usize,
    /// The block with its calls inlined, and what of it makes its changes to locked globals.
    changes: Result<Option<(Function, Slice)>, Obstacle>,
}

pub fn give_timers_their_turns(
    draft: &mut Draft,
    uses: &IndexVec<GlobalId, Uses>,
    blocks: &IndexVec<GlobalId, BlockUses>,
    summaries: &Summaries,
) {
    // What a timer's changes depend on has to be locked too, which makes more changes matter.
    let timers = loop {
        let mut more: Vec<GlobalId> = Vec::new();
        let timers = plan(draft, uses, summaries, &mut more);
        // Nothing changes these while tracing, so anyone may read them.
        for id in
            more.extract_if(.., |&mut id| !uses[id].is_written() && !blocks[id].written_by_timer)
        {
            draft.module.globals[id].home = Home::Published { switched: false };
        }
        more.retain(|&id| !draft.module[id].home.is_locked());
        if more.is_empty() {
            break timers;
        }
        more.into_iter()
            .for_each(|id| draft.module.globals[id].home = Home::Locked { snapshots: false });
    };
    let Some(first) = timers.first() else { return };
    let mut instant = Instant::new(draft.handlers[first.handler].function.span);
    for (bit, Timer { handler, changes }) in timers.into_iter().enumerate() {
        let handler = &mut draft.handlers[handler];
        match changes {
            Ok(changes) => {
                handler.turn = Turn::AtInstant(bit as u8);
                instant.add(bit, handler, changes, &mut draft.module);
            }
            Err(obstacle) => {
                handler.turn = Turn::Pausing;
                draft.warnings.push(pause_warning(handler, obstacle, &draft.module));
            }
        }
    }
    if draft.handlers.iter().any(|handler| matches!(handler.turn, Turn::AtInstant(_))) {
        draft.handlers.push(instant.finish(&mut draft.module));
    }
}

/// Adds to `more` the globals that have to be locked.
fn plan(
    draft: &Draft,
    uses: &IndexVec<GlobalId, Uses>,
    summaries: &Summaries,
    more: &mut Vec<GlobalId>,
) -> Vec<Timer> {
    let module = &draft.module;
    let (mut timers, mut loops, mut instructions) = (Vec::new(), 0, 0);
    for (index, handler) in draft.handlers.iter().enumerate().filter(|(_, it)| it.is_timer()) {
        let accesses: Vec<(GlobalId, &Inst)> = module
            .insts_from(&handler.function)
            .filter_map(|inst| Some((inst.op.global()?, inst)))
            .collect();
        // A copy is published when the block ends, which is too late if it also saw an earlier instant.
        if accesses.iter().any(|&(id, _)| uses[id].is_written() || module[id].home.is_locked()) {
            let written = accesses.iter().filter(|(_, inst)| inst.op.writes()).map(|&(id, _)| id);
            more.extend(written.filter(|&id| matches!(module[id].home, Home::Published { .. })));
        }
        let mut locked = accesses.iter().filter(|&&(id, _)| module[id].home.is_locked()).peekable();
        let Some(&&(_, first)) = locked.peek() else { continue };
        let mut changes = match locked.find(|(_, inst)| inst.op.writes()) {
            _ if timers.len() >= MOST_TURNS => {
                Err(Obstacle::new(first.span, "there are too many such timers"))
            }
            Some(_) => changes_of(handler, draft, summaries).map(Some),
            None => Ok(None),
        };
        if let Ok(Some((_, Slice { kernel_part, .. }))) = &changes {
            let own_loops = kernel_part
                .nests()
                .iter_enumerated()
                .filter(|(id, nest)| **nest == Some(*id))
                .count()
                + kernel_part.insts().filter(|inst| matches!(inst.op, Op::Walk(..))).count();
            if loops + own_loops > MOST_LOOPS
                || instructions + size(kernel_part) > MOST_INSTRUCTIONS
            {
                changes = Err(Obstacle::new(kernel_part.span, TOO_LARGE));
            } else {
                (loops, instructions) = (loops + own_loops, instructions + size(kernel_part));
                more.extend(kernel_part.insts().filter_map(|inst| inst.op.global()));
            }
        }
        timers.push(Timer { handler: index, changes });
    }
    timers
}

fn changes_of(
    handler: &Handler,
    draft: &Draft,
    summaries: &Summaries,
) -> Result<(Function, Slice), Obstacle> {
    let (module, mut whole) = (&draft.module, handler.function.clone());
    let inlined = Inliner::thorough(module, summaries).flatten(&mut whole, ProbeKind::Userspace);
    inlined.map_err(|_| Obstacle::new(whole.span, TOO_LARGE))?;
    let tolerant = draft.suppress_errors || module.limits.max_errors > 0;
    let slice = Slice::of(&whole, module, tolerant, |id| module[id].home.is_locked())?;

    // The kernel must have the bytes of what it looks at, and one term for each key.
    let in_kernel = draft.handlers.iter().filter(|handler| handler.in_kernel());
    let functions: Vec<&Function> =
        in_kernel.map(|it| &it.function).chain([&slice.kernel_part]).collect();
    let deferral = Deferral::of(&functions, module, summaries);
    let is_remote =
        |inst: &&Inst| inst.op.global().is_some_and(|id| deferral.has_ambiguous_keys(id, module));
    let remote = slice.kernel_part.insts().find(is_remote).map(|inst| inst.span);
    match remote.or_else(|| deferral.check().first()?.span) {
        Some(span) => Err(Obstacle::new(span, "only userspace can spell this text")),
        None => Ok((whole, slice)),
    }
}

fn pause_warning(handler: &Handler, obstacle: Obstacle, module: &Module) -> Diagnostic {
    let locked = |inst: &&Inst| inst.op.global().is_some_and(|id| module[id].home.is_locked());
    let change =
        module.insts_from(&handler.function).filter(locked).max_by_key(|inst| inst.op.writes());
    let (name, span) = change
        .and_then(|inst| Some((&*module[inst.op.global()?].name, inst.span)))
        .unwrap_or_default();
    Diagnostic::warning(format!("handlers that use `{name}` are skipped while this timer runs"))
        .label(span, "this change cannot be made in the kernel")
        .secondary(obstacle.span, obstacle.why)
        .note("skipped runs are counted; to avoid them, let the change depend only on numbers, plain strings and clocks")
}

/// The kernel's part of all timers, being built.
struct Instant {
    /// Hidden globals, each with what the kernel reads into it.
    inputs: Vec<(GlobalId, Intrinsic)>,
    /// Each locked global that timers read, with their bits.
    snapshots: Vec<(GlobalId, i64)>,
    parts: Vec<(i64, Function)>,
    span: rtap_ir::Span,
}

impl Instant {
    fn new(span: rtap_ir::Span) -> Instant {
        Instant { inputs: Vec::new(), snapshots: Vec::new(), parts: Vec::new(), span }
    }

    fn add(
        &mut self,
        bit: usize,
        handler: &mut Handler,
        changes: Option<(Function, Slice)>,
        module: &mut Module,
    ) {
        if let Some((mut whole, Slice { mut kernel_part, inputs })) = changes {
            // Both halves must see the same time, and the same random numbers.
            for (value, intrinsic) in inputs {
                let known = self
                    .inputs
                    .iter()
                    .find(|(_, its)| *its == intrinsic && intrinsic != Intrinsic::Random);
                let id = known.map(|&(id, _)| id).unwrap_or_else(|| {
                    let (name, home) = (
                        format!("__instant{}", self.inputs.len()),
                        Home::Locked { snapshots: false },
                    );
                    let id = module.globals.push(Global { home, ..Global::counter(&name) });
                    self.inputs.push((id, intrinsic));
                    id
                });
                let both = whole.insts_mut().chain(kernel_part.insts_mut());
                both.filter(|inst| inst.results[..] == [value])
                    .for_each(|inst| inst.op = Op::Load(id));
            }
            absorb_constants(&mut kernel_part, module);
            self.parts.push((1 << bit, kernel_part));
            handler.function = whole;
        }
        let looks = |inst: &&Inst| inst.op.looks();
        let used =
            module.insts_from(&handler.function).filter(looks).filter_map(|inst| inst.op.global());
        self.snapshots
            .extend(used.filter(|&id| module[id].home.is_locked()).map(|id| (id, 1 << bit)));
    }

    fn finish(self, module: &mut Module) -> Handler {
        let mut function = Function::new("timers", self.span);
        let mut builder = Builder::at(&mut function, BlockId(0), self.span);
        let due = builder.fixed(Intrinsic::Argument, 0)[0];
        builder.intrinsic(Intrinsic::Switch, &[]);
        for (id, intrinsic) in self.inputs {
            let value = builder.ask(intrinsic, &[]);
            builder.emit(Op::Store(id), &[value], &[Type::Long]);
        }
        // Does what `build` adds if any of `bits` is due.
        let mut when = |bits: i64, build: &mut dyn FnMut(&mut Builder<'_>, BlockId)| {
            let is_due = builder.immediate(BinaryOp::And, due, bits);
            let next = builder.require(is_due);
            build(&mut builder, next);
            builder.block = next;
        };
        let all = |bits: Vec<i64>| bits.into_iter().fold(0, |all, bit| all | bit);
        let wanted = group_by(self.snapshots).into_iter().map(|(id, bits)| (all(bits), id));
        for (bits, globals) in group_by(wanted) {
            when(bits, &mut |builder, next| {
                for &id in &globals {
                    module.globals[id].home = Home::Locked { snapshots: true };
                    builder.emit(Op::Snapshot(id), &[], &[]);
                }
                builder.jump(next);
            });
        }
        for (bit, part) in &self.parts {
            when(*bit, &mut |builder, next| {
                let call = Call { args: Vec::new(), ok: next, error: None, span: part.span };
                splice(builder.function, builder.block, part, &call);
            });
        }
        builder.end(Terminator::Return(None));
        simplify(&mut function, module, Side::Kernel);
        let site = (Runs::Kernel(Event::Instant), SiteNames::default());
        Handler::new(function, ProbeKind::Tracepoint, vec![site])
    }
}

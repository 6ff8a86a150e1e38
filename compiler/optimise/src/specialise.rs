//! Makes a handler whole: with its calls inlined, and with what lasts for one run of it resolved.

use rtap_diagnostic::{Diagnostic, Errors};
use rtap_ir::abi::ProbeKind;
use rtap_ir::builder::{constant_op, rewrite, zero};
use rtap_ir::{
    BinaryOp, Draft, Function, Holds, Home, Intrinsic, LocalId, Module, Op, Terminator, Type,
    parallel,
};

use crate::inline::{Inliner, side_of};
use crate::{promote, simplify};

pub fn specialise_handlers(Draft { module, handlers, .. }: &mut Draft) -> Result<(), Errors> {
    let summaries = crate::Summaries::of(module);
    let outcomes = parallel::map_with(
        handlers,
        || Inliner::new(module, &summaries),
        |inliner, it| specialise(&mut it.function, it.kind, module, inliner),
    );
    rtap_diagnostic::refuse(outcomes.into_iter().filter_map(Result::err).collect())
}

/// Specialises for the interpreter the blocks, the recipes and what they call, and drops the rest.
pub fn finish_userspace(draft: &mut Draft) -> Result<(), Errors> {
    crate::sweep::sweep(draft);
    let module = &draft.module;
    let summaries = crate::Summaries::of(module);
    let finish = |inliner: &mut Inliner<'_>, function: &Function| {
        let mut function = function.clone();
        inliner.flatten(&mut function, ProbeKind::Userspace)?;
        crate::absorb_constants(&mut function, module);
        simplify(&mut function, module, crate::Side::User);
        Ok(function)
    };
    let finished =
        parallel::map_with(&module.functions, || Inliner::new(module, &summaries), finish);
    draft.module.functions = finished.into_iter().collect::<Result<_, Diagnostic>>()?;
    crate::sweep::sweep(draft);
    Ok(())
}

/// In place of [`finish_userspace`]: answers what functions ask about their probe, and no more.
pub fn answer_for_userspace(draft: &mut Draft) -> Result<(), Errors> {
    let functions = draft.module.functions.iter_mut();
    functions.for_each(|function| crate::inline::answer_for_kind(function, ProbeKind::Userspace));
    Ok(())
}

fn specialise(
    function: &mut Function,
    kind: ProbeKind,
    module: &Module,
    inliner: &mut Inliner<'_>,
) -> Result<(), Diagnostic> {
    inliner.flatten(function, kind)?;
    let in_kernel = kind != ProbeKind::Userspace;
    // Each global of one run is the local of its own number, and the loop budget comes after them.
    let turns = LocalId(module.globals.len() as u32);
    let mut changed = false;
    rewrite(function, |builder, inst| {
        let per_run = inst.op.global().filter(|&id| in_kernel && module[id].home == Home::Run);
        match (&inst.op, per_run) {
            (Op::Intrinsic(Intrinsic::Abort), _) => {
                builder.intrinsic(Intrinsic::Exit, &[]);
                builder.end(Terminator::Return(None));
                builder.block = builder.function.add_block();
            }
            (Op::Intrinsic(Intrinsic::Spend), _) => {
                let before = builder.value(Op::GetLocal(turns), &[], Type::Long);
                let (after, most) = (
                    builder.immediate(BinaryOp::Add, before, 1),
                    builder.long(module.limits.max_action.into()),
                );
                builder.define(Op::SetLocal(turns), &[after], &[]);
                builder.define(Op::Binary(BinaryOp::Le), &[after, most], &inst.results);
            }
            (Op::Load(_), Some(id)) => {
                builder.define(Op::GetLocal(LocalId(id.0)), &[], &inst.results)
            }
            (op, Some(id)) => {
                let value = match (op, &module[id].holds) {
                    (Op::Add(_), _) => {
                        builder.define(Op::GetLocal(LocalId(id.0)), &[], &inst.results[1..]);
                        builder.binary(BinaryOp::Add, inst.results[1], inst.args[0])
                    }
                    (Op::Delete(..), &Holds::Value(ty)) => {
                        builder.value(constant_op(zero(ty)), &[], ty)
                    }
                    _ => inst.args[0],
                };
                builder.define(Op::SetLocal(LocalId(id.0)), &[value], &[]);
                if let Some(&ok) = inst.results.first() {
                    builder.define(Op::Const(1), &[], &[ok]);
                }
            }
            _ => return Some(inst),
        }
        changed = true;
        None
    });
    if changed {
        promote(function);
        simplify(function, module, side_of(kind));
    }
    Ok(())
}

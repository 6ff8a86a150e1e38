//! Has the kernel itself name the kernel addresses and stacks whose text a handler needs.
//!
//! That takes a microsecond or two for each frame, so the same text is still left to userspace
//! wherever it is only printed, stored or counted by.

use rtap_ir::builder::{Definitions, definitions};
use rtap_ir::stacks::Style;
use rtap_ir::{
    Function, FunctionId, IndexVec, Inst, Intrinsic, Module, Op, Spellers, Terminator, Value,
};

use super::deferral::{Deferral, is_output};
use super::graph::argument_columns;

/// The function that spells in the kernel what this instruction does in userspace, if any can.
pub fn speller(
    inst: &Inst,
    definitions: &Definitions<'_>,
    spellers: Spellers,
) -> Option<FunctionId> {
    let operand = |nth: usize| Some(&definitions[*inst.args.get(nth)?]?.op);
    let &Op::Const(style) = operand(1)? else { return None };
    let speller = match (&inst.op, operand(0)) {
        (Op::Intrinsic(Intrinsic::KernelSymbols), _) => spellers.addresses,
        (
            Op::Intrinsic(Intrinsic::StackText),
            Some(Op::Intrinsic(Intrinsic::KernelStack | Intrinsic::TaskStack)),
        ) => spellers.stacks,
        _ => None,
    };
    speller.filter(|_| !Style::numbered(style).shows_source())
}

/// Gives the uses that need such a text a call of its speller. Says whether there were any.
/// The analysis knows the function as `index`.
pub fn spell_needed(
    function: &mut Function,
    (deferral, index): (&Deferral, usize),
    module: &Module,
    spellers: Spellers,
) -> bool {
    let definitions = definitions(function);
    let wanted = function.insts().filter_map(|inst| {
        let speller = speller(inst, &definitions, spellers)?;
        deferral.is_needed(index, inst.results[0]).then(|| (inst.results[0], speller))
    });
    let wanted: Vec<(Value, FunctionId)> = wanted.collect();
    if wanted.is_empty() {
        return false;
    }
    let mut spelt: IndexVec<Value, Value> = function.types.indices().collect();
    for &(remote, _) in &wanted {
        spelt[remote] = function.add_value(function.type_of(remote));
    }
    let params: IndexVec<_, _> = function.blocks.iter().map(|block| block.params.clone()).collect();
    for block in &mut function.blocks {
        for mut inst in std::mem::take(&mut block.insts) {
            if let Some(id) = inst.op.global() {
                for (column, arg) in argument_columns(&inst.op, &module[id]).zip(&mut inst.args) {
                    *arg = if deferral.is_needed_column(id, column) { spelt[*arg] } else { *arg };
                }
            } else if !is_output(&inst)
                && !inst.results.iter().any(|&it| deferral.is_deferred(index, it))
            {
                inst.args.iter_mut().for_each(|arg| *arg = spelt[*arg]);
            }
            let call = wanted.iter().find(|(remote, _)| inst.results[..] == [*remote]).map(
                |&(remote, speller)| Inst {
                    op: Op::Call(speller),
                    results: [spelt[remote]][..].into(),
                    ..inst.clone()
                },
            );
            block.insts.extend([inst].into_iter().chain(call));
        }
        for edge in Terminator::edges_mut(&mut block.terminator) {
            for (arg, &param) in edge.args.iter_mut().zip(&params[edge.to]) {
                *arg = if deferral.is_needed(index, param) { spelt[*arg] } else { *arg };
            }
        }
    }
    true
}

//! Removes instructions and block parameters whose values nothing needs.

use rtap_ir::{BlockId, Effect, Function, IndexVec, Inst, Op, Terminator, Value, Values};

use super::Side;

fn is_removable(inst: &Inst, side: Side) -> bool {
    match inst.op {
        Op::Const(_) | Op::Text(_) | Op::Binary(_) | Op::Concat | Op::Table(_) | Op::Symbol(_) => {
            true
        }
        Op::Load(_)
        | Op::Extract(..)
        | Op::Buckets(..)
        | Op::Contains(..)
        | Op::Format(_)
        | Op::Pack(_) => true,
        Op::Intrinsic(intrinsic) => intrinsic.signature().effect <= Effect::Reads,
        // A kernel function keeps a call that gives a value only if the callee is pure.
        Op::Call(_) => side == Side::Kernel && !inst.results.is_empty(),
        _ => false,
    }
}

pub fn remove(function: &mut Function, side: Side) {
    let live = live_values(function, side);
    let is_live = |value: &Value| live[*value];
    let kept: IndexVec<BlockId, Vec<bool>> =
        function.blocks.iter().map(|block| block.params.iter().map(is_live).collect()).collect();
    for block in &mut function.blocks {
        block.insts.retain(|inst| !is_removable(inst, side) || inst.results.iter().any(is_live));
        block.params.retain(is_live);
        for edge in block.terminator.edges_mut() {
            let mut kept = kept[edge.to].iter();
            edge.args.retain(|_| kept.next() == Some(&true));
        }
    }
}

fn live_values(function: &Function, side: Side) -> IndexVec<Value, bool> {
    let mut needs: IndexVec<Value, Values> = function.per_value(Values::new());
    let mut work = function[BlockId(0)].params.clone();
    for block in &function.blocks {
        for inst in &block.insts {
            if is_removable(inst, side) {
                inst.results.iter().for_each(|result| needs[*result].extend_from_slice(&inst.args));
            } else {
                work.extend(&inst.args);
            }
        }
        work.extend(block.terminator.operands());
        if let Terminator::Invoke { ok, error, .. } = block.terminator {
            work.extend(function[ok].params.iter().chain(&function[error].params));
        }
        for edge in block.terminator.edges() {
            for (param, &arg) in function[edge.to].params.iter().zip(&edge.args) {
                needs[*param].push(arg);
            }
        }
    }
    let mut live = function.per_value(false);
    while let Some(value) = work.pop() {
        live[value] = true;
        work.extend(needs[value].drain(..));
    }
    live
}

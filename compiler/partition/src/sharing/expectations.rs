//! Skips a return whose entry was not seen, but only once that would make a difference. A handler
//! that leaves first, as for another process, has lost nothing.

use rtap_diagnostic::Errors;
use rtap_ir::abi::Loss;
use rtap_ir::builder::{Builder, intern};
use rtap_ir::{
    BinaryOp, BlockId, Draft, Function, IndexVec, Inst, Intrinsic, Module, Op, Terminator, Value,
};
use rtap_optimise::{Side, simplify};

use super::is_effect;

pub fn check_expectations_late(Draft { module, handlers, .. }: &mut Draft) -> Result<(), Errors> {
    for handler in handlers {
        let function = &mut handler.function;
        let Some((home, expected)) = take_expectations(function) else { continue };
        let subject = intern(&mut module.subjects, vec![function.span]);
        let (saved, dominators) =
            (depends_on_saved(function, module), rtap_ir::Dominators::of(function));
        let mut checked = function.per_block(false);
        let predecessors = function.predecessors();
        for id in function.block_ids().filter(|&id| dominators.dominates(home, id)) {
            let block = &function[id];
            let start = block
                .insts
                .iter()
                .position(|inst| inst.results[..] == [expected])
                .map_or(0, |at| at + 1);
            let matters = match block.terminator {
                Terminator::Branch { condition, .. } => saved[condition],
                ref other => matches!(other, Terminator::Raise { .. }),
            };
            let effect = (start..block.insts.len()).find(|&at| is_effect(&block.insts[at], module));
            let inherited =
                id != home && predecessors[id].iter().all(|&from| from >= id || checked[from]);
            let position = effect.or(matters.then_some(block.insts.len()));
            checked[id] = inherited || position.is_some();
            if let Some(position) = position.filter(|_| !inherited) {
                let (rest, skip, span) =
                    (function.split_block(id, position), function.add_block(), function.span);
                Builder::at(function, id, span).branch(expected, rest, skip);
                Builder::at(function, skip, span).lose(Loss::Entry, subject);
            }
        }
        simplify(function, module, Side::Kernel);
    }
    Ok(())
}

/// Replaces the expectations, which stand in one block, by the value that says whether all hold.
fn take_expectations(function: &mut Function) -> Option<(BlockId, Value)> {
    let is_expectation = |inst: &Inst| inst.op == Op::Intrinsic(Intrinsic::Expect);
    let home = function.blocks.position(|block| block.insts.iter().any(is_expectation))?;
    let mut all = None;
    for mut inst in std::mem::take(&mut function[home].insts) {
        if is_expectation(&inst) {
            let Some(earlier) = all.replace(inst.args[0]) else { continue };
            inst.args.push(earlier);
            (inst.op, inst.results) =
                (Op::Binary(BinaryOp::And), [function.add_value(rtap_ir::Type::Long)][..].into());
            all = Some(inst.results[0]);
        }
        function[home].insts.push(inst);
    }
    Some((home, all?))
}

/// Which values are computed from one that was saved on entry.
fn depends_on_saved(function: &Function, module: &Module) -> IndexVec<Value, bool> {
    let mut saved = function.per_value(false);
    loop {
        let before = saved.clone();
        for block in &function.blocks {
            for inst in &block.insts {
                let loads =
                    matches!(inst.op, Op::Load(id) if module[id].relaxed && module[id].wraps);
                let depends = loads || inst.args.iter().any(|&arg| saved[arg]);
                inst.results.iter().for_each(|&result| saved[result] |= depends);
            }
            for edge in block.terminator.edges() {
                edge.args
                    .iter()
                    .zip(&function[edge.to].params)
                    .for_each(|(&arg, &param)| saved[param] |= saved[arg]);
            }
        }
        if saved == before {
            return saved;
        }
    }
}

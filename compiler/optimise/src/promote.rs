//! Turns local variables into SSA values.

use rtap_diagnostic::Errors;
use rtap_ir::builder::{Builder, constant_op, zero};
use rtap_ir::{BlockId, BlockIds, Draft, Function, IndexVec, LocalId, Op, Type, Value, parallel};
use rustc_hash::{FxHashMap, FxHashSet};

/// Promotes the locals of every function.
pub fn promote_variables(draft: &mut Draft) -> Result<(), Errors> {
    let handlers = draft.handlers.iter_mut().map(|handler| &mut handler.function);
    parallel::map(draft.module.functions.iter_mut().chain(handlers), promote);
    Ok(())
}

/// Gives each block where paths meet a parameter for each variable that is live there.
/// [`simplify`](super::simplify) removes those that turn out to have one value.
pub fn promote(function: &mut Function) {
    function.order_blocks();
    let predecessors = function.predecessors();
    let live = live_on_entry(function, &predecessors);
    let mut replacement: IndexVec<Value, Value> = function.types.indices().collect();
    let mut on_exit: IndexVec<BlockId, FxHashMap<LocalId, Value>> =
        IndexVec::with_capacity(function.blocks.len());
    for id in function.block_ids() {
        let insts = std::mem::take(&mut function[id].insts);
        let mut current = FxHashMap::default();
        for &(local, ty) in &live[id] {
            let value = match predecessors[id].as_slice() {
                [] => {
                    let span = function.span;
                    Builder::at(function, id, span).value(constant_op(zero(ty)), &[], ty)
                }
                [only] => on_exit[*only][&local],
                _ => function.add_param(id, ty),
            };
            current.insert(local, value);
        }
        for inst in insts {
            match inst.op {
                Op::GetLocal(local) => replacement[inst.results[0]] = current[&local],
                Op::SetLocal(local) => {
                    current.insert(local, replacement[inst.args[0]]);
                }
                _ => function[id].insts.push(inst),
            }
        }
        for edge in function[id].terminator.edges_mut() {
            if predecessors[edge.to].len() > 1 {
                edge.args.extend(live[edge.to].iter().map(|(local, _)| current[local]));
            }
        }
        on_exit.push(current);
    }
    function.rewrite_uses(|value| replacement.get(value).copied().unwrap_or(value));
}

/// For each block, the variables that may be read after its start before they are set.
fn live_on_entry(
    function: &Function,
    predecessors: &IndexVec<BlockId, BlockIds>,
) -> IndexVec<BlockId, Vec<(LocalId, Type)>> {
    let mut set = FxHashSet::default();
    let mut work = Vec::new();
    for id in function.block_ids() {
        for inst in &function[id].insts {
            match inst.op {
                Op::SetLocal(local) => _ = set.insert((id, local)),
                Op::GetLocal(local) if !set.contains(&(id, local)) => {
                    work.push((id, local, function.type_of(inst.results[0])));
                }
                _ => {}
            }
        }
    }
    let mut seen = FxHashSet::default();
    let mut live = function.per_block(Vec::new());
    while let Some((id, local, ty)) = work.pop() {
        if seen.insert((id, local)) {
            live[id].push((local, ty));
            let unset = predecessors[id].iter().filter(|&&from| !set.contains(&(from, local)));
            work.extend(unset.map(|&from| (from, local, ty)));
        }
    }
    live.iter_mut().for_each(|locals| locals.sort_by_key(|&(local, _)| local));
    live
}

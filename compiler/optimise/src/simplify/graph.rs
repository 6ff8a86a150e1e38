//! Tidies the control-flow graph.

use rtap_ir::builder::definitions;
use rtap_ir::{Block, BlockId, Edge, Function, IndexVec, Op, Terminator, Value};

/// Numbers the values in the order of their definitions, so that equal functions are equal data.
pub fn renumber_values(function: &mut Function) {
    let mut renamed = function.per_value(Value(u32::MAX));
    let mut types = IndexVec::new();
    for block in &mut function.blocks {
        for value in
            block.params.iter_mut().chain(block.insts.iter_mut().flat_map(|inst| &mut inst.results))
        {
            renamed[*value] = types.push(function.types[*value]);
            *value = renamed[*value];
        }
    }
    function.types = types;
    function.rewrite_uses(|value| renamed[value]);
}

/// Sends edges past blocks that only pass them on, and joins blocks that always follow each other.
/// Says whether it changed anything.
pub fn straighten(function: &mut Function) -> bool {
    let threaded = thread_edges(function);
    if threaded {
        function.order_blocks();
    }
    join_blocks(function) || threaded
}

fn thread_edges(function: &mut Function) -> bool {
    let uses = function.use_counts();
    let constants: IndexVec<Value, Option<i64>> = definitions(function)
        .into_iter()
        .map(|inst| if let Op::Const(value) = inst?.op { Some(value) } else { None })
        .collect();
    let predecessors = function.predecessors();
    // Threading past a loop's header could give the loop a second entry.
    let passable: IndexVec<BlockId, bool> = function
        .block_ids()
        .map(|id| {
            let block = &function[id];
            let local = |&param: &Value| {
                block.terminator.uses().filter(|&used| used == param).count()
                    == uses[param] as usize
            };
            block.insts.is_empty()
                && predecessors[id].iter().all(|&from| from < id)
                && block.params.iter().all(local)
        })
        .collect();

    let mut changed = false;
    for id in function.block_ids().rev() {
        let mut terminator = function[id].terminator.clone();
        for edge in terminator.edges_mut() {
            while passable[edge.to]
                && let Some(onward) = follow(&function[edge.to], edge, &constants)
            {
                *edge = onward;
                changed = true;
            }
        }
        if let Terminator::Branch { then, otherwise, .. } = &terminator {
            let returns = |edge: &Edge| {
                function[edge.to].insts.is_empty()
                    && function[edge.to].terminator == Terminator::Return(None)
            };
            if then == otherwise || (returns(then) && returns(otherwise)) {
                terminator = Terminator::Jump(then.clone());
                changed = true;
            }
        }
        function[id].terminator = terminator;
    }
    changed
}

/// Where `edge` leads after the empty `block`, if that is known.
fn follow(block: &Block, edge: &Edge, constants: &IndexVec<Value, Option<i64>>) -> Option<Edge> {
    let passed = |value: Value| {
        block.params.iter().position(|&param| param == value).map_or(value, |nth| edge.args[nth])
    };
    let onward = match &block.terminator {
        Terminator::Jump(onward) => onward,
        Terminator::Branch { condition, then, otherwise } => {
            if constants[passed(*condition)]? != 0 { then } else { otherwise }
        }
        _ => return None,
    };
    Some(Edge { to: onward.to, args: onward.args.iter().map(|&arg| passed(arg)).collect() })
}

fn join_blocks(function: &mut Function) -> bool {
    let predecessors = function.predecessors();
    let mut changed = false;
    for id in function.block_ids() {
        while let Terminator::Jump(Edge { to, args }) = &function[id].terminator
            && args.is_empty()
            && predecessors[*to].len() == 1
        {
            let to = *to;
            let next = std::mem::take(&mut function[to]);
            function[id].insts.extend(next.insts);
            function[id].terminator = next.terminator;
            changed = true;
        }
    }
    changed
}

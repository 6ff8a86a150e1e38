//! Cuts a timer's block down to its changes to some globals, and what those depend on.

use petgraph::algo::dominators::simple_fast;
use petgraph::graph::{DiGraph, NodeIndex};
use rtap_ir::builder::definitions;
use rtap_ir::{
    BlockId, Effect, Extractor, Function, GlobalId, Home, Idx, IndexVec, Inst, Intrinsic, Module,
    Op, Order, SortBy, Span, Terminator, Value,
};
use rtap_optimise::Effects;

pub struct Slice {
    /// It has the block's values by their numbers.
    pub kernel_part: Function,
    /// The values in it that come from a clock or by chance.
    pub inputs: Vec<(Value, Intrinsic)>,
}

/// What keeps a change from being made in the kernel.
pub struct Obstacle {
    pub span: Span,
    pub why: &'static str,
}

impl Obstacle {
    pub fn new(span: Span, why: &'static str) -> Obstacle {
        Obstacle { span, why }
    }
}

impl Slice {
    /// Unless the session is `tolerant` of errors, one ends it, and so need not stop a change.
    pub fn of(
        block: &Function,
        module: &Module,
        tolerant: bool,
        wanted: impl Fn(GlobalId) -> bool,
    ) -> Result<Slice, Obstacle> {
        let mut function = block.clone();
        let is_root = |inst: &Inst| match inst.op {
            Op::Call(callee) => module
                .insts_from(&module[callee])
                .any(|inst| inst.op.writes() && inst.op.global().is_some_and(&wanted)),
            _ => inst.op.writes() && inst.op.global().is_some_and(&wanted),
        };
        if !tolerant {
            assume_no_error(&mut function, is_root);
        }
        if function.blocks.iter().any(|block| matches!(block.terminator, Terminator::Invoke { .. }))
        {
            return Err(Obstacle::new(function.span, "it calls a recursive function"));
        }
        let distances = distances_to_end(&function)
            .ok_or(Obstacle::new(function.span, "it has a loop without an end"))?;
        let needed = Needed::of(&function, is_root);
        let (nests, mut inputs) = (function.nests(), Vec::new());
        let kept: IndexVec<BlockId, Vec<bool>> = function
            .blocks
            .iter()
            .map(|block| block.params.iter().map(|&param| needed.values[param]).collect())
            .collect();
        for (id, block) in function.blocks.iter_mut_enumerated() {
            block.insts.retain(|inst| {
                is_root(inst) || inst.results.iter().any(|&result| needed.values[result])
            });
            for inst in &block.insts {
                inputs.extend(
                    admit(inst, nests[id].is_some(), module)?
                        .map(|intrinsic| (inst.results[0], intrinsic)),
                );
            }
            block.params.retain(|&param| needed.values[param]);
            match &block.terminator {
                // Either way leads to the next thing that is needed, and the shorter leaves any loop.
                Terminator::Branch { then, otherwise, .. } if !needed.branches[id] => {
                    let shorter = if distances[then.to] <= distances[otherwise.to] {
                        then
                    } else {
                        otherwise
                    };
                    block.terminator = Terminator::Jump(shorter.clone());
                }
                Terminator::Raise { .. } => block.terminator = Terminator::Return(None),
                _ => {}
            }
            for edge in block.terminator.edges_mut() {
                let mut kept = kept[edge.to].iter();
                edge.args.retain(|_| kept.next() == Some(&true));
            }
        }
        function.order_blocks();
        Ok(Slice { kernel_part: function, inputs })
    }
}

/// Gives the intrinsic, if the kernel and the block could get different values from it.
fn admit(inst: &Inst, in_loop: bool, module: &Module) -> Result<Option<Intrinsic>, Obstacle> {
    use Intrinsic::{MonotonicClock, OwnPid, Random, Target, WallClock};
    const UNSTEADY: &str = "it depends on this, which could differ when it is asked twice";
    let why = match inst.op {
        Op::Call(_) => "it depends on a recursive function",
        Op::Walk(.., Some(Order { by: SortBy::Extractor(Extractor::Variance), .. })) => {
            "it depends on a sort by @variance"
        }
        _ if Effects::of_op(&inst.op).user_only => "it depends on this, which only userspace knows",
        Op::Intrinsic(clock @ (WallClock | MonotonicClock)) => return Ok(Some(clock)),
        Op::Intrinsic(Random) if !in_loop => return Ok(Some(Random)),
        Op::Intrinsic(Target | OwnPid) => return Ok(None),
        Op::Intrinsic(other) if other.signature().effect != Effect::Pure => UNSTEADY,
        _ => match inst.op.global().map(|id| &module[id]) {
            Some(global) if global.home == Home::Run => {
                "it depends on a regular expression's groups"
            }
            Some(global) if global.relaxed => UNSTEADY,
            _ => return Ok(None),
        },
    };
    Err(Obstacle::new(inst.span, why))
}

/// Takes out each branch that leads to an error with no change on the way.
fn assume_no_error(function: &mut Function, is_root: impl Fn(&Inst) -> bool) {
    let mut doomed = function.per_block(false);
    for id in function.block_ids().rev() {
        let block = &mut function[id];
        if let Terminator::Branch { then, otherwise, .. } = &block.terminator
            && doomed[then.to] != doomed[otherwise.to]
        {
            block.terminator =
                Terminator::Jump(if doomed[then.to] { otherwise } else { then }.clone());
        }
        let ends_badly = block.terminator != Terminator::Return(None)
            && block.terminator.successors().all(|next| doomed[next]);
        doomed[id] = ends_badly && !block.insts.iter().any(&is_root);
    }
    function.order_blocks();
}

/// How many edges each block is from an end of the function; `None` if some block never gets there.
fn distances_to_end(function: &Function) -> Option<IndexVec<BlockId, u32>> {
    let (predecessors, mut distances) = (function.predecessors(), function.per_block(None));
    let ends =
        function.block_ids().filter(|&id| function[id].terminator.successors().next().is_none());
    let mut queue: std::collections::VecDeque<(BlockId, u32)> = ends.map(|id| (id, 0)).collect();
    while let Some((id, distance)) = queue.pop_front() {
        if distances[id].is_none() {
            distances[id] = Some(distance);
            queue.extend(predecessors[id].iter().map(|&from| (from, distance + 1)));
        }
    }
    distances.into_iter().collect()
}

/// For each block, the branches that decide whether it runs.
fn deciders(function: &Function) -> IndexVec<BlockId, Vec<BlockId>> {
    let (node, end) =
        (|id: BlockId| NodeIndex::new(id.index()), NodeIndex::new(function.blocks.len()));
    let mut backwards = DiGraph::<(), ()>::new();
    for (id, block) in function.blocks.iter_enumerated() {
        let mut next: Vec<NodeIndex> = block.terminator.successors().map(node).collect();
        next.extend(next.is_empty().then_some(end));
        backwards.extend_with_edges(next.into_iter().map(|next| (next, node(id))));
    }
    let after = simple_fast(&backwards, end);
    let mut deciders = function.per_block(Vec::new());
    for (id, block) in function.blocks.iter_enumerated() {
        let join = after.immediate_dominator(node(id));
        for next in block.terminator.successors() {
            let always =
                std::iter::successors(Some(node(next)), |&at| after.immediate_dominator(at));
            always
                .take_while(|&at| Some(at) != join)
                .for_each(|at| deciders[BlockId::from_usize(at.index())].push(id));
        }
    }
    deciders
}

/// What some instructions depend on, by their operands and by whether they run.
struct Needed {
    values: IndexVec<Value, bool>,
    branches: IndexVec<BlockId, bool>,
}

enum Need {
    Value(Value),
    /// Whether the block runs.
    Block(BlockId),
    /// Which way it leaves.
    Branch(BlockId),
}

impl Needed {
    fn of(function: &Function, is_root: impl Fn(&Inst) -> bool) -> Needed {
        let (definitions, predecessors, deciders) =
            (definitions(function), function.predecessors(), deciders(function));
        let (mut defined_in, mut work) = (function.per_value(BlockId(0)), Vec::new());
        for (id, block) in function.blocks.iter_enumerated() {
            block
                .params
                .iter()
                .chain(block.insts.iter().flat_map(|inst| &inst.results))
                .for_each(|&value| defined_in[value] = id);
            for root in block.insts.iter().filter(|inst| is_root(inst)) {
                work.extend(root.args.iter().copied().map(Need::Value).chain([Need::Block(id)]));
            }
        }
        let mut needed =
            Needed { values: function.per_value(false), branches: function.per_block(false) };
        let mut blocks = function.per_block(false);
        let first_time = |seen: &mut bool| !std::mem::replace(seen, true);
        while let Some(need) = work.pop() {
            match need {
                Need::Value(value) if first_time(&mut needed.values[value]) => {
                    let id = defined_in[value];
                    work.push(Need::Block(id));
                    work.extend(
                        definitions[value]
                            .iter()
                            .flat_map(|inst| &inst.args)
                            .copied()
                            .map(Need::Value),
                    );
                    let Some(nth) = function[id].params.iter().position(|&param| param == value)
                    else {
                        continue;
                    };
                    for &from in &predecessors[id] {
                        let edges = function[from].terminator.edges().filter(|edge| edge.to == id);
                        work.extend(
                            edges
                                .map(|edge| Need::Value(edge.args[nth]))
                                .chain([Need::Branch(from)]),
                        );
                    }
                }
                Need::Block(id) if first_time(&mut blocks[id]) => {
                    work.extend(deciders[id].iter().copied().map(Need::Branch))
                }
                Need::Branch(id) if first_time(&mut needed.branches[id]) => {
                    let conditions =
                        function[id].terminator.operands().iter().copied().map(Need::Value);
                    work.extend(conditions.chain([Need::Block(id)]));
                }
                Need::Value(_) | Need::Block(_) | Need::Branch(_) => {}
            }
        }
        needed
    }
}

//! Finds the part of a handler in which it holds its lock.
//!
//! It starts as late as it can, so that a filter in front costs nothing: before the first effect on
//! a path that may go on to need it. So a run that cannot have it has done nothing yet. It ends after
//! the last need, and after any output that can follow one. A loop is inside or outside whole.

use rtap_ir::builder::Builder;
use rtap_ir::{BlockId, Edge, Function, IndexVec, Inst, Module, Terminator};

use super::{is_effect, shows_order};

/// A place between instructions: a block, and how many of its instructions come before.
pub type Point = (BlockId, usize);

pub struct Region {
    /// Those blocks in which it starts, and before which instruction.
    starts: IndexVec<BlockId, Option<usize>>,
    held_on_entry: IndexVec<BlockId, bool>,
}

impl Region {
    pub fn of(function: &Function, module: &Module, needs: impl Fn(&Inst) -> bool) -> Region {
        let (nests, predecessors) = (function.nests(), function.predecessors());
        // It starts by reading the gate word anew, so nothing before it may have gone by that.
        let has_sides =
            |inst: &Inst| inst.op.global().is_some_and(|id| module[id].home.side_bit().is_some());
        let counts = |inst: &Inst| needs(inst) || has_sides(inst) || is_effect(inst, module);
        let needing = function.block_ids().filter(|&id| function[id].insts.iter().any(&needs));
        let after_need =
            reached(function, needing, |id| function[id].terminator.successors().collect());
        let wanting = function.block_ids().filter(|&id| {
            after_need[id] && function[id].insts.iter().any(|inst| needs(inst) || shows_order(inst))
        });
        let need_ahead = reached(function, wanting, |id| predecessors[id].to_vec());
        let mut region =
            Region { starts: function.per_block(None), held_on_entry: function.per_block(false) };
        for (id, block) in function.blocks.iter_enumerated() {
            let inherits = need_ahead[id]
                && predecessors[id].iter().any(|&from| from < id && region.is_held_at_end(from));
            region.held_on_entry[id] = match nests[id] {
                Some(header) if header != id => region.held_on_entry[header],
                Some(_) => {
                    let mut members =
                        function.block_ids().filter(|&member| nests[member] == Some(id));
                    inherits
                        || (need_ahead[id]
                            && members.any(|member| function[member].insts.iter().any(counts)))
                }
                None => inherits,
            };
            if !region.held_on_entry[id] && nests[id].is_none() && need_ahead[id] {
                region.starts[id] = block.insts.iter().position(counts);
            }
        }
        region
    }

    fn is_held_at_end(&self, id: BlockId) -> bool {
        self.held_on_entry[id] || self.starts[id].is_some()
    }

    /// Where it is taken: inside a block, or on leaving one.
    pub fn starts(&self, function: &Function) -> Vec<Point> {
        let start = |id: BlockId| {
            let on_edge = !self.is_held_at_end(id)
                && function[id].terminator.successors().any(|to| self.held_on_entry[to]);
            self.starts[id]
                .or(on_edge.then_some(function[id].insts.len()))
                .map(|position| (id, position))
        };
        function.block_ids().filter_map(start).collect()
    }

    /// Has `take` and `release` add their code. Each leaves the builder where the handler goes on.
    pub fn enclose(
        &self,
        function: &mut Function,
        mut take: impl FnMut(&mut Builder<'_>),
        mut release: impl FnMut(&mut Builder<'_>),
    ) {
        let span = function.span;
        for id in self.starts.indices() {
            let (held, mut terminator) = (self.is_held_at_end(id), function[id].terminator.clone());
            for edge in terminator.edges_mut().filter(|edge| self.held_on_entry[edge.to] != held) {
                let between = function.add_block();
                let (onward, mut builder) = (
                    std::mem::replace(edge, Edge::bare(between)),
                    Builder::at(function, between, span),
                );
                if held {
                    release(&mut builder)
                } else {
                    take(&mut builder)
                }
                builder.end(Terminator::Jump(onward));
            }
            let mut builder = Builder::at(function, id, span);
            if held && terminator.successors().next().is_none() {
                release(&mut builder);
            }
            builder.end(terminator);
            if let Some(position) = self.starts[id] {
                let rest = function.split_block(id, position);
                let mut builder = Builder::at(function, id, span);
                take(&mut builder);
                builder.jump(rest);
            }
        }
        function.order_blocks();
    }
}

/// Whether each block is among `starts`, or some steps of `next` from one.
fn reached(
    function: &Function,
    starts: impl Iterator<Item = BlockId>,
    next: impl Fn(BlockId) -> Vec<BlockId>,
) -> IndexVec<BlockId, bool> {
    let (mut work, mut reaches): (Vec<BlockId>, _) = (starts.collect(), function.per_block(false));
    while let Some(id) = work.pop() {
        if !std::mem::replace(&mut reaches[id], true) {
            work.extend(next(id));
        }
    }
    reaches
}

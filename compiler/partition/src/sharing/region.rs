//! Finds the part of a handler in which it holds something, such as a lock.
//!
//! It starts as late as it can, so that a filter in front costs nothing: before the first effect on
//! a path that may go on to need it. So a run that cannot have it has done nothing yet. It ends after
//! the last effect, so that output comes in the order of the runs. A loop is inside or outside whole.

use rtap_ir::builder::Builder;
use rtap_ir::{BlockId, Edge, Function, IndexVec, Inst, Terminator};

/// A place between instructions: a block, and how many of its instructions come before.
pub type Point = (BlockId, usize);

pub struct Region {
    /// Those blocks in which it starts, and before which instruction.
    starts: IndexVec<BlockId, Option<usize>>,
    held_on_entry: IndexVec<BlockId, bool>,
}

impl Region {
    pub fn of(
        function: &Function,
        needs: impl Fn(&Inst) -> bool,
        is_effect: impl Fn(&Inst) -> bool,
    ) -> Region {
        let (nests, predecessors) = (function.nests(), function.predecessors());
        let counts = |inst: &Inst| needs(inst) || is_effect(inst);
        let (need_ahead, effect_ahead) = (ahead(function, &needs), ahead(function, counts));
        let mut region =
            Region { starts: function.per_block(None), held_on_entry: function.per_block(false) };
        for (id, block) in function.blocks.iter_enumerated() {
            let mut held = predecessors[id]
                .iter()
                .filter(|&&from| from < id)
                .map(|&from| region.is_held_at_end(from))
                .peekable();
            let inherits = match need_ahead[id] {
                true => held.any(|held| held),
                false => effect_ahead[id] && held.peek().is_some() && held.all(|held| held),
            };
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

/// Whether an instruction that is `wanted` can be reached from the start of each block.
fn ahead(function: &Function, wanted: impl Fn(&Inst) -> bool) -> IndexVec<BlockId, bool> {
    let (predecessors, mut reaches) = (function.predecessors(), function.per_block(false));
    let mut work: Vec<BlockId> =
        function.block_ids().filter(|&id| function[id].insts.iter().any(&wanted)).collect();
    while let Some(id) = work.pop() {
        if !std::mem::replace(&mut reaches[id], true) {
            work.extend(&predecessors[id]);
        }
    }
    reaches
}

//! Which blocks lie on every path to another.

use crate::{BlockId, Function, IndexVec, index_vec};

#[derive(Clone, Copy)]
struct Ancestry {
    parent: BlockId,
    /// A farther ancestor, chosen so that any ancestor is a logarithmic number of steps away.
    leap: BlockId,
    depth: u32,
}

/// A dominator tree that grows a block at a time, in reverse postorder. The language has no `goto`,
/// so graphs are reducible and backward edges change nothing.
pub struct Dominators(IndexVec<BlockId, Ancestry>);

impl Dominators {
    /// A tree that has only the entry so far.
    pub fn with_room_for(function: &Function) -> Dominators {
        let root = Ancestry { parent: BlockId(0), leap: BlockId(0), depth: 0 };
        Dominators(index_vec![root; function.blocks.len()])
    }

    /// The blocks must be reachable and in reverse postorder.
    pub fn of(function: &Function) -> Dominators {
        let mut dominators = Dominators::with_room_for(function);
        for (id, from) in function.predecessors().iter_enumerated() {
            dominators.add(id, from);
        }
        dominators
    }

    pub fn add(&mut self, id: BlockId, predecessors: &[BlockId]) {
        let forward = predecessors.iter().copied().filter(|&from| from < id);
        let common = forward.reduce(|mut a, mut b| {
            while a != b {
                (a, b) = (self.climb(a.max(b), a.min(b)), a.min(b));
            }
            a
        });
        let Some(parent) = common else { return };
        let above = self.0[parent];
        let far = self.0[above.leap];
        let even = above.depth - far.depth == far.depth - self.0[far.leap].depth;
        let leap = if even { far.leap } else { parent };
        self.0[id] = Ancestry { parent, leap, depth: above.depth + 1 };
    }

    /// The nearest ancestor of `block`, or itself, that comes no later than `limit`.
    fn climb(&self, mut block: BlockId, limit: BlockId) -> BlockId {
        while block > limit {
            let Ancestry { parent, leap, .. } = self.0[block];
            block = if leap >= limit { leap } else { parent };
        }
        block
    }

    pub fn dominates(&self, above: BlockId, below: BlockId) -> bool {
        self.climb(below, above) == above
    }
}

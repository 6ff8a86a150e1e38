//! The shape of a handler: its loops, and where each value is live.

use rtap_ir::{BlockId, Function, IndexVec, Inst, Op, Value};
use rustc_hash::FxHashSet;

/// A place in a function, in the order of its blocks. Each instruction has one, and so has each
/// terminator, together with its edges.
pub type Position = u32;

pub struct Flow {
    pub predecessors: IndexVec<BlockId, rtap_ir::BlockIds>,
    /// The values that are live once a block has its parameters. Literals are never live.
    pub live_in: IndexVec<BlockId, FxHashSet<Value>>,
    /// The position of each block's first instruction.
    pub starts: IndexVec<BlockId, Position>,
    /// For each value, the last position at which it needs its storage.
    pub ends: IndexVec<Value, Position>,
    pub uses: IndexVec<Value, u32>,
    /// The block and the index of the instruction that defines each value.
    definitions: IndexVec<Value, Option<(BlockId, usize)>>,
    nests: IndexVec<BlockId, Option<BlockId>>,
}

impl Flow {
    pub fn of(function: &Function) -> Flow {
        let mut flow = Flow {
            predecessors: function.predecessors(),
            live_in: function.per_block(FxHashSet::default()),
            starts: IndexVec::new(),
            ends: function.per_value(0),
            uses: function.use_counts(),
            definitions: function.per_value(None),
            nests: function.nests(),
        };
        let mut position = 0;
        for id in function.block_ids() {
            flow.starts.push(position);
            position += function[id].insts.len() as Position + 1;
            for (index, inst) in function[id].insts.iter().enumerate() {
                for result in &inst.results {
                    flow.definitions[*result] = Some((id, index));
                }
            }
        }

        flow.find_live(function);
        flow.find_ends(function);
        flow
    }

    /// The header of the outermost loop that `block` is in.
    pub fn nest(&self, block: BlockId) -> Option<BlockId> {
        self.nests[block]
    }

    pub fn is_header(&self, block: BlockId) -> bool {
        self.predecessors[block].iter().any(|&from| from >= block)
    }

    pub fn definition<'f>(&self, function: &'f Function, value: Value) -> Option<&'f Inst> {
        self.definitions[value].map(|(block, index)| &function[block].insts[index])
    }

    pub fn is_literal(&self, function: &Function, value: Value) -> bool {
        let op = self.definition(function, value).map(|inst| &inst.op);
        matches!(op, Some(Op::Const(_) | Op::Text(_)))
    }

    /// The values that are live just before `block`'s terminator.
    pub fn live_at_end(&self, function: &Function, block: BlockId) -> FxHashSet<Value> {
        let terminator = &function[block].terminator;
        let mut live = FxHashSet::default();
        for next in terminator.successors() {
            let entering = self.live_in[next].iter();
            live.extend(entering.filter(|value| !function[next].params.contains(value)));
        }
        live.extend(terminator.uses().filter(|&value| !self.is_literal(function, value)));
        live
    }

    /// Turns what is live after `inst` into what is live before it.
    pub fn step_back(&self, function: &Function, inst: &Inst, live: &mut FxHashSet<Value>) {
        inst.results.iter().for_each(|result| _ = live.remove(result));
        live.extend(inst.args.iter().filter(|&&arg| !self.is_literal(function, arg)));
    }

    fn find_live(&mut self, function: &Function) {
        let has_loops = self.nests.iter().any(Option::is_some);
        loop {
            let mut grew = false;
            for id in function.block_ids().rev() {
                let mut live = self.live_at_end(function, id);
                for inst in function[id].insts.iter().rev() {
                    self.step_back(function, inst, &mut live);
                }
                grew |= live.len() > self.live_in[id].len();
                self.live_in[id] = live;
            }
            if !(grew && has_loops) {
                break;
            }
        }
    }

    fn find_ends(&mut self, function: &Function) {
        for id in function.block_ids() {
            let mut position = self.starts[id];
            for inst in &function[id].insts {
                for value in inst.args.iter().chain(&inst.results) {
                    self.ends[*value] = position;
                }
                position += 1;
            }
            let written = function[id].terminator.successors().flat_map(|to| &function[to].params);
            for value in self.live_at_end(function, id).iter().chain(written) {
                self.ends[*value] = position;
            }
        }
    }
}

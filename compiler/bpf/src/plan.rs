//! Decides which values live in scratch memory, and which strings are padded with zeros.
//!
//! The verifier follows every path, and merges two only if it knows the same about the registers
//! and the stack on both. About map memory it knows nothing. So at a *barrier*, a block that every
//! live value enters in scratch, all paths become one. Barriers stand wherever the paths would
//! grow too many, and around loops, whose turns the verifier of Linux 6.1 does not follow at all.

use rtap_ir::{BlockId, Function, IndexVec, Inst, Intrinsic, Module, Op, Type, Value};

use crate::flow::Flow;

/// The paths through a handler, times its operations, that the verifier may be asked to follow.
const PATH_BUDGET: usize = 8_000;

/// How much of its 512 bytes of stack a program sets out to use, in each function.
#[derive(Clone, Copy, Debug)]
pub struct StackBudget {
    /// For buffers.
    pub bytes: u32,
    /// The numbers that are live at once outside scratch.
    pub longs: usize,
}

impl StackBudget {
    /// To be tried in turn.
    pub const ALL: [StackBudget; 3] = [
        StackBudget { bytes: 256, longs: 16 },
        StackBudget { bytes: 64, longs: 8 },
        StackBudget { bytes: 0, longs: 2 },
    ];
}

pub struct Plan {
    pub barriers: IndexVec<BlockId, bool>,
    pub in_scratch: IndexVec<Value, bool>,
    /// Whether something reads a string's words past its NUL.
    pub padded: IndexVec<Value, bool>,
}

impl Plan {
    pub fn of(function: &Function, flow: &Flow, module: &Module, budget: StackBudget) -> Plan {
        let mut plan = Plan {
            barriers: function.per_block(false),
            in_scratch: function.types.iter().map(|&ty| ty == Type::Cursor).collect(),
            padded: function.per_value(false),
        };
        plan.place_barriers(
            function,
            flow,
            function.insts().map(|inst| weight(inst, module)).sum(),
        );
        function
            .block_ids()
            .for_each(|block| plan.spill_crowded(function, flow, block, budget.longs));
        plan.find_padded(function);
        plan
    }

    fn place_barriers(&mut self, function: &Function, flow: &Flow, weight: usize) {
        let most = (PATH_BUDGET / (weight + 1)).clamp(2, 256);
        let mut paths = function.per_block(1);
        for id in function.block_ids() {
            let block = &function[id];
            let from = &flow.predecessors[id];
            let mut here = from.iter().map(|from| paths[*from]).sum::<usize>().max(1);
            let crosses =
                flow.is_header(id) || from.iter().any(|&from| flow.nest(from) != flow.nest(id));
            let does_something =
                !block.insts.is_empty() || block.terminator.successors().count() > 0;
            if crosses || (here > most && does_something) {
                self.barriers[id] = true;
                flow.live_in[id].iter().for_each(|value| self.in_scratch[*value] = true);
                here = 1;
            }
            for inst in block.insts.iter().filter(|inst| forks(&inst.op)) {
                let tested = |value: &Value| {
                    flow.uses[*value] <= block.terminator.operands().contains(value).into()
                };
                for result in inst.results.iter().filter(|result| !tested(result)) {
                    if 2 * here > most {
                        self.in_scratch[*result] = true;
                    } else {
                        here *= 2;
                    }
                }
            }
            paths[id] = here;
        }
    }

    /// Where more than `most` numbers are live, moves the longest-lived to scratch.
    fn spill_crowded(&mut self, function: &Function, flow: &Flow, block: BlockId, most: usize) {
        let mut live = flow.live_at_end(function, block);
        let mut insts = function[block].insts.iter().rev();
        loop {
            live.retain(|&value| function.type_of(value) == Type::Long && !self.in_scratch[value]);
            if live.len() > most {
                let mut crowd: Vec<Value> = live.iter().copied().collect();
                crowd.sort_by_key(|value| (flow.ends[*value], *value));
                crowd[most..].iter().for_each(|value| self.in_scratch[*value] = true);
            }
            let Some(inst) = insts.next() else { break };
            flow.step_back(function, inst, &mut live);
        }
    }

    fn find_padded(&mut self, function: &Function) {
        for block in &function.blocks {
            let by_words = block.insts.iter().filter(|inst| {
                use Op::{Concat, Emit, Fail, Pack};
                !matches!(
                    inst.op,
                    Concat | Pack(_) | Emit(_) | Fail(_) | Op::Intrinsic(Intrinsic::Length)
                )
            });
            let args = by_words.flat_map(|inst| inst.args.iter().copied());
            args.chain(block.terminator.uses()).for_each(|value| self.padded[value] = true);
        }
    }
}

/// How many plain operations it is worth to the verifier, which follows a routine at each call.
fn weight(inst: &Inst, module: &Module) -> usize {
    match inst.op.global().map(|id| module[id].key_size() as usize) {
        Some(key @ 1..) if inst.op.writes() => 20 + key / 4,
        Some(key @ 1..) => 6 + key / 8,
        _ => 1,
    }
}

/// Whether the code of an operation has paths on which the verifier knows different things about
/// its results.
fn forks(op: &Op) -> bool {
    use Intrinsic::{
        ByteAt, Compare, ReadKernelBytes, ReadKernelString, ReadUserBytes, ReadUserString,
        StackWord, Substring, UserPlace,
    };
    match op {
        Op::Table(_) => true,
        Op::Intrinsic(ByteAt | Compare | StackWord | Substring | UserPlace) => true,
        Op::Intrinsic(ReadKernelBytes | ReadKernelString | ReadUserBytes | ReadUserString) => true,
        _ => op.global().is_some(),
    }
}

//! Scratch slots: which blocks hold one, and claiming and releasing it.
//!
//! A slot belongs to one CPU, which no run leaves. A CPU sees its own loads and stores in order, so they need
//! no fence.

use rtap_asm::{Alu, Cond, Helper, Size};
use rtap_ir::abi::Loss;
use rtap_ir::{BlockId, Function, IndexVec, Intrinsic, Op};

use super::{RoutineKey, Selector};
use crate::code::{Address, Code, args};
use crate::flow::Flow;
use crate::maps::SCRATCH_SLOTS;

// A slot starts with these words.
const CLAIMED: u32 = 0;
pub const GATE: u32 = 8;
/// The bytes of output that wait to be sent.
pub const PENDING: u32 = 16;
/// The elements that scans have visited in this run.
pub const WORK: u32 = 24;
/// The block at which a loop goes on.
pub const RESUME: u32 = 32;
pub const HEADER_SIZE: u32 = 40;

/// Which blocks hold a slot, given those that use one: from a first use to the last one. A run that
/// finds none must not have done anything, so an earlier effect counts as a use.
pub fn holders(
    function: &Function,
    flow: &Flow,
    users: &IndexVec<BlockId, bool>,
) -> IndexVec<BlockId, bool> {
    let mut needed = users.clone();
    for id in function.block_ids().rev() {
        let later = function[id].terminator.successors().any(|next| needed[next]);
        needed[id] |= later;
    }
    let mut holders = users.clone();
    for (index, from) in flow.predecessors.iter_enumerated() {
        let inherited = from.iter().any(|from| holders[*from]);
        let has_effect = function[index].insts.iter().any(|inst| {
            inst.op.writes()
                || matches!(
                    inst.op,
                    Op::Lock(_)
                        | Op::Emit(_)
                        | Op::Intrinsic(Intrinsic::Exit | Intrinsic::Enter | Intrinsic::Switch)
                )
        });
        holders[index] |= needed[index] && (inherited || has_effect);
    }
    holders
}

impl Selector<'_> {
    /// The start of the slot.
    pub(super) fn scratch(&mut self) -> Address {
        self.scratch_users[self.block] = true;
        self.frame.scratch.at(0)
    }

    pub(super) fn holds_scratch(&self, block: BlockId) -> bool {
        self.scratch_holders[block]
    }

    pub(super) fn claim_scratch(&mut self) {
        let routine = self.routine(RoutineKey::Claim, "claim_scratch", |this| {
            let map = this.maps.scratch(HEADER_SIZE);
            let (mut code, []) = Code::new();
            let (key, slot, [claimed, none]) = (code.local(8), code.var(), code.labels());
            let cpu = code.query(Helper::GetSmpProcessorId, args![]);
            let first = code.alu(Alu::Mul, cpu, SCRATCH_SLOTS);
            for nth in 0..SCRATCH_SLOTS {
                let index = code.alu(Alu::Add, first, nth);
                code.store_sized(Size::U32, key, index);
                let found = code.query(Helper::MapLookupElem, args![map, key]);
                code.set(slot, found);
                code.branch(Cond::Eq, slot, 0, none);
                let held = code.compare_exchange(slot.at(CLAIMED), 0.into(), 1.into());
                code.branch(Cond::Eq, held, 0, claimed);
            }
            code.bind(none);
            super::count(&mut code, this.losses(Loss::Scratch));
            code.ret(0);
            code.bind(claimed);
            code.store(slot.at(PENDING), 0);
            code.store(slot.at(WORK), 0);
            code.ret(slot);
            code
        });
        let (found, slot) = (self.code.call_routine(routine, args![]), self.frame.scratch);
        self.code.set(slot, found);
        self.code.branch(Cond::Eq, slot, 0, self.exits.leave);
        if self.gate_in_scratch {
            self.code.store(slot.at(GATE), self.gate);
        }
    }

    pub(super) fn release_scratch(&mut self) {
        self.flush();
        self.code.store(self.frame.scratch.at(CLAIMED), 0);
    }
}

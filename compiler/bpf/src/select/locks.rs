//! Taking and releasing a lock.
//!
//! A lock is a word of the control block: 0, or its owner's CPU plus 1. A run that finds its own CPU
//! there has interrupted the owner, which cannot go on before it does, so it gives up at once.
//!
//! The compare-and-exchange that takes it orders all that follows. The loads of a waiting run need no order.

use rtap_asm::{Alu, Cond, Helper, Routine};
use rtap_ir::{
    BlockId, Function, IndexVec, Inst, LockId, Module, Op, ProgramKind, Terminator, abi,
};

use super::{RoutineKey, Selector, control};
use crate::code::{AGAIN, Code, DONE, MAX_TURNS, args};

/// An owner that runs needs microseconds. This is for one whose virtual CPU the host has taken away.
/// Only a slow machine waits so long: elsewhere the turns run out first, in about 0.2 s.
const PATIENCE_NANOSECONDS: u32 = 2_000_000_000;
/// That of a run which has interrupted the owner of another lock. The run that it waits for may have
/// been interrupted in turn, by one that wants the other lock.
const NESTED_PATIENCE_NANOSECONDS: u32 = 200_000;

// What a waiting run keeps on its stack.
const WORD: u32 = 0;
const OWNER: u32 = 8;
const DEADLINE: u32 = 16;
const TAKEN: u32 = 24;
const NESTED: u32 = 32;

/// Whether each block starts with a lock held.
pub fn holders(function: &Function) -> IndexVec<BlockId, bool> {
    let mut holders = function.per_block(false);
    for (id, block) in function.blocks.iter_enumerated() {
        let last = block
            .insts
            .iter()
            .rfind(|inst| matches!(inst.op, Op::Lock(_) | Op::Unlock(_) | Op::Fail(_)));
        match (last.map(|inst| &inst.op), &block.terminator) {
            (Some(Op::Lock(_)), Terminator::Branch { then, .. }) => holders[then.to] = true,
            (None, terminator) if holders[id] => {
                terminator.successors().for_each(|to| holders[to] = true)
            }
            _ => {}
        }
    }
    holders
}

impl Selector<'_> {
    pub(super) fn lock(&mut self, lock: LockId, inst: &Inst) {
        let mut word = control(abi::lock_offset(self.module, lock));
        if let [key] = inst.args[..] {
            let key = self.long(key);
            let hash = self.code.alu(Alu::Mul, key, rtap_ir::heap::MULTIPLIER as i64);
            let stripe = self.code.alu(Alu::Rsh, hash, 64 - abi::STRIPE_BITS);
            let offset = self.code.alu(Alu::Lsh, stripe, abi::CACHE_LINE.ilog2());
            word = self.code.index(word, offset);
        }
        let (word_var, [taken, refused, end]) = (self.lock_word, self.code.labels());
        self.code.set(word_var, word);
        self.set_preemption(false);
        let cpu = self.code.query(Helper::GetSmpProcessorId, args![]);
        let own = self.code.alu(Alu::Add, cpu, 1);
        let owner = self.code.compare_exchange(word_var.at(0), 0.into(), own);
        self.code.branch(Cond::Eq, owner, 0, taken);
        self.code.branch(Cond::Eq, owner, own, refused);
        let wait = self.routine(RoutineKey::Wait, "wait", |this| {
            let find_own = this.add_routine("find_own", find_own(this.module));
            wait(this.add_routine("try_lock", try_lock()), find_own, lock_words(this.module))
        });
        let got = self.code.call_routine(wait, args![word_var, own]);
        self.code.branch(Cond::Ne, got, 0, taken);

        self.code.bind(refused);
        self.set_preemption(true);
        let ok = self.code.copy_of(0);
        self.code.jump(end);
        self.code.bind(taken);
        // Epochs must come in the order of the runs, or an older store could replace a newer one.
        self.read_gate_anew();
        self.code.set(ok, 1);
        self.code.bind(end);
        self.define(inst.results[0], ok);
        self.known.forget_all_elements();
    }

    /// Sends the run's output first, so that the ring has the order of the runs.
    pub(super) fn unlock(&mut self) {
        self.send_so_far();
        self.release_lock();
        self.holds_lock = false;
        self.known.forget_all_elements();
    }

    /// The next owner must see all that this one has done.
    pub(super) fn release_lock(&mut self) {
        self.fence();
        self.code.store(self.lock_word.at(0), 0);
        self.set_preemption(true);
    }

    /// A preempted owner would keep every other run waiting.
    fn set_preemption(&mut self, allowed: bool) {
        let is_never_preempted = self.shares_its_stack()
            || matches!(
                self.unit.kind,
                ProgramKind::Kprobe { .. } | ProgramKind::PerfEvent | ProgramKind::Instant
            );
        if let Some(guard) = self.module.features.preemption_guard.filter(|_| !is_never_preempted) {
            self.code.call_kernel(if allowed { guard.enable } else { guard.disable }, args![]);
        }
    }
}

/// How many words all the locks have.
fn lock_words(module: &Module) -> u32 {
    let [start, end] =
        [LockId(0), module.locks.next_idx()].map(|lock| abi::lock_offset(module, lock));
    (end - start) / abi::CACHE_LINE
}

/// `(word, own) -> taken`
fn wait(try_lock: Routine, find_own: Routine, lock_words: u32) -> Code {
    let (mut code, [word, own]) = Code::new();
    let (state, [taken, refused]) = (code.local(NESTED + 8), code.labels());
    code.store(state + WORD, word);
    code.store(state + OWNER, own);
    code.clear(state + TAKEN, 16);
    let spin = |code: &mut Code, patience: u32| {
        let now = code.call(Helper::KtimeGetNs, args![]);
        let deadline = code.alu(Alu::Add, now, patience);
        code.store(state + DEADLINE, deadline);
        code.call(Helper::Loop, args![MAX_TURNS, try_lock, state, 0]);
        let outcome = code.load(state + TAKEN);
        code.branch(Cond::Ne, outcome, 0, taken);
    };
    spin(&mut code, NESTED_PATIENCE_NANOSECONDS);
    code.call(Helper::Loop, args![lock_words, find_own, state, 0]);
    let nested = code.load(state + NESTED);
    code.branch(Cond::Ne, nested, 0, refused);
    spin(&mut code, PATIENCE_NANOSECONDS);
    code.bind(refused);
    code.ret(0);
    code.bind(taken);
    code.ret(1);
    code
}

/// A callback of `bpf_loop`: sees whether this CPU owns the nth word of all locks.
fn find_own(module: &Module) -> Code {
    let (mut code, [turn, state]) = Code::new();
    let other = code.label();
    let nth = code.limit(turn, lock_words(module) - 1, other);
    let offset = code.alu(Alu::Lsh, nth, abi::CACHE_LINE.ilog2());
    let word = code.index(control(abi::lock_offset(module, LockId(0))), offset);
    let (owner, own) = (code.load(word), code.load(state.at(OWNER)));
    code.branch(Cond::Ne, owner, own, other);
    code.store(state.at(NESTED), 1);
    code.ret(DONE);
    code.bind(other);
    code.ret(AGAIN);
    code
}

/// A callback of `bpf_loop`. It reads before it writes, which leaves the cache line to the owner.
fn try_lock() -> Code {
    let (mut code, [_turn, state]) = Code::new();
    let (word, [busy, stop]) = (code.load(state.at(WORD)), code.labels());
    let owner = code.load(word.at(0));
    code.branch(Cond::Eq, owner, abi::PAUSED, stop);
    code.branch(Cond::Ne, owner, 0, busy);
    let own = code.load(state.at(OWNER));
    let owner = code.compare_exchange(word.at(0), 0.into(), own.into());
    code.branch(Cond::Ne, owner, 0, busy);
    code.store(state.at(TAKEN), 1);
    code.jump(stop);
    code.bind(busy);
    let (now, deadline) = (code.call(Helper::KtimeGetNs, args![]), code.load(state.at(DEADLINE)));
    code.branch(Cond::Ge, now, deadline, stop);
    code.ret(AGAIN);
    code.bind(stop);
    code.ret(DONE);
    code
}

//! Terms, and their way to userspace.

use rtap_asm::{Alu, Cond, Helper, Size};
use rtap_ir::abi::{self, TermLayout};
use rtap_ir::{BlockId, Function, FunctionId, IndexVec, MapRole, Op, Switching, Type, Value};

use super::scratch::{HEADER_SIZE, PENDING};
use super::{RoutineKey, Selector, control, count};
use crate::code::{Address, Code, Operand, args};
use crate::flow::Flow;

/// The most output that a handler holds back.
const MAX_BATCH: u32 = 32 << 10;
/// The runtime is woken again each time that this much more piles up past its threshold.
const WAKE_PERIOD: u32 = 32 << 10;
/// A record this near after a point of waking wakes too, in case another CPU's slipped over it.
const WAKE_MARGIN: u32 = 64;
const RING_HEADER: u32 = 8;
const BPF_RB_AVAIL_DATA: i32 = 0;
const BPF_RB_NO_WAKEUP: i32 = 1;
pub const BPF_RB_FORCE_WAKEUP: i32 = 2;

/// The output that a handler gathers in scratch, after the slot's header, to send as one record.
pub struct Batch {
    /// For each block, whether what it emits may have company in the same run.
    gathers: IndexVec<BlockId, bool>,
    pub capacity: u32,
    may_fill: bool,
}

impl Batch {
    pub fn of(function: &Function, flow: &Flow) -> Batch {
        let sizes = |block: BlockId| {
            let emits =
                function.blocks[block].insts.iter().filter(|inst| matches!(inst.op, Op::Emit(_)));
            emits.map(|inst| {
                record_size(TermLayout::of(inst.args.iter().map(|&arg| function.type_of(arg))))
            })
        };
        let mut emits: IndexVec<BlockId, usize> =
            function.block_ids().map(|block| sizes(block).count()).collect();
        // A loop that emits counts as emitting many times, in each of its blocks.
        let looping: Vec<_> = function
            .block_ids()
            .filter(|id| emits[*id] > 0)
            .filter_map(|id| flow.nest(id))
            .collect();
        for id in function
            .block_ids()
            .filter(|&id| flow.nest(id).is_some_and(|nest| looping.contains(&nest)))
        {
            emits[id] = 2;
        }
        let (mut before, mut after) = (function.per_block(false), function.per_block(false));
        for (block, from) in flow.predecessors.iter_enumerated() {
            before[block] = from.iter().any(|from| before[*from] || emits[*from] > 0);
        }
        for (block, from) in flow.predecessors.iter_enumerated().rev() {
            let emitting = after[block] || emits[block] > 0;
            from.iter().for_each(|from| after[*from] |= emitting);
        }
        let gathers: IndexVec<BlockId, bool> = function
            .block_ids()
            .map(|block| emits[block] > 1 || before[block] || after[block])
            .collect();
        let gathered = || function.block_ids().filter(|&block| gathers[block]).flat_map(sizes);
        let may_fill = !looping.is_empty() || gathered().sum::<u32>() > MAX_BATCH;
        let capacity =
            if may_fill { gathered().fold(MAX_BATCH, u32::max) } else { gathered().sum() };
        Batch { gathers, capacity, may_fill }
    }
}

/// The room that a term takes while it is written: a string brings its NUL along.
fn record_size(layout: TermLayout) -> u32 {
    (layout.bound() + layout.buffers.min(1)).next_multiple_of(8)
}

impl Selector<'_> {
    pub(super) fn pack(&mut self, recipe: FunctionId, args: &[Value], result: Value) {
        let (layout, bound) = (self.layout(args), self.bound(result));
        let size = 8 + self.term_room(args, bound).max(bound.next_multiple_of(8));
        let term = self.room(result, size, layout.bound() > bound);
        self.code.store(term, 0);
        self.write_term(term + 8, recipe.0.into(), args, bound, |this, length| {
            this.code.store(term, length)
        });
        if term.on_stack() {
            let written = 8 + record_size(layout);
            self.code.clear(term + written, size.saturating_sub(written));
        }
    }

    pub(super) fn emit(&mut self, recipe: FunctionId, args: &[Value]) {
        let (layout, recipe) = (self.layout(args), self.mark_epoch(recipe.0));
        if !self.batch.gathers[self.block] {
            let record = self.temporary(record_size(layout));
            return self.write_term(record, recipe, args, layout.bound(), |this, length| {
                let length = this.whole_words(length, layout);
                this.send(MapRole::Ring, record, length, control(abi::LOST_EVENTS));
            });
        }
        let (slot, last_start) = (self.scratch(), self.batch.capacity - record_size(layout));
        if self.batch.may_fill {
            let (pending, fits) = (self.code.load(slot + PENDING), self.code.label());
            self.code.branch(Cond::Le, pending, last_start, fits);
            self.flush();
            self.code.store(slot + PENDING, 0);
            self.code.bind(fits);
        }
        let (pending, stop) = (self.code.load(slot + PENDING), self.stop());
        let pending = self.code.limit(pending, last_start, stop);
        let record = self.code.index(slot + HEADER_SIZE, pending);
        self.write_term(record, recipe, args, layout.bound(), |this, length| {
            let length = this.whole_words(length, layout);
            let pending = this.code.load(slot + PENDING);
            let pending = this.code.alu(Alu::Add, pending, length);
            this.code.store(slot + PENDING, pending);
        });
    }

    pub(super) fn fail(&mut self, recipe: FunctionId, args: &[Value]) {
        let (earlier, not_first) =
            (self.code.fetch_add(control(abi::ERRORS), 1), self.code.label());
        self.code.branch(Cond::Ne, earlier, 0, not_first);
        let term = self.code.in_register(control(abi::ERROR_TERM));
        self.write_term(term, recipe.0.into(), args, abi::MAX_TERM, |_, _| {});
        self.code.bind(not_first);
        self.close_gate();
        // The check of a term's length is added after the locks are placed.
        if self.holds_lock {
            self.unlock();
        }
    }

    /// Sends what has been gathered.
    pub(super) fn flush(&mut self) {
        if self.batch.capacity == 0 {
            return;
        }
        let (slot, nothing) = (self.frame.scratch, self.code.label());
        let pending = self.code.load(slot.at(PENDING));
        self.code.branch(Cond::Eq, pending, 0, nothing);
        let pending = self.code.limit(pending, self.batch.capacity, nothing);
        self.send(MapRole::Ring, slot.at(HEADER_SIZE), pending, control(abi::LOST_EVENTS));
        self.code.bind(nothing);
    }

    /// The same, in a handler that may go on to gather more.
    pub(super) fn send_so_far(&mut self) {
        if self.holds_scratch(self.block) && self.batch.capacity > 0 {
            self.flush();
            self.code.store(self.frame.scratch.at(PENDING), 0);
        }
    }

    /// Marks a record with the run's epoch, which its first word must have room for.
    pub(super) fn mark_epoch(&mut self, word: impl Into<Operand>) -> Operand {
        if self.module.switching == Switching::Never {
            return word.into();
        }
        let gate = self.gate();
        let epoch = self.code.alu(Alu::And, gate, abi::GATE_EPOCH as i64);
        let mark =
            self.code.alu(Alu::Lsh, epoch, abi::RECORD_EPOCH.ilog2() - abi::GATE_EPOCH.ilog2());
        self.code.alu(Alu::Or, mark, word)
    }

    /// A record that does not fit is counted in `losses`.
    pub(super) fn send(
        &mut self,
        ring: MapRole,
        record: Address,
        length: Operand,
        losses: Address,
    ) {
        let routine = self.routine(RoutineKey::Send(ring), "send", |this| {
            let ring = this.maps.ring(ring);
            let (mut code, [record, length, losses]) = Code::new();
            // Wakes if this record takes the ring over the threshold, or a whole period further.
            let held = code.query(Helper::RingbufQuery, args![ring, BPF_RB_AVAIL_DATA]);
            let size = code.alu(Alu::Add, length, RING_HEADER);
            let (held, threshold) =
                (code.alu(Alu::Add, held, size), code.load(control(abi::WAKE_THRESHOLD)));
            let (over, flags) =
                (code.alu(Alu::Sub, held, threshold), code.copy_of(BPF_RB_NO_WAKEUP));
            let [quiet, sent] = code.labels();
            code.branch(Cond::Sle, over, 0, quiet);
            let (over, near) =
                (code.alu(Alu::And, over, WAKE_PERIOD - 1), code.alu(Alu::Add, size, WAKE_MARGIN));
            code.branch(Cond::Gt, over, near, quiet);
            code.set(flags, BPF_RB_FORCE_WAKEUP);
            code.bind(quiet);
            let status = code.call(Helper::RingbufOutput, args![ring, record, length, flags]);
            code.branch(Cond::Eq, status, 0, sent);
            count(&mut code, losses.at(0));
            code.bind(sent);
            code.ret(0);
            code
        });
        self.code.call_routine(routine, args![record, length, losses]);
    }

    fn layout(&self, args: &[Value]) -> TermLayout {
        TermLayout::of(args.iter().map(|&arg| self.type_of(arg)))
    }

    /// The room that `write_term` needs: it finds that a term is too long only after a copy.
    fn term_room(&self, args: &[Value], bound: u32) -> u32 {
        let layout = self.layout(args);
        let largest = args.iter().map(|&arg| self.bound(arg)).max().unwrap_or(0);
        record_size(layout).min(bound.max(layout.fixed_size()) + largest + 8)
    }

    fn whole_words(&mut self, length: Operand, layout: TermLayout) -> Operand {
        let rounded = self.code.alu(Alu::Add, length, 7);
        let (rounded, stop) = (self.code.alu(Alu::And, rounded, -8), self.stop());
        self.code.limit(rounded, record_size(layout), stop)
    }

    /// Writes a term and then has `finish` use its length, unless it is longer than `bound`.
    fn write_term(
        &mut self,
        term: Address,
        recipe: Operand,
        args: &[Value],
        bound: u32,
        finish: impl FnOnce(&mut Self, Operand),
    ) {
        let (layout, too_long) = (self.layout(args), self.code.label());
        let (longs, buffers): (Vec<Value>, Vec<Value>) =
            args.iter().partition(|&&arg| self.type_of(arg) == Type::Long);
        self.code.store(term, recipe);
        self.code.clear(term + 8, layout.long_offset(0) - 8);
        for (nth, long) in (0..).zip(longs) {
            self.write(term + layout.long_offset(nth), Type::Long, long, false);
        }
        if term.on_stack() {
            self.code.clear(term + layout.fixed_size(), record_size(layout) - layout.fixed_size());
        }
        let (mut length, mut longest) = (Operand::from(layout.fixed_size()), layout.fixed_size());
        for (nth, buffer) in (0..).zip(buffers) {
            let (from, own_bound) = (self.address(buffer), self.bound(buffer));
            let to = self.code.index(term, length);
            let copied = if self.is_string(buffer) {
                self.copy_string(to, (own_bound + 1).into(), from, own_bound)
            } else {
                let copied = self.stored_length(from, own_bound);
                self.code.copy_bytes(to, from + 8, copied);
                copied
            };
            self.code.store_sized(Size::U16, term + layout.length_offset(nth), copied);
            length = self.code.alu(Alu::Add, length, copied);
            longest += own_bound;
            if longest > bound {
                length = self.code.limit(length, bound, too_long);
            }
        }
        finish(self, length);
        self.code.bind(too_long);
    }
}

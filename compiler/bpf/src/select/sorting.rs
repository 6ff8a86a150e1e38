//! A `foreach` with an order. Its cursor holds a batch: each scan gathers, sorted, the next elements
//! after the last one that was given out.

use rtap_asm::{Alu, Cond, Helper, Routine};
use rtap_ir::{Global, GlobalId, Holds, KeyMask, Order, SortBy, Type};

use super::aggregates::extractor;
use super::scans::{HANDLE_SIZE, STATE, Scan, Visit};
use super::walks::{ALLOWED, FILLED, FILTER, current};
use super::{RoutineKey, Selector};
use crate::code::{AGAIN, Address, Code, DONE, Label, Operand, Unary, Var, args};

const BATCH_BYTES: u32 = 8 << 10;
const MIN_BATCH_ROWS: u32 = 16;

// The cursor has these words too. All zeros is a full batch that has been given out. Rows are numbered from 1, and the batch is those from `FIRST`
// up to the last, in reverse: an insert then moves rows downwards, which a forward copy can do.
const FIRST: u32 = 16;
/// The lowest that `FIRST` may get. Once it is there, the array may have more.
const FLOOR: u32 = 24;
/// The row that was given out last, or the end.
const GIVEN: u32 = 32;
/// The bounds of a binary search.
const LOW: u32 = 40;
const HIGH: u32 = 48;

/// A part of a row that takes part in the order.
struct Column {
    offset: u32,
    ty: Type,
    descending: bool,
}

/// The layout of a cursor. A row is an element's key, and then any value that it is sorted by.
pub struct Batches<'a> {
    global: &'a Global,
    mask: KeyMask,
    order: Order,
    columns: Vec<Column>,
    row_size: u32,
    rows: u32,
}

impl Batches<'_> {
    pub fn new(global: &Global, mask: KeyMask, order: Order) -> Batches<'_> {
        let key = |nth: usize, descending| Column {
            offset: global.key_offset(nth),
            ty: global.keys[nth],
            descending,
        };
        let (Order { by, descending }, mut row_size) = (order, global.key_size());
        let mut columns = vec![match (by, &global.holds) {
            (SortBy::Key(nth), _) => key(nth.into(), descending),
            (_, holds) => {
                let ty = if let Holds::Value(ty) = *holds { ty } else { Type::Long };
                row_size += ty.stored_size();
                Column { offset: global.key_size(), ty, descending }
            }
        }];
        let first = columns[0].offset;
        let unmasked =
            (0..global.keys.len()).filter(|&nth| mask.columns().all(|masked| masked != nth));
        columns.extend(unmasked.map(|nth| key(nth, false)).filter(|column| column.offset != first));
        let rows =
            (BATCH_BYTES / row_size).max(MIN_BATCH_ROWS).min(global.capacity.saturating_add(1));
        Batches { global, mask, order, columns, row_size, rows }
    }

    fn current(&self) -> u32 {
        current(self.global)
    }

    fn candidate(&self) -> u32 {
        self.current() + self.row_size
    }

    /// The number after the last row's.
    fn end(&self) -> u32 {
        self.rows + 1
    }

    pub fn size(&self) -> u32 {
        self.candidate() + self.row_size * (1 + self.end())
    }

    /// The address of a row. Row 0 only receives what is pushed out.
    fn row(
        &self,
        code: &mut Code,
        cursor: Address,
        number: impl Into<Operand>,
        outside: Label,
    ) -> Address {
        let number = code.limit(number, self.rows, outside);
        let offset = code.alu(Alu::Mul, number, self.row_size);
        code.index(cursor + self.candidate() + self.row_size, offset)
    }

    /// Goes on if row `a` comes before row `b`, and else to `otherwise`.
    fn require_before(&self, code: &mut Code, a: Address, b: Address, otherwise: Label) {
        let (before, ours, theirs) = (code.label(), code.var(), code.var());
        for column in &self.columns {
            let (a, b) = if column.descending { (b, a) } else { (a, b) };
            let [differ, same] = code.labels();
            for offset in (column.offset..column.offset + column.ty.stored_size()).step_by(8) {
                code.load_into(ours, a + offset);
                code.load_into(theirs, b + offset);
                code.branch(Cond::Ne, ours, theirs, differ);
            }
            code.jump(same);
            code.bind(differ);
            if column.ty == Type::Long {
                code.branch(Cond::Slt, ours, theirs, before);
            } else {
                let (ours, theirs) =
                    (code.unary(Unary::SwapBytes, ours), code.unary(Unary::SwapBytes, theirs));
                code.branch(Cond::Lt, ours, theirs, before);
            }
            code.jump(otherwise);
            code.bind(same);
        }
        code.jump(otherwise);
        code.bind(before);
    }

    /// A callback of `bpf_loop`: halves the rows among which the candidate belongs.
    fn bisect(&self) -> Code {
        let (mut code, [_turn, handle]) = Code::new();
        let (cursor, [lower, done]) = (code.load(handle.at(STATE)).at(0), code.labels());
        let (low, high) = (code.load(cursor + LOW), code.load(cursor + HIGH));
        code.branch(Cond::Ge, low, high, done);
        let sum = code.alu(Alu::Add, low, high);
        let middle = code.alu(Alu::Rsh, sum, 1);
        let row = self.row(&mut code, cursor, middle, done);
        self.require_before(&mut code, cursor + self.candidate(), row, lower);
        let above = code.alu(Alu::Add, middle, 1);
        code.store(cursor + LOW, above);
        code.ret(AGAIN);
        code.bind(lower);
        code.store(cursor + HIGH, middle);
        code.ret(AGAIN);
        code.bind(done);
        code.ret(DONE);
        code
    }

    /// Puts an element in the batch, if it belongs there.
    fn gather(&self, mut visit: Visit, bisect: Routine) -> Code {
        let (cursor, next) = (visit.state(), visit.next);
        let candidate = cursor + self.candidate();
        visit.require(self.global, self.mask, cursor + FILTER);
        let code = &mut visit.code;
        let sorted_by = candidate + self.global.key_size();
        match (self.order.by, &self.global.holds) {
            (SortBy::Key(_), _) => {}
            (_, Holds::Value(ty)) => code.copy(sorted_by, visit.value, ty.stored_size()),
            (by, Holds::Aggregate(statistics)) => {
                let by =
                    if let SortBy::Extractor(by) = by { by } else { rtap_ir::Extractor::Count };
                let number = extractor(code, statistics, visit.value, by);
                code.store(sorted_by, number);
            }
        }
        code.copy(candidate, visit.key, self.global.key_size());

        let [unseen, has_room] = code.labels();
        let started = code.load(cursor + FILLED);
        code.branch(Cond::Eq, started, 0, unseen);
        self.require_before(code, cursor + self.current(), candidate, next);
        code.bind(unseen);
        let (first, floor) = (code.load(cursor + FIRST), code.load(cursor + FLOOR));
        code.store(cursor + LOW, first);
        code.branch(Cond::Gt, first, floor, has_room);
        let farthest = self.row(code, cursor, first, next);
        self.require_before(code, candidate, farthest, next);
        code.bind(has_room);
        code.store(cursor + HIGH, self.end());
        code.call(Helper::Loop, args![self.end().ilog2() + 1, bisect, visit.handle, 0]);

        let (first, place) = (code.load(cursor + FIRST), code.load(cursor + LOW));
        let (moved, below) = (code.alu(Alu::Sub, place, first), code.alu(Alu::Sub, first, 1));
        let moved = code.limit(moved, self.rows, next);
        let (to, bytes) =
            (self.row(code, cursor, below, next), code.alu(Alu::Mul, moved, self.row_size));
        code.copy_bytes(to, to + self.row_size, bytes);
        let place = code.load(cursor + LOW);
        let place = code.alu(Alu::Sub, place, 1);
        let to = self.row(code, cursor, place, next);
        code.copy(to, candidate, self.row_size);
        let (first, floor) = (code.load(cursor + FIRST), code.load(cursor + FLOOR));
        code.branch(Cond::Le, first, floor, next);
        let first = code.alu(Alu::Sub, first, 1);
        code.store(cursor + FIRST, first);
        visit.finish()
    }

    /// `(cursor, header, work) -> more`: makes the next element's row the current one. It notes at
    /// `work` what a scan has cost.
    fn advance(&self, gather: Routine) -> Code {
        let (mut code, [cursor, header, work]) = Code::new();
        let (handle, [ready, finished]) = (code.local(HANDLE_SIZE), code.labels());
        let allowed = code.load(cursor.at(ALLOWED));
        code.branch(Cond::Sle, allowed, 0, finished);
        let (given, first) = (code.load(cursor.at(GIVEN)), code.load(cursor.at(FIRST)));
        code.branch(Cond::Gt, given, first, ready);
        let floor = code.load(cursor.at(FLOOR));
        code.branch(Cond::Gt, first, floor, finished);

        let wanted = code.clamp(allowed, self.rows);
        let floor = code.alu(Alu::Sub, self.end(), wanted);
        code.store(cursor.at(FLOOR), floor);
        code.store(cursor.at(FIRST), self.end());
        code.store(cursor.at(GIVEN), self.end());
        let scan =
            Scan { visit: gather, handle, header: header.at(0), state: cursor.into(), from: None };
        let elements = scan.run(&mut code);
        code.store(work.at(0), elements);
        let first = code.load(cursor.at(FIRST));
        code.branch(Cond::Eq, first, self.end(), finished);

        code.bind(ready);
        let [_, given] = [ALLOWED, GIVEN].map(|word| {
            let held = code.load(cursor.at(word));
            let less = code.alu(Alu::Sub, held, 1);
            code.store(cursor.at(word), less);
            less
        });
        code.store(cursor.at(FILLED), 1);
        let row = self.row(&mut code, cursor.at(0), given, finished);
        code.copy(cursor.at(self.current()), row, self.row_size);
        code.ret(1);
        code.bind(finished);
        code.ret(0);
        code
    }
}

impl Selector<'_> {
    pub(super) fn step_in_order(
        &mut self,
        id: GlobalId,
        cursor: Address,
        mask: KeyMask,
        order: Order,
    ) -> Var {
        let batches = Batches::new(&self.module[id], mask, order);
        let advance = self.routine(RoutineKey::Advance(id, mask, Some(order)), "advance", |this| {
            let (bisect, heap) = (this.add_routine("bisect", batches.bisect()), this.heap());
            let gather = batches.gather(Visit::new(heap, this.shape(id).1), bisect);
            batches.advance(this.add_routine("gather", gather))
        });
        let (work, header) = (self.temporary_in_scratch(8), self.quarters(id));
        self.code.store(work, 0);
        let more = self.code.call_routine(advance, args![cursor, header, work]);
        let work = self.code.load(work);
        self.charge(work.into());
        more
    }
}

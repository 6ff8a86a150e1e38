//! `foreach` in the kernel. Without an order it follows the nodes from the oldest on.

use rtap_asm::{Alu, Cond};
use rtap_diagnostic::Diagnostic;
use rtap_ir::heap::NEXT;
use rtap_ir::{Global, GlobalId, Inst, KeyMask, Op, Type};

use super::heap::load_link;
use super::scans::{self, Visit};
use super::sorting::Batches;
use super::{RoutineKey, Selector};
use crate::code::{Address, DONE, Var};

// Every cursor starts with these words.
/// How many more elements the limit allows.
pub const ALLOWED: u32 = 0;
/// Whether the current key has been filled in: ever if there is an order, and else by this step.
pub const FILLED: u32 = 8;
/// Without an order, the reference of the next node. With one, the words up to [`FILTER`] start as 0.
const UPCOMING: u32 = 16;
/// A key whose masked columns an element must have.
pub const FILTER: u32 = 56;

/// The offset in a cursor of the key that it stands at.
pub fn current(global: &Global) -> u32 {
    FILTER + global.key_size()
}

impl Selector<'_> {
    pub(super) fn walk(&mut self, id: GlobalId, inst: &Inst) {
        let (global, &Op::Walk(_, mask, order)) = (&self.module[id], &inst.op) else { return };
        let size = match order {
            Some(order) => Batches::new(global, mask, order).size(),
            None => current(global) + global.key_size(),
        };
        let cursor = self.room(inst.results[0], size, true);
        let (keys, limit) = inst.args.split_at(mask.count());
        self.write(cursor + ALLOWED, Type::Long, limit[0], false);
        self.write_columns(cursor + FILTER, id, mask, keys);
        if order.is_some() {
            self.allow_slack(size);
            self.code.clear(cursor + FILLED, FILTER - FILLED);
        } else {
            let header = self.quarters(id);
            let oldest = load_link(&mut self.code, header + NEXT);
            self.code.store(cursor + UPCOMING, oldest);
        }
    }

    pub(super) fn step(&mut self, id: GlobalId, inst: &Inst) -> Result<(), Diagnostic> {
        let Some(&Inst { op: Op::Walk(_, mask, order), .. }) = self.definition(inst.args[0]) else {
            return Err(self.fault("a cursor that no walk made"));
        };
        let (global, cursor) = (&self.module[id], self.address(inst.args[0]));
        let more = match order {
            Some(order) => self.step_in_order(id, cursor, mask, order),
            None => self.step_by_age(id, cursor, mask),
        };
        for (column, &key) in inst.results[1..].iter().enumerate() {
            if self.flow.uses[key] == 0 {
                continue;
            }
            let (from, ty) =
                (cursor + current(global) + global.key_offset(column), global.keys[column]);
            if let Type::Long | Type::String(_) = ty {
                self.read(key, from, ty);
            } else {
                // After the last element, the length is not to be trusted.
                let to = self.address(key);
                self.code.copy(to, from, ty.stored_size().min(self.type_of(key).stored_size()));
            }
        }
        self.define(inst.results[0], more);
        Ok(())
    }

    fn step_by_age(&mut self, id: GlobalId, cursor: Address, mask: KeyMask) -> Var {
        let (global, (_, shape)) = (&self.module[id], self.shape(id));
        let take = self.routine(RoutineKey::Advance(id, mask, None), "take", |this| {
            let mut visit = Visit::new(this.heap(), shape);
            let cursor = visit.state();
            visit.require(global, mask, cursor + FILTER);
            visit.code.copy(cursor + current(global), visit.key, global.key_size());
            visit.code.store(cursor + FILLED, 1);
            visit.code.ret(DONE);
            visit.finish()
        });
        let (allowed, finished) = (self.code.load(cursor + ALLOWED), self.code.label());
        self.code.store(cursor + FILLED, 0);
        self.code.branch(Cond::Sle, allowed, 0, finished);
        let fewer = self.code.alu(Alu::Sub, allowed, 1);
        self.code.store(cursor + ALLOWED, fewer);
        let from = self.code.load(cursor + UPCOMING);
        let handle = self.scan(id, take, Some(cursor), Some(from));
        let upcoming = self.code.load(handle + scans::AT);
        self.code.store(cursor + UPCOMING, upcoming);
        self.code.bind(finished);
        self.code.load(cursor + FILLED)
    }
}

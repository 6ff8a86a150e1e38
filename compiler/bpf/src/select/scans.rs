//! What has to look at every element of an ordered array: wildcards, whole deletes and snapshots.
//!
//! A scan's state is in scratch. Its callback is passed a *handle* on the stack, which points there.

use rtap_asm::{Cond, Helper, Routine};
use rtap_ir::heap::{FIRST_IN_SNAPSHOT, KEY, NEXT, Shape};
use rtap_ir::{Global, GlobalId, KeyMask, Value};

use super::heap::{Heap, load_link, reference_of};
use super::scratch::WORK;
use super::{RoutineKey, Selector};
use crate::code::{AGAIN, Address, Code, DONE, Label, MAX_TURNS, Operand, Var, args};

/// The elements that the scans in one run's loops may visit: about a second's work.
const MAX_WORK: u32 = 1 << 25;

// A handle.
pub const STATE: u32 = 0;
const HEADER: u32 = 8;
/// The reference of the next node, which at the end is the header's.
pub const AT: u32 = 16;
pub const HANDLE_SIZE: u32 = 24;

/// A callback of `bpf_loop` that visits a node, being written. It may unlink the node.
pub struct Visit {
    pub code: Code,
    pub header: Var,
    pub node: Var,
    pub key: Address,
    pub value: Address,
    pub handle: Var,
    /// Goes on with the next element.
    pub next: Label,
    end: Label,
}

impl Visit {
    pub fn new(heap: Heap, shape: &Shape) -> Visit {
        let (mut code, [_turn, handle]) = Code::new();
        let (header, [next, end]) = (code.load(handle.at(HEADER)), code.labels());
        let (at, last) = (code.load(handle.at(AT)), reference_of(&mut code, header));
        code.branch(Cond::Eq, at, last, end);
        let node = heap.node(&mut code, at, end);
        let following = load_link(&mut code, node.at(NEXT));
        code.store(handle.at(AT), following);
        let (key, value) = (node.at(KEY), node.at(shape.payload()));
        Visit { code, header, node, key, value, handle, next, end }
    }

    pub fn state(&mut self) -> Address {
        self.code.load(self.handle.at(STATE)).at(0)
    }

    /// Skips an element unless its masked keys are those of the key at `filter`.
    pub fn require(&mut self, global: &Global, mask: KeyMask, filter: Address) {
        for column in mask.columns() {
            for offset in (global.key_offset(column)..global.key_offset(column + 1)).step_by(8) {
                let (own, wanted) =
                    (self.code.load(self.key + offset), self.code.load(filter + offset));
                self.code.branch(Cond::Ne, own, wanted, self.next);
            }
        }
    }

    pub fn finish(mut self) -> Code {
        self.code.bind(self.next);
        self.code.ret(AGAIN);
        self.code.bind(self.end);
        self.code.ret(DONE);
        self.code
    }
}

/// A scan, about to start.
pub struct Scan {
    pub visit: Routine,
    pub handle: Address,
    pub header: Address,
    pub state: Operand,
    /// The reference of the first node, if that is not the oldest.
    pub from: Option<Var>,
}

impl Scan {
    /// Gives about how many elements it visited, or more than [`MAX_WORK`] if it could not finish.
    pub fn run(self, code: &mut Code) -> Var {
        let from = self.from.unwrap_or_else(|| load_link(code, self.header + NEXT));
        for (field, value) in [(STATE, self.state), (HEADER, self.header.into()), (AT, from.into())]
        {
            code.store(self.handle + field, value);
        }
        let turns = code.call(Helper::Loop, args![MAX_TURNS, self.visit, self.handle, 0]);
        let finished = code.label();
        code.branch(Cond::Lt, turns, MAX_TURNS, finished);
        code.set(turns, MAX_WORK + 1);
        code.bind(finished);
        turns
    }
}

impl Selector<'_> {
    /// Stops a handler that has scanned too much.
    pub(super) fn charge(&mut self, mut work: Operand) {
        if self.flow.nest(self.block).is_some() {
            let slot = self.scratch();
            self.code.add_to(slot + WORK, work);
            work = self.code.load(slot + WORK).into();
        }
        let stop = self.stop();
        self.code.branch(Cond::Gt, work, MAX_WORK, stop);
    }

    /// Gives the handle, as the scan has left it.
    pub(super) fn scan(
        &mut self,
        id: GlobalId,
        visit: Routine,
        state: Option<Address>,
        from: Option<Var>,
    ) -> Address {
        let (handle, header) = (self.temporary_on_stack(HANDLE_SIZE), self.quarters(id));
        let state = state.map_or(0.into(), Operand::from);
        let work = Scan { visit, handle, header, state, from }.run(&mut self.code);
        self.charge(work.into());
        handle
    }

    /// The state is whether one was found, and then the key to match.
    pub(super) fn contains_any(
        &mut self,
        id: GlobalId,
        mask: KeyMask,
        keys: &[Value],
        result: Value,
    ) {
        let (global, (shape_id, shape)) = (&self.module[id], self.shape(id));
        let routine = self.routine(RoutineKey::Contains(shape_id, mask), "contains", |this| {
            let mut visit = Visit::new(this.heap(), shape);
            let state = visit.state();
            visit.require(global, mask, state + 8);
            visit.code.store(state, 1);
            visit.code.ret(DONE);
            visit.finish()
        });
        let state = self.temporary_in_scratch(8 + global.key_size());
        self.code.store(state, 0);
        self.write_columns(state + 8, id, mask, keys);
        self.scan(id, routine, Some(state), None);
        let found = self.code.load(state);
        self.define(result, found);
    }

    /// The state is the key to match.
    pub(super) fn delete_all(&mut self, id: GlobalId, mask: KeyMask, keys: &[Value]) {
        let (global, (shape_id, shape)) = (&self.module[id], self.shape(id));
        let routine = self.routine(RoutineKey::Remove(shape_id, mask), "remove", |this| {
            let mut visit = Visit::new(this.heap(), shape);
            let state = visit.state();
            visit.require(global, mask, state);
            visit.code.call_routine(this.unlinker(), args![visit.header, visit.node]);
            visit.finish()
        });
        let state = (!keys.is_empty()).then(|| self.temporary_in_scratch(global.key_size()));
        state.into_iter().for_each(|state| self.write_columns(state, id, mask, keys));
        self.scan(id, routine, state, None);
        self.forget_elements(id);
    }

    pub(super) fn snapshot(&mut self, id: GlobalId) {
        let start = self.quarters(id);
        if self.module[id].keys.is_empty() {
            let size = self.module[id].payload_size();
            return self.code.copy(start + self.module.layout.globals[id].stride, start, size);
        }
        let (shape_id, shape) = self.shape(id);
        let routine = self.routine(RoutineKey::Snapshot(shape_id), "snapshot", |this| {
            let (mut visit, size) = (Visit::new(this.heap(), shape), shape.node_size());
            visit.code.copy(visit.node.at(size), visit.node.at(0), size);
            visit.finish()
        });
        let oldest = load_link(&mut self.code, start + NEXT);
        self.code.store(start + FIRST_IN_SNAPSHOT, oldest);
        self.scan(id, routine, None, None);
    }
}

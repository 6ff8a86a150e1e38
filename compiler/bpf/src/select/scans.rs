//! What has to look at every element of a map: wildcards, whole deletes and evictions.
//!
//! A scan's state is in scratch. Its callback is passed a word on the stack that points there.

use rtap_asm::{Alu, Cond, Helper, Routine};
use rtap_ir::{Global, GlobalId, KeyMask, MapId, Value};

use super::elements::remove;
use super::scratch::WORK;
use super::{RoutineKey, Selector};
use crate::code::{Address, Code, Label, Operand, Var, args};

/// The elements that the scans in one run's loops may visit: about a second's work.
const MAX_WORK: u32 = 1 << 25;
/// What a callback of `bpf_for_each_map_elem` returns.
const NEXT: i32 = 0;
const STOP: i32 = 1;

/// A callback of `bpf_for_each_map_elem`, being written.
pub struct Visit {
    pub code: Code,
    pub map: Var,
    pub key: Address,
    pub value: Address,
    /// The word that points to the state.
    pub handle: Var,
    pub state: Address,
    /// Goes on with the next element.
    pub next: Label,
}

impl Visit {
    pub fn new() -> Visit {
        let (mut code, [map, key, value, handle]) = Code::new();
        let (state, next) = (code.load(handle.at(0)).at(0), code.label());
        Visit { code, map, key: key.at(0), value: value.at(0), handle, state, next }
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
        self.code.ret(NEXT);
        self.code
    }
}

/// Adds a scan that visited `elements` to the run's work. The kernel also passes every bucket.
pub fn charge(code: &mut Code, slot: Address, global: &Global, elements: Var) {
    let cost = code.alu(Alu::Add, elements, global.capacity / 16 + 1);
    let work = code.load(slot + WORK);
    let work = code.alu(Alu::Add, work, cost);
    code.store(slot + WORK, work);
}

impl Selector<'_> {
    /// Stops a handler whose loops have scanned too much.
    pub(super) fn check_work(&mut self) {
        let (slot, stop) = (self.scratch(), self.stop());
        let work = self.code.load(slot + WORK);
        self.code.branch(Cond::Gt, work, MAX_WORK, stop);
    }

    fn scan(&mut self, id: GlobalId, map: MapId, visit: Routine, state: Option<Address>) {
        let handle = self.temporary_on_stack(8);
        self.code.store(handle, state.map_or(0.into(), Operand::from));
        let elements = self.code.call(Helper::ForEachMapElem, args![map, visit, handle, 0]);
        if self.flow.nest(self.block).is_some() {
            let slot = self.scratch();
            charge(&mut self.code, slot, &self.module[id], elements);
            self.check_work();
        }
    }

    /// The state is whether one was found, and then the key to match.
    pub(super) fn contains_any(
        &mut self,
        id: GlobalId,
        mask: KeyMask,
        keys: &[Value],
        result: Value,
    ) {
        let global = &self.module[id];
        let routine = self.routine(RoutineKey::Find(id, mask), "find", |_| {
            let mut visit = Visit::new();
            visit.require(global, mask, visit.state + 8);
            visit.code.store(visit.state, 1);
            visit.code.ret(STOP);
            visit.finish()
        });
        let state = self.temporary_in_scratch(8 + global.key_size());
        self.code.store(state, 0);
        self.write_columns(state + 8, id, mask, keys);
        self.with_map(id, |this, map| this.scan(id, map, routine, Some(state)));
        let found = self.code.load(state);
        self.define(result, found);
    }

    /// The state is the key to match.
    pub(super) fn delete_all(&mut self, id: GlobalId, mask: KeyMask, keys: &[Value]) {
        let global = &self.module[id];
        let routine = self.routine(RoutineKey::Remove(id, mask), "remove", |this| {
            let mut visit = Visit::new();
            visit.require(global, mask, visit.state);
            remove(&mut visit.code, visit.map, visit.key, this.dropped(id));
            visit.finish()
        });
        let state = (!keys.is_empty()).then(|| self.temporary_in_scratch(global.key_size()));
        state.into_iter().for_each(|state| self.write_columns(state, id, mask, keys));
        self.with_map(id, |this, map| this.scan(id, map, routine, state));
        self.forget_elements(id);
    }

    /// The state is the lowest age so far, and then that element's key.
    pub(super) fn evict_oldest(&mut self, id: GlobalId, map: MapId) {
        let global = &self.module[id];
        let routine = self.routine(RoutineKey::Oldest(id), "oldest", |_| {
            let mut visit = Visit::new();
            let age = visit.code.load(visit.value + global.payload_size());
            let lowest = visit.code.load(visit.state);
            visit.code.branch(Cond::Ge, age, lowest, visit.next);
            visit.code.store(visit.state, age);
            visit.code.copy(visit.state + 8, visit.key, global.key_size());
            visit.finish()
        });
        let (state, empty) = (self.temporary_in_scratch(8 + global.key_size()), self.code.label());
        self.code.store(state, -1);
        self.scan(id, map, routine, Some(state));
        let lowest = self.code.load(state);
        self.code.branch(Cond::Eq, lowest, -1, empty);
        self.code.call(Helper::MapDeleteElem, args![map, state + 8]);
        self.code.bind(empty);
    }
}

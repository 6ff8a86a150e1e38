//! Finding and inserting the elements of a global's map, and remembering those that were found.

use rtap_asm::{Alu, BPF_NOEXIST, Cond, Helper};
use rtap_ir::{GlobalId, Home, KeyMask, MapId, MapKind, MapRole, Value, abi};

use super::{Selector, control, count};
use crate::code::{Address, Code, Label, Operand, Var, args};

/// Each remembered pointer may be null, which doubles the verifier's work while it is kept.
const REMEMBERED: usize = 3;
/// Another CPU may take the room that an eviction made.
const EVICTIONS: usize = 2;
const ENOENT: i32 = 2;
const E2BIG: i32 = 7;
const BPF_LOCAL_STORAGE_GET_F_CREATE: i32 = 1;

/// What variables are known to hold, from earlier instructions.
#[derive(Clone, Default)]
pub struct Known {
    pub task: Option<Var>,
    /// What `Intrinsic::PidTid` gives.
    pub ids: Option<Var>,
    pub registers: Option<Var>,
    /// The operands of the comparison that the block's branch makes.
    pub compared: Option<[Operand; 2]>,
    elements: Vec<Element>,
}

impl Known {
    pub fn forget_all_elements(&mut self) {
        self.elements.clear();
    }
}

#[derive(Clone, PartialEq)]
struct Element {
    global: GlobalId,
    keys: Vec<Value>,
    /// Null if the element was absent.
    pointer: Var,
}

/// Where an update goes that has no element to change.
#[derive(Clone, Copy)]
pub struct Outcomes {
    pub full: Label,
    /// It was counted as lost, or the insert did all that was needed.
    pub done: Label,
}

impl Selector<'_> {
    /// Starts a block with what all of its predecessors know.
    pub(super) fn inherit_known(&mut self) {
        let block = self.block;
        let from = self.flow.predecessors[block].iter().filter(|_| !self.plan.barriers[block]);
        let ends = from.map(|from| self.known_at_ends[*from].clone());
        let common = ends.reduce(|mut common, other| {
            common.elements.retain(|element| other.elements.contains(element));
            let same = |ours: Option<Var>, theirs| ours.filter(|_| ours == theirs);
            Known {
                task: same(common.task, other.task),
                ids: same(common.ids, other.ids),
                registers: same(common.registers, other.registers),
                ..common
            }
        });
        self.known = Known { compared: None, ..common.unwrap_or_default() };
    }

    pub(super) fn forget_elements(&mut self, global: GlobalId) {
        self.known.elements.retain(|element| element.global != global);
    }

    fn recall(&self, global: GlobalId, keys: &[Value]) -> Option<Var> {
        let by_task = self.module[global].home == Home::Task;
        let mut elements = self.known.elements.iter();
        let found =
            elements.find(|known| known.global == global && (by_task || known.keys == keys));
        found.map(|element| element.pointer)
    }

    fn remember(&mut self, global: GlobalId, keys: &[Value], pointer: Var) {
        if self.known.elements.len() == REMEMBERED {
            self.known.elements.remove(0);
        }
        self.known.elements.push(Element { global, keys: keys.to_vec(), pointer });
    }

    fn map(&self, global: GlobalId, epoch: u8) -> MapId {
        self.maps.find(MapRole::Global { global, epoch }).expect("its home has this map")
    }

    /// Writes `code` for the global's map, or for each of its two. One call that is passed either
    /// map would not be inlined by the kernel, or not be allowed.
    pub(super) fn with_map(&mut self, global: GlobalId, mut code: impl FnMut(&mut Self, MapId)) {
        self.with_epoch(global, |this, epoch| code(this, this.map(global, epoch)));
    }

    pub(super) fn with_epoch(&mut self, global: GlobalId, mut code: impl FnMut(&mut Self, u8)) {
        let bit = match self.module[global].home {
            Home::Changes { epochs: true, .. } => abi::GATE_EPOCH,
            Home::Shared { switch: Some(bit), .. } => 1 << bit,
            _ => return code(self, 0),
        };
        let (gate, [second, end]) = (self.gate(), self.code.labels());
        self.code.branch(Cond::Set, gate, bit as i64, second);
        code(self, 0);
        self.code.jump(end);
        self.code.bind(second);
        code(self, 1);
        self.code.bind(end);
    }

    pub(super) fn key(&mut self, id: GlobalId, keys: &[Value]) -> Address {
        let global = &self.module[id];
        if let [only] = *keys {
            return self.in_stored_form(only, global.keys[0]);
        }
        let key = self.temporary(global.key_size());
        if keys.is_empty() {
            self.code.store(key, 0);
        }
        self.write_columns(key, id, KeyMask::all(keys.len()), keys);
        key
    }

    pub(super) fn write_columns(
        &mut self,
        key: Address,
        id: GlobalId,
        mask: KeyMask,
        keys: &[Value],
    ) {
        let global = &self.module[id];
        for (column, &value) in mask.columns().zip(keys) {
            self.write(key + global.key_offset(column), global.keys[column], value, true);
        }
    }

    /// A pointer to the element, or null.
    pub(super) fn find(&mut self, global: GlobalId, keys: &[Value]) -> Var {
        if let Some(pointer) = self.recall(global, keys) {
            return pointer;
        }
        let pointer = self.code.var();
        if self.module[global].home == Home::Task {
            // A lookup also fails while the storage is locked. Only creating tells that from absence.
            let args =
                args![self.map(global, 0), self.current_task(), 0, BPF_LOCAL_STORAGE_GET_F_CREATE];
            let (found, present) =
                (self.code.call(Helper::TaskStorageGet, args), self.code.label());
            self.code.set(pointer, found);
            self.code.branch(Cond::Ne, pointer, 0, present);
            let dropped = self.dropped(global);
            count(&mut self.code, dropped);
            self.code.bind(present);
        } else {
            let key = self.key(global, keys);
            self.with_map(global, |this, map| this.look_up(pointer, map, key));
        }
        self.remember(global, keys, pointer);
        pointer
    }

    fn look_up(&mut self, pointer: Var, map: MapId, key: Address) {
        let found = self.code.query(Helper::MapLookupElem, args![map, key]);
        self.code.set(pointer, found);
    }

    /// A pointer to the element, which is inserted if need be: as zeros, or else as `stored`, and
    /// then there is no more to do.
    pub(super) fn find_or_insert(
        &mut self,
        id: GlobalId,
        keys: &[Value],
        stored: Option<Value>,
        outcomes: Outcomes,
    ) -> Var {
        let global = &self.module[id];
        if matches!(self.maps.kind(self.map(id, 0)), MapKind::TaskStorage | MapKind::PerCpuArray) {
            let pointer = self.find(id, keys);
            self.code.branch(Cond::Eq, pointer, 0, outcomes.done);
            if global.home == Home::Task {
                self.code.store(pointer.at(global.payload_size()), 1);
            }
            return pointer;
        }

        let (recalled, found) = (self.recall(id, keys), self.code.label());
        let pointer = self.code.copy_of(recalled.map_or(Operand::Imm(0), Operand::Var));
        if recalled.is_some() {
            self.code.branch(Cond::Ne, pointer, 0, found);
        }
        if let Home::Changes { small_keys: true, .. } = global.home {
            self.try_small_key(id, keys[0], pointer, found);
        }
        let look_first = recalled.is_none() && !(stored.is_some() && self.usage[id].transient);
        let key = self.key(id, keys);
        self.with_map(id, |this, map| {
            if look_first {
                this.look_up(pointer, map, key);
                this.code.branch(Cond::Ne, pointer, 0, found);
            }
            let initial = this.initial_value(id, stored);
            let error = this.insert(id, map, key, initial);
            if stored.is_some() {
                this.code.branch(Cond::Eq, error, 0, outcomes.done);
            }
            // If another handler was first, its element will do.
            this.look_up(pointer, map, key);
            this.code.branch(Cond::Ne, pointer, 0, found);
            this.insert_failed(id, error, outcomes);
        });
        self.code.bind(found);
        self.forget_elements(id);
        if stored.is_none() {
            self.remember(id, keys, pointer);
        }
        pointer
    }

    fn initial_value(&mut self, id: GlobalId, stored: Option<Value>) -> Address {
        let global = &self.module[id];
        let (size, payload) = (global.value_size(), global.payload_size());
        if stored.is_none() && !global.has_age() && size > 16 {
            return self.maps.constant(vec![0; size as usize]);
        }
        let initial = self.temporary(size);
        match (stored, &global.holds) {
            (Some(value), rtap_ir::Holds::Value(ty)) => self.write(initial, *ty, value, true),
            _ => self.code.clear(initial, payload),
        }
        if global.has_age() {
            let age = self.code.fetch_add(control(abi::NEXT_AGE), 1);
            self.code.store(initial + payload, age);
        }
        initial
    }

    fn insert(&mut self, id: GlobalId, map: MapId, key: Address, value: Address) -> Var {
        let (error, end) = (self.code.var(), self.code.label());
        let evictions = if self.module[id].has_age() { EVICTIONS } else { 0 };
        for attempt in 0..=evictions {
            let outcome = self.update(map, key, value, BPF_NOEXIST);
            self.code.set(error, outcome);
            if attempt < evictions {
                self.code.branch(Cond::Ne, error, failure(E2BIG), end);
                self.evict_oldest(id, map);
            }
        }
        self.code.bind(end);
        error
    }

    /// Gives the error in the high half: Linux 6.1 returns an `int`, with anything above it.
    pub(super) fn update(
        &mut self,
        map: MapId,
        key: Address,
        value: Address,
        flags: i32,
    ) -> Operand {
        let status = self.code.call(Helper::MapUpdateElem, args![map, key, value, flags]);
        self.code.alu(Alu::Lsh, status, 32)
    }

    pub(super) fn insert_failed(
        &mut self,
        id: GlobalId,
        error: impl Into<Operand>,
        outcomes: Outcomes,
    ) {
        if !self.module[id].wraps {
            self.code.branch(Cond::Eq, error, failure(E2BIG), outcomes.full);
        }
        let dropped = self.dropped(id);
        count(&mut self.code, dropped);
        self.code.jump(outcomes.done);
    }
}

/// Deletes an element. That fails, and is counted, if it interrupts a change to the same bucket.
pub fn remove(code: &mut Code, map: impl Into<Operand>, key: Address, dropped: Address) {
    let status = code.call(Helper::MapDeleteElem, args![map.into(), key]);
    let (error, gone) = (code.alu(Alu::Lsh, status, 32), code.label());
    code.branch(Cond::Eq, error, 0, gone);
    code.branch(Cond::Eq, error, failure(ENOENT), gone);
    count(code, dropped);
    code.bind(gone);
}

/// An error as `update` gives it.
fn failure(errno: i32) -> i64 {
    i64::from(-errno) << 32
}

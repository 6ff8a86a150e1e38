//! Finding and inserting the elements of a global, and remembering those that were found.

use rtap_asm::{Alu, Cond};
use rtap_ir::heap::{Kind, LANE, Shape, ShapeId};
use rtap_ir::{Change, GlobalId, Home, KeyMask, Value, abi};

use super::heap::load_link;
use super::search::Glance;
use super::{RoutineKey, Selector, concurrent, control, count};
use crate::code::{Address, Label, Operand, Var, args};

/// Each takes a register, or a word of the stack, while it is kept.
const REMEMBERED: usize = 3;
/// What an insert gives in place of a reference if the array is full. It gives 0 if there is no memory.
pub const FULL: i32 = 1;

/// What variables are known to hold, from earlier instructions.
#[derive(Clone, Default)]
pub struct Known {
    pub task: Option<Var>,
    pub registers: Option<Var>,
    pub lanes: Option<Var>,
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
    /// 0 if the element was absent. The verifier knows nothing of it. With a pointer it would walk
    /// what follows three times: for null, for the heap and for a chunk.
    reference: Var,
}

/// What an element holds, or a word of that.
#[derive(Clone, Copy)]
pub struct Payload {
    pub address: Address,
    /// Nothing else can change it while this handler does.
    pub exclusive: bool,
}

impl std::ops::Add<u32> for Payload {
    type Output = Payload;
    fn add(self, bytes: u32) -> Payload {
        Payload { address: self.address + bytes, ..self }
    }
}

impl<'a> Selector<'a> {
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
                registers: same(common.registers, other.registers),
                lanes: same(common.lanes, other.lanes),
                ..common
            }
        });
        self.known = Known { compared: None, ..common.unwrap_or_default() };
    }

    pub(super) fn forget_elements(&mut self, global: GlobalId) {
        self.known.elements.retain(|element| element.global != global);
    }

    fn recall(&self, global: GlobalId, keys: &[Value]) -> Option<Var> {
        let mut elements = self.known.elements.iter();
        elements.find(|known| known.global == global && known.keys == keys).map(|it| it.reference)
    }

    /// Gives a variable that holds 0, until [`Self::note_found`].
    fn remember(&mut self, global: GlobalId, keys: &[Value]) -> Var {
        if self.known.elements.len() == REMEMBERED {
            self.known.elements.remove(0);
        }
        let reference = self.code.load(control(abi::ZERO));
        self.known.elements.push(Element { global, keys: keys.to_vec(), reference });
        reference
    }

    fn note_found(&mut self, remembered: Var, reference: Var) {
        let hidden = self.code.alu(Alu::Xor, remembered, reference);
        self.code.set(remembered, hidden);
    }

    pub(super) fn shape(&self, array: GlobalId) -> (ShapeId, &'a Shape) {
        let layout = &self.module.layout;
        let id = layout.globals[array].shape.expect("an array in the heap has a shape");
        (id, &layout.shapes[id])
    }

    fn key(&mut self, id: GlobalId, keys: &[Value]) -> Address {
        let global = &self.module[id];
        if let [only] = *keys {
            return self.in_stored_form(only, global.keys[0]);
        }
        let key = self.temporary(global.key_size());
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

    /// A pointer to the element's node, or a jump to `absent`.
    fn find(&mut self, id: GlobalId, keys: &[Value], absent: Label) -> Var {
        if let Some(reference) = self.recall(id, keys) {
            return self.follow(reference, absent);
        }
        let (find, key) = (self.finder(self.shape(id).0), self.key(id, keys));
        let (header, remembered) = (self.quarters(id), self.remember(id, keys));
        let (node, reference, found) = (self.code.var(), self.code.var(), self.code.label());
        let glance = Glance { node, reference, found, absent: Some(absent) };
        self.glance(self.shape(id).1, [header, key], glance);
        let searched = self.code.call_routine(find, args![header, key]);
        self.code.set(reference, searched);
        let pointer = self.follow(reference, absent);
        self.code.set(node, pointer);
        self.code.bind(found);
        self.note_found(remembered, reference);
        node
    }

    /// A pointer to a node, or a jump to `none` for a reference of 0.
    fn follow(&mut self, reference: Var, none: Label) -> Var {
        self.code.branch(Cond::Eq, reference, 0, none);
        self.heap().node(&mut self.code, reference, none)
    }

    /// The address of what an element holds, or a jump to `absent`.
    pub(super) fn existing(&mut self, id: GlobalId, keys: &[Value], absent: Label) -> Address {
        if keys.is_empty() {
            return self.quarters(id);
        }
        self.find(id, keys, absent).at(self.shape(id).1.payload())
    }

    /// Has `apply` write the code that changes an element, which is inserted if need be. Gives `ok`.
    pub(super) fn change(
        &mut self,
        id: GlobalId,
        keys: &[Value],
        mut apply: impl FnMut(&mut Self, Payload),
    ) -> Operand {
        let (global, lock) = (&self.module[id], self.module.lock_of(id));
        let has_lanes =
            matches!(global.home, Home::Changes { change: Change::Add | Change::Sample, .. });
        let exclusive =
            lock.is_some() || matches!(global.home, Home::Owned { .. } if !global.relaxed);
        let nests = self.nesting[id];
        let in_lane = |address| Payload { address, exclusive: !nests };
        if keys.is_empty() {
            let payload = if has_lanes {
                let lanes = self.lanes();
                in_lane(self.on_this_side(id, lanes))
            } else {
                Payload { address: self.quarters(id), exclusive }
            };
            apply(self, payload);
            if matches!(global.home, Home::Changes { change: Change::Store, .. }) {
                self.code.store(payload.address + global.payload_size(), 1);
            }
            return 1.into();
        }

        let (lanes, [shared, no_memory, full, done]) =
            (has_lanes.then(|| self.lanes()), self.code.labels());
        let node = self.obtain(id, keys, [no_memory, full]);
        if let Some(lanes) = lanes {
            let lane = load_link(&mut self.code, node.at(LANE));
            self.code.branch(Cond::Eq, lane, 0, shared);
            let lane = self.code.alu(Alu::And, lane, -8);
            let lane = self.code.limit(lane, self.module.layout.lane_bytes, shared);
            let address = self.code.index(lanes, lane);
            apply(self, in_lane(address));
            self.code.jump(done);
        }
        self.code.bind(shared);
        apply(self, Payload { address: node.at(self.shape(id).1.payload()), exclusive });
        self.code.jump(done);
        let dropped = self.dropped(id);
        self.code.bind(no_memory);
        count(&mut self.code, dropped);
        self.code.bind(done);
        self.code.flag(full).into()
    }

    /// The element's node, which is inserted if need be; or a jump.
    fn obtain(&mut self, id: GlobalId, keys: &[Value], [no_memory, full]: [Label; 2]) -> Var {
        let (shape_id, shape) = self.shape(id);
        let obtain =
            self.routine(RoutineKey::Obtain(shape_id), "obtain", |this| match shape.kind {
                Kind::Ordered { .. } => this.ordered_obtainer(shape_id),
                Kind::Concurrent { .. } => this.concurrent_obtainer(shape_id),
            });
        let (node, reference, [exists, found]) =
            (self.code.var(), self.code.var(), self.code.labels());
        let recalled = self.recall(id, keys);
        self.forget_elements(id);
        let remembered = self.module[id].home.is_resident().then(|| self.remember(id, keys));
        if let Some(recalled) = recalled {
            self.code.set(reference, recalled);
            self.code.branch(Cond::Ne, reference, 0, exists);
        }
        let (key, header) = (self.key(id, keys), self.quarters(id));
        self.glance(shape, [header, key], Glance { node, reference, found, absent: None });
        let obtained = self.code.call_routine(obtain, args![header, key]);
        self.code.set(reference, obtained);
        self.code.branch(Cond::Eq, reference, FULL, full);
        self.code.branch(Cond::Eq, reference, 0, no_memory);
        self.code.bind(exists);
        let pointer = self.heap().node(&mut self.code, reference, no_memory);
        self.code.set(node, pointer);
        self.code.bind(found);
        if let Some(remembered) = remembered {
            self.note_found(remembered, reference);
        }
        node
    }

    pub(super) fn delete(&mut self, id: GlobalId, keys: &[Value]) {
        if keys.is_empty() {
            let scalar = self.quarters(id);
            return self.code.clear(scalar, self.module[id].payload_size());
        }
        let (shape, absent) = (self.shape(id).1, self.code.label());
        let (node, header) = (self.find(id, keys, absent), self.quarters(id));
        let header = self.code.copy_of(header);
        match shape.kind {
            Kind::Ordered { .. } => {
                let unlink = self.unlinker();
                self.code.call_routine(unlink, args![header, node]);
            }
            Kind::Concurrent { .. } => {
                let order = self.order();
                concurrent::release(&mut self.code, order, shape, header, node)
            }
        }
        self.code.bind(absent);
        self.forget_elements(id);
    }
}

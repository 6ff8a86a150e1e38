//! Inserting into and deleting from an array of [`Kind::Concurrent`].
//!
//! An insert takes the first free node of its bucket, by compare-and-exchange on its hash. If there
//! is none, it adds one at the end. Two runs with one key therefore meet at the same node.
//!
//! A compare-and-exchange links a node, after all that was written to it, and a reader takes its address from
//! that link. So neither needs a fence.

use rtap_asm::{Alu, Atomic, Cond, Helper, Routine, Size};
use rtap_ir::abi;
use rtap_ir::heap::{
    AGE, CHAIN, COUNT, FILLING, HASH, KEY, Kind, LANE, NEXT_AGE, SPARE, Shape, ShapeId,
};

use super::elements::FULL;
use super::heap::{Heap, load_link, reference_of, store_link};
use super::keys::Keys;
use super::order::Order;
use super::search::Missed;
use super::{Selector, control};
use crate::code::{AGAIN, Address, Code, DONE, Label, MAX_TURNS, Operand, Var, args};

// The state of an insert, on the stack.
/// The bucket, or the node that was looked at last.
const AT: u32 = 0;
const HEADER: u32 = 8;
const WANTED_KEY: u32 = 16;
const WANTED_HASH: u32 = 24;
const OUTCOME: u32 = 32;
/// A free node on its way to the end of the bucket, and how far it has come.
const CARRIED: u32 = 40;
const TAIL: u32 = 48;
/// If the array wraps: the nodes that have been passed, the oldest of them, and its age inverted.
const PASSED: u32 = 56;
const OLDEST: u32 = 64;
const SENIORITY: u32 = 72;

// The outcomes, besides 0 and `FULL`. The node is the one at `AT`.
const FOUND: i32 = 2;
const CLAIMED: i32 = 3;

/// What the code of an insert goes by.
#[derive(Clone, Copy)]
struct Insert<'a> {
    shape: &'a Shape,
    keys: &'a Keys,
    heap: Heap,
    order: Order,
    allocate: Routine,
    counted: bool,
    /// Where the lanes end, if its nodes get any.
    lane_bytes: Option<u32>,
}

impl Selector<'_> {
    /// `(header, key) -> reference, FULL or 0`
    pub(super) fn concurrent_obtainer(&mut self, id: ShapeId) -> Code {
        let layout = &self.module.layout;
        let (shape, heap) = (&layout.shapes[id], self.heap());
        let Kind::Concurrent { counted, lanes } = shape.kind else {
            unreachable!("it is asked by kind")
        };
        let lane_bytes = lanes.then_some(layout.lane_bytes);
        let (keys, order, allocate) = (&self.keys(shape), self.order(), self.allocator());
        let claim = Insert { shape, keys, heap, order, allocate, counted, lane_bytes }.step();
        let claim = self.add_routine("claim", claim);
        let mut missed = self.search(id);
        let Missed { ref mut code, header, key, hash, bucket, nothing } = missed;
        let size = if shape.wraps { SENIORITY + 8 } else { PASSED };
        let (state, [full, done]) = (code.local(size), code.labels());
        // Whoever finds this node may go on to insert another, which must come out younger.
        let age = if counted {
            code.fetch_add(header.at(NEXT_AGE), 1)
        } else {
            code.load(header.at(NEXT_AGE))
        };
        let start = reference_of(code, bucket);
        let start = code.alu(Alu::Sub, start, CHAIN);
        for (field, value) in
            [(AT, start), (HEADER, header.into()), (WANTED_KEY, key.into()), (WANTED_HASH, hash)]
        {
            code.store(state + field, value);
        }
        for field in (OUTCOME..size).step_by(8) {
            let zero = code.load(control(abi::ZERO));
            code.store(state + field, zero);
        }
        code.call(Helper::Loop, args![MAX_TURNS, claim, state, 0]);

        let (outcome, at) = (code.load(state + OUTCOME), code.load(state + AT));
        code.branch(Cond::Eq, outcome, 0, nothing);
        code.branch(Cond::Eq, outcome, FULL, full);
        code.branch(Cond::Eq, outcome, FOUND, done);
        let node = heap.node(code, at, nothing);
        fill(code, order, shape, node, key.at(0), [age.into(), hash]);
        if counted {
            // Several runs may have seen room for one more.
            let earlier = code.fetch_add(header.at(COUNT), 1);
            code.branch(Cond::Lt, earlier, shape.capacity, done);
            release(code, order, shape, header, node);
        } else {
            code.jump(done);
        }
        code.bind(full);
        code.ret(FULL);
        code.bind(done);
        code.ret(at);
        missed.finish()
    }
}

/// Makes an element of a node that has been claimed.
pub fn fill(
    code: &mut Code,
    order: Order,
    shape: &Shape,
    node: Var,
    key: Address,
    [age, hash]: [Operand; 2],
) {
    code.copy(node.at(KEY), key, shape.key_size());
    code.store(node.at(AGE), age);
    // Whoever sees the hash goes on to read the key.
    order.fence(code);
    code.store(node.at(HASH), hash);
}

/// Makes a node free.
pub fn release(code: &mut Code, order: Order, shape: &Shape, header: Var, node: Var) {
    code.clear(node.at(shape.payload()), shape.payload_size);
    if !matches!(shape.kind, Kind::Concurrent { counted: true, .. }) {
        // Whoever claims it next takes it to be clear.
        order.fence(code);
        return code.store(node.at(HASH), 0);
    }
    // Runs that take no lock may both delete it. The exchange comes after the clearing, and before the count.
    let (hash, end) = (code.load(node.at(HASH)), code.label());
    code.branch(Cond::Eq, hash, 0, end);
    let found = code.compare_exchange(node.at(HASH), hash.into(), 0.into());
    code.branch(Cond::Ne, found, hash, end);
    code.atomic(Atomic::Add, header.at(COUNT), -1);
    code.bind(end);
}

impl Insert<'_> {
    /// A callback of `bpf_loop`: looks at the node after `AT`.
    fn step(self) -> Code {
        let (mut function, [_turn, state]) = Code::new();
        let [carry, at_end, taken, other, found, full, again, done] = function.labels();
        let code = &mut function;
        let end_with = |code: &mut Code, outcome: i32| {
            code.store(state.at(OUTCOME), outcome);
            code.ret(DONE);
        };
        let carried = code.load(state.at(CARRIED));
        code.branch(Cond::Ne, carried, 0, carry);
        // It is read before the link, so that the key cannot be among those that it has counted since.
        let header = code.load(state.at(HEADER));
        let count = self.counted.then(|| code.load(header.at(COUNT)));
        if self.counted {
            self.order.fence(code);
        }
        let require_room = |code: &mut Code| {
            count
                .into_iter()
                .for_each(|count| code.branch(Cond::Ge, count, self.shape.capacity, full));
        };
        let at = code.load(state.at(AT));
        let before = self.heap.link(code, at, done);
        let next = load_link(code, before.at(CHAIN));
        code.branch(Cond::Eq, next, 0, at_end);

        code.store(state.at(AT), next);
        let node = self.heap.node(code, next, done);
        let (own, hash) = (code.load(node.at(HASH)), code.load(state.at(WANTED_HASH)));
        let filling = code.alu(Alu::Or, hash, FILLING as i64);
        code.branch(Cond::Ne, own, 0, taken);
        require_room(code);
        let winner = code.compare_exchange(node.at(HASH), 0.into(), filling);
        code.set(own, winner);
        code.branch(Cond::Ne, own, 0, taken);
        end_with(code, CLAIMED);
        code.bind(taken);
        // For the moment that its key is being written, 62 bits of hash stand for it.
        code.branch(Cond::Eq, own, filling, found);
        code.branch(Cond::Ne, own, hash, other);
        let key = code.load(state.at(WANTED_KEY));
        self.keys.require(code, node, key.at(0), other);
        code.bind(found);
        // Its value is read as it was cleared, and not as its last element left it.
        self.order.fence(code);
        end_with(code, FOUND);
        code.bind(other);
        if self.shape.wraps {
            note_oldest(code, state, node);
        }
        code.ret(AGAIN);

        code.bind(at_end);
        require_room(code);
        if self.shape.wraps {
            self.displace_if_crowded(code, state, done);
        }
        self.fetch_node(code, state, [again, done]);
        code.bind(carry);
        let tail = code.load(state.at(TAIL));
        let (tail, carried) = (self.heap.link(code, tail, done), code.load(state.at(CARRIED)));
        let other =
            code.compare_exchange_sized(Size::U32, tail.at(CHAIN), 0.into(), carried.into());
        code.store(state.at(TAIL), other);
        code.branch(Cond::Ne, other, 0, again);
        let zero = code.load(control(abi::ZERO));
        code.store(state.at(CARRIED), zero);
        code.bind(again);
        code.ret(AGAIN);
        code.bind(full);
        code.store(state.at(OUTCOME), FULL);
        code.bind(done);
        code.ret(DONE);
        function
    }

    /// Sets out with a spare node, or a new one. Only the runtime makes nodes spare, while no handler
    /// uses this side.
    fn fetch_node(self, code: &mut Code, state: Var, [again, none]: [Label; 2]) {
        let (header, [no_spare, got]) = (code.load(state.at(HEADER)), code.labels());
        let reference = code.load(header.at(SPARE));
        code.branch(Cond::Eq, reference, 0, no_spare);
        let spare = self.heap.node(code, reference, none);
        let next = load_link(code, spare.at(CHAIN));
        let first = code.compare_exchange(header.at(SPARE), reference.into(), next.into());
        code.branch(Cond::Ne, first, reference, again);
        store_link(code, spare.at(CHAIN), 0);
        code.jump(got);

        code.bind(no_spare);
        let fresh = code.call_routine(self.allocate, args![self.shape.allocation()]);
        code.set(reference, fresh);
        code.branch(Cond::Eq, reference, 0, none);
        if let Some(end) = self.lane_bytes {
            let used = code.load(control(abi::LANES_USED));
            code.branch(Cond::Ge, used, end, got);
            let lane = code.fetch_add(control(abi::LANES_USED), self.shape.payload_size);
            code.branch(Cond::Ge, lane, end, got);
            let node = self.heap.node(code, reference, none);
            store_link(code, node.at(LANE), lane);
        }
        code.bind(got);
        let at = code.load(state.at(AT));
        code.store(state.at(TAIL), at);
        code.store(state.at(CARRIED), reference);
    }

    /// Ages go up only here, when the array is about to grow or to lose an element.
    fn displace_if_crowded(self, code: &mut Code, state: Var, astray: Label) {
        let (header, roomy) = (code.load(state.at(HEADER)), code.label());
        code.atomic(Atomic::Add, header.at(NEXT_AGE), 1);
        let passed = code.load(state.at(PASSED));
        code.branch(Cond::Lt, passed, self.shape.crowded_bucket(), roomy);
        let oldest = code.load(state.at(OLDEST));
        let node = self.heap.node(code, oldest, astray);
        let (own, hash) = (code.load(node.at(HASH)), code.load(state.at(WANTED_HASH)));
        code.branch(Cond::Set, own, FILLING as i64, roomy);
        let filling = code.alu(Alu::Or, hash, FILLING as i64);
        let found = code.compare_exchange(node.at(HASH), own.into(), filling);
        code.branch(Cond::Ne, found, own, roomy);
        code.clear(node.at(self.shape.payload()), self.shape.payload_size);
        let oldest = code.load(state.at(OLDEST));
        code.store(state.at(AT), oldest);
        code.store(state.at(OUTCOME), CLAIMED);
        code.ret(DONE);
        code.bind(roomy);
    }
}

fn note_oldest(code: &mut Code, state: Var, node: Var) {
    code.add_to(state.at(PASSED), 1);
    let (age, younger) = (code.load(node.at(AGE)), code.label());
    let (seniority, highest) = (code.alu(Alu::Xor, age, -1), code.load(state.at(SENIORITY)));
    code.branch(Cond::Le, seniority, highest, younger);
    let at = code.load(state.at(AT));
    code.store(state.at(SENIORITY), seniority);
    code.store(state.at(OLDEST), at);
    code.bind(younger);
}

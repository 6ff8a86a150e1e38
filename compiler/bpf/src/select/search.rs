//! Finding a key's node. Arrays of every kind chain their buckets alike.

use rtap_asm::{Alu, Cond, Helper, Routine};
use rtap_ir::abi;
use rtap_ir::heap::{BUCKETS, CHAIN, FILLING, HASH, Kind, NEXT_AGE, Shape, ShapeId};

use super::concurrent::fill;
use super::heap::{Heap, load_link};
use super::keys::Keys;
use super::{RoutineKey, Selector, control};
use crate::code::{AGAIN, Address, Code, DONE, Label, MAX_TURNS, Operand, Var, args};

/// A longer key is compared only in the loop, which keeps its code small.
const SHORT_KEY: u32 = 64;
/// A handler with more operations on globals leaves all of each search to a routine.
const MOST_GLANCES: usize = 24;

// The state of a search, on the stack.
const AT: u32 = 0;
const WANTED_KEY: u32 = 8;
const WANTED_HASH: u32 = 16;
const STATE_SIZE: u32 = 24;

/// A routine `(header, key) -> reference`, being written: the search has failed.
pub struct Missed {
    pub code: Code,
    pub header: Var,
    pub key: Var,
    pub hash: Operand,
    pub bucket: Address,
    /// Returns 0.
    pub nothing: Label,
}

impl Missed {
    pub fn finish(mut self) -> Code {
        self.code.bind(self.nothing);
        self.code.ret(0);
        self.code
    }
}

fn bucket(code: &mut Code, shape: &Shape, header: Address, hash: Operand) -> Address {
    let nth = code.alu(Alu::Rsh, hash, 64 - shape.bucket_bits);
    let offset = code.alu(Alu::Lsh, nth, 2);
    code.index(header + BUCKETS, offset)
}

/// What a glance at a key's bucket may lead to.
#[derive(Clone, Copy)]
pub struct Glance {
    /// These two are set for `found`.
    pub node: Var,
    pub reference: Var,
    pub found: Label,
    /// For a key that is surely absent. Without this, it is inserted if that is easy.
    pub absent: Option<Label>,
}

impl Selector<'_> {
    /// Settles the usual cases in line, by the first node of the bucket, and else carries on. With the
    /// kernel's mitigations, a call can cost more than the whole search.
    pub(super) fn glance(&mut self, shape: &Shape, [header, key]: [Address; 2], to: Glance) {
        let operations = self.function.insts().filter(|inst| inst.op.global().is_some());
        if shape.key_size() > SHORT_KEY || operations.take(MOST_GLANCES + 1).count() > MOST_GLANCES
        {
            return;
        }
        let (keys, heap, order, code) =
            (self.keys(shape), self.heap(), self.order(), &mut self.code);
        let ([other, unsettled], hash) = (code.labels(), keys.hash(code, key));
        let first = bucket(code, shape, header, hash);
        let first = load_link(code, first);
        code.branch(Cond::Eq, first, 0, to.absent.unwrap_or(unsettled));
        let node = heap.near_node(code, first, unsettled);
        code.set(to.node, node);
        code.set(to.reference, first);
        let own = code.load(node.at(HASH));
        code.branch(Cond::Ne, own, hash, other);
        keys.require(code, node, key, unsettled);
        code.jump(to.found);
        code.bind(other);
        let next = load_link(code, node.at(CHAIN));
        code.branch(Cond::Ne, next, 0, unsettled);
        match to.absent {
            Some(absent) => code.jump(absent),
            None if matches!(shape.kind, Kind::Concurrent { counted: false, .. }) => {
                let filling = code.alu(Alu::Or, hash, FILLING as i64);
                let own = code.compare_exchange(node.at(HASH), 0.into(), filling);
                code.branch(Cond::Ne, own, 0, unsettled);
                let age = code.load(header + NEXT_AGE);
                fill(code, order, shape, node, key, [age.into(), hash]);
                code.jump(to.found);
            }
            None => {}
        }
        code.bind(unsettled);
    }

    /// `(header, key) -> reference or 0`
    pub(super) fn finder(&mut self, id: ShapeId) -> Routine {
        self.routine(RoutineKey::Find(id), "find", |this| this.search(id).finish())
    }

    /// Starts a routine that returns the reference of a key's node, if it has one.
    pub(super) fn search(&mut self, id: ShapeId) -> Missed {
        let shape = &self.module.layout.shapes[id];
        let (keys, heap) = (self.keys(shape), self.heap());
        let step = self.routine(RoutineKey::Search(id), "search", |_| step(&keys, heap));
        let (mut code, [header, key]) = Code::new();
        let (state, [absent, nothing]) = (code.local(STATE_SIZE), code.labels());
        let hash = keys.hash(&mut code, key.at(0));
        let mut link = bucket(&mut code, shape, header.at(0), hash);
        if shape.key_size() <= SHORT_KEY {
            let (first, other) = (load_link(&mut code, link), code.label());
            code.branch(Cond::Eq, first, 0, absent);
            let node = heap.node(&mut code, first, nothing);
            let own = code.load(node.at(HASH));
            code.branch(Cond::Ne, own, hash, other);
            keys.require(&mut code, node, key.at(0), other);
            code.ret(first);
            code.bind(other);
            link = node.at(CHAIN);
        }
        let next = load_link(&mut code, link);
        code.store(state + AT, next);
        code.branch(Cond::Eq, next, 0, absent);
        code.store(state + WANTED_KEY, key);
        code.store(state + WANTED_HASH, hash);
        code.call(Helper::Loop, args![MAX_TURNS, step, state, 0]);
        let found = code.load(state + AT);
        code.branch(Cond::Eq, found, 0, absent);
        code.ret(found);
        code.bind(absent);
        let bucket = bucket(&mut code, shape, header.at(0), hash);
        Missed { code, header, key, hash, bucket, nothing }
    }
}

/// A callback of `bpf_loop`: stays at a node that has the key, or moves to the next, which may be 0.
fn step(keys: &Keys, heap: Heap) -> Code {
    let (mut code, [_turn, state]) = Code::new();
    let [other, astray, done] = code.labels();
    let at = code.load(state.at(AT));
    let node = heap.node(&mut code, at, astray);
    let (own, wanted) = (code.load(node.at(HASH)), code.load(state.at(WANTED_HASH)));
    code.branch(Cond::Ne, own, wanted, other);
    let key = code.load(state.at(WANTED_KEY));
    keys.require(&mut code, node, key.at(0), other);
    code.ret(DONE);
    code.bind(other);
    let next = load_link(&mut code, node.at(CHAIN));
    code.store(state.at(AT), next);
    code.branch(Cond::Eq, next, 0, done);
    code.ret(AGAIN);
    code.bind(astray);
    let zero = code.load(control(abi::ZERO));
    code.store(state.at(AT), zero);
    code.bind(done);
    code.ret(DONE);
    code
}

//! Hashing and comparing keys, each column up to where it ends.
//!
//! The verifier walks a comparison again for each path that leads to it. So the middle of a long column,
//! such as a backtrace, is a loop and is not written out.

use rtap_asm::{Alu, Cond, Helper, Routine};
use rtap_ir::abi;
use rtap_ir::heap::{Ended, FILLING, KEY, KEY_PART, KeyPart, Kind, MULTIPLIER, Shape, TAKEN};

use super::order::Order;
use super::storage::MAX_ON_STACK;
use super::{RoutineKey, Selector, control};
use crate::code::{AGAIN, Address, Code, DONE, Label, Operand, Var, args};

/// The parts before the loop. Most strings end within them.
const LEADING_PARTS: usize = 2;

// The state of a loop, on the stack.
const OWN: u32 = 0;
/// The hash so far, or the bits that differ.
const RESULT: u32 = 8;
const WANTED: u32 = 16;

/// What code needs to hash and compare the keys of one shape.
pub struct Keys {
    columns: Vec<Vec<Stretch>>,
    /// If handlers fill nodes while others search.
    order: Option<Order>,
}

/// A part of a column, or several that start with it.
struct Stretch {
    part: KeyPart,
    looped: Option<Loops>,
}

/// Callbacks of `bpf_loop`.
#[derive(Clone, Copy)]
struct Loops {
    turns: u32,
    hash: Routine,
    compare: Routine,
}

/// The whole parts of a column that a loop takes, one in each turn.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct Middle {
    start: u32,
    turns: u32,
    /// Whether the column ends with the first of them.
    ended: Ended,
}

impl Selector<'_> {
    pub(super) fn keys(&mut self, shape: &Shape) -> Keys {
        Keys {
            columns: shape.key_parts().into_iter().map(|parts| self.stretches(parts)).collect(),
            order: matches!(shape.kind, Kind::Concurrent { .. }).then(|| self.order()),
        }
    }

    fn stretches(&mut self, parts: Vec<KeyPart>) -> Vec<Stretch> {
        let is_whole = |part: &&KeyPart| part.words.len() == KEY_PART as usize;
        let turns = parts.iter().skip(LEADING_PARTS).filter(is_whole).count();
        // A loop is kept off the stack, where the verifier makes little of a variable offset.
        let is_long = parts.len() as u32 * KEY_PART > MAX_ON_STACK;
        let ended = parts.get(LEADING_PARTS + 1).and_then(|next| next.ended).filter(|_| is_long);
        let mut all: Vec<_> =
            parts.into_iter().map(|part| Stretch { part, looped: None }).collect();
        if let Some(ended) = ended {
            all.drain(LEADING_PARTS + 1..LEADING_PARTS + turns);
            let (first, turns) = (&mut all[LEADING_PARTS], turns as u32);
            let middle = Middle { start: first.part.words.start, turns, ended };
            first.looped = Some(Loops {
                turns,
                hash: self.routine(RoutineKey::HashKey(middle), "hash_key", |_| middle.hash()),
                compare: self
                    .routine(RoutineKey::CompareKey(middle), "compare_key", |_| middle.compare()),
            });
        }
        all
    }
}

impl Keys {
    /// As [`Shape::hash`].
    pub fn hash(&self, code: &mut Code, key: Address) -> Operand {
        let (hash, multiplier) = (code.load(control(abi::SEED)), code.copy_of(MULTIPLIER as i64));
        let mut state = None;
        self.for_stretches(code, key, |code, stretch| {
            let Some(loops) = stretch.looped else {
                return mix(code, hash, multiplier, key, &stretch.part.words);
            };
            let state = *state.get_or_insert_with(|| code.local(RESULT + 8));
            code.store(state + OWN, key);
            code.store(state + RESULT, hash);
            code.call(Helper::Loop, args![loops.turns, loops.hash, state, 0]);
            code.load_into(hash, state + RESULT);
            code.set(multiplier, MULTIPLIER as i64);
        });
        let hash = code.alu(Alu::And, hash, !FILLING as i64);
        code.alu(Alu::Or, hash, TAKEN as i64)
    }

    /// Goes on if a node, whose hash is the key's, has this key, and else to `other`.
    pub fn require(&self, code: &mut Code, node: Var, key: Address, other: Label) {
        // Another CPU may just have filled it, and wrote the hash last.
        self.order.into_iter().for_each(|order| order.fence(code));
        let (own, mut state) = (node.at(KEY), None);
        // Its ends are those of the node's key, of which the verifier learns nothing that lasts.
        self.for_stretches(code, own, |code, stretch| {
            let Some(loops) = stretch.looped else {
                for offset in stretch.part.words.clone().step_by(8) {
                    let (own, wanted) = (code.load(own + offset), code.load(key + offset));
                    code.branch(Cond::Ne, own, wanted, other);
                }
                return;
            };
            let state = *state.get_or_insert_with(|| code.local(WANTED + 8));
            let zero = code.load(control(abi::ZERO));
            code.store(state + RESULT, zero);
            code.store(state + OWN, own);
            code.store(state + WANTED, key);
            code.call(Helper::Loop, args![loops.turns, loops.compare, state, 0]);
            let difference = code.load(state + RESULT);
            code.branch(Cond::Ne, difference, 0, other);
        });
    }

    /// Has `visit` write code for each stretch that `key` reaches.
    fn for_stretches(
        &self,
        code: &mut Code,
        key: Address,
        mut visit: impl FnMut(&mut Code, &Stretch),
    ) {
        for column in &self.columns {
            let end = code.label();
            for stretch in column {
                if let Some(ended) = stretch.part.ended {
                    leave_if(code, ended, key, 0.into(), end);
                }
                visit(code, stretch);
            }
            code.bind(end);
        }
    }
}

impl Middle {
    fn hash(self) -> Code {
        self.callback(|code, state, own, _, _| {
            let (hash, multiplier) = (code.load(state.at(RESULT)), code.copy_of(MULTIPLIER as i64));
            mix(code, hash, multiplier, own, &(self.start..self.start + KEY_PART));
            code.store(state.at(RESULT), hash);
        })
    }

    fn compare(self) -> Code {
        self.callback(|code, state, own, shift, done| {
            let wanted = code.load(state.at(WANTED));
            let (wanted, mut difference) = (code.index(wanted.at(0), shift), 0.into());
            for offset in (self.start..self.start + KEY_PART).step_by(8) {
                let (own, wanted) = (code.load(own + offset), code.load(wanted + offset));
                let bits = code.alu(Alu::Xor, own, wanted);
                difference = code.alu(Alu::Or, bits, difference);
            }
            code.store(state.at(RESULT), difference);
            code.branch(Cond::Ne, difference, 0, done);
        })
    }

    /// `visit` gets the state, the key shifted by the parts of earlier turns, that shift, and a way out.
    fn callback(self, visit: impl FnOnce(&mut Code, Var, Address, Operand, Label)) -> Code {
        let (mut code, [turn, state]) = Code::new();
        let done = code.label();
        let turn = code.limit(turn, self.turns - 1, done);
        let (shift, key) = (code.alu(Alu::Lsh, turn, KEY_PART.ilog2()), code.load(state.at(OWN)));
        let shifted = code.index(key.at(0), shift);
        visit(&mut code, state, shifted, shift, done);
        leave_if(&mut code, self.ended, key.at(0), shift, done);
        code.ret(AGAIN);
        code.bind(done);
        code.ret(DONE);
        code
    }
}

/// Jumps to `end` if the column has ended, `shift` bytes past where `ended` asks about it.
fn leave_if(code: &mut Code, ended: Ended, key: Address, shift: Operand, end: Label) {
    let (word, most) = match ended {
        Ended::Zero(offset) => (code.index(key + offset, shift), 0.into()),
        Ended::AtMost(offset, most) => (key + offset, code.alu(Alu::Add, shift, most)),
    };
    let word = code.load(word);
    code.branch(Cond::Le, word, most, end);
}

fn mix(code: &mut Code, hash: Var, multiplier: Var, key: Address, words: &std::ops::Range<u32>) {
    for offset in words.clone().step_by(8) {
        let (word, high) = (code.load(key + offset), code.alu(Alu::Rsh, hash, 32));
        let mixed = code.alu(Alu::Xor, hash, word);
        let mixed = code.alu(Alu::Xor, mixed, high);
        let next = code.alu(Alu::Mul, mixed, multiplier);
        code.set(hash, next);
    }
}

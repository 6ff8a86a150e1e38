//! Global variables, where each one lives, and how its elements lie in a map.

use crate::{Constant, Span, Statistics, Type};

crate::id! {
    pub struct GlobalId;
}

/// A scalar is an array without keys.
#[derive(Clone, Debug, PartialEq)]
pub struct Global {
    pub name: String,
    pub span: Span,
    pub keys: Vec<Type>,
    pub holds: Holds,
    /// A scalar's value before `begin`, if it is not 0 or `""`.
    pub initial: Option<Constant>,
    /// The most elements that it holds.
    pub capacity: u32,
    /// Whether the script gave the capacity.
    pub sized: bool,
    /// Whether a new element displaces an old one when the array is full. If it is also `sized`,
    /// that is exactly the one that was inserted first.
    pub wraps: bool,
    /// Its author vouches that runs may use it at once, and see each other's changes one by one. So it
    /// needs no lock.
    pub relaxed: bool,
    /// Different terms among its keys may spell the same text.
    pub ambiguous_keys: bool,
    pub home: Home,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Holds {
    Value(Type),
    Aggregate(Statistics),
}

/// Where a global lives, chosen from how the kernel handlers use it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Home {
    /// No kernel handler touches it.
    User,
    /// A scalar that is fresh in each run of a handler. In kernel functions it has become SSA values.
    Run,
    /// A number in the nth slot of the control block. If the kernel only adds to it, a userspace
    /// block works on a snapshot and commits the difference.
    Slot { index: u32, additive: bool },
    /// The kernel only writes it, in one way. Its maps hold the changes, and userspace the value.
    /// With `epochs` there are two maps, picked by [`abi::GATE_EPOCH`](crate::abi::GATE_EPOCH);
    /// without, one that is drained when tracing has stopped. The maps are per-CPU if `per_cpu`,
    /// and a per-CPU array of one element if it also has no keys. With `small_keys`, each map has a
    /// [`MapRole::SmallKeys`](crate::MapRole::SmallKeys) beside it.
    Changes { change: Change, epochs: bool, per_cpu: bool, small_keys: bool },
    /// A hash map, updated in place. If a userspace block clears it while handlers run, there are
    /// two, picked by bit `switch` of the gate word, so that the clearing loses nothing.
    /// `additive` says that the kernel changes elements only by `Add` or `Sample`.
    Shared { switch: Option<u8>, additive: bool },
    /// Its one key is always `tid()`, and only kernel handlers use it, one element at a time:
    /// task-local storage, with a word after the value that says whether it is present.
    Task,
}

/// How a change joins the value.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Change {
    Store,
    Add,
    Sample,
}

crate::id! {
    pub struct LockId;
}

/// Makes the runs that use some globals take turns.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Lock {
    pub globals: Vec<GlobalId>,
    /// Each run uses the elements of one key, so runs with different keys need not wait.
    pub by_key: bool,
}

impl Type {
    /// The bytes that it takes in a map. A string is padded with zeros, and ends in at least one.
    /// A term has its length in the first word, and is padded with zeros.
    pub fn stored_size(self) -> u32 {
        match self {
            Type::Long | Type::Cursor => 8,
            Type::String(bound) => (bound + 1).next_multiple_of(8),
            Type::Bytes(bound) | Type::Term(bound) => 8 + bound.next_multiple_of(8),
        }
    }
}

impl Global {
    /// A number that the compiler keeps for itself.
    pub fn counter(name: &str) -> Global {
        Global {
            name: name.into(),
            span: Span::default(),
            keys: Vec::new(),
            holds: Holds::Value(Type::Long),
            initial: None,
            capacity: 1,
            sized: false,
            wraps: false,
            relaxed: false,
            ambiguous_keys: false,
            home: Home::User,
        }
    }

    pub fn has_term_keys(&self) -> bool {
        self.keys.iter().any(|key| matches!(key, Type::Term(_)))
    }

    pub fn key_offset(&self, column: usize) -> u32 {
        self.keys[..column].iter().map(|key| key.stored_size()).sum()
    }

    /// The size of a map's key. A scalar's is four zero bytes.
    pub fn key_size(&self) -> u32 {
        self.key_offset(self.keys.len()).max(4)
    }

    /// The size of what an element holds, which starts its value in a map.
    pub fn payload_size(&self) -> u32 {
        match &self.holds {
            Holds::Value(ty) => ty.stored_size(),
            Holds::Aggregate(statistics) => statistics.words() as u32 * 8,
        }
    }

    /// Whether a word after the payload holds the element's age: what
    /// [`abi::NEXT_AGE`](crate::abi::NEXT_AGE) gave when it was inserted.
    pub fn has_age(&self) -> bool {
        self.wraps && self.sized && matches!(self.home, Home::Shared { .. })
    }

    pub fn value_size(&self) -> u32 {
        self.payload_size() + if self.has_age() || self.home == Home::Task { 8 } else { 0 }
    }

    pub fn statistics(&self) -> Option<&Statistics> {
        match &self.holds {
            Holds::Aggregate(statistics) => Some(statistics),
            Holds::Value(_) => None,
        }
    }
}

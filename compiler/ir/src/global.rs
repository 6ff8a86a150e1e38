//! Global variables, where each one lives, and how its elements are stored.

use crate::{Constant, Span, Statistics, Type, abi};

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
    /// Whether a new element displaces the oldest when the array is full; or, if it is `relaxed`,
    /// an old one.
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
    /// An array by depth, in the run's own memory, for what recursive calls save. It is written before
    /// it is read, and never full.
    Stack,
    /// Handlers only write it, in one way. The kernel holds the changes, and userspace the value.
    /// With `epochs` the changes have two sides; without, they are taken in when tracing has stopped.
    Changes { change: Change, epochs: bool },
    /// Handlers only write it, in an order that matters, by keys that only userspace can spell. Each
    /// update goes there through a ring.
    Logged,
    /// Handlers only read it. If it is `switched`, a timer writes it, on the side that is not in use.
    Published { switched: bool },
    /// An array of which each element has one user at a time: its thread, or whoever holds a lock.
    /// If it is not `counted`, it is never full.
    Owned { counted: bool },
    /// Whoever holds its lock has all of it. Timers read `snapshots`. A number needs no lock if each
    /// run makes one atomic operation on it.
    Locked { snapshots: bool },
}

impl Home {
    pub fn all() -> impl Iterator<Item = Home> {
        let flagged = [false, true].into_iter().flat_map(|flag| {
            let changes = [Change::Store, Change::Add, Change::Sample]
                .map(|change| Home::Changes { change, epochs: flag });
            changes.into_iter().chain([
                Home::Published { switched: flag },
                Home::Owned { counted: flag },
                Home::Locked { snapshots: flag },
            ])
        });
        flagged.chain([Home::User, Home::Run, Home::Stack, Home::Logged])
    }

    /// Whether the kernel holds its value while tracing, and not just changes to it.
    pub fn is_resident(self) -> bool {
        matches!(self, Home::Published { .. } | Home::Owned { .. } | Home::Locked { .. })
    }

    pub fn is_locked(self) -> bool {
        matches!(self, Home::Locked { .. })
    }

    /// The bit of the gate word that picks one of its two sides, if it has two.
    pub fn side_bit(self) -> Option<u64> {
        match self {
            Home::Changes { epochs: true, .. } | Home::Logged => Some(abi::GATE_EPOCH),
            Home::Published { switched: true } => Some(abi::GATE_COPY),
            _ => None,
        }
    }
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
    /// The bytes that it takes in a global. A string is padded with zeros, and ends in at least one.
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

    pub fn key_size(&self) -> u32 {
        self.key_offset(self.keys.len())
    }

    /// The size of what an element holds.
    pub fn payload_size(&self) -> u32 {
        match &self.holds {
            Holds::Value(ty) => ty.stored_size(),
            Holds::Aggregate(statistics) => statistics.words() as u32 * 8,
        }
    }

    pub fn statistics(&self) -> Option<&Statistics> {
        match &self.holds {
            Holds::Aggregate(statistics) => Some(statistics),
            Holds::Value(_) => None,
        }
    }
}

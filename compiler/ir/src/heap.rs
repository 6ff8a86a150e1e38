//! The memory that holds the globals which handlers use.
//!
//! The *heap* is one array map, which the runtime maps into memory. It starts with the scalars, and
//! with each array's header and buckets. *Nodes*, one for each element, are cut from the rest, and
//! then from *chunks*, which the runtime adds as they are needed. A *reference* is an offset in all
//! of that, and 0 is none. Each CPU also has *lanes*: its own copies of what handlers only add to.

use crate::{GlobalId, IndexVec, Type};

// A node starts with these. Links are references, and have 32 bits.
/// The key's [`Shape::hash`], or 0 if the node is free.
pub const HASH: u32 = 0;
/// The link to the next node of its bucket, or to the next spare one.
pub const CHAIN: u32 = 8;
/// If it is [`Kind::Ordered`]: the links to its neighbours by age, and to the node before it in its
/// bucket. A bucket counts as a node that has only a [`CHAIN`].
pub const NEXT: u32 = 12;
pub const PREVIOUS: u32 = 16;
pub const BACK: u32 = 20;
/// If it is [`Kind::Concurrent`]: its 32-bit offset in the lanes, or 0; and what [`NEXT_AGE`] was.
pub const LANE: u32 = 12;
pub const AGE: u32 = 16;
/// The payload follows the key.
pub const KEY: u32 = 24;

/// Set in every hash.
pub const TAKEN: u64 = 2;
/// Set in a node's hash until its key has been written.
pub const FILLING: u64 = 1;

// An array's header starts as a node does, so that ordered nodes make a ring with it.
pub const COUNT: u32 = 24;
pub const NEXT_AGE: u32 = 32;
/// The reference of the first node that is in no bucket.
pub const SPARE: u32 = 40;
/// What [`NEXT`] was at the last snapshot.
pub const FIRST_IN_SNAPSHOT: u32 = 48;
pub const BUCKETS: u32 = 64;

pub const CHUNK_BITS: u32 = 21;
pub const CHUNK_BYTES: u32 = 1 << CHUNK_BITS;

/// The word in the lanes that counts a CPU's runs between `Enter` and `Leave`.
pub const IN_FLIGHT: u32 = 0;

/// 2^64 divided by the golden ratio: the top bits of its multiples differ for numbers that are close.
pub const MULTIPLIER: u64 = 0x9e37_79b9_7f4a_7c15;

#[derive(Clone, Debug, Default)]
pub struct Layout {
    /// Where nodes start, and the first reference that is in a chunk.
    pub first_node: u32,
    pub heap_bytes: u32,
    /// The most chunks that can be needed.
    pub chunks: u32,
    /// The heap, each chunk and the lanes go on for this much, so that nothing need be split.
    pub slack: u32,
    /// Where the lanes of nodes start, and where they end.
    pub first_lane: u32,
    pub lane_bytes: u32,
    pub shapes: IndexVec<ShapeId, Shape>,
    pub globals: IndexVec<GlobalId, Quarters>,
}

/// Where one global is.
#[derive(Clone, Copy, Debug, Default)]
pub struct Quarters {
    /// Of an array's header or a scalar; in the lanes, if handlers only add to the scalar. A word
    /// after a scalar that they only store to says that they have.
    pub offset: u32,
    /// The distance to its second side, or to a scalar's snapshot; else 0.
    pub stride: u32,
    pub shape: Option<ShapeId>,
}

crate::id! {
    pub struct ShapeId;
}

/// All that the code for an array depends on, so arrays of one shape share it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Shape {
    pub keys: Vec<Type>,
    pub payload_size: u32,
    pub bucket_bits: u32,
    pub capacity: u32,
    pub wraps: bool,
    pub kind: Kind,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    /// It has one user at a time, or only readers. With `snapshots`, each node is followed by a
    /// copy of itself.
    Ordered { snapshots: bool },
    /// Any number of handlers use it at once. They never take a node out of its bucket, so a search
    /// needs no lock; a free one has a payload of zeros. Unless it is `counted`, which has all CPUs
    /// write one word, it is never full and its ages are rough.
    Concurrent { counted: bool, lanes: bool },
}

/// The most bytes of a [`KeyPart`].
pub const KEY_PART: u32 = 32;

/// A stretch of a stored key.
#[derive(Clone, Debug)]
pub struct KeyPart {
    pub words: std::ops::Range<u32>,
    /// If this holds, the rest of the column is zeros, and is neither hashed nor compared.
    pub ended: Option<Ended>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Ended {
    /// The word at this offset is 0.
    Zero(u32),
    /// The word at this offset is at most so much.
    AtMost(u32, u32),
}

impl Shape {
    /// The offset of the payload in a node.
    pub fn payload(&self) -> u32 {
        KEY + self.key_size()
    }

    pub fn key_size(&self) -> u32 {
        self.keys.iter().map(|key| key.stored_size()).sum()
    }

    /// Without any snapshot of it.
    pub fn node_size(&self) -> u32 {
        self.payload() + self.payload_size
    }

    /// What a node takes from the heap.
    pub fn allocation(&self) -> u32 {
        self.node_size() << u32::from(self.kind == Kind::Ordered { snapshots: true })
    }

    pub fn header_size(&self) -> u32 {
        BUCKETS + (4 << self.bucket_bits)
    }

    /// The offset in the header of a hash's bucket.
    pub fn bucket(&self, hash: u64) -> u32 {
        BUCKETS + 4 * (hash >> (64 - self.bucket_bits)) as u32
    }

    /// The nodes in one bucket at which a concurrent array that wraps displaces one. By chance no
    /// bucket gets so many before the array is full.
    pub fn crowded_bucket(&self) -> u32 {
        2 * (self.capacity >> self.bucket_bits) + 16
    }

    /// The parts of each column. A long one is mostly padding, so it comes in several.
    pub fn key_parts(&self) -> Vec<Vec<KeyPart>> {
        let mut start = 0;
        let column = |ty: &Type| {
            let (first, size) = (start, ty.stored_size());
            start += size;
            let part = |offset: u32| KeyPart {
                words: first + offset..first + size.min(offset + KEY_PART),
                ended: (offset > 0).then(|| match ty {
                    Type::String(_) => Ended::Zero(first + offset - 8),
                    _ => Ended::AtMost(first, offset - 8),
                }),
            };
            (0..size).step_by(KEY_PART as usize).map(part).collect()
        };
        self.keys.iter().map(column).collect()
    }

    /// Of a key's stored words. The back end computes the same.
    pub fn hash(&self, key: &[u64], seed: u64) -> u64 {
        let word = |offset: u32| key[offset as usize / 8];
        let goes_on = |part: &KeyPart| match part.ended {
            None => true,
            Some(Ended::Zero(offset)) => word(offset) != 0,
            Some(Ended::AtMost(offset, most)) => word(offset) > most.into(),
        };
        let parts = self.key_parts().into_iter().flat_map(|it| it.into_iter().take_while(goes_on));
        let words = parts.flat_map(|part| part.words.step_by(8)).map(word);
        let hash =
            words.fold(seed, |hash, word| (hash ^ hash >> 32 ^ word).wrapping_mul(MULTIPLIER));
        hash & !FILLING | TAKEN
    }
}

//! One side of an array in the [`heap`](rtap_ir::heap), node by node.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Acquire, Relaxed};

use rtap_ir::abi;
use rtap_ir::heap::{self, Kind, Shape};

use crate::Error;
use crate::datum::first_word;
use crate::load::Maps;

/// A copy of some bytes of shared memory.
pub(super) fn read(words: &[AtomicU64], offset: u32, bytes: u32) -> Vec<u8> {
    let words = &words[offset as usize / 8..][..bytes as usize / 8];
    words.iter().flat_map(|word| word.load(Relaxed).to_le_bytes()).collect()
}

pub(super) fn write(words: &[AtomicU64], offset: u32, bytes: &[u8]) {
    let pairs = words[offset as usize / 8..].iter().zip(bytes.chunks(8));
    pairs.for_each(|(word, bytes)| word.store(first_word(bytes), Relaxed));
}

/// The same, and leaves zeros; `None` if that is all that there was.
pub(super) fn take(words: &[AtomicU64], offset: u32, bytes: u32) -> Option<Vec<u8>> {
    let own = &words[offset as usize / 8..][..bytes as usize / 8];
    let held = own.iter().any(|word| word.load(Relaxed) != 0).then(|| read(own, 0, bytes))?;
    own.iter().for_each(|word| word.store(0, Relaxed));
    Some(held)
}

pub(super) struct Nodes<'a> {
    pub maps: &'a Maps,
    pub shape: &'a Shape,
    pub header: u32,
}

impl<'a> Nodes<'a> {
    fn word(&self, node: u32, offset: u32) -> Result<&'a AtomicU64, Error> {
        Ok(&self.maps.heap.words(node)?[offset as usize / 8])
    }

    pub fn link(&self, node: u32, offset: u32) -> Result<u32, Error> {
        Ok(self.maps.heap.link(node, offset)?.load(Acquire))
    }

    fn set_link(&self, node: u32, offset: u32, to: u32) -> Result<(), Error> {
        self.maps.heap.link(node, offset)?.store(to, Relaxed);
        Ok(())
    }

    /// Each as a node that has only a chain.
    fn buckets(&self) -> impl Iterator<Item = u32> + use<> {
        let first = self.header + heap::BUCKETS - heap::CHAIN;
        (0..1 << self.shape.bucket_bits).map(move |nth| first + 4 * nth)
    }

    /// Those that are in a bucket, free or not.
    fn chained(&self) -> Result<Vec<u32>, Error> {
        let mut nodes = Vec::new();
        for mut node in self.buckets() {
            while let next @ 1.. = self.link(node, heap::CHAIN)? {
                nodes.push(next);
                node = next;
            }
        }
        Ok(nodes)
    }

    /// The nodes of the elements, oldest first.
    pub fn by_age(&self) -> Result<Vec<u32>, Error> {
        if let Kind::Ordered { .. } = self.shape.kind {
            return self.ring(self.link(self.header, heap::NEXT)?, 0);
        }
        let mut aged = Vec::new();
        for node in self.chained()? {
            let hash = self.word(node, heap::HASH)?.load(Acquire);
            if hash != 0 && hash & heap::FILLING == 0 {
                aged.push((self.word(node, heap::AGE)?.load(Relaxed), node));
            }
        }
        aged.sort_unstable();
        Ok(aged.into_iter().map(|(_, node)| node).collect())
    }

    /// Those that there were at the last snapshot. Their copies follow them.
    pub fn in_snapshot(&self) -> Result<Vec<u32>, Error> {
        self.ring(self.link(self.header, heap::FIRST_IN_SNAPSHOT)?, self.shape.node_size())
    }

    fn ring(&self, mut node: u32, copy: u32) -> Result<Vec<u32>, Error> {
        let mut nodes = Vec::new();
        while node != self.header && node != 0 {
            if nodes.len() > self.shape.capacity as usize {
                return Err(Error::bug("the elements of an array do not end"));
            }
            nodes.push(node);
            node = self.link(node, copy + heap::NEXT)?;
        }
        Ok(nodes)
    }

    /// Whether no element has been inserted since it was cleared, if it is concurrent and counted.
    pub fn is_untouched(&self) -> Result<bool, Error> {
        Ok(self.word(self.header, heap::NEXT_AGE)?.load(Relaxed) == 0)
    }

    /// Makes all nodes spare, and gives them. No handler may be using this side.
    pub fn clear(&self) -> Result<Vec<u32>, Error> {
        let nodes = self.chained()?;
        let mut spare = self.link(self.header, heap::SPARE)?;
        for &node in &nodes {
            self.word(node, heap::HASH)?.store(0, Relaxed);
            self.set_link(node, heap::CHAIN, std::mem::replace(&mut spare, node))?;
        }
        self.set_link(self.header, heap::SPARE, spare)?;
        if !nodes.is_empty() {
            self.buckets().try_for_each(|bucket| self.set_link(bucket, heap::CHAIN, 0))?;
        }
        for counter in [heap::COUNT, heap::NEXT_AGE] {
            self.word(self.header, counter)?.store(0, Relaxed);
        }
        self.set_link(self.header, heap::NEXT, self.header)?;
        self.set_link(self.header, heap::PREVIOUS, self.header)?;
        Ok(nodes)
    }

    /// Adds an element whose key is new. No handler may be using this side.
    pub fn push(&self, key: &[u8], payload: &[u8]) -> Result<(), Error> {
        let (Maps { heap, control, .. }, header) = (self.maps, self.header);
        let node = match self.link(header, heap::SPARE)? {
            0 => heap.allocate(self.shape.allocation(), control)?,
            spare => {
                self.set_link(header, heap::SPARE, self.link(spare, heap::CHAIN)?)?;
                spare
            }
        };
        let key_words: Vec<u64> = key.chunks(8).map(first_word).collect();
        let hash = self.shape.hash(&key_words, control.read(abi::SEED));
        self.word(node, heap::HASH)?.store(hash, Relaxed);
        write(heap.words(node)?, heap::KEY, &[key, payload].concat());
        let bucket = header + self.shape.bucket(hash) - heap::CHAIN;
        let second = self.link(bucket, heap::CHAIN)?;
        self.set_link(node, heap::CHAIN, second)?;
        self.set_link(bucket, heap::CHAIN, node)?;
        self.word(header, heap::COUNT)?.fetch_add(1, Relaxed);
        if let Kind::Concurrent { .. } = self.shape.kind {
            let age = self.word(header, heap::NEXT_AGE)?.fetch_add(1, Relaxed);
            self.word(node, heap::AGE)?.store(age, Relaxed);
            return Ok(());
        }
        self.set_link(node, heap::BACK, bucket)?;
        if second != 0 {
            self.set_link(second, heap::BACK, node)?;
        }
        let youngest = self.link(header, heap::PREVIOUS)?;
        self.set_link(node, heap::PREVIOUS, youngest)?;
        self.set_link(node, heap::NEXT, header)?;
        self.set_link(youngest, heap::NEXT, node)?;
        self.set_link(header, heap::PREVIOUS, node)
    }
}

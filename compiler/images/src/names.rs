//! Finds the rows of a large table by name. Most scripts ask for a few names, for which a scan is
//! cheaper than an index; the index is built when they keep asking.

use std::hash::BuildHasher;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicU32, Ordering};

use rtap_ir::Idx;
use rustc_hash::FxBuildHasher;

const SCANS_BEFORE_INDEXING: u32 = 6;

#[derive(Default)]
pub(crate) struct NameIndex {
    scans: AtomicU32,
    chains: OnceLock<Chains>,
}

/// A hash table in two flat arrays, which is several times quicker to build than a map.
struct Chains {
    /// By hash, the first row.
    first: Vec<u32>,
    /// By row, the next with the same hash.
    next: Vec<u32>,
}

const END: u32 = u32::MAX;

impl NameIndex {
    /// The rows, ascending, that pass `is_it`. All of those have the name `name`.
    pub fn find<'a, Id: Idx>(
        &self,
        name: &[u8],
        rows: usize,
        name_of: impl Fn(Id) -> &'a [u8],
        is_it: impl Fn(Id) -> bool,
    ) -> Vec<Id> {
        if self.scans.fetch_add(1, Ordering::Relaxed) < SCANS_BEFORE_INDEXING {
            return (0..rows).map(Id::from_usize).filter(|&row| is_it(row)).collect();
        }
        let buckets = (rows / 2).next_power_of_two();
        let bucket = |name: &[u8]| FxBuildHasher.hash_one(name) as usize & (buckets - 1);
        let Chains { first, next } = self.chains.get_or_init(|| {
            let (mut first, mut next) = (vec![END; buckets], vec![END; rows]);
            for (row, name) in (0..rows).rev().map(|row| (row, name_of(Id::from_usize(row)))) {
                if !name.is_empty() {
                    next[row] = std::mem::replace(&mut first[bucket(name)], row as u32);
                }
            }
            Chains { first, next }
        });
        let link = |row: u32| (row != END).then_some(row as usize);
        let chain = std::iter::successors(link(first[bucket(name)]), |&row| link(next[row]));
        chain.map(Id::from_usize).filter(|&row| is_it(row)).collect()
    }
}

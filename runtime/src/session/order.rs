//! Puts each timer's output where its instant came among the handlers' records.

use std::collections::VecDeque;

use rtap_ir::abi;

use crate::datum::first_word;
use crate::load::RingEnd;

/// Where a timer's output goes.
struct Cut {
    /// All records from before its instant lie before this position in the ring.
    end: u64,
    /// The epoch that it ended, if it did. Some records of the next may lie there too.
    epoch: Option<usize>,
}

pub(super) struct Order {
    ring: RingEnd,
    cuts: VecDeque<Cut>,
    passed: u64,
    /// The records that came before the first cut, and belong after it.
    postponed: Vec<Box<[u8]>>,
}

impl Order {
    pub fn new(ring: RingEnd) -> Order {
        Order { ring, cuts: VecDeque::new(), passed: 0, postponed: Vec::new() }
    }

    /// Cuts are numbered from 1.
    pub fn next_cut(&self) -> u64 {
        self.passed + self.cuts.len() as u64 + 1
    }

    pub fn cut(&mut self, epoch: Option<usize>) {
        self.cuts.push_back(Cut { end: self.ring.position(), epoch });
    }

    /// Keeps the next record for later if it is not yet its turn, and says so.
    pub fn postpones(&mut self, record: &[u8]) -> bool {
        let ended = self.cuts.front().and_then(|cut| cut.epoch);
        let is_early = ended.is_some_and(|ended| abi::epoch_of(first_word(record)) != ended);
        self.postponed.extend(is_early.then(|| record.into()));
        is_early
    }

    /// If the ring has been read up to the next cut: its number, and the records that follow it.
    pub fn pass(&mut self, position: u64) -> Option<(u64, Vec<Box<[u8]>>)> {
        self.cuts.pop_front_if(|cut| cut.end <= position)?;
        self.passed += 1;
        Some((self.passed, std::mem::take(&mut self.postponed)))
    }
}

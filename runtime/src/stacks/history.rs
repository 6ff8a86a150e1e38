//! Remembers where the addresses in `ubacktrace()` texts were, since a script may ask for their
//! names long after the process has gone.

use std::hash::{BuildHasher, Hash};
use std::time::{Duration, Instant};

use rtap_ir::stacks::Place;
use rustc_hash::{FxBuildHasher, FxHashMap};

#[derive(Default)]
pub struct AddressHistory {
    addresses: Recent<u64, Place, 57_000>,
    /// By the hash of their addresses: stacks that use an address otherwise than an earlier one
    /// did, as two programs that are linked at a fixed address do.
    exceptions: Recent<u64, Box<[Place]>, 7_000>,
}

impl AddressHistory {
    /// Takes each frame as its place and its address.
    pub fn remember(&mut self, frames: &[[u64; 2]]) {
        let mut conflict = false;
        for &[place, address] in frames {
            let first = self.addresses.get(&address).copied().unwrap_or(Place(place));
            conflict |= first != Place(place);
            self.addresses.insert(address, first);
        }
        if conflict {
            let addresses: Vec<u64> = frames.iter().map(|frame| frame[1]).collect();
            let places = frames.iter().map(|frame| Place(frame[0])).collect();
            self.exceptions.insert(FxBuildHasher.hash_one(&addresses[..]), places);
        }
    }

    pub fn places(&self, addresses: &[u64]) -> Vec<Option<Place>> {
        match self.exceptions.get(&FxBuildHasher.hash_one(addresses)) {
            Some(places) => places.iter().copied().map(Some).collect(),
            None => addresses.iter().map(|address| self.addresses.get(address).copied()).collect(),
        }
    }
}

/// Long enough for all the stacks of a large array to be spelt out, and then named.
const MIN_LIFE: Duration = Duration::from_secs(10);

/// A map that keeps the last `N` keys and those of the last [`MIN_LIFE`], and forgets older ones.
struct Recent<K, V, const N: usize> {
    young: FxHashMap<K, V>,
    old: FxHashMap<K, V>,
    turned: Option<Instant>,
}

impl<K, V, const N: usize> Default for Recent<K, V, N> {
    fn default() -> Self {
        Recent { young: FxHashMap::default(), old: FxHashMap::default(), turned: None }
    }
}

impl<K: Hash + Eq, V, const N: usize> Recent<K, V, N> {
    fn get(&self, key: &K) -> Option<&V> {
        self.young.get(key).or_else(|| self.old.get(key))
    }

    fn insert(&mut self, key: K, value: V) {
        if self.young.len() >= N && self.turned.is_none_or(|at| at.elapsed() >= MIN_LIFE) {
            self.turned = Some(Instant::now());
            std::mem::swap(&mut self.young, &mut self.old);
            self.young.clear();
        }
        self.young.insert(key, value);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn two_programs_at_one_address_stay_apart() {
        let mut history = AddressHistory::default();
        history.remember(&[[1, 0x40_1000], [2, 0x7f00]]);
        history.remember(&[[3, 0x40_1000], [2, 0x7e00]]);
        assert_eq!(history.places(&[0x40_1000, 0x7f00]), [Some(Place(1)), Some(Place(2))]);
        assert_eq!(history.places(&[0x40_1000, 0x7e00]), [Some(Place(3)), Some(Place(2))]);
        assert_eq!(history.places(&[0x7e00, 5]), [Some(Place(2)), None]);
    }
}

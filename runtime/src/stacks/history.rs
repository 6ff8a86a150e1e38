//! Remembers where the addresses in `ubacktrace()` texts were, since a script may ask for their
//! names long after the process has gone.
//!
//! One address can have several *meanings*: in two programs that are linked at a fixed address, or in
//! two libraries that are loaded there in turn. A text writes the nth with n leading zeros.

use std::hash::Hash;
use std::time::{Duration, Instant};

use rtap_ir::stacks::Place;
use rustc_hash::FxHashMap;

#[derive(Default)]
pub struct AddressHistory(Recent<(u64, usize), Place, 57_000>);

impl AddressHistory {
    /// Gives which meaning of the address this is.
    pub fn remember(&mut self, address: u64, place: Place) -> usize {
        let is_other = |known: &Place| (known.0 ^ place.0) & !Place::AFTER_CALL != 0;
        let mut meaning = 0;
        while self.0.get(&(address, meaning)).is_some_and(is_other) {
            meaning += 1;
        }
        self.0.insert((address, meaning), place);
        meaning
    }

    pub fn place(&self, address: u64, meaning: usize) -> Option<Place> {
        self.0.get(&(address, meaning)).or_else(|| self.0.get(&(address, 0))).copied()
    }
}

/// Long enough for all the stacks of a large array to be spelt out, and then named.
const MIN_LIFE: Duration = Duration::from_secs(10);

/// A map that keeps the last `N` keys and those of the last [`MIN_LIFE`], and forgets older ones.
pub struct Recent<K, V, const N: usize> {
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
    pub fn get(&self, key: &K) -> Option<&V> {
        self.young.get(key).or_else(|| self.old.get(key))
    }

    pub fn insert(&mut self, key: K, value: V) {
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
        assert_eq!([1, 3, 1].map(|place| history.remember(0x40_1000, Place(place))), [0, 1, 0]);
        let places = [0, 1, 9].map(|meaning| history.place(0x40_1000, meaning));
        assert_eq!(places, [1, 3, 1].map(|place| Some(Place(place))));
        assert_eq!(history.place(5, 0), None);
    }
}

//! Results that are worked out once.

use std::hash::Hash;
use std::sync::{Mutex, MutexGuard, PoisonError};

use rustc_hash::FxHashMap;

pub struct Memo<K, V> {
    known: Mutex<FxHashMap<K, V>>,
    most: usize,
}

impl<K, V> Default for Memo<K, V> {
    fn default() -> Self {
        Memo::bounded(usize::MAX)
    }
}

impl<K, V> Memo<K, V> {
    /// A memo that starts afresh once it holds `most` results.
    pub fn bounded(most: usize) -> Self {
        Memo { known: Mutex::default(), most }
    }

    fn known(&self) -> MutexGuard<'_, FxHashMap<K, V>> {
        self.known.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl<K: Clone + Eq + Hash, V: Clone> Memo<K, V> {
    pub fn get_if_known(&self, key: &K) -> Option<V> {
        self.known().get(key).cloned()
    }

    /// `compute` may itself use the memo.
    pub fn get(&self, key: &K, compute: impl FnOnce() -> V) -> V {
        if let Some(value) = self.known().get(key) {
            return value.clone();
        }
        let value = compute();
        let mut known = self.known();
        if known.len() >= self.most {
            known.clear();
        }
        known.insert(key.clone(), value.clone());
        value
    }
}

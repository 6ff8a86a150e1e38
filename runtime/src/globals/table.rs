//! An array in userspace.

use std::cmp::Ordering;
use std::collections::BTreeMap;
use std::rc::Rc;

use rtap_ir::{Change, Global, Holds, Home, KeyMask, Order, SortBy};
use rustc_hash::FxHashMap;

use super::full;
use crate::abort::Abort;
use crate::datum::Datum;

pub(crate) type Key = Rc<[Datum]>;

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Element {
    Value(Datum),
    /// A row of [`Statistics`](rtap_ir::Statistics).
    Samples(Box<[u64]>),
}

impl Element {
    pub fn empty(global: &Global) -> Element {
        match &global.holds {
            Holds::Value(ty) => Element::Value(Datum::zero(*ty)),
            Holds::Aggregate(statistics) => Element::Samples(vec![0; statistics.words()].into()),
        }
    }

    /// `+=` or `<<<`. Gives a number's previous value.
    pub fn add(&mut self, amount: i64, global: &Global) -> i64 {
        match (self, global.statistics()) {
            (Element::Value(Datum::Long(sum)), _) => {
                return std::mem::replace(sum, sum.wrapping_add(amount));
            }
            (Element::Samples(row), Some(statistics)) => statistics.sample(row, amount),
            _ => {}
        }
        0
    }

    /// Takes in a change: it is added if `additive`, and otherwise replaces a value.
    pub fn merge(&mut self, change: Element, additive: bool, global: &Global) {
        match (self, change, global.statistics()) {
            (Element::Samples(row), Element::Samples(more), Some(statistics)) => {
                statistics.merge(row, &more);
            }
            (Element::Value(Datum::Long(sum)), Element::Value(more), _) if additive => {
                *sum = sum.wrapping_add(more.long());
            }
            (element, change, _) => *element = change,
        }
    }
}

pub(crate) struct Entry {
    /// How many elements were inserted before it.
    age: u64,
    element: Element,
}

pub(crate) struct Table<'a> {
    global: &'a Global,
    /// It goes up with each change.
    version: u64,
    entries: FxHashMap<Key, Entry>,
    /// The keys by age, if the array wraps.
    ages: BTreeMap<u64, Key>,
    inserted: u64,
}

impl<'a> Table<'a> {
    pub fn new(global: &'a Global) -> Table<'a> {
        let (entries, ages) = Default::default();
        let mut table = Table { global, version: 0, entries, ages, inserted: 0 };
        global.initial.clone().map(|initial| table.store(&[], initial.into()));
        table
    }

    pub fn global(&self) -> &'a Global {
        self.global
    }

    pub fn version(&self) -> u64 {
        self.version
    }

    pub fn get(&self, key: &[Datum]) -> Option<&Element> {
        self.entries.get(key).map(|entry| &entry.element)
    }

    /// `false` if the array is full.
    pub fn store(&mut self, key: &[Datum], value: Datum) -> bool {
        self.update(key, |element| *element = Element::Value(value)).is_some()
    }

    /// As [`Element::add`]; `None` if the array is full.
    pub fn add(&mut self, key: &[Datum], amount: i64) -> Option<i64> {
        let global = self.global;
        self.update(key, |element| element.add(amount, global))
    }

    /// Changes an element, which is made if need be. `None` if the array is full.
    fn update<T>(&mut self, key: &[Datum], change: impl FnOnce(&mut Element) -> T) -> Option<T> {
        self.version += 1;
        if let Some(entry) = self.entries.get_mut(key) {
            return Some(change(&mut entry.element));
        }
        let mut element = Element::empty(self.global);
        let result = change(&mut element);
        self.insert(key.into(), element).then_some(result)
    }

    /// As [`Element::merge`]; `false` if the array is full.
    pub fn merge(&mut self, key: Key, change: Element, additive: bool) -> bool {
        self.version += 1;
        match self.entries.get_mut(&key) {
            Some(entry) => entry.element.merge(change, additive, self.global),
            None => return self.insert(key, change),
        }
        true
    }

    /// Whether the handlers' changes add to an element, and do not replace it.
    pub fn is_additive(&self) -> bool {
        !matches!(self.global.home, Home::Changes { change: Change::Store, .. })
    }

    /// Merges what handlers have done to an element.
    pub fn take_change(&mut self, key: Key, change: Element) -> Result<(), Abort> {
        if self.merge(key, change, self.is_additive()) { Ok(()) } else { Err(full(self.global)) }
    }

    fn insert(&mut self, key: Key, element: Element) -> bool {
        if self.entries.len() >= self.global.capacity.max(1) as usize {
            let Some((_, oldest)) = self.ages.pop_first() else { return false };
            self.entries.remove(&oldest);
        }
        if self.global.wraps {
            self.ages.insert(self.inserted, key.clone());
        }
        self.entries.insert(key, Entry { age: self.inserted, element });
        self.inserted += 1;
        true
    }

    /// Removes the elements whose masked keys are `keys`.
    pub fn delete(&mut self, mask: KeyMask, keys: &[Datum]) {
        if mask != KeyMask::all(self.global.keys.len()) {
            return self
                .retain(|key| mask.columns().zip(keys).any(|(column, it)| key[column] != *it));
        }
        self.version += 1;
        if let Some(entry) = self.entries.remove(keys) {
            self.ages.remove(&entry.age);
        }
    }

    pub fn retain(&mut self, is_kept: impl Fn(&Key) -> bool) {
        self.version += 1;
        self.entries.retain(|key, _| is_kept(key));
        self.ages.retain(|_, key| is_kept(key));
    }

    /// Oldest first.
    pub fn by_age(&self) -> impl Iterator<Item = (&Key, &Element)> {
        let mut entries: Vec<_> = self.entries.iter().collect();
        entries.sort_unstable_by_key(|(_, entry)| entry.age);
        entries.into_iter().map(|(key, entry)| (key, &entry.element))
    }

    /// The elements whose masked keys are `keys`.
    pub fn matching(&self, mask: KeyMask, keys: &[Datum]) -> impl Iterator<Item = (&Key, &Entry)> {
        let columns: Vec<usize> = mask.columns().collect();
        self.entries.iter().filter(move |(key, _)| {
            columns.iter().zip(keys).all(|(&column, wanted)| key[column] == *wanted)
        })
    }

    /// The keys that a `foreach` visits. Without an order, that is the order of insertion.
    pub fn walk(
        &self,
        mask: KeyMask,
        keys: &[Datum],
        order: Option<Order>,
        limit: usize,
    ) -> Vec<Key> {
        let rank = |key: &Key, Entry { age, element }: &Entry| match (
            order.map(|order| order.by),
            element,
            self.global.statistics(),
        ) {
            (None, ..) => Datum::Long(*age as i64),
            (Some(SortBy::Key(column)), ..) => key[usize::from(column)].clone(),
            (_, Element::Value(value), _) => value.clone(),
            (Some(SortBy::Extractor(by)), Element::Samples(row), Some(statistics)) => {
                Datum::Long(statistics.extract(row, by))
            }
            (_, Element::Samples(row), _) => Datum::Long(row[0] as i64),
        };
        let descending = order.is_some_and(|order| order.descending);
        let compare = |a: &(Datum, _), b: &(Datum, _)| -> Ordering {
            if descending { b.0.cmp(&a.0) } else { a.0.cmp(&b.0) }
                .then_with(|| Ord::cmp(&a.1, &b.1))
        };
        let by_age = order.is_some_and(|order| order.by == SortBy::ValueThenAge);
        let ranked = self.matching(mask, keys);
        let mut ranked: Vec<_> =
            ranked.map(|(key, it)| (rank(key, it), (by_age.then_some(it.age), key))).collect();
        if limit < ranked.len() {
            ranked.select_nth_unstable_by(limit, compare);
            ranked.truncate(limit);
        }
        ranked.sort_unstable_by(compare);
        ranked.into_iter().map(|(_, (_, key))| key.clone()).collect()
    }
}

//! A global that handlers and userspace blocks both work on, in one map.
//!
//! A block reads each element at most once, so it sees one state, and writes through. Where the
//! kernel only adds, a block's `=` or `delete` takes out what the block saw and no more: whatever
//! came since stays for the next block.

use std::io;
use std::sync::atomic::Ordering::SeqCst;

use rtap_ir::{Field, Global, Type, abi};
use rustc_hash::{FxHashMap, FxHashSet};

use super::encoding::{decode_element, decode_key, encode_element, encode_key};
use super::{Element, Key, RecipeRunner, Table, map_failure};
use crate::Error;
use crate::abort::Abort;
use crate::datum::{Datum, first_word};
use crate::load::{Atomics, Control};
use crate::sys::map::{Map, Update};

/// An element of the map. There may be several for one key, if different terms spell it.
struct Stored {
    key: Vec<u8>,
    element: Element,
}

pub(crate) struct SharedMap<'a> {
    global: &'a Global,
    control: &'a Control,
    /// The same map twice, if there is no switch.
    maps: [&'a Map; 2],
    atomics: [Option<Atomics>; 2],
    /// The bit of the gate that picks the map, or 0.
    switch: u64,
    additive: bool,
    /// What belongs to the array but is not in the map: additions that came between a block's
    /// reading and its clearing, and keys longer than any handler makes.
    aside: Table<'a>,

    /// Handlers may be running.
    live: bool,
    /// The array as the running block sees it.
    view: Table<'a>,
    /// What the map held for each key that the block has looked at, with the block's own changes.
    seen: FxHashMap<Key, Vec<Stored>>,
    /// The block has looked at every key.
    complete: bool,
    /// Handlers have been switched to the other map, since the block is going to clear this one.
    detached: bool,
}

impl<'a> SharedMap<'a> {
    pub(super) fn new(
        global: &'a Global,
        control: &'a Control,
        maps: [&'a Map; 2],
        switch: Option<u8>,
        additive: bool,
    ) -> SharedMap<'a> {
        SharedMap {
            global,
            control,
            maps,
            atomics: [None, None],
            switch: switch.map_or(0, |bit| 1 << bit),
            additive,
            aside: Table::unbounded(global),
            live: false,
            view: Table::unbounded(global),
            seen: FxHashMap::default(),
            complete: false,
            detached: false,
        }
    }

    pub(super) fn switch(&self) -> u64 {
        self.switch
    }

    fn side(&self) -> usize {
        self.control.side(self.switch)
    }

    fn map(&self) -> &'a Map {
        self.maps[self.side()]
    }

    fn checked<T>(&self, result: io::Result<T>) -> Result<T, Error> {
        result.map_err(|cause| map_failure(self.global, &cause))
    }

    pub(super) fn enter(&mut self) {
        self.live = true;
    }

    /// Takes over the map that handlers have just been switched away from.
    pub(super) fn detach(&mut self, recipes: &mut dyn RecipeRunner) -> Result<(), Abort> {
        let result = self.read_all(self.maps[1 - self.side()], true, recipes);
        self.seen.clear();
        self.aside.clear();
        self.detached = true;
        result
    }

    pub(super) fn leave(&mut self) {
        // An error kept the block from clearing the array after all.
        if std::mem::take(&mut self.detached) {
            std::mem::swap(&mut self.aside, &mut self.view);
        }
        self.view.clear();
        self.seen.clear();
        (self.complete, self.live) = (false, false);
    }

    /// Visits each element of a map, even after one whose terms raise an error.
    fn scan(
        global: &Global,
        (map, remove): (&Map, bool),
        recipes: &mut dyn RecipeRunner,
        mut visit: impl FnMut(Key, Stored),
    ) -> Result<(), Abort> {
        let mut result = Ok(());
        let scanned = map.for_each(remove, |key, value| {
            let decoded = decode_key(global, key, recipes).and_then(|spelt| {
                let element = decode_element(global, value, recipes)?;
                Ok((spelt, Stored { key: key.into(), element }))
            });
            match decoded {
                Ok((spelt, stored)) => visit(spelt, stored),
                Err(abort) => result = Err(abort),
            }
        });
        scanned.map_err(|cause| map_failure(global, &cause))?;
        result
    }

    fn read_all(
        &mut self,
        map: &Map,
        remove: bool,
        recipes: &mut dyn RecipeRunner,
    ) -> Result<(), Abort> {
        self.complete = true;
        let earlier: FxHashSet<Key> = self.seen.keys().cloned().collect();
        for (key, element) in self.aside.elements().filter(|(key, _)| !earlier.contains(*key)) {
            self.view.merge(key.clone(), element.clone(), self.additive);
        }
        Self::scan(self.global, (map, remove), recipes, |key, stored| {
            if !earlier.contains(&key) {
                self.view.merge(key.clone(), stored.element.clone(), self.additive);
                self.seen.entry(key).or_insert_with(|| Vec::with_capacity(1)).push(stored);
            }
        })
    }

    pub(super) fn all(&mut self, recipes: &mut dyn RecipeRunner) -> Result<&Table<'a>, Abort> {
        if !self.complete {
            self.read_all(self.map(), false, recipes)?;
        }
        Ok(&self.view)
    }

    fn has_seen(&self, key: &[Datum]) -> bool {
        self.complete || self.seen.contains_key(key)
    }

    pub(super) fn get(
        &mut self,
        key: &[Datum],
        recipes: &mut dyn RecipeRunner,
    ) -> Result<Option<&Element>, Abort> {
        if self.global.keys.iter().any(|column| matches!(column, Type::Term(_))) {
            // Nothing says which terms spell this key.
            self.all(recipes)?;
        } else if !self.has_seen(key) {
            let (key, mut found): (Key, _) = (key.into(), Vec::new());
            if let Some(element) = self.aside.get(&key) {
                self.view.merge(key.clone(), element.clone(), self.additive);
            }
            let mut value = vec![0; self.map().value_size()];
            if let Some(raw) = encode_key(self.global, &key)
                && self.checked(self.map().lookup(&raw, &mut value))?
            {
                let element = decode_element(self.global, &value, recipes)?;
                self.view.merge(key.clone(), element.clone(), self.additive);
                found.push(Stored { key: raw, element });
            }
            self.seen.insert(key, found);
        }
        Ok(self.view.get(key))
    }

    /// Whether a detached array has no room for this key.
    fn is_full_for(&self, key: &[Datum]) -> bool {
        !self.global.wraps
            && self.view.get(key).is_none()
            && self.view.len() >= self.global.capacity.max(1) as usize
    }

    /// The key in the map that a write goes to, and what the block saw there.
    fn target(&self, key: &[Datum]) -> Option<(Vec<u8>, Option<&Element>)> {
        match self.seen.get(key).and_then(|stored| stored.first()) {
            Some(stored) => Some((stored.key.clone(), Some(&stored.element))),
            None => Some((encode_key(self.global, key)?, None)),
        }
    }

    fn note_written(&mut self, key: &[Datum], raw: Vec<u8>, change: Element, additive: bool) {
        let stored = self.seen.entry(key.into()).or_default();
        match stored.first_mut() {
            Some(first) => first.element.merge(change, additive, self.global),
            None => stored.push(Stored { key: raw, element: change }),
        }
    }

    pub(super) fn store(
        &mut self,
        key: &[Datum],
        value: Datum,
        recipes: &mut dyn RecipeRunner,
    ) -> Result<bool, Abort> {
        let relative = self.live && self.additive && self.has_seen(key);
        self.get(key, recipes)?;
        let element = Element::Value(value.clone());
        if self.detached {
            return Ok(!self.is_full_for(key) && self.view.merge(key.into(), element, false));
        }
        let other_spellings = self.seen.get_mut(key).map(|all| all.split_off(all.len().min(1)));
        for stored in other_spellings.unwrap_or_default() {
            self.retire(&stored, relative)?;
        }
        self.aside.remove(key);
        match self.target(key) {
            Some((raw, seen)) => {
                let written = match (&value, seen) {
                    (Datum::Long(value), Some(Element::Value(seen))) if relative => {
                        let difference = Datum::Long(value.wrapping_sub(seen.long()));
                        self.add_to_map(&raw, &Element::Value(difference), recipes)?
                    }
                    (Datum::Long(_), None) if relative => {
                        self.add_to_map(&raw, &element, recipes)?
                    }
                    _ => self.write(&raw, &element, Update::Any, recipes)?.is_ok(),
                };
                if !written {
                    return Ok(false);
                }
                self.note_written(key, raw, element.clone(), false);
            }
            None => _ = self.aside.merge(key.into(), element.clone(), false),
        }
        Ok(self.view.merge(key.into(), element, false))
    }

    pub(super) fn add(
        &mut self,
        key: &[Datum],
        amount: i64,
        recipes: &mut dyn RecipeRunner,
    ) -> Result<Option<i64>, Abort> {
        self.get(key, recipes)?;
        let global = self.global;
        let mut change = Element::empty(global);
        change.add(amount, global);
        match self.target(key).map(|(raw, _)| raw) {
            _ if self.detached && self.is_full_for(key) => return Ok(None),
            _ if self.detached => {}
            Some(raw) if self.add_to_map(&raw, &change, recipes)? => {
                self.note_written(key, raw, change, true);
            }
            Some(_) => return Ok(None),
            None => _ = self.aside.merge(key.into(), change, true),
        }
        Ok(self.view.update(key, |element| element.add(amount, global)))
    }

    pub(super) fn remove(
        &mut self,
        key: &[Datum],
        recipes: &mut dyn RecipeRunner,
    ) -> Result<(), Abort> {
        let relative = self.live && self.additive && self.has_seen(key);
        self.get(key, recipes)?;
        self.view.remove(key);
        self.aside.remove(key);
        for stored in self.seen.get_mut(key).map(std::mem::take).unwrap_or_default() {
            self.retire(&stored, relative)?;
        }
        Ok(())
    }

    pub(super) fn clear(&mut self, recipes: &mut dyn RecipeRunner) -> Result<(), Abort> {
        self.aside.clear();
        if std::mem::take(&mut self.detached) {
            // The map that handlers now use holds only what came after this block.
        } else if !self.live {
            self.checked(self.map().for_each(true, |_, _| {}))?;
        } else if self.switch != 0 {
            self.switch_and_carry(recipes)?;
        } else {
            self.all(recipes)?;
            self.aside.clear();
            for stored in std::mem::take(&mut self.seen).values().flatten() {
                self.retire(stored, self.additive)?;
            }
        }
        self.view.clear();
        self.seen.clear();
        self.complete = true;
        Ok(())
    }

    /// Clears the array in the middle of a block, and keeps what the block had no chance to see.
    fn switch_and_carry(&mut self, recipes: &mut dyn RecipeRunner) -> Result<(), Abort> {
        let old = self.map();
        self.control.switch(self.switch);
        self.control.await_handlers()?;
        let mut newcomers = Vec::new();
        Self::scan(self.global, (old, true), recipes, |key, now| {
            let mut seen = self.seen.get(&key).into_iter().flatten();
            match seen.find(|stored| stored.key == now.key) {
                Some(before) if self.additive && before.element != now.element => {
                    self.aside.merge(key, since(now.element, &before.element, self.global), true);
                }
                None if self.has_seen(&key) => newcomers.push((key, now)),
                _ => {}
            }
        })?;
        for (key, stored) in newcomers {
            if self.additive {
                self.aside.merge(key, stored.element, true);
            } else {
                // A handler that has stored this key since has the last word.
                _ = self.write(&stored.key, &stored.element, Update::Insert, recipes)?;
            }
        }
        Ok(())
    }

    /// Writes an element, making room for it in a wrapping array.
    fn write(
        &mut self,
        raw: &[u8],
        element: &Element,
        update: Update,
        recipes: &mut dyn RecipeRunner,
    ) -> Result<Result<(), Refused>, Abort> {
        let (map, mut value) = (self.map(), encode_element(self.global, element));
        let age_at = self.global.payload_size() as usize;
        if self.global.has_age() {
            let mut old = value.clone();
            let age = match self.checked(map.lookup(raw, &mut old))? {
                true => first_word(&old[age_at..]),
                false => self.control.word(abi::NEXT_AGE).fetch_add(1, SeqCst),
            };
            value[age_at..].copy_from_slice(&age.to_le_bytes());
        }
        loop {
            let Err(cause) = map.update(raw, &value, update) else { return Ok(Ok(())) };
            match cause.raw_os_error() {
                Some(libc::EEXIST) => return Ok(Err(Refused::Present)),
                Some(libc::E2BIG) if self.global.has_age() => self.evict_oldest(recipes)?,
                Some(libc::E2BIG) => return Ok(Err(Refused::Full)),
                _ => return Err(map_failure(self.global, &cause).into()),
            }
        }
    }

    fn evict_oldest(&mut self, recipes: &mut dyn RecipeRunner) -> Result<(), Abort> {
        let (mut oldest, age_at) = (None, self.global.payload_size() as usize);
        self.checked(self.map().for_each(false, |key, value| {
            let age = first_word(&value[age_at..]);
            if oldest.as_ref().is_none_or(|&(least, _)| age < least) {
                oldest = Some((age, key.to_vec()));
            }
        }))?;
        if let Some((_, raw)) = oldest {
            self.checked(self.map().delete(&raw))?;
            let key = decode_key(self.global, &raw, recipes)?;
            self.view.remove(&key);
            self.seen.insert(key, Vec::new());
        }
        Ok(())
    }

    /// Adds to an element, which is made if need be; `false` if the array is full.
    fn add_to_map(
        &mut self,
        raw: &[u8],
        change: &Element,
        recipes: &mut dyn RecipeRunner,
    ) -> Result<bool, Abort> {
        loop {
            match self.write(raw, change, Update::Insert, recipes)? {
                Ok(()) => return Ok(true),
                Err(Refused::Full) => return Ok(false),
                Err(Refused::Present) if self.add_in_place(raw, change)?.is_some() => {
                    return Ok(true);
                }
                // A handler has deleted it in between.
                Err(Refused::Present) => {}
            }
        }
    }

    /// Adds a word at a time, as handlers do. Gives the new number or count, if the element exists.
    fn add_in_place(&mut self, raw: &[u8], change: &Element) -> Result<Option<u64>, Error> {
        let (map, global) = (self.map(), self.global);
        let atomics = match &mut self.atomics[self.side()] {
            Some(atomics) => atomics,
            unloaded => unloaded.insert(Atomics::load(map)?),
        };
        let word_of = |field| global.statistics().and_then(|statistics| statistics.word(field));
        let (mut first, mut carry) = (None, false);
        let stored = encode_element(global, change);
        let words = stored[..global.payload_size() as usize].chunks(8).map(first_word);
        for (word, amount) in words.enumerate() {
            let amount = amount.wrapping_add(std::mem::take(&mut carry).into());
            if [word_of(Field::Min), word_of(Field::Max)].contains(&Some(word)) {
                atomics.raise(raw, word, amount)?;
            } else if amount != 0 || word == 0 {
                let Some(previous) = atomics.add(raw, word, amount)? else { return Ok(first) };
                let (sum, overflowed) = previous.overflowing_add(amount);
                carry = overflowed && word_of(Field::SquaresLow) == Some(word);
                first.get_or_insert(sum);
            }
        }
        Ok(first)
    }

    /// Deletes an element. If `relative`, only what the block saw of it is taken out.
    fn retire(&mut self, stored: &Stored, relative: bool) -> Result<(), Error> {
        let (map, global) = (self.map(), self.global);
        if !relative {
            return self.checked(map.delete(&stored.key)).map(drop);
        }
        // Unlinking an element loses the additions in flight, so a busy one stays in the map.
        let negation = since(Element::empty(global), &stored.element, global);
        let mut value = vec![0; map.value_size()];
        if self.add_in_place(&stored.key, &negation)? == Some(0)
            && self.checked(map.take(&stored.key, &mut value))?
            && first_word(&value) != 0
            && map.update(&stored.key, &value, Update::Insert).is_err()
        {
            let late = match stored.element {
                Element::Value(_) => Element::Value(Datum::Long(first_word(&value) as i64)),
                Element::Samples(ref row) => {
                    Element::Samples(value.chunks(8).take(row.len()).map(first_word).collect())
                }
            };
            self.add_in_place(&stored.key, &late)?;
        }
        Ok(())
    }
}

enum Refused {
    Present,
    Full,
}

/// What was added to `before` to make `now`. The extremes of an aggregate stay those of `now`.
fn since(mut now: Element, before: &Element, global: &Global) -> Element {
    match (&mut now, before, global.statistics()) {
        (Element::Samples(row), Element::Samples(before), Some(statistics)) => {
            statistics.subtract(row, before);
        }
        (Element::Value(Datum::Long(sum)), Element::Value(before), _) => {
            *sum = sum.wrapping_sub(before.long());
        }
        _ => {}
    }
    now
}

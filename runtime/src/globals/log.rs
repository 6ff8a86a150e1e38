//! Applies the updates that handlers send for [`Home::Logged`](rtap_ir::Home) globals.

use rtap_ir::abi::{self, Update, UpdateHeader};
use rtap_ir::{GlobalId, IndexVec, MapRole};
use rustc_hash::FxHashMap;

use super::encoding::{decode_element, decode_key};
use super::{Element, Key, RecipeRunner, Table, full, patiently};
use crate::Error;
use crate::abort::Abort;
use crate::datum::{Datum, first_word};
use crate::load::{Maps, Ring, RingEnd};

/// The bytes of the keys whose spelling is remembered.
const MOST_REMEMBERED: usize = 8 << 20;

type Tables<'t> = IndexVec<GlobalId, Table<'t>>;

pub(super) struct Log {
    ring: Ring,
    end: RingEnd,
    /// Updates from after a timer's instant that were read before it had run.
    postponed: std::collections::VecDeque<Vec<u8>>,
    /// By the bytes of an update's header and key.
    spelt: FxHashMap<Vec<u8>, Key>,
    spelt_bytes: usize,
}

impl Log {
    pub fn open(maps: &Maps) -> Result<Option<Log>, Error> {
        let Some(ring) = Ring::open(maps, MapRole::Updates)? else { return Ok(None) };
        let (end, (postponed, spelt)) = (ring.end()?, Default::default());
        Ok(Some(Log { ring, end, postponed, spelt, spelt_bytes: 0 }))
    }

    fn read(&mut self) -> Option<Vec<u8>> {
        let mut update = None;
        self.ring.read(|record| update = Some(record.to_vec()));
        update
    }

    /// Applies the next update, if there is one.
    pub fn take_one(
        &mut self,
        tables: &mut Tables<'_>,
        recipes: &mut dyn RecipeRunner,
    ) -> Option<Result<(), Abort>> {
        let update = self.postponed.pop_front().or_else(|| self.read())?;
        Some(self.apply(&update, tables, recipes))
    }

    /// Applies all the updates of an epoch that has ended, and no later one.
    pub fn take_epoch(
        &mut self,
        epoch: usize,
        tables: &mut Tables<'_>,
        recipes: &mut dyn RecipeRunner,
    ) -> Result<(), Abort> {
        let (end, mut due) = (self.end.position(), std::mem::take(&mut self.postponed));
        while self.ring.position() < end {
            // A later run may still be writing its update.
            let Some(update) = patiently(|| self.read()) else { break };
            let queue = if abi::epoch_of(first_word(&update)) == epoch {
                &mut due
            } else {
                &mut self.postponed
            };
            queue.push_back(update);
        }
        let results: Vec<_> =
            due.iter().map(|update| self.apply(update, tables, recipes)).collect();
        results.into_iter().collect()
    }

    fn apply(
        &mut self,
        update: &[u8],
        tables: &mut Tables<'_>,
        recipes: &mut dyn RecipeRunner,
    ) -> Result<(), Abort> {
        let header = UpdateHeader::from_word(first_word(update));
        let header = header.ok_or_else(|| Error::bug("a handler sent a malformed update"))?;
        let table = &mut tables[header.global];
        let global = table.global();
        let (start, value) = update.split_at(8 + global.key_size() as usize);
        let key = match self.spelt.get(start) {
            Some(key) => key.clone(),
            None => self.remember(start, decode_key(global, &start[8..], |it| recipes.spell(it))?),
        };
        let fits = match header.update {
            Update::Add => table.add(&key, first_word(value) as i64).is_some(),
            Update::Store => {
                let value: Element = decode_element(global, value, recipes)?;
                table.merge(key, value, false)
            }
            Update::Delete => {
                let named: Vec<Datum> = header.keys.columns().map(|it| key[it].clone()).collect();
                table.delete(header.keys, &named);
                true
            }
        };
        if fits { Ok(()) } else { Err(full(global)) }
    }

    fn remember(&mut self, bytes: &[u8], key: Key) -> Key {
        self.spelt_bytes += bytes.len();
        if self.spelt_bytes > MOST_REMEMBERED {
            self.spelt.clear();
            self.spelt_bytes = bytes.len();
        }
        self.spelt.insert(bytes.to_vec(), key.clone());
        key
    }
}

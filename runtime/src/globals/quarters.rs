//! Moves a global between the heap and its table in userspace.

use rtap_ir::heap::{self, Quarters, Shape};
use rtap_ir::{Global, GlobalId, Module};
use rustc_hash::FxHashMap;

use super::encoding::{decode_element, decode_key, encode_element, encode_key};
use super::nodes::{Nodes, read, take, write};
use super::unnamed::Unnamed;
use super::{Element, Key, RecipeRunner, Table};
use crate::Error;
use crate::abort::Abort;
use crate::load::Maps;

/// What was downloaded, as it was stored. A text cannot be made the term that it came from.
#[derive(Default)]
pub(super) struct Originals(FxHashMap<Key, Original>);

struct Original {
    key: Vec<u8>,
    payload: Vec<u8>,
    element: Element,
}

/// Which copy of a resident global to read.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Version {
    Current,
    Snapshot,
}

/// One side of a global in the kernel.
pub(super) struct Side<'a> {
    maps: &'a Maps,
    global: &'a Global,
    quarters: Quarters,
    shape: Option<&'a Shape>,
}

impl<'a> Side<'a> {
    pub fn new(maps: &'a Maps, module: &'a Module, id: GlobalId, side: usize) -> Side<'a> {
        let (global, mut quarters) = (&module[id], module.layout.globals[id]);
        if global.home.side_bit().is_some() {
            quarters.offset += side as u32 * quarters.stride;
        }
        Side { maps, global, quarters, shape: quarters.shape.map(|id| &module.layout.shapes[id]) }
    }

    fn nodes(&self) -> Option<Nodes<'a>> {
        self.shape.map(|shape| Nodes { maps: self.maps, shape, header: self.quarters.offset })
    }

    /// Replaces what the kernel holds. No handler may be using it.
    pub fn upload(&self, table: &Table<'_>, originals: &Originals) -> Result<(), Error> {
        let stored = |key: &Key, element: &Element| match originals.0.get(key) {
            Some(it) if it.element == *element => Some((it.key.clone(), it.payload.clone())),
            Some(it) => Some((it.key.clone(), encode_element(self.global, element))),
            None => Some((encode_key(self.global, key)?, encode_element(self.global, element))),
        };
        let mut elements = table.by_age().filter_map(|(key, element)| stored(key, element));
        let Some(nodes) = self.nodes() else {
            let zeros = || vec![0; self.global.payload_size() as usize];
            let payload = elements.next().map_or_else(zeros, |(_, payload)| payload);
            write(self.maps.heap.words(self.quarters.offset)?, 0, &payload);
            return Ok(());
        };
        nodes.clear()?;
        elements.try_for_each(|(key, payload)| nodes.push(&key, &payload))
    }

    /// Replaces what `table` holds, but for keys that are too long for the kernel to have.
    pub fn download(
        &self,
        version: Version,
        table: &mut Table<'_>,
        mut originals: Option<&mut Originals>,
        recipes: &mut dyn RecipeRunner,
    ) -> Result<(), Abort> {
        let global = self.global;
        table.retain(|key| !global.has_term_keys() && encode_key(global, key).is_none());
        let (places, start) = match (self.nodes(), version) {
            (None, Version::Current) => (vec![self.quarters.offset], 0),
            (None, Version::Snapshot) => (vec![self.quarters.offset + self.quarters.stride], 0),
            (Some(nodes), Version::Current) => (nodes.by_age()?, heap::KEY),
            (Some(nodes), Version::Snapshot) => {
                (nodes.in_snapshot()?, nodes.shape.node_size() + heap::KEY)
            }
        };
        for place in places {
            let words = self.maps.heap.words(place)?;
            let raw_key = read(words, start, global.key_size());
            let payload = read(words, start + global.key_size(), global.payload_size());
            let key = decode_key(global, &raw_key, |it| recipes.spell(it))?;
            let element = decode_element(global, &payload, recipes)?;
            if let Some(originals) = &mut originals {
                originals.0.insert(
                    key.clone(),
                    Original { key: raw_key, payload, element: element.clone() },
                );
            }
            table.merge(key, element, true);
        }
        Ok(())
    }

    /// Moves the handlers' changes into `table`. No handler may be using this side.
    pub fn drain(
        &self,
        table: &mut Table<'_>,
        unnamed: &mut Unnamed<'_>,
        recipes: &mut dyn RecipeRunner,
    ) -> Result<(), Abort> {
        let (global, size) = (self.global, self.global.payload_size());
        let adds = table.is_additive();
        let in_lanes = |lane: u32| -> Result<Vec<Vec<u8>>, Error> {
            Ok(self.maps.lanes.at(lane)?.filter_map(|words| take(words, 0, size)).collect())
        };
        let mut absorb = |key: &[u8], parts: Vec<Vec<u8>>| {
            let mut element = Element::empty(global);
            for part in parts {
                element.merge(decode_element(global, &part, recipes)?, adds, global);
            }
            unnamed.take_in(key, element, table, recipes)
        };
        let Some(nodes) = self.nodes() else {
            let parts = match self.quarters.offset {
                lane if adds => in_lanes(lane)?,
                place => take(self.maps.heap.words(place)?, 0, size + 8).into_iter().collect(),
            };
            return if parts.is_empty() { Ok(()) } else { absorb(&[], parts) };
        };
        if nodes.is_untouched()? {
            return Ok(());
        }
        let changes = |node: u32| -> Result<Vec<Vec<u8>>, Error> {
            let mut parts = match nodes.link(node, heap::LANE)? {
                0 => Vec::new(),
                lane => in_lanes(lane)?,
            };
            parts.extend(take(self.maps.heap.words(node)?, nodes.shape.payload(), size));
            Ok(parts)
        };
        // One element's error must not cost the others their changes.
        let (mut result, elements) = (Ok(()), nodes.by_age()?);
        for &node in &elements {
            let key = read(self.maps.heap.words(node)?, heap::KEY, global.key_size());
            result = result.and(absorb(&key, changes(node)?));
        }
        let all = nodes.clear()?;
        if elements.len() >= nodes.shape.capacity as usize {
            // A run may have added to one that turned out to be too many.
            all.into_iter().try_for_each(|node| changes(node).map(drop))?;
        }
        result
    }
}

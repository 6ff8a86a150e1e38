//! Moves the changes that handlers made to a global into its userspace copy.

use rtap_ir::{Change, Global, Home};

use super::encoding::{decode_element, decode_key};
use super::{RecipeRunner, Table, map_failure};
use crate::abort::Abort;
use crate::sys::map::{Map, Update};

/// Empties a map that no handler is using, and the array of small keys beside it.
pub(super) fn drain(
    map: &Map,
    small_keys: Option<&Map>,
    table: &mut Table<'_>,
    recipes: &mut dyn RecipeRunner,
) -> Result<(), Abort> {
    let global = table.global();
    let Home::Changes { change, per_cpu, .. } = global.home else { return Ok(()) };
    let (additive, size) = (change != Change::Store, global.value_size() as usize);
    let mut absorb = |key: &[u8], values: &[u8]| {
        let mut element = decode_element(global, values, recipes)?;
        for value in values.chunks(size).skip(1).filter(|value| value.iter().any(|&b| b != 0)) {
            element.merge(decode_element(global, value, recipes)?, additive, global);
        }
        let fits = table.merge(decode_key(global, key, recipes)?, element, additive);
        if fits { Ok(()) } else { Err(full(global)) }
    };
    // One element's error must not cost the others their changes.
    let mut result = Ok(());
    let mut visit = |key: &[u8], values: &[u8]| {
        if let (Err(abort), Ok(())) = (absorb(key, values), &result) {
            result = Err(abort);
        }
    };
    if let Some(small_keys) = small_keys {
        drain_small_keys(small_keys, size, &mut visit)
            .map_err(|cause| map_failure(global, &cause))?;
    }
    let drained = if per_cpu && global.keys.is_empty() {
        let (key, mut values) = ([0; 4], vec![0; map.value_size()]);
        map.lookup(&key, &mut values).and_then(|_| {
            visit(&key, &values);
            values.fill(0);
            map.update(&key, &values, Update::Any)
        })
    } else {
        map.for_each(true, visit)
    };
    drained.map_err(|cause| map_failure(global, &cause))?;
    result
}

/// Visits the elements that are present as a hash map would hold them, with `size` bytes a CPU.
fn drain_small_keys(
    map: &Map,
    size: usize,
    visit: &mut impl FnMut(&[u8], &[u8]),
) -> std::io::Result<()> {
    let mut present = Vec::new();
    map.for_each(false, |index, values| {
        if values.iter().any(|&byte| byte != 0) {
            let payloads: Vec<u8> =
                values.chunks(size + 8).flat_map(|value| &value[..size]).copied().collect();
            visit(&[index, &[0; 4]].concat(), &payloads);
            present.push(index.to_vec());
        }
    })?;
    let zeros = vec![0; map.value_size()];
    present.iter().try_for_each(|index| map.update(index, &zeros, Update::Any))
}

fn full(global: &Global) -> Abort {
    let Global { name, capacity, .. } = global;
    let larger = u64::from(*capacity) * 4;
    let by_default = if global.sized { "" } else { ", or with -D MAXMAPENTRIES=SIZE" };
    let message = format!(
        "the array `{name}` is full at {capacity} elements; \
         declare it larger, as in `global {name}[{larger}]`{by_default}"
    );
    Abort::raised(message, global.span)
}

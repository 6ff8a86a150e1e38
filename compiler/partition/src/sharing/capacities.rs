//! Fits the arrays that live in maps to a memory budget.

use rtap_diagnostic::{Diagnostic, Errors};
use rtap_ir::{Draft, Home};

/// What the kernel spends on an element besides its key and value.
const ELEMENT_OVERHEAD: u64 = 64;
/// The memory that an array without a declared size may grow to. One that wraps is allocated whole
/// at the start, so it gets less.
const GROWING_BUDGET: u64 = 256 << 20;
const WRAPPING_BUDGET: u64 = 4 << 20;
const LEAST_CAPACITY: u64 = 4096;
/// The most memory that any array may ask for.
const MAX_MAP_MEMORY: u64 = 4 << 30;

/// The sizes of their elements must be known.
pub fn fit_capacities(Draft { module, .. }: &mut Draft) -> Result<(), Errors> {
    let chosen = module.limits.max_map_entries.is_some();
    let mut errors = Vec::new();
    for global in module
        .globals
        .iter_mut()
        .filter(|global| matches!(global.home, Home::Changes { .. } | Home::Shared { .. }))
    {
        let element = u64::from(global.key_size() + global.value_size()) + ELEMENT_OVERHEAD;
        if !global.sized && !chosen {
            let budget = if global.wraps { WRAPPING_BUDGET } else { GROWING_BUDGET };
            global.capacity =
                u64::from(global.capacity).min((budget / element).max(LEAST_CAPACITY)) as u32;
        }
        let memory = element * u64::from(global.capacity);
        if memory > MAX_MAP_MEMORY {
            errors.push(
                Diagnostic::error(format!(
                    "`{}` could take {} MB, past the limit on map memory of {} MB",
                    global.name,
                    memory >> 20,
                    MAX_MAP_MEMORY >> 20
                ))
                .at(global.span)
                .note(format!(
                    "each element takes {element} bytes, so at most {} fit",
                    MAX_MAP_MEMORY / element
                )),
            );
        }
    }
    rtap_diagnostic::refuse(errors)
}

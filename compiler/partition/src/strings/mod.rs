//! Splits the work on strings between the kernel and userspace. The kernel spells out only what a
//! handler inspects or uses as a key; the rest becomes recipes.

mod bounds;
mod captures;
mod deferral;
mod emptiness;
mod formats;
mod graph;
mod recipes;
mod spelling;

pub use bounds::infer_bounds;
pub(crate) use deferral::{Deferral, is_output};
use recipes::Recipes;
use rtap_diagnostic::{Errors, refuse};
use rtap_ir::{Draft, Function, Handler, Op, parallel};
use rtap_optimise::{Inliner, Side, Summaries, absorb_constants, simplify};

use crate::sharing::{BlockUses, Uses};

/// Inlines the pure calls whose results the kernel needs, and then those that these make. The names
/// of kernel addresses are among them.
pub fn inline_needed_calls(
    Draft { module, handlers, spellers, .. }: &mut Draft,
) -> Result<(), Errors> {
    let summaries = Summaries::of(module);
    let (uses, blocks) = (Uses::by_handlers(&*handlers, module), BlockUses::of(handlers, module));
    let mut handlers: Vec<&mut Handler> = handlers.iter_mut().filter(|it| it.in_kernel()).collect();
    let mut spelt_keys = Vec::new();
    loop {
        let functions: Vec<&Function> = handlers.iter().map(|handler| &handler.function).collect();
        let mut deferral = Deferral::of(&functions, module, &summaries);
        // To find an element, a handler needs the one way to write its key.
        spelt_keys.extend(module.globals.indices().filter(|&id| {
            uses[id].read.is_some()
                && (deferral.has_ambiguous_keys(id, module)
                    || (blocks[id].inserted && deferral.has_term_keys(id, module)))
        }));
        spelt_keys.iter().for_each(|&id| deferral.need_keys(id, module));
        let mut changed = false;
        for (index, Handler { function, kind, .. }) in handlers.iter_mut().enumerate() {
            if spelling::spell_needed(function, (&deferral, index), module, *spellers) {
                Inliner::new(module, &summaries).inline_calls(function, *kind, &|_| false)?;
                changed = true;
            }
        }
        if changed {
            continue;
        }
        let needs_a_call = |(index, handler): &(usize, &mut &mut Handler)| {
            let calls = handler.function.insts().filter(|inst| matches!(inst.op, Op::Call(_)));
            calls.flat_map(|inst| &inst.results).any(|&value| deferral.is_needed(*index, value))
        };
        let outcomes = parallel::map_with(
            handlers.iter_mut().enumerate().filter(needs_a_call),
            || Inliner::new(module, &summaries),
            |inliner, (index, Handler { function, kind, .. })| {
                inliner.inline_calls(function, *kind, &|value| deferral.is_needed(index, value))
            },
        );
        if outcomes.into_iter().collect::<Result<Vec<()>, _>>()?.is_empty() {
            return Ok(());
        }
    }
}

/// Moves output, and the strings that the kernel does not need, into recipes.
pub fn defer(Draft { module, units, .. }: &mut Draft) -> Result<(), Errors> {
    let functions: Vec<&Function> = units.iter().map(|unit| &unit.function).collect();
    let deferral = Deferral::of(&functions, module, &Summaries::of(module));
    refuse(deferral.check())?;
    let mut recipes = Recipes::new(module, &deferral);
    units.iter_mut().enumerate().for_each(|(index, unit)| recipes.extract(index, unit));
    parallel::map(units, |unit| simplify(&mut unit.function, module, Side::Kernel));
    Ok(())
}

/// Spells out with simpler operations the formats and the regular expressions' groups that are left.
pub fn expand(Draft { module, units, .. }: &mut Draft) -> Result<(), Errors> {
    for unit in &mut *units {
        absorb_constants(&mut unit.function, module);
        refuse(captures::expand_captures(&mut unit.function, module))?;
        formats::expand_formats(&mut unit.function, module);
    }
    parallel::map(units, |unit| simplify(&mut unit.function, module, Side::Kernel));
    Ok(())
}

//! Sorts handlers by the side that they run on, and makes blocks of those in userspace.

use rtap_diagnostic::{Diagnostic, Errors};
use rtap_ir::abi::{ProbeKind, SiteText};
use rtap_ir::{Draft, Event, Function, Handler, PerfEvent, Runs, Trigger, UserBlock};
use rtap_optimise::Summaries;

use crate::sites::name_sites;

/// A timer that asks about the current task runs in the kernel.
pub fn choose_sides(draft: &mut Draft) -> Result<(), Errors> {
    let summaries = Summaries::of(&draft.module);
    for Handler { function, kind, sites, .. } in std::mem::take(&mut draft.handlers) {
        let (mut in_userspace, mut in_kernel) = (Vec::new(), Vec::new());
        for (runs, names) in sites {
            match runs {
                Runs::Never => {}
                Runs::Kernel(_) => in_kernel.push((runs, names)),
                Runs::User { trigger: Trigger::Timer { period, jitter }, .. }
                    if summaries.within(&function).needs_task =>
                {
                    if !jitter.is_zero() {
                        let warning = Diagnostic::warning("`.randomize` has no effect here");
                        draft.warnings.push(warning.at(function.span).note("a timer that asks about the current task runs on a fixed clock in the kernel"));
                    }
                    in_kernel.push((Runs::Kernel(Event::Perf(PerfEvent::Timer { period })), names));
                }
                Runs::User { .. } => in_userspace.push((runs, names)),
            }
        }
        // A timer may be changed for its turn among the handlers, so it is kept apart.
        let (timers, others): (Vec<_>, _) =
            in_userspace.into_iter().partition(|(runs, _)| runs.is_timer());
        for sites in [others, timers].into_iter().filter(|sites| !sites.is_empty()) {
            draft.handlers.push(Handler::new(function.clone(), kind, sites));
        }
        if !in_kernel.is_empty() {
            let kind = if kind == ProbeKind::Userspace { ProbeKind::Perf } else { kind };
            draft.handlers.push(Handler::new(function, kind, in_kernel));
        }
    }
    Ok(())
}

/// Makes a block for each site of each handler in userspace, in the order in which they run.
pub fn make_blocks(draft: &mut Draft) -> Result<(), Errors> {
    let mut blocks = Vec::new();
    for handler in draft.take_handlers(false) {
        for (runs, names) in &handler.sites {
            let Runs::User { trigger, sequence } = runs.clone() else { continue };
            let name = names.texts[SiteText::Point as usize].to_string();
            let mut function = Function { name, ..handler.function.clone() };
            name_sites(&mut function, &[names], &mut draft.module);
            let function = draft.module.functions.push(function);
            blocks.push((sequence, UserBlock { trigger, function, turn: handler.turn }));
        }
    }
    blocks.sort_by_key(|&(sequence, _)| sequence);
    draft.blocks.extend(blocks.into_iter().map(|(_, block)| block));
    Ok(())
}

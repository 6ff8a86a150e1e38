//! Decides how a timer waits for the runs from before its instant.

use std::time::Duration;

use rtap_diagnostic::Errors;
use rtap_ir::builder::Builder;
use rtap_ir::{
    Draft, Event, Exchange, Handler, Home, Inst, Intrinsic, Module, Runs, Switching, Trigger, Turn,
};
use rtap_optimise::{Side, simplify};

use super::region::Region;
use crate::strings::is_output;

/// A grace period takes 10 to 30 ms, and more on a busy machine.
const SHORTEST_PATIENT_PERIOD: Duration = Duration::from_millis(250);

pub fn choose_switching(Draft { module, handlers, .. }: &mut Draft) -> Result<(), Errors> {
    let switching = handlers.iter().filter(|it| it.is_timer() && switches(it, module));
    let pauses = handlers.iter().any(|handler| handler.turn == Turn::Pausing);
    let periods = switching.flat_map(|it| &it.sites).filter_map(|(runs, _)| match runs {
        Runs::User { trigger: Trigger::Timer { period, .. }, .. } => Some(*period),
        Runs::User { trigger: Trigger::Exchange(Exchange::Read(_) | Exchange::Scrape), .. } => {
            Some(Duration::MAX)
        }
        // A pipe can bring many at once.
        Runs::User { trigger: Trigger::Exchange(_), .. } => Some(Duration::ZERO),
        _ => None,
    });
    let has_sides = module.globals.iter().any(|global| global.home.side_bit().is_some());
    module.switching = match periods.min() {
        Some(period) if pauses || period < SHORTEST_PATIENT_PERIOD => Switching::ByCounting,
        None if !has_sides => Switching::Never,
        _ => Switching::ByGracePeriod,
    };
    if module.switching == Switching::ByCounting {
        let probes = |it: &&mut Handler| it.events().any(|event| *event != Event::Instant);
        handlers.iter_mut().filter(probes).for_each(|handler| count_runs(handler, module));
    }
    Ok(())
}

/// Whether a timer uses what handlers write, or writes what they read.
fn switches(timer: &Handler, module: &Module) -> bool {
    module.insts_from(&timer.function).any(|inst| {
        match inst.op.global().map(|id| module[id].home) {
            Some(Home::Changes { .. } | Home::Logged | Home::Locked { .. }) => true,
            Some(Home::Published { .. }) => inst.op.writes(),
            Some(Home::User | Home::Run | Home::Stack | Home::Owned { .. }) | None => false,
        }
    })
}

fn count_runs(Handler { function, .. }: &mut Handler, module: &Module) {
    let goes_by_gate = |inst: &Inst| {
        is_output(inst) || inst.op.global().is_some_and(|id| module[id].home.side_bit().is_some())
    };
    let mark = |intrinsic| move |builder: &mut Builder<'_>| drop(builder.intrinsic(intrinsic, &[]));
    let region = Region::of(function, module, goes_by_gate);
    region.enclose(function, mark(Intrinsic::Enter), mark(Intrinsic::Leave));
    simplify(function, module, Side::Kernel);
}

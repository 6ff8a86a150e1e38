//! Decides how runs share the globals: where each one lives, and which runs take turns.

mod capacities;
mod clocks;
mod expectations;
mod homes;
mod keys;
mod locks;
mod region;
mod uses;

pub use capacities::fit_capacities;
pub use clocks::sample_context_for_timers;
pub use expectations::check_expectations_late;
pub use homes::place_globals;
pub use locks::take_locks;
use rtap_ir::{Effect, Inst, Intrinsic, Module, Op};

/// Whether it shows where its run came among the others.
fn shows_order(inst: &Inst) -> bool {
    crate::strings::is_output(inst) || inst.op == Op::Intrinsic(Intrinsic::Exit)
}

/// Whether anyone could tell that a run which did this was cut short.
fn is_effect(inst: &Inst, module: &Module) -> bool {
    match &inst.op {
        Op::Intrinsic(intrinsic) => intrinsic.signature().effect >= Effect::Output,
        op if op.writes() => op.global().is_some_and(|id| !module[id].relaxed),
        _ => crate::strings::is_output(inst),
    }
}

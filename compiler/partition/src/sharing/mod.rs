//! Makes globals mean the same wherever they live: a handler's run is atomic, and a timer sees and
//! changes them at one instant between runs.
//!
//! `homes` picks the cheapest home that keeps this. `instant` and `slice` make the kernel's part of
//! the timers that need one, `locks` and `switching` say who waits for whom, and `layout` finds the room.

mod clocks;
mod expectations;
mod homes;
mod instant;
mod keys;
mod layout;
mod locks;
mod region;
mod slice;
mod switching;
mod uses;

pub use clocks::sample_context_for_timers;
pub use expectations::check_expectations_late;
pub use homes::place_globals;
pub use layout::lay_out;
pub use locks::take_locks;
use rtap_ir::{Effect, Inst, Intrinsic, Module, Op};
pub use switching::choose_switching;
pub(crate) use uses::{BlockUses, Uses};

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

//! The passes between checked handlers and what the back end and the interpreter are given.

use rtap_diagnostic::{Diagnostic, Errors};
use rtap_ir::{Draft, Stage, verify};
use rtap_optimise as optimise;
use rtap_partition::{self as partition, sharing, strings};

pub struct Pass {
    pub name: &'static str,
    /// What holds of the IR once it has run. That is what the next pass may assume.
    pub leaves: Stage,
    run: fn(&mut Draft) -> Result<(), Errors>,
}

#[rustfmt::skip]
pub const PASSES: &[Pass] = &[
    Pass { name: "promote",      leaves: Stage::Promoted,    run: optimise::promote_variables },
    Pass { name: "simplify",     leaves: Stage::Promoted,    run: optimise::simplify_all },
    Pass { name: "sides",        leaves: Stage::Sided,       run: partition::choose_sides },
    Pass { name: "recursion",    leaves: Stage::Sided,       run: optimise::loop_recursion },
    Pass { name: "specialise",   leaves: Stage::Specialised, run: optimise::specialise_handlers },
    Pass { name: "clocks",       leaves: Stage::Specialised, run: sharing::sample_context_for_timers },
    Pass { name: "needed",       leaves: Stage::Specialised, run: strings::inline_needed_calls },
    Pass { name: "kernel-rules", leaves: Stage::Specialised, run: partition::check_kernel_handlers },
    Pass { name: "expectations", leaves: Stage::Specialised, run: sharing::check_expectations_late },
    Pass { name: "homes",        leaves: Stage::Specialised, run: sharing::place_globals },
    Pass { name: "locks",        leaves: Stage::Specialised, run: sharing::take_locks },
    Pass { name: "switching",    leaves: Stage::Specialised, run: sharing::choose_switching },
    Pass { name: "stand-ins",    leaves: Stage::Specialised, run: partition::move_to_stand_ins },
    Pass { name: "fuse",         leaves: Stage::Fused,       run: partition::fuse_handlers },
    Pass { name: "prefault",     leaves: Stage::Fused,       run: partition::add_prefaulting_units },
    Pass { name: "defer",        leaves: Stage::Deferred,    run: strings::defer },
    Pass { name: "alike",        leaves: Stage::Deferred,    run: partition::merge_alike_cases },
    Pass { name: "expand",       leaves: Stage::Expanded,    run: strings::expand },
    Pass { name: "blocks",       leaves: Stage::Expanded,    run: partition::make_blocks },
    Pass { name: "userspace",    leaves: Stage::Expanded,    run: optimise::finish_userspace },
    Pass { name: "user-rules",   leaves: Stage::Runnable,    run: partition::check_blocks },
    Pass { name: "bounds",       leaves: Stage::Bounded,     run: strings::infer_bounds },
    Pass { name: "layout",       leaves: Stage::Placed,      run: sharing::lay_out },
];

/// The least that the interpreter needs, for a script that has only userspace blocks.
#[rustfmt::skip]
pub const UNOPTIMISED: &[Pass] = &[
    Pass { name: "promote", leaves: Stage::Promoted, run: optimise::promote_variables },
    Pass { name: "sides",   leaves: Stage::Sided,    run: partition::choose_sides },
    Pass { name: "blocks",  leaves: Stage::Sided,    run: partition::make_blocks },
    Pass { name: "answer",  leaves: Stage::Sided,    run: optimise::answer_for_userspace },
];

impl Pass {
    /// A debug build verifies what the pass leaves.
    pub fn run(&self, draft: &mut Draft) -> Result<(), Errors> {
        (self.run)(draft)?;
        Ok(verify_after(self.name, draft, self.leaves)?)
    }
}

pub(crate) fn verify_after(pass: &str, draft: &Draft, stage: Stage) -> Result<(), Diagnostic> {
    if !cfg!(debug_assertions) {
        return Ok(());
    }
    verify(draft, stage).map_err(|fault| {
        Diagnostic::bug(format_args!("`{pass}` left faulty IR: {}", fault.message))
            .at(fault.span)
            .note(fault.listing)
    })
}

//! Loads, attaches and runs a compiled [`Program`], and interprets its userspace blocks.
//!
//! The runtime knows the IR and nothing else of the compiler. It hands the script's output to
//! [`Sink`]s, and says everything else through a [`Reporter`].

// From the bottom up: each module uses only those above it.
mod sys;

mod datum;

mod structures;

mod abort;

mod delivery;

mod machine;

mod stacks;

mod load;

mod attach;

mod globals;

mod interpreter;

mod session;

use std::io::Write;
use std::time::Duration;

use rtap_ir::{Intrinsic, Op, Program};

pub use attach::Feature;
pub use delivery::{FrameKind, Profile, Progress, Reporter, Scraper, Sink, TextSink};
pub use rtap_diagnostic::Diagnostic as Error;
pub use session::command_program;
pub use sys::clock::format_now;
pub use sys::signals::{UserSignal, catch as catch_signals, received as is_interrupted};

/// The most bytes that the ring can have.
pub const LARGEST_RING: u64 = 1 << 30;

/// How to run a program.
#[derive(Clone, Debug, Default)]
pub struct Options {
    /// `-c`: a command line to start and trace. The session ends when it does.
    pub command: Option<String>,
    /// `-x`: the process that `target()` names, by its pid in this namespace.
    pub target: Option<u32>,
    /// `-T`: how long to trace.
    pub timeout: Option<Duration>,
    /// `-s`: the bytes of the ring, which are rounded up to a power of two.
    pub ring_size: Option<u64>,
    /// `-v`: name each skipped site, and send notes to the reporter.
    pub verbose: bool,
}

/// What else a session can be told.
#[derive(Clone, Default)]
pub struct Extras {
    /// `--listen`: where requests for its metrics come from.
    pub scraper: Option<std::sync::Arc<Scraper>>,
    /// `-m`: what its folder is called.
    pub name: Option<String>,
}

/// How a session ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Outcome {
    /// By `exit()`, a signal, the timeout, the end of the command, or a reader that left.
    Finished,
    /// By an error in the script or a command that failed, which has been reported.
    Failed,
}

/// Runs a whole session. The output is buffered here, and flushed whenever the script is idle.
///
/// From now on the process catches SIGINT, SIGTERM and SIGHUP: the first ends the session, and a
/// second kills the process. SIGUSR1 and SIGUSR2 go to the sinks.
pub fn run_into(
    program: &Program,
    options: &Options,
    extras: &Extras,
    sinks: &mut [&mut dyn Sink],
    reporter: &mut dyn Reporter,
) -> Result<Outcome, Error> {
    // To a block, the current task is the process's first thread, and not the session's.
    let mut insts = program.module.functions.iter().flat_map(|function| function.insts());
    let asks = insts
        .any(|inst| matches!(inst.op, Op::Intrinsic(Intrinsic::CurrentTask | Intrinsic::AnyTask)));
    let task = asks.then(machine::current_task);
    delivery::deliver(sinks, reporter, |outbox| {
        session::run(program, (options, extras), task, outbox)
    })
}

/// As [`run_into`], with the output as text in one place.
pub fn run(
    program: &Program,
    options: &Options,
    output: &mut dyn Write,
    reporter: &mut dyn Reporter,
) -> Result<Outcome, Error> {
    run_into(program, options, &Extras::default(), &mut [&mut TextSink(output)], reporter)
}

/// Passes every handler through the kernel's verifier, and attaches and runs nothing.
pub fn dry_run(program: &Program, reporter: &mut dyn Reporter) -> Result<(), Error> {
    if program.object.programs.is_empty() {
        return Ok(());
    }
    let maps = load::Maps::create(program, Some(0))?;
    load::Handlers::load(program, &maps, attach::first_form, reporter).map(drop)
}

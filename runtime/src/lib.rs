//! Loads, attaches and runs a compiled [`Program`], and interprets its userspace blocks.
//!
//! The runtime knows the IR and nothing else of the compiler. It writes the script's output where
//! it is told to, and says everything else through a [`Reporter`].

mod background;
mod command;
mod datum;

mod features;
mod globals;
mod interpreter;
mod kallsyms;
mod kernel;
mod output;
mod report;
mod session;
mod stacks;
mod sys;
mod timers;

use std::io::Write;
use std::time::Duration;

use rtap_ir::Program;

pub use command::command_program;
pub use features::Feature;
pub use report::{Progress, Reporter};
pub use rtap_diagnostic::Diagnostic as Error;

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
/// second kills the process.
pub fn run(
    program: &Program,
    options: &Options,
    output: &mut dyn Write,
    reporter: &mut dyn Reporter,
) -> Result<Outcome, Error> {
    session::run(program, options, output, reporter)
}

/// Passes every handler through the kernel's verifier, and attaches and runs nothing.
pub fn dry_run(program: &Program, reporter: &mut dyn Reporter) -> Result<(), Error> {
    if program.object.programs.is_empty() {
        return Ok(());
    }
    let maps = kernel::Maps::create(program, Some(0))?;
    kernel::Handlers::load(program, &maps, reporter).map(drop)
}

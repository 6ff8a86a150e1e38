//! One run of a program, from starting the command to detaching the probes.

use std::io::{ErrorKind, Write};
use std::os::fd::BorrowedFd;
use std::time::{Duration, Instant};

use rtap_ir::abi::Loss;
use rtap_ir::{FunctionId, Program, Trigger};

use crate::background::Background;
use crate::command::HeldCommand;
use crate::globals::{Globals, Speller};
use crate::interpreter::{Abort, Host, Interpreter, Patience};
use crate::kernel::{Control, Handlers, Links, Maps, Pids, Ring, losses};
use crate::output::Output;
use crate::sys::{self, process, signals};
use crate::timers::{Tick, Timers};
use crate::{Error, Options, Outcome, Reporter};

/// Handlers wake the runtime only when the ring fills up, so it looks this often by itself.
const LOOK_INTERVAL: Duration = Duration::from_millis(20);
/// The pause between batches of records. Reading right behind the handlers would slow them down.
const BATCH_INTERVAL: Duration = Duration::from_millis(1);
/// A session that ends this soon after a loss needs only the final count.
const OVERFLOW_NOTICE: Duration = Duration::from_secs(5);

pub(crate) fn run(
    program: &Program,
    options: &Options,
    output: &mut dyn Write,
    reporter: &mut dyn Reporter,
) -> Result<Outcome, Error> {
    let signalled = signals::catch().map_err(|cause| Error::cannot("catch signals", &cause))?;
    let mut command = options.command.as_deref().map(HeldCommand::start).transpose()?;
    options.target.map(check_target).transpose()?;
    let target = command.as_ref().map(HeldCommand::pid).or(options.target);

    let traces = !program.object.programs.is_empty();
    let maps = traces.then(|| Maps::create(program, options.ring_size)).transpose()?;
    let pids = Pids::find(program, target)?;
    let mut ring = None;
    let mut attached = None;
    if let Some(maps) = &maps {
        ring = Ring::open(maps)?;
        maps.control.prepare(&program.module, pids, ring.as_ref().map_or(0, Ring::size))?;
        let mut handlers = Handlers::load(program, maps, reporter)?;
        let links = Links::attach(&mut handlers, options.verbose, reporter)?;
        attached = Some((handlers, links));
    }

    let mut host = Host::new(pids, &program.module.limits);
    (maps.as_ref().and_then(Maps::for_unwinding).transpose())
        .and_then(|unwind_maps| host.stacks.follow(program, unwind_maps, target))
        .map_err(|cause| Error::cannot("prepare for user backtraces", &cause))?;
    let mut interpreter = Interpreter::new(program, host, Output::new(output), reporter);
    let globals = Globals::new(&program.module, maps.as_ref(), &mut interpreter).map_err(
        |abort| match abort {
            Abort::Fatal(error) => *error,
            other => Error::bug(format!("cannot set the globals: {other:?}")),
        },
    )?;
    let mut session = Session {
        program,
        interpreter,
        globals,
        control: maps.as_ref().map(|maps| &maps.control),
        ring,
        background: Background::default(),
        errors: 0,
        fatal: None,
        overflow: Overflow::None,
    };

    let missed = || attached.as_ref().map(|(handlers, links)| losses::missed(handlers, links));
    let mut missed_since_live = 0;
    session.begin(options.timeout);
    if !session.is_over() {
        let missed_before = missed().unwrap_or(0);
        session.control.inspect(|control| control.open());
        if let Some((_, links)) = &attached {
            session.interpreter.reporter.live(links.sites());
        }
        command.iter_mut().for_each(HeldCommand::release);
        let ended = command.as_ref().map(HeldCommand::exited);
        session.pump(options.timeout, [signalled].into_iter().chain(ended).collect());
        session.control.inspect(|control| control.close());
        missed_since_live = missed().unwrap_or(0).saturating_sub(missed_before);
        session.drain();
    }
    let failure = command.as_mut().and_then(HeldCommand::failure);
    let failure = failure.filter(|_| !signals::received());
    command.iter_mut().for_each(HeldCommand::terminate);
    session.end();

    let result = session.conclude(missed_since_live, failure);
    reporter.finished();
    if let Some((_, links)) = attached {
        links.detach(reporter);
    }
    result
}

fn check_target(pid: u32) -> Result<(), Error> {
    process::watch(pid).map(drop).map_err(|cause| match cause.raw_os_error() {
        Some(libc::ESRCH | libc::EINVAL | libc::ENOENT) => {
            Error::error(format!("there is no process {pid}"))
                .note("-x takes the id of a running process, not that of one of its threads")
        }
        _ => Error::cannot(format_args!("watch process {pid}"), &cause),
    })
}

struct Session<'a> {
    program: &'a Program,
    interpreter: Interpreter<'a>,
    globals: Globals<'a>,
    control: Option<&'a Control>,
    ring: Option<Ring>,
    background: Background,
    /// The script's errors so far, apart from those that kernel handlers counted.
    errors: u64,
    fatal: Option<Error>,
    overflow: Overflow,
}

/// Whether the ring has ever been full.
#[derive(Clone, Copy)]
enum Overflow {
    None,
    Since(Instant),
    Announced,
}

impl Session<'_> {
    fn has_failed(&self) -> bool {
        self.has_failed_here() || self.control.is_some_and(Control::has_failed)
    }

    /// Whether no further `begin` or timer block should run.
    fn is_stopped(&self) -> bool {
        self.interpreter.host.exiting
            || self.fatal.is_some()
            || self.has_failed()
            || self.interpreter.output.failure().is_some()
    }

    fn is_over(&self) -> bool {
        self.is_stopped() || self.interpreter.patience.session_is_over(Instant::now())
    }

    /// Deals with how a block, a record or a drain ended.
    fn note(&mut self, result: Result<(), Abort>) {
        match result {
            Ok(()) => {}
            Err(Abort::Raised { .. }) if self.program.suppress_errors || self.has_failed_here() => {
                self.errors += 1;
            }
            Err(Abort::Raised { message, span }) => {
                self.errors += 1;
                self.report(message.bytes(), span);
            }
            Err(Abort::Interrupted) if self.interpreter.output.failure().is_some() => {}
            Err(Abort::Interrupted) => {
                self.interpreter.output.flush();
                self.interpreter.reporter.loss("interrupted a block that was still running");
                self.interpreter.host.exiting = true;
            }
            Err(Abort::Fatal(error)) => _ = self.fatal.get_or_insert(*error),
        }
    }

    fn report(&mut self, message: &[u8], span: rtap_ir::Span) {
        let (message, sources) =
            (String::from_utf8_lossy(message), self.program.sources.clone().into());
        let place = rtap_diagnostic::Sources::locate(&sources, span);
        let error = Error::error(format!("{} at {place}", message.trim_end_matches('\n'))).at(span);
        self.interpreter.output.flush();
        self.interpreter.reporter.script_error(&error, &sources);
    }

    fn run_block(&mut self, block: FunctionId) -> Result<(), Abort> {
        self.globals.refresh(&mut self.interpreter)?;
        self.interpreter.run(block, &mut self.globals)
    }

    fn blocks(&self, trigger: Trigger) -> Vec<FunctionId> {
        let blocks = self.program.blocks.iter().filter(|block| block.trigger == trigger);
        blocks.map(|block| block.function).collect()
    }

    fn begin(&mut self, timeout: Option<Duration>) {
        self.interpreter.patience.deadline = timeout.and_then(|t| Instant::now().checked_add(t));
        for block in self.blocks(Trigger::Begin) {
            if !self.is_stopped() {
                let result = self.run_block(block);
                self.note(result);
            }
        }
        self.interpreter.patience.deadline = None;
        self.globals.leave();
        self.interpreter.output.flush();
    }

    /// Prints records and runs timers until the session is over or one of `endings` is readable.
    fn pump(&mut self, timeout: Option<Duration>, endings: Vec<BorrowedFd<'_>>) {
        let start = Instant::now();
        let deadline = timeout.and_then(|timeout| start.checked_add(timeout));
        self.interpreter.patience.deadline = deadline;
        let mut timers = Timers::new(self.program, start);
        loop {
            self.start_commands();
            let now = Instant::now();
            let by = deadline.map_or(now, |deadline| deadline.min(now));
            if let Some(tick) = timers.due_by(by).filter(|_| self.is_live()) {
                self.run_tick(&tick);
                timers.done(&tick);
            }
            let read = self.read_records();
            self.interpreter.output.flush();
            let timed_out = deadline == Some(by) && timers.due_by(by).is_none();
            if !self.is_live() || timed_out {
                return;
            }

            self.watch_ring(now);
            self.control.inspect(|control| control.align_clocks());
            let ring = self.ring.as_ref().filter(|ring| read == 0 || ring.fills_quickly(read));
            let pause = if read > 0 && ring.is_none() { BATCH_INTERVAL } else { LOOK_INTERVAL };
            let now = Instant::now();
            let wake = timers.next().into_iter().chain(deadline).fold(now + pause, Instant::min);
            let fds: Vec<_> = endings.iter().copied().chain(ring.map(Ring::as_fd)).collect();
            if sys::poll(&fds, wake - now)[..endings.len()].contains(&true) {
                return;
            }
        }
    }

    fn is_live(&self) -> bool {
        !self.is_stopped() && self.control.is_none_or(Control::is_open)
    }

    fn run_tick(&mut self, tick: &Tick) {
        let result = self.globals.enter(&tick.footprint, &mut self.interpreter);
        self.note(result);
        self.read_records();
        for &block in &tick.blocks {
            if !self.is_stopped() {
                let result = self.run_block(block);
                self.note(result);
            }
        }
        if self.is_stopped() {
            self.control.inspect(|control| control.close());
        }
        self.globals.leave();
    }

    /// Runs the records that are in the ring now, and gives their size.
    fn read_records(&mut self) -> usize {
        let Some(mut ring) = self.ring.take() else { return 0 };
        let read = ring.read(|record| {
            // What follows an error must not be shown as if the script had gone on.
            let unwanted = self.has_failed_here() || self.interpreter.output.failure().is_some();
            if self.fatal.is_none() && !unwanted {
                let result = self.interpreter.run_record(record, &mut self.globals);
                if result.is_err() {
                    self.note(result);
                }
            }
        });
        self.ring = Some(ring);
        read
    }

    /// Whether userspace, and not a kernel handler, has met one error too many.
    fn has_failed_here(&self) -> bool {
        self.errors > self.program.module.limits.max_errors.into() && !self.program.suppress_errors
    }

    /// Tells a session that goes on that its output has gaps. The count comes at the end.
    fn watch_ring(&mut self, now: Instant) {
        match self.overflow {
            Overflow::None if self.control.is_some_and(|control| control.lost(Loss::Ring) > 0) => {
                self.overflow = Overflow::Since(now);
            }
            Overflow::Since(start) if now - start >= OVERFLOW_NOTICE => {
                self.overflow = Overflow::Announced;
                self.interpreter.reporter.loss("the ring has filled up, so the output has gaps");
            }
            _ => {}
        }
    }

    fn start_commands(&mut self) {
        for line in std::mem::take(&mut self.interpreter.host.commands) {
            self.interpreter.output.flush();
            self.background.add(&line);
        }
        self.background.advance(self.interpreter.reporter);
    }

    /// Takes in all that handlers did before the gate closed.
    fn drain(&mut self) {
        let Some(control) = self.control else { return };
        self.note(control.await_handlers().map_err(Abort::from));
        self.interpreter.patience = Patience::for_ending();
        self.read_records();
        if control.has_failed() && !self.has_failed_here() {
            match self.interpreter.spell(&control.error_term()) {
                Err(Abort::Raised { message, span }) => self.report(message.bytes(), span),
                Err(abort) => self.note(Err(abort)),
                Ok(_) => self.note(Err(Error::bug("a handler failed without a cause").into())),
            }
        }
        let result = self.globals.settle(&mut self.interpreter);
        self.note(result);
    }

    fn end(&mut self) {
        self.interpreter.patience = Patience::for_ending();
        for block in self.blocks(Trigger::End) {
            if self.fatal.is_none() && !self.has_failed() {
                let result = self.run_block(block);
                self.note(result);
            }
        }
        for block in self.blocks(Trigger::Error) {
            if self.fatal.is_none() && self.has_failed() {
                match self.run_block(block) {
                    Err(Abort::Raised { message, span }) => self.report(message.bytes(), span),
                    result => self.note(result),
                }
            }
        }
        self.interpreter.output.flush();
        self.start_commands();
        self.background.finish(self.interpreter.reporter);
    }

    /// Reports what was lost, and says how the session went.
    fn conclude(self, missed: u64, command_failure: Option<String>) -> Result<Outcome, Error> {
        let failed = self.has_failed();
        let Interpreter { output, reporter, host, .. } = self.interpreter;
        let reader_left = output.failure().is_some_and(|it| it.kind() == ErrorKind::BrokenPipe);
        if reader_left && self.fatal.is_none() {
            return Ok(if failed { Outcome::Failed } else { Outcome::Finished });
        }
        host.stacks.shortcomings().for_each(|shortcoming| reporter.loss(shortcoming));
        let failed = failed || command_failure.is_some();
        command_failure.inspect(|failure| reporter.error(failure));
        let unreported = if self.program.suppress_errors { self.errors } else { 0 };
        losses::report(self.control, missed, unreported, reporter);
        match (self.fatal, output.failure()) {
            (Some(error), _) => Err(error),
            (None, Some(cause)) => Err(Error::cannot("write the output", cause)),
            (None, None) => Ok(if failed { Outcome::Failed } else { Outcome::Finished }),
        }
    }
}

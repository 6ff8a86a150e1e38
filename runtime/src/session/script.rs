//! The script's half in userspace: runs its blocks and records, and keeps count of its errors.

use std::io::ErrorKind;
use std::time::{Duration, Instant};

use rtap_diagnostic::Sources;
use rtap_ir::{FunctionId, Program, Span, Trigger, abi};

use super::losses;
use super::order::Order;
use crate::abort::Abort;
use crate::delivery::Outbox;
use crate::globals::{Entry, Footprint, Globals, RecipeRunner};
use crate::interpreter::{Host, Interpreter, Watchdog};
use crate::load::{Control, RingEnd};
use crate::{Error, Outcome, Reporter};

pub(super) struct Script<'a> {
    program: &'a Program,
    interpreter: Interpreter<'a>,
    globals: Globals<'a>,
    control: Option<&'a Control>,
    order: Option<Order>,
    /// The script's errors so far, apart from those that kernel handlers counted.
    errors: u64,
    /// Userspace, and not a kernel handler, has met one error too many.
    has_failed_here: bool,
    fatal: Option<Error>,
    /// Gives what the kernel has skipped while tracing.
    pub missed: Box<dyn Fn() -> losses::Missed + 'a>,
}

impl<'a> Script<'a> {
    pub fn new(
        program: &'a Program,
        globals: Globals<'a>,
        control: Option<&'a Control>,
        host: Host<'a>,
        outbox: Outbox,
    ) -> Script<'a> {
        let interpreter = Interpreter::new(program, host, outbox);
        Script {
            program,
            interpreter,
            globals,
            control,
            order: None,
            errors: 0,
            has_failed_here: false,
            fatal: None,
            missed: Box::new(losses::Missed::new),
        }
    }

    pub fn looks_at_threads(&self) -> bool {
        self.program.module.uses(rtap_ir::Intrinsic::WaitingStack)
    }

    pub fn outbox(&mut self) -> &mut Outbox {
        &mut self.interpreter.outbox
    }

    pub fn into_outbox(self) -> Outbox {
        self.interpreter.outbox
    }

    /// Has each timer's output follow the records that came before it.
    pub fn keep_order_with(&mut self, ring: RingEnd) {
        self.order = Some(Order::new(ring));
    }

    pub fn set_deadline(&mut self, deadline: Option<Instant>) {
        self.interpreter.watchdog.deadline = deadline;
    }

    pub fn follow_clock(&self) {
        self.control.inspect(|control| control.align_clocks());
    }

    pub fn has_lost_events(&self) -> bool {
        self.control.is_some_and(|control| control.read(abi::LOST_EVENTS) > 0)
    }

    fn has_failed(&self) -> bool {
        self.has_failed_here || self.control.is_some_and(Control::has_failed)
    }

    /// Whether no further `begin` or timer block should run.
    fn is_stopped(&self) -> bool {
        self.interpreter.host.exiting
            || self.fatal.is_some()
            || self.has_failed()
            || self.outbox_failed()
    }

    /// Whether tracing should not start.
    pub fn is_over(&self) -> bool {
        self.is_stopped() || self.interpreter.watchdog.session_is_over(Instant::now())
    }

    /// Whether the script wants tracing to go on.
    pub fn is_live(&self) -> bool {
        !self.is_stopped() && !self.control.is_some_and(Control::was_closed_by_handler)
    }

    /// Deals with how a block, a record or a drain ended.
    fn note(&mut self, result: Result<(), Abort>) {
        match result {
            Ok(()) => return,
            Err(Abort::Raised { .. }) if self.program.suppress_errors || self.has_failed_here => {
                self.errors += 1
            }
            Err(Abort::Raised { message, span }) => {
                let earlier = self.control.map_or(self.errors, Control::count_error);
                self.has_failed_here = earlier >= self.program.module.limits.max_errors.into();
                self.errors += 1;
                self.report(message.bytes(), span);
            }
            Err(Abort::Left) => {}
            Err(Abort::Interrupted) if self.outbox_failed() => {}
            Err(Abort::Interrupted) => {
                self.outbox().loss("interrupted a block that was still running");
                self.interpreter.host.exiting = true;
            }
            Err(Abort::Fatal(error)) => _ = self.fatal.get_or_insert(*error),
        }
        self.control.filter(|_| self.is_stopped()).inspect(|control| control.close());
    }

    fn report(&mut self, message: &[u8], span: Span) {
        let (message, sources) =
            (String::from_utf8_lossy(message), Sources::from(self.program.sources.clone()));
        let message = format!("{} at {}", message.trim_end_matches('\n'), sources.locate(span));
        self.outbox().script_error(&Error::error(message).at(span), &sources);
    }

    fn run_block(&mut self, block: FunctionId) -> Result<(), Abort> {
        self.globals.refresh();
        self.interpreter.run(block, &mut self.globals)
    }

    /// Runs each block in turn, as long as the script is `willing`.
    fn run_blocks(&mut self, blocks: &[FunctionId], willing: fn(&Self) -> bool) {
        for &block in blocks {
            if willing(self) {
                let result = self.run_block(block);
                self.note(result);
            }
        }
    }

    fn blocks(&self, trigger: Trigger) -> Vec<FunctionId> {
        let blocks = self.program.blocks.iter().filter(|block| block.trigger == trigger);
        blocks.map(|block| block.function).collect()
    }

    pub fn begin(&mut self, timeout: Option<Duration>) {
        self.set_deadline(timeout.and_then(|timeout| Instant::now().checked_add(timeout)));
        self.run_blocks(&self.blocks(Trigger::Begin), |script| !script.is_stopped());
        self.set_deadline(None);
        let handed_over = self.globals.hand_over();
        self.note(handed_over.map_err(Abort::from));
        // The command may write to the same place.
        self.outbox().await_delivery();
    }

    /// Runs blocks on one view of the globals if they can share it, so nothing slips in between one that
    /// prints and one that clears. Says whether all had their turn.
    pub fn tick_together<'f>(
        &mut self,
        all: impl Iterator<Item = (Option<FunctionId>, &'f Footprint)>,
    ) -> bool {
        let (mut blocks, mut footprint, mut have_run) = (Vec::new(), Footprint::default(), true);
        for (block, own) in all {
            if !footprint.goes_with(own) {
                have_run &=
                    self.tick(&std::mem::take(&mut blocks), &std::mem::take(&mut footprint));
            }
            blocks.extend(block);
            footprint.extend(own);
        }
        self.tick(&blocks, &footprint) && have_run
    }

    /// What the blocks print, and the losses so far, as metrics. `None` if a part would be missing.
    pub fn scrape<'f>(
        &mut self,
        blocks: impl Iterator<Item = (Option<FunctionId>, &'f Footprint)>,
    ) -> Option<Vec<u8>> {
        let errors = self.errors;
        self.interpreter.printer.scraped = Some(Vec::new());
        let is_whole = self.is_live() && self.tick_together(blocks) && self.errors == errors;
        let may_be_cut = self.interpreter.watchdog.session_is_over(Instant::now());
        let mut answer =
            self.interpreter.printer.scraped.take().filter(|_| is_whole && !may_be_cut)?;
        answer.extend(answer.last().is_some_and(|&last| last != b'\n').then_some(b'\n'));
        answer.extend(losses::as_metrics(&self.losses()).into_bytes());
        Some(answer)
    }

    fn losses(&self) -> Vec<losses::Lost> {
        let unreported = if self.program.suppress_errors { self.errors } else { 0 };
        losses::count(self.program, self.control, &(self.missed)(), unreported)
    }

    fn tick(&mut self, blocks: &[FunctionId], footprint: &Footprint) -> bool {
        let entry = match self.globals.enter(footprint) {
            Ok(Entry::Missed) => return false,
            Ok(entry) => entry,
            Err(error) => {
                self.note(Err(error.into()));
                return false;
            }
        };
        let cut = self.order.as_ref().map(Order::next_cut);
        self.outbox().speak_after(cut);
        if let Entry::Now { ended } = entry {
            self.mark_instant(ended);
        }
        let result = self.globals.catch_up(footprint, &mut self.interpreter);
        self.note(result);
        self.run_blocks(blocks, |script| !script.is_stopped());
        match self.globals.leave(footprint) {
            Ok(ended) if entry == Entry::Later => self.mark_instant(ended),
            left => self.note(left.map(drop).map_err(Abort::from)),
        }
        self.outbox().speak_after(None);
        self.fatal.is_none()
    }

    /// Runs a block with this `$value`, and gives what that has become.
    pub fn exchange(&mut self, block: FunctionId, footprint: &Footprint, text: Vec<u8>) -> Vec<u8> {
        self.interpreter.host.exchanged = text;
        if self.is_live() {
            self.tick(&[block], footprint);
        }
        std::mem::take(&mut self.interpreter.host.exchanged)
    }

    pub fn name(&self) -> &str {
        &self.interpreter.host.name
    }

    /// Notes where an instant came among the records, and takes in the epoch that it has ended.
    fn mark_instant(&mut self, ended: Option<usize>) {
        self.order.iter_mut().for_each(|order| order.cut(ended));
        let result = ended.map_or(Ok(()), |it| self.globals.take_epoch(it, &mut self.interpreter));
        self.note(result);
    }

    /// Applies the next update of a logged global, and says whether there was one.
    pub fn take_update(&mut self) -> bool {
        self.globals.take_update(&mut self.interpreter).map(|result| self.note(result)).is_some()
    }

    /// The ring has been read so far.
    pub fn reach(&mut self, position: u64) {
        while let Some((cut, records)) = self.order.as_mut().and_then(|order| order.pass(position))
        {
            self.outbox().reach(cut);
            records.iter().for_each(|record| self.run_record(record));
        }
    }

    /// Runs the next record of the ring, unless a timer's output comes first.
    pub fn take_record(&mut self, record: &[u8]) {
        if !self.order.as_mut().is_some_and(|order| order.postpones(record)) {
            self.run_record(record);
        }
    }

    fn run_record(&mut self, record: &[u8]) {
        // What follows an error must not be shown as if the script had gone on.
        let unwanted =
            self.outbox_failed() || (self.has_failed_here && !self.interpreter.outbox.is_holding());
        if self.fatal.is_none() && !unwanted {
            let result = self.interpreter.run_record(record, &mut self.globals);
            self.note(result);
        }
    }

    fn outbox_failed(&self) -> bool {
        self.interpreter.outbox.failure().is_some()
    }

    /// Returns once every handler that passed the gate has finished.
    pub fn await_handlers(&mut self) {
        self.interpreter.watchdog = Watchdog::for_ending();
        let waited = self.control.map_or(Ok(()), Control::await_handlers);
        self.note(waited.map_err(Abort::from));
    }

    /// Takes in the error and the changes that handlers left.
    pub fn take_last_changes(&mut self) {
        let Some(control) = self.control else { return };
        if control.has_failed() && !self.has_failed_here {
            match self.interpreter.spell(&control.error_term()) {
                Err(Abort::Raised { message, span }) => self.report(message.bytes(), span),
                Err(abort) => self.note(Err(abort)),
                Ok(_) => self.note(Err(Error::bug("a handler failed without a cause").into())),
            }
        }
        let mut last = Footprint::default();
        let blocks = self
            .program
            .blocks
            .iter()
            .filter(|it| matches!(it.trigger, Trigger::End | Trigger::Error));
        blocks.for_each(|block| last.extend(&Footprint::of(block, &self.program.module)));
        let result = self.globals.take_last_changes(&last, &mut self.interpreter);
        self.note(result);
    }

    pub fn end(&mut self) {
        self.interpreter.host.close();
        self.interpreter.watchdog = Watchdog::for_ending();
        self.run_blocks(&self.blocks(Trigger::End), |script| {
            script.fatal.is_none() && !script.has_failed()
        });
        for block in self.blocks(Trigger::Error) {
            if self.fatal.is_none() && self.has_failed() {
                match self.run_block(block) {
                    Err(Abort::Raised { message, span }) => self.report(message.bytes(), span),
                    result => self.note(result),
                }
            }
        }
        self.outbox().await_commands();
        self.outbox().await_delivery();
    }

    /// Reports what was lost, and says how the session went.
    pub fn conclude(&mut self, command_failure: Option<String>) -> Result<Outcome, Error> {
        let outcome = |failed| Ok(if failed { Outcome::Failed } else { Outcome::Finished });
        let (failed, losses) = (self.has_failed(), self.losses());
        let Interpreter { outbox, host, .. } = &mut self.interpreter;
        let reader_left = outbox.failure().is_some_and(|it| it.kind() == ErrorKind::BrokenPipe);
        if reader_left && self.fatal.is_none() {
            return outcome(failed);
        }
        host.stacks.shortcomings().into_iter().for_each(|shortcoming| outbox.loss(shortcoming));
        outbox.describe(host.stacks.take_profile());
        command_failure.as_ref().inspect(|failure| outbox.error(failure));
        for lost in losses.iter().filter(|it| it.count > 0) {
            outbox.counted_loss(lost.kind, lost.count, &lost.message);
        }
        match (self.fatal.take(), outbox.failure()) {
            (Some(error), _) => Err(error),
            (None, Some(cause)) => Err(Error::cannot("write the output", cause)),
            (None, None) => outcome(failed || command_failure.is_some()),
        }
    }
}

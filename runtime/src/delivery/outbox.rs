//! The session's end of the delivery: gathers output into large pieces, and keeps it in order with
//! the records that are still in the ring.

use std::collections::VecDeque;
use std::io;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, mpsc};

use rtap_diagnostic::{Diagnostic, Sources};

use super::{Message, Progress, Reporter, Status};

const PIECE: usize = 64 << 10;
/// With this much on its way, records are better left in the ring, whose losses are counted.
const CONGESTED: usize = 1 << 20;
/// With this much, even a block waits for the reader.
const FULL: usize = 32 << 20;

pub(crate) struct Outbox {
    sender: mpsc::Sender<Message>,
    status: Arc<Status>,
    buffer: Vec<u8>,
    /// What blocks have said ahead of the records before them, each with the number of the place
    /// among the records where it goes.
    held: VecDeque<(u64, Message)>,
    held_bytes: usize,
    /// The place of what is said now, if that has not been reached.
    behind: Option<u64>,
    /// The last place that has been.
    position: u64,
}

impl Outbox {
    pub(super) fn new(sender: mpsc::Sender<Message>, status: Arc<Status>) -> Outbox {
        let (buffer, held) = Default::default();
        Outbox { sender, status, buffer, held, held_bytes: 0, behind: None, position: 0 }
    }

    pub fn append(&mut self, render: impl FnOnce(&mut Vec<u8>)) {
        render(&mut self.buffer);
        if self.buffer.len() >= PIECE {
            self.flush();
        }
    }

    pub fn flush(&mut self) {
        if self.buffer.is_empty() {
            return;
        }
        let text = self.buffer.clone();
        self.buffer.clear();
        self.held_bytes += if self.behind.is_some() { text.len() } else { 0 };
        self.route(Message::Output(text));
        // Order is worth less than memory without a bound.
        if self.held_bytes > FULL {
            self.release(u64::MAX);
        }
        if self.status.backlog.load(SeqCst) > FULL {
            self.await_receipt();
        }
    }

    /// Returns once all that is not held has been delivered.
    pub fn await_delivery(&mut self) {
        self.flush();
        self.await_receipt();
    }

    fn await_receipt(&self) {
        let (sender, receipt) = mpsc::channel();
        self.send(Message::Receipt(sender));
        _ = receipt.recv();
    }

    pub fn is_congested(&self) -> bool {
        self.status.backlog.load(SeqCst) > CONGESTED
    }

    /// Whether something that a block said still waits for earlier records.
    pub fn is_holding(&self) -> bool {
        !self.held.is_empty()
    }

    pub fn failure(&self) -> Option<&io::Error> {
        self.status.failure.get()
    }

    /// What is said from now on goes at this place among the records; with `None`, after those that
    /// have been read.
    pub fn speak_after(&mut self, position: Option<u64>) {
        self.flush();
        self.behind = position.filter(|&position| position > self.position);
    }

    /// The records have been read up to this place.
    pub fn reach(&mut self, position: u64) {
        self.position = position;
        if self.held.front().is_some_and(|&(after, _)| after <= position) {
            self.flush();
            self.release(position);
        }
    }

    fn release(&mut self, position: u64) {
        while let Some((_, message)) = self.held.pop_front_if(|(after, _)| *after <= position) {
            if let Message::Output(text) = &message {
                self.held_bytes -= text.len();
            }
            self.send(message);
        }
    }

    /// Has a shell run `line`, once the output before it is out.
    pub fn start_command(&mut self, line: &[u8]) {
        self.post(Message::Command(line.into()));
    }

    pub fn switch_file(&mut self) {
        self.post(Message::SwitchFile);
    }

    pub fn signalled(&mut self, signal: super::UserSignal) {
        self.post(Message::Signal(signal));
    }

    pub fn describe(&mut self, profile: super::Profile) {
        self.post(Message::Describe(profile));
    }

    pub fn await_commands(&mut self) {
        self.post(Message::AwaitCommands);
    }

    fn report(&mut self, report: impl FnOnce(&mut dyn Reporter) + Send + 'static) {
        self.post(Message::Report(Box::new(report)));
    }

    fn report_text(&mut self, text: &str, report: fn(&mut dyn Reporter, &str)) {
        let text = text.to_owned();
        self.report(move |reporter| report(reporter, &text));
    }

    fn post(&mut self, message: Message) {
        self.flush();
        self.route(message);
    }

    fn route(&mut self, message: Message) {
        match self.behind {
            Some(position) => self.held.push_back((position, message)),
            None => self.send(message),
        }
    }

    fn send(&self, message: Message) {
        if let Message::Output(text) = &message {
            self.status.backlog.fetch_add(text.len(), SeqCst);
        }
        // It fails only if the delivery has panicked.
        _ = self.sender.send(message);
    }
}

impl Reporter for Outbox {
    fn error(&mut self, message: &str) {
        self.report_text(message, |reporter, text| reporter.error(text));
    }

    fn script_error(&mut self, error: &Diagnostic, sources: &Sources) {
        let (error, sources) = (error.clone(), sources.clone());
        self.report(move |reporter| reporter.script_error(&error, &sources));
    }

    fn warning(&mut self, message: &str) {
        self.report_text(message, |reporter, text| reporter.warning(text));
    }

    fn loss(&mut self, message: &str) {
        self.report_text(message, |reporter, text| reporter.loss(text));
    }

    fn counted_loss(&mut self, kind: &'static str, count: u64, message: &str) {
        let message = message.to_owned();
        self.report(move |reporter| reporter.counted_loss(kind, count, &message));
    }

    fn script_warning(&mut self, text: &[u8]) {
        // It counts as output, so that a flood of warnings is held back as one of prints is.
        let (text, status) = (text.to_vec(), Arc::clone(&self.status));
        let weight = if self.behind.is_none() { text.len() + size_of::<Message>() } else { 0 };
        status.backlog.fetch_add(weight, SeqCst);
        self.report(move |reporter| {
            reporter.script_warning(&text);
            status.backlog.fetch_sub(weight, SeqCst);
        });
        if self.status.backlog.load(SeqCst) > FULL {
            self.await_receipt();
        }
    }

    fn note(&mut self, message: &str) {
        self.report_text(message, |reporter, text| reporter.note(text));
    }

    fn status(&mut self, message: &str) {
        self.report_text(message, |reporter, text| reporter.status(text));
    }

    fn delay(&mut self, message: &str) {
        self.report_text(message, |reporter, text| reporter.delay(text));
    }

    fn progress(&mut self, progress: Progress) {
        self.report(move |reporter| reporter.progress(progress));
    }

    fn live(&mut self, sites: usize) {
        self.report(move |reporter| reporter.live(sites));
    }

    fn finished(&mut self) {
        self.post(Message::Finish);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_block_speaks_after_the_records_before_it() {
        let (sender, messages) = mpsc::channel();
        let mut outbox = Outbox::new(sender, Arc::default());
        outbox.speak_after(Some(32));
        outbox.append(|out| out.extend(b"tick "));
        outbox.speak_after(None);
        for (position, text) in [(16, "one "), (32, "two "), (48, "three")] {
            outbox.append(|out| out.extend(text.bytes()));
            outbox.reach(position);
        }
        outbox.flush();
        let text = |message| if let Message::Output(text) = message { text } else { Vec::new() };
        assert_eq!(messages.try_iter().flat_map(text).collect::<Vec<u8>>(), b"one two tick three");
    }
}

//! `-F`: keeps the newest output in memory, until a signal or the end asks for it.

use std::collections::VecDeque;
use std::io;

use rtap_diagnostic::Diagnostic;
use rtap_runtime::{Sink, UserSignal};

use super::lines::WholeLines;
use crate::console::Console;

pub struct Recorder {
    sink: Box<dyn Sink + Send>,
    console: Console,
    room: usize,
    newest: VecDeque<u8>,
    unfinished: WholeLines,
    /// The lines that have made room since the last writing.
    forgotten: u64,
    is_over: bool,
}

impl Recorder {
    pub fn new(sink: Box<dyn Sink + Send>, room: usize, console: Console) -> Recorder {
        let (newest, unfinished) = Default::default();
        Recorder { sink, console, room, newest, unfinished, forgotten: 0, is_over: false }
    }

    fn write_out(&mut self) -> io::Result<()> {
        if let count @ 1.. = std::mem::take(&mut self.forgotten) {
            self.console.remark(&format!(
                "{count} older lines had left the recorder (-s MB gives it more room)"
            ));
        }
        self.sink.write(std::mem::take(&mut self.newest).make_contiguous())
    }
}

impl Sink for Recorder {
    fn write(&mut self, text: &[u8]) -> io::Result<()> {
        if self.is_over {
            return self.sink.write(text);
        }
        self.newest.extend(self.unfinished.take(text));
        if let Some(last_surplus) = self.newest.len().checked_sub(self.room + 1) {
            let rest = self.newest.range(last_surplus..).position(|&byte| byte == b'\n');
            let end = rest.map_or(self.newest.len(), |rest| last_surplus + rest + 1);
            self.forgotten += self.newest.drain(..end).filter(|&byte| byte == b'\n').count() as u64;
        }
        Ok(())
    }

    fn switch_file(&mut self) -> io::Result<()> {
        self.write_out().and_then(|()| self.sink.switch_file())
    }

    fn signalled(&mut self, signal: UserSignal) -> io::Result<()> {
        self.write_out().and_then(|()| self.sink.signalled(signal))
    }

    fn finish(&mut self) -> Result<(), Diagnostic> {
        self.is_over = true;
        self.newest.extend(self.unfinished.rest());
        match self.write_out() {
            Err(cause) if cause.kind() != io::ErrorKind::BrokenPipe => {
                Err(Diagnostic::cannot("write the output", &cause))
            }
            _ => self.sink.finish(),
        }
    }
}

//! The commands of `system()`, which run alongside the script.

use std::collections::VecDeque;
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::process::{Child, Command};
use std::time::{Duration, Instant};

use rtap_diagnostic::describe;

use crate::Reporter;

pub(crate) const SHELL: &str = "/bin/sh";
/// Further commands wait, so that a busy handler is no fork bomb.
const MOST_RUNNING: usize = 64;
const MOST_WAITING: usize = 10_000;
/// How long the end of the session waits for a command, before it leaves it running.
const LAST_WAIT: Duration = Duration::from_secs(3);

#[derive(Default)]
pub(crate) struct Commands {
    running: Vec<Child>,
    waiting: VecDeque<Vec<u8>>,
    dropped: usize,
}

impl Commands {
    pub fn is_idle(&self) -> bool {
        self.running.is_empty() && self.waiting.is_empty()
    }

    pub fn add(&mut self, line: Vec<u8>) {
        match self.waiting.len() {
            MOST_WAITING.. => self.dropped += 1,
            _ => self.waiting.push_back(line),
        }
    }

    /// Starts those that there is room for, and says whether there were any.
    pub fn advance(&mut self, reporter: &mut dyn Reporter) -> bool {
        self.running.retain_mut(|child| matches!(child.try_wait(), Ok(None)));
        let count = self.waiting.len().min(MOST_RUNNING - self.running.len());
        for line in self.waiting.drain(..count) {
            match Command::new(SHELL).arg("-c").arg(OsStr::from_bytes(&line)).spawn() {
                Ok(child) => self.running.push(child),
                Err(cause) => {
                    reporter.loss(&format!("system() cannot start a shell: {}", describe(&cause)));
                }
            }
        }
        count > 0
    }

    pub fn finish(&mut self, reporter: &mut dyn Reporter) {
        let mut deadline = Instant::now() + LAST_WAIT;
        while !self.is_idle() && Instant::now() < deadline {
            if self.advance(reporter) {
                deadline = Instant::now() + LAST_WAIT;
            }
            std::thread::sleep(Duration::from_millis(1));
        }
        if let count @ 1.. = self.dropped + self.waiting.drain(..).len() {
            reporter.loss(&format!("dropped {count} commands of system(): too many were running"));
        }
    }
}

//! An rtap that a test talks to while it runs.

use std::io::{BufRead, BufReader, Read};
use std::os::unix::process::CommandExt;
use std::process::{Child, ChildStderr, Command, Stdio};
use std::time::{Duration, Instant};

use rustix::process::{Pid, Signal, kill_process, kill_process_group};

use crate::Run;

pub struct Running {
    pub child: Child,
    messages: BufReader<ChildStderr>,
}

impl Running {
    pub fn start(command: &mut Command) -> Running {
        command.args(["-T", "100"]).process_group(0);
        let mut child = command
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped())
            .spawn()
            .unwrap();
        Running { messages: BufReader::new(child.stderr.take().unwrap()), child }
    }

    /// The next line of stderr.
    pub fn message(&mut self) -> String {
        (&mut self.messages).lines().next().unwrap().unwrap()
    }

    pub fn signal(&self, signal: Signal) {
        kill_process(Pid::from_child(&self.child), signal).unwrap();
    }

    /// Does what Ctrl-C does.
    pub fn interrupt(mut self) -> Run {
        kill_process_group(Pid::from_child(&self.child), Signal::INT).unwrap();
        let (output, mut stderr) = (self.child.wait_with_output().unwrap(), String::new());
        self.messages.read_to_string(&mut stderr).unwrap();
        Run { status: output.status.code(), stdout: output.stdout, stderr }
    }
}

#[track_caller]
pub fn wait_until(holds: impl Fn() -> bool) {
    let start = Instant::now();
    while !holds() {
        assert!(start.elapsed() < Duration::from_secs(60));
        std::thread::sleep(Duration::from_millis(5));
    }
}

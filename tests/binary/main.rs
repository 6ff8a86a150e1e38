//! Tests of the `rtap` binary that need no privilege: they load nothing into the kernel.

mod as_stap;
mod bad_input;
mod command_line;
mod exchanges;
mod flamegraph;
mod json;
mod language;
mod long_runs;
mod metrics;
mod probes;
mod remote;
mod running;

use std::ffi::OsStr;
use std::io::Write;
use std::process::{Command, Stdio};

const RTAP: &str = env!("CARGO_BIN_EXE_rtap");

#[derive(Debug)]
struct Run {
    status: Option<i32>,
    stdout: Vec<u8>,
    stderr: String,
}

fn run(command: &mut Command, stdin: &[u8]) -> Run {
    let mut child = command
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .stderr(Stdio::piped())
        .spawn()
        .unwrap();
    // rtap may refuse the text before it has read it all.
    let _ = child.stdin.take().unwrap().write_all(stdin);
    let output = child.wait_with_output().unwrap();
    let stderr = String::from_utf8_lossy(&output.stderr).into_owned();
    Run { status: output.status.code(), stdout: output.stdout, stderr }
}

fn rtap<S: AsRef<OsStr>>(arguments: impl IntoIterator<Item = S>) -> Run {
    run(Command::new(RTAP).args(arguments), b"")
}

impl Run {
    /// The output of a run that must succeed and say nothing else.
    #[track_caller]
    fn text(&self) -> &str {
        assert_eq!((self.status, &*self.stderr), (Some(0), ""));
        str::from_utf8(&self.stdout).unwrap()
    }

    #[track_caller]
    fn fails_with(&self, reason: &str) {
        let refused = self.status == Some(1)
            && self.stderr.contains(reason)
            && !self.stderr.contains("panicked");
        assert!(
            refused && self.stderr.len() < 20_000,
            "wanted {reason:?}, got {:?}: {:.2000}",
            self.status,
            self.stderr
        );
    }
}

//! The `-c` command: held just after its exec until tracing is live, and never left behind.

use std::ffi::{OsStr, OsString};
use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::path::{Path, PathBuf};
use std::process::{Child, Command};
use std::time::Duration;

use rustix::process::Signal;

use crate::Error;
use crate::delivery::SHELL;
use crate::sys::{self, process};

/// How long a command has to act on SIGTERM before it is killed.
const GRACE: Duration = Duration::from_secs(1);

/// The program that a `-c` command line runs: the shell if the line needs one.
pub fn command_program(line: &str) -> Result<PathBuf, Error> {
    find_program(&words(line)?[0])
}

/// The arguments to execute: at least one.
fn words(line: &str) -> Result<Vec<OsString>, Error> {
    let assigns = |word: &OsStr| {
        let word = word.to_string_lossy();
        word.split_once('=').is_some_and(|(name, _)| !name.contains('/'))
    };
    match process::expand_words(line) {
        Some(words) if words.is_empty() => Err(Error::error("the command after -c is empty")),
        Some(words) if !assigns(&words[0]) => Ok(words),
        _ => Ok([SHELL, "-c", line].map(OsString::from).into()),
    }
}

fn find_program(name: &OsStr) -> Result<PathBuf, Error> {
    let shown = name.display();
    if name.as_encoded_bytes().contains(&b'/') {
        return match Path::new(name).metadata() {
            Ok(_) => Ok(name.into()),
            Err(cause) => Err(Error::cannot(format_args!("run `{shown}`"), &cause)),
        };
    }
    let executable = |path: &PathBuf| {
        path.metadata().is_ok_and(|file| file.is_file() && file.permissions().mode() & 0o111 != 0)
    };
    let folders = std::env::var_os("PATH").unwrap_or_else(|| "/usr/bin:/bin".into());
    let found = std::env::split_paths(&folders).map(|folder| folder.join(name)).find(executable);
    found.ok_or_else(|| {
        Error::error(format!("cannot run `{shown}`: command not found"))
            .note("give its path, or for a shell builtin write -c 'sh -c \"...\"'")
    })
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum State {
    Traced,
    /// Stopped before its exec, where ptrace is not to be had.
    Stopped,
    Released,
}

pub(crate) struct HeldCommand {
    child: Child,
    exited: OwnedFd,
    state: State,
}

impl HeldCommand {
    pub fn start(line: &str) -> Result<HeldCommand, Error> {
        let words = words(line)?;
        let program = find_program(&words[0])?;
        Self::spawn(&program, &words)
            .map_err(|cause| Error::cannot(format_args!("run `{}`", words[0].display()), &cause))
    }

    fn spawn(program: &Path, words: &[OsString]) -> io::Result<HeldCommand> {
        let mut command = Command::new(program);
        command.arg0(&words[0]).args(&words[1..]);
        process::tie_to_parent(&mut command);
        process::stop_after_exec(&mut command);
        let (child, state) = match command.spawn() {
            Err(cause) if cause.kind() == io::ErrorKind::Unsupported => {
                let mut command = Command::new(SHELL);
                command.args(["-c", "kill -STOP $$; exec \"$0\" \"$@\""]);
                process::tie_to_parent(command.arg(program).args(&words[1..]));
                (command.spawn()?, State::Stopped)
            }
            child => (child?, State::Traced),
        };
        let held = HeldCommand { exited: process::watch(child.id())?, child, state };
        process::await_stop(&held.child)?;
        Ok(held)
    }

    pub fn pid(&self) -> u32 {
        self.child.id()
    }

    /// Readable once the command has ended.
    pub fn exited(&self) -> BorrowedFd<'_> {
        self.exited.as_fd()
    }

    pub fn release(&mut self) {
        match std::mem::replace(&mut self.state, State::Released) {
            // It fails only if the command has been killed, which `exited` shows.
            State::Traced => drop(process::detach(&self.child)),
            State::Stopped => process::signal(self.pid(), Signal::CONT),
            State::Released => {}
        }
    }

    /// What went wrong, if the command has ended badly.
    pub fn failure(&mut self) -> Option<String> {
        if self.state != State::Released {
            return None;
        }
        let status = self.child.try_wait().ok()??;
        match (status.code(), status.signal()) {
            (Some(code @ 1..), _) => Some(format!("the command exited with status {code}")),
            (_, Some(signal)) => Some(format!("the command was killed by signal {signal}")),
            _ => None,
        }
    }

    /// Asks the command to end, if it still runs, and with it the likes of a shell's pipeline.
    pub fn terminate(&mut self) {
        if self.state == State::Released && matches!(self.child.try_wait(), Ok(None)) {
            family(self.pid()).into_iter().for_each(|pid| process::signal(pid, Signal::TERM));
        }
    }
}

/// A process and its descendants, parents first.
fn family(root: u32) -> Vec<u32> {
    // The /proc of an outer pid namespace lists several ids, and would name other processes.
    let status = std::fs::read_to_string("/proc/self/status").unwrap_or_default();
    let own_ids = status.lines().find_map(|line| line.strip_prefix("NSpid:"));
    let (mut family, mut next) = (vec![root], 0);
    while own_ids.is_some_and(|ids| ids.split_whitespace().count() == 1) && next < family.len() {
        let threads = std::fs::read_dir(format!("/proc/{}/task", family[next]));
        for thread in threads.into_iter().flatten().flatten() {
            let children = std::fs::read_to_string(thread.path().join("children"));
            let children = children.unwrap_or_default();
            family.extend(children.split_whitespace().filter_map(|pid| pid.parse::<u32>().ok()));
        }
        next += 1;
    }
    family
}

impl Drop for HeldCommand {
    fn drop(&mut self) {
        if self.state == State::Released {
            sys::poll(&[self.exited()], GRACE);
        }
        // Both fail only if it is gone already.
        _ = self.child.kill();
        _ = self.child.wait();
    }
}

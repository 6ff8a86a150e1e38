//! The `-c` command: held just after its exec until tracing is live, and never left behind.

use std::fs::File;
use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::fs::FileExt;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{Child, Command};
use std::time::Duration;

use rtap_images::{Elf, Mapping};
use rtap_ir::Program;
use rustix::process::Signal;

use super::command_line::CommandLine;
use super::targets::family;

use crate::Error;
use crate::delivery::SHELL;
use crate::sys::{self, process};

/// How long a command has to act on SIGTERM before it is killed.
const GRACE: Duration = Duration::from_secs(1);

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
        let line = CommandLine::parse(line)?;
        Self::spawn(&line).map_err(|cause| {
            Error::cannot(format_args!("run `{}`", line.words[0].display()), &cause)
        })
    }

    fn spawn(CommandLine { program, words, successor }: &CommandLine) -> io::Result<HeldCommand> {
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
        if state == State::Traced && successor.is_some() {
            process::run_to_next_exec(&held.child)?;
        }
        Ok(held)
    }

    /// Raises those that the kernel has raised in the wrong mapping, as it does if their page has two.
    /// It lowers the right ones, once the dynamic linker has protected the other mapping.
    pub fn raise_semaphores(&self, program: &Program) {
        let raise = |address: &rtap_ir::UserAddress| {
            let elf = Elf::open(&address.path)
                .ok()
                .filter(|elf| elf.is_mapped_twice(address.semaphore))?;
            let mappings = Mapping::of_process(self.pid());
            let code =
                mappings.iter().find(|it| it.files().iter().any(|path| **path == *address.path))?;
            let place = code.displacement(&elf)?.wrapping_add(elf.address_at(address.semaphore)?);
            let memory =
                File::options().write(true).open(format!("/proc/{}/mem", self.pid())).ok()?;
            memory.write_all_at(&1u16.to_ne_bytes(), place).ok()
        };
        program.object.user_addresses().filter(|it| it.semaphore != 0).for_each(|it| _ = raise(it));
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

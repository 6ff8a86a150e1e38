//! Running other programs, with errors that name them.

use std::ffi::OsStr;
use std::process::{Child, Command, Stdio};

use anyhow::{Context, Result, ensure};

pub trait Run {
    /// Starts the command.
    fn start(&mut self) -> Result<Running>;
    /// Runs the command to a successful end.
    fn run(&mut self) -> Result<()>;
    /// Runs the command to a successful end and returns its stdout. Its stderr shows only in the error.
    fn read(&mut self) -> Result<String>;
}

impl Run for Command {
    fn start(&mut self) -> Result<Running> {
        self.spawn().map(Running).with_context(|| format!("cannot start {:?}", self.get_program()))
    }

    fn run(&mut self) -> Result<()> {
        let status = self.start()?.0.wait()?;
        ensure!(status.success(), "{self:?} ended with {status}");
        Ok(())
    }

    fn read(&mut self) -> Result<String> {
        let output = self.stdin(Stdio::null()).output();
        let output = output.with_context(|| format!("cannot start {:?}", self.get_program()))?;
        let stderr = String::from_utf8_lossy(&output.stderr);
        ensure!(output.status.success(), "{self:?} ended with {}\n{stderr}", output.status);
        Ok(String::from_utf8_lossy(&output.stdout).into_owned())
    }
}

/// A child process that is killed when this is dropped.
pub struct Running(pub Child);

impl Running {
    pub fn has_ended(&mut self) -> Result<bool> {
        Ok(self.0.try_wait()?.is_some())
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

/// A program that the kernel kills when the thread that started it ends. That covers a signal to this
/// process, after which no [`Running`] is dropped.
pub fn tethered(program: impl AsRef<OsStr>) -> Command {
    let mut command = Command::new("setpriv");
    command.args(["--pdeathsig", "KILL"]).arg(program);
    command
}

/// A shell script that stops at its first failure.
pub fn bash(script: &str) -> Command {
    let mut command = Command::new("bash");
    command.args(["-eu", "-o", "pipefail", "-c", script]);
    command
}

/// `word`, quoted for a shell.
pub fn quote(word: impl AsRef<OsStr>) -> String {
    shell_words::quote(&word.as_ref().to_string_lossy()).into_owned()
}

#[cfg(test)]
mod tests {
    use std::io::Read;
    use std::os::unix::process::ExitStatusExt;

    use super::*;

    #[test]
    fn a_tethered_program_ends_with_its_starter() {
        let starter = std::thread::spawn(|| {
            let mut shell = tethered("sh");
            shell.args(["-c", "echo; exec sleep 60"]).stdout(Stdio::piped());
            let mut running = shell.start().unwrap();
            running.0.stdout.as_mut().unwrap().read_exact(&mut [0]).unwrap();
            running
        });
        assert_eq!(starter.join().unwrap().0.wait().unwrap().signal(), Some(9));
    }
}

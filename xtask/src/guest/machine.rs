//! A machine that stays up, and runs shell scripts one after another as they are handed to it.

use std::path::Path;
use std::process::Command;
use std::time::{Duration, Instant};
use std::{fs, thread};

use anyhow::Result;
use tempfile::TempDir;

use super::cpus::Apart;
use super::{Boot, Guest, Job, Kernel, POLL};
use crate::process::{Run, Running, quote};

/// Time for booting, beyond which a machine that has not enforced a step's own limit has hung.
const GRACE: Duration = Duration::from_secs(180);

/// One script. It runs in a fresh folder and its own mount namespace, and its processes end with it.
pub struct Step<'a> {
    pub name: &'a str,
    /// Run by `bash -eu -o pipefail`. What it leaves in the folder `$1` comes back to `folder`, with
    /// its own output as `setup`.
    pub script: &'a str,
    /// A folder to copy for it to start in. The warnings that it leaves in files there come back as
    /// `warnings`.
    pub files: Option<&'a Path>,
    /// Whether it needs the guest's two CPUs to run at the same instant.
    pub parallel: bool,
    pub seconds: u64,
    pub folder: &'a Path,
}

pub struct Ending {
    pub status: i32,
    pub time: Duration,
}

/// The machine stopped or hung before a step ended.
pub struct Death {
    pub console: String,
}

pub struct Machine {
    link: Link,
    inbox: TempDir,
    steps: usize,
}

enum Link {
    Guest(Guest),
    Remote(Running),
}

impl Machine {
    /// Boots a guest, or reaches a running machine with the program `via`. The folders of all steps
    /// must be in `shared`.
    pub fn start(boot: &Boot, rtap: &Path, shared: &Path, via: Option<&Path>) -> Result<Machine> {
        let inbox = tempfile::Builder::new().prefix("inbox").tempdir_in(shared)?;
        let script = inbox.path().join("steps.sh");
        let (programs, folder) = (quote(rtap.with_file_name("")), quote(inbox.path()));
        let steps = include_str!("steps.sh");
        fs::write(&script, format!("PATH={programs}:$PATH inbox={folder}\n{steps}"))?;
        let command = format!("bash {}", quote(script));
        let link = match via {
            Some(program) => Link::Remote(
                Command::new(program).arg(boot.platform.to_string()).arg(command).start()?,
            ),
            None => {
                let (writable, boot_arguments) = (Some(shared), boot.arguments.as_str());
                let job = Job { writable, boot_arguments, ..Job::new(&command, rtap) };
                Link::Guest(Guest::boot(&Kernel::get(boot.platform)?, &job)?)
            }
        };
        Ok(Machine { link, inbox, steps: 0 })
    }

    pub fn run(&mut self, step: &Step) -> Result<Result<Ending, Death>> {
        fs::create_dir_all(step.folder)?;
        fs::write(step.folder.join("run.sh"), step.script)?;
        let files = step.files.map(quote).unwrap_or_default();
        self.send(&format!("run {} {} {files}", quote(step.folder), step.seconds))?;
        let deadline = Instant::now() + Duration::from_secs(step.seconds) + GRACE;
        let mut apart = None;
        loop {
            let stopped = match &mut self.link {
                Link::Guest(guest) => !matches!(guest.poll(), Ok(None)),
                Link::Remote(program) => program.has_ended()?,
            };
            if let Some(ending) = ending(step.folder) {
                return Ok(Ok(ending));
            }
            if stopped || Instant::now() > deadline {
                let console = match &self.link {
                    Link::Guest(guest) => guest.console(),
                    Link::Remote(_) => String::new(),
                };
                return Ok(Err(Death { console }));
            }
            if let Link::Guest(guest) = &self.link
                && step.parallel
                && apart.is_none()
                && !self.is_booting()
            {
                apart = Some(Apart::hold(guest.qemu.0.id())?);
            }
            thread::sleep(POLL);
        }
    }

    /// Whether it is a guest that has not come as far as its first step.
    pub fn is_booting(&self) -> bool {
        matches!(self.link, Link::Guest(_)) && !self.inbox.path().join("up").exists()
    }

    fn send(&mut self, line: &str) -> Result<()> {
        self.steps += 1;
        // Renamed, so that the machine never reads half of it.
        let draft = self.inbox.path().join("draft");
        fs::write(&draft, line)?;
        Ok(fs::rename(draft, self.inbox.path().join(self.steps.to_string()))?)
    }

    /// Lets the program that reaches a remote machine end by itself. A guest is simply switched off.
    pub fn release(mut self) -> Result<()> {
        self.send("exit 0")?;
        if let Link::Remote(program) = &mut self.link {
            program.0.wait()?;
        }
        Ok(())
    }
}

fn ending(folder: &Path) -> Option<Ending> {
    let line = fs::read_to_string(folder.join("result")).ok()?;
    let (status, microseconds) = line.strip_suffix('\n')?.split_once(' ')?;
    let time = Duration::from_micros(microseconds.parse().ok()?);
    Some(Ending { status: status.parse().ok()?, time })
}

//! `--remote`: runs the command line on other hosts, side by side, and gathers what they say.

mod host;
mod protocol;
mod serve;

use std::ffi::OsString;
use std::fs;
use std::io::{self, IsTerminal};
use std::path::Path;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, mpsc};
use std::time::Duration;

use rtap_diagnostic::Diagnostic;
use rtap_runtime::{Sink, UserSignal};
use sha2::{Digest, Sha256};

use self::host::{Event, Fleet, Host};
use self::protocol::Request;
pub use self::serve::{Commission, accept};
use crate::cli::{self, Cli, OutputFormat};
use crate::console::Console;
use crate::sinks::lines::{WholeLines, lines};
use crate::{Failure, files, sinks};

const SIGNAL_INTERVAL: Duration = Duration::from_millis(20);
/// With so many pieces of output waiting, the hosts have to wait too.
const MOST_EVENTS: usize = 64;

pub fn host(text: &str) -> Result<String, &'static str> {
    let is_foreign = ["libvirt:", "unix:", "direct:"].iter().any(|scheme| text.starts_with(scheme));
    let is_plain = !text.is_empty()
        && !text.starts_with('-')
        && !text.contains(|it: char| it.is_whitespace() || it.is_control());
    (is_plain && !is_foreign)
        .then(|| text.to_owned())
        .ok_or("expected what ssh takes: HOST, USER@HOST or ssh://USER@HOST:PORT")
}

pub fn run(cli: &Cli, console: &Console) -> Result<(), Failure> {
    let program = fs::read("/proc/self/exe")
        .map_err(|cause| Diagnostic::cannot("read rtap's own file", &cause))?;
    let (checksum, request) = (hex::encode(Sha256::digest(&program)), request(cli)?);
    let fleet =
        Arc::new(Fleet { program, checksum, is_unwanted: false.into(), answered: 0.into() });
    let mut gathered = Gathered {
        cli,
        output: sinks::output(cli, console)?,
        profiles: sinks::profiles(cli, OutputFormat::Text)?,
        printed: cli.hosts.iter().map(|_| WholeLines::default()).collect(),
        failure: None,
    };
    rtap_runtime::catch_signals().map_err(|cause| Diagnostic::cannot("catch signals", &cause))?;
    let (sender, events) = mpsc::sync_channel(MOST_EVENTS);
    for host in (0..).zip(cli.hosts.iter().cloned()) {
        let host = Host {
            fleet: fleet.clone(),
            request: Request { host, ..request.clone() }.into(),
            events: sender.clone(),
        };
        std::thread::Builder::new()
            .spawn(|| host.run())
            .map_err(|cause| Diagnostic::cannot("start a thread", &cause))?;
    }
    let (mut running, mut has_failed) = (cli.hosts.len(), false);
    while running > 0 {
        match events.recv_timeout(SIGNAL_INTERVAL) {
            Ok((nth, Event::Output(text))) => gathered.take(nth, &text),
            Ok((nth, Event::Message(line))) => console.relay(&cli.hosts[nth], &line),
            Ok((_, Event::Profile(profile))) => {
                gathered.profiles.iter_mut().for_each(|it| it.describe(&profile))
            }
            Ok((nth, Event::Ended(outcome))) => {
                (running, has_failed) = (running - 1, has_failed || outcome.is_err());
                outcome.unwrap_or_else(|error| console.insist_about(&cli.hosts[nth], &error));
            }
            Err(_) => {}
        }
        UserSignal::take_all()
            .for_each(|signal| gathered.attempt(|output| output.signalled(signal)));
        fleet.is_unwanted.fetch_or(gathered.is_unwanted(), SeqCst);
    }
    gathered.finish()?;
    sinks::announce_profiles(cli, console);
    if has_failed { Err(Failure::Reported) } else { Ok(()) }
}

/// All but its host. The script and the tapsets are this machine's.
fn request(cli: &Cli) -> Result<Request, Diagnostic> {
    let read = |path: &Path| {
        files::read_script(path)
            .map_err(|cause| Diagnostic::cannot(format!("read {}", path.display()), &cause))
    };
    let tapsets = |folder: &Path| -> Result<Vec<(OsString, _)>, Diagnostic> {
        let folder = folder
            .canonicalize()
            .map_err(|cause| Diagnostic::cannot(format!("read {}", folder.display()), &cause))?;
        rtap_passes::tapsets_in(&folder)
            .map(|path| Ok((path.strip_prefix(&folder).unwrap_or(&path).into(), read(&path)?)))
            .collect()
    };
    Ok(Request {
        arguments: cli::arguments(),
        script: cli.script_file().map(read).transpose()?,
        tapsets: cli.include_dirs.iter().map(|folder| tapsets(folder)).collect::<Result<_, _>>()?,
        host: Default::default(),
        is_watched: io::stderr().is_terminal(),
    })
}

/// Where the hosts' output goes.
struct Gathered<'a> {
    cli: &'a Cli,
    output: Box<dyn Sink + Send>,
    profiles: Vec<Box<dyn Sink + Send>>,
    /// What each host has printed of a line, which a profile must not mix with another's.
    printed: Vec<WholeLines>,
    failure: Option<io::Error>,
}

impl Gathered<'_> {
    fn take(&mut self, nth: usize, text: &[u8]) {
        let is_json = self.cli.format == OutputFormat::Json;
        if !self.profiles.is_empty() {
            let printed = if is_json { &sinks::printed_in(text) } else { text };
            let whole = self.printed[nth].take(printed);
            self.profiles.iter_mut().for_each(|profile| _ = profile.write(&whole));
        }
        let (mut shown, host) = (Vec::new(), serde_json::Value::from(&*self.cli.hosts[nth]));
        for line in lines(text) {
            match line.trim_ascii_end().strip_suffix(b"}").filter(|_| is_json) {
                Some(fields) => {
                    shown.extend([fields, format!(",\"host\":{host}}}\n").as_bytes()].concat())
                }
                None if self.cli.remote_prefix => {
                    shown.extend([format!("{nth}: ").as_bytes(), line].concat())
                }
                None => shown.extend(line),
            }
        }
        shown.extend(
            (self.cli.hosts.len() > 1 && shown.last().is_some_and(|&last| last != b'\n'))
                .then_some(b'\n'),
        );
        self.attempt(|output| output.write(&shown));
    }

    fn attempt(&mut self, action: impl FnOnce(&mut dyn Sink) -> io::Result<()>) {
        if self.failure.is_none() {
            self.failure = action(&mut *self.output).err();
        }
    }

    /// A reader that has left matters only if no profile is wanted.
    fn is_unwanted(&self) -> bool {
        self.failure
            .as_ref()
            .is_some_and(|it| it.kind() != io::ErrorKind::BrokenPipe || self.profiles.is_empty())
    }

    fn finish(mut self) -> Result<(), Diagnostic> {
        let rests: Vec<u8> = self.printed.iter_mut().flat_map(|it| it.take(b"\n")).collect();
        self.profiles.iter_mut().for_each(|profile| _ = profile.write(&rests));
        let finished = self
            .profiles
            .iter_mut()
            .chain([&mut self.output])
            .map(|it| it.finish())
            .fold(Ok(()), Result::and);
        match self.failure {
            Some(cause) if cause.kind() != io::ErrorKind::BrokenPipe => {
                Err(Diagnostic::cannot("write the output", &cause))
            }
            _ => finished,
        }
    }
}

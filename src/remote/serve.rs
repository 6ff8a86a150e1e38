//! The far end of `--remote`: takes its flags from the connection, and ends with it.

use std::fs::{self, File};
use std::io::{self, BufRead, BufReader, Read};
use std::os::fd::AsFd;
use std::sync::{Arc, mpsc};
use std::thread;
use std::time::Duration;

use clap::Parser;
use rtap_runtime::{Profile, Sink};
use rustix::process::{Signal, getpid, kill_process};

use super::protocol::{self, Request};
use crate::cli::Cli;

/// How long a session may take to end once its connection is lost.
const LAST_WORDS: Duration = Duration::from_secs(10);

/// What this process has been asked to do for another.
#[derive(Debug)]
pub struct Commission {
    pub request: Request,
    /// Tells the other what the folded stacks are, if it draws them.
    pub relay: Option<ProfileRelay>,
    _tapsets: Option<tempfile::TempDir>,
}

/// The flags that were typed there, less those that are carried out there.
pub fn accept(checksum: &str) -> io::Result<Cli> {
    let mut connection = BufReader::new(File::from(io::stdin().as_fd().try_clone_to_owned()?));
    rustix::stdio::dup2_stdin(File::open("/dev/null")?)?;
    io::Write::write_all(
        &mut io::stdout(),
        format!("\n{checksum} {}\n", protocol::READY).as_bytes(),
    )?;
    let mut line = Vec::new();
    connection.read_until(b'\n', &mut line)?;
    let request: Request = serde_json::from_slice(&line)?;
    watch(connection)?;

    let mut cli = Cli::try_parse_from(&request.arguments).map_err(io::Error::other)?;
    let folder = (!request.tapsets.is_empty()).then(tempfile::tempdir).transpose()?;
    for (nth, (place, files)) in cli.include_dirs.iter_mut().zip(&request.tapsets).enumerate() {
        *place = folder.iter().map(|it| it.path().join(nth.to_string())).collect();
        fs::create_dir(&place)?;
        for (path, text) in files.iter().map(|(path, text)| (place.join(path), text)) {
            path.parent().map(fs::create_dir_all).transpose()?;
            fs::write(path, text)?;
        }
    }
    let relay = cli.wants_profile().then(|| ProfileRelay(checksum.into()));
    (cli.hosts, cli.output, cli.rotation, cli.flight_recorder, cli.flamegraph, cli.pprof) =
        Default::default();
    cli.commission = Some(Commission { request, relay, _tapsets: folder });
    Ok(cli)
}

fn watch(connection: BufReader<File>) -> io::Result<()> {
    let (sender, bytes) = mpsc::channel();
    thread::Builder::new().spawn(move || {
        connection.bytes().map_while(Result::ok).try_for_each(|byte| sender.send(byte))
    })?;
    let obey = move || {
        let mut is_ending = false;
        // A second signal would kill the process.
        let mut end = || {
            (!std::mem::replace(&mut is_ending, true)).then(|| kill_process(getpid(), Signal::TERM))
        };
        while let Ok(byte) = bytes.recv_timeout(protocol::PATIENCE) {
            (byte == protocol::INTERRUPT).then(&mut end);
        }
        end();
        thread::sleep(LAST_WORDS);
        kill_process(getpid(), Signal::KILL)
    };
    thread::Builder::new().spawn(obey).map(drop)
}

#[derive(Clone, Debug)]
pub struct ProfileRelay(Arc<str>);

impl Sink for ProfileRelay {
    fn write(&mut self, _: &[u8]) -> io::Result<()> {
        Err(io::ErrorKind::BrokenPipe.into())
    }

    fn describe(&mut self, profile: &Profile) {
        let line = format!("\n{} {} {}\n", self.0, protocol::PROFILE, serde_json::json!(profile));
        _ = io::Write::write_all(&mut io::stderr(), line.as_bytes());
    }
}

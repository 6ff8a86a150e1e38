//! One connection of `--remote`, from starting ssh to its end.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::process::{Child, ChildStderr, ChildStdin, ChildStdout, Command, Stdio};
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::sync::mpsc::{self, SyncSender};
use std::thread;
use std::time::{Duration, Instant};

use rtap_diagnostic::Diagnostic;
use rtap_runtime::Profile;

use super::protocol::{self, Request};
use crate::sinks::lines::{LONGEST_LINE, WholeLines};

const LOOK_INTERVAL: Duration = Duration::from_millis(20);
/// sshd turns away some connections if over ten are logging in, and many hosts may lie behind one.
const MOST_LOGINS: usize = 8;
/// A host that does not answer holds up the later ones for no longer.
const LOGIN_TURN: Duration = Duration::from_secs(3);
/// The status of ssh itself, and of a command that a signal has ended.
const SSH_FAILED: i32 = 255;

/// What all connections share.
pub struct Fleet {
    pub program: Vec<u8>,
    pub checksum: String,
    /// The output has nowhere to go.
    pub is_unwanted: AtomicBool,
    /// The hosts that have answered or failed.
    pub answered: AtomicUsize,
}

impl Fleet {
    fn is_stopping(&self) -> bool {
        self.is_unwanted.load(SeqCst) || rtap_runtime::is_interrupted()
    }
}

pub enum Event {
    /// Whole lines, or the last of all.
    Output(Vec<u8>),
    Message(Vec<u8>),
    Profile(Profile),
    Ended(Result<(), Diagnostic>),
}

#[derive(Clone)]
pub struct Host {
    pub fleet: Arc<Fleet>,
    pub request: Arc<Request>,
    pub events: SyncSender<(usize, Event)>,
}

impl Host {
    pub fn run(self) {
        let outcome = self.connect();
        self.tell(Event::Ended(outcome));
    }

    fn tell(&self, event: Event) {
        _ = self.events.send((self.request.host.0 as usize, event));
    }

    fn connect(&self) -> Result<(), Diagnostic> {
        let (Fleet { answered, .. }, (index, name)) = (&*self.fleet, &self.request.host);
        let turn = Instant::now() + LOGIN_TURN * (index / MOST_LOGINS as u32);
        while *index as usize >= answered.load(SeqCst) + MOST_LOGINS
            && Instant::now() < turn
            && !self.fleet.is_stopping()
        {
            thread::sleep(LOOK_INTERVAL);
        }
        // Ctrl-C reaches ssh too, which must outlive it. It stays in the terminal's group, to ask for passwords.
        let mut ssh = Command::new("/bin/sh");
        ssh.args(["-c", r#"trap '' INT TERM HUP USR1 USR2; exec ssh "$@""#, "rtap", "-T"]);
        ssh.args(["-o", "ConnectTimeout=15", "-o", "ServerAliveInterval=10", "--", name]);
        ssh.arg(protocol::bootstrap(&self.fleet.checksum, self.fleet.program.len()));
        ssh.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
        let cannot = |cause| Diagnostic::cannot("run ssh", &cause);
        let mut ssh = ssh.spawn().map_err(cannot)?;
        self.converse(&mut ssh).map_err(cannot)?
    }

    fn converse(&self, ssh: &mut Child) -> io::Result<Result<(), Diagnostic>> {
        let pipes = ssh.stdin.take().zip(ssh.stdout.take()).zip(ssh.stderr.take());
        let ((stdin, stdout), stderr) = pipes.ok_or(io::ErrorKind::BrokenPipe)?;
        let ((ready, readiness), (done, messages_end)) = (mpsc::channel(), mpsc::channel::<()>());
        let [for_messages, for_output] = [self.clone(), self.clone()];
        thread::Builder::new().spawn(move || (for_messages.pass_messages(stderr), drop(done)))?;
        let output =
            thread::Builder::new().spawn(move || for_output.pass_output(stdin, stdout, &ready))?;

        let (mut control, mut beaten, mut is_told) = (None::<ChildStdin>, Instant::now(), false);
        let status = loop {
            if let Some(status) = ssh.try_wait()? {
                break status;
            }
            control = control.or_else(|| readiness.try_recv().ok());
            let must_tell = !is_told && self.fleet.is_stopping();
            match &mut control {
                None if must_tell => {
                    ssh.kill().and_then(|()| ssh.wait())?;
                    return Ok(Err(Diagnostic::error("it was stopped before it had started")));
                }
                Some(control) if must_tell || beaten.elapsed() >= protocol::HEARTBEAT => {
                    _ = control.write_all(&[if must_tell {
                        protocol::INTERRUPT
                    } else {
                        protocol::STILL_HERE
                    }]);
                    (beaten, is_told) = (Instant::now(), is_told || must_tell);
                }
                _ => thread::sleep(LOOK_INTERVAL),
            }
        };
        let rest = output.join().ok().and_then(Result::ok);
        // A master connection that ssh leaves behind may keep its stderr.
        _ = messages_end.recv_timeout(Duration::from_millis(500));
        let has_started = control.is_some() || readiness.try_recv().is_ok();
        let is_cut = matches!(status.code(), None | Some(SSH_FAILED));
        // A line that was cut could show half of a number.
        rest.into_iter()
            .filter(|it| !it.is_empty() && !is_cut)
            .for_each(|it| self.tell(Event::Output(it)));
        Ok(match (has_started, is_cut) {
            (true, _) if status.success() => Ok(()),
            (true, true) => Err(Diagnostic::error("the connection was lost, or rtap was killed there; its results are incomplete")),
            (true, false) => Err(Diagnostic::error(format!("rtap failed there, with {status}"))),
            (false, true) => Err(Diagnostic::error("ssh could not connect")),
            (false, false) if cfg!(target_feature = "crt-static") => Err(Diagnostic::error("rtap could not be started there")),
            (false, false) => Err(Diagnostic::error("rtap could not be started there")
                .note("this rtap needs the C library that it was built with; that of the packages runs anywhere")),
        })
    }

    /// Has the host start, hands `stdin` to `ready`, and passes on the output. Gives an unfinished last line.
    fn pass_output(
        &self,
        mut stdin: ChildStdin,
        stdout: ChildStdout,
        ready: &mpsc::Sender<ChildStdin>,
    ) -> io::Result<Vec<u8>> {
        let mut stdout = BufReader::with_capacity(64 << 10, stdout);
        let first = self.next_word(&mut stdout);
        self.fleet.answered.fetch_add(1, SeqCst);
        if first? == protocol::WANTS_PROGRAM {
            stdin.write_all(&self.fleet.program)?;
            self.next_word(&mut stdout)?;
        }
        stdin.write_all(&[serde_json::to_vec(&*self.request)?, b"\n".into()].concat())?;
        _ = ready.send(stdin);
        let mut unfinished = WholeLines::default();
        while let text @ [_, ..] = stdout.fill_buf()? {
            let (whole, length) = (unfinished.take(text), text.len());
            stdout.consume(length);
            self.tell(Event::Output(whole));
        }
        Ok(unfinished.rest())
    }

    /// What the host's start-up files print before it is passed on as messages.
    fn next_word(&self, from: &mut impl BufRead) -> io::Result<String> {
        loop {
            let mut line = Vec::new();
            if from.take(LONGEST_LINE as u64).read_until(b'\n', &mut line)? == 0 {
                return Err(io::ErrorKind::UnexpectedEof.into());
            }
            match line.strip_prefix(self.fleet.checksum.as_bytes()) {
                Some(word) => return Ok(String::from_utf8_lossy(word).trim().to_owned()),
                None if line.trim_ascii().is_empty() => {}
                None => self.tell(Event::Message(line.trim_ascii_end().to_vec())),
            }
        }
    }

    fn pass_messages(&self, stderr: ChildStderr) {
        let mut stderr = BufReader::new(stderr);
        while let Ok(line) = self.next_word(&mut stderr) {
            let profile =
                line.strip_prefix(protocol::PROFILE).and_then(|it| serde_json::from_str(it).ok());
            profile.into_iter().for_each(|profile| self.tell(Event::Profile(profile)));
        }
    }
}

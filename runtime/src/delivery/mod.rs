//! Hands what a session has to say to its sinks and its reporter, in order.
//!
//! That happens on the thread that called the runtime, and the session runs on another. So a reader
//! that stalls holds up neither the timers nor the end of tracing.

mod commands;
mod outbox;
mod reporter;
mod scraper;
mod sink;

use std::io::{self, ErrorKind};
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::mpsc::{self, Receiver, RecvTimeoutError};
use std::sync::{Arc, OnceLock};
use std::thread;
use std::time::Duration;

use self::commands::Commands;
pub(crate) use self::commands::SHELL;
pub(crate) use self::outbox::Outbox;
pub use self::reporter::{Progress, Reporter};
pub use self::scraper::Scraper;
pub use self::sink::{FrameKind, Profile, Sink, TextSink};
use crate::Error;
use crate::sys::signals::UserSignal;

const SESSION_STACK: usize = 8 << 20;
/// How often commands that wait for their turn are looked at.
const COMMAND_INTERVAL: Duration = Duration::from_millis(20);

type Report = Box<dyn FnOnce(&mut dyn Reporter) + Send>;

enum Message {
    Output(Vec<u8>),
    Report(Report),
    /// A line for `system()`.
    Command(Vec<u8>),
    AwaitCommands,
    SwitchFile,
    Signal(UserSignal),
    Describe(Profile),
    /// The output is complete.
    Finish,
    /// The channel is closed once all that came before has been delivered.
    Receipt(mpsc::Sender<()>),
}

/// What the session can see of the delivery.
#[derive(Default)]
struct Status {
    /// The bytes of output that have been sent and not delivered.
    backlog: AtomicUsize,
    /// Why no more output is wanted.
    failure: OnceLock<io::Error>,
}

/// Runs `session` on a thread of its own, and delivers what it sends until it has returned.
pub(crate) fn deliver<T: Send>(
    sinks: &mut [&mut dyn Sink],
    reporter: &mut dyn Reporter,
    session: impl FnOnce(Outbox) -> Result<T, Error> + Send,
) -> Result<T, Error> {
    let ((sender, messages), status) = (mpsc::channel(), Arc::<Status>::default());
    let outbox = Outbox::new(sender, Arc::clone(&status));
    thread::scope(|scope| {
        let builder = thread::Builder::new().stack_size(SESSION_STACK);
        let session = builder.spawn_scoped(scope, move || session(outbox));
        let session =
            session.map_err(|cause| Error::cannot("start the session's thread", &cause))?;
        let finished = receive(messages, &status, sinks, reporter);
        let result = session.join().unwrap_or_else(|_| Err(Error::bug("the session failed")))?;
        finished.map(|()| result)
    })
}

/// Gives the error of the first sink that could not finish.
fn receive(
    messages: Receiver<Message>,
    status: &Status,
    sinks: &mut [&mut dyn Sink],
    reporter: &mut dyn Reporter,
) -> Result<(), Error> {
    let (mut commands, mut finished) = (Commands::default(), Ok(()));
    let mut listening = vec![true; sinks.len()];
    loop {
        commands.advance(reporter);
        let patience = if commands.is_idle() { Duration::MAX } else { COMMAND_INTERVAL };
        match messages.recv_timeout(patience) {
            Ok(Message::Output(text)) => {
                if status.failure.get().is_none()
                    && let Err(cause) = write(&text, sinks, &mut listening)
                {
                    _ = status.failure.set(cause);
                }
                status.backlog.fetch_sub(text.len(), SeqCst);
            }
            Ok(Message::SwitchFile) => {
                if let Err(cause) = sinks.iter_mut().try_for_each(|sink| sink.switch_file()) {
                    _ = status.failure.set(cause);
                }
            }
            Ok(Message::Signal(signal)) => {
                if let Err(cause) = sinks.iter_mut().try_for_each(|sink| sink.signalled(signal)) {
                    _ = status.failure.set(cause);
                }
            }
            Ok(Message::Describe(profile)) => {
                sinks.iter_mut().for_each(|sink| sink.describe(&profile))
            }
            Ok(Message::Report(report)) => report(reporter),
            Ok(Message::Command(line)) => commands.add(line),
            Ok(Message::AwaitCommands) => commands.finish(reporter),
            Ok(Message::Finish) => {
                finished = sinks.iter_mut().map(|sink| sink.finish()).fold(Ok(()), Result::and);
                reporter.finished();
            }
            Ok(Message::Receipt(sender)) => drop(sender),
            Err(RecvTimeoutError::Timeout) => {}
            Err(RecvTimeoutError::Disconnected) => return finished,
        }
    }
}

/// A reader that has left is a failure only once no other sink wants the output.
fn write(text: &[u8], sinks: &mut [&mut dyn Sink], listening: &mut [bool]) -> io::Result<()> {
    for (sink, listens) in sinks.iter_mut().zip(&mut *listening).filter(|(_, listens)| **listens) {
        match sink.write(text) {
            Err(cause) if cause.kind() == ErrorKind::BrokenPipe => *listens = false,
            result => result?,
        }
    }
    if listening.contains(&true) { Ok(()) } else { Err(ErrorKind::BrokenPipe.into()) }
}

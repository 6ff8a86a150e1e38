//! What ends a session from outside the script: `-T`, a signal, and the end of the command.

use std::os::fd::{AsFd, BorrowedFd};
use std::sync::OnceLock;
use std::thread;
use std::time::{Duration, Instant};

use crate::Error;
use crate::load::Control;
use crate::sys::{self, process};

pub(super) struct Endings<'a> {
    pub deadline: Option<Instant>,
    /// Each ends the session once it is readable.
    pub readable: Vec<BorrowedFd<'a>>,
}

impl Endings<'_> {
    /// Sleeps until `time`, an ending or one of `more` is readable. Says whether there was an ending.
    pub fn wait(&self, more: &[BorrowedFd<'_>], time: Option<Instant>) -> bool {
        let wake = time.into_iter().chain(self.deadline).min();
        let pause =
            wake.map_or(Duration::MAX, |wake| wake.saturating_duration_since(Instant::now()));
        sys::poll(&[&self.readable, more].concat(), pause)[..self.readable.len()].contains(&true)
    }

    pub fn is_past_deadline(&self) -> bool {
        self.deadline.is_some_and(|deadline| Instant::now() >= deadline)
    }

    /// Does `work`, which starts the tracing and then fills in its endings, and leaves the gate closed.
    /// A thread closes it at the first ending, however long a block or a record takes. That thread
    /// starts first, or the script would see it start.
    pub fn guard(
        control: Option<&Control>,
        work: impl FnOnce(&OnceLock<Self>),
    ) -> Result<(), Error> {
        let endings = OnceLock::<Self>::new();
        let Some(control) = control else {
            work(&endings);
            return Ok(());
        };
        let cannot = |cause| Error::cannot("watch for the end of the session", &cause);
        let (done, working) = std::io::pipe().map_err(cannot)?;
        thread::scope(|scope| {
            let keep = || {
                process::raise_priority();
                let is_done = || sys::poll(&[done.as_fd()], Duration::ZERO)[0];
                let it = endings.wait();
                while !(it.wait(&[done.as_fd()], None) || it.is_past_deadline() || is_done()) {}
                control.close();
            };
            thread::Builder::new().spawn_scoped(scope, keep).map_err(cannot)?;
            work(&endings);
            drop(working);
            Ok(())
        })
    }
}

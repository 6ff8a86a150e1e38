//! Carries requests for the metrics from any thread to the session.

use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::{Arc, Mutex, PoisonError};

use rustix::event::{EventfdFlags, eventfd};

const MOST_WAITING: usize = 1024;

/// It is dropped without a call if there is no answer.
type Reply = Box<dyn FnOnce(Arc<[u8]>) + Send>;

pub struct Scraper {
    waiting: Mutex<Vec<Reply>>,
    /// Readable while any wait.
    waker: OwnedFd,
}

impl Scraper {
    pub fn new() -> io::Result<Scraper> {
        let waker = eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK)?;
        Ok(Scraper { waiting: Mutex::default(), waker })
    }

    /// `reply` gets the metrics of an instant after this call, on the session's thread, and must not block.
    pub fn ask(&self, reply: Reply) {
        let mut waiting = self.waiting.lock().unwrap_or_else(PoisonError::into_inner);
        if waiting.len() < MOST_WAITING {
            waiting.push(reply);
            _ = rustix::io::write(&self.waker, &1u64.to_ne_bytes());
        }
    }

    pub(crate) fn take_waiting(&self) -> Vec<Reply> {
        let mut waiting = self.waiting.lock().unwrap_or_else(PoisonError::into_inner);
        if !waiting.is_empty() {
            _ = rustix::io::read(&self.waker, &mut [0; 8]);
        }
        std::mem::take(&mut waiting)
    }

    pub(crate) fn waker(&self) -> BorrowedFd<'_> {
        self.waker.as_fd()
    }
}

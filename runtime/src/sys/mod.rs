//! System calls behind safe functions: the only `unsafe` code of the runtime. Those that rustix has
//! go through it. Nothing here knows about scripts.

#![expect(unsafe_code, reason = "this module makes the system calls")]

pub mod bpf;
pub mod clock;
pub mod link;
pub mod map;
pub mod memory;
pub mod perf;
pub mod process;
pub mod signals;

use std::hash::{BuildHasher, RandomState};
use std::io;
use std::os::fd::{BorrowedFd, FromRawFd, OwnedFd};
use std::time::Duration;

use rustix::event::{PollFd, PollFlags, Timespec};

fn check(result: impl Into<i64>) -> io::Result<i64> {
    match result.into() {
        ..0 => Err(io::Error::last_os_error()),
        result => Ok(result),
    }
}

/// # Safety
/// `fd` is a new descriptor that nothing else owns.
unsafe fn own(fd: i64) -> OwnedFd {
    unsafe { OwnedFd::from_raw_fd(fd as i32) }
}

/// 32 random bits.
pub fn random() -> u32 {
    RandomState::new().hash_one(0) as u32
}

/// Sleeps until a descriptor is readable, the time is up or a signal arrives, and says which
/// descriptors are readable.
pub fn poll(fds: &[BorrowedFd<'_>], timeout: Duration) -> Vec<bool> {
    let mut polled: Vec<_> = fds.iter().map(|fd| PollFd::new(fd, PollFlags::IN)).collect();
    // A time too long to express is for ever. A failure leaves every descriptor unready.
    _ = rustix::event::poll(&mut polled, Timespec::try_from(timeout).ok().as_ref());
    polled.iter().map(|fd| !fd.revents().is_empty()).collect()
}

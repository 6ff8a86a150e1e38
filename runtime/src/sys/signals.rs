//! The signals that end a session, of which the first is noted and the second kills the process; and
//! the two that are the user's.

use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::OnceLock;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicI64};

use rustix::event::{EventfdFlags, eventfd};

use super::{check, clock};

/// `timeout` signals its child and then the whole group, which must count as one request.
const ECHO_NANOSECONDS: i64 = 100_000_000;

static RECEIVED_AT: AtomicI64 = AtomicI64::new(0);
static WAKER: OnceLock<OwnedFd> = OnceLock::new();

/// By [`UserSignal`].
static PENDING: [AtomicBool; 2] = [const { AtomicBool::new(false) }; 2];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum UserSignal {
    One,
    Two,
}

impl UserSignal {
    /// Those that have come since the last call.
    pub fn take_all() -> impl Iterator<Item = UserSignal> {
        [UserSignal::One, UserSignal::Two]
            .into_iter()
            .filter(|&it| PENDING[it as usize].swap(false, SeqCst))
    }
}

extern "C" fn handle(signal: libc::c_int) {
    if matches!(signal, libc::SIGUSR1 | libc::SIGUSR2) {
        return PENDING[usize::from(signal == libc::SIGUSR2)].store(true, SeqCst);
    }
    let now = clock::monotonic();
    match RECEIVED_AT.compare_exchange(0, now, SeqCst, SeqCst) {
        Ok(_) => _ = WAKER.get().map(|waker| rustix::io::write(waker, &1u64.to_ne_bytes())),
        Err(first) if now - first < ECHO_NANOSECONDS => {}
        // SAFETY: these calls are async-signal-safe, and none fails, so `errno` stays as it was.
        Err(_) => unsafe {
            libc::signal(signal, libc::SIG_DFL);
            libc::raise(signal);
            // The first process of a pid namespace is deaf to its own signals.
            if rustix::process::getpid().is_init() {
                libc::_exit(128 + signal);
            }
        },
    }
}

/// Catches them from now on. The descriptor becomes readable at the first SIGINT, SIGTERM or SIGHUP.
pub fn catch() -> io::Result<BorrowedFd<'static>> {
    let fresh = eventfd(0, EventfdFlags::CLOEXEC)?;
    let waker = WAKER.get_or_init(|| fresh);
    // The first reading of a clock looks for the vDSO, which a signal handler must not do.
    clock::monotonic();
    // SAFETY: the handler is async-signal-safe.
    unsafe {
        for signal in [libc::SIGINT, libc::SIGTERM, libc::SIGHUP, libc::SIGUSR1, libc::SIGUSR2] {
            let mut action: libc::sigaction = std::mem::zeroed();
            check(libc::sigaction(signal, std::ptr::null(), &mut action))?;
            let under_nohup = signal == libc::SIGHUP && action.sa_sigaction == libc::SIG_IGN;
            if !under_nohup {
                action.sa_sigaction = handle as extern "C" fn(libc::c_int) as usize;
                action.sa_flags = libc::SA_RESTART;
                check(libc::sigaction(signal, &action, std::ptr::null_mut()))?;
            }
        }
        // If SIGCHLD stayed ignored, there would be no child to wait for.
        libc::signal(libc::SIGCHLD, libc::SIG_DFL);
    }
    Ok(waker.as_fd())
}

pub fn received() -> bool {
    RECEIVED_AT.load(SeqCst) != 0
}

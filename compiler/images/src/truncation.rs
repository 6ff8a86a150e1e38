//! Keeps rtap alive when a file that it has mapped is cut short: the missing pages read as zeros,
//! which every reader takes for a corrupt file.
#![expect(unsafe_code, reason = "only a signal handler can mend a fault")]

use std::ffi::{c_int, c_void};
use std::sync::Once;

pub(crate) fn survive() {
    static INSTALLED: Once = Once::new();
    // SAFETY: `sigaction` may be all zeros, and the handler makes only system calls.
    INSTALLED.call_once(|| unsafe {
        let mut action: libc::sigaction = std::mem::zeroed();
        action.sa_sigaction = mend as *const () as usize;
        action.sa_flags = libc::SA_SIGINFO | libc::SA_ONSTACK;
        libc::sigaction(libc::SIGBUS, &action, std::ptr::null_mut());
    });
}

extern "C" fn mend(signal: c_int, info: *mut libc::siginfo_t, _: *mut c_void) {
    let page = rustix::param::page_size();
    // SAFETY: the kernel passes a valid `info`. The page that is replaced has no contents any more.
    unsafe {
        let start = ((*info).si_addr() as usize / page * page) as *mut c_void;
        let flags = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS | libc::MAP_FIXED;
        if (*info).si_code != libc::BUS_ADRERR
            || libc::mmap(start, page, libc::PROT_READ, flags, -1, 0) == libc::MAP_FAILED
        {
            libc::signal(signal, libc::SIG_DFL);
            libc::raise(signal);
        }
    }
}

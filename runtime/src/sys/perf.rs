//! perf_event_open(2).

use std::ffi::{CStr, c_int, c_ulong};
use std::io;
use std::os::fd::{AsRawFd, BorrowedFd, OwnedFd};

use aya_obj::generated::{PERF_FLAG_FD_CLOEXEC, perf_event_attr};

use super::{check, own};

/// An enabled event with every other field 0.
pub fn attributes(kind: u32, config: u64) -> perf_event_attr {
    // SAFETY: it holds only integers.
    let mut attr: perf_event_attr = unsafe { std::mem::zeroed() };
    (attr.type_, attr.config, attr.size) = (kind, config, size_of::<perf_event_attr>() as u32);
    attr
}

/// Opens an event for a process, or all of them, on a CPU, or all of them.
pub fn open(attr: &perf_event_attr, pid: Option<u32>, cpu: Option<u32>) -> io::Result<OwnedFd> {
    let flags = c_ulong::from(PERF_FLAG_FD_CLOEXEC);
    let [pid, cpu] = [pid, cpu].map(|id| id.map_or(-1, |id| id as c_int));
    // The kernel writes its own size back if it finds ours too large.
    let mut attr = *attr;
    // SAFETY: the kernel only reads the addresses in `attr`, and returns a new descriptor.
    unsafe {
        let fd = libc::syscall(libc::SYS_perf_event_open, &raw mut attr, pid, cpu, -1, flags);
        Ok(own(check(fd)?))
    }
}

/// Opens a kprobe or uprobe for every process: at an offset from a symbol or in a file, or else
/// at an address.
pub fn open_probe(pmu: u32, config: u64, base: Option<&CStr>, offset: u64) -> io::Result<OwnedFd> {
    open_probe_in(None, pmu, config, base, offset)
}

/// The same, for the threads of one process if that is given.
pub fn open_probe_in(
    process: Option<u32>,
    pmu: u32,
    config: u64,
    base: Option<&CStr>,
    offset: u64,
) -> io::Result<OwnedFd> {
    let mut attr = attributes(pmu, config);
    attr.__bindgen_anon_3.config1 = base.map_or(0, |base| base.as_ptr() as u64);
    attr.__bindgen_anon_4.config2 = offset;
    // A BPF program on a probe runs on every CPU, whichever is named.
    open(&attr, process, process.is_none().then_some(0))
}

/// Runs a program on an event, for as long as that exists.
pub fn set_program(event: BorrowedFd<'_>, program: BorrowedFd<'_>) -> io::Result<()> {
    const SET_BPF: c_ulong = 0x4004_2408;
    // SAFETY: the argument is a descriptor.
    check(unsafe { libc::ioctl(event.as_raw_fd(), SET_BPF, program.as_raw_fd()) }).map(drop)
}

pub fn online_cpus() -> io::Result<Vec<u32>> {
    aya::util::online_cpus().map_err(|(_, error)| error)
}

//! Processes: this one's identity and limits, and starting a command that waits to be traced.

use std::ffi::{CStr, CString, OsStr, OsString, c_char, c_int};
use std::io;
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::process::CommandExt;
use std::process::{Child, Command};

use rustix::io::Errno;
use rustix::process::{self, Pid, PidfdFlags, Resource, Rlimit, Signal, WaitId, WaitIdOptions};

use super::check;

/// `(uid, gid)`.
pub fn user() -> (u32, u32) {
    (process::getuid().as_raw(), process::getgid().as_raw())
}

pub fn current_cpu() -> i64 {
    rustix::thread::sched_getcpu() as i64
}

/// The soft limit on open files, and the hard one.
fn file_limits() -> [u64; 2] {
    let Rlimit { current, maximum } = process::getrlimit(Resource::Nofile);
    [current, maximum].map(|limit| limit.unwrap_or(u64::MAX))
}

/// Allows so many open files, or as many as the kernel will.
pub fn raise_file_limit(wanted: u64) {
    let [soft, hard] = file_limits();
    let raise = |most: u64| {
        let raised = Rlimit { current: Some(wanted.min(most)), maximum: Some(most) };
        process::setrlimit(Resource::Nofile, raised)
    };
    if soft < wanted {
        _ = raise(hard.max(wanted)).or_else(|_| raise(hard));
    }
}

/// Makes room for `more` open files, and gives the number that it got.
pub fn widen_file_limit(more: u64) -> u64 {
    let [before, _] = file_limits();
    raise_file_limit(before.saturating_add(more));
    let [after, _] = file_limits();
    after - before
}

fn one_process(pid: u32) -> Result<Pid, Errno> {
    i32::try_from(pid).ok().and_then(Pid::from_raw).ok_or(Errno::INVAL)
}

/// A descriptor that becomes readable when the process exits.
pub fn watch(pid: u32) -> io::Result<OwnedFd> {
    Ok(process::pidfd_open(one_process(pid)?, PidfdFlags::empty())?)
}

/// A process that has gone needs no signal, so a failure is ignored.
pub fn signal(pid: u32, signal: Signal) {
    _ = one_process(pid).and_then(|pid| process::kill_process(pid, signal));
}

/// Has the kernel kill the command when this thread ends, however it ends.
pub fn tie_to_parent(command: &mut Command) {
    let parent = process::getpid();
    let tie = move || {
        process::set_parent_process_death_signal(Some(Signal::KILL))?;
        // The parent has no pid if the command is the first of a new pid namespace.
        if process::getppid().is_some_and(|now| now != parent) {
            // SAFETY: it is async-signal-safe.
            unsafe { libc::_exit(1) };
        }
        Ok(())
    };
    // SAFETY: the closure neither allocates nor locks.
    unsafe { command.pre_exec(tie) };
}

/// Has the command stop as soon as its exec is complete, until [`detach`]. Spawning fails with
/// `Unsupported` where ptrace is forbidden or already in use.
pub fn stop_after_exec(command: &mut Command) {
    // SAFETY: the closure neither allocates nor locks.
    unsafe {
        command.pre_exec(|| match libc::ptrace(libc::PTRACE_TRACEME, 0, 0usize, 0usize) {
            0 => Ok(()),
            _ => Err(Errno::NOSYS.into()),
        })
    };
}

/// Waits until the child has stopped, or has ended.
pub fn await_stop(child: &Child) -> io::Result<()> {
    let states = WaitIdOptions::STOPPED | WaitIdOptions::EXITED | WaitIdOptions::NOWAIT;
    process::waitid(WaitId::Pid(Pid::from_child(child)), states)?;
    Ok(())
}

/// Lets a child that [`stop_after_exec`] has stopped go on, until its next exec or its end.
pub fn run_to_next_exec(child: &Child) -> io::Result<()> {
    let (id, mut signal) = (|| WaitId::Pid(Pid::from_child(child)), 0);
    loop {
        process::waitid(id(), WaitIdOptions::STOPPED | WaitIdOptions::NOHANG)?;
        // SAFETY: there are no addresses.
        check(unsafe { libc::ptrace(libc::PTRACE_CONT, child.id(), 0usize, signal as usize) })?;
        let state = process::waitid(
            id(),
            WaitIdOptions::STOPPED | WaitIdOptions::EXITED | WaitIdOptions::NOWAIT,
        )?;
        match state.and_then(|state| state.trapping_signal()) {
            None | Some(libc::SIGTRAP) => return Ok(()),
            Some(other) => signal = other,
        }
    }
}

pub fn detach(child: &Child) -> io::Result<()> {
    // SAFETY: there are no addresses.
    check(unsafe { libc::ptrace(libc::PTRACE_DETACH, child.id(), 0usize, 0usize) }).map(drop)
}

/// Has a new process close these descriptors and end, so that this one need not wait. Gives its pid.
/// If there can be none, they are closed here.
pub fn close_in_background(mut fds: Vec<OwnedFd>) -> io::Result<u32> {
    let (until_dropped, holder) = io::pipe()?;
    let mut kept: Vec<_> = fds.iter().map(AsRawFd::as_raw_fd).collect();
    kept.push(until_dropped.as_raw_fd());
    kept.sort_unstable();
    // SAFETY: the child makes only system calls, and never returns.
    let child = check(unsafe { libc::fork() })?;
    if child == 0 {
        // SAFETY: as above. No one in the child uses the other descriptors again.
        unsafe {
            libc::setsid();
            let mut from = 0;
            for end in kept.iter().copied().chain([c_int::MAX]) {
                if from < end {
                    libc::syscall(libc::SYS_close_range, from, end - 1, 0);
                }
                from = end.saturating_add(1);
            }
            // The last to close a descriptor does the waiting.
            while rustix::io::read(&until_dropped, &mut [0]) == Err(Errno::INTR) {}
            kept.iter().for_each(|&fd| _ = libc::close(fd));
            libc::_exit(0);
        }
    }
    fds.clear();
    drop(holder);
    Ok(child as u32)
}

/// Splits a command line as a shell would, with quotes, variables and wildcards. `None` if it
/// takes a real shell: for pipes, redirections, lists or command substitution.
pub fn expand_words(line: &str) -> Option<Vec<OsString>> {
    #[repr(C)]
    struct Words {
        count: usize,
        words: *mut *mut c_char,
        reserved: usize,
    }
    unsafe extern "C" {
        fn wordexp(line: *const c_char, words: *mut Words, flags: c_int) -> c_int;
        fn wordfree(words: *mut Words);
    }
    const NO_COMMANDS: c_int = 4;
    const NO_UNDEFINED: c_int = 32;
    let line = CString::new(line).ok()?;
    let mut words = Words { count: 0, words: std::ptr::null_mut(), reserved: 0 };
    // SAFETY: on success there are `count` C strings, which are copied before they are freed.
    unsafe {
        if wordexp(line.as_ptr(), &mut words, NO_COMMANDS | NO_UNDEFINED) != 0 {
            return None;
        }
        let word = |nth| OsStr::from_bytes(CStr::from_ptr(*words.words.add(nth)).to_bytes());
        let copied = (0..words.count).map(|nth| word(nth).to_owned()).collect();
        wordfree(&mut words);
        Some(copied)
    }
}

/// Has the calling thread run as soon as it wakes, if that is allowed.
pub fn raise_priority() {
    set_policy(libc::SCHED_FIFO, 1);
}

/// Does short work that no ordinary thread can preempt, if that is allowed.
pub fn unpreempted<T>(work: impl FnOnce() -> T) -> T {
    // SAFETY: it takes no pointers.
    let policy = unsafe { libc::sched_getscheduler(0) };
    if ![libc::SCHED_OTHER, libc::SCHED_BATCH, libc::SCHED_IDLE].contains(&policy) {
        return work();
    }
    raise_priority();
    let result = work();
    set_policy(policy, 0);
    result
}

/// Does long work without starving other threads, whatever the calling thread's priority.
pub fn at_normal_priority<T>(work: impl FnOnce() -> T) -> T {
    // SAFETY: it takes no pointers.
    if unsafe { libc::sched_getscheduler(0) } != libc::SCHED_FIFO {
        return work();
    }
    set_policy(libc::SCHED_OTHER, 0);
    let result = work();
    raise_priority();
    result
}

fn set_policy(policy: c_int, sched_priority: c_int) {
    // SAFETY: the parameters outlive the call.
    unsafe { libc::sched_setscheduler(0, policy, &libc::sched_param { sched_priority }) };
}

//! Which of the host's CPUs run those of a guest.
//!
//! A busy host can keep both CPUs of a guest on one of its own for minutes. They then take turns of
//! milliseconds, and two short handlers never meet.

use std::fs;

use anyhow::{Result, ensure};
use rustix::thread::{CpuSet, Pid, sched_getaffinity, sched_setaffinity};

/// The threads that run a guest's CPUs, each held on a different CPU of the host until this is dropped.
pub struct Apart {
    threads: Vec<Pid>,
    allowed: CpuSet,
}

impl Apart {
    pub fn hold(qemu: u32) -> Result<Apart> {
        let apart = Apart { threads: cpu_threads(qemu)?, allowed: sched_getaffinity(None)? };
        ensure!(
            apart.threads.len() > 1 && apart.allowed.count() as usize >= apart.threads.len(),
            "this guest's CPUs cannot run at once: each needs a thread of QEMU and a CPU of the host"
        );
        let cpus = (0..CpuSet::MAX_CPU).filter(|&cpu| apart.allowed.is_set(cpu));
        for (&thread, cpu) in apart.threads.iter().zip(cpus) {
            let mut only = CpuSet::new();
            only.set(cpu);
            sched_setaffinity(Some(thread), &only)?;
        }
        Ok(apart)
    }
}

impl Drop for Apart {
    fn drop(&mut self) {
        for &thread in &self.threads {
            // It fails if the guest has died.
            let _ = sched_setaffinity(Some(thread), &self.allowed);
        }
    }
}

/// With `debug-threads=on`, QEMU names them `CPU 0/TCG` and so on.
fn cpu_threads(qemu: u32) -> Result<Vec<Pid>> {
    let mut threads = Vec::new();
    for task in fs::read_dir(format!("/proc/{qemu}/task"))? {
        let task = task?;
        // Its other threads come and go.
        if fs::read_to_string(task.path().join("comm")).is_ok_and(|name| name.starts_with("CPU ")) {
            threads.extend(Pid::from_raw(task.file_name().to_string_lossy().parse()?));
        }
    }
    Ok(threads)
}

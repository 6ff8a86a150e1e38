//! Asks the running kernel what no system call tells. Nothing here depends on a loaded script.

pub(crate) mod kallsyms;
mod memory;
pub(crate) mod obstacles;
mod pids;
pub(crate) mod snippet;
mod threads;
pub(crate) mod types;

pub(crate) use memory::{KernelMemory, current_task};
pub(crate) use pids::{Pids, local_pid};
pub(crate) use threads::{Inspector, Thread, thread_ids};

//! Watchpoints in a process: one in each of its threads, which new threads inherit.

use std::collections::BTreeSet;
use std::os::fd::{BorrowedFd, OwnedFd};
use std::path::Path;

use rtap_images::{Elf, Mapping};
use rtap_ir::Watch;

use super::perf::{explain, watching};
use super::refused;
use crate::Error;
use crate::sys::{link, perf};

/// A thread that starts meanwhile would be watched twice or not at all, so then all is done again.
const MOST_TRIES: usize = 20;

/// `address` is as `file` is linked, if that is given.
pub(super) fn attach(
    program: BorrowedFd<'_>,
    pid: u32,
    (file, address): (Option<&Path>, u64),
    watch: Watch,
) -> Result<Vec<OwnedFd>, Error> {
    let displacement = file.map(|file| {
        displacement(pid, file)
            .ok_or_else(|| Error::error(format!("process {pid} has not loaded {}", file.display())))
    });
    let mut attr = watching(address.wrapping_add(displacement.unwrap_or(Ok(0))?), watch);
    attr.set_inherit(1);
    attr.set_inherit_thread(1);
    attr.set_remove_on_exec(1);
    for _ in 0..MOST_TRIES {
        let (before, mut links) = (threads(pid), Vec::new());
        for &thread in &before {
            match perf::open(&attr, Some(thread), None) {
                Ok(event) => links.push(link::perf_event(program, event, 0).map_err(refused)?),
                Err(cause) if cause.raw_os_error() == Some(libc::ESRCH) => {}
                Err(cause) => return Err(explain(&attr, cause)),
            }
        }
        if threads(pid).is_subset(&before) {
            return Ok(links);
        }
    }
    Err(Error::error(format!("process {pid} starts threads too fast to be watched")))
}

fn displacement(pid: u32, file: &Path) -> Option<u64> {
    let mappings = Mapping::of_process(pid);
    let code = mappings.iter().find(|it| it.files().iter().any(|path| path == file))?;
    code.displacement(&Elf::open(file).ok()?)
}

fn threads(pid: u32) -> BTreeSet<u32> {
    let entries = std::fs::read_dir(format!("/proc/{pid}/task")).into_iter().flatten().flatten();
    entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok()).collect()
}

//! Pids as the initial pid namespace numbers them, which is how handlers see every pid.

use std::os::unix::fs::MetadataExt;

use rtap_asm::Helper;
use rtap_ir::{Intrinsic, Program};

use super::memory::ask;
use super::threads::{Inspector, numbered_in};
use crate::Error;

/// The inode that the kernel gives the initial pid namespace.
const INITIAL_NAMESPACE: u64 = 0xefff_fffc;

#[derive(Clone, Copy)]
pub(crate) struct Pids {
    pub own: u32,
    /// 0 if there is none.
    pub target: u32,
    /// rtap's own namespace has other numbers.
    is_foreign: bool,
}

impl Pids {
    /// A script that never looks into the kernel keeps the local numbers, and needs no privilege.
    pub fn find(program: &Program, target: Option<u32>) -> Result<Pids, Error> {
        let local =
            Pids { own: std::process::id(), target: target.unwrap_or(0), is_foreign: false };
        let sees_kernel =
            !program.object.programs.is_empty() || program.module.uses(Intrinsic::ReadKernel);
        if !sees_kernel || is_in_initial_namespace() {
            return Ok(local);
        }
        let own = (ask(Helper::GetCurrentPidTgid)? >> 32) as u32;
        Ok(Pids { own, target: target.map(translate).transpose()?.unwrap_or(0), is_foreign: true })
    }

    /// The number of a process of rtap's own namespace.
    pub fn outer(self, pid: u32) -> Result<u32, Error> {
        if self.is_foreign { translate(pid) } else { Ok(pid) }
    }
}

fn is_in_initial_namespace() -> bool {
    std::fs::metadata("/proc/self/ns/pid").is_ok_and(|it| it.ino() == INITIAL_NAMESPACE)
}

fn translate(pid: u32) -> Result<u32, Error> {
    let thread = Inspector::load(0)?.thread(pid);
    thread.map(|it| it.process()).ok_or_else(|| Error::error(format!("there is no process {pid}")))
}

/// The number in rtap's namespace of a pid that a handler has seen.
pub(crate) fn local_pid(seen: u32) -> Option<u32> {
    if is_in_initial_namespace() {
        return Some(seen);
    }
    let inspector = Inspector::load(0).ok()?;
    numbered_in("/proc").find(|&pid| inspector.thread(pid).is_some_and(|it| it.process() == seen))
}

//! System calls on a kernel that can preempt a raw tracepoint's program, and skips the other tasks'
//! hits until it goes on. The tracepoint's perf event runs its program with preemption off.

use std::io::{self, Read};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::sync::OnceLock;

use aya_obj::generated::{BPF_F_PRESERVE_ELEMS, bpf_map_type};
use rustix::fs::{Mode, OFlags};
use rustix::mount::{FsMountFlags, FsOpenFlags, MountAttrFlags, fsconfig_create, fsmount, fsopen};

use super::Feature;
use crate::sys::map::{Map, MapSpec};
use crate::sys::perf;

const TRACEPOINT: u32 = 2;

/// The events of entry and of exit, if this process may open them.
fn events() -> Option<[u64; 2]> {
    static EVENTS: OnceLock<Option<[u64; 2]>> = OnceLock::new();
    *EVENTS.get_or_init(|| {
        Feature::SoftwareEvents.trial().ok()?;
        let mounted = std::fs::File::open("/sys/kernel/tracing").map(OwnedFd::from);
        mounted.and_then(|root| ids_in(&root)).or_else(|_| ids_in(&own_tracefs()?)).ok()
    })
}

pub(super) fn events_are_available() -> bool {
    events().is_some()
}

/// A mount that is in no tree, so that no other process sees it.
fn own_tracefs() -> io::Result<OwnedFd> {
    let context = fsopen("tracefs", FsOpenFlags::FSOPEN_CLOEXEC)?;
    fsconfig_create(&context)?;
    Ok(fsmount(&context, FsMountFlags::FSMOUNT_CLOEXEC, MountAttrFlags::MOUNT_ATTR_RDONLY)?)
}

fn ids_in(tracefs: &OwnedFd) -> io::Result<[u64; 2]> {
    let id = |name: &str| {
        let path = format!("events/raw_syscalls/{name}/id");
        let file = rustix::fs::openat(tracefs, path, OFlags::CLOEXEC, Mode::empty())?;
        let mut text = String::new();
        std::fs::File::from(file).read_to_string(&mut text)?;
        text.trim().parse().map_err(io::Error::other)
    };
    Ok([id("sys_enter")?, id("sys_exit")?])
}

/// Gives a map that holds the event. The last close of an event, or of a link to one, waits for
/// several grace periods, which the kernel does in the background for a map.
pub(super) fn attach(program: BorrowedFd<'_>, returns: bool) -> io::Result<Vec<OwnedFd>> {
    let id = events().ok_or(io::ErrorKind::NotFound)?[usize::from(returns)];
    let mut attr = perf::attributes(TRACEPOINT, id);
    attr.set_disabled(1);
    // A program on one CPU's event runs on all.
    let event = perf::open(&attr, None, perf::online_cpus()?.first().copied())?;
    let kind = bpf_map_type::BPF_MAP_TYPE_PERF_EVENT_ARRAY;
    let holder = Map::create(&MapSpec {
        kind,
        flags: BPF_F_PRESERVE_ELEMS,
        ..MapSpec::array("rtap_event", 4, 1)
    })?;
    holder.update(&[0; 4], &event.as_raw_fd().to_le_bytes())?;
    perf::set_program(event.as_fd(), program)?;
    Ok(vec![holder.as_fd().try_clone_to_owned()?])
}

//! Uprobes: one link for a file where the kernel can, else one for each site. Unless they are for
//! certain processes, they trap in every one that maps the file, and the handler picks its own.

use std::collections::BTreeMap;
use std::ffi::CString;
use std::io;
use std::os::fd::{BorrowedFd, OwnedFd};
use std::path::Path;
use std::sync::OnceLock;

use aya_obj::generated::bpf_attach_type;
use rtap_images::live_thread;
use rtap_ir::{Event, UserAddress};

use super::{Site, bisect, event_source, has_multi_link, refused};
use crate::Error;
use crate::sys::{link, perf};

/// One of the kernel's own numbers, which it lets out.
const KERNEL_ENOTSUPP: i32 = 524;

pub(crate) fn multi_is_supported() -> bool {
    static SUPPORTED: OnceLock<bool> = OnceLock::new();
    *SUPPORTED.get_or_init(|| {
        let on_a_folder =
            |fd: BorrowedFd<'_>| link::uprobe_multi(fd, (c"/", None), &[(0, 0)], &[0], false);
        has_multi_link(bpf_attach_type::BPF_TRACE_UPROBE_MULTI, on_a_folder, libc::EBADF)
    })
}

/// At first, a link for a process fired only in its main thread. The mended kernels refuse a negative pid.
fn multi_follows_threads() -> bool {
    static FOLLOWS: OnceLock<bool> = OnceLock::new();
    *FOLLOWS.get_or_init(|| {
        let for_nobody = |fd: BorrowedFd<'_>| {
            link::uprobe_multi(fd, (c"/", Some(u32::MAX)), &[(0, 0)], &[0], false)
        };
        multi_is_supported()
            && has_multi_link(bpf_attach_type::BPF_TRACE_UPROBE_MULTI, for_nobody, libc::EINVAL)
    })
}

/// Whether it can serve a program whose probes may be for certain processes.
pub(super) fn multi_suits(program: &rtap_ir::Program) -> bool {
    let is_for_all = || {
        !program.module.confinement.without_children
            && program.object.user_addresses().all(|it| it.process.is_none())
    };
    multi_is_supported() && (is_for_all() || multi_follows_threads())
}

/// The processes to put a breakpoint in; none for all. The kernel knows a process by its main thread,
/// so that must be alive.
pub(crate) fn processes(address: &UserAddress, targets: &[u32]) -> Vec<u32> {
    let wanted = address.process.map_or_else(|| targets.to_vec(), |pid| vec![pid]);
    let can_tell = wanted.len() == 1 || multi_follows_threads();
    if can_tell && wanted.iter().all(|&pid| live_thread(pid) == pid) { wanted } else { Vec::new() }
}

fn each_or_all(processes: Vec<u32>) -> impl Iterator<Item = Option<u32>> {
    let all = processes.is_empty().then_some(None);
    processes.into_iter().map(Some).chain(all)
}

fn c_path(path: &Path) -> io::Result<CString> {
    Ok(CString::new(path.as_os_str().as_encoded_bytes())?)
}

/// Gives back the sites that the kernel refused.
pub(super) fn attach_multi<'a>(
    program: BorrowedFd<'_>,
    sites: Vec<Site<'a>>,
    (returns, targets): (bool, &[u32]),
    links: &mut Vec<OwnedFd>,
) -> Vec<Site<'a>> {
    let mut by_file: BTreeMap<_, (&UserAddress, Vec<_>)> = BTreeMap::new();
    for (cookie, event) in sites {
        if let Event::Uprobe { address, .. } = event {
            let (_, sites) =
                by_file.entry((&address.path, address.process)).or_insert((address, Vec::new()));
            sites.push(((address.offset, address.semaphore), (cookie, event)));
        }
    }
    let mut failed = Vec::new();
    for (first, mut sites) in by_file.into_values() {
        for process in each_or_all(processes(first, targets)) {
            let attach = |places: &[(u64, u64)], cookies: &[u64]| {
                link::uprobe_multi(
                    program,
                    (&c_path(&first.path)?, process),
                    places,
                    cookies,
                    returns,
                )
            };
            let before = failed.len();
            bisect(&sites, &attach, links, &mut failed);
            sites.retain(|(_, site)| !failed[before..].contains(site));
        }
    }
    failed
}

/// `targets` are the only processes that the script is for, if there are such.
pub(crate) fn open(
    address: &UserAddress,
    returns: bool,
    targets: &[u32],
) -> Result<Vec<OwnedFd>, Error> {
    let source = event_source("uprobe").ok_or_else(|| {
        Error::error("this kernel has no uprobes")
            .note("they need a kernel built with CONFIG_UPROBE_EVENTS, and /sys mounted")
    })?;
    let config = u64::from(returns) | address.semaphore << 32;
    let open = |process| {
        perf::open_probe_in(process, source, config, Some(&c_path(&address.path)?), address.offset)
    };
    let opened: io::Result<_> = each_or_all(processes(address, targets)).map(open).collect();
    opened.map_err(|cause| match cause.kind() {
        _ if matches!(
            cause.raw_os_error(),
            Some(libc::EOPNOTSUPP | libc::ENOEXEC | KERNEL_ENOTSUPP)
        ) =>
        {
            Error::error("the kernel cannot probe the instruction there")
                .note("probe a caller, or another line")
        }
        io::ErrorKind::PermissionDenied => {
            Error::error("this kernel allows uprobes only with CAP_SYS_ADMIN")
                .note("run rtap as root")
        }
        _ => refused(cause),
    })
}

//! Uprobes: one link for a file where the kernel can, else one for each site. They fire in every
//! process that maps the file, and the handler picks its own.

use std::collections::BTreeMap;
use std::ffi::CString;
use std::io;
use std::os::fd::{BorrowedFd, OwnedFd};
use std::path::Path;
use std::sync::OnceLock;

use aya_obj::generated::bpf_attach_type;
use rtap_ir::{Event, UserAddress};

use super::{Site, bisect, event_source, has_multi_link, refused};
use crate::Error;
use crate::sys::{link, perf};

pub(crate) fn multi_is_supported() -> bool {
    static SUPPORTED: OnceLock<bool> = OnceLock::new();
    *SUPPORTED.get_or_init(|| {
        let on_a_folder = |fd: BorrowedFd<'_>| link::uprobe_multi(fd, c"/", &[(0, 0)], &[0], false);
        has_multi_link(bpf_attach_type::BPF_TRACE_UPROBE_MULTI, on_a_folder, libc::EBADF)
    })
}

fn c_path(path: &Path) -> io::Result<CString> {
    Ok(CString::new(path.as_os_str().as_encoded_bytes())?)
}

/// Gives back the sites that the kernel refused.
pub(super) fn attach_multi<'a>(
    program: BorrowedFd<'_>,
    sites: Vec<Site<'a>>,
    returns: bool,
    links: &mut Vec<OwnedFd>,
) -> Vec<Site<'a>> {
    let mut by_file: BTreeMap<&Path, Vec<_>> = BTreeMap::new();
    for (cookie, event) in sites {
        if let Event::Uprobe { address: UserAddress { path, offset, semaphore }, .. } = event {
            by_file.entry(path).or_default().push(((*offset, *semaphore), (cookie, event)));
        }
    }
    let mut failed = Vec::new();
    for (path, sites) in by_file {
        let attach = |places: &[(u64, u64)], cookies: &[u64]| {
            link::uprobe_multi(program, &c_path(path)?, places, cookies, returns)
        };
        bisect(&sites, &attach, links, &mut failed);
    }
    failed
}

pub(crate) fn open(address: &UserAddress, returns: bool) -> Result<OwnedFd, Error> {
    let source = event_source("uprobe").ok_or_else(|| {
        Error::error("this kernel has no uprobes")
            .note("they need a kernel built with CONFIG_UPROBE_EVENTS, and /sys mounted")
    })?;
    let config = u64::from(returns) | address.semaphore << 32;
    let opened = c_path(&address.path)
        .and_then(|path| perf::open_probe(source, config, Some(&path), address.offset));
    opened.map_err(|cause| match cause.kind() {
        io::ErrorKind::PermissionDenied => {
            Error::error("this kernel allows uprobes only with CAP_SYS_ADMIN")
                .note("run rtap as root")
        }
        _ => refused(cause),
    })
}

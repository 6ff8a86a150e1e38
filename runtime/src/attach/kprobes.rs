//! Kprobes: one link for many functions where the kernel can, else one each.

use std::ffi::{CStr, CString};
use std::os::fd::{BorrowedFd, OwnedFd};
use std::sync::OnceLock;

use aya_obj::generated::bpf_attach_type;
use rtap_ir::{Event, KernelAddress};
use rustc_hash::FxHashSet;

use super::{Site, bisect, event_source, has_multi_link, refused};
use crate::machine::kallsyms;
use crate::sys::link::{self, Functions};
use crate::sys::perf;
use crate::{Error, Feature};

/// So few are attached one by one and by name. That saves reading `/proc/kallsyms`, and a single
/// return probe can track more calls at once than a multi-link grants each function.
pub(super) const FEW: usize = 4;

pub(crate) fn multi_is_supported() -> bool {
    static SUPPORTED: OnceLock<bool> = OnceLock::new();
    *SUPPORTED.get_or_init(|| {
        let without_sites =
            |fd: BorrowedFd<'_>| link::kprobe_multi(fd, Functions::At(&[]), &[], false);
        has_multi_link(bpf_attach_type::BPF_TRACE_KPROBE_MULTI, without_sites, libc::EINVAL)
    })
}

pub(super) fn suit_multi(sites: &[Site<'_>]) -> bool {
    let entries =
        sites.iter().filter(|(_, event)| matches!(event, Event::Kprobe { entry: true, .. }));
    // A single kprobe is a perf event, which some kernels keep for CAP_SYS_ADMIN.
    let singles_work = || Feature::SoftwareEvents.trial().is_ok();
    (entries.count() > FEW || !singles_work()) && multi_is_supported()
}

/// Gives back the sites that need a kprobe of their own.
pub(super) fn attach_multi<'a>(
    program: BorrowedFd<'_>,
    sites: Vec<Site<'a>>,
    returns: bool,
    links: &mut Vec<OwnedFd>,
) -> Vec<Site<'a>> {
    let (mut placed, mut named, mut rest) = (Vec::new(), Vec::new(), Vec::new());
    let mut taken = FxHashSet::default();
    for site in sites {
        let Event::Kprobe { address, entry: true, .. } = site.1 else {
            rest.push(site);
            continue;
        };
        match (kallsyms::resolve(address), CString::new(&*address.symbol)) {
            // A link has one cookie for an address, so a second name for it cannot join.
            (Ok(address), _) if taken.insert(address) => placed.push((address, site)),
            (Err(_), Ok(name)) if kallsyms::is_only_one(address) => named.push((name, site)),
            _ => rest.push(site),
        }
    }
    let at = |addresses: &[u64], cookies: &[u64]| {
        link::kprobe_multi(program, Functions::At(addresses), cookies, returns)
    };
    bisect(&placed, &at, links, &mut rest);
    // Without CAP_SYSLOG the kernel hides addresses, but it still looks up names.
    let by_name = |names: &[&CStr], cookies: &[u64]| {
        link::kprobe_multi(program, Functions::Named(names), cookies, returns)
    };
    let named: Vec<_> = named.iter().map(|(name, site)| (name.as_c_str(), *site)).collect();
    bisect(&named, &by_name, links, &mut rest);
    rest
}

pub(crate) fn source() -> Result<u32, Error> {
    event_source("kprobe").ok_or_else(|| {
        Error::error("this kernel has no kprobes")
            .note("they need a kernel built with CONFIG_KPROBE_EVENTS, and /sys mounted")
            .note("kernel.trace(), syscall.* and process() probes work without them")
    })
}

/// With `many`, it pays to look addresses up here: the kernel searches all symbols for each name.
pub(super) fn open(address: &KernelAddress, returns: bool, many: bool) -> Result<OwnedFd, Error> {
    let (source, config) = (source()?, returns.into());
    let by_name = || {
        let module = address.module.as_ref().map(|module| format!("{module}:")).unwrap_or_default();
        let name = CString::new(module + &address.symbol).ok()?;
        let unique = address.duplicate.is_none();
        unique.then(|| perf::open_probe(source, config, Some(&name), address.offset).ok())?
    };
    let by_address = || {
        let address = kallsyms::resolve(address)?;
        perf::open_probe(source, config, None, address).map_err(|cause| {
            match cause.raw_os_error() {
                Some(libc::EINVAL) => Error::error("the kernel forbids probes there"),
                Some(libc::EILSEQ) => Error::error("the kernel finds no instruction there"),
                _ => refused(cause),
            }
        })
    };
    if many && kallsyms::resolve(address).is_ok() {
        by_address()
    } else {
        by_name().map_or_else(by_address, Ok)
    }
}

//! BPF links. Each attachment lasts as long as its descriptor, so none outlives the process.

use std::ffi::CStr;
use std::io;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};

use aya_obj::generated::{
    BPF_F_KPROBE_MULTI_RETURN, BPF_F_UPROBE_MULTI_RETURN, bpf_attach_type, bpf_attr, bpf_cmd,
    bpf_link_info, bpf_link_type, bpf_perf_event_type,
};

use super::bpf::{address, attributes, describe, open};

fn link(program: BorrowedFd<'_>, kind: bpf_attach_type) -> bpf_attr {
    let mut attr = attributes();
    attr.link_create.__bindgen_anon_1.prog_fd = program.as_raw_fd() as u32;
    attr.link_create.attach_type = kind as u32;
    attr
}

/// Attaches to a raw tracepoint by name, or a tracing program to what it was loaded for.
pub fn tracepoint(program: BorrowedFd<'_>, name: Option<&CStr>) -> io::Result<OwnedFd> {
    let mut attr = attributes();
    attr.raw_tracepoint.prog_fd = program.as_raw_fd() as u32;
    attr.raw_tracepoint.name = name.map_or(0, |name| name.as_ptr() as u64);
    // SAFETY: the name is a C string or null.
    unsafe { open(bpf_cmd::BPF_RAW_TRACEPOINT_OPEN, &mut attr) }
}

/// Attaches to a perf event, which the link keeps open.
pub fn perf_event(program: BorrowedFd<'_>, event: OwnedFd, cookie: u64) -> io::Result<OwnedFd> {
    let mut attr = link(program, bpf_attach_type::BPF_PERF_EVENT);
    attr.link_create.__bindgen_anon_2.target_fd = event.as_raw_fd() as u32;
    attr.link_create.__bindgen_anon_3.perf_event.bpf_cookie = cookie;
    // SAFETY: there are no addresses.
    unsafe { open(bpf_cmd::BPF_LINK_CREATE, &mut attr) }
}

#[derive(Clone, Copy)]
pub enum Functions<'a> {
    At(&'a [u64]),
    Named(&'a [&'a CStr]),
}

/// Attaches to the entries or returns of kernel functions, each with its cookie.
pub fn kprobe_multi(
    program: BorrowedFd<'_>,
    functions: Functions<'_>,
    cookies: &[u64],
    returns: bool,
) -> io::Result<OwnedFd> {
    let (addresses, names): (&[u64], Vec<_>) = match functions {
        Functions::At(addresses) => (addresses, Vec::new()),
        Functions::Named(names) => (&[], names.iter().map(|name| name.as_ptr()).collect()),
    };
    assert_eq!(addresses.len() + names.len(), cookies.len());
    let mut attr = link(program, bpf_attach_type::BPF_TRACE_KPROBE_MULTI);
    // SAFETY: any bits are valid for any member of the union, and the arrays have `cnt` items.
    unsafe {
        let multi = &mut attr.link_create.__bindgen_anon_3.kprobe_multi;
        multi.flags = if returns { BPF_F_KPROBE_MULTI_RETURN } else { 0 };
        (multi.cookies, multi.cnt) = (address(cookies), cookies.len() as u32);
        (multi.addrs, multi.syms) = (address(addresses), address(&names));
        open(bpf_cmd::BPF_LINK_CREATE, &mut attr)
    }
}

/// Attaches to instructions of one file, in one process or in all. A site is its offset, and that of
/// its semaphore or 0.
pub fn uprobe_multi(
    program: BorrowedFd<'_>,
    (path, process): (&CStr, Option<u32>),
    sites: &[(u64, u64)],
    cookies: &[u64],
    returns: bool,
) -> io::Result<OwnedFd> {
    assert_eq!(sites.len(), cookies.len());
    let (offsets, semaphores): (Vec<u64>, Vec<u64>) = sites.iter().copied().unzip();
    let mut attr = link(program, bpf_attach_type::BPF_TRACE_UPROBE_MULTI);
    // SAFETY: any bits are valid for any member of the union, and the arrays have `cnt` items.
    unsafe {
        let multi = &mut attr.link_create.__bindgen_anon_3.uprobe_multi;
        (multi.path, multi.pid) = (path.as_ptr() as u64, process.unwrap_or(0));
        multi.flags = if returns { BPF_F_UPROBE_MULTI_RETURN } else { 0 };
        (multi.offsets, multi.cnt) = (address(&offsets), sites.len() as u32);
        (multi.ref_ctr_offsets, multi.cookies) = (address(&semaphores), address(cookies));
        open(bpf_cmd::BPF_LINK_CREATE, &mut attr)
    }
}

/// Makes a file that runs a task iterator on one thread, by its id in this pid namespace, when
/// it is read.
pub fn task_iterator(program: BorrowedFd<'_>, tid: u32) -> io::Result<OwnedFd> {
    let filter = [tid, 0, 0, 0];
    let (mut attr, mut create) = (link(program, bpf_attach_type::BPF_TRACE_ITER), attributes());
    attr.link_create.__bindgen_anon_3.__bindgen_anon_1.iter_info = address(&filter);
    attr.link_create.__bindgen_anon_3.__bindgen_anon_1.iter_info_len = size_of_val(&filter) as u32;
    // SAFETY: the filter is only read.
    unsafe {
        let link = open(bpf_cmd::BPF_LINK_CREATE, &mut attr)?;
        create.iter_create.link_fd = link.as_raw_fd() as u32;
        open(bpf_cmd::BPF_ITER_CREATE, &mut create)
    }
}

/// How many hits a link's kprobes missed. `None` for a single kprobe if the kernel does not tell.
pub fn missed(link: &OwnedFd) -> Option<u64> {
    const KPROBE_MULTI: u32 = bpf_link_type::BPF_LINK_TYPE_KPROBE_MULTI as u32;
    const PERF_EVENT: u32 = bpf_link_type::BPF_LINK_TYPE_PERF_EVENT as u32;
    const KPROBES: [u32; 2] = [
        bpf_perf_event_type::BPF_PERF_EVENT_KPROBE as u32,
        bpf_perf_event_type::BPF_PERF_EVENT_KRETPROBE as u32,
    ];
    // SAFETY: it holds only integers, and with all addresses null nothing else is written.
    unsafe {
        let mut info: bpf_link_info = std::mem::zeroed();
        let described = describe(link.as_fd(), &mut info);
        let details = info.__bindgen_anon_1;
        match (described, info.type_) {
            (Ok(()), KPROBE_MULTI) => Some(details.kprobe_multi.missed),
            (Ok(()), PERF_EVENT) if KPROBES.contains(&details.perf_event.type_) => {
                // Linux 6.6 describes the kprobe, but leaves this 0.
                Some(details.perf_event.__bindgen_anon_1.kprobe.missed).filter(|&missed| missed > 0)
            }
            _ => None,
        }
    }
}

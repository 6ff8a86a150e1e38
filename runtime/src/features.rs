//! Trials of what the running kernel allows, for `--doctor` and to explain a failure.

use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::path::Path;

use aya_obj::generated::{bpf_attach_type, bpf_prog_type};
use rtap_asm::Helper;
use rtap_ir::UserAddress;

use crate::Error;
use crate::kernel::attach::{self, kprobes, uprobes};
use crate::kernel::snippet;
use crate::kernel::{kernel_function, reader};
use crate::sys::bpf::Load;
use crate::sys::{link, perf, process};
use rtap_diagnostic::describe;

/// A function that the kernel has for tests, and calls only in those.
const IDLE_FUNCTION: &std::ffi::CStr = c"bpf_fentry_test1";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Feature {
    /// Loading tracing programs at all.
    Privilege,
    /// Reading kernel memory, which lockdown forbids.
    KernelMemory,
    Btf,
    Tracepoints,
    Kprobes,
    KprobeMulti,
    Fentry,
    Uprobes,
    UprobeMulti,
    SoftwareEvents,
    HardwareEvents,
}

impl Feature {
    /// Tries the feature for real, on nothing that fires. The error's notes say how to get it.
    pub fn trial(self) -> Result<(), Error> {
        if self == Feature::Btf {
            return Path::new("/sys/kernel/btf/vmlinux").exists().then_some(()).ok_or_else(no_btf);
        }
        let program = load_nothing().map_err(|cause| no_privilege(&cause))?;
        let lacks =
            |what: &str, how: &str| Error::error(format!("this kernel has no {what}")).note(how);
        match self {
            Feature::Privilege | Feature::Btf => Ok(()),
            Feature::KernelMemory => {
                reader(Helper::ProbeReadKernel, 8).map(drop).map_err(|_| lockdown())
            }
            Feature::Tracepoints => link::tracepoint(program.as_fd(), Some(c"task_rename"))
                .map(drop)
                .map_err(|cause| Error::cannot("attach to a tracepoint", &cause)),
            Feature::Kprobes => {
                match perf::open_probe(kprobes::source()?, 0, Some(IDLE_FUNCTION), 0) {
                    Err(cause) if cause.kind() != io::ErrorKind::NotFound => {
                        Feature::KernelMemory.trial()?;
                        Feature::SoftwareEvents.trial()?;
                        Err(Error::cannot("create a kprobe", &cause).note("run rtap as root"))
                    }
                    _ => Ok(()),
                }
            }
            Feature::KprobeMulti if kprobes::multi_is_supported() => Ok(()),
            Feature::KprobeMulti => Err(lacks("kprobe_multi", "it needs CONFIG_FPROBE")),
            Feature::Fentry => fentry(),
            Feature::UprobeMulti | Feature::Uprobes if uprobes::multi_is_supported() => Ok(()),
            Feature::UprobeMulti => Err(lacks("uprobe_multi", "it came with Linux 6.6")),
            // The ELF header is never executed.
            Feature::Uprobes => {
                let path = Path::new("/proc/self/exe").into();
                uprobes::open(&UserAddress { path, offset: 8, semaphore: 0 }, false).map(drop)
            }
            Feature::SoftwareEvents => counter(attach::perf::SOFTWARE),
            Feature::HardwareEvents => counter(attach::perf::HARDWARE),
        }
    }
}

/// What keeps this process from tracing at all, if anything does.
pub(crate) fn obstacle() -> Option<Error> {
    check_spare_files().and_then(|()| Feature::KernelMemory.trial()).err()
}

/// Fails if there is no room for the two descriptors that it takes to attach a probe.
pub(crate) fn check_spare_files() -> Result<(), Error> {
    match [(); 2].map(|()| std::fs::File::open("/")) {
        [_, Err(cause)] if cause.raw_os_error() == Some(libc::EMFILE) => {
            Err(Error::error("the probes need more open files than the hard limit allows")
                .note("raise it with `ulimit -Hn`, or probe fewer places"))
        }
        _ => Ok(()),
    }
}

fn load_nothing() -> io::Result<OwnedFd> {
    Load::new("rtap_trial", bpf_prog_type::BPF_PROG_TYPE_RAW_TRACEPOINT, &snippet::nothing()).load()
}

fn fentry() -> Result<(), Error> {
    let code = snippet::nothing();
    let load = Load {
        attach_type: Some(bpf_attach_type::BPF_TRACE_FENTRY),
        attach_btf_id: kernel_function(&IDLE_FUNCTION.to_string_lossy())?,
        ..Load::new("rtap_trial", bpf_prog_type::BPF_PROG_TYPE_TRACING, &code)
    };
    let link = load.load().and_then(|program| link::tracepoint(program.as_fd(), None));
    link.map(drop).map_err(|cause| {
        Error::error(format!("this kernel refuses fentry probes: {}", describe(&cause)))
            .note("they need CONFIG_DYNAMIC_FTRACE_WITH_DIRECT_CALLS and kernel.ftrace_enabled=1")
            .note("kernel.trace(), syscall.* and process() probes work without them")
    })
}

/// Opens the first counter of a kind, the cycles or the CPU clock, and leaves it off.
fn counter(kind: u32) -> Result<(), Error> {
    let mut attr = perf::attributes(kind, 0);
    attr.set_disabled(1);
    attr.__bindgen_anon_1.sample_period = 1 << 30;
    perf::open(&attr, None, Some(0)).map(drop).map_err(|cause| attach::perf::explain(&attr, cause))
}

fn no_privilege(cause: &io::Error) -> Error {
    match (cause.kind(), process::user()) {
        (io::ErrorKind::PermissionDenied, (uid, _)) => {
            let way_out = if uid == 0 {
                "this root lacks them, or bpf(2) is filtered: in a container, use --privileged"
            } else {
                "run rtap with sudo, or grant them: setcap cap_bpf,cap_perfmon,cap_syslog=ep $(which rtap)"
            };
            Error::error(
                "tracing needs root privilege, or the capabilities CAP_BPF and CAP_PERFMON",
            )
            .note(way_out)
            .note("-l, -L, -p1 to -p4 and scripts of only begin, end and timers need none")
        }
        _ => Error::cannot("load a BPF tracing program", cause)
            .note("rtap needs Linux 6.1 or later, with CONFIG_BPF_SYSCALL and CONFIG_BPF_EVENTS"),
    }
}

fn lockdown() -> Error {
    Error::error(
        "the kernel is in lockdown (confidentiality mode), which forbids reading its memory",
    )
    .note("boot with lockdown=integrity or lockdown=none; that may mean turning off Secure Boot")
}

pub(crate) fn no_btf() -> Error {
    Error::error("this kernel has no BTF: /sys/kernel/btf/vmlinux is missing")
        .note("use a kernel built with CONFIG_DEBUG_INFO_BTF=y, and mount /sys in a container")
}

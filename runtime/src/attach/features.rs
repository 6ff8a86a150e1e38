//! Trials of what the running kernel allows, for `--doctor` and to explain a failure.

use std::io;
use std::os::fd::AsFd;
use std::path::Path;

use aya_obj::generated::{bpf_attach_type, bpf_prog_type};
use rtap_diagnostic::describe;
use rtap_ir::UserAddress;

use super::{kprobes, uprobes};
use crate::Error;
use crate::machine::{obstacles, snippet, types};
use crate::sys::bpf::Load;
use crate::sys::{link, perf};

/// A function that the kernel has for tests, and calls only in those.
const IDLE_FUNCTION: &std::ffi::CStr = c"bpf_fentry_test1";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Feature {
    /// Loading tracing programs at all.
    Privilege,
    /// The instructions and helpers that the back end relies on.
    RecentBpf,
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
            return types::of_kernel().map(drop);
        }
        obstacles::check_privilege()?;
        let lacks =
            |what: &str, how: &str| Error::error(format!("this kernel has no {what}")).note(how);
        match self {
            Feature::Privilege | Feature::Btf => Ok(()),
            Feature::RecentBpf => obstacles::check_age(),
            Feature::KernelMemory => obstacles::check_lockdown(),
            Feature::Tracepoints => obstacles::load_trial(&snippet::nothing())
                .and_then(|program| link::tracepoint(program.as_fd(), Some(c"task_rename")))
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
            // A kernel that has never heard of it gives the same error as one that has it.
            Feature::KprobeMulti if obstacles::check_age().is_err() => {
                Err(lacks("kprobe_multi", "it came with Linux 5.18"))
            }
            Feature::KprobeMulti if kprobes::multi_is_supported() => Ok(()),
            Feature::KprobeMulti => Err(lacks("kprobe_multi", "it needs CONFIG_FPROBE")),
            Feature::Fentry => fentry(),
            Feature::UprobeMulti | Feature::Uprobes if uprobes::multi_is_supported() => Ok(()),
            Feature::UprobeMulti => Err(lacks("uprobe_multi", "it came with Linux 6.6")),
            // The ELF header is never executed.
            Feature::Uprobes => {
                let path = Path::new("/proc/self/exe").into();
                uprobes::open(
                    &UserAddress { path, offset: 8, semaphore: 0, process: None },
                    false,
                    &[],
                )
                .map(drop)
            }
            Feature::SoftwareEvents => counter(super::perf::SOFTWARE),
            Feature::HardwareEvents => counter(super::perf::HARDWARE),
        }
    }
}

fn fentry() -> Result<(), Error> {
    let code = snippet::nothing();
    let load = Load {
        attach_type: Some(bpf_attach_type::BPF_TRACE_FENTRY),
        attach_btf_id: types::function_id(&*types::of_kernel()?, &IDLE_FUNCTION.to_string_lossy())?,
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
    perf::open(&attr, None, Some(0)).map(drop).map_err(|cause| super::perf::explain(&attr, cause))
}

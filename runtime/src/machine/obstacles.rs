//! What can keep a process from tracing at all, found by trial, to explain a failure.

use std::io;
use std::os::fd::OwnedFd;

use aya_obj::generated::bpf_prog_type;
use rtap_asm::Reg::{Frame, R0};
use rtap_asm::{Assembler, Atomic, Helper, Size};
use rtap_ir::Instruction;

use super::snippet::{self, Snippet};
use crate::Error;
use crate::sys::bpf::Load;
use crate::sys::process;

pub(crate) fn any() -> Option<Error> {
    let checks = [check_spare_files, check_privilege, check_age, check_lockdown];
    checks.into_iter().find_map(|check| check().err())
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

pub(crate) fn load_trial(code: &[Instruction]) -> io::Result<OwnedFd> {
    Load::new("rtap_trial", bpf_prog_type::BPF_PROG_TYPE_RAW_TRACEPOINT, code).load()
}

pub(crate) fn check_privilege() -> Result<(), Error> {
    let Err(cause) = load_trial(&snippet::nothing()) else { return Ok(()) };
    if cause.kind() != io::ErrorKind::PermissionDenied {
        return Err(Error::cannot("load a BPF tracing program", &cause)
            .note("rtap needs Linux 6.1 or later, with CONFIG_BPF_SYSCALL and CONFIG_BPF_EVENTS"));
    }
    let way_out = match process::user() {
        (0, _) => "this root lacks them, or bpf(2) is filtered: in a container, use --privileged",
        _ => "run rtap with sudo: whoever may trace can read all of the kernel's memory",
    };
    Err(Error::error("tracing needs root privilege, or the capabilities CAP_BPF and CAP_PERFMON")
        .note(way_out)
        .note("-l, -L, -p1 to -p4 and scripts of only begin, end and timers need none"))
}

/// Tries what the back end relies on, as a vendor's kernel can have more than its version says.
pub(crate) fn check_age() -> Result<(), Error> {
    let features = [
        ("BPF atomic operations (Linux 5.12)", has_atomics()),
        ("maps by index (5.14)", Snippet::load(&snippet::assemble(|_, _| {}), 8).is_ok()),
        ("bpf_task_pt_regs (5.15)", has_helper(Helper::TaskPtRegs)),
        ("bpf_loop (5.17)", has_helper(Helper::Loop)),
    ];
    let missing: Vec<&str> =
        features.iter().filter(|(_, has)| !has).map(|&(name, _)| name).collect();
    if missing.is_empty() {
        return Ok(());
    }
    Err(Error::error(format!("this kernel is too old: it lacks {}", missing.join(", ")))
        .note("rtap needs Linux 6.1 or later"))
}

fn has_atomics() -> bool {
    let mut asm = Assembler::new();
    asm.mov(R0, 0);
    asm.store(Size::U64, Frame, -8, R0);
    asm.atomic(Atomic::FetchAdd, rtap_asm::Size::U64, Frame, -8, R0);
    asm.exit();
    load_trial(&asm.finish()).is_ok()
}

/// The verifier says EINVAL of a helper that it does not offer, and EACCES of wrong arguments.
fn has_helper(helper: Helper) -> bool {
    let mut asm = Assembler::new();
    asm.call(helper);
    asm.exit();
    load_trial(&asm.finish()).err().and_then(|cause| cause.raw_os_error()) != Some(libc::EINVAL)
}

pub(crate) fn check_lockdown() -> Result<(), Error> {
    if has_helper(Helper::ProbeReadKernel) {
        return Ok(());
    }
    Err(Error::error(
        "the kernel is in lockdown (confidentiality mode), which forbids reading its memory",
    )
    .note("boot with lockdown=integrity or lockdown=none; that may mean turning off Secure Boot"))
}

//! The processes that a session is about.

use std::collections::BTreeSet;
use std::fs;
use std::os::unix::fs::FileExt;

use rtap_images::{bytes, live_thread};
use rtap_ir::{Event, Program};

use crate::Reporter;

/// How an ELF file for a 32-bit machine starts.
const ELF_32: [u8; 5] = *b"\x7fELF\x01";

pub(super) struct Targets {
    /// `target()` comes first.
    pub named: Vec<u32>,
    without_children: bool,
}

impl Targets {
    pub fn new(program: &Program, target: Option<u32>) -> Targets {
        let confinement = &program.module.confinement;
        let named = target.iter().chain(&confinement.other_targets).copied().collect();
        Targets { named, without_children: confinement.without_children }
    }

    /// The only processes that need breakpoints; none if any may.
    pub fn alone(&self) -> &[u32] {
        if self.without_children { &self.named } else { &[] }
    }

    /// With the descendants that they have now.
    pub fn all(&self) -> BTreeSet<u32> {
        self.named
            .iter()
            .flat_map(|&pid| if self.without_children { vec![pid] } else { family(pid) })
            .collect()
    }

    pub fn warn_of_32_bits(&self, program: &Program, reporter: &mut dyn Reporter) {
        let has_syscalls =
            program.object.events().any(|event| matches!(event, Event::Syscall { .. }));
        let members = program.module.confinement.members.iter().copied();
        if has_syscalls
            && let Some(pid) = self.all().into_iter().chain(members).find(|&pid| is_32_bit(pid))
        {
            reporter.loss(&format!(
                "process {pid} runs a 32-bit program, whose system calls have other numbers and do not fire \
                 these probes (kernel.trace(\"sys_enter\") sees them)"
            ));
        }
    }
}

fn is_32_bit(pid: u32) -> bool {
    let (program, mut start) = (
        bytes::open_regular(format!("/proc/{}/exe", live_thread(pid)).as_ref()),
        [0; ELF_32.len()],
    );
    program.and_then(|file| file.read_exact_at(&mut start, 0)).is_ok() && start == ELF_32
}

/// A process and its descendants, parents first.
pub(super) fn family(root: u32) -> Vec<u32> {
    let (mut family, mut next) = (vec![root], 0);
    while is_proc_ours() && next < family.len() {
        let threads = fs::read_dir(format!("/proc/{}/task", family[next]));
        for thread in threads.into_iter().flatten().flatten() {
            let children = fs::read_to_string(thread.path().join("children")).unwrap_or_default();
            family.extend(children.split_whitespace().filter_map(|pid| pid.parse::<u32>().ok()));
        }
        next += 1;
    }
    family
}

/// The /proc of an outer pid namespace lists several ids, and would name other processes.
pub(super) fn is_proc_ours() -> bool {
    static IS_OURS: std::sync::LazyLock<bool> = std::sync::LazyLock::new(|| {
        let status = fs::read_to_string("/proc/self/status").unwrap_or_default();
        status
            .lines()
            .find_map(|line| line.strip_prefix("NSpid:"))
            .is_some_and(|ids| ids.split_whitespace().count() == 1)
    });
    *IS_OURS
}

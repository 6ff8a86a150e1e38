//! Reports everything that was dropped.

use std::os::fd::{AsFd, AsRawFd, OwnedFd};

use rtap_ir::MissedCounters;
use rtap_ir::abi::Loss;

use crate::Reporter;
use crate::attach::Links;
use crate::datum::first_word;
use crate::load::{Control, Handlers};
use crate::machine::{self, KernelMemory};
use crate::sys::{bpf, link};

/// The hits that the kernel says it has skipped so far.
pub(crate) fn missed(handlers: &Handlers<'_>, links: &Links) -> u64 {
    let programs = handlers.loaded().filter_map(|fd| bpf::recursion_misses(fd.as_fd()).ok());
    let (counters, mut memory) = (&handlers.program.module.missed_counters, KernelMemory::new(8));
    let kprobes = links.kprobes().filter_map(|kprobe| {
        link::missed(kprobe).or_else(|| read_missed(kprobe, counters.as_ref()?, &mut memory))
    });
    programs.chain(kprobes).sum()
}

fn read_missed(kprobe: &OwnedFd, path: &MissedCounters, memory: &mut KernelMemory) -> Option<u64> {
    let task = machine::current_task().ok()?;
    let mut read = |address: u64, offset: i64, size| {
        Some(first_word(&memory.bytes(address.wrapping_add_signed(offset), size).ok()??))
    };
    let file = i64::from(kprobe.as_raw_fd()) * 8;
    let mut steps = path.to_files.into_iter().chain([file]).chain(path.to_probe);
    let probe = steps.try_fold(task, |address, offset| read(address, offset, 8))?;
    Some(read(probe, path.returns, 4)? + read(probe, path.nested, 8)?)
}

fn message(loss: Loss, count: u64) -> String {
    match loss {
        Loss::Ring => {
            format!("lost {count} events: the ring was full (enlarge it with -s MB, or print less)")
        }
        Loss::Scratch => {
            format!("skipped {count} handler runs: too many were in progress on one CPU")
        }
        Loss::Insert => {
            format!("dropped {count} array updates: the kernel could not insert their elements")
        }
        Loss::Entry => {
            format!("skipped {count} return probes: no values were saved when the call began")
        }
        Loss::Error => format!("{count} handler runs ended in an error"),
        Loss::Unfinished => format!("{count} handler runs were cut off by the kernel's loop limit"),
    }
}

/// `errors` are those of userspace that have not been shown.
pub(crate) fn report(
    control: Option<&Control>,
    missed: u64,
    errors: u64,
    reporter: &mut dyn Reporter,
) {
    if missed > 0 {
        reporter.loss(&format!(
            "the kernel missed {missed} probe hits: they came while a handler was running on \
             the same CPU, or too many calls were waiting to return"
        ));
    }
    for &loss in Loss::ALL.iter().rev() {
        let in_kernel = control.map_or(0, |control| control.lost(loss));
        let count = in_kernel + if loss == Loss::Error { errors } else { 0 };
        if count > 0 {
            reporter.loss(&message(loss, count));
        }
    }
}

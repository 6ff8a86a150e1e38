//! Counters, clocks and watchpoints.

use std::io;
use std::os::fd::{AsRawFd, OwnedFd};

use aya_obj::generated::perf_event_attr;
use rtap_ir::{MapRole, PerfEvent, Program, Sampling, Watch};

use super::refused;
use crate::Error;
use crate::load::Maps;
use crate::machine::kallsyms;
use crate::sys::perf;

pub(crate) const HARDWARE: u32 = 0;
pub(crate) const SOFTWARE: u32 = 1;
const BREAKPOINT: u32 = 5;
const CPU_CLOCK: u64 = 0;
const ON_WRITE: u32 = 2;
const ON_READ_OR_WRITE: u32 = 3;

fn sampled(kind: u32, config: u64, sampling: Sampling) -> perf_event_attr {
    let mut attr = perf::attributes(kind, config);
    let (Sampling::Period(amount) | Sampling::Frequency(amount)) = sampling;
    attr.__bindgen_anon_1.sample_period = amount;
    attr.set_freq(matches!(sampling, Sampling::Frequency(_)).into());
    attr
}

pub(super) fn watching(address: u64, Watch { length, on_read }: Watch) -> perf_event_attr {
    let mut attr = sampled(BREAKPOINT, 0, Sampling::Period(1));
    attr.bp_type = if on_read { ON_READ_OR_WRITE } else { ON_WRITE };
    (attr.__bindgen_anon_3.bp_addr, attr.__bindgen_anon_4.bp_len) = (address, length.into());
    attr
}

/// Opens the counters that handlers read. Their map holds them.
pub(crate) fn start_counters(program: &Program, maps: &Maps) -> Result<(), Error> {
    let Some(map) = maps.get(MapRole::Counters) else { return Ok(()) };
    let counters = &program.module.counters;
    for cpu in perf::online_cpus().map_err(|cause| Error::cannot("list the CPUs", &cause))? {
        for (index, counter) in (cpu * counters.len() as u32..).zip(counters) {
            let mut attr = perf::attributes(counter.kind, counter.config);
            // One that took turns with others would miss events.
            attr.set_pinned(1);
            let event =
                perf::open(&attr, None, Some(cpu)).map_err(|cause| explain(&attr, cause))?;
            map.update(&index.to_le_bytes(), &event.as_raw_fd().to_le_bytes())
                .map_err(|cause| Error::cannot("hand a counter to the handlers", &cause))?;
        }
    }
    Ok(())
}

/// One descriptor for each CPU that the event is on.
pub(super) fn open(event: &PerfEvent) -> Result<Vec<OwnedFd>, Error> {
    let mut cpus = perf::online_cpus().map_err(|cause| Error::cannot("list the CPUs", &cause))?;
    let attr = match *event {
        PerfEvent::Counter { kind, config, sampling } => sampled(kind, config, sampling),
        PerfEvent::Timer { period } => {
            cpus.truncate(1);
            let nanoseconds = period.as_nanos().min(i64::MAX as u128) as u64;
            sampled(SOFTWARE, CPU_CLOCK, Sampling::Period(nanoseconds))
        }
        PerfEvent::Watchpoint { ref symbol, offset, watch } => {
            let base = symbol.as_ref().map(kallsyms::resolve).transpose()?;
            watching(base.unwrap_or(0).wrapping_add(offset), watch)
        }
        PerfEvent::UserWatchpoint { .. } => return Err(Error::bug("a thread's event on a CPU")),
    };
    let open = |cpu| perf::open(&attr, None, Some(cpu)).map_err(|cause| explain(&attr, cause));
    cpus.into_iter().map(open).collect()
}

pub(crate) fn explain(attr: &perf_event_attr, cause: io::Error) -> Error {
    match cause.raw_os_error() {
        Some(libc::EACCES | libc::EPERM) => Error::error(
            "perf events, which include single kprobes, are not allowed",
        )
        .note("run rtap as root; where kernel.perf_event_paranoid is above 2, no less will do"),
        Some(libc::ENOSPC) => Error::error("all of the processor's debug registers are in use"),
        Some(libc::EINVAL) if attr.type_ == BREAKPOINT => {
            Error::error("a watchpoint covers 1, 2, 4 or 8 bytes, at a multiple of its length")
        }
        Some(libc::EINVAL) if attr.freq() == 1 => Error::error("the frequency is too high")
            .note("the limit is the sysctl kernel.perf_event_max_sample_rate"),
        Some(libc::ENOENT | libc::ENODEV | libc::EOPNOTSUPP | libc::EINVAL)
            if attr.type_ != SOFTWARE =>
        {
            Error::error("this machine has no PMU (hardware performance counters) for the event")
                .note("virtual machines often lack one; timer.profile and perf.sw.* need none")
        }
        _ => refused(cause),
    }
}

//! Perf events: `timer.profile` and counters.

use rtap_diagnostic::Diagnostic;
use rtap_ir::{Counter, Event, PerfEvent, Sampling};

use super::Matches;
use crate::point::Point;
use crate::{Resolver, Runs, Site};

// A counter's number in `perf_event_open` is its place among the choices.
pub(super) const SOFTWARE: &str = "perf.sw.cpu_clock|task_clock|page_faults|context_switches|\
    cpu_migrations|page_faults_min|page_faults_maj|alignment_faults|emulation_faults\
    .[sample(N)|hz(N)].[process|process(S)].[counter(S)]";
pub(super) const HARDWARE: &str = "perf.hw.cpu_cycles|instructions|cache_references|cache_misses|\
    branch_instructions|branch_misses|bus_cycles|stalled_cycles_frontend|stalled_cycles_backend|\
    ref_cpu_cycles.[sample(N)|hz(N)].[process|process(S)].[counter(S)]";
pub(super) const CACHES: &str = "perf.hw_cache.l1d|l1i|ll|dtlb|itlb|bpu|node.read|write|prefetch\
    .access|miss.[sample(N)|hz(N)].[process|process(S)].[counter(S)]";

const TYPE_HARDWARE: u32 = 0;
const TYPE_SOFTWARE: u32 = 1;
const TYPE_CACHE: u32 = 3;
const TYPE_RAW: u32 = 4;
const CPU_CLOCK: u64 = 0;
const DEFAULT_PERIOD: u64 = 1_000_000;

pub(super) fn site(point: &Point, event: PerfEvent) -> Site {
    Site::new(Runs::Kernel(Event::Perf(event)), point.to_string())
}

pub(super) fn positive(point: &Point, name: &str) -> Result<Option<u64>, Diagnostic> {
    match point.number(name) {
        Some(..=0) => Err(point.error(name, format!("`{name}` needs a positive number"))),
        number => Ok(number.map(|number| number as u64)),
    }
}

pub(super) fn profile(resolver: &Resolver, point: &Point) -> Matches {
    let rate = positive(point, "hz")?.unwrap_or_else(|| resolver.ticks_per_second());
    let sampling = Sampling::Frequency(rate);
    let clock = PerfEvent::Counter { kind: TYPE_SOFTWARE, config: CPU_CLOCK, sampling };
    Ok(vec![site(point, clock)].into())
}

pub(super) fn counter(resolver: &Resolver, point: &Point) -> Matches {
    let place = |shapes: &str, step: usize| {
        let mut choices = shapes.split('.').nth(step).unwrap_or_default().split('|');
        choices.position(|choice| choice == point.steps[step].0).unwrap_or(0) as u64
    };
    let (kind, config) = match point.steps[1].0 {
        "sw" => (TYPE_SOFTWARE, place(SOFTWARE, 2)),
        "hw" => (TYPE_HARDWARE, place(HARDWARE, 2)),
        "hw_cache" => {
            (TYPE_CACHE, place(CACHES, 2) | place(CACHES, 3) << 8 | place(CACHES, 4) << 16)
        }
        _ => {
            let kind = point.number("type").and_then(|kind| u32::try_from(kind).ok());
            let kind = kind.ok_or_else(|| point.error("type", "no perf event has this type"))?;
            (kind, point.number("config").unwrap_or(0) as u64)
        }
    };
    let has_unit = |name| {
        resolver.target.setting(&format!("/sys/bus/event_source/devices/{name}/type")).is_some()
    };
    if matches!(kind, TYPE_HARDWARE | TYPE_CACHE | TYPE_RAW)
        && has_unit("software")
        && !["cpu", "cpu_core", "cpu_atom"].into_iter().any(has_unit)
    {
        return Err(point
            .error("perf", "this machine has no hardware performance counters (no PMU)")
            .note("most virtual machines hide them")
            .note("to sample by time, use timer.profile or perf.sw.cpu_clock"));
    }
    if let Some(name) = point.string("counter") {
        let counter = Counter { kind, config };
        if resolver
            .counters
            .borrow_mut()
            .insert(name.into(), counter)
            .is_some_and(|it| it != counter)
        {
            return Err(point.error("counter", "another counter has this name"));
        }
        return Ok(vec![Site::new(Runs::Never, point.to_string())].into());
    }
    let period = Sampling::Period(positive(point, "sample")?.unwrap_or(DEFAULT_PERIOD));
    let sampling = positive(point, "hz")?.map_or(period, Sampling::Frequency);
    let site = site(point, PerfEvent::Counter { kind, config, sampling });
    if !point.has("process") {
        return Ok(vec![site].into());
    }
    let programs = resolver.executables(point)?;
    let guarded =
        programs.iter().map(|program| Site { guard: program.running_guard(), ..site.clone() });
    Ok(guarded.collect::<Vec<_>>().into())
}

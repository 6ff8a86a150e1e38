//! The lives and system calls of processes. They are tracepoints of the whole system, and a guard in
//! `stdlib/tapsets/guards/` picks the events that the point is about.

use std::sync::Arc;

use rtap_diagnostic::Diagnostic;
use rtap_ir::{Calls, Event, KernelAddress};

use super::Matches;
use crate::point::Point;
use crate::site::VariableSource;
use crate::{Guard, Resolver, Runs, Site, Traced};

/// A set of processes: the start of the resolved point, and the guard's arguments.
type Subject = (Arc<str>, Vec<i64>);

fn subjects(resolver: &Resolver, point: &Point) -> Result<Vec<Subject>, Diagnostic> {
    let rest: String = point.steps[1..].iter().flat_map(|step| [".", step.0]).collect();
    if point.steps[0].1.is_none() {
        return Ok(vec![(format!("process{rest}").into(), vec![0, 0, 0])]);
    }
    let executables = resolver.executables(point)?;
    Ok(executables.iter().map(|e| ((e.prefix() + &rest).into(), e.identity())).collect())
}

fn guarded(site: &Site, point: &Arc<str>, function: &'static str, args: Vec<i64>) -> Site {
    Site { point: point.clone(), guard: Some(Arc::new(Guard { function, args })), ..site.clone() }
}

pub(super) fn syscalls(resolver: &Resolver, point: &Point) -> Matches {
    let site = resolver.syscall_site(point, Calls::All, point.has("return"), None)?;
    let subjects = subjects(resolver, point)?.into_iter();
    let sites = subjects.map(|(text, args)| guarded(&site, &text, "__guard_process", args));
    Ok(sites.collect::<Vec<_>>().into())
}

/// The end of the first thing that a new task runs.
fn first_switch() -> Site {
    let symbol = "schedule_tail".into();
    let address = KernelAddress { module: None, symbol, duplicate: None, offset: 0 };
    Site::new(Runs::Kernel(Event::Kprobe { address, entry: true, returns: true }), "")
}

pub(super) fn lifetime(resolver: &Resolver, point: &Point) -> Matches {
    let tracepoint = |name: &'static str| {
        let btf_id = Some(resolver.tracepoint_id(point, name)?);
        Ok(Site::new(
            Runs::Kernel(Event::Tracepoint { name: name.into(), btf_id, by_thread: false }),
            "",
        ))
    };
    let syscall = |returns| {
        resolver
            .syscall_site(point, Calls::All, returns, None)
            .map(|site| Site { scope: VariableSource::Empty, ..site })
    };
    let (thread, mut sites) = (point.has("thread"), Vec::new());
    for (text, identity) in subjects(resolver, point)? {
        let mut add = |site: Result<Site, Diagnostic>, function, more: Option<i64>| {
            let args = identity.iter().copied().chain(more).collect();
            site.map(|site| sites.push(guarded(&site, &text, function, args)))
        };
        if point.has("end") {
            // Only a guard that tests the program needs the probes that remember it.
            let guard = if identity[1] == 0 { "__guard_exit" } else { "__guard_program_exit" };
            add(tracepoint("sched_process_exit"), guard, Some(thread.into()))?;
            continue;
        }
        let birth = match resolver.target.architecture().traces_child_return {
            true => syscall(true),
            false => Ok(first_switch()),
        };
        add(birth, "__guard_birth", Some(thread.into()))?;
        if !thread {
            add(tracepoint("sched_process_exec"), "__guard_process", None)?;
        }
        // The process of -c, -x or process(PID) began before the probes were attached.
        if !thread && (resolver.traced != Traced::Nothing || identity[0] != 0) {
            let number = resolver.guards.replace(resolver.guards.get() + 1);
            add(syscall(false), "__guard_first_call", Some(number))?;
        }
    }
    Ok(sites.into())
}

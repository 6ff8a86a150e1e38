//! Attaches the handlers to their events, and detaches them.

mod features;
mod kprobes;
mod perf;
mod syscalls;
mod uprobes;
mod watchpoints;

pub(crate) use self::perf::start_counters;
use crate::machine::obstacles;
pub use features::Feature;
use std::ffi::CString;
use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::{Mutex, mpsc};
pub(crate) use uprobes::processes as probed_processes;

use aya_obj::generated::{bpf_attach_type, bpf_prog_type};
use rtap_diagnostic::describe;
use rtap_ir::{
    Architecture, Attach, BpfProgram, Event, Moment, PerfEvent, ProgramKind, SubjectId, parallel,
};
use rustc_hash::FxHashMap;

use crate::load::{Form, Handlers};
use crate::machine::snippet;
use crate::sys::bpf::Load;
use crate::sys::{link, process, signals};
use crate::{Error, Progress, Reporter};

/// Closing a link mostly waits for grace periods, which many threads can do at once.
const CLOSING_THREADS: usize = 32;

/// From so many single kprobes on, attaching and detaching can take minutes.
const SLOW_KPROBES: usize = 200;
/// The kernel holds up each new kprobe for a grace period, in which it optimises the last ones. Those
/// that come together share that wait.
const OPENED_TOGETHER: usize = 32;

/// An event, and the cookie that tells the handler which one fired.
type Site<'a> = (u64, &'a Event);

fn sites(handler: &BpfProgram) -> Vec<Site<'_>> {
    match &handler.attach {
        _ if handler.kind == ProgramKind::Instant => Vec::new(),
        Attach::Events(events) => (0..).zip(events).collect(),
        Attach::Slots { .. } => Vec::new(),
    }
}

pub(crate) fn first_form(handler: &BpfProgram, program: &rtap_ir::Program) -> Form {
    let preemptible = program.module.features.preemptible_tracepoints;
    match handler.kind {
        ProgramKind::Kprobe { .. } if kprobes::suit_multi(&sites(handler)) => Form::Multi,
        ProgramKind::Uprobe { .. } | ProgramKind::Prefault { .. }
            if uprobes::multi_suits(program) =>
        {
            Form::Multi
        }
        ProgramKind::Syscall { .. } if preemptible && syscalls::events_are_available() => {
            Form::Unpreempted
        }
        _ => Form::Single,
    }
}

/// Whether some handler is of a kind that the kernel skips during a call on a map's elements.
pub(crate) fn can_be_skipped_by_map_calls(program: &rtap_ir::Program) -> bool {
    program.object.programs.iter().any(|handler| {
        matches!(handler.kind, ProgramKind::Kprobe { .. } | ProgramKind::PerfEvent)
            || first_form(handler, program) == Form::Unpreempted
    })
}

/// The attached probes. They go when these descriptors are closed, however the process ends.
#[derive(Default)]
pub(crate) struct Links {
    kprobes: Vec<OwnedFd>,
    /// Whose each of them is.
    kprobe_subjects: Vec<SubjectId>,
    syscalls: Vec<OwnedFd>,
    others: Vec<OwnedFd>,
    sites: usize,
}

/// The processes that a session is about.
#[derive(Clone, Copy)]
pub(crate) struct Processes<'a> {
    pub named: &'a [u32],
    /// The only ones that need breakpoints, if there are such.
    pub alone: &'a [u32],
}

/// The state of attaching.
struct Attacher<'p, 'r> {
    links: Links,
    /// Each site that the kernel refused, and why.
    skipped: Vec<(&'p Event, Error)>,
    /// The features that have passed their trial.
    working: Vec<Feature>,
    total: usize,
    targets: Processes<'r>,
    reporter: &'r mut dyn Reporter,
}

impl<'p> Attacher<'p, '_> {
    /// Notes that so many sites have been dealt with.
    fn advance(&mut self, attached: usize) -> Result<(), Error> {
        self.links.sites += attached;
        let done = self.links.sites + self.skipped.len();
        self.reporter.progress(Progress { step: "attaching", done, total: self.total });
        match signals::received() {
            true => Err(Error::error("interrupted while attaching the probes")),
            false => Ok(()),
        }
    }

    fn attach(&mut self, handlers: &mut Handlers<'p>, index: usize) -> Result<(), Error> {
        let handler = &handlers.program.object.programs[index];
        let mut sites = sites(handler);
        let form = first_form(handler, handlers.program);
        if form == Form::Multi
            && let Ok(program) = handlers.get(index, Form::Multi)?
        {
            let (before, program) = (sites.len(), program.as_fd());
            sites = match handler.kind {
                ProgramKind::Kprobe { returns } => {
                    kprobes::attach_multi(program, sites, returns, &mut self.links.kprobes)
                }
                ProgramKind::Uprobe { moment } | ProgramKind::Prefault { moment } => {
                    uprobes::attach_multi(
                        program,
                        sites,
                        (moment == Moment::Return, self.targets.alone),
                        &mut self.links.others,
                    )
                }
                _ => sites,
            };
            self.advance(before - sites.len())?;
        }
        if !sites.is_empty() {
            let form = if form == Form::Multi { Form::Single } else { form };
            let program = handlers.get(index, form)?.map(AsFd::as_fd);
            for batch in sites.chunks(OPENED_TOGETHER) {
                self.attach_singly(handler, (program, form), batch)?;
            }
        }
        self.links.kprobe_subjects.resize(self.links.kprobes.len(), handler.subject);
        Ok(())
    }

    fn attach_singly(
        &mut self,
        handler: &BpfProgram,
        (program, form): (Result<BorrowedFd<'_>, &str>, Form),
        sites: &[Site<'p>],
    ) -> Result<(), Error> {
        let (many, targets) = (self.total > kprobes::FEW, self.targets);
        let attach = |site: Site<'_>| match (program.map_err(Error::error)?, handler.kind) {
            (program, ProgramKind::Syscall { returns, .. }) if form == Form::Unpreempted => {
                syscalls::attach(program, returns).map_err(refused)
            }
            (program, _) => attach_one(program, handler.kind, site, many, targets),
        };
        let waits = many && matches!(handler.kind, ProgramKind::Kprobe { .. });
        let outcomes = match waits {
            true => parallel::map_at_once(sites.to_vec(), attach),
            false => sites.iter().copied().map(attach).collect(),
        };
        for (attached, &(_, event)) in outcomes.into_iter().zip(sites) {
            let count = usize::from(attached.is_ok());
            match (attached, event) {
                (Ok(links), Event::Kprobe { .. }) => self.links.kprobes.extend(links),
                (Ok(links), _) if matches!(handler.kind, ProgramKind::Syscall { .. }) => {
                    self.links.syscalls.extend(links);
                }
                (Ok(links), _) => self.links.others.extend(links),
                // Each of these stands for whole probe points.
                (Err(why), Event::Perf(_) | Event::Syscall { .. }) => {
                    if handler.kind != ProgramKind::PerfEvent {
                        self.check_obstacles(handler)?;
                    }
                    let message = format!("cannot attach {}: {why}", handler.name);
                    return Err(Error { message, ..why }.at(handler.spans[0]));
                }
                (Err(why), _) => {
                    self.check_obstacles(handler)?;
                    self.skipped.push((event, why));
                }
            }
            self.advance(count)?;
        }
        Ok(())
    }

    /// Only a site's own fault lets it be skipped: not a missing feature, or the limit on files.
    fn check_obstacles(&mut self, handler: &BpfProgram) -> Result<(), Error> {
        obstacles::check_spare_files()?;
        let feature = feature_of(handler.kind);
        if !self.working.contains(&feature) {
            feature.trial().map_err(|error| error.at(handler.spans[0]))?;
            self.working.push(feature);
        }
        Ok(())
    }

    /// A wildcard is bound to match some sites that cannot be probed. But results would be wrong
    /// without a whole probe point, unless the script allows for that.
    fn summarise(&mut self, handlers: &Handlers<'_>, verbose: bool) -> Result<(), Error> {
        let Some((first, why)) = self.skipped.first() else { return Ok(()) };
        let reasons: FxHashMap<&Event, &Error> =
            self.skipped.iter().map(|(it, why)| (*it, why)).collect();
        let failure = |event, count: usize, span| {
            let others = if count > 1 { format!(" or {} more", count - 1) } else { String::new() };
            let message = format!("cannot attach to {}{others}: {}", name(event), reasons[event]);
            Err(Error { message, ..reasons[event].clone() }.at(span))
        };
        for (span, events) in &handlers.program.module.required {
            if events.iter().all(|event| reasons.contains_key(event)) {
                return failure(&events[0], events.len(), *span);
            }
        }
        let count = self.skipped.len();
        if self.links.sites == 0 {
            return failure(first, count, handlers.program.object.programs[0].spans[0]);
        }
        let first = name(first);
        let hint = if verbose || count == 1 { "" } else { "; -v names them all" };
        self.reporter.warning(&format!(
            "skipped {count} of {} probe sites that cannot be attached ({first}: {why}{hint})",
            self.total
        ));
        for (site, why) in self.skipped.iter().filter(|_| verbose) {
            self.reporter.note(&format!("skipped {}: {why}", name(site)));
        }
        Ok(())
    }
}

fn tell_of_slow_kprobes(program: &rtap_ir::Program, reporter: &mut dyn Reporter) {
    let entries = program.object.events().filter_map(|event| match event {
        Event::Kprobe { entry, .. } => Some(*entry),
        _ => None,
    });
    let (entries, inner): (Vec<bool>, Vec<bool>) = entries.partition(|&entry| entry);
    if entries.len() + inner.len() < SLOW_KPROBES {
        return;
    }
    let single = inner.len() + if kprobes::multi_is_supported() { 0 } else { entries.len() };
    let advice = match inner.len() {
        SLOW_KPROBES.. => format!("`.call` leaves out the {} inside functions", inner.len()),
        _ => "a narrower pattern is quicker, and so is a kernel with kprobe_multi".into(),
    };
    if single >= SLOW_KPROBES {
        reporter.delay(&format!(
            "the kernel takes these {single} kprobes one by one, which can last minutes; {advice}"
        ));
    }
}

/// Of the probes on one instruction, the last that was attached runs first, and one on entry to a kernel
/// function should see its true return address. Clocks start to run when they are attached.
fn turn_to_attach(kind: ProgramKind) -> u8 {
    match kind {
        ProgramKind::Uprobe { moment: Moment::Exit } => 0,
        ProgramKind::Kprobe { returns: true } if Architecture::HOST.link_register.is_some() => 0,
        ProgramKind::Prefault { moment: Moment::Exit } => 1,
        ProgramKind::Uprobe { moment: Moment::Landing } => 3,
        ProgramKind::Prefault { .. } => 4,
        ProgramKind::PerfEvent => 5,
        _ => 2,
    }
}

fn feature_of(kind: ProgramKind) -> Feature {
    match kind {
        ProgramKind::Kprobe { .. } => Feature::Kprobes,
        ProgramKind::Uprobe { .. } | ProgramKind::Prefault { .. } => Feature::Uprobes,
        ProgramKind::RawTracepoint | ProgramKind::Instant => Feature::Tracepoints,
        ProgramKind::BtfTracepoint { .. } | ProgramKind::Syscall { .. } => Feature::Btf,
        ProgramKind::Trampoline { .. } => Feature::Fentry,
        ProgramKind::PerfEvent => Feature::SoftwareEvents,
    }
}

fn name(event: &Event) -> String {
    match event {
        Event::Kprobe { address, .. } => address.to_string(),
        Event::Trampoline { name, .. } | Event::Tracepoint { name, .. } => name.to_string(),
        Event::Syscall { returns: false, .. } => "sys_enter".into(),
        Event::Syscall { returns: true, .. } => "sys_exit".into(),
        Event::Uprobe { address, .. } => {
            format!("{}+{:#x}", address.path.display(), address.offset)
        }
        Event::Perf(PerfEvent::Timer { .. }) | Event::Instant => "a timer".into(),
        Event::Perf(_) => "a perf event".into(),
    }
}

fn refused(cause: io::Error) -> Error {
    Error::error(describe(&cause))
}

fn attach_one(
    program: BorrowedFd<'_>,
    kind: ProgramKind,
    (cookie, event): Site<'_>,
    many: bool,
    targets: Processes<'_>,
) -> Result<Vec<OwnedFd>, Error> {
    let events = match event {
        Event::Kprobe { address, returns, .. } => vec![kprobes::open(address, *returns, many)?],
        Event::Uprobe { address, moment } => {
            uprobes::open(address, *moment == Moment::Return, targets.alone)?
        }
        Event::Perf(PerfEvent::UserWatchpoint { process, file, address, watch }) => {
            let pids = if process.is_some() { process.as_slice() } else { targets.named };
            let attach =
                |&pid| watchpoints::attach(program, pid, (file.as_deref(), *address), *watch);
            let links = pids.iter().map(attach).collect::<Result<Vec<_>, _>>()?;
            return Ok(links.into_iter().flatten().collect());
        }
        Event::Perf(event) => perf::open(event)?,
        Event::Instant => Vec::new(),
        Event::Trampoline { .. } | Event::Tracepoint { .. } | Event::Syscall { .. } => {
            let name =
                CString::new(name(event)).ok().filter(|_| kind == ProgramKind::RawTracepoint);
            return Ok(vec![link::tracepoint(program, name.as_deref()).map_err(refused)?]);
        }
    };
    events.into_iter().map(|fd| link::perf_event(program, fd, cookie).map_err(refused)).collect()
}

/// Attaches sites in as few links as it can. One bad site fails a whole link, so a failing set is
/// halved until those are found. They go to `refused`.
fn bisect<'a, Place: Copy>(
    sites: &[(Place, Site<'a>)],
    attach: &impl Fn(&[Place], &[u64]) -> io::Result<OwnedFd>,
    links: &mut Vec<OwnedFd>,
    refused: &mut Vec<Site<'a>>,
) {
    if sites.is_empty() {
        return;
    }
    let (places, cookies): (Vec<_>, Vec<_>) =
        sites.iter().map(|&(place, (cookie, _))| (place, cookie)).unzip();
    match attach(&places, &cookies) {
        Ok(link) => links.push(link),
        Err(_) if sites.len() == 1 || signals::received() => {
            refused.extend(sites.iter().map(|&(_, site)| site));
        }
        Err(_) => {
            let (left, right) = sites.split_at(sites.len() / 2);
            bisect(left, attach, links, refused);
            bisect(right, attach, links, refused);
        }
    }
}

/// Whether the kernel has a kind of multi-link. One that does goes on to find what `link` does wrong,
/// and answers with `complaint`.
fn has_multi_link(
    kind: bpf_attach_type,
    link: impl FnOnce(BorrowedFd<'_>) -> io::Result<OwnedFd>,
    complaint: i32,
) -> bool {
    let code = snippet::nothing();
    let load = Load {
        attach_type: Some(kind),
        ..Load::new("rtap_trial", bpf_prog_type::BPF_PROG_TYPE_KPROBE, &code)
    };
    let linked = load.load().map(|program| link(program.as_fd()));
    matches!(linked, Ok(Err(cause)) if cause.raw_os_error() == Some(complaint))
}

/// The number of a perf event source such as `kprobe`, if the kernel has it.
fn event_source(name: &str) -> Option<u32> {
    let text = std::fs::read_to_string(format!("/sys/bus/event_source/devices/{name}/type"));
    text.ok()?.trim().parse().ok()
}

impl Links {
    pub fn attach(
        handlers: &mut Handlers<'_>,
        targets: Processes<'_>,
        verbose: bool,
        reporter: &mut dyn Reporter,
    ) -> Result<Links, Error> {
        let programs = &handlers.program.object.programs;
        let total = programs.iter().map(|handler| sites(handler).len()).sum();
        tell_of_slow_kprobes(handlers.program, reporter);
        let mut attacher = Attacher {
            links: Links::default(),
            skipped: Vec::new(),
            working: Vec::new(),
            total,
            targets,
            reporter,
        };
        let mut order: Vec<usize> = (0..programs.len()).collect();
        order.sort_by_key(|&index| turn_to_attach(programs[index].kind));
        let attached = order.into_iter().try_for_each(|index| attacher.attach(handlers, index));
        match attached.and_then(|()| attacher.summarise(handlers, verbose)) {
            Ok(()) => Ok(attacher.links),
            Err(error) => {
                attacher.links.detach(attacher.reporter);
                Err(error)
            }
        }
    }

    pub fn sites(&self) -> usize {
        self.sites
    }

    pub(crate) fn kprobes(&self) -> impl Iterator<Item = (SubjectId, &OwnedFd)> {
        self.kprobe_subjects.iter().copied().zip(&self.kprobes)
    }

    pub fn detach(mut self, reporter: &mut dyn Reporter) {
        // These close at once, in their order.
        self.syscalls.clear();
        let count = self.kprobes.len();
        if count >= SLOW_KPROBES
            && let Ok(pid) = process::close_in_background(std::mem::take(&mut self.kprobes))
        {
            reporter.delay(&format!(
                "the {count} kprobes are switched off; process {pid} ends when the kernel has removed them"
            ));
        }
        self.others.append(&mut self.kprobes);
        let (total, links) = (self.others.len(), Mutex::new(self.others));
        if total < 2 {
            return;
        }
        let next = || links.lock().ok()?.pop();
        let (closed, closings) = mpsc::channel();
        std::thread::scope(|scope| {
            for closed in vec![closed; total.min(CLOSING_THREADS)] {
                // If no thread can be had, the links close when they are dropped.
                _ = std::thread::Builder::new().spawn_scoped(scope, move || {
                    while let Some(link) = next() {
                        drop(link);
                        _ = closed.send(());
                    }
                });
            }
            for (done, ()) in (1..).zip(closings) {
                reporter.progress(Progress { step: "detaching", done, total });
            }
        });
    }
}

//! Counts everything that was dropped.

use std::os::fd::{AsFd, AsRawFd, OwnedFd};

use rtap_diagnostic::Sources;
use rtap_ir::abi::{self, Loss};
use rtap_ir::{BpfProgram, IndexVec, MissedCounters, Program, ProgramKind, Span, SubjectId};

use crate::attach::Links;
use crate::datum::first_word;
use crate::load::{Control, Handlers};
use crate::machine::{self, KernelMemory};
use crate::sys::{bpf, link};

/// Hits that the kernel has skipped, by their probes.
pub(crate) type Missed = IndexVec<SubjectId, u64>;

/// What the kernel has counted so far, less what it had `before`.
pub(crate) fn missed(handlers: &Handlers<'_>, links: &Links, before: &Missed) -> Missed {
    let module = &handlers.program.module;
    let (mut missed, mut memory): (Missed, _) =
        (module.subjects.iter().map(|_| 0).collect(), KernelMemory::new(8));
    for (code, program) in handlers.loaded() {
        missed[code.subject] += bpf::recursion_misses(program.as_fd()).unwrap_or(0);
    }
    for (subject, kprobe) in links.kprobes() {
        let read = || read_missed(kprobe, module.missed_counters.as_ref()?, &mut memory);
        missed[subject] += link::missed(kprobe).or_else(read).unwrap_or(0);
    }
    missed
        .iter_mut()
        .zip(before)
        .for_each(|(count, before)| *count = count.saturating_sub(*before));
    missed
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

/// What happened, and the remedy.
fn describe(loss: Loss, count: u64) -> (String, &'static str) {
    match loss {
        Loss::Scratch => (
            format!("skipped {count} handler runs: too many were in progress on one CPU"),
            "make the handler shorter",
        ),
        Loss::Lock => (
            format!(
                "skipped {count} handler runs: a run that was interrupted, or a timer, had locked their globals"
            ),
            "share only counters and aggregates with probes in interrupts; -p3 shows the locks",
        ),
        Loss::Entry => (
            format!("skipped {count} return probes: no values were saved when the call began"),
            "start tracing before the calls do, as with -c",
        ),
        Loss::Error => (
            format!("{count} handler runs ended in an error"),
            "without --suppress-handler-errors and -D MAXERRORS, the first one is shown",
        ),
        Loss::Return => (
            format!(
                "missed {count} returns: the function left by a jump that cannot be followed, or 64 calls were waiting to return already"
            ),
            "probe the line after its call, or the function that it jumps to",
        ),
        Loss::Unfinished => (
            format!("{count} handler runs were cut off by the kernel's loop limit"),
            "give `foreach` a limit, or do the work in a timer; MAXACTION cannot give one loop over 8,388,608 turns",
        ),
    }
}

fn remedy_for_missed(program: &Program, missed: &Missed) -> &'static str {
    let on_tracepoint = |code: &BpfProgram| {
        matches!(code.kind, ProgramKind::RawTracepoint | ProgramKind::BtfTracepoint { .. })
            && missed.get(code.subject).is_some_and(|&count| count > 0)
    };
    if program.module.features.preemptible_tracepoints
        && program.object.programs.iter().any(on_tracepoint)
    {
        "this kernel can preempt a tracepoint's handler; probe a system call or a function instead"
    } else {
        "probe fewer functions, and none that a handler or an interrupt calls"
    }
}

/// Names the script text at some places, for each count that is not 0. Gives the total too.
fn blame(counts: Vec<(&[Span], u64)>, sources: &Sources) -> (u64, String) {
    let counts: Vec<_> = counts.into_iter().filter(|&(_, count)| count > 0).collect();
    let name = |&span: &Span| {
        let words: Vec<&str> = sources.text(span).split_whitespace().collect();
        format!("`{}` at {}", words.join(" "), sources.locate(span))
    };
    let places = counts.iter().map(|(spans, count)| {
        let names = spans.iter().map(name).collect::<Vec<_>>().join(" or ");
        if counts.len() == 1 { format!(", in {names}") } else { format!(", {count} in {names}") }
    });
    (counts.iter().map(|(_, count)| count).sum(), places.collect())
}

/// The kind is a promise, in JSON and in metrics.
pub(crate) struct Lost {
    pub kind: &'static str,
    pub count: u64,
    pub message: String,
}

fn kind(loss: Loss) -> &'static str {
    match loss {
        Loss::Scratch => "nested_runs",
        Loss::Lock => "locked_runs",
        Loss::Entry => "unpaired_returns",
        Loss::Error => "failed_runs",
        Loss::Return => "returns",
        Loss::Unfinished => "unfinished_runs",
    }
}

/// One of each kind. `errors` are those of userspace that have not been shown.
pub(crate) fn count(
    program: &Program,
    control: Option<&Control>,
    missed: &Missed,
    errors: u64,
) -> Vec<Lost> {
    let (module, sources) = (&program.module, Sources::from(program.sources.clone()));
    let remedy = remedy_for_missed(program, missed);
    let missed = module.subjects.iter().map(Vec::as_slice).zip(missed.iter().copied());
    let (count, places) = blame(missed.collect(), &sources);
    let message = format!(
        "the kernel missed {count} probe hits: they came while a handler was running on \
         the same CPU, or too many calls were waiting to return{places} ({remedy})"
    );
    let mut all = vec![Lost { kind: "hits", count, message }];
    let read = |offset| control.map_or(0, |control| control.read(offset));
    for &loss in Loss::ALL.iter().rev() {
        let counts = module
            .subjects
            .iter_enumerated()
            .map(|(id, probes)| (&probes[..], read(abi::loss_offset(module, id, loss))));
        let (mut count, mut places) = blame(counts.collect(), &sources);
        if loss == Loss::Error && errors > 0 {
            (count, places) = (count + errors, format!(", {errors} in userspace{places}"));
        }
        let (what, remedy) = describe(loss, count);
        all.push(Lost { kind: kind(loss), count, message: format!("{what}{places} ({remedy})") });
    }
    let arrays = module.globals.iter_enumerated().map(|(id, global)| {
        (std::slice::from_ref(&global.span), read(abi::dropped_offset(module, id)))
    });
    let (count, places) = blame(arrays.collect(), &sources);
    let message = format!(
        "dropped {count} array updates: they came faster than rtap could make room for them{places} \
         (filter more, or use shorter keys)"
    );
    all.push(Lost { kind: "updates", count, message });
    let count = read(abi::LOST_EVENTS);
    let message =
        format!("lost {count} events: the ring was full (enlarge it with -s MB, or print less)");
    all.push(Lost { kind: "events", count, message });
    all
}

pub(crate) fn as_metrics(losses: &[Lost]) -> String {
    let head = "# HELP rtap_lost_total What rtap or the kernel has had to drop.\n# TYPE rtap_lost_total counter\n";
    let samples =
        losses.iter().map(|it| format!("rtap_lost_total{{kind=\"{}\"}} {}\n", it.kind, it.count));
    [head.to_owned()].into_iter().chain(samples).collect()
}

//! Loads the handlers through the verifier.

use std::collections::BTreeMap;
use std::os::fd::{AsFd, AsRawFd, OwnedFd, RawFd};
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::mpsc;
use std::{io, thread};

use aya_obj::generated::bpf_attach_type::*;
use aya_obj::generated::bpf_prog_type::*;
use aya_obj::generated::{bpf_func_info, bpf_line_info};
use rtap_diagnostic::describe;
use rtap_ir::{Attach, BpfProgram, Event, MapRole, Program, ProgramKind};

use super::{Maps, types};
use crate::machine::{obstacles, snippet};
use crate::sys::bpf::{self, Load};
use crate::sys::signals;
use crate::{Error, Progress, Reporter};

/// A way to attach takes only a program that was loaded for it.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Form {
    Single,
    Multi,
    /// A system call's handler, for the tracepoint's perf event.
    Unpreempted,
}

/// The machine may be a busy one.
const MOST_THREADS: usize = 8;

/// A loaded program, or why it cannot attach to its target, unless it is refused.
type Verdict = Result<Result<OwnedFd, String>, Error>;

struct Handler {
    functions: Vec<bpf_func_info>,
    lines: Vec<bpf_line_info>,
    /// By [`Form`]. An error is why the kernel will not let it attach to its target.
    forms: [Option<Result<OwnedFd, String>>; 3],
}

pub(crate) struct Handlers<'a> {
    pub(crate) program: &'a Program,
    maps: Vec<RawFd>,
    btf: OwnedFd,
    handlers: Vec<Handler>,
}

impl<'a> Handlers<'a> {
    /// Loads each handler in the form that attaching will try first, and fills the dispatch tables.
    pub fn load(
        program: &'a Program,
        maps: &'a Maps,
        first_form: fn(&BpfProgram, &Program) -> Form,
        reporter: &mut dyn Reporter,
    ) -> Result<Handlers<'a>, Error> {
        // Lockdown forbids reading the kernel, though the verifier holds only the helper to that.
        if program.module.features.word_cast.is_some() && obstacles::check_lockdown().is_err() {
            obstacles::any().map_or(Ok(()), Err)?;
        }
        let (programs, mut builder) = (&program.object.programs, types::Builder::new());
        let handlers = programs.iter().map(|handler| Handler {
            functions: builder.functions(handler),
            lines: builder.lines(program, handler),
            forms: [None, None, None],
        });
        let handlers = handlers.collect();
        let btf = builder.load().map_err(|cause| {
            obstacles::any().unwrap_or_else(|| Error::cannot("load the script's BTF", &cause))
        })?;
        let mut loaded = Handlers { program, maps: maps.descriptors(), btf, handlers };
        let forms: Vec<Form> =
            programs.iter().map(|handler| first_form(handler, program)).collect();
        for (index, verdict) in loaded.verify_side_by_side(&forms, reporter) {
            loaded.handlers[index].forms[forms[index] as usize] = Some(verdict?);
        }
        for (index, handler) in programs.iter().enumerate() {
            if signals::received() {
                return Err(Error::error("interrupted while loading the script"));
            }
            let fd = loaded.get(index, forms[index])?;
            if let Attach::Slots { table, slots } = &handler.attach {
                let fd = fd.map_err(Error::bug)?.as_raw_fd().to_le_bytes();
                let table = maps.get(MapRole::Dispatch(*table)).ok_or(Error::bug("no table"))?;
                for slot in slots {
                    let stored = table.update(&slot.to_le_bytes(), &fd);
                    stored.map_err(|cause| Error::cannot("fill a dispatch table", &cause))?;
                }
            }
        }
        Ok(loaded)
    }

    /// The verifier takes one CPU for each program. This stops at a refusal or a signal, and does nothing
    /// where a thread would not help or cannot be had.
    fn verify_side_by_side(
        &self,
        forms: &[Form],
        reporter: &mut dyn Reporter,
    ) -> BTreeMap<usize, Verdict> {
        let (total, next, (sender, verdicts)) = (forms.len(), AtomicUsize::new(0), mpsc::channel());
        let threads = if total < 2 {
            0
        } else {
            thread::available_parallelism().map_or(1, usize::from).min(total).min(MOST_THREADS)
        };
        let work = |sender: mpsc::Sender<_>| {
            while let index = next.fetch_add(1, Relaxed)
                && index < total
                && !signals::received()
            {
                let verdict = self.verify(index, forms[index]);
                next.fetch_max(if verdict.is_err() { total } else { 0 }, Relaxed);
                _ = sender.send((index, verdict));
            }
        };
        thread::scope(|scope| {
            for sender in vec![sender; threads] {
                _ = thread::Builder::new().spawn_scoped(scope, || work(sender));
            }
            let report = |(done, verdict)| {
                reporter.progress(Progress { step: "loading", done, total });
                verdict
            };
            (1..).zip(verdicts).map(report).collect()
        })
    }

    pub(crate) fn loaded(&self) -> impl Iterator<Item = (&BpfProgram, &OwnedFd)> {
        self.program.object.programs.iter().zip(&self.handlers).flat_map(|(code, handler)| {
            handler.forms.iter().flatten().flatten().map(move |fd| (code, fd))
        })
    }

    pub(crate) fn get(
        &mut self,
        index: usize,
        form: Form,
    ) -> Result<Result<&OwnedFd, &str>, Error> {
        let loaded = match self.handlers[index].forms[form as usize].take() {
            Some(loaded) => loaded,
            None => self.verify(index, form)?,
        };
        let loaded = self.handlers[index].forms[form as usize].insert(loaded);
        Ok(loaded.as_ref().map_err(String::as_str))
    }

    fn verify(&self, index: usize, form: Form) -> Verdict {
        let handler = &self.program.object.programs[index];
        let multi = form == Form::Multi;
        let (kind, attach_type, attach_btf_id) = match handler.kind {
            ProgramKind::Kprobe { .. } => {
                (BPF_PROG_TYPE_KPROBE, multi.then_some(BPF_TRACE_KPROBE_MULTI), 0)
            }
            ProgramKind::Uprobe { .. } | ProgramKind::Prefault { .. } => {
                (BPF_PROG_TYPE_KPROBE, multi.then_some(BPF_TRACE_UPROBE_MULTI), 0)
            }
            ProgramKind::RawTracepoint | ProgramKind::Instant => {
                (BPF_PROG_TYPE_RAW_TRACEPOINT, None, 0)
            }
            ProgramKind::Syscall { .. } if form == Form::Unpreempted => {
                (BPF_PROG_TYPE_TRACEPOINT, None, 0)
            }
            ProgramKind::BtfTracepoint { btf_id } | ProgramKind::Syscall { btf_id, .. } => {
                (BPF_PROG_TYPE_TRACING, Some(BPF_TRACE_RAW_TP), btf_id)
            }
            ProgramKind::Trampoline { btf_id, returns } => {
                let attach_type = if returns { BPF_TRACE_FEXIT } else { BPF_TRACE_FENTRY };
                (BPF_PROG_TYPE_TRACING, Some(attach_type), btf_id)
            }
            ProgramKind::PerfEvent => (BPF_PROG_TYPE_PERF_EVENT, None, 0),
        };
        let module_btf = match module_of(handler).map(|module| (module, bpf::module_btf(module))) {
            Some((module, Err(cause))) if cause.kind() == io::ErrorKind::NotFound => {
                return Ok(Err(format!("module {module} is not loaded")));
            }
            Some((_, Err(_))) => return Ok(Err("a module's BTF needs CAP_SYS_ADMIN".into())),
            btf => btf.and_then(|(_, btf)| btf.ok()),
        };
        let load = Load {
            attach_type,
            attach_btf_id,
            attach_btf: module_btf.as_ref().map(AsFd::as_fd),
            may_sleep: matches!(handler.kind, ProgramKind::Prefault { .. }),
            maps: &self.maps,
            btf: Some(self.btf.as_fd()),
            functions: &self.handlers[index].functions,
            lines: &self.handlers[index].lines,
            ..Load::new("rtap_handler", kind, &handler.code)
        };
        let cause = match load.load() {
            Ok(fd) => return Ok(Ok(fd)),
            Err(cause) => cause,
        };
        if let Some(obstacle) = obstacles::any() {
            return Err(obstacle);
        }
        // If an empty program fails too, the fault lies with the target.
        let nothing = snippet::nothing();
        match (Load { code: &nothing, btf: None, ..load }).load() {
            Err(cause) => Ok(Err(describe(&cause))),
            Ok(_) => Err(refusal(handler, &cause, &load.log())),
        }
    }
}

fn module_of(handler: &BpfProgram) -> Option<&str> {
    let Attach::Events(events) = &handler.attach else { return None };
    let Event::Trampoline { module, .. } = events.first()? else { return None };
    module.as_deref()
}

/// The verifier's complaint, at the script text of the last instruction that it looked at.
fn refusal(handler: &BpfProgram, cause: &io::Error, log: &str) -> Error {
    if matches!(cause.raw_os_error(), Some(libc::ENOMEM | libc::EMFILE | libc::ENFILE)) {
        return Error::cannot(format_args!("load the handler of {}", handler.name), cause);
    }
    let instruction = |line: &str| line.split_once(": (")?.0.parse::<usize>().ok();
    let statistics = ["processed ", "verification time", "stack depth"];
    let complaint = (log.lines().rev())
        .filter(|line| !line.is_empty() && !statistics.iter().any(|word| line.starts_with(word)))
        .take_while(|line| instruction(line).is_none() && !line.starts_with("; "));
    let mut complaint: Vec<&str> = complaint.take(2).collect();
    complaint.reverse();
    let complaint = if complaint.is_empty() { describe(cause) } else { complaint.join("; ") };
    let last = log.lines().rev().find_map(instruction);
    let at = last.map(|index| format!(" of instruction {index}")).unwrap_or_default();
    let mut error = Error::bug(format!("the kernel refused the handler of {}", handler.name))
        .at(*handler.spans.get(last.unwrap_or(0)).unwrap_or(&handler.spans[0]))
        .note(format!("the verifier says{at}: {complaint}"));
    if let Some(path) = std::env::var_os("RTAP_VERIFIER_LOG") {
        _ = std::fs::write(path, log);
    } else {
        error = error.note("RTAP_VERIFIER_LOG=FILE keeps the whole log");
    }
    error
}

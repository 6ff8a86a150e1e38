//! A site: one place or event that a probe point matches.

use std::path::Path;
use std::sync::Arc;

pub use rtap_ir::Runs;
use rtap_ir::abi::ProbeKind;
use rtap_ir::{Event, KernelAddress, Trigger};
use rtap_target::dwarf::Position;
use rtap_target::{Btf, Image, Mark, Symbol, Symbols};

#[derive(Clone, Debug)]
pub struct Site {
    pub runs: Runs,
    /// The resolved probe point: `pp()`, and the line that `-p2` and `-l` print.
    pub point: Arc<str>,
    /// `ppfunc()`.
    pub function: Arc<str>,
    /// `probefunc()`, where that is longer.
    pub full_name: Option<Arc<str>>,
    /// `probemod()`.
    pub module: Arc<str>,
    /// `.anywhere`: it fires outside the cgroup of `--cgroup` too.
    pub is_anywhere: bool,
    /// Its handler runs before the others on its event.
    pub(crate) is_first: bool,
    /// Picks the processes that it is for.
    pub(crate) guard: Option<Arc<Guard>>,
    pub(crate) tracking: Option<Arc<CallTracking>>,
    pub(crate) scope: VariableSource,
}

/// What a site in a program needs, to fire once for each call or return. The guards are in
/// `stdlib/tapsets/guards/calls.rtp`.
#[derive(Debug, Default)]
pub(crate) struct CallTracking {
    /// Tells the stdlib what language the code is in.
    pub language: Option<Guard>,
    /// Passes over a visit to the instruction that is no call or return.
    pub check: Option<Guard>,
    /// Unless there are none, it fires at these.
    pub exits: Vec<Station>,
    /// What to call at other instructions, for `check` or to count what is missed.
    pub helpers: Vec<(Station, Guard)>,
    /// What must hold of the stack when the call starts.
    pub callers: Vec<Guard>,
    /// It is the return of an inlined function, or the start that belongs to one.
    pub is_inlined: bool,
    /// As `Intrinsic::SiteFrame` gives it.
    pub frame: i64,
    /// For a return, the start of the call.
    pub entry: Option<(Event, Arc<CallTracking>)>,
}

/// An instruction that a call passes. The numbers are those of [`rtap_ir::SiteNames`].
#[derive(Clone, Debug)]
pub(crate) struct Station {
    pub event: Event,
    pub frame: i64,
    pub rank: i8,
}

/// A time at which a site fires.
pub struct Occasion {
    pub runs: Runs,
    pub frame: i64,
    pub rank: i8,
}

/// A call of a stdlib function. The handler is skipped if it gives 0.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Guard {
    pub function: &'static str,
    pub args: Vec<i64>,
}

impl Guard {
    pub fn new(function: &'static str, args: impl Into<Vec<i64>>) -> Guard {
        Guard { function, args: args.into() }
    }
}

/// Where a site's variables come from.
#[derive(Clone, Debug)]
pub(crate) enum VariableSource {
    Empty,
    Code(Arc<ProbedCode>),
    Tracepoint(Arc<Tracepoint>),
    Syscall {
        /// The C prototype of the call, if it is a known one.
        signature: Option<Arc<str>>,
        /// The BTF id of `sys_enter`.
        entry_id: u32,
    },
    Mark(Arc<Path>, Arc<Mark>),
}

/// An instruction in a function.
#[derive(Clone, Debug)]
pub(crate) struct ProbedCode {
    pub image: Image,
    /// As the image is linked.
    pub address: u64,
    /// Its place in the DWARF, if there is any.
    pub position: Option<Position>,
    /// A prototype of the function's name says where its arguments are: this is its start, and it is
    /// neither a clone nor one of several of that name.
    pub as_declared: bool,
}

#[derive(Debug)]
pub(crate) struct Tracepoint {
    pub image: Image,
    pub btf: Arc<Btf>,
    /// Its `btf_trace_` typedef.
    pub id: u32,
    pub subsystem: String,
    pub name: Arc<str>,
}

impl Tracepoint {
    /// `subsystem:name`
    pub fn full_name(&self) -> String {
        format!("{}:{}", self.subsystem, self.name)
    }
}

/// How the runtime is to find a symbol of the kernel or of a module.
pub(crate) fn address_of(image: &Image, symbols: &Symbols, symbol: &Symbol) -> KernelAddress {
    let (module, duplicate) = (image.module().cloned(), symbols.duplicate(symbol));
    KernelAddress { module, symbol: symbol.name.into(), duplicate, offset: 0 }
}

impl Site {
    /// A site without variables.
    pub(crate) fn new(runs: Runs, point: impl Into<Arc<str>>) -> Site {
        let (function, module) = Default::default();
        Site {
            runs,
            point: point.into(),
            function,
            module,
            full_name: None,
            is_anywhere: false,
            is_first: false,
            guard: None,
            tracking: None,
            scope: VariableSource::Empty,
        }
    }

    /// A `begin` that only makes a call, and comes before any other.
    pub fn before_all(call: Guard) -> Site {
        let runs = Runs::User { trigger: Trigger::Begin, sequence: i64::MIN };
        Site { guard: Some(Arc::new(call)), ..Site::new(runs, "begin") }
    }

    /// In the order in which they are called.
    pub fn guards(&self) -> impl Iterator<Item = &Guard> {
        let own = self.tracking.iter().flat_map(|it| it.language.iter().chain(&it.check));
        self.guard.as_deref().into_iter().chain(own)
    }

    /// With those of its entry. Sites can share a handler only if they agree on them.
    pub fn all_guards(&self) -> Vec<Guard> {
        let entry = self.tracking.iter().flat_map(|it| &it.entry).flat_map(|(_, it)| &it.check);
        self.guards().chain(entry).chain(self.caller_guards()).cloned().collect()
    }

    /// Those that are called when the call starts, even for its return.
    pub fn caller_guards(&self) -> &[Guard] {
        self.tracking.as_ref().map_or(&[], |tracking| &tracking.callers)
    }

    pub fn occasions(&self) -> impl Iterator<Item = Occasion> {
        let (exits, frame) =
            self.tracking.as_ref().map_or((&[][..], 0), |it| (&it.exits, it.frame));
        let rank = -i8::from(self.is_first);
        let own = exits.is_empty().then(|| Occasion { runs: self.runs.clone(), frame, rank });
        let at = |it: &Station| Occasion {
            runs: Runs::Kernel(it.event.clone()),
            frame: it.frame,
            rank: it.rank,
        };
        exits.iter().map(at).chain(own)
    }

    /// The sites without a body that it needs, each with the call that is its task.
    pub fn helpers(&self) -> impl Iterator<Item = (&Guard, Site)> {
        self.tracking.iter().flat_map(move |tracking| {
            tracking.helpers.iter().map(move |(Station { event, frame, .. }, task)| {
                let (language, check) = (tracking.language.clone(), Some(task.clone()));
                let tracking = Some(Arc::new(CallTracking {
                    language,
                    check,
                    frame: *frame,
                    ..CallTracking::default()
                }));
                (
                    task,
                    Site {
                        runs: Runs::Kernel(event.clone()),
                        tracking,
                        scope: VariableSource::Empty,
                        ..self.clone()
                    },
                )
            })
        })
    }

    /// Whether it is the return of an inlined function, or the entry of such a site.
    pub fn is_inlined_call(&self) -> bool {
        self.tracking.as_ref().is_some_and(|tracking| tracking.is_inlined)
    }

    pub fn kind(&self) -> ProbeKind {
        self.runs.kind()
    }

    pub fn returns(&self) -> bool {
        use ProbeKind::{Fexit, Kretprobe, SyscallReturn, Uretprobe};
        let has_exits = self.tracking.as_ref().is_some_and(|it| it.entry.is_some());
        (has_exits || matches!(self.kind(), Kretprobe | Fexit | SyscallReturn | Uretprobe))
            && !matches!(self.scope, VariableSource::Empty)
    }

    /// For a `.return` site, the site at the start of the same call.
    pub fn entry(&self) -> Option<Site> {
        let mut site = self.returns().then(|| self.clone())?;
        if let Some((event, tracking)) = self.tracking.as_ref().and_then(|it| it.entry.clone()) {
            (site.runs, site.tracking) = (Runs::Kernel(event), Some(tracking));
        }
        if let Runs::Kernel(Event::Kprobe { returns, .. } | Event::Trampoline { returns, .. }) =
            &mut site.runs
        {
            *returns = false;
        }
        if let Runs::Kernel(Event::Syscall { returns, btf_id, .. }) = &mut site.runs
            && let VariableSource::Syscall { entry_id, .. } = self.scope
        {
            (*returns, *btf_id) = (false, entry_id);
        }
        Some(site)
    }

    /// The image whose types and globals its handler sees.
    pub(crate) fn image(&self) -> Image {
        match &self.scope {
            VariableSource::Code(code) => code.image.clone(),
            VariableSource::Tracepoint(tracepoint) => tracepoint.image.clone(),
            VariableSource::Mark(path, _) => Image::Program(path.clone()),
            VariableSource::Empty | VariableSource::Syscall { .. } => Image::Kernel,
        }
    }
}

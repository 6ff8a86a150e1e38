//! A site: one place or event that a probe point matches.

use std::path::Path;
use std::sync::Arc;

pub use rtap_ir::Runs;
use rtap_ir::abi::ProbeKind;
use rtap_ir::{Event, KernelAddress};
use rtap_target::dwarf::Position;
use rtap_target::{Btf, Image, Mark, Symbol, Symbols};

#[derive(Clone, Debug)]
pub struct Site {
    pub runs: Runs,
    /// The resolved probe point: `pp()`, and the line that `-p2` and `-l` print.
    pub point: Arc<str>,
    /// `ppfunc()`.
    pub function: Arc<str>,
    /// `probemod()`.
    pub module: Arc<str>,
    pub guard: Option<Arc<Guard>>,
    pub(crate) scope: VariableSource,
}

/// A call of a stdlib function. The handler is skipped if it gives 0.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Guard {
    pub function: &'static str,
    pub args: Vec<i64>,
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
            guard: None,
            scope: VariableSource::Empty,
        }
    }

    pub fn kind(&self) -> ProbeKind {
        self.runs.kind()
    }

    pub(crate) fn returns(&self) -> bool {
        use ProbeKind::{Fexit, Kretprobe, SyscallReturn, Uretprobe};
        matches!(self.kind(), Kretprobe | Fexit | SyscallReturn | Uretprobe)
            && !matches!(self.scope, VariableSource::Empty)
    }

    /// For a `.return` site, the site at the start of the same call.
    pub fn entry(&self) -> Option<Site> {
        let mut site = self.returns().then(|| self.clone())?;
        if let Runs::Kernel(
            Event::Kprobe { returns, .. }
            | Event::Trampoline { returns, .. }
            | Event::Uprobe { returns, .. },
        ) = &mut site.runs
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

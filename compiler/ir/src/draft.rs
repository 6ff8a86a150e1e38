//! A script on its way through the passes.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;

use rtap_diagnostic::Diagnostic;

use crate::abi::ProbeKind;
use crate::{Function, Module, RegisterSet, Runs, Turn, Unit, UserBlock};

/// It starts with only handlers. Each becomes part of some units, or some blocks.
#[derive(Clone, Debug)]
pub struct Draft {
    pub module: Module,
    /// In script order.
    pub handlers: Vec<Handler>,
    pub blocks: Vec<UserBlock>,
    pub units: Vec<Unit>,
    /// `--suppress-handler-errors`.
    pub suppress_errors: bool,
    pub warnings: Vec<Diagnostic>,
    /// By the file and the offset of a probed instruction.
    pub stand_ins: BTreeMap<(Arc<Path>, u64), StandIn>,
    pub spellers: Spellers,
}

/// The functions that do in the kernel what `KernelSymbols` and `StackText` do in userspace. Each is
/// there if the script uses that intrinsic.
#[derive(Clone, Copy, Debug, Default)]
pub struct Spellers {
    pub addresses: Option<crate::FunctionId>,
    pub stacks: Option<crate::FunctionId>,
}

/// An instruction near a function's start that runs just when a probed one does. The kernel emulates
/// it, where it would single-step the probed one at many times the cost.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct StandIn {
    /// How far it lies after the probed one.
    pub shift: u32,
    /// The registers that may differ there, besides the program counter.
    pub changed: RegisterSet,
}

impl Draft {
    pub fn new(module: Module) -> Draft {
        let (handlers, blocks, units, suppress_errors, warnings, stand_ins, spellers) =
            Default::default();
        Draft { module, handlers, blocks, units, suppress_errors, warnings, stand_ins, spellers }
    }

    /// Takes out the handlers that run in the kernel, or else the others.
    pub fn take_handlers(&mut self, in_kernel: bool) -> Vec<Handler> {
        self.handlers.extract_if(.., |handler| handler.in_kernel() == in_kernel).collect()
    }
}

/// A probe's body, with the sites whose variables are all found in the same way.
#[derive(Clone, Debug)]
pub struct Handler {
    pub function: Function,
    pub kind: ProbeKind,
    pub sites: Vec<(Runs, SiteNames)>,
    pub turn: Turn,
}

impl Handler {
    pub fn new(function: Function, kind: ProbeKind, sites: Vec<(Runs, SiteNames)>) -> Handler {
        Handler { function, kind, sites, turn: Turn::Free }
    }

    /// Whether it runs in userspace while handlers do in the kernel.
    pub fn is_timer(&self) -> bool {
        self.sites.iter().any(|(runs, _)| runs.is_timer())
    }

    pub fn events(&self) -> impl Iterator<Item = &crate::Event> {
        self.sites
            .iter()
            .filter_map(|(runs, _)| if let Runs::Kernel(event) = runs { Some(event) } else { None })
    }

    pub fn in_kernel(&self) -> bool {
        self.kind != ProbeKind::Userspace
    }
}

/// What a handler can ask about the site that fired.
#[derive(Clone, Debug, Default)]
pub struct SiteNames {
    /// By [`SiteText`](crate::abi::SiteText).
    pub texts: [Arc<str>; 5],
    pub id: u32,
    /// As [`Intrinsic::SiteFrame`](crate::Intrinsic) gives it.
    pub frame: i64,
    /// As [`Intrinsic::SiteShift`](crate::Intrinsic) gives it.
    pub shift: u32,
    /// Handlers on one instruction run by this, so that the last call to start is the first to end. It
    /// counts the tail calls that lead there, or down from 0 how deep its function is inlined.
    pub rank: i8,
}

/// How far a draft has come. Each stage adds to what [`verify`](crate::verify) checks.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Stage {
    /// Values are defined once, before their uses, and have the types that their operations want.
    Checked,
    /// There are no locals. Blocks are reachable, and in reverse postorder.
    Promoted,
    /// All sites of a handler run on one side.
    Sided,
    /// No handler asks about its kind, counts its loops or aborts through an intrinsic.
    Specialised,
    /// Kernel handlers have become units, which raise nothing and know their sites.
    Fused,
    /// No unit calls, prints or needs what only userspace has.
    Deferred,
    /// No unit formats.
    Expanded,
    /// There are no handlers, and the blocks use only what userspace has.
    Runnable,
    /// Each buffer of a unit has its bound and its kind.
    Bounded,
    /// Each global that a unit uses has a home in the kernel.
    Placed,
}

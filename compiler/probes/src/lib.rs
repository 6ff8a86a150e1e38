//! Resolves probe points to sites, and their variables to reads.
//!
//! `families` has a provider for each kind of probe point, `calls` finds where a user function's
//! calls and returns can be seen, and `variables` turns `$name`, `@cast` and `->` into arithmetic over
//! registers and memory. Aliases, grouping and the IR are not known here.

mod calls;
mod computation;
mod families;
mod pattern;
mod point;
mod site;
mod variables;

use std::cell::{Cell, RefCell};
use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::rc::Rc;
use std::sync::Arc;

use rtap_diagnostic::Diagnostic;
use rtap_target::{Memo, Target};

pub use computation::{Computation, Space, TextPart};
pub use site::{Guard, Occasion, Runs, Site};
pub use variables::{Object, Reading, TypeRef};

/// Answers a compilation's questions about one target, and remembers what is costly to find out.
pub struct Resolver<'t> {
    pub target: &'t dyn Target,
    traced: Traced,
    /// Numbers the guards that need state of their own.
    guards: Cell<i64>,
    known: variables::Answers,
    disassemblies: Memo<Arc<Path>, rtap_target::Result<Rc<calls::Disassembly>>>,
    named_processes: RefCell<BTreeSet<u32>>,
    tracepoint_ids: Memo<&'static str, Option<u32>>,
    counters: RefCell<BTreeMap<String, rtap_ir::Counter>>,
}

/// What `target()` is, and so what a bare `process` means.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub enum Traced {
    #[default]
    Nothing,
    /// The program of `-c`.
    Command(PathBuf),
    /// The pid of `-x`.
    Process(u32),
}

/// What a handler's body asks of the mechanism that runs it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Needs {
    /// It passes an argument to a helper that wants the verifier to know its type, as reading another
    /// task's stack does. Only fentry and tracepoints have those.
    pub typed_arguments: bool,
    /// There is no handler: the matches are only listed, so they need not take a probe.
    pub listing: bool,
    /// It can do without this point, which is optional or came from a wildcard.
    pub is_excusable: bool,
}

/// What a probe point matches.
#[derive(Debug, Default)]
pub struct Found {
    pub sites: Vec<Site>,
    pub warnings: Vec<Diagnostic>,
    /// The matches that cannot be attached, each with the reason.
    pub skipped: Vec<String>,
}

impl<'t> Resolver<'t> {
    pub fn new(target: &'t dyn Target, traced: Traced) -> Resolver<'t> {
        let (guards, known, disassemblies, named_processes, tracepoint_ids, counters) =
            Default::default();
        Resolver {
            target,
            traced,
            guards,
            known,
            disassemblies,
            named_processes,
            tracepoint_ids,
            counters,
        }
    }

    /// What a `.counter(name)` so far has declared.
    pub fn counter(&self, name: &str) -> Option<rtap_ir::Counter> {
        self.counters.borrow().get(name).copied()
    }

    /// The pid of each `process(PID)` so far.
    pub fn named_processes(&self) -> BTreeSet<u32> {
        self.named_processes.borrow().clone()
    }
}

impl From<Vec<Site>> for Found {
    fn from(sites: Vec<Site>) -> Found {
        Found { sites, ..Found::default() }
    }
}

impl Found {
    fn append(&mut self, mut other: Found) {
        if self.sites.is_empty() {
            self.sites = other.sites;
        } else {
            self.sites.append(&mut other.sites);
        }
        self.warnings.append(&mut other.warnings);
        self.skipped.append(&mut other.skipped);
    }

    fn is_empty(&self) -> bool {
        self.sites.is_empty() && self.skipped.is_empty()
    }
}

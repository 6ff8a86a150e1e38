//! The compiler: from a script's text to a [`Program`]. It needs no privilege, and learns about
//! kernels and programs only through a [`Target`].
//!
//! [`Compiler`] has one method for each pass. Each takes what the one before gave.

mod builder;
mod effects;
mod grouping;
mod handler;
mod inline;
mod kernel;
mod legality;
mod library;
mod link;
mod lower;
mod members;
mod middle;
mod optimise;
mod placement;
mod resolve;
mod specialise;
mod types;

use std::path::PathBuf;
use std::sync::Arc;

use rtap_ir::{FileId, Limits, Module, Program, Text};
pub use rtap_probes::Traced;
use rtap_probes::{Resolver, Runs};
use rtap_syntax::ast::Script;
use rtap_syntax::{Diagnostic, Sources};
use rtap_target::Target;
use rustc_hash::FxHashSet;

use crate::handler::Handler;
use crate::library::Library;
use crate::lower::Lowerer;
pub use crate::middle::Optimised;

pub type Errors = Vec<Diagnostic>;

#[derive(Clone, Debug, Default)]
pub struct Options {
    /// `$1`, `@1` and so on.
    pub arguments: Vec<Text>,
    /// `-G NAME=VALUE`.
    pub globals: Vec<(String, String)>,
    /// `-I`: folders of tapsets, which come before the stdlib.
    pub include_dirs: Vec<PathBuf>,
    pub limits: Limits,
    pub traced: Traced,
    /// A `$variable` is 0 if it cannot be found, with a warning, or cannot be read.
    pub skip_bad_variables: bool,
    pub suppress_errors: bool,
    /// Leaves out the report of globals that are written and never read.
    pub hide_unread_globals: bool,
    pub guru_mode: bool,
    /// `--compatible`: the value of `systemtap_v`.
    pub language_version: Option<String>,
}

/// A script whose probes are resolved and whose types are known, in IR that is not yet optimised.
#[derive(Debug)]
pub struct Checked {
    module: Module,
    handlers: Vec<Handler<Runs>>,
    points: Vec<Arc<str>>,
}

impl Checked {
    /// Each site that the script's probes match, as a probe point.
    pub fn points(&self) -> impl Iterator<Item = &str> {
        self.points.iter().map(|point| &**point)
    }
}

/// What the user should hear of even if the script compiles.
#[derive(Default)]
struct Remarks {
    warnings: Vec<Diagnostic>,
    skipped: Vec<String>,
}

pub struct Compiler<'a> {
    target: &'a dyn Target,
    options: &'a Options,
    resolver: Resolver<'a>,
    library: Library<'a>,
    remarks: Remarks,
}

impl<'a> Compiler<'a> {
    pub fn new(
        target: &'a dyn Target,
        options: &'a Options,
        sources: &'a mut Sources,
    ) -> Compiler<'a> {
        let mut remarks = Remarks::default();
        let library = Library::new(target, options, sources, &mut remarks.warnings);
        Compiler {
            target,
            options,
            resolver: Resolver::new(target, options.traced.clone()),
            library,
            remarks,
        }
    }

    /// All the passes.
    pub fn compile(&mut self, file: FileId) -> Result<Program, Errors> {
        let script = self.parse(file)?;
        let checked = self.check(script)?;
        let optimised = self.optimise(checked)?;
        self.generate(optimised)
    }

    /// Pass 1: preprocesses and parses.
    pub fn parse(&mut self, file: FileId) -> Result<Script, Errors> {
        self.library.parse_script(file)
    }

    /// Pass 2: resolves probe points and variables, and infers types while it lowers to IR.
    pub fn check(&mut self, script: Script) -> Result<Checked, Errors> {
        self.library.add_script(script);
        Lowerer::new(&mut self.library, &self.resolver, self.options, &mut self.remarks)
            .lower_script()
    }

    /// Pass 3: inlines, folds, splits the work between kernel and userspace, and places globals.
    pub fn optimise(&mut self, checked: Checked) -> Result<Optimised, Errors> {
        let Checked { module, handlers, .. } = checked;
        middle::optimise(module, handlers, self.options.suppress_errors, &mut self.remarks.warnings)
    }

    /// Pass 4: generates eBPF.
    pub fn generate(
        &mut self,
        Optimised { mut module, blocks, units }: Optimised,
    ) -> Result<Program, Errors> {
        module.members = members::offsets(&units, self.target);
        module.missed_counters = members::missed_counters(&units, self.target);
        let object = rtap_bpf::compile(&module, &units)?;
        let sources = self.sources().files().to_vec();
        Ok(Program {
            sources,
            module,
            blocks,
            object,
            suppress_errors: self.options.suppress_errors,
        })
    }

    /// The lines of `-l`, or of `-L`, for the probe points in `file`.
    pub fn list(&mut self, file: FileId, with_variables: bool) -> Result<Vec<String>, Errors> {
        let points = self.library.parse_points(file)?;
        Lowerer::new(&mut self.library, &self.resolver, self.options, &mut self.remarks)
            .list(&points, with_variables)
    }

    pub fn sources(&self) -> &Sources {
        self.library.sources()
    }

    /// The warnings that have not been taken yet.
    pub fn take_warnings(&mut self) -> Vec<Diagnostic> {
        distinct(std::mem::take(&mut self.remarks.warnings))
    }

    /// The matches that cannot be attached, each with the reason.
    pub fn skipped(&self) -> &[String] {
        &self.remarks.skipped
    }
}

/// A handler is compiled once for each kind of site, so one mistake can be found many times.
fn distinct(mut diagnostics: Vec<Diagnostic>) -> Vec<Diagnostic> {
    let mut seen = FxHashSet::default();
    diagnostics.retain(|diagnostic| seen.insert((diagnostic.span(), diagnostic.message.clone())));
    diagnostics
}

/// Fails if there are any errors.
fn refuse(errors: Errors) -> Result<(), Errors> {
    if errors.is_empty() { Ok(()) } else { Err(distinct(errors)) }
}

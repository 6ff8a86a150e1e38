//! From a syntax tree to typed IR: finds names in the tapsets (`library`), expands probe points to
//! sites (`resolve`), and infers types while it emits IR (`lower`).

mod library;
mod lower;
mod resolve;
mod types;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use rtap_diagnostic::{Diagnostic, Errors, Severity, Sources};
use rtap_ir::{Confinement, Draft, FileId, Handler, Limits, StandIn, Text};
use rtap_probes::Resolver;
pub use rtap_probes::Traced;
use rtap_syntax::ast::Script;
use rtap_target::Target;

use crate::library::Library;
pub use crate::library::tapsets_in;
use crate::lower::Lowerer;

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
    pub draft: Draft,
    points: Vec<Arc<str>>,
}

impl Checked {
    /// Each site that the script's probes match, as a probe point.
    pub fn points(&self) -> impl Iterator<Item = &str> {
        self.points.iter().map(|point| &**point)
    }
}

/// What the user should hear of even if the script compiles.
#[derive(Clone, Default)]
struct Remarks {
    warnings: Vec<Diagnostic>,
    skipped: Vec<String>,
}

pub struct Checker<'a> {
    options: &'a Options,
    resolver: Resolver<'a>,
    library: Library<'a>,
    remarks: Remarks,
}

impl<'a> Checker<'a> {
    pub fn new(
        target: &'a dyn Target,
        options: &'a Options,
        setting: (Confinement, rtap_ir::Audience),
        sources: &'a mut Sources,
    ) -> Checker<'a> {
        let mut remarks = Remarks::default();
        let library = Library::new(target, options, setting, sources, &mut remarks.warnings);
        Checker {
            options,
            resolver: Resolver::new(target, options.traced.clone()),
            library,
            remarks,
        }
    }

    /// Parses with the tapsets' macros at hand.
    pub fn parse(&mut self, file: FileId) -> Result<Script, Errors> {
        self.library.parse_script(file)
    }

    /// Code without effect is checked too. If only that is wrong, it is left out, with a warning.
    pub fn check(&mut self, script: Script) -> Result<Checked, Errors> {
        self.library.add_script(script);
        let (before, is_well_formed) = (self.remarks.clone(), self.library.errors.is_empty());
        let errors = match self.lowerer().lower_script() {
            Err(errors) if is_well_formed && self.library.restart() => errors,
            outcome => return outcome,
        };
        let first = std::mem::replace(&mut self.remarks, before);
        let Ok(checked) = self.lowerer().without_dead_code().lower_script() else {
            self.remarks = first;
            return Err(errors);
        };
        self.remarks.warnings.extend(errors.into_iter().map(|error| {
            let notes = vec!["this code has no effect, so it is left out".into()];
            Diagnostic { severity: Severity::Warning, notes, ..error }
        }));
        Ok(checked)
    }

    pub fn list(&mut self, file: FileId, with_variables: bool) -> Result<Vec<String>, Errors> {
        let points = self.library.parse_points(file)?;
        self.lowerer().list(&points, with_variables)
    }

    fn lowerer(&mut self) -> Lowerer<'_, 'a> {
        Lowerer::new(&mut self.library, &self.resolver, self.options, &mut self.remarks)
    }

    /// For [`Draft::stand_ins`].
    pub fn stand_ins(&self, draft: &Draft) -> BTreeMap<(Arc<Path>, u64), StandIn> {
        self.resolver.stand_ins(draft.handlers.iter().flat_map(Handler::events))
    }

    pub fn sources(&self) -> &Sources {
        self.library.sources()
    }

    pub fn take_warnings(&mut self) -> Vec<Diagnostic> {
        std::mem::take(&mut self.remarks.warnings)
    }

    pub fn skipped(&self) -> &[String] {
        &self.remarks.skipped
    }
}

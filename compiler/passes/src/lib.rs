//! The compiler: from a script's text to a [`Program`]. It needs no privilege, and learns about
//! kernels and programs only through a [`Target`].
//!
//! [`Compiler`] has one method for each of `-p1` to `-p4`. Each takes what the one before gave.

mod members;
mod pipeline;

use rtap_check::Checker;
pub use rtap_check::{Checked, Options, Traced, tapsets_in};
pub use rtap_diagnostic::Errors;
use rtap_diagnostic::{Diagnostic, Sources, distinct};
use rtap_ir::{Audience, Confinement, Draft, FileId, Program, Stage};
use rtap_syntax::ast::Script;
use rtap_target::Target;

pub use crate::pipeline::{PASSES, Pass};
use crate::pipeline::{UNOPTIMISED, verify_after};

pub struct Compiler<'a> {
    target: &'a dyn Target,
    checker: Checker<'a>,
    warnings: Vec<Diagnostic>,
}

impl<'a> Compiler<'a> {
    pub fn new(
        target: &'a dyn Target,
        options: &'a Options,
        sources: &'a mut Sources,
    ) -> Compiler<'a> {
        Compiler::in_setting(target, options, Default::default(), sources)
    }

    pub fn in_setting(
        target: &'a dyn Target,
        options: &'a Options,
        setting: (Confinement, Audience),
        sources: &'a mut Sources,
    ) -> Compiler<'a> {
        Compiler {
            target,
            checker: Checker::new(target, options, setting, sources),
            warnings: Vec::new(),
        }
    }

    /// `-p1`: preprocesses and parses.
    pub fn parse(&mut self, file: FileId) -> Result<Script, Errors> {
        self.checker.parse(file)
    }

    /// `-p2`: resolves probe points and variables, and infers types while it lowers to IR.
    pub fn check(&mut self, script: Script) -> Result<Checked, Errors> {
        let checked = self.checker.check(script)?;
        verify_after("check", &checked.draft, Stage::Checked)?;
        Ok(checked)
    }

    /// `-p3`: inlines, folds, splits the work between kernel and userspace, and places globals.
    pub fn optimise(&mut self, checked: Checked) -> Result<Draft, Errors> {
        self.run(PASSES, checked.draft)
    }

    /// In place of [`Compiler::optimise`], for a test of it: a script of userspace blocks, as it
    /// was checked.
    pub fn leave_unoptimised(&mut self, checked: Checked) -> Result<Draft, Errors> {
        self.run(UNOPTIMISED, checked.draft)
    }

    fn run(&mut self, passes: &[Pass], mut draft: Draft) -> Result<Draft, Errors> {
        draft.module.features = members::features(self.target);
        draft.stand_ins = self.checker.stand_ins(&draft);
        let outcome = passes.iter().try_for_each(|pass| pass.run(&mut draft));
        self.warnings.append(&mut draft.warnings);
        outcome.map(|()| draft)
    }

    /// `-p4`: generates eBPF.
    pub fn generate(&mut self, draft: Draft) -> Result<Program, Errors> {
        let Draft { mut module, blocks, units, suppress_errors, .. } = draft;
        module.features.preemption_guard = members::preemption_guard(&module, &units, self.target);
        module.features.task = units.first().and_then(|_| members::task_layout(self.target));
        module.features.word_cast = members::word_cast(&units, self.target);
        module.members = members::offsets(&units, self.target);
        module.missed_counters = members::missed_counters(&units, self.target);
        let object = rtap_bpf::compile(&module, &units)?;
        let sources = self.sources().files().to_vec();
        Ok(Program { sources, module, blocks, object, suppress_errors })
    }

    /// The lines of `-l`, or of `-L`, for the probe points in `file`.
    pub fn list(&mut self, file: FileId, with_variables: bool) -> Result<Vec<String>, Errors> {
        self.checker.list(file, with_variables)
    }

    pub fn sources(&self) -> &Sources {
        self.checker.sources()
    }

    /// The warnings that have not been taken yet.
    pub fn take_warnings(&mut self) -> Vec<Diagnostic> {
        distinct([self.checker.take_warnings(), std::mem::take(&mut self.warnings)].concat())
    }

    /// The matches that cannot be attached, each with the reason.
    pub fn skipped(&self) -> &[String] {
        self.checker.skipped()
    }
}

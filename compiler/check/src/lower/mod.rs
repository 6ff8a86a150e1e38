//! Lowers syntax to IR, and checks it on the way.
//!
//! A function is lowered when it is first called, so nothing unused is looked at. Types are inferred
//! across the whole script, so a value's type is filled in at the end, by `finish`.

mod aggregate;
mod body;
mod call;
mod counters;
mod entry;
mod expression;
mod finish;
mod globals;
mod guards;
mod listing;
mod metrics;
mod names;
mod overrides;
mod pointers;
mod print;
mod probe;
mod regex;

mod statement;
mod target;
mod unread;
mod variable;

use rtap_diagnostic::{Diagnostic, Errors};
use rtap_ir::builder::text_recipe;
use rtap_ir::{Module, Span, Spellers};
use rtap_probes::Resolver;
use rtap_syntax::ast::{Name, Script};

use self::body::Body;
use self::call::Functions;
use self::globals::Globals;
use self::probe::Probes;
use crate::library::Library;
use crate::types::Types;
use crate::{Checked, Options, Remarks};

/// A declaration, by the address of its syntax.
type Identity = *const ();

pub struct Lowerer<'l, 'a> {
    library: &'l mut Library<'a>,
    resolver: &'l Resolver<'a>,
    options: &'l Options,
    remarks: &'l mut Remarks,
    errors: Errors,
    types: Types,
    module: Module,
    globals: Globals,
    functions: Functions,
    probes: Probes,
    /// Those that `@perf` reads.
    counters: Vec<Name>,
    spellers: Spellers,
    drops_dead_code: bool,
    /// How deep in expressions and calls the lowering is.
    depth: usize,
    /// The handler or function being lowered.
    body: Body,
}

impl<'l, 'a> Lowerer<'l, 'a> {
    pub fn new(
        library: &'l mut Library<'a>,
        resolver: &'l Resolver<'a>,
        options: &'l Options,
        remarks: &'l mut Remarks,
    ) -> Self {
        let body = Body::new("", Span::default(), library.script_file());
        Lowerer {
            resolver,
            options,
            remarks,
            errors: Vec::new(),
            types: Types::default(),
            module: Module {
                functions: [text_recipe()].into_iter().collect(),
                audience: library.audience().clone(),
                confinement: library.confinement().clone(),
                ..Module::new(library.architecture(), options.limits)
            },
            globals: Globals::default(),
            functions: Functions::default(),
            probes: Probes::default(),
            counters: Vec::new(),
            spellers: Spellers::default(),
            drops_dead_code: false,
            depth: 0,
            body,
            library,
        }
    }

    pub fn without_dead_code(self) -> Self {
        Lowerer { drops_dead_code: true, ..self }
    }

    pub fn lower_script(mut self) -> Result<Checked, Errors> {
        self.declare_script_globals();
        self.lower_probes();
        if self.errors.is_empty() && self.probes.handlers.is_empty() {
            let note = "a script needs at least one, such as `probe begin { println(\"hello\") exit() }`; an optional one may match nothing";
            self.errors.push(Diagnostic::error("the script has no probe to run").note(note));
        }
        self.introduce_processes();
        self.declare_counters();
        self.lower_probes();
        self.check_calls_in_walks();
        self.apply_overrides();
        self.add_own_probes();
        self.take_errors()?;
        let mut unassigned: Vec<Diagnostic> =
            std::mem::take(&mut self.probes.unassigned).into_values().flatten().collect();
        unassigned.sort_by_key(Diagnostic::span);
        self.remarks.warnings.extend(unassigned);
        Ok(self.finish())
    }

    /// Those that show the globals which the script never reads.
    fn add_own_probes(&mut self) {
        if !self.errors.is_empty() {
            return;
        }
        let probes = self.metrics_probe().into_iter().chain(self.unread_globals_probe()).collect();
        if self.errors.is_empty() {
            let points = self.probes.points.len();
            self.library.add_script(Script { probes, ..Script::default() });
            self.lower_probes();
            self.probes.points.truncate(points);
        }
    }

    fn lower_probes(&mut self) {
        while let Some(probe) = self.library.next_probe() {
            self.probe(&probe);
        }
    }

    fn take_errors(&mut self) -> Result<(), Errors> {
        let mut errors = std::mem::take(&mut self.library.errors);
        errors.append(&mut self.errors);
        rtap_diagnostic::refuse(errors)
    }

    /// Reports an error. One inside a tapset also shows what in the script led there.
    fn error(&mut self, mut error: Diagnostic) {
        let elsewhere = error.span().is_some_and(|span| !self.library.is_in_script(span));
        // How the stdlib is written is no help with a mistake in the script.
        error.related.retain(|label| elsewhere || !self.library.is_stdlib(label.span.file));
        self.errors.push(match self.body.origin.filter(|_| elsewhere) {
            Some(origin) => error.secondary(origin, "needed here"),
            None => error,
        });
    }
}

//! Lowers syntax to IR, and checks it on the way.
//!
//! A function is lowered when it is first called, so nothing unused is looked at. Types are inferred
//! across the whole script, so a value's type is filled in at the end, by `settle`.

mod aggregate;
mod body;
mod call;
mod entry;
mod expression;
mod globals;
mod listing;
mod overrides;
mod pointers;
mod print;
mod probe;
mod regex;
mod settle;
mod statement;
mod target;
mod unread;
mod variable;

use std::sync::Arc;

use rtap_ir::{FunctionId, GlobalId, IndexVec, Module, Span};
use rtap_probes::{Resolver, Runs};
use rtap_syntax::Diagnostic;
use rustc_hash::FxHashMap;

use self::body::{Body, Draft};
use self::call::Callee;
use self::entry::SavedKey;
use self::globals::GlobalDraft;
use crate::builder::text_recipe;
use crate::handler::Handler;
use crate::library::Library;
use crate::types::{Ty, Types};
use crate::{Checked, Errors, Options, Remarks};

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
    globals: IndexVec<GlobalId, GlobalDraft>,
    global_ids: FxHashMap<Identity, GlobalId>,
    callees: FxHashMap<Identity, Callee>,
    /// The functions of the module whose types are yet to be filled in, with their results.
    drafts: Vec<(FunctionId, Option<Ty>, Draft)>,
    handlers: Vec<Handler<Runs>>,
    handler_drafts: Vec<Draft>,
    points: Vec<Arc<str>>,
    /// The arrays that carry values from a function's entry to its return.
    saved: FxHashMap<SavedKey, GlobalId>,
    /// The number of sites and of probe points so far, which gives each a number of its own.
    serial: u32,
    /// The first read of each local that some handler never assigns; `None` once one does.
    unassigned: FxHashMap<Span, Option<Diagnostic>>,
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
                ..Module::new(library.architecture(), options.limits)
            },
            globals: IndexVec::new(),
            global_ids: FxHashMap::default(),
            callees: FxHashMap::default(),
            drafts: Vec::new(),
            handlers: Vec::new(),
            handler_drafts: Vec::new(),
            points: Vec::new(),
            saved: FxHashMap::default(),
            serial: 0,
            unassigned: FxHashMap::default(),
            depth: 0,
            body,
            library,
        }
    }

    pub fn lower_script(mut self) -> Result<Checked, Errors> {
        self.declare_script_globals();
        self.lower_probes();
        if self.errors.is_empty() && self.handlers.is_empty() {
            let note = "a script needs at least one, such as `probe begin { println(\"hello\") exit() }`; an optional one may match nothing";
            self.errors.push(Diagnostic::error("the script has no probe to run").note(note));
        }
        self.apply_overrides();
        if !self.options.hide_unread_globals
            && let Some(text) = self.unread_globals_report()
        {
            let points = self.points.len();
            self.library.extend_script("<unread globals>", &text);
            self.lower_probes();
            self.points.truncate(points);
        }
        self.take_errors()?;
        let mut unassigned: Vec<Diagnostic> =
            std::mem::take(&mut self.unassigned).into_values().flatten().collect();
        unassigned.sort_by_key(Diagnostic::span);
        self.remarks.warnings.extend(unassigned);
        Ok(self.settle())
    }

    fn lower_probes(&mut self) {
        while let Some(probe) = self.library.next_probe() {
            self.probe(&probe);
        }
    }

    fn take_errors(&mut self) -> Result<(), Errors> {
        let mut errors = std::mem::take(&mut self.library.errors);
        errors.append(&mut self.errors);
        crate::refuse(errors)
    }

    /// Reports an error. One inside a tapset also shows what in the script led there.
    fn error(&mut self, mut error: Diagnostic) {
        let elsewhere = error.span().is_some_and(|span| span.file != self.library.script_file());
        // How the stdlib is written is no help with a mistake in the script.
        error.related.retain(|label| elsewhere || !self.library.is_stdlib(label.span.file));
        self.errors.push(match self.body.origin.filter(|_| elsewhere) {
            Some(origin) => error.secondary(origin, "needed here"),
            None => error,
        });
    }
}

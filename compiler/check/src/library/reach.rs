//! What a piece of syntax may do, with all the functions that it calls. Passes ask this before there
//! is any IR.

use std::ops::BitOr;
use std::rc::Rc;

use rtap_ir::{Effect, FileId, Intrinsic};
use rtap_syntax::Child;
use rtap_syntax::ast::{Expr, ExprKind, Function, Param, Root, Stmt, StmtKind};
use rustc_hash::FxHashMap;

use super::{Declared, Library, PRINT_NAMES};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Reach {
    /// Leaving it out, or doing it twice, would show.
    pub has_effects: bool,
    /// It changes a variable that is not the stdlib's.
    pub assigns: bool,
    /// It reads another task's stack, for which the kernel wants typed arguments.
    pub other_stacks: bool,
    /// It has `$variables` or `@entry`, which mean something else at each site.
    pub uses_site: bool,
}

impl BitOr for Reach {
    type Output = Reach;
    fn bitor(self, other: Reach) -> Reach {
        Reach {
            has_effects: self.has_effects | other.has_effects,
            assigns: self.assigns | other.assigns,
            other_stacks: self.other_stacks | other.other_stacks,
            uses_site: self.uses_site | other.uses_site,
        }
    }
}

/// What one body does itself, and what it calls.
struct Survey<'p> {
    file: FileId,
    /// The parameters, in a function. There, only a change to a global can be seen outside.
    params: Option<&'p [Param]>,
    reach: Reach,
    calls: Vec<Declared<Function>>,
}

impl Library<'_> {
    pub fn reach(&mut self, syntax: Child<'_>, file: FileId) -> Reach {
        let Survey { reach, calls, .. } = self.survey(syntax, file, None);
        self.propagate(calls.clone());
        calls.iter().map(|callee| self.reaches[&Rc::as_ptr(&callee.item)]).fold(reach, Reach::bitor)
    }

    /// Whether a function is lowered for each handler that calls it.
    pub fn uses_site(&mut self, function: &Declared<Function>) -> bool {
        !self.is_stdlib(function.file) && {
            self.propagate(vec![function.clone()]);
            self.reaches[&Rc::as_ptr(&function.item)].uses_site
        }
    }

    /// All such functions that a statement calls, directly or not.
    pub fn site_users(&mut self, statement: &Stmt, file: FileId) -> Vec<Rc<Function>> {
        let (mut pending, mut found) =
            (self.survey(Child::Stmt(statement), file, None).calls, Vec::new());
        while let Some(callee) = pending.pop() {
            if self.uses_site(&callee) && !found.iter().any(|it| Rc::ptr_eq(it, &callee.item)) {
                pending
                    .extend(self.survey(Child::Stmt(&callee.item.body), callee.file, None).calls);
                found.push(callee.item);
            }
        }
        found
    }

    /// Works out these functions and their callees. It does not recurse, as calls may nest very deep.
    fn propagate(&mut self, mut pending: Vec<Declared<Function>>) {
        let mut callers: FxHashMap<*const Function, Vec<*const Function>> = FxHashMap::default();
        while let Some(Declared { item: function, file }) = pending.pop() {
            let id = Rc::as_ptr(&function);
            if !self.reaches.contains_key(&id) {
                let survey = self.survey(Child::Stmt(&function.body), file, Some(&function.params));
                self.reaches.insert(id, survey.reach);
                for callee in survey.calls {
                    callers.entry(Rc::as_ptr(&callee.item)).or_default().push(id);
                    pending.push(callee);
                }
            }
        }
        let mut changed: Vec<_> = callers.keys().copied().collect();
        while let Some(callee) = changed.pop() {
            for &caller in callers.get(&callee).into_iter().flatten() {
                let joined = self.reaches[&caller] | self.reaches[&callee];
                if self.reaches.insert(caller, joined) != Some(joined) {
                    changed.push(caller);
                }
            }
        }
    }

    fn survey<'p>(
        &mut self,
        syntax: Child,
        file: FileId,
        params: Option<&'p [Param]>,
    ) -> Survey<'p> {
        let mut survey = Survey { file, params, reach: Reach::default(), calls: Vec::new() };
        match syntax {
            Child::Stmt(statement) => statement.walk(&mut |child| self.note(child, &mut survey)),
            Child::Expr(expr) => expr.walk(&mut |expr| self.note(Child::Expr(expr), &mut survey)),
        }
        survey
    }

    fn note(&mut self, child: Child, survey: &mut Survey) {
        let is_own = !self.is_stdlib(survey.file);
        let kind = match child {
            Child::Stmt(Stmt { kind: StmtKind::Delete { name, .. }, .. }) => {
                return self.note_change(&name.text, survey);
            }
            Child::Stmt(Stmt { kind: StmtKind::Try { message: Some(name), .. }, .. }) => {
                return self.note_change(&name.text, survey);
            }
            Child::Stmt(Stmt { kind: StmtKind::Foreach(foreach), .. }) => {
                let names = foreach.keys.iter().chain(&foreach.value);
                return names.for_each(|name| self.note_change(&name.text, survey));
            }
            Child::Stmt(_) => return,
            Child::Expr(Expr { kind, .. }) => kind,
        };
        match kind {
            ExprKind::Assign { place, .. } | ExprKind::Increment { place, .. } => match &place.kind
            {
                ExprKind::Variable(name) => self.note_change(name, survey),
                ExprKind::Index { array, .. } => self.note_change(&array.text, survey),
                _ => survey.reach.has_effects = true,
            },
            ExprKind::Entry(_) => survey.reach.uses_site |= is_own,
            ExprKind::Target(target) => {
                let is_general = matches!(
                    target.root,
                    Root::Cast { .. } | Root::Value(_) | Root::Var { .. } | Root::Const(_)
                );
                survey.reach.uses_site |= is_own && !is_general;
            }
            ExprKind::Match { .. } => survey.reach.has_effects |= is_own,
            ExprKind::Call { name, args } => {
                let callees = self.functions(&name.text, Some(args.len()), survey.file);
                let intrinsic = Intrinsic::named(&name.text);
                survey.reach.other_stacks |= intrinsic == Some(Intrinsic::TaskStack);
                survey.reach.has_effects |= match intrinsic {
                    _ if !callees.is_empty() => false,
                    // Like a failed read, the stdlib's errors matter only if its result is used.
                    Some(Intrinsic::Refuse) => false,
                    None if &*name.text == "error" => is_own,
                    Some(Intrinsic::Random) => true,
                    Some(intrinsic) => intrinsic.signature().effect >= Effect::Output,
                    None => {
                        let printer =
                            name.text.strip_prefix('s').filter(|it| PRINT_NAMES.contains(it));
                        printer.is_none() && &*name.text != "__row"
                    }
                };
                survey.calls.extend(callees);
            }
            _ => {}
        }
    }

    fn note_change(&mut self, name: &str, survey: &mut Survey) {
        let shows = survey.params.is_none_or(|params| {
            params.iter().all(|param| &*param.name.text != name)
                && self.global(name, survey.file).is_some()
        });
        survey.reach.has_effects |= shows;
        survey.reach.assigns |= shows && !self.is_stdlib(survey.file);
    }
}

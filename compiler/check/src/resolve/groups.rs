//! Groups sites by what a handler's variables resolve to there, so that a wildcard over thousands
//! of functions is compiled only a few times.

use std::rc::Rc;

use rtap_ir::group_by;
use rtap_probes::{Reading, Resolver, Runs, Site};
use rtap_syntax::Child;
use rtap_syntax::ast::{Expr, ExprKind, Function, Root, Target};

use super::{Answer, Segment, assigned_names, is_saved_on_entry, resolve_target};
use crate::library::Library;

/// What a handler asks that a site could answer in its own way.
#[derive(Default)]
struct Questions<'s> {
    /// Each says whether it stands inside `@entry`.
    targets: Vec<(&'s Target, bool)>,
    /// It names types, which are looked for in the site's own module first.
    casts: bool,
    /// It follows a pointer that a variable holds, so what that points to matters too.
    carries_types: bool,
}

pub fn group_sites(
    sites: Vec<Site>,
    segments: &[Segment],
    library: &mut Library<'_>,
    resolver: &Resolver<'_>,
) -> Vec<Vec<Site>> {
    if sites.len() == 1 {
        return vec![sites];
    }
    let mut functions = Vec::new();
    for segment in segments {
        if !library.is_stdlib(segment.file) {
            functions.extend(library.site_users(&segment.statement, segment.file));
        }
    }
    let questions = Questions::of(segments, &functions);
    let key_of = |site: &Site| {
        let entry = if questions.targets.is_empty() { None } else { site.entry() };
        let answer = |&(target, in_entry): &(&Target, bool)| {
            let asked =
                if in_entry || is_saved_on_entry(target, site) { entry.as_ref()? } else { site };
            match resolve_target(resolver, Some(asked), target, None).ok()? {
                Answer::Number(reading) if !questions.carries_types => {
                    Some(Answer::Number(Reading { ty: None, ..reading }))
                }
                answer => Some(answer),
            }
        };
        let answers: Vec<Option<Answer>> = questions.targets.iter().map(answer).collect();
        let module = questions.casts.then(|| site.module.clone());
        (site.kind(), site.runs == Runs::Never, site.all_guards(), module, answers)
    };
    // Most often all are alike, and there can be too many to move about.
    let first = sites.first().map(key_of);
    if sites.iter().skip(1).all(|site| first == Some(key_of(site))) {
        return first.map(|_| sites).into_iter().collect();
    }
    let keyed = sites.into_iter().map(|site| (Rc::new(key_of(&site)), site));
    group_by(keyed).into_iter().map(|(_, sites)| sites).collect()
}

impl<'s> Questions<'s> {
    fn of(segments: &'s [Segment], functions: &'s [Rc<Function>]) -> Questions<'s> {
        let own = segments.iter().map(|segment| (&segment.statement, false));
        // A function may be called inside `@entry`, or outside.
        let called = functions.iter().flat_map(|it| [(&it.body, false), (&it.body, true)]);
        let bodies = own.chain(called);
        let locals: Vec<_> = bodies.clone().flat_map(|(body, _)| assigned_names(body)).collect();
        let mut questions = Questions::default();
        for (body, in_entry) in bodies {
            body.walk(&mut |child| match child {
                Child::Expr(Expr { kind: ExprKind::Entry(inner), .. }) => {
                    inner.walk(&mut |expr| questions.note(expr, true))
                }
                Child::Expr(Expr { kind: ExprKind::Index { array, .. }, .. }) => {
                    questions.carries_types |= locals.contains(&array.text)
                }
                Child::Expr(expr) => questions.note(expr, in_entry),
                Child::Stmt(_) => {}
            });
        }
        questions
    }

    fn note(&mut self, expr: &'s Expr, in_entry: bool) {
        let ExprKind::Target(target) = &expr.kind else { return };
        match target.root {
            Root::Cast { .. } => self.casts = true,
            Root::Value(_) => self.carries_types = true,
            _ => self.targets.push((target, in_entry)),
        }
    }
}

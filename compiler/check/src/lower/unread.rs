//! Makes the `end` probe that prints the globals which the script writes and never reads.

use rtap_ir::{Constant, Extractor, Span};
use rtap_syntax::ast::{
    Collection, Component, Expr, ExprKind, Foreach, Literal, Name, Probe, ProbePoint, Sort,
    SortKey, Stmt, StmtKind, TypeName,
};

use super::Lowerer;
use super::globals::{Globals, InferredGlobal};
use crate::types::Types;

const SHOWN: [Extractor; 5] =
    [Extractor::Count, Extractor::Min, Extractor::Max, Extractor::Sum, Extractor::Avg];

impl Globals {
    pub(super) fn unread(&self) -> impl Iterator<Item = &InferredGlobal> {
        self.all.iter().filter(|it| it.in_script && it.written && !it.read)
    }
}

impl Lowerer<'_, '_> {
    /// It runs after every other `end`.
    pub(super) fn unread_globals_probe(&mut self) -> Option<Probe> {
        let as_json = self.module.audience.wants_json;
        let unread = self.globals.unread().filter(|_| !self.options.hide_unread_globals);
        let reports = unread.map(|global| report(global, &mut self.types, as_json)).collect();
        probe("end", Some(i64::MAX), reports)
    }
}

/// A line for each element, largest first.
fn report(global: &InferredGlobal, types: &mut Types, as_json: bool) -> Stmt {
    let (walk, span) = (Walk::over(global), global.name.span);
    let mut conversion =
        |ty| if types.name(ty) == Some(TypeName::String) { "\"%s\"" } else { "%d" };
    let conversions: Vec<_> = global.keys.iter().map(|&key| conversion(key)).collect();
    let label = match conversions.is_empty() {
        true => global.name.text.to_string(),
        false => format!("{}[{}]", global.name.text, conversions.join(",")),
    };
    let value = conversion(global.value);
    // A traced program picks such texts as its own name.
    let mut shown = |ty, value: &Expr| match types.name(ty) {
        Some(TypeName::String) if !as_json => call("__printable", vec![value.clone()], span),
        _ => value.clone(),
    };
    let keys: Vec<Expr> =
        global.keys.iter().zip(&walk.keys).map(|(&ty, key)| shown(ty, key)).collect();
    let line = |rest: &str, values: &[Expr]| {
        let format = text(&format!("{label}{rest}\n"), span);
        statement(call("printf", [&[format], &keys[..], values].concat(), span))
    };
    let body = if global.as_aggregate.is_none() {
        line(&format!("={value}"), &[shown(global.value, &walk.element)])
    } else {
        let values = SHOWN.map(|extractor| walk.extract(extractor));
        let shown = SHOWN.map(|extractor| format!(" @{}=%d", extractor.name())).concat();
        let (then, otherwise) = (line(&shown, &values).into(), Some(line(" @count=0", &[]).into()));
        Stmt { kind: StmtKind::If { condition: values[0].clone(), then, otherwise }, span }
    };
    let whole = walk.with(body, Some(Sort { by: SortKey::ValueThenAge, descending: true, span }));
    let kind = if global.as_aggregate.is_some() { "histogram" } else { "gauge" };
    let labels = vec!["key".to_owned(); global.keys.len()];
    if as_json { as_one_global(&global.name.text, &labels, kind, whole) } else { whole }
}

/// The parts of a loop over all of a global.
pub(super) struct Walk {
    name: Name,
    key_names: Vec<Name>,
    pub keys: Vec<Expr>,
    pub element: Expr,
}

impl Walk {
    pub fn over(global: &InferredGlobal) -> Walk {
        let (name, span) = (global.name.clone(), global.name.span);
        // No script can spell these names.
        let key_name = |column| Name { text: format!("{} key {column}", name.text).into(), span };
        let key_names: Vec<Name> = (0..global.keys.len()).map(key_name).collect();
        let variable = |name: &Name| Expr { kind: ExprKind::Variable(name.text.clone()), span };
        let keys: Vec<Expr> = key_names.iter().map(variable).collect();
        let element = match keys.is_empty() {
            true => variable(&name),
            false => {
                Expr { kind: ExprKind::Index { array: name.clone(), keys: keys.clone() }, span }
            }
        };
        Walk { name, key_names, keys, element }
    }

    pub fn extract(&self, extractor: Extractor) -> Expr {
        Expr {
            kind: ExprKind::Extract(extractor, self.element.clone().into()),
            span: self.name.span,
        }
    }

    pub fn with(self, body: Stmt, sort: Option<Sort>) -> Stmt {
        if self.keys.is_empty() {
            return body;
        }
        let (span, over) = (self.name.span, Collection::Array { name: self.name, slice: None });
        let foreach = Foreach { value: None, keys: self.key_names, over, sort, limit: None, body };
        Stmt { kind: StmtKind::Foreach(foreach.into()), span }
    }
}

/// Has the runtime gather what `prints` prints.
pub(super) fn as_one_global(name: &str, labels: &[String], kind: &str, prints: Stmt) -> Stmt {
    let span = prints.span;
    let start = call("__start_global", vec![text(name, span), text(&labels.join(" "), span)], span);
    let end = call("__end_global", vec![text(kind, span)], span);
    Stmt { kind: StmtKind::Block(vec![statement(start), prints, statement(end)]), span }
}

/// `None` if there are no statements.
pub(super) fn probe(point: &str, number: Option<i64>, body: Vec<Stmt>) -> Option<Probe> {
    let span = body.first()?.span;
    let argument = number.map(|number| Literal { value: Constant::Long(number), span });
    let components = vec![Component { name: point.into(), argument, span }];
    let point =
        ProbePoint { components, optional: false, sufficient: false, condition: None, span };
    Some(Probe { points: vec![point], body: Stmt { kind: StmtKind::Block(body), span }, span })
}

pub(super) fn call(name: &str, args: Vec<Expr>, span: Span) -> Expr {
    Expr { kind: ExprKind::Call { name: Name { text: name.into(), span }, args }, span }
}

pub(super) fn statement(expr: Expr) -> Stmt {
    Stmt { span: expr.span, kind: StmtKind::Expr(expr) }
}

fn text(text: &str, span: Span) -> Expr {
    Expr { kind: ExprKind::String(text.as_bytes().into()), span }
}

//! Makes the `end` probe that prints the globals which the script writes and never reads.

use rtap_ir::{Constant, Extractor, Span};
use rtap_syntax::ast::{
    Collection, Component, Expr, ExprKind, Foreach, Literal, Name, Probe, ProbePoint, Sort,
    SortKey, Stmt, StmtKind, TypeName,
};

use super::Lowerer;
use super::globals::InferredGlobal;
use crate::types::Types;

const SHOWN: [Extractor; 5] =
    [Extractor::Count, Extractor::Min, Extractor::Max, Extractor::Sum, Extractor::Avg];

impl Lowerer<'_, '_> {
    /// It runs after every other `end`.
    pub(super) fn unread_globals_probe(&mut self) -> Option<Probe> {
        let unread = self.globals.all.iter().filter(|it| it.in_script && it.written && !it.read);
        let reports: Vec<Stmt> = unread.map(|global| report(global, &mut self.types)).collect();
        let span = reports.first()?.span;
        let argument = Some(Literal { value: Constant::Long(i64::MAX), span });
        let components = vec![Component { name: "end".into(), argument, span }];
        let end =
            ProbePoint { components, optional: false, sufficient: false, condition: None, span };
        Some(Probe { points: vec![end], body: Stmt { kind: StmtKind::Block(reports), span }, span })
    }
}

/// A line for each element, largest first.
fn report(global: &InferredGlobal, types: &mut Types) -> Stmt {
    let (name, span) = (&global.name, global.name.span);
    let expr = |kind| Expr { kind, span };
    let mut conversion =
        |ty| if types.name(ty) == Some(TypeName::String) { "\"%s\"" } else { "%d" };
    // No script can spell these names.
    let key_name = |column| Name { text: format!("{} key {column}", name.text).into(), span };
    let key_names: Vec<Name> = (0..global.keys.len()).map(key_name).collect();
    let keys: Vec<Expr> =
        key_names.iter().map(|key| expr(ExprKind::Variable(key.text.clone()))).collect();

    let (label, element) = if keys.is_empty() {
        (name.text.to_string(), expr(ExprKind::Variable(name.text.clone())))
    } else {
        let conversions: Vec<_> = global.keys.iter().map(|&key| conversion(key)).collect();
        let element = expr(ExprKind::Index { array: name.clone(), keys: keys.clone() });
        (format!("{}[{}]", name.text, conversions.join(",")), element)
    };
    let value = conversion(global.value);
    // A traced program picks such texts as its own name.
    let mut shown = |ty, value: &Expr| match types.name(ty) {
        Some(TypeName::String) => expr(ExprKind::Call {
            name: Name { text: "__printable".into(), span },
            args: vec![value.clone()],
        }),
        _ => value.clone(),
    };
    let shown_keys: Vec<Expr> =
        global.keys.iter().zip(&keys).map(|(&ty, key)| shown(ty, key)).collect();
    let line = |rest: &str, values: &[Expr]| {
        printf(&format!("{label}{rest}\n"), [&shown_keys, values].concat(), span)
    };
    let body = if global.as_aggregate.is_none() {
        line(&format!("={value}"), &[shown(global.value, &element)])
    } else {
        let values =
            SHOWN.map(|extractor| expr(ExprKind::Extract(extractor, element.clone().into())));
        let shown = SHOWN.map(|extractor| format!(" @{}=%d", extractor.name())).concat();
        let (then, otherwise) = (line(&shown, &values).into(), Some(line(" @count=0", &[]).into()));
        Stmt { kind: StmtKind::If { condition: values[0].clone(), then, otherwise }, span }
    };
    if keys.is_empty() {
        return body;
    }
    let over = Collection::Array { name: name.clone(), slice: None };
    let sort = Some(Sort { by: SortKey::ValueThenAge, descending: true, span });
    let foreach = Foreach { value: None, keys: key_names, over, sort, limit: None, body };
    Stmt { kind: StmtKind::Foreach(foreach.into()), span }
}

fn printf(format: &str, mut args: Vec<Expr>, span: Span) -> Stmt {
    args.insert(0, Expr { kind: ExprKind::String(format.as_bytes().into()), span });
    let kind = ExprKind::Call { name: Name { text: "printf".into(), span }, args };
    Stmt { kind: StmtKind::Expr(Expr { kind, span }), span }
}

//! `@probewrite(variable)`: lets an alias ask whether the probe's own body assigns a variable.

use std::sync::Arc;

use rtap_syntax::ast::{Expr, ExprKind, Stmt};
use rtap_syntax::{Child, ChildMut};

use super::Segment;

/// Replaces each use with 1 or 0. The answer for a `$variable` is 0, as none can be written.
pub fn answer(mut segments: Vec<Segment>) -> Vec<Segment> {
    let mut written = Vec::new();
    for segment in segments.iter().filter(|segment| !segment.from_alias) {
        segment.statement.walk(&mut |child| {
            if let Child::Expr(Expr {
                kind: ExprKind::Assign { place, .. } | ExprKind::Increment { place, .. },
                ..
            }) = child
            {
                written.extend(name(place).cloned());
            }
        });
    }
    segments.iter_mut().for_each(|segment| in_statement(&mut segment.statement, &written));
    segments
}

fn name(place: &Expr) -> Option<&Arc<str>> {
    match &place.kind {
        ExprKind::Variable(name) => Some(name),
        ExprKind::Index { array, .. } => Some(&array.text),
        _ => None,
    }
}

fn in_statement(statement: &mut Stmt, written: &[Arc<str>]) {
    statement.for_each_child_mut(|child| match child {
        ChildMut::Stmt(statement) => in_statement(statement, written),
        ChildMut::Expr(expr) => in_expression(expr, written),
    });
}

fn in_expression(expr: &mut Expr, written: &[Arc<str>]) {
    match &expr.kind {
        ExprKind::Operator { name: operator, args } if &*operator.text == "probewrite" => {
            let yes = args.iter().filter_map(name).any(|name| written.contains(name));
            expr.kind = ExprKind::Long(yes.into());
        }
        _ => expr.for_each_child_mut(|child| in_expression(child, written)),
    }
}

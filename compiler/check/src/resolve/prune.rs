//! Drops the assignments to variables that a handler never reads, before anything in them is
//! resolved. An alias offers many variables, and a script pays, or fails, only for those it uses.

use std::sync::Arc;

use rtap_ir::FileId;
use rtap_syntax::Child;
use rtap_syntax::ast::{AssignOp, Expr, ExprKind, Stmt, StmtKind};
use rustc_hash::FxHashSet;

use super::Segment;
use crate::library::Library;

/// If it is `thorough`, it drops all code without effect, whoever wrote it.
pub fn prune(segments: &mut [Segment], library: &mut Library<'_>, thorough: bool) {
    let mut pruner = Pruner {
        library,
        read: FxHashSet::default(),
        file: FileId(0),
        from_alias: false,
        thorough,
    };
    loop {
        let before = pruner.read.len();
        for segment in segments.iter().rev() {
            (pruner.file, pruner.from_alias) = (segment.file, segment.from_alias || thorough);
            pruner.survey(&segment.statement);
        }
        if pruner.read.len() == before {
            break;
        }
    }
    for segment in segments {
        (pruner.file, pruner.from_alias) = (segment.file, segment.from_alias || thorough);
        pruner.sweep(&mut segment.statement);
    }
}

/// The variables that a statement assigns, in order, with repeats.
pub fn assigned_names(statement: &Stmt) -> Vec<Arc<str>> {
    let mut names = Vec::new();
    statement.walk(&mut |child| {
        if let Child::Expr(Expr { kind: ExprKind::Assign { place, .. }, .. }) = child
            && let ExprKind::Variable(name) = &place.kind
        {
            names.push(name.clone());
        }
    });
    names
}

struct Pruner<'p, 'a> {
    library: &'p mut Library<'a>,
    read: FxHashSet<Arc<str>>,
    file: FileId,
    from_alias: bool,
    thorough: bool,
}

impl Pruner<'_, '_> {
    /// Notes what the statement reads if it has to stay, and says whether it has to.
    fn survey(&mut self, statement: &Stmt) -> bool {
        match &statement.kind {
            StmtKind::Block(statements) => {
                statements.iter().rev().fold(false, |stays, inner| self.survey(inner) | stays)
            }
            StmtKind::If { condition, then, otherwise } => {
                let stays = otherwise.as_ref().is_some_and(|otherwise| self.survey(otherwise))
                    | self.survey(then);
                let stays = stays || !self.from_alias || !self.is_harmless(condition);
                stays.then(|| condition.walk(&mut |expr| self.note_read(expr))).is_some()
            }
            StmtKind::Try { body, handler, .. } => {
                self.survey(handler) | self.survey(body) || !self.from_alias
            }
            StmtKind::Expr(expr) if self.is_dead(expr) => false,
            _ => {
                statement.walk(&mut |child| {
                    if let Child::Expr(expr) = child {
                        self.note_read(expr);
                    }
                });
                true
            }
        }
    }

    fn note_read(&mut self, expr: &Expr) {
        match &expr.kind {
            ExprKind::Variable(name) => _ = self.read.insert(name.clone()),
            ExprKind::Index { array, .. } => _ = self.read.insert(array.text.clone()),
            _ => {}
        }
    }

    /// Empties what does not have to stay, and says whether anything does.
    fn sweep(&mut self, statement: &mut Stmt) -> bool {
        let stays = match &mut statement.kind {
            StmtKind::Block(statements) => {
                statements.retain_mut(|inner| self.sweep(inner));
                !statements.is_empty()
            }
            StmtKind::If { condition, then, otherwise } => {
                let stays = otherwise.as_mut().is_some_and(|otherwise| self.sweep(otherwise))
                    | self.sweep(then);
                stays || !self.from_alias || !self.is_harmless(condition)
            }
            StmtKind::Try { body, handler, .. } => {
                self.sweep(handler) | self.sweep(body) || !self.from_alias
            }
            StmtKind::Expr(expr) => !self.is_dead(expr),
            _ => true,
        };
        if !stays {
            statement.kind = StmtKind::Block(Vec::new());
        }
        stays
    }

    /// A call that stands alone is meant to do something, and stays so that it can be refused.
    fn is_dead(&mut self, expr: &Expr) -> bool {
        let may_go = self.thorough
            && !self.library.is_stdlib(self.file)
            && !matches!(expr.kind, ExprKind::Call { .. });
        self.is_unused_assignment(expr) || (may_go && self.is_harmless(expr))
    }

    fn is_unused_assignment(&mut self, expr: &Expr) -> bool {
        let ExprKind::Assign { op, place, value } = &expr.kind else { return false };
        let ExprKind::Variable(name) = &place.kind else { return false };
        (*op != AssignOp::Sample || self.thorough)
            && !self.read.contains(name)
            && (self.from_alias || matches!(value.kind, ExprKind::Target(_)))
            && self.library.global(name, self.file).is_none()
            && (self.is_unused_assignment(value) || self.is_harmless(value))
    }

    /// Whether leaving it out would not show. The stdlib computes its variables without side effects,
    /// and its functions are not even looked up, since that would bring in their files' probes.
    fn is_harmless(&mut self, expr: &Expr) -> bool {
        if !self.library.is_stdlib(self.file) {
            return !self.library.reach(Child::Expr(expr), self.file).has_effects;
        }
        let mut assigns = false;
        expr.walk(&mut |inner| {
            assigns |= matches!(inner.kind, ExprKind::Assign { .. } | ExprKind::Increment { .. })
        });
        !assigns
    }
}

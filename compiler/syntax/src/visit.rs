//! Visits the direct children of a node, in source order, so that a pass needs no big `match`.

use crate::ast::{Access, Collection, Expr, ExprKind, Foreach, Root, Stmt, StmtKind, Target};

/// A child of a statement.
#[derive(Clone, Copy, Debug)]
pub enum Child<'a> {
    Expr(&'a Expr),
    Stmt(&'a Stmt),
}

#[derive(Debug)]
pub enum ChildMut<'a> {
    Expr(&'a mut Expr),
    Stmt(&'a mut Stmt),
}

macro_rules! visitors {
    ($method:ident, $child:ident, $iter:ident $(, $mut:tt)?) => {
        impl Expr {
            pub fn $method<'a>(&'a $($mut)? self, mut visit: impl FnMut(&'a $($mut)? Expr)) {
                match &$($mut)? self.kind {
                    ExprKind::Long(_) | ExprKind::String(_) | ExprKind::Variable(_) => {}
                    ExprKind::Index { keys: all, .. }
                    | ExprKind::Call { args: all, .. }
                    | ExprKind::Operator { args: all, .. } => all.$iter().for_each(visit),
                    ExprKind::In { keys, .. } => keys.$iter().flatten().for_each(visit),
                    ExprKind::Unary(_, only)
                    | ExprKind::Match { text: only, .. }
                    | ExprKind::Increment { place: only, .. }
                    | ExprKind::Entry(only)
                    | ExprKind::Defined(only)
                    | ExprKind::Extract(_, only) => visit(only),
                    ExprKind::Binary(_, left, right)
                    | ExprKind::Concat(left, right)
                    | ExprKind::And(left, right)
                    | ExprKind::Or(left, right)
                    | ExprKind::Assign { place: left, value: right, .. } => {
                        visit(left);
                        visit(right);
                    }
                    ExprKind::Ternary { condition, then, otherwise } => {
                        visit(condition);
                        visit(then);
                        visit(otherwise);
                    }
                    ExprKind::Target(target) => target.$method(visit),
                    ExprKind::Histogram(histogram) => visit(&$($mut)? histogram.aggregate),
                    ExprKind::Bucket { histogram, index } => {
                        visit(&$($mut)? histogram.aggregate);
                        visit(index);
                    }
                }
            }
        }

        impl Target {
            pub fn $method<'a>(&'a $($mut)? self, mut visit: impl FnMut(&'a $($mut)? Expr)) {
                if let Root::Cast { operand, .. } | Root::Value(operand) = &$($mut)? self.root {
                    visit(operand);
                }
                for access in self.path.$iter() {
                    if let Access::Index(index) = access {
                        visit(index);
                    }
                }
            }
        }

        impl Stmt {
            pub fn $method<'a>(&'a $($mut)? self, mut visit: impl FnMut($child<'a>)) {
                match &$($mut)? self.kind {
                    StmtKind::Break | StmtKind::Continue | StmtKind::Next => {}
                    StmtKind::Expr(expr) => visit($child::Expr(expr)),
                    StmtKind::Return(value) => value.$iter().map($child::Expr).for_each(visit),
                    StmtKind::Block(stmts) => stmts.$iter().map($child::Stmt).for_each(visit),
                    StmtKind::If { condition, then, otherwise } => {
                        visit($child::Expr(condition));
                        visit($child::Stmt(then));
                        if let Some(otherwise) = otherwise {
                            visit($child::Stmt(otherwise));
                        }
                    }
                    StmtKind::For { init, condition, step, body } => {
                        for part in [init, condition, step].into_iter().flatten() {
                            visit($child::Expr(part));
                        }
                        visit($child::Stmt(body));
                    }
                    StmtKind::Foreach(foreach) => {
                        let Foreach { over, limit, body, .. } = &$($mut)? **foreach;
                        match over {
                            Collection::Array { slice, .. } => {
                                slice.$iter().flatten().flatten().map($child::Expr).for_each(&mut visit)
                            }
                            Collection::Histogram(histogram) => {
                                visit($child::Expr(&$($mut)? histogram.aggregate))
                            }
                        }
                        limit.$iter().map($child::Expr).for_each(&mut visit);
                        visit($child::Stmt(body));
                    }
                    StmtKind::Delete { keys, .. } => {
                        keys.$iter().flatten().flatten().map($child::Expr).for_each(visit)
                    }
                    StmtKind::Try { body, handler, .. } => {
                        visit($child::Stmt(body));
                        visit($child::Stmt(handler));
                    }
                }
            }
        }
    };
}

visitors!(for_each_child, Child, iter);
visitors!(for_each_child_mut, ChildMut, iter_mut, mut);

impl Expr {
    /// Visits this expression and every one inside it, parents first.
    pub fn walk<'a>(&'a self, visit: &mut impl FnMut(&'a Expr)) {
        visit(self);
        self.for_each_child(|child| child.walk(visit));
    }
}

impl Stmt {
    /// Visits this statement, and every statement and expression inside it, parents first.
    pub fn walk<'a>(&'a self, visit: &mut impl FnMut(Child<'a>)) {
        visit(Child::Stmt(self));
        self.for_each_child(|child| match child {
            Child::Stmt(stmt) => stmt.walk(visit),
            Child::Expr(expr) => expr.walk(&mut |expr| visit(Child::Expr(expr))),
        });
    }

    /// Whether it, or any statement inside it, is `wanted`.
    pub fn holds(&self, wanted: impl Fn(&StmtKind) -> bool) -> bool {
        let mut found = false;
        self.walk(&mut |child| found |= matches!(child, Child::Stmt(inner) if wanted(&inner.kind)));
        found
    }
}

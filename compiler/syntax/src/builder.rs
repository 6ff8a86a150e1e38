//! The grammar's actions. Those that find a mistake note it and go on, so that a run reports several.

use rtap_ir::{BinaryOp, Constant, Span};

use crate::Diagnostic;
use crate::ast::*;
use crate::limits::Expansion;

pub enum Declaration {
    Globals(Vec<Global>),
    Function(Function),
    Probe(Probe),
    Alias(Alias),
}

pub struct Builder {
    pub errors: Vec<Diagnostic>,
    pub expansion: Expansion,
}

pub fn expr(kind: ExprKind, span: Span) -> Expr {
    Expr { kind, span }
}

pub fn stmt(kind: StmtKind, span: Span) -> Stmt {
    Stmt { kind, span }
}

pub fn binary(
    left: Expr,
    make: impl FnOnce(Box<Expr>, Box<Expr>) -> ExprKind,
    right: Expr,
) -> Expr {
    let span = left.span.to(right.span);
    expr(make(left.into(), right.into()), span)
}

pub fn target(root: Root) -> Box<Target> {
    Box::new(Target { root, path: Vec::new(), address_of: false, pretty: Pretty::None })
}

/// `$name` or `$$name`.
pub fn variable(text: &str, span: Span) -> Expr {
    let root = match text.strip_prefix("$$") {
        Some(name) => Root::Context(Name { text: name.into(), span }),
        None => Root::Variable(Name { text: text[1..].into(), span }),
    };
    expr(ExprKind::Target(target(root)), span)
}

/// Lengthens a target expression, or starts one from any other value.
fn extend(value: Expr, end: Span, change: impl FnOnce(&mut Target)) -> Expr {
    let mut extended = match value.kind {
        ExprKind::Target(inner) if !inner.address_of && inner.pretty == Pretty::None => inner,
        kind => target(Root::Value(expr(kind, value.span))),
    };
    change(&mut extended);
    expr(ExprKind::Target(extended), value.span.to(end))
}

pub fn member(value: Expr, name: Name) -> Expr {
    extend(value, name.span, |target| target.path.push(Access::Member(name)))
}

pub fn pretty(value: Expr, pretty: Pretty, end: Span) -> Expr {
    extend(value, end, |target| target.pretty = pretty)
}

impl Builder {
    /// Notes a mistake, and gives something to stand in its place.
    pub fn refuse(&mut self, error: Diagnostic) -> Expr {
        let span = error.span().unwrap_or_default();
        self.errors.push(error);
        expr(ExprKind::Variable("".into()), span)
    }

    /// Whether the script may grow by a copy of this size.
    pub fn may_copy(&mut self, size: usize, what: &str, span: Span) -> bool {
        !self.expansion.is_exhausted()
            && self
                .expansion
                .grow(size, what, span)
                .map_err(|error| self.errors.push(error))
                .is_ok()
    }

    pub fn global(
        &mut self,
        name: Name,
        wraps: bool,
        size: Option<Literal>,
        initial: Option<Literal>,
    ) -> Global {
        if let Some(initial) = initial.as_ref().filter(|_| wraps || size.is_some()) {
            self.refuse(
                Diagnostic::error("an array cannot have an initial value")
                    .at(initial.span)
                    .note("fill it in `probe begin`"),
            );
        }
        let size = size.map(|size| match size.value {
            Constant::Long(elements @ 1..=0x7fff_ffff) => elements as u32,
            _ => {
                self.refuse(
                    Diagnostic::error("an array's size is a number from 1 to 2147483647")
                        .at(size.span),
                );
                1
            }
        });
        Global { name, private: false, wraps, size, initial }
    }

    pub fn type_name(&mut self, name: Name) -> TypeName {
        if !matches!(&*name.text, "long" | "string") {
            let error = Diagnostic::error(format!("there is no type called `{}`", name.text));
            self.refuse(error.at(name.span).note("the types are `long` and `string`"));
        }
        if &*name.text == "string" { TypeName::String } else { TypeName::Long }
    }

    pub fn point(name: Name, argument: Option<Literal>, end: Span) -> ProbePoint {
        let span = name.span.to(end);
        let components = vec![Component { name: name.text, argument, span }];
        ProbePoint { components, optional: false, sufficient: false, condition: None, span }
    }

    /// Every head followed by every tail.
    pub fn join_points(
        &mut self,
        mut heads: Vec<ProbePoint>,
        tails: Vec<ProbePoint>,
    ) -> Vec<ProbePoint> {
        let weight = |points: &[ProbePoint]| -> usize {
            points
                .iter()
                .map(|point| point.components.len() + point.condition.as_ref().map_or(0, size))
                .sum()
        };
        if heads.len() > 1 || tails.len() > 1 {
            let copied = weight(&heads).saturating_mul(tails.len())
                + weight(&tails).saturating_mul(heads.len());
            if !self.may_copy(copied, "brace expansion", tails[0].span) {
                heads.truncate(1);
                return heads;
            }
        }
        let mut points = Vec::new();
        for head in heads {
            for (mut point, tail) in std::iter::repeat_n(head, tails.len()).zip(&tails) {
                point.components.extend(tail.components.iter().cloned());
                restrict(&mut point, (tail.optional, tail.sufficient), &tail.condition);
                points.push(point);
            }
        }
        points
    }

    pub fn finish_points(
        &mut self,
        mut points: Vec<ProbePoint>,
        need: (bool, bool),
        condition: Option<Expr>,
        span: Span,
    ) -> Vec<ProbePoint> {
        let copied = (1 + condition.as_ref().map_or(0, size)).saturating_mul(points.len() - 1);
        if copied > 0 && !self.may_copy(copied, "brace expansion", span) {
            points.truncate(1);
        }
        for point in &mut points {
            restrict(point, need, &condition);
            point.span = span;
        }
        points
    }

    pub fn block(mut stmts: Vec<Stmt>, span: Span) -> Stmt {
        stmts.retain(|stmt| !matches!(&stmt.kind, StmtKind::Block(inner) if inner.is_empty()));
        stmt(StmtKind::Block(stmts), span)
    }

    pub fn branch(start: Span, condition: Expr, then: Stmt, otherwise: Option<Stmt>) -> Stmt {
        let span = start.to(otherwise.as_ref().unwrap_or(&then).span);
        stmt(
            StmtKind::If { condition, then: then.into(), otherwise: otherwise.map(Box::new) },
            span,
        )
    }

    pub fn for_loop(init: Option<Expr>, condition: Option<Expr>, step: Option<Expr>) -> StmtKind {
        let [init, condition, step] = [init, condition, step].map(|part| part.map(Box::new));
        StmtKind::For {
            init,
            condition,
            step,
            body: Builder::block(Vec::new(), Span::default()).into(),
        }
    }

    pub fn foreach(
        &mut self,
        value: Option<(Name, Option<Sort>)>,
        keys: Vec<(Name, Option<Sort>)>,
        over: Collection,
        last: Option<Sort>,
        limit: Option<Expr>,
    ) -> StmtKind {
        let by_key = keys
            .iter()
            .enumerate()
            .filter_map(|(nth, (_, sort))| sort.map(|sort| Sort { by: SortKey::Key(nth), ..sort }));
        let mut sorts = value.iter().filter_map(|(_, sort)| *sort).chain(by_key).chain(last);
        let sort = sorts.next();
        if let Some((first, second)) = sort.zip(sorts.next()) {
            self.refuse(
                Diagnostic::error("a foreach takes at most one sort order")
                    .label(second.span, "the second")
                    .secondary(first.span, "the first")
                    .note(
                        "keep one: after a key it sorts by that key, and after the array by value",
                    ),
            );
        }
        let (value, keys) =
            (value.map(|(name, _)| name), keys.into_iter().map(|(name, _)| name).collect());
        let body = Builder::block(Vec::new(), Span::default());
        StmtKind::Foreach(Box::new(Foreach { value, keys, over, sort, limit, body }))
    }

    /// Gives a loop its body.
    pub fn repeat(start: Span, mut header: StmtKind, statement: Stmt) -> Stmt {
        let span = start.to(statement.span);
        match &mut header {
            StmtKind::For { body, .. } => **body = statement,
            StmtKind::Foreach(foreach) => foreach.body = statement,
            _ => {}
        }
        stmt(header, span)
    }

    pub fn ternary(condition: Expr, then: Expr, otherwise: Expr) -> Expr {
        binary(
            condition,
            |condition, otherwise| ExprKind::Ternary { condition, then: then.into(), otherwise },
            otherwise,
        )
    }

    pub fn arithmetic(left: Expr, op: BinaryOp, right: Expr) -> Expr {
        binary(left, |left, right| ExprKind::Binary(op, left, right), right)
    }

    pub fn matches(&mut self, text: Expr, pattern: Expr, negated: bool) -> Expr {
        let ExprKind::String(literal) = pattern.kind else {
            return self.refuse(
                Diagnostic::error("a regular expression must be a string literal")
                    .at(pattern.span)
                    .note("it is compiled with the script; pass one from the command line as @1"),
            );
        };
        let span = text.span.to(pattern.span);
        let pattern = StringLiteral { text: literal, span: pattern.span };
        expr(ExprKind::Match { text: text.into(), pattern, negated }, span)
    }

    fn check_place(&mut self, place: &Expr) {
        if !matches!(
            place.kind,
            ExprKind::Variable(_) | ExprKind::Index { .. } | ExprKind::Target(_)
        ) {
            self.refuse(
                Diagnostic::error("only a variable or an array element can be changed")
                    .label(place.span, "this is neither")
                    .note("to compare two values, write =="),
            );
        }
    }

    pub fn assign(&mut self, place: Expr, op: AssignOp, value: Expr) -> Expr {
        self.check_place(&place);
        binary(place, |place, value| ExprKind::Assign { op, place, value }, value)
    }

    pub fn increment(&mut self, place: Expr, by: i64, postfix: bool, span: Span) -> Expr {
        self.check_place(&place);
        expr(ExprKind::Increment { place: place.into(), by, postfix }, span)
    }

    pub fn address_of(&mut self, start: Span, value: Expr) -> Expr {
        let span = start.to(value.span);
        match value.kind {
            ExprKind::Target(mut target) if !target.address_of && target.pretty == Pretty::None => {
                target.address_of = true;
                expr(ExprKind::Target(target), span)
            }
            _ => self.refuse(
                Diagnostic::error("only a value of the traced program has an address")
                    .at(span)
                    .note("`&` goes before a $variable, @var, @cast or pointer->member"),
            ),
        }
    }

    pub fn element(&mut self, array: Name, keys: Keys, span: Span) -> Expr {
        match keys.into_iter().collect() {
            Some(keys) => expr(ExprKind::Index { array, keys }, span),
            None => self.refuse(
                Diagnostic::error("a wildcard does not name one element")
                    .at(span)
                    .note("`*` is for `delete`, `in` and `foreach`"),
            ),
        }
    }

    pub fn index(value: Expr, index: Expr, end: Span) -> Expr {
        match value.kind {
            ExprKind::Histogram(histogram) => {
                expr(ExprKind::Bucket { histogram, index: index.into() }, value.span.to(end))
            }
            _ => extend(value, end, |target| target.path.push(Access::Index(index))),
        }
    }

    /// Refuses a `break` or `continue` outside a loop, and a `return` outside a function.
    pub fn check_jumps(&mut self, stmt: &Stmt, in_function: bool, in_loop: bool) {
        let error = match stmt.kind {
            StmtKind::Return(_) if !in_function => Diagnostic::error("`return` is for functions")
                .note("leave a probe's handler with `next`"),
            StmtKind::Break if !in_loop => Diagnostic::error("`break` is outside any loop"),
            StmtKind::Continue if !in_loop => Diagnostic::error("`continue` is outside any loop"),
            _ => {
                let in_loop =
                    in_loop || matches!(stmt.kind, StmtKind::For { .. } | StmtKind::Foreach(_));
                return stmt.for_each_child(|child| {
                    if let crate::Child::Stmt(child) = child {
                        self.check_jumps(child, in_function, in_loop);
                    }
                });
            }
        };
        self.refuse(error.at(stmt.span));
    }
}

/// The number of nodes.
pub fn size(expr: &Expr) -> usize {
    let mut nodes = 0;
    expr.walk(&mut |node| match &node.kind {
        ExprKind::Target(target) => nodes += 1 + target.path.len(),
        ExprKind::In { keys, .. } => nodes += 1 + keys.len(),
        _ => nodes += 1,
    });
    nodes
}

fn restrict(
    point: &mut ProbePoint,
    (optional, sufficient): (bool, bool),
    condition: &Option<Expr>,
) {
    point.optional |= optional;
    point.sufficient |= sufficient;
    point.condition = match (point.condition.take(), condition.clone()) {
        (Some(inner), Some(outer)) => Some(binary(inner, ExprKind::And, outer)),
        (inner, outer) => inner.or(outer),
    };
}

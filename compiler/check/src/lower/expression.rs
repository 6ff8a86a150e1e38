//! Lowers expressions: for their value, for their effect, or as the condition of a branch.

use rtap_ir::builder::STRING;
use rtap_ir::{BinaryOp, BlockId, Op, Span, Type, Value};
use rtap_syntax::Diagnostic;
use rtap_syntax::ast::{AssignOp, Expr, ExprKind, TypeName, UnaryOp};

use super::Lowerer;
use super::body::Typed;

/// That of arithmetic on literals.
fn literal_value(expr: &Expr) -> Option<i64> {
    match &expr.kind {
        ExprKind::Long(value) => Some(*value),
        ExprKind::Binary(BinaryOp::Div | BinaryOp::Rem, ..) => None,
        ExprKind::Binary(op, left, right) => {
            Some(op.apply(literal_value(left)?, literal_value(right)?))
        }
        _ => None,
    }
}

impl Lowerer<'_, '_> {
    pub(super) fn expression(&mut self, expr: &Expr) -> Typed {
        let span = expr.span;
        self.at(span).depth += 1;
        let typed = match &expr.kind {
            ExprKind::Long(value) => self.number(*value, span),
            ExprKind::String(text) => self.literal(text, span),
            ExprKind::Variable(_) | ExprKind::Index { .. } => self.read(expr),
            ExprKind::In { keys, array } => self.contains(array, keys, span),
            ExprKind::Call { name, args } => self.call(name, args, span).unwrap_or_else(|| {
                let warning = Diagnostic::warning(format!("`{}` gives no value, so this is 0 or \"\"", name.text)).at(span);
                self.remarks.warnings.push(warning.note("a function gives one with `return VALUE`; `sprint` and `sprintf` give what the others print"));
                self.placeholder(span)
            }),
            ExprKind::Unary(op, operand) => self.unary(*op, operand, span),
            ExprKind::Binary(op, left, right) => {
                let (left, right) = (self.expression(left), self.expression(right));
                self.binary(*op, &left, &right, span)
            }
            ExprKind::Concat(..) => self.concat(expr),
            ExprKind::And(..) | ExprKind::Or(..) | ExprKind::Defined(_) => {
                self.select(expr, span, |this, taken| this.number(taken.into(), span))
            }
            ExprKind::Match { text, pattern, negated } => self.regex_match(text, pattern, *negated, span),
            ExprKind::Ternary { condition, then, otherwise } => {
                self.select(condition, span, |this, taken| this.expression(if taken { then } else { otherwise }))
            }
            ExprKind::Assign { op, place, value } => self.assign(*op, place, value, true),
            ExprKind::Increment { place, by, postfix } => self.increment(place, *by, Some(*postfix), span),
            ExprKind::Target(target) => self.target(target, span),
            ExprKind::Entry(inner) => self.on_entry(span, |this| this.expression(inner)),
            ExprKind::Extract(extractor, aggregate) => self.extract(*extractor, aggregate, span),
            ExprKind::Histogram(histogram) => self.histogram_text(histogram),
            ExprKind::Bucket { histogram, index } => self.bucket(histogram, index, span),
            ExprKind::Operator { name, args } => self.operator(name, args, span),
        };
        self.depth -= 1;
        Typed { span, ..typed }
    }

    /// Lowers an expression whose value is not used.
    pub(super) fn effect(&mut self, expr: &Expr) {
        self.depth += 1;
        match &expr.kind {
            ExprKind::Call { name, args } => _ = self.call(name, args, expr.span),
            ExprKind::Assign { op, place, value } => _ = self.assign(*op, place, value, false),
            ExprKind::Increment { place, by, .. } => {
                _ = self.increment(place, *by, None, expr.span)
            }
            ExprKind::Ternary { condition, then, otherwise } => self
                .choose(condition, |this, taken| this.effect(if taken { then } else { otherwise })),
            _ => _ = self.expression(expr),
        }
        self.depth -= 1;
    }

    /// Ends the block in a branch on `condition`. Gives the way that it goes if `@defined` decides it.
    pub(super) fn branch(
        &mut self,
        condition: &Expr,
        then: BlockId,
        otherwise: BlockId,
    ) -> Option<bool> {
        self.depth += 1;
        let decided = self.branch_on_parts(condition, then, otherwise);
        self.depth -= 1;
        decided
    }

    fn branch_on_parts(
        &mut self,
        condition: &Expr,
        then: BlockId,
        otherwise: BlockId,
    ) -> Option<bool> {
        match &condition.kind {
            ExprKind::Unary(UnaryOp::Not, inner) => {
                self.branch(inner, otherwise, then).map(|taken| !taken)
            }
            ExprKind::And(left, right) | ExprKind::Or(left, right) => {
                let (decisive, middle) =
                    (matches!(condition.kind, ExprKind::Or(..)), self.new_block());
                let first = if decisive {
                    self.branch(left, then, middle)
                } else {
                    self.branch(left, middle, otherwise)
                };
                self.body.block = middle;
                if first == Some(decisive) {
                    return first;
                }
                self.branch(right, then, otherwise)
                    .filter(|&second| first.is_some() || second == decisive)
            }
            _ if self.drops_dead_code
                && let Some(value) = literal_value(condition) =>
            {
                self.build().jump(if value != 0 { then } else { otherwise });
                Some(value != 0)
            }
            ExprKind::Defined(inner) => {
                let defined = self.is_defined(inner);
                self.build().jump(if defined { then } else { otherwise });
                Some(defined)
            }
            _ => {
                // `wanted && report()` is a way to write an `if`.
                let tested = match &condition.kind {
                    ExprKind::Call { name, args } => self
                        .call(name, args, condition.span)
                        .unwrap_or_else(|| self.number(0, condition.span)),
                    _ => self.expression(condition),
                };
                self.expect_named(
                    TypeName::Long,
                    &tested,
                    "a condition",
                    "to test a string, compare it, as in `name != \"\"`",
                );
                self.build().branch(tested.value, then, otherwise);
                None
            }
        }
    }

    /// The value that `side` gives for the way that `condition` goes.
    fn select(
        &mut self,
        condition: &Expr,
        span: Span,
        mut side: impl FnMut(&mut Self, bool) -> Typed,
    ) -> Typed {
        let ty = self.types.unknown();
        let result = self.new_local(ty);
        self.choose(condition, |this, taken| {
            let value = side(this, taken);
            this.expect(ty, &value, || "the other side of `?:`".into());
            this.set(result, &value);
        });
        self.get(result, span)
    }

    pub(super) fn number(&mut self, value: i64, span: Span) -> Typed {
        let value = self.build().long(value);
        self.typed(value, TypeName::Long, span)
    }

    pub(super) fn literal(&mut self, text: &[u8], span: Span) -> Typed {
        let text = self.module.limits.cut(text);
        let value = self.build().text(text);
        self.typed(value, TypeName::String, span)
    }

    pub(super) fn long(&mut self, expr: &Expr, subject: &str) -> Value {
        let typed = self.expression(expr);
        self.expect_named(TypeName::Long, &typed, subject, "");
        typed.value
    }

    fn unary(&mut self, op: UnaryOp, operand: &Expr, span: Span) -> Typed {
        let operand = self.long(operand, "the operand");
        let mut builder = self.at(span).build();
        let value = match op {
            UnaryOp::Plus => operand,
            UnaryOp::Negate => {
                let zero = builder.long(0);
                builder.binary(BinaryOp::Sub, zero, operand)
            }
            UnaryOp::Not => builder.immediate(BinaryOp::Eq, operand, 0),
            UnaryOp::Complement => builder.immediate(BinaryOp::Xor, operand, -1),
        };
        self.typed(value, TypeName::Long, span)
    }

    /// A comparison may turn out to be of strings, which `finish` sees to.
    pub(super) fn binary(
        &mut self,
        op: BinaryOp,
        left: &Typed,
        right: &Typed,
        span: Span,
    ) -> Typed {
        if op.is_comparison() {
            self.expect(left.ty, right, || {
                format!("the right side of `{}`", rtap_syntax::symbol(op))
            });
        } else {
            self.expect_operands(op, &[left, right]);
        }
        self.at(span);
        if matches!(op, BinaryOp::Div | BinaryOp::Rem) {
            self.ensure(right.value, "division by 0");
        }
        let value = self.build().value(Op::Binary(op), &[left.value, right.value], Type::Long);
        self.typed(value, TypeName::Long, span)
    }

    pub(super) fn expect_operands(&mut self, op: BinaryOp, operands: &[&Typed]) {
        let hint = if op == BinaryOp::Add {
            "strings are joined with a dot: `a . b`"
        } else {
            "`strtol(text, 10)` reads a number from a string"
        };
        let subject = format!("an operand of `{}`", rtap_syntax::symbol(op));
        _ = operands
            .iter()
            .all(|operand| self.expect_named(TypeName::Long, operand, &subject, hint));
    }

    fn concat(&mut self, expr: &Expr) -> Typed {
        let (mut operands, mut rest) = (Vec::new(), expr);
        while let ExprKind::Concat(left, right) = &rest.kind {
            operands.push(&**right);
            rest = left;
        }
        let parts: Vec<Typed> = operands
            .into_iter()
            .chain([rest])
            .rev()
            .map(|operand| self.expression(operand))
            .collect();
        self.join(&parts, expr.span)
    }

    pub(super) fn join(&mut self, parts: &[Typed], span: Span) -> Typed {
        for part in parts {
            self.expect_named(
                TypeName::String,
                part,
                "an operand of `.`",
                "`sprint(number)` makes a string of a number",
            );
        }
        let values: Vec<Value> = parts.iter().map(|part| part.value).collect();
        let value = self.at(span).build().value(Op::Concat, &values, STRING);
        self.typed(value, TypeName::String, span)
    }

    fn assign(&mut self, op: AssignOp, place: &Expr, value: &Expr, used: bool) -> Typed {
        let span = place.span.to(value.span);
        // `x = x + 1` on a global is meant to count, so it is as exact as `x += 1`.
        if let (
            AssignOp::Set,
            ExprKind::Binary(op @ (BinaryOp::Add | BinaryOp::Sub), left, right),
        ) = (op, &value.kind)
        {
            let swapped = (*op == BinaryOp::Add).then_some((right, left));
            for (same, amount) in [(left, right)].into_iter().chain(swapped) {
                if self.is_same_global(place, same) && !self.reach(amount).assigns {
                    return self.assign(AssignOp::Binary(*op), place, amount, true);
                }
            }
        }
        let Some(place) = self.place(place, true) else { return self.expression(value) };
        let is_negative =
            matches!(value.kind, ExprKind::Long(..0) | ExprKind::Unary(UnaryOp::Negate, _));
        if is_negative || op == AssignOp::Binary(BinaryOp::Sub) {
            self.note_fall(&place);
        }
        let value = self.expression(value);
        match op {
            AssignOp::Set => self.store(&place, &value),
            AssignOp::Sample => self.sample(&place, &value),
            AssignOp::Binary(op @ (BinaryOp::Add | BinaryOp::Sub)) => {
                return self.add(&place, op, &value, used, span).1;
            }
            AssignOp::Binary(_) | AssignOp::Concat => {
                let before = self.load(&place, used);
                let after = if let AssignOp::Binary(op) = op {
                    self.binary(op, &before, &value, span)
                } else {
                    self.join(&[before, value], span)
                };
                self.store(&place, &after);
                return after;
            }
        }
        value
    }

    /// `postfix` is `None` if the value is not used.
    fn increment(&mut self, place: &Expr, by: i64, postfix: Option<bool>, span: Span) -> Typed {
        let Some(place) = self.place(place, true) else { return self.placeholder(span) };
        if by < 0 {
            self.note_fall(&place);
        }
        let by = self.number(by, span);
        let (before, after) = self.add(&place, BinaryOp::Add, &by, postfix.is_some(), span);
        if postfix == Some(true) { before } else { after }
    }
}

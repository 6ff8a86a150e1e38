//! Lowers statements.

use rtap_ir::{
    BinaryOp, BlockId, Edge, Intrinsic, Op, Order, SortBy, Span, Terminator, Type, Value,
};
use rtap_syntax::Diagnostic;
use rtap_syntax::ast::{
    Collection, Expr, Foreach, Histogram, Keys, Name, SortKey, Stmt, StmtKind, TypeName,
};

use super::Lowerer;
use super::body::{Catch, Loop, Typed};

impl Lowerer<'_, '_> {
    pub(super) fn statement(&mut self, statement: &Stmt) {
        let span = statement.span;
        self.at(span).depth += 1;
        match &statement.kind {
            StmtKind::Expr(expr) => self.effect(expr),
            StmtKind::Block(statements) => {
                statements.iter().for_each(|inner| self.statement(inner))
            }
            StmtKind::If { condition, then, otherwise } => self.choose(condition, |this, taken| {
                if let Some(branch) = if taken { Some(then) } else { otherwise.as_ref() } {
                    this.statement(branch);
                }
            }),
            StmtKind::For { init, condition, step, body } => {
                init.iter().for_each(|init| self.effect(init));
                self.repeat(
                    span,
                    |this, exit| {
                        condition.iter().for_each(|condition| this.proceed_if(condition, exit))
                    },
                    body,
                    |this| step.iter().for_each(|step| this.effect(step)),
                );
            }
            StmtKind::Foreach(foreach) => match &foreach.over {
                Collection::Array { name, slice } => {
                    self.foreach_element(foreach, name, slice.as_ref(), span)
                }
                Collection::Histogram(histogram) => self.foreach_bucket(foreach, histogram, span),
            },
            StmtKind::Break | StmtKind::Continue => {
                if let Some(&Loop { exit, again }) = self.body.loops.last() {
                    self.leave(Terminator::Jump(Edge::bare(
                        if matches!(statement.kind, StmtKind::Break) { exit } else { again },
                    )));
                }
            }
            StmtKind::Next if self.body.returns.is_some() => self.next_overload(span),
            StmtKind::Next => self.leave(Terminator::Return(None)),
            StmtKind::Return(value) => self.return_from_function(value.as_ref()),
            StmtKind::Delete { name, keys } => self.delete(name, keys.as_ref()),
            StmtKind::Try { body, message, handler } => {
                self.try_catch(body, message.as_ref(), handler)
            }
        }
        self.depth -= 1;
    }

    /// Lowers each side of a choice with `side`, but not one that `@defined` rules out: that may
    /// name what does not exist here.
    pub(super) fn choose(&mut self, condition: &Expr, mut side: impl FnMut(&mut Self, bool)) {
        let (then, otherwise, after) = (self.new_block(), self.new_block(), self.new_block());
        let decided = self.branch(condition, then, otherwise);
        for (taken, block) in [(true, then), (false, otherwise)] {
            self.body.block = block;
            if decided != Some(!taken) {
                side(self, taken);
            }
            self.jump(after, after);
        }
    }

    fn proceed_if(&mut self, condition: &Expr, otherwise: BlockId) {
        let then = self.new_block();
        self.branch(condition, then, otherwise);
        self.body.block = then;
    }

    /// A loop. `test` may leave for the block that it is given.
    fn repeat(
        &mut self,
        span: Span,
        test: impl FnOnce(&mut Self, BlockId),
        body: &Stmt,
        step: impl FnOnce(&mut Self),
    ) {
        let (head, again, exit) = (self.new_block(), self.new_block(), self.new_block());
        self.jump(head, head);
        test(self, exit);
        // The stdlib's loops end by themselves.
        if !self.library.is_stdlib(self.body.file) {
            let within = self.at(span).build().ask(Intrinsic::Spend, &[]);
            self.ensure(within, &self.module.limits.out_of_turns());
        }
        self.body.loops.push(Loop { exit, again });
        self.statement(body);
        self.body.loops.pop();
        self.jump(again, again);
        step(self);
        self.jump(head, exit);
    }

    fn limit(&mut self, foreach: &Foreach) -> Value {
        match &foreach.limit {
            Some(limit) => self.long(limit, "the limit"),
            None => self.build().long(i64::MAX),
        }
    }

    fn foreach_element(
        &mut self,
        foreach: &Foreach,
        name: &Name,
        slice: Option<&Keys>,
        span: Span,
    ) {
        let Some(array) = self.array(name, foreach.keys.len()) else {
            return self.statement(&foreach.body);
        };
        let (mask, mut args) = slice.map_or((rtap_ir::KeyMask::NONE, Vec::new()), |keys| {
            self.masked_keys(array, name, keys)
        });
        args.push(self.limit(foreach));
        let order = foreach.sort.map(|sort| {
            let by = match sort.by {
                SortKey::Key(column) => SortBy::Key(column as u8),
                SortKey::Value => SortBy::Value,
                SortKey::ValueThenAge => SortBy::ValueThenAge,
                SortKey::Extractor(extractor) => {
                    self.need_extractor(array, extractor, sort.span);
                    SortBy::Extractor(extractor)
                }
            };
            Order { by, descending: sort.descending }
        });
        self.global(array).read = true;
        let cursor = self.at(span).build().value(Op::Walk(array, mask, order), &args, Type::Cursor);
        let step = |this: &mut Self, exit| {
            let keys: Vec<Typed> = (this.global(array).keys.clone().into_iter().zip(&foreach.keys))
                .map(|(ty, name)| Typed {
                    value: this.fresh(ty),
                    ty,
                    span: name.span,
                    pointer: None,
                })
                .collect();
            let values: Vec<Value> = keys.iter().map(|key| key.value).collect();
            let (more, inside) = (this.body.function.add_value(Type::Long), this.new_block());
            this.build().define(Op::Step(array), &[cursor], &[&[more], values.as_slice()].concat());
            this.build().branch(more, inside, exit);
            this.body.block = inside;
            foreach.keys.iter().zip(&keys).for_each(|(name, key)| this.assign_name(name, key));
            if let Some(name) = &foreach.value {
                let value = this.load_element(array, &values, name.span);
                this.assign_name(name, &value);
            }
        };
        self.body.walking.push((array, name.span));
        self.repeat(span, step, &foreach.body, |_| {});
        self.body.walking.pop();
    }

    fn foreach_bucket(&mut self, foreach: &Foreach, histogram: &Histogram, span: Span) {
        if foreach.keys.len() != 1 || foreach.sort.is_some() {
            self.error(
                Diagnostic::error("the buckets of a histogram have one key, and come in its order")
                    .at(histogram.span),
            );
        }
        let Some(buckets) = self.histogram_buckets(histogram) else {
            return self.statement(&foreach.body);
        };
        let limit = self.limit(foreach);
        let ty = self.types.known(TypeName::Long, span);
        let (counter, zero) = (self.new_local(ty), self.number(0, span));
        self.set(counter, &zero);
        let step = |this: &mut Self, exit| {
            let (index, inside) = (this.get(counter, span), this.new_block());
            let mut builder = this.build();
            let exists =
                builder.immediate(BinaryOp::Lt, index.value, histogram.shape.buckets() as i64);
            let wanted = builder.binary(BinaryOp::Lt, index.value, limit);
            let (more, next) = (
                builder.binary(BinaryOp::And, exists, wanted),
                builder.immediate(BinaryOp::Add, index.value, 1),
            );
            builder.branch(more, inside, exit);
            this.body.block = inside;
            this.set(counter, &Typed { value: next, ..index.clone() });
            this.assign_name(&foreach.keys[0], &index);
            if let Some(name) = &foreach.value {
                let count = this.bucket_count(&buckets, index.value);
                this.assign_name(name, &Typed { value: count, ..index });
            }
        };
        self.repeat(span, step, &foreach.body, |_| {});
    }

    fn try_catch(&mut self, body: &Stmt, name: Option<&Name>, handler: &Stmt) {
        let ty = self.types.known(TypeName::String, name.map_or(handler.span, |name| name.span));
        let (catch, after) =
            (Catch { block: self.new_block(), message: self.new_local(ty) }, self.new_block());
        let outer = self.body.catch.replace(catch);
        self.statement(body);
        self.body.catch = outer;
        self.jump(after, catch.block);
        if let Some(name) = name {
            let message = self.get(catch.message, name.span);
            self.assign_name(name, &message);
        }
        self.statement(handler);
        self.jump(after, after);
    }
}

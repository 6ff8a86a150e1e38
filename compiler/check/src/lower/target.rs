//! Lowers what looks into the traced program: `$variables`, `@cast`, `@var` and `@defined`.

use std::sync::Arc;

use rtap_ir::abi::SiteText;
use rtap_ir::builder::{STRING, constant_op, intern};
use rtap_ir::format::{Format, Piece};
use rtap_ir::{BinaryOp, Constant, Exchange, Intrinsic, Op, Span, Trigger, Type, Value};
use rtap_probes::{Computation, Reading, Runs, Space, TextPart};
use rtap_syntax::ast::{Expr, ExprKind, Name, Pretty, Root, Target, TypeName};
use rtap_syntax::{Diagnostic, Severity};

use super::Lowerer;
use super::body::{Catch, Typed};
use crate::resolve::{Answer, is_saved_on_entry, operands, resolve_target};

fn is_string_limit(target: &Target) -> bool {
    matches!(&target.root, Root::Const(name) if &*name.text == "MAXSTRINGLEN") && target.is_bare()
}

impl Lowerer<'_, '_> {
    /// What the probe exchanges, if the expression is its `$value`.
    pub(super) fn exchange(&self, target: &Target) -> Option<&Exchange> {
        let Runs::User { trigger: Trigger::Exchange(exchange), .. } =
            &self.body.site.as_ref()?.runs
        else {
            return None;
        };
        let is_value = matches!(&target.root, Root::Variable(name) if &*name.text == "value");
        (is_value && target.is_bare() && *exchange != Exchange::Scrape).then_some(exchange)
    }

    pub(super) fn exchanged(&mut self, span: Span) -> Typed {
        let value = self.at(span).build().ask(Intrinsic::Exchanged, &[]);
        self.typed(value, TypeName::String, span)
    }

    pub(super) fn target(&mut self, target: &Target, span: Span) -> Typed {
        if self.exchange(target).is_some() {
            return self.exchanged(span);
        } else if is_string_limit(target) {
            return self.number(i64::from(self.module.limits.max_string) + 1, span);
        } else if self.body.site.as_ref().is_some_and(|site| is_saved_on_entry(target, site)) {
            return self.on_entry(span, |this| this.target(target, span));
        }
        let base = self.base(target);
        if let (Some(base), Root::Value(_)) = (&base, &target.root) {
            self.body.pointers.note_followed(base);
        }
        let answer = resolve_target(
            self.resolver,
            self.body.site.as_ref(),
            target,
            base.as_ref().and_then(|base| base.pointer.as_ref()),
        );
        let mut supplied = vec![base.map_or_else(|| self.build().long(0), |base| base.value)];
        supplied.extend(operands(target).map(|index| self.long(index, "an index")));
        self.at(span);
        match answer {
            Ok(Answer::Number(Reading { value, ty })) if self.options.skip_bad_variables => Typed {
                pointer: ty,
                ..self
                    .attempt(Constant::Long(0), span, |this| this.compute(&value, &supplied, span))
            },
            Ok(Answer::Number(reading)) => {
                let mut value = self.compute(&reading.value, &supplied, span);
                // A cast needs a value of its own, since pointers' types are traced by value.
                if supplied.contains(&value) {
                    value = self.build().immediate(BinaryOp::Add, value, 0);
                }
                Typed { pointer: reading.ty, ..self.typed(value, TypeName::Long, span) }
            }
            Ok(Answer::Text(parts)) => {
                let parts: Vec<Typed> =
                    parts.iter().map(|part| self.part(part, &supplied, span)).collect();
                self.join(&parts, span)
            }
            Err(unresolved) => self.unresolved(target, unresolved, span),
        }
    }

    /// The script's value that the expression starts from, if it does.
    fn base(&mut self, target: &Target) -> Option<Typed> {
        let (Root::Cast { operand, .. } | Root::Value(operand)) = &target.root else { return None };
        let base = self.expression(operand);
        self.expect_named(TypeName::Long, &base, "a pointer", "");
        Some(base)
    }

    fn unresolved(&mut self, target: &Target, error: Diagnostic, span: Span) -> Typed {
        let error = error.at(span);
        if self.body.site.as_ref().is_some_and(|site| site.runs == Runs::Never) {
            // It never runs, so it has no variables, and needs none.
        } else if let Root::Const(_) = target.root {
            // It may stand where folding shows that it is not needed.
            let message = self.build().text(error.message);
            self.intrinsic(Intrinsic::Refuse, &[message]);
        } else if self.options.skip_bad_variables {
            let message = format!("{}; it counts as 0", error.message);
            self.remarks.warnings.push(Diagnostic {
                severity: Severity::Warning,
                message,
                notes: Vec::new(),
                ..error
            });
        } else {
            self.error(error);
        }
        if target.pretty != Pretty::None || matches!(target.root, Root::Context(_)) {
            self.literal(b"", span)
        } else {
            self.number(0, span)
        }
    }

    /// Whether the expression would compile here. None of it runs, though an `@entry` that it
    /// starts from is still saved.
    pub(super) fn is_defined(&mut self, expr: &Expr) -> bool {
        let entry = self.body.site.as_ref().and_then(rtap_probes::Site::entry);
        match &expr.kind {
            ExprKind::Entry(inner) if entry.is_some() => {
                let site = std::mem::replace(&mut self.body.site, entry);
                let defined = self.is_defined(inner);
                self.body.site = site;
                defined
            }
            ExprKind::Entry(_) => false,
            ExprKind::Target(target)
                if self.exchange(target).is_some() || is_string_limit(target) =>
            {
                true
            }
            ExprKind::Target(target) => {
                let base = match &target.root {
                    Root::Cast { operand, .. } | Root::Value(operand)
                        if !self.is_defined(operand) =>
                    {
                        return false;
                    }
                    Root::Value(_) => {
                        let here =
                            std::mem::replace(&mut self.body.block, self.body.function.add_block());
                        let base = self.base(target);
                        self.body.block = here;
                        base
                    }
                    _ => None,
                };
                let site = self.body.site.as_ref().and_then(|site| {
                    if is_saved_on_entry(target, site) { entry.as_ref() } else { Some(site) }
                });
                resolve_target(
                    self.resolver,
                    site,
                    target,
                    base.and_then(|base| base.pointer).as_ref(),
                )
                .is_ok()
            }
            ExprKind::Ternary { condition, then, otherwise }
                if matches!(condition.kind, ExprKind::Defined(_)) =>
            {
                let ExprKind::Defined(tested) = &condition.kind else { return false };
                let taken = if self.is_defined(tested) { then } else { otherwise };
                self.is_defined(taken)
            }
            ExprKind::Defined(_) => true,
            _ => {
                let mut defined = true;
                expr.for_each_child(|child| defined = defined && self.is_defined(child));
                defined
            }
        }
    }

    fn compute(&mut self, expr: &Computation, supplied: &[Value], span: Span) -> Value {
        match expr {
            Computation::Const(value) => self.build().long(*value),
            Computation::Operand(nth) => supplied[*nth as usize],
            Computation::Register(register) => {
                self.build().fixed(Intrinsic::Register, register.offset())[0]
            }
            Computation::SyscallRegister(register) => {
                self.build().fixed(Intrinsic::SyscallRegister, register.offset())[0]
            }
            Computation::CurrentTask => self.build().ask(Intrinsic::CurrentTask, &[]),
            Computation::Argument(nth) => self.build().fixed(Intrinsic::Argument, (*nth).into())[0],
            Computation::Symbol(address) => {
                let symbol = intern(&mut self.module.symbols, address.clone());
                self.build().value(Op::Symbol(symbol), &[], Type::Long)
            }
            Computation::SiteAddress
                if self.body.site.as_ref().is_some_and(rtap_probes::Site::returns) =>
            {
                let saved = self.on_entry(span, |this| {
                    let address = this.compute(expr, &[], span);
                    this.typed(address, TypeName::Long, span)
                });
                saved.value
            }
            Computation::SiteAddress => self.compute(
                &Computation::Register(self.module.architecture.program_counter),
                &[],
                span,
            ),
            Computation::Read { space, size, address } => {
                let address = self.compute(address, supplied, span);
                self.read_memory(*space, address, (*size).into())
            }
            Computation::Binary(op, left, right) => {
                let (left, right) =
                    (self.compute(left, supplied, span), self.compute(right, supplied, span));
                self.build().binary(*op, left, right)
            }
        }
    }

    fn read_memory(&mut self, space: Space, address: Value, size: i64) -> Value {
        let size = self.build().long(size);
        self.intrinsic(
            if space == Space::Kernel { Intrinsic::ReadKernel } else { Intrinsic::ReadUser },
            &[address, size],
        )
        .unwrap_or(size)
    }

    /// The text of a piece of a printed variable. One that cannot be read says so, and is no error.
    fn part(&mut self, part: &TextPart, supplied: &[Value], span: Span) -> Typed {
        let unreadable = |text: &str| Constant::String(text.as_bytes().into());
        match part {
            TextPart::Literal(text) => self.literal(text.as_bytes(), span),
            TextPart::Function => {
                let name = self.build().fixed(Intrinsic::SiteText, SiteText::Function as i64)[0];
                self.typed(name, TypeName::String, span)
            }
            TextPart::Number(conversion, expr) => self.attempt(unreadable("ERROR"), span, |this| {
                let (number, format) = (
                    this.compute(expr, supplied, span),
                    Format { pieces: vec![Piece::Conversion(*conversion)] },
                );
                this.build().value(Op::Format(Arc::new(format)), &[number], STRING)
            }),
            TextPart::Name(expr, names) => self.attempt(unreadable("ERROR"), span, |this| {
                let number = this.compute(expr, supplied, span);
                this.enumerator_name(number, names, span).value
            }),
            TextPart::String(space, expr, most) => {
                self.attempt(unreadable("<unknown>"), span, |this| {
                    let args =
                        [this.compute(expr, supplied, span), this.compute(most, supplied, span)];
                    let read = if *space == Space::Kernel {
                        Intrinsic::ReadKernelString
                    } else {
                        Intrinsic::ReadUserString
                    };
                    this.intrinsic(read, &args).unwrap_or(args[0])
                })
            }
        }
    }

    /// The value that `lower` computes, or `fallback` if that raises an error.
    fn attempt(
        &mut self,
        fallback: Constant,
        span: Span,
        lower: impl FnOnce(&mut Self) -> Value,
    ) -> Typed {
        let name = if let Constant::Long(_) = fallback { TypeName::Long } else { TypeName::String };
        let (ty, text) = (self.types.known(name, span), self.types.known(TypeName::String, span));
        let (result, after) = (self.new_local(ty), self.new_block());
        let catch = Catch { block: self.new_block(), message: self.new_local(text) };
        let outer = self.body.catch.replace(catch);
        let value = lower(self);
        self.body.catch = outer;
        self.set(result, &Typed { value, ty, span, pointer: None });
        self.jump(after, catch.block);
        let fallback = self.produce(constant_op(fallback), &[], ty, span);
        self.set(result, &fallback);
        self.jump(after, after);
        self.get(result, span)
    }

    /// `@kderef` and the other operators that look like calls.
    pub(super) fn operator(&mut self, name: &Name, args: &[Expr], span: Span) -> Typed {
        let value = match (&*name.text, args) {
            (
                "kderef" | "uderef",
                [Expr { kind: ExprKind::Long(size @ (1 | 2 | 4 | 8)), .. }, address],
            ) => {
                let address = self.long(address, "an address");
                let value = self.at(span).read_memory(
                    if &*name.text == "kderef" { Space::Kernel } else { Space::User },
                    address,
                    *size,
                );
                let shifted = self.build().immediate(BinaryOp::Shl, value, 64 - size * 8);
                Ok(self.build().immediate(BinaryOp::Shr, shifted, 64 - size * 8))
            }
            ("kderef" | "uderef", _) => Err("the size must be the literal 1, 2, 4 or 8".to_owned()),
            ("kregister" | "uregister", [Expr { kind: ExprKind::Long(number), .. }]) => {
                let read = if &*name.text == "kregister" {
                    Intrinsic::Register
                } else {
                    Intrinsic::UserRegister
                };
                let architecture = self.module.architecture;
                let register = u16::try_from(*number)
                    .ok()
                    .and_then(|number| architecture.dwarf_register(number));
                register.map(|register| self.build().fixed(read, register.offset())[0]).ok_or_else(
                    || {
                        format!(
                            "the DWARF numbers of the registers are 0 to {}",
                            architecture.dwarf_registers.len() - 1
                        )
                    },
                )
            }
            ("kregister" | "uregister", _) => Err("the register must be a literal number".into()),
            ("percentile", [aggregate, share @ ..]) => {
                return self.percentile(aggregate, share, span);
            }
            ("perf", [Expr { kind: ExprKind::String(text), span }]) => {
                let name = Name { text: String::from_utf8_lossy(text).into(), span: *span };
                Ok(self.read_counter(name, *span).value)
            }
            ("perf", _) => Err("the name must be a string literal".into()),
            _ => Err("rtap does not have this operator".into()),
        };
        match value {
            Ok(value) => self.typed(value, TypeName::Long, span),
            Err(why) => {
                self.error(Diagnostic::error(format!("`@{}`: {why}", name.text)).at(span));
                self.placeholder(span)
            }
        }
    }
}

//! Lowers the `print` family, each member to one format.

use std::sync::Arc;

use rtap_ir::builder::STRING;
use rtap_ir::format::{Amount, Conversion, Flag, Format, Kind, Piece};
use rtap_ir::{Intrinsic, Op, Span, Text, Value};
use rtap_syntax::Diagnostic;
use rtap_syntax::ast::{Expr, ExprKind, Name, TypeName};

use super::Lowerer;
use super::body::Typed;
use super::call::count_of_arguments;
use crate::library::PRINT_NAMES;

#[derive(Clone, Copy)]
pub struct Printer {
    to_string: bool,
    formatted: bool,
    delimited: bool,
    newline: bool,
}

impl Printer {
    pub fn named(name: &str) -> Option<Printer> {
        PRINT_NAMES.contains(&name.strip_prefix('s').unwrap_or(name)).then(|| Printer {
            to_string: name.starts_with('s'),
            formatted: name.ends_with('f'),
            delimited: name.contains("printd"),
            newline: name.ends_with("ln"),
        })
    }
}

impl Lowerer<'_, '_> {
    pub(super) fn print(
        &mut self,
        printer: Printer,
        name: &Name,
        args: &[Expr],
        span: Span,
    ) -> Option<Typed> {
        let lowered = if printer.formatted {
            self.formatted(name, args, span)
        } else {
            self.listed(printer, name, args, span)
        };
        let (format, values) = lowered.unwrap_or_else(|error| {
            self.error(error);
            (Format::default(), Vec::new())
        });
        let mut builder = self.at(span).build();
        if !printer.to_string {
            builder.emit(Op::Print(Arc::new(format)), &values, &[]);
            return None;
        }
        let text = builder.value(Op::Format(Arc::new(format)), &values, STRING);
        Some(self.typed(text, TypeName::String, span))
    }

    fn listed(
        &mut self,
        printer: Printer,
        name: &Name,
        mut args: &[Expr],
        span: Span,
    ) -> Result<(Format, Vec<Value>), Diagnostic> {
        let mut delimiter = Text::default();
        if printer.delimited {
            (delimiter, args) = (leading_literal(name, args, "delimiter", span)?.0, &args[1..]);
        }
        let mut format = Format::default();
        for nth in 0..args.len() {
            format.push_literal(if nth > 0 { &delimiter } else { b"" });
            format.pieces.push(Piece::Conversion(Conversion::plain(Kind::String)));
        }
        // A histogram ends its own lines.
        if printer.newline && !matches!(args, [Expr { kind: ExprKind::Histogram(_), .. }]) {
            format.push_literal(b"\n");
        }
        Ok((format, args.iter().map(|arg| self.expression(arg).value).collect()))
    }

    fn formatted(
        &mut self,
        name: &Name,
        args: &[Expr],
        span: Span,
    ) -> Result<(Format, Vec<Value>), Diagnostic> {
        let (text, format_span) = leading_literal(name, args, "format", span)?;
        let format = Format::parse(&text).map_err(|conversion| {
            Diagnostic::error(format!("`{}` is not a conversion", conversion.escape_debug()))
                .at(format_span)
                .note("the conversions are %d %i %u %x %X %o %p %c %s %b %m %M, and %% prints a percent sign; there is no floating point")
        })?;
        let (wanted, given) =
            (format.conversions().map(Conversion::arity).sum::<usize>(), args.len() - 1);
        if wanted != given {
            return Err(Diagnostic::error(format!(
                "this format takes {}, but is given {given}",
                count_of_arguments(wanted)
            ))
            .label(
                format_span,
                format.conversions().map(ToString::to_string).collect::<Vec<_>>().join(" "),
            )
            .note("give one argument for each conversion, and one more for each `*`"));
        }
        let (mut values, mut args) = (Vec::new(), args[1..].iter());
        for conversion in format.conversions() {
            let stars: Vec<Value> = args
                .by_ref()
                .take(conversion.arity() - 1)
                .map(|arg| self.long(arg, "the argument for `*`"))
                .collect();
            values.extend(&stars);
            values.extend(
                args.next().map(|arg| self.converted(conversion, arg, stars.last().copied())),
            );
        }
        Ok((format, values))
    }

    /// The value that a conversion is given for `arg`.
    fn converted(
        &mut self,
        conversion: &Conversion,
        arg: &Expr,
        last_star: Option<Value>,
    ) -> Value {
        let typed = self.expression(arg);
        let (wanted, hint) = match conversion.kind {
            Kind::String => (
                TypeName::String,
                "print a number with %d, or the text at an address with user_string() or kernel_string()",
            ),
            _ => (TypeName::Long, "print a string with %s"),
        };
        self.expect_named(wanted, &typed, &format!("the argument for `{conversion}`"), hint);
        if !matches!(conversion.kind, Kind::Memory | Kind::HexMemory) {
            return typed.value;
        }
        let length = match (conversion.precision, last_star) {
            (Some(Amount::Argument), Some(length)) => length,
            (Some(Amount::Fixed(length)), _) => self.build().long(length.into()),
            _ => self.build().long(1),
        };
        let longest = self.module.limits.max_string;
        let fits =
            self.at(arg.span).build().immediate(rtap_ir::BinaryOp::Le, length, longest.into());
        self.ensure(
            fits,
            &format!(
                "`{conversion}` reads at most {longest} bytes (raise it with -D MAXSTRINGLEN=N)"
            ),
        );
        let read = if conversion.flag == Some(Flag::Alternate) {
            Intrinsic::ReadUserBytes
        } else {
            Intrinsic::ReadKernelBytes
        };
        self.intrinsic(read, &[typed.value, length]).unwrap_or(typed.value)
    }
}

fn leading_literal(
    name: &Name,
    args: &[Expr],
    role: &str,
    call: Span,
) -> Result<(Text, Span), Diagnostic> {
    match args.first() {
        Some(Expr { kind: ExprKind::String(text), span }) => Ok((text.clone(), *span)),
        other => Err(Diagnostic::error(format!(
            "the {role} of `{}` must be a string literal",
            name.text
        ))
        .at(other.map_or(call, |arg| arg.span))
        .note("write it out in quotes, or name it with `@define`; `print` takes any values")),
    }
}

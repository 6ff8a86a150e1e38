//! The built-in `@operators`, which all parse as calls and get their shapes here.

use rtap_ir::{Extractor, Span};

use crate::Diagnostic;
use crate::ast::*;
use crate::builder::{Builder, expr, pretty, size, target};
use crate::limits::MAX_HISTOGRAM_STEPS;

pub const NAMES: &[&str] = &[
    "count",
    "sum",
    "min",
    "max",
    "avg",
    "variance",
    "percentile",
    "hist_log",
    "hist_linear",
    "cast",
    "var",
    "entry",
    "defined",
    "choose_defined",
    "const",
    "enum",
    "enumname",
    "perf",
    "kderef",
    "uderef",
    "kregister",
    "uregister",
    "probewrite",
];

pub const EXTRACTORS: [(&str, Extractor); 6] = [
    ("count", Extractor::Count),
    ("sum", Extractor::Sum),
    ("min", Extractor::Min),
    ("max", Extractor::Max),
    ("avg", Extractor::Avg),
    ("variance", Extractor::Variance),
];

fn extractor(name: &str) -> Option<Extractor> {
    EXTRACTORS.iter().find(|(known, _)| *known == name).map(|&(_, extractor)| extractor)
}

/// The operator's parameters, and how many of them must be given.
fn parameters(name: &str) -> (&'static [&'static str], usize) {
    match name {
        "variance" => (&["aggregate", "shift"], 1),
        "percentile" => (&["aggregate", "part", "whole"], 2),
        "hist_linear" => (&["aggregate", "start", "stop", "step"], 4),
        "cast" => (&["pointer", "\"type\"", "\"module\""], 2),
        "var" => (&["\"name\"", "\"module\""], 1),
        "entry" | "defined" => (&["value"], 1),
        "choose_defined" => (&["value", "fallback"], 2),
        "enumname" => (&["value", "\"type\"", "\"module\""], 1),
        "const" | "enum" | "perf" => (&["\"name\""], 1),
        "kderef" | "uderef" => (&["size", "address"], 2),
        "kregister" | "uregister" => (&["number"], 1),
        "probewrite" => (&["variable"], 1),
        _ => (&["aggregate"], 1),
    }
}

impl Builder {
    pub fn operator(&mut self, name: Name, args: Vec<Expr>, end: Span) -> Expr {
        let span = name.span.to(end);
        let (params, required) = parameters(&name.text);
        let usage = format!("it reads: @{}({})", name.text, params.join(", "));
        let kind = if (required..=params.len()).contains(&args.len()) {
            self.shape(name, args, span)
        } else {
            let few = if args.len() < required { "few" } else { "many" };
            Err(Diagnostic::error(format!("@{} is given too {few} arguments", name.text)).at(span))
        };
        kind.map_or_else(|error| self.refuse(error.note(usage)), |kind| expr(kind, span))
    }

    fn shape(
        &mut self,
        name: Name,
        mut args: Vec<Expr>,
        span: Span,
    ) -> Result<ExprKind, Diagnostic> {
        let first = args.remove(0);
        let optional = |nth: usize| args.get(nth).map(text).transpose();
        let cast = |operand| {
            let module = optional(1)?.filter(|module| !module.text.is_empty());
            text(&args[0]).map(|ty| ExprKind::Target(target(Root::Cast { operand, ty, module })))
        };
        let histogram =
            |aggregate, shape| ExprKind::Histogram(Box::new(Histogram { aggregate, shape, span }));
        Ok(match &*name.text {
            "percentile" => ExprKind::Operator {
                name,
                args: [aggregate(first)?].into_iter().chain(args).collect(),
            },
            "hist_log" => histogram(aggregate(first)?, rtap_ir::Histogram::Log),
            "hist_linear" => histogram(aggregate(first)?, linear(&args)?),
            "cast" => cast(first)?,
            "enumname" if args.is_empty() => pretty(first, Pretty::EnumeratorName, span).kind,
            "enumname" => pretty(expr(cast(first)?, span), Pretty::EnumeratorName, span).kind,
            "const" => ExprKind::Target(target(Root::Const(text(&first)?))),
            "enum" => ExprKind::Target(target(Root::Enum(text(&first)?))),
            "var" => {
                ExprKind::Target(target(Root::Var { name: text(&first)?, module: optional(0)? }))
            }
            "entry" => ExprKind::Entry(first.into()),
            "defined" => ExprKind::Defined(first.into()),
            "choose_defined"
                if !self.may_copy(size(&first), "the expansion of @choose_defined", span) =>
            {
                first.kind
            }
            "choose_defined" => {
                let condition = expr(ExprKind::Defined(first.clone().into()), first.span);
                Builder::ternary(condition, first, args.remove(0)).kind
            }
            other => match extractor(other) {
                // The shift of `@variance` only tunes stap's rounding, and ours is exact.
                Some(extractor) => {
                    args.first().map(number).transpose()?;
                    ExprKind::Extract(extractor, aggregate(first)?.into())
                }
                None => {
                    ExprKind::Operator { name, args: [first].into_iter().chain(args).collect() }
                }
            },
        })
    }

    pub fn sort_by(&mut self, name: Name, order: Sort) -> Sort {
        let by = extractor(&name.text).map_or(SortKey::Value, SortKey::Extractor);
        if by == SortKey::Value {
            self.refuse(
                Diagnostic::error(format!("a foreach cannot sort by @{}", name.text))
                    .at(name.span)
                    .note("it sorts by @count, @sum, @min, @max, @avg or @variance"),
            );
        }
        Sort { by, span: name.span.to(order.span), ..order }
    }

    pub fn collection(&mut self, operator: Expr) -> Collection {
        match operator.kind {
            ExprKind::Histogram(histogram) => return Collection::Histogram(histogram),
            // The operator has been refused already.
            ExprKind::Variable(_) => {}
            _ => self.errors.push(
                Diagnostic::error("a foreach walks an array or a histogram").at(operator.span),
            ),
        }
        Collection::Array { name: Name { text: "".into(), span: operator.span }, slice: None }
    }
}

fn aggregate(argument: Expr) -> Result<Expr, Diagnostic> {
    match argument.kind {
        ExprKind::Variable(_) | ExprKind::Index { .. } => Ok(argument),
        _ => Err(Diagnostic::error("expected an aggregate")
            .at(argument.span)
            .note("an aggregate is a global, or an element of one, that is filled with <<<")),
    }
}

fn text(argument: &Expr) -> Result<Name, Diagnostic> {
    match &argument.kind {
        ExprKind::String(text) => {
            Ok(Name { text: String::from_utf8_lossy(text).into(), span: argument.span })
        }
        _ => Err(Diagnostic::error("expected a string literal").at(argument.span)),
    }
}

fn number(argument: &Expr) -> Result<i64, Diagnostic> {
    match &argument.kind {
        ExprKind::Long(value) => Ok(*value),
        ExprKind::Unary(UnaryOp::Negate, value) => Ok(number(value)?.wrapping_neg()),
        _ => Err(Diagnostic::error("expected a literal number").at(argument.span)),
    }
}

fn linear(args: &[Expr]) -> Result<rtap_ir::Histogram, Diagnostic> {
    let (start, stop, step) = (number(&args[0])?, number(&args[1])?, number(&args[2])?);
    if step <= 0 {
        return Err(Diagnostic::error("a histogram's step must be positive").at(args[2].span));
    }
    if stop < start {
        return Err(Diagnostic::error("this histogram stops before it starts").at(args[1].span));
    }
    match stop.abs_diff(start) / step as u64 {
        steps if steps <= MAX_HISTOGRAM_STEPS.into() => {
            Ok(rtap_ir::Histogram::Linear { start, step, steps: steps as u32 + 1 })
        }
        _ => Err(Diagnostic::error(format!(
            "this histogram passes the limit of {MAX_HISTOGRAM_STEPS} steps"
        ))
        .at(args[0].span.to(args[2].span))
        .note("take a larger step, or use @hist_log")),
    }
}

//! Makes the probe that serves as metrics the globals which the script writes and never reads.

use rtap_ir::{Exchange, Extractor, Runs, Trigger};
use rtap_syntax::Diagnostic;
use rtap_syntax::ast::{Access, Expr, ExprKind, Histogram, Probe, Root, Stmt, StmtKind, TypeName};
use rustc_hash::FxHashMap;

use super::Lowerer;
use super::globals::InferredGlobal;
use super::unread::{Walk, as_one_global, call, probe, statement};

/// Prometheus, or the runtime, gives these a meaning of its own.
const TAKEN_LABELS: [&str; 3] = ["le", "quantile", "value"];

impl Lowerer<'_, '_> {
    /// `None` without `--listen`, or if the script has a `probe prometheus`.
    pub(super) fn metrics_probe(&mut self) -> Option<Probe> {
        let mut sites = self.probes.handlers.iter().flat_map(|(handler, _)| &handler.sites);
        let is_scrape = |runs: &Runs| {
            matches!(runs, Runs::User { trigger: Trigger::Exchange(Exchange::Scrape), .. })
        };
        if !self.module.audience.scrapes || sites.any(|(runs, _)| is_scrape(runs)) {
            return None;
        }
        let (mut metrics, mut owners) = (Vec::new(), FxHashMap::default());
        for global in self.globals.unread() {
            let is_text = self.types.name(global.value) == Some(TypeName::String);
            let (name, kind) = name_and_kind(global, is_text);
            let endings: &[&str] =
                if kind == "histogram" { &["", "_bucket", "_sum", "_count"] } else { &[""] };
            for series in endings.iter().map(|ending| format!("{name}{ending}")) {
                if let Some(other) = owners.insert(series.clone(), global.name.span) {
                    let error =
                        Diagnostic::error(format!("two globals would be the metric `{series}`"));
                    self.errors.push(
                        error
                            .at(global.name.span)
                            .secondary(other, "the other")
                            .note("rename one of them"),
                    );
                }
            }
            metrics.push(as_one_global(&name, &labels(&global.first_keys), kind, samples(global)));
        }
        if metrics.is_empty() {
            let note = "a global is a metric if the script writes it and never reads it; or print metrics in `probe prometheus`";
            self.remarks
                .warnings
                .push(Diagnostic::warning("the script has no metrics for --listen").note(note));
        }
        probe("__scrape", None, metrics)
    }
}

fn name_and_kind(global: &InferredGlobal, is_text: bool) -> (String, &'static str) {
    let name = global.name.text.replace('$', "_");
    match global.as_aggregate {
        Some(_) => (name, "histogram"),
        None if is_text || global.may_fall => (name, "gauge"),
        None => (format!("{}_total", name.strip_suffix("_total").unwrap_or(&name)), "counter"),
    }
}

/// Prints the keys of each element, and its value or its count, sum and buckets.
fn samples(global: &InferredGlobal) -> Stmt {
    let (walk, span) = (Walk::over(global), global.name.span);
    let print = |values: &[Expr]| statement(call("print", [&walk.keys, values].concat(), span));
    let body = if global.as_aggregate.is_some() {
        let histogram =
            Histogram { aggregate: walk.element.clone(), shape: rtap_ir::Histogram::Log, span };
        let buckets = Expr { kind: ExprKind::Histogram(histogram.into()), span };
        let [count, sum] = [Extractor::Count, Extractor::Sum].map(|it| walk.extract(it));
        let then = print(&[count.clone(), sum.clone(), buckets]).into();
        let otherwise = Some(print(&[count.clone(), sum]).into());
        Stmt { kind: StmtKind::If { condition: count, then, otherwise }, span }
    } else {
        print(std::slice::from_ref(&walk.element))
    };
    walk.with(body, None)
}

/// `calls[execname(), $fd, 1]` has `execname`, `fd` and `key3`.
fn labels(keys: &[Expr]) -> Vec<String> {
    let mut labels = Vec::new();
    for (nth, key) in (1..).zip(keys) {
        let name = word_for(key).unwrap_or_default().replace('$', "_").to_ascii_lowercase();
        let name = name.trim_start_matches(|it: char| !it.is_ascii_alphabetic()).to_owned();
        let is_numbered = name.strip_prefix("key").is_some_and(|rest| rest.parse::<u32>().is_ok());
        let is_taken = is_numbered || TAKEN_LABELS.contains(&&*name) || labels.contains(&name);
        labels.push(if name.is_empty() || is_taken { format!("key{nth}") } else { name });
    }
    labels
}

fn word_for(key: &Expr) -> Option<&str> {
    match &key.kind {
        ExprKind::Variable(name) => Some(name),
        ExprKind::Call { name, .. } | ExprKind::Index { array: name, .. } => Some(&name.text),
        ExprKind::Entry(inner) => word_for(inner),
        ExprKind::Target(target) => match (target.path.last(), &target.root) {
            (Some(Access::Member(name)), _) | (None, Root::Variable(name)) => Some(&name.text),
            _ => None,
        },
        _ => None,
    }
}

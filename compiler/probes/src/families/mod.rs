//! The families of probe points: the shapes that each has, and the provider that resolves them.

mod code;
mod exchanges;
mod kernel_code;
mod marks;
mod perf;
mod process_code;
mod process_events;
mod programs;
mod refused;
mod session;
mod syscall;
mod tracepoint;
mod watchpoints;

use std::sync::LazyLock;

use rtap_diagnostic::Diagnostic;
use rtap_ir::Constant;
use rtap_syntax::ast::{Component, Literal, ProbePoint};

use crate::pattern::Wildcard;
use crate::point::Point;
use crate::{Found, Needs, Resolver};

type Matches = Result<Found, Diagnostic>;
type Provider = fn(&Resolver, &Point) -> Matches;

/// Components are joined by `.`, `|` gives a choice, and `[]` makes a component optional. An argument
/// is a string `(S)` or a number `(N)`.
#[rustfmt::skip]
const FAMILIES: &[(&str, Provider)] = &[
    ("begin|begin(N)|end|end(N)|error|error(N)|never", session::boundary),
    ("timer.s(N)|sec(N)|ms(N)|msec(N)|us(N)|usec(N)|ns(N)|nsec(N)|jiffies(N).[randomize(N)]", session::timer),
    ("timer.hz(N)", session::timer),
    ("timer.profile.[tick]", perf::profile),
    ("timer.profile.freq.hz(N)", perf::profile),
    ("perf.type(N).config(N).[sample(N)|hz(N)].[process|process(S)].[counter(S)]", perf::counter),
    (perf::SOFTWARE, perf::counter),
    (perf::HARDWARE, perf::counter),
    (perf::CACHES, perf::counter),
    ("kernel.data(S)|data(N).[length(N)].write|rw", watchpoints::in_kernel),
    ("process|process(N).data(S)|data(N).[length(N)].write|rw", watchpoints::in_process),
    ("procfs|procfs(S).[umask(N)].read.[maxsize(N)]", exchanges::file),
    ("procfs|procfs(S).[umask(N)].write", exchanges::file),
    ("__input.char|line", exchanges::input),
    ("__scrape", exchanges::scrape),
    ("kernel|module(S).function(S)|function(N).[call|inline|exported|label(S)]", kernel_code::sites),
    ("kernel|module(S).function(S)|function(N).[call|inline|exported].return.[maxactive(N)]", kernel_code::sites),
    ("kernel|module(S).function(S)|function(N).callee(S)|callees|callees(N).[call|return]", kernel_code::sites),
    ("kernel|module(S).statement(S)|statement(N).[nearest]", kernel_code::sites),
    ("kprobe.[module(S)].function(S).[call]", kernel_code::sites),
    ("kprobe.[module(S)].function(S).return.[maxactive(N)]", kernel_code::sites),
    ("kernel|module(S).trace(S)|tracepoint(S)", tracepoint::sites),
    ("__first.trace(S)", tracepoint::sites),
    ("__syscall(N).signature(S).[return]", syscall::sites),
    ("__syscall.any|others.[return]", syscall::sites),
    ("__absent(S)", refused::absent),
    ("process|process(S)|process(N).[library(S)].function(S)|function(N).[call|inline|exported|label(S)]", process_code::sites),
    ("process|process(S)|process(N).[library(S)].function(S)|function(N).[call|inline|exported].return.[maxactive(N)]", process_code::sites),
    ("process|process(S)|process(N).[library(S)].function(S)|function(N).callee(S)|callees|callees(N).[call|return]", process_code::sites),
    ("process|process(S)|process(N).[library(S)].statement(S)|statement(N).[nearest]", process_code::sites),
    ("process|process(S)|process(N).[library(S)].plt|plt(S).[return]", process_code::stubs),
    ("process|process(S)|process(N).[library(S)].[provider(S)].mark(S)", marks::sites),
    ("process|process(S)|process(N).[thread].begin|end", process_events::lifetime),
    ("process|process(S)|process(N).syscall.[return]", process_events::syscalls),
];

/// A wildcard does not reach these, nor the names that only tapsets use: others have the same events.
const ONLY_BY_NAME: [&str; 4] = ["callee", "callees", "counter", "tracepoint"];

/// The components that a pattern of [`FAMILIES`] offers at one place, and whether it may be left out.
fn choices(slot: &'static str) -> (impl Iterator<Item = &'static str>, bool) {
    (slot.trim_matches(['[', ']']).split('|'), slot.starts_with('['))
}

type Steps<'a> = Vec<(&'static str, Option<&'a Literal>)>;

/// Adds each way in which the components fill the slots. The first is `open` if it holds a `**` that
/// has already filled a slot, and may fill more.
fn fill<'a>(
    slots: &[&'static str],
    (rest, open): (&'a [Component], bool),
    steps: &mut Steps<'a>,
    ways: &mut Vec<Steps<'a>>,
) {
    let Some((&slot, later)) = slots.split_first() else {
        return ways.extend(rest.is_empty().then(|| steps.clone()));
    };
    let (choices, optional) = choices(slot);
    if optional {
        fill(later, (rest, open), steps, ways);
    }
    let Some(component) = rest.first() else { return };
    let written = &*component.name;
    let written = if open { &written[written.find("**").unwrap_or(0)..] } else { written };
    let pattern = Wildcard::new(written);
    let argument = component.argument.as_ref();
    let wanted = match argument.map(|literal| &literal.value) {
        None => "",
        Some(Constant::Long(_)) => "(N)",
        Some(Constant::String(_)) => "(S)",
    };
    for choice in choices {
        let (name, takes) = choice.split_at(choice.find('(').unwrap_or(choice.len()));
        if (name.starts_with("__") || ONLY_BY_NAME.contains(&name)) && pattern.exact().is_none() {
            continue;
        }
        let mut take = |argument, next| {
            steps.push((name, argument));
            fill(later, next, steps, ways);
            steps.pop();
        };
        if takes == wanted && pattern.matches(name) {
            take(argument, (&rest[1..], false));
        }
        if takes.is_empty() && written.split_once("**").is_some_and(|(a, _)| name.starts_with(a)) {
            take(None, (rest, true));
        }
    }
}

impl Resolver<'_> {
    /// The sites of a probe point, or `None` if no family has its shape.
    pub fn sites(&self, written: &ProbePoint, needs: Needs) -> Result<Option<Found>, Diagnostic> {
        let (mut found, mut failure) = (None::<Found>, None);
        let first = &*written.components[0].name;
        for (shapes, provider) in FAMILIES {
            if !first.contains('*') && !shapes.contains(first) {
                continue;
            }
            let mut ways = Vec::new();
            let slots: Vec<_> = shapes.split('.').collect();
            fill(&slots, (&written.components, false), &mut Vec::new(), &mut ways);
            for steps in ways {
                let point = Point { steps, written, needs };
                let inlined = |error| {
                    point.for_inlined_returns().and_then(|it| provider(self, &it).ok()).ok_or(error)
                };
                match provider(self, &point).or_else(inlined) {
                    Ok(more) => found.get_or_insert_default().append(more),
                    Err(error) => failure = failure.or(Some(error)),
                }
            }
        }
        match found {
            Some(found) => Ok(Some(found)),
            None => failure.or_else(|| refused::reason(written)).map_or(Ok(None), Err),
        }
    }

    /// The shapes of probe points, for suggestions.
    pub fn shapes() -> &'static [&'static str] {
        static TEXTS: LazyLock<Vec<String>> = LazyLock::new(|| {
            let families = FAMILIES.iter().filter(|family| !family.0.starts_with("__"));
            families.flat_map(|family| spell(family.0)).collect()
        });
        static SHAPES: LazyLock<Vec<&str>> = LazyLock::new(|| TEXTS.iter().map(|s| &**s).collect());
        &SHAPES
    }
}

/// Every shape that a pattern stands for.
fn spell(pattern: &'static str) -> Vec<String> {
    let mut shapes = vec![String::new()];
    for (choices, optional) in pattern.split('.').map(choices) {
        let before = if optional { shapes.clone() } else { std::mem::take(&mut shapes) };
        for choice in choices.map(|choice| choice.replace("(S)", "(\"...\")")) {
            let dot = |start: &String| if start.is_empty() { "" } else { "." };
            shapes.extend(before.iter().map(|start| format!("{start}{}{choice}", dot(start))));
        }
    }
    shapes
}

//! The probe points of SystemTap that rtap does not have, each with the reason and a way out.

use rtap_diagnostic::Diagnostic;
use rtap_syntax::ast::ProbePoint;

use super::Matches;
use crate::Resolver;
use crate::point::Point;

/// The first component, any other that must be there, the reason and the way out.
#[rustfmt::skip]
const REFUSED: &[(&[&str], &str, &str, &str)] = &[
    (&["netfilter"], "", "a netfilter hook needs a kernel module", "use netfilter.ip.* to observe packets"),
    (&["java"], "", "Java probes need an agent inside the JVM", "probe the JVM's USDT marks: process(\".../libjvm.so\").mark(\"*\")"),
    (&["python", "python2", "python3"], "", "Python probes need a helper module inside the interpreter", "probe its USDT marks: process(\"python3\").mark(\"function__return\"); in Python 3.11, function__entry fires only beside that one"),
    (&["debuginfod"], "", "rtap does not search servers for programs", "name the program's path; DEBUGINFOD_URLS fetches its debuginfo"),
    (&["kernel"], "mark", "kernel markers were removed in Linux 2.6.32", "use kernel.trace"),
    (&["process"], "insn", "eBPF cannot single-step a process", "use process.statement(\"*@file:*\"), or timer.profile"),
    (&["kernel", "kprobe", "process"], "absolute", "addresses change with every boot and run", "use statement(ADDRESS), with the address that the debuginfo gives"),
];

pub(super) fn reason(point: &ProbePoint) -> Option<Diagnostic> {
    let has = |name: &str| point.components.iter().any(|component| &*component.name == name);
    let first = &*point.components.first()?.name;
    let (_, other, why, way_out) =
        REFUSED.iter().find(|row| row.0.contains(&first) && (row.1.is_empty() || has(row.1)))?;
    let what =
        if other.is_empty() { format!("{first} probes are") } else { format!("`.{other}` is") };
    Some(Diagnostic::error(format!("{what} not supported: {why}")).at(point.span).note(*way_out))
}

/// `__absent("why")` ends an alias's list of points, to say why this kernel has none of them. Unlike
/// `__refuse()`, it is excused by `?` and by wildcards.
pub(super) fn absent(_: &Resolver, point: &Point) -> Matches {
    Err(point.error("__absent", point.string("__absent").unwrap_or_default()))
}

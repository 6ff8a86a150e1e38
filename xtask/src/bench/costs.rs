//! What tracing costs a busy program. `paired.c` measures it.

use std::fs;
use std::process::Command;

use anyhow::{Result, ensure};

use super::samples::{Samples, digits, interleave, report};
use super::tracers::{Tracers, entrant};
use crate::process::Run;

/// A script, and the arguments of `paired`.
#[derive(Clone, Copy)]
struct Case {
    script: &'static str,
    kind: &'static str,
    threads: u64,
    batches: u64,
    calls: u64,
    keys: u64,
    /// What each event adds to the script's total.
    weight: u64,
}

const HANDLER: Case = Case {
    script: "keyed",
    kind: "handler",
    threads: 1,
    batches: 200,
    calls: 5000,
    keys: 1,
    weight: 1,
};
const USER: Case = Case { script: "user_count", kind: "user", calls: 200, ..HANDLER };
const KERNEL: Case =
    Case { script: "kernel_count", kind: "kernel", batches: 2000, calls: 100, ..HANDLER };

impl Case {
    fn workload(self) -> String {
        let Case { kind, threads, batches, calls, keys, .. } = self;
        format!("./paired {kind} {threads} {batches} {calls} {keys}")
    }

    fn total(self) -> u64 {
        self.threads * self.batches * self.calls * self.weight
    }

    /// Reports rtap, bpftrace if it is there, and C.
    fn compare(self, title: &str, tracers: &Tracers, rounds: usize) -> Result<Vec<Samples>> {
        let workload = self.workload();
        let mut entrants = tracers.running(self.script, &workload);
        let words: Vec<_> = [self.script].into_iter().chain(workload.split(' ')).collect();
        entrants.push(entrant("./by_hand", &words));
        let all = interleave(&mut entrants, rounds, |command| cost(command, self.total()))?;
        report(title, if self.kind == KERNEL.kind { "% of a call" } else { " ns" }, &all);
        Ok(all)
    }
}

/// What a tracer adds to each event. Its counts must add up to `expected`.
fn cost(command: &mut Command, expected: u64) -> Result<f64> {
    let output = command.read()?;
    let count = |line: &str| {
        // bpftrace puts a bucket's count before its `|bar|`. Every other count ends its line.
        let line = if line.ends_with('|') { line.split_once('|')?.0 } else { line };
        line.split_whitespace().last()?.parse::<u64>().ok()
    };
    let seen: u64 = output.lines().filter_map(count).sum();
    ensure!(seen == expected, "it counted {seen} of {expected}:\n{output:.2000}");
    Ok(fs::read_to_string("cost")?.trim().parse()?)
}

pub fn handlers(tracers: &Tracers, rounds: usize) -> Result<()> {
    let cases = [
        ("count by [execname(), number], 5,000 keys", Case { keys: 5000, ..HANDLER }),
        ("the same, each key fresh", Case { batches: 100, calls: 600, keys: 60_000, ..HANDLER }),
        ("two threads on one key", Case { threads: 2, ..HANDLER }),
        ("sum of six members", Case { script: "members", weight: 260, ..HANDLER }),
        ("system-call latency histogram", Case { script: "latency", ..HANDLER }),
    ];
    let mut ratios = Vec::new();
    for (title, case) in cases {
        let all = case.compare(&format!("Own cost: {title}"), tracers, rounds)?;
        ratios.push(all[0].paired(&all[1], |a, b| a / b).median());
    }
    if tracers.bpftrace.is_some() {
        let mean = ratios.iter().product::<f64>().powf(1.0 / ratios.len() as f64);
        println!("\nGeometric mean of the five: rtap is {}x bpftrace", digits(mean));
    }
    Ok(())
}

pub fn stacks(tracers: &Tracers, rounds: usize) -> Result<()> {
    let case = Case { script: "stacks", calls: 500, ..HANDLER };
    case.compare("Own cost: count by a user stack of 20 frames", tracers, rounds).map(drop)
}

/// The workload fills every CPU, so the example takes all the samples that it would without `-c`.
pub fn profile(tracers: &Tracers, rounds: usize) -> Result<()> {
    const WARMING: f64 = 6.0;
    const MEASURING: f64 = 10.0;
    let cpus = std::thread::available_parallelism()?.get();
    let workload = format!("./spinning {cpus} {WARMING} {MEASURING}");
    let mut entrants = [tracers.rtap(&["--example", "profile", "-c", &workload])];
    let all = interleave(&mut entrants, rounds, |command| {
        let (output, wanted) = (command.read()?, 99.0 * (WARMING + MEASURING) * cpus as f64);
        let whole = output.lines().filter(|line| line.contains(";work;descend;"));
        let samples: f64 = whole.filter_map(|it| it.rsplit(' ').next()?.parse::<f64>().ok()).sum();
        ensure!(samples > 0.95 * wanted, "it took {samples} whole stacks of {wanted}");
        Ok(fs::read_to_string("percent")?.trim().parse()?)
    })?;
    report(&format!("The example `profile` on {cpus} busy CPUs, as a share of one"), "%", &all);
    Ok(())
}

pub fn user_functions(tracers: &Tracers, rounds: usize) -> Result<()> {
    USER.compare("Whole cost: count a user function's calls", tracers, rounds)?;
    let latency = Case { script: "user_latency", ..USER };
    latency.compare("Whole cost: a user function's latency", tracers, rounds).map(drop)
}

pub fn kernel_functions(tracers: &Tracers, rounds: usize) -> Result<()> {
    KERNEL.compare("Whole cost: count a kernel function's calls, 6.12 guest", tracers, rounds)?;
    let latency = Case { script: "kernel_latency", ..KERNEL };
    latency
        .compare("Whole cost: a kernel function's latency, 6.12 guest", tracers, rounds)
        .map(drop)
}

pub fn globals(tracers: &Tracers, rounds: usize) -> Result<()> {
    let case = Case { keys: HANDLER.total(), ..HANDLER };
    let measure = |global: &str, statement: &str, sum| {
        let script = format!(
            "global {global} probe kernel.trace(\"sys_enter\") {{ if ($id == 110 && pid() == target()) {statement} }}
             probe end {{ foreach (key in a) println(a[key]) }}"
        );
        let mut entrants = [tracers.rtap(&["-e", &script, "-c", &case.workload()])];
        let all = interleave(&mut entrants, rounds, |command| cost(command, sum))?;
        println!("  {:40}{}", format!("{global}: {statement}"), all[0].spread(" ns"));
        Ok(())
    };
    println!("\nOwn cost without a lock, with one, and of an insert into a full array");
    measure("a", "a[0]++", case.total())?;
    measure("a", "a[0] = a[0] + 1", case.total())?;
    measure("a%[60000]", "a[$regs->di] = 1", 60_000)
}

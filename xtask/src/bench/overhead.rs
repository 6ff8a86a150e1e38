//! What tracing costs a busy program, and whether the tracer keeps up with it.

use std::fs;
use std::process::{Command, Stdio};

use anyhow::{Context, Result, bail, ensure};

use super::samples::{digits, interleave, report};
use super::tracers::{Tracers, entrant};
use crate::process::Run;

pub fn events(tracers: &Tracers, rounds: usize) -> Result<()> {
    let cases = [
        ("keyed count", "count", 1),
        ("entry-to-exit latency histogram", "latency", 1),
        ("two threads on one key", "count", 2),
    ];
    let mut ratios = Vec::new();
    for (title, script, threads) in cases {
        let workload = format!("./workload {threads} 100 10000 1");
        let words: Vec<_> = workload.split(' ').collect();
        let mut entrants = tracers.running(script, &workload);
        entrants.push(entrant("./by_hand", &[&[script], &words[..]].concat()));
        entrants.push(entrant(words[0], &words[1..]));
        let mut all = interleave(&mut entrants, rounds, |command| {
            let output = command.read()?;
            let (seen, made) = (total(&output), threads * 1_000_000);
            // The workload makes a few hundred other calls.
            let right = command.get_program() == words[0] || (made..made + 1000).contains(&seen);
            ensure!(right, "it counted {seen} of {made} calls:\n{output}");
            Ok(fs::read_to_string("nanoseconds")?.trim().parse()?)
        })?;
        let untraced = all.pop().context("no untraced run")?;
        let added: Vec<_> = all.iter().map(|it| it.paired(&untraced, |a, b| a - b)).collect();
        let call = digits(untraced.median());
        report(&format!("Time added to a {call} ns system call: {title}"), " ns", &added);
        ratios.push(added[0].paired(&added[1], |a, b| a / b).median());
    }
    if tracers.bpftrace.is_some() {
        let mean = ratios.iter().product::<f64>().powf(1.0 / ratios.len() as f64);
        println!("\nGeometric mean of the three: rtap is {}x bpftrace", digits(mean));
    }
    Ok(())
}

pub fn globals(tracers: &Tracers, rounds: usize) -> Result<()> {
    // Each has a statement, one to compare it with, the calls in a batch, the keys, and its total.
    let cases = [
        ("A lock, on one thread", ["a[0] = a[0] + 1", "a[0]++"], "a", 10_000, 1, 1_000_000),
        ("A fresh key", ["a[$regs->di]++", "next"], "a", 600, 60_000, 60_000),
        (
            "An insert into a full a%[60000]",
            ["a[$regs->di] = 1", "next"],
            "a%[60000]",
            10_000,
            1_000_000,
            60_000,
        ),
    ];
    for (title, statements, global, calls, keys, sum) in cases {
        let workload = format!("./workload 1 100 {calls} {keys}");
        let mut entrants = statements.map(|statement| {
            let script = format!(
                "global {global} probe kernel.trace(\"sys_enter\") {{ if (pid() == target() && $id == 110) {{ {statement} }} }}
                 probe end {{ a[-1] = 0; foreach (key in a) sum += a[key]; println(sum + {}) }}",
                // The element that gives the array its type displaces one.
                u8::from(global.contains('%'))
            );
            (statement.to_owned(), tracers.rtap(&["-e", &script, "-c", &workload]).1)
        });
        let all = interleave(&mut entrants, rounds, |command| {
            let is_idle = command.get_args().any(|it| it.to_string_lossy().contains("{ next }"));
            let seen = total(&command.read()?);
            ensure!(is_idle || seen == sum, "it counted {seen} of {sum}");
            Ok(fs::read_to_string("nanoseconds")?.trim().parse()?)
        })?;
        let added = all[0].paired(&all[1], |a, b| a - b).spread(" ns");
        println!("\n{title}: `{}` over `{}`\n  {added}", all[0].name, all[1].name);
    }
    Ok(())
}

/// The sum of the counts in a tracer's table or histogram.
fn total(output: &str) -> u64 {
    let count = |line: &str| {
        // bpftrace puts a bucket's count before its `|bar|`. Every other count ends its line.
        let line = if line.ends_with('|') { line.split_once('|')?.0 } else { line };
        line.split_whitespace().last()?.parse::<u64>().ok()
    };
    output.lines().filter_map(count).sum()
}

pub fn print(tracers: &Tracers, rounds: usize) -> Result<()> {
    const CALLS: usize = 3_000_000;
    let mut entrants = tracers.running("print", &format!("./workload 1 1 {CALLS} 1"));
    let lost = interleave(&mut entrants, rounds, |command| {
        command.stdout(fs::File::create("printed")?).read()?;
        let printed = fs::read_to_string("printed")?;
        let lines = printed.lines().filter(|line| line.starts_with("call 110 by ")).count();
        Ok(CALLS as f64 - lines as f64)
    })?;
    println!("\nLines lost of 3,000,000, printf on back-to-back system calls, to a file");
    for samples in lost {
        println!("  {:14}{}", samples.name, samples.spread(""));
    }
    Ok(())
}

pub fn sort(tracers: &Tracers, rounds: usize) -> Result<()> {
    let mut entrants = [100_000, 10_000].map(|keys| {
        // Two sweeps over the keys, each followed by a rest in which the timer is sure to fire.
        let workload = format!("./workload 1 2 {keys} {keys} 400000");
        (format!("{keys} keys"), tracers.rtap(&["sort.rtp", &keys.to_string(), "-c", &workload]).1)
    });
    // The number of sorts, and the least microseconds that one took.
    let sorts = |command: &mut Command| {
        // A warning of rtap's would say why a count is wrong.
        let output = String::from_utf8(command.stderr(Stdio::inherit()).output()?.stdout)?;
        let numbers = output.split_whitespace().map(str::parse).collect::<Result<Vec<u64>, _>>()?;
        let [0, sorts, least] = numbers[..] else { bail!("some keys were miscounted: {output}") };
        Ok((sorts, least))
    };
    let all = interleave(&mut entrants, rounds, |command| Ok(sorts(command)?.1 as f64 / 1e3))?;
    println!(
        "\nSorted foreach in a timer, while a handler counts into the array and loses nothing"
    );
    for samples in &all {
        println!("  {:14}{}", samples.name, samples.spread(" ms"));
    }
    let growth = all[0].paired(&all[1], |a, b| a / b).spread("x");
    println!("  {:14}{growth}, where n log n gives 12.5x", "growth");

    let (_, largest) = &entrants[0];
    let mut strace = Command::new("strace");
    strace.args(["--trace=bpf", "--output=calls"]).arg(largest.get_program());
    let (times, _) = sorts(strace.args(largest.get_args()))?;
    let calls =
        fs::read_to_string("calls")?.lines().filter(|line| line.starts_with("bpf(")).count();
    println!("  {:14}{calls} in a whole run, with {times} sorts of 100000 keys", "bpf(2) calls");
    Ok(())
}

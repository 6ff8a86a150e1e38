//! Whether a tracer keeps up with a busy program.

use std::fs;
use std::io::{BufRead, BufReader};
use std::process::{Command, Stdio};

use anyhow::{Result, bail};

use super::samples::interleave;
use super::tracers::Tracers;
use crate::process::Run;

pub fn print(tracers: &Tracers, rounds: usize) -> Result<()> {
    let cases = [
        ("a line, from one thread", "print", 1, 3_000_000),
        ("a line, from two threads", "print", 2, 1_500_000),
        ("a backtrace, from two threads", "backtraces", 2, 500_000),
    ];
    for (title, script, threads, calls) in cases {
        let mut entrants = tracers.running(script, &format!("./workload {threads} 1 {calls} 1"));
        let made = threads * calls;
        let lost = interleave(&mut entrants, rounds, |command| {
            command.stdout(fs::File::create("printed")?).read()?;
            let lines = BufReader::new(fs::File::open("printed")?).lines().map_while(Result::ok);
            Ok(made as f64 - lines.filter(|line| line.starts_with("call 110 by ")).count() as f64)
        })?;
        println!("\nEvents lost of {made} back-to-back system calls, printing to a file {title}");
        for samples in lost {
            println!("  {:14}{}", samples.name, samples.spread(""));
        }
    }
    Ok(())
}

pub fn sort(tracers: &Tracers, rounds: usize) -> Result<()> {
    let mut entrants = [100_000, 10_000].map(|keys| {
        // Two sweeps over the keys, each followed by a rest in which the timer is sure to fire.
        let workload = format!("./workload 1 2 {keys} {keys} 400000");
        (format!("{keys} keys"), tracers.rtap(&["sort.rtp", &keys.to_string(), "-c", &workload]).1)
    });
    // The least milliseconds that a sort took.
    let fastest = |command: &mut Command| {
        // A warning of rtap's would say why a count is wrong.
        let output = String::from_utf8(command.stderr(Stdio::inherit()).output()?.stdout)?;
        let numbers = output.split_whitespace().map(str::parse).collect::<Result<Vec<u64>, _>>()?;
        let [0, least] = numbers[..] else { bail!("some keys were miscounted: {output}") };
        Ok(least as f64 / 1e3)
    };
    let all = interleave(&mut entrants, rounds, fastest)?;
    println!(
        "\nSorted foreach in a timer, while a handler counts into the array and loses nothing"
    );
    for samples in &all {
        println!("  {:14}{}", samples.name, samples.spread(" ms"));
    }
    let growth = all[0].paired(&all[1], |a, b| a / b).spread("x");
    println!("  {:14}{growth}, where n log n gives 12.5x", "growth");

    Ok(())
}

//! How soon a tracer answers, and in how much memory.

use std::process::{Command, Stdio};
use std::time::{Duration, Instant};
use std::{env, fs, thread};

use anyhow::{Context, Result, ensure};

use super::samples::{digits, interleave, report};
use super::tracers::{Entrant, Tracers, entrant};
use crate::process::Run;

pub fn start(tracers: &Tracers, rounds: usize) -> Result<()> {
    let mut entrants = tracers.running("count", "/usr/bin/true");
    let ply = tracers.ply.iter();
    entrants.extend(ply.map(|ply| entrant(ply, &["-c", "./rtap-bench-true", "count.ply"])));
    time("Start to exit, keyed count, -c /usr/bin/true", &mut entrants, rounds)?;
    report("Peak resident memory, same script", " MB", &interleave(&mut entrants, 3, peak_memory)?);
    Ok(())
}

pub fn syscalls(tracers: &Tracers, rounds: usize) -> Result<()> {
    for (title, script) in [("as strace does", "strace"), ("searching argstr", "inspect")] {
        let mut entrants = [tracers.rtap(&[&format!("{script}.rtp"), "-c", "/usr/bin/true"])];
        time(&format!("Start to exit, all system calls, {title}"), &mut entrants, rounds)?;
    }
    Ok(())
}

pub fn list(tracers: &Tracers, rounds: usize) -> Result<()> {
    let arguments = ["-r", &release()?, "-l", r#"kernel.function("*@net/socket.c")"#];
    let mut entrants = vec![tracers.rtap(&arguments)];
    entrants.extend(tracers.staps.iter().map(|stap| entrant(stap, &arguments)));
    time("-l of net/socket.c", &mut entrants, rounds)
}

pub fn compile(tracers: &Tracers, rounds: usize) -> Result<()> {
    let arguments = ["-r", &release()?, "-p4", "callgraph.rtp"];
    let mut entrants = vec![tracers.rtap(&arguments)];
    // The distribution's stap, which builds modules with the distribution's compiler.
    if let Some((name, mut stap)) = tracers.staps.last().map(|stap| entrant(stap, &arguments)) {
        match stap.read() {
            Ok(_) => entrants.push((name, stap)),
            Err(_) => println!("\n{name}: cannot build a module for this kernel, so not compared"),
        }
    }
    time("Compile the ethtool call graph, stap's cache warm", &mut entrants, rounds)
}

pub fn all_functions(tracers: &Tracers, quick: bool) -> Result<()> {
    const TIME_LIMIT: Duration = Duration::from_secs(300);
    let release = release()?;
    let arguments = ["-r", &release, "-p2", "-e", r#"probe kernel.function("*") {}"#];
    let mut entrants = [tracers.rtap(&arguments)];
    let seconds = |command: &mut Command| Ok(milliseconds(command)? / 1e3);
    let ours = interleave(&mut entrants, 5, seconds)?;
    report(r#"-p2 of kernel.function("*")"#, " s", &ours);
    if let Some(stap) = tracers.staps.last().filter(|_| !quick) {
        let (name, mut command) = entrant(stap, &["-r", &release, "-l", r#"kernel.function("*")"#]);
        let took = watch(&mut command, TIME_LIMIT, Duration::from_millis(100))?.took;
        let (over, under) = if took < TIME_LIMIT { ("", "") } else { ("over ", "under ") };
        let theirs = format!("{over}{} s for -l, run once", digits(took.as_secs_f64()));
        let ratio = digits(ours[0].median() / took.as_secs_f64());
        println!("  {name:14}{theirs:32}rtap is {under}{ratio}x");
    }
    let anonymous =
        |command: &mut Command| Ok(watch(command, TIME_LIMIT, Duration::from_millis(1))?.anonymous);
    report("Peak anonymous memory, same command", " MB", &interleave(&mut entrants, 3, anonymous)?);
    Ok(())
}

pub fn attach(tracers: &Tracers, rounds: usize) -> Result<()> {
    let functions = fs::read_to_string("/sys/kernel/tracing/available_filter_functions")?;
    let count = functions.lines().filter(|name| name.starts_with("ext4_")).count();
    let script =
        r#"global n probe kernel.function("ext4_*").call { n++ } probe end { println(n) }"#;
    let mut entrants = vec![tracers.rtap(&["-e", script, "-c", "/usr/bin/true"])];
    let arguments = ["-e", "kprobe:ext4_* { @n = count(); }", "-c", "/usr/bin/true"];
    entrants.extend(tracers.bpftrace.iter().map(|bpftrace| entrant(bpftrace, &arguments)));
    time(&format!("Start to exit on ext4_* ({count} functions), 6.12 guest"), &mut entrants, rounds)
}

/// The kernel that the rows which read debuginfo name with `-r`.
fn release() -> Result<String> {
    env::var("RELEASE").context("no kernel was prepared")
}

/// Reports wall time, after a round that warms the caches.
fn time(title: &str, entrants: &mut [Entrant], rounds: usize) -> Result<()> {
    // The kernel holds up an attachment until a grace period after the last run's detachment.
    const REST: Duration = Duration::from_millis(200);
    let rested = |command: &mut Command| {
        thread::sleep(REST);
        milliseconds(command)
    };
    interleave(entrants, 1, milliseconds)?;
    report(title, " ms", &interleave(entrants, rounds, rested)?);
    Ok(())
}

fn milliseconds(command: &mut Command) -> Result<f64> {
    let start = Instant::now();
    let output = command.read()?;
    let took = start.elapsed();
    ensure!(!output.is_empty(), "it printed nothing");
    Ok(took.as_secs_f64() * 1e3)
}

fn peak_memory(command: &mut Command) -> Result<f64> {
    let mut time = Command::new("time");
    time.args(["--format=%M", "--output=kilobytes"]).arg(command.get_program());
    time.args(command.get_args()).read()?;
    Ok(fs::read_to_string("kilobytes")?.trim().parse::<f64>()? / 1024.0)
}

struct Watched {
    took: Duration,
    /// In megabytes. The kernel keeps no peak of it, so it is sampled.
    anonymous: f64,
}

/// Runs `command` until it ends or `limit` has passed.
fn watch(command: &mut Command, limit: Duration, period: Duration) -> Result<Watched> {
    let start = Instant::now();
    let mut process = command.stdout(Stdio::null()).stderr(Stdio::null()).start()?;
    let mut anonymous = 0.0_f64;
    while start.elapsed() < limit {
        if let Some(status) = process.0.try_wait()? {
            ensure!(status.success(), "{command:?} ended with {status}");
            break;
        }
        let status = fs::read_to_string(format!("/proc/{}/status", process.0.id()))?;
        let line = status.lines().find_map(|line| line.strip_prefix("RssAnon:"));
        let kilobytes = line.and_then(|line| line.split_whitespace().next()?.parse::<f64>().ok());
        anonymous = anonymous.max(kilobytes.unwrap_or(0.0) / 1024.0);
        thread::sleep(period);
    }
    Ok(Watched { took: start.elapsed(), anonymous })
}

//! The interpreter and the kernel are each other's oracle: a random program must print the same
//! from `begin` and from a kernel handler, and the verifier must accept it. As both share the
//! optimiser, it must also print the same unoptimised. And as runs are atomic, two processes and a
//! timer that run parts of it at once must print what those runs do when they are replayed in a row.
//!
//! `RTAP_SEEDS=FIRST..END` picks the programs. Each one that fails is saved in the folder for
//! temporary files, ready to run.

mod generator;
mod racing;
mod unoptimised;

use std::process::Command;

/// The programs that each kernel gets, unless `RTAP_SEEDS` is set.
const DEFAULT_COUNT: usize = 75;
const RACING_COUNT: usize = 24;
/// No system call has a number from here on. Each program gets one, and so a handler of its own.
const FIRST_UNUSED_CALL: usize = 600;
const MAP_ENTRIES: u32 = 1024;

/// A way to test programs.
#[derive(Clone, Copy)]
struct Trial {
    /// The programs of one run of rtap.
    batch: usize,
    /// What is saved if it fails.
    script: fn(&[u64]) -> String,
    check: fn(&[u64]) -> Result<(), String>,
}

#[test]
fn the_optimiser_keeps_the_meaning() {
    let check = |seeds: &[u64]| {
        let script = in_begin(seeds);
        compare(seeds, &unoptimised::output(&script), &run(&script, "true")?)
    };
    Trial { batch: 25, script: in_begin, check }.run(0, DEFAULT_COUNT);
}

#[test]
#[ignore = "runs in the guests"]
fn kernel_and_interpreter_agree() {
    let check = |seeds: &[u64]| {
        let workload = format!("perl -e 'syscall $_ for {}'", calls(seeds));
        compare(seeds, &run(&in_begin(seeds), "true")?, &run(&in_kernel(seeds), &workload)?)
    };
    Trial { batch: 25, script: in_kernel, check }.run(first_seed(), DEFAULT_COUNT);
}

#[test]
#[ignore = "runs in the guests"]
fn racing_runs_are_as_if_in_a_row() {
    let trial = Trial { batch: 8, script: racing::script, check: racing::check };
    trial.run(first_seed() + DEFAULT_COUNT as u64, RACING_COUNT);
    racing::assert_that_runs_met();
}

impl Trial {
    fn run(self, first_seed: u64, count: usize) {
        let seeds: Vec<u64> = match std::env::var("RTAP_SEEDS") {
            Ok(range) => {
                let (first, end) = range.split_once("..").expect("RTAP_SEEDS is FIRST..END");
                (first.parse().unwrap()..end.parse().unwrap()).collect()
            }
            Err(_) => (first_seed..).take(count).collect(),
        };
        let failures: usize = seeds.chunks(self.batch).map(|seeds| self.failures(seeds)).sum();
        assert_eq!(failures, 0, "of {} programs", seeds.len());
    }

    /// Halves a batch that fails until the programs at fault are found.
    fn failures(self, seeds: &[u64]) -> usize {
        let Err(fault) = (self.check)(seeds) else { return 0 };
        if let [seed] = seeds {
            let path = std::env::temp_dir().join(format!("random-{seed}.rtp"));
            std::fs::write(&path, (self.script)(seeds)).unwrap();
            eprintln!("{}: {fault}", path.display());
            return 1;
        }
        let (left, right) = seeds.split_at(seeds.len() / 2);
        let found = self.failures(left) + self.failures(right);
        if found == 0 {
            eprintln!("{seeds:?}, only together: {fault}");
        }
        found.max(1)
    }
}

/// Each version of Linux gets programs of its own: 601,000 onwards for 6.1.
fn first_seed() -> u64 {
    let release = std::fs::read_to_string("/proc/sys/kernel/osrelease").unwrap();
    let version = release.split(|c: char| !c.is_ascii_digit()).take(2);
    version.fold(0, |number, part| 100 * number + part.parse::<u64>().unwrap()) * 1000
}

fn compare(seeds: &[u64], expected: &[u8], found: &[u8]) -> Result<(), String> {
    let lines = |output: &[u8]| -> Vec<String> {
        let lines = output.split(|&byte| byte == b'\n').map(|line| line.escape_ascii().to_string());
        lines.chain(["(the end)".into()]).collect()
    };
    let (expected, found) = (lines(expected), lines(found));
    assert!(expected.iter().filter(|line| line.starts_with("program ")).count() >= seeds.len());
    match (1..).zip(expected.iter().zip(&found)).find(|(_, (expected, found))| expected != found) {
        Some((line, (expected, found))) => {
            Err(format!("line {line}\n  expected: {expected}\n  found: {found}"))
        }
        None => Ok(()),
    }
}

/// The programs, and what `probes` adds for each of them and its system call.
fn script(seeds: &[u64], probes: impl Fn(u64, &str) -> String) -> String {
    let mut text = String::from("global hidden\nprobe begin { hidden = target() < 0 }\n");
    text.extend(seeds.iter().map(|&seed| generator::program(seed)));
    for (number, &seed) in (FIRST_UNUSED_CALL..).zip(seeds) {
        text += &probes(seed, &format!("__syscall({number}).signature(\"long unused()\")"));
    }
    text
}

/// The numbers of those calls, as Perl writes a range.
fn calls(seeds: &[u64]) -> String {
    format!("{FIRST_UNUSED_CALL}..{}", FIRST_UNUSED_CALL + seeds.len() - 1)
}

/// `begin` leaves something in the globals for the handler to find.
fn in_turn(seed: u64, point: &str, filter: &str) -> String {
    format!(
        "probe begin(-1) {{ tick_{seed}() }}\n\
         probe {point} {{ {filter} println(\"program {seed}\"); first_{seed}() }}\n\
         probe end {{ report_{seed}(); ages_{seed}() }}\n"
    )
}

fn in_begin(seeds: &[u64]) -> String {
    script(seeds, |seed, _| in_turn(seed, "begin", "")) + "probe begin { exit() }\n"
}

fn in_kernel(seeds: &[u64]) -> String {
    script(seeds, |seed, call| in_turn(seed, call, "if (pid() != target()) next;"))
}

fn run(script: &str, workload: &str) -> Result<Vec<u8>, String> {
    run_allowing(script, workload, |_| false)
}

fn run_allowing(
    script: &str,
    workload: &str,
    warning: fn(&str) -> bool,
) -> Result<Vec<u8>, String> {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, script).unwrap();
    let output = Command::new(env!("CARGO_BIN_EXE_rtap"))
        .args(["-w", "-s", "16", &format!("-DMAXMAPENTRIES={MAP_ENTRIES}"), "-c", workload])
        .arg(file.path())
        .output()
        .unwrap();
    let stderr = String::from_utf8_lossy(&output.stderr);
    if output.status.success() && stderr.lines().all(warning) {
        return Ok(output.stdout);
    }
    Err(format!("{}\n{stderr:.1500}", output.status))
}

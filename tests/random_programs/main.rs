//! The interpreter and the kernel are each other's oracle: a random program must print the same
//! from `begin` and from a kernel handler, and the verifier must accept it. As both share the
//! optimiser, it must also print the same unoptimised. And as runs are atomic, two processes that
//! fire it at once must print what as many runs in a row do.
//!
//! `RTAP_SEEDS=FIRST..END` picks the programs. Each one that fails is saved in the folder for
//! temporary files, ready to run.

mod generator;
mod unoptimised;

use std::process::Command;

/// The programs that each kernel gets, unless `RTAP_SEEDS` is set.
const DEFAULT_COUNT: usize = 100;
/// How often each of two racing processes fires a program.
const RACING_RUNS: usize = 20;
/// The programs of one run of rtap.
const BATCH: usize = 25;
/// No system call has a number from here on. Each program gets one, and so a handler of its own.
const FIRST_UNUSED_CALL: usize = 600;
const MAP_ENTRIES: u32 = 1024;

/// A way to run a program.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Way {
    Unoptimised,
    Begin,
    Kernel,
    /// From `begin`, as often as both processes of `Racing` together.
    InARow,
    Racing,
}

#[test]
fn the_optimiser_keeps_the_meaning() {
    agree([Way::Unoptimised, Way::Begin], 0, DEFAULT_COUNT);
}

#[test]
#[ignore = "runs in the guests"]
fn kernel_and_interpreter_agree() {
    agree([Way::Begin, Way::Kernel], first_seed(), DEFAULT_COUNT);
}

#[test]
#[ignore = "runs in the guests"]
fn racing_runs_are_as_if_in_a_row() {
    agree([Way::InARow, Way::Racing], first_seed() + DEFAULT_COUNT as u64, BATCH);
}

fn agree(ways: [Way; 2], first_seed: u64, count: usize) {
    let seeds: Vec<u64> = match std::env::var("RTAP_SEEDS") {
        Ok(range) => {
            let (first, end) = range.split_once("..").expect("RTAP_SEEDS is FIRST..END");
            (first.parse().unwrap()..end.parse().unwrap()).collect()
        }
        Err(_) => (first_seed..).take(count).collect(),
    };
    let failures: usize = seeds.chunks(BATCH).map(|seeds| failures(seeds, ways)).sum();
    assert_eq!(failures, 0, "of {} programs", seeds.len());
}

/// Each version of Linux gets programs of its own: 601,000 onwards for 6.1.
fn first_seed() -> u64 {
    let release = std::fs::read_to_string("/proc/sys/kernel/osrelease").unwrap();
    let version = release.split(|c: char| !c.is_ascii_digit()).take(2);
    version.fold(0, |number, part| 100 * number + part.parse::<u64>().unwrap()) * 1000
}

/// Halves a batch that fails until the programs at fault are found.
fn failures(seeds: &[u64], ways: [Way; 2]) -> usize {
    let Err(fault) = compare(seeds, ways) else { return 0 };
    if let [seed] = seeds {
        let path = std::env::temp_dir().join(format!("random-{seed}.rtp"));
        std::fs::write(&path, script(seeds, ways[1])).unwrap();
        eprintln!("{}: {fault}", path.display());
        return 1;
    }
    let (left, right) = seeds.split_at(seeds.len() / 2);
    let found = failures(left, ways) + failures(right, ways);
    if found == 0 {
        eprintln!("{seeds:?}, only together: {fault}");
    }
    found.max(1)
}

fn compare(seeds: &[u64], [first, second]: [Way; 2]) -> Result<(), String> {
    let (expected, found) = (run(seeds, first)?, run(seeds, second)?);
    let lines = |output: &[u8]| -> Vec<String> {
        let lines = output.split(|&byte| byte == b'\n').map(|line| line.escape_ascii().to_string());
        by_program(lines).into_iter().chain(["(the end)".into()]).collect()
    };
    let (expected, found) = (lines(&expected), lines(&found));
    let runs = if first == Way::InARow { 2 * RACING_RUNS } else { 1 };
    assert_eq!(
        expected.iter().filter(|line| line.starts_with("program ")).count(),
        runs * seeds.len()
    );
    match (1..).zip(expected.iter().zip(&found)).find(|(_, (expected, found))| expected != found) {
        Some((line, (expected, found))) => {
            Err(format!("line {line}\n  {first:?}: {expected}\n  {second:?}: {found}"))
        }
        None => Ok(()),
    }
}

/// Gathers the runs of each program, and keeps their order. Programs share nothing.
fn by_program(lines: impl Iterator<Item = String>) -> Vec<String> {
    let mut heading = String::new();
    let mut headed: Vec<(String, String)> = lines
        .map(|line| {
            if line.starts_with("program ") || line == "reports" {
                heading.clone_from(&line);
            }
            (heading.clone(), line)
        })
        .collect();
    headed.sort_by(|(first, _), (second, _)| first.cmp(second));
    headed.into_iter().map(|(_, line)| line).collect()
}

fn script(seeds: &[u64], way: Way) -> String {
    let mut text = String::from(
        "global hidden\nprobe begin { hidden = target() < 0 }\nprobe end { println(\"reports\") }\n",
    );
    text.extend(seeds.iter().map(|&seed| generator::program(seed)));
    for (number, seed) in (FIRST_UNUSED_CALL..).zip(seeds) {
        let (call, run) = (
            format!("__syscall({number}).signature(\"long unused()\")"),
            format!("println(\"program {seed}\"); body_{seed}()"),
        );
        text += &match way {
            Way::Unoptimised | Way::Begin => format!("probe begin {{ {run} }}\n"),
            Way::InARow => {
                format!("probe begin {{ for (i = 0; i < 2 * {RACING_RUNS}; i++) {{ {run} }} }}\n")
            }
            Way::Kernel => format!("probe {call} {{ if (pid() != target()) next; {run} }}\n"),
            Way::Racing => format!(
                "probe {call} {{ if (pid() != target() && ppid() != target()) next; {run} }}\n"
            ),
        };
        text += &format!("probe end {{ report_{seed}() }}\n");
    }
    text + if matches!(way, Way::Kernel | Way::Racing) { "" } else { "probe begin { exit() }\n" }
}

fn run(seeds: &[u64], way: Way) -> Result<Vec<u8>, String> {
    if way == Way::Unoptimised {
        return Ok(unoptimised::output(&script(seeds, way)));
    }
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, script(seeds, way)).unwrap();
    let last = FIRST_UNUSED_CALL + seeds.len() - 1;
    let calls = format!("{FIRST_UNUSED_CALL}..{last}");
    let workload = match way {
        Way::Racing => format!(
            "perl {}/tests/random_programs/race.pl {RACING_RUNS} {calls}",
            env!("CARGO_MANIFEST_DIR")
        ),
        _ => format!("perl -e 'syscall $_ for {calls}'"),
    };
    let output = Command::new(env!("CARGO_BIN_EXE_rtap"))
        .args(["-w", "-s", "16", &format!("-DMAXMAPENTRIES={MAP_ENTRIES}"), "-c"])
        .arg(workload)
        .arg(file.path())
        .output()
        .unwrap();
    if output.status.success() && output.stderr.is_empty() {
        return Ok(output.stdout);
    }
    Err(format!("{way:?}, {}\n{:.1500}", output.status, String::from_utf8_lossy(&output.stderr)))
}

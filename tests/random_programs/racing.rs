//! Two processes and a timer each run a part of a program, all at once. Each run says who made it,
//! so the output claims an order, and the interpreter replays the runs in that order.

use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use super::{calls, compare, run, run_allowing};

const ROUNDS: usize = 8;

/// How often a run came between two of the other process, and a timer between two runs.
static OVERTAKINGS: AtomicUsize = AtomicUsize::new(0);
static INTERRUPTIONS: AtomicUsize = AtomicUsize::new(0);

fn part(seed: u64, name: &str) -> String {
    format!("println(\"program {seed} {name}\"); {name}_{seed}()")
}

pub fn script(seeds: &[u64]) -> String {
    super::script(seeds, |seed, call| {
        let [first, second, tick] = ["first", "second", "tick"].map(|name| part(seed, name));
        format!(
            "probe {call} {{ if (pid() == target()) {{ {first} }} }}\n\
             probe {call} {{ if (ppid() == target()) {{ {second} }} }}\n\
             probe timer.ms({}) {{ {tick} }}\n\
             probe end {{ report_{seed}() }}\n",
            1 + seed % 3
        )
    })
}

pub fn check(seeds: &[u64]) -> Result<(), String> {
    let workload = format!(
        "perl {}/tests/random_programs/race.pl {ROUNDS} {}",
        env!("CARGO_MANIFEST_DIR"),
        calls(seeds)
    );
    // A timer that cannot make its changes in the kernel has runs skipped, and those do nothing.
    let found =
        run_allowing(&script(seeds), &workload, |line| line.contains("or a timer, had locked"))?;
    let text = String::from_utf8_lossy(&found);
    let runs: Vec<(u64, &str)> = (text.lines())
        .filter_map(|line| line.strip_prefix("program ")?.split_once(' '))
        .map(|(seed, name)| (seed.parse().unwrap(), name))
        .collect();
    for seed in seeds {
        let own: Vec<&str> = runs.iter().filter(|run| run.0 == *seed).map(|run| run.1).collect();
        let count =
            |is_wanted: fn(&[&str]) -> bool| own.windows(3).filter(|it| is_wanted(it)).count();
        OVERTAKINGS.fetch_add(count(|three| three == ["first", "second", "first"]), Relaxed);
        INTERRUPTIONS.fetch_add(count(|it| it[0] != "tick" && it[1] == "tick"), Relaxed);
    }
    let mut replay = super::script(seeds, |seed, _| format!("probe end {{ report_{seed}() }}\n"));
    replay.extend(
        runs.iter().map(|&(seed, name)| format!("probe begin {{ {} }}\n", part(seed, name))),
    );
    compare(seeds, &run(&(replay + "probe begin { exit() }\n"), "true")?, &found)
}

pub fn assert_that_runs_met() {
    let counts = [&OVERTAKINGS, &INTERRUPTIONS].map(|count| count.load(Relaxed));
    println!("overtakings and interruptions: {counts:?}");
    assert!(counts.iter().all(|&count| count > 0), "the runs never met");
}

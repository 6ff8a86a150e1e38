//! Rust's own tests: running those of the workspace, and counting them.

use std::io::{BufRead, BufReader};
use std::process::Stdio;

use anyhow::{Context, Result};

use super::Tally;
use crate::cargo;
use crate::process::Run;

pub fn run_on_host() -> Result<Tally> {
    let mut cargo = cargo::command();
    cargo.args(["test", "--workspace", "--no-fail-fast", "--quiet"]);
    let mut cargo = cargo.stdout(Stdio::piped()).start()?;
    let mut total = Tally::default();
    for line in BufReader::new(cargo.0.stdout.take().context("cargo has no stdout")?).split(b'\n') {
        let line = String::from_utf8_lossy(&line?).into_owned();
        total += tally(&line);
        println!("{line}");
    }
    // A test program that crashes prints no summary.
    if !cargo.0.wait()?.success() {
        total.failed = total.failed.max(1);
    }
    Ok(total)
}

/// The counts in a line such as `test result: ok. 3 passed; 0 failed; ...`. Other lines have none.
pub fn tally(line: &str) -> Tally {
    let words: Vec<_> = line.strip_prefix("test result:").unwrap_or_default().split(' ').collect();
    let count = |label| words.windows(2).find(|pair| pair[1] == label)?[0].parse().ok();
    Tally { passed: count("passed;").unwrap_or(0), failed: count("failed;").unwrap_or(0) }
}

//! The generated part of the compatibility page.

use std::fmt::Write;
use std::fs;
use std::path::Path;

use anyhow::{Context, Result};

use super::Trial;
use super::example::Example;

const START: &str = "<!-- cargo xtask corpus --write: start -->\n";
const END: &str = "<!-- cargo xtask corpus --write: end -->\n";

pub fn update(path: &Path, examples: &[Example], trials: &[Trial]) -> Result<()> {
    let page = fs::read_to_string(path).with_context(|| format!("no {}", path.display()))?;
    let (before, after) = page
        .split_once(START)
        .and_then(|(before, rest)| Some((before, rest.split_once(END)?.1)))
        .with_context(|| format!("{} has lost its markers", path.display()))?;
    let (totals, failures) = (totals(examples, trials)?, failures(examples, trials)?);
    Ok(fs::write(path, format!("{before}{START}{totals}\n{failures}{END}{after}"))?)
}

fn totals(examples: &[Example], trials: &[Trial]) -> Result<String> {
    let mut table = format!(
        "| Tool | Kernel | Of {} scripts | Verifier refusals, crashes and hangs |\n|---|---|---|---|\n",
        examples.len()
    );
    for trial in trials {
        let (platform, loaded, faults) = (trial.platform, trial.loaded(), trial.faults());
        writeln!(table, "| `rtap --dry-run` | {platform} | **{loaded}** load | {faults} |")?;
    }
    let resolved = examples.iter().filter(|example| example.stap).count();
    let compiled = examples.iter().filter(|example| example.stap_bpf).count();
    writeln!(table, "| `stap -p2`, 4.8 | 6.1 | {resolved} resolve | |")?;
    writeln!(table, "| `stap --bpf`, 4.8 | 6.1 | {compiled} compile | |")?;
    Ok(table)
}

/// One row for each example and cause, naming the kernels that share it.
fn failures(examples: &[Example], trials: &[Trial]) -> Result<String> {
    let mut table = String::from(
        "| Script | stap resolves it on 6.1 | rtap fails on | First error |\n|---|---|---|---|\n",
    );
    for (index, example) in examples.iter().enumerate() {
        let failed: Vec<_> = trials.iter().filter(|trial| !trial.outcomes[index].loads()).collect();
        for alike in failed.chunk_by(|a, b| a.outcomes[index] == b.outcomes[index]) {
            let kernels: Vec<_> = alike.iter().map(|trial| trial.platform.to_string()).collect();
            let cause = alike[0].outcomes[index].to_string().replace('|', "\\|");
            let stap = if example.stap { "yes" } else { "no" };
            writeln!(table, "| `{}` | {stap} | {} | {cause} |", example.path, kernels.join(", "))?;
        }
    }
    Ok(table)
}

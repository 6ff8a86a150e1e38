//! `cargo xtask corpus`: how many of SystemTap's example scripts load, unchanged.

mod example;
mod outcome;
mod page;

use std::collections::BTreeMap;
use std::fmt::Write;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Context, Result, ensure};

use crate::guest::{self, Architecture, Boot, Choice, Platform, Pool, PoolOptions, Seat, Step};
use crate::process::quote;
use crate::{arm64, cargo, debian};
use example::Example;
use outcome::Outcome;

/// How many of all the examples must load on 6.1.
const FLOOR: usize = 133;

/// Some examples probe the C library's functions.
const PACKAGES: [&str; 2] = ["systemtap-doc", "libc6-dbg"];

/// Seconds that one example may take. The largest resolve thousands of functions under emulation.
const LIMIT: u64 = 600;

#[derive(clap::Args)]
pub struct Options {
    /// Try only the examples whose paths contain one of these
    filters: Vec<String>,
    #[command(flatten)]
    guests: Choice,
    /// Put the results into docs/compatibility.md
    #[arg(long, conflicts_with_all = ["filters", "kernel", "arch", "rtap"])]
    write: bool,
    /// Try this program instead of building rtap; without --arch, only on x86-64
    #[arg(long, value_name = "PATH")]
    rtap: Option<PathBuf>,
    #[command(flatten)]
    pool: PoolOptions,
}

/// What became of each example on one kernel.
struct Trial {
    platform: Platform,
    outcomes: Vec<Outcome>,
}

impl Trial {
    fn loaded(&self) -> usize {
        self.outcomes.iter().filter(|outcome| outcome.loads()).count()
    }

    fn faults(&self) -> usize {
        self.outcomes.iter().filter(|outcome| outcome.is_fault()).count()
    }
}

pub fn run(options: &Options) -> Result<ExitCode> {
    let mut examples = example::all()?;
    if !options.filters.is_empty() {
        examples.retain(|example| options.filters.iter().any(|part| example.path.contains(part)));
        ensure!(!examples.is_empty(), "no example matches");
    }
    let platforms = options.guests.platforms_for(options.rtap.as_deref())?;
    guest::install_tools(&platforms)?;
    debian::install(&PACKAGES)?;
    let mut rtap = BTreeMap::new();
    for architecture in platforms.iter().map(|platform| platform.architecture) {
        if architecture == Architecture::Arm64 {
            arm64::userland(&PACKAGES)?;
        }
        let program = match (&options.rtap, architecture) {
            (Some(rtap), _) => {
                rtap.canonicalize().with_context(|| format!("no {}", rtap.display()))?
            }
            (None, Architecture::X86_64) => cargo::find_rtap(&cargo::build_tests()?)?,
            (None, Architecture::Arm64) => cargo::build_rtap(architecture, "dev")?,
        };
        rtap.insert(architecture, program);
    }
    let repository = cargo::workspace_root()?;

    let folder = repository.join("target/corpus");
    if folder.exists() {
        fs::remove_dir_all(&folder)?;
    }
    fs::create_dir_all(&folder)?;
    let on = |platform| examples.iter().map(move |example| (platform, example));
    let tasks: Vec<_> = platforms.iter().copied().flat_map(on).collect();
    let outcomes = Pool::new(&options.pool, &rtap, &folder).run(
        &tasks,
        |&(platform, _)| Boot { platform, arguments: String::new() },
        |&(platform, example), seat| {
            attempt(example, seat, &folder.join(platform.to_string()))
                .with_context(|| format!("{platform} gave no result for {}", example.path))
        },
    )?;
    let mut outcomes = outcomes.into_iter();
    let mut trials = Vec::new();
    for &platform in &platforms {
        let outcomes = outcomes.by_ref().take(examples.len()).collect::<Result<_>>()?;
        trials.push(Trial { platform, outcomes });
    }

    let mut good = true;
    for trial in &trials {
        for (example, outcome) in examples.iter().zip(&trial.outcomes) {
            if !outcome.loads() {
                println!("{:6} {}: {outcome}", trial.platform, example.path);
            }
        }
    }
    for trial in &trials {
        let (platform, loaded, faults) = (trial.platform, trial.loaded(), trial.faults());
        println!(
            "{platform:6} {loaded} of {} load; {faults} fail in the verifier, crash or hang",
            examples.len()
        );
        let short = platform == Platform::V6_1 && options.filters.is_empty() && loaded < FLOOR;
        good &= faults == 0 && !short;
    }
    if options.write {
        page::update(&repository.join("docs/compatibility.md"), &examples, &trials)?;
    }
    Ok(if good { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

/// Runs `rtap --dry-run` on an example. Its messages stay in `folder`.
fn attempt(example: &Example, seat: &mut Seat, folder: &Path) -> Result<Outcome> {
    let folder = &folder.join(example.path);
    let mut script = String::new();
    for module in example::MODULES {
        writeln!(script, "[[ -e /sys/module/{module} ]] || modprobe {module}")?;
    }
    let (file, arguments) = (quote(example.file()), example.arguments);
    writeln!(script, r#"exec rtap --dry-run {file} {arguments} >"$1/messages" 2>&1"#)?;
    let step = Step {
        name: example.path,
        script: &script,
        files: None,
        parallel: false,
        seconds: LIMIT,
        folder,
    };
    let status = seat.run(&step)?.status;
    let messages = fs::read(folder.join("messages")).context("the modules did not load")?;
    Ok(Outcome::of(status, &String::from_utf8_lossy(&messages)))
}

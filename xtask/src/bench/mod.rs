//! `cargo xtask bench`: rtap beside the other tracers that are installed. The scripts are in `xtask/bench`.

mod answers;
mod costs;
mod floods;
mod samples;
mod tracers;

use std::path::PathBuf;
use std::process::{Command, ExitCode};
use std::{env, fs};

use anyhow::{Result, ensure};
use clap::ValueEnum;

use crate::guest::{self, Guest, Job, Kernel, Platform};
use crate::process::{Run, bash, quote};
use crate::{cargo, debian};
use tracers::Tracers;

#[derive(clap::Args)]
pub struct Options {
    /// What to measure [default: everything]
    rows: Vec<Row>,
    /// Take few samples, and leave out the comparisons that take minutes
    #[arg(long)]
    quick: bool,
    /// Measure this program instead of a fresh release build
    #[arg(long, value_name = "PATH")]
    rtap: Option<PathBuf>,
    /// Measure at once, in the current folder: how this task calls itself once all is set up
    #[arg(long, hide = true, requires = "rtap")]
    prepared: bool,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Row {
    /// Start to exit, and peak memory, of a keyed count
    Start,
    /// Start to exit of scripts over all system calls
    Syscalls,
    /// The own cost of five handlers
    Events,
    /// What a lock and an eviction cost
    Globals,
    /// The own cost of a user stack
    Stacks,
    /// The share of a core that the example `profile` takes
    Profile,
    /// The whole cost of probes on a user function
    User,
    /// The whole cost of probes on a kernel function, in the 6.12 guest
    Kernel,
    /// Lines and backtraces lost from back-to-back events
    Print,
    /// A sorted foreach in a timer
    Sort,
    /// -l of one source file
    List,
    /// -p2 of every kernel function
    All,
    /// Compiling the ethtool call graph
    Compile,
    /// Attaching and detaching 600 functions, in the 6.12 guest
    Attach,
}

pub fn run(options: &Options) -> Result<ExitCode> {
    let rows = if options.rows.is_empty() { Row::value_variants() } else { &options.rows };
    ensure!(debian::is_root()?, "the benchmarks trace, which needs root");
    let rtap = match &options.rtap {
        Some(rtap) => rtap.canonicalize()?,
        None => cargo::build_rtap(guest::Architecture::X86_64, "release")?,
    };
    let tracers = Tracers::find(rtap);
    if options.prepared {
        measure(rows, &tracers, options.quick)?;
    } else {
        prepare_and_measure(rows, &tracers, options.quick)?;
    }
    Ok(ExitCode::SUCCESS)
}

fn measure(rows: &[Row], tracers: &Tracers, quick: bool) -> Result<()> {
    let rounds = |full| if quick { 3 } else { full };
    for row in rows {
        match row {
            Row::Start => answers::start(tracers, rounds(11)),
            Row::Syscalls => answers::syscalls(tracers, rounds(7)),
            Row::Events => costs::handlers(tracers, rounds(7)),
            Row::Globals => costs::globals(tracers, rounds(7)),
            Row::Stacks => costs::stacks(tracers, rounds(5)),
            Row::Profile => costs::profile(tracers, rounds(3)),
            Row::User => costs::user_functions(tracers, rounds(5)),
            Row::Kernel => costs::kernel_functions(tracers, rounds(5)),
            Row::Print => floods::print(tracers, rounds(3)),
            Row::Sort => floods::sort(tracers, rounds(3)),
            Row::List => answers::list(tracers, rounds(7)),
            Row::All => answers::all_functions(tracers, quick),
            Row::Compile => answers::compile(tracers, rounds(3)),
            Row::Attach => answers::attach(tracers, rounds(5)),
        }?;
    }
    Ok(())
}

/// Builds the workloads, then runs this task again where the rows need it: under private mounts, or in a guest.
fn prepare_and_measure(rows: &[Row], tracers: &Tracers, quick: bool) -> Result<()> {
    debian::install(&["gcc", "libc6-dev", "clang", "libbpf-dev", "time"])?;
    let sources = cargo::workspace_root()?.join("xtask/bench");
    let folder = tempfile::Builder::new().prefix("rtap-bench").tempdir()?;
    for file in fs::read_dir(sources)? {
        let file = file?;
        fs::copy(file.path(), folder.path().join(file.file_name()))?;
    }
    bash("source build.sh").current_dir(&folder).run()?;
    tracers.describe()?;

    let xtask = quote(env::current_exe()?);
    let again = |rows: &[Row]| {
        let rows = rows.iter().filter_map(|row| Some(row.to_possible_value()?.get_name().into()));
        let words: Vec<String> = rows.chain(quick.then(|| "--quick".into())).collect();
        let (folder, rtap) = (quote(folder.path()), quote(&tracers.rtap));
        format!("cd {folder} && {xtask} bench --prepared --rtap {rtap} {}", words.join(" "))
    };
    let (in_guest, native): (Vec<_>, Vec<_>) =
        rows.iter().partition(|row| matches!(row, Row::Kernel | Row::Attach));
    if !native.is_empty() {
        // The peers need these two.
        let mut script = String::from(
            "mount -t tracefs none /sys/kernel/tracing; mount -t debugfs none /sys/kernel/debug\n",
        );
        if native.iter().any(|row| matches!(row, Row::List | Row::All | Row::Compile)) {
            script += &install_kernel(tracers)?;
        }
        Command::new("unshare")
            .args(["--mount", "bash", "-ec", &(script + &again(&native))])
            .run()?;
    }
    if !in_guest.is_empty() {
        guest::install_tools(&[])?;
        let command = again(&in_guest);
        let job = Job::new(&command, &tracers.rtap);
        let status = Guest::boot(&Kernel::get(Platform::V6_12)?, &job)?.wait()?;
        ensure!(status == 0, "the benchmark in the guest failed");
    }
    Ok(())
}

/// The shell commands that make the 6.1 guest's kernel look installed, for `-r $RELEASE`.
fn install_kernel(tracers: &Tracers) -> Result<String> {
    guest::install_tools(&[])?;
    let kernel = Kernel::get(Platform::V6_1)?;
    if !tracers.staps.is_empty() {
        debian::install(&[&format!("linux-headers-{}", kernel.release)])?;
    }
    Ok(kernel.installation())
}

//! `cargo xtask vm`: one command on a guest kernel.

use std::path::PathBuf;
use std::process::ExitCode;
use std::thread;

use anyhow::{Context, Result};

use crate::cargo;
use crate::guest::{self, Choice, Guest, Job, Kernel};

#[derive(clap::Args)]
pub struct Options {
    #[command(flatten)]
    guest: Choice,
    /// More for the kernel's command line, such as preempt=full
    #[arg(long, value_name = "ARGUMENTS")]
    boot: Vec<String>,
    /// Hide the kernel's debuginfo, as on a machine without the -dbg package
    #[arg(long)]
    no_debuginfo: bool,
    /// Build rtap with optimisations
    #[arg(long)]
    release: bool,
    /// Keep what the guest writes in this folder; all other writes end with the guest
    #[arg(long, value_name = "FOLDER")]
    writable: Option<PathBuf>,
    /// A program and its arguments, or one argument for the shell
    #[arg(required = true, trailing_var_arg = true)]
    command: Vec<String>,
}

pub fn run(options: &Options) -> Result<ExitCode> {
    let writable = options.writable.as_ref().map(|folder| {
        folder.canonicalize().with_context(|| format!("cannot share {}", folder.display()))
    });
    let writable = writable.transpose()?;
    let platform = options.guest.platforms()?[0];
    guest::install_tools(&[platform])?;
    let kernel = thread::spawn(move || Kernel::get(platform));
    let rtap =
        cargo::build_rtap(platform.architecture, if options.release { "release" } else { "dev" })?;
    let kernel = kernel.join().expect("fetching does not panic")?;
    let command = match options.command.as_slice() {
        [line] => line.clone(),
        words => shell_words::join(words),
    };
    let job = Job {
        command: &command,
        rtap: &rtap,
        debuginfo: !options.no_debuginfo,
        writable: writable.as_deref(),
        boot_arguments: &options.boot.join(" "),
    };
    Ok(Guest::boot(&kernel, &job)?.wait()?.into())
}

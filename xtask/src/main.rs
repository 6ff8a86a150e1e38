//! Project chores, run as `cargo xtask SUBCOMMAND`. Each subcommand is one module.

mod arm64;
mod bench;
mod cargo;
mod corpus;
mod debian;
mod dist;
mod docs;
mod guest;
mod process;
mod test;
mod vm;

use std::process::ExitCode;

use clap::Parser;

#[derive(Parser)]
#[command(bin_name = "cargo xtask", about = "Project chores")]
enum Task {
    /// Count how many of SystemTap's example scripts load on the guest kernels
    Corpus(corpus::Options),
    /// Run the tests: on the host, then on the guest kernels
    Test(test::Options),
    /// Run a command as root on a stock Debian kernel in QEMU, with a fresh rtap on its PATH
    Vm(vm::Options),
    /// Measure rtap beside the other tracers that are installed
    Bench(bench::Options),
    /// Build a tarball and a .deb in target/dist
    Dist,
    /// Write the tapset reference from the stdlib's doc comments
    Docs(docs::Options),
}

fn main() -> ExitCode {
    let outcome = match Task::parse() {
        Task::Corpus(options) => corpus::run(&options),
        Task::Test(options) => test::run(&options),
        Task::Vm(options) => vm::run(&options),
        Task::Bench(options) => bench::run(&options),
        Task::Dist => dist::run(),
        Task::Docs(options) => docs::run(&options),
    };
    outcome.unwrap_or_else(|error| {
        eprintln!("error: {error:#}");
        ExitCode::FAILURE
    })
}

//! The command line: flags in, exit status out.

mod cgroups;
mod cli;
mod compile;
mod console;
mod doctor;
mod examples;
mod files;
mod limits;
mod listen;
mod objects;
mod reference;
mod remote;
mod session;
mod sinks;
mod targets;

use std::process::ExitCode;

use clap::Parser;
use rtap_runtime::Sink;
use rtap_stdlib::Kind;
use rtap_syntax::Diagnostic;

use crate::cli::{Cli, OutputFormat};
use crate::console::Console;
use crate::targets::Targets;

enum Failure {
    /// An error that has no place in a script.
    Error(Diagnostic),
    Reported,
}

impl From<Diagnostic> for Failure {
    fn from(error: Diagnostic) -> Failure {
        Failure::Error(error)
    }
}

fn main() -> ExitCode {
    let cli = match Cli::try_parse_from(cli::arguments()) {
        Ok(cli) => cli,
        Err(usage) => {
            let _ = usage.print();
            return ExitCode::from(u8::from(usage.use_stderr()));
        }
    };
    let cli = match cli.serve.as_deref().map(remote::accept) {
        None => cli,
        Some(Ok(sent)) => sent,
        Some(Err(cause)) => {
            Console::new(&cli).insist(&Diagnostic::cannot("take the request of --remote", &cause));
            return ExitCode::FAILURE;
        }
    };
    let console = Console::new(&cli);
    let result = run(&cli, &console);
    if let Err(Failure::Error(error)) = &result {
        console.insist(error);
    }
    // A recorder may still hold that.
    console.objects().map(|mut objects| objects.finish());
    ExitCode::from(u8::from(result.is_err()))
}

fn run(cli: &Cli, console: &Console) -> Result<(), Failure> {
    cli.check()?;
    if cli.format == OutputFormat::Json {
        console.send_objects_to(sinks::SharedSink::new(sinks::output(cli, console)?));
        if cli.output.is_none() {
            // What the script's commands print must not come between the objects.
            _ = rustix::stdio::dup2_stdout(std::io::stderr());
        }
    }
    if !cli.hosts.is_empty() {
        return remote::run(cli, console);
    }
    let text = match cli {
        Cli { doc: Some(name), .. } => reference::explain(name)?.into_bytes(),
        Cli { doctor: true, .. } => {
            doctor::examine(&compile::machine(cli, console)?, console).into_bytes()
        }
        Cli { example: true, operands, .. } if operands.is_empty() => examples::list().into_bytes(),
        Cli { example: true, last_pass: Some(1), operands, .. } => {
            examples::find(&operands[0].to_string_lossy())?.text.into()
        }
        Cli { completions: Some(shell), .. } => reference::completions(*shell),
        Cli { manual: true, .. } => reference::manual()?,
        Cli { dump_functions: true, .. } => reference::dump(Kind::Function).into_bytes(),
        Cli { dump_probe_aliases: true, .. } => reference::dump(Kind::Alias).into_bytes(),
        Cli { dump_probe_types: true, .. } => {
            (rtap_probes::Resolver::shapes().join("\n") + "\n").into_bytes()
        }
        _ => {
            let targets = Targets::find(cli)?;
            match compile::compile(cli, &targets, console)? {
                compile::Product::Text(text) => text.into_bytes(),
                compile::Product::Program(program) => {
                    return session::run(&program, cli, targets.first, console);
                }
            }
        }
    };
    Ok(files::print(text)?)
}

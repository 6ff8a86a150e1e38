//! Where the flags send the script's output.

mod file;
mod flamegraph;
mod folded;

use std::io::{self, IsTerminal};

use rtap_diagnostic::Diagnostic;
use rtap_runtime::{Sink, TextSink};

use self::file::OutputFile;
use self::flamegraph::FlameGraph;
use self::folded::WithoutStacks;
use crate::cli::Cli;
use crate::files;

/// Each one fails now if it cannot write, and not after a long trace.
pub fn open(cli: &Cli) -> Result<Vec<Box<dyn Sink>>, Diagnostic> {
    let mut sinks: Vec<Box<dyn Sink>> = Vec::new();
    if let Some(path) = &cli.flamegraph {
        sinks.push(Box::new(FlameGraph::new(path)?));
    }
    sinks.push(match &cli.output {
        Some(path) => Box::new(OutputFile::create(path)?),
        None if cli.flamegraph.is_some() && io::stdout().is_terminal() => {
            Box::new(WithoutStacks { sink: TextSink(files::open_output(None)?), line: Vec::new() })
        }
        None => Box::new(TextSink(files::open_output(None)?)),
    });
    Ok(sinks)
}

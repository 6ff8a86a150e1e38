//! Where the flags send the script's output.

mod file;
mod flamegraph;

use rtap_diagnostic::Diagnostic;
use rtap_runtime::{Sink, TextSink};

use self::file::OutputFile;
use self::flamegraph::FlameGraph;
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
        None => Box::new(TextSink(files::open_output(None)?)),
    });
    Ok(sinks)
}

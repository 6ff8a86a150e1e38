//! Runs a compiled program, with its output and messages sent where the flags say.

use std::cell::RefCell;
use std::fs::File;
use std::io::{self, Write};

use rtap_ir::Program;
use rtap_runtime::{Options, Outcome, Progress, Reporter};
use rtap_syntax::{Diagnostic, Sources};

use crate::cli::Cli;
use crate::console::{Console, Measure};
use crate::flamegraph::FlameGraph;
use crate::{Failure, files};

pub fn run(program: &Program, cli: &Cli, console: &Console) -> Result<(), Failure> {
    let graph = RefCell::new(None);
    let mut listener = Listener { cli, console, graph: &graph, failed: false };
    let outcome = if cli.dry_run {
        rtap_runtime::dry_run(program, &mut listener).map(|()| Outcome::Finished)
    } else {
        graph.replace(cli.flamegraph.as_deref().map(FlameGraph::new).transpose()?);
        let options = Options {
            command: cli.command.clone(),
            target: cli.target,
            timeout: cli.timeout,
            ring_size: cli.ring_megabytes.map(|megabytes| megabytes << 20),
            verbose: cli.verbose > 0,
        };
        let mut output = Output { file: files::open_output(cli.output.as_deref())?, graph: &graph };
        rtap_runtime::run(program, &options, &mut output, &mut listener)
    };
    console.idle();
    match outcome {
        Ok(Outcome::Finished) if !listener.failed => return Ok(()),
        Ok(_) => {}
        Err(error) => console.report(&[error], &Sources::from(program.sources.clone())),
    }
    Err(Failure::Reported)
}

struct Output<'a> {
    file: File,
    graph: &'a RefCell<Option<FlameGraph>>,
}

impl Write for Output<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let Some(graph) = &mut *self.graph.borrow_mut() else { return self.file.write(bytes) };
        let written = match self.file.write(bytes) {
            // The graph still wants what a reader that has left does not.
            Err(error) if error.kind() == io::ErrorKind::BrokenPipe => bytes.len(),
            written => written?,
        };
        graph.feed(&bytes[..written]);
        Ok(written)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.file.flush()
    }
}

struct Listener<'a> {
    cli: &'a Cli,
    console: &'a Console,
    graph: &'a RefCell<Option<FlameGraph>>,
    failed: bool,
}

impl Reporter for Listener<'_> {
    fn error(&mut self, message: &str) {
        self.console.insist(&Diagnostic::error(message));
    }

    fn script_error(&mut self, error: &Diagnostic, sources: &Sources) {
        self.console.report(std::slice::from_ref(error), sources);
    }

    fn warning(&mut self, message: &str) {
        self.console.report(&[Diagnostic::warning(message)], &Sources::default());
    }

    fn loss(&mut self, message: &str) {
        self.console.insist(&Diagnostic::warning(message));
    }

    fn script_warning(&mut self, text: &[u8]) {
        self.console.script_warning(text);
    }

    fn note(&mut self, message: &str) {
        self.console.detail(message);
    }

    fn progress(&mut self, Progress { step, done, total }: Progress) {
        if done < total {
            self.console.progress(step, done as u64, Some(total as u64), Measure::Items);
        } else {
            self.console.idle();
        }
    }

    fn live(&mut self, sites: usize) {
        let until = match (self.cli.timeout, &self.cli.command) {
            (Some(timeout), _) => format!(" for {timeout:?}"),
            (None, Some(_)) => " until the command ends".into(),
            (None, None) => String::new(),
        };
        let plural = if sites == 1 { "" } else { "s" };
        self.console.idle();
        self.console.status(&format!("Tracing {sites} probe point{plural}{until}. Ctrl-C stops."));
    }

    fn finished(&mut self) {
        if let Some(Err(error)) = self.graph.take().map(FlameGraph::draw) {
            self.console.insist(&error);
            self.failed = true;
        }
    }
}

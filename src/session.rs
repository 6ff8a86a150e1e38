//! Runs a compiled program, with its output and messages sent where the flags say.

use rtap_ir::Program;
use rtap_runtime::{Extras, Options, Outcome, Progress, Reporter};
use rtap_syntax::{Diagnostic, Sources};

use crate::cli::Cli;
use crate::console::{Console, Measure};
use crate::listen::Server;
use crate::{Failure, sinks};

pub fn run(
    program: &Program,
    cli: &Cli,
    target: Option<u32>,
    console: &Console,
) -> Result<(), Failure> {
    let mut listener = Listener { cli, console };
    let outcome = if cli.dry_run {
        rtap_runtime::dry_run(program, &mut listener).map(|()| Outcome::Finished)
    } else {
        let options = Options {
            command: cli.command.clone(),
            target,
            timeout: cli.timeout,
            ring_size: cli.ring_megabytes.map(|megabytes| megabytes << 20),
            verbose: cli.verbose > 0,
        };
        let server = cli.listen.map(Server::start).transpose()?;
        if let Some(Server { address, .. }) = &server {
            let tell = if cli.listen == Some(*address) { Console::status } else { Console::remark };
            tell(console, &format!("Metrics are at http://{address}/metrics"));
        }
        let mut sinks = sinks::profiles(cli, cli.format)?;
        sinks.push(sinks::output(cli, console)?);
        sinks.extend(
            cli.commission.as_ref().and_then(|it| it.relay.clone()).map(|it| Box::new(it) as _),
        );
        let mut sinks: Vec<_> = sinks.iter_mut().map(|sink| &mut **sink as _).collect();
        let extras = Extras {
            name: cli.name.clone(),
            scraper: server.as_ref().map(|it| it.scraper.clone()),
        };
        rtap_runtime::run_into(program, &options, &extras, &mut sinks, &mut listener)
    };
    console.idle();
    if outcome.is_ok() && !cli.dry_run {
        sinks::announce_profiles(cli, console);
    }
    match outcome {
        Ok(Outcome::Finished) => return Ok(()),
        Ok(Outcome::Failed) => {}
        Err(error) => console.report(&[error], &Sources::from(program.sources.clone())),
    }
    Err(Failure::Reported)
}

struct Listener<'a> {
    cli: &'a Cli,
    console: &'a Console,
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
        self.console.loss(message, None);
    }

    fn counted_loss(&mut self, kind: &'static str, count: u64, message: &str) {
        self.console.loss(message, Some((kind, count)));
    }

    fn script_warning(&mut self, text: &[u8]) {
        self.console.script_warning(text);
    }

    fn note(&mut self, message: &str) {
        self.console.detail(message);
    }

    fn status(&mut self, message: &str) {
        self.console.status(message);
    }

    fn delay(&mut self, message: &str) {
        self.console.remark(message);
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
}

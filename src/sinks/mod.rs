//! Where the flags send the script's output.

mod file;
mod flamegraph;
mod folded;
pub mod lines;
mod pprof;
mod recorder;
mod shared;

use std::io::{self, IsTerminal};

use rtap_diagnostic::Diagnostic;
use rtap_runtime::{Sink, TextSink};

use self::file::OutputFile;
pub use self::file::{Rotation, rotation};
pub use self::folded::printed_in;
use self::folded::{Encoder, ProfileFile, WithoutStacks};
use self::recorder::Recorder;
pub use self::shared::SharedSink;
use crate::cli::{Cli, OutputFormat};
use crate::console::Console;
use crate::files;

const RECORDER_MEGABYTES: u64 = 8;

/// The one that takes the output as it is. It fails now if it cannot write, and not after a long trace.
pub fn output(cli: &Cli, console: &Console) -> Result<Box<dyn Sink + Send>, Diagnostic> {
    if let Some(shared) = console.objects() {
        return Ok(Box::new(shared));
    }
    let hides_stacks =
        cli.wants_profile() && cli.format == OutputFormat::Text && io::stdout().is_terminal();
    let sink: Box<dyn Sink + Send> = match &cli.output {
        Some(pattern) => Box::new(OutputFile::create(pattern, cli.rotation)?),
        None if hides_stacks => {
            Box::new(WithoutStacks(TextSink(files::stdout()?), Default::default()))
        }
        None => Box::new(TextSink(files::stdout()?)),
    };
    if !cli.flight_recorder {
        return Ok(sink);
    }
    let room = cli.ring_megabytes.unwrap_or(RECORDER_MEGABYTES) << 20;
    Ok(Box::new(Recorder::new(sink, room as usize, console.clone())))
}

/// Those that take the folded stacks in an output of this format.
pub fn profiles(cli: &Cli, format: OutputFormat) -> Result<Vec<Box<dyn Sink + Send>>, Diagnostic> {
    let all = [(&cli.flamegraph, flamegraph::draw as Encoder), (&cli.pprof, pprof::encode)];
    let wanted = all.into_iter().filter_map(|(path, encode)| Some((path.as_ref()?, encode)));
    wanted
        .map(|(path, encode)| Ok(Box::new(ProfileFile::new(path, encode, format)?) as _))
        .collect()
}

pub fn announce_profiles(cli: &Cli, console: &Console) {
    for (path, how) in [(&cli.flamegraph, "in a browser"), (&cli.pprof, "with `go tool pprof`")] {
        path.iter()
            .for_each(|path| console.status(&format!("Wrote {}; open it {how}.", path.display())));
    }
}

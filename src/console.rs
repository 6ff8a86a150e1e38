//! Everything that rtap says on stderr, and under `--format json` in the output too. Colour, progress and
//! chatter are for terminals only.

use std::io::{self, IsTerminal, Write};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use indicatif::{ProgressBar, ProgressDrawTarget, ProgressStyle};
use rtap_syntax::{Diagnostic, Sources, render_all};

use rtap_runtime::Sink;

use crate::cli::{Cli, When};
use crate::objects::Object;
use crate::sinks::SharedSink;

/// A step that ends sooner shows nothing.
const PROGRESS_DELAY: Duration = Duration::from_secs(1);
const TICK: Duration = Duration::from_millis(100);

#[derive(Clone)]
pub struct Console {
    terminal: bool,
    /// Someone sees the messages as they come, here or through `--remote`.
    is_watched: bool,
    objects: Arc<OnceLock<SharedSink>>,
    colour: bool,
    verbose: bool,
    warnings: bool,
    activity: Arc<Mutex<Option<Activity>>>,
}

#[derive(Clone, Copy)]
pub enum Measure {
    Items,
    Bytes,
}

impl Console {
    pub fn new(cli: &Cli) -> Console {
        let terminal = io::stderr().is_terminal();
        let (colour, verbose) = (wants_colour(cli.color, terminal), cli.verbose > 0);
        let is_watched =
            terminal || cli.commission.as_ref().is_some_and(|it| it.request.is_watched);
        let (objects, activity) = Default::default();
        Console {
            terminal,
            is_watched,
            objects,
            colour,
            verbose,
            warnings: !cli.no_warnings,
            activity,
        }
    }

    pub fn send_objects_to(&self, sink: SharedSink) {
        _ = self.objects.set(sink);
    }

    pub fn objects(&self) -> Option<SharedSink> {
        self.objects.get().cloned()
    }

    fn send(&self, object: impl FnOnce() -> Object) {
        self.objects().map(|mut sink| sink.write(&object().line()));
    }

    pub fn report(&self, diagnostics: &[Diagnostic], sources: &Sources) {
        let shown: Vec<_> =
            diagnostics.iter().filter(|one| self.warnings || one.is_error()).cloned().collect();
        shown.iter().for_each(|diagnostic| self.send(|| Object::of(diagnostic, sources)));
        self.write(render_all(&shown, sources, self.colour).as_bytes());
    }

    /// Shows a diagnostic that has no place in a script, even under `-w`.
    pub fn insist(&self, diagnostic: &Diagnostic) {
        self.show_both(diagnostic, || Object::of(diagnostic, &Sources::default()));
    }

    /// The same of a host of `--remote`.
    pub fn insist_about(&self, host: &str, error: &Diagnostic) {
        let named = Diagnostic { message: format!("{host}: {}", error.message), ..error.clone() };
        self.show_both(&named, || Object {
            host: Some(host.into()),
            ..Object::of(error, &Sources::default())
        });
    }

    pub fn loss(&self, message: &str, counted: Option<(&'static str, u64)>) {
        self.show_both(&Diagnostic::warning(message), || Object::loss(message, counted));
    }

    fn show_both(&self, diagnostic: &Diagnostic, object: impl FnOnce() -> Object) {
        self.send(object);
        self.write(diagnostic.render(&Sources::default(), self.colour).as_bytes());
    }

    /// A line of another host's stderr.
    pub fn relay(&self, host: &str, line: &[u8]) {
        self.write(&[host.as_bytes(), b": ", line, b"\n"].concat());
    }

    /// What the script gave to `warn()`, in stap's form.
    pub fn script_warning(&self, text: &[u8]) {
        if self.warnings {
            self.send(|| {
                Object::of(&Diagnostic::warning(String::from_utf8_lossy(text)), &Sources::default())
            });
            let label: &[u8] =
                if self.colour { b"\x1b[1;33mWARNING\x1b[0m: " } else { b"WARNING: " };
            self.write(&[label, text.strip_suffix(b"\n").unwrap_or(text), b"\n"].concat());
        }
    }

    /// A line that `-v` asked for.
    pub fn detail(&self, line: &str) {
        if self.verbose {
            self.write(format!("{line}\n").as_bytes());
        }
    }

    /// What is worth knowing, and no fault.
    pub fn remark(&self, line: &str) {
        if self.warnings {
            self.write(format!("note: {line}\n").as_bytes());
        }
    }

    /// A line for someone who is watching.
    pub fn status(&self, line: &str) {
        if self.is_watched || self.verbose {
            let (dim, reset) = if self.colour { ("\x1b[2m", "\x1b[0m") } else { ("", "") };
            self.write(format!("{dim}{line}{reset}\n").as_bytes());
        }
    }

    /// Says that rtap is busy with a step, until the next call or [`Console::idle`].
    pub fn busy(&self, step: &str) {
        self.show(step, "{spinner} {msg} {elapsed}", |_| {});
    }

    /// Likewise, for a step that can be counted.
    pub fn progress(&self, step: &str, done: u64, total: Option<u64>, measure: Measure) {
        let template = match (measure, total) {
            (Measure::Items, _) => "{msg} [{bar:30}] {pos}/{len}, {eta} left",
            (Measure::Bytes, Some(_)) => "{msg} [{bar:30}] {bytes}/{total_bytes}, {eta} left",
            (Measure::Bytes, None) => "{spinner} {msg} {bytes}",
        };
        self.show(step, template, |bar| {
            bar.set_length(total.unwrap_or(done));
            bar.set_position(done);
        });
    }

    pub fn idle(&self) {
        *self.activity() = None;
    }

    fn show(&self, step: &str, template: &str, update: impl FnOnce(&ProgressBar)) {
        if self.terminal {
            let mut activity = self.activity();
            activity.take_if(|activity| activity.bar.message() != step);
            update(&activity.get_or_insert_with(|| Activity::start(step, template)).bar);
        }
    }

    fn activity(&self) -> MutexGuard<'_, Option<Activity>> {
        self.activity.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// A failure is ignored, as there is nowhere left to report it.
    fn write(&self, bytes: &[u8]) {
        let write = || drop(io::stderr().write_all(bytes));
        match &*self.activity() {
            Some(activity) => activity.bar.suspend(write),
            None => write(),
        }
    }
}

pub fn wants_colour(when: When, terminal: bool) -> bool {
    let refused = || {
        std::env::var_os("NO_COLOR").is_some_and(|value| !value.is_empty())
            || std::env::var_os("TERM").is_some_and(|name| name == "dumb")
    };
    when == When::Always || (when == When::Auto && terminal && !refused())
}

/// A progress bar that appears once its step has taken long, and vanishes when it is dropped.
struct Activity {
    bar: ProgressBar,
    stop: mpsc::Sender<()>,
    ticker: Option<JoinHandle<()>>,
}

impl Activity {
    fn start(step: &str, template: &str) -> Activity {
        let style = ProgressStyle::with_template(template)
            .unwrap_or_else(|_| ProgressStyle::default_spinner());
        let bar = ProgressBar::hidden()
            .with_style(style.progress_chars("=> "))
            .with_message(step.to_owned());
        let ((stop, stopped), shown) = (mpsc::channel(), bar.clone());
        let ticker = thread::Builder::new().spawn(move || {
            let waited = |time| stopped.recv_timeout(time) == Err(RecvTimeoutError::Timeout);
            if waited(PROGRESS_DELAY) {
                shown.set_draw_target(ProgressDrawTarget::stderr());
                while waited(TICK) {
                    shown.tick();
                }
            }
        });
        Activity { bar, stop, ticker: ticker.ok() }
    }
}

impl Drop for Activity {
    fn drop(&mut self) {
        let _ = self.stop.send(());
        self.ticker.take().map(JoinHandle::join);
        self.bar.finish_and_clear();
    }
}

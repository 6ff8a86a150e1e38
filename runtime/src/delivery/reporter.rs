//! What the runtime has to say, apart from the script's output.

use rtap_diagnostic::{Diagnostic, Sources};

/// A step that can take long.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Progress {
    /// `loading`, `attaching` or `detaching`.
    pub step: &'static str,
    pub done: usize,
    /// The step is over when `done` reaches this.
    pub total: usize,
}

/// Receives messages for stderr, without a label or a final newline.
pub trait Reporter {
    fn error(&mut self, message: &str);

    /// An error in the running script, whose message ends in its place: `division by 0 at top.rtp:3:9`.
    fn script_error(&mut self, error: &Diagnostic, _sources: &Sources) {
        self.error(&error.message);
    }

    fn warning(&mut self, message: &str);
    /// Something was dropped, so the results are incomplete.
    fn loss(&mut self, message: &str) {
        self.warning(message);
    }
    /// The same, of so many things of a kind, such as `events`.
    fn counted_loss(&mut self, _kind: &'static str, _count: u64, message: &str) {
        self.loss(message);
    }
    /// The script called `warn()`. The text need not be UTF-8.
    fn script_warning(&mut self, text: &[u8]);
    /// A detail that `-v` asked for.
    fn note(&mut self, _message: &str) {}
    /// Something for a user who is watching.
    fn status(&mut self, message: &str) {
        self.note(message);
    }
    /// Why the user will have to wait, or would have had to.
    fn delay(&mut self, message: &str) {
        self.note(message);
    }
    fn progress(&mut self, _progress: Progress) {}
    /// `begin` has run, and so many sites now fire. Not called if there are none.
    fn live(&mut self, _sites: usize) {}
    /// The output is complete. Only teardown remains, which may be slow.
    fn finished(&mut self) {}
}

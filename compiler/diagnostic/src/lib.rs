//! The one type for errors and warnings, from the lexer to the running script, and the text that
//! they point into.

mod diagnostic;
mod render;
mod similar;
mod sources;
mod span;

pub use diagnostic::{Diagnostic, Label, Severity, describe};
pub use render::render_all;
pub use similar::similar;
pub use sources::{SourceFile, Sources};
pub use span::{FileId, Span};

/// All that is wrong with a script, as far as a pass can tell.
pub type Errors = Vec<Diagnostic>;

/// Drops repeats. A handler is compiled once for each kind of site, so one mistake can be found
/// many times.
pub fn distinct(mut diagnostics: Vec<Diagnostic>) -> Vec<Diagnostic> {
    let mut seen = std::collections::HashSet::new();
    diagnostics.retain(|diagnostic| seen.insert((diagnostic.span, diagnostic.message.clone())));
    diagnostics
}

/// Fails if there are any errors.
pub fn refuse(errors: Errors) -> Result<(), Errors> {
    if errors.is_empty() { Ok(()) } else { Err(distinct(errors)) }
}

//! Errors and warnings: the place, the cause and the way out.

use std::{fmt, io};

use crate::{Span, similar};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Severity {
    Error,
    Warning,
}

/// A place that has to do with a diagnostic, and what.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Label {
    pub span: Span,
    pub text: String,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Diagnostic {
    pub severity: Severity,
    pub message: String,
    /// The place at fault.
    pub span: Option<Span>,
    /// What is said under that place.
    pub caption: Box<str>,
    pub related: Vec<Label>,
    pub notes: Vec<String>,
}

impl Diagnostic {
    pub fn error(message: impl Into<String>) -> Diagnostic {
        let (severity, message) = (Severity::Error, message.into());
        let (span, caption, related, notes) = Default::default();
        Diagnostic { severity, message, span, caption, related, notes }
    }

    /// A fault of rtap's own.
    pub fn bug(message: impl fmt::Display) -> Diagnostic {
        Diagnostic::error(format!("internal error: {message}"))
            .note("this is a bug in rtap, not in the script: please report it with the script")
    }

    /// `cannot {action}: {cause}`.
    pub fn cannot(action: impl fmt::Display, cause: &io::Error) -> Diagnostic {
        Diagnostic::error(format!("cannot {action}: {}", describe(cause)))
    }

    pub fn warning(message: impl Into<String>) -> Diagnostic {
        Diagnostic { severity: Severity::Warning, ..Diagnostic::error(message) }
    }

    /// Underlines the place.
    pub fn at(self, span: Span) -> Diagnostic {
        Diagnostic { span: Some(span), ..self }
    }

    /// Underlines the place, and says something about it.
    pub fn label(self, span: Span, text: impl Into<String>) -> Diagnostic {
        Diagnostic { caption: text.into().into(), ..self.at(span) }
    }

    /// Shows another place that has to do with it.
    pub fn secondary(mut self, span: Span, text: impl Into<String>) -> Diagnostic {
        self.related.push(Label { span, text: text.into() });
        self
    }

    pub fn note(mut self, text: impl Into<String>) -> Diagnostic {
        self.notes.push(text.into());
        self
    }

    /// Adds the note `similar: a, b`, if any of the candidates is near the name.
    pub fn similar<S: AsRef<str>>(
        self,
        name: &str,
        candidates: impl IntoIterator<Item = S>,
    ) -> Diagnostic {
        match similar(name, candidates).as_slice() {
            [] => self,
            names => self.note(format!("similar: {}", names.join(", "))),
        }
    }

    pub fn is_error(&self) -> bool {
        self.severity == Severity::Error
    }

    pub fn span(&self) -> Option<Span> {
        self.span
    }
}

/// The message alone.
impl fmt::Display for Diagnostic {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)
    }
}

impl std::error::Error for Diagnostic {}

impl From<Diagnostic> for Vec<Diagnostic> {
    fn from(only: Diagnostic) -> Vec<Diagnostic> {
        vec![only]
    }
}

/// The text of a system error, without its number.
pub fn describe(cause: &io::Error) -> String {
    /// The kernel's internal `ENOTSUPP`, which libc has no text for.
    const NOT_SUPPORTED: i32 = 524;
    let text = cause.to_string();
    match cause.raw_os_error() {
        Some(NOT_SUPPORTED) => "Operation not supported".into(),
        Some(number) => text.trim_end_matches(&format!(" (os error {number})")).into(),
        None => text,
    }
}

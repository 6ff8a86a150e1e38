//! A probe point that has been matched to the shape of a family: what a provider is given.

use std::borrow::Cow;
use std::fmt;

use rtap_diagnostic::Diagnostic;
use rtap_ir::{Constant, Quoted, Span};
use rtap_syntax::ast::{Literal, ProbePoint};

use crate::Needs;

pub(crate) struct Point<'a> {
    /// The names have no wildcards.
    pub steps: Vec<(&'static str, Option<&'a Literal>)>,
    pub written: &'a ProbePoint,
    pub needs: Needs,
}

impl Point<'_> {
    pub fn has(&self, name: &str) -> bool {
        self.steps.iter().any(|step| step.0 == name)
    }

    fn argument(&self, name: &str) -> Option<&Literal> {
        self.steps.iter().find(|step| step.0 == name)?.1
    }

    pub fn string(&self, name: &str) -> Option<Cow<'_, str>> {
        match &self.argument(name)?.value {
            Constant::String(text) => Some(String::from_utf8_lossy(text)),
            Constant::Long(_) => None,
        }
    }

    pub fn number(&self, name: &str) -> Option<i64> {
        match self.argument(name)?.value {
            Constant::Long(number) => Some(number),
            Constant::String(_) => None,
        }
    }

    /// The argument of a component, or else the whole point.
    pub fn span(&self, name: &str) -> Span {
        self.argument(name).map_or(self.written.span, |literal| literal.span)
    }

    pub fn error(&self, name: &str, message: impl Into<String>) -> Diagnostic {
        Diagnostic::error(message).at(self.span(name))
    }

    /// The error for something that the target could not provide.
    pub fn lacks(&self, name: &str, error: &rtap_target::Error) -> Diagnostic {
        Diagnostic::from(error.clone()).at(self.span(name))
    }

    /// Whether an error is likely to be shown, and so worth a search for suggestions.
    pub fn is_required(&self) -> bool {
        !self.written.optional
    }
}

/// Text as a string literal.
pub(crate) fn quoted(text: &str) -> Quoted<'_> {
    Quoted(text.as_bytes())
}

/// At most a line or two of names.
pub(crate) fn list<S: AsRef<str>>(names: &[S], most: usize) -> String {
    let shown: Vec<&str> = names.iter().take(most).map(AsRef::as_ref).collect();
    match names.len() - shown.len() {
        0 => shown.join(", "),
        more => format!("{} and {more} more", shown.join(", ")),
    }
}

impl fmt::Display for Point<'_> {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        for (index, (name, argument)) in self.steps.iter().enumerate() {
            write!(f, "{}{name}", if index == 0 { "" } else { "." })?;
            match argument.map(|literal| &literal.value) {
                Some(Constant::Long(number)) => write!(f, "({number})")?,
                Some(Constant::String(text)) => write!(f, "({})", Quoted(text))?,
                None => {}
            }
        }
        Ok(())
    }
}

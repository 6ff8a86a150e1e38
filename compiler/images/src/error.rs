//! Why something about a kernel or a program cannot be known.

use std::fmt::{self, Display};
use std::io;
use std::path::Path;

use rtap_diagnostic::{Diagnostic, describe};

pub type Result<T> = std::result::Result<T, Error>;

#[derive(Clone, Debug)]
pub enum Error {
    /// Something is not installed, or not loaded. A caller may do without it.
    Missing(Box<Diagnostic>),
    /// A file is there, and cannot be read or understood.
    Unusable(Box<Diagnostic>),
}

impl Error {
    pub fn missing(what: String, advice: impl IntoIterator<Item: Into<String>>) -> Error {
        Error::Missing(advice.into_iter().fold(Diagnostic::error(what), Diagnostic::note).into())
    }

    pub(crate) fn unreadable(path: &Path, error: &io::Error) -> Error {
        let message = format!("cannot read {}: {}", path.display(), describe(error).to_lowercase());
        Error::Unusable(Diagnostic::error(message).into())
    }

    pub(crate) fn corrupt(path: &Path, cause: impl Display) -> Error {
        let message = format!("{} is corrupt or not supported: {cause}", path.display());
        Error::Unusable(Diagnostic::error(message).into())
    }

    fn diagnostic(&self) -> &Diagnostic {
        let (Error::Missing(diagnostic) | Error::Unusable(diagnostic)) = self;
        diagnostic
    }

    /// What the user can do about it.
    pub fn advice(&self) -> &[String] {
        &self.diagnostic().notes
    }
}

impl Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.diagnostic().fmt(f)
    }
}

impl std::error::Error for Error {}

impl From<Error> for Diagnostic {
    fn from(error: Error) -> Diagnostic {
        let (Error::Missing(diagnostic) | Error::Unusable(diagnostic)) = error;
        *diagnostic
    }
}

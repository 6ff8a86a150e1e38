//! Why something about a kernel or a program cannot be known.

use std::fmt::Display;
use std::io;
use std::path::{Path, PathBuf};

pub type Result<T> = std::result::Result<T, Error>;

#[derive(Clone, Debug, thiserror::Error)]
pub enum Error {
    #[error("cannot read {}: {cause}", path.display())]
    Unreadable { path: PathBuf, cause: String },
    #[error("{} is corrupt or not supported: {cause}", path.display())]
    Corrupt { path: PathBuf, cause: String },
    /// Something is not installed, or not loaded.
    #[error("{what}")]
    Missing { what: String, advice: Vec<String> },
}

impl Error {
    pub(crate) fn unreadable(path: &Path, error: &io::Error) -> Error {
        let text = error.to_string();
        let cause = text.split(" (os error").next().unwrap_or_default().to_lowercase();
        Error::Unreadable { path: path.to_owned(), cause }
    }

    pub fn corrupt(path: &Path, cause: impl Display) -> Error {
        Error::Corrupt { path: path.to_owned(), cause: cause.to_string() }
    }

    pub fn missing(what: String, advice: impl IntoIterator<Item: Into<String>>) -> Error {
        Error::Missing { what, advice: advice.into_iter().map(Into::into).collect() }
    }

    /// What the user can do about it.
    pub fn advice(&self) -> &[String] {
        match self {
            Error::Missing { advice, .. } => advice,
            Error::Unreadable { .. } | Error::Corrupt { .. } => &[],
        }
    }
}

//! Why the script's code did not run to its end.

use rtap_ir::Span;

use crate::Error;
use crate::datum::Datum;

#[derive(Debug)]
pub(crate) enum Abort {
    /// An error of the script, which `try` can catch.
    Raised {
        message: Datum,
        span: Span,
    },
    /// The session is over, and the block would not end.
    Interrupted,
    /// `abort()`.
    Left,
    Fatal(Box<Error>),
}

impl Abort {
    pub fn raised(message: String, span: Span) -> Abort {
        Abort::Raised { message: Datum::text(message.into_bytes()), span }
    }
}

impl From<Error> for Abort {
    fn from(error: Error) -> Abort {
        Abort::Fatal(Box::new(error))
    }
}

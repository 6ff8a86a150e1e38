//! Tokens, as they pass from the lexer through the preprocessor to the parser.

use std::fmt;
use std::sync::Arc;

use rtap_ir::{Span, Text};

use crate::Diagnostic;

#[derive(Clone, Debug)]
pub struct Token {
    pub kind: Kind,
    pub span: Span,
    /// White space or a comment comes before it.
    pub spaced: bool,
    /// How many macro expansions it came through.
    pub depth: u16,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Kind {
    /// Punctuation; after the layout pass, also a keyword.
    Symbol(&'static str),
    Name(Arc<str>),
    /// `$name` or `$$name`, with its dollar signs.
    Dollar(Arc<str>),
    /// `@name`, without the `@`.
    At(Arc<str>),
    Number(i64),
    String(Text),
    /// `%{ ... %}`, with its code. That is without comments and `#include` lines.
    EmbeddedC(Arc<str>),
    /// A mistake, which counts only if the preprocessor lets it through. It has no place yet.
    Invalid(Arc<Diagnostic>),
}

/// The brace that opens alternatives in a probe point, as the layout pass renames it.
pub const ALTERNATIVES: &str = "{,";

impl Token {
    pub fn is(&self, symbol: &str) -> bool {
        matches!(self.kind, Kind::Symbol(own) if own == symbol)
    }

    pub fn opens(&self) -> bool {
        matches!(self.kind, Kind::Symbol("(" | "[" | "{" | "%(" | ALTERNATIVES))
    }

    pub fn closes(&self) -> bool {
        matches!(self.kind, Kind::Symbol(")" | "]" | "}" | "%)"))
    }

    /// What a copy counts for: long text weighs more, as gluing copies its bytes.
    pub fn weight(&self) -> usize {
        match &self.kind {
            Kind::String(text) => 1 + text.len() / 16,
            Kind::Name(text) | Kind::Dollar(text) | Kind::At(text) => 1 + text.len() / 16,
            _ => 1,
        }
    }

    /// The mistake that this token is, if it is one.
    pub fn mistake(&self) -> Option<Diagnostic> {
        match &self.kind {
            Kind::Invalid(mistake) => Some(Diagnostic::clone(mistake).at(self.span)),
            Kind::EmbeddedC(_) => Some(
                Diagnostic::error("embedded C is not supported")
                    .label(self.span, "rtap compiles to eBPF, and has no C compiler")
                    .note("read kernel data with $variables, @cast(pointer, \"type\")->member and @var(\"name\")")
                    .note("only a lone constant or `sizeof(TYPE)` may stand in an expression; look for a tapset function with: rtap --doc NAME"),
            ),
            _ => None,
        }
    }
}

impl From<Diagnostic> for Kind {
    fn from(mistake: Diagnostic) -> Kind {
        Kind::Invalid(Arc::new(mistake))
    }
}

/// As a message names the token.
impl fmt::Display for Kind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Kind::Symbol(ALTERNATIVES) => f.write_str("`{`"),
            Kind::Symbol(text) => write!(f, "`{text}`"),
            Kind::Name(text) | Kind::Dollar(text) => write!(f, "`{text}`"),
            Kind::At(name) => write!(f, "`@{name}`"),
            Kind::Number(value) => write!(f, "`{value}`"),
            Kind::String(_) => f.write_str("a string"),
            Kind::EmbeddedC(_) => f.write_str("embedded C"),
            Kind::Invalid(_) => f.write_str("text that is not valid"),
        }
    }
}

//! Bounds on a script's size, which keep time, memory and stack use in check on any input.

use rtap_ir::Span;

use crate::Diagnostic;
use crate::token::{Kind, Token};

pub const MAX_FILE_BYTES: usize = 4 << 20;
/// The height of the syntax tree, and so the depth of every recursive pass.
pub const MAX_NESTING: usize = 5_000;
/// The tokens that macros, script arguments and braces may add to a file.
pub const MAX_EXPANSION: usize = 1_000_000;
pub const MAX_MACRO_DEPTH: u16 = 200;
pub const MAX_HISTOGRAM_STEPS: u32 = 1024;
/// Parsing stops after so many mistakes.
pub(crate) const MAX_ERRORS: usize = 20;

/// Counts what has been copied, against [`MAX_EXPANSION`].
#[derive(Default)]
pub(crate) struct Expansion(usize);

impl Expansion {
    /// Whether the limit has been passed, and so reported.
    pub fn is_exhausted(&self) -> bool {
        self.0 > MAX_EXPANSION
    }

    pub fn grow(&mut self, tokens: usize, what: &str, span: Span) -> Result<(), Diagnostic> {
        self.0 = self.0.saturating_add(tokens);
        if !self.is_exhausted() {
            return Ok(());
        }
        Err(Diagnostic::error(format!("{what} passes the limit of {MAX_EXPANSION} tokens"))
            .at(span)
            .note("use a function, a loop or a wildcard in place of the repeated text"))
    }
}

/// What stands between one pair of brackets.
#[derive(Default)]
struct Level {
    /// The `if`s and loops that the current statement lies in or follows by `else`.
    statements: usize,
    /// The operators of the current expression, and the height of its tallest bracket.
    operators: usize,
    inner: usize,
    tallest: usize,
}

impl Level {
    fn height(&self) -> usize {
        self.tallest.max(self.statements + self.operators + self.inner)
    }
}

/// Bounds the tree's height from the tokens, since even dropping too tall a tree would overflow.
pub(crate) fn check_nesting(tokens: &[Token]) -> Result<(), Diagnostic> {
    let (mut outer, mut level) = (Vec::new(), Level::default());
    for (index, token) in tokens.iter().enumerate() {
        let Kind::Symbol(symbol) = token.kind else { continue };
        match symbol {
            _ if token.opens() => outer.push(std::mem::take(&mut level)),
            _ if token.closes() => {
                let height = level.height() + 1;
                level = outer.pop().unwrap_or_default();
                level.inner = level.inner.max(height);
            }
            "if" | "while" | "for" | "foreach" => level.statements += 1,
            ";" | "," | ":" | "else" => {}
            _ => level.operators += 1,
        }
        if outer.len() + level.height() > MAX_NESTING {
            return Err(Diagnostic::error(format!(
                "nesting passes the limit of {MAX_NESTING} levels"
            ))
            .at(token.span)
            .note("each bracket, each operator of a chain and each `else if` is a level")
            .note("split this into several statements or functions"));
        }
        if matches!(symbol, ";" | "," | "}") {
            let goes_on =
                tokens.get(index + 1).is_some_and(|next| next.is("else") || next.is("catch"));
            let statements = if goes_on { level.statements } else { 0 };
            level = Level { statements, tallest: level.height(), ..Level::default() };
        }
    }
    Ok(())
}

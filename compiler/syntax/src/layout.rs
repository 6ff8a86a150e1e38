//! Settles on tokens what an LR grammar cannot: where a statement ends without a `;`, which words
//! are keywords, and which tokens are one (adjacent strings, `sys*_read` in a probe point).

use std::iter::Peekable;
use std::vec::IntoIter;

use rtap_ir::Span;

use crate::token::{ALTERNATIVES, Kind, Token};

pub const KEYWORDS: &[&str] = &[
    "probe", "function", "global", "private", "if", "else", "for", "foreach", "while", "in",
    "limit", "return", "next", "break", "continue", "delete", "try", "catch",
];

#[derive(Clone, Copy, PartialEq)]
enum Bracket {
    Block,
    Alternatives,
    /// The parentheses of `if`, `catch` or a loop.
    Header,
    Call,
    Other,
}

/// How the tokens so far end, which decides what can go on with the statement.
#[derive(Clone, Copy, PartialEq)]
enum Ending {
    /// Something must follow, or a statement has just ended.
    Open,
    /// A name, which `(` would call.
    Name,
    /// Something that `++` may change.
    Place,
    Value,
    /// `return`, which takes an expression if one follows.
    Return,
    /// `next`, `break` or `continue`.
    Jump,
}

/// Which part of a top-level declaration the tokens are in.
#[derive(Clone, Copy, PartialEq)]
enum Head {
    Points,
    Function,
    None,
}

struct Layout {
    input: Peekable<IntoIter<Token>>,
    output: Vec<Token>,
    brackets: Vec<Bracket>,
    ending: Ending,
    head: Head,
}

/// With `points`, the tokens are a list of probe points and not a script.
pub fn lay_out(tokens: Vec<Token>, points: bool) -> Vec<Token> {
    let mut layout = Layout {
        output: Vec::with_capacity(tokens.len()),
        input: tokens.into_iter().peekable(),
        brackets: Vec::new(),
        ending: Ending::Open,
        head: if points { Head::Points } else { Head::None },
    };
    while let Some(token) = layout.input.next() {
        layout.take(token);
    }
    layout.output
}

impl Layout {
    fn last_symbol(&self) -> Option<&'static str> {
        match self.output.last()?.kind {
            Kind::Symbol(symbol) => Some(symbol),
            _ => None,
        }
    }

    fn wants_component(&self) -> bool {
        self.head == Head::Points
            && matches!(self.brackets.last(), None | Some(Bracket::Alternatives))
            && (self.output.is_empty()
                || matches!(
                    self.last_symbol(),
                    Some("probe" | "." | "," | "=" | "+=" | ALTERNATIVES)
                ))
    }

    fn take(&mut self, mut token: Token) {
        let top = self.brackets.is_empty();
        let mut suffix = None;
        match &token.kind {
            Kind::EmbeddedC(code) if code.is_empty() && top && self.head == Head::None => return,
            Kind::EmbeddedC(code) if !top && let Some(name) = constant(code) => {
                let name = Kind::String(name.as_bytes().into());
                for kind in [Kind::At("const".into()), Kind::Symbol("("), name, Kind::Symbol(")")] {
                    self.take(Token { kind, ..token });
                }
                return;
            }
            Kind::Symbol("{") if self.wants_component() => token.kind = Kind::Symbol(ALTERNATIVES),
            Kind::Name(_) | Kind::Symbol("*") if self.wants_component() => {
                self.glue_component(&mut token)
            }
            Kind::String(_) => self.glue_string(&mut token),
            Kind::Dollar(_) => suffix = split_suffix(&mut token),
            Kind::Name(_) if self.last_symbol() == Some("->") => suffix = split_suffix(&mut token),
            Kind::Name(name) => match KEYWORDS.iter().find(|keyword| **keyword == &**name) {
                Some(&"private") if !top => {}
                Some(keyword) => token.kind = Kind::Symbol(keyword),
                None => {}
            },
            _ => {}
        }
        if self.brackets.last() == Some(&Bracket::Block) && self.ends_before(&token) {
            let span = Span { end: token.span.start, ..token.span };
            self.push(Token { kind: Kind::Symbol(";"), span, ..token });
        }
        self.push(token);
        suffix.into_iter().for_each(|suffix| self.push(suffix));
    }

    /// A statement runs on for as long as it can, whatever the line breaks.
    fn ends_before(&self, token: &Token) -> bool {
        let symbol = match token.kind {
            Kind::Symbol(symbol) => symbol,
            _ => return !matches!(self.ending, Ending::Open | Ending::Return),
        };
        let starts_statement =
            matches!(symbol, "{" | "}") || (KEYWORDS.contains(&symbol) && symbol != "in");
        match (self.ending, symbol) {
            (Ending::Open, _) | (_, ";") => false,
            (Ending::Jump, _) => true,
            (Ending::Return, _) => starts_statement,
            (ending, "(") => ending != Ending::Name,
            (ending, "++" | "--") => ending == Ending::Value,
            _ => starts_statement || matches!(symbol, "!" | "~"),
        }
    }

    fn push(&mut self, token: Token) {
        let (before, last) = (self.ending, self.last_symbol());
        self.ending = match token.kind {
            Kind::Name(_) if last == Some("in") => Ending::Value,
            Kind::Name(_) if last != Some("->") => Ending::Name,
            Kind::At(_) => Ending::Name,
            Kind::Name(_) | Kind::Dollar(_) => Ending::Place,
            Kind::Symbol("return") => Ending::Return,
            Kind::Symbol("next" | "break" | "continue") => Ending::Jump,
            Kind::Symbol("++" | "--") if matches!(before, Ending::Name | Ending::Place) => {
                Ending::Value
            }
            Kind::Symbol("$" | "$$") => Ending::Value,
            Kind::Symbol(symbol) if token.opens() => {
                if symbol == "{" && self.brackets.is_empty() {
                    self.head = Head::None;
                }
                self.brackets.push(match (symbol, last) {
                    ("{", _) => Bracket::Block,
                    (ALTERNATIVES, _) => Bracket::Alternatives,
                    ("(", Some("if" | "while" | "for" | "foreach" | "catch")) => Bracket::Header,
                    ("(", _) if before == Ending::Name => Bracket::Call,
                    _ => Bracket::Other,
                });
                Ending::Open
            }
            Kind::Symbol(_) if token.closes() => match self.brackets.pop() {
                Some(Bracket::Call) => Ending::Value,
                Some(Bracket::Other) => Ending::Place,
                _ => Ending::Open,
            },
            Kind::Symbol(keyword @ ("probe" | "function")) if self.brackets.is_empty() => {
                self.head = if keyword == "probe" { Head::Points } else { Head::Function };
                Ending::Open
            }
            Kind::Symbol(_) => Ending::Open,
            _ => Ending::Value,
        };
        self.output.push(token);
    }

    fn glue_component(&mut self, token: &mut Token) {
        fn piece(token: &Token) -> Option<String> {
            match &token.kind {
                Kind::Name(name) => Some(name.to_string()),
                Kind::Number(number) => Some(number.to_string()),
                _ => token.is("*").then(|| "*".into()),
            }
        }
        let mut name = piece(token).unwrap_or_default();
        while let Some(next) = self.input.next_if(|next| !next.spaced && piece(next).is_some()) {
            name.extend(piece(&next));
            token.span = token.span.to(next.span);
        }
        token.kind = Kind::Name(name.into());
    }

    /// As in C, a string ends at its first NUL.
    fn glue_string(&mut self, token: &mut Token) {
        let Kind::String(first) = &token.kind else { return };
        let mut text = first.to_vec();
        while let Some(Token { kind: Kind::String(next), span, .. }) =
            self.input.next_if(|next| matches!(next.kind, Kind::String(_)))
        {
            text.extend_from_slice(&next);
            token.span = token.span.to(span);
        }
        token.kind = Kind::String(text.split(|byte| *byte == 0).next().unwrap_or(&[]).into());
    }
}

/// Takes the `$` or `$$` that asks for pretty-printing off the end of a name.
fn split_suffix(token: &mut Token) -> Option<Token> {
    let (Kind::Name(name) | Kind::Dollar(name)) = &mut token.kind else { return None };
    let stem = name.trim_end_matches('$');
    let suffix = match name.len() - stem.len() {
        0 => return None,
        1 => "$",
        _ => "$$",
    };
    *name = stem.into();
    Some(Token { kind: Kind::Symbol(suffix), ..*token })
}

/// What `@const` would take for some C, if that is one name or number, or the size of a type.
fn constant(code: &str) -> Option<&str> {
    let code = code.strip_prefix('(').and_then(|it| it.strip_suffix(')')).unwrap_or(code).trim();
    let is_word = |text: &str| {
        !text.is_empty() && text.bytes().all(|it| it.is_ascii_alphanumeric() || it == b'_')
    };
    let sized = || code.strip_prefix("sizeof")?.trim_start().strip_prefix('(')?.strip_suffix(')');
    let is_type = |ty: &str| ty.split([' ', '*']).all(|word| word.is_empty() || is_word(word));
    (is_word(code) || sized().is_some_and(is_type)).then_some(code)
}

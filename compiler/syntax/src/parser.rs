//! Runs the stages from text to tree, and goes on after a mistake where it safely can.

use std::cell::Cell;
use std::ops::Range;

use lalrpop_util::ParseError;
use rtap_ir::{FileId, Span};

use crate::ast::{ProbePoint, Script};
use crate::builder::{Builder, Declaration};
use crate::explain::{explain, innermost_open};
use crate::limits::{Expansion, MAX_ERRORS, check_nesting};
use crate::token::{Kind, Token};
use crate::{Diagnostic, Environment, Sources, grammar, layout, preprocessor};

pub fn parse(
    sources: &mut Sources,
    file: FileId,
    environment: &dyn Environment,
) -> Result<Script, Vec<Diagnostic>> {
    let mut builder = Builder { errors: Vec::new(), expansion: Expansion::default() };
    let tokens = tokens(sources, file, environment, false, &mut builder.expansion)?;
    let mut script = Script::default();
    let mut rest = &tokens[tokens.iter().take_while(|token| token.is(";")).count()..];
    while !rest.is_empty() && builder.errors.len() < MAX_ERRORS {
        let first;
        (first, rest) = rest.split_at(declaration_length(rest));
        match declaration(first, rest.first(), &mut builder) {
            Some(Declaration::Globals(globals)) => script.globals.extend(globals),
            Some(Declaration::Function(function)) => {
                builder.check_jumps(&function.body, true, false);
                script.functions.push(function);
            }
            Some(Declaration::Probe(probe)) => {
                builder.check_jumps(&probe.body, false, false);
                script.probes.push(probe);
            }
            Some(Declaration::Alias(alias)) => {
                for part in alias.prologue.iter().chain(&alias.epilogue) {
                    builder.check_jumps(part, false, false);
                }
                script.aliases.push(alias);
            }
            None => {}
        }
    }
    finish(
        script,
        builder
            .errors
            .into_iter()
            .map(|error| name_argument(error, sources, environment))
            .collect(),
    )
}

/// Parses a list of probe points alone, as `-l` is given.
pub fn parse_probe_points(
    sources: &mut Sources,
    file: FileId,
    environment: &dyn Environment,
) -> Result<Vec<ProbePoint>, Vec<Diagnostic>> {
    let mut builder = Builder { errors: Vec::new(), expansion: Expansion::default() };
    let points = tokens(sources, file, environment, true, &mut builder.expansion)?;
    let span = points.last().map_or(Span { file, start: 0, end: 0 }, |last| last.span);
    let span = Span { start: span.end, ..span };
    let symbol = |symbol| Token { kind: Kind::Symbol(symbol), span, spaced: true, depth: 0 };
    let tokens: Vec<_> =
        [symbol("probe")].into_iter().chain(points).chain(["{", "}"].map(symbol)).collect();
    match declaration(&tokens, None, &mut builder) {
        Some(Declaration::Probe(probe)) => finish(probe.points, builder.errors),
        Some(_) => {
            Err(vec![Diagnostic::error("expected probe points, found an alias").at(tokens[1].span)])
        }
        None => Err(builder.errors),
    }
}

/// If the mistake lies in the text that `$1` stands for, shows that text.
fn name_argument(
    error: Diagnostic,
    sources: &Sources,
    environment: &dyn Environment,
) -> Diagnostic {
    let place = error.span().map_or("", |span| sources.text(span));
    let nth =
        place.strip_prefix('$').and_then(|digits| digits.parse::<usize>().ok()?.checked_sub(1));
    match nth.and_then(|nth| environment.arguments().get(nth)) {
        Some(text) => error.note(format!(
            "{place} pastes in the script's argument: {}",
            String::from_utf8_lossy(text)
        )),
        None => error,
    }
}

fn finish<T>(tree: T, mut errors: Vec<Diagnostic>) -> Result<T, Vec<Diagnostic>> {
    errors.truncate(MAX_ERRORS);
    errors.sort_by_key(Diagnostic::span);
    if errors.is_empty() { Ok(tree) } else { Err(errors) }
}

fn tokens(
    sources: &mut Sources,
    file: FileId,
    environment: &dyn Environment,
    points: bool,
    expansion: &mut Expansion,
) -> Result<Vec<Token>, Vec<Diagnostic>> {
    let tokens = preprocessor::preprocess(sources, file, environment, expansion)
        .map_err(|error| vec![error])?;
    let tokens = layout::lay_out(tokens, points);
    let mistakes = tokens.iter().filter_map(Token::mistake).take(MAX_ERRORS).collect();
    let tokens = finish(tokens, mistakes)?;
    check_nesting(&tokens).map_err(|error| vec![error])?;
    Ok(tokens)
}

/// A declaration runs until the next one starts, or until something else follows its block.
fn declaration_length(tokens: &[Token]) -> usize {
    let (mut depth, mut in_block, mut ended) = (0_usize, false, false);
    for (at, token) in tokens.iter().enumerate() {
        let starts =
            matches!(token.kind, Kind::Symbol("probe" | "function" | "global" | "private"));
        if depth == 0 && at > 0 {
            let known = matches!(tokens[0].kind, Kind::Symbol("probe" | "function" | "private"));
            if (starts && !tokens[at - 1].is("private"))
                || (known && ended && !token.is(";") && !token.is(","))
            {
                return at;
            }
        }
        if depth == 0 {
            in_block = token.is("{");
        }
        depth = (depth + usize::from(token.opens())).saturating_sub(token.closes().into());
        ended = depth == 0 && (in_block || (ended && token.is(";")));
    }
    tokens.len()
}

/// Parses one declaration. A statement with a syntax error is cut out, and the rest is tried again.
fn declaration(
    tokens: &[Token],
    after: Option<&Token>,
    builder: &mut Builder,
) -> Option<Declaration> {
    let mut tokens = std::borrow::Cow::Borrowed(tokens);
    while builder.errors.len() < MAX_ERRORS {
        let (read, known_errors) = (Cell::new(0), builder.errors.len());
        let stream = tokens.iter().inspect(|_| read.set(read.get() + 1));
        let stream = stream.map(|token| (token.span, token.kind.clone(), token.span));
        let (at, expected) = match grammar::DeclarationParser::new().parse(builder, stream) {
            Ok(declaration) => return Some(declaration),
            Err(ParseError::UnrecognizedToken { expected, .. }) => (read.get() - 1, expected),
            Err(ParseError::UnrecognizedEof { expected, .. }) => (tokens.len(), expected),
            Err(_) => (read.get() - 1, Vec::new()),
        };
        let broken = statement_around(&tokens, at);
        if broken.is_some() {
            // The next try finds these again.
            builder.errors.truncate(known_errors);
        }
        builder.errors.push(explain(&tokens, at, after, &expected));
        tokens.to_mut().drain(broken?);
    }
    None
}

/// The statement that holds a token, with any `else` or `catch`, if the brackets show it clearly.
fn statement_around(tokens: &[Token], at: usize) -> Option<Range<usize>> {
    if innermost_open(tokens).is_some() {
        return None;
    }
    // For each open bracket: where the current statement starts, if the bracket is a block.
    let mut open: Vec<Option<usize>> = Vec::new();
    let mut broken = None;
    for (index, token) in tokens.iter().enumerate() {
        if index == at {
            broken = Some(
                open.iter()
                    .enumerate()
                    .rev()
                    .find_map(|(level, start)| Some((level + 1, (*start)?)))?,
            );
        }
        if token.opens() {
            open.push(token.is("{").then_some(index + 1));
        } else if token.closes() {
            match broken {
                Some((level, start)) if level == open.len() => {
                    return (token.is("}") && start < index).then_some(start..index);
                }
                _ => open.pop()?,
            };
        }
        let goes_on = tokens.get(index + 1).is_some_and(|next| next.is("else") || next.is("catch"));
        if (token.is(";") || token.is("}")) && !goes_on {
            match (broken, open.len(), open.last_mut()) {
                (Some((level, start)), depth, _) if level == depth => {
                    return Some(start..index + 1);
                }
                (_, _, Some(Some(start))) => *start = index + 1,
                _ => {}
            }
        }
    }
    None
}

//! Evaluates the condition of `%( CONDITION %? ... %)`.

use std::cmp::Ordering;

use rtap_ir::Span;

use crate::token::{Kind, Token};
use crate::{Diagnostic, Environment, LANGUAGE_VERSION};

const FACTS: &[&str] = &[
    "kernel_v",
    "kernel_vr",
    "systemtap_v",
    "arch",
    "runtime",
    "systemtap_privilege",
    "guru_mode",
    "target",
    "listening",
];

enum Operand {
    Number(i64),
    Literal(Vec<u8>),
    Version(String),
    /// Text that is matched against a pattern.
    Fact(String),
    /// Text or a number, by what it is compared with.
    Config(String),
}

/// `span` is the whole condition's. `&&` binds tighter than `||`, and both stop early.
pub fn evaluate(
    tokens: &[Token],
    span: Span,
    environment: &dyn Environment,
) -> Result<bool, Diagnostic> {
    'alternatives: for alternative in tokens.split(|token| token.is("||")) {
        for comparison in alternative.split(|token| token.is("&&")) {
            if !compare(comparison, span, environment)? {
                continue 'alternatives;
            }
        }
        return Ok(true);
    }
    Ok(false)
}

fn compare(
    tokens: &[Token],
    whole: Span,
    environment: &dyn Environment,
) -> Result<bool, Diagnostic> {
    if let Some(mistake) = tokens.iter().find_map(Token::mistake) {
        return Err(mistake);
    }
    let span =
        tokens.first().zip(tokens.last()).map_or(whole, |(first, last)| first.span.to(last.span));
    let malformed = || {
        Diagnostic::error("a preprocessor condition is a comparison of two values").at(span).note(
            "such as: kernel_v >= \"6.1\", CONFIG_SMP == \"y\" or $# > 0; join them with && and ||",
        )
    };
    let (at, operator) = tokens
        .iter()
        .enumerate()
        .find_map(|(at, token)| match token.kind {
            Kind::Symbol(operator @ ("==" | "!=" | "<" | "<=" | ">" | ">=")) => {
                Some((at, operator))
            }
            _ => None,
        })
        .ok_or_else(malformed)?;
    let left = operand(&tokens[..at], environment)?.ok_or_else(malformed)?;
    let right = operand(&tokens[at + 1..], environment)?.ok_or_else(malformed)?;
    let equality = matches!(operator, "==" | "!=");
    let ordering = match (left, right) {
        (Operand::Number(left), Operand::Number(right)) => left.cmp(&right),
        (Operand::Literal(left), Operand::Literal(right)) => left.cmp(&right),
        (Operand::Config(left), Operand::Number(right)) => config_number(&left).cmp(&right),
        (Operand::Config(left), Operand::Config(right)) => {
            compare_versions(left.as_bytes(), right.as_bytes())
        }
        (
            Operand::Version(text) | Operand::Fact(text) | Operand::Config(text),
            Operand::Literal(pattern),
        ) if equality => {
            let pattern = String::from_utf8_lossy(&pattern);
            let matches = glob::Pattern::new(&pattern)
                .map_or(text == pattern, |pattern| pattern.matches(&text));
            return Ok(matches == (operator == "=="));
        }
        (Operand::Version(left), Operand::Literal(right)) => {
            compare_versions(left.as_bytes(), &right)
        }
        _ => {
            return Err(Diagnostic::error(format!("these values cannot be compared with `{operator}`"))
                .at(span)
                .note("a version compares with a string, a number with a number, and other text by == or != with a string"));
        }
    };
    Ok(match operator {
        "==" => ordering.is_eq(),
        "!=" => ordering.is_ne(),
        "<" => ordering.is_lt(),
        "<=" => ordering.is_le(),
        ">" => ordering.is_gt(),
        _ => ordering.is_ge(),
    })
}

fn operand(tokens: &[Token], environment: &dyn Environment) -> Result<Option<Operand>, Diagnostic> {
    let kinds: Vec<_> = tokens.iter().map(|token| &token.kind).collect();
    Ok(Some(match kinds[..] {
        [Kind::Number(value)] => Operand::Number(*value),
        [Kind::Symbol("-"), Kind::Number(value)] => Operand::Number(value.wrapping_neg()),
        [Kind::String(text)] => Operand::Literal(text.to_vec()),
        [Kind::Name(name)] => match &**name {
            "kernel_v" => {
                Operand::Version(environment.kernel_release().split('-').take(1).collect())
            }
            "kernel_vr" => Operand::Version(environment.kernel_release().into()),
            "systemtap_v" => {
                Operand::Version(environment.language_version().unwrap_or(LANGUAGE_VERSION).into())
            }
            "arch" => Operand::Fact(environment.architecture().name.into()),
            "runtime" => Operand::Fact("kernel".into()),
            "systemtap_privilege" => Operand::Fact("stapdev".into()),
            "target" => Operand::Fact(environment.target().into()),
            "listening" => Operand::Number(environment.is_listening().into()),
            "guru_mode" => Operand::Number(environment.guru_mode().into()),
            _ if name.starts_with("CONFIG_") => {
                Operand::Config(environment.config(name).unwrap_or_default())
            }
            _ => {
                return Err(Diagnostic::error(format!("the preprocessor does not know `{name}`"))
                    .at(tokens[0].span)
                    .note(format!("it knows CONFIG_*, {}", FACTS.join(", "))));
            }
        },
        _ => return Ok(None),
    }))
}

fn config_number(text: &str) -> i64 {
    match text.strip_prefix("0x") {
        Some(digits) => u64::from_str_radix(digits, 16).unwrap_or(0) as i64,
        None => text.parse().unwrap_or(0),
    }
}

/// Compares runs of digits as numbers, and the rest as text.
fn compare_versions(left: &[u8], right: &[u8]) -> Ordering {
    fn parts(text: &[u8]) -> impl Iterator<Item = (u8, usize, &[u8])> {
        text.chunk_by(|a, b| a.is_ascii_digit() && b.is_ascii_digit()).map(|run| {
            let zeros = run.iter().take_while(|byte| **byte == b'0').count();
            (if run[0].is_ascii_digit() { b'0' } else { run[0] }, run.len() - zeros, &run[zeros..])
        })
    }
    parts(left).cmp(parts(right))
}

//! Cuts text into tokens, and pastes the script's arguments among them.

use logos::Logos;
use rtap_ir::{FileId, Span, Text};

use crate::limits::{Expansion, MAX_FILE_BYTES};
use crate::token::{Kind, Token};
use crate::{Diagnostic, Sources};

#[derive(Logos, Clone, Copy, PartialEq)]
enum Lexeme {
    #[regex(r"[ \t\r\n\x0b\x0c]+")]
    #[token("#", rest_of_line)]
    #[token("//", rest_of_line)]
    Blank,
    #[token("/*", |lexer| through(lexer, "*/"))]
    Comment(bool),
    #[token("%{", |lexer| through(lexer, "%}"))]
    EmbeddedC(bool),
    #[token("\"", |lexer| quoted(lexer, b'"'))]
    String(bool),
    #[token("'", |lexer| quoted(lexer, b'\''))]
    SingleQuoted(bool),
    #[regex(r"[A-Za-z_][A-Za-z0-9_$]*")]
    Name,
    #[regex(r"\$\$?[A-Za-z_][A-Za-z0-9_$]*")]
    Dollar,
    #[regex(r"@[A-Za-z_][A-Za-z0-9_$]*")]
    At,
    #[regex(r"[$@]([0-9]+|#)")]
    Argument,
    #[regex(r"[0-9][0-9A-Za-z_]*")]
    Number,
    #[regex(r"[0-9]+\.[0-9]+")]
    Fraction,
    #[regex(r"\x1b\[[0-9;]*m")]
    ColourCode,
    #[regex(
        r"([-+*/%&|^.<>=!]|<<|>>>?)=?|<<<|\+\+|--|&&|\|\||->|[=!]~|%[(?:)]|\$\$?|[~?:;,(){}\[\]]"
    )]
    Symbol,
}

const SYMBOLS: &[&str] = &[
    "(", ")", ",", "=", "{", "}", ";", ".", "[", "]", "->", ":", "==", "+", "-", "*", "/", "%",
    "&", "|", "^", "<", ">", "!", "~", "?", "<<", ">>", "+=", "-=", "*=", "/=", "%=", "&=", "|=",
    "^=", ".=", "<=", ">=", "!=", "<<=", ">>=", "<<<", ">>>", ">>>=", "++", "--", "&&", "||", "=~",
    "!~", "%(", "%?", "%:", "%)", "$", "$$",
];

fn rest_of_line(lexer: &mut logos::Lexer<Lexeme>) {
    lexer.bump(lexer.remainder().find(['\n', '\r']).unwrap_or(lexer.remainder().len()));
}

/// Takes everything up to and including `end`, and says whether it was there.
fn through(lexer: &mut logos::Lexer<Lexeme>, end: &str) -> bool {
    let found = lexer.remainder().find(end);
    lexer.bump(found.map_or(lexer.remainder().len(), |at| at + end.len()));
    found.is_some()
}

/// Takes the rest of a literal, and says whether it ended on its line.
fn quoted(lexer: &mut logos::Lexer<Lexeme>, quote: u8) -> bool {
    let rest = lexer.remainder().as_bytes();
    let mut at = 0;
    while at < rest.len() && rest[at] != quote && rest[at] != b'\n' {
        at += if rest[at] == b'\\' { 2 } else { 1 };
    }
    let closed = rest.get(at) == Some(&quote);
    lexer.bump(at.min(rest.len()) + usize::from(closed));
    closed
}

/// The tokens of a file. `arguments` is `None` inside an argument, which cannot name another.
pub fn lex(
    sources: &Sources,
    file: FileId,
    arguments: Option<&[Text]>,
    expansion: &mut Expansion,
) -> Result<Vec<Token>, Diagnostic> {
    let source = &sources[file];
    if source.text.len() > MAX_FILE_BYTES {
        let (name, most) = (&source.name, MAX_FILE_BYTES >> 20);
        return Err(Diagnostic::error(format!("{name} passes the file size limit of {most} MiB")));
    }
    let (mut tokens, mut spaced) = (Vec::<Token>::new(), true);
    for (lexeme, range) in Lexeme::lexer(&source.text).spanned() {
        let span = Span { file, start: range.start as u32, end: range.end as u32 };
        let text = source.text.get(range).unwrap_or("");
        let kind = match lexeme {
            Ok(Lexeme::Blank | Lexeme::Comment(true)) => {
                spaced = true;
                continue;
            }
            Ok(Lexeme::Argument) => {
                for mut token in paste(text, arguments)? {
                    expansion.grow(token.weight(), "the expansion of script arguments", span)?;
                    token.spaced |= std::mem::take(&mut spaced);
                    tokens.push(Token { span, ..token });
                }
                continue;
            }
            Ok(Lexeme::Comment(false)) => mistake("this comment never ends", "end it with */"),
            Ok(Lexeme::EmbeddedC(true)) => {
                Kind::EmbeddedC(bare_code(&text[2..text.len() - 2]).into())
            }
            Ok(Lexeme::EmbeddedC(false)) => Kind::EmbeddedC(text.into()),
            Ok(Lexeme::String(true)) => Kind::String(unescape(&sources.bytes(Span {
                start: span.start + 1,
                end: span.end - 1,
                file,
            }))),
            Ok(Lexeme::String(false)) => mistake(
                "this string has no closing quote",
                "a string ends on its line, with \"; write \\n for a line break",
            ),
            Ok(Lexeme::SingleQuoted(_)) => mistake(
                "strings take double quotes, and there are no character literals",
                "write \"a\" for the string, or stringat(\"a\", 0) for the character's code",
            ),
            Ok(Lexeme::Name) => Kind::Name(text.into()),
            Ok(Lexeme::Dollar) => Kind::Dollar(text.into()),
            Ok(Lexeme::At) => Kind::At(text[1..].into()),
            Ok(Lexeme::Number) => number(text),
            Ok(Lexeme::Fraction) => mistake(
                "numbers are 64-bit integers, and have no fractions",
                "scale the value instead, such as microseconds for milliseconds",
            ),
            // One message is enough for a run of stray characters.
            Err(())
                if !spaced
                    && tokens.last().is_some_and(|last| matches!(last.kind, Kind::Invalid(_))) =>
            {
                continue;
            }
            Ok(Lexeme::Symbol | Lexeme::ColourCode) | Err(()) => {
                match SYMBOLS.iter().find(|symbol| **symbol == text) {
                    Some(symbol) => Kind::Symbol(symbol),
                    None => stray(source.text.get(span.start as usize..).unwrap_or("")),
                }
            }
        };
        tokens.push(Token { kind, span, spaced: std::mem::take(&mut spaced), depth: 0 });
    }
    Ok(tokens)
}

fn mistake(message: impl Into<String>, note: impl Into<String>) -> Kind {
    Diagnostic::error(message).note(note).into()
}

/// The tokens that `$1`, `@1`, `$#` or `@#` stands for.
fn paste(text: &str, arguments: Option<&[Text]>) -> Result<Vec<Token>, Diagnostic> {
    let one = |kind| Ok(vec![Token { kind, span: Span::default(), spaced: false, depth: 0 }]);
    let Some(arguments) = arguments else {
        return one(mistake(
            format!("a script argument cannot itself use {text}"),
            "use @ in place of $ to take the argument as a string",
        ));
    };
    let value = match &text[1..] {
        "#" => Some(Text::from(arguments.len().to_string().as_bytes())),
        digits => {
            digits.parse::<usize>().ok().and_then(|nth| arguments.get(nth.checked_sub(1)?)).cloned()
        }
    };
    match value {
        None => one(mistake(
            match arguments.len() {
                0 => format!("the script uses {text}, but was given no arguments"),
                1 => format!("the script uses {text}, but was given one argument"),
                count => format!("the script uses {text}, but was given {count} arguments"),
            },
            "arguments count from 1, and follow the script: rtap SCRIPT ARGUMENT...",
        )),
        Some(value) if text.starts_with('@') => one(Kind::String(value)),
        Some(value) => {
            let mut sources = Sources::default();
            let file = sources.add(text, value);
            let mut tokens = lex(&sources, file, None, &mut Expansion::default())?;
            tokens.iter_mut().take(1).for_each(|first| first.spaced = false);
            Ok(tokens)
        }
    }
}

/// A decimal, hexadecimal or octal literal. From 2^63 on, it wraps.
pub fn parse_number(text: &str) -> Result<i64, std::num::ParseIntError> {
    let (digits, radix) = match text.strip_prefix("0x").or_else(|| text.strip_prefix("0X")) {
        Some(digits) => (digits, 16),
        None => (text, if text.starts_with('0') { 8 } else { 10 }),
    };
    u64::from_str_radix(digits, radix).map(|value| value as i64)
}

fn number(text: &str) -> Kind {
    match parse_number(text) {
        Ok(value) => Kind::Number(value),
        Err(error) if *error.kind() == std::num::IntErrorKind::PosOverflow => {
            mistake("this number does not fit in 64 bits", "the largest is 0xffffffffffffffff")
        }
        Err(_) => mistake(
            format!("`{text}` is not a number"),
            "numbers are decimal (255), hexadecimal (0xff) or octal (0377), with no suffix",
        ),
    }
}

/// Applies C's escapes. Before any other character, a backslash is dropped.
fn unescape(mut rest: &[u8]) -> Text {
    let mut text = Vec::with_capacity(rest.len());
    while let [first, after @ ..] = rest {
        let (byte, used) = match (first, after) {
            (b'\\', [b'\n', ..]) => (None, 1),
            (b'\\', [b'0'..=b'7', ..]) => code(after, 8, 3),
            (b'\\', [b'x', digit, ..]) if digit.is_ascii_hexdigit() => {
                let (byte, used) = code(&after[1..], 16, 2);
                (byte, used + 1)
            }
            (b'\\', [letter, ..]) => {
                let control = b"abtnvfr".iter().position(|known| known == letter);
                (Some(control.map_or(*letter, |nth| 7 + nth as u8)), 1)
            }
            _ => (Some(*first), 0),
        };
        text.extend(byte);
        rest = &after[used..];
    }
    text.into()
}

/// The byte that the leading digits spell, and how many they are.
fn code(text: &[u8], radix: u32, most: usize) -> (Option<u8>, usize) {
    let digits = text.iter().take(most).map_while(|&byte| char::from(byte).to_digit(radix));
    let (value, used) =
        digits.fold((0, 0), |(value, used), digit| (value * radix + digit, used + 1));
    (Some(value as u8), used)
}

/// C without its comments and `#include` lines, and with one space for any white space.
fn bare_code(mut code: &str) -> String {
    let mut bare = String::new();
    loop {
        if code.starts_with(char::is_whitespace) && !bare.ends_with(' ') {
            bare.push(' ');
        }
        code = code.trim_start();
        let directive = code.strip_prefix('#').map(str::trim_start);
        let end = if code.starts_with("/*") {
            "*/"
        } else if code.starts_with("//")
            || directive.is_some_and(|rest| rest.starts_with("include"))
        {
            "\n"
        } else {
            let Some(next) = code.chars().next() else { return bare.trim().to_owned() };
            bare.push(next);
            code = &code[next.len_utf8()..];
            continue;
        };
        code = code.split_once(end).map_or("", |(_, rest)| rest);
    }
}

/// Names the character at the start of `rest`. Most come from pasting out of a document.
fn stray(rest: &str) -> Kind {
    let character = rest.chars().next().unwrap_or('\0');
    let (what, note) = match character {
        '“' | '”' | '„' | '‟' | '‘' | '’' | '\u{91}'..='\u{94}' => {
            ("a curly quote", "replace it with a straight double quote: \"")
        }
        '\u{a0}' | '\u{2007}' | '\u{202f}' => ("a no-break space", "replace it with a plain space"),
        '\u{200b}'..='\u{200f}' | '\u{2060}' | '\u{feff}' | '\u{ad}' => {
            ("an invisible character", "delete it")
        }
        '‐'..='―' | '−' => ("a typographic dash", "replace it with a minus sign: -"),
        '\x1b' => ("a terminal's colour code", "copy the script as plain text"),
        '\0' => ("a NUL byte", "scripts are UTF-8 text: is this a binary file, or UTF-16?"),
        '@' => (
            "a lone `@`",
            "`@` starts a macro, an operator such as @count, or an argument such as @1",
        ),
        '\\' => ("a backslash", "a statement runs on to the next line without one"),
        _ if character.is_whitespace() => ("an unusual space", "replace it with a plain space"),
        _ => ("a stray character", "names are made of ASCII letters, digits, `_` and `$`"),
    };
    let code = u32::from(character);
    mistake(format!("{what} (U+{code:04X}) can only stand in a string or a comment"), note)
}

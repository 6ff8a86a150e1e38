//! `printf` formats: parsed once by the compiler, and rendered by it or by the interpreter.

/// A width or a precision.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Amount {
    Fixed(u32),
    /// `*`: it comes from an argument before the value. A negative one counts as 0.
    Argument,
}

/// A conversion takes one flag: the first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Flag {
    Left,
    Zeros,
    Plus,
    Space,
    Alternate,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Kind {
    Signed,
    Unsigned,
    Octal,
    Hex,
    UpperHex,
    Pointer,
    Character,
    String,
    /// `%b`: the value's own bytes.
    Binary,
    /// `%m`. The script passes an address, and the format is given the bytes that lie there.
    Memory,
    /// `%M`: likewise, in hexadecimal.
    HexMemory,
}

const LETTERS: [(u8, Kind); 12] = [
    (b'd', Kind::Signed),
    (b'i', Kind::Signed),
    (b'u', Kind::Unsigned),
    (b'o', Kind::Octal),
    (b'x', Kind::Hex),
    (b'X', Kind::UpperHex),
    (b'p', Kind::Pointer),
    (b'c', Kind::Character),
    (b's', Kind::String),
    (b'b', Kind::Binary),
    (b'm', Kind::Memory),
    (b'M', Kind::HexMemory),
];
const FLAGS: [(u8, Flag); 5] = [
    (b'-', Flag::Left),
    (b'0', Flag::Zeros),
    (b'+', Flag::Plus),
    (b' ', Flag::Space),
    (b'#', Flag::Alternate),
];

/// The largest width or precision; a larger one counts as this.
pub const MAX_AMOUNT: u32 = 8192;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Conversion {
    pub kind: Kind,
    pub flag: Option<Flag>,
    pub width: Option<Amount>,
    pub precision: Option<Amount>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Piece {
    Literal(Vec<u8>),
    Conversion(Conversion),
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Format {
    pub pieces: Vec<Piece>,
}

/// A value to render.
#[derive(Clone, Copy, Debug)]
pub enum Argument<'a> {
    Long(i64),
    Bytes(&'a [u8]),
}

impl Format {
    /// Parses a format. The error is the conversion that makes no sense.
    pub fn parse(mut text: &[u8]) -> Result<Format, String> {
        let mut format = Format::default();
        while let Some(percent) = text.iter().position(|&byte| byte == b'%') {
            format.push_literal(&text[..percent]);
            let mut rest = &text[percent + 1..];
            if eat(&mut rest, b'%') {
                format.push_literal(b"%");
            } else if let Some(conversion) = Conversion::parse(&mut rest) {
                format.pieces.push(Piece::Conversion(conversion));
            } else {
                let end = (text.len() - rest.len() + 1).min(text.len());
                return Err(String::from_utf8_lossy(&text[percent..end]).into_owned());
            }
            text = rest;
        }
        format.push_literal(text);
        Ok(format)
    }

    pub fn push_literal(&mut self, text: &[u8]) {
        match self.pieces.last_mut() {
            Some(Piece::Literal(last)) => last.extend_from_slice(text),
            _ if text.is_empty() => {}
            _ => self.pieces.push(Piece::Literal(text.to_vec())),
        }
    }

    pub fn conversions(&self) -> impl Iterator<Item = &Conversion> {
        self.pieces.iter().filter_map(|piece| match piece {
            Piece::Conversion(conversion) => Some(conversion),
            Piece::Literal(_) => None,
        })
    }

    /// Appends the text to `out`.
    pub fn render<'a>(&self, mut args: impl Iterator<Item = Argument<'a>>, out: &mut Vec<u8>) {
        for piece in &self.pieces {
            match piece {
                Piece::Literal(text) => out.extend_from_slice(text),
                Piece::Conversion(conversion) => conversion.render(&mut args, out),
            }
        }
    }

    /// The format as a script would spell it.
    pub fn source(&self) -> Vec<u8> {
        let mut text = Vec::new();
        for piece in &self.pieces {
            match piece {
                Piece::Literal(literal) => {
                    literal.iter().for_each(|&byte| {
                        text.extend(std::iter::repeat_n(byte, 1 + usize::from(byte == b'%')))
                    });
                }
                Piece::Conversion(conversion) => text.extend(conversion.to_string().bytes()),
            }
        }
        text
    }
}

fn eat(text: &mut &[u8], byte: u8) -> bool {
    text.strip_prefix(&[byte]).map(|rest| *text = rest).is_some()
}

fn parse_amount(text: &mut &[u8]) -> Option<Amount> {
    if eat(text, b'*') {
        return Some(Amount::Argument);
    }
    let (digits, rest) =
        text.split_at(text.iter().take_while(|byte| byte.is_ascii_digit()).count());
    *text = rest;
    let value = digits
        .iter()
        .fold(0, |value, digit| (value * 10 + u32::from(digit - b'0')).min(MAX_AMOUNT));
    (!digits.is_empty()).then_some(Amount::Fixed(value))
}

impl Conversion {
    pub fn plain(kind: Kind) -> Conversion {
        Conversion { kind, flag: None, width: None, precision: None }
    }

    fn parse(text: &mut &[u8]) -> Option<Conversion> {
        let flag = FLAGS.iter().find(|(letter, _)| eat(text, *letter)).map(|&(_, flag)| flag);
        let width = parse_amount(text);
        let precision = eat(text, b'.').then(|| parse_amount(text).unwrap_or(Amount::Fixed(0)));
        while eat(text, b'l') {}
        let &(_, kind) = LETTERS.iter().find(|(letter, _)| eat(text, *letter))?;
        Some(Conversion { kind, flag, width, precision })
    }

    /// How many arguments it takes: the value, and one for each `*`.
    pub fn arity(&self) -> usize {
        1 + [self.width, self.precision]
            .into_iter()
            .filter(|amount| *amount == Some(Amount::Argument))
            .count()
    }

    /// The radix of a conversion of numbers.
    pub fn radix(&self) -> Option<u64> {
        match self.kind {
            Kind::Signed | Kind::Unsigned => Some(10),
            Kind::Octal => Some(8),
            Kind::Hex | Kind::UpperHex | Kind::Pointer => Some(16),
            _ => None,
        }
    }

    /// What stands before the digits of a number that is not negative.
    pub fn prefix(&self) -> &'static [u8] {
        match (self.kind, self.flag) {
            (Kind::Signed, Some(Flag::Plus)) => b"+",
            (Kind::Signed, Some(Flag::Space)) => b" ",
            (Kind::Octal, Some(Flag::Alternate)) => b"0",
            (Kind::Hex, Some(Flag::Alternate)) | (Kind::Pointer, _) => b"0x",
            (Kind::UpperHex, Some(Flag::Alternate)) => b"0X",
            _ => b"",
        }
    }

    /// Takes its arguments from `args`, and appends their text to `out`.
    pub fn render<'a>(&self, args: &mut impl Iterator<Item = Argument<'a>>, out: &mut Vec<u8>) {
        let mut amount = |amount: Option<Amount>| match amount? {
            Amount::Fixed(amount) => Some(amount as usize),
            Amount::Argument => match args.next()? {
                Argument::Long(amount) => Some(amount.clamp(0, MAX_AMOUNT.into()) as usize),
                Argument::Bytes(_) => None,
            },
        };
        let (width, precision) = (amount(self.width), amount(self.precision));
        let start = out.len();
        match (args.next(), self.kind) {
            (None, _) => {}
            (Some(Argument::Bytes(bytes)), Kind::HexMemory) => {
                out.extend(bytes.iter().flat_map(|byte| {
                    [byte >> 4, byte & 15].map(|digit| DIGITS[usize::from(digit)])
                }));
            }
            (Some(Argument::Bytes(bytes)), _) => {
                out.extend_from_slice(
                    &bytes[..precision.map_or(bytes.len(), |most| most.min(bytes.len()))],
                );
            }
            (Some(Argument::Long(value)), Kind::Binary) => {
                let size = precision.or(width).filter(|size| [1, 2, 4].contains(size)).unwrap_or(8);
                let padding = width.filter(|_| self.flag != Some(Flag::Left)).unwrap_or(0);
                out.resize(start + padding.saturating_sub(size), 0);
                out.extend_from_slice(&value.to_ne_bytes()[..size]);
                out.resize(start + size.max(width.unwrap_or(0)), 0);
            }
            (Some(Argument::Long(value)), Kind::Character)
                if self.flag == Some(Flag::Alternate) =>
            {
                escape(value as u8, out);
            }
            (Some(Argument::Long(value)), Kind::Character) => out.push(value as u8),
            (Some(Argument::Long(value)), _) => self.render_number(value, width, precision, out),
        }
        let padding = width.unwrap_or(0).saturating_sub(out.len() - start);
        if padding > 0 {
            out.resize(out.len() + padding, b' ');
            if self.flag != Some(Flag::Left) {
                out[start..].rotate_right(padding);
            }
        }
    }

    fn render_number(
        &self,
        value: i64,
        width: Option<usize>,
        precision: Option<usize>,
        out: &mut Vec<u8>,
    ) {
        let negative = self.kind == Kind::Signed && value < 0;
        let prefix = if negative { b"-" } else { self.prefix() };
        let magnitude = if negative { value.unsigned_abs() } else { value as u64 };
        let mut buffer = [0; 22];
        let digits =
            digits(magnitude, self.radix().unwrap_or(10), self.kind == Kind::UpperHex, &mut buffer);
        let filled = width
            .filter(|_| self.flag == Some(Flag::Zeros))
            .unwrap_or(0)
            .saturating_sub(prefix.len());
        let zeros = precision.unwrap_or(0).max(filled).saturating_sub(digits.len());
        out.extend_from_slice(prefix);
        out.resize(out.len() + zeros, b'0');
        out.extend_from_slice(digits);
    }
}

const DIGITS: &[u8; 16] = b"0123456789abcdef";

/// The digits of `value` in radix 8, 10 or 16.
pub fn digits(mut value: u64, radix: u64, upper: bool, buffer: &mut [u8; 22]) -> &[u8] {
    let mut start = buffer.len();
    loop {
        // Each arm divides by a constant, which needs no division instruction.
        let (rest, digit) = match radix {
            8 => (value / 8, value % 8),
            16 => (value / 16, value % 16),
            _ => (value / 10, value % 10),
        };
        start -= 1;
        buffer[start] = if upper {
            DIGITS[digit as usize].to_ascii_uppercase()
        } else {
            DIGITS[digit as usize]
        };
        value = rest;
        if value == 0 {
            return &buffer[start..];
        }
    }
}

/// Appends a byte as `%#c` shows it: as a C escape if it is not printable.
pub fn escape(byte: u8, out: &mut Vec<u8>) {
    match byte {
        7..=13 => out.extend([b'\\', b"abtnvfr"[usize::from(byte - 7)]]),
        b'\\' | b'\'' => out.extend([b'\\', byte]),
        b' '..=b'~' => out.push(byte),
        _ => out.extend([b'\\', b'0' + (byte >> 6), b'0' + (byte >> 3 & 7), b'0' + (byte & 7)]),
    }
}

impl std::fmt::Display for Conversion {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("%")?;
        if let Some((letter, _)) = FLAGS.iter().find(|(_, flag)| Some(*flag) == self.flag) {
            write!(f, "{}", char::from(*letter))?;
        }
        for (before, amount) in [("", self.width), (".", self.precision)] {
            match amount {
                Some(Amount::Fixed(amount)) => write!(f, "{before}{amount}")?,
                Some(Amount::Argument) => write!(f, "{before}*")?,
                None => {}
            }
        }
        let letter =
            LETTERS.iter().find(|(_, kind)| *kind == self.kind).map_or(b'?', |&(letter, _)| letter);
        write!(f, "{}", char::from(letter))
    }
}

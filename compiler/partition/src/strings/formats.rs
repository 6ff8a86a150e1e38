//! Spells out, as concatenation and without branches, each `sprintf` that the kernel has to do.

use rtap_ir::BinaryOp::{Add, And, Eq, Lt, Mul, Shr, Sub, Xor};
use rtap_ir::builder::{Builder, STRING, intern, rewrite};
use rtap_ir::format::{Amount, Conversion, Flag, Kind, MAX_AMOUNT, Piece, escape};
use rtap_ir::{Function, Intrinsic, Module, Op, Table, Text, Value};

pub fn expand_formats(function: &mut Function, module: &mut Module) {
    rewrite(function, |builder, inst| {
        let Op::Format(format) = &inst.op else { return Some(inst) };
        let mut expansion =
            Expansion { builder, module, parts: Vec::new(), characters: Vec::new() };
        let mut args = inst.args.iter().copied();
        for piece in &format.pieces {
            match piece {
                Piece::Literal(literal) => {
                    let part = expansion.builder.text(expansion.module.limits.cut(literal));
                    expansion.parts.push(part);
                    if literal.contains(&0) {
                        break;
                    }
                }
                Piece::Conversion(conversion) => {
                    expansion.convert(
                        conversion,
                        &args.by_ref().take(conversion.arity()).collect::<Vec<_>>(),
                    );
                }
            }
        }
        expansion.finish(&inst.results);
        None
    });
}

struct Expansion<'a, 'f> {
    builder: &'a mut Builder<'f>,
    module: &'a mut Module,
    parts: Vec<Value>,
    /// The parts that come from `%c`, and so end the string if they are NUL.
    characters: Vec<usize>,
}

/// A width or precision, and the most that it can be.
#[derive(Clone, Copy)]
struct Count {
    value: Value,
    most: u32,
}

impl Expansion<'_, '_> {
    fn convert(&mut self, conversion: &Conversion, args: &[Value]) {
        let value = args[args.len() - 1];
        let width = conversion.width.map(|amount| self.count(amount, args[0]));
        let precision = conversion
            .precision
            .map(|amount| self.count(amount, args[args.len().saturating_sub(2)]));
        let (parts, length) = match (conversion.radix(), conversion.kind, precision) {
            (Some(radix), ..) => self.number(conversion, radix, value, width, precision),
            (_, Kind::Character, _) if conversion.flag == Some(Flag::Alternate) => {
                let escaped = self.escaped(value);
                (vec![escaped], self.length(escaped))
            }
            (_, Kind::Character, _) => {
                (vec![self.builder.ask(Intrinsic::Character, &[value])], self.builder.long(1))
            }
            (_, _, Some(precision)) => {
                let cut = self.start_of(value, precision.value);
                (vec![cut], self.length(cut))
            }
            _ => (vec![value], self.length(value)),
        };
        let padding = width.map(|width| {
            let missing = self.builder.binary(Sub, width.value, length);
            self.repeat(b' ', Count { value: missing, ..width })
        });
        let left = conversion.flag == Some(Flag::Left);
        self.parts.extend(padding.filter(|_| !left));
        if conversion.kind == Kind::Character && conversion.flag != Some(Flag::Alternate) {
            self.characters.push(self.parts.len());
        }
        self.parts.extend(parts);
        self.parts.extend(padding.filter(|_| left));
    }

    /// A number's sign or prefix, zeros and digits, and their length before any cut.
    fn number(
        &mut self,
        conversion: &Conversion,
        radix: u64,
        value: Value,
        width: Option<Count>,
        precision: Option<Count>,
    ) -> (Vec<Value>, Value) {
        let (prefix, magnitude) = if conversion.kind == Kind::Signed {
            let sign = self.builder.immediate(Shr, value, 63);
            let flipped = self.builder.binary(Xor, value, sign);
            // The `-` is at index 0, and what stands before other numbers at index 1.
            let (signs, one) =
                (self.builder.text([b"-", conversion.prefix()].concat()), self.builder.long(1));
            let index = self.builder.binary(Add, sign, one);
            (
                self.builder.ask(Intrinsic::Substring, &[signs, index, one]),
                self.builder.binary(Sub, flipped, sign),
            )
        } else {
            (self.builder.text(conversion.prefix()), value)
        };
        let (radix, upper) = (
            self.builder.long(radix as i64),
            self.builder.long((conversion.kind == Kind::UpperHex).into()),
        );
        let digits = self.builder.ask(Intrinsic::Digits, &[magnitude, radix, upper]);
        let (prefix_length, digit_count) = (self.length(prefix), self.length(digits));
        let filled = width.filter(|_| conversion.flag == Some(Flag::Zeros)).map(|width| Count {
            value: self.builder.binary(Sub, width.value, prefix_length),
            ..width
        });
        let mut body = Count { value: digit_count, most: 0 };
        for least in precision.into_iter().chain(filled) {
            body = Count {
                value: self.larger(body.value, least.value),
                most: body.most.max(least.most),
            };
        }
        let missing = self.builder.binary(Sub, body.value, digit_count);
        let zeros = self.repeat(b'0', Count { value: missing, ..body });
        (vec![prefix, zeros, digits], self.builder.binary(Add, prefix_length, body.value))
    }

    fn escaped(&mut self, character: Value) -> Value {
        let row = |byte| {
            let mut text = Vec::new();
            escape(byte, &mut text);
            Text::from(text)
        };
        let table =
            intern(&mut self.module.tables, Table::Strings((0..=u8::MAX).map(row).collect()));
        let byte = self.builder.immediate(And, character, 0xff);
        self.builder.value(Op::Table(table), &[byte], STRING)
    }

    fn count(&mut self, amount: Amount, argument: Value) -> Count {
        match amount {
            Amount::Fixed(most) => Count { value: self.builder.long(most.into()), most },
            Amount::Argument => {
                let (zero, most) = (self.builder.long(0), self.builder.long(MAX_AMOUNT.into()));
                let positive = self.larger(argument, zero);
                let excessive = self.builder.binary(Lt, most, positive);
                Count { value: self.builder.select(excessive, most, positive), most: MAX_AMOUNT }
            }
        }
    }

    fn larger(&mut self, a: Value, b: Value) -> Value {
        let less = self.builder.binary(Lt, a, b);
        self.builder.select(less, b, a)
    }

    fn length(&mut self, text: Value) -> Value {
        self.builder.ask(Intrinsic::Length, &[text])
    }

    fn start_of(&mut self, text: Value, length: Value) -> Value {
        let zero = self.builder.long(0);
        self.builder.ask(Intrinsic::Substring, &[text, zero, length])
    }

    fn repeat(&mut self, byte: u8, count: Count) -> Value {
        let run =
            self.builder.text(vec![byte; count.most.min(self.module.limits.max_string) as usize]);
        if count.most == 0 { run } else { self.start_of(run, count.value) }
    }

    fn finish(mut self, results: &[Value]) {
        let parts = std::mem::take(&mut self.parts);
        if self.characters.is_empty() {
            return self.builder.define(Op::Concat, &parts, results);
        }
        // From the last part back: a NUL character drops all that follows it.
        let mut kept = self.builder.long(0);
        for (index, &part) in parts.iter().enumerate().rev() {
            let length = self.length(part);
            kept = self.builder.binary(Add, kept, length);
            if self.characters.contains(&index) {
                let present = self.builder.immediate(Eq, length, 1);
                kept = self.builder.binary(Mul, kept, present);
            }
        }
        let (whole, zero) = (self.builder.value(Op::Concat, &parts, STRING), self.builder.long(0));
        self.builder.define(Op::Intrinsic(Intrinsic::Substring), &[whole, zero, kept], results);
    }
}

//! Samples and extractors, on the row of words that [`Statistics`] lays out.

use rtap_asm::{Alu, Cond, Size};
use rtap_diagnostic::Diagnostic;
use rtap_ir::{BinaryOp, Extractor, Field, GlobalId, Histogram, Statistics, Value};

use super::arithmetic::{apply, magnitude, with_sign};
use super::elements::Payload;
use super::{RoutineKey, Selector, count};
use crate::code::{Address, Code, Operand, args};

/// Each try to raise an extreme fails only if another CPU has raised it meanwhile.
const RAISE_TRIES: usize = 12;
/// A de Bruijn number: times each of the 65 values `2^n - 1`, it gives different top seven bits.
const BIT_LENGTH_HASH: u64 = 0x03f7_9d71_b4cb_0a89;

fn offset(statistics: &Statistics, field: Field) -> Option<u32> {
    statistics.word(field).map(|word| 8 * word as u32)
}

impl Selector<'_> {
    pub(super) fn sample(&mut self, id: GlobalId, row: Payload, value: Value) {
        let Some(statistics) = self.module[id].statistics() else { return };
        let value = self.long(value);
        if let Some(sum) = offset(statistics, Field::Sum) {
            self.add(row + sum, value);
        }
        for field in [Field::Min, Field::Max] {
            if let Some(extreme) = offset(statistics, field) {
                let masked = self.code.alu(Alu::Xor, value, field.mask());
                self.raise(id, row + extreme, masked);
            }
        }
        if let Some(squares) = offset(statistics, Field::SquaresLow) {
            let (low, high) = square(&mut self.code, value);
            let held = self.add(row + squares, low);
            let sum = self.code.alu(Alu::Add, held, low);
            let carry = apply(&mut self.code, BinaryOp::UnsignedLt, sum, low);
            let high = self.code.alu(Alu::Add, high, carry);
            self.add(row + squares + 8, high);
        }
        for (nth, &histogram) in (0..).zip(&statistics.histograms) {
            let bucket = self.bucket(histogram, value);
            let bucket = self.code.alu(Alu::Lsh, bucket, 3);
            let first = row + offset(statistics, Field::Bucket(nth)).unwrap_or(0);
            let address = self.code.index(first.address, bucket);
            self.add(Payload { address, ..row }, 1.into());
        }
        self.add(row, 1.into());
    }

    /// Makes a word at least `value`, unsigned.
    fn raise(
        &mut self,
        id: GlobalId,
        Payload { address: word, exclusive }: Payload,
        value: Operand,
    ) {
        let (held, enough) = (self.code.load(word), self.code.label());
        self.code.branch(Cond::Ge, held, value, enough);
        if exclusive {
            self.code.store(word, value);
        } else {
            let routine = self.routine(RoutineKey::Raise, "raise", |_| {
                let (mut code, [word, value, dropped]) = Code::new();
                let (mut held, done) = (code.load(word.at(0)), code.label());
                for _ in 0..RAISE_TRIES {
                    code.branch(Cond::Ge, held, value, done);
                    let found = code.compare_exchange(word.at(0), held.into(), value.into());
                    code.branch(Cond::Eq, found, held, done);
                    held = found;
                }
                code.branch(Cond::Ge, held, value, done);
                count(&mut code, dropped.at(0));
                code.bind(done);
                code.ret(0);
                code
            });
            self.code.call_routine(routine, args![word, value, self.dropped(id)]);
        }
        self.code.bind(enough);
    }

    fn bucket(&mut self, histogram: Histogram, value: Operand) -> Operand {
        if let Operand::Imm(value) = value {
            return (histogram.bucket_of(value) as i64).into();
        }
        match histogram {
            Histogram::Log => {
                let (size, sign) = magnitude(&mut self.code, value);
                let (length, code) = (self.bit_length(size), &mut self.code);
                let signed = with_sign(code, length, sign);
                let bucket = code.alu(Alu::Add, signed, 64);
                code.alu(Alu::And, bucket, 127)
            }
            Histogram::Fine => {
                let (size, sign) = magnitude(&mut self.code, value);
                let at_least = self.code.alu(Alu::Or, size, 32);
                let (length, code) = (self.bit_length(at_least), &mut self.code);
                let shift = code.alu(Alu::Sub, length, 6);
                let shift = code.alu(Alu::And, shift, 63);
                let (coarse, fine) =
                    (code.alu(Alu::Lsh, shift, 5), code.alu(Alu::Rsh, size, shift));
                let nth = code.alu(Alu::Add, coarse, fine);
                let signed = with_sign(code, nth, sign);
                let bucket = code.alu(Alu::Add, signed, Histogram::FINE_MIDDLE as i64);
                code.clamp(bucket, histogram.buckets() as u32 - 1)
            }
            Histogram::Linear { start, step, steps } => {
                let code = &mut self.code;
                let (bucket, below) = (code.copy_of(0), code.label());
                code.branch(Cond::Slt, value, start, below);
                let distance = code.alu(Alu::Sub, value, start);
                let nth = code.alu(Alu::Div, distance, step);
                let nth = code.clamp(nth, steps);
                let nth = code.alu(Alu::Add, nth, 1);
                code.set(bucket, nth);
                code.bind(below);
                bucket.into()
            }
        }
    }

    fn bit_length(&mut self, mut ones: Operand) -> Operand {
        let code = &mut self.code;
        for shift in [1, 2, 4, 8, 16, 32] {
            let lower = code.alu(Alu::Rsh, ones, shift);
            ones = code.alu(Alu::Or, ones, lower);
        }
        let mut lengths = vec![0; 128];
        for length in 1..=64 {
            let ones = u64::MAX >> (64 - length);
            lengths[(ones.wrapping_mul(BIT_LENGTH_HASH) >> 57) as usize] = length;
        }
        let hash = code.alu(Alu::Mul, ones, BIT_LENGTH_HASH as i64);
        let hash = code.alu(Alu::Rsh, hash, 57);
        let entry = code.index(self.maps.constant(lengths), hash);
        code.load_sized(Size::U8, entry).into()
    }

    /// The offset of a field, and the buckets that it has.
    fn field(&self, id: GlobalId, field: Field) -> Result<(u32, u32), Diagnostic> {
        let found = self.module[id].statistics().and_then(|statistics| {
            let start = offset(statistics, field)?;
            let Field::Bucket(nth) = field else { return Some((start, 1)) };
            Some((start, statistics.histograms[usize::from(nth)].buckets() as u32))
        });
        found.ok_or_else(|| self.fault(&format!("{field:?} is not stored")))
    }

    pub(super) fn extract(
        &mut self,
        id: GlobalId,
        keys: &[Value],
        field: Field,
        bucket: Option<Value>,
        result: Value,
    ) -> Result<(), Diagnostic> {
        let (start, buckets) = self.field(id, field)?;
        let number = self.number_in(id, keys, |this, row| {
            let mut word = row + start;
            if let Some(bucket) = bucket {
                let (bucket, stop) = (this.long(bucket), this.stop());
                let bucket = this.code.limit(bucket, buckets - 1, stop);
                let offset = this.code.alu(Alu::Lsh, bucket, 3);
                word = this.code.index(word, offset);
            }
            let masked = this.code.load(word);
            this.code.alu(Alu::Xor, masked, field.mask())
        });
        self.define(result, number);
        Ok(())
    }

    pub(super) fn buckets(
        &mut self,
        id: GlobalId,
        keys: &[Value],
        nth: u8,
        result: Value,
    ) -> Result<(), Diagnostic> {
        let (start, buckets) = self.field(id, Field::Bucket(nth))?;
        let bytes = (8 * buckets).min(self.bound(result));
        let to = self.room(result, self.type_of(result).stored_size(), true);
        self.buffer_in(id, keys, result, |this, row| {
            this.code.store(to, bytes);
            this.code.copy(to + 8, row + start, bytes);
        });
        Ok(())
    }
}

/// The value of an extractor other than the variance, to sort by.
pub fn extractor(
    code: &mut Code,
    statistics: &Statistics,
    row: Address,
    extractor: Extractor,
) -> Operand {
    let mut read = |field: Field| match offset(statistics, field) {
        Some(offset) => {
            let masked = code.load(row + offset);
            code.alu(Alu::Xor, masked, field.mask())
        }
        None => 0.into(),
    };
    match extractor {
        Extractor::Count => read(Field::Count),
        Extractor::Variance => unreachable!("a kernel handler that sorts by it is refused"),
        Extractor::Sum => read(Field::Sum),
        Extractor::Min => read(Field::Min),
        Extractor::Max => read(Field::Max),
        Extractor::Avg => {
            let (sum, count) = (read(Field::Sum), read(Field::Count));
            apply(code, BinaryOp::Div, sum, count)
        }
    }
}

/// The low and the high word of `value` squared.
fn square(code: &mut Code, value: Operand) -> (Operand, Operand) {
    let (value, _) = magnitude(code, value);
    let (low, high) = (code.alu(Alu::And, value, u32::MAX), code.alu(Alu::Rsh, value, 32));
    // With `high` at most 2^31, `low * high + (low * low >> 33)` cannot overflow.
    let lowest = code.alu(Alu::Mul, low, low);
    let (carried, middle) = (code.alu(Alu::Rsh, lowest, 33), code.alu(Alu::Mul, low, high));
    let middle = code.alu(Alu::Add, middle, carried);
    let (carried, highest) = (code.alu(Alu::Rsh, middle, 31), code.alu(Alu::Mul, high, high));
    (code.alu(Alu::Mul, value, value), code.alu(Alu::Add, highest, carried))
}

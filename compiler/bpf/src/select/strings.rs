//! Operations on strings. None has a loop: `probe_read_kernel_str` copies and measures, and
//! padding with zeros lets whole words be compared.

use rtap_asm::{Alu, Cond, Helper, Size};
use rtap_ir::{BinaryOp, Op, Value};

use super::arithmetic::apply;
use super::{RoutineKey, Selector};
use crate::code::{Address, Code, Operand, Unary, args};

/// The most words that a test for equality compares in line.
const INLINE_WORDS: u32 = 4;
/// The digits of the longest number, in octal.
const MAX_DIGITS: u32 = 22;

impl Selector<'_> {
    /// Copies a C string into `size` bytes, at most `bound + 1`, and gives its length there.
    pub(super) fn copy_string(
        &mut self,
        to: Address,
        size: Operand,
        from: Address,
        bound: u32,
    ) -> Operand {
        let with_nul = self.code.call(Helper::ProbeReadKernelStr, args![to, size, from]);
        let (length, stop) = (self.code.alu(Alu::Sub, with_nul, 1), self.stop());
        self.code.limit(length, bound, stop)
    }

    pub(super) fn length(&mut self, buffer: Value) -> Operand {
        if let Some(text) = self.literal(buffer) {
            return (text.len() as i64).into();
        }
        let address = self.address(buffer);
        if !self.is_string(buffer) {
            return self.code.load(address).into();
        }
        let size = self.bound(buffer) + 1;
        let with_nul = self.code.query(Helper::ProbeReadKernelStr, args![address, size, address]);
        self.code.alu(Alu::Sub, with_nul, 1)
    }

    /// The byte or word at an index; 0 outside the buffer.
    pub(super) fn item(&mut self, buffer: Value, index: Value, size: Size) -> Operand {
        let width = if size == Size::U8 { 1 } else { 8 };
        let Some(last) = (self.bound(buffer) / width).checked_sub(1) else { return 0.into() };
        let (item, [outside, end]) = (self.code.var(), self.code.labels());
        let (mut start, index) = (self.address(buffer), self.long(index));
        let mut offset = self.code.limit(index, last, outside);
        if width > 1 {
            offset = self.code.alu(Alu::Mul, offset, width);
        }
        if !self.is_string(buffer) {
            let length = self.code.load(start);
            self.code.branch(Cond::Le, length, offset, outside);
            start = start + 8;
        }
        let address = self.code.index(start, offset);
        let found = self.code.load_sized(size, address);
        self.code.set(item, found);
        self.code.jump(end);
        self.code.bind(outside);
        self.code.set(item, 0);
        self.code.bind(end);
        item.into()
    }

    pub(super) fn character(&mut self, byte: Value, result: Value) {
        let (to, byte) = (self.blank_string(result, false), self.long(byte));
        let byte = self.code.alu(Alu::And, byte, if self.bound(result) > 0 { 0xff } else { 0 });
        self.code.store(to, byte);
    }

    pub(super) fn substring(&mut self, text: Value, start: Value, length: Value, result: Value) {
        let (to, empty) = (self.blank_string(result, false), self.code.label());
        let (start, length) = (self.long(start), self.long(length));
        self.code.branch(Cond::Sle, length, 0, empty);
        // Past its end the text is all NULs.
        let start = self.code.limit(start, self.bound(text), empty);
        let text = self.address(text);
        let from = self.code.index(text, start);
        let length = self.code.clamp(length, self.bound(result));
        let size = self.code.alu(Alu::Add, length, 1);
        self.code.call(Helper::ProbeReadKernelStr, args![to, size, from]);
        self.code.bind(empty);
    }

    pub(super) fn concat(&mut self, parts: &[Value], result: Value) {
        let bound = self.bound(result);
        let may_be_cut = parts.iter().map(|&part| self.bound(part)).sum::<u32>() > bound;
        let start = self.blank_string(result, may_be_cut);
        let (mut length, mut longest) = (Operand::Imm(0), 0);
        for &part in parts {
            let (from, part_bound) = (self.address(part), self.bound(part));
            let to = self.code.index(start, length);
            longest += part_bound;
            if longest <= bound {
                let copied = self.copy_string(to, (part_bound + 1).into(), from, part_bound);
                let copied = if self.literal(part).is_some() { part_bound.into() } else { copied };
                length = self.code.alu(Alu::Add, length, copied);
            } else {
                self.allow_slack(bound + 1);
                let (size, stop) = (self.code.alu(Alu::Sub, bound + 1, length), self.stop());
                let size = self.code.limit(size, bound + 1, stop);
                let copied = self.copy_string(to, size, from, bound);
                let sum = self.code.alu(Alu::Add, length, copied);
                length = self.code.limit(sum, bound, stop);
            }
        }
    }

    pub(super) fn kernel_name(&mut self, address: Value, after_call: bool, results: &[Value]) {
        let format = self.maps.constant(if after_call { b"%pB\0" } else { b"%pS\0" }.to_vec());
        let (to, argument) = (self.blank_string(results[0], false), self.temporary_on_stack(8));
        let address = self.long(address);
        self.code.store(argument, address);
        let size = self.bound(results[0]) + 1;
        let length = self.code.call(Helper::Snprintf, args![to, size, format, argument, 8]);
        let ok = apply(&mut self.code, BinaryOp::Gt, length.into(), 0.into());
        self.define(results[1], ok);
    }

    pub(super) fn compare(&mut self, a: Value, b: Value, result: Value) -> Operand {
        // The shorter has a NUL in its last word, so that no later word can decide.
        let words = self.type_of(a).stored_size().min(self.type_of(b).stored_size()) / 8;
        if words <= INLINE_WORDS && self.only_tested_for_zero(result) {
            let mut differences = None;
            for nth in 0..words {
                let (a, b) = (self.word(a, nth), self.word(b, nth));
                let difference = self.code.alu(Alu::Xor, a, b);
                differences = Some(match differences {
                    Some(earlier) => self.code.alu(Alu::Or, earlier, difference),
                    None => difference,
                });
            }
            return differences.unwrap_or(0.into());
        }
        let routine = self.routine(RoutineKey::Compare { words }, "compare", |_| comparison(words));
        let args = args![self.address(a), self.address(b)];
        self.code.call_routine(routine, args).into()
    }

    fn word(&mut self, string: Value, nth: u32) -> Operand {
        match self.literal(string) {
            Some(text) => {
                let byte = |index| text.get(8 * nth as usize + index).copied().unwrap_or(0);
                i64::from_le_bytes(std::array::from_fn(byte)).into()
            }
            None => {
                let address = self.address(string);
                self.code.load(address + 8 * nth).into()
            }
        }
    }

    fn only_tested_for_zero(&self, value: Value) -> bool {
        let block = &self.function[self.block];
        let tests = block.insts.iter().filter(|inst| {
            matches!(inst.op, Op::Binary(BinaryOp::Eq | BinaryOp::Ne))
                && inst.args[0] == value
                && self.constant(inst.args[1]) == Some(0)
        });
        let branches = usize::from(block.terminator.operands() == [value]);
        tests.count() + branches == self.flow.uses[value] as usize
    }

    pub(super) fn digits(&mut self, value: Value, radix: i64, upper: bool, result: Value) {
        let routine =
            self.routine(RoutineKey::Digits { radix, upper }, "digits", |_| digits(radix, upper));
        let to = self.blank_string(result, false);
        let args = args![to, self.bound(result) + 1, self.long(value)];
        self.code.call_routine(routine, args);
    }
}

/// `(a, b) -> -1, 0 or 1`
fn comparison(words: u32) -> Code {
    let (mut code, [a, b]) = Code::new();
    let (ours, theirs, differ) = (code.var(), code.var(), code.label());
    for nth in 0..words {
        code.load_into(ours, a.at(8 * nth));
        code.load_into(theirs, b.at(8 * nth));
        if nth + 1 < words {
            code.branch(Cond::Ne, ours, theirs, differ);
        }
        if nth % 8 == 3 {
            code.branch(Cond::Eq, ours, 0, differ);
        }
    }
    code.bind(differ);
    let (ours, theirs) = (code.unary(Unary::SwapBytes, ours), code.unary(Unary::SwapBytes, theirs));
    let above = apply(&mut code, BinaryOp::UnsignedLt, theirs, ours);
    let below = apply(&mut code, BinaryOp::UnsignedLt, ours, theirs);
    let order = code.alu(Alu::Sub, above, below);
    code.ret(order);
    code
}

/// `(destination, size, value)`
fn digits(radix: i64, upper: bool) -> Code {
    let (mut code, [to, size, value]) = Code::new();
    let (text, first, done) = (code.local(24), code.var(), code.label());
    code.clear(text, 24);
    let mut rest = Operand::from(value);
    let most = u64::MAX.ilog(radix.max(8) as u64) + 1;
    for place in (MAX_DIGITS - most..MAX_DIGITS).rev() {
        let mut digit = code.alu(Alu::Mod, rest, radix);
        if radix > 10 {
            let carried = code.alu(Alu::Add, digit, 6);
            let is_letter = code.alu(Alu::Rsh, carried, 4);
            let gap = code.alu(
                Alu::Mul,
                is_letter,
                u32::from(if upper { b'A' } else { b'a' } - b'9' - 1),
            );
            digit = code.alu(Alu::Add, digit, gap);
        }
        let character = code.alu(Alu::Add, digit, u32::from(b'0'));
        code.store_sized(Size::U8, text + place, character);
        code.set(first, text + place);
        rest = code.alu(Alu::Div, rest, radix);
        code.branch(Cond::Eq, rest, 0, done);
    }
    code.bind(done);
    code.call(Helper::ProbeReadKernelStr, args![to, size, first]);
    code.ret(0);
    code
}

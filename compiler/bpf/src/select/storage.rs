//! Where values are kept: in variables, on the stack, in scratch or among the constants.
//!
//! A buffer always lies as it would in a map: a string ends in a NUL, and other buffers start with
//! their length. So a buffer is only a place, and no register is tied up with it.

use rtap_asm::Alu;
use rtap_ir::abi::TermLayout;
use rtap_ir::{Op, Text, Type, Value};

use super::Selector;
use crate::code::{Address, Base, Operand};
use crate::flow::Position;

/// The largest buffer that goes on the stack.
pub const MAX_ON_STACK: u32 = 160;
/// The longest literal that is written from immediates.
const INLINE_LITERAL: usize = 32;

/// Hands out memory that is reused once its last position has passed.
#[derive(Default)]
pub struct Arena {
    /// `(start, end, last position)`, by start.
    taken: Vec<(u32, u32, Position)>,
    pub size: u32,
}

impl Arena {
    /// The offset of `bytes` bytes that end by `limit`.
    pub fn take(&mut self, bytes: u32, now: Position, until: Position, limit: u32) -> Option<u32> {
        self.taken.retain(|&(.., last)| last >= now);
        let (mut start, mut index) = (0, 0);
        while let Some(&(_, end, _)) = self.taken.get(index).filter(|next| next.0 < start + bytes) {
            (start, index) = (end, index + 1);
        }
        (start + bytes <= limit).then(|| {
            self.taken.insert(index, (start, start + bytes, until));
            self.size = self.size.max(start + bytes);
            start
        })
    }
}

#[derive(Clone, Copy, Debug)]
pub enum Storage {
    Operand(Operand),
    Stack(Address),
    Scratch(u32),
}

impl Selector<'_> {
    pub(super) fn literal(&self, value: Value) -> Option<Text> {
        let Op::Text(text) = &self.definition(value)?.op else { return None };
        let bound = self.function.type_of(value).bound()? as usize;
        Some(if text.len() > bound { text[..bound].into() } else { text.clone() })
    }

    pub(super) fn constant(&self, value: Value) -> Option<i64> {
        match self.definition(value)?.op {
            Op::Const(constant) => Some(constant),
            _ => None,
        }
    }

    /// A value's type, with a literal's bound made exact.
    pub(super) fn type_of(&self, value: Value) -> Type {
        let length = self.literal(value).map(|text| text.len() as u32);
        match (self.function.type_of(value), length) {
            (Type::String(_), Some(length)) => Type::String(length),
            (Type::Bytes(_), Some(length)) => Type::Bytes(length),
            (Type::Term(_), Some(length)) => Type::Term(length),
            (ty, _) => ty,
        }
    }

    pub(super) fn bound(&self, value: Value) -> u32 {
        self.type_of(value).bound().unwrap_or(0)
    }

    pub(super) fn is_string(&self, value: Value) -> bool {
        matches!(self.function.type_of(value), Type::String(_))
    }

    pub(super) fn long(&mut self, value: Value) -> Operand {
        match (self.constant(value), self.storage[value]) {
            (Some(constant), _) => constant.into(),
            (None, Some(Storage::Operand(operand))) => operand,
            (None, _) => {
                let home = self.address(value);
                self.code.load(home).into()
            }
        }
    }

    pub(super) fn define(&mut self, value: Value, operand: impl Into<Operand>) {
        if self.plan.in_scratch[value] {
            let home = self.address(value);
            self.code.store(home, operand);
        } else {
            self.storage[value] = Some(Storage::Operand(operand.into()));
        }
    }

    /// The address of a buffer, or of a number in scratch. The first call makes room for it.
    pub(super) fn address(&mut self, value: Value) -> Address {
        let ty = self.type_of(value);
        match self.literal(value) {
            Some(text) => self.maps.constant(stored_form(&text, ty)),
            None => self.room(value, ty.stored_size(), false),
        }
    }

    /// The same, with a size of its own, and in scratch if `in_map`.
    pub(super) fn room(&mut self, value: Value, bytes: u32, in_map: bool) -> Address {
        let place = self.storage[value].unwrap_or_else(|| {
            self.allocate(bytes, self.flow.ends[value], in_map || self.plan.in_scratch[value])
        });
        self.storage[value] = Some(place);
        self.locate(place)
    }

    /// Memory for the current instruction.
    pub(super) fn temporary(&mut self, bytes: u32) -> Address {
        let place = self.allocate(bytes, self.position, false);
        self.locate(place)
    }

    pub(super) fn temporary_in_scratch(&mut self, bytes: u32) -> Address {
        let place = self.allocate(bytes, self.position, true);
        self.locate(place)
    }

    /// A word or two that must be on the stack, whatever the budget.
    pub(super) fn temporary_on_stack(&mut self, bytes: u32) -> Address {
        self.take_stack(bytes, self.position, u32::MAX).expect("the limit is out of reach")
    }

    /// Lets the verifier believe that code may touch `bytes` bytes past the end of any scratch
    /// buffer. It adds the largest offset to the largest size, though they never occur together.
    pub(super) fn allow_slack(&mut self, bytes: u32) {
        self.slack = self.slack.max(bytes);
    }

    pub(super) fn allocate(&mut self, bytes: u32, until: Position, in_map: bool) -> Storage {
        let bytes = bytes.next_multiple_of(8);
        if !in_map
            && bytes <= MAX_ON_STACK
            && let Some(address) = self.take_stack(bytes, until, self.budget.bytes)
        {
            return Storage::Stack(address);
        }
        let offset = self.scratch_arena.take(bytes, self.position, until, u32::MAX);
        Storage::Scratch(offset.expect("the limit is out of reach"))
    }

    fn take_stack(&mut self, bytes: u32, until: Position, limit: u32) -> Option<Address> {
        let end = self.frame.stack.take(bytes, self.position, until, limit)? + bytes;
        self.code.frame_size = self.frame.stack.size;
        Some(Address { base: Base::Frame, offset: -(end as i32) })
    }

    pub(super) fn locate(&mut self, place: Storage) -> Address {
        match place {
            Storage::Stack(address) => address,
            Storage::Scratch(offset) => self.scratch() + offset,
            Storage::Operand(_) => unreachable!("a number in a variable has no address"),
        }
    }

    /// Makes room for a string that a helper is about to write, and clears it if need be. The
    /// verifier lets a helper write a varying number of bytes only to stack that is initialised.
    pub(super) fn blank_string(&mut self, value: Value, in_map: bool) -> Address {
        let size = self.type_of(value).stored_size();
        let address = self.room(value, size, in_map);
        if address.on_stack() || self.plan.padded[value] {
            self.code.clear(address, size);
        } else {
            self.code.store(address, 0);
        }
        address
    }

    /// The length of a buffer that is not a string, known to the verifier to be at most `bound`.
    pub(super) fn stored_length(&mut self, buffer: Address, bound: u32) -> Operand {
        let (length, stop) = (self.code.load(buffer), self.stop());
        self.code.limit(length, bound, stop)
    }

    /// Writes `value` as a `ty` lies in a map. Only a `key` has zeros after a term's last byte.
    pub(super) fn write(&mut self, to: Address, ty: Type, value: Value, key: bool) {
        if ty == Type::Long {
            let value = self.long(value);
            return self.code.store(to, value);
        }
        let own = self.type_of(value);
        match self.literal(value) {
            Some(text) if text.len() <= INLINE_LITERAL => {
                let bytes = stored_form(&text, own);
                for (offset, word) in (0..).step_by(8).zip(bytes.as_chunks().0) {
                    self.code.store(to + offset, i64::from_le_bytes(*word));
                }
                if key || to.on_stack() || self.is_string(value) {
                    self.code.clear(to + own.stored_size(), ty.stored_size() - own.stored_size());
                }
            }
            _ if let Some(size) =
                self.exact_size(value).filter(|&size| size <= ty.stored_size()) =>
            {
                let from = self.address(value);
                self.code.copy(to, from, size);
                if key || to.on_stack() {
                    self.code.clear(to + size, ty.stored_size() - size);
                }
            }
            _ => {
                let from = self.address(value);
                self.transfer(to, ty, from, own, key);
            }
        }
    }

    /// The stored size of a term that holds only numbers, which is known, and is whole words.
    fn exact_size(&self, value: Value) -> Option<u32> {
        let inst = self.definition(value).filter(|inst| matches!(inst.op, Op::Pack(_)))?;
        let layout = TermLayout::of(inst.args.iter().map(|&arg| self.type_of(arg)));
        (layout.buffers == 0).then(|| 8 + layout.fixed_size())
    }

    /// Like `write`, from a buffer of type `own` at an address.
    pub(super) fn transfer(&mut self, to: Address, ty: Type, from: Address, own: Type, key: bool) {
        let size = ty.stored_size();
        if let Type::String(_) = ty {
            let common = own.stored_size().min(size);
            self.code.copy(to, from, common);
            return self.code.clear(to + common, size - common);
        }
        if key || to.on_stack() {
            self.code.clear(to, size);
        }
        let length = self.stored_length(from, own.bound().min(ty.bound()).unwrap_or(0));
        let with_prefix = self.code.alu(Alu::Add, length, 8);
        self.code.copy_bytes(to, from, with_prefix);
    }

    /// The address of `value` as a `ty` lies in a map: its own, or else that of a copy.
    pub(super) fn in_stored_form(&mut self, value: Value, ty: Type) -> Address {
        let string_size = self.is_string(value).then(|| self.type_of(value).stored_size());
        if string_size.or_else(|| self.exact_size(value)) == Some(ty.stored_size()) {
            return self.address(value);
        }
        let copy = self.temporary(ty.stored_size());
        self.write(copy, ty, value, true);
        copy
    }

    /// Defines `value` from memory that holds a `ty` in its stored form.
    pub(super) fn read(&mut self, value: Value, from: Address, ty: Type) {
        if ty == Type::Long {
            let number = self.code.load(from);
            return self.define(value, number);
        }
        let to = self.address(value);
        self.transfer(to, self.type_of(value), from, ty, false);
    }
}

fn stored_form(text: &[u8], ty: Type) -> Vec<u8> {
    let mut bytes = Vec::new();
    if !matches!(ty, Type::String(_)) {
        bytes.extend((text.len() as u64).to_le_bytes());
    }
    bytes.extend(text);
    bytes.resize(ty.stored_size() as usize, 0);
    bytes
}

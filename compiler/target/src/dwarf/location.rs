//! Where a variable is at one instruction. A location expression is run on symbols in place of
//! values, which gives the arithmetic that a handler must do.

use std::ops::Range;
use std::sync::Arc;

use gimli::{Expression, Operation, RawLocListEntry as Raw, Reader, constants as dw};
use rtap_ir::{Architecture, BinaryOp, Register};

use super::{Attribute, Dwarf, Parsed, Position, UnitEntry, Variable};
use rtap_images::bytes::Bytes;

/// `DW_OP_dup` lets a short expression stand for a huge term.
const MOST_TERM_SIZE: usize = 200;

/// A number that can be computed at an instruction.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Formula {
    Const(i64),
    /// An address as the image is linked.
    Address(u64),
    /// The address of what lies at an offset among the image's thread-local variables.
    ThreadLocal(Box<Formula>),
    Register(Register),
    /// So many bytes of memory.
    Read(u8, Box<Formula>),
    Binary(BinaryOp, Box<Formula>, Box<Formula>),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Location {
    Memory(Formula),
    Value(Formula),
    /// From the lowest bits up.
    Pieces(Vec<LocationPiece>),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct LocationPiece {
    pub bits: u64,
    pub location: Result<Location, Unavailable>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Unavailable {
    #[error("is optimised out")]
    OptimisedOut,
    #[error("is in a floating-point or vector register, which eBPF cannot read")]
    VectorRegister,
    #[error("is thread-local, and its file does not say where a thread keeps it")]
    ThreadLocal,
    #[error("has been dropped by the optimiser, as no caller uses it,")]
    Dropped,
    #[error("has a location that rtap cannot compute")]
    TooComplex,
    #[error("has corrupt debuginfo")]
    Corrupt,
}

impl From<gimli::Error> for Unavailable {
    fn from(_: gimli::Error) -> Unavailable {
        Unavailable::Corrupt
    }
}

type Located<T> = Result<T, Unavailable>;

impl Formula {
    fn binary(self, op: BinaryOp, right: Formula) -> Formula {
        Formula::Binary(op, Box::new(self), Box::new(right))
    }

    fn with(self, op: BinaryOp, constant: i64) -> Formula {
        self.binary(op, Formula::Const(constant))
    }

    fn size(&self) -> usize {
        match self {
            Formula::Read(_, inner) | Formula::ThreadLocal(inner) => 1 + inner.size(),
            Formula::Binary(_, left, right) => 1 + left.size() + right.size(),
            _ => 1,
        }
    }
}

/// An entry of a location list. Each end is an address and a view.
struct LocationRange {
    range: Range<(u64, u32)>,
    expression: Expression<Bytes>,
}

impl Dwarf {
    /// Where a variable is. Only one with a fixed address needs no position.
    pub fn locate(&self, variable: &Variable, position: Option<Position>) -> Located<Location> {
        let lineage = self.lineage(self.node(variable.die)?)?;
        let node = lineage.having(dw::DW_AT_location);
        if node.entry.has_attr(dw::DW_AT_location) {
            let evaluator = Evaluator { dwarf: self, node, position, nested: false };
            return evaluator.attribute(dw::DW_AT_location);
        }
        let node = lineage.having(dw::DW_AT_const_value);
        if let Some(value) = node.entry.attr_value_raw(dw::DW_AT_const_value) {
            let number = value.udata_value().map(|n| n as i64).or(value.sdata_value());
            return match (number, value) {
                (Some(number), _) => Ok(Location::Value(Formula::Const(number))),
                (None, Attribute::Block(bytes)) => Ok(constant(&bytes)),
                (None, _) => Err(Unavailable::TooComplex),
            };
        }
        // An `extern` declaration leaves the address to the linker.
        let symbol = lineage.string(dw::DW_AT_linkage_name).unwrap_or(variable.name.clone());
        let external = lineage.having(dw::DW_AT_external).entry.has_attr(dw::DW_AT_external);
        let symbols = if external { self.elf.symbols().named(&symbol) } else { Vec::new() };
        let address =
            symbols.iter().max_by_key(|it| it.global).map(|it| Formula::Address(it.address));
        // On arm64, GCC gives no place to a thread-local variable.
        let thread_local = || {
            let offset =
                (external || position.is_none()).then(|| self.elf.thread_local(&symbol))??;
            Some(Formula::ThreadLocal(Box::new(Formula::Const(offset as i64))))
        };
        address.or_else(thread_local).map(Location::Memory).ok_or(Unavailable::OptimisedOut)
    }

    /// Whether a variable has one place for all of its function, counted from the stack pointer. That
    /// means the pointer as it is after the prologue.
    pub fn is_in_finished_frame(&self, variable: &Variable) -> bool {
        let first_step = || {
            let node = self.node(variable.die).ok()?;
            let expression = node.entry.attr_value(dw::DW_AT_location)?.exprloc_value()?;
            expression.operations(node.unit.parsed.encoding()).next().ok()?
        };
        let architecture = self.elf.architecture();
        matches!(first_step(), Some(Operation::RegisterOffset { register, .. })
            if architecture.dwarf_register(register.0) == Some(architecture.stack_pointer))
    }

    /// The lines of its function at which a variable can be read.
    pub fn lines_with(self: &Arc<Dwarf>, variable: &Variable, position: Position) -> Vec<u32> {
        let statements = self.statements_of(position).unwrap_or_default();
        let readable =
            statements.iter().filter(|s| self.locate(variable, Some(s.position)).is_ok());
        let mut lines: Vec<u32> = readable.map(|statement| statement.line).collect();
        lines.sort_unstable();
        lines.dedup();
        lines
    }
}

fn constant(bytes: &[u8]) -> Location {
    let word = |chunk: &[u8]| chunk.iter().rev().fold(0, |word, &byte| word << 8 | i64::from(byte));
    let piece = |chunk: &[u8]| LocationPiece {
        bits: 8 * chunk.len() as u64,
        location: Ok(Location::Value(Formula::Const(word(chunk)))),
    };
    Location::Pieces(bytes.chunks(8).map(piece).collect())
}

/// The entries of a location list, with the empty ones that gimli's own iterator drops.
fn spans(node: &UnitEntry, value: Attribute) -> Parsed<Vec<LocationRange>> {
    let (dwarf, unit) = (&node.unit.dwarf, &node.unit.parsed);
    let Some(offset) = dwarf.attr_locations_offset(unit, value)? else { return Ok(Vec::new()) };
    let mut views = node.entry.attr_value_raw(dw::DW_AT_GNU_locviews).and_then(|value| {
        let mut views = node.unit.location_section.clone();
        views.skip(value.offset_value()?).ok().map(|()| views)
    });
    let (mut base, mut spans) = (unit.low_pc, Vec::new());
    let mut entries = dwarf.raw_locations(unit, offset)?;
    let address = |index| dwarf.address(unit, index);
    while let Some(entry) = entries.next()? {
        let (begin, end, expression) = match entry {
            Raw::BaseAddress { addr } => {
                base = addr;
                continue;
            }
            Raw::BaseAddressx { addr } => {
                base = address(addr)?;
                continue;
            }
            Raw::AddressOrOffsetPair { begin, end, data }
            | Raw::OffsetPair { begin, end, data } => {
                (base.wrapping_add(begin), base.wrapping_add(end), data)
            }
            Raw::StartEnd { begin, end, data } => (begin, end, data),
            Raw::StartxEndx { begin, end, data } => (address(begin)?, address(end)?, data),
            Raw::StartLength { begin, length, data } => (begin, begin.wrapping_add(length), data),
            Raw::StartxLength { begin, length, data } => {
                (address(begin)?, address(begin)?.wrapping_add(length), data)
            }
            Raw::DefaultLocation { data } => (0, u64::MAX, data),
        };
        let mut view = || views.as_mut().and_then(|v| v.read_uleb128().ok()).unwrap_or(0) as u32;
        spans.push(LocationRange { range: (begin, view())..(end, view()), expression });
    }
    Ok(spans)
}

#[derive(Clone, Copy)]
struct Evaluator<'a> {
    dwarf: &'a Dwarf,
    node: &'a UnitEntry,
    position: Option<Position>,
    /// It is working out a frame base or an entry value, neither of which may need another.
    nested: bool,
}

impl Evaluator<'_> {
    fn position(&self) -> Located<Position> {
        self.position.ok_or(Unavailable::OptimisedOut)
    }

    fn register(&self, number: u16) -> Located<Formula> {
        let register = self.dwarf.elf.architecture().dwarf_register(number);
        register.map(Formula::Register).ok_or(Unavailable::VectorRegister)
    }

    fn attribute(&self, name: gimli::DwAt) -> Located<Location> {
        let value = self.node.entry.attr_value(name).ok_or(Unavailable::OptimisedOut)?;
        if let Some(expression) = value.exprloc_value() {
            return self.run(expression);
        }
        let Position { address, view, at_start, .. } = self.position()?;
        let spans = spans(self.node, value)?;
        let exact = spans.iter().find(|span| span.range.contains(&(address, view)));
        // The parameters of an inlined function get their values just after its start, and may be
        // gone again before any instruction has run.
        let first = || spans.iter().find(|span| span.range.start.0 == address && at_start);
        let around = || spans.iter().find(|s| (s.range.start.0..s.range.end.0).contains(&address));
        let span = exact.or_else(first).or_else(around).ok_or(Unavailable::OptimisedOut)?;
        self.run(span.expression.clone())
    }

    fn nested<'a>(&'a self, node: &'a UnitEntry) -> Located<Evaluator<'a>> {
        let inner = Evaluator { node, nested: true, ..*self };
        if self.nested { Err(Unavailable::TooComplex) } else { Ok(inner) }
    }

    fn frame_base(&self) -> Located<Formula> {
        let frame = self.dwarf.node(self.position()?.frame)?;
        match self.nested(&frame)?.attribute(dw::DW_AT_frame_base)? {
            Location::Memory(term) | Location::Value(term) => Ok(term),
            Location::Pieces(_) => Err(Unavailable::TooComplex),
        }
    }

    /// Whether no instruction of the called function has run yet.
    fn at_entry(&self) -> Located<bool> {
        let position = self.position()?;
        Ok(self.dwarf.node(position.frame)?.entry_address()? == Some(position.address))
    }

    fn frame_address(&self) -> Located<Formula> {
        if self.at_entry()? {
            let Architecture { stack_pointer, return_address_size, .. } =
                *self.dwarf.elf.architecture();
            return Ok(Formula::Register(stack_pointer).with(BinaryOp::Add, return_address_size));
        }
        let rule = self.dwarf.frame_address(self.position()?.address);
        let (number, offset) = rule.ok_or(Unavailable::TooComplex)?;
        Ok(self.register(number)?.with(BinaryOp::Add, offset))
    }

    /// Converts to an integer base type, or to the generic type.
    fn convert(&self, term: Formula, ty: gimli::UnitOffset) -> Located<Formula> {
        if ty.0 == 0 {
            return Ok(term);
        }
        let ty = self.node.unit.node(ty.0)?;
        let size = ty.number(dw::DW_AT_byte_size).filter(|size| (1..=8).contains(size));
        let unused = 64 - 8 * size.ok_or(Unavailable::TooComplex)? as i64;
        let shift = match gimli::DwAte(ty.number(dw::DW_AT_encoding).unwrap_or(0) as u8) {
            dw::DW_ATE_signed | dw::DW_ATE_signed_char => BinaryOp::Shr,
            // Later operations would have to know that a full word is unsigned.
            dw::DW_ATE_unsigned | dw::DW_ATE_unsigned_char if unused > 0 => BinaryOp::UnsignedShr,
            _ => return Err(Unavailable::TooComplex),
        };
        Ok(term.with(BinaryOp::Shl, unused).with(shift, unused))
    }

    fn run(&self, expression: Expression<Bytes>) -> Located<Location> {
        let mut operations = expression.operations(self.node.unit.parsed.encoding());
        let (mut stack, mut pieces) = (Vec::new(), Vec::new());
        // Set by an operation that says what the current piece is, or that it cannot be known.
        let mut outcome: Option<Located<Location>> = None;
        let finish = |outcome: Option<_>, stack: &mut Vec<Formula>| {
            let top = std::mem::take(stack).pop();
            outcome.unwrap_or(top.map(Location::Memory).ok_or(Unavailable::OptimisedOut))
        };
        while let Some(operation) = operations.next()? {
            match operation {
                Operation::Piece { size_in_bits: bits, bit_offset } => {
                    let whole = finish(outcome.take(), &mut stack);
                    let shifted = bit_offset.is_some_and(|offset| offset != 0);
                    let location = if shifted { Err(Unavailable::TooComplex) } else { whole };
                    pieces.push(LocationPiece { bits, location });
                }
                Operation::Uninitialized => outcome = Some(Err(Unavailable::OptimisedOut)),
                operation if outcome.is_none() => {
                    outcome = self.step(operation, &mut stack).transpose();
                }
                _ => {}
            }
        }
        if pieces.is_empty() { finish(outcome, &mut stack) } else { Ok(Location::Pieces(pieces)) }
    }

    /// Does one operation, which may decide the location.
    fn step(
        &self,
        operation: Operation<Bytes>,
        stack: &mut Vec<Formula>,
    ) -> Located<Option<Location>> {
        use BinaryOp::{Add, Mul, Shr, Sub, Xor};
        let mut pop = || stack.pop().ok_or(Unavailable::Corrupt);
        let unit = &self.node.unit;
        let term = match operation {
            Operation::Register { register: number } => {
                return Ok(Some(Location::Value(self.register(number.0)?)));
            }
            Operation::StackValue => return Ok(Some(Location::Value(pop()?))),
            Operation::ImplicitValue { data } => return Ok(Some(constant(&data))),
            Operation::Nop => return Ok(None),
            Operation::Drop => return pop().map(|_| None),
            Operation::UnsignedConstant { value } => Formula::Const(value as i64),
            Operation::SignedConstant { value } => Formula::Const(value),
            Operation::Address { address } => Formula::Address(address),
            Operation::AddressIndex { index } => {
                Formula::Address(unit.dwarf.address(&unit.parsed, index)?)
            }
            Operation::RegisterOffset { register: number, offset, base_type } => {
                self.convert(self.register(number.0)?.with(Add, offset), base_type)?
            }
            Operation::FrameOffset { offset } => self.frame_base()?.with(Add, offset),
            Operation::CallFrameCFA => self.frame_address()?,
            Operation::Deref { size: size @ (1 | 2 | 4 | 8), space: false, base_type } => {
                self.convert(Formula::Read(size, Box::new(pop()?)), base_type)?
            }
            Operation::Convert { base_type } => self.convert(pop()?, base_type)?,
            Operation::EntryValue { expression } if self.at_entry()? => {
                match self.nested(self.node)?.run(Expression(expression))? {
                    Location::Memory(term) | Location::Value(term) => term,
                    Location::Pieces(_) => return Err(Unavailable::TooComplex),
                }
            }
            Operation::EntryValue { .. }
            | Operation::ParameterRef { .. }
            | Operation::ImplicitPointer { .. } => return Err(Unavailable::OptimisedOut),
            Operation::TLS => Formula::ThreadLocal(Box::new(pop()?)),
            Operation::PlusConstant { value } => pop()?.with(Add, value as i64),
            Operation::Neg => pop()?.with(Mul, -1),
            Operation::Not => pop()?.with(Xor, -1),
            Operation::Abs => {
                let term = pop()?;
                let sign = term.clone().with(Shr, 63);
                term.binary(Xor, sign.clone()).binary(Sub, sign)
            }
            Operation::Pick { index } => {
                stack.iter().rev().nth(index.into()).ok_or(Unavailable::Corrupt)?.clone()
            }
            Operation::Swap | Operation::Rot => {
                let count = if operation == Operation::Swap { 2 } else { 3 };
                let start = stack.len().checked_sub(count).ok_or(Unavailable::Corrupt)?;
                stack[start..].rotate_right(1);
                return Ok(None);
            }
            operation => {
                let op = binary(&operation).ok_or(Unavailable::TooComplex)?;
                let right = pop()?;
                let divides = matches!(op, BinaryOp::Div | BinaryOp::UnsignedRem);
                if divides && !matches!(right, Formula::Const(divisor) if divisor != 0) {
                    return Err(Unavailable::TooComplex);
                }
                pop()?.binary(op, right)
            }
        };
        if term.size() > MOST_TERM_SIZE {
            return Err(Unavailable::TooComplex);
        }
        stack.push(term);
        Ok(None)
    }
}

fn binary(operation: &Operation<Bytes>) -> Option<BinaryOp> {
    Some(match operation {
        Operation::Plus => BinaryOp::Add,
        Operation::Minus => BinaryOp::Sub,
        Operation::Mul => BinaryOp::Mul,
        Operation::Div => BinaryOp::Div,
        Operation::Mod => BinaryOp::UnsignedRem,
        Operation::And => BinaryOp::And,
        Operation::Or => BinaryOp::Or,
        Operation::Xor => BinaryOp::Xor,
        Operation::Shl => BinaryOp::Shl,
        Operation::Shr => BinaryOp::UnsignedShr,
        Operation::Shra => BinaryOp::Shr,
        Operation::Eq => BinaryOp::Eq,
        Operation::Ne => BinaryOp::Ne,
        Operation::Lt => BinaryOp::Lt,
        Operation::Le => BinaryOp::Le,
        Operation::Gt => BinaryOp::Gt,
        Operation::Ge => BinaryOp::Ge,
        _ => return None,
    })
}

//! Where instructions lead. An address takes two of them to make, so this follows what registers hold.

use rustc_hash::FxHashMap;
use yaxpeax_arm::armv8::a64::{Instruction as Decoded, Opcode, Operand, SizeCode};

use super::instruction::{LINK, computes, general_registers, written};
use super::seeming_jumps;
use crate::{Condition, Destination, Flow};

/// What a register is sure to hold.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Holding {
    Unknown,
    Page(u64),
    Address(u64),
    /// The word at this address.
    Loaded(u64),
    /// The sum of two registers, as when an entry of a table is added to a base.
    Sum,
}

pub(super) type Holdings = [Holding; 32];
pub(super) const UNKNOWN: Holdings = [Holding::Unknown; 32];

/// Follows what registers hold through some code, in one pass.
pub(super) struct Tracker {
    /// `None` after an instruction that does not go on to the next.
    now: Option<Holdings>,
    /// What holds on all the jumps so far to each later instruction.
    joins: FxHashMap<u64, Holdings>,
}

impl Tracker {
    pub(super) fn new(code: &[u8], address: u64) -> Tracker {
        let loops =
            seeming_jumps(code, address, 0..=u64::MAX).into_iter().filter(|(at, to)| to <= at);
        Tracker { now: None, joins: loops.map(|(_, to)| (to, UNKNOWN)).collect() }
    }

    fn meet(a: Holdings, b: Holdings) -> Holdings {
        std::array::from_fn(|nth| if a[nth] == b[nth] { a[nth] } else { Holding::Unknown })
    }

    /// Gives an instruction's flow, and what it puts in the register that it writes.
    pub(super) fn pass(&mut self, it: &Decoded, address: u64) -> (Flow, Holding) {
        let ways = self.now.into_iter().chain(self.joins.remove(&address));
        let mut registers = ways.reduce(Tracker::meet).unwrap_or(UNKNOWN);
        let (flow, holding) = (flow(it, address, &registers), holding(it, address, &registers));
        match (written(it), flow) {
            // The others are the callee's to keep.
            (_, Flow::Call(_)) => registers[..19].fill(Holding::Unknown),
            (_, Flow::Jump(..)) => {}
            _ if it.opcode == Opcode::Invalid => registers = UNKNOWN,
            (Some(number), _) if computes(it) || holding != Holding::Unknown => {
                registers[usize::from(number)] = holding;
            }
            _ => general_registers(it)
                .for_each(|it| registers[usize::from(it % 32)] = Holding::Unknown),
        }
        if let Flow::Jump(Destination::Direct(to), _) = flow
            && to > address
        {
            let joined = self.joins.entry(to).or_insert(registers);
            *joined = Tracker::meet(*joined, registers);
        }
        let ends = matches!(flow, Flow::Stop | Flow::Return | Flow::Jump(_, Condition::ALWAYS));
        self.now = (!ends).then_some(registers);
        (flow, holding)
    }
}

/// What it puts in the register that it writes.
fn holding(it: &Decoded, address: u64, registers: &Holdings) -> Holding {
    let on_page = |number: u16, offset: i64| match registers[usize::from(number)] {
        Holding::Page(page) => Some(page.wrapping_add_signed(offset)),
        _ => None,
    };
    let known = match (it.opcode, it.operands) {
        (Opcode::ADRP, [_, Operand::PCOffset(distance), ..]) => {
            Some(Holding::Page((address & !0xfff).wrapping_add_signed(distance)))
        }
        (Opcode::ADR, [_, Operand::PCOffset(distance), ..]) => {
            Some(Holding::Address(address.wrapping_add_signed(distance)))
        }
        (Opcode::ADD, [_, Operand::RegisterOrSP(_, base), Operand::Immediate(offset), _]) => {
            on_page(base, offset.into()).map(Holding::Address)
        }
        (Opcode::ADD, [_, _, Operand::RegShift(..), _]) => Some(Holding::Sum),
        (
            Opcode::LDR,
            [Operand::Register(SizeCode::X, _), Operand::RegPreIndex(base, offset, _), ..],
        ) => on_page(base, offset.into()).map(Holding::Loaded),
        _ => None,
    };
    known.unwrap_or(Holding::Unknown)
}

pub(super) fn flow(it: &Decoded, address: u64, registers: &Holdings) -> Flow {
    use Opcode::{
        B, BCcc, BL, BLR, BLRAA, BLRAAZ, BLRAB, BLRABZ, BR, BRAA, BRAAZ, BRAB, BRABZ, BRK, Bcc,
        CBNZ, CBZ, ERET, HINT, HLT, RET, RETAA, RETAASPPC, RETAASPPCR, RETAB, RETABSPPC,
        RETABSPPCR, TBNZ, TBZ, UDF,
    };
    use Operand::{ControlReg, Imm16, Immediate, PCOffset, Register};
    let direct = |distance| Destination::Direct(address.wrapping_add_signed(distance));
    let through = |number: u16| match registers[usize::from(number)] {
        Holding::Loaded(slot) => Destination::Slot(slot),
        _ => Destination::Computed,
    };
    match (it.opcode, it.operands) {
        (HINT, [ControlReg(0), Immediate(0), ..]) | (UDF, _) => Flow::Idle,
        (BRK | HLT | ERET, _) => Flow::Stop,
        (RET, [Register(_, LINK), ..])
        | (RETAA | RETAB | RETAASPPC | RETABSPPC | RETAASPPCR | RETABSPPCR, _) => Flow::Return,
        (BL, [PCOffset(distance), ..]) => Flow::Call(direct(distance)),
        (BLR | BLRAA | BLRAAZ | BLRAB | BLRABZ, [Register(_, number), ..]) => {
            Flow::Call(through(number))
        }
        (B | Bcc(14..) | BCcc(14..), [PCOffset(distance), ..]) => {
            Flow::Jump(direct(distance), Condition::ALWAYS)
        }
        (Bcc(flags) | BCcc(flags), [PCOffset(distance), ..]) => {
            Flow::Jump(direct(distance), Condition(flags.into()))
        }
        (CBZ | CBNZ, [Register(size, number), PCOffset(distance), ..]) => {
            let bits = if size == SizeCode::X { 64 } else { 32 };
            Flow::Jump(direct(distance), on_bits(number, 0, bits, it.opcode == CBNZ))
        }
        (TBZ | TBNZ, [Register(_, number), Imm16(bit), PCOffset(distance), _]) => {
            Flow::Jump(direct(distance), on_bits(number, bit, 1, it.opcode == TBNZ))
        }
        (BR, [Register(_, number), ..]) if registers[usize::from(number)] == Holding::Sum => {
            Flow::Jump(Destination::Table, Condition::ALWAYS)
        }
        (BR | BRAA | BRAAZ | BRAB | BRABZ | RET, [Register(_, number), ..]) => {
            Flow::Jump(through(number), Condition::ALWAYS)
        }
        _ => Flow::Next,
    }
}

/// That of a jump which is taken if some bits of a register are all 0, or with `if_set` if any is not.
pub(super) fn on_bits(register: u16, lowest: u16, count: u16, if_set: bool) -> Condition {
    let [register, lowest, count] = [register, lowest, count].map(u32::from);
    Condition(count << 24 | lowest << 16 | register << 8 | u32::from(if_set))
}

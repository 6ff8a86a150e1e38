//! What one instruction does with registers and memory, and whether the kernel can probe it.

use yaxpeax_arm::armv8::a64::{Instruction as Decoded, Opcode, Operand};

// The numbers of registers, which are DWARF's too.
/// Go's assembler builds constants in it.
pub(super) const GO_TEMPORARY: u16 = 27;
pub(super) const FRAME_POINTER: u16 = 29;
pub(super) const LINK: u16 = 30;
/// Or the zero register, in some operands.
pub(super) const STACK_POINTER: u16 = 31;

/// The general register that it is sure to write, if that is its first operand.
pub(super) fn written(it: &Decoded) -> Option<u16> {
    use Opcode::{LDP, LDPSW, LDR, LDRB, LDRH, LDRSB, LDRSH, LDRSW, LDUR, MRS};
    let loads =
        matches!(it.opcode, LDP | LDPSW | LDR | LDRB | LDRH | LDRSB | LDRSH | LDRSW | LDUR | MRS);
    match it.operands[0] {
        _ if !loads && !computes(it) => None,
        Operand::Register(_, number) => Some(number).filter(|&it| it != STACK_POINTER),
        Operand::RegisterOrSP(_, number) => Some(number),
        _ => None,
    }
}

pub(super) fn computes(it: &Decoded) -> bool {
    use Opcode::{
        ADD, ADDS, ADR, ADRP, AND, ANDS, ASRV, BIC, CSEL, CSINC, CSINV, CSNEG, EOR, LSLV, LSRV,
        MADD, MOVK, MOVN, MOVZ, MSUB, ORN, ORR, SBFM, SUB, SUBS, UBFM,
    };
    matches!(it.operands[0], Operand::Register(..) | Operand::RegisterOrSP(..))
        && [
            ADD, ADDS, ADR, ADRP, AND, ANDS, ASRV, BIC, CSEL, CSINC, CSINV, CSNEG, EOR, LSLV, LSRV,
            MADD, MOVK, MOVN, MOVZ, MSUB, ORN, ORR, SBFM, SUB, SUBS, UBFM,
        ]
        .contains(&it.opcode)
}

pub(super) enum Exclusive {
    Load,
    Store,
}

pub(super) fn exclusive(it: &Decoded) -> Option<Exclusive> {
    use Opcode::{
        CLREX, LDAXP, LDAXR, LDAXRB, LDAXRH, LDXP, LDXR, LDXRB, LDXRH, STLXP, STLXR, STLXRB,
        STLXRH, STXP, STXR, STXRB, STXRH,
    };
    match it.opcode {
        LDAXP | LDAXR | LDAXRB | LDAXRH | LDXP | LDXR | LDXRB | LDXRH => Some(Exclusive::Load),
        CLREX | STLXP | STLXR | STLXRB | STLXRH | STXP | STXR | STXRB | STXRH => {
            Some(Exclusive::Store)
        }
        _ => None,
    }
}

/// The kernel refuses what it can neither emulate nor run from a copy. It would emulate the load of a
/// literal by reading the program's memory as its own, and the decoder knows no copy or fill of memory,
/// which take three instructions in a row.
pub(super) fn takes_probe(it: &Decoded) -> bool {
    use Opcode::{
        AUTIA1716, AUTIASP, AUTIAZ, AUTIB1716, AUTIBSP, AUTIBZ, BCcc, BLRAA, BLRAAZ, BLRAB, BLRABZ,
        BRAA, BRAAZ, BRAB, BRABZ, BRK, CAS, CASB, CASH, CASP, ERET, HINT, HLT, HVC, Invalid, LDAR,
        LDARB, LDARH, LDR, LDRSW, MSR, PRFM, RETAA, RETAASPPC, RETAASPPCR, RETAB, RETABSPPC,
        RETABSPPCR, SMC, STLR, STLRB, STLRH, SVC, UDF,
    };
    match it.opcode {
        LDR | LDRSW | PRFM => !matches!(it.operands[1], Operand::PCOffset(_)),
        HINT => is_plain(it),
        AUTIA1716 | AUTIASP | AUTIAZ | AUTIB1716 | AUTIBSP | AUTIBZ | BCcc(_) | BLRAA | BLRAAZ
        | BLRAB | BLRABZ | BRAA | BRAAZ | BRAB | BRABZ | BRK | ERET | HLT | HVC | Invalid | MSR
        | RETAA | RETAASPPC | RETAASPPCR | RETAB | RETABSPPC | RETABSPPCR | SMC | SVC | UDF => {
            false
        }
        // It takes these for exclusive ones.
        CAS(_) | CASB(_) | CASH(_) | CASP(_) | LDAR | LDARB | LDARH | STLR | STLRB | STLRH => false,
        _ => exclusive(it).is_none(),
    }
}

/// The hints are `nop` and the landing pads.
pub(super) fn is_plain(it: &Decoded) -> bool {
    use Operand::{ControlReg, Immediate};
    match (it.opcode, it.operands) {
        (
            Opcode::HINT,
            [ControlReg(0), Immediate(0), ..] | [ControlReg(4), Immediate(0 | 2 | 4 | 6), ..],
        ) => true,
        _ => computes(it),
    }
}

/// Those that its operands name, also in an address.
pub(super) fn general_registers(it: &Decoded) -> impl Iterator<Item = u16> {
    it.operands
        .into_iter()
        .flat_map(|operand| match operand {
            Operand::Register(_, one)
            | Operand::RegisterOrSP(_, one)
            | Operand::RegShift(_, _, _, one)
            | Operand::RegPreIndex(one, ..)
            | Operand::RegPostIndex(one, _) => [Some(one), None],
            Operand::RegisterPair(_, first) => [Some(first), Some(first + 1)],
            Operand::RegRegOffset(first, second, ..) | Operand::RegPostIndexReg(first, second) => {
                [Some(first), Some(second)]
            }
            _ => [None, None],
        })
        .flatten()
}

pub(super) fn stack_memory(it: &Decoded) -> Option<(u16, i64)> {
    it.operands.into_iter().find_map(|operand| match operand {
        Operand::RegPreIndex(base @ (FRAME_POINTER | STACK_POINTER), offset, _) => {
            Some((base, offset.into()))
        }
        Operand::RegPostIndex(base @ (FRAME_POINTER | STACK_POINTER), _) => Some((base, 0)),
        _ => None,
    })
}

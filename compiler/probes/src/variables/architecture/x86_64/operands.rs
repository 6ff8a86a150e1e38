//! The arguments of a USDT mark, which its note gives as assembler operands: `-4@-20(%rbp)`.

use rtap_ir::BinaryOp;
use rtap_ir::x86_64::X86_64;
use rtap_target::dwarf::Unavailable;

use super::super::marks::{number, sum};
use super::super::{Placed, SymbolAddress};
use crate::Computation;
use crate::variables::place::ObjectPlace;

pub(super) fn operand(text: &str, symbol: SymbolAddress) -> Placed {
    let why =
        if text.contains("%xmm") { Unavailable::VectorRegister } else { Unavailable::TooComplex };
    place(text, symbol).ok_or(why)
}

fn place(operand: &str, symbol: SymbolAddress) -> Option<ObjectPlace> {
    if let Some(immediate) = operand.strip_prefix('$') {
        return sum(immediate, symbol).map(ObjectPlace::Value);
    }
    if operand.starts_with('%') {
        return register(operand).map(ObjectPlace::Value);
    }
    let (displacement, rest) = operand.split_once('(').unwrap_or((operand, ")"));
    let mut parts = rest.strip_suffix(')')?.split(',');
    let mut address = sum(displacement, symbol)?;
    // An operand that is relative to %rip names its symbol, which is the address.
    if let Some(base) = parts.next().filter(|base| !matches!(*base, "" | "%rip")) {
        address = register(base)?.binary(BinaryOp::Add, address);
    }
    if let Some(index) = parts.next() {
        let scale = parts.next().map_or(Some(1), number)?;
        address = address.binary(BinaryOp::Add, register(index)?.with(BinaryOp::Mul, scale));
    }
    Some(ObjectPlace::Memory(address))
}

/// The argument's own size cuts a register down, so only the high bytes need care.
fn register(name: &str) -> Option<Computation> {
    const NAMES: [&[&str]; 8] = [
        &["rax", "eax", "ax", "al", "ah"],
        &["rdx", "edx", "dx", "dl", "dh"],
        &["rcx", "ecx", "cx", "cl", "ch"],
        &["rbx", "ebx", "bx", "bl", "bh"],
        &["rsi", "esi", "si", "sil"],
        &["rdi", "edi", "di", "dil"],
        &["rbp", "ebp", "bp", "bpl"],
        &["rsp", "esp", "sp", "spl"],
    ];
    let name = name.strip_prefix('%')?;
    let numbered = || name.strip_prefix('r')?.trim_end_matches(['d', 'w', 'b']).parse().ok();
    let number =
        NAMES.iter().position(|names| names.contains(&name)).map(|n| n as u16).or_else(numbered)?;
    let value = Computation::Register(X86_64.dwarf_register(number)?);
    Some(if name.ends_with('h') { value.with(BinaryOp::UnsignedShr, 8) } else { value })
}

#[cfg(test)]
mod tests {
    use rtap_ir::x86_64::{AX, BP, R9};

    use super::*;
    use crate::Space;
    use crate::variables::architecture::marks::arguments;

    fn read(text: &str) -> Option<Computation> {
        let symbol = |name: &str| (name == "total").then_some(Computation::Const(0x4000));
        let (_, place) = arguments(text, operand, &symbol).pop()?;
        place.ok()?.read(Space::User, 0, 64, false).ok()
    }

    #[test]
    fn every_form_of_operand_is_read() {
        let memory = |address| Some(Computation::read(Space::User, 8, address));
        let [ax, bp, r9] = [AX, BP, R9].map(Computation::Register);
        assert_eq!(read("-4@$-7"), Some(Computation::Const(-7)));
        assert_eq!(read("4@%r9d"), Some(r9.clone()));
        assert_eq!(read("1@%ah"), Some(ax.clone().with(BinaryOp::UnsignedShr, 8)));
        assert_eq!(read("8@-0x18(%rbp)"), memory(bp.plus(-24)));
        assert_eq!(read("8@8+total(%rip)"), memory(Computation::Const(0x4008)));
        let indexed = ax.plus(4).binary(BinaryOp::Add, r9.with(BinaryOp::Mul, 8));
        assert_eq!(read("8@4(%rax,%r9,8)"), memory(indexed));
    }

    #[test]
    fn an_operand_that_is_not_understood_has_no_value() {
        for text in ["8f@%xmm0", "8@%fs:8", "8@missing(%rip)", "8@(%rax", "8@%r99"] {
            assert_eq!(read(text), None, "{text}");
        }
    }
}

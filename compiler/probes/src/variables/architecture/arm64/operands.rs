//! The assembler operands of a USDT mark: `x0`, `[sp, 16]`.

use rtap_ir::BinaryOp;
use rtap_ir::arm64::{ARM64, SP};
use rtap_target::dwarf::Unavailable;

use super::super::marks::{number, sum};
use super::super::{Placed, SymbolAddress};
use crate::Computation;
use crate::variables::place::ObjectPlace;

pub(super) fn operand(text: &str, symbol: SymbolAddress) -> Placed {
    let is_vector =
        text.strip_prefix(['v', 'q', 'd', 's', 'h']).is_some_and(|rest| rest.parse::<u8>().is_ok());
    let place = match text.strip_prefix('[') {
        _ if is_vector => return Err(Unavailable::VectorRegister),
        Some(rest) => {
            rest.strip_suffix(']').and_then(|it| address(it, symbol)).map(ObjectPlace::Memory)
        }
        None => value(text, symbol).map(ObjectPlace::Value),
    };
    place.ok_or(Unavailable::TooComplex)
}

fn value(text: &str, symbol: SymbolAddress) -> Option<Computation> {
    register(text).or_else(|| sum(text.trim_start_matches('#'), symbol))
}

/// A base, and maybe an offset, or an index with its extension and its shift.
fn address(text: &str, symbol: SymbolAddress) -> Option<Computation> {
    let parts: Vec<&str> = text.split(',').map(|part| part.trim_start_matches('#')).collect();
    let offset = match parts[1..] {
        [] => Computation::Const(0),
        // The base has the symbol's page.
        [offset] if let Some(name) = offset.strip_prefix(":lo12:") => return sum(name, symbol),
        [offset] => value(offset, symbol)?,
        [index, change] => {
            let (extension, shift) = change.split_once(' ').unwrap_or((change, "0"));
            let index = match extension {
                "lsl" | "sxtx" => register(index)?,
                "sxtw" | "uxtw" => register(index)?.field(0, 32, extension == "sxtw"),
                _ => return None,
            };
            index.with(BinaryOp::Shl, number(shift.trim_start_matches('#'))?)
        }
        _ => return None,
    };
    Some(register(parts[0])?.binary(BinaryOp::Add, offset))
}

/// The argument's own size cuts a register down.
fn register(name: &str) -> Option<Computation> {
    match name {
        "sp" => Some(Computation::Register(SP)),
        "xzr" | "wzr" => Some(Computation::Const(0)),
        _ => {
            let number = name.strip_prefix(['x', 'w'])?.parse().ok().filter(|&it| it <= 30)?;
            ARM64.dwarf_register(number).map(Computation::Register)
        }
    }
}

#[cfg(test)]
mod tests {
    use rtap_ir::arm64::{X1, X29};

    use super::*;
    use crate::Space;
    use crate::variables::architecture::marks::arguments;

    fn read(text: &str) -> Vec<Option<Computation>> {
        let symbol = |name: &str| (name == "total").then_some(Computation::Const(0x4000));
        let read = |(_, place): (_, Placed)| place.ok()?.read(Space::User, 0, 64, false).ok();
        arguments(text, operand, &symbol).into_iter().map(read).collect()
    }

    #[test]
    fn every_form_of_operand_is_read() {
        let memory = |address| Some(Computation::read(Space::User, 8, address));
        let [x1, x29, sp] = [X1, X29, SP].map(Computation::Register);
        assert_eq!(
            read("-4@-7 4@w1 8@xzr"),
            [Computation::Const(-7), x1.clone(), Computation::Const(0)].map(Some)
        );
        assert_eq!(read("8@[sp] 8@[x29, #-24]"), [sp.clone(), x29.plus(-24)].map(memory));
        assert_eq!(read("8@[x1, #:lo12:total+8]"), [memory(Computation::Const(0x4008))]);
        let indexes = [x1.clone().with(BinaryOp::Shl, 3), x1.field(0, 32, true)];
        let indexed = indexes.map(|index| memory(sp.clone().binary(BinaryOp::Add, index)));
        assert_eq!(read("8@[sp, x1, lsl 3] 8@[sp, w1, sxtw]"), indexed);
    }

    #[test]
    fn an_operand_that_is_not_understood_has_no_value() {
        assert_eq!(read("8f@v0 8@[x0, #:lo12:missing] 8@[x0 8@x31"), [const { None }; 4]);
    }
}

//! The arguments of a USDT mark. Its note gives each as a size, `@` and an assembler operand.

use rtap_ir::BinaryOp;
use rtap_target::DataType;

use super::{Placed, SymbolAddress};
use crate::Computation;

/// The type and the place of each.
pub(super) fn arguments(
    text: &str,
    place: fn(&str, SymbolAddress) -> Placed,
    symbol: SymbolAddress,
) -> Vec<(DataType, Placed)> {
    let argument = |text: &str| {
        let (size, operand) = text.split_once('@').unwrap_or(("-8", text));
        let size: i8 = size.trim_end_matches('f').parse().unwrap_or(-8);
        let names = [(1, "char"), (2, "short"), (4, "int")];
        let name =
            names.iter().find(|name| name.0 == size.unsigned_abs()).map_or("long", |name| name.1);
        let name = if size < 0 { name.to_owned() } else { format!("unsigned {name}") };
        (DataType::integer(&name, size.unsigned_abs().into(), size < 0), place(operand, symbol))
    };
    // An operand may have spaces, but then the next word has no size.
    let mut operands: Vec<String> = Vec::new();
    for word in text.split_whitespace() {
        match operands.last_mut() {
            Some(last) if last.ends_with(',') => *last += word,
            Some(last) if last.contains('@') && !word.contains('@') => {
                *last = format!("{last} {word}")
            }
            _ => operands.push(word.to_owned()),
        }
    }
    operands.iter().map(|operand| argument(operand)).collect()
}

pub(super) fn number(text: &str) -> Option<i64> {
    let unsigned = match text.strip_prefix("0x") {
        Some(digits) => u64::from_str_radix(digits, 16),
        None => text.parse(),
    };
    unsigned.ok().map(|number| number as i64)
}

/// Numbers and symbols, joined by `+` and `-`.
pub(super) fn sum(text: &str, symbol: SymbolAddress) -> Option<Computation> {
    const MOST_TERMS: usize = 4;
    let spaced = text.replace('-', "+-");
    let terms: Vec<_> = spaced.split('+').filter(|term| !term.is_empty()).collect();
    if terms.len() > MOST_TERMS {
        return None;
    }
    terms.into_iter().try_fold(Computation::Const(0), |total, term| {
        let (op, term) =
            term.strip_prefix('-').map_or((BinaryOp::Add, term), |rest| (BinaryOp::Sub, rest));
        Some(total.binary(op, number(term).map(Computation::Const).or_else(|| symbol(term))?))
    })
}

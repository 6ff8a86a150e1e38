//! The arguments of x86-64.

mod calls;
mod operands;

use super::ArgumentConventions;

pub(super) const CONVENTIONS: ArgumentConventions = ArgumentConventions {
    parameters: calls::parameters,
    result: calls::result,
    operand: operands::operand,
};

//! Where calls and USDT marks keep their arguments, with a module for each architecture.

mod arm64;
mod go;
mod marks;
mod vacancies;
mod x86_64;

use rtap_ir::{Architecture, InstructionSet};
use rtap_target::DataType;
use rtap_target::dwarf::{Language, Unavailable};

use super::place::ObjectPlace;
use crate::Computation;

type Placed = Result<ObjectPlace, Unavailable>;
/// Gives the address of a symbol.
type SymbolAddress<'a> = &'a dyn Fn(&str) -> Option<Computation>;

pub(super) struct ArgumentConventions {
    /// Given their types and that of the result: the place of each parameter at a function's first
    /// instruction, up to the first that is in doubt.
    pub parameters: fn(&[&DataType], &DataType, Language) -> Vec<Placed>,
    /// The place of the result once a function has returned.
    pub result: fn(&DataType, Language) -> Placed,
    /// The place that an assembler operand names.
    operand: fn(&str, SymbolAddress) -> Placed,
}

impl ArgumentConventions {
    /// The type and the place of each argument of a mark, given the text in its note.
    pub fn mark_arguments(&self, text: &str, symbol: SymbolAddress) -> Vec<(DataType, Placed)> {
        marks::arguments(text, self.operand, symbol)
    }
}

pub(super) fn conventions(architecture: &Architecture) -> &'static ArgumentConventions {
    match architecture.instruction_set {
        InstructionSet::X86_64 => &x86_64::CONVENTIONS,
        InstructionSet::Arm64 => &arm64::CONVENTIONS,
    }
}

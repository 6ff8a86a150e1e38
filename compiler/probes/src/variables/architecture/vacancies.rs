//! Hands out the registers and the stack to a call's arguments, in order.

use rtap_ir::{Architecture, Register};

use crate::Computation;
use crate::variables::place::ObjectPlace;

/// What the arguments so far have left free.
pub(super) struct Vacancies {
    pub registers: &'static [Register],
    vectors: usize,
    stack_pointer: Register,
    stack_offset: i64,
}

impl Vacancies {
    pub fn new(architecture: &Architecture) -> Vacancies {
        Vacancies {
            registers: architecture.function_arguments,
            vectors: architecture.float_arguments,
            stack_pointer: architecture.stack_pointer,
            stack_offset: architecture.return_address_size,
        }
    }

    /// Takes nothing unless all the words fit.
    pub fn in_registers(&mut self, words: usize) -> Option<ObjectPlace> {
        let taken = self.registers.split_off(..words)?;
        Some(ObjectPlace::words(taken.iter().copied().map(Computation::Register)))
    }

    /// Takes so many vector registers, if they are there.
    pub fn take_vectors(&mut self, count: usize) -> bool {
        self.vectors.checked_sub(count).map(|left| self.vectors = left).is_some()
    }

    pub fn on_stack(&mut self, words: usize) -> ObjectPlace {
        let address = Computation::Register(self.stack_pointer).plus(self.stack_offset);
        self.stack_offset += 8 * words as i64;
        ObjectPlace::Memory(address)
    }
}

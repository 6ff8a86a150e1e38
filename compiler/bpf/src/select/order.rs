//! The order in which other CPUs see a handler's loads and stores.
//!
//! x86-64 keeps loads in order, and stores too, and each atomic operation orders everything. On arm64 only
//! these do: an atomic operation whose result is used, a compare-and-exchange that succeeds, and a load whose
//! address comes from an earlier one. Whatever else needs an order has a fence. No test can show that one
//! is missing, so each use of a shared word says what orders it.

use rtap_ir::Architecture;

use super::Selector;
use crate::code::Code;

#[derive(Clone, Copy)]
pub struct Order(&'static Architecture);

impl Order {
    /// Keeps loads behind earlier loads, and stores behind everything. After an atomic operation, it keeps all in order.
    pub fn fence(self, code: &mut Code) {
        if self.0.orders_memory_weakly {
            code.barrier();
        }
    }
}

impl Selector<'_> {
    pub(super) fn order(&self) -> Order {
        Order(self.module.architecture)
    }

    pub(super) fn fence(&mut self) {
        self.order().fence(&mut self.code);
    }
}

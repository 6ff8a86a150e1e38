//! What a handler asks about the current task. The verifier knows its type, so its members are loaded
//! without a helper.

use rtap_asm::{Alu, Helper, Size};
use rtap_ir::{Intrinsic, Op, Value};

use super::Selector;
use crate::code::{Operand, Unary, Var, args};

/// With its NUL.
const NAME_BYTES: u32 = 16;

impl Selector<'_> {
    /// As a pointer whose type the verifier knows.
    pub(super) fn current_task(&mut self) -> Var {
        *self.known.task.get_or_insert_with(|| self.code.query(Helper::GetCurrentTaskBtf, args![]))
    }

    pub(super) fn is_current_task(&self, value: Value) -> bool {
        self.definition(value).is_some_and(|inst| inst.op == Op::Intrinsic(Intrinsic::CurrentTask))
    }

    /// The `pt_regs` that it left userspace with.
    pub(super) fn user_registers(&mut self) -> Var {
        let task = self.current_task();
        *self
            .known
            .registers
            .get_or_insert_with(|| self.code.query(Helper::TaskPtRegs, args![task]))
    }

    /// As `Intrinsic::PidTid` gives them.
    pub(super) fn ids(&mut self) -> Operand {
        let Some(layout) = self.module.features.task else {
            return self.code.query(Helper::GetCurrentPidTgid, args![]).into();
        };
        let (task, tid) = (self.current_task(), self.tid());
        let pid = self.code.load_sized(Size::U32, task.at(layout.pid));
        let high = self.code.alu(Alu::Lsh, pid, 32);
        self.code.alu(Alu::Or, high, tid)
    }

    pub(super) fn tid(&mut self) -> Operand {
        let Some(layout) = self.module.features.task else {
            let ids = self.ids();
            return self.code.alu(Alu::And, ids, u32::MAX);
        };
        let task = self.current_task();
        self.code.load_sized(Size::U32, task.at(layout.tid)).into()
    }

    pub(super) fn execname(&mut self, result: Value) {
        let bytes = (self.bound(result) + 1).min(NAME_BYTES);
        let Some(layout) = self.module.features.task.filter(|_| bytes == NAME_BYTES) else {
            let name = self.blank_string(result, false);
            self.code.call(Helper::GetCurrentComm, args![name, bytes]);
            return;
        };
        // The kernel pads a name with zeros. Only while another thread is changing it can a short one
        // be followed by the rest of the old one.
        let (task, name) = (self.current_task(), self.address(result));
        let [first, second] = [0, 8].map(|offset| self.code.load(task.at(layout.name + offset)));
        let last_letter = self.code.alu(Alu::Rsh, first, 56);
        let below_zero = self.code.unary(Unary::Negate, last_letter);
        let goes_on = self.code.alu(Alu::Arsh, below_zero, 63);
        let second = self.code.alu(Alu::And, second, goes_on);
        self.code.store(name, first);
        self.code.store(name + 8, second);
        self.code.clear(name + NAME_BYTES, self.type_of(result).stored_size() - NAME_BYTES);
    }
}

//! Reading the memory of the kernel and of processes.

use rtap_asm::{Alu, Cond, Helper, Size};
use rtap_diagnostic::Diagnostic;
use rtap_ir::abi::{self, CACHE_LINE};
use rtap_ir::{BinaryOp, Inst, Intrinsic, Op, Value, WordCast};

use super::{RoutineKey, Selector, control};
use crate::code::{Code, Operand, Var, args};

/// A load is two paths for the verifier, so a handler with more reads leaves them all to the helper.
const MOST_LOADS: usize = 48;

impl Selector<'_> {
    pub(super) fn read_number(&mut self, helper: Helper, inst: &Inst) -> Result<(), Diagnostic> {
        let (bytes, [number, ok]) = (self.fixed(inst.args[1])?, [0, 1].map(|it| inst.results[it]));
        let size = Size::of(bytes.into())
            .ok_or_else(|| self.refusal(format!("a number has 1, 2, 4 or 8 bytes, not {bytes}")))?;
        let in_kernel = helper == Helper::ProbeReadKernel;
        let member = self.offset_in_task(inst.args[0]).filter(|_| in_kernel);
        let status_offset = self.module.architecture.compat_syscall.offset;
        if (member, size) == (Some(status_offset), Size::U32) {
            let task = self.current_task();
            let status = self.code.load_sized(size, task.at(status_offset as u32));
            self.define(number, status);
            self.define(ok, 1);
            return Ok(());
        }

        let address = self.long(inst.args[0]);
        let ([read, status], known) = ([(); 2].map(|()| self.code.var()), self.code.label());
        let cast = self.word_cast().filter(|_| in_kernel);
        if let Some(cast) = cast {
            let pointer = self.code.call_kernel(cast.function, args![address, cast.structure]);
            let loaded = self.code.load_sized(size, pointer.at(0));
            let task_size = self.module.features.task.map_or(0, |task| i64::from(task.size));
            let is_there = member.is_some_and(|it| (0..=task_size - 8).contains(&it));
            if is_there || self.flow.uses[ok] == 0 {
                self.define(number, loaded);
                self.define(ok, 1);
                return Ok(());
            }
            self.code.set(read, loaded);
            self.code.set(status, 0);
            self.code.branch(Cond::Ne, read, 0, known);
        }
        let copy = self.temporary_on_stack(8);
        let args = args![copy, bytes, address];
        let returned = match cast {
            Some(cast) => {
                let routine =
                    self.routine(RoutineKey::Zero, "confirm_zero", |_| confirm_zero(cast));
                self.code.call_routine(routine, args)
            }
            None => self.code.call(helper, args),
        };
        let copied = self.code.load_sized(size, copy);
        self.code.set(status, returned);
        self.code.set(read, copied);
        self.code.bind(known);
        self.define(number, read);
        self.define_success(ok, status);
        Ok(())
    }

    fn word_cast(&self) -> Option<WordCast> {
        let is_read = |inst: &&Inst| inst.op == Op::Intrinsic(Intrinsic::ReadKernel);
        let too_many = self.function.insts().filter(is_read).nth(MOST_LOADS).is_some();
        self.module.features.word_cast.filter(|_| !too_many)
    }

    /// The constant that has been added to the current task's address, if that is what it is.
    fn offset_in_task(&self, address: Value) -> Option<i64> {
        let sum = self.definition(address).filter(|inst| inst.op == Op::Binary(BinaryOp::Add))?;
        self.constant(sum.args[1]).filter(|_| self.is_current_task(sum.args[0]))
    }

    pub(super) fn read_buffer(&mut self, helper: Helper, inst: &Inst) {
        let (buffer, bound) = (inst.results[0], self.bound(inst.results[0]));
        let is_string = self.is_string(buffer);
        let to = self.blank_string(buffer, false);
        let (status, empty) = (self.code.copy_of(0), self.code.label());
        let most = self.long(inst.args[1]);
        self.code.branch(Cond::Sle, most, 0, empty);
        let most = self.code.clamp(most, bound);
        let (to, size) = if is_string {
            (to, self.code.alu(Alu::Add, most, 1))
        } else {
            self.code.store(to, most);
            (to + 8, most)
        };
        let address = self.long(inst.args[0]);
        let returned = self.code.call(helper, args![to, size, address]);
        self.code.set(status, returned);
        self.code.bind(empty);
        self.define_success(inst.results[1], status);
    }

    /// Defines `ok` as whether a helper's `status` is not negative.
    fn define_success(&mut self, ok: Value, status: Var) {
        let flag = if self.function[self.block].terminator.operands() == [ok] {
            let failed = self.code.label();
            self.code.branch(Cond::Slt, status, 0, failed);
            self.code.flag(failed).into()
        } else {
            super::arithmetic::apply(&mut self.code, BinaryOp::Ge, status.into(), 0.into())
        };
        self.define(ok, flag);
    }
}

/// Takes the place of the helper where a load has given 0, as it also does for a fault. If anything else
/// in its cache line is not 0, the page is there.
fn confirm_zero(cast: WordCast) -> Code {
    let (mut code, [copy, bytes, address]) = Code::new();
    let unsure = code.label();
    let within = code.alu(Alu::And, address, CACHE_LINE - 1);
    let end = code.alu(Alu::Add, within, bytes);
    code.branch(Cond::Gt, end, CACHE_LINE, unsure);
    let start = code.alu(Alu::Sub, address, within);
    let line = code.call_kernel(cast.function, args![start, cast.structure]);
    let mut bits = Operand::from(code.load(line.at(0)));
    for offset in (8..CACHE_LINE).step_by(8) {
        let word = code.load(line.at(offset));
        bits = code.alu(Alu::Or, bits, word);
    }
    code.branch(Cond::Eq, bits, 0, unsure);
    let zero = code.load(control(abi::ZERO));
    code.store(copy.at(0), zero);
    code.ret(0);
    code.bind(unsure);
    let status = code.call(Helper::ProbeReadKernel, args![copy, bytes, address]);
    code.ret(status);
    code
}

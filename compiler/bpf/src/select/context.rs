//! The intrinsics, and among them those for the probe's context and for stacks.

use rtap_asm::{Alu, Atomic, Helper, Size};
use rtap_diagnostic::Diagnostic;
use rtap_ir::abi::{self, Loss};
use rtap_ir::{BinaryOp, Inst, Intrinsic, Moment, Op, ProgramKind, SubjectId, Value};

use super::{Selector, control, count};
use crate::code::{Address, Operand, Unary, Var, args};
use crate::stacks::{self, Request, TaskOrigin};

impl Selector<'_> {
    pub(super) fn intrinsic(
        &mut self,
        intrinsic: Intrinsic,
        inst: &Inst,
    ) -> Result<(), Diagnostic> {
        use Intrinsic as I;
        let (args, results, context) = (&inst.args, &inst.results, self.frame.context);
        match intrinsic {
            I::Length => self.define_as(results[0], |this| this.length(args[0])),
            I::ByteAt => self.define_as(results[0], |this| this.item(args[0], args[1], Size::U8)),
            I::StackWord => {
                self.define_as(results[0], |this| this.item(args[0], args[1], Size::U64))
            }
            I::Compare => {
                self.define_as(results[0], |this| this.compare(args[0], args[1], results[0]))
            }
            I::PidTid => self.define_as(results[0], Self::ids),
            I::Tid => self.define_as(results[0], Self::tid),
            I::GidUid => self
                .define_as(results[0], |this| this.code.query(Helper::GetCurrentUidGid, args![])),
            I::Cpu => self
                .define_as(results[0], |this| this.code.query(Helper::GetSmpProcessorId, args![])),
            I::MonotonicClock => {
                self.define_as(results[0], |this| this.code.query(Helper::KtimeGetNs, args![]))
            }
            I::Cookie => self.define_as(results[0], |this| {
                this.code.query(Helper::GetAttachCookie, args![context])
            }),
            I::FunctionAddress => self
                .define_as(results[0], |this| this.code.query(Helper::GetFuncIp, args![context])),
            I::Target => self.define_as(results[0], |this| this.code.load(control(abi::TARGET))),
            I::OwnPid => self.define_as(results[0], |this| this.code.load(control(abi::OWN_PID))),
            I::Random => {
                let bits = self.code.query(Helper::GetPrandomU32, args![]);
                self.define_as(results[0], |this| this.code.alu(Alu::And, bits, u32::MAX));
            }
            I::WallClock => {
                let now = self.code.query(Helper::KtimeGetNs, args![]);
                let offset = self.code.load(control(abi::CLOCK_OFFSET));
                self.define_as(results[0], |this| this.code.alu(Alu::Add, now, offset));
            }
            I::CurrentTask | I::AnyTask => {
                let task = self.current_task();
                self.define_as(results[0], |this| this.code.unary(Unary::ForgetType, task));
            }
            I::Register => {
                let offset = self.fixed(args[0])?;
                self.define_as(results[0], |this| this.register(context, offset));
            }
            I::Argument => {
                let nth = self.fixed(args[0])?;
                self.define_as(results[0], |this| this.argument(nth));
            }
            I::SyscallRegister | I::UserRegister => {
                let (registers, offset) = (self.user_registers(), self.fixed(args[0])?);
                self.define_as(results[0], |this| this.register(registers, offset));
            }
            I::IsConfined => {
                let cgroup = self.maps.cgroup();
                let answer = self.code.query(Helper::CurrentTaskUnderCgroup, args![cgroup, 0]);
                let is_one =
                    super::arithmetic::apply(&mut self.code, BinaryOp::Eq, answer.into(), 1.into());
                self.define(results[0], is_one);
            }
            I::Prefault => {
                let (copy, address) = (self.temporary_on_stack(8), self.long(args[0]));
                self.code.call(Helper::CopyFromUser, args![copy, 1, address]);
            }
            I::MissReturns => {
                let (count, amount) = (
                    abi::loss_offset(self.module, self.unit.subject, Loss::Return),
                    self.long(args[0]),
                );
                self.code.atomic(Atomic::Add, control(count), amount);
            }
            I::FunctionResult => {
                let word = self.temporary_on_stack(8);
                self.code.store(word, 0);
                self.code.call(Helper::GetFuncRet, args![context, word]);
                self.define_as(results[0], |this| this.code.load(word));
            }
            I::ReadCounter => self.read_counter(inst),
            I::CountError => {
                self.define_as(results[0], |this| this.code.fetch_add(control(abi::TOLERATED), 1))
            }
            I::Append => self.concat(args, results[0]),
            I::KernelName => self.kernel_name(args[0], self.fixed(args[1])? != 0, results),
            I::Character => self.character(args[0], results[0]),
            I::Substring => self.substring(args[0], args[1], args[2], results[0]),
            I::Digits => {
                let (radix, upper) = (self.fixed(args[1])?, self.fixed(args[2])?);
                self.digits(args[0], radix.into(), upper != 0, results[0]);
            }
            I::Execname => self.execname(results[0]),
            I::ReadKernel => self.read_number(Helper::ProbeReadKernel, inst)?,
            I::ReadUser => self.read_number(Helper::ProbeReadUser, inst)?,
            I::ReadKernelString => self.read_buffer(Helper::ProbeReadKernelStr, inst),
            I::ReadUserString => self.read_buffer(Helper::ProbeReadUserStr, inst),
            I::ReadKernelBytes => self.read_buffer(Helper::ProbeReadKernel, inst),
            I::ReadUserBytes => self.read_buffer(Helper::ProbeReadUser, inst),
            I::KernelStack | I::TaskStack | I::UserStack | I::UserAddresses | I::UserPlace => {
                self.capture(intrinsic, inst)?
            }
            I::Dispatch => self.dispatch(args[0], args[1])?,
            I::Exit => {
                let now = self.code.call(Helper::KtimeGetNs, args![]);
                self.code.compare_exchange(control(abi::CLOSED_AT), 0.into(), now.into());
                self.code.store(control(abi::EXITED), 1);
                self.close_gate();
            }
            I::Enter => {
                // Either the runtime sees this run, or the run sees the new epoch.
                self.count_in_flight(1);
                self.fence();
                self.read_gate_anew();
            }
            I::Leave => {
                self.send_so_far();
                // The runtime reads the run's changes once it no longer counts.
                self.fence();
                self.count_in_flight(-1);
            }
            I::Switch => {
                // The runtime goes on to read the counts of runs in flight.
                self.code.atomic(Atomic::Xor, control(abi::GATE), abi::GATE_EPOCH as i64);
                self.fence();
            }
            I::Exited => self.define_as(results[0], |this| this.code.load(control(abi::EXITED))),
            I::ClosedAt => {
                self.define_as(results[0], |this| this.code.load(control(abi::CLOSED_AT)))
            }
            I::Lose => {
                let loss = Loss::ALL.get(self.fixed(args[0])? as usize);
                let loss = *loss.ok_or_else(|| self.fault("no such loss"))?;
                let subject = SubjectId(self.fixed(args[1])?);
                if subject >= self.module.subjects.next_idx() {
                    return Err(self.fault("no such subject"));
                }
                count(&mut self.code, control(abi::loss_offset(self.module, subject, loss)));
            }
            // Userspace or the compiler sees to these.
            I::StackText
            | I::KernelSymbols
            | I::UserSymbols
            | I::HistogramText
            | I::RegexGroup
            | I::Printable
            | I::OuterPid
            | I::ZoneOffset
            | I::ZoneName
            | I::Warn
            | I::System
            | I::SwitchFile
            | I::StartGlobal
            | I::EndGlobal
            | I::RemoteId
            | I::RemoteName
            | I::SessionName
            | I::Exchanged
            | I::Exchange
            | I::ProbeKind
            | I::SiteText
            | I::JsonText
            | I::NextTask
            | I::WaitingStack
            | I::DescribeProfile
            | I::MaxString
            | I::MaxBacktrace
            | I::Cgroup
            | I::Abort
            | I::SiteId
            | I::SiteFrame
            | I::SiteShift
            | I::Spend
            | I::Expect
            | I::Refuse => {
                return Err(
                    self.fault(&format!("{} in a kernel handler", intrinsic.signature().name))
                );
            }
        }
        Ok(())
    }

    fn define_as<T: Into<Operand>>(&mut self, value: Value, compute: impl FnOnce(&mut Self) -> T) {
        let number = compute(self);
        self.define(value, number);
    }

    fn read_counter(&mut self, inst: &Inst) {
        let count = self.module.counters.len() as u32;
        let counters = self.maps.counters(count.max(1));
        let (cpu, nth) =
            (self.code.query(Helper::GetSmpProcessorId, args![]), self.long(inst.args[0]));
        let first = self.code.alu(Alu::Mul, cpu, count);
        let index = self.code.alu(Alu::Add, first, nth);
        // Some builds of 6.12 lack the newer helper, which gives an error apart from the count.
        let reading = self.code.call(Helper::PerfEventRead, args![counters, index]);
        self.define(inst.results[0], reading);
        let ok = super::arithmetic::apply(&mut self.code, BinaryOp::Ge, reading.into(), 0.into());
        self.define(inst.results[1], ok);
    }

    /// A run that is stopped in between stays counted, and the runtime then waits the slow way.
    fn count_in_flight(&mut self, change: i32) {
        let lanes = self.lanes();
        self.code.atomic(Atomic::Add, lanes + rtap_ir::heap::IN_FLIGHT, change);
    }

    /// Whoever sees it closed must see why.
    pub(super) fn close_gate(&mut self) {
        self.fence();
        self.code.atomic(Atomic::And, control(abi::GATE), !abi::GATE_OPEN as i64);
    }

    /// At an exit, it is as it will be once the function has returned.
    fn register(&mut self, registers: Var, offset: u32) -> Operand {
        let architecture = self.module.architecture;
        let moves =
            [architecture.stack_pointer, architecture.program_counter].map(|it| it.offset() as u32);
        if architecture.narrow_register.is_some_and(|it| it.offset() == offset.into()) {
            let word = self.code.load_sized(Size::U32, registers.at(offset));
            let high = self.code.alu(Alu::Lsh, word, 32);
            return self.code.alu(Alu::Arsh, high, 32);
        }
        if self.unit.kind.moment() != Some(Moment::Exit) || !moves.contains(&offset) {
            return self.code.load(registers.at(offset)).into();
        }
        if let Some(link) = architecture.link_register.filter(|_| offset == moves[1]) {
            return self.code.load(registers.at(link.offset() as u32)).into();
        }
        let stack = self.code.load(registers.at(moves[0]));
        if offset == moves[0] {
            return self.code.alu(Alu::Add, stack, architecture.return_address_size);
        }
        let copy = self.temporary_on_stack(8);
        self.code.call(Helper::ProbeReadUser, args![copy, 8, stack]);
        self.code.load(copy).into()
    }

    pub(super) fn fixed(&self, value: Value) -> Result<u32, Diagnostic> {
        let small = self.constant(value).and_then(|constant| u16::try_from(constant).ok());
        small.map(u32::from).ok_or_else(|| {
            self.refusal("in a kernel handler, this argument must be a small constant".into())
        })
    }

    fn argument(&mut self, nth: u32) -> Operand {
        let word = self.frame.context.at(8 * nth);
        let argument = match (self.unit.kind, nth) {
            // Only the number of a call lies alike in a BTF tracepoint's context and in a perf event's.
            (ProgramKind::Syscall { .. }, 0) => self.user_registers(),
            (ProgramKind::Syscall { returns: true, .. }, _) => {
                let (registers, [result, _]) =
                    (self.user_registers(), self.module.architecture.return_words);
                self.code.load(registers.at(result.offset() as u32))
            }
            (
                ProgramKind::Syscall { .. } | ProgramKind::RawTracepoint | ProgramKind::Instant,
                _,
            ) => self.code.load(word),
            // A typed program may not load every argument: not a pointer to a function, for one.
            _ => return self.word_at(word),
        };
        if nth == 0 { self.code.unary(Unary::ForgetType, argument) } else { argument.into() }
    }

    /// A word that is sure to be readable, though the verifier does not know it.
    fn word_at(&mut self, address: Address) -> Operand {
        let copy = self.temporary_on_stack(8);
        self.code.copy_bytes(copy, address, 8);
        self.code.load(copy).into()
    }

    fn capture(&mut self, intrinsic: Intrinsic, inst: &Inst) -> Result<(), Diagnostic> {
        let task = match inst.args.first().and_then(|&task| self.definition(task)) {
            _ if intrinsic != Intrinsic::TaskStack || self.is_current_task(inst.args[0]) => {
                TaskOrigin::Current
            }
            Some(Inst { op: Op::Intrinsic(Intrinsic::Argument), args, .. }) => {
                TaskOrigin::Argument(self.fixed(args[0])?)
            }
            _ => TaskOrigin::Unknown,
        };
        let request = Request { intrinsic, task };
        let capture = match self.captures.get(&request) {
            Some(&capture) => capture,
            None => stacks::capture(request, self.module, self.unit, self.maps, &mut self.routines)
                .map_err(|message| self.refusal(message))?,
        };
        self.captures.insert(request, capture);

        let (result, ty) = (inst.results[0], self.type_of(inst.results[0]));
        let stack = ty.bound().map(|_| self.room(result, ty.stored_size(), true));
        let working = self.temporary_in_scratch(capture.working_bytes.max(8));
        let argument = inst.args.first().map_or(0.into(), |&argument| self.long(argument));
        let frames = stack.map_or(working, |stack| stack + 8);
        let args = args![self.frame.context, frames, working, argument];
        let returned = self.code.call_routine(capture.routine, args);
        match stack {
            Some(stack) => self.code.store(stack, returned),
            None => self.define(result, returned),
        }
        Ok(())
    }

    /// Ends the handler, whether or not the slot has a program.
    fn dispatch(&mut self, table: Value, slot: Value) -> Result<(), Diagnostic> {
        if self.flow.nest(self.block).is_some() {
            return Err(self.fault("a dispatch inside a loop"));
        }
        let table = self.maps.dispatch(self.fixed(table)? as u8);
        let slot = self.long(slot);
        if self.holds_scratch(self.block) {
            self.release_scratch();
        }
        // The helper would look only at the low half.
        let slot = self.code.limit(slot, abi::DISPATCH_SLOTS - 1, self.exits.leave);
        self.code.call(Helper::TailCall, args![self.frame.context, table, slot]);
        self.code.jump(self.exits.leave);
        Ok(())
    }
}

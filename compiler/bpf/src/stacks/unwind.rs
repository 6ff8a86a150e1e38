//! Unwinds a user stack with the runtime's tables, a frame for each turn of `bpf_loop`.

use rtap_asm::Reg::{R0, R1, R2, R3, R4, R8, R9};
use rtap_asm::Size::{U32, U64};
use rtap_asm::{Alu, Cond, Helper, Label, Reg, Routine, Routines};
use rtap_ir::stacks::{self, CopyWord, Detail, Member, NODE_LEVELS, NODE_ROWS, Place, Rule, Step};
use rtap_ir::{MapRole, Module, Moment};

use super::steps::{RULE, read_stack, step, step_of_rule};
use super::work::{Builder, HEADER, PAGE, STACK, Variable, WORK};
use super::{area, python};
use crate::maps::Maps;

const VM_EXEC: i32 = 4;
const RED_ZONE: i32 = 128;
/// The kernel lets a thread have no more uretprobes pending.
const MAX_PENDING_RETURNS: i32 = 64;

#[derive(Clone, Copy)]
struct Shape {
    with_addresses: bool,
    max_frames: i32,
}

impl Shape {
    fn flags(self) -> i32 {
        (stacks::USER | if self.with_addresses { stacks::WITH_ADDRESSES } else { 0 }) as i32
    }

    fn frame_bytes(self) -> i32 {
        if self.with_addresses { 16 } else { 8 }
    }
}

/// The routine of `Intrinsic::UserStack` or `Intrinsic::UserAddresses`.
pub fn stack(
    with_addresses: bool,
    moment: Option<Moment>,
    module: &Module,
    maps: &mut Maps,
    routines: &mut Routines,
) -> Routine {
    let shape = Shape { with_addresses, max_frames: module.limits.max_backtrace as i32 };
    let turn = turn(shape, module, maps, routines);
    let mut b = Builder::new(&module.members);
    let [no_uprobes, unwind, empty] = [(); 3].map(|()| b.label());
    let (task, memory) = (R8, R9);
    b.mov(STACK, R2);
    b.mov(WORK, R3);
    b.set(Variable::Pc, R4);
    b.store(U64, STACK, 0, shape.flags());
    b.store(U64, STACK, 8, 0);
    b.call(Helper::GetCurrentTask);
    b.mov(task, R0);
    b.member(memory, task, Member::TaskMemory);
    b.branch(Cond::Eq, memory, 0, empty);
    area::enter_process(&mut b, memory);
    b.member(R0, memory, Member::MemoryUprobeArea);
    b.branch(Cond::Eq, R0, 0, no_uprobes);
    b.member(R0, R0, Member::UprobeAreaStart);
    b.set(Variable::Trampoline, R0);
    b.member(R0, task, Member::TaskUprobes);
    let has_returns = b.label();
    b.branch(Cond::Eq, R0, 0, has_returns);
    b.member(R0, R0, Member::UprobesReturns);
    b.jump(has_returns);
    b.bind(no_uprobes);
    b.set(Variable::Trampoline, 0);
    b.bind(has_returns);
    b.set(Variable::Returns, R0);

    // Whatever the probe, the user's registers were saved on the way into the kernel.
    b.call(Helper::GetCurrentTaskBtf);
    b.mov(R1, R0);
    b.call(Helper::TaskPtRegs);
    let architecture = module.architecture;
    let variables = [Variable::Sp, Variable::Fp, Variable::Link, Variable::Spare];
    for (variable, register) in variables.into_iter().zip(architecture.unwinding_registers()) {
        b.load(U64, R1, R0, register.offset() as i16);
        b.set(variable, R1);
    }
    b.load(U64, R1, R0, architecture.program_counter.offset() as i16);
    b.get(R2, Variable::Pc);
    b.alu(Alu::Sub, R1, R2);
    b.set(Variable::Pc, R1);
    // A worker that the kernel runs for a process has never been in user mode.
    b.branch(Cond::Eq, R1, 0, empty);
    let (mode, mask, in_64_bits) = architecture.unwinding.mode;
    b.load(U64, R2, R0, mode.offset() as i16);
    b.alu(Alu::And, R2, mask);
    b.branch(Cond::Eq, R2, in_64_bits, unwind);
    // A 32-bit process has another vDSO and smaller frames.
    b.set(Variable::Vdso, 0);
    b.set(Variable::Fp, 1);
    b.bind(unwind);
    if moment == Some(Moment::Exit) && architecture.link_register.is_some() {
        b.get(R8, Variable::Link);
        b.set(Variable::Pc, R8);
    } else if moment == Some(Moment::Exit) {
        b.get(R8, Variable::Sp);
        read_stack(&mut b, Variable::Pc, R8, 0, empty);
        b.alu(Alu::Add, R8, 8);
        b.set(Variable::Sp, R8);
    }
    use Variable::{AfterCall, Frames, IsSpGuessed, LacksTable, LastFile, PythonFile, SpareAt};
    [AfterCall, Frames, SpareAt, IsSpGuessed, LacksTable, LastFile, PythonFile]
        .into_iter()
        .for_each(|it| b.set(it, 0));
    b.call(Helper::GetCurrentPidTgid);
    b.alu(Alu::Rsh, R0, 32);
    b.set(Variable::Process, R0);
    b.store(U64, STACK, 0, shape.flags() | stacks::TRUNCATED as i32);
    b.repeat(shape.max_frames, turn);
    send_copy(&mut b, shape, maps);
    if !with_addresses {
        python::add_frames(&mut b, module, maps, routines);
    }

    b.get(R0, Variable::Frames);
    b.branch(Cond::Gt, R0, shape.max_frames, empty);
    b.alu(Alu::Mul, R0, shape.frame_bytes());
    b.alu(Alu::Add, R0, i32::from(HEADER));
    b.exit();
    b.bind(empty);
    b.leave(HEADER.into());
    routines.define("user_stack", b.asm)
}

/// If a table was missing, leaves the rest of the stack to the runtime.
fn send_copy(b: &mut Builder<'_>, shape: Shape, maps: &mut Maps) {
    let (record, start, done) = (R8, R9, b.label());
    let at = |word: CopyWord| 8 * word as i16;
    b.get(R1, Variable::LacksTable);
    b.branch(Cond::Eq, R1, 0, done);
    // Half of the ring is left for Python's names.
    b.map(R1, maps.ring(MapRole::StackDetails));
    b.mov(R2, 0);
    b.call(Helper::RingbufQuery);
    b.branch(Cond::Gt, R0, stacks::DETAILS_BYTES as i32 / 2, done);
    b.call(Helper::GetSmpProcessorId);
    b.mov(start, R0);
    b.call(Helper::KtimeGetNs);
    b.alu(Alu::Lsh, R0, 12);
    b.alu(Alu::Xor, R0, start);
    b.keep_low_bits(R0, Place::CONTINUED.trailing_zeros() as i32);
    b.constant(R1, Place::CONTINUED as i64);
    b.alu(Alu::Or, R0, R1);
    b.set(Variable::Id, R0);
    let bytes = stacks::COPY_HEADER_BYTES + stacks::COPY_PAGES * stacks::COPY_PAGE_BYTES;
    b.start_detail(maps, record, Detail::StackCopy, bytes, done);
    for (word, variable) in [
        (CopyWord::Process, Variable::Process),
        (CopyWord::Pc, Variable::Pc),
        (CopyWord::Sp, Variable::Sp),
        (CopyWord::Fp, Variable::Fp),
        (CopyWord::Link, Variable::Link),
        (CopyWord::Spare, Variable::Spare),
        (CopyWord::SpareAt, Variable::SpareAt),
        (CopyWord::IsSpGuessed, Variable::IsSpGuessed),
        (CopyWord::AfterCall, Variable::AfterCall),
    ] {
        b.get(R1, variable);
        b.store(U64, record, at(word), R1);
    }
    // A function that calls nothing may keep its registers just below the stack pointer.
    b.get(start, Variable::Sp);
    b.alu(Alu::Sub, start, RED_ZONE);
    b.alu(Alu::And, start, -PAGE);
    b.store(U64, record, at(CopyWord::Start), start);
    b.store(U64, record, at(CopyWord::Copied), 0);
    for page in 0..stacks::COPY_PAGES as i32 {
        b.address(R1, record, stacks::COPY_HEADER_BYTES as i32 + page * PAGE);
        b.mov(R2, PAGE);
        b.address(R3, start, page * PAGE);
        b.call(Helper::ProbeReadUser);
        b.alu(Alu::Rsh, R0, 63);
        b.alu(Alu::Xor, R0, 1);
        b.alu(Alu::Lsh, R0, page);
        b.load(U64, R1, record, at(CopyWord::Copied));
        b.alu(Alu::Or, R1, R0);
        b.store(U64, record, at(CopyWord::Copied), R1);
    }
    b.send_detail(record);
    b.get(R0, Variable::Id);
    b.next_frame(shape.max_frames, shape.frame_bytes(), done);
    b.store(U64, R1, HEADER, R0);
    if shape.with_addresses {
        b.store(U64, R1, HEADER + 8, 0);
    }
    b.bind(done);
}

/// Records the frame at `Pc`, and moves to its caller's.
fn turn(shape: Shape, module: &Module, maps: &mut Maps, routines: &mut Routines) -> Routine {
    let search = area::search_turn(module, routines);
    let mut b = Builder::for_turn(&module.members);
    let (stop, complete) = (b.label(), b.label());
    restore_return_address(&mut b, module, stop);

    // A call may be the last instruction of its function.
    b.get(R9, Variable::Pc);
    b.get(R1, Variable::AfterCall);
    b.alu(Alu::Sub, R9, R1);
    area::find(&mut b, search, R9, stop);
    b.get(R1, Variable::AreaFlags);
    b.alu(Alu::And, R1, VM_EXEC);
    b.branch(Cond::Eq, R1, 0, stop);

    if !shape.with_addresses {
        python::recognise(&mut b, maps);
    }
    find_rule(&mut b, maps, R9);
    record(&mut b, shape, stop);
    step(&mut b, module, [stop, complete]);
    b.leave(0);
    b.bind(complete);
    b.store(U64, STACK, 0, shape.flags());
    b.bind(stop);
    b.leave(1);
    routines.define("unwind_frame", b.asm)
}

/// Undoes what a uretprobe did to the return address in `Pc`.
fn restore_return_address(b: &mut Builder<'_>, module: &Module, stop: Label) {
    let [next, found, done] = [(); 3].map(|()| b.label());
    let (record, tries) = (R8, R9);
    b.get(R1, Variable::Pc);
    b.get(R2, Variable::Trampoline);
    b.branch(Cond::Ne, R1, R2, done);
    b.get(record, Variable::Returns);
    b.mov(tries, 0);
    b.bind(next);
    b.branch(Cond::Eq, record, 0, stop);
    b.member(R1, record, Member::ReturnStack);
    b.alu(Alu::Add, R1, module.architecture.return_address_size as i32);
    b.get(R2, Variable::Sp);
    b.branch(Cond::Eq, R1, R2, found);
    if module.architecture.link_register.is_some() {
        let passed = b.label();
        b.branch(Cond::Lt, R1, R2, passed);
        b.get(R2, Variable::IsSpGuessed);
        b.branch(Cond::Ne, R2, 0, found);
        b.bind(passed);
    }
    b.member(record, record, Member::ReturnNext);
    b.alu(Alu::Add, tries, 1);
    b.branch(Cond::Lt, tries, MAX_PENDING_RETURNS, next);
    b.jump(stop);
    b.bind(found);
    b.set(Variable::Returns, record);
    b.member(R1, record, Member::ReturnAddress);
    b.set(Variable::Pc, R1);
    b.bind(done);
}

/// Sets [`RULE`] for an address in the last mapping, and destroys `address`.
fn find_rule(b: &mut Builder<'_>, maps: &mut Maps, address: Reg) {
    let [in_file, missing, unsupported, done] = [(); 4].map(|()| b.label());
    // The kernel runs a copy of a probed instruction here, out of its context.
    b.get(R1, Variable::AreaStart);
    b.get(R2, Variable::Trampoline);
    b.branch(Cond::Eq, R1, R2, unsupported);
    b.mov(RULE, Rule::bare(Step::FramePointer).0 as i32);
    b.get(R1, Variable::AreaFile);
    b.branch(Cond::Ne, R1, 0, in_file);
    b.load(U64, R1, STACK, 8);
    b.branch(Cond::Ne, R1, 0, done);
    b.get(R1, Variable::Process);
    b.store(U64, STACK, 8, R1);
    b.alu(Alu::Or, R1, stacks::WANTED_PROCESS as i32);
    b.set(Variable::Word, R1);
    b.want(maps, Variable::Word);
    b.jump(done);
    b.bind(in_file);
    let offset = address;
    b.get(R1, Variable::AreaBias);
    b.alu(Alu::Add, offset, R1);
    b.keep_low_bits(offset, Place::OFFSET_BITS as i32);
    b.mov(RULE, 0);
    for _ in 0..NODE_LEVELS {
        b.alu(Alu::Rsh, RULE, Rule::WORDS_SHIFT as i32);
        area::look_up_node(b, maps, RULE);
        b.branch(Cond::Eq, R0, 0, missing);
        // A binary search without branches, so that the verifier has one path to walk.
        let half = NODE_ROWS.ilog2();
        let strides = [NODE_ROWS - (1 << half)].into_iter().chain((0..half).rev().map(|n| 1 << n));
        for stride in strides {
            b.load(U32, R1, R0, stride as i16 * 8);
            b.alu(Alu::Sub, R1, offset);
            b.alu(Alu::Sub, R1, 1);
            b.alu(Alu::Rsh, R1, 63);
            b.alu(Alu::Mul, R1, stride as i32 * 8);
            b.alu(Alu::Add, R0, R1);
        }
        b.load(U32, RULE, R0, 4);
        step_of_rule(b, R1);
        b.branch(Cond::Ne, R1, Step::Node as i32, done);
    }
    b.bind(missing);
    b.want(maps, Variable::AreaFile);
    b.set(Variable::LacksTable, 1);
    b.bind(unsupported);
    b.mov(RULE, Rule::bare(Step::Unsupported).0 as i32);
    b.bind(done);
}

fn record(b: &mut Builder<'_>, shape: Shape, stop: Label) {
    let exact = b.label();
    b.get(R3, Variable::Pc);
    area::compose_place(b, R3);
    // A signal handler returns to the very start of its trampoline.
    step_of_rule(b, R1);
    b.branch(Cond::Eq, R1, Step::Signal as i32, exact);
    b.get(R1, Variable::AfterCall);
    b.alu(Alu::Lsh, R1, Place::AFTER_CALL.trailing_zeros() as i32);
    b.alu(Alu::Or, R0, R1);
    b.bind(exact);
    b.next_frame(shape.max_frames, shape.frame_bytes(), stop);
    b.store(U64, R1, HEADER, R0);
    if shape.with_addresses {
        b.store(U64, R1, HEADER + 8, R3);
    }
}

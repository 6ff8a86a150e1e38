//! Adds the current thread's Python frames to a stack that has passed through an interpreter.

use rtap_asm::Reg::{R0, R1, R2, R3, R4, R8, R9};
use rtap_asm::Size::U64;
use rtap_asm::{Alu, Cond, Helper, Reg, Routine, Routines};
use rtap_ir::stacks::python::{self, Fact, Frame};
use rtap_ir::stacks::{self, Detail, FileKey, Member};
use rtap_ir::{BpfMap, MapKind, MapRole, Module};

use super::area;
use super::work::{Builder, HEADER, PAGE, STACK, Variable, WORK, fact};
use crate::maps::Maps;

/// Notes the last mapping's file if it is an interpreter. It keeps R8 and R9.
pub fn recognise(b: &mut Builder<'_>, maps: &mut Maps) {
    let done = b.label();
    b.get(R1, Variable::AreaFile);
    b.get(R2, Variable::LastFile);
    b.branch(Cond::Eq, R1, R2, done);
    b.set(Variable::LastFile, R1);
    b.get(R2, Variable::PythonFile);
    b.branch(Cond::Ne, R2, 0, done);
    area::look_up_node(b, maps, python::LAYOUT_NODE as i32);
    b.branch(Cond::Eq, R0, 0, done);
    for &it in Fact::ALL {
        b.load(U64, R1, R0, it as i16 * 8);
        b.store(U64, WORK, fact(it), R1);
    }
    b.get(R1, Variable::AreaFile);
    b.set(Variable::PythonFile, R1);
    b.get(R1, Variable::AreaBias);
    b.negate(R1);
    b.set(Variable::Interpreter, R1);
    b.bind(done);
}

pub fn add_frames(b: &mut Builder<'_>, module: &Module, maps: &mut Maps, routines: &mut Routines) {
    let done = b.label();
    b.get(R1, Variable::PythonFile);
    b.branch(Cond::Eq, R1, 0, done);
    b.get(R8, Variable::Interpreter);
    follow(b, R1, R8, Fact::Interpreters);
    b.set(Variable::Interpreter, R1);
    b.call(Helper::GetCurrentTask);
    b.mov(R8, R0);
    b.member(R1, R8, Member::TaskThreadPointer);
    b.set(Variable::ThreadPointer, R1);
    if !module.architecture.knows_thread_pointer {
        // The kernel has given every thread but the first its pointer.
        let later = b.label();
        b.set(Variable::ThreadId, R1);
        b.call(Helper::GetCurrentPidTgid);
        b.keep_low_bits(R0, 32);
        b.get(R1, Variable::Process);
        b.branch(Cond::Ne, R0, R1, later);
        b.member(R1, R8, Member::TaskIdAddress);
        b.set(Variable::ThreadId, R1);
        b.bind(later);
    }
    b.set(Variable::Thread, 0);
    b.set(Variable::PythonFrame, 0);
    b.repeat(python::MAX_THREADS as i32, search_turn(module, routines));
    b.repeat(module.limits.max_backtrace as i32 + 1, frame_turn(module, maps, routines));
    b.bind(done);
}

/// `dst = base->member`, or 0 if that cannot be read.
fn follow(b: &mut Builder<'_>, dst: Reg, base: Reg, member: Fact) {
    b.load(U64, R3, WORK, fact(member));
    b.alu(Alu::Add, R3, base);
    b.read(Helper::ProbeReadUser, Variable::Word, 8, R3, 0);
    b.get(dst, Variable::Word);
}

/// Looks at one thread, or moves on to the next interpreter.
fn search_turn(module: &Module, routines: &mut Routines) -> Routine {
    let mut b = Builder::for_turn(&module.members);
    let [has_thread, is_own, has_frame, again, stop] = [(); 5].map(|()| b.label());
    b.get(R8, Variable::Thread);
    b.branch(Cond::Ne, R8, 0, has_thread);
    b.get(R8, Variable::Interpreter);
    b.branch(Cond::Eq, R8, 0, stop);
    for (variable, member) in
        [(Variable::Thread, Fact::Threads), (Variable::Interpreter, Fact::NextInterpreter)]
    {
        follow(&mut b, R1, R8, member);
        b.set(variable, R1);
    }
    b.jump(again);
    b.bind(has_thread);
    follow(&mut b, R1, R8, Fact::NextThread);
    b.set(Variable::Thread, R1);
    follow(&mut b, R1, R8, Fact::ThreadId);
    let hints = [Variable::ThreadPointer, Variable::ThreadId];
    for &hint in &hints[..if module.architecture.knows_thread_pointer { 1 } else { 2 }] {
        b.get(R2, hint);
        b.alu(Alu::Sub, R2, R1);
        b.branch(Cond::Lt, R2, python::THREAD_RECORD_BYTES as i32, is_own);
    }
    b.jump(again);
    b.bind(is_own);
    follow(&mut b, R8, R8, Fact::Frame);
    b.load(U64, R1, WORK, fact(Fact::InnerFrame));
    b.branch(Cond::Slt, R1, 0, has_frame);
    follow(&mut b, R8, R8, Fact::InnerFrame);
    b.bind(has_frame);
    b.set(Variable::PythonFrame, R8);
    b.branch(Cond::Ne, R8, 0, stop);
    b.bind(again);
    b.leave(0);
    b.bind(stop);
    b.leave(1);
    routines.define("python_thread", b.asm)
}

/// Records one frame, and moves to its caller.
fn frame_turn(module: &Module, maps: &mut Maps, routines: &mut Routines) -> Routine {
    let mut b = Builder::for_turn(&module.members);
    let [has_code, started, near, record, full, stop] = [(); 6].map(|()| b.label());
    let (frame, code) = (R8, R9);
    b.get(frame, Variable::PythonFrame);
    b.branch(Cond::Eq, frame, 0, stop);
    follow(&mut b, R1, frame, Fact::Caller);
    b.set(Variable::PythonFrame, R1);
    follow(&mut b, R1, frame, Fact::Entry);
    b.alu(Alu::And, R1, 0xff);
    b.constant(R2, Frame::MARK as i64);
    b.set(Variable::Recorded, R2);
    b.load(U64, R3, WORK, fact(Fact::EntryFrom));
    b.branch(Cond::Lt, R1, R3, has_code);
    b.constant(R2, (Frame::MARK | Frame::IS_ENTRY) as i64);
    b.set(Variable::Recorded, R2);
    b.load(U64, R1, WORK, fact(Fact::EntryHasCode));
    b.branch(Cond::Eq, R1, 0, record);

    b.bind(has_code);
    follow(&mut b, code, frame, Fact::Code);
    b.alu(Alu::And, code, !python::CODE_TAGS as i32);
    follow(&mut b, R1, frame, Fact::Instruction);
    b.load(U64, R2, WORK, fact(Fact::Instructions));
    b.alu(Alu::Sub, R1, R2);
    b.alu(Alu::Sub, R1, code);
    b.alu(Alu::Arsh, R1, 1);
    b.branch(Cond::Ne, R1, -1, started);
    b.mov(R1, 0);
    b.bind(started);
    b.branch(Cond::Le, R1, Frame::UNKNOWN_INSTRUCTION as i32, near);
    b.mov(R1, Frame::UNKNOWN_INSTRUCTION as i32);
    b.bind(near);
    add_to_record(&mut b, R1);
    identify(&mut b, code);
    b.alu(Alu::Lsh, R8, Frame::INSTRUCTION_BITS as i32);
    add_to_record(&mut b, R8);
    describe(&mut b, maps, code);

    b.bind(record);
    b.get(R0, Variable::Recorded);
    b.next_frame(module.limits.max_backtrace as i32, 8, full);
    b.store(U64, R1, HEADER, R0);
    b.leave(0);
    b.bind(full);
    b.store(U64, STACK, 0, (stacks::USER | stacks::TRUNCATED) as i32);
    b.bind(stop);
    b.leave(1);
    routines.define("python_frame", b.asm)
}

fn add_to_record(b: &mut Builder<'_>, bits: Reg) {
    b.get(R2, Variable::Recorded);
    b.alu(Alu::Or, R2, bits);
    b.set(Variable::Recorded, R2);
}

/// Puts an id in R8 and in `Id`. Another code object may come to have the same address.
fn identify(b: &mut Builder<'_>, code: Reg) {
    b.get(R8, Variable::Process);
    b.alu(Alu::Lsh, R8, 40);
    b.alu(Alu::Xor, R8, code);
    for member in [Fact::Name, Fact::Lines, Fact::FirstLine] {
        follow(b, R1, code, member);
        b.constant(R2, FileKey::MULTIPLIER as i64);
        b.alu(Alu::Mul, R8, R2);
        b.swap_bytes(R8);
        b.alu(Alu::Xor, R8, R1);
        b.alu(Alu::Mul, R8, R2);
    }
    b.alu(Alu::Rsh, R8, 64 - Frame::ID_BITS as i32);
    b.set(Variable::Id, R8);
}

/// Sends the names of a code object, unless they have been sent.
fn describe(b: &mut Builder<'_>, maps: &mut Maps, code: Reg) {
    let described = maps.intern(BpfMap {
        role: MapRole::DescribedCode,
        kind: MapKind::Hash { preallocated: true },
        key_size: 8,
        value_size: 8,
        entries: python::MAX_DESCRIBED,
        contents: Vec::new(),
    });
    let (record, done) = (R8, b.label());
    let name_it = |b: &mut Builder<'_>| {
        b.map(R1, described);
        b.address(R2, WORK, Variable::Id.offset().into());
    };
    name_it(b);
    b.call(Helper::MapLookupElem);
    b.branch(Cond::Ne, R0, 0, done);
    b.start_detail(maps, record, Detail::PythonCode, python::CODE_RECORD_BYTES, done);
    b.get(R1, Variable::PythonFile);
    b.store(U64, record, 16, R1);
    follow(b, R1, code, Fact::FirstLine);
    b.store(U64, record, 24, R1);
    for (member, at, bytes) in python::COPIES {
        let copied = b.label();
        follow(b, R3, code, member);
        b.address(R1, record, at as i32);
        b.mov(R2, bytes as i32);
        b.call(Helper::ProbeReadUser);
        b.branch(Cond::Eq, R0, 0, copied);
        // The object ends in its page, then.
        b.get(R3, Variable::Word);
        b.mov(R2, R3);
        b.negate(R2);
        b.alu(Alu::And, R2, PAGE - 1);
        b.branch(Cond::Gt, R2, bytes as i32, copied);
        b.address(R1, record, at as i32);
        b.call(Helper::ProbeReadUser);
        b.bind(copied);
    }
    b.send_detail(record);
    name_it(b);
    b.mov(R3, R2);
    b.mov(R4, 0);
    b.call(Helper::MapUpdateElem);
    b.bind(done);
}

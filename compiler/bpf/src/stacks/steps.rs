//! Takes a [`Step`] from a frame to its caller's. `runtime/src/stacks/walk.rs` does the same in userspace.

use rtap_asm::Reg::{R0, R1, R2, R3, R8, R9};
use rtap_asm::{Alu, Cond, Helper, Label, Reg};
use rtap_ir::Module;
use rtap_ir::stacks::{Rule, Step};

use super::work::{Builder, Variable};

pub const RULE: Reg = R8;
const CFA: Reg = R9;
/// The rule's words, until the first call.
const BYTES: Reg = R2;
/// An address that cannot be read.
const NOWHERE: i32 = -1;

/// Where the code of a step can go on.
#[derive(Clone, Copy)]
struct Ends {
    /// With [`CFA`] set: restores the registers that the rule lists.
    has_cfa: Label,
    /// With [`CFA`] and `Fp` set: reads the return address from just below.
    has_fp: Label,
    /// With `Pc` set to a return address.
    has_pc: Label,
    /// Takes [`Step::FramePointer`] instead.
    by_fp: Label,
    done: Label,
    stop: Label,
    complete: Label,
}

pub fn step_of_rule(b: &mut Builder<'_>, dst: Reg) {
    b.mov(dst, RULE);
    b.alu(Alu::And, dst, Rule::STEP_MASK as i32);
}

pub fn read_stack(b: &mut Builder<'_>, into: Variable, base: Reg, offset: i32, stop: Label) {
    b.read(Helper::ProbeReadUser, into, 8, base, offset);
    b.branch(Cond::Ne, R0, 0, stop);
}

/// Applies [`RULE`].
pub fn step(b: &mut Builder<'_>, module: &Module, [stop, complete]: [Label; 2]) {
    let [has_cfa, has_fp, has_pc, by_fp, done] = [(); 5].map(|()| b.label());
    let ends = Ends { has_cfa, has_fp, has_pc, by_fp, done, stop, complete };
    let architecture = module.architecture;
    b.mov(BYTES, RULE);
    b.alu(Alu::Rsh, BYTES, Rule::WORDS_SHIFT as i32);
    b.alu(Alu::Lsh, BYTES, 3);
    step_of_rule(b, R1);
    b.branch(Cond::Eq, R1, Step::Outermost as i32, complete);
    for &step in architecture.unwinding.steps {
        let other = b.label();
        b.branch(Cond::Ne, R1, step as i32, other);
        let then = case(b, step, module, ends);
        b.jump(then);
        b.bind(other);
    }
    b.jump(stop);

    if architecture.unwinding.steps.contains(&Step::FromSp) {
        b.bind(has_cfa);
        restore_listed(b, ends);
    }
    b.bind(has_fp);
    rise_to_cfa(b, stop);
    read_stack(b, Variable::Pc, CFA, -8, stop);
    b.bind(has_pc);
    b.set(Variable::AfterCall, 1);
    b.get(R1, Variable::Pc);
    if architecture.link_register.is_some() {
        // It may be signed.
        b.keep_low_bits(R1, module.features.paging.address_bits as i32);
        b.set(Variable::Pc, R1);
    }
    b.branch(Cond::Eq, R1, 0, complete);
    b.bind(done);
}

fn rise_to_cfa(b: &mut Builder<'_>, stop: Label) {
    b.get(R1, Variable::Sp);
    b.branch(Cond::Le, CFA, R1, stop);
    b.set(Variable::Sp, CFA);
}

/// Writes the code of one step, and says where it goes on.
fn case(b: &mut Builder<'_>, step: Step, module: &Module, ends: Ends) -> Label {
    let (architecture, stop) = (module.architecture, ends.stop);
    let from = |b: &mut Builder<'_>, base| {
        b.get(CFA, base);
        b.alu(Alu::Add, CFA, BYTES);
    };
    match step {
        Step::FromSp | Step::FromFp => {
            from(b, if step == Step::FromSp { Variable::Sp } else { Variable::Fp });
            ends.has_cfa
        }
        Step::FromSpare => {
            let known = b.label();
            b.mov(CFA, BYTES);
            b.get(R3, Variable::SpareAt);
            b.branch(Cond::Eq, R3, 0, known);
            read_stack(b, Variable::Spare, R3, 0, stop);
            b.bind(known);
            b.get(R3, Variable::Spare);
            b.alu(Alu::Add, CFA, R3);
            ends.has_cfa
        }
        Step::FramePointer => {
            b.bind(ends.by_fp);
            b.set(Variable::SpareAt, NOWHERE);
            b.set(Variable::IsSpGuessed, i32::from(architecture.link_register.is_some()));
            b.get(CFA, Variable::Fp);
            b.branch(Cond::Eq, CFA, 0, ends.complete);
            b.branch(Cond::Set, CFA, 7, stop);
            read_stack(b, Variable::Fp, CFA, 0, stop);
            b.alu(Alu::Add, CFA, 16);
            ends.has_fp
        }
        Step::SavedAboveSp => {
            from(b, Variable::Sp);
            read_stack(b, Variable::Word, CFA, 0, stop);
            b.get(CFA, Variable::Word);
            b.alu(Alu::Add, CFA, 8);
            ends.has_cfa
        }
        Step::SavedBelowFp => {
            b.set(Variable::SpareAt, NOWHERE);
            b.get(R8, Variable::Fp);
            b.mov(CFA, R8);
            b.alu(Alu::Sub, CFA, BYTES);
            read_stack(b, Variable::Word, CFA, 0, stop);
            b.get(CFA, Variable::Word);
            read_stack(b, Variable::Fp, R8, 0, stop);
            ends.has_fp
        }
        Step::Plt => {
            b.get(CFA, Variable::Sp);
            b.alu(Alu::Add, CFA, 8);
            b.get(R3, Variable::Pc);
            b.alu(Alu::And, R3, 15);
            b.alu(Alu::Lsh, R3, 3);
            b.branch(Cond::Lt, R3, BYTES, ends.has_fp);
            b.alu(Alu::Add, CFA, 8);
            ends.has_fp
        }
        Step::Signal => {
            b.get(R9, Variable::IsSpGuessed);
            b.branch(Cond::Ne, R9, 0, stop);
            b.get(R9, Variable::Sp);
            let all = [Variable::Pc, Variable::Sp, Variable::Fp, Variable::Link, Variable::Spare];
            for (register, at) in all.into_iter().zip(architecture.unwinding.signal_frame) {
                read_stack(b, register, R9, at, stop);
            }
            b.set(Variable::AfterCall, 0);
            b.set(Variable::SpareAt, 0);
            ends.done
        }
        Step::ReturnInLink => {
            b.get(R3, Variable::AfterCall);
            b.branch(Cond::Ne, R3, 0, stop);
            b.get(R3, Variable::Link);
            b.set(Variable::Pc, R3);
            from(b, Variable::Sp);
            b.set(Variable::Sp, CFA);
            ends.has_pc
        }
        Step::RecordFromSp => {
            let exact = b.label();
            b.get(R3, Variable::IsSpGuessed);
            b.branch(Cond::Eq, R3, 0, exact);
            b.branch(Cond::Set, RULE, Rule::FP_BELOW as i32, ends.by_fp);
            b.jump(stop);
            b.bind(exact);
            follow_record(b, Variable::Sp, ends)
        }
        Step::RecordFromFp => {
            b.set(Variable::IsSpGuessed, 0);
            follow_record(b, Variable::Fp, ends)
        }
        Step::Outermost | Step::Unsupported | Step::Node => stop,
    }
}

fn follow_record(b: &mut Builder<'_>, base: Variable, ends: Ends) -> Label {
    let [from_base, found, below] = [(); 3].map(|()| b.label());
    b.get(R3, base);
    b.mov(CFA, R3);
    b.alu(Alu::Add, CFA, BYTES);
    rise_to_cfa(b, ends.stop);
    let (record, distance) = (CFA, R1);
    b.mov(distance, RULE);
    b.alu(Alu::Rsh, distance, Rule::RECORD_SHIFT as i32);
    b.alu(Alu::And, distance, Rule::MAX_RECORD_WORDS as i32);
    b.alu(Alu::Lsh, distance, 3);
    b.branch(Cond::Set, RULE, Rule::RECORD_FROM_BASE as i32, from_base);
    b.alu(Alu::Sub, record, distance);
    b.jump(found);
    b.bind(from_base);
    b.mov(record, R3);
    b.alu(Alu::Add, record, distance);
    b.bind(found);
    read_stack(b, Variable::Pc, record, 0, ends.stop);
    b.branch(Cond::Set, RULE, Rule::FP_BELOW as i32, below);
    b.alu(Alu::And, RULE, Rule::FP_LOST as i32);
    b.branch(Cond::Eq, RULE, 0, ends.has_pc);
    b.set(Variable::Fp, NOWHERE);
    b.jump(ends.has_pc);
    b.bind(below);
    read_stack(b, Variable::Fp, record, -8, ends.stop);
    ends.has_pc
}

/// Notes where the caller's spare register is, and reads its frame pointer.
fn restore_listed(b: &mut Builder<'_>, ends: Ends) {
    let has_spare = b.label();
    b.mov(R1, RULE);
    b.alu(Alu::Rsh, R1, Rule::SAVED_SPARE_SHIFT as i32);
    b.alu(Alu::And, R1, Rule::SPARE_LOST as i32);
    b.branch(Cond::Eq, R1, 0, has_spare);
    b.set(Variable::SpareAt, NOWHERE);
    b.branch(Cond::Eq, R1, Rule::SPARE_LOST as i32, has_spare);
    b.alu(Alu::Mul, R1, -8);
    b.alu(Alu::Add, R1, CFA);
    b.set(Variable::SpareAt, R1);
    b.bind(has_spare);
    b.alu(Alu::Rsh, RULE, Rule::SAVED_FP_SHIFT as i32);
    b.alu(Alu::And, RULE, Rule::MAX_SAVED_FP as i32);
    b.branch(Cond::Eq, RULE, 0, ends.has_fp);
    b.alu(Alu::Lsh, RULE, 3);
    b.mov(R3, CFA);
    b.alu(Alu::Sub, R3, RULE);
    read_stack(b, Variable::Fp, R3, 0, ends.stop);
}

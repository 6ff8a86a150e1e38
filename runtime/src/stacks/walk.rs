//! Unwinds a stack in userspace, by the steps that the kernel's unwinder takes: that of a thread which
//! is waiting, or a copy of one for which the kernel had no table yet.

use rtap_ir::stacks::{Place, Rule, SIGNAL_FRAME, Step};

#[derive(Clone, Copy, Debug)]
pub struct Registers {
    pub pc: u64,
    pub sp: u64,
    pub bp: u64,
    pub bx: Option<u64>,
    pub di: u64,
    /// `pc` is a return address.
    pub after_call: bool,
}

/// Frames, innermost first, each with its address.
#[derive(Clone, Debug, Default)]
pub struct Walked {
    pub frames: Vec<(Place, u64)>,
    pub is_complete: bool,
}

enum Onward {
    To(Registers),
    Nowhere,
}

/// `locate` gives the place of an address, and the rule there. `read` gives a word of the stack.
pub fn walk(
    mut registers: Registers,
    most: usize,
    mut locate: impl FnMut(u64) -> Option<(Place, Rule)>,
    read: impl Fn(u64) -> Option<u64>,
) -> Walked {
    let mut walked = Walked::default();
    while walked.frames.len() < most {
        let before = u64::from(registers.after_call);
        let Some((place, rule)) = locate(registers.pc.wrapping_sub(before)) else { break };
        // A signal handler returns to the very start of its trampoline.
        let mark = if before == 1 && rule.step() != Step::Signal { Place::AFTER_CALL } else { 0 };
        walked.frames.push((Place((place.0 + before) | mark), registers.pc));
        match step(registers, rule, &read) {
            Some(Onward::To(caller)) => registers = caller,
            other => {
                walked.is_complete = other.is_some();
                break;
            }
        }
    }
    walked
}

fn step(own: Registers, rule: Rule, read: &impl Fn(u64) -> Option<u64>) -> Option<Onward> {
    let at = |base: u64, bytes: i64| base.wrapping_add_signed(bytes);
    let (bytes, mut caller) = (i64::from(rule.words()) * 8, Registers { after_call: true, ..own });
    let cfa = match rule.step() {
        Step::Outermost => return Some(Onward::Nowhere),
        Step::FramePointer if own.bp == 0 => return Some(Onward::Nowhere),
        Step::Unsupported | Step::Node => return None,
        Step::Signal => {
            let [di, bp, bx, sp, pc] = SIGNAL_FRAME.map(|offset| read(at(own.sp, offset.into())));
            return Some(Onward::To(Registers {
                pc: pc?,
                sp: sp?,
                bp: bp?,
                bx,
                di: di?,
                after_call: false,
            }));
        }
        Step::ReturnInDi => {
            let caller = Registers { pc: own.di, sp: at(own.sp, bytes), ..caller };
            return (!own.after_call).then_some(Onward::To(caller));
        }
        Step::FromSp => at(own.sp, bytes),
        Step::FromBp => at(own.bp, bytes),
        Step::FromBx => at(own.bx?, bytes),
        Step::SavedAboveSp => at(read(at(own.sp, bytes))?, 8),
        Step::Plt => at(own.sp, if (own.pc & 15) < rule.words().into() { 8 } else { 16 }),
        step @ (Step::FramePointer | Step::SavedBelowBp) => {
            (caller.bp, caller.bx) = (read(own.bp).filter(|_| own.bp.is_multiple_of(8))?, None);
            if step == Step::FramePointer { at(own.bp, 16) } else { read(at(own.bp, -bytes))? }
        }
    };
    let saved = |words: u32| read(at(cfa, -8 * i64::from(words)));
    match rule.saved_bx() {
        0 => {}
        Rule::BX_LOST => caller.bx = None,
        words => caller.bx = saved(words),
    }
    if rule.saved_bp() != 0 {
        caller.bp = saved(rule.saved_bp())?;
    }
    (caller.sp, caller.pc) = (cfa, saved(1).filter(|_| cfa > own.sp)?);
    Some(if caller.pc == 0 { Onward::Nowhere } else { Onward::To(caller) })
}

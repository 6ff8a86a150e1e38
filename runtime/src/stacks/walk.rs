//! Unwinds a stack in userspace, by the steps that the kernel's unwinder takes: that of a thread which
//! is waiting, or a copy of one for which the kernel had no table yet.

use rtap_ir::stacks::{CallersFp, Place, Rule, Step};
use rtap_ir::{Architecture, Register};

/// As [`Step`] names them.
#[derive(Clone, Copy, Debug)]
pub struct Registers {
    pub pc: u64,
    pub sp: u64,
    pub fp: u64,
    pub link: u64,
    pub spare: Option<u64>,
    /// `pc` is a return address.
    pub after_call: bool,
    /// `sp` is known only to be no more than the stack pointer.
    pub is_sp_guessed: bool,
}

impl Registers {
    /// Given all of a thread's.
    pub fn of(read: impl Fn(Register) -> u64) -> Registers {
        let host = Architecture::HOST;
        let [pc, sp, fp, link] =
            [host.program_counter, host.stack_pointer, host.frame_pointer, host.unwinding.link]
                .map(&read);
        let spare = host.unwinding.spare.map(read);
        Registers { pc, sp, fp, link, spare, after_call: false, is_sp_guessed: false }
    }
}

/// Frames, innermost first, each with its address.
#[derive(Clone, Debug, Default)]
pub struct Walked {
    pub frames: Vec<(Place, u64)>,
    pub is_complete: bool,
}

impl Walked {
    /// Whether it has a frame that only its process's perf map can name.
    pub fn has_generated_code(&self) -> bool {
        self.frames.iter().any(|(place, _)| place.in_file().is_none())
    }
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
        Step::FramePointer if own.fp == 0 => return Some(Onward::Nowhere),
        Step::Unsupported | Step::Node => return None,
        Step::Signal => {
            let offsets = Architecture::HOST.unwinding.signal_frame;
            let [pc, sp, fp, link, spare] = offsets.map(|offset| read(at(own.sp, offset.into())));
            let (pc, sp, fp, link) = (pc?, sp?, fp?, link?);
            let interrupted = Registers { pc, sp, fp, link, spare, after_call: false, ..own };
            return (!own.is_sp_guessed).then_some(Onward::To(interrupted));
        }
        Step::ReturnInLink => {
            let caller = Registers { pc: own.link, sp: at(own.sp, bytes), ..caller };
            return (!own.after_call).then(|| return_to(caller));
        }
        Step::RecordFromSp if own.is_sp_guessed => {
            (rule.record().callers_fp == CallersFp::Below).then_some(())?;
            return step(own, Rule::bare(Step::FramePointer), read);
        }
        step @ (Step::RecordFromSp | Step::RecordFromFp) => {
            let (base, record) =
                (if step == Step::RecordFromSp { own.sp } else { own.fp }, rule.record());
            let distance = 8 * i64::from(record.words);
            let address = at(base, if record.is_from_base { distance } else { bytes - distance });
            caller.fp = match record.callers_fp {
                CallersFp::Unchanged => own.fp,
                CallersFp::Below => read(at(address, -8))?,
                CallersFp::Lost => u64::MAX,
            };
            (caller.sp, caller.pc, caller.is_sp_guessed) = (at(base, bytes), read(address)?, false);
            return (caller.sp > own.sp).then(|| return_to(caller));
        }
        Step::FromSp => at(own.sp, bytes),
        Step::FromFp => at(own.fp, bytes),
        Step::FromSpare => at(own.spare?, bytes),
        Step::SavedAboveSp => at(read(at(own.sp, bytes))?, 8),
        Step::Plt => at(own.sp, if (own.pc & 15) < rule.words().into() { 8 } else { 16 }),
        step @ (Step::FramePointer | Step::SavedBelowFp) => {
            (caller.fp, caller.spare) = (read(own.fp).filter(|_| own.fp.is_multiple_of(8))?, None);
            caller.is_sp_guessed = Architecture::HOST.link_register.is_some();
            if step == Step::FramePointer { at(own.fp, 16) } else { read(at(own.fp, -bytes))? }
        }
    };
    let saved = |words: u32| read(at(cfa, -8 * i64::from(words)));
    match rule.saved_spare() {
        0 => {}
        Rule::SPARE_LOST => caller.spare = None,
        words => caller.spare = saved(words),
    }
    if rule.saved_fp() != 0 {
        caller.fp = saved(rule.saved_fp())?;
    }
    (caller.sp, caller.pc) = (cfa, saved(1).filter(|_| cfa > own.sp)?);
    Some(return_to(caller))
}

fn return_to(mut caller: Registers) -> Onward {
    if Architecture::HOST.link_register.is_some() {
        // It may be signed.
        caller.pc &= u64::MAX >> (64 - rtap_images::running_paging().address_bits);
    }
    if caller.pc == 0 { Onward::Nowhere } else { Onward::To(caller) }
}

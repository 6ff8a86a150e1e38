//! What naming and unwinding must know of a machine, with a module for each.

mod arm64;
mod x86_64;

use std::ops::Range;

use gimli::UnwindTableRow;
use rtap_images::Elf;
use rtap_ir::stacks::Rule;
use rtap_ir::{Architecture, InstructionSet};

/// A rule, and the addresses that it holds for.
pub type Stretch = (Range<u64>, Rule);
/// Gives a file's code from an address on.
pub type CodeAt<'a> = &'a dyn Fn(u64) -> Option<&'a [u8]>;

pub struct Conventions {
    /// The rule for a row of call frame information, given the section that it is from. `None` if
    /// no rule says the same.
    pub rule: fn(&UnwindTableRow<usize>, &[u8]) -> Option<Rule>,
    /// The code whose frames are known, though no information has them, or has them rightly.
    pub undescribed: fn(&Elf) -> Vec<Stretch>,
    /// Extends stretches, which are in order, over the gaps that libraries are known to leave.
    pub close_gaps: fn(CodeAt, &mut [Stretch]),
    /// Describes the start of a function, given its code and its address, until it has set up its
    /// frame pointer.
    pub prologue: fn(&[u8], u64) -> Vec<Stretch>,
    /// The rule for Go code that has moved the stack pointer by so many words.
    pub go_frame: fn(u32) -> Rule,
    /// The lowest address of the kernel's.
    pub kernel_start: u64,
    /// How far into a kernel function its call of a BPF trampoline returns, at most.
    pub entry_bytes: u64,
    /// Starts the name of the code through which an interrupt or exception enters the kernel.
    pub entry_stub_prefix: &'static str,
}

/// Those of the running kernel.
pub const HOST: &Conventions = conventions(Architecture::HOST);

pub const fn conventions(architecture: &Architecture) -> &'static Conventions {
    match architecture.instruction_set {
        InstructionSet::X86_64 => &x86_64::CONVENTIONS,
        InstructionSet::Arm64 => &arm64::CONVENTIONS,
    }
}

pub fn words(bytes: i64) -> Option<u32> {
    u32::try_from(bytes / 8).ok().filter(|_| bytes % 8 == 0)
}

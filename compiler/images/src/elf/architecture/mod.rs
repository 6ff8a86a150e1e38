//! The machines whose ELF files can be read, with a module for what is particular to each.

mod arm64;
mod x86_64;

use std::ops::{Range, RangeInclusive};

use rtap_ir::{Architecture, RegisterSet};

type Jumps = Vec<(u64, u64)>;
/// The addresses of each, and those of the words that it may jump through.
type Stubs = Vec<(Range<u64>, Vec<u64>)>;

/// Where a program's thread-local variables are.
#[derive(Clone, Copy)]
pub(super) enum ThreadLayout {
    /// They end at the thread pointer, whose second word points to the table of all files' variables.
    BelowPointer,
    /// They follow a header at the thread pointer, whose first word points to that table.
    AbovePointer { header: u64 },
}

/// In bytes. Only 64-bit files are read, whatever their machine.
pub const POINTER_SIZE: u8 = 8;

pub(super) struct ElfConventions {
    pub architecture: &'static Architecture,
    /// Its number in an ELF header.
    pub machine: u16,
    /// For messages.
    pub name: &'static str,
    pub frame_vendor: gimli::Vendor,
    /// How many bytes a kind of relocation writes, if it writes a plain address.
    pub absolute_relocation_size: fn(u32) -> Option<usize>,
    /// The linkage stubs in a section, given its code, its address and the size that it declares for them.
    pub stubs: fn(&[u8], u64, u64) -> Stubs,
    /// The instructions of some code at an address, up to the first that is not one.
    pub decode: fn(&[u8], u64) -> Vec<crate::Instruction>,
    /// How far back the instructions before one can matter to it. With 0, they cannot be found.
    pub context_bytes: u64,
    /// Of the first instruction of some code.
    pub result_use: fn(&[u8]) -> crate::ResultUse,
    pub changed_by: fn(&[u8]) -> RegisterSet,
    /// Whether a function is sure to leave the stack pointer and a link register as they are.
    pub is_frameless: fn(&[u8]) -> bool,
    /// Each place in some code at an address that could be a direct jump or call into a range, and
    /// where it would lead. Not all are instructions.
    pub seeming_jumps: fn(&[u8], u64, RangeInclusive<u64>) -> Jumps,
    /// Whether a symbol only tells code from data.
    pub is_marker: fn(&[u8]) -> bool,
    pub thread_layout: ThreadLayout,
    /// The relocations for a thread-local variable's offset from the thread pointer, for the
    /// number of its file, and for a descriptor of it.
    pub thread_offset_relocation: u32,
    pub thread_module_relocation: u32,
    pub thread_descriptor_relocation: u32,
}

pub(super) static KNOWN: [&ElfConventions; 2] = [&x86_64::CONVENTIONS, &arm64::CONVENTIONS];

//! The machines whose ELF files can be read, with a module for what is particular to each.

mod x86_64;

use std::ops::RangeInclusive;

use rtap_ir::{Architecture, RegisterSet};

type Jumps = Vec<(u64, u64)>;

/// In bytes. Only 64-bit files are read, whatever their machine.
pub const POINTER_SIZE: u8 = 8;

pub(super) struct ElfConventions {
    pub architecture: &'static Architecture,
    /// Its number in an ELF header.
    pub machine: u16,
    /// For messages.
    pub name: &'static str,
    /// How many bytes a kind of relocation writes, if it writes a plain address.
    pub absolute_relocation_size: fn(u32) -> Option<usize>,
    /// The size of the linkage stubs in a section, given the size that it declares.
    pub stub_size: fn(u64) -> usize,
    /// The addresses of the words that a stub may jump through, given its code and its address.
    pub stub_slots: fn(&[u8], u64) -> Vec<u64>,
    /// The instructions of some code at an address, up to the first that is not one.
    pub decode: fn(&[u8], u64) -> Vec<crate::Instruction>,
    /// Of the first instruction of some code.
    pub result_use: fn(&[u8]) -> crate::ResultUse,
    pub changed_by: fn(&[u8]) -> RegisterSet,
    /// Each place in some code at an address that could be a direct jump or call into a range, and
    /// where it would lead. Not all are instructions.
    pub seeming_jumps: fn(&[u8], u64, RangeInclusive<u64>) -> Jumps,
    /// The relocations for a thread-local variable's offset from the thread pointer, and for the
    /// number of its file.
    pub thread_offset_relocation: u32,
    pub thread_module_relocation: u32,
}

pub(super) static KNOWN: [&ElfConventions; 1] = [&x86_64::CONVENTIONS];

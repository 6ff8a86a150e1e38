//! The machines whose ELF files can be read. What differs between them is in a module for each.

use object::elf;

use super::x86_64;

/// In bytes. Only 64-bit files are read, whatever their machine.
pub const POINTER_SIZE: u8 = 8;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum InstructionSet {
    X86_64,
}

impl InstructionSet {
    /// That of this process, and so of the kernel and the programs that it can trace.
    #[cfg(target_arch = "x86_64")]
    pub const HOST: InstructionSet = InstructionSet::X86_64;
    /// All of them, for messages.
    pub(super) const NAMES: &str = "x86-64";

    /// By the number in an ELF header.
    pub fn numbered(machine: u16) -> Option<InstructionSet> {
        match machine {
            elf::EM_X86_64 => Some(InstructionSet::X86_64),
            _ => None,
        }
    }

    /// Where distributions put the system's libraries.
    pub(crate) fn library_folders(self) -> &'static [&'static str] {
        match self {
            InstructionSet::X86_64 => x86_64::LIBRARY_FOLDERS,
        }
    }

    /// How many bytes a kind of relocation writes, if it writes a plain address.
    pub(super) fn absolute_relocation_size(self, kind: u32) -> Option<usize> {
        match self {
            InstructionSet::X86_64 => x86_64::absolute_relocation_size(kind),
        }
    }

    /// The size of the linkage stubs in a section, given what it declares.
    pub(super) fn stub_size(self, declared: u64) -> usize {
        match self {
            InstructionSet::X86_64 => x86_64::stub_size(declared),
        }
    }

    /// The addresses of the words that the stub at `address` may jump through.
    pub(super) fn stub_slots(self, code: &[u8], address: u64) -> Vec<u64> {
        match self {
            InstructionSet::X86_64 => x86_64::stub_slots(code, address),
        }
    }
}

//! Where a thread has its copy of a file's thread-local variables.

use object::read::elf::ProgramHeader;
use object::{
    LittleEndian as Le, Object, ObjectSymbol, ObjectSymbolTable, RelocationFlags, RelocationTarget,
    elf,
};

use crate::Elf;

/// Slots are words that the dynamic linker fills in, by their addresses as the file is linked.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ThreadBlock {
    /// So far from the thread pointer.
    Fixed(i64),
    /// The slot says how far from the thread pointer the variable at `offset` in the block is.
    Beside { slot: u64, offset: i64 },
    /// The slot has its number in glibc's table of the thread's blocks.
    Numbered { slot: u64 },
}

impl Elf {
    pub fn thread_block(&self) -> Option<ThreadBlock> {
        let file = self.file().ok()?;
        let block = file.elf_program_headers().iter().find(|it| it.p_type(Le) == elf::PT_TLS)?;
        if self.is_program() {
            // It ends at the thread pointer, and keeps the alignment of its first byte.
            let (start, alignment) = (block.p_vaddr(Le), block.p_align(Le).max(1));
            let end = start.checked_add(block.p_memsz(Le))?.checked_next_multiple_of(alignment)?;
            return Some(ThreadBlock::Fixed(start.wrapping_sub(end) as i64));
        }
        let is_for_glibc = self.needed().iter().any(|name| name.starts_with("ld-linux"));
        let way = |(slot, relocation): (u64, object::Relocation)| {
            let own = match relocation.target() {
                RelocationTarget::Symbol(index) => {
                    let symbol = file.dynamic_symbol_table()?.symbol_by_index(index).ok()?;
                    (!symbol.is_undefined()).then(|| symbol.address() as i64)?
                }
                _ => 0,
            };
            let RelocationFlags::Elf { r_type } = relocation.flags() else { return None };
            if r_type == self.conventions.thread_offset_relocation {
                return Some(ThreadBlock::Beside {
                    slot,
                    offset: own.wrapping_add(relocation.addend()),
                });
            }
            (r_type == self.conventions.thread_module_relocation && is_for_glibc)
                .then_some(ThreadBlock::Numbered { slot })
        };
        file.dynamic_relocations()?
            .filter_map(way)
            .min_by_key(|way| matches!(way, ThreadBlock::Numbered { .. }))
    }

    /// Whether it is run, and not loaded into other programs.
    pub fn is_program(&self) -> bool {
        !self.is_position_independent()
            || (self.own_name().is_none() && self.interpreter().is_some())
    }
}

//! Where a thread has its copy of a file's thread-local variables.

use object::read::elf::ProgramHeader;
use object::{
    LittleEndian as Le, Object, ObjectSymbol, ObjectSymbolTable, RelocationFlags, RelocationTarget,
    SymbolKind, elf,
};

use super::architecture::ThreadLayout;
use crate::Elf;
use crate::bytes::u32_at;

/// Slots are words that the dynamic linker fills in, by their addresses as the file is linked.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum ThreadBlock {
    /// So far from the thread pointer.
    Fixed(i64),
    /// The slot says how far from the thread pointer the variable at `offset` in the block is.
    Beside { slot: u64, offset: i64 },
    /// The slot has its number in glibc's table of the thread's blocks. The word at `table` from the
    /// thread pointer points to that.
    Numbered { slot: u64, table: i64 },
    /// As `Beside`, unless the file was loaded too late for a place there. The slot then has an address.
    Described { slot: u64, offset: i64 },
}

impl Elf {
    pub fn thread_block(&self) -> Option<ThreadBlock> {
        let (file, conventions) = (self.file().ok()?, self.conventions);
        let block = file.elf_program_headers().iter().find(|it| it.p_type(Le) == elf::PT_TLS)?;
        if self.is_program() {
            // It keeps the alignment of its first byte.
            let (start, alignment) = (block.p_vaddr(Le), block.p_align(Le).max(1));
            let distance = match conventions.thread_layout {
                ThreadLayout::BelowPointer => start.wrapping_sub(
                    start.checked_add(block.p_memsz(Le))?.checked_next_multiple_of(alignment)?,
                ),
                ThreadLayout::AbovePointer { header } => {
                    header.wrapping_add(start.wrapping_sub(header) % alignment)
                }
            };
            return Some(ThreadBlock::Fixed(distance as i64));
        }
        let is_for_glibc = self.needed().iter().any(|name| name.starts_with("ld-linux"));
        let table = match conventions.thread_layout {
            ThreadLayout::BelowPointer => 8,
            ThreadLayout::AbovePointer { .. } => 0,
        };
        let way = |(slot, relocation): (u64, object::Relocation)| {
            let own = match relocation.target() {
                RelocationTarget::Symbol(index) => {
                    let symbol = file.dynamic_symbol_table()?.symbol_by_index(index).ok()?;
                    (!symbol.is_undefined()).then(|| symbol.address() as i64)?
                }
                _ => 0,
            };
            let RelocationFlags::Elf { r_type } = relocation.flags() else { return None };
            let offset = own.wrapping_add(relocation.addend());
            if r_type == conventions.thread_offset_relocation {
                Some(ThreadBlock::Beside { slot, offset })
            } else if r_type == conventions.thread_descriptor_relocation {
                Some(ThreadBlock::Described { slot: slot.wrapping_add(8), offset })
            } else {
                (r_type == conventions.thread_module_relocation && is_for_glibc)
                    .then_some(ThreadBlock::Numbered { slot, table })
            }
        };
        file.dynamic_relocations()?.filter_map(way).min()
    }

    /// The offset in the block of the only thread-local variable of this name.
    pub fn thread_local(&self, name: &str) -> Option<u64> {
        let file = self.file().ok()?;
        let own = file.symbols().filter(|it| it.kind() == SymbolKind::Tls && !it.is_undefined());
        let mut named = own.filter(|it| it.name() == Ok(name));
        named.next().filter(|_| named.next().is_none()).map(|it| it.address())
    }

    /// Of glibc, by what it tells debuggers: how far the thread pointer is above the word that has a
    /// thread's id. `None` unless the thread's record lies below that pointer.
    pub fn thread_pointer_from_id(&self) -> Option<i64> {
        let word = |name: &[u8], nth: u64| {
            let address = self.symbol_entries().find(|it| it.name == name)?.address;
            let start = address.checked_add(4 * nth)?;
            u32_at(&self.loaded(start..start.checked_add(4)?)?, 0).map(i64::from)
        };
        matches!(self.conventions.thread_layout, ThreadLayout::AbovePointer { .. }).then_some(())?;
        Some(word(b"_thread_db_sizeof_pthread", 0)? - word(b"_thread_db_pthread_tid", 2)?)
    }

    /// Whether it is run, and not loaded into other programs.
    pub fn is_program(&self) -> bool {
        !self.is_position_independent()
            || (self.own_name().is_none() && self.interpreter().is_some())
    }
}

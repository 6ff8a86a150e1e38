//! What a kernel changes in its own code while it runs, and what its compiler adds to it.

use rustc_hash::FxHashMap;

use super::{Destination, ProgramCode};

/// The symbols around each table, and the size of its entries. Each starts with the distances to an
/// instruction and to where that may go on: a static key's other branch, or the mending of a fault.
const TABLES: [(&str, &str, usize); 2] = [
    ("__start___jump_table", "__stop___jump_table", 16),
    ("__start___ex_table", "__stop___ex_table", 12),
];

impl ProgramCode {
    /// Where an instruction can lead, though it does not look so.
    pub fn hidden_jump(&self, address: u64) -> Option<u64> {
        self.hidden_jumps.get_or_init(|| self.read_hidden_jumps()).get(&address).copied()
    }

    fn read_hidden_jumps(&self) -> FxHashMap<u64, u64> {
        let address = |name| Some(self.symbols.named(name).first()?.address);
        let mut jumps = FxHashMap::default();
        for (start, stop, size) in TABLES {
            let Some((start, stop)) = address(start).zip(address(stop)) else { continue };
            let Some(table) = self.elf.loaded(start..stop) else { continue };
            for (at, entry) in (start..).step_by(size).zip(table.chunks_exact(size)) {
                let words = entry.as_chunks().0;
                let place = |nth: usize| {
                    (at + 4 * nth as u64).wrapping_add_signed(i32::from_le_bytes(words[nth]).into())
                };
                jumps.insert(place(0), place(1));
            }
        }
        jumps
    }

    /// Whether a function stands for an instruction, or is called only for tracers' sake.
    pub fn is_thunk(&self, name: &str) -> bool {
        name == "__fentry__"
            || name.starts_with("__SCT__")
            || (name.starts_with("__x86_") && name.contains("_thunk"))
    }

    /// Whether a jump there stands for a return.
    pub fn is_return(&self, to: Destination) -> bool {
        let Destination::Direct(address) = to else { return false };
        self.symbols.at(address).any(|it| it.name.ends_with("return_thunk"))
    }

    /// A kernel has no exceptions, and no tables to unwind by.
    pub fn can_unwind(&self) -> bool {
        self.elf.has_section(".eh_frame")
    }
}

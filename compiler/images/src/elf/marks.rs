//! The USDT marks of a program, which its notes list.

use object::LittleEndian as Le;
use object::read::elf::SectionHeader;

use crate::bytes::{text, u64_at};
use crate::{Elf, Result};

/// A USDT probe, as `<sys/sdt.h>` records it.
#[derive(Clone, Debug)]
pub struct Mark {
    pub provider: String,
    pub name: String,
    pub address: u64,
    pub semaphore: Option<u64>,
    /// Assembler operands with their sizes, such as `-4@%edi 8@16(%rbp)`.
    pub arguments: String,
}

impl Elf {
    pub fn marks(&self) -> Result<Vec<Mark>> {
        const NT_STAPSDT: u32 = 3;
        let Some(section) = self.section(".note.stapsdt") else { return Ok(Vec::new()) };
        let corrupt = |error| self.corrupt(error);
        let notes = section.header.notes(Le, self.contents()).map_err(corrupt)?;
        let mut marks = Vec::new();
        for note in notes.into_iter().flatten() {
            let note = note.map_err(corrupt)?;
            if note.name() != b"stapsdt" || note.n_type(Le) != NT_STAPSDT {
                continue;
            }
            let Some((words, names)) = note.desc().split_at_checked(24) else {
                return Err(self.corrupt("a USDT note is cut short"));
            };
            let [address, base, semaphore] = [0, 8, 16].map(|at| u64_at(words, at).unwrap_or(0));
            // A prelinker moves the code but not the notes.
            let moved = self.section(".stapsdt.base").map_or(0, |s| s.address.wrapping_sub(base));
            let mut names = names.split(|&byte| byte == 0).map(|name| text(name).to_owned());
            marks.push(Mark {
                provider: names.next().unwrap_or_default(),
                name: names.next().unwrap_or_default(),
                arguments: names.next().unwrap_or_default(),
                address: address.wrapping_add(moved),
                semaphore: (semaphore != 0).then(|| semaphore.wrapping_add(moved)),
            });
        }
        Ok(marks)
    }
}

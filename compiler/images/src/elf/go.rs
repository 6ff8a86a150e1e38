//! The table of functions that every Go program has, stripped or not. It is read from Go 1.18 on.

use std::ops::Range;

use gimli::Reader;
use object::Object;

use crate::bytes::{self, Bytes, c_string, u32_at, u64_at};
use crate::symbols::{SymbolRow, head};
use crate::{Elf, Symbols};

const SECTIONS: [&str; 2] = [".gopclntab", ".data.rel.ro.gopclntab"];
const MAGIC_NUMBERS: [u32; 2] = [0xffff_fff0, 0xffff_fff1];

/// The byte of its header that has the unit of lengths of code.
const QUANTUM: usize = 6;
// The words of its header.
const FUNCTION_COUNT: usize = 8;
const TEXT_START: usize = 24;
const NAMES: usize = 32;
const VALUES: usize = 56;
const FUNCTIONS: usize = 64;
// The members of a function's description.
const NAME: usize = 4;
const FRAME_SIZES: usize = 16;

/// Each row of `functions` is where one starts, from `text`, and where in `functions` it is described.
struct GoTable {
    text: u64,
    quantum: u64,
    count: usize,
    names: Bytes,
    values: Bytes,
    functions: Bytes,
}

impl GoTable {
    fn start(&self, nth: usize) -> Option<u64> {
        self.text.checked_add(u32_at(&self.functions, nth.checked_mul(8)?)?.into())
    }

    fn member(&self, nth: usize, member: usize) -> Option<u32> {
        u32_at(&self.functions, u32_at(&self.functions, 8 * nth + 4)? as usize + member)
    }

    /// Each step is a change of the value, in zigzag form, and the length of the code that it then holds for.
    fn frame_sizes(&self, nth: usize) -> Option<impl Iterator<Item = (Range<u64>, i64)> + use<>> {
        let (mut address, end, mut size) = (self.start(nth)?, self.start(nth + 1)?, -1i64);
        let start = u64::from(self.member(nth, FRAME_SIZES).filter(|&start| start != 0)?);
        let mut steps =
            bytes::part(&self.values, start, (self.values.len() as u64).checked_sub(start)?)?;
        let quantum = self.quantum;
        Some(std::iter::from_fn(move || {
            let change = steps.read_uleb128().ok()?;
            let length = steps.read_uleb128().ok()?.checked_mul(quantum)?;
            size = size.wrapping_add((change >> 1) as i64 ^ -((change & 1) as i64));
            let code = address
                ..address
                    .checked_add(length)
                    .filter(|&next| change != 0 && length != 0 && next <= end)?;
            address = code.end;
            Some((code, size))
        }))
    }
}

impl Elf {
    /// Whether any of it was written in Go.
    pub fn has_go_code(&self) -> bool {
        SECTIONS.iter().any(|name| self.has_section(name))
    }

    fn go_table(&self) -> Option<GoTable> {
        let name = SECTIONS.into_iter().find(|name| self.has_section(name))?;
        let table = self.data(name).ok()??;
        u32_at(&table, 0).filter(|magic| MAGIC_NUMBERS.contains(magic))?;
        let from = |word| {
            let start = u64_at(&table, word)?;
            bytes::part(&table, start, (table.len() as u64).checked_sub(start)?)
        };
        // A linker may leave the word to the dynamic linker.
        let relocated = || {
            let word = self.section(name)?.addresses().start.wrapping_add(TEXT_START as u64);
            let found = self.file().ok()?.dynamic_relocations()?.find(|(at, _)| *at == word);
            found.map(|(_, relocation)| relocation.addend() as u64)
        };
        let text = u64_at(&table, TEXT_START).filter(|&start| start != 0).or_else(relocated);
        Some(GoTable {
            text: text.or_else(|| self.go_text_start())?,
            quantum: (*table.get(QUANTUM)?).into(),
            count: u64_at(&table, FUNCTION_COUNT)? as usize,
            names: from(NAMES)?,
            values: from(VALUES)?,
            functions: from(FUNCTIONS)?,
        })
    }

    /// For a table that does not say. Only Go's own linker puts Go's code first, and it writes no `.eh_frame`.
    fn go_text_start(&self) -> Option<u64> {
        let named =
            self.symbol_entries().find(|it| it.name == b"runtime.text").map(|it| it.address);
        named.or_else(|| {
            Some(
                self.section(".text").filter(|_| !self.has_section(".eh_frame"))?.addresses().start,
            )
        })
    }

    /// The addresses of the Go functions, and not of any in C beside them.
    pub fn go_code(&self) -> Option<Range<u64>> {
        let table = self.go_table()?;
        Some(table.start(0)?..table.start(table.count)?)
    }

    /// For each stretch of Go code, how far the stack pointer has moved since its function began.
    pub fn go_frames(&self) -> impl Iterator<Item = (Range<u64>, i64)> {
        self.go_table().into_iter().flat_map(|table| {
            (0..table.count.min(super::MOST_SYMBOLS))
                .filter_map(move |nth| table.frame_sizes(nth))
                .flatten()
        })
    }

    pub fn go_symbols(&self) -> Option<Symbols> {
        let table = self.go_table()?;
        let row = |nth: usize| {
            let (address, end) = (table.start(nth)?, table.start(nth + 1)?);
            let start = table.member(nth, NAME)?;
            let name = c_string(&table.names, start as usize);
            Some(SymbolRow {
                address,
                size: end.checked_sub(address)? as u32,
                name: start..start.checked_add(name.len() as u32)?,
                head: head(name),
                code: true,
                global: true,
                indirect: false,
                is_go: true,
            })
        };
        let rows = (0..table.count.min(super::MOST_SYMBOLS)).map_while(row).collect();
        Some(Symbols::new(table.names.clone(), rows))
    }
}

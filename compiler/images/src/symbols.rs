//! Symbol tables: from ELF files, `/proc/kallsyms` and `System.map`.

use std::ops::Range;

use rtap_ir::{Idx, IndexVec};

use crate::bytes::{Bytes, text};
use crate::names::NameIndex;
use crate::{Spelling, demangle};

rtap_ir::id! {
    /// The position of a symbol in its table.
    pub struct SymbolIndex;
}

/// The symbols of one image, by ascending address.
pub struct Symbols {
    text: Bytes,
    rows: IndexVec<SymbolIndex, SymbolRow>,
    names: NameIndex,
}

pub(crate) struct SymbolRow {
    pub address: u64,
    pub size: u32,
    pub name: Range<u32>,
    /// The name's [`head`], which spares most comparisons a visit to the text.
    pub head: u32,
    pub code: bool,
    pub global: bool,
    pub indirect: bool,
    pub is_go: bool,
}

#[derive(Clone, Copy, Debug)]
pub struct Symbol<'a> {
    pub id: SymbolIndex,
    pub name: &'a str,
    pub address: u64,
    /// 0 if it is not known.
    pub size: u64,
    pub code: bool,
    pub global: bool,
    /// It is the resolver of an IFUNC, which runs once, in the dynamic linker.
    pub indirect: bool,
    /// It is a function in Go, whose name has dots of its own.
    pub is_go: bool,
}

/// The first four bytes of a name, padded with zeros.
pub(crate) fn head(name: &[u8]) -> u32 {
    match name.first_chunk() {
        Some(bytes) => u32::from_le_bytes(*bytes),
        None => name.iter().rev().fold(0, |head, &byte| head << 8 | u32::from(byte)),
    }
}

impl Symbols {
    pub(crate) fn new(text: Bytes, mut rows: Vec<SymbolRow>) -> Symbols {
        // The sort is stable, for the tables whose addresses all read as 0.
        rows.sort_by_key(|row| row.address);
        Symbols { text, rows: rows.into(), names: NameIndex::default() }
    }

    fn name(&self, id: SymbolIndex) -> &[u8] {
        let range = &self.rows[id].name;
        self.text.get(range.start as usize..range.end as usize).unwrap_or_default()
    }

    fn get(&self, id: SymbolIndex) -> Symbol<'_> {
        let SymbolRow { address, size, code, global, indirect, is_go, .. } = self.rows[id];
        let name = text(self.name(id));
        Symbol { id, name, address, size: size.into(), code, global, indirect, is_go }
    }

    pub fn is_empty(&self) -> bool {
        self.rows.is_empty()
    }

    pub fn iter(&self) -> impl Iterator<Item = Symbol<'_>> {
        self.rows.indices().map(|id| self.get(id))
    }

    /// The symbols whose names start with `prefix`.
    pub fn starting_with<'a>(&'a self, prefix: &str) -> impl Iterator<Item = Symbol<'a>> {
        let prefix = prefix.as_bytes();
        let (wanted, mask) = (head(prefix), head(&[0xff; 4][..prefix.len().min(4)]));
        let likely = self.rows.iter_enumerated().filter(move |(_, row)| row.head & mask == wanted);
        likely.filter(|(id, _)| self.name(*id).starts_with(prefix)).map(|(id, _)| self.get(id))
    }

    pub fn named(&self, name: &str) -> Vec<Symbol<'_>> {
        let name = name.as_bytes();
        let (all, wanted) = (&self.rows, head(name));
        let is_it = |id: SymbolIndex| all[id].head == wanted && self.name(id) == name;
        let ids = self.names.find(name, all.len(), |id| self.name(id), is_it);
        ids.into_iter().map(|id| self.get(id)).collect()
    }

    /// If several symbols have the name of this one: which of them it is.
    pub fn duplicate(&self, symbol: &Symbol) -> Option<u32> {
        let all = self.named(symbol.name);
        let position = all.iter().position(|other| other.id == symbol.id)?;
        (all.len() > 1).then_some(position as u32)
    }

    /// The symbol that a name and its [`duplicate`](Symbols::duplicate) stand for. The number may
    /// come from a fuller table, so it does not matter where the name is enough.
    pub fn nth_named(&self, name: &str, duplicate: Option<u32>) -> Option<Symbol<'_>> {
        match self.named(name).as_slice() {
            [only] => Some(*only),
            all => all.get(duplicate.unwrap_or(0) as usize).copied(),
        }
    }

    /// The symbols at an address.
    pub fn at(&self, address: u64) -> impl Iterator<Item = Symbol<'_>> {
        let first = self.rows.raw.partition_point(|row| row.address < address);
        let ids = (first..self.rows.len()).map(SymbolIndex::from_usize);
        ids.take_while(move |&id| self.rows[id].address == address).map(|id| self.get(id))
    }

    /// The function that an address is in.
    pub fn function_around(&self, address: u64) -> Option<Symbol<'_>> {
        self.around(address).filter(|symbol| symbol.code)
    }

    /// The function or variable that an address is in. It needs the sizes that an ELF file gives.
    pub fn around(&self, address: u64) -> Option<Symbol<'_>> {
        let before = &self.rows[..SymbolIndex::from_usize(
            self.rows.raw.partition_point(|row| row.address <= address),
        )];
        let symbol = self.get(before.rposition(|row| row.size > 0)?);
        (address - symbol.address < symbol.size).then_some(symbol)
    }
}

impl<'a> Symbol<'a> {
    /// The name without the suffix of a clone or fragment, as in `name.isra.0`.
    pub fn source_name(&self) -> &'a str {
        if self.is_go { self.name } else { self.name.split('.').next().unwrap_or_default() }
    }

    fn has_suffix(&self, suffixes: [&str; 2]) -> bool {
        !self.is_go && self.name.split('.').skip(1).any(|suffix| suffixes.contains(&suffix))
    }

    /// The qualified name, if it is a symbol of C++ or Rust.
    pub fn demangled(&self) -> Option<String> {
        demangle(self.name, Spelling::Source)
    }

    /// Whether it marks padding, a trampoline or a boundary in the kernel's code, and is no function.
    pub fn is_marker(&self) -> bool {
        ["__pfx_", "__cfi_", "__SCT__", "."].iter().any(|prefix| self.name.starts_with(prefix))
            || ["_text_start", "_text_end"].iter().any(|suffix| self.name.ends_with(suffix))
            || matches!(self.name, "_text" | "_stext" | "_etext" | "_sinittext" | "_einittext")
    }

    /// Whether it is a piece that the compiler split off a function, which no call starts in.
    pub fn is_fragment(&self) -> bool {
        self.has_suffix(["cold", "part"])
    }

    /// Whether it is a copy of a function whose parameters the compiler may have changed.
    pub fn is_clone(&self) -> bool {
        self.has_suffix(["isra", "constprop"])
    }
}

//! The entries of an ELF file's two symbol tables.

use std::sync::Arc;

use object::LittleEndian as Le;
use object::elf::{self, FileHeader64};
use object::read::elf::{SectionHeader, Sym, SymbolTable};

use super::{Elf, Section};
use crate::Symbols;
use crate::bytes::{self, symbol_name};
use crate::symbols::{SymbolRow, head};

type RawTable<'a> = SymbolTable<'a, FileHeader64<Le>>;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SymbolKind {
    Function,
    /// The resolver of an IFUNC.
    Indirect,
    Data,
    /// A label in assembly, or one that the linker made.
    Untyped,
}

/// A name that a file gives to an address in one of its sections.
#[derive(Clone, Copy)]
pub struct SymbolEntry<'a> {
    /// Without any `@VERSION`.
    pub name: &'a [u8],
    pub address: u64,
    pub size: u64,
    pub kind: SymbolKind,
    pub global: bool,
    pub section: &'a Section,
    /// Where the name is among the table's strings.
    name_start: u32,
}

impl SymbolEntry<'_> {
    fn row(self, is_go: bool) -> SymbolRow {
        SymbolRow {
            address: self.address,
            size: self.size as u32,
            name: self.name_start..self.name_start.saturating_add(self.name.len() as u32),
            head: head(self.name),
            code: self.section.is_code() && self.kind != SymbolKind::Data,
            global: self.global,
            indirect: self.kind == SymbolKind::Indirect,
            is_go,
        }
    }
}

impl Elf {
    /// Whether it has a full symbol table, and not only that of the dynamic linker.
    pub fn has_symbol_table(&self) -> bool {
        self.has_section(".symtab")
    }

    /// The full table, or else Go's, or else that of the dynamic linker.
    pub fn symbols(&self) -> &Arc<Symbols> {
        self.symbols.get_or_init(|| {
            let empty = || Symbols::new(bytes::owned(Vec::new()), Vec::new());
            let of_go = (!self.has_symbol_table()).then(|| self.go_symbols()).flatten();
            Arc::new(of_go.or_else(|| self.read_symbols()).unwrap_or_else(empty))
        })
    }

    /// Those of a debug file, with any that it leaves to the program's table for the dynamic linker.
    pub fn symbols_with(&self, debug: &Elf) -> Arc<Symbols> {
        let full = debug.symbols();
        let lacks = |it: &SymbolEntry| it.section.is_code() && full.at(it.address).next().is_none();
        if !self.symbol_entries().any(|it| lacks(&it)) {
            return full.clone();
        }
        let is_new =
            |it: &SymbolEntry| !full.at(it.address).any(|own| own.name.as_bytes() == it.name);
        let (mut names, mut rows) = (Vec::new(), Vec::new());
        for entry in debug.symbol_entries().chain(self.symbol_entries().filter(is_new)) {
            rows.push(SymbolEntry { name_start: names.len() as u32, ..entry }.row(false));
            names.extend(entry.name);
        }
        Arc::new(Symbols::new(bytes::owned(names), rows))
    }

    /// The entries of both tables, for a caller that keeps few of them.
    pub fn symbol_entries(&self) -> impl Iterator<Item = SymbolEntry<'_>> {
        self.tables().flat_map(|table| self.entries(table))
    }

    /// The names in both tables, of what it has and of what it needs from other files.
    pub fn mentioned_names(&self) -> impl Iterator<Item = &[u8]> {
        self.tables()
            .flat_map(|table| table.iter().filter_map(move |it| table.symbol_name(Le, it).ok()))
    }

    fn tables(&self) -> impl Iterator<Item = RawTable<'_>> {
        let tables = self.file().map(|it| [*it.elf_symbol_table(), *it.elf_dynamic_symbol_table()]);
        tables.into_iter().flatten().filter(|table| !table.is_empty())
    }

    fn strings_of(&self, table: &RawTable) -> Option<&Section> {
        self.sections.get(table.string_section().0)
    }

    fn entries<'a>(&'a self, table: RawTable<'a>) -> impl Iterator<Item = SymbolEntry<'a>> {
        let strings =
            self.strings_of(&table).and_then(|it| it.header.data(Le, self.contents()).ok());
        table.enumerate().take(super::MOST_SYMBOLS).filter_map(move |(index, symbol)| {
            let kind = match symbol.st_type() {
                elf::STT_SECTION | elf::STT_FILE | elf::STT_TLS => return None,
                elf::STT_FUNC => SymbolKind::Function,
                elf::STT_GNU_IFUNC => SymbolKind::Indirect,
                elf::STT_OBJECT | elf::STT_COMMON => SymbolKind::Data,
                _ => SymbolKind::Untyped,
            };
            let section = self.sections.get(table.symbol_section(Le, symbol, index).ok()??.0)?;
            let name_start = symbol.st_name(Le);
            let name = symbol_name(strings?, name_start as usize);
            let (address, size) = (self.address_of(symbol), symbol.st_size(Le));
            let global = !symbol.is_local();
            let entry = SymbolEntry { name, address, size, kind, global, section, name_start };
            (!name.is_empty() && !(self.conventions.is_marker)(name)).then_some(entry)
        })
    }

    fn read_symbols(&self) -> Option<Symbols> {
        let (table, go_code) = (self.tables().next()?, self.go_code().unwrap_or_default());
        let row = |entry: SymbolEntry| entry.row(go_code.contains(&entry.address));
        let strings = self.raw(self.strings_of(&table)?).ok()?;
        Some(Symbols::new(strings, self.entries(table).map(row).collect()))
    }
}

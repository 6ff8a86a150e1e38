//! One name for each address of a program or library, as a backtrace shows it.

use std::ops::Range;

use crate::bytes::text;
use crate::{Elf, Spelling, SymbolEntry, SymbolKind, demangle};

/// It copies the names, so that it outlives its files and any change to them.
#[derive(Default)]
pub struct AddressNames {
    names: String,
    /// By address, and one for each.
    rows: Vec<NameRow>,
}

struct NameRow {
    addresses: Range<u64>,
    name: Range<u32>,
    is_stub: bool,
}

/// A function, a variable or a linkage stub.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct NamedRange<'a> {
    pub addresses: Range<u64>,
    name: &'a str,
    is_stub: bool,
}

impl NamedRange<'_> {
    /// Such as `main`, `store::find(int)` or `puts@plt`.
    pub fn spell(&self, spelling: Spelling) -> String {
        let name = demangle(self.name, spelling).unwrap_or_else(|| self.name.to_owned());
        if self.is_stub { name + "@plt" } else { name }
    }
}

/// Where a symbol ends at the latest, if it names anything.
fn end_of(symbol: &SymbolEntry) -> Option<u64> {
    let code = symbol.section.is_code();
    match symbol.size {
        // Assembly often gives no size. The next symbol will end it.
        0 if code && !symbol.global => Some(symbol.section.addresses().end),
        0 if code => Some(symbol.address.wrapping_add(1)),
        1.. if code || symbol.kind != SymbolKind::Untyped => {
            Some(symbol.address.wrapping_add(symbol.size))
        }
        _ => None,
    }
}

impl AddressNames {
    /// `debug` is the file with the symbols that were stripped from `elf`.
    pub fn read(elf: &Elf, debug: Option<&Elf>) -> AddressNames {
        let mut found = Vec::new();
        for symbol in debug.into_iter().chain([elf]).flat_map(Elf::symbol_entries) {
            let name = text(symbol.name);
            let Some(end) = end_of(&symbol).filter(|_| !name.is_empty()) else { continue };
            // Of several names, the one that a programmer would have written.
            let underscores = name.len() - name.trim_start_matches('_').len();
            let rank = (symbol.size == 0, !symbol.global, underscores, name.len());
            found.push((symbol.address, rank, name, end));
        }
        let of_go = (!elf.has_symbol_table()).then(|| elf.go_symbols()).flatten();
        let of_go = of_go.iter().flat_map(|symbols| symbols.iter());
        found.extend(
            of_go.map(|it| (it.address, Default::default(), it.name, it.address + it.size)),
        );
        found.sort_unstable();
        found.dedup_by_key(|(address, ..)| *address);
        let (mut names, mut covered) = (AddressNames::default(), 0);
        for (n, &(address, (sizeless, ..), name, end)) in found.iter().enumerate() {
            if !sizeless {
                covered = end;
                names.add(NamedRange { addresses: address..end, name, is_stub: false });
            } else if address >= covered {
                let next = found.get(n + 1).map_or(end, |next| next.0);
                names.add(NamedRange { addresses: address..end.min(next), name, is_stub: false });
            }
        }
        for stub in elf.stubs().unwrap_or_default() {
            let addresses = stub.address..stub.address.wrapping_add(stub.size);
            names.add(NamedRange { addresses, name: &stub.name, is_stub: true });
        }
        names.rows.sort_by_key(|row| row.addresses.start);
        names
    }

    fn add(&mut self, NamedRange { addresses, name, is_stub }: NamedRange) {
        // A file's symbols can all point into one long text.
        const MOST_BYTES: usize = 256 << 20;
        if self.names.len() > MOST_BYTES {
            return;
        }
        let start = self.names.len() as u32;
        self.names.push_str(name);
        self.rows.push(NameRow { addresses, name: start..self.names.len() as u32, is_stub });
    }

    /// What an address is in.
    pub fn around(&self, address: u64) -> Option<NamedRange<'_>> {
        let after = self.rows.partition_point(|row| row.addresses.start <= address);
        let row = self.rows[..after].last().filter(|row| row.addresses.contains(&address))?;
        let name = self.names.get(row.name.start as usize..row.name.end as usize)?;
        Some(NamedRange { addresses: row.addresses.clone(), name, is_stub: row.is_stub })
    }
}

//! The kernel's list of its symbols: `/proc/kallsyms`, or a `System.map`.

use std::path::Path;
use std::sync::{Arc, OnceLock};

use rustc_hash::FxHashMap;

use crate::bytes::{self, Bytes, text};
use crate::symbols::{SymbolRow, head};
use crate::{Result, Symbols};

const ADDRESS_DIGITS: usize = 16;
const KIND_COLUMN: usize = ADDRESS_DIGITS + 1;
const NAME_COLUMN: usize = KIND_COLUMN + 2;

pub struct Kallsyms {
    text: Bytes,
    /// By the name of the module, which is empty for vmlinux.
    tables: OnceLock<FxHashMap<Box<[u8]>, Arc<Symbols>>>,
}

/// `ffffffffc0a01000 t name\t[module]`
#[derive(Clone, Copy, Debug)]
pub struct KallsymsLine<'a> {
    /// 0 if the kernel hides it.
    pub address: u64,
    pub name: &'a [u8],
    /// Empty for a symbol of vmlinux.
    pub module: &'a [u8],
    kind: u8,
    /// Where the name is in the text.
    name_start: usize,
}

impl<'a> KallsymsLine<'a> {
    fn parse(line: &'a [u8], start: usize) -> Option<KallsymsLine<'a>> {
        let label = line.get(NAME_COLUMN..).filter(|label| !label.is_empty())?;
        let address = u64::from_str_radix(text(&line[..ADDRESS_DIGITS]), 16).ok()?;
        let (name, module) = match label.strip_suffix(b"]") {
            Some(label) => {
                let (name, rest) = label.split_at(memchr::memchr(b'\t', label)?);
                (name, rest.strip_prefix(b"\t[")?)
            }
            // Not `&[]`: with AVX-512, `memcmp` is very slow at a pointer that leads nowhere.
            None => label.split_at(label.len()),
        };
        let (kind, name_start) = (line[KIND_COLUMN], start + NAME_COLUMN);
        Some(KallsymsLine { address, name, module, kind, name_start })
    }

    pub(crate) fn is_code(&self) -> bool {
        matches!(self.kind, b't' | b'T' | b'w' | b'W')
    }

    fn row(&self) -> SymbolRow {
        SymbolRow {
            address: self.address,
            size: 0,
            name: self.name_start as u32..(self.name_start + self.name.len()) as u32,
            head: head(self.name),
            code: self.is_code(),
            global: self.kind.is_ascii_uppercase(),
            indirect: false,
            is_go: false,
        }
    }
}

impl Kallsyms {
    pub fn new(text: Vec<u8>) -> Kallsyms {
        Kallsyms { text: bytes::owned(text), tables: OnceLock::new() }
    }

    pub(crate) fn open(path: &Path) -> Result<Kallsyms> {
        Ok(Kallsyms { text: bytes::map_or_read(path)?, tables: OnceLock::new() })
    }

    /// The running kernel's, as they are now; none if it does not tell. It is slow to print them.
    pub fn running() -> Kallsyms {
        Kallsyms::open(Path::new("/proc/kallsyms")).unwrap_or_else(|_| Kallsyms::new(Vec::new()))
    }

    /// The symbols of vmlinux and of all modules, in the order of the list.
    pub fn lines(&self) -> impl Iterator<Item = KallsymsLine<'_>> {
        let (text, mut next): (&[u8], _) = (&self.text, 0);
        memchr::memchr_iter(b'\n', text).filter_map(move |end| {
            let start = std::mem::replace(&mut next, end + 1);
            KallsymsLine::parse(&text[start..end], start)
        })
    }

    /// The symbols of a module, or of vmlinux, if any are listed.
    pub fn symbols(&self, module: Option<&str>) -> Option<&Arc<Symbols>> {
        let tables = self.tables.get_or_init(|| {
            let mut rows = FxHashMap::<&[u8], Vec<SymbolRow>>::default();
            self.lines().for_each(|line| rows.entry(line.module).or_default().push(line.row()));
            let table = |rows| Arc::new(Symbols::new(self.text.clone(), rows));
            rows.into_iter().map(|(module, rows)| (module.into(), table(rows))).collect()
        });
        tables.get(module.unwrap_or_default().as_bytes())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn list() -> Kallsyms {
        let text = "ffffffff81000300 t show\n\
            ffffffff81000100 T vfs_read\n\
            ffffffff81000200 t show\n\
            not a symbol, and long enough for one\n\
            ffffffff82000000 D jiffies\n\
            ffffffffc0001000 t show\t[loop]\n";
        Kallsyms::new(text.into())
    }

    #[test]
    fn each_image_has_its_own_table_by_address() {
        let list = list();
        let names = |module| {
            let symbols = list.symbols(module).unwrap().iter();
            symbols.map(|it| (it.name, it.code, it.global)).collect::<Vec<_>>()
        };
        let show = ("show", true, false);
        assert_eq!(names(None), [("vfs_read", true, true), show, show, ("jiffies", false, true)]);
        assert_eq!(names(Some("loop")), [show]);
        assert!(list.symbols(Some("xfs")).is_none());
    }

    #[test]
    fn the_number_of_a_duplicate_leads_back_to_it() {
        let list = list();
        let symbols = list.symbols(None).unwrap();
        let numbers: Vec<_> = symbols.iter().map(|symbol| symbols.duplicate(&symbol)).collect();
        assert_eq!(numbers, [None, Some(0), Some(1), None]);
        // These are enough lookups to have the index built.
        for (symbol, number) in symbols.iter().zip(numbers) {
            assert_eq!(symbols.nth_named(symbol.name, number).unwrap().id, symbol.id);
        }
        assert!(symbols.nth_named("show", Some(2)).is_none());
    }
}

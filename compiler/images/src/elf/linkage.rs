//! What a file asks of the dynamic linker: its libraries, and the stubs through which it calls them.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;

use object::read::elf::{Dyn, ProgramHeader, SectionHeader};
use object::{LittleEndian as Le, Object, ObjectSymbol, ObjectSymbolTable, RelocationTarget, elf};
use rustc_hash::FxHashMap;

use crate::bytes::{c_string, text};
use crate::{Elf, Result};

/// No real file needs more libraries.
const MOST_STRINGS: usize = 1024;

/// An entry of the procedure linkage table.
#[derive(Clone, Debug)]
pub struct Stub {
    pub name: String,
    pub address: u64,
    pub size: u64,
}

impl Elf {
    /// The words that the dynamic linker fills in, with the name of the symbol that each is for.
    pub(crate) fn slots(&self) -> FxHashMap<u64, &str> {
        let Ok(file) = self.file() else { return FxHashMap::default() };
        let slot = |(address, relocation): (u64, object::Relocation)| {
            let RelocationTarget::Symbol(index) = relocation.target() else { return None };
            Some((address, file.dynamic_symbol_table()?.symbol_by_index(index).ok()?.name().ok()?))
        };
        file.dynamic_relocations().into_iter().flatten().filter_map(slot).collect()
    }

    /// Each stub jumps through a slot, and the slot's relocation names the function.
    pub fn stubs(&self) -> Result<Vec<Stub>> {
        let (slots, mut stubs) = (self.slots(), Vec::new());
        for name in [".plt", ".plt.sec", ".plt.got"] {
            let Some((section, code)) = self.section(name).zip(self.data(name)?) else { continue };
            let all =
                (self.conventions.stubs)(&code, section.address, section.header.sh_entsize(Le));
            stubs.extend(all.into_iter().filter_map(|(addresses, through)| {
                let name = *through.iter().find_map(|slot| slots.get(slot))?;
                let (address, size) =
                    (addresses.start, addresses.end.wrapping_sub(addresses.start));
                Some(Stub { name: name.to_owned(), address, size })
            }));
        }
        Ok(stubs)
    }

    /// The dynamic linker that it names.
    pub fn interpreter(&self) -> Option<PathBuf> {
        let mut headers = self.file().ok()?.elf_program_headers().iter();
        let name = headers.find_map(|header| header.interpreter(Le, self.contents()).ok()?)?;
        Some(OsStr::from_bytes(name).into())
    }

    /// The names of the libraries that it is linked against.
    pub fn needed(&self) -> Vec<String> {
        self.dynamic_strings(elf::DT_NEEDED)
    }

    /// The name that programs link against a library by.
    pub fn own_name(&self) -> Option<String> {
        self.dynamic_strings(elf::DT_SONAME).pop()
    }

    /// Its own lists of folders to find them in: before `LD_LIBRARY_PATH`, and after it.
    pub(crate) fn run_paths(&self) -> (Vec<String>, Vec<String>) {
        match self.dynamic_strings(elf::DT_RUNPATH) {
            late if late.is_empty() => (self.dynamic_strings(elf::DT_RPATH), late),
            late => (Vec::new(), late),
        }
    }

    fn dynamic_strings(&self, tag: i64) -> Vec<String> {
        let read = || {
            let strings = self.data(".dynstr").ok()??;
            let header = self.section(".dynamic")?.header;
            let (entries, _) = header.dynamic(Le, self.contents()).ok()??;
            let wanted = entries.iter().filter(|entry| entry.d_tag(Le) == tag).take(MOST_STRINGS);
            let string = |at: u64| text(c_string(&strings, at as usize)).to_owned();
            Some(wanted.map(|entry| string(entry.d_val(Le))).collect())
        };
        read().unwrap_or_default()
    }
}

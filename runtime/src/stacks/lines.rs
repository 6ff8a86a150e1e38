//! Source files, lines and inlined functions, from DWARF.

use addr2line::Context;
use gimli::{AbbreviationsCacheStrategy, DwarfSections, EndianSlice, LittleEndian, SectionId};
use rtap_images::bytes::{self, Bytes};
use rtap_images::{DebugFiles, Elf, KernelFiles, Spelling, demangle};
use rtap_ir::stacks::FileKey;
use rustc_hash::FxHashMap;

use super::binary::Binary;
use super::kernel::KernelSymbols;

const MAX_OPEN: usize = 64;

#[derive(Default)]
pub struct SourceLines {
    binaries: FxHashMap<FileKey, Option<LineTables>>,
    /// Once looked for: `vmlinux`, and how far the running kernel has been moved from it.
    kernel: Option<Option<(LineTables, u64)>>,
}

/// Those of a debug file, and those of the file that `dwz` moved some of its strings to.
type Sections = (DwarfSections<Bytes>, Option<DwarfSections<Bytes>>);
/// It borrows the sections, as a kernel's million file names would take far more room if each held
/// on to them.
type LineIndex<'a> = Context<EndianSlice<'a, LittleEndian>>;

self_cell::self_cell! {
    struct LineTables {
        owner: Sections,
        #[not_covariant]
        dependent: LineIndex,
    }
}

impl SourceLines {
    pub fn in_binary(
        &mut self,
        key: FileKey,
        binary: &Binary,
        address: u64,
        debug: &DebugFiles,
    ) -> Option<(String, u32)> {
        self.tables(key, binary, debug)?.locate(address)
    }

    /// The functions that are inlined at an address, innermost first.
    pub fn inlined(
        &mut self,
        key: FileKey,
        binary: &Binary,
        address: u64,
        debug: &DebugFiles,
    ) -> Option<Vec<String>> {
        self.tables(key, binary, debug)?.with_dependent(|_, index| {
            let (mut frames, mut names) =
                (index.find_frames(address).skip_all_loads().ok()?, Vec::new());
            while let Some(frame) = frames.next().ok()? {
                let name = frame.function?.raw_name().ok()?.into_owned();
                names.push(demangle(&name, Spelling::Source).unwrap_or(name));
            }
            // GCC may split a function, and inline the second part back into the first.
            names.dedup();
            names.pop().map(|_| names)
        })
    }

    fn tables(&mut self, key: FileKey, binary: &Binary, debug: &DebugFiles) -> Option<&LineTables> {
        if self.binaries.len() >= MAX_OPEN && !self.binaries.contains_key(&key) {
            self.binaries.clear();
        }
        let read = || LineTables::read(&*debug.of_program(&binary.elf()?).ok()?, debug);
        self.binaries.entry(key).or_insert_with(read).as_ref()
    }

    pub fn in_kernel(
        &mut self,
        address: u64,
        symbols: &KernelSymbols,
        debug: &DebugFiles,
    ) -> Option<(String, u32)> {
        if self.kernel.is_none() {
            self.kernel = Some(read_vmlinux(symbols.address_of("_stext")?, debug));
        }
        let (tables, slide) = self.kernel.as_ref()?.as_ref()?;
        tables.locate(address.wrapping_sub(*slide))
    }
}

impl LineTables {
    fn read(file: &Elf, debug: &DebugFiles) -> Option<LineTables> {
        let supplement = debug.supplement(file).ok().flatten().and_then(|file| sections(&file));
        let tables = LineTables::try_new((sections(file)?, supplement), |(main, supplement)| {
            let mut dwarf = main.borrow_with_sup(supplement.as_ref(), |bytes| {
                EndianSlice::new(bytes, LittleEndian)
            });
            dwarf.populate_abbreviations_cache(AbbreviationsCacheStrategy::Duplicates);
            Context::from_dwarf(dwarf)
        });
        tables.ok()
    }

    fn locate(&self, address: u64) -> Option<(String, u32)> {
        self.with_dependent(|_, index| {
            let location = index.find_location(address).ok()??;
            Some((location.file?.to_owned(), location.line?))
        })
    }
}

fn sections(file: &Elf) -> Option<DwarfSections<Bytes>> {
    use SectionId::{DebugLoc, DebugLocLists, DebugMacinfo, DebugMacro, DebugNames};
    // These tell nothing of lines, and would have to be decompressed.
    let unused = [DebugLoc, DebugLocLists, DebugMacinfo, DebugMacro, DebugNames];
    let load = |id: SectionId| {
        let data = if unused.contains(&id) { Ok(None) } else { file.data(id.name()) };
        data.map(|data| data.unwrap_or_else(|| bytes::owned(Vec::new())))
    };
    DwarfSections::load(load).ok()
}

fn read_vmlinux(text_start: u64, debug: &DebugFiles) -> Option<(LineTables, u64)> {
    let vmlinux = KernelFiles::running().debug_file(None, debug).ok()?;
    let linked_at = vmlinux.section(".text")?.addresses().start;
    Some((LineTables::read(&vmlinux, debug)?, text_start.wrapping_sub(linked_at)))
}

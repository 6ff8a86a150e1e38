//! ELF files: their segments, and their sections, decompressed and relocated.

mod architecture;
mod go;
mod linkage;
mod marks;
mod symbols;
mod thread_locals;

use std::fs::File;
use std::ops::{Range, RangeInclusive};
use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};

use object::elf::{self, FileHeader64, Rela64, SectionHeader64};
use object::read::elf::{ElfFile64, FileHeader, NoteIterator, ProgramHeader, SectionHeader, Sym};
use object::{CompressionFormat, LittleEndian as Le, Object, ObjectSection, SectionIndex};
use rtap_ir::Architecture;

pub use architecture::POINTER_SIZE;
pub use linkage::Stub;
pub use marks::Mark;
pub use symbols::{SymbolEntry, SymbolKind};
pub use thread_locals::ThreadBlock;

use self::architecture::{ElfConventions, KNOWN};
use crate::bytes::{self, Bytes, text};
use crate::{Error, Result, Symbols};

/// No real section grows more when it is decompressed, beyond a small size, or comes to be larger.
const MOST_EXPANSION: u64 = 100;
const SMALL_SECTION: u64 = 4 << 20;
const LARGEST_SECTION: u64 = 4 << 30;
/// No real file has more.
const MOST_SYMBOLS: usize = 4 << 20;
/// The sections of a module have no addresses. Each is given one, so far from the last.
const SECTION_STRIDE: u64 = 1 << 32;

pub struct Elf {
    path: PathBuf,
    bytes: Bytes,
    conventions: &'static ElfConventions,
    relocatable: bool,
    position_independent: bool,
    sections: Vec<Section>,
    segments: Vec<Segment>,
    build_id: Vec<u8>,
    symbols: OnceLock<Arc<Symbols>>,
}

pub struct Section {
    name: String,
    address: u64,
    header: SectionHeader64<Le>,
}

/// A loadable segment, as the file declares it: sums of its numbers may overflow.
#[derive(Clone, Copy, Debug)]
pub struct Segment {
    pub address: u64,
    pub offset: u64,
    pub file_size: u64,
    /// With the zeros that follow what the file holds.
    pub size: u64,
    pub executable: bool,
    pub writable: bool,
}

/// The build id in a run of notes, such as the kernel shows of itself and of its modules.
pub(crate) fn build_id_among(notes: &[u8]) -> Option<&[u8]> {
    let mut notes = NoteIterator::<FileHeader64<Le>>::new(Le, 4, notes).ok()?.map_while(|n| n.ok());
    let id = notes.find(|n| n.name() == elf::ELF_NOTE_GNU && n.n_type(Le) == elf::NT_GNU_BUILD_ID);
    id.map(|note| note.desc())
}

impl Elf {
    pub fn open(path: &Path) -> Result<Elf> {
        Elf::new(path, bytes::map_regular(path)?)
    }

    /// Maps a file that is open already. `path` is where it was, and where its debug link starts.
    pub fn of_file(path: &Path, file: &File) -> Result<Elf> {
        Elf::new(path, bytes::map(file).map_err(|error| Error::unreadable(path, &error))?)
    }

    pub fn new(path: &Path, bytes: Bytes) -> Result<Elf> {
        if !bytes.starts_with(&elf::ELFMAG) {
            let what = format!("{} is not an ELF program or library", path.display());
            let advice = if bytes.starts_with(b"#!") {
                "it is a script: probe its interpreter"
            } else {
                "name a compiled program or a shared library"
            };
            return Err(Error::missing(what, [advice]));
        }
        let header = FileHeader64::<Le>::parse(&*bytes).ok();
        let machine = header.map(|header| header.e_machine(Le));
        let Some(conventions) = KNOWN.into_iter().find(|it| Some(it.machine) == machine) else {
            let names = KNOWN.map(|conventions| conventions.name).join(" or ");
            let cause = format!("it is not a 64-bit ELF file for {names}");
            return Err(Error::corrupt(path, cause));
        };
        Elf::parse(path, &bytes, conventions).map_err(|error| Error::corrupt(path, error))
    }

    fn parse(
        path: &Path,
        bytes: &Bytes,
        conventions: &'static ElfConventions,
    ) -> object::Result<Elf> {
        let file = ElfFile64::<Le>::parse(&**bytes)?;
        let kind = file.elf_header().e_type(Le);
        let table = file.elf_section_table();
        let mut sections = Vec::new();
        for (index, header) in table.iter().enumerate() {
            let loaded = header.sh_flags(Le) & u64::from(elf::SHF_ALLOC) != 0;
            let address = match kind {
                elf::ET_REL if loaded => index as u64 * SECTION_STRIDE,
                _ => header.sh_addr(Le),
            };
            let name = text(table.section_name(Le, header).unwrap_or_default()).to_owned();
            sections.push(Section { name, address, header: *header });
        }
        let loads = file.elf_program_headers().iter().filter(|p| p.p_type(Le) == elf::PT_LOAD);
        let segments = loads.map(|load| Segment {
            address: load.p_vaddr(Le),
            offset: load.p_offset(Le),
            file_size: load.p_filesz(Le),
            size: load.p_memsz(Le),
            executable: load.p_flags(Le) & elf::PF_X != 0,
            writable: load.p_flags(Le) & elf::PF_W != 0,
        });
        Ok(Elf {
            path: path.to_owned(),
            bytes: bytes.clone(),
            conventions,
            relocatable: kind == elf::ET_REL,
            position_independent: kind == elf::ET_DYN,
            sections,
            segments: segments.collect(),
            build_id: file.build_id().ok().flatten().unwrap_or_default().to_vec(),
            symbols: OnceLock::new(),
        })
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    pub fn architecture(&self) -> &'static Architecture {
        self.conventions.architecture
    }

    /// Whose additions its call frame information has.
    pub fn frame_vendor(&self) -> gimli::Vendor {
        self.conventions.frame_vendor
    }

    pub fn segments(&self) -> &[Segment] {
        &self.segments
    }

    pub fn is_position_independent(&self) -> bool {
        self.position_independent
    }

    /// Empty if it has none.
    pub fn build_id(&self) -> &[u8] {
        &self.build_id
    }

    pub fn contents(&self) -> &[u8] {
        &self.bytes
    }

    pub fn corrupt(&self, cause: impl std::fmt::Display) -> Error {
        Error::corrupt(&self.path, cause)
    }

    pub(crate) fn file(&self) -> Result<ElfFile64<'_, Le>> {
        ElfFile64::parse(&*self.bytes).map_err(|error| self.corrupt(error))
    }

    /// Finds a section that has contents, also by the old name of its compressed form.
    fn position(&self, name: &str) -> Option<usize> {
        self.sections.iter().position(|section| {
            section.header.sh_type(Le) != elf::SHT_NOBITS
                && (section.name == name
                    || section.name.strip_prefix(".z").is_some_and(|rest| rest == &name[1..]))
        })
    }

    pub fn section(&self, name: &str) -> Option<&Section> {
        self.position(name).map(|index| &self.sections[index])
    }

    pub fn has_section(&self, name: &str) -> bool {
        self.position(name).is_some()
    }

    /// The name of the section that an address is in.
    pub fn section_at(&self, address: u64) -> Option<&str> {
        let holds = |section: &&Section| {
            section.header.sh_flags(Le) & u64::from(elf::SHF_ALLOC) != 0
                && section.header.sh_flags(Le) & u64::from(elf::SHF_TLS) == 0
                && section.addresses().contains(&address)
        };
        self.sections.iter().find(holds).map(|section| section.name.as_str())
    }

    /// Whether an address is in a section of code.
    pub fn is_code(&self, address: u64) -> bool {
        self.sections.iter().any(|s| s.is_code() && s.addresses().contains(&address))
    }

    fn raw(&self, section: &Section) -> Result<Bytes> {
        bytes::part(&self.bytes, section.header.sh_offset(Le), section.size())
            .ok_or_else(|| self.corrupt(format!("section {} is cut short", section.name)))
    }

    /// The contents of a section.
    pub fn data(&self, name: &str) -> Result<Option<Bytes>> {
        let Some(index) = self.position(name) else { return Ok(None) };
        let corrupt = |error| self.corrupt(format!("section {name}: {error}"));
        let file = self.file()?;
        let section = file.section_by_index(SectionIndex(index)).map_err(corrupt)?;
        let packed = section.compressed_data().map_err(corrupt)?;
        let data = if packed.format == CompressionFormat::None {
            self.raw(&self.sections[index])?
        } else if packed.uncompressed_size
            > (packed.data.len() as u64 * MOST_EXPANSION).clamp(SMALL_SECTION, LARGEST_SECTION)
        {
            return Err(self.corrupt(format!("section {name} claims an impossible size")));
        } else {
            bytes::owned(packed.decompress().map_err(corrupt)?.into_owned())
        };
        if self.relocatable { self.relocate(&file, index, data).map(Some) } else { Ok(Some(data)) }
    }

    /// Fills in the addresses in a module's debuginfo and tables.
    fn relocate(&self, file: &ElfFile64<Le>, index: usize, data: Bytes) -> Result<Bytes> {
        let Some(table) = self.sections.iter().find(|section| {
            section.header.sh_type(Le) == elf::SHT_RELA
                && section.header.sh_info(Le) as usize == index
        }) else {
            return Ok(data);
        };
        let relocations: &[Rela64<Le>] =
            table.header.data_as_array(Le, &*self.bytes).map_err(|error| self.corrupt(error))?;
        let symbols = file.elf_symbol_table().symbols();
        let mut data = data.to_vec();
        for relocation in relocations {
            let kind = relocation.r_type(Le, false);
            let Some(size) = (self.conventions.absolute_relocation_size)(kind) else { continue };
            let symbol = symbols.get(relocation.r_sym(Le, false) as usize);
            let place = data.get_mut(relocation.r_offset.get(Le) as usize..);
            let (symbol, place) = (symbol.zip(place.and_then(|rest| rest.get_mut(..size))))
                .ok_or_else(|| self.corrupt("a relocation is out of range"))?;
            let value = self.address_of(symbol).wrapping_add_signed(relocation.r_addend.get(Le));
            place.copy_from_slice(&value.to_le_bytes()[..size]);
        }
        Ok(bytes::owned(data))
    }

    fn address_of(&self, symbol: &elf::Sym64<Le>) -> u64 {
        let section = self.sections.get(symbol.st_shndx(Le) as usize).filter(|_| self.relocatable);
        symbol.st_value(Le).wrapping_add(section.map_or(0, |section| section.address))
    }

    /// The offset in the file of what is loaded at an address.
    pub fn offset_of(&self, address: u64) -> Option<u64> {
        self.segments.iter().find_map(|segment| {
            let within = address.checked_sub(segment.address).filter(|&n| n < segment.file_size)?;
            segment.offset.checked_add(within)
        })
    }

    /// The address at which an offset in the file is loaded.
    pub fn address_at(&self, offset: u64) -> Option<u64> {
        self.segments.iter().find_map(|segment| {
            let within = offset.checked_sub(segment.offset).filter(|&n| n < segment.file_size)?;
            segment.address.checked_add(within)
        })
    }

    /// The instructions of some code, up to the first that is not one.
    pub(crate) fn decode(&self, code: &[u8], address: u64) -> Vec<crate::Instruction> {
        (self.conventions.decode)(code, address)
    }

    /// How many bytes before an instruction should be decoded with it.
    pub(crate) fn context_bytes(&self) -> u64 {
        self.conventions.context_bytes
    }

    pub(crate) fn result_use(&self, code: &[u8]) -> crate::ResultUse {
        (self.conventions.result_use)(code)
    }

    pub(crate) fn changed_by(&self, code: &[u8]) -> rtap_ir::RegisterSet {
        (self.conventions.changed_by)(code)
    }

    /// Whether the function there is sure to leave the stack pointer and a link register as they are.
    pub fn is_frameless(&self, addresses: Range<u64>) -> bool {
        let code = self.loaded(addresses).filter(|code| !code.is_empty());
        code.is_some_and(|code| (self.conventions.is_frameless)(&code))
    }

    pub(crate) fn seeming_jumps(
        &self,
        code: &[u8],
        address: u64,
        into: RangeInclusive<u64>,
    ) -> Vec<(u64, u64)> {
        (self.conventions.seeming_jumps)(code, address, into)
    }

    pub(crate) fn code_sections(&self) -> Vec<Range<u64>> {
        self.sections.iter().filter(|it| it.is_code()).map(Section::addresses).collect()
    }

    /// Whether the page of an offset in the file is in more than one writable segment.
    pub fn is_mapped_twice(&self, offset: u64) -> bool {
        let page = rustix::param::page_size() as u64;
        let holds = |it: &&Segment| {
            it.writable
                && it.offset / page <= offset / page
                && offset / page * page < it.offset.saturating_add(it.file_size)
        };
        self.segments.iter().filter(holds).count() > 1
    }

    /// What is loaded from one address up to another.
    pub fn loaded(&self, addresses: Range<u64>) -> Option<Bytes> {
        let length = addresses.end.checked_sub(addresses.start)?;
        bytes::part(&self.bytes, self.offset_of(addresses.start)?, length)
    }

    /// The same, for a table of addresses in this file. A linker may leave those to the loader.
    pub fn pointers(&self, addresses: Range<u64>) -> Option<Bytes> {
        let mut table = self.loaded(addresses.clone())?.to_vec();
        let relocations = self.section(".rela.dyn").and_then(|section| {
            section.header.data_as_array::<Rela64<Le>, _>(Le, &*self.bytes).ok()
        });
        for it in relocations.unwrap_or_default().iter().filter(|it| it.r_sym(Le, false) == 0) {
            let offset = it.r_offset.get(Le).wrapping_sub(addresses.start) as usize;
            if let Some(word) = table.get_mut(offset..).and_then(|rest| rest.first_chunk_mut()) {
                *word = it.r_addend.get(Le).to_le_bytes();
            }
        }
        Some(bytes::owned(table))
    }
}

impl Section {
    pub fn addresses(&self) -> Range<u64> {
        self.address..self.address.saturating_add(self.size())
    }

    /// As it is stored, which may be compressed.
    pub fn size(&self) -> u64 {
        self.header.sh_size(Le)
    }

    pub(crate) fn is_code(&self) -> bool {
        self.header.sh_flags(Le) & u64::from(elf::SHF_EXECINSTR) != 0
    }
}

//! Which source files each unit of a kernel image uses, from the headers of the line tables alone.
//!
//! A kernel's units list the same few thousand headers a million times in all. Parsing each unit
//! with gimli to find that out takes ten times as long as reading the one layout that compilers
//! write for DWARF 5. Any other layout gets no index.

use gimli::{EndianSlice, LittleEndian, Reader, Section, constants as dw};
use rtap_ir::IndexVec;
use rustc_hash::FxHashMap;

use super::{Dwarf, Linking, UnitId};

type Slice<'a> = EndianSlice<'a, LittleEndian>;

rtap_ir::id! {
    struct PathId;
}

pub(super) struct SourceIndex {
    paths: IndexVec<PathId, String>,
    /// Each line table's offset, and its files.
    tables: Vec<(usize, Vec<PathId>)>,
}

impl Dwarf {
    /// Indexes the source files and the units on another thread, while this one does `work`.
    pub fn while_indexing_sources<T>(&self, work: impl FnOnce() -> T) -> T {
        std::thread::scope(|scope| {
            if self.sources.get().is_none() {
                // Without a thread, the index is made when it is needed.
                let index = || {
                    self.sources.get_or_init(|| self.index_sources());
                    _ = self.main.unit_offsets();
                };
                _ = std::thread::Builder::new().spawn_scoped(scope, index);
            }
            work()
        })
    }

    /// The units that use a file which `accepts` takes; `None` if only the units themselves can tell.
    pub(super) fn units_using(&self, accepts: &dyn Fn(&str) -> bool) -> Option<Vec<UnitId>> {
        let (index, ids) =
            (self.sources.get_or_init(|| self.index_sources()), self.unit_ids(false).ok()?);
        // A linker keeps the units and their line tables in the same order.
        let index = index.as_ref().filter(|index| index.tables.len() == ids.len())?;
        let accepted: IndexVec<PathId, bool> =
            index.paths.iter().map(|path| accepts(path)).collect();
        let using = ids
            .into_iter()
            .zip(&index.tables)
            .filter(|(_, (_, files))| files.iter().any(|&file| accepted[file]));
        let using: Vec<(UnitId, usize)> = using.map(|(id, (offset, _))| (id, *offset)).collect();
        let paired = |&(id, offset): &(UnitId, usize)| {
            self.unit(id).is_ok_and(|unit| {
                unit.line_header().is_some_and(|header| header.offset().0 == offset)
            })
        };
        using
            .first()
            .into_iter()
            .chain(using.last())
            .all(paired)
            .then(|| using.iter().map(|&(id, _)| id).collect())
    }

    fn index_sources(&self) -> Option<SourceIndex> {
        // In a program, a relative folder means something else in each unit.
        if matches!(self.linking, Linking::Program(_)) {
            return None;
        }
        let section = Slice::new(self.main.dwarf.debug_line.reader(), LittleEndian);
        let strings: &[u8] = self.main.dwarf.debug_line_str.reader();
        let string = |offset: u32| {
            std::ffi::CStr::from_bytes_until_nul(strings.get(offset as usize..)?)
                .ok()?
                .to_str()
                .ok()
        };
        let (mut index, mut known) =
            (SourceIndex { paths: IndexVec::new(), tables: Vec::new() }, FxHashMap::default());
        let mut rest = section;
        while !rest.is_empty() {
            let (offset, length) = (rest.offset_from(section), rest.read_u32().ok()?);
            let (folders, files) = read_header(rest.split(length as usize).ok()?)?;
            let mut paths = Vec::with_capacity(files.len());
            for (folder, name) in files {
                let (root, within) = (*folders.first()?, *folders.get(folder)?);
                let path = *known.entry((within, name)).or_insert(index.paths.next_idx());
                if path == index.paths.next_idx() {
                    let within = if folder == 0 { "" } else { string(within)? };
                    index.paths.push(self.join(string(root)?, within, string(name)?));
                }
                paths.push(path);
            }
            index.tables.push((offset, paths));
        }
        Some(index)
    }
}

/// A file: the index of its folder, and its name.
type ListedFile = (usize, u32);

/// The folders and the files of a line table. Names are offsets among the line tables' strings.
fn read_header(mut table: Slice<'_>) -> Option<(Vec<u32>, Vec<ListedFile>)> {
    const PATH: [u8; 2] = [dw::DW_LNCT_path.0 as u8, dw::DW_FORM_line_strp.0 as u8];
    const FOLDER: [u8; 2] = [dw::DW_LNCT_directory_index.0 as u8, dw::DW_FORM_udata.0 as u8];
    /// From the size of an address to the range of a special opcode's line advance.
    const FIXED_FIELDS: usize = 11;
    let expect = |table: &mut Slice<'_>, columns: &[[u8; 2]]| {
        let count = usize::from(table.read_u8().ok()?);
        (table.split(2 * count).ok()?.slice() == columns.as_flattened())
            .then(|| table.read_uleb128().ok())?
    };
    if table.read_u16().ok()? != 5 {
        return None;
    }
    table.skip(FIXED_FIELDS).ok()?;
    let opcodes = table.read_u8().ok()?.checked_sub(1)?;
    table.skip(opcodes.into()).ok()?;
    let folders =
        (0..expect(&mut table, &[PATH])?).map(|_| table.read_u32().ok()).collect::<Option<_>>()?;
    let mut files = Vec::new();
    for _ in 0..expect(&mut table, &[PATH, FOLDER])? {
        let name = table.read_u32().ok()?;
        files.push((table.read_uleb128().ok()? as usize, name));
    }
    Some((folders, files))
}

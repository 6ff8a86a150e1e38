//! Finds the file that holds an image's debuginfo, and makes sure that it is of the same build.

use std::ffi::OsStr;
use std::io::Read;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use object::Object;

use crate::bytes::c_string;
use crate::debuginfod::{Debuginfod, hex, is_empty};
use crate::{Elf, Error, Result, Root};

/// Where debug files are looked for.
pub struct DebugFiles {
    /// The folder that packages install them in.
    pub root: PathBuf,
    pub debuginfod: Debuginfod,
}

/// The debug file to look for.
pub(crate) struct Wanted<'a> {
    /// Whose it is, for messages.
    pub name: String,
    /// Empty if it is not known.
    pub build_id: &'a [u8],
    /// The checksum of the file, for a program that has no build id.
    pub checksum: Option<u32>,
    /// Where to look, besides the places that the build id gives.
    pub paths: Vec<PathBuf>,
    pub advice: String,
}

impl Wanted<'_> {
    fn is_same_build(&self, elf: &Elf) -> bool {
        if !self.build_id.is_empty() {
            return elf.build_id() == self.build_id;
        }
        self.checksum.is_none_or(|expected| {
            // A sparse file of any size costs its owner nothing.
            const LARGEST: usize = 8 << 30;
            if elf.contents().len() > LARGEST {
                return false;
            }
            let mut checksum = flate2::Crc::new();
            checksum.update(elf.contents());
            checksum.sum() == expected
        })
    }
}

impl Elf {
    /// The compressed file inside it that has the symbols which the dynamic linker does not need.
    fn mini_debuginfo(&self) -> Option<Elf> {
        const LARGEST: u64 = 256 << 20;
        let (packed, mut bytes) = (self.data(".gnu_debugdata").ok()??, Vec::new());
        lzma_rust2::XzReader::new(&*packed, false).take(LARGEST).read_to_end(&mut bytes).ok()?;
        Elf::new(self.path(), crate::bytes::owned(bytes)).ok()
    }

    fn has_debuginfo(&self) -> bool {
        self.has_section(".debug_info") || self.has_section(".debug_str")
    }
}

impl DebugFiles {
    /// Those that are installed, those in debuginfod's cache, and those that its servers have.
    pub fn from_environment() -> DebugFiles {
        DebugFiles { root: "/usr/lib/debug".into(), debuginfod: Debuginfod::from_environment() }
    }

    /// Only those that are here already, for a caller that cannot wait for a download.
    pub fn without_servers(mut self) -> DebugFiles {
        (self.debuginfod.servers, self.debuginfod.unverifiable) = Default::default();
        self
    }

    /// The file with a program's DWARF, which may be the program itself.
    pub fn of_program(&self, program: &Arc<Elf>) -> Result<Arc<Elf>> {
        if program.has_debuginfo() {
            return Ok(program.clone());
        }
        self.find(self.wanted_by(program)?)
    }

    /// The file with the symbols that were stripped from a program, with or without DWARF. No server
    /// is asked for it.
    pub fn symbols_of(&self, program: &Elf) -> Option<Elf> {
        let installed =
            self.find_here(&self.wanted_by(program).ok()?, Elf::has_symbol_table, &mut Vec::new());
        installed.or_else(|| program.mini_debuginfo())
    }

    /// The file that `dwz` moved the shared part of this debuginfo to, if it did.
    pub fn supplement(&self, debug: &Elf) -> Result<Option<Arc<Elf>>> {
        let (file, standard) = (debug.file()?, debug.data(".debug_sup")?);
        let link = file.gnu_debugaltlink().map_err(|error| debug.corrupt(error))?;
        // DWARF 5 has a version and a flag before the name, and a checksum that is no build id.
        let standard = standard.as_ref().map(|bytes| (c_string(bytes, 3), &[][..]));
        let Some((name, build_id)) = link.or(standard) else { return Ok(None) };
        let name = Path::new(OsStr::from_bytes(name));
        let (root, real) = Root::containing(
            &Root::default().resolve(debug.path()).unwrap_or_else(|| debug.path().to_owned()),
        );
        let wanted = Wanted {
            name: debug.path().display().to_string(),
            build_id,
            checksum: None,
            paths: self.places(root, vec![real.parent().unwrap_or(&real).join(name)], build_id),
            advice: format!("dwz moved part of it to {}: install that file", name.display()),
        };
        self.find(wanted).map(Some)
    }

    fn wanted_by<'a>(&self, program: &'a Elf) -> Result<Wanted<'a>> {
        let file = program.file()?;
        let link = file.gnu_debuglink().ok().flatten();
        let name = link.and_then(|(name, _)| Path::new(OsStr::from_bytes(name)).file_name());
        let (root, known_as) = Root::containing(program.path());
        let folder = known_as.parent().unwrap_or(Path::new("/"));
        let mirror = self.root.join(folder.strip_prefix("/").unwrap_or(folder));
        let folders = [folder.to_owned(), folder.join(".debug"), mirror];
        let advice =
            "build it with -g, install its -dbgsym or -debuginfo package, or set DEBUGINFOD_URLS";
        Ok(Wanted {
            name: known_as.display().to_string(),
            build_id: program.build_id(),
            checksum: link.map(|(_, checksum)| checksum),
            paths: self.places(
                root,
                folders.iter().filter_map(|folder| Some(folder.join(name?))).collect(),
                program.build_id(),
            ),
            advice: advice.to_owned(),
        })
    }

    /// Some names as they are in a program's root, with that of its build id; and then as they are here.
    fn places(&self, root: Root, names: Vec<PathBuf>, build_id: &[u8]) -> Vec<PathBuf> {
        if root.is_own() {
            return names;
        }
        let by_id = self.by_build_id(build_id);
        let there = names.iter().chain(&by_id).filter_map(|name| root.resolve(name));
        there.chain(names.iter().cloned()).collect()
    }

    fn by_build_id(&self, build_id: &[u8]) -> Option<PathBuf> {
        let (first, rest) = build_id.split_first()?;
        Some(self.root.join(format!(".build-id/{first:02x}/{}.debug", hex(rest))))
    }

    pub(crate) fn find(&self, wanted: Wanted) -> Result<Arc<Elf>> {
        let mut notes = Vec::new();
        let mut found = self.find_here(&wanted, Elf::has_debuginfo, &mut notes);
        if found.is_none() && !wanted.build_id.is_empty() {
            found = self.debuginfod.fetch(&wanted.name, wanted.build_id, &mut notes);
        }
        notes.push(wanted.advice);
        let missing = || Error::missing(format!("{} has no debuginfo", wanted.name), notes);
        found.map(Arc::new).ok_or_else(missing)
    }

    /// What is wrong with the files that are passed over is added to `notes`.
    fn find_here(
        &self,
        wanted: &Wanted,
        will_do: fn(&Elf) -> bool,
        notes: &mut Vec<String>,
    ) -> Option<Elf> {
        let mut paths = wanted.paths.clone();
        if let Some(installed) = self.by_build_id(wanted.build_id) {
            paths.push(installed);
            paths.extend(self.debuginfod.cached(wanted.build_id).filter(|path| !is_empty(path)));
        }
        for path in paths.iter().filter(|path| path.is_file()) {
            match Elf::open(path) {
                Ok(elf) if !wanted.is_same_build(&elf) => {
                    notes.push(format!("{} belongs to another build", path.display()));
                }
                Ok(elf) if will_do(&elf) => return Some(elf),
                Ok(_) => {}
                Err(error) => notes.push(error.to_string()),
            }
        }
        None
    }
}

//! Finds the file that holds an image's debuginfo, and makes sure that it is of the same build.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use object::Object;

use crate::bytes::c_string;
use crate::debuginfod::{Debuginfod, hex};
use crate::{Elf, Error, Result};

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
            let mut checksum = flate2::Crc::new();
            checksum.update(elf.contents());
            checksum.sum() == expected
        })
    }
}

impl Elf {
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
        self.debuginfod.servers.clear();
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
        self.find_here(&self.wanted_by(program).ok()?, Elf::has_symbol_table, &mut Vec::new())
    }

    /// The file that `dwz` moved the shared part of this debuginfo to, if it did.
    pub fn supplement(&self, debug: &Elf) -> Result<Option<Arc<Elf>>> {
        let (file, standard) = (debug.file()?, debug.data(".debug_sup")?);
        let link = file.gnu_debugaltlink().map_err(|error| debug.corrupt(error))?;
        // DWARF 5 has a version and a flag before the name, and a checksum that is no build id.
        let standard = standard.as_ref().map(|bytes| (c_string(bytes, 3), &[][..]));
        let Some((name, build_id)) = link.or(standard) else { return Ok(None) };
        let name = Path::new(OsStr::from_bytes(name));
        let real = debug.path().canonicalize().unwrap_or_else(|_| debug.path().to_owned());
        let wanted = Wanted {
            name: debug.path().display().to_string(),
            build_id,
            checksum: None,
            paths: vec![real.parent().unwrap_or(&real).join(name)],
            advice: format!("dwz moved part of it to {}: install that file", name.display()),
        };
        self.find(wanted).map(Some)
    }

    fn wanted_by<'a>(&self, program: &'a Elf) -> Result<Wanted<'a>> {
        let file = program.file()?;
        let link = file.gnu_debuglink().ok().flatten();
        let name = link.and_then(|(name, _)| Path::new(OsStr::from_bytes(name)).file_name());
        let folder = program.path().parent().unwrap_or(Path::new("/"));
        let mirror = self.root.join(folder.strip_prefix("/").unwrap_or(folder));
        let folders = [folder.to_owned(), folder.join(".debug"), mirror];
        let advice =
            "build it with -g, install its -dbgsym or -debuginfo package, or set DEBUGINFOD_URLS";
        Ok(Wanted {
            name: program.path().display().to_string(),
            build_id: program.build_id(),
            checksum: link.map(|(_, checksum)| checksum),
            paths: folders.iter().filter_map(|folder| Some(folder.join(name?))).collect(),
            advice: advice.to_owned(),
        })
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
        if let [first, rest @ ..] = wanted.build_id {
            paths.push(self.root.join(format!(".build-id/{first:02x}/{}.debug", hex(rest))));
            paths.extend(self.debuginfod.cached(wanted.build_id));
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

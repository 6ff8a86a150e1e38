//! Finds the programs and libraries that a user names: by a path, a pattern, a command or a pid.

use std::collections::BTreeSet;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::{env, fs};

use rtap_ir::Architecture;

use crate::linker::expand;
use crate::{DynamicLinker, Elf, Mapping, SharedLibrary};

/// The programs of the machine that rtap runs on.
pub struct Programs {
    /// The folders of `PATH`.
    commands: Vec<PathBuf>,
    linker: DynamicLinker,
}

impl Programs {
    pub fn from_environment(architecture: &'static Architecture) -> Programs {
        Programs {
            commands: env::var_os("PATH").iter().flat_map(env::split_paths).collect(),
            linker: DynamicLinker::new(architecture, env::var_os("LD_LIBRARY_PATH").as_deref()),
        }
    }

    pub fn linker(&self) -> &DynamicLinker {
        &self.linker
    }

    /// The files that a path, a pattern or the name of a command or library stands for.
    pub fn find(&self, name: &str) -> Vec<Arc<Path>> {
        let Some((folder, file)) = name.rsplit_once('/') else {
            let here = [PathBuf::from(".")];
            let folders = self.commands.iter().chain(&here).chain(self.linker.folders());
            return resolved(self.search(folders, name));
        };
        let paths = expand(Path::new(name));
        // Distributions disagree on where the system's libraries are.
        let usual = self.linker.architecture().library_folders;
        let is_system = glob::Pattern::new(folder)
            .is_ok_and(|folder| usual.iter().any(|known| folder.matches(known)));
        let moved = (is_system && !paths.iter().any(|path| self.linker.accepts(path)))
            .then(|| self.search(self.linker.folders(), file));
        resolved(moved.filter(|moved| !moved.is_empty()).unwrap_or(paths))
    }

    /// The files in the places where [`find`](Programs::find) looks for a command or a library.
    pub fn near(&self, name: &str, is_library: bool) -> Vec<String> {
        let folders = match name.rsplit_once('/') {
            Some((folder, _)) => vec![PathBuf::from(format!("{folder}/"))],
            None if is_library => self.linker.folders().cloned().collect(),
            None => self.commands.clone(),
        };
        let entries = folders.iter().flat_map(fs::read_dir).flatten().flatten();
        entries.filter_map(|entry| entry.file_name().into_string().ok()).collect()
    }

    /// The inode number and the size of a file.
    pub fn identity(&self, path: &Path) -> Option<(u64, u64)> {
        fs::metadata(path).ok().map(|file| (file.ino(), file.size()))
    }

    /// The program that a process runs. A kernel thread has none.
    pub fn of_process(&self, pid: u32) -> Option<Arc<Path>> {
        let link = PathBuf::from(format!("/proc/{pid}/exe"));
        let file = self.identity(&link)?;
        // The file may be deleted, or in a container. Then only the link leads to it.
        let path = fs::read_link(&link).ok().filter(|path| self.identity(path) == Some(file));
        Some(path.unwrap_or(link).into())
    }

    /// The libraries that a process has loaded, wherever it found them.
    pub fn loaded_by(&self, pid: u32) -> Vec<SharedLibrary> {
        let inode_of = |path: &Path| self.identity(path).map(|(inode, _)| inode);
        let mut seen = BTreeSet::from([self.of_process(pid).and_then(|path| inode_of(&path))]);
        let library = |mapping: Mapping| {
            if mapping.is_vdso() || !seen.insert(mapping.inode) {
                return None;
            }
            let mut ways = mapping.ways_to_file().into_iter();
            let path: Arc<Path> = ways.rfind(|way| inode_of(way) == mapping.inode)?.into();
            let own_name = Elf::open(&path).ok()?.own_name();
            let own_name = own_name.map(|own| mapping.path.with_file_name(own));
            Some(SharedLibrary {
                path,
                names: own_name.into_iter().chain([mapping.path]).collect(),
            })
        };
        Mapping::of_process(pid).into_iter().filter_map(library).collect()
    }

    /// The libraries that match a pattern, of those that a program could open while it runs.
    pub fn openable_by(&self, program: &Path, name: &str) -> Vec<Arc<Path>> {
        if name.contains('/') {
            return self.find(name);
        }
        let here = [PathBuf::from(".")];
        resolved(self.search(self.linker.folders_of(program).iter().chain(&here), name))
    }

    /// The matches in the first folder that has one for this machine, or else in the first that
    /// has any.
    fn search<'a>(&self, folders: impl Iterator<Item = &'a PathBuf>, name: &str) -> Vec<PathBuf> {
        let mut foreign = Vec::new();
        for folder in folders {
            let mut paths = expand(&folder.join(name));
            paths.retain(|path| path.is_file());
            // A script in `PATH` hides a program of its name, but a 32-bit library hides nothing.
            let is_command = !paths.is_empty() && !name.contains(".so");
            if is_command || paths.iter().any(|path| self.linker.accepts(path)) {
                return paths;
            } else if foreign.is_empty() {
                foreign = paths;
            }
        }
        foreign
    }
}

fn resolved(paths: Vec<PathBuf>) -> Vec<Arc<Path>> {
    let real: BTreeSet<_> = paths.iter().filter_map(|path| path.canonicalize().ok()).collect();
    real.into_iter().map(Arc::from).collect()
}

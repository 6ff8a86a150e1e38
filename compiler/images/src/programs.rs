//! Finds the programs and libraries that a user names: by a path, a pattern, a command or a pid.

use std::collections::BTreeSet;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::{env, fs};

use rtap_ir::Architecture;

use crate::{BuildId, DynamicLinker, Elf, Mapping, Root, SharedLibrary, live_thread};

/// The programs of the machine that rtap runs on, as the traced processes see them.
pub struct Programs {
    /// The folders of `PATH`.
    commands: Vec<PathBuf>,
    targets: Vec<u32>,
    /// One for each root of a target, and then rtap's own.
    linkers: Vec<DynamicLinker>,
}

impl Programs {
    pub fn from_environment(architecture: &'static Architecture) -> Programs {
        Programs::seen_by(Vec::new(), architecture)
    }

    pub fn seen_by(targets: Vec<u32>, architecture: &'static Architecture) -> Programs {
        let contained = targets.iter().filter(|&&pid| !Root::of_process(pid).is_own());
        let own = DynamicLinker::new(architecture, env::var_os("LD_LIBRARY_PATH").as_deref());
        Programs {
            commands: env::var_os("PATH").iter().flat_map(env::split_paths).collect(),
            linkers: contained
                .map(|&pid| DynamicLinker::of_process(pid, architecture))
                .chain([own])
                .collect(),
            targets,
        }
    }

    pub fn targets(&self) -> &[u32] {
        &self.targets
    }

    /// That of the first target.
    pub fn linker(&self) -> &DynamicLinker {
        &self.linkers[0]
    }

    /// The libraries that a program is linked against, directly or not, in its own root.
    pub fn linked_by(&self, program: &Path) -> Vec<SharedLibrary> {
        let (root, own) = (Root::containing(program).0, self.linker());
        match self.linkers.iter().find(|linker| linker.root() == root) {
            Some(linker) => linker.linked_by(program),
            None => DynamicLinker::within(root, own.architecture(), None).linked_by(program),
        }
    }

    /// The files that a path, a pattern, a build id or the name of a command or library stands for. What
    /// a target has mapped under a name counts, whatever has that name now.
    pub fn find(&self, name: &str) -> Vec<Arc<Path>> {
        let mut found = Vec::new();
        for &pid in &self.targets {
            let root = Root::of_process(pid);
            let linker = self.linkers.iter().find(|it| it.root() == root).unwrap_or(self.linker());
            found.extend(self.as_mapped(pid, name, self.find_with(linker, name)));
        }
        if found.is_empty() {
            found.extend(self.linkers.last().into_iter().flat_map(|own| self.find_with(own, name)));
        }
        if let Some(id) = BuildId::parse(name).filter(|_| found.is_empty()) {
            found.extend(
                id.find(&self.targets, self.commands.iter().chain(self.linker().folders())),
            );
        }
        distinct_files(found)
    }

    fn find_with(&self, linker: &DynamicLinker, name: &str) -> Vec<PathBuf> {
        let Some((folder, file)) = name.rsplit_once('/') else {
            let here = [PathBuf::from(".")];
            return search(linker, self.commands.iter().chain(&here).chain(linker.folders()), name);
        };
        let paths = linker.root().expand(Path::new(name));
        // Distributions disagree on where the system's libraries are.
        let usual = linker.architecture().library_folders;
        let is_system = glob::Pattern::new(folder)
            .is_ok_and(|folder| usual.iter().any(|known| folder.matches(known)));
        let moved = (is_system && !paths.iter().any(|path| is_for(linker, path)))
            .then(|| search(linker, linker.folders(), file));
        moved.filter(|moved| !moved.is_empty()).unwrap_or(paths)
    }

    /// Replaces those of `paths` whose names a process has mapped, and adds any other that has `name`.
    fn as_mapped(&self, pid: u32, name: &str, mut paths: Vec<PathBuf>) -> Vec<PathBuf> {
        let (root, spelling) = (Root::of_process(pid), |path: &Path| Root::containing(path).1);
        let written = Path::new(name);
        let folder =
            written.parent().and_then(|folder| root.resolve(folder)).map(|it| spelling(&it));
        let is_named = |known: &PathBuf| {
            known.file_name() == written.file_name()
                && (!name.contains('/') || known.parent() == folder.as_deref())
        };
        let mut mapped = self.mapped_by(pid);
        mapped.retain(|file| {
            file.names
                .iter()
                .any(|it| is_named(it) || paths.iter().any(|path| spelling(path) == *it))
        });
        if mapped.iter().any(|file| file.names.iter().any(is_named)) {
            paths.clear();
        }
        paths.retain(|path| !mapped.iter().any(|file| file.names.contains(&spelling(path))));
        paths.extend(mapped.iter().map(|file| file.path.to_path_buf()));
        paths
    }

    /// The files in the places where [`find`](Programs::find) looks for a command or a library.
    pub fn near(&self, name: &str, is_library: bool) -> Vec<String> {
        let folders = match name.rsplit_once('/') {
            Some((folder, _)) => vec![PathBuf::from(format!("{folder}/"))],
            None if is_library => self.linker().folders().cloned().collect(),
            None => self.commands.clone(),
        };
        let folders = folders.iter().filter_map(|folder| self.linker().root().resolve(folder));
        let entries = folders.flat_map(fs::read_dir).flatten().flatten();
        entries.filter_map(|entry| entry.file_name().into_string().ok()).collect()
    }

    /// The inode number and the size of a file.
    pub fn identity(&self, path: &Path) -> Option<(u64, u64)> {
        fs::metadata(path).ok().map(|file| (file.ino(), file.size()))
    }

    /// The files of the program that a process runs: usually one, and none for a kernel thread.
    pub fn of_process(&self, pid: u32) -> Vec<Arc<Path>> {
        let link = PathBuf::from(format!("/proc/{}/exe", live_thread(pid)));
        let name = Root::containing(&link).1;
        let mapping = Mapping::of_process(pid).into_iter().find(|mapping| mapping.name() == name);
        let files = mapping.map(|mapping| mapping.files()).filter(|files| !files.is_empty());
        distinct_files(files.unwrap_or_else(|| Vec::from_iter(Root::default().resolve(&link))))
    }

    /// The libraries that a process has loaded, wherever it found them.
    pub fn loaded_by(&self, pid: u32) -> Vec<SharedLibrary> {
        let (program, mut files) = (self.of_process(pid), self.mapped_by(pid));
        files.retain(|file| !program.contains(&file.path));
        files
    }

    fn mapped_by(&self, pid: u32) -> Vec<SharedLibrary> {
        let (mut seen, mut files) = (BTreeSet::new(), Vec::new());
        for mapping in Mapping::of_process(pid) {
            if mapping.is_vdso() || !seen.insert((mapping.inode, mapping.path.clone())) {
                continue;
            }
            for (elf, path) in
                mapping.files().into_iter().filter_map(|it| Some((Elf::open(&it).ok()?, it)))
            {
                let name = mapping.name();
                let own_name = elf.own_name().map(|own| name.with_file_name(own));
                files.push(SharedLibrary {
                    path: path.into(),
                    names: own_name.into_iter().chain([name]).collect(),
                });
            }
        }
        files
    }

    /// The libraries that match a pattern, of those that a program could open while it runs.
    pub fn openable_by(&self, program: &Path, name: &str) -> Vec<Arc<Path>> {
        if name.contains('/') || BuildId::parse(name).is_some() {
            return self.find(name);
        }
        let (linker, here) = (self.linker(), [PathBuf::from(".")]);
        distinct_files(search(linker, linker.folders_of(program).iter().chain(&here), name))
    }
}

fn is_for(linker: &DynamicLinker, path: &Path) -> bool {
    Elf::open(path).is_ok_and(|elf| elf.architecture() == linker.architecture())
}

/// The matches in the first folder that has one for this machine, or else in the first that has any.
fn search<'a>(
    linker: &DynamicLinker,
    folders: impl Iterator<Item = &'a PathBuf>,
    name: &str,
) -> Vec<PathBuf> {
    let mut foreign = Vec::new();
    for folder in folders {
        let mut paths = linker.root().expand(&folder.join(name));
        paths.retain(|path| path.is_file());
        // A script in `PATH` hides a program of its name, but a 32-bit library hides nothing.
        let is_command = !paths.is_empty() && !name.contains(".so");
        if is_command || paths.iter().any(|path| is_for(linker, path)) {
            return paths;
        } else if foreign.is_empty() {
            foreign = paths;
        }
    }
    foreign
}

/// Each file once, in order. Every process of a container has its own path to one.
pub fn distinct_files(paths: impl IntoIterator<Item: Into<Arc<Path>>>) -> Vec<Arc<Path>> {
    let (paths, mut seen): (BTreeSet<Arc<Path>>, _) =
        (paths.into_iter().map(Into::into).collect(), BTreeSet::new());
    let is_new = |path: &Arc<Path>| {
        let name = Root::containing(path).1;
        fs::metadata(path).ok().is_none_or(|file| seen.insert((file.dev(), file.ino(), name)))
    };
    paths.into_iter().filter(is_new).collect()
}

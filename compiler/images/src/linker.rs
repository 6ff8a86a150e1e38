//! Finds libraries as the dynamic linker would.

use std::collections::BTreeSet;
use std::env;
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};

use rtap_ir::Architecture;

use crate::bytes::read_settings;
use crate::{Elf, Root};

/// No real program has more.
const MOST_LIBRARIES: usize = 2048;
const MOST_FOLDERS: usize = 256;

/// The dynamic linker of one environment.
pub struct DynamicLinker {
    architecture: &'static Architecture,
    root: Root,
    /// Those of `LD_LIBRARY_PATH`.
    preferred: Vec<PathBuf>,
    /// Those of `ld.so.conf`, and then the usual ones.
    system: Vec<PathBuf>,
    /// `ld.so.cache`, which ends in the paths of the system's libraries.
    cache: OnceLock<Vec<u8>>,
}

/// A shared library of a program.
#[derive(Clone, Debug)]
pub struct SharedLibrary {
    pub path: Arc<Path>,
    /// The paths that the program knows it by.
    pub names: Vec<PathBuf>,
}

/// The folders that a file asks to have searched.
#[derive(Default)]
struct RunPaths {
    /// Before `LD_LIBRARY_PATH`, and also for the libraries of its libraries.
    early: Vec<PathBuf>,
    late: Vec<PathBuf>,
}

impl RunPaths {
    fn of(elf: &Elf) -> RunPaths {
        let (_, name) = Root::containing(elf.path());
        let origin = name.parent().unwrap_or(&name).to_string_lossy();
        let folders = |lists: Vec<String>| {
            let list = lists.join(":").replace("${ORIGIN}", &origin).replace("$ORIGIN", &origin);
            list.split(':')
                .filter(|folder| !folder.is_empty())
                .map(PathBuf::from)
                .take(MOST_FOLDERS)
                .collect()
        };
        let (early, late) = elf.run_paths();
        RunPaths { early: folders(early), late: folders(late) }
    }
}

impl DynamicLinker {
    /// `library_path` is the value of `LD_LIBRARY_PATH`.
    pub fn new(architecture: &'static Architecture, library_path: Option<&OsStr>) -> DynamicLinker {
        DynamicLinker::within(Root::default(), architecture, library_path)
    }

    /// That of a running process.
    pub fn of_process(pid: u32, architecture: &'static Architecture) -> DynamicLinker {
        let environment =
            read_settings(format!("/proc/{}/environ", crate::live_thread(pid)).as_ref());
        let library_path = environment
            .split(|&byte| byte == 0)
            .find_map(|it| it.strip_prefix(b"LD_LIBRARY_PATH="));
        DynamicLinker::within(
            Root::of_process(pid),
            architecture,
            library_path.map(OsStr::from_bytes),
        )
    }

    pub(crate) fn within(
        root: Root,
        architecture: &'static Architecture,
        library_path: Option<&OsStr>,
    ) -> DynamicLinker {
        let settings = ["/etc/ld.so.conf.d/*.conf", "/etc/ld.so.conf"].map(Path::new);
        let settings =
            settings.into_iter().flat_map(|pattern| root.expand(pattern)).take(MOST_FOLDERS);
        let settings =
            settings.map(|path| String::from_utf8_lossy(&read_settings(&path)).into_owned());
        let settings = settings.collect::<Vec<_>>().join("\n");
        let configured =
            settings.lines().map(str::trim).filter(|line| line.starts_with('/')).take(MOST_FOLDERS);
        let usual = architecture.library_folders.iter().copied();
        DynamicLinker {
            architecture,
            root,
            preferred: library_path.into_iter().flat_map(env::split_paths).collect(),
            system: configured.chain(usual).map(PathBuf::from).collect(),
            cache: OnceLock::new(),
        }
    }

    pub(crate) fn architecture(&self) -> &'static Architecture {
        self.architecture
    }

    pub fn root(&self) -> Root {
        self.root
    }

    /// Where it looks for a program that names no folders of its own.
    pub(crate) fn folders(&self) -> impl Iterator<Item = &PathBuf> {
        self.preferred.iter().chain(&self.system)
    }

    fn folders_with<'a>(&'a self, own: &'a RunPaths) -> impl Iterator<Item = &'a PathBuf> {
        own.early.iter().chain(&self.preferred).chain(&own.late).chain(&self.system)
    }

    pub(crate) fn folders_of(&self, program: &Path) -> Vec<PathBuf> {
        let own = Elf::open(program).map(|elf| RunPaths::of(&elf)).unwrap_or_default();
        self.folders_with(&own).cloned().collect()
    }

    /// Whether it would load the file: it passes over a 32-bit library, say.
    pub(crate) fn accepts(&self, path: &Path) -> bool {
        let elf = self.root.resolve(path).and_then(|path| Elf::open(&path).ok());
        elf.is_some_and(|elf| elf.architecture() == self.architecture)
    }

    /// The library that `dlopen` gives for a name, in a program that names no folders of its own.
    pub fn library(&self, name: &OsStr) -> Option<PathBuf> {
        self.library_with(&RunPaths::default(), name)
    }

    fn library_with(&self, own: &RunPaths, name: &OsStr) -> Option<PathBuf> {
        if name.as_bytes().contains(&b'/') {
            return Some(name.into()).filter(|path: &PathBuf| self.accepts(path));
        }
        let mut in_folders = self.folders_with(own).map(|folder| folder.join(name));
        in_folders.find(|path| self.accepts(path)).or_else(|| self.cached(name).next())
    }

    /// The libraries of a name in the cache, which has folders that no setting lists.
    fn cached(&self, name: &OsStr) -> impl Iterator<Item = PathBuf> {
        let cache = self.cache.get_or_init(|| {
            self.root
                .resolve("/etc/ld.so.cache".as_ref())
                .map(|path| read_settings(&path))
                .unwrap_or_default()
        });
        let ending = [b"/", name.as_bytes(), b"\0"].concat();
        let path = |at: usize| {
            let start = memchr::memrchr(0, &cache[..at]).map_or(0, |nul| nul + 1);
            PathBuf::from(OsStr::from_bytes(&cache[start..at + ending.len() - 1]))
        };
        let paths: Vec<_> = memchr::memmem::find_iter(cache, &ending).map(path).collect();
        paths.into_iter().filter(|path| self.accepts(path))
    }

    /// The libraries that a program is linked against, directly or not.
    pub fn linked_by(&self, program: &Path) -> Vec<SharedLibrary> {
        let (mut pending, mut seen) = (vec![Arc::<Path>::from(program)], BTreeSet::new());
        let (mut libraries, mut searched) = (Vec::new(), RunPaths::default());
        while let Some(path) = pending.pop().filter(|_| seen.len() < MOST_LIBRARIES) {
            let Ok(elf) = Elf::open(&path) else { continue };
            let RunPaths { early, late } = RunPaths::of(&elf);
            searched.early.extend(early);
            searched.early.truncate(MOST_FOLDERS);
            searched.late = late;
            for needed in elf.needed().into_iter().filter(|needed| seen.insert(needed.clone())) {
                let Some(name) = self.library_with(&searched, needed.as_ref()) else { continue };
                let Some(path) = self.root.resolve(&name).map(Arc::<Path>::from) else { continue };
                pending.push(path.clone());
                libraries.push(SharedLibrary { path, names: vec![name] });
            }
        }
        libraries
    }

    /// The files that may be mapped beside a program when it starts: its interpreter, its libraries,
    /// and the builds of the system's that the linker prefers on some processors.
    pub fn mapped_with(&self, program: &Path) -> Vec<PathBuf> {
        let mut files = Vec::from_iter(Elf::open(program).ok().and_then(|elf| elf.interpreter()));
        for name in self.linked_by(program).into_iter().flat_map(|library| library.names) {
            let is_system = self.system.iter().any(|folder| name.parent() == Some(folder));
            let file = name.file_name().filter(|_| is_system);
            files.extend(file.into_iter().flat_map(|file| self.cached(file)));
            files.push(name);
        }
        files.iter().filter_map(|name| self.root.resolve(name)).collect()
    }
}

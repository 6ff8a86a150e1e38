//! Finds the programs and libraries that `process(...)` and `.library(...)` name.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use rtap_diagnostic::Diagnostic;
use rtap_ir::{Event, Moment, UserAddress};
use rtap_target::{BuildId, Elf, SharedLibrary};

use super::Matches;
use crate::pattern::Wildcard;
use crate::point::{Point, quoted};
use crate::{Guard, Resolver, Runs, Site, Traced};

/// glibc has moved what these held into libc, and left them empty.
const MERGED_INTO_LIBC: [&str; 5] =
    ["libpthread.so.0", "librt.so.1", "libdl.so.2", "libutil.so.1", "libanl.so.1"];

/// The processes that a point is about: those that run a file, or one of them.
pub(super) struct Executable {
    pub path: Arc<Path>,
    pub pid: Option<u32>,
    /// The file's inode number and size. Its device is left out, as `stat` and the kernel disagree on
    /// that in an overlay or a subvolume.
    file: Option<(u64, u64)>,
}

/// A file to put uprobes in.
#[derive(Clone)]
pub(super) struct ProbedFile {
    pub path: Arc<Path>,
    pub elf: Arc<Elf>,
    /// What its resolved points start with.
    pub prefix: String,
    guard: Option<Arc<Guard>>,
    process: Option<u32>,
}

impl ProbedFile {
    /// `None` unless there is code at the address.
    pub fn event(&self, address: u64, moment: Moment) -> Option<Event> {
        let offset = self.elf.offset_of(address).filter(|_| self.elf.is_code(address))?;
        let address =
            UserAddress { path: self.path.clone(), offset, semaphore: 0, process: self.process };
        Some(Event::Uprobe { address, moment })
    }

    pub fn site(&self, event: Event, point: Arc<str>) -> Site {
        let module = self.path.to_string_lossy().into();
        Site { module, guard: self.guard.clone(), ..Site::new(Runs::Kernel(event), point) }
    }
}

impl Executable {
    /// The arguments of a guard: the pid or 0, and the file's inode number and size.
    pub fn identity(&self) -> Vec<i64> {
        match (self.pid, self.file) {
            (None, Some((inode, size))) => vec![0, inode as i64, size as i64],
            (pid, _) => vec![pid.map_or(-1, i64::from), 0, 0],
        }
    }

    pub fn running_guard(&self) -> Option<Arc<Guard>> {
        Some(Arc::new(Guard { function: "__guard_process", args: self.identity() }))
    }

    pub fn prefix(&self) -> String {
        match self.pid {
            Some(pid) => format!("process({pid})"),
            None => format!("process({})", quoted(&self.path.to_string_lossy())),
        }
    }
}

impl Resolver<'_> {
    /// The files that a path, a pattern or a command's name stands for.
    pub(crate) fn find_programs(&self, name: &str) -> Vec<Arc<Path>> {
        let find = |name: &str| self.target.programs().map(|it| it.find(name)).unwrap_or_default();
        match (&self.traced, BuildId::parse(name)) {
            (Traced::Command(program), Some(id)) if id.is_of(program) => {
                find(&program.to_string_lossy())
            }
            _ => find(name),
        }
    }

    fn executable(&self, path: Arc<Path>, pid: Option<u32>) -> Executable {
        let file = self.target.programs().and_then(|programs| programs.identity(&path));
        Executable { path, pid, file }
    }

    fn running(&self, pid: u32) -> Vec<Arc<Path>> {
        self.target.programs().map(|programs| programs.of_process(pid)).unwrap_or_default()
    }

    /// The running processes that the script is about.
    pub(super) fn running_targets(&self) -> BTreeSet<u32> {
        let first = if let Traced::Process(pid) = self.traced { Some(pid) } else { None };
        self.target
            .programs()
            .into_iter()
            .flat_map(|it| it.targets())
            .copied()
            .chain(first)
            .collect()
    }

    /// Whether it is the program of `-c`.
    pub(super) fn is_command(&self, path: &Arc<Path>) -> bool {
        matches!(&self.traced, Traced::Command(program) if self.find_programs(&program.to_string_lossy()).contains(path))
    }

    pub(super) fn executables(&self, point: &Point) -> Result<Vec<Executable>, Diagnostic> {
        if let Some(number) = point.number("process") {
            let pid = u32::try_from(number).unwrap_or(0);
            let paths = self.running(pid);
            if paths.is_empty() {
                return Err(point
                    .error("process", format!("there is no process {number} that you may trace")));
            }
            self.named_processes.borrow_mut().insert(pid);
            return Ok(paths.into_iter().map(|path| self.executable(path, Some(pid))).collect());
        }
        let run = || {
            rtap_target::distinct_files(
                self.running_targets().into_iter().flat_map(|pid| self.running(pid)),
            )
        };
        let named = |name: &str| match self.find_programs(name) {
            paths if paths.is_empty() => Err(self.not_found(point, "process", name)),
            paths => Ok(paths),
        };
        let paths = match (point.string("process"), &self.traced) {
            (Some(name), _) => named(&name)?,
            (None, Traced::Command(program)) => named(&program.to_string_lossy())?,
            (None, _)
                if let paths = run()
                    && !paths.is_empty() =>
            {
                paths
            }
            (None, _) => {
                let error = point.error("process", "`process` needs a program");
                return Err(
                    error.note("name it, as in process(\"/bin/ls\"), or run rtap with -c or -x")
                );
            }
        };
        Ok(paths.into_iter().map(|path| self.executable(path, None)).collect())
    }

    /// The files that a point's uprobes go in. One that is no program is an error, unless another is.
    fn programs(&self, point: &Point) -> Result<Vec<ProbedFile>, Diagnostic> {
        let (mut programs, mut failure) = (Vec::new(), None);
        for executable in self.executables(point)? {
            let library = point.string("library");
            let paths = match &library {
                Some(name) => self.libraries(&executable, name),
                None => vec![executable.path.clone()],
            };
            for path in paths {
                let mut prefix = executable.prefix();
                if library.is_some() {
                    prefix += &format!(".library({})", quoted(&path.to_string_lossy()));
                }
                // A uprobe fires in every process that maps its file.
                let is_shared = library.is_some() || executable.pid.is_some();
                let guard = is_shared.then(|| executable.running_guard()).flatten();
                match self.target.program(&path) {
                    Ok(elf) => programs.push(ProbedFile {
                        path,
                        elf,
                        prefix,
                        guard,
                        process: executable.pid,
                    }),
                    Err(error) => failure = failure.or(Some(point.lacks("process", &error))),
                }
            }
        }
        if programs.is_empty() {
            let name = point.string("library").unwrap_or_default();
            return Err(failure.unwrap_or_else(|| self.not_found(point, "library", &name)));
        }
        Ok(programs)
    }

    /// What `search` finds in a point's files, or else in the library that has taken over from one.
    pub(super) fn search_programs(
        &self,
        point: &Point,
        search: impl Fn(&[ProbedFile]) -> Matches,
    ) -> Matches {
        let programs = self.programs(point)?;
        let successor = |program: &ProbedFile| {
            program.elf.own_name().filter(|name| MERGED_INTO_LIBC.contains(&&**name))?;
            let path = self
                .find_programs(&program.path.with_file_name("libc.so.6").to_string_lossy())
                .pop()?;
            let [old, new] =
                [&program.path, &path].map(|path| quoted(&path.to_string_lossy()).to_string());
            let (elf, prefix) =
                (self.target.program(&path).ok()?, program.prefix.replace(&old, &new));
            Some(ProbedFile { path, elf, prefix, ..program.clone() })
        };
        search(&programs).or_else(|error| {
            match programs.iter().filter_map(successor).collect::<Vec<_>>() {
                none if none.is_empty() => Err(error),
                successors => search(&successors),
            }
        })
    }

    /// The libraries that match: of those that the process has loaded if it runs already, or else of
    /// those that its program is linked against, or else of any that it could open.
    fn libraries(&self, executable: &Executable, name: &str) -> Vec<Arc<Path>> {
        let Some(programs) = self.target.programs() else { return Vec::new() };
        let pattern = Wildcard::new(name);
        let matching = |libraries: Vec<SharedLibrary>| {
            let is_match = |name: &PathBuf| pattern.matches_path(&name.to_string_lossy());
            let found = libraries.into_iter().filter(|library| {
                library.names.iter().any(is_match)
                    || BuildId::parse(name).is_some_and(|id| id.is_of(&library.path))
            });
            let paths = rtap_target::distinct_files(found.map(|library| library.path));
            (!paths.is_empty() || name == "*").then_some(paths)
        };
        let runs_it = |pid: &u32| {
            self.running(*pid).iter().any(|path| programs.identity(path) == executable.file)
        };
        let pids: Vec<u32> = executable.pid.map_or_else(
            || self.running_targets().into_iter().filter(runs_it).collect(),
            |pid| vec![pid],
        );
        (!pids.is_empty())
            .then(|| matching(pids.iter().flat_map(|&pid| programs.loaded_by(pid)).collect()))
            .flatten()
            .or_else(|| matching(programs.linked_by(&executable.path)))
            .unwrap_or_else(|| programs.openable_by(&executable.path, name))
    }

    fn not_found(&self, point: &Point, component: &str, name: &str) -> Diagnostic {
        let is_library = component == "library";
        let what = if is_library { "library" } else { "program" };
        let near = self.target.programs().map(|programs| programs.near(name, is_library));
        let error = point.error(component, format!("no {what} matches {}", quoted(name)));
        let error =
            error.similar(name.rsplit('/').next().unwrap_or(name), near.unwrap_or_default());
        if name.contains('/') {
            error
        } else {
            error.note("give its path, if it is not in the usual folders")
        }
    }
}

//! Finds the programs and libraries that `process(...)` and `.library(...)` name.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use rtap_diagnostic::Diagnostic;
use rtap_target::{Elf, SharedLibrary};

use crate::pattern::Wildcard;
use crate::point::{Point, quoted};
use crate::{Guard, Resolver, Traced};

/// The processes that a point is about: those that run a file, or one of them.
pub(super) struct Executable {
    pub path: Arc<Path>,
    pub pid: Option<i64>,
    /// The file's inode number and size. Its device is left out, as `stat` and the kernel disagree on
    /// that in an overlay or a subvolume.
    file: Option<(u64, u64)>,
}

/// A file to put uprobes in.
pub(super) struct ProbedFile {
    pub path: Arc<Path>,
    pub elf: Arc<Elf>,
    /// What its resolved points start with.
    pub prefix: String,
    pub guard: Option<Arc<Guard>>,
}

impl Executable {
    /// The arguments of a guard: the pid or 0, and the file's inode number and size.
    pub fn identity(&self) -> Vec<i64> {
        match (self.pid, self.file) {
            (None, Some((inode, size))) => vec![0, inode as i64, size as i64],
            (pid, _) => vec![pid.unwrap_or(-1), 0, 0],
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
        self.target.programs().map(|programs| programs.find(name)).unwrap_or_default()
    }

    fn executable(&self, path: Arc<Path>, pid: Option<i64>) -> Executable {
        let file = self.target.programs().and_then(|programs| programs.identity(&path));
        Executable { path, pid, file }
    }

    fn running(&self, pid: i64) -> Option<Arc<Path>> {
        self.target.programs()?.of_process(pid.try_into().ok()?)
    }

    pub(super) fn executables(&self, point: &Point) -> Result<Vec<Executable>, Diagnostic> {
        if let Some(pid) = point.number("process") {
            let path = self.running(pid).ok_or_else(|| {
                point.error("process", format!("there is no process {pid} that you may trace"))
            })?;
            return Ok(vec![self.executable(path, Some(pid))]);
        }
        let named = |name: &str| match self.find_programs(name) {
            paths if paths.is_empty() => Err(self.not_found(point, "process", name)),
            paths => Ok(paths),
        };
        let paths = match (point.string("process"), &self.traced) {
            (Some(name), _) => named(&name)?,
            (None, Traced::Command(program)) => named(&program.to_string_lossy())?,
            (None, &Traced::Process(pid)) if let Some(path) = self.running(pid.into()) => {
                vec![path]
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
    pub(super) fn programs(&self, point: &Point) -> Result<Vec<ProbedFile>, Diagnostic> {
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
                    Ok(elf) => programs.push(ProbedFile { path, elf, prefix, guard }),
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

    /// The libraries that match: of those that the process has loaded if it runs already, or else of
    /// those that its program is linked against, or else of any that it could open.
    fn libraries(&self, executable: &Executable, name: &str) -> Vec<Arc<Path>> {
        let Some(programs) = self.target.programs() else { return Vec::new() };
        let pattern = Wildcard::new(name);
        let matching = |libraries: Vec<SharedLibrary>| {
            let is_match = |name: &PathBuf| pattern.matches_path(&name.to_string_lossy());
            let found = libraries.into_iter().filter(|library| library.names.iter().any(is_match));
            let paths: BTreeSet<_> = found.map(|library| library.path).collect();
            (!paths.is_empty() || name == "*").then(|| Vec::from_iter(paths))
        };
        let runs_it = |pid: &i64| {
            self.running(*pid).is_some_and(|path| programs.identity(&path) == executable.file)
        };
        let traced = if let Traced::Process(pid) = self.traced { Some(pid.into()) } else { None };
        (executable.pid.or(traced.filter(runs_it)))
            .and_then(|pid| matching(programs.loaded_by(pid.try_into().ok()?)))
            .or_else(|| matching(programs.linker().linked_by(&executable.path)))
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

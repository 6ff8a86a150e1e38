//! Finds a program or a library by its build id.

use std::fs;
use std::path::{Path, PathBuf};

use crate::debuginfod::hex;
use crate::{Elf, Mapping};

/// Where distributions keep a link to each file, under its id.
const LINKS: [&str; 2] = ["/usr/lib/.build-id", "/usr/lib/debug/.build-id"];
/// No linker makes a shorter one.
const FEWEST_DIGITS: usize = 16;

#[derive(Clone, Copy)]
pub struct BuildId<'a>(&'a str);

impl<'a> BuildId<'a> {
    pub fn parse(text: &'a str) -> Option<BuildId<'a>> {
        let is_id = text.len() >= FEWEST_DIGITS && text.bytes().all(|it| it.is_ascii_hexdigit());
        is_id.then_some(BuildId(text))
    }

    pub fn is_of(self, path: &Path) -> bool {
        Elf::open(path).is_ok_and(|elf| hex(elf.build_id()).eq_ignore_ascii_case(self.0))
    }

    /// The first file that has it: of those that `processes` have mapped, that a distribution's links
    /// lead to, that any process has mapped, and that are in `folders`.
    pub(crate) fn find<'f>(
        self,
        processes: &[u32],
        folders: impl Iterator<Item = &'f PathBuf>,
    ) -> Option<PathBuf> {
        let (first, rest) = self.0.split_at(2);
        let link = |folder| format!("{folder}/{first}/{rest}").to_ascii_lowercase();
        let linked = LINKS.into_iter().flat_map(|folder| fs::canonicalize(link(folder)));
        let own = processes.iter().copied().flat_map(Mapping::of_process);
        let mut seen = rustc_hash::FxHashSet::default();
        (own.flat_map(|it| it.files()).chain(linked))
            .chain(Mapping::of_all_processes().flat_map(|it| it.files()))
            .chain(folders.flat_map(entries).flat_map(fs::canonicalize))
            .find(|path| seen.insert(path.clone()) && self.is_of(path))
    }
}

fn entries(folder: impl AsRef<Path>) -> impl Iterator<Item = PathBuf> {
    fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path())
}

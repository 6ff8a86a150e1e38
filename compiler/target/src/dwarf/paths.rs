//! The paths of source files.

use std::sync::Arc;

use gimli::{FileEntry, LineProgramHeader};
use rustc_hash::FxHashMap;

use super::{Attribute, DebugUnit, Dwarf, Linking};
use rtap_images::bytes::{Bytes, text};

/// A file's folder and name, by their offsets among the line table's strings.
type PathKey = (usize, usize);

/// Tests the files of a kernel's units against one pattern, where there is no index of them.
pub(super) struct FileFilter<'a> {
    accepts: super::PathTest<'a>,
    known: FxHashMap<PathKey, bool>,
}

impl<'a> FileFilter<'a> {
    pub fn new(accepts: super::PathTest<'a>) -> FileFilter<'a> {
        FileFilter { accepts, known: FxHashMap::default() }
    }

    pub fn accepts_any(&mut self, dwarf: &Dwarf, unit: &DebugUnit) -> bool {
        let Some(header) = unit.line_header() else { return false };
        header.file_names().iter().any(|file| {
            let test = || (self.accepts)(&dwarf.path(unit, header, file));
            let folder = header.include_directories().get(file.directory_index() as usize);
            match (folder, file.path_name()) {
                (Some(Attribute::DebugLineStrRef(folder)), Attribute::DebugLineStrRef(name)) => {
                    *self.known.entry((folder.0, name.0)).or_insert_with(test)
                }
                _ => test(),
            }
        })
    }
}

impl DebugUnit {
    pub(super) fn line_header(&self) -> Option<&LineProgramHeader<Bytes>> {
        Some(self.parsed.line_program.as_ref()?.header())
    }

    fn folder(&self) -> &str {
        self.parsed.comp_dir.as_deref().map_or("", text)
    }
}

impl Dwarf {
    fn path(
        &self,
        unit: &DebugUnit,
        header: &LineProgramHeader<Bytes>,
        file: &FileEntry<Bytes>,
    ) -> String {
        let folder = file.directory(header).filter(|_| file.directory_index() != 0);
        let (folder, name) = (folder.and_then(|f| unit.string(f)), unit.string(file.path_name()));
        self.join(
            unit.folder(),
            folder.as_deref().map_or("", text),
            name.as_deref().map_or("", text),
        )
    }

    /// A program's paths are absolute. The kernel's are relative to the root of its source.
    pub(super) fn join(&self, root: &str, folder: &str, name: &str) -> String {
        let parts = match self.linking {
            Linking::Program(_) => [root, folder, name],
            Linking::Vmlinux | Linking::Module | Linking::Optimised => ["", folder, name],
        };
        let start = parts.iter().rposition(|part| part.starts_with('/'));
        let mut steps = Vec::new();
        for step in parts[start.unwrap_or(0)..].iter().flat_map(|part| part.split('/')) {
            match step {
                "" | "." => {}
                ".." if steps.last().is_some_and(|last| *last != "..") => _ = steps.pop(),
                _ => steps.push(step),
            }
        }
        let path = if start.is_some() { "/" } else { "" }.to_owned() + &steps.join("/");
        let within = path.strip_prefix(root).and_then(|rest| rest.strip_prefix('/'));
        match within {
            Some(rest) if !matches!(self.linking, Linking::Program(_)) => rest.to_owned(),
            _ => path,
        }
    }

    pub(super) fn file_path(&self, unit: &DebugUnit, index: u64) -> Option<Arc<str>> {
        let header = unit.line_header()?;
        Some(self.path(unit, header, header.file(index)?).into())
    }

    /// The file that was compiled.
    pub(super) fn unit_path(&self, unit: &DebugUnit) -> String {
        self.join(unit.folder(), "", unit.parsed.name.as_deref().map_or("", text))
    }

    /// Every source file, for suggestions.
    pub fn files(&self) -> Vec<String> {
        let (sender, paths) = std::sync::mpsc::channel();
        let note = |path: &str| {
            _ = sender.send(path.to_owned());
            false
        };
        let mut filter = FileFilter::new(&note);
        for unit in self.unit_ids(false).into_iter().flatten().flat_map(|id| self.unit(id)) {
            filter.accepts_any(self, &unit);
        }
        std::collections::BTreeSet::from_iter(paths.try_iter()).into_iter().collect()
    }
}

//! Reads the tapsets of `-I`.

use std::path::Path;

use rtap_ir::{FileId, Text};
use rtap_syntax::Diagnostic;

use super::{Library, Tier};

impl Library<'_> {
    /// A file that does not parse is left out, with a warning.
    pub(super) fn include(&mut self, warnings: &mut Vec<Diagnostic>) {
        let files: Vec<FileId> = self
            .facts
            .options
            .include_dirs
            .iter()
            .flat_map(|folder| self.read_folder(folder, warnings))
            .collect();
        for file in files {
            match rtap_syntax::parse(self.sources, file, &self.facts) {
                Ok(script) => self.add(script, file, Tier::Included),
                Err(errors) => {
                    warnings.extend(errors.into_iter().take(1).map(|error| Diagnostic {
                        severity: rtap_syntax::Severity::Warning,
                        ..error.note("this tapset is left out")
                    }))
                }
            }
        }
    }

    /// Indexes a folder's macro files, and gives its other tapsets.
    fn read_folder(&mut self, folder: &Path, warnings: &mut Vec<Diagnostic>) -> Vec<FileId> {
        if !folder.is_dir() {
            warnings.push(Diagnostic::warning(format!(
                "-I {}: there is no such folder",
                folder.display()
            )));
        }
        let mut files = Vec::new();
        for path in tapsets_in(folder) {
            let name = path.display().to_string();
            let bytes = match std::fs::read(&path) {
                Ok(bytes) => Text::from(bytes),
                Err(error) => {
                    warnings.push(Diagnostic::warning(format!(
                        "cannot read the tapset {name}: {error}"
                    )));
                    continue;
                }
            };
            let text = String::from_utf8_lossy(&bytes);
            let declares = |line: &str| {
                ["function", "global", "probe", "private"]
                    .iter()
                    .any(|word| line.trim_start().starts_with(word))
            };
            let file = self.sources.add(name, &bytes);
            if path.extension().is_some_and(|ending| ending != "stpm") && text.lines().any(declares)
            {
                files.push(file);
                continue;
            }
            for rest in text.split("@define").skip(1) {
                let defined = rest
                    .trim_start()
                    .split(|letter: char| !letter.is_alphanumeric() && letter != '_')
                    .next();
                self.facts.macros.entry(defined.unwrap_or_default().into()).or_insert(file);
            }
        }
        files
    }
}

/// The files that `-I` takes from a folder and from those in it.
pub fn tapsets_in(folder: &Path) -> impl Iterator<Item = std::path::PathBuf> + use<> {
    let pattern = format!("{}/**/*.[rs]tp*", glob::Pattern::escape(&folder.to_string_lossy()));
    glob::glob(&pattern).into_iter().flatten().flatten().filter(|path| {
        path.extension()
            .is_some_and(|ending| ["rtp", "stp", "stpm"].iter().any(|known| ending == *known))
    })
}

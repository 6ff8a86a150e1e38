//! Tells the folded stacks in a script's output from its other lines, and makes a file of them.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::{fs, io};

use rtap_diagnostic::Diagnostic;
use rtap_runtime::{Profile, Sink};

use super::lines::{WholeLines, lines};
use crate::cli::OutputFormat;
use crate::files;

/// Longer text is no stack, and is not kept.
const LONGEST_STACK: usize = 1 << 20;

/// Equal ones are added up.
pub type Stacks = BTreeMap<String, u64>;
pub type Encoder = fn(&Stacks, &Profile) -> io::Result<Vec<u8>>;

/// The title, and the unit of the counts.
pub fn labels(profile: &Profile) -> (&str, &str) {
    profile.labels.as_ref().map_or(("Folded stacks", "samples"), |(title, unit)| (title, unit))
}

pub struct ProfileFile {
    path: PathBuf,
    encode: Encoder,
    /// The output's own lines, if those are objects.
    objects: Option<WholeLines>,
    printed: WholeLines,
    stacks: Stacks,
    profile: Profile,
}

impl ProfileFile {
    pub fn new(
        path: &Path,
        encode: Encoder,
        format: OutputFormat,
    ) -> Result<ProfileFile, Diagnostic> {
        files::check_writable(path)?;
        let (printed, stacks, profile) = Default::default();
        let objects = (format == OutputFormat::Json).then(WholeLines::default);
        Ok(ProfileFile { path: path.into(), encode, objects, printed, stacks, profile })
    }

    fn add(&mut self, text: &[u8]) {
        for line in lines(text).filter(|line| line.len() <= LONGEST_STACK) {
            if let Some((stack, count)) = folded(&String::from_utf8_lossy(line)) {
                let total = self.stacks.entry(stack.to_owned()).or_default();
                *total = total.saturating_add(count);
            }
        }
    }
}

/// The text of the prints among some objects.
pub fn printed_in(objects: &[u8]) -> Vec<u8> {
    let objects =
        lines(objects).filter_map(|line| serde_json::from_slice::<serde_json::Value>(line).ok());
    let text = |it: serde_json::Value| {
        Some(it["text"].as_str().filter(|_| it["type"] == "print")?.as_bytes().to_vec())
    };
    objects.filter_map(text).flatten().collect()
}

impl Sink for ProfileFile {
    fn write(&mut self, text: &[u8]) -> io::Result<()> {
        let whole = match &mut self.objects {
            Some(objects) => self.printed.take(&printed_in(&objects.take(text))),
            None => self.printed.take(text),
        };
        self.add(&whole);
        Ok(())
    }

    fn describe(&mut self, profile: &Profile) {
        self.profile.labels = profile.labels.clone().or(self.profile.labels.take());
        self.profile.kinds.extend(profile.kinds.clone());
    }

    fn finish(&mut self) -> Result<(), Diagnostic> {
        let (rest, action) = (self.printed.rest(), format!("write {}", self.path.display()));
        self.add(&rest);
        let problem = match self
            .stacks
            .values()
            .try_fold(0_i64, |total, &count| total.checked_add_unsigned(count))
        {
            Some(0) => "the script printed no folded stacks",
            None => "the counts add up to more than 63 bits",
            Some(_) => {
                let written = (self.encode)(&self.stacks, &self.profile)
                    .and_then(|it| fs::write(&self.path, it));
                return written.map_err(|cause| Diagnostic::cannot(action, &cause));
            }
        };
        Err(Diagnostic::error(format!("cannot {action}: {problem}"))
            .note("a folded stack is a line of frames from the root and a count, such as: sh;main;read 12"))
    }
}

/// Passes on only the other lines.
pub struct WithoutStacks<S>(pub S, pub WholeLines);

impl<S: Sink> WithoutStacks<S> {
    fn pass(&mut self, text: &[u8]) -> io::Result<()> {
        let others = lines(text).filter(|line| folded(&String::from_utf8_lossy(line)).is_none());
        self.0.write(&others.collect::<Vec<_>>().concat())
    }
}

impl<S: Sink> Sink for WithoutStacks<S> {
    fn write(&mut self, text: &[u8]) -> io::Result<()> {
        let whole = self.1.take(text);
        self.pass(&whole)
    }

    fn finish(&mut self) -> Result<(), Diagnostic> {
        let rest = self.1.rest();
        self.pass(&rest).map_err(|cause| Diagnostic::cannot("write the output", &cause))
    }
}

/// The stack and the count of a line such as `main;read 12`, but not of one such as `page faults 12`.
fn folded(line: &str) -> Option<(&str, u64)> {
    let (stack, count) = line.trim().rsplit_once([' ', '\t'])?;
    let (stack, count) = (stack.trim_end(), count.parse().ok().filter(|count| *count > 0)?);
    (stack.contains(';') || !(stack.contains(' ') || stack.ends_with(':')))
        .then_some((stack, count))
}

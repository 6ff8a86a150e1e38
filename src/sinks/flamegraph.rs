//! `--flamegraph`: draws the folded stacks that a script prints.

use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::path::{Path, PathBuf};
use std::{fs, io};

use inferno::flamegraph::color::{Color, PaletteMap};
use rtap_runtime::{FrameKind, Profile, Sink};
use rtap_syntax::Diagnostic;

use super::folded::{FoldedStacks, xml_safe};
use crate::files;

/// A stack with one of these was off the CPU.
const WAITING: [&str; 3] = ["__schedule", "schedule", "[waiting]"];
const KEY: &str =
    "red: native, green: interpreted or JIT, orange: kernel, blue: kernel, off the CPU";

pub struct FlameGraph {
    path: PathBuf,
    stacks: FoldedStacks,
    profile: Profile,
}

impl FlameGraph {
    pub fn new(path: &Path) -> Result<FlameGraph, Diagnostic> {
        files::check_writable(path)?;
        Ok(FlameGraph {
            path: path.into(),
            stacks: FoldedStacks::default(),
            profile: Profile::default(),
        })
    }

    /// inferno colours a frame by its name, and does not show the marks that make those differ.
    fn line(&self, stack: &str, count: u64, palette: &mut PaletteMap) -> String {
        let kind = |name: &str| self.profile.kinds.get(name).copied().unwrap_or(FrameKind::Native);
        let is_waiting = stack.split(';').any(|it| {
            WAITING.contains(&it) && (it.starts_with('[') || kind(it) == FrameKind::Kernel)
        });
        let frame = |name: &str| {
            let shade = (BuildHasherDefault::<DefaultHasher>::new().hash_one(name) % 45) as u8;
            let (mark, [r, g, b]) = match kind(name) {
                kind if is_waiting && (kind == FrameKind::Kernel || name == WAITING[2]) => {
                    ("_[w]", [110 + shade, 150 + shade, 240])
                }
                FrameKind::Kernel => ("_[k]", [245, 155 + shade, 50]),
                FrameKind::Python | FrameKind::Generated => ("_[j]", [80 + shade, 190 + shade, 90]),
                FrameKind::Native => ("", [235, 85 + shade, 85 + shade]),
            };
            let name = xml_safe(name) + mark;
            palette.insert(&name, Color { r, g, b });
            name
        };
        let frames: Vec<String> = stack.split(';').map(frame).collect();
        // inferno would take a line that starts "# " for a comment.
        format!("{} {count}", frames.join(";")).replacen(
            "# ",
            "#\u{a0}",
            usize::from(stack.starts_with("# ")),
        )
    }
}

impl Sink for FlameGraph {
    fn write(&mut self, text: &[u8]) -> io::Result<()> {
        self.stacks.take(text);
        Ok(())
    }

    fn describe(&mut self, profile: &Profile) {
        self.profile = profile.clone();
    }

    fn finish(&mut self) -> Result<(), Diagnostic> {
        let action = format!("draw {}", self.path.display());
        let (stacks, mut palette) = (self.stacks.finish(&action)?, PaletteMap::default());
        let lines: Vec<_> =
            stacks.iter().map(|(stack, &count)| self.line(stack, count, &mut palette)).collect();
        let (title, unit) =
            self.profile.labels.clone().unwrap_or(("Folded stacks".into(), "samples".into()));
        let mut options = inferno::flamegraph::Options::default();
        (options.title, options.count_name) =
            (xml_safe(&format!("{title}, in {unit}")), xml_safe(&unit));
        (options.subtitle, options.palette_map, options.deterministic) =
            (Some(KEY.into()), Some(&mut palette), true);
        let mut svg = Vec::new();
        inferno::flamegraph::from_lines(&mut options, lines.iter().map(String::as_str), &mut svg)
            .and_then(|()| fs::write(&self.path, svg))
            .map_err(|error| Diagnostic::cannot(action, &error))
    }
}

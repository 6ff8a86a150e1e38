//! `--flamegraph`: gathers the folded stacks that a script prints, and draws them.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::path::{Path, PathBuf};

use rtap_syntax::Diagnostic;

/// Longer text is no stack, and is not kept.
const LONGEST_LINE: usize = 1 << 20;

pub struct FlameGraph {
    path: PathBuf,
    line: Vec<u8>,
    stacks: BTreeMap<String, u64>,
}

impl FlameGraph {
    pub fn new(path: &Path) -> Result<FlameGraph, Diagnostic> {
        let writable = match File::create_new(path) {
            Ok(_) => fs::remove_file(path),
            Err(_) if path.exists() => File::options().append(true).open(path).map(drop),
            Err(error) => Err(error),
        };
        writable
            .map_err(|error| Diagnostic::cannot(format!("write {}", path.display()), &error))?;
        Ok(FlameGraph { path: path.into(), line: Vec::new(), stacks: BTreeMap::new() })
    }

    fn end_line(&mut self) {
        if self.line.len() <= LONGEST_LINE
            && let Some((stack, count)) = folded(&String::from_utf8_lossy(&self.line))
        {
            let total = self.stacks.entry(stack).or_default();
            *total = total.saturating_add(count);
        }
        self.line.clear();
    }
}

impl rtap_runtime::Sink for FlameGraph {
    fn write(&mut self, text: &[u8]) -> std::io::Result<()> {
        for piece in text.split_inclusive(|byte| *byte == b'\n') {
            let room = (LONGEST_LINE + 1).saturating_sub(self.line.len());
            self.line.extend_from_slice(&piece[..piece.len().min(room)]);
            if piece.ends_with(b"\n") {
                self.end_line();
            }
        }
        Ok(())
    }

    fn finish(&mut self) -> Result<(), Diagnostic> {
        self.end_line();
        let action = format!("draw {}", self.path.display());
        let total =
            self.stacks.values().try_fold(0_i64, |total, &count| total.checked_add_unsigned(count));
        let problem = match total {
            Some(0) => "the script printed no folded stacks",
            None => "the counts add up to more than 63 bits",
            Some(_) => {
                let lines: Vec<_> =
                    self.stacks.iter().map(|(stack, count)| format!("{stack} {count}")).collect();
                let mut options = inferno::flamegraph::Options::default();
                options.deterministic = true;
                let mut svg = Vec::new();
                return inferno::flamegraph::from_lines(
                    &mut options,
                    lines.iter().map(String::as_str),
                    &mut svg,
                )
                .and_then(|()| fs::write(&self.path, svg))
                .map_err(|error| Diagnostic::cannot(action, &error));
            }
        };
        Err(Diagnostic::error(format!("cannot {action}: {problem}"))
            .note("a folded stack is a line of frames from the root and a count, such as: sh;main;read 12"))
    }
}

/// The stack and the count of a line such as `main;read 12`, but not of one such as `page faults 12`.
fn folded(line: &str) -> Option<(String, u64)> {
    let (stack, count) = line.trim().rsplit_once([' ', '\t'])?;
    let (stack, count) = (stack.trim_end(), count.parse().ok().filter(|count| *count > 0)?);
    if !stack.contains(';') && (stack.contains(' ') || stack.ends_with(':')) {
        return None;
    }
    // XML has no way to write these.
    let forbidden =
        |character: char| character.is_control() || matches!(character, '\u{fffe}' | '\u{ffff}');
    let mut stack = stack.replace(forbidden, "\u{fffd}");
    // inferno would read a name's last word as a second count, and a line that starts "# " as a comment.
    let spaces = [
        stack.rfind(' ').filter(|&at| {
            stack[at + 1..].bytes().all(|byte| byte.is_ascii_digit() || byte == b'.')
        }),
        stack.starts_with("# ").then_some(1),
    ];
    for at in spaces.into_iter().flatten() {
        if stack[at..].starts_with(' ') {
            stack.replace_range(at..=at, "\u{a0}");
        }
    }
    Some((stack, count))
}

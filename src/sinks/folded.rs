//! Tells the folded stacks in a script's output from its other lines.

use std::collections::BTreeMap;
use std::io;

use rtap_runtime::Sink;
use rtap_syntax::Diagnostic;

/// Longer text is no stack, and is not kept.
const LONGEST_LINE: usize = 1 << 20;

/// Adds up equal ones.
#[derive(Default)]
pub struct FoldedStacks {
    line: Vec<u8>,
    stacks: BTreeMap<String, u64>,
}

impl FoldedStacks {
    pub fn take(&mut self, text: &[u8]) {
        for piece in text.split_inclusive(|byte| *byte == b'\n') {
            let room = (LONGEST_LINE + 1).saturating_sub(self.line.len());
            self.line.extend_from_slice(&piece[..piece.len().min(room)]);
            if piece.ends_with(b"\n") {
                self.end_line();
            }
        }
    }

    fn end_line(&mut self) {
        if self.line.len() <= LONGEST_LINE
            && let Some((stack, count)) = folded(&String::from_utf8_lossy(&self.line))
        {
            let total = self.stacks.entry(stack.to_owned()).or_default();
            *total = total.saturating_add(count);
        }
        self.line.clear();
    }

    /// An error says that `action` cannot be done.
    pub fn finish(&mut self, action: &str) -> Result<BTreeMap<String, u64>, Diagnostic> {
        self.end_line();
        let total =
            self.stacks.values().try_fold(0_i64, |total, &count| total.checked_add_unsigned(count));
        let problem = match total {
            Some(0) => "the script printed no folded stacks",
            None => "the counts add up to more than 63 bits",
            Some(_) => return Ok(std::mem::take(&mut self.stacks)),
        };
        Err(Diagnostic::error(format!("cannot {action}: {problem}"))
            .note("a folded stack is a line of frames from the root and a count, such as: sh;main;read 12"))
    }
}

/// Passes on only the other lines.
pub struct WithoutStacks<S> {
    pub sink: S,
    pub line: Vec<u8>,
}

impl<S: Sink> Sink for WithoutStacks<S> {
    fn write(&mut self, text: &[u8]) -> io::Result<()> {
        for piece in text.split_inclusive(|byte| *byte == b'\n') {
            self.line.extend_from_slice(piece);
            if piece.ends_with(b"\n") || self.line.len() > LONGEST_LINE {
                let line = std::mem::take(&mut self.line);
                if folded(&String::from_utf8_lossy(&line)).is_none() {
                    self.sink.write(&line)?;
                }
            }
        }
        Ok(())
    }

    fn finish(&mut self) -> Result<(), Diagnostic> {
        self.sink.write(&self.line).map_err(|cause| Diagnostic::cannot("write the output", &cause))
    }
}

/// The stack and the count of a line such as `main;read 12`, but not of one such as `page faults 12`.
fn folded(line: &str) -> Option<(&str, u64)> {
    let (stack, count) = line.trim().rsplit_once([' ', '\t'])?;
    let (stack, count) = (stack.trim_end(), count.parse().ok().filter(|count| *count > 0)?);
    (stack.contains(';') || !(stack.contains(' ') || stack.ends_with(':')))
        .then_some((stack, count))
}

/// Without what XML has no way to write. inferno would also read a last word as a second count.
pub fn xml_safe(name: &str) -> String {
    let forbidden =
        |character: char| character.is_control() || matches!(character, '\u{fffe}' | '\u{ffff}');
    let name = name.replace(forbidden, "\u{fffd}");
    match name.rsplit_once(' ') {
        Some((first, last)) if last.bytes().all(|it| it.is_ascii_digit() || it == b'.') => {
            format!("{first}\u{a0}{last}")
        }
        _ => name,
    }
}

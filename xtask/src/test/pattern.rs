//! Expected output: exact lines, with `{{REGEX}}` for part of a line, `...` for any lines, and
//! `[ARCHITECTURE] ` before a line that only one has.

use anyhow::{Context, Result, bail};
use regex_lite::Regex;

use crate::guest::Architecture;

pub struct Pattern<'a> {
    /// Each line's text and its regex, which `...` lacks.
    lines: Vec<(&'a str, Option<Regex>)>,
}

impl<'a> Pattern<'a> {
    pub fn new(text: &'a str, architecture: Architecture) -> Result<Pattern<'a>> {
        let lines = lines(text).filter_map(|line| on(architecture, line)).map(|line| {
            let regex = (line != "...").then(|| regex(line)).transpose();
            Ok((line, regex.with_context(|| format!("bad pattern: {line}"))?))
        });
        Ok(Pattern { lines: lines.collect::<Result<_>>()? })
    }

    /// Fails with the first expected line that `output` lacks.
    pub fn check(&self, output: &str) -> Result<()> {
        let output: Vec<_> = lines(output).collect();
        // Every number of output lines that the pattern so far can account for, in order.
        let mut reached = vec![0];
        for (text, regex) in &self.lines {
            let first = reached[0];
            let Some(regex) = regex else {
                reached = (first..=output.len()).collect();
                continue;
            };
            let anywhere = reached.len() > 1;
            reached.retain(|&at| output.get(at).is_some_and(|line| regex.is_match(line)));
            reached.iter_mut().for_each(|at| *at += 1);
            match output.get(first) {
                _ if !reached.is_empty() => {}
                None => bail!("ends where this was expected: {text}"),
                Some(_) if anywhere => bail!("from line {} on, lacks: {text}", first + 1),
                Some(found) => bail!("line {}\n  expected: {text}\n     found: {found}", first + 1),
            }
        }
        match reached.last().and_then(|&at| Some((at + 1, output.get(at)?))) {
            Some((number, line)) => bail!("line {number} was not expected: {line}"),
            None => Ok(()),
        }
    }
}

fn lines(text: &str) -> impl Iterator<Item = &str> {
    text.trim_end_matches('\n').split_terminator('\n')
}

/// The line without its mark, or `None` if that names another architecture.
fn on(architecture: Architecture, line: &str) -> Option<&str> {
    let marked = |it: Architecture| Some((it, line.strip_prefix(&format!("[{it}] "))?));
    match Architecture::ALL.into_iter().find_map(marked) {
        Some((only, rest)) => (only == architecture).then_some(rest),
        None => Some(line),
    }
}

fn regex(line: &str) -> Result<Regex> {
    let mut source = String::from("^");
    let mut rest = line;
    while let Some((literal, tail)) = rest.split_once("{{") {
        // The first `}}` may be the end of a repetition, as in `{{\d{4}}}`.
        let close = (0..tail.len())
            .filter(|&end| tail.get(end..end + 2) == Some("}}"))
            .find(|&end| Regex::new(&tail[..end]).is_ok())
            .context("`{{` needs a valid regex and `}}` after it")?;
        source += &format!("{}(?:{})", regex_lite::escape(literal), &tail[..close]);
        rest = &tail[close + 2..];
    }
    Ok(Regex::new(&format!("{source}{}$", regex_lite::escape(rest)))?)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn matches(pattern: &str, output: &str) -> bool {
        Pattern::new(pattern, Architecture::X86_64).unwrap().check(output).is_ok()
    }

    #[test]
    fn a_marked_line_is_expected_on_its_architecture_alone() {
        let pattern = "[x86_64] a\n[arm64] b\n[kernel] c";
        assert!(matches(pattern, "a\n[kernel] c"));
        for wrong in ["b\n[kernel] c", "a\nb\n[kernel] c", "[kernel] c", "a"] {
            assert!(!matches(pattern, wrong), "{wrong:?}");
        }
    }

    #[test]
    fn plain_lines_match_exactly() {
        assert!(matches("a.b\n\nc\n", "a.b\n\nc"));
        assert!(matches("", ""));
        for wrong in ["axb\n\nc", "a.b\nc", "a.b\n\nc\nd", "a.b\n", " a.b\n\nc", ""] {
            assert!(!matches("a.b\n\nc\n", wrong), "{wrong:?}");
        }
        assert!(!matches("", "warning"));
    }

    #[test]
    fn a_regex_covers_only_its_part_of_the_line() {
        assert!(matches(r"{.x={{\d{2}}}} {{a|b}}", "{.x=12} b"));
        assert!(!matches(r"x{{a|b}}", "b"));
        assert!(!matches(r"{{\d{2}}}", "123"));
    }

    #[test]
    fn dots_stand_for_any_lines() {
        assert!(matches("...\na\nb\n...\nc", "a\na\nb\nc\nc"));
        assert!(!matches("...\na\nb", "a\nx\nb"));
        assert!(!matches("...\na", "a\nb"));
    }
}

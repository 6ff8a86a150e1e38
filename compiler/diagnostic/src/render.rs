//! Shows diagnostics with their source lines. The text stays short however large the input is.

use std::collections::HashMap;
use std::ops::Range;

use codespan_reporting::diagnostic as report;
use codespan_reporting::files::{self, Files};
use codespan_reporting::term::{self, termcolor::Buffer};

use crate::{Diagnostic, FileId, Label, Severity, SourceFile, Sources};

const MOST_DIAGNOSTICS: usize = 20;
const MOST_LABELS: usize = 8;
const LONGEST_MESSAGE: usize = 2000;
/// A longer line is cut to the parts that are underlined, and `MARGIN` characters around each.
const LONGEST_LINE: usize = 200;
const MARGIN: usize = 50;

/// Renders the first few distinct diagnostics, and counts the rest.
pub fn render_all(diagnostics: &[Diagnostic], sources: &Sources, colour: bool) -> String {
    let mut seen = std::collections::HashSet::new();
    let mut distinct: Vec<_> = diagnostics.iter().filter(|one| seen.insert(*one)).collect();
    if distinct.len() > MOST_DIAGNOSTICS {
        distinct.sort_by_key(|one| !one.is_error());
    }
    let shown = distinct.iter().take(MOST_DIAGNOSTICS);
    let mut text: String = shown.map(|one| one.render(sources, colour)).collect();
    if distinct.len() > MOST_DIAGNOSTICS {
        text += &format!("... and {} more\n", distinct.len() - MOST_DIAGNOSTICS);
    }
    text
}

impl Diagnostic {
    /// The diagnostic as a user reads it, ending in a newline.
    pub fn render(&self, sources: &Sources, colour: bool) -> String {
        let mut by_file: Vec<(FileId, Vec<&Label>)> = Vec::new();
        let primary = self.span.map(|span| Label { span, text: self.caption.to_string() });
        for label in primary.iter().chain(&self.related).take(MOST_LABELS) {
            match by_file.iter_mut().find(|(file, _)| *file == label.span.file) {
                Some((_, labels)) => labels.push(label),
                None => by_file.push((label.span.file, vec![label])),
            }
        }
        let mut excerpts = Excerpts(Vec::new());
        let mut labels = Vec::new();
        for (file, in_file) in by_file {
            let Some(file) = sources.get(file) else { continue };
            let (excerpt, ranges) = Excerpt::new(file, &in_file);
            for (label, range) in in_file.iter().zip(ranges) {
                let is_primary = primary.as_ref().is_some_and(|it| std::ptr::eq(it, *label));
                let new =
                    if is_primary { report::Label::primary } else { report::Label::secondary };
                labels.push(new(excerpts.0.len(), range).with_message(shorten(&label.text)));
            }
            excerpts.0.push(excerpt);
        }
        let severity = match self.severity {
            Severity::Error => report::Severity::Error,
            Severity::Warning => report::Severity::Warning,
        };
        let report = report::Diagnostic::new(severity)
            .with_message(shorten(&self.message))
            .with_labels(labels)
            .with_notes(self.notes.iter().map(|note| shorten(note)).collect());
        let mut buffer = if colour { Buffer::ansi() } else { Buffer::no_color() };
        match term::emit_to_write_style(&mut buffer, &term::Config::default(), &excerpts, &report) {
            Ok(()) if excerpts.0.is_empty() => {
                format!("{}\n", String::from_utf8_lossy(buffer.as_slice()).trim_end())
            }
            Ok(()) => tighten(&String::from_utf8_lossy(buffer.as_slice())),
            Err(_) => format!("error: {}\n", shorten(&self.message)),
        }
    }
}

/// Drops trailing spaces, and the empty line of margin that would stand before the notes.
fn tighten(text: &str) -> String {
    let mut lines: Vec<_> = text.lines().map(str::trim_end).collect();
    let only_margin = |line: &str| {
        let mut coloured = line.split('\x1b');
        let plain = coloured
            .next()
            .into_iter()
            .chain(coloured.filter_map(|part| Some(part.split_once('m')?.1)));
        plain.collect::<String>().trim() == "│"
    };
    if let Some((at, _)) = lines.iter().enumerate().rfind(|(_, line)| only_margin(line))
        && lines.get(at + 1).is_some_and(|next| !next.contains('│'))
    {
        lines.remove(at);
    }
    lines.iter().flat_map(|line| [line, "\n"]).collect()
}

fn shorten(text: &str) -> String {
    let mut short: String = text.chars().take(LONGEST_MESSAGE).map(visible).collect();
    if text.chars().nth(LONGEST_MESSAGE).is_some() {
        short.push('…');
    }
    short
}

/// Keeps a script's control characters from reaching the terminal.
fn visible(character: char) -> char {
    if character.is_control() && !matches!(character, '\n' | '\t') { '\u{fffd}' } else { character }
}

/// A file in which only the lines near a label have any text, and not too much of it.
struct Excerpt<'a> {
    file: &'a SourceFile,
    text: String,
    starts: Vec<usize>,
    /// Where each label starts in the whole file, by where it starts in `text`.
    origins: HashMap<usize, usize>,
}

impl<'a> Excerpt<'a> {
    /// Also gives each label's range in the excerpt. One that spans lines keeps only its first.
    fn new(file: &'a SourceFile, labels: &[&Label]) -> (Excerpt<'a>, Vec<Range<usize>>) {
        let whole = &*file.text;
        let ranges = labels.iter().map(|label| {
            let start = whole.floor_char_boundary(label.span.start as usize);
            let end = whole.floor_char_boundary(label.span.end as usize).max(start);
            start..whole[start..end].find('\n').map_or(end, |newline| start + newline)
        });
        let ranges: Vec<_> = ranges.collect();
        let ends = || ranges.iter().flat_map(|range| [range.start, range.end]);
        let (mut text, mut starts) = (String::new(), Vec::new());
        let mut moved: HashMap<usize, usize> = ends().map(|end| (end, 0)).collect();
        let (mut start, last) = (0, ends().max().unwrap_or(0));
        let mut lines = whole.split('\n');
        let mut after_label = false;
        while let Some(line) = lines.next().filter(|_| start <= last) {
            starts.push(text.len());
            let labelled = ends().any(|end| (start..=start + line.len()).contains(&end));
            // The renderer also shows a lone line between two labelled ones.
            if labelled || after_label {
                let mut cut = false;
                for (offset, character) in line.char_indices().chain([(line.len(), '\n')]) {
                    let at = start + offset;
                    if let Some(place) = moved.get_mut(&at) {
                        *place = text.len();
                    }
                    let keep =
                        line.len() <= LONGEST_LINE || ends().any(|end| end.abs_diff(at) <= MARGIN);
                    if offset < line.len() && (keep || !cut) {
                        text.push(if keep { visible(character) } else { '…' });
                    }
                    cut = !keep;
                }
            }
            text.push('\n');
            (start, after_label) = (start + line.len() + 1, labelled);
        }
        let origins = ranges.iter().map(|range| (moved[&range.start], range.start)).collect();
        let ranges = ranges.iter().map(|range| moved[&range.start]..moved[&range.end]).collect();
        (Excerpt { file, text, starts, origins }, ranges)
    }
}

struct Excerpts<'a>(Vec<Excerpt<'a>>);

impl<'a> Files<'a> for Excerpts<'a> {
    type FileId = usize;
    type Name = &'a str;
    type Source = &'a str;

    fn name(&'a self, id: usize) -> Result<&'a str, files::Error> {
        Ok(&self.0[id].file.name)
    }

    fn source(&'a self, id: usize) -> Result<&'a str, files::Error> {
        Ok(&self.0[id].text)
    }

    fn line_index(&'a self, id: usize, byte: usize) -> Result<usize, files::Error> {
        Ok(self.0[id].starts.partition_point(|&start| start <= byte).saturating_sub(1))
    }

    fn line_range(&'a self, id: usize, line: usize) -> Result<Range<usize>, files::Error> {
        let Excerpt { text, starts, .. } = &self.0[id];
        let start = |line: usize| starts.get(line).copied().unwrap_or(text.len());
        Ok(start(line)..start(line + 1))
    }

    fn column_number(&'a self, id: usize, _: usize, byte: usize) -> Result<usize, files::Error> {
        let Excerpt { file, origins, .. } = &self.0[id];
        Ok(origins.get(&byte).map_or(1, |&origin| file.position(origin as u32).1))
    }
}

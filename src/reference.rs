//! What the binary can say about itself and its library: `--doc`, the dumps, the manual page.

use std::fmt::Write;

use clap::CommandFactory;
use rtap_stdlib::{Entry, Kind};
use rtap_syntax::Diagnostic;

use crate::cli::Cli;
use crate::examples::{self, EXAMPLES};

/// What the compiler itself provides, and so no tapset documents. Each paragraph is a line
/// of names, and then their text.
const BUILT_IN: &str = include_str!("built_in.txt");

fn built_in() -> impl Iterator<Item = (Vec<&'static str>, &'static str)> {
    let entries = BUILT_IN.split("\n\n").filter_map(|entry| entry.split_once('\n'));
    entries.map(|(names, text)| (names.split(' ').collect(), text.trim_end()))
}

fn heading(entry: &Entry) -> String {
    format!("{} {}", entry.kind.keyword(), entry.signature)
}

/// Explains a name, or lists the family of aliases that it starts.
pub fn explain(name: &str) -> Result<String, Diagnostic> {
    let name = name.trim().trim_end_matches("()");
    let mut parts = Vec::new();
    for entry in rtap_stdlib::documentation(name) {
        let lines = entry.lines().map(|line| format!("{}\n", format!("    {line}").trim_end()));
        parts.push(format!("{}\n{}", heading(&entry), lines.collect::<String>()));
    }
    let known = |known: &&str| known.trim_start_matches('@') == name.trim_start_matches('@');
    parts.extend(
        built_in()
            .filter(|(names, _)| names.iter().any(known))
            .map(|(_, text)| format!("{text}\n")),
    );
    if let Ok(example) = examples::find(name) {
        let lines =
            example.introduction().map(|line| format!("{}\n", format!("    {line}").trim_end()));
        parts.push(format!("example {}\n{}", example.name, lines.collect::<String>()));
    }
    if parts.is_empty() {
        let stem = name.trim_end_matches(['*', '.']);
        let in_family = |other: &str| {
            other
                .strip_prefix(stem)
                .is_some_and(|rest| rest.starts_with('.') || name.ends_with('*'))
        };
        let entries = rtap_stdlib::entries();
        let family = entries.iter().filter(|entry| in_family(entry.name));
        let family: String = family.map(|entry| format!("{}\n", heading(entry))).collect();
        let shapes = rtap_probes::Resolver::shapes().iter().filter(|shape| {
            shape
                .strip_prefix(stem)
                .is_some_and(|rest| rest.is_empty() || rest.starts_with(['.', '(']))
        });
        let family = shapes.map(|shape| format!("probe {shape}\n")).collect::<String>() + &family;
        if family.is_empty() {
            let names = entries
                .iter()
                .map(|entry| entry.name)
                .chain(built_in().flat_map(|(names, _)| names));
            return Err(Diagnostic::error(format!(
                "there is no function, alias or macro called `{name}`"
            ))
            .similar(name, names.chain(EXAMPLES.iter().map(|example| example.name)))
            .note("list names by their start with: rtap --doc 'task_*'"));
        }
        parts.push(family);
    }
    Ok(parts.join("\n"))
}

/// The signature of everything of one kind, sorted.
pub fn dump(kind: Kind) -> String {
    let mut entries = rtap_stdlib::entries();
    entries.retain(|entry| entry.kind == kind && !entry.is_refused());
    entries.sort_by_key(|entry| entry.name);
    entries.iter().fold(String::new(), |mut text, entry| {
        let _ = writeln!(text, "{}", entry.signature);
        text
    })
}

pub fn completions(shell: clap_complete::Shell) -> Vec<u8> {
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut Cli::command(), "rtap", &mut script);
    script
}

pub fn manual() -> Result<Vec<u8>, Diagnostic> {
    let mut page = Vec::new();
    let manual = clap_mangen::Man::new(Cli::command().after_help(None));
    manual
        .render(&mut page)
        .map_err(|error| Diagnostic::cannot("write the manual page", &error))?;
    page.extend(b".SH \"EXIT STATUS\"\n0, or 1 after any error.\n.SH EXAMPLES\n.nf\n");
    for example in crate::cli::EXAMPLES.lines().skip(1) {
        let example =
            example.trim().replace('\\', "\\e").replace('-', "\\-").replace('\'', "\\(aq");
        page.extend(format!("{example}\n").bytes());
    }
    page.extend(
        b".fi\n.SH \"SEE ALSO\"\n\\fBstap\\fR(1), and the manual in /usr/share/doc/rtap.\n",
    );
    Ok(page)
}

//! The scripts of `examples/`, which the binary carries.

use rtap_syntax::Diagnostic;

pub struct Example {
    pub name: &'static str,
    pub text: &'static str,
}

pub const EXAMPLES: &[Example] = include!(concat!(env!("OUT_DIR"), "/examples.rs"));

impl Example {
    /// The comment that opens the script. Its first line is a summary.
    pub fn introduction(&self) -> impl Iterator<Item = &'static str> {
        let lines = self.text.lines().skip_while(|line| line.starts_with("#!") || line.is_empty());
        let comment = lines
            .map_while(|line| ["//!", "//", "#"].iter().find_map(|mark| line.strip_prefix(mark)));
        comment.map(|line| line.strip_prefix(' ').unwrap_or(line))
    }

    pub fn usage(&self) -> impl Iterator<Item = &'static str> {
        self.introduction().map(str::trim).filter(|line| line.starts_with("rtap "))
    }
}

pub fn find(name: &str) -> Result<&'static Example, Diagnostic> {
    let stem = name.trim_end_matches(".rtp").trim_end_matches(".stp");
    EXAMPLES.iter().find(|example| example.name == stem).ok_or_else(|| {
        Diagnostic::error(format!("there is no example called `{name}`"))
            .similar(stem, EXAMPLES.iter().map(|example| example.name))
            .note("list them with: rtap --example")
    })
}

pub fn list() -> String {
    let width = EXAMPLES.iter().map(|example| example.name.len()).max().unwrap_or(0);
    let line = |example: &Example| {
        format!("{:width$}  {}\n", example.name, example.introduction().next().unwrap_or(""))
    };
    EXAMPLES.iter().map(line).collect()
}

//! Gathers the tapsets and writes the index that `src/lib.rs` includes.

mod constants;
mod items;
#[path = "../src/kind.rs"]
mod kind;
mod parameter;
mod syscalls;

use std::error::Error;
use std::fmt::Write;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::{env, fs};

type Result<T> = std::result::Result<T, Box<dyn Error>>;

/// Texts by their names.
type Tapsets = Vec<(String, String)>;

/// Each has an index of its own. Tapsets that are for only one lie in a folder of its name.
#[derive(Clone, Copy)]
struct Architecture {
    name: &'static str,
    title: &'static str,
    /// Of its values in the tables.
    column: usize,
}

const ARCHITECTURES: [Architecture; 2] = [
    Architecture { name: "x86_64", title: "x86-64", column: 0 },
    Architecture { name: "arm64", title: "arm64", column: 1 },
];

impl Architecture {
    /// Its part of `A/B`, unless that is `-`. A plain value is that of all.
    fn pick(self, values: &str) -> Option<&str> {
        Some(values.split('/').nth(self.column).unwrap_or(values)).filter(|&value| value != "-")
    }
}

fn main() -> Result<()> {
    println!("cargo::rerun-if-changed=tapsets");
    println!("cargo::rerun-if-changed=tables");
    let mut written = Tapsets::new();
    gather(Path::new("tapsets"), &mut written)?;
    let constants = fs::read_to_string("tables/constants.txt")?;
    let syscalls = fs::read_to_string("tables/syscalls.txt")?;
    let mut code = format!("static INDEXES: [Index; {}] = [\n", ARCHITECTURES.len());
    for architecture in ARCHITECTURES {
        let is_own = |name: &str| {
            name.strip_prefix("architecture/")
                .is_none_or(|rest| rest.starts_with(architecture.name))
        };
        let mut tapsets: Tapsets =
            written.iter().filter(|(name, _)| is_own(name)).cloned().collect();
        let values = constants::generate(&constants, architecture, &mut tapsets)?;
        syscalls::generate(&syscalls, architecture, &mut tapsets)?;
        tapsets.sort();
        let (name, index) = (architecture.name, index(&tapsets)?);
        writeln!(code, "Index {{ architecture: {name:?}, constants: {values:?},\n{index} }},")?;
    }
    Ok(fs::write(PathBuf::from(env::var("OUT_DIR")?).join("index.rs"), code + "];\n")?)
}

fn gather(folder: &Path, tapsets: &mut Tapsets) -> Result<()> {
    for entry in fs::read_dir(folder)? {
        let path = entry?.path();
        if path.is_dir() {
            gather(&path, tapsets)?;
        } else if path.extension().is_some_and(|extension| extension == "rtp") {
            let name = path.strip_prefix("tapsets")?.display().to_string();
            tapsets.push((name, fs::read_to_string(&path)?));
        }
    }
    Ok(())
}

/// The records of a table: each line in column 0, with the indented lines after it.
fn records(table: &str) -> Vec<(&str, Vec<&str>)> {
    let mut records: Vec<(&str, Vec<&str>)> = Vec::new();
    for line in table.lines().filter(|line| !line.is_empty() && !line.starts_with('#')) {
        match records.last_mut() {
            Some((_, body)) if line.starts_with(' ') => body.push(line.trim()),
            _ => records.push((line, Vec::new())),
        }
    }
    records
}

fn index(tapsets: &Tapsets) -> Result<String> {
    let mut code = String::from("tapsets: &[\n");
    let mut rows = Vec::new();
    for (index, (name, text)) in tapsets.iter().enumerate() {
        writeln!(code, "Tapset {{ name: {name:?}, text: {text:?} }},")?;
        rows.extend(items::items(text).into_iter().map(|item| (item, index)));
    }
    rows.sort_by(|(a, _), (b, _)| (a.kind, &a.name).cmp(&(b.kind, &b.name)));

    writeln!(code, "], rows: &[")?;
    let range = |range: Range<usize>| format!("Range({}, {})", range.start, range.end);
    let mut names = String::new();
    for (item, tapset) in rows {
        let name = range(names.len()..names.len() + item.name.len());
        names += &item.name;
        let listed = !tapsets[tapset].1[item.comment.clone()].contains("/// Wildcards skip");
        let (signature, comment) = (range(item.signature), range(item.comment));
        writeln!(
            code,
            "Row {{ kind: Kind::{:?}, name: {name}, tapset: {tapset}, signature: {signature}, \
             comment: {comment}, listed: {listed} }},",
            item.kind
        )?;
    }
    writeln!(code, "], names: {names:?}")?;
    Ok(code)
}

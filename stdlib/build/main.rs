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

fn main() -> Result<()> {
    println!("cargo::rerun-if-changed=tapsets");
    println!("cargo::rerun-if-changed=tables");
    let mut tapsets = Tapsets::new();
    gather(Path::new("tapsets"), &mut tapsets)?;
    let values = constants::generate(&fs::read_to_string("tables/constants.txt")?, &mut tapsets)?;
    syscalls::generate(&fs::read_to_string("tables/syscalls.txt")?, &mut tapsets)?;
    tapsets.sort();
    let out = PathBuf::from(env::var("OUT_DIR")?);
    fs::write(out.join("constants.txt"), values)?;
    Ok(fs::write(out.join("index.rs"), index(&tapsets)?)?)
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
    let mut code = format!("static TAPSETS: [Tapset; {}] = [\n", tapsets.len());
    let mut rows = Vec::new();
    for (index, (name, text)) in tapsets.iter().enumerate() {
        writeln!(code, "Tapset {{ name: {name:?}, text: {text:?} }},")?;
        rows.extend(items::items(text).into_iter().map(|item| (item, index)));
    }
    rows.sort_by(|(a, _), (b, _)| (a.kind, &a.name).cmp(&(b.kind, &b.name)));

    writeln!(code, "];\nstatic ROWS: [Row; {}] = [", rows.len())?;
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
    writeln!(code, "];\nstatic NAMES: &str = {names:?};")?;
    Ok(code)
}

//! Checks that the figures which the README repeats are those of their pages.

use std::fs;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use regex_lite::Regex;

/// Each is a pattern for the README, a page, and a pattern for that. Their groups must agree.
const FIGURES: [(&str, &str, &str); 6] = [
    (r"SystemTap's (\d+) examples", "compatibility.md", r"Of (\d+) scripts"),
    (r"\| (\d+) load \|", "compatibility.md", r"\| 6\.1 \| \*\*(\d+)\*\* load"),
    (
        r"\| (\d+) resolve \| (\d+) compile",
        "compatibility.md",
        r"(\d+) resolve.*\n.* (\d+) compile",
    ),
    (
        r"exits in (\d+) ms where bpftrace takes (\d+) ms",
        "performance.md",
        r"true` \| (\d+) ms.*bpftrace (\d+) ms",
    ),
    (r"cost ([\d.]+) times", "performance.md", r"mean of those five [| ]+([\d.]+)x"),
    (
        r"([\d,]+) back-to-back lines without losing",
        "performance.md",
        r"of ([\d,]+) back-to-back.* \| 0; 0 \|",
    ),
];

pub fn check(repository: &Path) -> Result<()> {
    let read = |file: &str, pattern: &str| {
        let text = fs::read_to_string(repository.join(file))?;
        let found = Regex::new(pattern)?
            .captures(&text)
            .with_context(|| format!("{file} has no `{pattern}`"))?;
        anyhow::Ok(Vec::from_iter(found.iter().skip(1).flatten().map(|it| it.as_str().to_owned())))
    };
    for (in_readme, page, in_page) in FIGURES {
        let (repeated, own) =
            (read("README.md", in_readme)?, read(&format!("docs/{page}"), in_page)?);
        ensure!(repeated == own, "README.md has {repeated:?} where docs/{page} has {own:?}");
    }
    Ok(())
}

//! Writes the tapset reference from the stdlib's doc comments.

mod figures;

use std::collections::BTreeMap;
use std::fmt::Write;
use std::fs;
use std::process::ExitCode;

use anyhow::{Context, Result, ensure};
use rtap_stdlib::{Entry, Index, Kind};

use crate::cargo::workspace_root;

const NOTICE: &str = "<!-- Written by `cargo xtask docs` from the comments in stdlib/. -->";
const INDEX: &str = "tapsets.md";
const FOLDER: &str = "tapsets";

/// The pages: the name of a folder or file under `stdlib/tapsets`, and a title.
const PAGES: &[(&str, &str)] = &[
    ("context", "The context of a probe"),
    ("tasks", "Tasks"),
    ("memory", "Reading memory"),
    ("stacks", "Stacks and symbols"),
    ("text", "Text"),
    ("numbers", "Numbers"),
    ("time", "Time"),
    ("output", "Output and the session"),
    ("language", "Script arguments and regular expressions"),
    ("syscalls", "System calls"),
    ("aliases", "Kernel events"),
    ("nfs", "NFS and RPC"),
    ("macros", "Macros"),
    ("refused", "What is refused"),
];

const INTRODUCTION: &str = "\
The standard library has SystemTap's names for its functions, probe aliases and macros. It is built
into rtap, and a script pays only for what it uses. `rtap --doc NAME` prints one entry.
Everything works from BTF alone, unless its entry says that it needs debuginfo.";

const CALLS: &str = "\
## The aliases

`syscall.NAME` fires on entry to a call by a 64-bit program other than rtap, and `syscall.NAME.return`
when it returns. `nd_syscall`, `tp_syscall` and `dw_syscall` are the same as `syscall`.

| Variable | Where | Holds |
|---|---|---|
| `name` | both | The call's name |
| `argstr` | entry | All its arguments, as text |
| `retval`, `retstr` | return | Its result, and that as text such as `-2 (ENOENT)` |
| `$PARAMETER` | both | An argument, by the kernel's name for it |
| `X_uaddr` | entry | An address in the program |
| `X_str` | entry | `X` as text |
| `X_unquoted` | entry | The string `X`, without the quotes and escapes that `X` has |

`argstr` is spelt as in SystemTap. It names flags and commands, and decodes structures as they are on entry,
also those that the call is about to fill. What has no name is a number, mostly in hexadecimal.

A string whose page is not resident is shown as its address. `user_string($PARAMETER)` can read it in
the return probe.

An alias means the call of its name, and not what a library function of that name does today: the C
library's `open` makes the call `openat`, its `fork` makes `clone`, and its `nanosleep` makes
`clock_nanosleep`. `exit`, `exit_group` and `rt_sigreturn` never return, and an `execveat` that
succeeds returns as `execve`. Wildcards skip the names in italics, so each call fires once.

| `syscall.` | Call | Other variables on entry |
|---|---|---|";

#[derive(clap::Args)]
pub struct Options {
    /// Write nothing, and fail if the reference is stale
    #[arg(long)]
    check: bool,
}

pub fn run(options: &Options) -> Result<ExitCode> {
    let repository = workspace_root()?;
    figures::check(&repository)?;
    let docs = repository.join("docs");
    let pages = reference()?;
    let mut stale: Vec<String> = Vec::new();
    for (name, text) in &pages {
        if fs::read_to_string(docs.join(name)).ok().as_ref() != Some(text) {
            stale.push(name.clone());
        }
    }
    for file in fs::read_dir(docs.join(FOLDER)).into_iter().flatten() {
        let name = format!("{FOLDER}/{}", file?.file_name().display());
        if !pages.contains_key(&name) {
            stale.push(name);
        }
    }
    ensure!(
        !options.check || stale.is_empty(),
        "the tapset reference is stale ({}): run `cargo xtask docs`",
        stale.join(", ")
    );
    for name in stale {
        fs::create_dir_all(docs.join(FOLDER))?;
        match pages.get(&name) {
            Some(text) => fs::write(docs.join(&name), text),
            None => fs::remove_file(docs.join(&name)),
        }
        .with_context(|| format!("cannot update docs/{name}"))?;
    }
    Ok(ExitCode::SUCCESS)
}

/// The text of each file, by its path under `docs/`.
fn reference() -> Result<BTreeMap<String, String>> {
    let (calls, entries): (Vec<_>, Vec<_>) =
        Index::of("x86_64").entries().into_iter().partition(|entry| page_of(entry) == "calls");
    for entry in &entries {
        let listed = PAGES.iter().any(|(page, _)| *page == page_of(entry));
        ensure!(listed, "{} belongs to no page: add one to {}", entry.tapset.name, file!());
    }

    let mut files = BTreeMap::new();
    let mut index = format!("{NOTICE}\n# Tapset reference\n\n{INTRODUCTION}\n\n");
    index += "| Page | Sections |\n|---|---|\n";
    for (page, title) in PAGES {
        let entries: Vec<_> = entries.iter().filter(|entry| page_of(entry) == *page).collect();
        if entries.is_empty() {
            continue;
        }
        let mut text = format!("{NOTICE}\n# {title}\n");
        let mut sections = Vec::new();
        for entries in entries.chunk_by(|a, b| a.tapset.name == b.tapset.name) {
            sections.push(section(entries, &mut text)?);
        }
        if *page == "syscalls" {
            call_table(&calls, &mut text)?;
        }
        writeln!(index, "| [{title}]({FOLDER}/{page}.md) | {} |", sections.join("; "))?;
        files.insert(format!("{FOLDER}/{page}.md"), text);
    }
    files.insert(INDEX.to_owned(), index);
    Ok(files)
}

fn page_of(entry: &Entry) -> &'static str {
    entry.tapset.name.split(['/', '.']).next().unwrap_or_default()
}

/// Writes the entries of one tapset, and gives its title.
fn section(entries: &[&Entry], out: &mut String) -> Result<&'static str> {
    let tapset = entries[0].tapset;
    let mut introduction = tapset.introduction();
    let title = introduction.next().with_context(|| format!("{} has no //! title", tapset.name))?;
    writeln!(out, "\n## {title}")?;
    for line in introduction {
        writeln!(out, "{line}")?;
    }

    let (aliases, others): (Vec<&Entry>, Vec<&Entry>) =
        entries.iter().partition(|entry| entry.kind == Kind::Alias);
    // Aliases that are defined together share a comment.
    for aliases in aliases.chunk_by(|a, b| a.shares_comment(b)) {
        let names: Vec<_> = aliases.iter().map(|alias| format!("`{}`", alias.signature)).collect();
        writeln!(out, "\n### {}\n", names.join(", "))?;
        for line in aliases[0].lines() {
            writeln!(out, "{line}")?;
        }
    }
    if !others.is_empty() {
        writeln!(out, "\n| Name | Description |\n|---|---|")?;
    }
    for entry in others {
        let prefix = match entry.kind {
            Kind::Macro => "@",
            Kind::Global => "global ",
            _ => "",
        };
        let signature = entry.signature.split_whitespace().collect::<Vec<_>>().join(" ");
        let description = entry.lines().collect::<Vec<_>>().join(" ").replace('|', "\\|");
        writeln!(out, "| `{prefix}{signature}` | {description} |")?;
    }
    Ok(title)
}

fn call_table(calls: &[Entry], out: &mut String) -> Result<()> {
    writeln!(out, "\n{CALLS}")?;
    let mut absent = Vec::new();
    for call in calls {
        let name = call.name.strip_prefix("syscall.").filter(|name| !name.ends_with(".return"));
        let Some(name) = name else { continue };
        let Some(prototype) = call.lines().next().and_then(|line| line.split('`').nth(1)) else {
            absent.push(format!("`{name}`"));
            continue;
        };
        let mark =
            if call.lines().any(|line| line.starts_with("Wildcards skip")) { "*" } else { "" };
        let variables = call.variables().filter(|variable| !["name", "argstr"].contains(variable));
        let variables: Vec<_> = variables.map(|variable| format!("`{variable}`")).collect();
        writeln!(out, "| {mark}`{name}`{mark} | `{prototype}` | {} |", variables.join(" "))?;
    }
    writeln!(
        out,
        "\nThese exist for old scripts and never fire, as no 64-bit machine has such a call:"
    )?;
    writeln!(out, "{}.", absent.join(", "))?;
    let never_fires = |call: &Entry| call.lines().any(|line| line.starts_with("Never fires"));
    let older = calls.iter().filter(|call| {
        !never_fires(call) && Index::of("arm64").documentation(call.name).all(|it| never_fires(&it))
    });
    let older = older
        .filter_map(|call| call.name.strip_prefix("syscall."))
        .filter(|name| !name.ends_with(".return"));
    let mut older: Vec<_> = older.map(|name| format!("`{name}`")).collect();
    older.dedup();
    writeln!(
        out,
        "\nOn arm64 these never fire either. Its programs make newer calls, such as `openat` for `open`:"
    )?;
    Ok(writeln!(out, "{}.", older.join(", "))?)
}

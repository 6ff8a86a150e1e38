//! Every alias loads with its variables. The `load_*` tests of `tests/kernel/stdlib` run these.

use std::fmt::Write;
use std::{env, fs};

use rtap_stdlib::{Entry, Kind};

use crate::{documented, rtap_on, text};

fn assert_load(aliases: impl Iterator<Item = Entry>) {
    let running = fs::read_to_string("/proc/sys/kernel/osrelease").unwrap();
    assert_accepted(aliases, &running, &["--dry-run"]);
}

fn assert_accepted(aliases: impl Iterator<Item = Entry>, release: &str, flags: &[&str]) {
    let mut script = String::new();
    for alias in aliases.filter(|alias| !alias.is_refused()) {
        if is_gone(&alias, release) {
            assert_absent(alias.name, flags);
            continue;
        }
        let variables: String = alias.variables().map(|name| format!(", {name}")).collect();
        writeln!(script, "probe {} {{ println(1{variables}) }}", alias.signature).unwrap();
    }
    assert_ne!(script, "");
    let output = rtap_on(&script, flags);
    assert_eq!(text(&output.stderr), "");
    assert!(output.status.success());
}

/// Whether its entry says that this kernel is too new for it.
fn is_gone(alias: &Entry, release: &str) -> bool {
    let version = |text: &str| -> Vec<u32> {
        text.split(|c: char| !c.is_ascii_digit()).take(2).map(|n| n.parse().unwrap()).collect()
    };
    let since = alias.lines().find_map(|line| line.strip_prefix("Gone in Linux "));
    since.is_some_and(|since| version(release) >= version(since))
}

/// The alias is refused with a reason, unless it is optional.
fn assert_absent(name: &str, flags: &[&str]) {
    let output = rtap_on(&format!("probe {name} {{ exit() }}"), flags);
    let said = text(&output.stderr);
    assert!(said.starts_with(&format!("error: {name} is not available: ")), "{said}");
    assert!(rtap_on(&format!("probe {name} ?, end {{ exit() }}"), flags).status.success());
}

fn is_system_call(alias: &Entry) -> bool {
    alias.tapset.name.starts_with("calls/")
}

fn is_nfs(alias: &Entry) -> bool {
    alias.tapset.name.starts_with("nfs/")
}

fn other_aliases() -> impl Iterator<Item = Entry> {
    documented(Kind::Alias).filter(|alias| !is_system_call(alias) && !is_nfs(alias))
}

#[test]
fn retired_aliases_say_why() {
    let is_retired = |alias: &Entry| alias.is_refused() && alias.tapset.text.contains("__absent(");
    let retired: Vec<_> = documented(Kind::Alias).filter(is_retired).collect();
    assert!(!retired.is_empty());
    for Entry { name, .. } in retired {
        let output = rtap_on(&format!("probe {name} {{ exit() }}"), &["-p2"]);
        assert!(text(&output.stderr).starts_with("error: this alias is not available: "), "{name}");
        let optional = rtap_on(&format!("probe {name} ?, end {{ exit() }}"), &["-p2"]);
        assert!(optional.status.success(), "{name}");
    }
}

#[test]
#[ignore = "runs in the guests"]
fn system_call_aliases_load() {
    // The other families come from the same definitions.
    assert_load(documented(Kind::Alias).filter(|alias| alias.name.starts_with("syscall.")));
}

#[test]
#[ignore = "runs in the guests"]
fn other_aliases_load_from_btf() {
    assert_load(other_aliases().filter(|alias| !alias.needs_debuginfo()));
}

#[test]
#[ignore = "runs in the guests"]
fn other_aliases_load_from_debuginfo() {
    assert_load(other_aliases());
}

#[test]
#[ignore = "runs in the guests"]
fn nfs_aliases_load_from_btf() {
    assert_load(documented(Kind::Alias).filter(|alias| is_nfs(alias) && !alias.needs_debuginfo()));
}

#[test]
#[ignore = "needs a guest's kernel installed"]
fn nfs_aliases_compile_from_debuginfo() {
    let release = env::var("RELEASE").unwrap();
    assert_accepted(documented(Kind::Alias).filter(is_nfs), &release, &["-r", &release, "-p4"]);
}

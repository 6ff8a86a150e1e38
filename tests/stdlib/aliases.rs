//! Every alias loads with its variables. The `load_*` tests of `tests/kernel/stdlib` run these.

use std::fmt::Write;
use std::fs;

use rtap_stdlib::{Entry, Kind};

use crate::{documented, rtap_on, text};

fn assert_load(aliases: impl Iterator<Item = Entry>) {
    let mut script = String::new();
    for alias in aliases.filter(|alias| !alias.is_refused()) {
        if is_gone(&alias) {
            assert_absent(alias.name);
            continue;
        }
        let variables: String = alias.variables().map(|name| format!(", {name}")).collect();
        writeln!(script, "probe {} {{ println(1{variables}) }}", alias.signature).unwrap();
    }
    assert_ne!(script, "");
    let output = rtap_on(&script, &["--dry-run"]);
    assert_eq!(text(&output.stderr), "");
    assert!(output.status.success());
}

/// Whether its entry says that this kernel is too new for it.
fn is_gone(alias: &Entry) -> bool {
    let version = |text: &str| -> Vec<u32> {
        text.split(|c: char| !c.is_ascii_digit()).take(2).map(|n| n.parse().unwrap()).collect()
    };
    let running = version(&fs::read_to_string("/proc/sys/kernel/osrelease").unwrap());
    let since = alias.lines().find_map(|line| line.strip_prefix("Gone in Linux "));
    since.is_some_and(|since| running >= version(since))
}

/// The alias is refused with a reason, unless it is optional.
fn assert_absent(name: &str) {
    let output = rtap_on(&format!("probe {name} {{ exit() }}"), &["--dry-run"]);
    let said = text(&output.stderr);
    assert!(said.starts_with(&format!("error: {name} is not available: ")), "{said}");
    assert!(rtap_on(&format!("probe {name} ?, end {{ exit() }}"), &["--dry-run"]).status.success());
}

fn is_system_call(alias: &Entry) -> bool {
    alias.tapset.name.starts_with("calls/")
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
    let aliases = documented(Kind::Alias).filter(|alias| !is_system_call(alias));
    assert_load(aliases.filter(|alias| !alias.needs_debuginfo()));
}

#[test]
#[ignore = "runs in the guests"]
fn other_aliases_load_from_debuginfo() {
    assert_load(documented(Kind::Alias).filter(|alias| !is_system_call(alias)));
}

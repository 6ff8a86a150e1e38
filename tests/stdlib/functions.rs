//! The functions that need no kernel, and that no function goes untested.

use std::collections::BTreeSet;
use std::fs;
use std::path::Path;
use std::time::SystemTime;

use rtap_stdlib::{Entry, Kind};

use crate::{documented, rtap, text};

fn assert_prints(name: &str, arguments: &[&str], warnings: &str) {
    let script = format!("tests/stdlib/{name}.rtp");
    let output = rtap(&[&["-I", "tests/stdlib/library", &script], arguments].concat());
    assert_eq!(text(&output.stderr), warnings);
    assert_eq!(text(&output.stdout), fs::read_to_string(script.replace(".rtp", ".out")).unwrap());
    assert!(output.status.success());
}

#[test]
fn text_functions() {
    assert_prints("text", &[], "");
}

#[test]
fn number_functions() {
    assert_prints("numbers", &[], "");
}

#[test]
fn time_functions() {
    let now = SystemTime::UNIX_EPOCH.elapsed().unwrap().as_secs();
    assert_prints("time", &[&now.to_string()], "");
}

#[test]
fn output_functions() {
    assert_prints("output", &[], "WARNING: warned\n");
}

#[test]
fn refused_functions_say_why() {
    for entry in documented(Kind::Function).filter(Entry::is_refused) {
        let parameters = entry.signature.split(['(', ')']).nth(1).unwrap().split_terminator(',');
        let arguments: Vec<_> =
            parameters.map(|each| if each.ends_with(":string") { "\"\"" } else { "0" }).collect();
        let script = format!("probe oneshot {{ {}({}) }}", entry.name, arguments.join(", "));
        let output = rtap(&["-e", &script]);
        let reason = format!("{}() is not available", entry.name);
        assert!(text(&output.stderr).contains(&reason), "{script}: {}", text(&output.stderr));
        assert_eq!(output.status.code(), Some(1));
    }
}

fn gather_called_names(path: &Path, names: &mut BTreeSet<String>) {
    if path.is_dir() {
        for entry in fs::read_dir(path).unwrap() {
            gather_called_names(&entry.unwrap().path(), names);
        }
    } else if let Ok(text) = fs::read_to_string(path) {
        let is_in_name = |c: char| c.is_ascii_alphanumeric() || c == '_';
        let words = text.split('(').filter_map(|before| before.rsplit(|c| !is_in_name(c)).next());
        names.extend(words.map(str::to_owned));
    }
}

#[test]
fn every_function_is_called_by_a_test() {
    let mut called = BTreeSet::new();
    gather_called_names(Path::new("tests"), &mut called);
    let untested: BTreeSet<_> = documented(Kind::Function)
        .filter(|entry| !entry.is_refused() && !called.contains(entry.name))
        .map(|entry| entry.name)
        .collect();
    assert!(untested.is_empty(), "no test calls {untested:?}");
}

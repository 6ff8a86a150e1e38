//! The standard library's tests in Rust. Those that trace a workload are in `tests/kernel/stdlib`.

mod aliases;
mod floating_point;
mod functions;
mod index;

use std::fs;
use std::process::{Command, Output};

use rtap_stdlib::{Entry, Kind};

fn rtap(arguments: &[&str]) -> Output {
    let mut command = Command::new(env!("CARGO_BIN_EXE_rtap"));
    command.env("TZ", "EST5EDT,M3.2.0,M11.1.0").args(arguments).output().unwrap()
}

fn rtap_on(script: &str, flags: &[&str]) -> Output {
    let file = tempfile::NamedTempFile::new().unwrap();
    fs::write(&file, script).unwrap();
    rtap(&[flags, &[file.path().to_str().unwrap()]].concat())
}

fn text(bytes: &[u8]) -> &str {
    str::from_utf8(bytes).unwrap()
}

fn documented(kind: Kind) -> impl Iterator<Item = Entry> {
    rtap_stdlib::entries().into_iter().filter(move |entry| entry.kind == kind)
}

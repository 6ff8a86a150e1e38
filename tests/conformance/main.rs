//! Each `NAME.stp` here must print its `NAME.out`, which is what SystemTap 4.8 printed.
//! The scripts of `reject/` are checked with the snapshots.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::{Command, Output};

const FROM_BEGIN: &str = "probe begin { body() exit() }";
/// The target's call of `exit_group`.
const FROM_KERNEL: &str = r#"probe kernel.trace("sys_enter") {
    if ($id == syscall_num("exit_group") && pid() == target()) { body() exit() } }"#;
const BODY: &str = "function body() {";
/// A function that only prints would be left to userspace whole. One that asks for context cannot be.
const BODY_IN_KERNEL: &str = r#"function body() { if (tid() == 0) error("idle");"#;

/// Runs every case, with some of its text replaced.
fn check_all(changes: &[(&str, &str)], flags: &[&str]) {
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/conformance");
    let mut paths: Vec<_> =
        fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path()).collect();
    paths.retain(|path| path.extension().is_some_and(|extension| extension == "stp"));
    assert_eq!(paths.len(), 24);
    let failure = |path: &PathBuf| {
        let script = changes.iter().fold(fs::read_to_string(path).unwrap(), |text, (old, new)| {
            assert!(text.contains(old));
            text.replace(old, new)
        });
        let output = Command::new(env!("CARGO_BIN_EXE_rtap"))
            .args(flags)
            .args(["-e", &script])
            .output()
            .unwrap();
        difference(path, &output, &fs::read_to_string(path.with_extension("out")).unwrap())
    };
    let failures: String = std::thread::scope(|scope| {
        let halves = paths
            .chunks(12)
            .map(|half| scope.spawn(|| half.iter().filter_map(failure).collect::<String>()));
        halves.collect::<Vec<_>>().into_iter().map(|half| half.join().unwrap()).collect()
    });
    assert!(failures.is_empty(), "{failures}");
}

fn difference(path: &Path, output: &Output, expected: &str) -> Option<String> {
    let (stdout, stderr) =
        (String::from_utf8_lossy(&output.stdout), String::from_utf8_lossy(&output.stderr));
    let lines = stdout.lines().zip(expected.lines()).filter(|(got, wanted)| got != wanted);
    let lines: String = lines
        .take(5)
        .map(|(got, wanted)| format!("  got:    {got}\n  wanted: {wanted}\n"))
        .collect();
    (!output.status.success() || stdout != expected)
        .then(|| format!("{}: {}\n{lines}{stderr}", path.display(), output.status))
}

#[test]
fn from_begin() {
    check_all(&[], &[]);
}

#[test]
#[ignore = "runs in the guests"]
fn from_a_kernel_handler() {
    check_all(&[(FROM_BEGIN, FROM_KERNEL), (BODY, BODY_IN_KERNEL)], &["-c", "/bin/true"]);
}

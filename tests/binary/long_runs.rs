//! `-o`, `-S`, `-F` and the signals that go with them.

use std::fs;
use std::io::Write;
use std::path::Path;
use std::process::Command;

use rustix::process::Signal;

use crate::running::{Running, wait_until};
use crate::{RTAP, run};

const ECHO: &str = r#"probe input.line { print(str_replace(line, "~\n", "")); warn("done") }"#;

fn rtap_in(folder: &Path) -> Command {
    let mut command = Command::new(RTAP);
    command.current_dir(folder);
    command
}

/// A line that ends in `~` is printed without that and its newline.
fn say(running: &mut Running, line: &str) {
    writeln!(running.child.stdin.as_ref().unwrap(), "{line}").unwrap();
    assert_eq!(running.message(), "WARNING: done");
}

#[test]
fn files_are_cut_between_lines_and_the_oldest_go() {
    let folder = tempfile::tempdir().unwrap();
    let script = r#"probe oneshot { for (i = 0; i < 100000; i++) { printf("line "); printf("%06d\n", i) } }"#;
    run(rtap_in(folder.path()).args(["-S", "0.1,3", "-o", "out", "-e", script]), b"").text();
    assert_eq!(fs::read_dir(&folder).unwrap().count(), 3);
    // 8,738 lines fit in each.
    let files = [9, 10, 11]
        .map(|nth| fs::read_to_string(folder.path().join(format!("out.{nth}"))).unwrap());
    assert_eq!([files[0].len(), files[1].len()], [8738 * 12; 2]);
    assert_eq!(
        files.concat(),
        String::from_iter((9 * 8738..100_000).map(|it| format!("line {it:06}\n")))
    );
}

#[test]
fn a_name_may_hold_the_date() {
    let folder = tempfile::tempdir().unwrap();
    run(rtap_in(folder.path()).args(["-o", "100%%-%C", "-e", "probe oneshot { print(1) }"]), b"")
        .text();
    assert_eq!(fs::read_to_string(folder.path().join("100%-20")).unwrap(), "1");
}

#[test]
fn a_signal_switches_files_and_truncation_leaves_no_hole() {
    let folder = tempfile::tempdir().unwrap();
    let read = |name: &str| fs::read_to_string(folder.path().join(name)).ok();
    let mut running = Running::start(rtap_in(folder.path()).args(["-o", "out", "-e", ECHO]));
    say(&mut running, "thrown away");
    fs::write(folder.path().join("out"), "").unwrap();
    say(&mut running, "half~");
    running.signal(Signal::USR2);
    say(&mut running, " and whole");
    wait_until(|| read("out.1").is_some());
    say(&mut running, "second");
    fs::rename(folder.path().join("out.1"), folder.path().join("moved")).unwrap();
    running.signal(Signal::USR2);
    wait_until(|| read("out.1").is_some());
    say(&mut running, "third");
    running.interrupt().text();
    assert_eq!(
        ["out", "moved", "out.1"].map(|it| read(it).unwrap()),
        ["half and whole\n", "second\n", "third\n"]
    );
}

#[test]
fn the_recorder_writes_the_newest_on_a_signal_and_at_the_end() {
    let folder = tempfile::tempdir().unwrap();
    let read = || fs::read_to_string(folder.path().join("out")).unwrap();
    let flood = r#"probe begin { for (i = 0; i < 200000; i++) printf("%07d\n", i) }"#;
    let mut running = Running::start(
        rtap_in(folder.path()).args(["-F", "-s1", "-o", "out", "-e", flood, "-E", ECHO]),
    );
    say(&mut running, "0200000");
    assert_eq!(read(), "");
    running.signal(Signal::USR1);
    assert!(running.message().contains("68929 older lines"));
    let newest = String::from_iter((68_929..=200_000).map(|it| format!("{it:07}\n")));
    wait_until(|| read() == newest);
    say(&mut running, "last~");
    running.interrupt().text();
    assert!(read() == newest + "last");
}

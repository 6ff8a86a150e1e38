//! `--remote`, through an `ssh` that runs the command here, with a home for each host.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::process::Command;

use rustix::process::{Pid, Signal, kill_process, test_kill_process};
use serde_json::json;

use crate::json::objects;
use crate::running::{Running, wait_until};
use crate::{RTAP, run};

const SSH: &str = r#"#!/bin/sh
while test "$1" != --; do shift; done
test "$2" = down && { echo "ssh: no route to $2" >&2; exit 255; }
export HOME="${0%/*}/home-$2" XDG_CACHE_HOME=
mkdir -p "$HOME"; cd; echo "welcome to $2"
sh -c "$3" || exit $(($? > 128 ? 255 : $?))
"#;

struct Hosts(tempfile::TempDir);

impl Hosts {
    fn new() -> Hosts {
        let folder = tempfile::tempdir().unwrap();
        // A file that this process has written may still be open in a child of another test's thread.
        let install = ["-m", "755", "/dev/stdin", "ssh"];
        run(Command::new("install").args(install).current_dir(&folder), SSH.as_bytes()).text();
        Hosts(folder)
    }

    fn rtap(&self, names: &[&str]) -> Command {
        let mut command = Command::new(RTAP);
        command
            .env("PATH", format!("{}:{}", self.0.path().display(), std::env::var("PATH").unwrap()));
        command.current_dir(&self.0).args(names.iter().flat_map(|name| ["--remote", name]));
        command
    }
}

fn sorted(text: &[u8]) -> Vec<&str> {
    let mut lines: Vec<_> = str::from_utf8(text).unwrap().lines().collect();
    lines.sort_unstable();
    lines
}

#[test]
fn a_host_gets_the_program_the_script_and_the_arguments() {
    let hosts = Hosts::new();
    fs::create_dir_all(hosts.0.path().join("mine/deep")).unwrap();
    fs::write(hosts.0.path().join("mine/deep/f.stp"), "function twice(n) { return 2 * n }")
        .unwrap();
    fs::write(
        hosts.0.path().join("s.rtp"),
        r#"probe oneshot { printd("|", remote_id(), remote_uri(), twice(21), @1) }"#,
    )
    .unwrap();
    let argument = "a 'b' \"$HOME\" `c`; \\ é";
    let go = || {
        run(
            hosts.rtap(&["a", "down", "b"]).args([
                "--remote-prefix",
                "-I",
                "mine",
                "s.rtp",
                argument,
            ]),
            b"",
        )
    };
    let first = go();
    assert_eq!(
        sorted(&first.stdout),
        [format!("0: 0|a|42|{argument}"), format!("2: 2|b|42|{argument}")]
    );
    first.fails_with("error: down: ssh could not connect");
    first.fails_with("a: welcome to a");

    let folder = hosts.0.path().join("home-a/.cache/rtap");
    assert_eq!(fs::metadata(&folder).unwrap().permissions().mode() & 0o777, 0o700);
    let kept = |home: &str| {
        fs::read_dir(hosts.0.path().join(home).join(".cache/rtap"))
            .unwrap()
            .next()
            .unwrap()
            .unwrap()
            .path()
    };
    let written = || fs::metadata(kept("home-a")).unwrap().modified().unwrap();
    let before = written();
    fs::write(kept("home-b"), "#!/bin/sh\necho damaged").unwrap();
    assert_eq!(sorted(&go().stdout), sorted(&first.stdout));
    assert_eq!(written(), before);
}

#[test]
fn lines_stay_whole_and_profiles_merge() {
    let hosts = Hosts::new();
    let script = r#"probe oneshot { describe_profile("T", "bytes"); for (i = 0; i < 20000; i++) { print("main;"); println("f 1") } }"#;
    let text = run(hosts.rtap(&["a", "b"]).args(["--flamegraph", "text.svg", "-e", script]), b"");
    assert!(sorted(&text.stdout) == ["main;f 1"; 40_000] && text.status == Some(0));
    let as_json = run(
        hosts.rtap(&["a", "b"]).args(["--format=json", "--flamegraph", "json.svg", "-e", script]),
        b"",
    );
    assert_eq!(
        objects(&as_json).iter().filter(|it| it["host"] == "b" && it["type"] == "print").count(),
        40_000
    );
    for name in ["text.svg", "json.svg"] {
        assert!(
            fs::read_to_string(hosts.0.path().join(name))
                .unwrap()
                .contains("<title>f (40,000 bytes")
        );
    }
}

/// Gives the process on each host.
fn start(command: &mut Command, count: usize) -> (Running, Vec<Pid>) {
    let script = r#"probe begin { warn(sprint(pid())) } probe end { println("end") }"#;
    let (mut running, mut lines) = (Running::start(command.args(["-e", script])), Vec::new());
    while lines.len() < count {
        lines.extend(Some(running.message()).filter(|it| it.contains("WARNING")));
    }
    lines.sort();
    (
        running,
        lines
            .iter()
            .map(|it| Pid::from_raw(it.rsplit(' ').next().unwrap().parse().unwrap()).unwrap())
            .collect(),
    )
}

#[test]
fn a_killed_host_stops_no_other_and_an_interrupt_ends_all() {
    let hosts = Hosts::new();
    let (mut running, pids) = start(hosts.rtap(&["a", "b"]).arg("--format=json"), 2);
    kill_process(pids[0], Signal::KILL).unwrap();
    while !running.message().starts_with("error: a: the connection was lost") {}
    // Only rtap itself: here the hosts share its process group.
    running.signal(Signal::INT);
    let output = running.child.wait_with_output().unwrap();
    let all = objects(&crate::Run { status: None, stdout: output.stdout, stderr: String::new() });
    assert_eq!((&all[2]["type"], &all[2]["host"]), (&json!("error"), &json!("a")));
    assert_eq!(
        all[3..],
        [json!({ "type": "print", "text": "end\n", "values": ["end"], "host": "b" })]
    );
    assert_eq!(output.status.code(), Some(1));
}

#[test]
fn a_lost_connection_leaves_nothing_running() {
    let hosts = Hosts::new();
    let (mut running, pids) = start(&mut hosts.rtap(&["a"]), 1);
    running.child.kill().and_then(|()| running.child.wait()).unwrap();
    wait_until(|| test_kill_process(pids[0]).is_err());
}

//! The flags, and the ways to give a script.

use std::fs;
use std::process::Command;

use crate::{RTAP, rtap, run};

const HELLO: &str = "probe oneshot { println(\"hello\") }";

#[test]
fn arguments_and_options_follow_the_script() {
    let script = "global n = 1, s probe oneshot { printdln(\"|\", $#, $1, @2, argv[3], n, s) }";
    let run = rtap(["-e", script, "-5", "two words", "-G", "n=7", "-Gs=a=b", "--", "-v"]);
    assert_eq!(run.text(), "3|-5|two words|-v|7|a=b\n");
    rtap(["-e", script]).fails_with("uses $1, but was given no arguments");
}

#[test]
fn a_script_comes_from_a_file_stdin_or_several_places() {
    let folder = tempfile::tempdir().unwrap();
    let (script, output) = (folder.path().join("script"), folder.path().join("output"));
    fs::write(
        &script,
        format!("#!{RTAP} -g -m name -DMAXSTRINGLEN=4\nprobe oneshot {{ println(@1 . @1) }}"),
    )
    .unwrap();
    // What the kernel makes of that first line.
    assert_eq!(
        rtap(["-g -m name -DMAXSTRINGLEN=4".as_ref(), script.as_os_str(), "ab".as_ref()]).text(),
        "aba\n"
    );
    assert_eq!(
        rtap([script.as_os_str(), "ab".as_ref(), "-o".as_ref(), output.as_os_str()]).text(),
        ""
    );
    assert_eq!(fs::read_to_string(output).unwrap(), "abab\n");
    assert_eq!(run(Command::new(RTAP).arg("-"), HELLO.as_bytes()).text(), "hello\n");
    assert_eq!(rtap(["-e", HELLO, "-E", "probe end { println(\"bye\") }"]).text(), "hello\nbye\n");
}

#[test]
fn tapsets_and_macros_come_from_include_folders() {
    let folder = tempfile::tempdir().unwrap();
    fs::write(folder.path().join("a.stp"), "function twice(n) { return @times(n, 2) }").unwrap();
    fs::write(folder.path().join("b.stpm"), "@define times(a, b) %( (@a) * (@b) %)").unwrap();
    let script = "probe oneshot { println(twice(@times(3, 7))) }";
    assert_eq!(rtap(["-I", folder.path().to_str().unwrap(), "-e", script]).text(), "42\n");
}

#[test]
fn flags_for_kernel_modules_are_accepted_quietly() {
    let flags = "-g -k -u -bt -P -m name -d /bin/sh -B V=1 -a x86_64 --bpf --runtime=bpf --ldd --all-modules --vp 001 \
                 --suppress-time-limits --privilege=stapdev --privilege --disable-cache -DSTP_NO_OVERLOAD -D MAXSKIPPED=9 \
                 -DMAXTRYLOCK=9 -DMAXACTION=(64*1024) -s 1 -s 2";
    assert_eq!(rtap(flags.split(' ').chain(["-e", HELLO])).text(), "hello\n");
}

#[test]
fn mistakes_in_flags_exit_with_1() {
    for (flags, reason) in [
        ("--no-such-flag", "--no-such-flag"),
        ("-p 6", "1..=5"),
        ("-T soon", "seconds"),
        ("-G n", "NAME=VALUE"),
        ("-D MAXMAPENTRIES=many", "takes a number"),
        ("-c true -x 1", "cannot be used with"),
        ("-c no-such-command", "command not found"),
        ("-o /no/such/file", "cannot write /no/such/file"),
        ("-o /dev/full", "No space left"),
        ("-r 0.0.1 -p4", "0.0.1"),
        ("--monitor", "--monitor is not supported"),
        ("--remote=-oProxyCommand=x", "expected what ssh takes"),
        ("-S 1", "-o <FILE>"),
        ("-o x -S 1,0", "expected megabytes"),
        ("--listen nowhere", "expected a port"),
        ("--format json -p2", "a script that runs"),
    ] {
        rtap(flags.split(' ').chain(["-e", HELLO])).fails_with(reason);
    }
    rtap([""; 0]).fails_with("no script is given");
    rtap([HELLO]).fails_with("follows -e");
}

#[test]
fn warnings_can_be_hidden_or_made_errors() {
    let script = ["-DMAXMAPENTRY=1", "-e", "probe oneshot { warn(\"careful\") println(1) }"];
    let plain = rtap(script);
    assert!(
        plain.stderr.contains("similar: MAXMAPENTRIES")
            && plain.stderr.ends_with("WARNING: careful\n"),
        "{plain:?}"
    );
    assert_eq!(rtap(script.iter().chain(&["-w"])).text(), "1\n");
    rtap(script.iter().chain(&["-W"])).fails_with("error: -D MAXMAPENTRY");
}

#[test]
fn passes_print_and_run_nothing() {
    assert_eq!(rtap(["-p1", "-e", HELLO]).text(), "probe oneshot {\n  println(\"hello\");\n}\n");
    assert!(rtap(["-p2", "-e", "probe timer.ms(5), end {}"]).text().contains("timer.ms(5)\n"));
    assert_eq!(rtap(["--dry-run", "-e", HELLO]).text(), "");
    assert_eq!(
        rtap(["-v", "-p4", "-e", HELLO])
            .stderr
            .lines()
            .filter(|line| line.starts_with("Pass "))
            .count(),
        4
    );
}

#[test]
fn a_run_time_error_names_its_place() {
    let script = "global zero probe begin { println(1 / zero++) }\nprobe error { println(\"error\") } probe end { println(\"end\") }";
    let run = rtap(["-e", script]);
    run.fails_with("division by 0");
    assert!(run.stderr.contains("<input>:1:") && run.stdout == b"error\n", "{run:?}");
}

#[test]
fn colour_is_for_terminals() {
    let escapes =
        |flags: &[&str]| rtap(flags.iter().chain(&["-e", "probe"])).stderr.contains('\x1b');
    assert!(!escapes(&[]) && escapes(&["--color"]) && !escapes(&["--colour=never"]));
    // script(1) gives rtap a terminal.
    for (no_colour, coloured) in [("", true), ("1", false)] {
        let mut command = Command::new("script");
        command.args(["-qec", "\"$RTAP\" -e probe", "/dev/null"]).envs([
            ("RTAP", RTAP),
            ("TERM", "xterm"),
            ("NO_COLOR", no_colour),
        ]);
        let shown = String::from_utf8(run(&mut command, b"").stdout).unwrap();
        assert!(
            shown.contains("expected a name") && shown.contains("\x1b[0m") == coloured,
            "{shown:?}"
        );
    }
}

#[test]
fn the_binary_documents_itself() {
    let help = rtap(["--help"]);
    assert!(
        help.text().lines().count() <= 66
            && help.text().trim_end().ends_with("rtap --doc execname")
    );
    assert!(rtap(["--doc", "execname"]).text().starts_with("function execname:string()\n    "));
    assert!(rtap(["--doc", "printf"]).text().contains("%[flag]"));
    assert!(rtap(["--doc", "task_*"]).text().contains("task_pid"));
    rtap(["--doc", "exename"]).fails_with("similar: execname");
    assert!(rtap(["--example"]).text().lines().any(|line| line.starts_with("callgraph ")));
    rtap(["--example", "calgraph"]).fails_with("similar: callgraph");
    assert!(rtap(["--completions", "bash"]).text().contains("--flamegraph"));
    assert!(rtap(["--manual"]).text().contains("\\-\\-flamegraph"));
}

//! What probe points and variables resolve to in a real program, and what is said when they do not.

use std::process::Command;

use tempfile::TempDir;

use crate::{RTAP, Run, run};

/// A folder that holds the program `values`.
struct Built(TempDir);

impl Built {
    fn with(flags: &[&str]) -> Built {
        let folder = tempfile::tempdir().unwrap();
        let mut gcc = Command::new("gcc");
        gcc.args(flags).arg("tests/kernel/probes/values.c").arg("-o");
        assert!(gcc.arg(folder.path().join("values")).status().unwrap().success());
        Built(folder)
    }

    fn rtap(&self, arguments: &[&str]) -> Run {
        let mut command = Command::new(RTAP);
        run(command.args(arguments).current_dir(self.0.path()).env_remove("DEBUGINFOD_URLS"), b"")
    }

    /// Compiles a probe on the program.
    fn probe(&self, rest: &str) -> Run {
        self.rtap(&["-p2", "-e", &format!("probe process(\"./values\").{rest}")])
    }
}

#[test]
fn variables_are_listed_with_their_types() {
    let listed =
        Built::with(&["-O0", "-g"]).rtap(&["-L", "process(\"./values\").function(\"insp*\")"]);
    let wanted = "values.c:39\") $r:struct record* $t:struct tight* $p:struct point*\n";
    assert!(listed.text().ends_with(wanted), "{listed:?}");
}

#[test]
fn a_point_that_matches_nothing_says_what_would() {
    let built = Built::with(&["-O2", "-g"]);
    for (point, advice) in [
        ("function(\"factorail\")", "similar: factorial"),
        ("function(\"*@valeus.c\")", "probes/values.c"),
        ("function(\"main\").inline", "it is never inlined"),
        ("function(\"twice\").exported", "it is static"),
        ("function(\"main@values.c:x\")", "is not a line"),
        ("function(\"steps\").label(\"gone\")", "no label with code matches"),
        ("statement(\"steps@values.c:70\")", "the nearest lines with code are"),
        ("function(\"_start\").return", "it is not called"),
        ("mark(\"any\")", "has no USDT marks"),
        ("library(\"libnothing.so\").function(\"f\")", "no library matches"),
        ("insn", "cannot single-step"),
    ] {
        built.probe(&format!("{point} {{}}")).fails_with(advice);
    }
}

#[test]
fn a_set_in_a_pattern_can_be_negated() {
    let built = Built::with(&["-O2", "-g"]);
    for (set, matches) in [("[^x]", true), ("[!x]", true), ("[^f]", false), ("[!f]", false)] {
        let run = built.probe(&format!("function(\"{set}actorial\") {{}}"));
        assert_eq!(run.status == Some(0), matches, "{set}");
    }
}

#[test]
fn a_function_that_is_only_inlined_names_its_callers() {
    let built = Built::with(&["-O2", "-g"]);
    built.probe("function(\"opposite\").call {}").fails_with("that it is inlined in: negative");
    built
        .probe("function(\"opposite\").return { println($return) }")
        .fails_with("nowhere in particular");
}

#[test]
fn a_variable_that_cannot_be_read_says_why() {
    let built = Built::with(&["-O2", "-g"]);
    for (function, expression, advice) in [
        ("inspect", "$q", "the variables here are: $r, $t, $p"),
        ("inspect", "$p->z", "its members are: x, y"),
        ("inspect", "$r->smal", "similar: small"),
        ("inspect", "$r->at", "read a member, as in `->x`"),
        ("inspect", "&$r->low", "a bitfield has no address"),
        ("inspect", "$r->small->x", "is no struct or union"),
        ("inspect", "&$r", "is not in memory"),
        ("inspect", "$return", "only in a `.return` probe"),
        ("inspect", "@cast($r, \"absent\", \"./values\")->x", "has no type `absent`"),
        ("inspect", "@var(\"absent\")", "has no variable `absent`"),
        ("after_float", "$d", "floating-point or vector register"),
        ("steps", "$doubled", "a statement probe can read it at line 58"),
    ] {
        let probe = format!("function(\"{function}\") {{ println({expression}) }}");
        built.probe(&probe).fails_with(advice);
    }
}

#[test]
fn without_debuginfo_names_work_and_files_do_not() {
    let built = Built::with(&["-O2"]);
    assert!(built.probe("function(\"neg*\") {}").text().ends_with(".function(\"negative\")\n"));
    built.probe("function(\"*@values.c\") {}").fails_with("build it with -g");
    built.probe("function(\"negative\") { println($n) }").fails_with("long_arg(1)");
}

#[test]
fn timers_have_bounds() {
    for (timer, reason) in [
        ("ms(0)", "needs a positive number"),
        ("ns(5)", "too short"),
        ("ms(5).randomize(6)", "cannot vary by more"),
        ("s(9223372036854775807)", "longer than"),
    ] {
        crate::rtap(["-p2", "-e", &format!("probe timer.{timer} {{}}")]).fails_with(reason);
    }
}

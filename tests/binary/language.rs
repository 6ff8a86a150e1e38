//! Corners of the language, where a shortcut in the compiler could change what a script means.

use std::fs;

use crate::rtap;

#[test]
fn an_unused_variable_of_an_alias_keeps_its_side_effects() {
    let script = r#"probe words = oneshot { first = tokenize("a b", " "); second = tokenize("", " ") }
        probe words { println(second) }"#;
    assert_eq!(rtap(["-e", script]).text(), "b\n");
}

#[test]
fn a_key_with_a_side_effect_is_evaluated_twice() {
    let script = r#"global n probe oneshot {
        tokenize("x a b", " ")
        n[tokenize("", " ")] = n[tokenize("", " ")] + 1
        println(tokenize("", " ") == "", n["a"] + n["b"])
    }"#;
    assert_eq!(rtap(["-e", script]).text(), "11\n");
}

#[test]
fn counting_by_assignment_is_one_addition() {
    let script = "global n function weight(size) { return size / 512 }
        probe syscall.read { n[pid(), execname()] = weight(count) + n[pid(), execname()] }
        probe end { foreach ([p, name] in n) println(n[p, name]) }";
    let by_adding = script.replace("= weight(count) + n[pid(), execname()]", "+= weight(count)");
    let home = |script| rtap(["-p3", "-e", script]).text().lines().next().map(str::to_owned);
    assert_eq!(home(script), home(&by_adding));
}

#[test]
fn overloads_go_from_the_script_to_the_tapsets() {
    let script = r#"function f():1 { return "a" } function f() { return "b" }
        function strlen(text) { if (text == "x") return 77; next }
        probe oneshot { printdln(" ", f(), strlen("abc"), strlen("x")) }"#;
    assert_eq!(rtap(["-e", script]).text(), "b 3 77\n");
}

#[test]
fn an_included_tapset_has_its_own_matches() {
    let folder = tempfile::tempdir().unwrap();
    let tapset = r#"function ending(name) { if (name =~ "[.](c|cpp)") return matched(1) }"#;
    fs::write(folder.path().join("names.stp"), tapset).unwrap();
    let script = r#"probe oneshot { println(ending("a.cpp")) }"#;
    assert_eq!(rtap(["-I", folder.path().to_str().unwrap(), "-e", script]).text(), "cpp\n");
}

#[test]
fn a_pointer_may_change_its_type_along_one_path() {
    let script = "probe syscall.read {
        p = task_current()
        while (p->pid > 1) p = p->real_parent
        p = p->mm
        println(p->map_count)
    }";
    assert!(rtap(["-p2", "-e", script]).text().contains("read"));
}

#[test]
fn a_string_that_doubles_compiles() {
    let doublings = "s .= s; ".repeat(60);
    let script = format!("probe timer.profile {{ s = execname(); {doublings} println(s) }}");
    assert!(rtap(["-p3", "-e", &script]).text().contains("in the kernel"));
}

#[test]
fn a_callee_may_change_a_global_by_foreach_or_catch() {
    let script = r#"global g, a
        function walk() { foreach (g in a) {} return 1 }
        probe oneshot { a[100] = 1; g = 5; g = g + walk(); println(g) }"#;
    assert_eq!(rtap(["-e", script]).text(), "6\n");
}

#[test]
fn a_variance_that_does_not_fit_is_an_error() {
    let script =
        |far| format!("global s probe oneshot {{ s <<< 0; s <<< {far}; println(@variance(s)) }}");
    assert_eq!(rtap(["-e", &script(4_000_000_000_i64)]).text(), "8000000000000000000\n");
    rtap(["-e", &script(5_000_000_000)]).fails_with("does not fit");
    rtap(["-e", &script(1 << 50)]).fails_with("does not fit");
}

#[test]
fn a_match_in_uncut_text_is_not_cut() {
    let script = r#"global h probe oneshot {
        for (i = 0; i < 20; i++) h <<< 1 << i
        if (sprint(@hist_log(h)) =~ "(.*)") print(matched(1) . "x")
    }"#;
    let run = rtap(["-e", script]);
    assert!(run.text().len() > 1000 && run.text().ends_with("\nx"));
}

#[test]
fn a_range_may_start_or_end_with_a_dash() {
    let script = r#"probe oneshot { println("," =~ "[+--]", "." =~ "[--/]", "." =~ "[+--]", "-" =~ "[a-]") }"#;
    assert_eq!(rtap(["-e", script]).text(), "1101\n");
}

#[test]
fn an_error_in_a_further_script_is_placed_there() {
    let run = rtap(["-e", "probe end {}", "-E", "probe begin { zero = 0; println(7 / zero) }"]);
    run.fails_with("7 / zero");
    rtap(["-e", "probe end {}", "-E", r#"probe begin { println(string_to_fp("x")) }"#])
        .fails_with("println(string_to_fp");
}

#[test]
fn recursion_can_abort_and_its_limit_can_be_caught() {
    let script = r#"function down(n) { if (!n) abort(); down(n - 1); println("up") }
        probe begin { try { down(3) } catch { println("caught") }; println("after") } probe end { println("end") }"#;
    assert_eq!(rtap(["-e", script]).text(), "end\n");
    let script = r#"function ever(n) { return ever(n + 1) + 1 }
        probe oneshot { try { println(ever(0)) } catch (why) { println(isinstr(why, "MAXNESTING")) } }"#;
    assert_eq!(rtap(["-e", script]).text(), "1\n");
}

#[test]
fn recursion_cannot_change_the_array_that_it_walks() {
    let script = "global a function f(n) { a[n] = 1; foreach (k in a) if (n) f(n - 1) } probe oneshot { f(2) }";
    rtap(["-e", script]).fails_with("cannot be changed inside a `foreach`");
}

#[test]
fn a_folder_cannot_pose_as_the_stdlib() {
    let folder = tempfile::tempdir().unwrap();
    fs::create_dir(folder.path().join("<stdlib>")).unwrap();
    let script = "global n probe timer.profile { while (n) n++ }";
    fs::write(folder.path().join("<stdlib>/s.rtp"), script).unwrap();
    let mut command = std::process::Command::new(crate::RTAP);
    let run = crate::run(command.current_dir(folder.path()).args(["-p3", "<stdlib>/s.rtp"]), b"");
    assert!(run.text().contains("MAXACTION"));
}

#[test]
fn no_register_lies_outside_the_context() {
    rtap(["-p4", "-e", "probe timer.profile { println(__register(4000)) }"]).fails_with("register");
}

#[test]
fn a_script_compiles_in_little_address_space() {
    let line = "ulimit -v 150000; exec \"$0\" -e 'probe oneshot { println(1) }'";
    let run = crate::run(std::process::Command::new("sh").args(["-c", line, crate::RTAP]), b"");
    assert_eq!(run.text(), "1\n");
}

#[test]
fn a_percentile_is_within_two_percent() {
    let mut random = fastrand::Rng::with_seed(7);
    let mut samples: Vec<i64> = (0..400).map(|_| random.i64(..) >> random.u32(0..64)).collect();
    let adding: String =
        samples.iter().map(|sample| format!("s <<< {};", *sample as u64)).collect();
    let script = format!(
        "global s probe oneshot {{ {adding} for (p = 1; p <= 400; p++) println(@percentile(s, p, 400)) }}"
    );
    samples.sort_unstable();
    let run = rtap(["-e", &script]);
    assert_eq!(run.text().lines().count(), samples.len());
    for (found, sample) in run.text().lines().zip(samples) {
        assert!(
            found.parse::<i64>().unwrap().abs_diff(sample) <= sample.unsigned_abs() / 50,
            "{found} for {sample}"
        );
    }
    rtap(["-e", "global s probe oneshot { s <<< 1; println(@percentile(s, 101)) }"])
        .fails_with("no share");
}

//! What SystemTap accepts though its manuals hardly say so, and what it then prints.

use crate::rtap;

#[track_caller]
fn prints(script: &str, expected: &str) {
    assert_eq!(rtap(["-e", script]).text(), expected);
}

#[test]
fn faulty_code_without_effect_is_left_out_with_a_warning() {
    for dead in [
        "$absent",
        r#"@cast(0, "task_struct")->absent"#,
        r#"unread = 1; unread = "one""#,
        "unread <<< 5",
        "unread = $absent + 1; copy = unread",
        "if (0) println($absent)",
        "if (1 == 2 && $absent) println(1)",
        "if ($absent) {}",
        "helper()",
    ] {
        let script =
            format!("function helper() {{ $absent }} probe oneshot {{ {dead}; println(7) }}");
        let run = rtap(["-e", &script]);
        assert_eq!((run.status, &*run.stdout), (Some(0), &b"7\n"[..]), "{dead}: {}", run.stderr);
        assert!(run.stderr.starts_with("warning") && run.stderr.contains("left out"), "{dead}");
    }
}

#[test]
fn faulty_code_with_an_effect_is_refused() {
    for (live, reason) in [
        ("x = $absent; println(x)", "no `$absent`"),
        ("if ($absent) println(1)", "no `$absent`"),
        ("x = absent()", "no function `absent`"),
        ("$absent = 1", "only observes"),
        ("$absent; set_kernel_long(0, 0)", "set_kernel_long"),
    ] {
        rtap(["-e", &format!("probe oneshot {{ {live} }}")]).fails_with(reason);
    }
}

#[test]
fn init_runs_before_begin() {
    prints("probe begin { print_char(98); exit() } probe init { print_char(97) }", "ab");
}

#[test]
fn context_functions_compile_in_begin() {
    let script = r#"probe oneshot {
        try { println(returnval()) } catch (why) { println(why) }
        try { println(int_arg(1)) } catch (why) { println(why) }
        printf("[%s]\n", backtrace())
    }"#;
    prints(script, "this probe has no registers\nthis probe has no arguments\n[]\n");
}

#[test]
fn constants_are_known_by_name() {
    let script = r#"probe oneshot {
        printdln(" ", @const("O_RDWR"), %{ /* pure */ SIGKILL %}, %{ sizeof(unsigned short) %}, %{ (0x10) %})
        printdln(" ", @const("MAXSTRINGLEN"), @const("HZ") == HZ(), @defined(@const("NO_SUCH")))
        printdln(" ", @enum("PIDTYPE_SID"), %{ PIDTYPE_PGID %}, %{ sizeof(struct list_head) %})
        printdln(" ", @enumname(3, "enum pid_type"), @enumname(77, "enum pid_type"))
    }"#;
    prints(script, "2 9 2 16\n512 1 0\n3 2 16\nPIDTYPE_SID 77\n");
    rtap(["-e", "probe oneshot { println(%{ NO_SUCH %}) }"]).fails_with("constant `NO_SUCH`");
    rtap(["-e", "probe oneshot { println(%{ jiffies + 1 %}) }"]).fails_with("embedded C");
    rtap(["-e", r#"probe oneshot { println(@enum("O_RDWR")) }"#]).fails_with("no enumerator");
}

#[test]
fn equal_values_of_an_unread_array_keep_their_order() {
    let script = r#"global a, __a0 probe oneshot { a["z"] = 1; a["b"] = 1; a["m"] = 2; __a0 = 4 }"#;
    prints(script, "a[\"m\"]=2\na[\"z\"]=1\na[\"b\"]=1\n__a0=4\n");
}

#[test]
fn flags_shape_histograms() {
    let script = "global h probe oneshot { h <<< 0; h <<< 90; print(@hist_linear(h, 0, 90, 10)) }";
    let rows = |flag| rtap([flag, "-DHIST_WIDTH=4", "-e", script]).text().to_owned();
    assert_eq!(
        rows("-DHIST_ELISION=0"),
        "value |---- count\n    0 |@    1\n      ~\n   90 |@    1\n\n"
    );
    assert_eq!(rows("-DHIST_ELISION=-1").lines().filter(|row| row.ends_with(" 0")).count(), 8);
}

#[test]
fn bytes_are_padded_and_escaped() {
    prints(r#"probe oneshot { printf("[%4.2b] %#c%#c\n", 0x6968, 0, 0x37) }"#, "[\0\0hi] \\0007\n");
}

#[test]
fn a_decimal_may_have_any_length() {
    let script = r#"probe oneshot {
        println(fp_to_string(string_to_fp("2.50000000000000000000001"), 2))
        tiny = string_to_fp("0.0000000000000000000000005")
        println(fp_to_string(fp_mul(tiny, string_to_fp("40000000000000000000000000")), 3))
    }"#;
    prints(script, "2.50\n20.000\n");
}

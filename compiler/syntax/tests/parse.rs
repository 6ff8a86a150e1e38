//! What text parses to, shown by printing the tree, and what the limits refuse.

use rtap_ir::{FileId, Text};
use rtap_syntax::limits::{MAX_FILE_BYTES, MAX_NESTING};
use rtap_syntax::{Environment, Sources, parse, parse_probe_points, render_all, similar};

struct Fixed(Vec<Text>);

impl Environment for Fixed {
    fn arguments(&self) -> &[Text] {
        &self.0
    }

    fn kernel_release(&self) -> &str {
        "6.12.9-3-amd64"
    }

    fn config(&self, name: &str) -> Option<String> {
        [("CONFIG_HZ", "250"), ("CONFIG_SMP", "y")]
            .iter()
            .find(|(key, _)| *key == name)
            .map(|(_, value)| value.to_string())
    }

    fn architecture(&self) -> &'static rtap_ir::Architecture {
        &rtap_ir::x86_64::X86_64
    }

    fn library_macro(&self, name: &str, sources: &mut Sources) -> Option<FileId> {
        let text = "%( arch == \"x86_64\" %? @define word %( 8 %) %: @define word %( 4 %) %)
                    @define words(n) %( (@n) * @word %) @define broken %( 1 + + ) %)";
        matches!(name, "word" | "words" | "broken").then(|| sources.add("sizes.stpm", text))
    }
}

/// The script as it is printed, on one line; or its errors.
fn printed(text: impl AsRef<[u8]>) -> Result<String, String> {
    let environment = Fixed(
        ["kernel.function(\"a\")", "say \"\\n\"", "-3"].map(|text| text.as_bytes().into()).into(),
    );
    let print = |text: &[u8]| {
        let mut sources = Sources::default();
        let file = sources.add("test", text);
        let script = parse(&mut sources, file, &environment);
        script
            .map(|script| script.to_string())
            .map_err(|errors| render_all(&errors, &sources, false))
    };
    let once = print(text.as_ref())?;
    assert_eq!(print(once.as_bytes()).as_ref(), Ok(&once), "printing is not stable");
    Ok(once.split_whitespace().collect::<Vec<_>>().join(" "))
}

#[track_caller]
fn statements(cases: &[(&str, &str)]) {
    for (text, expected) in cases {
        assert_eq!(
            printed(format!("function f() {{ {text} }}")),
            Ok(format!("function f() {{ {expected} }}"))
        );
    }
}

#[track_caller]
fn refused(text: impl AsRef<[u8]>, reason: &str) -> String {
    let errors = printed(text).expect_err(reason);
    assert!(errors.contains(reason) && errors.len() < 20_000, "{errors}");
    errors
}

#[test]
fn precedence_drops_only_the_parentheses_that_agree_with_it() {
    statements(&[
        ("(((((a * b) + c) . d) << e) == f) & g", "a * b + c . d << e == f & g;"),
        ("a * (b + (c . (d << (e == (f & g)))))", "a * (b + (c . (d << (e == (f & g)))));"),
        ("((((a & b) ^ c) | d) && e) || f", "a & b ^ c | d && e || f;"),
        ("(a - b) - (c - d)", "a - b - (c - d);"),
        ("(a == b) < c", "a == b < c;"),
        ("a + 1 in b & c", "[a + 1] in b & c;"),
        ("!a in b", "[!a] in b;"),
        ("a = (b ? c : (d ? e : (f <<< 1)))", "a = b ? c : d ? e : f <<< 1;"),
        ("- -a", "-(-a);"),
    ]);
}

#[test]
fn a_statement_ends_only_where_it_cannot_go_on() {
    statements(&[
        ("a = 1 b = 2", "a = 1; b = 2;"),
        ("a = b\n(c)\n- 1", "a = b(c) - 1;"),
        ("a = 1 (b)++ ++c !d", "a = 1; b++; ++c; !d;"),
        ("f() ++a", "f(); ++a;"),
        ("if (a) ++b else (c)", "if (a) { ++b; } else { c; }"),
        ("if (a) if (b) c else d", "if (a) { if (b) { c; } else { d; } }"),
        (
            "if (a) while (b) break else next -1",
            "if (a) { while (b) { break; } } else { next; } -1;",
        ),
        ("if (a) return else return\n1", "if (a) { return; } else { return 1; }"),
        ("delete a delete(b[1, *]) c", "delete a; delete b[1, *]; c;"),
        ("try { a } catch (m) { b } c", "try { a; } catch (m) { b; } c;"),
    ]);
    refused("function f() { return 1 + }", "expected an expression, found `}`");
}

#[test]
fn foreach_takes_every_form() {
    statements(&[
        ("foreach (k- in a limit 3) ;", "foreach ([k-] in a limit 3) {}"),
        ("foreach (v+ = [k, l] in a[*, 1]) ;", "foreach (v = [k, l] in a[*, 1]+) {}"),
        ("foreach (k in a @sum-) ;", "foreach ([k] in a @sum-) {}"),
        (
            "foreach (b in @hist_linear(a, -4, 5, 2)) ;",
            "foreach ([b] in @hist_linear(a, -4, 4, 2)) {}",
        ),
    ]);
}

#[test]
fn target_expressions_take_keywords_and_suffixes() {
    statements(&[
        (
            "a = &$p->next->in[1] b = $$parms$$ c = $p[0]$ d = $q->limit$",
            "a = &$p->next->in[1]; b = $$parms$$; c = $p[0]$; d = $q->limit$;",
        ),
        ("f()->a = (&$b->c)->d + (e)[1] + g[1][2]", "f()->a = (&$b->c)->d + (e)[1] + g[1][2];"),
        ("@choose_defined($a, 0)", "@defined($a) ? $a : 0;"),
        (
            "@cast(p, \"t\", \"k\" \"<h>\")->a + @var(\"v\")$$",
            "@cast(p, \"t\", \"k<h>\")->a + @var(\"v\")$$;",
        ),
    ]);
}

#[test]
fn literals_follow_c() {
    statements(&[
        ("f(010, 0x1F, 18446744073709551615)", "f(8, 31, 0xffffffffffffffff);"),
        (r#""\x41\101\q\\\a" "b\0cut" "too""#, r#""AAq\\\007b";"#),
    ]);
    let latin1 = printed(b"\xef\xbb\xbf# caf\xe9\r\nglobal s = \"\xe9\xc3\xa9\"\r\n");
    assert_eq!(latin1.as_deref(), Ok("global s = \"\\351\u{e9}\""));
}

#[test]
fn declarations_and_probe_points() {
    for (text, expected) in [
        (
            "global a%[3], b = -1; private c private global d%",
            "global a%[3] global b = -1 private global c private global d%",
        ),
        (
            "private function f:string(a:long, b):-2 {}",
            "private function f:string(a:long, b):-2 {}",
        ),
        (
            "probe {a,b(1)?}.{c,d}.return {}",
            "probe a.c.return, a.d.return, b(1).c.return?, b(1).d.return? {}",
        ),
        (
            "probe sys*.*64*.**!, function.if if (on) {}",
            "probe sys*.*64*.**!, function.if if (on) {}",
        ),
        ("probe a, b = {c,d} {}, {} probe e += f {}", "probe a, b = c, d {}, {} probe e += f {}"),
        (
            "probe $1.call, t($3), p(@2 \"!\") {}",
            r#"probe kernel.function("a").call, t(-3), p("say \"\\n\"!") {}"#,
        ),
        ("%{\n#include <a.h> \n/* b */ // c\n%} probe a {};", "probe a {}"),
    ] {
        assert_eq!(printed(text).as_deref(), Ok(expected));
    }
    let mut sources = Sources::default();
    let file = sources.add("test", "{a,b}.*?");
    let points = parse_probe_points(&mut sources, file, &Fixed(Vec::new())).unwrap();
    assert_eq!(points.iter().map(ToString::to_string).collect::<Vec<_>>(), ["a.*?", "b.*?"]);
}

#[test]
fn conditions_know_the_kernel() {
    for (condition, holds) in [
        ("kernel_v > \"6.9\"", true),
        ("kernel_v >= \"6.12.10\"", false),
        ("kernel_v == \"6.12.9\" && kernel_vr == \"6.*-amd64\"", true),
        ("kernel_vr <= \"6.12.9\"", false),
        ("arch != \"x86_64\" || runtime == \"bpf\" || guru_mode == 1", false),
        ("CONFIG_SMP == \"[ym]\" && CONFIG_HZ > 100 && CONFIG_NONE == \"\"", true),
        ("systemtap_v >= \"4.8\" && systemtap_privilege == \"stapdev\"", true),
        ("$# == 3 && @# == \"3\" && $3 < 0 && @word == 8", true),
        ("$# > 3 && @4 == \"absent\"", false),
    ] {
        let expected = format!("global a = {}", u8::from(holds));
        assert_eq!(
            printed(format!("global a = %( {condition} %? 1 %: 0 %)")),
            Ok(expected),
            "{condition}"
        );
    }
}

#[test]
fn macros_keep_their_parameters_to_themselves() {
    statements(&[
        ("@define x %( 1 %) @define f(x, y) %( @x + @y %) @f(2, @x)", "2 + 1;"),
        ("@define x %( 1 %) @define g %( @x %) @define f(x) %( @g %) @f(2)", "1;"),
        ("@words(@words(f(1, 2)))", "f(1, 2) * 8 * 8;"),
        ("%( 0 == 1 %? @absent $9 'a' %{ c %} %: b %)", "b;"),
    ]);
    refused("probe a { @broken }", "test:1:11");
}

#[test]
fn one_run_reports_a_mistake_in_each_statement() {
    let errors = refused(
        "probe a {\n b = ;\n if (c d) e else f\n g = 1 }\nglobal 3\nprobe h { break }",
        "test:2:6",
    );
    assert_eq!(errors.matches("error:").count(), 4, "{errors}");
}

#[test]
fn every_kind_of_nesting_is_bounded() {
    let within = |count: usize| {
        [
            format!("{}1{}", "(".repeat(count), ")".repeat(count)),
            format!("{}{}", "{".repeat(count), "}".repeat(count)),
            format!("1{}", " + 1".repeat(count)),
            format!("{}1", "a = ".repeat(count)),
            format!("{}1", "a ? 1 : ".repeat(count)),
            format!("{}1", "if (a) b = 1 else ".repeat(count)),
            format!("{}1", "if (a) try {} catch {} else ".repeat(count)),
            format!("{}1", "while (a) ".repeat(count)),
            format!(
                "{}1{}",
                "(".repeat(count / 100),
                format!("{})", " + 1".repeat(99)).repeat(count / 100)
            ),
        ]
        .map(|body| format!("probe a {{ {body} }}"))
    };
    let check = move || {
        for text in within(MAX_NESTING - 10) {
            let mut sources = Sources::default();
            let file = sources.add("test", text);
            assert!(!parse(&mut sources, file, &Fixed(Vec::new())).unwrap().to_string().is_empty());
        }
        for text in within(MAX_NESTING + 200) {
            refused(text, "nesting passes the limit");
        }
    };
    std::thread::Builder::new().stack_size(256 << 20).spawn(check).unwrap().join().unwrap();
    assert!(printed(format!("probe a {{ {} }}", "if (a) b = c + 1\n".repeat(MAX_NESTING))).is_ok());
}

#[test]
fn every_kind_of_growth_is_bounded() {
    refused(" ".repeat(MAX_FILE_BYTES + 1), "file size limit");
    refused("@define a %( @a %) @a", "macro expansion passes the limit");
    let doubling: String =
        (0..18).map(|n| format!("@define m{} %( @m{n} @m{n} %)", n + 1)).collect();
    refused(
        format!("@define m0 %( \"{}\" %) {doubling} global a = @m18", "x".repeat(60_000)),
        "macro expansion",
    );
    refused(format!("probe a{} {{}}", ".{b,c}".repeat(40)), "brace expansion");
    refused(
        format!("probe a {{ {}$b{} }}", "@choose_defined(".repeat(40), ", 0)".repeat(40)),
        "@choose_defined passes",
    );
    refused("probe a { b = } ".repeat(10_000), "expected an expression");
}

#[test]
fn similar_names_are_near_ones() {
    let names = ["strlen", "strtol", "execname", "pid", "tid", "task_execname", "x"];
    assert_eq!(similar("exename", names), ["execname"]);
    assert_eq!(similar("string_length", names), ["strlen"]);
    assert_eq!(similar("PID", names), ["pid", "tid"]);
    assert_eq!(similar("y", names), [""; 0]);
}

//! `--flamegraph`.

use crate::{Run, rtap};

fn draw(statements: &str) -> (Run, Option<String>) {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("graph.svg");
    let run = rtap([
        "--flamegraph",
        path.to_str().unwrap(),
        "-e",
        &format!("probe oneshot {{ {statements} }}"),
    ]);
    (run, std::fs::read_to_string(path).ok())
}

#[test]
fn equal_stacks_add_up_and_other_lines_are_left_out() {
    let (run, svg) = draw(r#"print("a;b 3\npages in all 50\nworker 2;c 4 2\na;b 5")"#);
    assert_eq!(run.text(), "a;b 3\npages in all 50\nworker 2;c 4 2\na;b 5");
    let svg = svg.unwrap();
    for title in ["all (10 samples", "b (8 samples", "c\u{a0}4 (2 samples"] {
        assert!(svg.contains(&format!("<title>{title}")), "{title}");
    }
}

#[test]
fn traced_names_stay_text() {
    let (run, svg) = draw(r#"print("<script>alert(1)</script>;]]><a href=\"x\">&\001\377 1\n")"#);
    let svg = svg.unwrap();
    assert_eq!(run.status, Some(0));
    assert!(
        svg.contains("&lt;script&gt;alert(1)&lt;/script&gt;")
            && svg.contains("&amp;\u{fffd}\u{fffd}")
    );
    assert!(
        !svg.contains("<script>alert") && !svg.contains("<a href=\"x\"") && !svg.contains('\x01')
    );
}

#[test]
fn no_stacks_is_an_error_and_no_file() {
    let (run, svg) = draw("println(\"nothing\")");
    run.fails_with("no folded stacks");
    assert_eq!(svg, None);
}

#[test]
fn a_script_gives_the_title_and_the_unit() {
    let (_, svg) = draw(r#"describe_profile("<Waits>", "bytes"); println("a;[waiting] 7")"#);
    let svg = svg.unwrap();
    assert!(svg.contains(">&lt;Waits&gt;, in bytes<") && svg.contains("<title>[waiting] (7 bytes"));
}

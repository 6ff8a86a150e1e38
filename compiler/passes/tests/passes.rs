//! Each pass on small IR, text in and text out.
//!
//! `cases/PASS.ir` holds the cases of a pass, each after a line `#### NAME`. Passes that are named
//! after a colon there run next. Accept changed snapshots with `INSTA_UPDATE=always`.

use std::path::Path;

use rtap_ir::{Draft, Limits, Module, Stage, text, verify, x86_64};
use rtap_passes::{PASSES, Pass};

fn parse(source: &str) -> Draft {
    let module = Module::new(&x86_64::X86_64, Limits::default());
    text::parse(source, module).unwrap_or_else(|why| panic!("{why}, in:\n{source}"))
}

fn cases(file: &str) -> Vec<(String, String)> {
    let path = Path::new(env!("CARGO_MANIFEST_DIR")).join(format!("tests/cases/{file}.ir"));
    let text = std::fs::read_to_string(&path).unwrap_or_else(|_| panic!("no {}", path.display()));
    let cases = text.split("#### ").skip(1).map(|case| case.split_once('\n').unwrap());
    cases.map(|(title, source)| (title.into(), source.trim().into())).collect()
}

fn snapshot(name: &str, source: &str, result: &str) {
    insta::with_settings!({ prepend_module_to_snapshot => false, omit_expression => true }, {
        insta::assert_snapshot!(name, format!("{source}\n\n----\n\n{}", result.trim()));
    });
}

fn pass(name: &str) -> &'static Pass {
    PASSES.iter().find(|pass| pass.name == name).unwrap_or_else(|| panic!("no pass {name}"))
}

#[test]
fn each_pass_gives_its_snapshots() {
    for first in PASSES {
        let cases = cases(first.name);
        assert!(!cases.is_empty(), "{} has no case", first.name);
        for (title, source) in cases {
            let (name, more) = title.split_once(':').unwrap_or((&title, ""));
            let mut draft = parse(&source);
            verify(&draft, Stage::Checked).unwrap();
            let mut passes = [first].into_iter().chain(more.split_whitespace().map(pass));
            let outcome = passes.try_for_each(|pass| pass.run(&mut draft));
            let errors = outcome.clone().err().unwrap_or_default();
            let said = draft.warnings.iter().chain(&errors).map(|it| format!("# {it}\n"));
            let mut result: String = said.collect();
            assert!(!result.contains("internal error"), "{}: {errors:#?}", first.name);
            if outcome.is_ok() {
                result += &format!("{draft:#}");
            }
            snapshot(&format!("{}-{name}", first.name), &source, &result);
        }
    }
}

/// Each case's title is the stage that it fails at.
#[test]
fn the_verifier_names_each_fault() {
    for (title, source) in cases("faults") {
        let (name, after) = title.split_once(": ").unwrap();
        let fault = verify(&parse(&source), pass(after).leaves).expect_err(name);
        snapshot(&format!("fault-{name}"), &source, &fault.message);
    }
}

#[test]
fn the_parser_names_the_line_at_fault() {
    let module = Module::new(&x86_64::X86_64, Limits::default());
    let error = text::parse("f {\nb0:\n  v0 = load nothing\n  return\n}", module).unwrap_err();
    assert_eq!(error, "line 3: there is no global `nothing`");
}

//! Scripts beside what the compiler makes of them, for a small kernel that is the same everywhere.
//!
//! A `.cases` file holds many scripts, each after a line `#### NAME`. Accept changed snapshots
//! with `cargo insta review`, or with `INSTA_UPDATE=always cargo test --test snapshots`.

mod manual;

use std::fs;
use std::path::Path;

use rtap_passes::{Compiler, Options, Traced};
use rtap_syntax::{Diagnostic, Sources, render_all};
use rtap_target::Fixed;

/// What `-p1`, `-p3` and `-p4` print.
type Listings = [String; 3];

struct Compiled {
    listings: Option<Listings>,
    diagnostics: String,
    /// The line of the first error.
    line: Option<usize>,
}

fn compile(name: &str, text: &str) -> Compiled {
    let (target, mut sources) = (Fixed::new(), Sources::default());
    let options = Options { traced: Traced::Command("program".into()), ..Options::default() };
    let file = sources.add(name, text);
    let mut compiler = Compiler::new(&target, &options, &mut sources);
    let mut passes = || -> Result<Listings, Vec<Diagnostic>> {
        let script = compiler.parse(file)?;
        let parsed = script.to_string();
        let checked = compiler.check(script)?;
        let optimised = compiler.optimise(checked)?;
        let ir = optimised.to_string();
        let program = compiler.generate(optimised)?;
        let code = program.object.programs.iter().map(|code| rtap_bpf::disassemble(code, &program));
        Ok([parsed, ir, code.collect()])
    };
    let result = passes();
    let errors = result.as_ref().err().cloned().unwrap_or_default();
    let sources = compiler.sources();
    let line = errors
        .first()
        .and_then(Diagnostic::span)
        .map(|span| sources[span.file].position(span.start).0);
    let all = [compiler.take_warnings(), errors].concat();
    Compiled {
        listings: result.ok(),
        diagnostics: render_all(&all, compiler.sources(), false),
        line,
    }
}

fn snapshot(folder: &str, name: &str, source: &str, result: &str) {
    insta::with_settings!({ snapshot_path => folder, prepend_module_to_snapshot => false, omit_expression => true }, {
        insta::assert_snapshot!(name, format!("{}\n\n----\n\n{result}", source.trim_end()));
    });
}

fn cases(text: &str) -> impl Iterator<Item = (&str, &str)> {
    text.split("#### ").skip(1).map(|case| case.split_once('\n').unwrap())
}

#[test]
fn scripts_that_stap_rejects_fail_at_their_stated_line() {
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/conformance/reject");
    let mut lines = Vec::new();
    for entry in fs::read_dir(folder).unwrap() {
        let path = entry.unwrap().path();
        let (name, text) =
            (path.file_stem().unwrap().to_str().unwrap(), fs::read_to_string(&path).unwrap());
        let stated =
            text.strip_prefix("# error at ").unwrap().split(':').next().unwrap().parse().ok();
        let compiled = compile(&format!("{name}.stp"), &text);
        snapshot("reject", name, &text, &compiled.diagnostics);
        lines.push((name.to_owned(), compiled.line, stated));
    }
    assert_eq!(lines.len(), 22);
    lines.retain(|(_, found, stated)| found != stated);
    assert_eq!(lines, []);
}

#[test]
fn diagnostics() {
    for (name, text) in cases(include_str!("diagnostics.cases")) {
        let compiled = compile("script.rtp", text);
        snapshot("diagnostics", name, text, &compiled.diagnostics);
        assert!(!compiled.diagnostics.is_empty(), "{name} has no diagnostic");
    }
}

#[test]
fn passes() {
    for (name, text) in cases(include_str!("passes.cases")) {
        let Compiled { listings, diagnostics, .. } = compile("script.rtp", text);
        for (folder, listing) in ["parsed", "ir", "ebpf"].iter().zip(listings.expect(&diagnostics))
        {
            snapshot(folder, name, text, &listing);
        }
    }
}

/// The whole form of the IR reads back as it was written, before any pass and after each.
#[test]
fn the_ir_of_real_scripts_parses() {
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/conformance");
    let files = fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path());
    let files = files.filter(|path| path.extension().is_some_and(|ending| ending == "stp"));
    let mut scripts: Vec<String> = files.map(|path| fs::read_to_string(path).unwrap()).collect();
    scripts.extend(cases(include_str!("passes.cases")).map(|(_, text)| text.into()));
    assert!(scripts.len() > 24);
    let without_homes = |draft: &rtap_ir::Draft| -> Vec<String> {
        let line = |line: &str| match line.trim_start_matches("relaxed ").starts_with("global") {
            true => line.split("  # ").take(1).collect(),
            false => line.into(),
        };
        format!("{draft:#}").lines().map(line).collect()
    };
    for text in scripts {
        let (target, mut sources) = (Fixed::new(), Sources::default());
        let options = Options { traced: Traced::Command("program".into()), ..Options::default() };
        let file = sources.add("script.rtp", &text);
        let mut compiler = Compiler::new(&target, &options, &mut sources);
        let script = compiler.parse(file).unwrap();
        let mut draft = compiler.check(script).unwrap().draft;
        for pass in rtap_passes::PASSES {
            pass.run(&mut draft).unwrap();
            let empty = rtap_ir::Module::new(draft.module.architecture, draft.module.limits);
            let read = rtap_ir::text::parse(&format!("{draft:#}"), empty).unwrap();
            assert_eq!(without_homes(&read), without_homes(&draft), "after {}", pass.name);
        }
    }
}

/// The instruction counts of the handlers that `cargo xtask bench` times, so that growth shows in review.
#[test]
fn benchmark_handlers() {
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("xtask/bench");
    for name in ["keyed", "latency", "print"] {
        let text = fs::read_to_string(folder.join(name).with_extension("rtp")).unwrap();
        let Compiled { listings, diagnostics, .. } = compile("script.rtp", &text);
        let [.., code] = listings.expect(&diagnostics);
        let counts: Vec<_> = code.lines().filter(|line| line.ends_with(" instructions")).collect();
        snapshot("benchmarks", name, &text, &counts.join("\n"));
    }
}

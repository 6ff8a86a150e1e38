//! Any text, through every pass of the compiler: it may be refused, but nothing may panic or hang.
#![no_main]

use rtap_passes::{Compiler, Options, Traced};
use rtap_syntax::{Diagnostic, Sources, render_all};
use rtap_target::Fixed;

fn compile(text: &[u8]) {
    let (target, mut sources) = (Fixed::new(), Sources::default());
    let arguments = ["7", "begin"].map(|argument| argument.as_bytes().into()).into();
    let options =
        Options { arguments, traced: Traced::Command("program".into()), ..Options::default() };
    let file = sources.add("fuzz", text);
    let mut compiler = Compiler::new(&target, &options, &mut sources);
    let mut passes = || -> Result<(), Vec<Diagnostic>> {
        let script = compiler.parse(file)?;
        std::hint::black_box(script.to_string());
        let checked = compiler.check(script)?;
        let optimised = compiler.optimise(checked)?;
        compiler.generate(optimised).map(drop)
    };
    if let Err(errors) = passes() {
        assert!(render_all(&errors, compiler.sources(), false).contains("error"));
    }
}

libfuzzer_sys::fuzz_target!(|text: &[u8]| {
    // The passes count on the stack that the command line gives them.
    std::thread::scope(|scope| {
        std::thread::Builder::new()
            .stack_size(256 << 20)
            .spawn_scoped(scope, || compile(text))
            .unwrap();
    })
});

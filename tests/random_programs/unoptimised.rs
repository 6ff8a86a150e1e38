//! Runs a script in this process as it was checked, so that no optimisation stands between it and
//! the interpreter.

use rtap_diagnostic::Sources;
use rtap_passes::{Compiler, Options};
use rtap_runtime::{Outcome, Reporter};
use rtap_target::Fixed;

struct Silence;

impl Reporter for Silence {
    fn error(&mut self, message: &str) {
        panic!("unoptimised: {message}");
    }

    fn warning(&mut self, message: &str) {
        self.error(message);
    }

    fn script_warning(&mut self, text: &[u8]) {
        self.error(&String::from_utf8_lossy(text));
    }
}

/// What a script of userspace blocks prints, if it ends by itself.
pub fn output(text: &str) -> Vec<u8> {
    let (target, mut options, mut sources) = (Fixed::new(), Options::default(), Sources::default());
    options.limits.max_map_entries = Some(crate::MAP_ENTRIES);
    let file = sources.add("random.rtp", text);
    let mut compiler = Compiler::new(&target, &options, &mut sources);
    let script = compiler.parse(file).unwrap();
    let checked = compiler.check(script).unwrap();
    let draft = compiler.leave_unoptimised(checked).unwrap();
    let program = compiler.generate(draft).unwrap();
    let mut output = Vec::new();
    let outcome = rtap_runtime::run(&program, &Default::default(), &mut output, &mut Silence);
    assert_eq!(outcome, Ok(Outcome::Finished));
    output
}

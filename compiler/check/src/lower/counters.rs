//! Lowers `@perf`, which reads a counter that a `.counter` probe anywhere in the script declares.

use rtap_ir::Span;
use rtap_probes::Guard;
use rtap_syntax::Diagnostic;
use rtap_syntax::ast::Name;

use super::Lowerer;
use super::body::Typed;

impl Lowerer<'_, '_> {
    pub(super) fn read_counter(&mut self, name: Name, span: Span) -> Typed {
        let known = self.counters.iter().position(|known| known.text == name.text);
        self.counters.extend(known.is_none().then_some(name));
        let nth = self.number(known.unwrap_or(self.counters.len() - 1) as i64, span);
        self.call_stdlib("__thread_count", &[nth], span)
    }

    pub(super) fn declare_counters(&mut self) {
        for name in std::mem::take(&mut self.counters) {
            match self.resolver.counter(&name.text) {
                Some(counter) => self.module.counters.push(counter),
                None => self.errors.push(
                    Diagnostic::error(format!("no probe declares the counter \"{}\"", name.text))
                        .at(name.span)
                        .note(format!(
                            "add one, such as: probe perf.hw.instructions.counter(\"{}\") {{}}",
                            name.text
                        )),
                ),
            }
        }
        if !self.module.counters.is_empty() {
            self.call_before_all(Guard::new("__count_with", [self.module.counters.len() as i64]));
        }
    }
}

//! Lowers the names that stand for numbers: those of enumerators, and of kernel addresses.

use rtap_ir::builder::{STRING, intern};
use rtap_ir::{BinaryOp, Intrinsic, Op, Span, Table, Text, Value};
use rtap_syntax::ast::TypeName;

use super::Lowerer;
use super::body::Typed;
use crate::library::ANY_TAPSET;

/// Values that lie further apart get a table each.
const WIDEST_GAP: u64 = 16;

impl Lowerer<'_, '_> {
    /// The first name that a number has, or else its digits.
    pub(super) fn enumerator_name(
        &mut self,
        number: Value,
        names: &[(String, i64)],
        span: Span,
    ) -> Typed {
        let mut names: Vec<_> = names.iter().collect();
        names.sort_by_key(|(_, value)| *value);
        names.dedup_by_key(|(_, value)| *value);
        let mut pieces = Vec::new();
        for run in names.chunk_by(|a, b| a.1.abs_diff(b.1) <= WIDEST_GAP) {
            let mut rows = Vec::new();
            for (name, value) in run {
                rows.resize(value.abs_diff(run[0].1) as usize, Text::default());
                rows.push(self.module.limits.cut(name.as_bytes()).into());
            }
            let table = intern(&mut self.module.tables, Table::Strings(rows));
            let index = self.build().immediate(BinaryOp::Sub, number, run[0].1);
            pieces.push(self.build().value(Op::Table(table), &[index], STRING));
        }
        let name = self.build().value(Op::Concat, &pieces, STRING);
        let args =
            [self.typed(name, TypeName::String, span), self.typed(number, TypeName::Long, span)];
        self.call_stdlib("__name_or_number", &args, span)
    }

    /// Only a later pass knows whether a handler needs the text, and by then nothing can be lowered.
    pub(super) fn provide_speller(&mut self, intrinsic: Intrinsic, span: Span) {
        let name = match intrinsic {
            Intrinsic::KernelSymbols => "__spell_addresses",
            Intrinsic::StackText => "__spell_stack",
            _ => return,
        };
        let overloads = self.library.functions(name, None, ANY_TAPSET);
        let speller = self.callee(&overloads, span).map(|callee| callee.id);
        let spellers = &mut self.spellers;
        *if intrinsic == Intrinsic::StackText {
            &mut spellers.stacks
        } else {
            &mut spellers.addresses
        } = speller;
    }
}

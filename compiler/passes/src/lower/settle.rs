//! Fills in the types that inference found, and picks the operations that depend on them.

use std::sync::Arc;

use rtap_ir::format::{Kind, Piece};
use rtap_ir::{
    Extractor, Function, Global, GlobalId, IndexVec, Intrinsic, Op, Order, SortBy, Type,
};

use super::Lowerer;
use super::body::Draft;
use crate::Checked;
use crate::builder::rewrite;
use crate::types::Types;

impl Lowerer<'_, '_> {
    pub(super) fn settle(self) -> Checked {
        let Lowerer {
            mut types,
            mut module,
            globals,
            drafts,
            mut handlers,
            handler_drafts,
            points,
            ..
        } = self;
        let capacity = module.limits.map_entries();
        module.globals =
            globals.into_iter().map(|global| global.settle(&mut types, capacity)).collect();
        for (id, result, draft) in drafts {
            let function = &mut module.functions[id];
            function.result = result.map(|ty| types.settled(ty));
            settle(function, draft, &mut types, &module.globals);
        }
        for (handler, draft) in handlers.iter_mut().zip(handler_drafts) {
            settle(&mut handler.function, draft, &mut types, &module.globals);
        }
        Checked { module, handlers, points }
    }
}

fn settle(
    function: &mut Function,
    draft: Draft,
    types: &mut Types,
    globals: &IndexVec<GlobalId, Global>,
) {
    for (value, ty) in draft {
        function.types[value] = types.settled(ty);
    }
    rewrite(function, |builder, mut inst| {
        let is_long = |nth: usize| builder.function.type_of(inst.args[nth]) == Type::Long;
        match &mut inst.op {
            Op::Binary(_) if !is_long(0) => {
                inst.args = vec![builder.ask(Intrinsic::Compare, &inst.args), builder.long(0)]
            }
            // `print` takes values of either type, and starts out with `%s` for each.
            Op::Print(format) | Op::Format(format) => {
                let mut next = 0;
                for piece in &mut Arc::make_mut(format).pieces {
                    let Piece::Conversion(conversion) = piece else { continue };
                    next += conversion.arity();
                    if conversion.kind == Kind::String && is_long(next - 1) {
                        conversion.kind = Kind::Signed;
                    }
                }
            }
            Op::Walk(id, _, Some(Order { by: by @ SortBy::Value, .. }))
                if globals[*id].statistics().is_some() =>
            {
                *by = SortBy::Extractor(Extractor::Count);
            }
            _ => {}
        }
        Some(inst)
    });
}

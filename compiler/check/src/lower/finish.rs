//! Fills in the types that inference found, and picks the operations that depend on them.

use std::sync::Arc;

use rtap_ir::builder::rewrite;
use rtap_ir::format::{Kind, Piece};
use rtap_ir::{
    Extractor, Function, Global, GlobalId, IndexVec, Intrinsic, Op, Order, SortBy, Type,
};

use super::Lowerer;
use super::body::Untyped;
use crate::Checked;
use crate::types::Types;

impl Lowerer<'_, '_> {
    pub(super) fn finish(self) -> Checked {
        let Lowerer {
            mut types, mut module, globals, functions, probes, options, spellers, ..
        } = self;
        let capacity = module.limits.map_entries();
        module.globals =
            globals.all.into_iter().map(|it| it.finish(&mut types, capacity)).collect();
        for (id, result, untyped) in functions.untyped {
            let function = &mut module.functions[id];
            function.result = result.map(|ty| types.final_type(ty));
            fill_in(function, untyped, &mut types, &module.globals);
        }
        let mut draft = rtap_ir::Draft {
            suppress_errors: options.suppress_errors,
            spellers,
            ..rtap_ir::Draft::new(module)
        };
        for (mut handler, untyped) in probes.handlers {
            fill_in(&mut handler.function, untyped, &mut types, &draft.module.globals);
            draft.handlers.push(handler);
        }
        Checked { draft, points: probes.points }
    }
}

fn fill_in(
    function: &mut Function,
    untyped: Untyped,
    types: &mut Types,
    globals: &IndexVec<GlobalId, Global>,
) {
    for (value, ty) in untyped {
        function.types[value] = types.final_type(ty);
    }
    rewrite(function, |builder, mut inst| {
        let is_long = |nth: usize| builder.function.type_of(inst.args[nth]) == Type::Long;
        match &mut inst.op {
            Op::Binary(_) if !is_long(0) => {
                inst.args =
                    [builder.ask(Intrinsic::Compare, &inst.args), builder.long(0)][..].into()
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
            Op::Walk(
                id,
                _,
                Some(Order { by: by @ (SortBy::Value | SortBy::ValueThenAge), .. }),
            ) if globals[*id].statistics().is_some() => {
                *by = SortBy::Extractor(Extractor::Count);
            }
            _ => {}
        }
        Some(inst)
    });
}

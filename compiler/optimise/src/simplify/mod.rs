//! Passes over one function that keep its meaning and make it smaller.

mod dead_code;
mod fold;
mod graph;
mod numbering;

pub use fold::absorb_constants;
use graph::renumber_values;
use rtap_diagnostic::Errors;
use rtap_ir::builder::{constant_op, zero};
use rtap_ir::{Draft, Function, Holds, Module, Op, parallel};

/// Which executor a function is for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Side {
    User,
    Kernel,
}

/// Simplifies every function, and takes each scalar that nothing assigns for the constant that it is.
pub fn simplify_all(Draft { module, handlers, .. }: &mut Draft) -> Result<(), Errors> {
    let mut functions = std::mem::take(&mut module.functions);
    let bodies = handlers.iter_mut().map(|handler| &mut handler.function);
    let all: Vec<&mut Function> = functions.iter_mut().chain(bodies).collect();
    let mut assigned = module.per_global(false);
    for inst in all.iter().flat_map(|function| function.insts()) {
        if let Op::Store(id) | Op::Add(id) | Op::Delete(id, _) = inst.op {
            assigned[id] = true;
        }
    }
    parallel::map(all, |function| {
        for inst in function.insts_mut() {
            if let Op::Load(id) = inst.op
                && let Holds::Value(ty) = module[id].holds
                && module[id].keys.is_empty()
                && !assigned[id]
            {
                inst.op = constant_op(module[id].initial.clone().unwrap_or(zero(ty)));
            }
        }
        simplify(function, module, Side::User);
    });
    module.functions = functions;
    Ok(())
}

/// Folds constants, shares equal values and removes what is not needed, until nothing changes.
/// The blocks end up reachable and in reverse postorder.
pub fn simplify(function: &mut Function, module: &Module, side: Side) {
    loop {
        function.order_blocks();
        let before = size(function);
        numbering::number_values(function, module, side);
        function.order_blocks();
        dead_code::remove(function, side);
        let straightened = graph::straighten(function);
        if !straightened && size(function) == before {
            break;
        }
    }
    renumber_values(function);
}

/// A measure of a function, for limits and to see whether a pass has changed it.
pub fn size(function: &Function) -> usize {
    let operands = |block: &rtap_ir::Block| block.params.len() + block.terminator.edges().count();
    function.blocks.iter().map(|block| 1 + block.insts.len() + operands(block)).sum()
}

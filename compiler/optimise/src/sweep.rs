//! Keeps the userspace functions that something can reach, and numbers them afresh. Their strings
//! lose the bounds that they had in the kernel.

use rtap_ir::{Function, FunctionId, Module, Op, Terminator, Type};

/// Every place where a function names another.
pub fn references(function: &mut Function) -> impl Iterator<Item = &mut FunctionId> {
    function.blocks.iter_mut().flat_map(|block| {
        let named = block.insts.iter_mut().filter_map(|inst| match &mut inst.op {
            Op::Call(id) | Op::Pack(id) | Op::Emit(id) | Op::Fail(id) => Some(id),
            _ => None,
        });
        named.chain(if let Terminator::Invoke { callee, .. } = &mut block.terminator {
            Some(callee)
        } else {
            None
        })
    })
}

pub fn sweep(rtap_ir::Draft { module, blocks, units, .. }: &mut rtap_ir::Draft) {
    let mut text = Module::TEXT_RECIPE;
    let in_units = units.iter_mut().flat_map(|unit| references(&mut unit.function));
    let roots: Vec<&mut FunctionId> = in_units
        .chain(blocks.iter_mut().map(|block| &mut block.function))
        .chain([&mut text])
        .collect();
    let kept = module.reachable(roots.iter().map(|root| **root));
    let renumber =
        |id: &mut FunctionId| *id = FunctionId(kept.partition_point(|other| other < id) as u32);
    roots.into_iter().for_each(renumber);
    let mut ids = (0..).map(FunctionId);
    module.functions.retain(|_| ids.next().is_some_and(|id| kept.binary_search(&id).is_ok()));
    for function in &mut module.functions {
        references(function).for_each(renumber);
        for ty in function.types.iter_mut().chain(&mut function.result) {
            if let Type::String(bound) = ty {
                *bound = module.limits.max_string;
            }
        }
    }
}

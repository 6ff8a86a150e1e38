//! Makes one program of the system calls' cases that send or keep the same values, and differ only in what
//! userspace does with them. The kernel takes a millisecond to load even a small program.

use std::sync::Arc;

use rtap_diagnostic::Errors;
use rtap_ir::builder::{Builder, rewrite};
use rtap_ir::{
    Attach, BinaryOp, BlockId, Draft, Function, FunctionId, Global, Module, Op, ProgramKind, Span,
    Terminator, Type, Unit, Value, group_by, parallel,
};

use crate::syscalls::call_number;

pub fn merge_alike_cases(Draft { module, units, .. }: &mut Draft) -> Result<(), Errors> {
    // A merged term holds its call's number, and so would make more keys of one text.
    let with_terms = !module.globals.iter().any(Global::has_term_keys);
    let keyed = parallel::map(std::mem::take(units).into_iter().enumerate(), |(nth, unit)| {
        let key = match unit.attach {
            Attach::Slots { table, .. } => Ok(Arc::new((table, shape(&unit.function, with_terms)))),
            Attach::Events(_) => Err(nth),
        };
        (key, unit)
    });
    *units = group_by(keyed).into_iter().map(|(_, alike)| merge(alike, module)).collect();
    Ok(())
}

/// The function without its name, its places and the recipes that it emits, or also packs.
fn shape(function: &Function, with_terms: bool) -> Function {
    let mut shape = Function { name: String::new(), span: Span::default(), ..function.clone() };
    for inst in shape.insts_mut() {
        inst.span = Span::default();
        if let (Op::Emit(recipe), _) | (Op::Pack(recipe), true) = (&mut inst.op, with_terms) {
            *recipe = Module::TEXT_RECIPE;
        }
    }
    shape
}

fn slots(unit: &Unit) -> &[u32] {
    if let Attach::Slots { slots, .. } = &unit.attach { slots } else { &[] }
}

fn merge(mut alike: Vec<Unit>, module: &mut Module) -> Unit {
    let (ProgramKind::Syscall { returns, .. }, 2..) = (alike[0].kind, alike.len()) else {
        return alike.remove(0);
    };
    let mut merged = alike[0].clone();
    let mut versions: Vec<_> = alike.iter().map(|it| (slots(it), it.function.insts())).collect();
    rewrite(&mut merged.function, |builder, mut inst| {
        let mut recipes = Vec::new();
        for (slots, insts) in &mut versions {
            if let Some(&(Op::Emit(recipe) | Op::Pack(recipe))) = insts.next().map(|inst| &inst.op)
            {
                recipes.extend(slots.iter().map(|&slot| (slot, recipe)));
            }
        }
        recipes.sort_unstable();
        recipes.dedup_by_key(|&mut (_, recipe)| recipe);
        if let ([(_, first), _, ..], Op::Emit(recipe) | Op::Pack(recipe)) =
            (&recipes[..], &mut inst.op)
        {
            inst.args.insert(0, call_number(builder, returns, module.architecture));
            let types = inst.args.iter().map(|&arg| builder.function.type_of(arg));
            *recipe = module.functions.push(chooser(&recipes, types, module[*first].result));
        }
        Some(inst)
    });
    if let Attach::Slots { slots: all, .. } = &mut merged.attach {
        *all = alike.iter().flat_map(slots).copied().collect();
    }
    merged
}

/// A recipe that passes its other arguments to the recipe for its first. Each of `recipes` is for
/// the numbers from its own up to the next one's.
fn chooser(
    recipes: &[(u32, FunctionId)],
    types: impl Iterator<Item = Type>,
    result: Option<Type>,
) -> Function {
    let mut function = Function { result, ..Function::new("by_call", Span::default()) };
    let params: Vec<Value> = types.map(|ty| function.add_param(BlockId(0), ty)).collect();
    choose(&mut Builder::at(&mut function, BlockId(0), Span::default()), recipes, &params);
    function.order_blocks();
    function
}

fn choose(builder: &mut Builder<'_>, recipes: &[(u32, FunctionId)], params: &[Value]) {
    if let [(_, recipe)] = *recipes {
        let result = builder.function.result;
        let results = builder.emit(Op::Call(recipe), &params[1..], result.as_slice());
        return builder.end(Terminator::Return(results.first().copied()));
    }
    let (lower, upper) = recipes.split_at(recipes.len() / 2);
    // A number past the slots, even a negative one, goes with the last.
    let is_lower = builder.immediate(BinaryOp::UnsignedLt, params[0], upper[0].0.into());
    let otherwise = builder.require(is_lower);
    choose(builder, lower, params);
    builder.block = otherwise;
    choose(builder, upper, params);
}

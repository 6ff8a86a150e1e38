//! Checks the invariants of a finished function, to catch a faulty pass before an executor does.

use std::mem::discriminant;

use crate::{BlockId, Function, Module, Op, Place, Terminator, Type, Value};

/// Checks that:
///
/// 1. each value is defined once, in a place that dominates its uses;
/// 2. each edge passes a value of the right type for each parameter, and none leads to the entry;
/// 3. locals have been promoted, and the compiler's own intrinsics replaced;
/// 4. each operation can run where the function does, in the `kernel` or not.
///
/// The error names the place at fault.
pub fn verify(function: &Function, module: &Module, kernel: bool) -> Result<(), String> {
    check(function, kernel).map_err(|fault| format!("{fault}, in:\n{}", function.display(module)))
}

fn check(function: &Function, kernel: bool) -> Result<(), String> {
    let dominators = crate::Dominators::of(function);
    let mut definitions: Vec<Option<BlockId>> = vec![None; function.types.len()];
    for id in function.block_ids() {
        let block = &function[id];
        let define = |definitions: &mut [Option<BlockId>], values: &[Value]| {
            values.iter().try_for_each(|value| match definitions[value.0 as usize].replace(id) {
                Some(_) => Err(format!("{value} is defined twice")),
                None => Ok(()),
            })
        };
        let available = |definitions: &[Option<BlockId>], value: Value| {
            if definitions[value.0 as usize].is_some_and(|home| dominators.dominates(home, id)) {
                Ok(())
            } else {
                Err(format!("{value} does not reach {id}"))
            }
        };
        define(&mut definitions, &block.params)?;
        for inst in &block.insts {
            inst.args.iter().try_for_each(|&arg| available(&definitions, arg))?;
            define(&mut definitions, &inst.results)?;
            if !can_run(&inst.op, kernel) {
                return Err(format!("{:?} in {id} cannot run here", inst.op));
            }
        }
        block.terminator.uses().try_for_each(|value| available(&definitions, value))?;
        if kernel
            && matches!(block.terminator, Terminator::Raise { .. } | Terminator::Invoke { .. })
        {
            return Err(format!("the end of {id} cannot run in the kernel"));
        }
        for edge in block.terminator.edges() {
            let params = &function[edge.to].params;
            let fits = |(&arg, &param): (&Value, &Value)| {
                fits(function.type_of(arg), function.type_of(param), kernel)
            };
            if edge.to == BlockId(0)
                || edge.args.len() != params.len()
                || !edge.args.iter().zip(params).all(fits)
            {
                return Err(format!("the edge from {id} to {edge} does not fit its block"));
            }
        }
    }
    Ok(())
}

fn fits(arg: Type, param: Type, kernel: bool) -> bool {
    if kernel {
        discriminant(&arg) == discriminant(&param) && arg.bound() <= param.bound()
    } else {
        arg.bound().is_some() == param.bound().is_some()
    }
}

fn can_run(op: &Op, kernel: bool) -> bool {
    match op {
        Op::GetLocal(_) | Op::SetLocal(_) => false,
        Op::Call(_) | Op::Format(_) | Op::Print(_) => !kernel,
        Op::Pack(_) | Op::Emit(_) | Op::Fail(_) => kernel,
        Op::Intrinsic(intrinsic) => match intrinsic.signature().place {
            Place::Anywhere | Place::Task => true,
            Place::Kernel => kernel,
            Place::User => !kernel,
            Place::Compiler => false,
        },
        _ => true,
    }
}

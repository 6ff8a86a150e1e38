//! Finds the one number that picks all the elements which a run uses, so that a lock can go by it.

use rtap_ir::builder::{Builder, Definitions, definitions};
use rtap_ir::{Dominators, Effect, Function, GlobalId, Module, Op, Type, Value};

use super::region::Point;

/// How many operations deep a key is computed again.
const DEEPEST: u32 = 6;

/// A key, in a form that can be had where the lock is taken.
#[derive(Clone, Debug, PartialEq)]
pub enum Key {
    Existing(Value),
    /// It is the same wherever in the run it is computed.
    Computed(Op, Vec<Key>),
}

impl Key {
    fn of(value: Value, definitions: &Definitions<'_>, depth: u32) -> Key {
        let repeatable = |op: &Op| match op {
            Op::Const(_) | Op::Binary(_) => true,
            Op::Intrinsic(intrinsic) => intrinsic.signature().effect == Effect::Context,
            _ => false,
        };
        match definitions[value] {
            Some(inst) if depth < DEEPEST && repeatable(&inst.op) => Key::Computed(
                inst.op.clone(),
                inst.args.iter().map(|&arg| Key::of(arg, definitions, depth + 1)).collect(),
            ),
            _ => Key::Existing(value),
        }
    }

    /// Whether all that it starts from has been computed by each of `points`.
    pub fn is_known_at(&self, points: &[Point], function: &Function) -> bool {
        let value = match self {
            Key::Computed(_, operands) => {
                return operands.iter().all(|key| key.is_known_at(points, function));
            }
            Key::Existing(value) => value,
        };
        let defines = |block: &rtap_ir::Block, end: usize| {
            block.params.contains(value)
                || block.insts[..end].iter().any(|inst| inst.results.contains(value))
        };
        let Some(home) = function.blocks.position(|block| defines(block, block.insts.len())) else {
            return false;
        };
        let dominators = Dominators::of(function);
        points.iter().all(|&(id, position)| {
            if id == home {
                defines(&function[id], position)
            } else {
                dominators.dominates(home, id)
            }
        })
    }

    pub fn build(&self, builder: &mut Builder<'_>) -> Value {
        match self {
            Key::Existing(value) => *value,
            Key::Computed(op, operands) => {
                let args: Vec<Value> = operands.iter().map(|key| key.build(builder)).collect();
                builder.value(op.clone(), &args, Type::Long)
            }
        }
    }
}

/// For each function, the key that it has in one column of each of the `globals`, in every use. The
/// uses must be of one element each.
pub fn common_keys(
    functions: &[&Function],
    globals: &[GlobalId],
    module: &Module,
) -> Option<Vec<Key>> {
    let definitions: Vec<Definitions<'_>> =
        functions.iter().map(|function| definitions(function)).collect();
    let mut keys: Vec<Option<Key>> = vec![None; functions.len()];
    for &id in globals {
        let mut columns =
            (0..module[id].keys.len()).filter(|&column| module[id].keys[column] == Type::Long);
        keys = columns.find_map(|column| {
            let mut keys = keys.clone();
            for ((function, definitions), known) in
                functions.iter().zip(&definitions).zip(&mut keys)
            {
                for inst in function.insts().filter(|inst| inst.op.global() == Some(id)) {
                    let key = Key::of(inst.args[column], definitions, 0);
                    (*known.get_or_insert(key.clone()) == key).then_some(())?;
                }
            }
            Some(keys)
        })?;
    }
    keys.into_iter().collect()
}

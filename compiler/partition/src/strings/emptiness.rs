//! Tells whether a string is empty without spelling it out, so that a kernel handler can test
//! `symname(address) != ""` or `stacks[tid()] == ""`.

use rtap_ir::builder::Definitions;
use rtap_ir::format::{Kind, Piece};
use rtap_ir::stacks::Style;
use rtap_ir::{BinaryOp, Function, Inst, Intrinsic, Op, Terminator, Value};
use rustc_hash::FxHashMap;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Emptiness {
    Always,
    Never,
    /// It is the text of this captured stack, so it is empty if that has no frames.
    WithoutFrames(Value),
}

/// What is known of each value of a function that is a string.
pub fn emptiness(
    function: &Function,
    definitions: &Definitions<'_>,
) -> FxHashMap<Value, Emptiness> {
    let mut known = FxHashMap::default();
    for inst in function.insts() {
        let found = inst.results.first().copied().zip(of_result(inst, definitions, &known));
        known.extend(found);
    }
    known
}

fn of_result(
    inst: &Inst,
    definitions: &Definitions<'_>,
    earlier: &FxHashMap<Value, Emptiness>,
) -> Option<Emptiness> {
    let never = |arg: &Value| earlier.get(arg) == Some(&Emptiness::Never);
    let visible = |piece: &Piece| match piece {
        Piece::Literal(text) => text[0] != 0,
        Piece::Conversion(conversion) => conversion.radix().is_some(),
    };
    let filled = match &inst.op {
        Op::Text(text) if text.is_empty() => return Some(Emptiness::Always),
        Op::Intrinsic(Intrinsic::StackText) => return Some(Emptiness::WithoutFrames(inst.args[0])),
        Op::Text(_) => true,
        Op::Concat => inst.args.iter().any(never),
        Op::Format(format) => {
            format.pieces.iter().any(visible)
                && format.conversions().all(|conversion| conversion.kind != Kind::Character)
        }
        Op::Intrinsic(Intrinsic::KernelSymbols | Intrinsic::UserSymbols) => {
            let Op::Const(style) = definitions[inst.args[1]]?.op else { return None };
            // These show a bare address if it has no name.
            matches!(Style::numbered(style), Style::Name | Style::Data) && never(&inst.args[0])
        }
        _ => false,
    };
    filled.then_some(Emptiness::Never)
}

/// Gives a test of whether all that the function does with a value is to see if it is 0.
pub fn only_tested(
    function: &Function,
    definitions: &Definitions<'_>,
) -> impl Fn(Value) -> bool + use<> {
    let mut tests: FxHashMap<Value, u32> = FxHashMap::default();
    for block in &function.blocks {
        let is_zero = |value: Value| definitions[value].is_some_and(|inst| inst.op == Op::Const(0));
        let compared = block.insts.iter().filter(|inst| {
            matches!(inst.op, Op::Binary(BinaryOp::Eq | BinaryOp::Ne)) && is_zero(inst.args[1])
        });
        let branched = if let Terminator::Branch { condition, .. } = block.terminator {
            Some(condition)
        } else {
            None
        };
        compared
            .map(|inst| inst.args[0])
            .chain(branched)
            .for_each(|value| *tests.entry(value).or_default() += 1);
    }
    let uses = function.use_counts();
    move |value| tests.get(&value) == Some(&uses[value])
}

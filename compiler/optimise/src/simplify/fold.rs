//! Computes at compile time what can be: constants and algebraic identities.

use std::sync::Arc;

use rtap_ir::builder::{STRING, constant_of, constant_op, definitions};
use rtap_ir::format::{Argument, Format, Piece, digits};
use rtap_ir::{
    BinaryOp, Constant, Function, IndexVec, Inst, Intrinsic, Module, Op, Text, Type, Value, Values,
};

/// The pure instructions that have been seen, by their first result.
pub struct Known(IndexVec<Value, Option<(Op, Values)>>);

impl Known {
    pub fn with_room_for(function: &Function) -> Known {
        Known(function.per_value(None))
    }

    pub fn learn(&mut self, inst: &Inst) {
        if let Some(&result) = inst.results.first() {
            self.0.resize(self.0.len().max(result.0 as usize + 1), None);
            self.0[result] = Some((inst.op.clone(), inst.args.clone()));
        }
    }

    fn get(&self, value: Value) -> Option<&(Op, Values)> {
        self.0.get(value)?.as_ref()
    }

    pub fn constant(&self, value: Value) -> Option<&Op> {
        self.get(value).map(|(op, _)| op).filter(|op| matches!(op, Op::Const(_) | Op::Text(_)))
    }

    pub fn long(&self, value: Value) -> Option<i64> {
        if let Op::Const(value) = self.constant(value)? { Some(*value) } else { None }
    }

    fn text(&self, value: Value) -> Option<&[u8]> {
        if let Op::Text(text) = self.constant(value)? { Some(text) } else { None }
    }

    pub fn binary(&self, value: Value) -> Option<(BinaryOp, Value, Value)> {
        if let (Op::Binary(op), args) = self.get(value)? {
            Some((*op, args[0], args[1]))
        } else {
            None
        }
    }

    /// The string that `value` is the comparison of with `""`.
    fn compared_with_empty(&self, value: Value) -> Option<Value> {
        let (Op::Intrinsic(Intrinsic::Compare), args) = self.get(value)? else { return None };
        let empty = args.iter().position(|&arg| self.text(arg) == Some(b""))?;
        Some(args[1 - empty])
    }
}

pub enum Operand {
    Existing(Value),
    /// The instruction to add for it, and its result's type.
    New(Op, Vec<Value>, Type),
}

pub enum Folded {
    Same(Value),
    Into(Op, Vec<Operand>),
}

fn long(value: i64) -> Folded {
    Folded::Into(Op::Const(value), Vec::new())
}

fn text(bytes: &[u8], module: &Module) -> Op {
    Op::Text(Text::from(module.limits.cut(bytes)))
}

pub fn fold(inst: &Inst, known: &Known, module: &Module) -> Option<Folded> {
    let args = inst.args.as_slice();
    let string = |bytes: &[u8]| Folded::Into(text(bytes, module), Vec::new());
    match &inst.op {
        Op::Binary(op) => fold_binary(*op, args[0], args[1], known),
        Op::Concat => fold_concat(args, known, module),
        Op::Table(table) => {
            Some(Folded::Into(constant_op(module[*table].get(known.long(args[0])?)), Vec::new()))
        }
        Op::Format(format) => {
            let argument = |&arg: &Value| {
                known.long(arg).map(Argument::Long).or_else(|| known.text(arg).map(Argument::Bytes))
            };
            let mut rendered = Vec::new();
            format.render(
                args.iter().map(argument).collect::<Option<Vec<_>>>()?.into_iter(),
                &mut rendered,
            );
            Some(string(&rendered))
        }
        Op::Intrinsic(Intrinsic::Length) => Some(long(known.text(args[0])?.len() as i64)),
        Op::Intrinsic(Intrinsic::ByteAt) => Some(long(
            known.text(args[0])?.get(known.long(args[1])? as usize).map_or(0, |&byte| byte.into()),
        )),
        Op::Intrinsic(Intrinsic::Compare) => {
            Some(long(known.text(args[0])?.cmp(known.text(args[1])?) as i64))
        }
        Op::Intrinsic(Intrinsic::Character) => Some(string(&[known.long(args[0])? as u8])),
        Op::Intrinsic(Intrinsic::Substring) => {
            let (whole, start, length) =
                (known.text(args[0])?, known.long(args[1])?, known.long(args[2])?);
            let rest = whole.get(start as usize..).unwrap_or_default();
            Some(string(&rest[..rest.len().min(length.max(0) as usize)]))
        }
        Op::Intrinsic(Intrinsic::Digits) => {
            let (value, radix, upper) =
                (known.long(args[0])?, known.long(args[1])?, known.long(args[2])?);
            Some(string(digits(value as u64, radix as u64, upper != 0, &mut [0; 22])))
        }
        _ => None,
    }
}

fn fold_binary(op: BinaryOp, left: Value, right: Value, known: &Known) -> Option<Folded> {
    use BinaryOp::{
        Add, And, Div, Eq, Ge, Gt, Le, Lt, Mul, Ne, Or, Shl, Shr, Sub, UnsignedShr, Xor,
    };
    let with = |op, left, right| {
        Some(Folded::Into(
            Op::Binary(op),
            vec![left, Operand::New(Op::Const(right), Vec::new(), Type::Long)],
        ))
    };
    let constant = match (known.long(left), known.long(right)) {
        (Some(left), Some(right)) => return Some(long(op.apply(left, right))),
        (Some(constant), None) => {
            let mirrored = match op {
                Add | Mul | And | Or | Xor | Eq | Ne => op,
                Lt => Gt,
                Gt => Lt,
                Le => Ge,
                Ge => Le,
                _ => return None,
            };
            return with(mirrored, Operand::Existing(right), constant);
        }
        (None, constant) => constant?,
    };
    match (op, constant, known.binary(left)) {
        (Add | Or | Xor | Shl | Shr | UnsignedShr, 0, _) | (Mul | Div, 1, _) | (And, -1, _) => {
            Some(Folded::Same(left))
        }
        (Mul | And, 0, _) => Some(long(0)),
        (Sub, ..) => with(Add, Operand::Existing(left), constant.wrapping_neg()),
        (Add | And, _, Some((inner, base, first))) if inner == op => {
            with(op, Operand::Existing(base), op.apply(known.long(first)?, constant))
        }
        (Ne, 0, Some((inner, ..))) if inner.is_comparison() => Some(Folded::Same(left)),
        (Eq | Ne, 0, None) => {
            let length = Operand::New(
                Op::Intrinsic(Intrinsic::Length),
                vec![known.compared_with_empty(left)?],
                Type::Long,
            );
            with(op, length, 0)
        }
        _ => None,
    }
}

fn fold_concat(args: &[Value], known: &Known, module: &Module) -> Option<Folded> {
    let mut operands: Vec<Operand> = Vec::new();
    for run in args.chunk_by(|&a, &b| known.text(a).is_some() && known.text(b).is_some()) {
        let joined: Vec<u8> =
            run.iter().filter_map(|&arg| known.text(arg)).flatten().copied().collect();
        match run {
            _ if joined.is_empty() && known.text(run[0]).is_some() => {}
            [single] => operands.push(Operand::Existing(*single)),
            _ => operands.push(Operand::New(text(&joined, module), Vec::new(), STRING)),
        }
    }
    match operands.as_slice() {
        [] => Some(Folded::Into(Op::Text(Text::default()), Vec::new())),
        [Operand::Existing(single)] => Some(Folded::Same(*single)),
        _ => (operands.len() < args.len()).then_some(Folded::Into(Op::Concat, operands)),
    }
}

/// Writes the constant arguments of each format into the format itself. This comes last, as it
/// makes handlers differ that otherwise differ only in their constants.
pub fn absorb_constants(function: &mut Function, module: &rtap_ir::Module) {
    let prints_keep_values = module.audience.wants_json || module.audience.scrapes;
    let constants: IndexVec<Value, Option<Constant>> =
        definitions(function).into_iter().map(|inst| constant_of(&inst?.op)).collect();
    for inst in function.insts_mut() {
        let ((Op::Format(format), _) | (Op::Print(format), false)) =
            (&mut inst.op, prints_keep_values)
        else {
            continue;
        };
        let (mut absorbed, mut kept) = (Format::default(), Values::new());
        let mut args = inst.args.iter().copied();
        for piece in &format.pieces {
            let conversion = match piece {
                Piece::Literal(literal) => {
                    absorbed.push_literal(literal);
                    continue;
                }
                Piece::Conversion(conversion) => conversion,
            };
            let own: Vec<Value> = args.by_ref().take(conversion.arity()).collect();
            let argument = |arg: &Value| match constants[*arg].as_ref()? {
                Constant::Long(value) => Some(Argument::Long(*value)),
                Constant::String(text) => Some(Argument::Bytes(text)),
            };
            if let Some(values) = own.iter().map(argument).collect::<Option<Vec<_>>>() {
                let mut rendered = Vec::new();
                conversion.render(&mut values.into_iter(), &mut rendered);
                absorbed.push_literal(&rendered);
            } else {
                absorbed.pieces.push(piece.clone());
                kept.extend(own);
            }
        }
        (*format, inst.args) = (Arc::new(absorbed), kept);
    }
}

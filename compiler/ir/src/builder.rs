//! Appends instructions to a function.

use crate::{
    BinaryOp, BlockId, Constant, Edge, Function, Idx, IndexVec, Inst, Intrinsic, Op, Sort, Span,
    Terminator, Text, Type, Value, Values,
};

/// A string whose bound has not been inferred yet.
pub const STRING: Type = Type::String(u32::MAX);

pub struct Builder<'f> {
    pub function: &'f mut Function,
    pub block: BlockId,
    pub span: Span,
}

impl<'f> Builder<'f> {
    pub fn at(function: &'f mut Function, block: BlockId, span: Span) -> Builder<'f> {
        Builder { function, block, span }
    }

    pub fn emit(&mut self, op: Op, args: &[Value], results: &[Type]) -> Values {
        self.function.append(self.block, op, args, results, self.span)
    }

    pub fn value(&mut self, op: Op, args: &[Value], ty: Type) -> Value {
        self.emit(op, args, &[ty])[0]
    }

    /// Adds an instruction whose results exist already.
    pub fn define(&mut self, op: Op, args: &[Value], results: &[Value]) {
        let inst = Inst { op, args: args.into(), results: results.into(), span: self.span };
        self.function[self.block].insts.push(inst);
    }

    pub fn long(&mut self, value: i64) -> Value {
        self.value(Op::Const(value), &[], Type::Long)
    }

    pub fn text(&mut self, text: impl AsRef<[u8]>) -> Value {
        self.value(Op::Text(Text::from(text.as_ref())), &[], STRING)
    }

    pub fn binary(&mut self, op: BinaryOp, left: Value, right: Value) -> Value {
        self.value(Op::Binary(op), &[left, right], Type::Long)
    }

    pub fn immediate(&mut self, op: BinaryOp, left: Value, right: i64) -> Value {
        let right = self.long(right);
        self.binary(op, left, right)
    }

    /// `then` if `condition` is 1, and `otherwise` if it is 0, without a branch.
    pub fn select(&mut self, condition: Value, then: Value, otherwise: Value) -> Value {
        let difference = self.binary(BinaryOp::Sub, then, otherwise);
        let step = self.binary(BinaryOp::Mul, difference, condition);
        self.binary(BinaryOp::Add, otherwise, step)
    }

    /// Starts a loop of one block, whose variables have these first values. Gives the variables.
    pub fn enter_loop<const N: usize>(&mut self, first: [Value; N]) -> [Value; N] {
        let head = self.function.add_block();
        self.end(Terminator::Jump(Edge { to: head, args: first.to_vec() }));
        self.block = head;
        first.map(|value| self.function.add_param(head, self.function.type_of(value)))
    }

    /// Ends that loop, which goes round with the `next` values while `again` holds.
    pub fn leave_loop(&mut self, again: Value, next: &[Value]) {
        let (then, after) =
            (Edge { to: self.block, args: next.to_vec() }, self.function.add_block());
        self.end(Terminator::Branch { condition: again, then, otherwise: Edge::bare(after) });
        self.block = after;
    }

    /// Gives the intrinsic's result, if it has one, and then `ok`, if it can fail.
    pub fn intrinsic(&mut self, intrinsic: Intrinsic, args: &[Value]) -> Values {
        let signature = intrinsic.signature();
        let results: Vec<Type> = type_of(signature.result)
            .into_iter()
            .chain(signature.failure.map(|_| Type::Long))
            .collect();
        self.emit(Op::Intrinsic(intrinsic), args, &results)
    }

    /// The result of an intrinsic that cannot fail.
    pub fn ask(&mut self, intrinsic: Intrinsic, args: &[Value]) -> Value {
        self.intrinsic(intrinsic, args)[0]
    }

    /// An intrinsic whose only argument is a constant.
    pub fn fixed(&mut self, intrinsic: Intrinsic, argument: i64) -> Values {
        let argument = self.long(argument);
        self.intrinsic(intrinsic, &[argument])
    }

    /// Counts a loss against a probe or an array.
    pub fn lose(&mut self, loss: crate::abi::Loss, subject: crate::SubjectId) {
        let args = [self.long(loss as i64), self.long(subject.0.into())];
        self.intrinsic(Intrinsic::Lose, &args);
    }

    pub fn end(&mut self, terminator: Terminator) {
        self.function[self.block].terminator = terminator;
    }

    pub fn jump(&mut self, to: BlockId) {
        self.end(Terminator::Jump(Edge::bare(to)));
    }

    pub fn branch(&mut self, condition: Value, then: BlockId, otherwise: BlockId) {
        self.end(Terminator::Branch {
            condition,
            then: Edge::bare(then),
            otherwise: Edge::bare(otherwise),
        });
    }

    /// Carries on in a new block if `condition` holds, and gives the block where it does not.
    pub fn require(&mut self, condition: Value) -> BlockId {
        let (then, otherwise) = (self.function.add_block(), self.function.add_block());
        self.branch(condition, then, otherwise);
        self.block = then;
        otherwise
    }
}

pub fn type_of(sort: Sort) -> Option<Type> {
    match sort {
        Sort::Long | Sort::Fixed => Some(Type::Long),
        Sort::String | Sort::Short(_) | Sort::Bytes => Some(STRING),
        Sort::Nothing => None,
    }
}

pub fn constant_op(constant: Constant) -> Op {
    match constant {
        Constant::Long(value) => Op::Const(value),
        Constant::String(text) => Op::Text(text),
    }
}

/// The constant that `op` is, if it is one.
pub fn constant_of(op: &Op) -> Option<Constant> {
    match op {
        Op::Const(value) => Some(Constant::Long(*value)),
        Op::Text(text) => Some(Constant::String(text.clone())),
        _ => None,
    }
}

/// What a variable of this type holds before it is assigned.
pub fn zero(ty: Type) -> Constant {
    if ty == Type::Long { Constant::Long(0) } else { Constant::String(Text::default()) }
}

/// The instruction that defines each value; `None` for parameters.
pub type Definitions<'f> = IndexVec<Value, Option<&'f Inst>>;

pub fn definitions(function: &Function) -> Definitions<'_> {
    let mut definitions = function.per_value(None);
    for inst in function.insts() {
        inst.results.iter().for_each(|result| definitions[*result] = Some(inst));
    }
    definitions
}

/// Offers each instruction to `replace`, which builds what takes its place or gives it back.
/// A replacement may add blocks; the rest of the block then follows where the builder stands.
pub fn rewrite(
    function: &mut Function,
    mut replace: impl FnMut(&mut Builder<'_>, Inst) -> Option<Inst>,
) {
    for id in function.block_ids() {
        let insts = std::mem::take(&mut function[id].insts);
        let terminator = std::mem::replace(&mut function[id].terminator, Terminator::Return(None));
        function[id].insts.reserve(insts.len());
        let mut builder = Builder::at(function, id, Span::default());
        for inst in insts {
            builder.span = inst.span;
            if let Some(kept) = replace(&mut builder, inst) {
                builder.function[builder.block].insts.push(kept);
            }
        }
        builder.end(terminator);
    }
}

/// The index of `item` in `items`, which gets it if it is new.
pub fn intern<I: Idx, T: PartialEq>(items: &mut IndexVec<I, T>, item: T) -> I {
    items.position(|known| *known == item).unwrap_or_else(|| items.push(item))
}

/// The function that must be [`Module::TEXT_RECIPE`](crate::Module::TEXT_RECIPE).
pub fn text_recipe() -> Function {
    let mut function = Function::new("text", Span::default());
    let text = function.add_param(BlockId(0), STRING);
    (function.result, function.blocks[0].terminator) =
        (Some(STRING), Terminator::Return(Some(text)));
    function
}

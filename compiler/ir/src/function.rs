//! Functions in SSA form: blocks with parameters, instructions and terminators.
//!
//! Failure is ordinary control flow. An operation that can fail yields an `ok` flag, which a branch
//! tests; the failing side builds a message and jumps to a `catch` block or ends in
//! [`Terminator::Raise`].

use crate::{IndexVec, Op, Span, index_vec};

crate::id! {
    /// A function of a [`Module`](crate::Module).
    pub struct FunctionId;
}

crate::id! {
    /// A block of a function. Block 0 is the entry, and nothing jumps to it.
    pub struct BlockId;
}

crate::id! {
    /// An immutable value, defined once: by an instruction or as a block's parameter.
    pub struct Value;
}

pub type BlockIds = smallvec::SmallVec<[BlockId; 4]>;

/// A few values. Most lists are so short that they need no memory of their own.
pub type Values = smallvec::SmallVec<[Value; 4]>;

/// The type of a value. The number is its bound: the most bytes that it can hold.
///
/// Bounds are exact only in kernel functions and in the globals that those use. The interpreter
/// ignores them, and holds the three kinds of buffer alike.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Type {
    /// A signed 64-bit integer.
    Long,
    /// Text without NUL bytes. An operation cuts a longer result to the bound.
    String(u32),
    /// Raw bytes with a length, such as a captured stack, on their way to userspace.
    Bytes(u32),
    /// A string that only userspace will spell out: a recipe and its arguments, encoded as
    /// [`abi::TermLayout`](crate::abi::TermLayout) says. The empty term stands for `""`.
    Term(u32),
    /// The state of a `foreach`. It is never a block's parameter.
    Cursor,
}

impl Type {
    /// The most bytes that a buffer of this type holds; `None` if it is not a buffer.
    pub fn bound(self) -> Option<u32> {
        match self {
            Type::String(bound) | Type::Bytes(bound) | Type::Term(bound) => Some(bound),
            Type::Long | Type::Cursor => None,
        }
    }
}

/// One operation, applied to values.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Inst {
    pub op: Op,
    pub args: Values,
    pub results: Values,
    pub span: Span,
}

/// A jump, with a value for each parameter of the block. A buffer may have a smaller bound than
/// the parameter, never a larger one.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Edge {
    pub to: BlockId,
    pub args: Vec<Value>,
}

impl Edge {
    pub fn bare(to: BlockId) -> Edge {
        Edge { to, args: Vec::new() }
    }
}

/// How a block ends. Kernel functions use only `Jump`, `Branch` and `Return(None)`.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Terminator {
    Jump(Edge),
    /// Takes `then` if `condition` is not zero.
    Branch {
        condition: Value,
        then: Edge,
        otherwise: Edge,
    },
    Return(Option<Value>),
    /// Leaves the function with an error. An error that leaves a library function takes the span
    /// of the call, so that it is reported in the user's script.
    Raise {
        message: Value,
        span: Span,
    },
    /// A call inside `try`. The only parameter of `ok` is the result, if the callee has one, and
    /// that of `error` is the message. Each of the two blocks has no other predecessor.
    Invoke {
        callee: FunctionId,
        args: Vec<Value>,
        ok: BlockId,
        error: BlockId,
        span: Span,
    },
}

impl Terminator {
    pub fn successors(&self) -> impl Iterator<Item = BlockId> + use<> {
        let pair = match self {
            Terminator::Jump(edge) => [Some(edge.to), None],
            Terminator::Branch { then, otherwise, .. } => [Some(then.to), Some(otherwise.to)],
            Terminator::Invoke { ok, error, .. } => [Some(*ok), Some(*error)],
            Terminator::Return(_) | Terminator::Raise { .. } => [None, None],
        };
        pair.into_iter().flatten()
    }

    /// The edges that pass values. Those of an `Invoke` are not among them.
    pub fn edges(&self) -> impl Iterator<Item = &Edge> {
        let pair = match self {
            Terminator::Jump(edge) => [Some(edge), None],
            Terminator::Branch { then, otherwise, .. } => [Some(then), Some(otherwise)],
            _ => [None, None],
        };
        pair.into_iter().flatten()
    }

    pub fn edges_mut(&mut self) -> impl Iterator<Item = &mut Edge> {
        let pair = match self {
            Terminator::Jump(edge) => [Some(edge), None],
            Terminator::Branch { then, otherwise, .. } => [Some(then), Some(otherwise)],
            _ => [None, None],
        };
        pair.into_iter().flatten()
    }

    /// The values that the terminator itself uses, apart from those on its edges.
    pub fn operands(&self) -> &[Value] {
        match self {
            Terminator::Jump(_) => &[],
            Terminator::Branch { condition: value, .. }
            | Terminator::Raise { message: value, .. } => std::slice::from_ref(value),
            Terminator::Return(value) => value.as_slice(),
            Terminator::Invoke { args, .. } => args,
        }
    }

    /// Every value used, with those on the edges.
    pub fn uses(&self) -> impl Iterator<Item = Value> {
        self.operands().iter().chain(self.edges().flat_map(|edge| &edge.args)).copied()
    }

    pub fn rewrite_uses(&mut self, mut rewrite: impl FnMut(Value) -> Value) {
        let operands = match self {
            Terminator::Jump(_) => &mut [],
            Terminator::Branch { condition: value, .. }
            | Terminator::Raise { message: value, .. } => std::slice::from_mut(value),
            Terminator::Return(value) => value.as_mut_slice(),
            Terminator::Invoke { args, .. } => args.as_mut_slice(),
        };
        operands.iter_mut().for_each(|value| *value = rewrite(*value));
        for edge in self.edges_mut() {
            edge.args.iter_mut().for_each(|value| *value = rewrite(*value));
        }
    }

    pub fn rewrite_successors(&mut self, mut rewrite: impl FnMut(BlockId) -> BlockId) {
        if let Terminator::Invoke { ok, error, .. } = self {
            (*ok, *error) = (rewrite(*ok), rewrite(*error));
        }
        self.edges_mut().for_each(|edge| edge.to = rewrite(edge.to));
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Block {
    pub params: Vec<Value>,
    pub insts: Vec<Inst>,
    pub terminator: Terminator,
}

impl Default for Block {
    /// An empty block that returns.
    fn default() -> Block {
        Block { params: Vec::new(), insts: Vec::new(), terminator: Terminator::Return(None) }
    }
}

/// A handler, a script's function, or a recipe: the rest of a kernel handler's work on its output,
/// left for userspace to do.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Function {
    pub name: String,
    /// Whether it comes from a tapset, not from the user's script.
    pub library: bool,
    pub span: Span,
    pub result: Option<Type>,
    /// The function's parameters are those of block 0. In a finished function every block is
    /// reachable, and they stand in reverse postorder: an edge goes backwards only to close a loop.
    pub blocks: IndexVec<BlockId, Block>,
    /// The type of each value.
    pub types: IndexVec<Value, Type>,
}

impl Function {
    /// A function that returns at once.
    pub fn new(name: impl Into<String>, span: Span) -> Function {
        let mut function = Function {
            name: name.into(),
            library: false,
            span,
            result: None,
            blocks: IndexVec::new(),
            types: IndexVec::new(),
        };
        function.add_block();
        function
    }

    pub fn add_value(&mut self, ty: Type) -> Value {
        self.types.push(ty)
    }

    /// Adds an empty block that returns.
    pub fn add_block(&mut self) -> BlockId {
        self.blocks.push(Block::default())
    }

    pub fn add_param(&mut self, block: BlockId, ty: Type) -> Value {
        let value = self.add_value(ty);
        self[block].params.push(value);
        value
    }

    /// Appends an instruction to `block`, and gives its results.
    pub fn append(
        &mut self,
        block: BlockId,
        op: Op,
        args: &[Value],
        results: &[Type],
        span: Span,
    ) -> Values {
        let results: Values = results.iter().map(|&ty| self.add_value(ty)).collect();
        self[block].insts.push(Inst { op, args: args.into(), results: results.clone(), span });
        results
    }

    pub fn type_of(&self, value: Value) -> Type {
        self.types[value]
    }

    pub fn params(&self) -> &[Value] {
        &self.blocks[0].params
    }

    pub fn block_ids(&self) -> impl DoubleEndedIterator<Item = BlockId> + use<> {
        (0..self.blocks.len() as u32).map(BlockId)
    }

    /// A table with `initial` for each block.
    pub fn per_block<T: Clone>(&self, initial: T) -> IndexVec<BlockId, T> {
        index_vec![initial; self.blocks.len()]
    }

    /// A table with `initial` for each value.
    pub fn per_value<T: Clone>(&self, initial: T) -> IndexVec<Value, T> {
        index_vec![initial; self.types.len()]
    }

    pub fn insts_mut(&mut self) -> impl Iterator<Item = &mut Inst> {
        self.blocks.iter_mut().flat_map(|block| &mut block.insts)
    }

    pub fn insts(&self) -> impl Iterator<Item = &Inst> {
        self.blocks.iter().flat_map(|block| &block.insts)
    }

    /// The functions that it calls, in order, with repeats.
    pub fn callees(&self) -> impl Iterator<Item = FunctionId> {
        self.blocks.iter().flat_map(|block| {
            let calls = block.insts.iter().filter_map(|inst| match inst.op {
                Op::Call(callee) => Some(callee),
                _ => None,
            });
            calls.chain(match block.terminator {
                Terminator::Invoke { callee, .. } => Some(callee),
                _ => None,
            })
        })
    }

    /// The predecessors of each block, once for each edge.
    pub fn predecessors(&self) -> IndexVec<BlockId, BlockIds> {
        let mut predecessors = self.per_block(BlockIds::new());
        for id in self.block_ids() {
            for successor in self[id].terminator.successors() {
                predecessors[successor].push(id);
            }
        }
        predecessors
    }

    /// The reachable blocks in reverse postorder: the `then` side first, so that the usual path
    /// falls through and errors come last.
    pub fn reverse_postorder(&self) -> Vec<BlockId> {
        let (mut order, mut seen) = (Vec::with_capacity(self.blocks.len()), self.per_block(false));
        let mut stack = vec![(BlockId(0), false)];
        while let Some((id, finished)) = stack.pop() {
            if finished {
                order.push(id);
            } else if !std::mem::replace(&mut seen[id], true) {
                stack.push((id, true));
                stack.extend(self[id].terminator.successors().map(|successor| (successor, false)));
            }
        }
        order.reverse();
        order
    }

    /// Drops the unreachable blocks, and puts the others in reverse postorder.
    pub fn order_blocks(&mut self) {
        let order = self.reverse_postorder();
        if order.iter().copied().eq(self.block_ids()) {
            return;
        }
        let (mut renamed, mut blocks) =
            (self.per_block(BlockId(0)), IndexVec::with_capacity(order.len()));
        for id in order {
            renamed[id] = blocks.push(std::mem::take(&mut self[id]));
        }
        self.blocks = blocks;
        for block in &mut self.blocks {
            block.terminator.rewrite_successors(|old| renamed[old]);
        }
    }

    pub fn rewrite_uses(&mut self, rewrite: impl Fn(Value) -> Value) {
        for block in &mut self.blocks {
            for arg in block.insts.iter_mut().flat_map(|inst| &mut inst.args) {
                *arg = rewrite(*arg);
            }
            block.terminator.rewrite_uses(&rewrite);
        }
    }

    /// For each block, the header of the outermost loop that it is in. The blocks must be in order.
    pub fn nests(&self) -> IndexVec<BlockId, Option<BlockId>> {
        let (predecessors, mut nests) = (self.predecessors(), self.per_block(None));
        for header in self.block_ids() {
            let mut pending: Vec<BlockId> =
                predecessors[header].iter().copied().filter(|&from| from >= header).collect();
            if pending.is_empty() || nests[header].is_some() {
                continue;
            }
            nests[header] = Some(header);
            while let Some(block) = pending.pop() {
                if nests[block].replace(header).is_none() {
                    pending.extend(&predecessors[block]);
                }
            }
        }
        nests
    }

    /// Moves the instructions from `position` on, and the terminator, to a new block.
    pub fn split_block(&mut self, id: BlockId, position: usize) -> BlockId {
        let insts = self[id].insts.split_off(position);
        let terminator = std::mem::replace(&mut self[id].terminator, Terminator::Return(None));
        self.blocks.push(Block { params: Vec::new(), insts, terminator })
    }

    /// How many times each value is used.
    pub fn use_counts(&self) -> IndexVec<Value, u32> {
        let mut counts = self.per_value(0);
        for block in &self.blocks {
            let args = block.insts.iter().flat_map(|inst| inst.args.iter().copied());
            args.chain(block.terminator.uses()).for_each(|value| counts[value] += 1);
        }
        counts
    }
}

impl std::ops::Index<BlockId> for Function {
    type Output = Block;
    fn index(&self, id: BlockId) -> &Block {
        &self.blocks[id]
    }
}

impl std::ops::IndexMut<BlockId> for Function {
    fn index_mut(&mut self, id: BlockId) -> &mut Block {
        &mut self.blocks[id]
    }
}

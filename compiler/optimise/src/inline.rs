//! Inlines calls, callees first: in the kernel all but those that userspace can do later, and in
//! userspace the tiny ones and those whose meaning depends on the probe.

use std::rc::Rc;

use rtap_diagnostic::Diagnostic;
use rtap_ir::abi::ProbeKind;
use rtap_ir::builder::{Builder, STRING};
use rtap_ir::{
    BlockId, Edge, Function, FunctionId, Inst, Intrinsic, Module, Op, Span, Terminator, Text, Type,
    Value, Values,
};
use rustc_hash::FxHashMap;

use crate::effects::Summaries;
use crate::{Side, simplify, size};

/// The most that one handler may grow to by inlining, in instructions.
const MAX_GROWTH: usize = 100_000;
/// Of a recursive function that has not become a loop, the kernel gets a copy for each level: this
/// many, unless `MAXNESTING` says otherwise.
const KERNEL_NESTING: u32 = 10;
const MAX_KERNEL_NESTING: u32 = 200;
/// A function of one block and at most this size is always inlined.
const TINY: usize = 12;

pub struct Inliner<'m> {
    module: &'m Module,
    summaries: &'m Summaries,
    /// How many calls of recursive functions are being inlined.
    recursion: u32,
    /// In userspace too, it inlines every call that is not recursive.
    thorough: bool,
    flattened: FxHashMap<(FunctionId, ProbeKind, u32), Rc<Function>>,
}

pub fn side_of(kind: ProbeKind) -> Side {
    if kind == ProbeKind::Userspace { Side::User } else { Side::Kernel }
}

/// Replaces the questions whose answers follow from the kind of probe.
pub fn answer_for_kind(function: &mut Function, kind: ProbeKind) {
    use Intrinsic::{KernelStack, UserAddresses, UserStack};
    for inst in function.insts_mut() {
        match inst.op {
            Op::Intrinsic(Intrinsic::ProbeKind) => inst.op = Op::Const(kind as i64),
            Op::Intrinsic(Intrinsic::Spend) if kind == ProbeKind::Userspace => {
                inst.op = Op::Const(1)
            }
            // A block has interrupted nothing, so its stacks are empty.
            Op::Intrinsic(KernelStack | UserStack | UserAddresses)
                if kind == ProbeKind::Userspace =>
            {
                (inst.op, inst.args) = (Op::Text(Text::default()), Values::new())
            }
            _ => {}
        }
    }
}

impl<'m> Inliner<'m> {
    pub fn new(module: &'m Module, summaries: &'m Summaries) -> Inliner<'m> {
        Inliner {
            module,
            summaries,
            recursion: 0,
            thorough: false,
            flattened: FxHashMap::default(),
        }
    }

    pub fn thorough(module: &'m Module, summaries: &'m Summaries) -> Inliner<'m> {
        Inliner { thorough: true, ..Inliner::new(module, summaries) }
    }

    /// Specialises a function for a kind of probe.
    pub fn flatten(&mut self, function: &mut Function, kind: ProbeKind) -> Result<(), Diagnostic> {
        answer_for_kind(function, kind);
        // Calls in branches that do not apply to this probe are not to be inlined.
        simplify(function, self.module, Side::User);
        // In userspace, any call can be one too deep.
        if kind != ProbeKind::Userspace {
            self.untry_safe_calls(function);
        }
        self.inline_calls(function, kind, &|_| false)
    }

    /// `forced` names more calls to inline than usual, by their results.
    pub fn inline_calls(
        &mut self,
        function: &mut Function,
        kind: ProbeKind,
        forced: &dyn Fn(Value) -> bool,
    ) -> Result<(), Diagnostic> {
        let side = side_of(kind);
        let (own_size, own_values) = (size(function), function.types.len() as u32);
        let forced = |value: &Value| value.0 < own_values && forced(*value);
        let mut growth = 0;
        // A stack of blocks to search, from the end, so that a block is split in linear time.
        let mut work: Vec<BlockId> = function.block_ids().collect();
        while let Some(id) = work.pop() {
            let wanted = |inst: &Inst| match inst.op {
                Op::Call(callee) => {
                    self.wants(callee, side) || inst.results.first().is_some_and(forced)
                }
                _ => false,
            };
            let (callee, call) = match function[id].terminator.clone() {
                Terminator::Invoke { callee, args, ok, error, span }
                    if side == Side::Kernel || self.wants(callee, side) =>
                {
                    (callee, Call { args, ok, error: Some(error), span })
                }
                _ => match function[id].insts.iter().rposition(wanted) {
                    Some(position) => split_at_call(function, id, position),
                    None => continue,
                },
            };
            let callee = self.callee(callee, call.span, kind, function.library)?;
            growth += size(&callee);
            if growth > MAX_GROWTH + 10 * own_size {
                return Err(Diagnostic::error(format!("inlining makes this larger than the limit of {MAX_GROWTH} instructions"))
                    .at(call.span)
                    .note("a kernel handler holds a copy of a function for each call, and for each level of a recursion inside `foreach`; use a loop, or fewer calls"));
            }
            let added = splice(function, id, &callee, &call);
            if let Some(error) = call.error {
                let raises = |callee| side == Side::User || self.summaries[callee].raises;
                work.extend(catch_calls(function, added, error, raises));
            }
            work.push(id);
        }
        simplify(function, self.module, side);
        Ok(())
    }

    fn wants(&self, id: FunctionId, side: Side) -> bool {
        let (callee, recursive) = (&self.module[id], self.summaries.is_recursive(id));
        let tiny = callee.blocks.len() == 1 && size(callee) <= TINY && !recursive;
        // Only strings are deferred, so a number that only userspace knows has to stay in its function.
        let is_remote_number = |inst: &Inst| {
            self.summaries.of_op(&inst.op).user_only
                && inst.results.iter().any(|&result| callee.type_of(result) == Type::Long)
        };
        match side {
            Side::Kernel => {
                (tiny && !callee.insts().any(is_remote_number))
                    || !self.summaries.is_deferrable(id, self.module)
            }
            Side::User if self.thorough => !recursive,
            Side::User => {
                (tiny && callee.callees().next().is_none())
                    || (self.summaries[id].contextual && !recursive)
            }
        }
    }

    fn callee(
        &mut self,
        id: FunctionId,
        call: Span,
        kind: ProbeKind,
        in_library: bool,
    ) -> Result<Rc<Function>, Diagnostic> {
        let key = (id, kind, self.recursion);
        if let Some(known) = self.flattened.get(&key) {
            return Ok(Rc::clone(known));
        }
        let mut callee = self.module[id].clone();
        let deeper = u32::from(self.summaries.is_recursive(id));
        let chosen = self.module.limits.max_nesting;
        let deepest = chosen.map_or(KERNEL_NESTING, |chosen| chosen.min(MAX_KERNEL_NESTING));
        if self.recursion + deeper > deepest {
            refuse_to_recurse(&mut callee, deepest);
        }
        self.recursion += deeper;
        let outcome = self.flatten(&mut callee, kind);
        self.recursion -= deeper;
        outcome.map_err(|error| {
            if callee.library && !in_library { error.secondary(call, "needed here") } else { error }
        })?;
        Ok(Rc::clone(self.flattened.entry(key).or_insert(Rc::new(callee))))
    }

    /// Makes a plain call of each one in a `try` that cannot fail.
    fn untry_safe_calls(&self, function: &mut Function) {
        for id in function.block_ids() {
            if let Terminator::Invoke { callee, args, ok, span, .. } =
                function[id].terminator.clone()
                && !self.summaries[callee].raises
            {
                let results = std::mem::take(&mut function[ok].params);
                let mut builder = Builder::at(function, id, span);
                builder.define(Op::Call(callee), &args, &results);
                builder.jump(ok);
            }
        }
    }
}

/// Sends the errors of the `wanted` calls in `blocks` to `handler`. Gives the blocks that now end in one.
fn catch_calls(
    function: &mut Function,
    blocks: Vec<BlockId>,
    handler: BlockId,
    wanted: impl Fn(FunctionId) -> bool,
) -> Vec<BlockId> {
    let onward = |message, _| Terminator::Jump(Edge { to: handler, args: vec![message] });
    end_blocks_at_calls(function, blocks, wanted, onward)
}

/// Has each `wanted` call end its block, and pass its errors on.
pub fn invoke_calls(function: &mut Function, wanted: impl Fn(FunctionId) -> bool) {
    let onward = |message, span| Terminator::Raise { message, span };
    end_blocks_at_calls(function, function.block_ids().collect(), wanted, onward);
    function.order_blocks();
}

fn end_blocks_at_calls(
    function: &mut Function,
    blocks: Vec<BlockId>,
    wanted: impl Fn(FunctionId) -> bool,
    on_error: impl Fn(Value, Span) -> Terminator,
) -> Vec<BlockId> {
    let is_wanted = |inst: &Inst| matches!(inst.op, Op::Call(callee) if wanted(callee));
    let mut invoking = Vec::new();
    for mut id in blocks {
        while let Some(position) = function[id].insts.iter().position(is_wanted) {
            let (callee, Call { args, ok, span, .. }) = split_at_call(function, id, position);
            let error = function.add_block();
            let message = function.add_param(error, STRING);
            function[error].terminator = on_error(message, span);
            function[id].terminator = Terminator::Invoke { callee, args, ok, error, span };
            invoking.push(id);
            id = ok;
        }
    }
    invoking
}

pub fn too_deep(name: &str, deepest: u32) -> String {
    format!(
        "MAXNESTING exceeded: `{name}` recursed more than {deepest} deep in a kernel handler (raise it with -D MAXNESTING=N)"
    )
}

/// Makes a function raise the error of too deep a recursion, and nothing else.
fn refuse_to_recurse(function: &mut Function, deepest: u32) {
    let (name, span) = (function.name.clone(), function.span);
    function[BlockId(0)].insts.clear();
    let mut builder = Builder::at(function, BlockId(0), span);
    let message = builder.text(too_deep(&name, deepest));
    builder.end(Terminator::Raise { message, span });
}

/// A call that ends its block.
pub struct Call {
    pub args: Vec<Value>,
    /// Takes the result.
    pub ok: BlockId,
    /// Takes the message of an error, which otherwise leaves the caller too.
    pub error: Option<BlockId>,
    pub span: Span,
}

fn split_at_call(function: &mut Function, id: BlockId, position: usize) -> (FunctionId, Call) {
    let ok = function.split_block(id, position + 1);
    let Some(Inst { op: Op::Call(callee), args, results, span }) = function[id].insts.pop() else {
        unreachable!("the position is that of a call")
    };
    function[ok].params = results.to_vec();
    (callee, Call { args: args.to_vec(), ok, error: None, span })
}

/// Copies `callee` into `function`, and has block `from` end in a jump to it. Gives the new blocks.
pub fn splice(
    function: &mut Function,
    from: BlockId,
    callee: &Function,
    call: &Call,
) -> Vec<BlockId> {
    let (first_block, first_value) = (function.blocks.len() as u32, function.types.len() as u32);
    let renamed = |value: Value| Value(first_value + value.0);
    // The user cannot act on a place in a tapset, so its code is blamed on the call.
    let blamed = |span: Span| if callee.library { call.span } else { span };
    function.types.extend(&callee.types);
    for mut block in callee.blocks.iter().cloned() {
        block.params.iter_mut().for_each(|param| *param = renamed(*param));
        for inst in &mut block.insts {
            inst.args
                .iter_mut()
                .chain(&mut inst.results)
                .for_each(|value| *value = renamed(*value));
            inst.span = blamed(inst.span);
        }
        block.terminator.rewrite_uses(renamed);
        block.terminator.rewrite_successors(|id| BlockId(first_block + id.0));
        match (&mut block.terminator, call.error) {
            (Terminator::Return(result), _) => {
                // A result that the caller does not use has no parameter left.
                let args = result.iter().copied().take(function[call.ok].params.len()).collect();
                block.terminator = Terminator::Jump(Edge { to: call.ok, args });
            }
            (Terminator::Raise { message, .. }, Some(to)) => {
                block.terminator = Terminator::Jump(Edge { to, args: vec![*message] })
            }
            (Terminator::Raise { span, .. } | Terminator::Invoke { span, .. }, _) => {
                *span = blamed(*span)
            }
            _ => {}
        }
        function.blocks.push(block);
    }
    function[from].terminator =
        Terminator::Jump(Edge { to: BlockId(first_block), args: call.args.clone() });
    function.block_ids().skip(first_block as usize).collect()
}

//! Makes a loop of the recursive functions that kernel handlers call, as eBPF has no recursion.
//!
//! Functions that call each other become one, which starts each turn by jumping to where it is to go
//! on. A call saves the values that outlive it in arrays by depth, and takes a turn. So does a return,
//! and a loop with a call in it, which would else be entered from the side.
//!
//! A `foreach` cannot be saved. With a call inside one, the inliner makes a copy for each level.

use rtap_diagnostic::Errors;
use rtap_ir::builder::{Builder, STRING, constant_of, definitions};
use rtap_ir::{
    BinaryOp, BlockId, Draft, Edge, Function, FunctionId, Global, GlobalId, Holds, Home, IndexVec,
    Intrinsic, LocalId, Module, Op, Span, Terminator, Type, Value, Values,
};
use rustc_hash::{FxHashMap, FxHashSet};

use crate::inline::invoke_calls;
use crate::sweep::references;
use crate::{Side, Summaries, promote, simplify};

pub fn loop_recursion(Draft { module, handlers, .. }: &mut Draft) -> Result<(), Errors> {
    let mut forms = Forms { summaries: Summaries::of(module), module, known: FxHashMap::default() };
    for handler in handlers.iter_mut().filter(|handler| handler.in_kernel()) {
        forms.redirect(&mut handler.function);
    }
    Ok(())
}

/// What the kernel calls in place of each function.
struct Forms<'m> {
    module: &'m mut Module,
    summaries: Summaries,
    known: FxHashMap<FunctionId, FunctionId>,
}

impl Forms<'_> {
    fn redirect(&mut self, function: &mut Function) {
        references(function).for_each(|callee| *callee = self.form(*callee));
    }

    fn form(&mut self, id: FunctionId) -> FunctionId {
        if !self.summaries[id].recurses || self.summaries.is_deferrable(id, self.module) {
            return id;
        }
        if let Some(&known) = self.known.get(&id) {
            return known;
        }
        let function = match self.summaries.is_recursive(id) {
            true => Machine::of(id, self.summaries.circle(id), self.module),
            false => Some(self.module[id].clone()),
        };
        let form = function.map_or(id, |mut function| {
            self.redirect(&mut function);
            self.module.functions.push(function)
        });
        *self.known.entry(id).or_insert(form)
    }
}

// The machine's own locals. The values of its members come after them.
const PLACE: LocalId = LocalId(0);
const DEPTH: LocalId = LocalId(1);
const NUMBER: LocalId = LocalId(2);
const TEXT: LocalId = LocalId(3);
/// The last call has ended in the error `MESSAGE`.
const FAILED: LocalId = LocalId(4);
const MESSAGE: LocalId = LocalId(5);
const FIRST_VALUE: u32 = 6;

/// One of the functions that call each other.
struct Member {
    id: FunctionId,
    /// Each call of a member ends its block.
    function: Function,
    live: IndexVec<BlockId, Vec<Value>>,
    first_local: u32,
    /// The machine's block for its entry. The others follow.
    first_block: u32,
}

struct Machine<'m> {
    module: &'m mut Module,
    members: &'m [Member],
    function: Function,
    /// Where a turn starts, and where a call ends.
    turn: BlockId,
    leave: BlockId,
    /// The blocks that a turn can go on at. The first is the end of the outermost call.
    places: Vec<BlockId>,
    /// By depth, the place that a call returns to.
    returns: GlobalId,
    /// Some call of a member is inside a `try`.
    catches: bool,
}

impl Member {
    fn local(&self, value: Value) -> LocalId {
        LocalId(self.first_local + value.0)
    }

    fn block(&self, id: BlockId) -> BlockId {
        BlockId(self.first_block + id.0)
    }

    /// The values that are needed after a call, by the blocks that it goes on at.
    fn outliving(&self, ends: [BlockId; 2]) -> Vec<Value> {
        let mut values = ends.map(|end| &self.live[end][..]).concat();
        values.sort_unstable();
        values.dedup();
        values
    }
}

fn calls_member(terminator: &Terminator, circle: &[FunctionId]) -> bool {
    matches!(terminator, Terminator::Invoke { callee, .. } if circle.contains(callee))
}

impl Machine<'_> {
    fn of(entry: FunctionId, circle: &[FunctionId], module: &mut Module) -> Option<Function> {
        let mut function = Function {
            library: module[entry].library,
            result: module[entry].result,
            ..Function::new(module[entry].name.clone(), module[entry].span)
        };
        let mut blocks = circle.iter().flat_map(|&id| &module[id].blocks);
        let catches = blocks.any(|block| calls_member(&block.terminator, circle));
        let (mut members, mut first_local) = (Vec::new(), FIRST_VALUE);
        for &id in circle {
            let mut own = module[id].clone();
            invoke_calls(&mut own, |callee| catches || circle.contains(&callee));
            let (first_block, values) = (function.blocks.len() as u32, own.types.len() as u32);
            own.blocks.iter().for_each(|_| _ = function.add_block());
            let member =
                Member { id, live: live_values(&own), function: own, first_local, first_block };
            for block in &member.function.blocks {
                if let Terminator::Invoke { ok, error, .. } = block.terminator
                    && calls_member(&block.terminator, circle)
                {
                    let types = member.outliving([ok, error]).into_iter();
                    types
                        .map(|it| member.function.type_of(it))
                        .all(|ty| ty != Type::Cursor)
                        .then_some(())?;
                }
            }
            members.push(member);
            first_local += values;
        }
        let [turn, leave, end] = [(); 3].map(|()| function.add_block());
        let returns = add_stack(module, "returns", Type::Long);
        let (members, places) = (&members[..], vec![end]);
        let mut machine =
            Machine { module, members, function, turn, leave, places, returns, catches };
        members.iter().for_each(|member| machine.translate(member, circle));
        Some(machine.finish(entry))
    }

    fn at(&mut self, block: BlockId, span: Span) -> Builder<'_> {
        Builder::at(&mut self.function, block, span)
    }

    fn member(&self, id: FunctionId) -> &Member {
        self.members.iter().find(|it| it.id == id).expect("it is called within the circle")
    }

    fn place(&mut self, block: BlockId) -> i64 {
        let known = self.places.iter().position(|&place| place == block);
        self.places.extend(known.is_none().then_some(block));
        known.unwrap_or(self.places.len() - 1) as i64
    }

    /// Ends the turn in `from`, and has the next go on at `to`.
    fn take_turn(&mut self, from: BlockId, to: BlockId) {
        let (place, turn, span) = (self.place(to), self.turn, self.function.span);
        let mut builder = self.at(from, span);
        set_number(&mut builder, PLACE, place);
        builder.jump(turn);
    }

    fn translate(&mut self, member: &Member, circle: &[FunctionId]) {
        let (own, definitions) = (&member.function, definitions(&member.function));
        let calling_loops = calling_loops(own, circle);
        let mut cursors = FxHashMap::default();
        for (id, block) in own.blocks.iter_enumerated() {
            // Some operations need to see that an argument is a constant.
            let get = |builder: &mut Builder<'_>, value: Value| {
                let constant = definitions[value].filter(|inst| constant_of(&inst.op).is_some());
                let op = constant.map_or(Op::GetLocal(member.local(value)), |it| it.op.clone());
                builder.value(op, &[], own.type_of(value))
            };
            let mut builder = self.at(member.block(id), own.span);
            for inst in &block.insts {
                let mut arg =
                    |it: &Value| cursors.get(it).copied().unwrap_or_else(|| get(&mut builder, *it));
                let args: Values = inst.args.iter().map(&mut arg).collect();
                let types: Vec<Type> = inst.results.iter().map(|&it| own.type_of(it)).collect();
                builder.span = inst.span;
                for (new, &old) in
                    builder.emit(inst.op.clone(), &args, &types).into_iter().zip(&inst.results)
                {
                    match own.type_of(old) {
                        Type::Cursor => _ = cursors.insert(old, new),
                        _ => set(&mut builder, member.local(old), new),
                    }
                }
            }
            let mut terminator = block.terminator.clone();
            terminator.rewrite_uses(|value| get(&mut builder, value));
            let here = builder.block;
            for edge in terminator.edges_mut() {
                let between = self.pass(member, edge.to, &edge.args);
                if edge.to <= id && calling_loops.contains(&edge.to) {
                    self.take_turn(between, member.block(edge.to));
                }
                *edge = Edge::bare(between);
            }
            self.end(member, here, terminator, circle);
        }
    }

    /// A new block, which gives one of a member its parameters and goes there.
    fn pass(&mut self, member: &Member, to: BlockId, args: &[Value]) -> BlockId {
        let between = self.function.add_block();
        let mut builder = self.at(between, member.function.span);
        for (&param, &arg) in member.function[to].params.iter().zip(args) {
            set(&mut builder, member.local(param), arg);
        }
        builder.jump(member.block(to));
        between
    }

    fn end(&mut self, member: &Member, at: BlockId, terminator: Terminator, circle: &[FunctionId]) {
        let (leave, catches) = (self.leave, self.catches);
        let mut builder = self.at(at, member.function.span);
        match terminator {
            Terminator::Return(result) => {
                if let Some(result) = result {
                    let local = result_local(builder.function.type_of(result));
                    set(&mut builder, local, result);
                }
                set_number(&mut builder, FAILED, 0);
                builder.jump(leave);
            }
            Terminator::Raise { message, .. } if catches => {
                set(&mut builder, MESSAGE, message);
                set_number(&mut builder, FAILED, 1);
                builder.jump(leave);
            }
            Terminator::Invoke { callee, args, ok, error, span } if circle.contains(&callee) => {
                self.call(member, at, (callee, &args, span), [ok, error]);
            }
            Terminator::Invoke { callee, args, ok, error, span } => {
                let [ok, error] = [ok, error].map(|to| {
                    let types =
                        member.function[to].params.iter().map(|&it| member.function.type_of(it));
                    let params: Vec<Value> = types.map(|ty| self.function.add_value(ty)).collect();
                    let between = self.pass(member, to, &params);
                    self.function[between].params = params;
                    between
                });
                self.at(at, span).end(Terminator::Invoke { callee, args, ok, error, span });
            }
            other => builder.end(other),
        }
    }

    fn call(
        &mut self,
        caller: &Member,
        at: BlockId,
        (callee, args, span): (FunctionId, &[Value], Span),
        [ok, error]: [BlockId; 2],
    ) {
        let own = &caller.function;
        let saved: Vec<_> = (caller.outliving([ok, error]).into_iter())
            .map(|it| {
                (
                    caller.local(it),
                    own.type_of(it),
                    add_stack(self.module, "saved", own.type_of(it)),
                )
            })
            .collect();
        let (resume, returns, limits) =
            (self.function.add_block(), self.returns, self.module.limits);
        let (place, callee) = (self.place(resume), self.member(callee));
        let (start, name) = (callee.block(BlockId(0)), callee.function.name.clone());
        let params: Vec<_> = callee.function.params().iter().map(|&it| callee.local(it)).collect();

        let mut builder = self.at(at, span);
        let depth = builder.value(Op::GetLocal(DEPTH), &[], Type::Long);
        let (deeper, deepest) =
            (builder.immediate(BinaryOp::Add, depth, 1), limits.nesting_in_kernel());
        let has_room = builder.immediate(BinaryOp::Lt, deeper, deepest.into());
        let too_deep = (builder.require(has_room), crate::inline::too_deep(&name, deepest));
        let has_time = builder.ask(Intrinsic::Spend, &[]);
        let too_long = (builder.require(has_time), limits.out_of_turns());
        for &(local, ty, stack) in &saved {
            let value = builder.value(Op::GetLocal(local), &[], ty);
            builder.emit(Op::Store(stack), &[depth, value], &[Type::Long]);
        }
        let place = builder.long(place);
        builder.emit(Op::Store(returns), &[deeper, place], &[Type::Long]);
        set(&mut builder, DEPTH, deeper);
        params.into_iter().zip(args).for_each(|(param, &arg)| set(&mut builder, param, arg));
        let last = builder.block;
        self.take_turn(last, start);
        for (block, message) in [too_deep, too_long] {
            let message = self.at(block, span).text(message);
            let failure = self.pass(caller, error, &[message]);
            self.at(block, span).jump(failure);
        }

        let mut builder = self.at(resume, span);
        let depth = builder.value(Op::GetLocal(DEPTH), &[], Type::Long);
        for (local, ty, stack) in saved {
            let value = builder.value(Op::Load(stack), &[depth], ty);
            set(&mut builder, local, value);
        }
        let result = own[ok].params.first().map(|&it| own.type_of(it));
        let result = result.map(|ty| builder.value(Op::GetLocal(result_local(ty)), &[], ty));
        let (failed, message) = self.outcome(resume);
        let (failure, success) =
            (self.pass(caller, error, &[message]), self.pass(caller, ok, result.as_slice()));
        self.at(resume, span).branch(failed, failure, success);
    }

    /// Whether the last call has failed, and with what message.
    fn outcome(&mut self, block: BlockId) -> (Value, Value) {
        let (catches, span) = (self.catches, self.function.span);
        let mut builder = self.at(block, span);
        let failed = if catches { Op::GetLocal(FAILED) } else { Op::Const(0) };
        (builder.value(failed, &[], Type::Long), builder.value(Op::GetLocal(MESSAGE), &[], STRING))
    }

    fn finish(mut self, entry: FunctionId) -> Function {
        let (turn, returns, span) = (self.turn, self.returns, self.function.span);
        let first = self.member(entry);
        let params = first.function.params().iter();
        let params: Vec<_> =
            params.map(|&it| (first.local(it), first.function.type_of(it))).collect();
        let start = first.block(BlockId(0));
        let mut builder = self.at(BlockId(0), span);
        for (local, ty) in params {
            let param = builder.function.add_param(BlockId(0), ty);
            set(&mut builder, local, param);
        }
        let zero = builder.long(0);
        builder.emit(Op::Store(returns), &[zero, zero], &[Type::Long]);
        self.take_turn(BlockId(0), start);

        let mut builder = self.at(self.leave, span);
        let depth = builder.value(Op::GetLocal(DEPTH), &[], Type::Long);
        let (place, shallower) = (
            builder.value(Op::Load(returns), &[depth], Type::Long),
            builder.immediate(BinaryOp::Sub, depth, 1),
        );
        set(&mut builder, PLACE, place);
        set(&mut builder, DEPTH, shallower);
        builder.jump(turn);

        let end = self.places[0];
        let (failed, message) = self.outcome(end);
        let mut builder = Builder::at(&mut self.function, end, span);
        let succeeded = builder.require(failed);
        builder.end(Terminator::Raise { message, span });
        builder.block = succeeded;
        let result = builder.function.result;
        let result = result.map(|ty| builder.value(Op::GetLocal(result_local(ty)), &[], ty));
        builder.end(Terminator::Return(result));

        builder.block = turn;
        let place = builder.value(Op::GetLocal(PLACE), &[], Type::Long);
        for (number, &block) in (0..).zip(&self.places).skip(1) {
            let is_it = builder.immediate(BinaryOp::Eq, place, number);
            let other = builder.require(is_it);
            builder.jump(block);
            builder.block = other;
        }
        builder.jump(end);
        promote(&mut self.function);
        simplify(&mut self.function, self.module, Side::User);
        self.function
    }
}

fn result_local(ty: Type) -> LocalId {
    if ty == Type::Long { NUMBER } else { TEXT }
}

fn set(builder: &mut Builder<'_>, local: LocalId, value: Value) {
    builder.define(Op::SetLocal(local), &[value], &[]);
}

fn set_number(builder: &mut Builder<'_>, local: LocalId, number: i64) {
    let number = builder.long(number);
    set(builder, local, number);
}

fn add_stack(module: &mut Module, name: &str, ty: Type) -> GlobalId {
    module.globals.push(Global {
        keys: vec![Type::Long],
        holds: Holds::Value(ty),
        capacity: module.limits.nesting_in_kernel(),
        relaxed: true,
        home: Home::Stack,
        ..Global::counter(&format!("__{name}{}", module.globals.len()))
    })
}

/// For each block, the values from before it that it or a later one uses, apart from constants.
fn live_values(function: &Function) -> IndexVec<BlockId, Vec<Value>> {
    let (predecessors, mut homes) = (function.predecessors(), function.per_value(None));
    let mut work = Vec::new();
    for (id, block) in function.blocks.iter_enumerated() {
        let made = block.insts.iter().filter(|inst| constant_of(&inst.op).is_none());
        made.flat_map(|inst| &inst.results)
            .chain(&block.params)
            .for_each(|&it| homes[it] = Some(id));
        let args = block.insts.iter().flat_map(|inst| inst.args.iter().copied());
        work.extend(args.chain(block.terminator.uses()).map(|value| (id, value)));
    }
    let (mut live, mut seen) = (function.per_block(Vec::new()), FxHashSet::default());
    while let Some((id, value)) = work.pop() {
        if homes[value].is_some_and(|home| home != id) && seen.insert((id, value)) {
            live[id].push(value);
            work.extend(predecessors[id].iter().map(|&from| (from, value)));
        }
    }
    live
}

/// The headers of the loops that call a member.
fn calling_loops(function: &Function, circle: &[FunctionId]) -> Vec<BlockId> {
    let predecessors = function.predecessors();
    let calls = |&header: &BlockId| {
        let mut work: Vec<_> =
            predecessors[header].iter().copied().filter(|&it| it >= header).collect();
        let mut inside = FxHashSet::default();
        while let Some(id) = work.pop() {
            if inside.insert(id) && id != header {
                work.extend(&predecessors[id]);
            }
        }
        inside.iter().any(|&id| calls_member(&function[id].terminator, circle))
    };
    function.block_ids().filter(calls).collect()
}

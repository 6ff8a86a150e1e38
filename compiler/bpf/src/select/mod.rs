//! Selects the instructions for one unit's IR, as [`Code`].

mod aggregates;
mod arithmetic;
mod concurrent;
mod context;
mod control;
mod elements;
mod globals;
mod heap;
mod keys;
mod locks;
mod memory;
mod order;
mod ordered;
mod output;
mod scans;
mod scratch;
mod search;
mod sorting;
mod storage;
mod strings;
mod tables;
mod task;
mod updates;
mod walks;

use rtap_asm::{Atomic, Excess, Joined, Routine, Routines};
use rtap_diagnostic::Diagnostic;
use rtap_ir::abi::Loss;
use rtap_ir::heap::ShapeId;
use rtap_ir::{
    BlockId, BpfProgram, Function, GlobalId, Home, IndexVec, Inst, KeyMask, MapRole, Module, Op,
    Order, Span, Unit, Value, abi,
};
use rustc_hash::FxHashMap;

use self::control::{Exits, Nest};
use self::elements::Known;
use self::keys::Middle;
use self::output::Batch;
use self::storage::{Arena, Storage};
use crate::code::{Address, Code, Label, Var};
use crate::flow::{Flow, Position};
use crate::maps::Maps;
use crate::plan::{Plan, StackBudget};
use crate::stacks::{Capture, Request};

/// The most scratch that one handler may take. There are several slots of it for each CPU.
const MAX_SCRATCH: u32 = 1 << 20;

/// What is known of a unit before its instructions are selected.
#[derive(Clone, Copy)]
pub struct Input<'a> {
    pub module: &'a Module,
    pub nesting: &'a IndexVec<GlobalId, bool>,
    pub unit: &'a Unit,
    pub flow: &'a Flow,
}

/// A unit's code, before it has registers.
pub struct Selection {
    routines: Routines,
    written: Vec<(Routine, Code)>,
    main: Code,
}

impl Selection {
    pub fn join(mut self) -> Result<Joined, Excess> {
        for (routine, code) in self.written {
            self.routines.complete(routine, code.assemble());
        }
        self.routines.join(self.main.assemble())
    }
}

pub fn select(input: Input, budget: StackBudget, maps: &mut Maps) -> Result<Selection, Diagnostic> {
    let function = &input.unit.function;
    let plan = Plan::of(function, input.flow, input.module, budget);
    // Only selecting shows which blocks use scratch. If any does, it is done again with that known.
    let mut selector = Selector::new(input, &plan, budget, maps, function.per_block(false));
    selector.handler()?;
    if selector.scratch_users.contains(&true) {
        let holders = scratch::holders(function, input.flow, &selector.scratch_users);
        selector = Selector::new(input, &plan, budget, maps, holders);
        selector.handler()?;
        let needed = selector.scratch_arena.size + selector.slack;
        if needed > MAX_SCRATCH {
            let what = "bytes of working memory";
            return Err(too_large(function, what, needed as usize, MAX_SCRATCH as usize));
        }
        selector.maps.scratch(needed);
    }
    Ok(Selection { routines: selector.routines, written: selector.written, main: selector.code })
}

/// Makes a program of what the first budget gave, or of what a smaller one gives if the stack was too deep.
pub fn finish(
    input: Input,
    mut joined: Result<Joined, Excess>,
    maps: &mut Maps,
) -> Result<BpfProgram, Diagnostic> {
    let Unit { function, subject, kind, attach } = input.unit;
    for &budget in &StackBudget::ALL[1..] {
        if let Err(Excess::Stack { .. }) = joined {
            joined = select(input, budget, maps)?.join();
        }
    }
    let Joined { code, mut spans, subprograms } = joined.map_err(|excess| match excess {
        Excess::Stack { needed, limit } => too_large(function, "bytes of stack", needed, limit),
        Excess::Functions { needed, limit } => {
            let what = "functions (some for each loop, and for each type of array)";
            too_large(function, what, needed, limit)
        }
        Excess::Instructions { needed, limit } => {
            too_large(function, "instructions", needed, limit)
        }
    })?;
    spans
        .iter_mut()
        .filter(|span| **span == Span::default())
        .for_each(|span| *span = function.span);
    let (name, attach) = (function.name.clone(), attach.clone());
    Ok(BpfProgram { name, subject: *subject, kind: *kind, attach, code, spans, subprograms })
}

fn too_large(function: &Function, what: &str, needed: usize, limit: usize) -> Diagnostic {
    Diagnostic::error(format!(
        "this handler needs {needed} {what}, and a BPF program can have {limit}"
    ))
    .at(function.span)
    .note("all the handlers of one event, and the functions that they call, make one program")
    .note("record the data here, and move the rest of the work to a timer or to `end`")
}

/// The routines that a program has at most one of.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum RoutineKey {
    Claim,
    Send(MapRole),
    Wait,
    Raise,
    Chunk,
    Allocate,
    Unlink,
    Zero,
    Compare { words: u32 },
    Digits { radix: i64, upper: bool },
    HashKey(Middle),
    CompareKey(Middle),
    Find(ShapeId),
    Obtain(ShapeId),
    Search(ShapeId),
    Snapshot(ShapeId),
    Contains(ShapeId, KeyMask),
    Remove(ShapeId, KeyMask),
    Advance(GlobalId, KeyMask, Option<Order>),
}

/// What belongs to one BPF function: the main one, or a loop's callback.
struct Frame {
    context: Var,
    scratch: Var,
    stack: Arena,
    labels: FxHashMap<BlockId, Label>,
}

impl Frame {
    /// From here on, only its arena gives out the function's stack.
    fn new(code: &mut Code, module: &Module, [context, scratch]: [Var; 2]) -> Frame {
        let mut stack = Arena::default();
        if module.architecture.orders_memory_weakly {
            code.barrier_word();
            stack.take(code.frame_size, 0, Position::MAX, u32::MAX);
        }
        Frame { context, scratch, stack, labels: FxHashMap::default() }
    }
}

struct Selector<'a> {
    module: &'a Module,
    nesting: &'a IndexVec<GlobalId, bool>,
    unit: &'a Unit,
    function: &'a Function,
    flow: &'a Flow,
    plan: &'a Plan,
    budget: StackBudget,
    maps: &'a mut Maps,

    routines: Routines,
    routine_keys: FxHashMap<RoutineKey, Routine>,
    /// Routines that get their registers only if this selection is the one that is kept.
    written: Vec<(Routine, Code)>,
    captures: FxHashMap<Request, Capture>,
    code: Code,
    frame: Frame,
    exits: Exits,
    nests: Vec<Nest>,
    block: BlockId,
    position: Position,

    gate: Var,
    gate_in_scratch: bool,
    /// Points to the word of the lock that is held.
    lock_word: Var,
    holds_lock: bool,
    lock_holders: IndexVec<BlockId, bool>,
    storage: IndexVec<Value, Option<Storage>>,
    known: Known,
    known_at_ends: IndexVec<BlockId, Known>,
    batch: Batch,

    scratch_arena: Arena,
    /// Where in scratch each array of [`Home::Stack`] starts.
    stacks: FxHashMap<GlobalId, u32>,
    slack: u32,
    scratch_users: IndexVec<BlockId, bool>,
    scratch_holders: IndexVec<BlockId, bool>,
}

impl<'a> Selector<'a> {
    fn new(
        Input { module, nesting, unit, flow }: Input<'a>,
        plan: &'a Plan,
        budget: StackBudget,
        maps: &'a mut Maps,
        scratch_holders: IndexVec<BlockId, bool>,
    ) -> Selector<'a> {
        let function = &unit.function;
        let (mut code, [context]) = Code::new();
        let (exits, scratch) = (Exits::new(&mut code), code.var());
        let batch = Batch::of(function, flow);
        let mut scratch_arena = Arena::default();
        scratch_arena.take(scratch::HEADER_SIZE + batch.capacity, 0, Position::MAX, u32::MAX);
        let mut stacks = FxHashMap::default();
        let globals = function.insts().filter_map(|inst| inst.op.global());
        for id in globals.filter(|&id| module[id].home == Home::Stack) {
            let bytes = module[id].capacity * module[id].payload_size();
            let mut take = || scratch_arena.take(bytes, 0, Position::MAX, u32::MAX).unwrap_or(0);
            stacks.entry(id).or_insert_with(&mut take);
        }
        Selector {
            stacks,
            module,
            nesting,
            unit,
            function,
            flow,
            plan,
            budget,
            maps,
            routines: Routines::default(),
            routine_keys: FxHashMap::default(),
            written: Vec::new(),
            captures: FxHashMap::default(),
            frame: Frame::new(&mut code, module, [context, scratch]),
            gate: code.var(),
            lock_word: code.var(),
            holds_lock: false,
            lock_holders: locks::holders(function),
            code,
            exits,
            nests: Vec::new(),
            block: BlockId(0),
            position: 0,
            gate_in_scratch: plan.barriers.contains(&true),
            storage: function.per_value(None),
            known: Known::default(),
            known_at_ends: function.per_block(Known::default()),
            batch,
            scratch_arena,
            slack: 0,
            scratch_users: function.per_block(false),
            scratch_holders,
        }
    }

    fn instruction(&mut self, inst: &Inst) -> Result<(), Diagnostic> {
        match inst.op {
            Op::Const(_) | Op::Text(_) => {}
            Op::Binary(op) => self.binary(op, inst),
            Op::Concat => self.concat(&inst.args, inst.results[0]),
            Op::Table(table) => self.table(table, inst.args[0], inst.results[0]),
            Op::Symbol(symbol) => {
                let address = self.code.load(control(abi::symbol_offset(symbol)));
                self.define(inst.results[0], address);
            }
            Op::Intrinsic(intrinsic) => self.intrinsic(intrinsic, inst)?,
            Op::Pack(recipe) => self.pack(recipe, &inst.args, inst.results[0]),
            Op::Emit(recipe) => self.emit(recipe, &inst.args),
            Op::Fail(recipe) => self.fail(recipe, &inst.args),
            Op::Lock(lock) => self.lock(lock, inst),
            Op::Unlock(_) => self.unlock(),
            _ => match inst.op.global() {
                Some(global) => self.global_operation(global, inst)?,
                None => return Err(self.fault(&format!("{:?} in a kernel handler", inst.op))),
            },
        }
        Ok(())
    }

    fn definition(&self, value: Value) -> Option<&'a Inst> {
        self.flow.definition(self.function, value)
    }

    fn routine(
        &mut self,
        key: RoutineKey,
        name: &'static str,
        build: impl FnOnce(&mut Self) -> Code,
    ) -> Routine {
        if let Some(&routine) = self.routine_keys.get(&key) {
            return routine;
        }
        let code = build(self);
        let routine = self.add_routine(name, code);
        self.routine_keys.insert(key, routine);
        routine
    }

    fn add_routine(&mut self, name: &'static str, code: Code) -> Routine {
        let routine = self.routines.declare(name);
        self.written.push((routine, code));
        routine
    }

    /// The count of this unit's runs that were lost so.
    fn losses(&self, loss: Loss) -> Address {
        control(abi::loss_offset(self.module, self.unit.subject, loss))
    }

    /// The count of a global's dropped updates.
    fn dropped(&self, global: GlobalId) -> Address {
        control(abi::dropped_offset(self.module, global))
    }

    fn refusal(&self, message: String) -> Diagnostic {
        Diagnostic::error(message).at(self.code.span)
    }

    /// IR that breaks its own rules.
    fn fault(&self, what: &str) -> Diagnostic {
        Diagnostic::bug(what).at(self.code.span)
    }
}

fn control(offset: u32) -> Address {
    Address::in_map(Maps::CONTROL, offset)
}

fn count(code: &mut Code, counter: Address) {
    code.atomic(Atomic::Add, counter, 1);
}

//! Lowers one unit's IR to [`Code`].

mod aggregates;
mod arithmetic;
mod context;
mod control;
mod elements;
mod globals;
mod output;
mod scans;
mod scratch;
mod small_keys;
mod storage;
mod strings;
mod tables;
mod walks;

use rtap_ir::abi::Loss;
use rtap_ir::{
    BlockId, BpfProgram, Function, GlobalId, IndexVec, Inst, KeyMask, MapId, Module, Op, Order,
    Span, Unit, Value, abi,
};
use rustc_hash::FxHashMap;

use self::control::{Exits, Nest};
use self::elements::Known;
use self::output::Batch;
use self::storage::{Arena, Place};
use crate::code::{Address, Code, Label, Var};
use crate::flow::{Flow, Position};
use crate::maps::Maps;
use crate::plan::{Plan, StackBudget};
use crate::stacks::{Capture, Request};
use crate::usage::Usages;
use rtap_asm::{Atomic, Excess, Linked, Linker, Routine};
use rtap_diagnostic::Diagnostic;

/// The most scratch that one handler may take. There are several slots of it for each CPU.
const MAX_SCRATCH: u32 = 1 << 20;

/// What is known of a unit before it is lowered.
#[derive(Clone, Copy)]
pub struct Input<'a> {
    pub module: &'a Module,
    pub usage: &'a Usages,
    pub unit: &'a Unit,
    pub flow: &'a Flow,
}

pub fn program(input: Input, maps: &mut Maps) -> Result<BpfProgram, Diagnostic> {
    let function = &input.unit.function;
    let mut budgets = StackBudget::ALL.into_iter().peekable();
    while let Some(budget) = budgets.next() {
        let plan = Plan::of(function, input.flow, budget);
        // Only lowering shows which blocks use scratch. If any does, it is done again with that known.
        let mut lowering = Lowering::new(input, &plan, budget, maps, function.per_block(false));
        lowering.handler()?;
        if lowering.scratch_users.contains(&true) {
            let holders = scratch::holders(function, input.flow, &lowering.scratch_users);
            lowering = Lowering::new(input, &plan, budget, maps, holders);
            lowering.handler()?;
            let needed = lowering.scratch_arena.size + lowering.overreach;
            if needed > MAX_SCRATCH {
                return Err(too_large(
                    function,
                    "bytes of working memory",
                    needed as usize,
                    MAX_SCRATCH as usize,
                ));
            }
            lowering.maps.scratch(needed);
        }
        let (what, needed, limit) = match lowering.link() {
            Ok(program) => return Ok(program),
            Err(Excess::Stack { .. }) if budgets.peek().is_some() => continue,
            Err(Excess::Stack { needed, limit }) => ("bytes of stack", needed, limit),
            Err(Excess::Maps { needed, limit }) => {
                ("maps (one or two for each array)", needed, limit)
            }
            Err(Excess::Functions { needed, limit }) => {
                ("functions (one or more for each loop)", needed, limit)
            }
            Err(Excess::Instructions { needed, limit }) => ("instructions", needed, limit),
        };
        return Err(too_large(function, what, needed, limit));
    }
    unreachable!("the last budget gives a program or a refusal")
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
enum Shared {
    Claim,
    Send,
    Raise,
    Compare { words: u32 },
    Digits { radix: i64, upper: bool },
    Find(GlobalId, KeyMask),
    Remove(GlobalId, KeyMask),
    Oldest(GlobalId),
    Advance(GlobalId, MapId, KeyMask, Option<Order>),
}

/// What belongs to one BPF function: the main one, or a loop's callback.
struct Frame {
    context: Var,
    scratch: Var,
    stack: Arena,
    labels: FxHashMap<BlockId, Label>,
}

impl Frame {
    fn new(context: Var, scratch: Var) -> Frame {
        Frame { context, scratch, stack: Arena::default(), labels: FxHashMap::default() }
    }
}

struct Lowering<'a> {
    module: &'a Module,
    usage: &'a Usages,
    unit: &'a Unit,
    function: &'a Function,
    flow: &'a Flow,
    plan: &'a Plan,
    budget: StackBudget,
    maps: &'a mut Maps,

    linker: Linker,
    routines: FxHashMap<Shared, Routine>,
    /// Routines that get their registers only if this lowering is the one that is kept.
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
    places: IndexVec<Value, Option<Place>>,
    known: Known,
    known_at_ends: IndexVec<BlockId, Known>,
    batch: Batch,

    scratch_arena: Arena,
    overreach: u32,
    scratch_users: IndexVec<BlockId, bool>,
    scratch_holders: IndexVec<BlockId, bool>,
}

impl<'a> Lowering<'a> {
    fn new(
        Input { module, usage, unit, flow }: Input<'a>,
        plan: &'a Plan,
        budget: StackBudget,
        maps: &'a mut Maps,
        scratch_holders: IndexVec<BlockId, bool>,
    ) -> Lowering<'a> {
        let function = &unit.function;
        let (mut code, [context]) = Code::new();
        let [leave, release, stop, stop_and_release] = code.labels();
        let batch = Batch::of(function, flow);
        let mut scratch_arena = Arena::default();
        scratch_arena.take(scratch::HEADER_SIZE + batch.capacity, 0, Position::MAX, u32::MAX);
        Lowering {
            module,
            usage,
            unit,
            function,
            flow,
            plan,
            budget,
            maps,
            linker: Linker::default(),
            routines: FxHashMap::default(),
            written: Vec::new(),
            captures: FxHashMap::default(),
            frame: Frame::new(context, code.var()),
            gate: code.var(),
            code,
            exits: Exits { leave, release, stop, stop_and_release },
            nests: Vec::new(),
            block: BlockId(0),
            position: 0,
            gate_in_scratch: plan.barriers.contains(&true),
            places: function.per_value(None),
            known: Known::default(),
            known_at_ends: function.per_block(Known::default()),
            batch,
            scratch_arena,
            overreach: 0,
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
        key: Shared,
        name: &'static str,
        build: impl FnOnce(&mut Self) -> Code,
    ) -> Routine {
        if let Some(&routine) = self.routines.get(&key) {
            return routine;
        }
        let code = build(self);
        let routine = self.add_routine(name, code);
        self.routines.insert(key, routine);
        routine
    }

    fn add_routine(&mut self, name: &'static str, code: Code) -> Routine {
        let routine = self.linker.declare(name);
        self.written.push((routine, code));
        routine
    }

    fn link(mut self) -> Result<BpfProgram, Excess> {
        for (routine, code) in self.written {
            self.linker.complete(routine, code.assemble());
        }
        let Linked { code, mut spans, subprograms } = self.linker.link(self.code.assemble())?;
        let Unit { function, kind, attach } = self.unit;
        spans
            .iter_mut()
            .filter(|span| **span == Span::default())
            .for_each(|span| *span = function.span);
        Ok(BpfProgram {
            name: function.name.clone(),
            kind: *kind,
            attach: attach.clone(),
            code,
            spans,
            subprograms,
        })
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

fn count(code: &mut Code, loss: Loss) {
    code.atomic(Atomic::Add, control(loss.offset()), 1);
}

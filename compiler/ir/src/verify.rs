//! Checks what each [`Stage`] promises, to catch a faulty pass before an executor does.

use std::mem::discriminant;

use crate::format::{Format, Kind};
use crate::{
    BlockId, Dominators, Draft, Field, Function, FunctionId, GlobalId, Holds, Home, Inst,
    Intrinsic, Module, Op, Runs, RunsIn, Sort, Span, Stage, Terminator, Type, Value, text,
};

/// What is wrong with a draft.
#[derive(Debug)]
pub struct Fault {
    pub message: String,
    pub span: Span,
    /// The function at fault.
    pub listing: String,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Role {
    /// A function of the module that no block is known to reach.
    Function,
    Handler,
    /// A block, or a function that one calls.
    Block,
    Unit,
}

pub fn verify(draft: &Draft, stage: Stage) -> Result<(), Fault> {
    let module = &draft.module;
    let fault = |function: &Function, message| Fault {
        message,
        span: function.span,
        listing: text::function(function, module),
    };
    for handler in &draft.handlers {
        let on_its_side =
            |(runs, _): &(Runs, _)| matches!(runs, Runs::Kernel(_)) == handler.in_kernel();
        if stage >= if handler.in_kernel() { Stage::Fused } else { Stage::Runnable } {
            return Err(fault(&handler.function, "a handler is left".into()));
        } else if stage >= Stage::Sided && !handler.sites.iter().all(on_its_side) {
            return Err(fault(&handler.function, "a handler has a site on the other side".into()));
        }
    }
    let mut roles = module.per_function(Role::Function);
    for id in module.reachable(draft.blocks.iter().map(|block| block.function)) {
        roles[id] = Role::Block;
    }
    let handlers = draft.handlers.iter().map(|handler| (&handler.function, Role::Handler));
    let units = draft.units.iter().map(|unit| (&unit.function, Role::Unit));
    for (function, role) in module.functions.iter().zip(roles).chain(handlers).chain(units) {
        let mut ordered = function.clone();
        ordered.order_blocks();
        if stage >= Stage::Promoted && !is_ordered(function) {
            return Err(fault(function, "its blocks are not in reverse postorder".into()));
        }
        let verifier = Verifier { function: &ordered, module, stage, role };
        verifier
            .definitions()
            .and_then(|()| verifier.blocks())
            .map_err(|why| fault(&ordered, why))?;
    }
    Ok(())
}

/// Whether every block but the entry has an earlier one that leads to it, and none leads to the entry.
fn is_ordered(function: &Function) -> bool {
    let predecessors = function.predecessors();
    predecessors.iter_enumerated().all(|(id, from)| match id {
        BlockId(0) => from.is_empty(),
        _ => from.iter().any(|&from| from < id),
    })
}

/// What an operation wants of an operand or result. Kinds of buffer differ only once bounds are known.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Class {
    Long,
    Buffer,
    Cursor,
}

fn class(ty: Type) -> Class {
    match ty {
        Type::Long => Class::Long,
        Type::String(_) | Type::Bytes(_) | Type::Term(_) => Class::Buffer,
        Type::Cursor => Class::Cursor,
    }
}

fn class_of_sort(sort: Sort) -> Option<Class> {
    crate::builder::type_of(sort).map(class)
}

fn format_operands(format: &Format) -> Vec<Class> {
    let mut classes = Vec::new();
    for conversion in format.conversions() {
        classes.extend(std::iter::repeat_n(Class::Long, conversion.arity() - 1));
        let text = matches!(conversion.kind, Kind::String | Kind::Memory | Kind::HexMemory);
        classes.push(if text { Class::Buffer } else { Class::Long });
    }
    classes
}

struct Verifier<'a> {
    function: &'a Function,
    module: &'a Module,
    stage: Stage,
    role: Role,
}

impl Verifier<'_> {
    /// Each value is defined once, in a place that dominates its uses.
    fn definitions(&self) -> Result<(), String> {
        let dominators = Dominators::of(self.function);
        let mut defined_in = self.function.per_value(None);
        for (id, block) in self.function.blocks.iter_enumerated() {
            let insts = block.insts.iter().map(|inst| (inst.args.clone(), inst.results.as_slice()));
            let steps = [(crate::Values::new(), block.params.as_slice())].into_iter().chain(insts);
            for (used, defined) in steps.chain([(block.terminator.uses().collect(), &[][..])]) {
                let reaches = |value: &Value| {
                    defined_in[*value].is_some_and(|home| dominators.dominates(home, id))
                };
                if let Some(value) = used.into_iter().find(|value| !reaches(value)) {
                    return Err(format!("{value} does not reach {id}"));
                }
                if let Some(value) =
                    defined.iter().find(|&&value| defined_in[value].replace(id).is_some())
                {
                    return Err(format!("{value} is defined twice"));
                }
            }
        }
        Ok(())
    }

    fn blocks(&self) -> Result<(), String> {
        for (id, block) in self.function.blocks.iter_enumerated() {
            if block.insts.iter().rev().skip(1).any(|inst| matches!(inst.op, Op::Lock(_))) {
                return Err("a lock does not end its block".into());
            }
            for inst in &block.insts {
                let shown = || text::instruction(inst, self.function, self.module);
                if !self.is_allowed(&inst.op) {
                    return Err(format!("`{}` in {id} cannot stand here", shown()));
                }
                if self.signature(inst)
                    != Some((self.classes(&inst.args), self.classes(&inst.results)))
                {
                    return Err(format!("`{}` in {id} has the wrong types", shown()));
                }
            }
            if !self.ends_well(&block.terminator) {
                return Err(format!("the end of {id} has the wrong types, or cannot stand here"));
            }
        }
        Ok(())
    }

    fn classes(&self, values: &[Value]) -> Vec<Class> {
        values.iter().map(|&value| class(self.function.type_of(value))).collect()
    }

    fn parameters(&self, callee: FunctionId) -> Vec<Class> {
        let callee = &self.module[callee];
        callee.params().iter().map(|&param| class(callee.type_of(param))).collect()
    }

    fn result(&self, callee: FunctionId) -> Vec<Class> {
        self.module[callee].result.map(class).into_iter().collect()
    }

    /// The operands and results that the instruction must have; `None` if it can have none.
    fn signature(&self, inst: &Inst) -> Option<(Vec<Class>, Vec<Class>)> {
        use Class::{Buffer, Long};
        Some(match &inst.op {
            Op::Const(_) | Op::Symbol(_) => (vec![], vec![Long]),
            Op::Lock(lock) => (vec![Long; self.module.locks[*lock].by_key.into()], vec![Long]),
            Op::Unlock(_) | Op::Snapshot(_) => (vec![], vec![]),
            Op::Text(_) => (vec![], vec![Buffer]),
            Op::Binary(_) => (vec![Long, Long], vec![Long]),
            Op::Concat => (vec![Buffer; inst.args.len()], vec![Buffer]),
            Op::Table(table) => (vec![Long], vec![class(self.module[*table].entry_type())]),
            Op::Intrinsic(intrinsic) => {
                let signature = intrinsic.signature();
                let results = class_of_sort(signature.result)
                    .into_iter()
                    .chain(signature.failure.map(|_| Long));
                (
                    signature.params.iter().copied().filter_map(class_of_sort).collect(),
                    results.collect(),
                )
            }
            Op::Load(id)
            | Op::Store(id)
            | Op::Add(id)
            | Op::Sample(id)
            | Op::Extract(id, _)
            | Op::Buckets(id, _)
            | Op::Contains(id, _)
            | Op::Delete(id, _)
            | Op::Walk(id, ..)
            | Op::Step(id) => self.global_signature(&inst.op, *id)?,
            Op::Call(callee) => (self.parameters(*callee), self.result(*callee)),
            Op::Format(format) => (format_operands(format), vec![Buffer]),
            Op::Print(format) => (format_operands(format), vec![]),
            Op::Pack(recipe) => (self.parameters(*recipe), vec![Buffer]),
            Op::Emit(recipe) | Op::Fail(recipe) => (self.parameters(*recipe), vec![]),
            Op::GetLocal(_) => (vec![], self.classes(inst.results.get(..1)?)),
            Op::SetLocal(_) => (self.classes(inst.args.get(..1)?), vec![]),
        })
    }

    fn global_signature(&self, op: &Op, id: GlobalId) -> Option<(Vec<Class>, Vec<Class>)> {
        use Class::{Buffer, Cursor, Long};
        let global = &self.module[id];
        let all_keys = global.keys.iter().copied().map(class);
        let (more, results) = match (op, &global.holds) {
            (Op::Load(_), Holds::Value(ty)) => (None, vec![class(*ty)]),
            (Op::Store(_), Holds::Value(ty)) => (Some(class(*ty)), vec![Long]),
            (Op::Add(_), Holds::Value(Type::Long)) => (Some(Long), vec![Long, Long]),
            (Op::Sample(_), Holds::Aggregate(_)) => (Some(Long), vec![Long]),
            (Op::Extract(_, field), Holds::Aggregate(statistics)) => {
                statistics.word(*field)?;
                (matches!(field, Field::Bucket(_)).then_some(Long), vec![Long])
            }
            (Op::Buckets(_, nth), Holds::Aggregate(statistics)) => {
                statistics.word(Field::Bucket(*nth))?;
                (None, vec![Buffer])
            }
            (Op::Contains(..), _) => (None, vec![Long]),
            (Op::Delete(..), _) => (None, vec![]),
            (Op::Walk(..), _) => (Some(Long), vec![Cursor]),
            (Op::Step(_), _) => (Some(Cursor), [Long].into_iter().chain(all_keys).collect()),
            _ => return None,
        };
        let keys = op
            .keys(global.keys.len())
            .columns()
            .map(|column| global.keys.get(column).copied().map(class));
        Some((keys.chain(more.map(Some)).collect::<Option<_>>()?, results))
    }

    fn is_allowed(&self, op: &Op) -> bool {
        let (stage, in_unit) = (self.stage, self.role == Role::Unit);
        let unit_before = |limit| !in_unit || stage < limit;
        match op {
            Op::GetLocal(_) | Op::SetLocal(_) => stage < Stage::Promoted,
            Op::Call(_) | Op::Print(_) => unit_before(Stage::Deferred),
            Op::Format(_) => unit_before(Stage::Expanded),
            Op::Pack(_) | Op::Emit(_) | Op::Fail(_) => in_unit,
            Op::Lock(_) | Op::Unlock(_) | Op::Snapshot(_) => in_unit || self.role == Role::Handler,
            Op::Intrinsic(Intrinsic::RegexGroup) => unit_before(Stage::Expanded),
            Op::Intrinsic(Intrinsic::ProbeKind | Intrinsic::Spend | Intrinsic::Abort)
                if self.role == Role::Handler =>
            {
                stage < Stage::Specialised
            }
            Op::Intrinsic(Intrinsic::Abort) if self.role == Role::Block => true,
            Op::Intrinsic(intrinsic) => match (intrinsic.signature().runs_in, self.role) {
                (RunsIn::User, Role::Unit) => stage < Stage::Deferred,
                (RunsIn::Compiler, Role::Unit) => false,
                (RunsIn::Kernel | RunsIn::Compiler, Role::Block) => stage < Stage::Runnable,
                _ => true,
            },
            _ => op.global().is_none_or(|id| {
                unit_before(Stage::Placed)
                    || !matches!(self.module[id].home, Home::User | Home::Run)
            }),
        }
    }

    fn ends_well(&self, terminator: &Terminator) -> bool {
        let operands = self.classes(terminator.operands());
        let params = |block: BlockId| self.classes(&self.function[block].params);
        let own = match terminator {
            Terminator::Jump(_) => true,
            Terminator::Branch { .. } => operands == [Class::Long],
            Terminator::Return(_) => operands.first().copied() == self.function.result.map(class),
            Terminator::Raise { .. } => self.role != Role::Unit && operands == [Class::Buffer],
            Terminator::Invoke { callee, ok, error, .. } => {
                self.role != Role::Unit
                    && operands == self.parameters(*callee)
                    && params(*ok) == self.result(*callee)
                    && params(*error) == [Class::Buffer]
            }
        };
        own && terminator.edges().all(|edge| {
            let mut pairs = edge.args.iter().zip(&self.function[edge.to].params);
            self.classes(&edge.args) == params(edge.to)
                && pairs.all(|(&arg, &param)| self.fits(arg, param))
        })
    }

    /// The kernel copies a buffer to its parameter, so that must be of its kind, and no smaller.
    fn fits(&self, arg: Value, param: Value) -> bool {
        let (arg, param) = (self.function.type_of(arg), self.function.type_of(param));
        self.role != Role::Unit
            || self.stage < Stage::Bounded
            || (discriminant(&arg) == discriminant(&param) && arg.bound() <= param.bound())
    }
}

//! Infers the most bytes that each string can hold, in kernel functions and in their globals, so
//! that keys, records and buffers are no wider than they need be.

use rtap_diagnostic::Errors;
use rtap_ir::abi::{LONG_TEXT, MAX_TERM, TermLayout};
use rtap_ir::builder::{definitions, rewrite};
use rtap_ir::{
    BinaryOp, Constant, Draft, Function, Holds, Home, Idx, Inst, Intrinsic, Module, Op, Sort, Type,
    Value, stacks,
};
use rtap_optimise::{Side, simplify};

use super::graph::{Node, StringGraph, argument_columns};

pub fn infer_bounds(Draft { module, units, .. }: &mut Draft) -> Result<(), Errors> {
    let readable: Vec<&Function> = units.iter().map(|unit| &unit.function).collect();
    let graph = StringGraph::of(&readable, module);
    let types = Inference::new(&graph, &readable, module).solve();
    for (id, global) in module.globals.iter_mut_enumerated() {
        let value = if let Holds::Value(ty) = &mut global.holds { Some(ty) } else { None };
        for (column, ty) in global.keys.iter_mut().chain(value).enumerate() {
            *ty = types[graph.column(id, column).index()];
        }
    }
    for (index, function) in units.iter_mut().map(|unit| &mut unit.function).enumerate() {
        for (value, ty) in function.types.iter_mut_enumerated() {
            *ty = types[graph.value(index, value).index()];
        }
        guard_large_terms(function, module);
    }
    Ok(())
}

struct Inference<'a> {
    graph: &'a StringGraph,
    module: &'a Module,
    types: Vec<Type>,
    /// The instruction that makes each node, and the first node of its function.
    makers: Vec<Option<(&'a Inst, usize)>>,
}

fn with_bound(ty: Type, bound: u32) -> Type {
    match ty {
        Type::String(_) => Type::String(bound),
        Type::Bytes(_) => Type::Bytes(bound),
        Type::Term(_) => Type::Term(bound),
        other => other,
    }
}

impl<'a> Inference<'a> {
    fn new(
        graph: &'a StringGraph,
        functions: &[&'a Function],
        module: &'a Module,
    ) -> Inference<'a> {
        let count = graph.node_count();
        let mut inference =
            Inference { graph, module, types: vec![Type::Long; count], makers: vec![None; count] };
        for (index, function) in functions.iter().enumerate() {
            let first = graph.value(index, Value(0)).index();
            for (nth, inst) in definitions(function).into_iter().enumerate() {
                inference.types[first + nth] = with_bound(function.types[nth], 0);
                inference.makers[first + nth] = inst.map(|inst| (inst, first));
            }
        }
        for (id, global) in module.globals.iter_enumerated() {
            let value = if let Holds::Value(ty) = global.holds { Some(ty) } else { None };
            for (column, ty) in global.keys.iter().copied().chain(value).enumerate() {
                let unseen = if matches!(global.home, Home::User | Home::Run) {
                    module.limits.max_string
                } else {
                    0
                };
                inference.types[graph.column(id, column).index()] = with_bound(ty, unseen);
            }
            if let Some(Constant::String(initial)) = &global.initial {
                inference.admit(graph.column(id, 0), initial.len() as u32);
            }
        }
        module.functions.iter().for_each(|function| inference.admit_userspace(function));
        inference
    }

    /// Makes room for what a userspace function puts in the globals that the kernel holds.
    fn admit_userspace(&mut self, function: &Function) {
        let definitions = definitions(function);
        for inst in function.insts() {
            if let Op::Store(id) | Op::Add(id) | Op::Sample(id) = inst.op
                && self.module[id].home.is_resident()
            {
                for (column, arg) in argument_columns(&inst.op, &self.module[id]).zip(&inst.args) {
                    let length = match definitions[*arg].map(|inst| &inst.op) {
                        Some(Op::Text(text)) => text.len() as u32,
                        _ => self.module.limits.max_string,
                    };
                    self.admit(self.graph.column(id, column), length);
                }
            }
        }
    }

    fn admit(&mut self, node: Node, length: u32) {
        let ty = &mut self.types[node.index()];
        let needed = if let Type::Term(_) = ty {
            TermLayout::of([Type::String(length)]).bound()
        } else {
            length
        };
        *ty = with_bound(*ty, ty.bound().unwrap_or(0).max(needed));
    }

    fn solve(mut self) -> Vec<Type> {
        for cycle in self.graph.cycles() {
            if self.types[cycle[0].index()].bound().is_none() {
                continue;
            }
            let grows = |node: &Node| {
                matches!(
                    self.makers[node.index()],
                    Some((
                        Inst {
                            op: Op::Concat | Op::Pack(_) | Op::Intrinsic(Intrinsic::Append),
                            ..
                        },
                        _
                    ))
                )
            };
            let endless = cycle.len() > 1 && cycle.iter().any(grows);
            let types: Vec<Type> = cycle.iter().map(|&node| self.evaluate(node)).collect();
            let widest = if endless {
                u32::MAX
            } else {
                types.iter().filter_map(|ty| ty.bound()).max().unwrap_or(0)
            };
            let is_uncut = cycle.iter().any(|&node| self.is_uncut(node));
            for (node, ty) in cycle.into_iter().zip(types) {
                let limit = match ty {
                    Type::String(_) if is_uncut => LONG_TEXT,
                    Type::String(_) => self.module.limits.max_string,
                    Type::Term(_) => MAX_TERM,
                    _ => u32::MAX,
                };
                self.types[node.index()] = with_bound(ty, widest.min(limit));
            }
        }
        self.types
    }

    /// Whether it is text that the kernel has spelt out, or made from such.
    fn is_uncut(&self, node: Node) -> bool {
        let is_long = |(source, _): (Node, _)| matches!(self.types[source.index()], Type::String(bound) if bound > self.module.limits.max_string);
        let op = self.makers[node.index()].map(|(inst, _)| &inst.op);
        matches!(op, Some(Op::Intrinsic(Intrinsic::Append | Intrinsic::KernelName)))
            || self.graph.sources(node).any(is_long)
    }

    /// The type of a node, given those of its sources.
    fn evaluate(&self, node: Node) -> Type {
        let own = self.types[node.index()];
        let sources = || self.graph.sources(node).map(|(source, _)| self.types[source.index()]);
        let widest = sources().chain([own]).filter_map(Type::bound).max().unwrap_or(0);
        let max_string = self.module.limits.max_string;
        let Some((inst, first)) = self.makers[node.index()] else {
            return with_bound(
                sources().find(|ty| matches!(ty, Type::Bytes(_))).unwrap_or(own),
                widest,
            );
        };
        let args = || inst.args.iter().map(|arg| self.types[first + arg.index()]);
        let limited_by = |nth: usize, most: u32| match self.makers[first + inst.args[nth].index()] {
            Some((Inst { op: Op::Const(limit), .. }, _)) => (*limit).clamp(0, most.into()) as u32,
            _ => most,
        };
        match &inst.op {
            Op::Text(text) => with_bound(own, text.len() as u32),
            Op::Concat => Type::String(args().filter_map(Type::bound).fold(0, u32::saturating_add)),
            Op::Table(table) => self.module[*table].entry_type(),
            Op::Pack(_) => Type::Term(TermLayout::of(args()).bound()),
            Op::Buckets(id, nth) => {
                let buckets = self.module[*id]
                    .statistics()
                    .map_or(0, |all| all.histograms[usize::from(*nth)].buckets());
                Type::Bytes(buckets as u32 * 8)
            }
            Op::Intrinsic(Intrinsic::Substring) => Type::String(limited_by(2, widest)),
            Op::Intrinsic(intrinsic) => {
                match (intrinsic.signature().result, stacks::bound(*intrinsic, &self.module.limits))
                {
                    (_, Some(bound)) => Type::Bytes(bound),
                    (Sort::Short(bound), _) => Type::String(bound),
                    // What is left reads memory, and takes the length after the address.
                    (Sort::Bytes, _) => Type::Bytes(limited_by(1, max_string)),
                    _ => Type::String(limited_by(1, max_string)),
                }
            }
            _ => with_bound(own, widest),
        }
    }
}

/// Tests the real size of each term that could outgrow its bound.
fn guard_large_terms(function: &mut Function, module: &mut Module) {
    let mut guarded = false;
    rewrite(function, |builder, inst| {
        let types: Vec<Type> = inst.args.iter().map(|&arg| builder.function.type_of(arg)).collect();
        let layout = TermLayout::of(types.iter().copied());
        if matches!(inst.op, Op::Pack(_)) && layout.bound() > MAX_TERM {
            let mut size = builder.long(layout.fixed_size().into());
            for (&arg, _) in inst.args.iter().zip(types).filter(|(_, ty)| ty.bound().is_some()) {
                let length = builder.ask(Intrinsic::Length, &[arg]);
                size = builder.binary(BinaryOp::Add, size, length);
            }
            let fits = builder.immediate(BinaryOp::Le, size, MAX_TERM.into());
            let overflow = builder.require(fits);
            let recipe = module.functions.push(overflow_recipe(inst.span));
            builder.function.append(overflow, Op::Fail(recipe), &[], &[], inst.span);
            guarded = true;
        }
        Some(inst)
    });
    if guarded {
        simplify(function, module, Side::Kernel);
    }
}

fn overflow_recipe(span: rtap_ir::Span) -> Function {
    let mut recipe = Function::new("overflow", span);
    let mut builder = rtap_ir::builder::Builder::at(&mut recipe, rtap_ir::BlockId(0), span);
    let message = builder.text(format!("a string of symbols or stacks takes more than {MAX_TERM} bytes in the kernel; print it in parts"));
    builder.end(rtap_ir::Terminator::Raise { message, span });
    recipe
}

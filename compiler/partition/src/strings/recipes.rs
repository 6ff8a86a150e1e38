//! Moves the work that [`Deferral`] leaves to userspace out of the kernel functions, into recipes.

use rtap_ir::builder::{Builder, Definitions, STRING, definitions, text_recipe};
use rtap_ir::{
    Attach, BinaryOp, BlockId, Edge, Function, FunctionId, Holds, Inst, Intrinsic, Module, Op,
    Span, Terminator, Text, Type, Unit, Value, Values, stacks,
};
use rtap_optimise::{Side, absorb_constants, simplify};
use rustc_hash::FxHashMap;

use super::deferral::{Deferral, is_output};
use super::emptiness::Emptiness;
use super::graph::argument_columns;

/// The most prints in a row that share one recipe. Their arguments all stay live until it is sent.
const MOST_PRINTS: usize = 16;

pub struct Recipes<'a> {
    module: &'a mut Module,
    deferral: &'a Deferral,
    /// Equal recipes must have one number, as that is part of a key.
    known: FxHashMap<Function, FunctionId>,
}

impl<'a> Recipes<'a> {
    pub fn new(module: &'a mut Module, deferral: &'a Deferral) -> Recipes<'a> {
        for (id, global) in module.globals.iter_mut_enumerated() {
            let value = if let Holds::Value(ty) = &mut global.holds { Some(ty) } else { None };
            for (column, ty) in global.keys.iter_mut().chain(value).enumerate() {
                if deferral.is_term_column(id, column) {
                    *ty = Type::Term(0);
                }
            }
        }
        let known = FxHashMap::from_iter([(
            Function { name: String::new(), ..text_recipe() },
            Module::TEXT_RECIPE,
        )]);
        Recipes { module, deferral, known }
    }

    /// Rewrites the unit that the analysis knows as `index`.
    pub fn extract(&mut self, index: usize, Unit { function, attach, .. }: &mut Unit) {
        for (value, ty) in function.types.iter_mut_enumerated() {
            if self.deferral.is_term(index, value) {
                *ty = Type::Term(0);
            }
        }
        let original = function.clone();
        let source = Source {
            function: &original,
            index,
            definitions: definitions(&original),
            deferral: self.deferral,
            is_case: matches!(attach, Attach::Slots { .. }),
        };
        for id in original.block_ids() {
            function[id].insts.clear();
            let mut builder = Builder::at(function, id, original.span);
            let mut prints = Vec::new();
            for inst in &original[id].insts {
                if prints.len() == MOST_PRINTS
                    || matches!(
                        inst.op,
                        Op::Fail(_)
                            | Op::Lock(_)
                            | Op::Unlock(_)
                            | Op::Intrinsic(rtap_ir::Intrinsic::Leave)
                    )
                {
                    self.emit(&mut builder, &source, &mut prints);
                }
                if is_output(inst) {
                    prints.push(inst);
                } else {
                    self.keep(&mut builder, &source, inst);
                }
            }
            self.emit(&mut builder, &source, &mut prints);
            let (last, mut terminator) = (builder.block, original[id].terminator.clone());
            terminator.edges_mut().for_each(|edge| self.pass_terms(function, &source, edge));
            function[last].terminator = terminator;
        }
    }

    fn keep(&mut self, builder: &mut Builder<'_>, source: &Source<'_>, inst: &Inst) {
        builder.span = inst.span;
        if let Op::Fail(_) = inst.op {
            let mut slice = Slice::new(source);
            let message = slice.take(inst.args[0]);
            slice.recipe.blocks[0].terminator = Terminator::Raise { message, span: inst.span };
            let (recipe, captured) = self.finish(slice);
            return builder.define(Op::Fail(recipe), &captured, &[]);
        }
        if inst.op == Op::Intrinsic(Intrinsic::Length)
            && source.deferral.is_deferred(source.index, inst.args[0])
        {
            // Only whether it is 0 matters.
            let filled = match source.emptiness(inst.args[0]) {
                Some(Emptiness::WithoutFrames(stack)) => has_frames(builder, stack),
                _ => builder.long(1),
            };
            return builder.define(Op::Binary(BinaryOp::Or), &[filled, filled], &inst.results);
        }
        let mut args = inst.args.clone();
        if let Some(global) = inst.op.global() {
            for (column, arg) in argument_columns(&inst.op, &self.module[global]).zip(&mut args) {
                if self.deferral.is_term_column(global, column) {
                    *arg = self.pack(builder, source, *arg);
                }
            }
        }
        builder.define(inst.op.clone(), &args, &inst.results);
    }

    fn emit(&mut self, builder: &mut Builder<'_>, source: &Source<'_>, prints: &mut Vec<&Inst>) {
        let Some(first) = prints.first() else { return };
        builder.span = first.span;
        let mut slice = Slice { takes_arithmetic: source.is_case, ..Slice::new(source) };
        prints.drain(..).for_each(|print| _ = slice.copy(print));
        let (recipe, captured) = self.finish(slice);
        builder.define(Op::Emit(recipe), &captured, &[]);
    }

    /// Packs the strings that an edge passes where terms are expected, in a block of the edge's own.
    fn pass_terms(&mut self, function: &mut Function, source: &Source<'_>, edge: &mut Edge) {
        let params = &source.function[edge.to].params;
        if params.iter().any(|&param| source.is_term(param)) {
            let between = function.add_block();
            let mut onward = std::mem::replace(edge, Edge::bare(between));
            let mut builder = Builder::at(function, between, source.function.span);
            for (arg, _) in
                onward.args.iter_mut().zip(params).filter(|&(_, &param)| source.is_term(param))
            {
                *arg = self.pack(&mut builder, source, *arg);
            }
            builder.end(Terminator::Jump(onward));
        }
    }

    fn pack(&mut self, builder: &mut Builder<'_>, source: &Source<'_>, value: Value) -> Value {
        if source.is_term(value) {
            return value;
        }
        let empty = |builder: &mut Builder<'_>| {
            builder.value(Op::Text(Text::default()), &[], Type::Term(0))
        };
        match source.emptiness(value) {
            Some(Emptiness::Always) => empty(builder),
            Some(Emptiness::WithoutFrames(stack)) => {
                let (filled, after) = (has_frames(builder, stack), builder.function.add_block());
                let without = builder.require(filled);
                let args = vec![self.pack_recipe(builder, source, value)];
                builder.end(Terminator::Jump(Edge { to: after, args }));
                builder.block = without;
                let args = vec![empty(builder)];
                builder.end(Terminator::Jump(Edge { to: after, args }));
                builder.block = after;
                builder.function.add_param(after, Type::Term(0))
            }
            _ => self.pack_recipe(builder, source, value),
        }
    }

    fn pack_recipe(
        &mut self,
        builder: &mut Builder<'_>,
        source: &Source<'_>,
        value: Value,
    ) -> Value {
        let mut slice = Slice::new(source);
        let result = slice.take(value);
        (slice.recipe.result, slice.recipe.blocks[0].terminator) =
            (Some(STRING), Terminator::Return(Some(result)));
        let (recipe, captured) = self.finish(slice);
        builder.value(Op::Pack(recipe), &captured, Type::Term(0))
    }

    fn finish(
        &mut self,
        Slice { mut recipe, captured, .. }: Slice<'_>,
    ) -> (FunctionId, Vec<Value>) {
        absorb_constants(&mut recipe, self.module);
        simplify(&mut recipe, self.module, Side::User);
        let functions = &mut self.module.functions;
        let number = self.known.len();
        let id = *self.known.entry(recipe).or_insert_with_key(|recipe| {
            functions.push(Function { name: format!("recipe{number}"), ..recipe.clone() })
        });
        (id, captured)
    }
}

fn has_frames(builder: &mut Builder<'_>, stack: Value) -> Value {
    let length = builder.ask(Intrinsic::Length, &[stack]);
    builder.immediate(BinaryOp::Gt, length, i64::from(stacks::HEADER_WORDS) * 8)
}

/// A kernel function as it was analysed.
struct Source<'a> {
    function: &'a Function,
    index: usize,
    definitions: Definitions<'a>,
    deferral: &'a Deferral,
    /// It is one of many, for some system calls.
    is_case: bool,
}

impl Source<'_> {
    /// Whether the instruction works one value with a constant, as in cutting a register to an `int`.
    fn adjusts_a_value(&self, inst: &Inst) -> bool {
        matches!(inst.op, Op::Binary(_))
            && self.definitions[inst.args[1]].is_some_and(|it| matches!(it.op, Op::Const(_)))
    }

    fn emptiness(&self, value: Value) -> Option<Emptiness> {
        self.deferral.tested_emptiness(self.index, value)
    }

    fn is_term(&self, value: Value) -> bool {
        self.deferral.is_term(self.index, value)
    }
}

/// A recipe being built: the deferred instructions behind some values. The values that those start
/// from are captured in the kernel, and are its parameters.
struct Slice<'a> {
    source: &'a Source<'a>,
    recipe: Function,
    captured: Vec<Value>,
    copies: FxHashMap<Value, Value>,
    /// It does simple arithmetic too, which leaves more cases alike in the kernel.
    takes_arithmetic: bool,
}

impl<'a> Slice<'a> {
    fn new(source: &'a Source<'a>) -> Slice<'a> {
        Slice {
            source,
            recipe: Function::new("", Span::default()),
            captured: Vec::new(),
            copies: FxHashMap::default(),
            takes_arithmetic: false,
        }
    }

    /// The recipe's own version of a kernel function's value.
    fn take(&mut self, value: Value) -> Value {
        if let Some(&copy) = self.copies.get(&value) {
            return copy;
        }
        let Source { function, index, definitions, deferral, .. } = self.source;
        let moves = |inst: &&Inst| {
            matches!(inst.op, Op::Const(_) | Op::Text(_))
                || deferral.is_deferred(*index, value)
                || (self.takes_arithmetic && self.source.adjusts_a_value(inst))
        };
        let copy = if let Some(inst) = definitions[value].filter(moves) {
            self.copy(inst)[0]
        } else {
            self.captured.push(value);
            self.recipe.add_param(BlockId(0), function.type_of(value))
        };
        self.copies.insert(value, copy);
        copy
    }

    fn copy(&mut self, inst: &Inst) -> Values {
        let args: Vec<Value> = inst.args.iter().map(|&arg| self.take(arg)).collect();
        let results: Vec<Type> =
            inst.results.iter().map(|&result| self.source.function.type_of(result)).collect();
        // Only a call can fail, and other spans would make equal recipes differ.
        let span = if matches!(inst.op, Op::Call(_)) { inst.span } else { Span::default() };
        self.recipe.append(BlockId(0), inst.op.clone(), &args, &results, span)
    }
}

//! Value numbering: one walk in reverse postorder that folds each instruction, reuses an equal one
//! that dominates it, and decides the branches whose conditions are known.

use rtap_ir::{
    BinaryOp, BlockId, Dominators, Effect, Function, IndexVec, Inst, Intrinsic, Module, Op,
    Terminator, Type, Value, Values,
};
use rustc_hash::{FxBuildHasher, FxHashMap};
use smallvec::SmallVec;

use super::Side;
use super::fold::{Folded, Known, Operand, fold};

/// How many of the latest equal instructions are tried as a replacement.
const CANDIDATES: usize = 8;

pub fn number_values(function: &mut Function, module: &Module, side: Side) {
    let mut numbering = Numbering {
        module,
        side,
        known: Known::with_room_for(function),
        same: function.types.indices().collect(),
        available: FxHashMap::with_capacity_and_hasher(function.types.len(), FxBuildHasher),
        truths: FxHashMap::default(),
        dominators: Dominators::with_room_for(function),
    };
    let predecessors = function.predecessors();
    let mut reached = function.per_block(false);
    for id in function.block_ids() {
        let mut from = predecessors[id].clone();
        from.retain(|&mut from| {
            from >= id
                || (reached[from] && function[from].terminator.successors().any(|to| to == id))
        });
        if id.0 == 0 || from.iter().any(|&from| from < id) {
            reached[id] = true;
            numbering.enter(function, id, &from);
            let room = Vec::with_capacity(function[id].insts.len());
            for inst in std::mem::replace(&mut function[id].insts, room) {
                numbering.add(function, id, inst);
            }
            numbering.decide(&mut function[id].terminator, id);
        }
    }
    function.rewrite_uses(|value| numbering.find(value));
}

/// The blocks that computed something, and the results.
type Occurrences = SmallVec<[(BlockId, Values); 1]>;

struct Numbering<'m> {
    module: &'m Module,
    side: Side,
    known: Known,
    /// The earlier value that replaces each, or itself.
    same: IndexVec<Value, Value>,
    available: FxHashMap<(Op, Values), Occurrences>,
    /// The blocks below which a condition is known to hold, or not to.
    truths: FxHashMap<Value, Vec<(BlockId, bool)>>,
    dominators: Dominators,
}

impl Numbering<'_> {
    fn find(&self, value: Value) -> Value {
        self.same[value]
    }

    fn add_value(&mut self, function: &mut Function, ty: Type) -> Value {
        self.same.push(function.add_value(ty))
    }

    /// Learns what the edges `from` other blocks say about this one.
    fn enter(&mut self, function: &mut Function, id: BlockId, from: &[BlockId]) {
        self.dominators.add(id, from);
        if let [only] = from
            && let Terminator::Branch { condition, then, .. } = &function[*only].terminator
        {
            self.truths.entry(*condition).or_default().push((id, then.to == id));
        }
        let mut constants = Vec::new();
        for (nth, &param) in function[id].params.iter().enumerate() {
            let edges = from
                .iter()
                .flat_map(|&from| function[from].terminator.edges())
                .filter(|edge| edge.to == id);
            let args = edges.map(|edge| self.find(edge.args[nth])).filter(|&arg| arg != param);
            let args: Values = args.collect();
            let Some(&first) = args.first() else { continue };
            if args.iter().all(|&arg| arg == first) {
                self.same[param] = first;
            } else if let Some(op) = self.known.constant(first)
                && args.iter().all(|&arg| self.known.constant(arg) == Some(op))
            {
                constants.push((param, op.clone()));
            }
        }
        let insts = std::mem::take(&mut function[id].insts);
        for (param, op) in constants {
            let value = self.add_value(function, function.type_of(param));
            self.add(
                function,
                id,
                Inst { op, args: Values::new(), results: [value][..].into(), span: function.span },
            );
            self.same[param] = self.find(value);
        }
        let defined = std::mem::replace(&mut function[id].insts, insts);
        // They are numbered already, and walking them again finds each to be its own replacement.
        function[id].insts.splice(0..0, defined);
    }

    fn add(&mut self, function: &mut Function, id: BlockId, mut inst: Inst) {
        inst.args.iter_mut().for_each(|arg| *arg = self.find(*arg));
        while let Some(folded) = fold(&inst, &self.known, self.module) {
            match folded {
                Folded::Same(value) => {
                    self.same[inst.results[0]] = value;
                    return;
                }
                Folded::Into(op, operands) => {
                    let (span, mut args) = (inst.span, Values::new());
                    for operand in operands {
                        args.push(match operand {
                            Operand::Existing(value) => value,
                            Operand::New(op, args, ty) => {
                                let value = self.add_value(function, ty);
                                self.add(
                                    function,
                                    id,
                                    Inst {
                                        op,
                                        args: args.into(),
                                        results: [value][..].into(),
                                        span,
                                    },
                                );
                                self.find(value)
                            }
                        });
                    }
                    (inst.op, inst.args) = (op, args);
                }
            }
        }
        // The empty term is spelt as the empty string is, but is not that.
        let is_term = inst
            .results
            .first()
            .is_some_and(|&result| matches!(function.type_of(result), Type::Term(_)));
        if self.is_repeatable(&inst.op) && !is_term {
            let occurrences =
                self.available.entry((inst.op.clone(), inst.args.clone())).or_default();
            let mut latest = occurrences.iter().rev().take(CANDIDATES);
            match latest.find(|(block, _)| self.dominators.dominates(*block, id)) {
                Some((_, earlier)) if *earlier == inst.results => {}
                Some((_, earlier)) => {
                    let pairs = inst.results.iter().zip(earlier);
                    return pairs.for_each(|(&result, &earlier)| self.same[result] = earlier);
                }
                None => occurrences.push((id, inst.results.clone())),
            }
            self.known.learn(&inst);
        }
        function[id].insts.push(inst);
    }

    fn is_repeatable(&self, op: &Op) -> bool {
        match op {
            Op::Const(_)
            | Op::Text(_)
            | Op::Binary(_)
            | Op::Concat
            | Op::Table(_)
            | Op::Symbol(_)
            | Op::Format(_) => true,
            // A kernel handler is short, so it may take memory as it first found it.
            Op::Intrinsic(Intrinsic::ReadKernel | Intrinsic::ReadUser) => self.side == Side::Kernel,
            Op::Intrinsic(intrinsic) => intrinsic.signature().effect <= Effect::Context,
            _ => false,
        }
    }

    fn decide(&self, terminator: &mut Terminator, id: BlockId) {
        terminator.rewrite_uses(|value| self.find(value));
        let Terminator::Branch { condition, then, otherwise } = terminator else { return };
        while let Some((op @ (BinaryOp::Eq | BinaryOp::Ne), tested, zero)) =
            self.known.binary(*condition)
            && self.known.long(zero) == Some(0)
        {
            *condition = tested;
            if op == BinaryOp::Eq {
                std::mem::swap(then, otherwise);
            }
        }
        let tested = self.truths.get(condition).into_iter().flatten().rev().take(CANDIDATES);
        let mut truths = tested
            .filter(|(block, _)| self.dominators.dominates(*block, id))
            .map(|&(_, truth)| truth);
        if let Some(truth) =
            self.known.long(*condition).map(|value| value != 0).or_else(|| truths.next())
        {
            *terminator = Terminator::Jump(if truth { then.clone() } else { otherwise.clone() });
        }
    }
}

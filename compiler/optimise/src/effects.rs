//! What each function may do, with all that it calls.

use petgraph::graph::{DiGraph, NodeIndex};
use rtap_ir::format::Kind;
use rtap_ir::{
    Effect, Function, FunctionId, IndexVec, Intrinsic, Module, Op, RunsIn, Terminator, Type,
};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Effects {
    /// It uses globals, the context, a clock or traced memory.
    pub stateful: bool,
    pub prints: bool,
    pub raises: bool,
    /// Its meaning depends on the kind of probe, so it is inlined even in userspace.
    pub contextual: bool,
    /// It needs something that only userspace has.
    pub user_only: bool,
    /// It asks about the task that was interrupted.
    pub needs_task: bool,
    /// It is recursive, or calls a function that is.
    pub recurses: bool,
}

impl Effects {
    pub fn of_op(op: &Op) -> Effects {
        let none = Effects::default();
        match op {
            Op::Intrinsic(intrinsic) => {
                let signature = intrinsic.signature();
                Effects {
                    stateful: !matches!(signature.effect, Effect::Pure | Effect::Output),
                    prints: signature.effect == Effect::Output,
                    raises: false,
                    contextual: matches!(signature.runs_in, RunsIn::Kernel | RunsIn::Compiler)
                        && *intrinsic != Intrinsic::Spend,
                    user_only: signature.runs_in == RunsIn::User,
                    needs_task: matches!(signature.runs_in, RunsIn::Kernel | RunsIn::Task),
                    recurses: false,
                }
            }
            Op::Print(_) => Effects { prints: true, ..none },
            Op::Format(format) => {
                let raw = |kind| matches!(kind, Kind::Binary | Kind::Memory | Kind::HexMemory);
                Effects {
                    user_only: format.conversions().any(|conversion| raw(conversion.kind)),
                    ..none
                }
            }
            Op::Symbol(_) => Effects { stateful: true, ..none },
            op => Effects { stateful: op.global().is_some(), ..none },
        }
    }

    fn join(self, other: Effects) -> Effects {
        Effects {
            stateful: self.stateful || other.stateful,
            prints: self.prints || other.prints,
            raises: self.raises || other.raises,
            contextual: self.contextual || other.contextual,
            user_only: self.user_only || other.user_only,
            needs_task: self.needs_task || other.needs_task,
            recurses: self.recurses || other.recurses,
        }
    }
}

/// The effects of each function of a module.
pub struct Summaries {
    effects: IndexVec<FunctionId, Effects>,
    /// Each set of functions that call each other.
    circles: Vec<Vec<FunctionId>>,
}

impl Summaries {
    pub fn of(module: &Module) -> Summaries {
        let count = module.functions.len();
        let mut calls = DiGraph::<(), ()>::with_capacity(count, count);
        (0..count).for_each(|_| _ = calls.add_node(()));
        for (caller, function) in module.functions.iter().enumerate() {
            calls.extend_with_edges(
                function
                    .callees()
                    .map(|callee| (NodeIndex::new(caller), NodeIndex::from(callee.0))),
            );
        }
        let mut summaries =
            Summaries { effects: module.per_function(Effects::default()), circles: Vec::new() };
        // Callees come first.
        for group in petgraph::algo::kosaraju_scc(&calls) {
            let recursive = group.len() > 1 || calls.contains_edge(group[0], group[0]);
            // Too deep a recursion is an error, and one that a kernel handler must not leave for later.
            let start = Effects { raises: recursive, recurses: recursive, ..Effects::default() };
            let effects = group
                .iter()
                .map(|node| summaries.within(&module.functions[node.index()]))
                .fold(start, Effects::join);
            let group = group.iter().map(|node| FunctionId(node.index() as u32));
            group.clone().for_each(|id| summaries.effects[id] = effects);
            summaries.circles.extend(recursive.then(|| group.collect()));
        }
        summaries
    }

    /// The effects of a function that only calls those of the module.
    pub fn within(&self, function: &Function) -> Effects {
        let own = function.insts().map(|inst| self.of_op(&inst.op));
        let ends = function.blocks.iter().map(|block| match block.terminator {
            Terminator::Raise { .. } => Effects { raises: true, ..Effects::default() },
            Terminator::Invoke { callee, .. } => Effects { raises: false, ..self[callee] },
            _ => Effects::default(),
        });
        own.chain(ends).fold(Effects::default(), Effects::join)
    }

    pub fn of_op(&self, op: &Op) -> Effects {
        if let Op::Call(callee) = op { self[*callee] } else { Effects::of_op(op) }
    }

    pub fn is_recursive(&self, id: FunctionId) -> bool {
        !self.circle(id).is_empty()
    }

    /// The functions that it calls and that call it again, with itself; none unless it is recursive.
    pub fn circle(&self, id: FunctionId) -> &[FunctionId] {
        let mut circles = self.circles.iter().take_while(|_| self[id].recurses);
        circles.find(|circle| circle.contains(&id)).map_or(&[], Vec::as_slice)
    }

    /// Whether a kernel handler may leave a call to userspace: it only computes a string, or only
    /// prints. An error of the script's own must stop its handler at once; a tapset's complaint
    /// about a value that is only printed can wait.
    pub fn is_deferrable(&self, id: FunctionId, module: &Module) -> bool {
        let effects = self[id];
        !effects.stateful
            && match module[id].result {
                Some(Type::Long) => false,
                Some(_) => !effects.prints && (module[id].library || !effects.raises),
                None => effects.prints && !effects.raises,
            }
    }
}

impl std::ops::Index<FunctionId> for Summaries {
    type Output = Effects;
    fn index(&self, id: FunctionId) -> &Effects {
        &self.effects[id]
    }
}

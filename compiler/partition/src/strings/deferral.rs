//! Decides which strings the kernel spells out, and which it leaves to userspace.
//!
//! A string is *needed* if a kernel handler inspects it or uses it as a key. Whatever makes a string
//! that is not needed is deferred. Some strings, such as symbol names, are *remote*: only userspace
//! can spell them out. They may be keys too, but are an error where they are needed.

use rtap_diagnostic::Diagnostic;
use rtap_ir::builder::definitions;
use rtap_ir::stacks::Style;
use rtap_ir::{
    Effect, Function, GlobalId, Inst, Intrinsic, Module, Op, Order, SortBy, Span, Value,
};
use rtap_optimise::Summaries;
use rustc_hash::{FxHashMap, FxHashSet};

use super::captures::constant_pattern;
use super::emptiness::{Emptiness, emptiness, only_tested};
use super::graph::{Node, Passage, StringGraph};

pub struct Deferral {
    graph: StringGraph,
    /// Why each node's bytes are needed.
    needed: Vec<Option<Span>>,
    /// The nodes that a deferrable instruction defines.
    computed: Vec<bool>,
    term: Vec<bool>,
    /// The remote strings, where they are made.
    origins: Vec<(Node, Span)>,
    /// For the text that shows all of a captured stack: how it is captured, and the style.
    stacks: FxHashMap<Node, (Op, Style)>,
    /// The strings of which it is known whether they are empty.
    emptiness: FxHashMap<Node, Emptiness>,
    /// The strings that a handler compares with `""`.
    tests: Vec<(Node, Span)>,
    /// The strings that such a test sees as terms, which must be empty just when their text is.
    tested: FxHashSet<Node>,
}

/// Whether userspace can compute the instruction's result from its arguments.
fn is_deferrable(inst: &Inst, function: &Function) -> bool {
    let pure = match inst.op {
        Op::Concat
        | Op::Format(_)
        | Op::Table(_)
        | Op::Call(_)
        | Op::Intrinsic(Intrinsic::SiteText) => true,
        Op::Intrinsic(intrinsic) => intrinsic.signature().effect == Effect::Pure,
        _ => false,
    };
    pure && inst.results.first().is_some_and(|&result| function.type_of(result).bound().is_some())
}

/// Whether all that the instruction does is for the user to see.
pub fn is_output(inst: &Inst) -> bool {
    match inst.op {
        Op::Print(_) => true,
        Op::Call(_) => inst.results.is_empty(),
        Op::Intrinsic(intrinsic) => intrinsic.signature().effect == Effect::Output,
        _ => false,
    }
}

impl Deferral {
    pub fn of(functions: &[&Function], module: &Module, summaries: &Summaries) -> Deferral {
        let graph = StringGraph::of(functions, module);
        let count = graph.node_count();
        let mut deferral = Deferral {
            graph,
            needed: vec![None; count],
            computed: vec![false; count],
            term: vec![false; count],
            origins: Vec::new(),
            stacks: FxHashMap::default(),
            emptiness: FxHashMap::default(),
            tests: Vec::new(),
            tested: FxHashSet::default(),
        };
        let mut needs = Vec::new();
        for (index, function) in functions.iter().enumerate() {
            deferral.survey(index, function, module, summaries, &mut needs);
        }

        let mut remote = vec![false; count];
        deferral.spread(
            deferral.origins.iter().map(|&(node, _)| node).collect(),
            &mut remote,
            |_, _| true,
        );
        for (node, span) in std::mem::take(&mut deferral.tests) {
            let origins =
                if remote[node.index()] { deferral.copied_from(node) } else { Vec::new() };
            if !origins.is_empty()
                && origins.iter().all(|origin| deferral.emptiness.contains_key(origin))
            {
                deferral.tested.extend(origins);
            } else {
                needs.push((node, span));
            }
        }
        // Equal keys must be equal bytes, and a string that grows in a loop has a bound as bytes.
        for (id, global) in module.globals.iter_enumerated() {
            let keys = (0..global.keys.len()).map(|column| deferral.graph.column(id, column));
            needs.extend(keys.filter(|key| !remote[key.index()]).map(|key| (key, global.span)));
        }
        for cycle in deferral.graph.cycles().filter(|cycle| cycle.len() > 1) {
            let grown = cycle
                .into_iter()
                .filter(|node| deferral.computed[node.index()] && !remote[node.index()]);
            needs.extend(grown.map(|node| (node, Span::default())));
        }
        deferral.need(needs);

        let deferred = (0..count).map(Node::new).filter(|&node| deferral.defers(node));
        let copies = deferred
            .flat_map(|node| deferral.graph.users(node))
            .filter(|&(_, passage)| passage == Passage::Copy);
        let carries = |node: Node, passage| {
            passage == Passage::Copy && deferral.needed[node.index()].is_none()
        };
        let mut term = vec![false; count];
        deferral.spread(
            copies
                .filter(|&(node, passage)| carries(node, passage))
                .map(|(node, _)| node)
                .collect(),
            &mut term,
            carries,
        );
        Deferral { term, ..deferral }
    }

    fn need(&mut self, mut needs: Vec<(Node, Span)>) {
        needs.reverse();
        while let Some((node, reason)) = needs.pop() {
            if self.needed[node.index()].is_none() {
                self.needed[node.index()] = Some(reason);
                needs.extend(self.graph.sources(node).map(|(source, _)| (source, reason)));
            }
        }
    }

    /// Takes an array's keys for needed, even if they are remote. Terms stay as they were found.
    pub fn need_keys(&mut self, id: GlobalId, module: &Module) {
        let keys = (0..module[id].keys.len()).map(|column| self.graph.column(id, column));
        self.need(keys.map(|key| (key, module[id].span)).collect());
    }

    fn survey(
        &mut self,
        index: usize,
        function: &Function,
        module: &Module,
        summaries: &Summaries,
        needs: &mut Vec<(Node, Span)>,
    ) {
        let definitions = definitions(function);
        let is_only_tested = only_tested(function, &definitions);
        let known = emptiness(function, &definitions).into_iter();
        self.emptiness.extend(known.map(|(value, known)| (self.graph.value(index, value), known)));
        for inst in function.insts() {
            if inst.op == Op::Intrinsic(Intrinsic::Length) && is_only_tested(inst.results[0]) {
                self.tests.push((self.graph.value(index, inst.args[0]), inst.span));
            } else if is_deferrable(inst, function) {
                let node = self.graph.value(index, inst.results[0]);
                self.computed[node.index()] = true;
                if summaries.of_op(&inst.op).user_only
                    && constant_pattern(inst, &definitions).is_none()
                {
                    self.origins.push((node, inst.span));
                }
                let operand = |nth: usize| Some(definitions[inst.args[nth]]?.op.clone());
                if inst.op == Op::Intrinsic(Intrinsic::StackText)
                    && let (Some(capture), Some(Op::Const(style))) = (operand(0), operand(1))
                    && Style::numbered(style).tells_stacks_apart()
                {
                    self.stacks.insert(node, (capture, Style::numbered(style)));
                }
            } else if let Op::Walk(id, _, Some(Order { by, .. })) = inst.op {
                let column = if let SortBy::Key(column) = by {
                    column.into()
                } else {
                    module[id].keys.len()
                };
                needs.push((self.graph.column(id, column), inst.span));
            } else if inst.op.global().is_none()
                && !is_output(inst)
                && !matches!(inst.op, Op::Fail(_))
            {
                needs
                    .extend(inst.args.iter().map(|&arg| (self.graph.value(index, arg), inst.span)));
            }
        }
    }

    /// Marks the nodes of `work`, and all that they flow into along the passages that are `followed`.
    fn spread(
        &self,
        mut work: Vec<Node>,
        marks: &mut [bool],
        followed: impl Fn(Node, Passage) -> bool,
    ) {
        while let Some(node) = work.pop() {
            if !std::mem::replace(&mut marks[node.index()], true) {
                work.extend(
                    self.graph
                        .users(node)
                        .filter(|&(user, passage)| followed(user, passage))
                        .map(|(user, _)| user),
                );
            }
        }
    }

    /// The strings that `node` can be a copy of, where they are made.
    fn copied_from(&self, node: Node) -> Vec<Node> {
        let (mut work, mut seen, mut origins) = (vec![node], FxHashSet::default(), Vec::new());
        while let Some(node) = work.pop() {
            if seen.insert(node) {
                let before = work.len();
                work.extend(
                    self.graph
                        .sources(node)
                        .filter(|&(_, passage)| passage == Passage::Copy)
                        .map(|(source, _)| source),
                );
                origins.extend((work.len() == before).then_some(node));
            }
        }
        origins
    }

    /// What is known of a string's emptiness, if a handler tests that without having its bytes.
    pub fn tested_emptiness(&self, function: usize, value: Value) -> Option<Emptiness> {
        let node = self.graph.value(function, value);
        self.emptiness.get(&node).copied().filter(|_| self.tested.contains(&node))
    }

    fn defers(&self, node: Node) -> bool {
        self.computed[node.index()] && self.needed[node.index()].is_none()
    }

    /// Refuses each use that needs a remote string.
    pub fn check(&self) -> Vec<Diagnostic> {
        let conflict = |&(node, made): &(Node, Span)| {
            let used = self.needed[node.index()]?;
            let error = Diagnostic::error(
                "this text is only known in userspace, so a kernel handler cannot inspect it",
            );
            let error = if used == made {
                error.at(used)
            } else {
                error.label(used, "its bytes are needed here").secondary(made, "it is made here")
            };
            Some(error
                .note("user symbols and stacks, source lines, histograms and local times are spelt out after the handler has run")
                .note("a kernel handler can print such text, store it, join it and count by it; test or split it in a timer or in `end`"))
        };
        self.origins.iter().filter_map(conflict).collect()
    }

    pub fn is_needed(&self, function: usize, value: Value) -> bool {
        self.needed[self.graph.value(function, value).index()].is_some()
    }

    pub fn is_needed_column(&self, global: GlobalId, column: usize) -> bool {
        self.needed[self.graph.column(global, column).index()].is_some()
    }

    /// Whether the instruction that defines `value` moves to userspace.
    pub fn is_deferred(&self, function: usize, value: Value) -> bool {
        self.defers(self.graph.value(function, value))
    }

    pub fn is_term(&self, function: usize, value: Value) -> bool {
        self.term[self.graph.value(function, value).index()]
    }

    pub fn is_term_column(&self, global: GlobalId, column: usize) -> bool {
        self.term[self.graph.column(global, column).index()]
    }

    pub fn has_term_keys(&self, id: GlobalId, module: &Module) -> bool {
        (0..module[id].keys.len()).any(|column| self.is_term_column(id, column))
    }

    /// Whether different terms among an array's keys may spell the same text.
    pub fn has_ambiguous_keys(&self, id: GlobalId, module: &Module) -> bool {
        let mut terms = (0..module[id].keys.len()).filter(|&it| self.is_term_column(id, it));
        terms.any(|column| !self.has_one_term_for_each_text(id, column))
    }

    /// Whether two terms in a column are equal just when their texts are. That holds if they are all
    /// one kind of stack, shown whole in one style.
    fn has_one_term_for_each_text(&self, global: GlobalId, column: usize) -> bool {
        let origins = self.copied_from(self.graph.column(global, column));
        let kinds: FxHashSet<_> = origins.iter().map(|origin| self.stacks.get(origin)).collect();
        kinds.len() == 1 && !kinds.contains(&None)
    }
}

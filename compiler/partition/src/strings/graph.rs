//! How strings flow through the kernel functions, and from one to another through globals.

use petgraph::Direction;
use petgraph::graph::{DiGraph, NodeIndex};
use petgraph::visit::EdgeRef;
use rtap_ir::{Function, Global, GlobalId, Idx, IndexVec, Inst, Module, Op, Value};

pub type Node = NodeIndex;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Passage {
    /// The same string: along an edge, or into or out of a global.
    Copy,
    /// The string goes into making the other.
    Operand,
}

/// A node for each value of each function, and for each key and the value of each global.
pub struct StringGraph {
    edges: DiGraph<(), Passage>,
    first_value: Vec<usize>,
    first_column: IndexVec<GlobalId, usize>,
}

/// The column of a global that each of an instruction's first arguments is for. The column after
/// the keys is the value.
pub fn argument_columns(op: &Op, global: &Global) -> impl Iterator<Item = usize> + use<> {
    let arity = global.keys.len();
    op.keys(arity).columns().chain(matches!(op, Op::Store(_)).then_some(arity))
}

impl StringGraph {
    pub fn of(functions: &[&Function], module: &Module) -> StringGraph {
        let mut graph = DiGraph::new();
        let mut reserve = |count: usize| {
            let first = graph.node_count();
            (0..count).for_each(|_| _ = graph.add_node(()));
            first
        };
        let first_value = functions.iter().map(|function| reserve(function.types.len())).collect();
        let first_column =
            module.globals.iter().map(|global| reserve(global.keys.len() + 1)).collect();
        let mut graph = StringGraph { edges: graph, first_value, first_column };
        for (index, function) in functions.iter().enumerate() {
            function.insts().for_each(|inst| graph.add_inst(index, function, inst, module));
            for edge in function.blocks.iter().flat_map(|block| block.terminator.edges()) {
                for (&arg, &param) in edge.args.iter().zip(&function[edge.to].params) {
                    if function.type_of(arg).bound().is_some() {
                        graph.edges.add_edge(
                            graph.value(index, arg),
                            graph.value(index, param),
                            Passage::Copy,
                        );
                    }
                }
            }
        }
        graph
    }

    fn add_inst(&mut self, index: usize, function: &Function, inst: &Inst, module: &Module) {
        let is_buffer = |value: Value| function.type_of(value).bound().is_some();
        let Some(id) = inst.op.global() else {
            if let Some(&result) = inst.results.first().filter(|&&result| is_buffer(result)) {
                for &arg in inst.args.iter().filter(|&&arg| is_buffer(arg)) {
                    self.edges.add_edge(
                        self.value(index, arg),
                        self.value(index, result),
                        Passage::Operand,
                    );
                }
            }
            return;
        };
        for (column, &arg) in argument_columns(&inst.op, &module[id]).zip(&inst.args) {
            if is_buffer(arg) {
                self.edges.add_edge(self.value(index, arg), self.column(id, column), Passage::Copy);
            }
        }
        let (first, loaded) = match inst.op {
            Op::Load(_) => (module[id].keys.len(), inst.results.as_slice()),
            Op::Step(_) => (0, &inst.results[1..]),
            _ => return,
        };
        for (column, &result) in (first..).zip(loaded) {
            if is_buffer(result) {
                self.edges.add_edge(
                    self.column(id, column),
                    self.value(index, result),
                    Passage::Copy,
                );
            }
        }
    }

    pub fn node_count(&self) -> usize {
        self.edges.node_count()
    }

    pub fn value(&self, function: usize, value: Value) -> Node {
        Node::new(self.first_value[function] + value.index())
    }

    pub fn column(&self, global: GlobalId, column: usize) -> Node {
        Node::new(self.first_column[global] + column)
    }

    /// The nodes that `node` flows into.
    pub fn users(&self, node: Node) -> impl Iterator<Item = (Node, Passage)> {
        self.edges.edges(node).map(|edge| (edge.target(), *edge.weight()))
    }

    /// The nodes that flow into `node`.
    pub fn sources(&self, node: Node) -> impl Iterator<Item = (Node, Passage)> {
        self.edges
            .edges_directed(node, Direction::Incoming)
            .map(|edge| (edge.source(), *edge.weight()))
    }

    /// The groups of nodes that flow into each other, sources first.
    pub fn cycles(&self) -> impl Iterator<Item = Vec<Node>> + use<> {
        petgraph::algo::kosaraju_scc(&self.edges).into_iter().rev()
    }
}

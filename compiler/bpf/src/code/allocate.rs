//! Register allocation, by colouring the graph of the variables that are live at the same time.

use rtap_asm::Reg;
use rtap_ir::{IndexVec, index_vec};

use super::{Code, Label, Operand, Step, Var};

/// R4 and R5 are kept free for the operands that are not in a register.
const VOLATILE: [Reg; 4] = [Reg::R1, Reg::R2, Reg::R3, Reg::R0];
const PRESERVED: [Reg; 4] = [Reg::R6, Reg::R7, Reg::R8, Reg::R9];
pub const ARGUMENTS: [Reg; 5] = [Reg::R1, Reg::R2, Reg::R3, Reg::R4, Reg::R5];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Allocation {
    Reg(Reg),
    /// The nth word of the stack below the function's own locals.
    Spilled(u32),
}

/// The live variables, kept up while going through a function from its end.
pub struct Liveness {
    pub live: Vec<Var>,
    at_labels: IndexVec<Label, Vec<Var>>,
}

impl Liveness {
    pub fn new(code: &Code) -> Liveness {
        Liveness { live: Vec::new(), at_labels: index_vec![Vec::new(); code.labels as usize] }
    }

    /// Makes `live` what is live after `step`.
    pub fn reach(&mut self, step: &Step) {
        if !step.falls_through() {
            self.live.clear();
        }
        if let Some(label) = step.target() {
            include(&mut self.live, &self.at_labels[label]);
        }
    }

    /// Makes `live` what is live before it.
    pub fn pass(&mut self, step: &Step) {
        self.live.retain(|var| !step.defined().contains(var));
        include(&mut self.live, &step.used());
        if let Step::Bind(label) = step {
            self.at_labels[*label] = self.live.clone();
        }
    }
}

fn include(set: &mut Vec<Var>, more: &[Var]) {
    for var in more {
        if !set.contains(var) {
            set.push(*var);
        }
    }
}

#[derive(Clone, Default)]
struct Node {
    conflicts: Vec<Var>,
    /// Sharing a register with one of these saves a move, and so does having one of `wanted`.
    partners: Vec<Var>,
    wanted: Vec<Reg>,
    uses: u32,
    crosses_call: bool,
    crosses_exchange: bool,
}

/// The register or word of each variable.
pub fn allocate(code: &Code) -> IndexVec<Var, Allocation> {
    let nodes = graph(code);
    // A variable that crosses no call is mostly short-lived, and has four registers to itself.
    let mut order: Vec<Var> = nodes.indices().filter(|&var| nodes[var].uses > 0).collect();
    order.sort_by_key(|&var| match &nodes[var] {
        node if node.crosses_call => (0, std::cmp::Reverse(node.uses)),
        _ => (1, std::cmp::Reverse(0)),
    });

    let mut allocations: IndexVec<Var, Option<Allocation>> = index_vec![None; nodes.len()];
    for var in order {
        let node = &nodes[var];
        let allocation_of = |var: &Var| allocations[*var];
        let taken: Vec<Allocation> = node.conflicts.iter().filter_map(allocation_of).collect();
        let allowed = |own: &Allocation| match *own {
            _ if taken.contains(own) => false,
            Allocation::Reg(Reg::R0) if node.crosses_exchange => false,
            Allocation::Reg(reg) if VOLATILE.contains(&reg) => !node.crosses_call,
            Allocation::Reg(reg) => PRESERVED.contains(&reg),
            Allocation::Spilled(_) => true,
        };
        let partners = node.partners.iter().filter_map(allocation_of);
        let wanted_by_partners = node.partners.iter().flat_map(|var| &nodes[*var].wanted);
        let registers = wanted_by_partners.chain(&VOLATILE).chain(&PRESERVED);
        allocations[var] = (partners.filter(|own| matches!(own, Allocation::Reg(_))))
            .chain(node.wanted.iter().chain(registers).copied().map(Allocation::Reg))
            .chain((0..).map(Allocation::Spilled))
            .find(allowed);
    }
    allocations.into_iter().map(|own| own.unwrap_or(Allocation::Reg(Reg::R0))).collect()
}

fn graph(code: &Code) -> IndexVec<Var, Node> {
    let mut nodes: IndexVec<Var, Node> = index_vec![Node::default(); code.vars as usize];
    let mut liveness = Liveness::new(code);
    for (step, _) in code.steps.iter().rev() {
        liveness.reach(step);
        for &dst in step.defined() {
            nodes[dst].uses += 1;
            for &other in liveness.live.iter().chain(step.defined()).filter(|&&other| other != dst)
            {
                nodes[dst].conflicts.push(other);
                let node = &mut nodes[other];
                node.conflicts.push(dst);
                node.crosses_call |= matches!(step, Step::Call { .. });
                node.crosses_exchange |= matches!(step, Step::CompareExchange { .. });
            }
        }
        step.used().into_iter().for_each(|var| nodes[var].uses += 1);

        let mut want = |operand: Operand, reg| {
            operand.var().into_iter().for_each(|var| nodes[var].wanted.push(reg));
        };
        match *step {
            Step::Params(ref params) => {
                params.iter().zip(ARGUMENTS).for_each(|(&param, reg)| want(param.into(), reg));
            }
            Step::Call { dst, ref args, .. } => {
                want(dst.into(), Reg::R0);
                args.iter().zip(ARGUMENTS).for_each(|(&arg, reg)| want(arg, reg));
            }
            Step::CompareExchange { dst, .. } => want(dst.into(), Reg::R0),
            Step::Return(value) => want(value, Reg::R0),
            Step::Set { dst, src }
            | Step::Alu { dst, a: src, .. }
            | Step::Unary { dst, src, .. }
            | Step::Limit { dst, src, .. } => {
                if let Some(src) = src.var() {
                    nodes[dst].partners.push(src);
                    nodes[src].partners.push(dst);
                }
            }
            _ => {}
        }
        liveness.pass(step);
    }
    nodes
}

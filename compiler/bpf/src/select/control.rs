//! Blocks, edges and loops.
//!
//! Each outermost loop, with all the loops inside it, is one callback of `bpf_loop`. A call runs
//! from a loop's header to the next backward edge or exit, and leaves in scratch the number of the
//! block to go on at. So nesting costs no frames, and `break`, `return` and `catch` are alike.

use rtap_asm::{Cond, Helper, Routine};
use rtap_diagnostic::Diagnostic;
use rtap_ir::abi::{self, Loss};
use rtap_ir::{BlockId, Edge, Terminator, Type, Value};

use super::scratch::{GATE, RESUME};
use super::storage::Storage;
use super::{Frame, Selector, control, count};
use crate::code::{AGAIN, Code, DONE, Label, MAX_TURNS, Operand, args};

/// The ends of the main function.
#[derive(Clone, Copy)]
pub struct Exits {
    pub leave: Label,
    release: Label,
    /// These count the run as unfinished. They are indexed by whether it holds scratch, and a lock.
    stops: [[Label; 2]; 2],
}

impl Exits {
    pub fn new(code: &mut Code) -> Exits {
        Exits { leave: code.label(), release: code.label(), stops: [code.labels(), code.labels()] }
    }

    fn stop(self, holds_scratch: bool, holds_lock: bool) -> Label {
        self.stops[usize::from(holds_scratch)][usize::from(holds_lock)]
    }
}

/// A loop whose callback is being written.
pub struct Nest {
    header: BlockId,
    last: BlockId,
    /// The function that is not being written at the moment: the callback, or else the main one.
    parked: (Code, Frame),
    stop: Label,
    callback: Routine,
}

impl Selector<'_> {
    pub(super) fn handler(&mut self) -> Result<(), Diagnostic> {
        // On a perf event, 0 would hide the system call from every other tracer.
        let result = i32::from(matches!(self.unit.kind, rtap_ir::ProgramKind::Syscall { .. }));
        let open = self.code.label();
        self.code.span = self.function.span;
        self.code.unpreempted =
            self.module.features.preemption_guard.filter(|_| self.shares_its_stack());
        self.code.load_into(self.gate, control(abi::GATE));
        if self.unit.kind != rtap_ir::ProgramKind::Instant {
            self.code.branch(Cond::Set, self.gate, abi::GATE_OPEN as i64, open);
            self.code.ret(result);
        }
        self.code.bind(open);
        // What `begin` and timers wrote before they changed the gate is read after it.
        self.fence();
        if self.holds_scratch(BlockId(0)) {
            self.claim_scratch();
        }

        for id in self.function.block_ids() {
            self.block = id;
            self.position = self.flow.starts[id];
            self.holds_lock = self.lock_holders[id];
            match self.flow.nest(id) {
                None => self.body()?,
                Some(header) => self.body_in_loop(header)?,
            }
        }

        let (Exits { leave, release, stops }, unfinished) =
            (self.exits, self.losses(Loss::Unfinished));
        self.code.span = self.function.span;
        for ([unlocked, locked], exit) in stops.into_iter().zip([leave, release]) {
            self.code.bind(locked);
            self.release_lock();
            self.code.bind(unlocked);
            count(&mut self.code, unfinished);
            self.code.jump(exit);
        }
        self.code.bind(release);
        self.release_scratch();
        self.code.bind(leave);
        self.code.ret(result);
        Ok(())
    }

    /// Whether a run that preempted this one would write over its stack.
    pub(super) fn shares_its_stack(&self) -> bool {
        self.module.features.per_cpu_stacks
            && matches!(self.unit.kind, rtap_ir::ProgramKind::Uprobe { .. })
    }

    /// Where to go if the handler cannot go on, or if a bound that the verifier needs to be shown
    /// does not hold.
    pub(super) fn stop(&self) -> Label {
        match self.nests.iter().find(|nest| Some(nest.header) == self.flow.nest(self.block)) {
            Some(nest) => nest.stop,
            None => self.exits.stop(self.holds_scratch(self.block), self.holds_lock),
        }
    }

    /// The gate word, as the handler last read it.
    pub(super) fn gate(&mut self) -> Operand {
        let in_loop = self.flow.nest(self.block).is_some();
        if in_loop || (self.gate_in_scratch && self.holds_scratch(self.block)) {
            self.code.load(self.frame.scratch.at(GATE)).into()
        } else {
            self.gate.into()
        }
    }

    /// The caller sees to its order after what came before. What follows takes its addresses from it.
    pub(super) fn read_gate_anew(&mut self) {
        self.code.load_into(self.gate, control(abi::GATE));
        if self.gate_in_scratch && self.holds_scratch(self.block) {
            self.code.store(self.frame.scratch.at(GATE), self.gate);
        }
    }

    fn body(&mut self) -> Result<(), Diagnostic> {
        let (function, id) = (self.function, self.block);
        let label = self.block_label(id);
        self.code.bind(label);
        self.inherit_known();
        for inst in &function[id].insts {
            self.code.span = inst.span;
            self.instruction(inst)?;
            self.position += 1;
        }
        self.known_at_ends[id] = std::mem::take(&mut self.known);
        match &function[id].terminator {
            Terminator::Jump(edge) => self.edge(edge),
            Terminator::Branch { condition, then, otherwise } => {
                let other = self.code.label();
                self.branch_unless(*condition, other);
                self.edge(then);
                self.code.bind(other);
                self.edge(otherwise);
            }
            Terminator::Return(_) if self.holds_scratch(id) => self.code.jump(self.exits.release),
            Terminator::Return(_) => self.code.jump(self.exits.leave),
            Terminator::Raise { .. } | Terminator::Invoke { .. } => {
                return Err(self.fault("a kernel handler raises or calls"));
            }
        }
        Ok(())
    }

    /// A block's label in the function that is being written.
    fn block_label(&mut self, block: BlockId) -> Label {
        *self.frame.labels.entry(block).or_insert_with(|| self.code.label())
    }

    fn edge(&mut self, edge: &Edge) {
        let (from, to) = (self.block, edge.to);
        let nest = self.flow.nest(from);
        if !self.holds_scratch(from) && self.holds_scratch(to) {
            self.claim_scratch();
        }
        self.pass_arguments(edge);
        if nest.is_some() && (to <= from || self.flow.nest(to) != nest) {
            self.code.store(self.frame.scratch.at(RESUME), to.0);
            self.code.ret(if to <= from { AGAIN } else { DONE });
        } else {
            self.go_on(from, to);
        }
    }

    fn go_on(&mut self, from: BlockId, to: BlockId) {
        if self.holds_scratch(from) && !self.holds_scratch(to) {
            self.release_scratch();
        }
        let label = self.block_label(to);
        self.code.jump(label);
    }

    fn pass_arguments(&mut self, edge: &Edge) {
        let params = &self.function[edge.to].params;
        let live = &self.flow.live_in[edge.to];
        let pairs = params.iter().copied().zip(edge.args.iter().copied());
        let moves: Vec<(Value, Value)> =
            pairs.filter(|(param, arg)| param != arg && live.contains(param)).collect();
        // A loop may pass one of its header's parameters for another.
        let mut saved = Vec::new();
        for &(param, arg) in moves.iter().filter(|(_, arg)| params.contains(arg)) {
            let ty = self.type_of(arg);
            let copy = self.temporary(ty.stored_size());
            self.write(copy, ty, arg, false);
            saved.push((param, copy, ty));
        }
        for &(param, arg) in moves.iter().filter(|(_, arg)| !params.contains(arg)) {
            let ty = self.type_of(param);
            if ty == Type::Long && !self.plan.in_scratch[param] {
                let place = &mut self.storage[param];
                let var =
                    match *place.get_or_insert_with(|| Storage::Operand(self.code.var().into())) {
                        Storage::Operand(Operand::Var(var)) => var,
                        _ => unreachable!("a parameter's place is made here"),
                    };
                let arg = self.long(arg);
                self.code.set(var, arg);
            } else {
                let home = self.address(param);
                self.write(home, ty, arg, false);
            }
        }
        saved.into_iter().for_each(|(param, copy, ty)| self.read(param, copy, ty));
    }

    fn body_in_loop(&mut self, header: BlockId) -> Result<(), Diagnostic> {
        self.scratch();
        if self.block == header {
            self.open_nest(header);
        }
        let index = self.nests.iter().position(|nest| nest.header == header);
        let index = index.ok_or_else(|| self.fault("a loop is entered past its header"))?;
        self.switch_function(index);
        self.body()?;
        self.switch_function(index);
        if self.block == self.nests[index].last {
            let nest = self.nests.remove(index);
            self.close_nest(nest);
        }
        Ok(())
    }

    fn switch_function(&mut self, nest: usize) {
        let (code, frame) = &mut self.nests[nest].parked;
        std::mem::swap(&mut self.code, code);
        std::mem::swap(&mut self.frame, frame);
    }

    fn members(&self, header: BlockId) -> Vec<BlockId> {
        self.function.block_ids().filter(|&id| self.flow.nest(id) == Some(header)).collect()
    }

    /// Starts the callback, and writes the main function's call of it.
    fn open_nest(&mut self, header: BlockId) {
        let members = self.members(header);
        let (mut code, [_turn, pointers]) = Code::new();
        code.span = self.function[header].insts.first().map_or(self.code.span, |inst| inst.span);
        let given = [0, 8].map(|offset| code.load(pointers.at(offset)));
        let mut frame = Frame::new(&mut code, self.module, given);
        let resume = code.load(frame.scratch.at(RESUME));
        for &inner in members[1..].iter().filter(|&&id| self.flow.is_header(id)) {
            let label = code.label();
            frame.labels.insert(inner, label);
            code.branch(Cond::Eq, resume, inner.0, label);
        }

        let label = self.block_label(header);
        self.code.bind(label);
        let callback = self.routines.declare("loop");
        let (pointers, slot) = (self.temporary_on_stack(16), self.frame.scratch);
        self.code.store(pointers, self.frame.context);
        self.code.store(pointers + 8, slot);
        self.code.store(slot.at(RESUME), header.0);
        self.code.call(Helper::Loop, args![MAX_TURNS, callback, pointers, 0]);

        let resume = self.code.load(slot.at(RESUME));
        let successors = members.iter().flat_map(|&id| self.function[id].terminator.successors());
        let mut exits: Vec<BlockId> = successors.filter(|to| !members.contains(to)).collect();
        exits.sort();
        exits.dedup();
        for exit in exits {
            let other = self.code.label();
            self.code.branch(Cond::Ne, resume, exit.0, other);
            self.go_on(header, exit);
            self.code.bind(other);
        }
        self.code.jump(self.exits.stop(true, self.holds_lock));

        let (stop, last) = (code.label(), members[members.len() - 1]);
        self.nests.push(Nest { header, last, parked: (code, frame), stop, callback });
    }

    fn close_nest(&mut self, nest: Nest) {
        let (mut code, frame) = nest.parked;
        code.bind(nest.stop);
        code.store(frame.scratch.at(RESUME), nest.header.0);
        code.ret(DONE);
        self.written.push((nest.callback, code));
    }
}

//! Turns steps into instructions, once each variable has a register or word.

use rtap_asm::{self as asm, Alu, Assembler, Atomic, Cond, Reg, Size, Source};
use rtap_ir::{IndexVec, PreemptionGuard};

use super::allocate::{ARGUMENTS, Allocation};
use super::{Address, Base, Callee, Code, Label, Operand, Step, Unary, Var};

/// For a result or a value that has no register.
const FIRST: Reg = Reg::R4;
/// For an address or a second operand that has none.
const SECOND: Reg = Reg::R5;

struct Emitter<'a> {
    asm: Assembler,
    allocations: &'a IndexVec<Var, Allocation>,
    labels: IndexVec<Label, asm::Label>,
    locals: u32,
    unpreempted: Option<PreemptionGuard>,
}

pub fn emit(code: &Code, allocations: &IndexVec<Var, Allocation>) -> Assembler {
    let mut asm = Assembler::new();
    let words =
        allocations.iter().map(|own| if let Allocation::Spilled(nth) = own { nth + 1 } else { 0 });
    let size = code.frame_size + 8 * words.max().unwrap_or(0);
    let deepest = asm.reserve(size);
    if let Some(guard) = code.unpreempted {
        asm.mov(Reg::R6, Reg::R1);
        asm.call_kernel(guard.disable);
        asm.mov(Reg::R1, Reg::R6);
    }
    // The verifier of Linux 6.12 fails with "BUG backtracking" if it merges a path on which a helper
    // has just grown the stack with one that stored a number there. So the stack never grows later.
    if size > 8 {
        asm.store(Size::U64, Reg::Frame, deepest, 0);
    }
    let labels = (0..code.labels).map(|_| asm.label()).collect();
    let mut emitter = Emitter {
        asm,
        allocations,
        labels,
        locals: code.frame_size,
        unpreempted: code.unpreempted,
    };
    for (step, span) in &code.steps {
        emitter.asm.set_span(*span);
        emitter.step(step);
    }
    emitter.asm
}

impl Emitter<'_> {
    fn step(&mut self, step: &Step) {
        match *step {
            Step::Params(ref params) => self.receive(params),
            Step::Set { dst, src } => {
                let reg = self.register(dst).unwrap_or_else(|| self.value(src, FIRST));
                if self.register(dst).is_some() {
                    self.put(reg, src);
                }
                self.keep(dst, reg);
            }
            Step::Alu { op, dst, a, b } => self.alu(op, dst, a, b),
            Step::Unary { op, dst, src } => {
                let reg = self.start(dst, src);
                match op {
                    Unary::Negate => self.asm.negate(reg),
                    Unary::SwapBytes => self.asm.swap_bytes(reg),
                    Unary::ForgetType => self.asm.forget_type(reg),
                }
                self.keep(dst, reg);
            }
            Step::Limit { dst, src, max, above } => {
                let reg = self.start(dst, src);
                if let Some(above) = above {
                    self.asm.branch(Cond::Gt, reg, max as i32, self.labels[above]);
                } else {
                    let within = self.asm.label();
                    self.asm.branch(Cond::Le, reg, max as i32, within);
                    self.asm.mov(reg, max as i32);
                    self.asm.bind(within);
                }
                self.keep(dst, reg);
            }
            Step::Load { size, dst, from } => {
                let (base, offset) = self.memory(from);
                let reg = self.register(dst).unwrap_or(FIRST);
                self.asm.load(size, reg, base, offset);
                self.keep(dst, reg);
            }
            Step::Store { size, to, value } => {
                let (base, offset) = self.memory(to);
                let value = self.source(value, FIRST);
                self.asm.store(size, base, offset, value);
            }
            Step::Atomic { op, at, value } => {
                let (base, offset) = self.memory(at);
                let value = self.value(value, FIRST);
                self.asm.atomic(op, Size::U64, base, offset, value);
            }
            Step::FetchAdd { dst, at, value } => {
                let (base, offset) = self.memory(at);
                self.put(FIRST, value);
                self.asm.atomic(Atomic::FetchAdd, Size::U64, base, offset, FIRST);
                self.keep(dst, FIRST);
            }
            Step::CompareExchange { size, dst, at, expected, new } => {
                self.put(SECOND, at.into());
                self.put(FIRST, new);
                self.put(Reg::R0, expected);
                self.asm.atomic(Atomic::CompareExchange, size, SECOND, 0, FIRST);
                self.keep(dst, Reg::R0);
            }
            Step::Call { callee, dst, ref args } => {
                self.pass(args);
                match callee {
                    Callee::Helper(helper) | Callee::Query(helper) => self.asm.call(helper),
                    Callee::Routine(routine) => self.asm.call_routine(routine),
                    Callee::Kernel(btf_id) => self.asm.call_kernel(btf_id),
                }
                self.keep(dst, Reg::R0);
            }
            Step::Bind(label) => self.asm.bind(self.labels[label]),
            Step::Jump(label) => self.asm.jump(self.labels[label]),
            Step::Branch { cond, a, b, to } => {
                let (a, b) = (self.value(a, FIRST), self.source(b, SECOND));
                self.asm.branch(cond, a, b, self.labels[to]);
            }
            Step::Return(value) => {
                if let Some(guard) = self.unpreempted {
                    self.asm.call_kernel(guard.enable);
                }
                self.put(Reg::R0, value);
                self.asm.exit();
            }
        }
    }

    fn alu(&mut self, op: Alu, dst: Var, mut a: Operand, mut b: Operand) {
        let own = self.register(dst);
        let in_own = |operand: Operand| own.is_some() && self.holder(operand) == own;
        let commutes = matches!(op, Alu::Add | Alu::Mul | Alu::And | Alu::Or | Alu::Xor);
        if commutes
            && (in_own(b) || matches!(a, Operand::Imm(_)))
            && !matches!(a, Operand::Address(_))
        {
            (a, b) = (b, a);
        }
        let reg = own.filter(|_| a == b || !in_own(b)).unwrap_or(FIRST);
        let source = match (op, b) {
            // The verifier refuses a literal 0 here, even in code that never runs.
            (Alu::Div | Alu::Mod, Operand::Imm(0)) => self.value(b, SECOND).into(),
            _ => self.source(b, SECOND),
        };
        self.put(reg, a);
        self.asm.alu(op, reg, source);
        self.keep(dst, reg);
    }

    fn receive(&mut self, params: &[Var]) {
        let mut moves = Vec::new();
        for (&param, from) in params.iter().zip(ARGUMENTS) {
            match self.register(param) {
                Some(to) => moves.push((to, from)),
                None => self.keep(param, from),
            }
        }
        self.shuffle(moves, SECOND);
    }

    fn pass(&mut self, args: &[Operand]) {
        let args = || args.iter().copied().zip(ARGUMENTS);
        let moves = args().filter_map(|(arg, to)| Some((to, self.holder(arg)?))).collect();
        self.shuffle(moves, Reg::R0);
        for (arg, to) in args() {
            match (arg, self.holder(arg)) {
                (_, None) => self.put(to, arg),
                (Operand::Address(address), _) => self.asm.address(to, to, address.offset),
                _ => {}
            }
        }
    }

    /// Makes moves `(to, from)` as if at once. `spare` is the destination of none.
    fn shuffle(&mut self, mut moves: Vec<(Reg, Reg)>, spare: Reg) {
        moves.retain(|(to, from)| to != from);
        while !moves.is_empty() {
            match moves.iter().position(|(to, _)| moves.iter().all(|(_, from)| from != to)) {
                Some(free) => {
                    let (to, from) = moves.remove(free);
                    self.asm.mov(to, from);
                }
                None => {
                    self.asm.mov(spare, moves[0].1);
                    moves[0].1 = spare;
                }
            }
        }
    }

    fn register(&self, var: Var) -> Option<Reg> {
        match self.allocations[var] {
            Allocation::Reg(reg) => Some(reg),
            Allocation::Spilled(_) => None,
        }
    }

    /// The register of the variable that `operand` uses.
    fn holder(&self, operand: Operand) -> Option<Reg> {
        self.register(operand.var()?)
    }

    fn spill_offset(&self, nth: u32) -> i16 {
        -((self.locals + 8 * (nth + 1)) as i16)
    }

    /// Puts `src` in the register where `dst` is to be computed.
    fn start(&mut self, dst: Var, src: Operand) -> Reg {
        let reg = self.register(dst).unwrap_or(FIRST);
        self.put(reg, src);
        reg
    }

    /// Moves a result to its register or word.
    fn keep(&mut self, dst: Var, from: Reg) {
        match self.allocations[dst] {
            Allocation::Reg(reg) => self.asm.address(reg, from, 0),
            Allocation::Spilled(nth) => {
                self.asm.store(Size::U64, Reg::Frame, self.spill_offset(nth), from)
            }
        }
    }

    fn put(&mut self, reg: Reg, operand: Operand) {
        match operand {
            Operand::Var(var) => match self.allocations[var] {
                Allocation::Reg(from) => self.asm.address(reg, from, 0),
                Allocation::Spilled(nth) => {
                    self.asm.load(Size::U64, reg, Reg::Frame, self.spill_offset(nth))
                }
            },
            Operand::Imm(value) => self.asm.constant(reg, value),
            Operand::Address(Address { base, offset }) => match base {
                Base::Var(var) => {
                    let base = self.value(var.into(), reg);
                    self.asm.address(reg, base, offset);
                }
                Base::Frame => self.asm.address(reg, Reg::Frame, offset),
                Base::Map(map) => self.asm.map_value(reg, map, offset as u32),
            },
            Operand::Map(map) => self.asm.map(reg, map),
            Operand::Callback(routine) => self.asm.callback(reg, routine),
        }
    }

    /// A register that holds `operand`: its own, or else `spare`.
    fn value(&mut self, operand: Operand, spare: Reg) -> Reg {
        if let Operand::Var(var) = operand
            && let Some(reg) = self.register(var)
        {
            return reg;
        }
        self.put(spare, operand);
        spare
    }

    fn source(&mut self, operand: Operand, spare: Reg) -> Source {
        match operand {
            Operand::Imm(value) if i32::try_from(value).is_ok() => Source::Imm(value as i32),
            _ => self.value(operand, spare).into(),
        }
    }

    fn memory(&mut self, address: Address) -> (Reg, i16) {
        match (address.base, i16::try_from(address.offset)) {
            (Base::Var(var), Ok(offset)) => (self.value(var.into(), SECOND), offset),
            (Base::Frame, Ok(offset)) => (Reg::Frame, offset),
            _ => (self.value(address.into(), SECOND), 0),
        }
    }
}

#[cfg(test)]
mod tests {
    use rtap_asm::{Assembler, Helper, Reg, Size};

    use crate::code::{Code, args};

    /// Linux 6.12 refuses some programs in which a helper is the first to reach that deep.
    #[test]
    fn the_deepest_word_of_the_stack_is_written_first() {
        let (mut code, []) = Code::new();
        let buffer = code.local(48);
        code.call(Helper::GetCurrentComm, args![buffer, 16]);
        code.ret(0);
        let mut expected = Assembler::new();
        expected.store(Size::U64, Reg::Frame, -48, 0);
        assert_eq!(code.assemble().finish()[0], expected.finish()[0]);
    }
}

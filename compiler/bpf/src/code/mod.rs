//! BPF code over any number of variables, which [`Code::assemble`] then fits into the registers.
//!
//! Every jump goes forwards: a loop is always a helper that calls back. Variables that find no
//! register go to the stack, where the verifier keeps track of their types and bounds.

mod allocate;
mod emit;
mod simplify;

use rtap_ir::{MapId, Span};

use rtap_asm::{Alu, Assembler, Atomic, Cond, Helper, Routine, Size};

/// The most turns that `bpf_loop` makes.
pub const MAX_TURNS: u32 = 1 << 23;
/// What a callback of `bpf_loop` returns.
pub const AGAIN: i32 = 0;
pub const DONE: i32 = 1;

/// The most bytes that are copied, and cleared, word by word. Above that a helper is faster.
const INLINE_COPY: u32 = 64;
const INLINE_CLEAR: u32 = 160;

rtap_ir::id! {
    /// A variable, which may be assigned more than once.
    pub struct Var;
}

rtap_ir::id! {
    pub struct Label;
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Base {
    Var(Var),
    Frame,
    /// The value of an array that has only one.
    Map(MapId),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Address {
    pub base: Base,
    pub offset: i32,
}

impl Address {
    pub fn in_map(map: MapId, offset: u32) -> Address {
        Address { base: Base::Map(map), offset: offset as i32 }
    }

    pub fn on_stack(self) -> bool {
        self.base == Base::Frame
    }
}

impl std::ops::Add<u32> for Address {
    type Output = Address;
    fn add(self, bytes: u32) -> Address {
        Address { offset: self.offset + bytes as i32, ..self }
    }
}

impl Var {
    /// The address `offset` bytes past the one in this variable.
    pub fn at(self, offset: u32) -> Address {
        Address { base: Base::Var(self), offset: offset as i32 }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Operand {
    Var(Var),
    Imm(i64),
    Address(Address),
    Map(MapId),
    Callback(Routine),
}

macro_rules! operands {
    ($($from:ty => $variant:ident,)*) => {$(
        impl From<$from> for Operand {
            fn from(value: $from) -> Operand {
                Operand::$variant(value.into())
            }
        }
    )*};
}

operands! {
    Var => Var, i64 => Imm, i32 => Imm, u32 => Imm, Address => Address, MapId => Map,
    Routine => Callback,
}

/// The arguments of a call.
macro_rules! args {
    ($($arg:expr),*) => { vec![$($crate::code::Operand::from($arg)),*] };
}
pub(crate) use args;

#[derive(Clone, Copy, Debug)]
pub enum Unary {
    Negate,
    SwapBytes,
    /// A pointer as a plain number.
    ForgetType,
}

#[derive(Clone, Copy, Debug)]
enum Callee {
    Helper(Helper),
    /// A helper that need not be called if its result is unused.
    Query(Helper),
    Routine(Routine),
    /// A kernel function, by its BTF id.
    Kernel(u32),
}

#[derive(Clone, Debug)]
enum Step {
    Params(Vec<Var>),
    Set {
        dst: Var,
        src: Operand,
    },
    Alu {
        op: Alu,
        dst: Var,
        a: Operand,
        b: Operand,
    },
    Unary {
        op: Unary,
        dst: Var,
        src: Operand,
    },
    /// `dst = src`; if that is above `max`, a jump, or without a label `dst = max`. It is one step,
    /// so that the register that the verifier learns the bound of is the one that is kept.
    Limit {
        dst: Var,
        src: Operand,
        max: u32,
        above: Option<Label>,
    },
    Load {
        size: Size,
        dst: Var,
        from: Address,
    },
    Store {
        size: Size,
        to: Address,
        value: Operand,
    },
    Atomic {
        op: Atomic,
        at: Address,
        value: Operand,
    },
    FetchAdd {
        dst: Var,
        at: Address,
        value: Operand,
    },
    CompareExchange {
        size: Size,
        dst: Var,
        at: Address,
        expected: Operand,
        new: Operand,
    },
    Call {
        callee: Callee,
        dst: Var,
        args: Vec<Operand>,
    },
    Bind(Label),
    Jump(Label),
    Branch {
        cond: Cond,
        a: Operand,
        b: Operand,
        to: Label,
    },
    Return(Operand),
}

impl Step {
    fn defined(&self) -> &[Var] {
        match self {
            Step::Params(params) => params,
            Step::Set { dst, .. }
            | Step::Alu { dst, .. }
            | Step::Unary { dst, .. }
            | Step::Limit { dst, .. }
            | Step::Load { dst, .. }
            | Step::FetchAdd { dst, .. }
            | Step::CompareExchange { dst, .. }
            | Step::Call { dst, .. } => std::slice::from_ref(dst),
            _ => &[],
        }
    }

    fn used(&self) -> Vec<Var> {
        let operands = match *self {
            Step::Params(_) | Step::Bind(_) | Step::Jump(_) => Vec::new(),
            Step::Set { src, .. }
            | Step::Unary { src, .. }
            | Step::Limit { src, .. }
            | Step::Return(src) => vec![src],
            Step::Alu { a, b, .. } | Step::Branch { a, b, .. } => vec![a, b],
            Step::Load { from, .. } => args![from],
            Step::Store { to: at, value, .. }
            | Step::Atomic { at, value, .. }
            | Step::FetchAdd { at, value, .. } => args![at, value],
            Step::CompareExchange { at, expected, new, .. } => args![at, expected, new],
            Step::Call { ref args, .. } => args.clone(),
        };
        operands.into_iter().filter_map(Operand::var).collect()
    }

    fn target(&self) -> Option<Label> {
        match *self {
            Step::Jump(to) | Step::Branch { to, .. } => Some(to),
            Step::Limit { above, .. } => above,
            _ => None,
        }
    }

    fn falls_through(&self) -> bool {
        !matches!(self, Step::Jump(_) | Step::Return(_))
    }
}

impl Operand {
    fn var(self) -> Option<Var> {
        match self {
            Operand::Var(var) | Operand::Address(Address { base: Base::Var(var), .. }) => Some(var),
            _ => None,
        }
    }
}

/// One function.
#[derive(Default)]
pub struct Code {
    steps: Vec<(Step, Span)>,
    vars: u32,
    labels: u32,
    /// The script text that the next steps come from.
    pub span: Span,
    /// The bytes at the top of the stack frame that [`Base::Frame`] reaches.
    pub frame_size: u32,
    /// Preemption is off from before its first use of the stack to after its last. It must have one
    /// parameter, and return only constants.
    pub unpreempted: Option<rtap_ir::PreemptionGuard>,
    barrier_word: Option<Address>,
}

impl Code {
    /// A function, and its parameters.
    pub fn new<const N: usize>() -> (Code, [Var; N]) {
        let mut code = Code::default();
        let params = [(); N].map(|()| code.var());
        code.push(Step::Params(params.to_vec()));
        (code, params)
    }

    pub fn assemble(mut self) -> Assembler {
        simplify::simplify(&mut self);
        emit::emit(&self, &allocate::allocate(&self))
    }

    pub fn var(&mut self) -> Var {
        self.vars += 1;
        Var(self.vars - 1)
    }

    pub fn labels<const N: usize>(&mut self) -> [Label; N] {
        [(); N].map(|()| self.label())
    }

    pub fn label(&mut self) -> Label {
        self.labels += 1;
        Label(self.labels - 1)
    }

    /// Room on the stack for as long as the function runs.
    pub fn local(&mut self, bytes: u32) -> Address {
        self.frame_size += bytes;
        Address { base: Base::Frame, offset: -(self.frame_size as i32) }
    }

    /// Orders all loads and stores. eBPF has no instruction for that, but a compare-and-exchange that
    /// succeeds does it, and one on the stack takes no cache line from another CPU.
    pub fn barrier(&mut self) {
        let word = self.barrier_word();
        self.store(word, 0);
        self.compare_exchange(word, 0.into(), 0.into());
    }

    /// The first call takes it from the stack.
    pub fn barrier_word(&mut self) -> Address {
        let word = self.barrier_word.unwrap_or_else(|| self.local(8));
        *self.barrier_word.insert(word)
    }

    pub fn set(&mut self, dst: Var, src: impl Into<Operand>) {
        self.push(Step::Set { dst, src: src.into() });
    }

    /// A new variable that starts as `src`.
    pub fn copy_of(&mut self, src: impl Into<Operand>) -> Var {
        self.define(|dst| Step::Set { dst, src: src.into() })
    }

    pub fn alu(&mut self, op: Alu, a: impl Into<Operand>, b: impl Into<Operand>) -> Operand {
        match (op, a.into(), b.into()) {
            (Alu::Add, Operand::Imm(a), Operand::Imm(b)) => Operand::Imm(a.wrapping_add(b)),
            (Alu::Sub, Operand::Imm(a), Operand::Imm(b)) => Operand::Imm(a.wrapping_sub(b)),
            (Alu::And, Operand::Imm(a), Operand::Imm(b)) => Operand::Imm(a & b),
            (Alu::Xor, Operand::Imm(a), Operand::Imm(b)) => Operand::Imm(a ^ b),
            (Alu::Arsh, Operand::Imm(a), Operand::Imm(b @ 0..64)) => Operand::Imm(a >> b),
            (Alu::Add | Alu::Sub | Alu::Xor, same, Operand::Imm(0))
            | (Alu::Add | Alu::Xor, Operand::Imm(0), same) => same,
            (op, a, b) => self.define(|dst| Step::Alu { op, dst, a, b }).into(),
        }
    }

    pub fn unary(&mut self, op: Unary, src: impl Into<Operand>) -> Operand {
        self.define(|dst| Step::Unary { op, dst, src: src.into() }).into()
    }

    /// `value`, which the verifier then knows to be at most `max`; a jump to `above` if it is not.
    pub fn limit(&mut self, value: impl Into<Operand>, max: u32, above: Label) -> Operand {
        match value.into() {
            Operand::Imm(imm) if imm as u64 <= max.into() => imm.into(),
            src => self.define(|dst| Step::Limit { dst, src, max, above: Some(above) }).into(),
        }
    }

    /// The unsigned minimum.
    pub fn clamp(&mut self, value: impl Into<Operand>, max: u32) -> Operand {
        match value.into() {
            Operand::Imm(imm) => ((imm as u64).min(max.into()) as i64).into(),
            src => self.define(|dst| Step::Limit { dst, src, max, above: None }).into(),
        }
    }

    /// `address + offset`, of which the verifier must know the bounds.
    pub fn index(&mut self, address: Address, offset: impl Into<Operand>) -> Address {
        match offset.into() {
            Operand::Imm(imm) => address + imm as u32,
            b => self.define(|dst| Step::Alu { op: Alu::Add, dst, a: address.into(), b }).at(0),
        }
    }

    pub fn load(&mut self, from: Address) -> Var {
        self.load_sized(Size::U64, from)
    }

    pub fn load_sized(&mut self, size: Size, from: Address) -> Var {
        self.define(|dst| Step::Load { size, dst, from })
    }

    pub fn load_into(&mut self, dst: Var, from: Address) {
        self.push(Step::Load { size: Size::U64, dst, from });
    }

    pub fn store(&mut self, to: Address, value: impl Into<Operand>) {
        self.store_sized(Size::U64, to, value);
    }

    pub fn store_sized(&mut self, size: Size, to: Address, value: impl Into<Operand>) {
        self.push(Step::Store { size, to, value: value.into() });
    }

    pub fn atomic(&mut self, op: Atomic, at: Address, value: impl Into<Operand>) {
        self.push(Step::Atomic { op, at, value: value.into() });
    }

    /// Gives what the word held.
    pub fn fetch_add(&mut self, at: Address, value: impl Into<Operand>) -> Var {
        self.define(|dst| Step::FetchAdd { dst, at, value: value.into() })
    }

    /// Gives what the word held.
    pub fn compare_exchange(&mut self, at: Address, expected: Operand, new: Operand) -> Var {
        self.compare_exchange_sized(Size::U64, at, expected, new)
    }

    pub fn compare_exchange_sized(
        &mut self,
        size: Size,
        at: Address,
        expected: Operand,
        new: Operand,
    ) -> Var {
        self.define(|dst| Step::CompareExchange { size, dst, at, expected, new })
    }

    /// Adds to a word that nothing else changes meanwhile, and gives what it held.
    pub fn add_to(&mut self, at: Address, amount: impl Into<Operand>) -> Var {
        let held = self.load(at);
        let sum = self.alu(Alu::Add, held, amount);
        self.store(at, sum);
        held
    }

    pub fn call(&mut self, helper: Helper, args: Vec<Operand>) -> Var {
        self.define(|dst| Step::Call { callee: Callee::Helper(helper), dst, args })
    }

    /// Calls a helper that has no effect, if its result is used.
    pub fn query(&mut self, helper: Helper, args: Vec<Operand>) -> Var {
        self.define(|dst| Step::Call { callee: Callee::Query(helper), dst, args })
    }

    pub fn call_routine(&mut self, routine: Routine, args: Vec<Operand>) -> Var {
        self.define(|dst| Step::Call { callee: Callee::Routine(routine), dst, args })
    }

    pub fn call_kernel(&mut self, btf_id: u32, args: Vec<Operand>) -> Var {
        self.define(|dst| Step::Call { callee: Callee::Kernel(btf_id), dst, args })
    }

    pub fn bind(&mut self, label: Label) {
        self.push(Step::Bind(label));
    }

    pub fn jump(&mut self, to: Label) {
        self.push(Step::Jump(to));
    }

    /// `if a cond b goto to`
    pub fn branch(&mut self, cond: Cond, a: impl Into<Operand>, b: impl Into<Operand>, to: Label) {
        match (a.into(), b.into()) {
            (Operand::Imm(a), Operand::Imm(b)) if cond.holds(a, b) => self.jump(to),
            (Operand::Imm(_), Operand::Imm(_)) => {}
            (a, b) => {
                self.push(Step::Branch { cond, a, b, to });
                // A jump that is threaded through the branch may land here.
                let after = self.label();
                self.bind(after);
            }
        }
    }

    pub fn ret(&mut self, value: impl Into<Operand>) {
        self.push(Step::Return(value.into()));
    }

    /// Ends a choice: `flag` is 1 for code that falls through to here, and 0 for a jump to `no`.
    pub fn flag(&mut self, no: Label) -> Var {
        let (flag, end) = (self.copy_of(1), self.label());
        self.jump(end);
        self.bind(no);
        self.set(flag, 0);
        self.bind(end);
        flag
    }

    /// Copies whole words.
    pub fn copy(&mut self, to: Address, from: Address, bytes: u32) {
        if bytes > INLINE_COPY {
            return self.copy_bytes(to, from, bytes);
        }
        let (to, from) = (self.in_register(to), self.in_register(from));
        for offset in (0..bytes).step_by(8) {
            let word = self.load(from + offset);
            self.store(to + offset, word);
        }
    }

    /// Copies forwards, so `to` may overlap `from` from below.
    pub fn copy_bytes(&mut self, to: Address, from: Address, length: impl Into<Operand>) {
        self.call(Helper::ProbeReadKernel, args![to, length.into(), from]);
    }

    /// Clears whole words.
    pub fn clear(&mut self, at: Address, bytes: u32) {
        if bytes > INLINE_CLEAR {
            // The helper clears its destination when it fails, and it rejects null without a fault.
            self.call(Helper::ProbeReadKernel, args![at, bytes, 0]);
            return;
        }
        let at = self.in_register(at);
        (0..bytes).step_by(8).for_each(|offset| self.store(at + offset, 0));
    }

    /// The same address, in a form that is cheap to use many times.
    pub fn in_register(&mut self, address: Address) -> Address {
        match address.base {
            Base::Map(_) => self.copy_of(address).at(0),
            Base::Var(_) | Base::Frame => address,
        }
    }

    fn define(&mut self, step: impl FnOnce(Var) -> Step) -> Var {
        let dst = self.var();
        self.push(step(dst));
        dst
    }

    fn push(&mut self, step: Step) {
        self.steps.push((step, self.span));
    }
}

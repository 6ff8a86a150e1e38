//! How a handler gets at a variable: arithmetic over registers and memory.

use rtap_ir::format::Conversion;
use rtap_ir::{BinaryOp, KernelAddress, Register};

/// Whose memory an address is in.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Space {
    Kernel,
    User,
}

/// A long that a handler can compute.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Computation {
    Const(i64),
    /// A value that the script supplies: 0 is the pointer of a cast, and the caller numbers indexes.
    Operand(u32),
    /// As `Intrinsic::Register`.
    Register(Register),
    /// As `Intrinsic::Argument`.
    Argument(u32),
    /// As `Intrinsic::SyscallRegister`.
    SyscallRegister(Register),
    Symbol(KernelAddress),
    CurrentTask,
    /// Where a user site is in memory; in a return probe, where its function starts.
    SiteAddress,
    /// 1, 2, 4 or 8 bytes of memory, zero-extended.
    Read {
        space: Space,
        size: u8,
        address: Box<Computation>,
    },
    /// A divisor is never a zero constant. Any other zero gives what `BinaryOp::apply` does.
    Binary(BinaryOp, Box<Computation>, Box<Computation>),
}

/// A piece of a variable that is printed whole.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum TextPart {
    Literal(String),
    /// The name of the site's function. Unlike a literal, it lets many sites share a handler.
    Function,
    Number(Conversion, Computation),
    /// The C string at an address, cut to so many bytes.
    String(Space, Computation, Computation),
    /// A number by the first of these names that it has, if any.
    Name(Computation, std::rc::Rc<[(String, i64)]>),
}

impl Computation {
    pub(crate) fn read(space: Space, size: u8, address: Computation) -> Computation {
        Computation::Read { space, size, address: Box::new(address) }
    }

    /// Folds constants, so that sites which read the same thing get equal expressions.
    pub(crate) fn binary(self, op: BinaryOp, right: Computation) -> Computation {
        use BinaryOp::{Add, And, Mul, Or, Shl, Shr, Sub, UnsignedShr, Xor};
        use Computation::{Binary, Const};
        match (op, self, right) {
            (_, Const(a), Const(b)) => Const(op.apply(a, b)),
            (Add | And | Mul | Or | Xor, Const(a), right) => right.with(op, a),
            (Sub, left, Const(b)) => left.plus(b.wrapping_neg()),
            (Add | Or | Xor | Shl | Shr | UnsignedShr, left, Const(0))
            | (Mul, left, Const(1))
            | (And, left, Const(-1)) => left,
            (Add | And, Binary(inner, left, a), Const(b)) if inner == op => match *a {
                Const(a) => left.with(op, op.apply(a, b)),
                _ => Binary(op, Box::new(Binary(op, left, a)), Box::new(Const(b))),
            },
            (_, left, right) => Binary(op, Box::new(left), Box::new(right)),
        }
    }

    pub(crate) fn with(self, op: BinaryOp, constant: i64) -> Computation {
        self.binary(op, Computation::Const(constant))
    }

    pub(crate) fn plus(self, offset: i64) -> Computation {
        self.with(BinaryOp::Add, offset)
    }

    pub(crate) fn uses_registers(&self) -> bool {
        match self {
            Computation::Register(_) => true,
            Computation::Read { address, .. } => address.uses_registers(),
            Computation::Binary(_, left, right) => left.uses_registers() || right.uses_registers(),
            _ => false,
        }
    }

    /// The `bits` bits from bit `low` up, extended to a long.
    pub(crate) fn field(self, low: u32, bits: u32, signed: bool) -> Computation {
        let (low, bits) = (i64::from(low), i64::from(bits));
        let known_bits = match self {
            Computation::Read { size, .. } => i64::from(size) * 8,
            _ => 64,
        };
        if signed {
            self.with(BinaryOp::Shl, 64 - low - bits).with(BinaryOp::Shr, 64 - bits)
        } else if low + bits >= known_bits {
            self.with(BinaryOp::UnsignedShr, low)
        } else {
            self.with(BinaryOp::UnsignedShr, low).with(BinaryOp::And, !(-1 << bits))
        }
    }
}

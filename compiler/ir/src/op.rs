//! The operations of the IR. Each is documented as `arguments -> results`.

use std::sync::Arc;

use crate::format::Format;
use crate::{Extractor, Field, FunctionId, GlobalId, Intrinsic, SymbolId, TableId, Text};

crate::id! {
    /// A local variable, before it is promoted to SSA values.
    pub struct LocalId;
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Op {
    /// `-> long`
    Const(i64),
    /// `-> string`
    Text(Text),
    /// `long, long -> long`
    Binary(BinaryOp),
    /// `string... -> string`
    Concat,
    /// `index -> entry`: a row of a constant table; 0 or `""` outside it.
    Table(TableId),
    /// `-> long`: an address in the running kernel.
    Symbol(SymbolId),
    /// As its [`Signature`](crate::Signature) says; one that can fail adds `ok` as its last result.
    Intrinsic(Intrinsic),

    /// `keys... -> value`: 0, `""` or the empty term if the element is absent. A scalar has no keys.
    Load(GlobalId),
    /// `keys..., value -> ok`. Here and below, `ok` is 0 only if the array is full. An insert that
    /// finds no memory is counted as a loss.
    Store(GlobalId),
    /// `keys..., long -> ok, previous`: an atomic add, which creates the element.
    Add(GlobalId),
    /// `keys..., long -> ok`: `<<<`.
    Sample(GlobalId),
    /// `keys... -> long`: 0 if the element is absent. [`Field::Bucket`] takes the bucket's index,
    /// which is in range, after the keys.
    Extract(GlobalId, Field),
    /// `keys... -> bytes`: the counts of the aggregate's nth histogram, 8 bytes each; all zero or
    /// no bytes if the element is absent.
    Buckets(GlobalId, u8),
    /// `the masked keys... -> long`: whether any element has these keys.
    Contains(GlobalId, KeyMask),
    /// `the masked keys... ->`: removes every element that has these keys, or resets a scalar.
    Delete(GlobalId, KeyMask),
    /// `the masked keys..., limit -> cursor`: starts a `foreach` over at most `limit` elements.
    /// The array does not change through this handler while the cursor is in use.
    Walk(GlobalId, KeyMask, Option<Order>),
    /// `cursor -> more, keys...`: the next element's keys, which mean nothing if `more` is 0.
    Step(GlobalId),
    /// `->`: copies a locked global to where a timer reads it. Kernel only.
    Snapshot(GlobalId),

    /// `key -> ok`, without the key unless the lock goes by one. It reads the gate word anew. Kernel
    /// only, outside loops, and `ok` decides the block's branch.
    Lock(crate::LockId),
    /// `->`: sends what has been emitted, and lets the next run in. So does `Fail`.
    Unlock(crate::LockId),

    /// `arguments... -> result`, if the callee has one. Its errors pass on. Userspace only.
    Call(FunctionId),
    /// `arguments... -> string`, cut at the first NUL. Userspace only.
    Format(Arc<Format>),
    /// `arguments... ->`: writes to the script's output. Userspace only.
    Print(Arc<Format>),

    /// `arguments... -> term`: the string that the recipe will return. Kernel only. A term that
    /// passes its bound has been tested for already, and its bytes do not matter.
    Pack(FunctionId),
    /// `arguments... ->`: has userspace run the recipe. Kernel only. All that one run of a handler
    /// emits reaches userspace together, unless it outgrows the handler's buffer.
    Emit(FunctionId),
    /// `arguments... ->`: ends the session with the error that the recipe raises. Kernel only. It
    /// closes the gate, and the first one's term is kept in the control block, not in the ring.
    Fail(FunctionId),

    /// `-> value`. Gone after promotion to SSA.
    GetLocal(LocalId),
    /// `value ->`. Gone after promotion to SSA.
    SetLocal(LocalId),
}

impl Op {
    /// The global that the operation uses.
    pub fn global(&self) -> Option<GlobalId> {
        match *self {
            Op::Load(id)
            | Op::Store(id)
            | Op::Add(id)
            | Op::Sample(id)
            | Op::Extract(id, _)
            | Op::Buckets(id, _)
            | Op::Contains(id, _)
            | Op::Delete(id, _)
            | Op::Walk(id, ..)
            | Op::Step(id)
            | Op::Snapshot(id) => Some(id),
            _ => None,
        }
    }

    /// Whether the operation changes its global.
    pub fn writes(&self) -> bool {
        matches!(self, Op::Store(_) | Op::Add(_) | Op::Sample(_) | Op::Delete(..))
    }

    /// Whether its outcome depends on what its global holds, as all do but clearing it.
    pub fn looks(&self) -> bool {
        self.global().is_some() && !matches!(self, Op::Delete(_, KeyMask::NONE))
    }

    /// Which of an array's `arity` keys the operation's first arguments give.
    pub fn keys(&self, arity: usize) -> KeyMask {
        match *self {
            Op::Contains(_, mask) | Op::Delete(_, mask) | Op::Walk(_, mask, _) => mask,
            Op::Step(_) | Op::Snapshot(_) => KeyMask::NONE,
            _ => KeyMask::all(arity),
        }
    }
}

crate::ids::named! {
    /// Arithmetic wraps, shifts count modulo 64, and comparisons give 0 or 1.
    pub enum BinaryOp {
        Add = "add",
        Sub = "sub",
        Mul = "mul",
        /// Signed and truncating. The divisor has been tested, and is not 0.
        Div = "div",
        Rem = "rem",
        UnsignedDiv = "unsigneddiv",
        UnsignedRem = "unsignedrem",
        And = "and",
        Or = "or",
        Xor = "xor",
        Shl = "shl",
        /// Keeps the sign.
        Shr = "shr",
        UnsignedShr = "unsignedshr",
        Eq = "eq",
        Ne = "ne",
        Lt = "lt",
        Le = "le",
        Gt = "gt",
        Ge = "ge",
        UnsignedLt = "unsignedlt",
    }
}

impl BinaryOp {
    pub fn apply(self, a: i64, b: i64) -> i64 {
        match self {
            BinaryOp::Add => a.wrapping_add(b),
            BinaryOp::Sub => a.wrapping_sub(b),
            BinaryOp::Mul => a.wrapping_mul(b),
            BinaryOp::Div | BinaryOp::UnsignedDiv if b == 0 => 0,
            BinaryOp::Rem | BinaryOp::UnsignedRem if b == 0 => a,
            BinaryOp::Div => a.wrapping_div(b),
            BinaryOp::Rem => a.wrapping_rem(b),
            BinaryOp::UnsignedDiv => (a as u64 / b as u64) as i64,
            BinaryOp::UnsignedRem => (a as u64 % b as u64) as i64,
            BinaryOp::And => a & b,
            BinaryOp::Or => a | b,
            BinaryOp::Xor => a ^ b,
            BinaryOp::Shl => a.wrapping_shl(b as u32),
            BinaryOp::Shr => a.wrapping_shr(b as u32),
            BinaryOp::UnsignedShr => (a as u64).wrapping_shr(b as u32) as i64,
            BinaryOp::Eq => (a == b).into(),
            BinaryOp::Ne => (a != b).into(),
            BinaryOp::Lt => (a < b).into(),
            BinaryOp::Le => (a <= b).into(),
            BinaryOp::Gt => (a > b).into(),
            BinaryOp::Ge => (a >= b).into(),
            BinaryOp::UnsignedLt => ((a as u64) < b as u64).into(),
        }
    }

    pub fn is_comparison(self) -> bool {
        use BinaryOp::{Eq, Ge, Gt, Le, Lt, Ne, UnsignedLt};
        matches!(self, Eq | Ne | Lt | Le | Gt | Ge | UnsignedLt)
    }
}

/// The keys of an array that an operation names; the others are wildcards. Bit 0 is the first key.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct KeyMask(pub u32);

impl KeyMask {
    pub const NONE: KeyMask = KeyMask(0);

    pub fn all(arity: usize) -> KeyMask {
        KeyMask((1 << arity) - 1)
    }

    /// The positions of the named keys, in order.
    pub fn columns(self) -> impl Iterator<Item = usize> {
        (0..u32::BITS as usize).filter(move |column| self.0 >> column & 1 == 1)
    }

    pub fn count(self) -> usize {
        self.0.count_ones() as usize
    }
}

/// The order of a `foreach`. Ties come in ascending order of their keys, first key first, and
/// strings compare as unsigned bytes. Without an order, elements come oldest first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Order {
    pub by: SortBy,
    pub descending: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum SortBy {
    Key(u8),
    Value,
    /// The same, but ties come oldest first. Userspace only.
    ValueThenAge,
    /// Never [`Extractor::Variance`] in the kernel.
    Extractor(Extractor),
}

//! The IR, and the compiled [`Program`] that the compiler hands to the runtime.
//!
//! One typed IR has two executors: the back end turns it into eBPF, and the runtime interprets it.
//! This crate says what each operation means and how values lie in maps and records, so that the
//! two agree. It knows nothing of syntax, debuginfo or system calls.

pub mod abi;
mod architecture;
pub mod builder;
mod dominators;
mod draft;
mod event;
pub mod format;
mod function;
mod global;
mod grouping;
pub mod heap;
mod ids;
mod intrinsic;
mod kprobes;
mod module;
mod op;
pub mod parallel;
mod program;
pub mod stacks;
mod statistics;
pub mod text;
mod verify;

pub use architecture::{
    Architecture, InstructionSet, Paging, Register, RegisterSet, TaskFlag, Unwinding, arm64, x86_64,
};
pub use index_vec::{Idx, IndexSlice, IndexVec, index_vec};

pub use dominators::Dominators;
pub use draft::{Draft, Handler, SiteNames, Spellers, Stage, StandIn};
pub use event::{
    Calls, Counter, Event, Exchange, KernelAddress, Moment, PerfEvent, Runs, Sampling, Trigger,
    UserAddress, Watch,
};
pub use function::{
    Block, BlockId, BlockIds, Edge, Function, FunctionId, Inst, Terminator, Type, Value, Values,
};
pub use global::{Change, Global, GlobalId, Holds, Home, Lock, LockId};
pub use grouping::group_by;
pub use intrinsic::{Effect, Intrinsic, RunsIn, Signature, Sort};
pub use kprobes::MissedCounters;
pub use module::{
    Audience, Confinement, Constant, Features, Limits, Module, PreemptionGuard, SubjectId,
    Switching, SymbolId, Table, TableId, TaskLayout, Text, WordCast,
};
pub use op::{BinaryOp, KeyMask, LocalId, Op, Order, SortBy};
pub use program::{
    Attach, BpfMap, BpfObject, BpfProgram, Instruction, MapId, MapKind, MapRole, Program,
    ProgramKind, Subprogram, Turn, Unit, UserBlock,
};
pub use rtap_diagnostic::{FileId, SourceFile, Span};
pub use statistics::{Extractor, Field, Histogram, Statistics};
pub use text::Quoted;
pub use verify::{Fault, verify};

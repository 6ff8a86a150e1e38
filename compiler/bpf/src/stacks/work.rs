//! The unwinder's variables. They live in map memory: on Linux 6.1 the verifier takes a loop's
//! variables on the stack for constants.

use std::ops::{Deref, DerefMut};

use rtap_ir::stacks::python::Fact;
use rtap_ir::stacks::{Detail, HEADER_WORDS, MAX_WANTED, Member, MemberOffsets};
use rtap_ir::{BpfMap, MapKind, MapRole};

use crate::maps::Maps;
use rtap_asm::Reg::{Frame, R0, R1, R2, R3, R4};
use rtap_asm::Size::U64;
use rtap_asm::{Alu, Assembler, BPF_NOEXIST, Cond, Helper, Label, Reg, Routine, Source};

/// Points to the variables in every routine.
pub const WORK: Reg = Reg::R6;
/// Points to the stack that is being written, in those that write one.
pub const STACK: Reg = Reg::R7;
pub const HEADER: i16 = HEADER_WORDS as i16 * 8;
/// No page is smaller.
pub const PAGE: i32 = 4096;

#[derive(Clone, Copy)]
pub enum Variable {
    /// Where a read lands on its way to a register, and the key of a lookup.
    Word,
    Pc,
    Sp,
    Fp,
    Link,
    /// It is seldom needed, so it is read late: from `SpareAt`, unless that is 0.
    Spare,
    SpareAt,
    /// 1 if `Sp` is known only to be no more than the stack pointer.
    IsSpGuessed,
    /// 1 if `Pc` is a return address, else 0.
    AfterCall,
    Frames,
    /// The root of the tree of the process's mappings.
    Root,
    /// The address that is looked for in it, and the node that is read next.
    Sought,
    Entry,
    Vdso,
    /// What a uretprobe puts in place of a return address, or 0.
    Trampoline,
    /// The innermost record of such a replacement that has not been passed.
    Returns,
    /// The mapping that was found last.
    AreaStart,
    AreaEnd,
    AreaFlags,
    /// Its file's key, or 0.
    AreaFile,
    /// What to add to an address in it to get an offset in the file.
    AreaBias,
    /// The pid.
    Process,
    /// 1 once a file has had no table.
    LacksTable,
    /// That of the detail which is being sent.
    Id,
    /// The last file that was asked whether it is Python, and the one that is, or 0.
    LastFile,
    PythonFile,
    /// How far the search for this thread among Python's has come.
    Interpreter,
    Thread,
    /// Two addresses, of which one lies in or just above the C library's record of this thread.
    ThreadPointer,
    ThreadId,
    PythonFrame,
    /// The word that is being made of it.
    Recorded,
    /// A copy of a node of the tree. Python's layout follows it.
    Node,
}

pub const TREE_NODE_BYTES: i32 = 256;
const LAYOUT: i16 = Variable::Node.offset() + TREE_NODE_BYTES as i16;
pub const BYTES: u32 = LAYOUT as u32 + 8 * Fact::ALL.len() as u32;

/// Its offset among the variables.
pub fn fact(fact: Fact) -> i16 {
    LAYOUT + 8 * fact as i16
}

impl Variable {
    pub const fn offset(self) -> i16 {
        self as i16 * 8
    }
}

/// An assembler that knows the variables and the kernel's structures.
pub struct Builder<'a> {
    pub asm: Assembler,
    members: &'a MemberOffsets,
}

impl Deref for Builder<'_> {
    type Target = Assembler;
    fn deref(&self) -> &Assembler {
        &self.asm
    }
}

impl DerefMut for Builder<'_> {
    fn deref_mut(&mut self) -> &mut Assembler {
        &mut self.asm
    }
}

impl<'a> Builder<'a> {
    pub fn new(members: &'a MemberOffsets) -> Builder<'a> {
        Builder { asm: Assembler::new(), members }
    }

    /// For a routine that [`Builder::repeat`] calls. It ends the loop by returning 1.
    pub fn for_turn(members: &'a MemberOffsets) -> Builder<'a> {
        let mut b = Builder::new(members);
        b.load(U64, WORK, R2, 0);
        b.load(U64, STACK, R2, 8);
        b
    }

    pub fn repeat(&mut self, most: i32, turn: Routine) {
        let pointers = self.reserve(16);
        self.store(U64, Frame, pointers, WORK);
        self.store(U64, Frame, pointers + 8, STACK);
        self.mov(R1, most);
        self.callback(R2, turn);
        self.address(R3, Frame, pointers.into());
        self.mov(R4, 0);
        self.call(Helper::Loop);
    }

    /// Counts a frame of so many bytes, which then goes at [`HEADER`] from R1. It keeps R0 and R3.
    pub fn next_frame(&mut self, most: i32, bytes: i32, full: Label) {
        self.get(R1, Variable::Frames);
        self.branch(Cond::Ge, R1, most, full);
        self.address(R2, R1, 1);
        self.set(Variable::Frames, R2);
        self.alu(Alu::Mul, R1, bytes);
        self.alu(Alu::Add, R1, STACK);
    }

    /// Has `record` point to a new one in the ring of details, with its kind and `Id`.
    pub fn start_detail(
        &mut self,
        maps: &mut Maps,
        record: Reg,
        kind: Detail,
        bytes: usize,
        full: Label,
    ) {
        self.map(R1, maps.ring(MapRole::StackDetails));
        self.mov(R2, bytes as i32);
        self.mov(R3, 0);
        self.call(Helper::RingbufReserve);
        self.branch(Cond::Eq, R0, 0, full);
        self.mov(record, R0);
        self.store(U64, record, 0, kind as i32);
        self.get(R1, Variable::Id);
        self.store(U64, record, 8, R1);
    }

    pub fn send_detail(&mut self, record: Reg) {
        self.mov(R1, record);
        self.mov(R2, 0);
        self.call(Helper::RingbufSubmit);
    }

    pub fn get(&mut self, dst: Reg, variable: Variable) {
        self.load(U64, dst, WORK, variable.offset());
    }

    pub fn set(&mut self, variable: Variable, value: impl Into<Source>) {
        self.store(U64, WORK, variable.offset(), value);
    }

    /// Copies bytes at `base + offset` into a variable, or zeros if they cannot be read. R0 is
    /// then 0 on success.
    pub fn read(&mut self, helper: Helper, into: Variable, bytes: i32, base: Reg, offset: i32) {
        self.address(R3, base, offset);
        self.address(R1, WORK, into.offset().into());
        self.mov(R2, bytes);
        self.call(helper);
    }

    /// `dst = base->member`; 0 if it cannot be read, or the kernel has no such member.
    pub fn member(&mut self, dst: Reg, base: Reg, member: Member) {
        let Some(offset) = self.members.get(member) else { return self.mov(dst, 0) };
        self.read(Helper::ProbeReadKernel, Variable::Word, 8, base, offset as i32);
        self.get(dst, Variable::Word);
    }

    pub fn keep_low_bits(&mut self, reg: Reg, bits: i32) {
        self.alu(Alu::Lsh, reg, 64 - bits);
        self.alu(Alu::Rsh, reg, 64 - bits);
    }

    /// Asks the runtime for the file or the process that a variable names.
    pub fn want(&mut self, maps: &mut Maps, key: Variable) {
        let wanted = maps.intern(BpfMap {
            role: MapRole::WantedFiles,
            kind: MapKind::Hash { preallocated: true },
            key_size: 4,
            value_size: 4,
            entries: MAX_WANTED,
            contents: Vec::new(),
        });
        self.map(R1, wanted);
        self.address(R2, WORK, key.offset().into());
        self.mov(R3, R2);
        self.mov(R4, BPF_NOEXIST);
        self.call(Helper::MapUpdateElem);
    }

    pub fn leave(&mut self, result: i32) {
        self.mov(R0, result);
        self.exit();
    }
}

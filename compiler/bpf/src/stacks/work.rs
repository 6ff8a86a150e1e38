//! The unwinder's variables. They live in map memory: on Linux 6.1 the verifier takes a loop's
//! variables on the stack for constants.

use std::ops::{Deref, DerefMut};

use rtap_ir::stacks::{MAX_WANTED, Member, MemberOffsets};
use rtap_ir::{BpfMap, MapKind, MapRole};

use crate::maps::Maps;
use rtap_asm::Reg::{R0, R1, R2, R3, R4};
use rtap_asm::Size::U64;
use rtap_asm::{Alu, Assembler, BPF_NOEXIST, Helper, Reg, Source};

/// Points to the variables in every routine.
pub const WORK: Reg = Reg::R6;

#[derive(Clone, Copy)]
pub enum Variable {
    /// Where a read lands on its way to a register, and the key of a lookup.
    Word,
    Pc,
    Sp,
    Bp,
    Di,
    /// `rbx` is seldom needed, so it is read late: from `BxAt`, unless that is 0.
    Bx,
    BxAt,
    /// 1 if `Pc` is a return address, else 0.
    AfterCall,
    Frames,
    /// The root of the tree of the process's mappings.
    Root,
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
    /// A copy of a node of the tree.
    Node,
}

pub const TREE_NODE_BYTES: i32 = 256;
pub const BYTES: u32 = (Variable::Node.offset() as i32 + TREE_NODE_BYTES) as u32;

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

    /// Asks the runtime for the file of the last mapping.
    pub fn want_file(&mut self, maps: &mut Maps) {
        let wanted = maps.intern(BpfMap {
            role: MapRole::WantedFiles,
            kind: MapKind::Hash { preallocated: true },
            key_size: 4,
            value_size: 4,
            entries: MAX_WANTED,
            contents: Vec::new(),
        });
        self.map(R1, wanted);
        self.address(R2, WORK, Variable::AreaFile.offset().into());
        self.mov(R3, R2);
        self.mov(R4, BPF_NOEXIST);
        self.call(Helper::MapUpdateElem);
    }

    pub fn leave(&mut self, result: i32) {
        self.mov(R0, result);
        self.exit();
    }
}

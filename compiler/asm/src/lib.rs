//! The assembler: a builder of one BPF function, with labels. No opcode appears outside it.

mod isa;
mod listing;
mod routines;

use isa::Fields;
pub use isa::{Alu, Atomic, BPF_NOEXIST, Cond, Helper, Reg, Size};
pub use listing::disassemble;
pub use routines::{Excess, Joined, Routine, Routines};
use rtap_ir::id;
use rtap_ir::{MapId, Span};

id! { pub struct Label; }

/// A register, or an immediate that is sign-extended.
#[derive(Clone, Copy, Debug)]
pub enum Source {
    Reg(Reg),
    Imm(i32),
}

impl From<Reg> for Source {
    fn from(reg: Reg) -> Source {
        Source::Reg(reg)
    }
}

impl From<i32> for Source {
    fn from(imm: i32) -> Source {
        Source::Imm(imm)
    }
}

#[derive(Clone, Copy, Debug)]
enum Item {
    Plain(Fields),
    /// Its offset is the distance to the label.
    Jump(Fields, Label),
    /// Its immediate is the distance to the routine.
    Refer(Fields, Routine),
    Bind(Label),
}

#[derive(Clone, Debug, Default)]
pub struct Assembler {
    items: Vec<(Item, Span)>,
    labels: u32,
    span: Span,
    frame_size: u32,
}

impl Assembler {
    pub fn new() -> Assembler {
        Assembler::default()
    }

    /// The script text that the next instructions come from.
    pub fn set_span(&mut self, span: Span) {
        self.span = span;
    }

    /// Grows the stack frame, and gives the new room's offset from [`Reg::Frame`].
    pub fn reserve(&mut self, bytes: u32) -> i16 {
        self.frame_size += bytes.next_multiple_of(8);
        -(self.frame_size as i16)
    }

    pub fn label(&mut self) -> Label {
        self.labels += 1;
        Label(self.labels - 1)
    }

    pub fn bind(&mut self, label: Label) {
        self.push(Item::Bind(label));
    }

    pub fn alu(&mut self, op: Alu, dst: Reg, src: impl Into<Source>) {
        self.push(Item::Plain(binary(isa::ALU64 | op as u8, dst, src.into())));
    }

    pub fn mov(&mut self, dst: Reg, src: impl Into<Source>) {
        self.alu(Alu::Mov, dst, src);
    }

    /// Loads any constant.
    pub fn constant(&mut self, dst: Reg, value: i64) {
        match i32::try_from(value) {
            Ok(small) => self.mov(dst, small),
            Err(_) => self.wide(dst, 0, value as i32, (value >> 32) as i32),
        }
    }

    /// `dst = base + offset`
    pub fn address(&mut self, dst: Reg, base: Reg, offset: i32) {
        if dst != base {
            self.mov(dst, base);
        }
        if offset != 0 {
            self.alu(Alu::Add, dst, offset);
        }
    }

    pub fn negate(&mut self, reg: Reg) {
        self.push(Item::Plain(binary(isa::NEGATE, reg, Source::Imm(0))));
    }

    pub fn swap_bytes(&mut self, reg: Reg) {
        self.push(Item::Plain(binary(isa::TO_BIG_ENDIAN, reg, Source::Imm(64))));
    }

    /// Makes the verifier see a pointer as a plain number. The JIT emits nothing for it.
    pub fn forget_type(&mut self, reg: Reg) {
        self.push(Item::Plain(binary(isa::TO_LITTLE_ENDIAN, reg, Source::Imm(64))));
    }

    /// `dst = *(base + offset)`, zero-extended.
    pub fn load(&mut self, size: Size, dst: Reg, base: Reg, offset: i16) {
        let code = isa::LOAD | size as u8;
        self.push(Item::Plain(Fields { code, dst: dst as u8, src: base as u8, offset, imm: 0 }));
    }

    /// `*(base + offset) = value`
    pub fn store(&mut self, size: Size, base: Reg, offset: i16, value: impl Into<Source>) {
        let (code, src, imm) = match value.into() {
            Source::Reg(reg) => (isa::STORE, reg as u8, 0),
            Source::Imm(imm) => (isa::STORE_IMMEDIATE, 0, imm),
        };
        let code = code | size as u8;
        self.push(Item::Plain(Fields { code, dst: base as u8, src, offset, imm }));
    }

    /// On the word at `base + offset`. [`Atomic::FetchAdd`] leaves the old word in `value`.
    pub fn atomic(&mut self, op: Atomic, size: Size, base: Reg, offset: i16, value: Reg) {
        let (code, dst, src) = (isa::ATOMIC | size as u8, base as u8, value as u8);
        self.push(Item::Plain(Fields { code, dst, src, offset, imm: op as i32 }));
    }

    /// The map itself, for a helper.
    pub fn map(&mut self, dst: Reg, map: MapId) {
        self.wide(dst, isa::PSEUDO_MAP_IDX, map.0 as i32, 0);
    }

    /// An address in the value of an array that has only one.
    pub fn map_value(&mut self, dst: Reg, map: MapId, offset: u32) {
        self.wide(dst, isa::PSEUDO_MAP_IDX_VALUE, map.0 as i32, offset as i32);
    }

    /// A routine's address, for a helper that calls back.
    pub fn callback(&mut self, dst: Reg, routine: Routine) {
        let (code, dst, src) = (isa::LOAD_WIDE, dst as u8, isa::PSEUDO_FUNC);
        self.push(Item::Refer(Fields { code, dst, src, ..Fields::default() }, routine));
        self.push(Item::Plain(Fields::default()));
    }

    pub fn jump(&mut self, to: Label) {
        self.push(Item::Jump(Fields { code: isa::JUMP, ..Fields::default() }, to));
    }

    /// `if a cond b goto to`
    pub fn branch(&mut self, cond: Cond, a: Reg, b: impl Into<Source>, to: Label) {
        self.push(Item::Jump(binary(isa::JMP | cond as u8, a, b.into()), to));
    }

    pub fn call(&mut self, helper: Helper) {
        self.push(Item::Plain(Fields { code: isa::CALL, imm: helper as i32, ..Fields::default() }));
    }

    /// Calls the kernel function that has this id in the kernel's own BTF.
    pub fn call_kernel(&mut self, btf_id: u32) {
        let (code, src) = (isa::CALL, isa::PSEUDO_KFUNC_CALL);
        self.push(Item::Plain(Fields { code, src, imm: btf_id as i32, ..Fields::default() }));
    }

    pub fn call_routine(&mut self, routine: Routine) {
        let fields = Fields { code: isa::CALL, src: isa::PSEUDO_CALL, ..Fields::default() };
        self.push(Item::Refer(fields, routine));
    }

    pub fn exit(&mut self) {
        self.push(Item::Plain(Fields { code: isa::EXIT, ..Fields::default() }));
    }

    /// The instructions of a small program that calls no routine.
    pub fn finish(self) -> Vec<rtap_ir::Instruction> {
        Routines::default().join(self).expect("a small program is within the kernel's limits").code
    }

    fn wide(&mut self, dst: Reg, src: u8, low: i32, high: i32) {
        let code = isa::LOAD_WIDE;
        self.push(Item::Plain(Fields { code, dst: dst as u8, src, offset: 0, imm: low }));
        self.push(Item::Plain(Fields { imm: high, ..Fields::default() }));
    }

    fn push(&mut self, item: Item) {
        self.items.push((item, self.span));
    }
}

fn binary(code: u8, dst: Reg, source: Source) -> Fields {
    let (code, src, imm) = match source {
        Source::Reg(reg) => (code | isa::BY_REGISTER, reg as u8, 0),
        Source::Imm(imm) => (code, 0, imm),
    };
    Fields { code, dst: dst as u8, src, offset: 0, imm }
}

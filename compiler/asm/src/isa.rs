//! The part of eBPF that Linux 6.1 has, and how it is encoded.

use aya_obj::generated::bpf_func_id;
use rtap_ir::Instruction;

/// R0 holds results, R1 to R5 are arguments that a call destroys, R6 to R9 survive calls, and
/// `Frame` points just past the stack frame.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Reg {
    R0,
    R1,
    R2,
    R3,
    R4,
    R5,
    R6,
    R7,
    R8,
    R9,
    Frame,
}

/// Declares an enum whose variants have a number in the encoding and a name in listings.
macro_rules! encoded {
    ($(#[$doc:meta])* $name:ident { $($(#[$note:meta])* $variant:ident = $code:literal $text:literal,)* }) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
        pub enum $name { $($(#[$note])* $variant = $code,)* }

        impl $name {
            pub(super) fn name_of(code: i32) -> &'static str {
                match code { $($code => $text,)* _ => "?" }
            }
        }
    };
}

encoded! {
    /// Arithmetic on 64 bits. `Div`, `Mod` and `Rsh` are unsigned.
    Alu {
        Add = 0x00 "+=",
        Sub = 0x10 "-=",
        Mul = 0x20 "*=",
        Div = 0x30 "/=",
        Or = 0x40 "|=",
        And = 0x50 "&=",
        Lsh = 0x60 "<<=",
        Rsh = 0x70 ">>=",
        Mod = 0x90 "%=",
        Xor = 0xa0 "^=",
        Mov = 0xb0 "=",
        Arsh = 0xc0 "s>>=",
    }
}

encoded! {
    /// Unsigned, unless the name starts with `S`.
    Cond {
        Eq = 0x10 "==",
        Gt = 0x20 ">",
        Ge = 0x30 ">=",
        /// The two have a bit in common.
        Set = 0x40 "&",
        Ne = 0x50 "!=",
        Sgt = 0x60 "s>",
        Sge = 0x70 "s>=",
        Lt = 0xa0 "<",
        Le = 0xb0 "<=",
        Slt = 0xc0 "s<",
        Sle = 0xd0 "s<=",
    }
}

encoded! {
    Size {
        U32 = 0x00 "u32",
        U16 = 0x08 "u16",
        U8 = 0x10 "u8",
        U64 = 0x18 "u64",
    }
}

encoded! {
    Atomic {
        Add = 0x00 "add",
        FetchAdd = 0x01 "fetch_add",
        And = 0x50 "and",
        Xor = 0xa0 "xor",
        /// Stores if memory equals R0, and leaves in R0 what memory held.
        CompareExchange = 0xf1 "cmpxchg",
    }
}

/// Declares the kernel's functions that rtap calls, by their names in the kernel's headers.
macro_rules! helpers {
    ($($variant:ident = $id:ident,)*) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
        pub enum Helper { $($variant = bpf_func_id::$id as isize,)* }

        impl Helper {
            pub(super) fn name_of(code: i32) -> &'static str {
                let names = [$((Helper::$variant as i32, stringify!($id)),)*];
                let found = names.into_iter().find(|&(known, _)| known == code);
                found.map_or("?", |(_, name)| name.trim_start_matches("BPF_FUNC_"))
            }
        }
    };
}

helpers! {
    MapLookupElem = BPF_FUNC_map_lookup_elem,
    MapUpdateElem = BPF_FUNC_map_update_elem,
    KtimeGetNs = BPF_FUNC_ktime_get_ns,
    Snprintf = BPF_FUNC_snprintf,
    PerfEventRead = BPF_FUNC_perf_event_read,
    GetPrandomU32 = BPF_FUNC_get_prandom_u32,
    GetSmpProcessorId = BPF_FUNC_get_smp_processor_id,
    TailCall = BPF_FUNC_tail_call,
    GetCurrentPidTgid = BPF_FUNC_get_current_pid_tgid,
    GetCurrentUidGid = BPF_FUNC_get_current_uid_gid,
    GetCurrentComm = BPF_FUNC_get_current_comm,
    GetCurrentTask = BPF_FUNC_get_current_task,
    GetStack = BPF_FUNC_get_stack,
    ProbeReadUser = BPF_FUNC_probe_read_user,
    ProbeReadKernel = BPF_FUNC_probe_read_kernel,
    ProbeReadUserStr = BPF_FUNC_probe_read_user_str,
    ProbeReadKernelStr = BPF_FUNC_probe_read_kernel_str,
    RingbufOutput = BPF_FUNC_ringbuf_output,
    RingbufReserve = BPF_FUNC_ringbuf_reserve,
    RingbufSubmit = BPF_FUNC_ringbuf_submit,
    RingbufQuery = BPF_FUNC_ringbuf_query,
    GetTaskStack = BPF_FUNC_get_task_stack,
    GetCurrentTaskBtf = BPF_FUNC_get_current_task_btf,
    GetFuncIp = BPF_FUNC_get_func_ip,
    GetAttachCookie = BPF_FUNC_get_attach_cookie,
    CopyFromUser = BPF_FUNC_copy_from_user,
    CurrentTaskUnderCgroup = BPF_FUNC_current_task_under_cgroup,
    TaskPtRegs = BPF_FUNC_task_pt_regs,
    Loop = BPF_FUNC_loop,
    GetFuncRet = BPF_FUNC_get_func_ret,
}

impl Cond {
    /// The condition that holds when this one does not. `Set` has none.
    pub fn negated(self) -> Option<Cond> {
        use Cond::{Eq, Ge, Gt, Le, Lt, Ne, Sge, Sgt, Sle, Slt};
        let pairs = [(Eq, Ne), (Gt, Le), (Ge, Lt), (Sgt, Sle), (Sge, Slt)];
        pairs.into_iter().flat_map(|(a, b)| [(a, b), (b, a)]).find(|p| p.0 == self).map(|p| p.1)
    }

    pub fn holds(self, a: i64, b: i64) -> bool {
        match self {
            Cond::Eq => a == b,
            Cond::Ne => a != b,
            Cond::Set => a & b != 0,
            Cond::Gt => a as u64 > b as u64,
            Cond::Ge => a as u64 >= b as u64,
            Cond::Lt => (a as u64) < b as u64,
            Cond::Le => a as u64 <= b as u64,
            Cond::Sgt => a > b,
            Cond::Sge => a >= b,
            Cond::Slt => a < b,
            Cond::Sle => a <= b,
        }
    }
}

impl Size {
    pub fn of(bytes: i64) -> Option<Size> {
        match bytes {
            1 => Some(Size::U8),
            2 => Some(Size::U16),
            4 => Some(Size::U32),
            8 => Some(Size::U64),
            _ => None,
        }
    }
}

pub(super) const CLASS: u8 = 0x07;
pub(super) const ALU64: u8 = 0x07;
pub(super) const JMP: u8 = 0x05;
/// The second operand is a register.
pub(super) const BY_REGISTER: u8 = 0x08;
pub(super) const SIZE: u8 = 0x18;
pub(super) const LOAD_WIDE: u8 = 0x18;
pub(super) const LOAD: u8 = 0x61;
pub(super) const STORE_IMMEDIATE: u8 = 0x62;
pub(super) const STORE: u8 = 0x63;
pub(super) const ATOMIC: u8 = 0xc3;
pub(super) const NEGATE: u8 = 0x87;
pub(super) const TO_LITTLE_ENDIAN: u8 = 0xd4;
pub(super) const TO_BIG_ENDIAN: u8 = 0xdc;
pub(super) const JUMP: u8 = 0x05;
pub(super) const CALL: u8 = 0x85;
pub(super) const EXIT: u8 = 0x95;

// What the source field of a call or a wide load says that its immediate is.
pub(super) const PSEUDO_CALL: u8 = 1;
pub(super) const PSEUDO_KFUNC_CALL: u8 = 2;
pub(super) const PSEUDO_FUNC: u8 = 4;
pub(super) const PSEUDO_MAP_IDX: u8 = 5;
pub(super) const PSEUDO_MAP_IDX_VALUE: u8 = 6;

/// The fields of an instruction.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Fields {
    pub code: u8,
    pub dst: u8,
    pub src: u8,
    pub offset: i16,
    pub imm: i32,
}

impl Fields {
    pub fn encode(self) -> Instruction {
        let ([o0, o1], [i0, i1, i2, i3]) = (self.offset.to_le_bytes(), self.imm.to_le_bytes());
        Instruction([self.code, self.src << 4 | self.dst, o0, o1, i0, i1, i2, i3])
    }

    pub fn decode(Instruction([code, regs, o0, o1, imm @ ..]): Instruction) -> Fields {
        let (offset, imm) = (i16::from_le_bytes([o0, o1]), i32::from_le_bytes(imm));
        Fields { code, dst: regs & 15, src: regs >> 4, offset, imm }
    }
}

/// A flag of [`Helper::MapUpdateElem`].
pub const BPF_NOEXIST: i32 = 1;

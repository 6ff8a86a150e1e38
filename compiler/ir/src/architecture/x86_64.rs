//! Facts about x86-64: its registers and calling conventions.

pub use super::Register;
use super::{Architecture, TaskFlag};

macro_rules! registers {
    ($($name:ident)*) => {
        #[allow(non_camel_case_types, clippy::upper_case_acronyms, reason = "named as the constants")]
        enum Word { $($name,)* }
        $(pub const $name: Register = Register(Word::$name as u8);)*
        const NAMES: &[&str] = &[$(stringify!($name),)*];
    };
}

registers!(R15 R14 R13 R12 BP BX R11 R10 R9 R8 AX CX DX SI DI ORIG_AX IP CS FLAGS SP SS);

pub static X86_64: Architecture = Architecture {
    name: "x86_64",
    register_names: NAMES,
    dwarf_registers: &[AX, DX, CX, BX, SI, DI, BP, SP, R8, R9, R10, R11, R12, R13, R14, R15, IP],
    stack_pointer: SP,
    program_counter: IP,
    function_arguments: &[DI, SI, DX, CX, R8, R9],
    float_arguments: 8,
    return_words: [AX, DX],
    return_address_size: 8,
    syscall_arguments: [DI, SI, DX, R10, R8, R9],
    syscall_number: ORIG_AX,
    // `TS_COMPAT` in `thread_info.status`.
    compat_syscall: TaskFlag { offset: 16, mask: 2 },
    library_folders: &[
        "/lib/x86_64-linux-gnu",
        "/usr/lib/x86_64-linux-gnu",
        "/lib64",
        "/usr/lib64",
        "/lib",
        "/usr/lib",
        "/usr/local/lib",
    ],
};

// What follows serves the code in `target` and `probes` that does not ask the target yet.

#[allow(non_upper_case_globals, reason = "the names of the former enum")]
impl Register {
    pub const Sp: Register = SP;
    pub const Ax: Register = AX;
    pub const Bp: Register = BP;
    pub const R9: Register = R9;
    pub const OrigAx: Register = ORIG_AX;

    pub fn from_dwarf(number: u16) -> Option<Register> {
        X86_64.dwarf_register(number)
    }
}

pub const FUNCTION_ARGUMENTS: [Register; 6] = [DI, SI, DX, CX, R8, R9];
pub const SYSCALL_ARGUMENTS: [Register; 6] = X86_64.syscall_arguments;
pub const FLOAT_ARGUMENTS: usize = X86_64.float_arguments;
pub const RETURN_VALUE: Register = AX;
pub const RETURN_WORDS: [Register; 2] = X86_64.return_words;
pub const RETURN_ADDRESS_SIZE: i64 = X86_64.return_address_size;
pub const LIBRARY_FOLDERS: [&str; 7] = *X86_64.library_folders.first_chunk().unwrap();

/// The machine code of a linkage stub: two optional prefixes, and a jump through a 32-bit offset.
pub const ENDBR: &[u8] = &[0xf3, 0x0f, 0x1e, 0xfa];
pub const BND: &[u8] = &[0xf2];
pub const JUMP_THROUGH_RIP: &[u8] = &[0xff, 0x25];

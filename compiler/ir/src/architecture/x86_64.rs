//! Facts about x86-64: its registers and calling conventions.

use super::{Architecture, InstructionSet, Register, TaskFlag};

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
    instruction_set: InstructionSet::X86_64,
    name: "x86_64",
    register_names: NAMES,
    dwarf_registers: &[AX, DX, CX, BX, SI, DI, BP, SP, R8, R9, R10, R11, R12, R13, R14, R15, IP],
    stack_pointer: SP,
    frame_pointer: BP,
    program_counter: IP,
    unwinding_registers: &[SP, BP, BX, DI],
    function_arguments: &[DI, SI, DX, CX, R8, R9],
    float_arguments: 8,
    return_words: [AX, DX],
    return_address_size: 8,
    syscall_arguments: [DI, SI, DX, R10, R8, R9],
    syscall_number: ORIG_AX,
    last_syscalls: [60, 231],
    syscall_wrapper_prefix: "__x64_sys_",
    // `TS_COMPAT` in `thread_info.status`.
    compat_syscall: TaskFlag { offset: 16, mask: 2 },
    thread_pointer: "task_struct.thread.fsbase",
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

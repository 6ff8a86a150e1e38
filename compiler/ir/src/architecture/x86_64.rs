//! Facts about x86-64: its registers and calling conventions.

use super::{Architecture, InstructionSet, Register, TaskFlag, Unwinding, registers};
use crate::stacks::Step;

registers!(R15 R14 R13 R12 BP BX R11 R10 R9 R8 AX CX DX SI DI ORIG_AX IP CS FLAGS SP SS);

pub static X86_64: Architecture = Architecture {
    instruction_set: InstructionSet::X86_64,
    name: "x86_64",
    machine_name: "x86_64",
    register_names: NAMES,
    dwarf_registers: &[AX, DX, CX, BX, SI, DI, BP, SP, R8, R9, R10, R11, R12, R13, R14, R15, IP],
    narrow_register: None,
    stack_pointer: SP,
    frame_pointer: BP,
    program_counter: IP,
    link_register: None,
    unwinding: Unwinding {
        // `vfork` keeps its return address there.
        link: DI,
        // The dynamic linker's resolver finds its frame by it.
        spare: Some(BX),
        steps: &[
            Step::FromSp,
            Step::FromFp,
            Step::FromSpare,
            Step::FramePointer,
            Step::SavedAboveSp,
            Step::SavedBelowFp,
            Step::Plt,
            Step::Signal,
            Step::ReturnInLink,
        ],
        signal_frame: [168, 160, 120, 104, 128],
        mode: (CS, 0xffff, 0x33),
    },
    function_arguments: &[DI, SI, DX, CX, R8, R9],
    float_arguments: 8,
    return_words: [AX, DX],
    return_address_size: 8,
    syscall_arguments: [DI, SI, DX, R10, R8, R9],
    syscall_number: ORIG_AX,
    last_syscalls: [60, 231],
    syscall_wrapper_prefix: "__x64_sys_",
    traces_child_return: true,
    ftrace_lead: 0,
    // `TS_COMPAT` in `thread_info.status`.
    compat_syscall: TaskFlag { offset: 16, mask: 2 },
    thread_pointer: "task_struct.thread.fsbase",
    knows_thread_pointer: true,
    orders_memory_weakly: false,
    has_signed_char: true,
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

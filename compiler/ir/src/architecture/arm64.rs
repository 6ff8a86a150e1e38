//! Facts about arm64: its registers and calling conventions.

use super::{Architecture, InstructionSet, Register, TaskFlag, Unwinding, registers};
use crate::stacks::Step;

registers!(
    X0 X1 X2 X3 X4 X5 X6 X7 X8 X9 X10 X11 X12 X13 X14 X15 X16 X17 X18 X19 X20 X21 X22 X23 X24 X25 X26 X27
    X28 X29 X30 SP PC PSTATE ORIG_X0 SYSCALLNO
);

pub static ARM64: Architecture = Architecture {
    instruction_set: InstructionSet::Arm64,
    name: "arm64",
    machine_name: "aarch64",
    register_names: NAMES,
    dwarf_registers: &[
        X0, X1, X2, X3, X4, X5, X6, X7, X8, X9, X10, X11, X12, X13, X14, X15, X16, X17, X18, X19,
        X20, X21, X22, X23, X24, X25, X26, X27, X28, X29, X30, SP, PC,
    ],
    narrow_register: Some(SYSCALLNO),
    stack_pointer: SP,
    frame_pointer: X29,
    program_counter: PC,
    link_register: Some(X30),
    unwinding: Unwinding {
        link: X30,
        spare: None,
        steps: &[
            Step::ReturnInLink,
            Step::RecordFromSp,
            Step::RecordFromFp,
            Step::FramePointer,
            Step::Signal,
        ],
        // In `rt_sigframe`, `x0` is at 312.
        signal_frame: [568, 560, 544, 552, 0],
        // `PSR_MODE32_BIT` is clear.
        mode: (PSTATE, 0x10, 0),
    },
    function_arguments: &[X0, X1, X2, X3, X4, X5, X6, X7],
    float_arguments: 8,
    return_words: [X0, X1],
    return_address_size: 0,
    syscall_arguments: [ORIG_X0, X1, X2, X3, X4, X5],
    syscall_number: SYSCALLNO,
    last_syscalls: [93, 94],
    syscall_wrapper_prefix: "__arm64_sys_",
    traces_child_return: false,
    // With `CONFIG_DYNAMIC_FTRACE_WITH_CALL_OPS`, a pointer comes first.
    ftrace_lead: 8,
    // `TIF_32BIT` in `thread_info.flags`.
    compat_syscall: TaskFlag { offset: 0, mask: 1 << 22 },
    thread_pointer: "task_struct.thread.uw.tp_value",
    knows_thread_pointer: false,
    orders_memory_weakly: true,
    has_signed_char: false,
    library_folders: &[
        "/lib/aarch64-linux-gnu",
        "/usr/lib/aarch64-linux-gnu",
        "/lib64",
        "/usr/lib64",
        "/lib",
        "/usr/lib",
        "/usr/local/lib",
    ],
};

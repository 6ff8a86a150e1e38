//! Kernel stacks, which the kernel unwinds itself.

use rtap_asm::Reg::{R0, R1, R2, R3, R4, R6, R7};
use rtap_asm::Size::U64;
use rtap_asm::{Alu, Assembler, Cond, Helper};
use rtap_ir::stacks::{HEADER_WORDS, TRUNCATED};
use rtap_ir::{Intrinsic, Limits, ProgramKind, abi};

use super::{Request, TaskOrigin};

/// The default of `kernel.perf_event_max_stack`, where the kernel stops.
const KERNEL_MAX_FRAMES: i32 = 127;

pub fn stack(request: Request, kind: ProgramKind, limits: &Limits) -> Result<Assembler, String> {
    let typed = matches!(
        kind,
        ProgramKind::BtfTracepoint { .. }
            | ProgramKind::Syscall { .. }
            | ProgramKind::Trampoline { .. }
    );
    let argument = match request.task {
        _ if request.intrinsic == Intrinsic::KernelStack => None,
        TaskOrigin::Current => None,
        TaskOrigin::Argument(n) if typed => Some(n),
        _ => {
            return Err("the kernel gives the stack of another task only if the task is an \
                argument of a tracepoint, such as `$p` in `kernel.trace(\"sched_waking\")`; \
                otherwise save `backtrace()` in `scheduler.cpu_off`"
                .to_owned());
        }
    };
    let header = HEADER_WORDS as i32 * 8;
    let room = abi::stack_bytes(limits) as i32 - header;

    let mut asm = Assembler::new();
    let (context, stack) = (R6, R7);
    asm.mov(context, R1);
    asm.mov(stack, R2);
    asm.mov(R0, 0);
    if argument.is_none()
        && matches!(kind, ProgramKind::Trampoline { .. } | ProgramKind::Kprobe { returns: true })
    {
        asm.call(Helper::GetFuncIp);
    }
    asm.store(U64, stack, 8, R0);
    match argument {
        // Only a pointer that comes straight from the context has the type that the helper needs.
        Some(n) => asm.load(U64, R1, context, n as i16 * 8),
        None => asm.mov(R1, context),
    }
    asm.address(R2, stack, header);
    asm.mov(R3, room);
    asm.mov(R4, 0);
    asm.call(if argument.is_some() { Helper::GetTaskStack } else { Helper::GetStack });

    let (failed, done) = (asm.label(), asm.label());
    asm.store(U64, stack, 0, TRUNCATED as i32);
    asm.branch(Cond::Gt, R0, room, failed);
    asm.branch(Cond::Ge, R0, room.min(KERNEL_MAX_FRAMES * 8), done);
    asm.store(U64, stack, 0, 0);
    asm.jump(done);
    asm.bind(failed);
    asm.mov(R0, 0);
    asm.bind(done);
    asm.alu(Alu::Add, R0, header);
    asm.exit();
    Ok(asm)
}

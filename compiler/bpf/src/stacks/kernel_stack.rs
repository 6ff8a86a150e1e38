//! Kernel stacks, which the kernel unwinds itself.

use rtap_asm::Reg::{R0, R1, R2, R3, R4, R6, R7};
use rtap_asm::Size::U64;
use rtap_asm::{Alu, Assembler, Cond, Helper};
use rtap_ir::stacks::{HEADER_WORDS, TRUNCATED};
use rtap_ir::{Intrinsic, Module, ProgramKind, abi};

use super::{Request, TaskOrigin};

/// The default of `kernel.perf_event_max_stack`, where the kernel stops.
const KERNEL_MAX_FRAMES: i32 = 127;

pub fn stack(request: Request, kind: ProgramKind, module: &Module) -> Result<Assembler, String> {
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
    let room = abi::stack_bytes(&module.limits) as i32 - header;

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
    let done = asm.label();
    let link = module.architecture.link_register.filter(|_| argument.is_none());
    if let (Some(link), ProgramKind::Kprobe { returns: false }) = (link, kind) {
        // The kernel follows frames, and at a function's start its caller is in none yet.
        let in_body = asm.label();
        asm.call(Helper::GetFuncIp);
        asm.branch(Cond::Eq, R0, 0, in_body);
        asm.mov(R1, context);
        capture(&mut asm, Helper::GetStack, header + 8, room - 8);
        asm.branch(Cond::Eq, R0, 0, done);
        asm.load(U64, R1, stack, header as i16 + 8);
        asm.store(U64, stack, header as i16, R1);
        asm.load(U64, R1, context, link.offset() as i16);
        asm.store(U64, stack, header as i16 + 8, R1);
        asm.alu(Alu::Add, R0, 8);
        asm.jump(done);
        asm.bind(in_body);
    }
    match argument {
        // Only a pointer that comes straight from the context has the type that the helper needs.
        Some(n) => asm.load(U64, R1, context, n as i16 * 8),
        None => asm.mov(R1, context),
    }
    let helper = if argument.is_some() { Helper::GetTaskStack } else { Helper::GetStack };
    capture(&mut asm, helper, header, room);
    asm.bind(done);
    asm.alu(Alu::Add, R0, header);
    asm.exit();
    Ok(asm)
}

/// Has the kernel write the frames of R1 at an offset in the stack, and sets its flags. R0 is then their bytes.
fn capture(asm: &mut Assembler, helper: Helper, offset: i32, room: i32) {
    let stack = R7;
    asm.address(R2, stack, offset);
    asm.mov(R3, room);
    asm.mov(R4, 0);
    asm.call(helper);
    let (failed, done) = (asm.label(), asm.label());
    asm.store(U64, stack, 0, TRUNCATED as i32);
    asm.branch(Cond::Gt, R0, room, failed);
    asm.branch(Cond::Ge, R0, room.min(KERNEL_MAX_FRAMES * 8), done);
    asm.store(U64, stack, 0, 0);
    asm.jump(done);
    asm.bind(failed);
    asm.mov(R0, 0);
    asm.bind(done);
}

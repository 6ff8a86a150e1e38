//! Refuses what is left in a finished function that cannot run where the function does.

use rtap_diagnostic::{Diagnostic, Errors};
use rtap_ir::abi::ProbeKind;
use rtap_ir::builder::definitions;
use rtap_ir::{
    Architecture, Draft, Extractor, Function, Intrinsic, Op, RunsIn, Sort, SortBy, Value,
};

pub fn check_kernel_handlers(draft: &mut Draft) -> Result<(), Errors> {
    let in_kernel = draft.handlers.iter().filter(|handler| handler.in_kernel());
    rtap_diagnostic::refuse(
        in_kernel
            .flat_map(|it| check_context(&it.function, it.kind, draft.module.architecture))
            .collect(),
    )
}

pub fn check_blocks(Draft { module, blocks, .. }: &mut Draft) -> Result<(), Errors> {
    let run = module.reachable(blocks.iter().map(|block| block.function)).into_iter();
    rtap_diagnostic::refuse(
        run.flat_map(|id| check_context(&module[id], ProbeKind::Userspace, module.architecture))
            .collect(),
    )
}

fn check_context(
    function: &Function,
    kind: ProbeKind,
    architecture: &Architecture,
) -> Vec<Diagnostic> {
    use ProbeKind::{
        Fentry, Fexit, Kprobe, Kretprobe, Perf, Syscall, SyscallReturn, Tracepoint, Uprobe,
        Uretprobe, Userspace,
    };
    let definitions = definitions(function);
    let op = |value: &Value| definitions[*value].map(|inst| &inst.op);
    let mut errors = Vec::new();
    for inst in function.insts() {
        if let Op::Walk(_, _, Some(order)) = inst.op
            && order.by == SortBy::Extractor(Extractor::Variance)
            && kind != Userspace
        {
            let error = Diagnostic::error("a kernel handler cannot sort by @variance");
            errors.push(error.at(inst.span).note("sort in a timer or in `end`"));
        }
        let Op::Intrinsic(intrinsic) = inst.op else { continue };
        let signature = intrinsic.signature();
        let varies = |(sort, arg): (&Sort, &Value)| {
            *sort == Sort::Fixed && !matches!(op(arg), Some(Op::Const(_)))
        };
        let error = match intrinsic {
            Intrinsic::Refuse => match op(&inst.args[0]) {
                Some(Op::Text(message)) => Diagnostic::error(String::from_utf8_lossy(message)),
                _ => Diagnostic::error("this works only with constant arguments"),
            },
            Intrinsic::Abort => continue,
            _ if kind == Userspace && signature.runs_in == RunsIn::Kernel => {
                Diagnostic::error("this needs a kernel or user event to look at, and this block runs in userspace")
                    .note("`begin`, `end` and `error` have no registers, arguments or stack; save the value in a global from another probe")
            }
            _ if kind == Userspace && signature.runs_in == RunsIn::Compiler => {
                Diagnostic::error("a recursive function cannot ask about its probe").note("ask in the handler, and pass the answer as an argument")
            }
            Intrinsic::Register if !matches!(kind, Kprobe | Kretprobe | Uprobe | Uretprobe | Perf) => {
                Diagnostic::error("this kind of probe has no registers to read").note("use its `$` variables; `rtap -L` lists them")
            }
            Intrinsic::Argument if !matches!(kind, Tracepoint | Syscall | SyscallReturn | Fentry | Fexit) => {
                Diagnostic::error("this kind of probe passes no numbered arguments")
            }
            Intrinsic::SyscallRegister if !matches!(kind, Syscall | SyscallReturn) => Diagnostic::error("this works only in a probe on a system call"),
            Intrinsic::Register | Intrinsic::SyscallRegister | Intrinsic::UserRegister
                if matches!(op(&inst.args[0]), Some(&Op::Const(offset)) if architecture.registers().all(|(_, it)| it.offset() != offset)) =>
            {
                Diagnostic::error("no register has this offset").note("read one by its name: register(\"NAME\")")
            }
            _ if kind != Userspace && signature.params.iter().zip(&inst.args).any(varies) => {
                Diagnostic::error("in a kernel handler, this needs a constant argument")
            }
            _ if kind != Userspace && signature.runs_in == RunsIn::User && signature.result == Sort::Long => {
                Diagnostic::error("only userspace knows this number").note("compute it in `begin` or a timer, and keep it in a global")
            }
            _ => continue,
        };
        errors.push(error.at(inst.span));
    }
    errors
}

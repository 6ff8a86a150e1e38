//! Asks the target what the later passes, the unwinder and the runtime need to know of the kernel.

use rtap_ir::stacks::{Member, MemberOffsets};
use rtap_ir::{
    Intrinsic, MissedCounters, Module, Op, PreemptionGuard, ProgramKind, TaskLayout, Unit, WordCast,
};
use rtap_target::{BtfKind, Image, KernelFeature, Target};

/// What is taken for a machine that is not this one.
const USUAL_CPUS: u32 = 16;

pub fn features(target: &dyn Target) -> rtap_ir::Features {
    rtap_ir::Features {
        preemptible_tracepoints: target.has(KernelFeature::PreemptibleTracepoints),
        per_cpu_stacks: target.has(KernelFeature::PerCpuStacks),
        cpus: target.cpus().unwrap_or(USUAL_CPUS),
        paging: target.paging(),
        ..rtap_ir::Features::default()
    }
}

pub fn task_layout(target: &dyn Target) -> Option<TaskLayout> {
    let btf = target.btf(&Image::Kernel).ok()?;
    let task = *btf.find(BtfKind::Struct, "task_struct").first()?;
    let offset = |name| Some(btf.member(task, name)?.bit_offset / 8);
    let size = btf.record(task).ok()?.size();
    Some(TaskLayout { pid: offset("tgid")?, tid: offset("pid")?, name: offset("comm")?, size })
}

/// `None` unless a unit reads a number from the kernel.
pub fn word_cast(units: &[Unit], target: &dyn Target) -> Option<WordCast> {
    let mut insts = units.iter().flat_map(|unit| unit.function.insts());
    let reads = insts.any(|inst| inst.op == Op::Intrinsic(Intrinsic::ReadKernel));
    let btf = (reads && target.has(KernelFeature::GuardedLoads))
        .then(|| target.btf(&Image::Kernel))?
        .ok()?;
    let id = |kind, name| btf.find(kind, name).first().copied();
    Some(WordCast {
        function: id(BtfKind::Function, "bpf_rdonly_cast")?,
        structure: id(BtfKind::Struct, "pt_regs")?,
    })
}

/// `None` unless a lock or a uprobe needs it, as it takes reading the kernel's BTF.
pub fn preemption_guard(
    module: &Module,
    units: &[Unit],
    target: &dyn Target,
) -> Option<PreemptionGuard> {
    let shares_stacks =
        module.features.per_cpu_stacks && units.iter().any(|unit| unit.kind.moment().is_some());
    let btf =
        (shares_stacks || !module.locks.is_empty()).then(|| target.btf(&Image::Kernel))?.ok()?;
    let id = |name| btf.find(BtfKind::Function, name).first().copied();
    Some(PreemptionGuard { disable: id("bpf_preempt_disable")?, enable: id("bpf_preempt_enable")? })
}

/// Empty unless a unit looks at user code. The back end reports what is missing, at the use.
pub fn offsets(units: &[Unit], target: &dyn Target) -> MemberOffsets {
    use Intrinsic::{UserAddresses, UserPlace, UserStack};
    let mut insts = units.iter().flat_map(|unit| unit.function.insts());
    if !insts.any(|inst| matches!(inst.op, Op::Intrinsic(UserStack | UserAddresses | UserPlace))) {
        return MemberOffsets::default();
    }
    let offset = |member: &Member| {
        member.paths(target.architecture()).iter().find_map(|path| offset(path, target))
    };
    MemberOffsets(Member::ALL.iter().map(offset).collect())
}

/// `None` unless a unit is on kprobes.
pub fn missed_counters(units: &[Unit], target: &dyn Target) -> Option<MissedCounters> {
    let on_kprobes = units.iter().any(|unit| matches!(unit.kind, ProgramKind::Kprobe { .. }));
    on_kprobes.then(|| MissedCounters::locate(|path| offset(path, target)))?
}

/// The offset of a `structure.member...`.
fn offset(path: &str, target: &dyn Target) -> Option<u32> {
    target.btf(&Image::Kernel).ok()?.offset_of(path)
}

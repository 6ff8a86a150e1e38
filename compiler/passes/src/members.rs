//! Asks the target what the later passes, the unwinder and the runtime need to know of the kernel.

use rtap_ir::stacks::{Member, MemberOffsets};
use rtap_ir::{Intrinsic, MissedCounters, Module, Op, PreemptionGuard, ProgramKind, Unit};
use rtap_target::{Image, Target};

/// What is taken for a machine that is not this one.
const USUAL_CPUS: u32 = 16;

pub fn features(target: &dyn Target) -> rtap_ir::Features {
    rtap_ir::Features {
        preemptible_tracepoints: target.has(rtap_target::KernelFeature::PreemptibleTracepoints),
        per_cpu_stacks: target.has(rtap_target::KernelFeature::PerCpuStacks),
        preemption_guard: None,
        cpus: target.cpus().unwrap_or(USUAL_CPUS),
    }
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
    let id = |name| btf.find(rtap_target::BtfKind::Function, name).first().copied();
    Some(PreemptionGuard { disable: id("bpf_preempt_disable")?, enable: id("bpf_preempt_enable")? })
}

/// Empty unless a unit looks at user code. The back end reports what is missing, at the use.
pub fn offsets(units: &[Unit], target: &dyn Target) -> MemberOffsets {
    use Intrinsic::{UserAddresses, UserPlace, UserStack};
    let mut insts = units.iter().flat_map(|unit| unit.function.insts());
    if !insts.any(|inst| matches!(inst.op, Op::Intrinsic(UserStack | UserAddresses | UserPlace))) {
        return MemberOffsets::default();
    }
    let offset = |path: &&str| offset(path, target);
    MemberOffsets(Member::ALL.iter().map(|member| member.paths().iter().find_map(offset)).collect())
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

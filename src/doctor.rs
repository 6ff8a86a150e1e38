//! `--doctor`: tries each feature, and says which probes will work and how to get the rest.

use Feature::*;
use Need::{Debuginfo, Kernel};
use rtap_runtime::Feature;
use rtap_syntax::Diagnostic;
use rtap_target::{Image, Machine, Target};

use crate::console::Console;

#[derive(Clone, Copy, PartialEq)]
enum Need {
    Kernel(Feature),
    Debuginfo,
}

const NEEDS: &[(Need, &str)] = &[
    (Kernel(Privilege), "privilege to load eBPF"),
    (Kernel(RecentBpf), "the eBPF of a recent kernel"),
    (Kernel(KernelMemory), "kernel memory (no lockdown)"),
    (Kernel(Btf), "BTF"),
    (Debuginfo, "kernel debuginfo"),
    (Kernel(Tracepoints), "tracepoints"),
    (Kernel(Kprobes), "kprobes"),
    (Kernel(KprobeMulti), "kprobe_multi"),
    (Kernel(Fentry), "fentry"),
    (Kernel(Uprobes), "uprobes"),
    (Kernel(UprobeMulti), "uprobe_multi"),
    (Kernel(SoftwareEvents), "software perf events"),
    (Kernel(HardwareEvents), "hardware perf events"),
];

/// Each kind of probe, and the sets of features of which any one is enough for it.
const PROBES: &[(&str, &[&[Need]])] = &[
    ("begin, end, oneshot, timer.s", &[&[]]),
    ("syscall.*, kernel.trace", &[&[Kernel(Tracepoints), Kernel(Btf)]]),
    ("kernel.function by name", &[&[Kernel(Kprobes)], &[Kernel(Fentry)]]),
    ("thousands of functions, quickly", &[&[Kernel(KprobeMulti)]]),
    ("kernel @file, inlines, statements", &[&[Kernel(Kprobes), Debuginfo]]),
    (
        "kernel members, such as $file->f_pos",
        &[&[Kernel(KernelMemory), Kernel(Btf)], &[Kernel(KernelMemory), Debuginfo]],
    ),
    ("process.function, statement, mark", &[&[Kernel(Uprobes)]]),
    ("timer.profile, perf.sw.*", &[&[Kernel(SoftwareEvents)]]),
    ("perf.hw.*", &[&[Kernel(HardwareEvents)]]),
];

/// `machine` is the running kernel.
pub fn examine(machine: &Machine, console: &Console) -> String {
    let version = env!("CARGO_PKG_VERSION");
    let mut report = format!("rtap {version} on Linux {}\n\nFeatures\n", machine.release());
    let mut present = Vec::new();
    for &(need, name) in NEEDS {
        console.busy(&format!("trying {name}"));
        let unprivileged = !present.contains(&Kernel(Privilege));
        let result = match need {
            Kernel(feature) if unprivileged && !matches!(feature, Privilege | Btf) => {
                report += &format!("  ?    {name}: cannot be tried without privilege\n");
                continue;
            }
            Kernel(feature) => feature.trial(),
            Debuginfo => {
                machine.dwarf(&Image::Kernel).map(drop).map_err(crate::compile::target_error)
            }
        };
        match result {
            Ok(()) => {
                present.push(need);
                report += &format!("  yes  {name}\n");
            }
            Err(Diagnostic { message, notes, .. }) => {
                report += &format!("  no   {name}: {message}\n");
                report.extend(notes.iter().map(|note| format!("         {note}\n")));
            }
        }
    }
    console.idle();
    report += "\nProbes\n";
    for (name, choices) in PROBES {
        // Whatever runs in the kernel also needs these.
        let basics =
            if choices[0].is_empty() { &[][..] } else { &[Kernel(Privilege), Kernel(RecentBpf)] };
        let has_all = |needs: &[Need]| needs.iter().all(|need| present.contains(need));
        let works = has_all(basics) && choices.iter().any(|needs| has_all(needs));
        let untried =
            |need: &Need| *need == Kernel(RecentBpf) && !present.contains(&Kernel(Privilege));
        let missing = NEEDS.iter().filter(|(need, _)| {
            !present.contains(need)
                && !untried(need)
                && (choices[0].contains(need) || basics.contains(need))
        });
        let missing: Vec<_> = missing.map(|(_, name)| *name).collect();
        report += &match works {
            true => format!("  yes  {name}\n"),
            false => format!("  no   {name}: needs {}\n", missing.join(" and ")),
        };
    }
    report
}

//! What one kernel can do and another cannot, as far as it changes what a script compiles to.

use rtap_ir::InstructionSet;

use crate::Target;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum KernelFeature {
    Kprobes,
    /// Kprobes go into code that is compiled without tracing too.
    KprobesInNotrace,
    /// A raw tracepoint's program can be preempted. Until it goes on, the kernel skips every other
    /// task's hits on that CPU.
    PreemptibleTracepoints,
    /// A program with a frame of 64 bytes or more gets one stack for each CPU.
    PerCpuStacks,
    /// A load through a pointer that the verifier does not trust is safe at any address. Before, one
    /// from the vsyscall page could crash the kernel. Only on x86-64 is it kept from user addresses.
    GuardedLoads,
}

impl KernelFeature {
    /// Where the kernel's configuration is not known, it is taken to be the usual one.
    pub fn is_in(self, target: &(impl Target + ?Sized)) -> bool {
        let lacks =
            |option| target.config(option).is_none() && target.config("CONFIG_HZ").is_some();
        match self {
            KernelFeature::Kprobes => !lacks("CONFIG_KPROBES"),
            KernelFeature::KprobesInNotrace => {
                lacks("CONFIG_DYNAMIC_FTRACE")
                    || target.config("CONFIG_KPROBE_EVENTS_ON_NOTRACE").is_some()
            }
            KernelFeature::GuardedLoads => {
                target.architecture().instruction_set == InstructionSet::X86_64
                    && version(target.release()) >= [6, 9]
            }
            KernelFeature::PerCpuStacks => version(target.release()) >= [6, 13],
            KernelFeature::PreemptibleTracepoints => version(target.release()) >= [7, 0],
        }
    }
}

fn version(release: &str) -> [u32; 2] {
    let mut numbers = release.split(|letter: char| !letter.is_ascii_digit());
    [(); 2].map(|()| numbers.next().and_then(|number| number.parse().ok()).unwrap_or(0))
}

//! What makes a handler run.

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use crate::abi::ProbeKind;

/// When a handler runs at one of its sites.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Runs {
    Never,
    /// `sequence` is the N of `begin(N)`. Lower ones run first.
    User {
        trigger: Trigger,
        sequence: i64,
    },
    Kernel(Event),
}

impl Runs {
    /// An exchange takes its turn among the handlers' runs as a timer does.
    pub fn is_timer(&self) -> bool {
        matches!(self, Runs::User { trigger: Trigger::Timer { .. } | Trigger::Exchange(_), .. })
    }

    pub fn kind(&self) -> ProbeKind {
        let Runs::Kernel(event) = self else { return ProbeKind::Userspace };
        match *event {
            Event::Kprobe { returns: false, .. } => ProbeKind::Kprobe,
            Event::Kprobe { returns: true, .. } => ProbeKind::Kretprobe,
            Event::Trampoline { returns: false, .. } => ProbeKind::Fentry,
            Event::Trampoline { returns: true, .. } => ProbeKind::Fexit,
            Event::Syscall { returns: false, .. } => ProbeKind::Syscall,
            Event::Syscall { returns: true, .. } => ProbeKind::SyscallReturn,
            Event::Uprobe { moment: Moment::Instruction, .. } => ProbeKind::Uprobe,
            Event::Uprobe { .. } => ProbeKind::Uretprobe,
            Event::Tracepoint { .. } | Event::Instant => ProbeKind::Tracepoint,
            Event::Perf(_) => ProbeKind::Perf,
        }
    }
}

/// An address in the kernel, in a form that survives KASLR and module loading.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct KernelAddress {
    /// `None` for vmlinux.
    pub module: Option<Arc<str>>,
    /// As `/proc/kallsyms` spells it.
    pub symbol: Arc<str>,
    /// If the image has several symbols of this name: which one, from 0, by ascending address.
    pub duplicate: Option<u32>,
    pub offset: u64,
}

/// An instruction in a program or library.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct UserAddress {
    pub path: Arc<Path>,
    /// The offset in the file.
    pub offset: u64,
    /// The offset in the file of a USDT semaphore to raise, or 0.
    pub semaphore: u64,
    /// The only process to put the breakpoint in, by its pid in rtap's namespace.
    pub process: Option<u32>,
}

crate::ids::named! {
    /// When a uprobe's handler runs. All but the first see a function that has just returned.
    pub enum Moment {
        /// Before the instruction.
        Instruction = "instruction",
        /// The instruction is a return, and the handler sees the registers as they will be after it.
        Exit = "exit",
        /// The instruction follows a call.
        Landing = "landing",
        /// At the instruction, the kernel replaces the return address.
        Return = "return",
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum Sampling {
    /// Every so many events; nanoseconds for a clock.
    Period(u64),
    /// So many times a second.
    Frequency(u64),
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum PerfEvent {
    /// A counter of `perf_event_open`, on every CPU.
    Counter { kind: u32, config: u64, sampling: Sampling },
    /// An interval timer that needs the interrupted task: a clock on one CPU.
    Timer { period: Duration },
    /// A hardware watchpoint, on every CPU: at `offset` from `symbol`, or from 0.
    Watchpoint { symbol: Option<KernelAddress>, offset: u64, watch: Watch },
    /// The same in a process, or else in the targets. With a `file`, the address is as that is linked.
    UserWatchpoint { process: Option<u32>, file: Option<Arc<Path>>, address: u64, watch: Watch },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Watch {
    pub length: u8,
    pub on_read: bool,
}

/// A counter of `perf_event_open` that handlers read.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Counter {
    pub kind: u32,
    pub config: u64,
}

/// Something in the kernel that handlers attach to. Handlers on equal events are fused.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum Event {
    /// `entry` says that the address starts a function that ftrace can reach, as kprobe_multi needs.
    Kprobe {
        address: KernelAddress,
        entry: bool,
        returns: bool,
    },
    /// fentry, or fexit if it `returns`.
    Trampoline {
        module: Option<Arc<str>>,
        name: Arc<str>,
        btf_id: u32,
        returns: bool,
    },
    /// `btf_id` is that of its `btf_trace_` typedef, if it is in vmlinux.
    Tracepoint {
        name: Arc<str>,
        btf_id: Option<u32>,
        /// A thread of a process fires it by what it does, and never an interrupt.
        by_thread: bool,
    },
    /// 64-bit system calls. `btf_id` is that of `sys_enter` or `sys_exit`. The
    /// compiler puts them all on the one for all, with a dispatch on the number.
    Syscall {
        calls: Calls,
        returns: bool,
        btf_id: u32,
    },
    Uprobe {
        address: UserAddress,
        moment: Moment,
    },
    Perf(PerfEvent),
    /// The runtime runs it, as the kernel's part of some timers. Its argument has the bit of each
    /// [`Turn::AtInstant`](crate::Turn) that is due.
    Instant,
}

impl Event {
    /// Whether `tid()` is a real thread that no other such event can fire for meanwhile.
    pub fn is_by_thread(&self) -> bool {
        matches!(
            self,
            Event::Syscall { .. }
                | Event::Uprobe { .. }
                | Event::Tracepoint { by_thread: true, .. }
        )
    }
}

/// What makes a userspace block run. Blocks with the same trigger run in the order of the program.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Trigger {
    Begin,
    /// The session ends without an error.
    End,
    /// The session ends with an error.
    Error,
    /// Each interval is `period`, plus or minus at most `jitter`.
    Timer {
        period: Duration,
        jitter: Duration,
    },
    Exchange(Exchange),
}

/// A text that comes from outside, or is asked for. Most are the block's `$value`.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Exchange {
    /// Someone reads this file of the session's folder.
    Read(Arc<str>),
    /// Someone has written a line to it.
    Write(Arc<str>),
    /// Of standard input.
    Character,
    Line,
    /// Someone asks for the metrics. The text is what the block prints.
    Scrape,
}

/// Which system calls an event stands for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum Calls {
    All,
    One(u32),
    /// Those that no other event of the script names by number.
    Others,
}

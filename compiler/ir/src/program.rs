//! A compiled script: plain data, and all that the runtime gets.

use crate::{
    Event, Features, Function, FunctionId, IndexVec, Module, Moment, SourceFile, Span, Trigger,
};

#[derive(Clone, Debug)]
pub struct Program {
    /// By [`FileId`](crate::FileId).
    pub sources: Vec<SourceFile>,
    pub module: Module,
    pub blocks: Vec<UserBlock>,
    /// Empty if the script has only userspace blocks.
    pub object: BpfObject,
    /// `--suppress-handler-errors`: an error ends only its handler, and is counted.
    pub suppress_errors: bool,
}

#[derive(Clone, Debug)]
pub struct UserBlock {
    pub trigger: Trigger,
    pub function: FunctionId,
    pub turn: Turn,
}

/// How a timer's block takes its turn among the handlers' runs.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Turn {
    /// It uses no locked global.
    #[default]
    Free,
    /// Given this bit, the program of [`Event::Instant`] takes snapshots and makes the block's
    /// changes to locked globals. The block then runs on the snapshots.
    AtInstant(u8),
    /// Handlers that need its lock are skipped while it runs.
    Pausing,
}

/// What the back end makes one BPF program of: the fused handlers of some events.
#[derive(Clone, Debug)]
pub struct Unit {
    /// It has no parameters, and makes no calls.
    pub function: Function,
    /// Its probes.
    pub subject: crate::SubjectId,
    pub kind: ProgramKind,
    pub attach: Attach,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum ProgramKind {
    /// The runtime picks kprobe_multi or single kprobes: the instructions are the same.
    Kprobe {
        returns: bool,
    },
    /// Likewise uprobe_multi or single uprobes.
    Uprobe {
        moment: Moment,
    },
    /// A uprobe's program that may sleep. It runs before the handlers, and brings in their pages.
    Prefault {
        moment: Moment,
    },
    RawTracepoint,
    /// Its arguments have types, which the verifier holds it to.
    BtfTracepoint {
        btf_id: u32,
    },
    Trampoline {
        btf_id: u32,
        returns: bool,
    },
    /// On `sys_enter` or `sys_exit`. The runtime picks a BTF tracepoint or a perf event: the
    /// instructions are the same.
    Syscall {
        btf_id: u32,
        returns: bool,
    },
    PerfEvent,
    /// It is attached to nothing, and runs whether or not the gate is open.
    Instant,
}

impl ProgramKind {
    /// The cheapest kind for an event, of those that miss least. `typed` asks for arguments whose
    /// types the verifier knows.
    pub fn of(event: &Event, typed: bool, features: &Features) -> ProgramKind {
        match *event {
            Event::Kprobe { returns, .. } => ProgramKind::Kprobe { returns },
            Event::Uprobe { moment, .. } => ProgramKind::Uprobe { moment },
            Event::Trampoline { btf_id, returns, .. } => {
                ProgramKind::Trampoline { btf_id, returns }
            }
            Event::Tracepoint { ref name, btf_id: Some(btf_id), .. }
                if features.preemptible_tracepoints
                    && matches!(&**name, "sys_enter" | "sys_exit") =>
            {
                ProgramKind::Syscall { btf_id, returns: &**name == "sys_exit" }
            }
            Event::Tracepoint { btf_id: Some(btf_id), .. } if typed => {
                ProgramKind::BtfTracepoint { btf_id }
            }
            Event::Tracepoint { .. } => ProgramKind::RawTracepoint,
            Event::Syscall { btf_id, returns, .. } => ProgramKind::Syscall { btf_id, returns },
            Event::Perf(_) => ProgramKind::PerfEvent,
            Event::Instant => ProgramKind::Instant,
        }
    }

    /// When it runs, if it is on uprobes.
    pub fn moment(self) -> Option<Moment> {
        match self {
            ProgramKind::Uprobe { moment } | ProgramKind::Prefault { moment } => Some(moment),
            _ => None,
        }
    }

    pub fn name(self) -> &'static str {
        match self {
            ProgramKind::Kprobe { .. } => "Kprobe",
            ProgramKind::Uprobe { moment: Moment::Instruction } => "Uprobe",
            ProgramKind::Uprobe { moment: Moment::Exit } => "UprobeAtExit",
            ProgramKind::Uprobe { moment: Moment::Landing } => "UprobeAfterCall",
            ProgramKind::Uprobe { moment: Moment::Return } => "Uretprobe",
            ProgramKind::Prefault { .. } => "Prefault",
            ProgramKind::RawTracepoint => "RawTracepoint",
            ProgramKind::BtfTracepoint { .. } => "BtfTracepoint",
            ProgramKind::Trampoline { .. } => "Trampoline",
            ProgramKind::Syscall { .. } => "Syscall",
            ProgramKind::PerfEvent => "PerfEvent",
            ProgramKind::Instant => "Instant",
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Attach {
    /// The cookie of each event is its index here.
    Events(Vec<Event>),
    /// These slots of a table of [`Intrinsic::Dispatch`](crate::Intrinsic).
    Slots { table: u8, slots: Vec<u32> },
}

impl Attach {
    pub fn sites(&self) -> usize {
        match self {
            Attach::Events(events) => events.len(),
            Attach::Slots { slots, .. } => slots.len(),
        }
    }
}

#[derive(Clone, Debug, Default)]
pub struct BpfObject {
    pub maps: IndexVec<MapId, BpfMap>,
    pub programs: Vec<BpfProgram>,
}

impl BpfObject {
    /// What the programs are attached to.
    pub fn events(&self) -> impl Iterator<Item = &Event> {
        self.programs.iter().flat_map(|program| match &program.attach {
            Attach::Events(events) => events.as_slice(),
            Attach::Slots { .. } => &[],
        })
    }

    /// The places of the uprobes.
    pub fn user_addresses(&self) -> impl Iterator<Item = &crate::UserAddress> {
        self.events().filter_map(|event| match event {
            Event::Uprobe { address, .. } => Some(address),
            _ => None,
        })
    }
}

crate::id! {
    /// A map's index in [`BpfObject::maps`]. Instructions name maps by it, as `BPF_PSEUDO_MAP_IDX` and
    /// `BPF_PSEUDO_MAP_IDX_VALUE`, so loading needs an `fd_array` and no relocation.
    pub struct MapId;
}

#[derive(Clone, Debug)]
pub struct BpfMap {
    pub role: MapRole,
    pub kind: MapKind,
    pub key_size: u32,
    pub value_size: u32,
    pub entries: u32,
    /// The values of an array, one after another, to write before loading; then it is frozen.
    pub contents: Vec<u8>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum MapRole {
    /// One value, laid out as [`abi`](crate::abi) says, which the runtime maps into memory.
    Control,
    /// Records. The runtime picks its size.
    Ring,
    /// Working memory of handlers, of no interest to the runtime. `entries` is for each possible
    /// CPU.
    Scratch,
    /// Literals and other constants of the back end.
    Constants,
    /// One value, laid out as [`heap`](crate::heap) says.
    Heap,
    /// The heap's chunks, which the runtime adds.
    Chunks,
    /// `entries` is for each possible CPU.
    Lanes,
    /// A ring that wakes the runtime when the heap should grow.
    Growth,
    /// A ring of the updates to logged globals. The runtime picks its size.
    Updates,
    Dispatch(u8),
    /// The unwind tables of [`stacks`](crate::stacks), which the runtime fills.
    UnwindTables,
    /// The keys of files that a handler met and found no unwind table for.
    WantedFiles,
    /// A ring of [`Detail`](crate::stacks::Detail) records.
    StackDetails,
    /// The ids of the Python code that has been described there.
    DescribedCode,
    /// The cgroup of [`Confinement`](crate::Confinement), which the runtime fills in.
    Cgroup,
    /// Each CPU's [`Module::counters`], which the runtime opens. `entries` is for each possible CPU.
    Counters,
}

impl MapRole {
    /// What listings and `bpftool` call the map.
    pub fn name(self) -> String {
        match self {
            MapRole::Control => "control".into(),
            MapRole::Ring => "ring".into(),
            MapRole::Scratch => "scratch".into(),
            MapRole::Constants => "constants".into(),
            MapRole::Heap => "heap".into(),
            MapRole::Chunks => "chunks".into(),
            MapRole::Lanes => "lanes".into(),
            MapRole::Growth => "growth".into(),
            MapRole::Updates => "updates".into(),
            MapRole::Dispatch(table) => format!("dispatch({table})"),
            MapRole::UnwindTables => "unwindtables".into(),
            MapRole::WantedFiles => "wantedfiles".into(),
            MapRole::StackDetails => "details".into(),
            MapRole::DescribedCode => "described".into(),
            MapRole::Cgroup => "cgroup".into(),
            MapRole::Counters => "counters".into(),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum MapKind {
    Array,
    Hash {
        preallocated: bool,
    },
    /// Its elements are arrays of one value, of `value_size`.
    ArrayOfArrays,
    Ring,
    ProgramArray,
    CgroupArray,
    PerfEventArray,
}

#[derive(Clone, Debug)]
pub struct BpfProgram {
    /// The probe point of its first handler, for messages.
    pub name: String,
    pub subject: crate::SubjectId,
    pub kind: ProgramKind,
    pub attach: Attach,
    pub code: Vec<Instruction>,
    /// For each instruction, the script text that it came from.
    pub spans: Vec<Span>,
    /// The functions after the main one, in order.
    pub subprograms: Vec<Subprogram>,
}

/// A static function or callback in a program's code.
#[derive(Clone, Debug)]
pub struct Subprogram {
    pub name: &'static str,
    pub start: u32,
}

/// An encoded eBPF instruction, or either half of a wide one.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Instruction(pub [u8; 8]);

//! A whole script in IR: its functions, globals and constant data.

use std::sync::Arc;

use crate::stacks::MemberOffsets;
use crate::{
    Architecture, Event, Function, FunctionId, Global, GlobalId, IndexVec, Inst, KernelAddress,
    MissedCounters, Span, Type,
};

/// A script's string: bytes, which need not be UTF-8.
pub type Text = Arc<[u8]>;

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Constant {
    Long(i64),
    String(Text),
}

crate::id! {
    pub struct TableId;
}

/// A column of constants, such as the name of each site or a regular expression's transitions.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Table {
    Longs(Vec<i64>),
    Strings(Vec<Text>),
}

impl Table {
    pub fn entry_type(&self) -> Type {
        match self {
            Table::Longs(_) => Type::Long,
            Table::Strings(rows) => {
                Type::String(rows.iter().map(|row| row.len() as u32).max().unwrap_or(0))
            }
        }
    }

    /// The entry at `index`; 0 or `""` outside the table.
    pub fn get(&self, index: i64) -> Constant {
        match self {
            Table::Longs(rows) => Constant::Long(rows.get(index as usize).copied().unwrap_or(0)),
            Table::Strings(rows) => {
                Constant::String(rows.get(index as usize).cloned().unwrap_or_default())
            }
        }
    }
}

crate::id! {
    pub struct SymbolId;
}

crate::id! {
    /// The probes that a loss is counted against.
    pub struct SubjectId;
}

/// The limits that `-D` sets.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Limits {
    /// The longest string: `MAXSTRINGLEN - 1`. Text that comes from symbols, stacks or histograms,
    /// and what is built from it, is never cut.
    pub max_string: u32,
    /// `MAXMAPENTRIES`: the elements of an array without a declared size. If it is not set,
    /// such arrays are fitted to a memory budget.
    pub max_map_entries: Option<u32>,
    /// `MAXBACKTRACE`: the frames of a stack.
    pub max_backtrace: u32,
    /// `MAXNESTING`: the depth of calls in userspace. If it is set, also that of recursion in the kernel.
    pub max_nesting: Option<u32>,
    /// `MAXACTION`: the turns of all of a script's loops in one run of a kernel handler.
    pub max_action: u32,
    /// `MAXERRORS`: the errors that are tolerated before the session ends.
    pub max_errors: u32,
    /// `HIST_WIDTH`: the longest bar of a histogram.
    pub bar_width: u32,
    /// `HIST_ELISION`: the empty rows that a histogram shows on each side of a row with samples.
    pub empty_rows: u32,
}

impl Limits {
    pub fn map_entries(&self) -> u32 {
        self.max_map_entries.unwrap_or(65_536)
    }

    pub fn nesting_in_userspace(&self) -> u32 {
        self.max_nesting.unwrap_or(1_000)
    }

    /// Each level takes memory for each CPU, whether it is reached or not.
    pub fn nesting_in_kernel(&self) -> u32 {
        self.max_nesting.map_or(100, |chosen| chosen.min(1_000))
    }

    pub fn out_of_turns(&self) -> String {
        let most = self.max_action;
        format!(
            "MAXACTION exceeded: the loops of a kernel handler turned {most} times (raise it with -D MAXACTION=N)"
        )
    }

    /// A string as the language holds it: up to its first NUL, and no longer than the limit.
    pub fn cut<'a>(&self, bytes: &'a [u8]) -> &'a [u8] {
        let kept = bytes.iter().take(self.max_string as usize).take_while(|&&byte| byte != 0);
        &bytes[..kept.count()]
    }
}

impl Default for Limits {
    fn default() -> Limits {
        Limits {
            max_string: 511,
            max_map_entries: None,
            max_backtrace: 127,
            max_nesting: None,
            max_action: 1_000_000,
            max_errors: 0,
            bar_width: 50,
            empty_rows: 2,
        }
    }
}

/// What the target's kernel does, where kernels differ.
#[derive(Clone, Copy, Debug, Default)]
pub struct Features {
    /// A raw tracepoint's program can be preempted, and misses hits meanwhile.
    pub preemptible_tracepoints: bool,
    /// A program's stack may be one for each CPU, even in a uprobe, whose runs can preempt each other.
    pub per_cpu_stacks: bool,
    /// Looked for only if it is needed. Linux has it from 6.10 on.
    pub preemption_guard: Option<PreemptionGuard>,
    /// These two are looked for only if there is a unit. They spare it the calls of helpers.
    pub task: Option<TaskLayout>,
    pub word_cast: Option<WordCast>,
    /// The CPUs that there can be.
    pub cpus: u32,
    pub paging: crate::Paging,
}

/// How the runtime learns that no run is left from before it flipped the gate's epoch.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Switching {
    /// It never flips it.
    #[default]
    Never,
    /// It waits for an RCU grace period, which costs handlers nothing.
    ByGracePeriod,
    /// That would take too long for a timer, so runs count themselves in and out.
    ByCounting,
}

/// The offsets of some members of `task_struct`, and its size.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct TaskLayout {
    pub pid: u32,
    pub tid: u32,
    pub name: u32,
    pub size: u32,
}

/// The BTF ids of `bpf_rdonly_cast`, and of a struct that starts with a cache line of numbers. Together
/// they make a pointer of any number. A load through it gives 0 if it faults.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct WordCast {
    pub function: u32,
    pub structure: u32,
}

/// The BTF ids of `bpf_preempt_disable` and `bpf_preempt_enable`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct PreemptionGuard {
    pub disable: u32,
    pub enable: u32,
}

/// Which processes a script is about, besides `target()`.
#[derive(Clone, Debug, Default)]
pub struct Confinement {
    /// Those of a repeated `-x`, by their pids in rtap's namespace.
    pub other_targets: Vec<u32>,
    /// `--no-children`.
    pub without_children: bool,
    /// The folder of the cgroup that the script's kernel handlers run in.
    pub cgroup: Option<std::path::PathBuf>,
    /// The kernel's number for it, or 0.
    pub cgroup_id: u64,
    /// The processes that are in it at the start.
    pub members: Vec<u32>,
}

/// Who takes a script's results, if not a person at this machine.
#[derive(Clone, Debug, Default)]
pub struct Audience {
    /// `--format json`: each print keeps all its values.
    pub wants_json: bool,
    /// `--listen`.
    pub scrapes: bool,
    /// Under `--remote`: this host's place among those given, and its name there.
    pub remote: Option<(u32, String)>,
}

#[derive(Clone, Debug)]
pub struct Module {
    pub architecture: &'static Architecture,
    pub audience: Audience,
    pub confinement: Confinement,
    pub features: Features,
    /// What userspace runs: blocks, the functions that they call, and recipes. The first is always
    /// [`Module::TEXT_RECIPE`].
    pub functions: IndexVec<FunctionId, Function>,
    pub globals: IndexVec<GlobalId, Global>,
    pub tables: IndexVec<TableId, Table>,
    pub symbols: IndexVec<SymbolId, KernelAddress>,
    pub counters: Vec<crate::Counter>,
    pub locks: IndexVec<crate::LockId, crate::Lock>,
    pub switching: Switching,
    pub layout: crate::heap::Layout,
    /// The probe points of each.
    pub subjects: IndexVec<SubjectId, Vec<Span>>,
    pub limits: Limits,
    /// The events of each probe point that is not optional. At least one must be attached.
    pub required: Vec<(Span, Vec<Event>)>,
    pub members: MemberOffsets,
    /// Known if a handler is on a kprobe.
    pub missed_counters: Option<MissedCounters>,
}

impl Module {
    /// The recipe that returns its one argument, a string: how plain text becomes a term.
    pub const TEXT_RECIPE: FunctionId = FunctionId(0);

    /// A module that holds nothing.
    pub fn new(architecture: &'static Architecture, limits: Limits) -> Module {
        let (functions, globals, tables, symbols, required, members, missed_counters) =
            Default::default();
        Module {
            architecture,
            audience: Audience::default(),
            confinement: Confinement::default(),
            features: Features::default(),
            counters: Vec::new(),
            locks: IndexVec::new(),
            switching: Switching::Never,
            layout: crate::heap::Layout::default(),
            subjects: IndexVec::new(),
            functions,
            globals,
            tables,
            symbols,
            limits,
            required,
            members,
            missed_counters,
        }
    }

    /// The functions that `roots` can reach by calls, with the roots, in order.
    pub fn reachable(&self, roots: impl IntoIterator<Item = FunctionId>) -> Vec<FunctionId> {
        let mut seen = self.per_function(false);
        let mut work: Vec<FunctionId> = roots.into_iter().collect();
        while let Some(id) = work.pop() {
            if !std::mem::replace(&mut seen[id], true) {
                work.extend(self[id].callees());
            }
        }
        seen.into_iter_enumerated().filter_map(|(id, seen)| seen.then_some(id)).collect()
    }

    /// The instructions of a function, and of all that it calls.
    pub fn insts_from<'a>(&'a self, function: &'a Function) -> impl Iterator<Item = &'a Inst> {
        let called = self.reachable(function.callees()).into_iter();
        function.insts().chain(called.flat_map(|id| self[id].insts()))
    }

    /// Whether any of its functions has the intrinsic.
    pub fn uses(&self, intrinsic: crate::Intrinsic) -> bool {
        let mut insts = self.functions.iter().flat_map(|function| function.insts());
        insts.any(|inst| inst.op == crate::Op::Intrinsic(intrinsic))
    }

    /// The lock that a global has, if it has one.
    pub fn lock_of(&self, global: GlobalId) -> Option<crate::LockId> {
        self.locks.position(|lock| lock.globals.contains(&global))
    }

    /// A table with `initial` for each global.
    pub fn per_global<T: Clone>(&self, initial: T) -> IndexVec<GlobalId, T> {
        crate::index_vec![initial; self.globals.len()]
    }

    /// A table with `initial` for each function.
    pub fn per_function<T: Clone>(&self, initial: T) -> IndexVec<FunctionId, T> {
        crate::index_vec![initial; self.functions.len()]
    }
}

impl std::ops::Index<FunctionId> for Module {
    type Output = Function;
    fn index(&self, id: FunctionId) -> &Function {
        &self.functions[id]
    }
}

impl std::ops::Index<GlobalId> for Module {
    type Output = Global;
    fn index(&self, id: GlobalId) -> &Global {
        &self.globals[id]
    }
}

impl std::ops::Index<TableId> for Module {
    type Output = Table;
    fn index(&self, id: TableId) -> &Table {
        &self.tables[id]
    }
}

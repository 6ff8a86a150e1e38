//! What kernel handlers, tapsets and the runtime agree on: the control block and encoded terms.

use crate::{
    Architecture, GlobalId, KeyMask, Limits, LockId, Module, Paging, SubjectId, SymbolId, Type,
    stacks,
};

/// The offset in the control block of the gate word, which a handler reads on entry, and when
/// it has taken a lock. It is only ever changed atomically.
pub const GATE: u32 = 0;
/// Handlers run only while this bit is set. `exit()` and fatal errors clear it.
pub const GATE_OPEN: u64 = 1;
/// Flips at each instant that a timer sees. It picks the side of the changes that handlers make.
pub const GATE_EPOCH: u64 = 2;
/// Picks the side of each published global that handlers read.
pub const GATE_COPY: u64 = 4;

/// The values of `Intrinsic::Target` and `Intrinsic::OwnPid`.
pub const TARGET: u32 = 8;
pub const OWN_PID: u32 = 16;
/// What to add to the monotonic clock to get the wall clock.
pub const CLOCK_OFFSET: u32 = 24;
/// A handler wakes the runtime only when the ring holds more bytes than this.
pub const WAKE_THRESHOLD: u32 = 32;
/// The values of `Intrinsic::Exited` and `Intrinsic::ClosedAt`.
pub const EXITED: u32 = 40;
pub const CLOSED_AT: u32 = 48;
/// What every hash starts from, so that traced programs cannot pick keys that collide.
pub const SEED: u32 = 56;
/// Always 0, which the verifier does not know.
pub const ZERO: u32 = 64;
/// The reference of the next node in the [`heap`](crate::heap), and the one whose allocation asks
/// the runtime for more memory.
pub const HEAP_USED: u32 = 192;
pub const GROW_AT: u32 = 200;
/// The first reference that has no memory yet.
pub const HEAP_END: u32 = 216;
/// The offset of the next lane.
pub const LANES_USED: u32 = 208;
/// Counts the records that did not fit in the ring.
pub const LOST_EVENTS: u32 = 128;
/// Counts the errors of both sides against `MAXERRORS`.
pub const TOLERATED: u32 = 136;
/// Counts the runs of `Op::Fail`. The one that finds 0 writes its term at [`ERROR_TERM`].
pub const ERRORS: u32 = 256;
pub const ERROR_TERM: u32 = 264;
/// The bound of a term that is stored in a global or kept as an error, and of one that a loop grows.
pub const MAX_TERM: u32 = 8192;
/// The bound of the text of a stack that the kernel spells out, and of what is made from it.
pub const LONG_TEXT: u32 = 8191;
const SYMBOLS: u32 = (ERROR_TERM + 2 * MAX_TERM).next_multiple_of(CACHE_LINE);
pub const CACHE_LINE: u32 = 64;

/// A lock that goes by a key has 2 to the power of this many words, each on a cache line of its own.
pub const STRIPE_BITS: u32 = 6;

/// A lock's word is 0, its owner's CPU plus 1, or this while a block keeps handlers out.
pub const PAUSED: i64 = -1;

/// Set in the first 16 bits of a record from a run that saw [`GATE_EPOCH`] set.
pub const RECORD_EPOCH: u16 = 1 << 15;

/// The side that [`GATE_EPOCH`] picked for the run that sent a record, by its first word.
pub fn epoch_of(word: u64) -> usize {
    usize::from(word & u64::from(RECORD_EPOCH) != 0)
}

/// The slots of a table of `Intrinsic::Dispatch`.
pub const DISPATCH_SLOTS: u32 = 1024;

/// The offset of a kernel symbol's address, which the runtime fills in.
pub fn symbol_offset(symbol: SymbolId) -> u32 {
    SYMBOLS + symbol.0 * 8
}

/// The offset of a lock's first word.
pub fn lock_offset(module: &Module, lock: LockId) -> u32 {
    let earlier = module.locks.iter().take(lock.0 as usize);
    let lines: u32 = earlier.map(|lock| if lock.by_key { 1 << STRIPE_BITS } else { 1 }).sum();
    symbol_offset(module.symbols.next_idx()).next_multiple_of(CACHE_LINE) + lines * CACHE_LINE
}

/// The offset of the count of a global's updates that were dropped, as the runtime did not keep up.
pub fn dropped_offset(module: &Module, global: GlobalId) -> u32 {
    lock_offset(module, module.locks.next_idx()) + 8 * global.0
}

/// The offset of a count of lost runs.
pub fn loss_offset(module: &Module, subject: SubjectId, loss: Loss) -> u32 {
    dropped_offset(module, module.globals.next_idx())
        + 8 * (subject.0 * Loss::ALL.len() as u32 + loss as u32)
}

pub fn control_size(module: &Module) -> u32 {
    loss_offset(module, module.subjects.next_idx(), Loss::ALL[0])
}

/// The word that starts an update of a [`Home::Logged`](crate::Home) global. Then come the key, with
/// zeros for wildcards, and the amount or the value, if there is one.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct UpdateHeader {
    pub global: GlobalId,
    pub update: Update,
    pub keys: KeyMask,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Update {
    /// Or a sample.
    Add,
    Store,
    Delete,
}

impl UpdateHeader {
    /// [`RECORD_EPOCH`] may be joined to it.
    pub fn word(self) -> u64 {
        u64::from(self.global.0) << 32 | u64::from(self.keys.0) << 16 | self.update as u64
    }

    pub fn from_word(word: u64) -> Option<UpdateHeader> {
        let update = *[Update::Add, Update::Store, Update::Delete].get(usize::from(word as u8))?;
        let (global, keys) = (GlobalId((word >> 32) as u32), KeyMask(word as u32 >> 16));
        Some(UpdateHeader { global, update, keys })
    }
}

/// Why a run of a handler did not happen, or did not finish. The runtime reports each count.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Loss {
    /// A handler did not run, as it found no free scratch slot.
    Scratch,
    /// A handler did not run, as it could not have its lock.
    Lock,
    /// A return probe was skipped, as the values that it needs were not saved on entry.
    Entry,
    /// An error ended a handler, under `--suppress-handler-errors` or `MAXERRORS`.
    Error,
    /// A handler was stopped by the kernel's own limit on loops.
    Unfinished,
    /// A user function returned where no probe could see it.
    Return,
}

impl Loss {
    pub const ALL: &[Loss] =
        &[Loss::Scratch, Loss::Lock, Loss::Entry, Loss::Error, Loss::Unfinished, Loss::Return];
}

crate::ids::named! {
    /// The values of `Intrinsic::ProbeKind`, which the stdlib has macros for.
    pub enum ProbeKind {
        Userspace = "USERSPACE",
        Kprobe = "KPROBE",
        Kretprobe = "KRETPROBE",
        Uprobe = "UPROBE",
        Uretprobe = "URETPROBE",
        Tracepoint = "TRACEPOINT",
        Syscall = "SYSCALL",
        SyscallReturn = "SYSCALL_RETURN",
        Perf = "PERF",
        Fentry = "FENTRY",
        Fexit = "FEXIT",
    }
}

crate::ids::named! {
    /// The arguments of `Intrinsic::SiteText`. Each is `""` where it does not apply.
    pub enum SiteText {
        /// `pp()`: the resolved probe point.
        Point = "POINT",
        /// `pn()`: the probe point by the name that the script used.
        Name = "NAME",
        /// `ppfunc()`: the function's name in the source.
        Function = "FUNCTION",
        /// `probemod()`: `kernel`, a module's name or a program's path.
        Module = "MODULE",
        /// `probefunc()`: the function's name with its scopes.
        FullName = "FULL_NAME",
    }
}

/// The value of a macro that the stdlib shares with the compiler, named without its `@`: a
/// [`ProbeKind`], a [`SiteText`], a [`Style`](stacks::Style), a fact of the target, or the offset of a
/// register, by its name or its role.
pub fn constant(name: &str, architecture: &Architecture, paging: Paging) -> Option<i64> {
    let name = name.strip_prefix("__")?;
    let plain = match name {
        "LONG_TEXT" => Some(LONG_TEXT.into()),
        "PAGE_SHIFT" => Some(paging.page_shift.into()),
        "ADDRESS_BITS" => Some(paging.address_bits.into()),
        "RETURN_ADDRESS_SIZE" => Some(architecture.return_address_size),
        "PROGRAM_COUNTER" => Some(architecture.program_counter.offset()),
        "STACK_POINTER" => Some(architecture.stack_pointer.offset()),
        "FRAME_POINTER" => Some(architecture.frame_pointer.offset()),
        "RESULT" => Some(architecture.return_words[0].offset()),
        "SYSCALL_NUMBER" => Some(architecture.syscall_number.offset()),
        "EXIT_CALL" => Some(architecture.last_syscalls[0].into()),
        "EXIT_GROUP_CALL" => Some(architecture.last_syscalls[1].into()),
        _ => None,
    };
    if let Some(style) = name.strip_prefix("AS_") {
        Some(stacks::Style::named(style)? as i64)
    } else if let Some(text) = name.strip_prefix("SITE_") {
        Some(SiteText::named(text)? as i64)
    } else if let Some(nth) = name.strip_prefix("SYSCALL_ARGUMENT_") {
        let nth = nth.parse::<usize>().ok()?.checked_sub(1)?;
        Some(architecture.syscall_arguments.get(nth)?.offset())
    } else if plain.is_some() {
        plain
    } else if let Some(kind) = ProbeKind::named(name) {
        Some(kind as i64)
    } else {
        architecture.registers().find(|&(known, _)| known == name).map(|(_, it)| it.offset())
    }
}

/// The bound of a captured stack: a header, and a word for each frame.
pub fn stack_bytes(limits: &Limits) -> u32 {
    (stacks::HEADER_WORDS + stacks::TRACER_FRAMES + limits.max_backtrace) * 8
}

/// Where a recipe's arguments lie in its term.
///
/// A term starts with the recipe's [`FunctionId`](crate::FunctionId) and then the length of each
/// buffer argument, all as `u16`, padded with zeros to a multiple of 8 bytes. The long arguments
/// follow, and then the bytes of the buffers, back to back. So equal arguments give equal bytes, and
/// no traced byte is ever read as structure. The runtime spells out an argument of [`Type::Term`]
/// before it runs the recipe. A record in the ring is a run of terms, each padded with anything to
/// a multiple of 8 bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct TermLayout {
    pub longs: u32,
    pub buffers: u32,
    /// The sum of the buffers' bounds.
    pub buffer_bytes: u32,
}

impl TermLayout {
    pub fn of(args: impl IntoIterator<Item = Type>) -> TermLayout {
        let mut layout = TermLayout { longs: 0, buffers: 0, buffer_bytes: 0 };
        for ty in args {
            match ty.bound() {
                Some(bound) => {
                    (layout.buffers, layout.buffer_bytes) =
                        (layout.buffers + 1, layout.buffer_bytes + bound)
                }
                None => layout.longs += 1,
            }
        }
        layout
    }

    pub fn length_offset(self, nth_buffer: u32) -> u32 {
        2 + 2 * nth_buffer
    }

    pub fn long_offset(self, nth_long: u32) -> u32 {
        self.length_offset(self.buffers).next_multiple_of(8) + 8 * nth_long
    }

    /// The offset of the first buffer's bytes.
    pub fn fixed_size(self) -> u32 {
        self.long_offset(self.longs)
    }

    pub fn bound(self) -> u32 {
        self.fixed_size() + self.buffer_bytes
    }
}

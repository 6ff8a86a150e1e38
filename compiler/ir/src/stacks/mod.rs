//! What the unwinder in the kernel and the runtime agree on: captured stacks, places in files and
//! unwind tables.
//!
//! The kernel finds the file behind a user address itself, so a stack means the same whether or
//! not its process is still there, and no record of a process's mappings has to keep up with it.

pub mod python;

mod rule;

pub use rule::{CallersFp, Record, Rule, Step};

use crate::{Architecture, Intrinsic, Limits, abi};

/// A captured stack is words: these flags, the address of the function that an fentry, fexit or
/// kretprobe is on (else 0), and the frames, innermost first. In a user stack the second word is the pid
/// if some frame lies in no file, and else 0, so that the same calls make the same stack in any process.
pub const HEADER_WORDS: u32 = 2;
/// There were more frames than these.
pub const TRUNCATED: u64 = 1;
/// Each frame is a [`Place`], not a kernel address.
pub const USER: u64 = 2;
/// Each frame is two words: a [`Place`], then its address.
pub const WITH_ADDRESSES: u64 = 4;
/// The room in a kernel stack for the tracer's own frames, which the runtime removes.
pub const TRACER_FRAMES: u32 = 6;

/// The bound of the stack that an intrinsic captures, if it captures one.
pub fn bound(intrinsic: Intrinsic, limits: &Limits) -> Option<u32> {
    match intrinsic {
        Intrinsic::KernelStack | Intrinsic::TaskStack | Intrinsic::UserStack => {
            Some(abi::stack_bytes(limits))
        }
        Intrinsic::UserAddresses => Some((HEADER_WORDS + 2 * limits.max_backtrace) * 8),
        _ => None,
    }
}

/// Names the contents of a file by what both its inode and `stat` tell. The device is no part of
/// it, as the two disagree on that under overlayfs and btrfs.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct FileKey(pub u32);

impl FileKey {
    pub const VDSO: FileKey = FileKey(1);
    pub const BITS: u32 = 31;
    pub const MULTIPLIER: u64 = 0x9e37_79b9_7f4a_7c15;

    /// From the low halves of the inode number, the size, and the seconds and nanoseconds of the
    /// modification time.
    pub fn of(facts: [u32; 4]) -> FileKey {
        let mix = |hash: u64, fact| (hash ^ u64::from(fact)).wrapping_mul(Self::MULTIPLIER);
        FileKey((facts.into_iter().fold(0, mix) >> (64 - Self::BITS)) as u32)
    }
}

/// A user address as a file and an offset in it, or as itself if no file is mapped there.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Place(pub u64);

impl Place {
    pub const IN_FILE: u64 = 1 << 63;
    /// It follows a call, so the byte before it says which function it is in.
    pub const AFTER_CALL: u64 = 1 << 62;
    pub const OFFSET_BITS: u32 = 31;
    /// It is no frame, but the id of a [`Detail::StackCopy`] that has the rest of them.
    pub const CONTINUED: u64 = 1 << 60;

    pub fn continuation(self) -> Option<u64> {
        (self.0 >> Self::CONTINUED.trailing_zeros() == 1).then_some(self.0)
    }

    pub fn new(file: FileKey, offset: u32) -> Place {
        Place(Self::IN_FILE | u64::from(file.0) << Self::OFFSET_BITS | u64::from(offset))
    }

    pub fn in_file(self) -> Option<(FileKey, u32)> {
        let file = FileKey((self.0 >> Self::OFFSET_BITS) as u32 & ((1 << FileKey::BITS) - 1));
        let offset = self.0 as u32 & ((1 << Self::OFFSET_BITS) - 1);
        (self.0 & Self::IN_FILE != 0).then_some((file, offset))
    }

    pub fn after_call(self) -> bool {
        self.0 & Self::AFTER_CALL != 0
    }
}

/// A file's unwind table is a tree of nodes in one hash map, keyed by two `u32`: the [`FileKey`]
/// and the node's number, which is 0 for the root. A node is this many rows, so that it just fits
/// a page. A row is two `u32`: the file offset that it applies from, and a [`Rule`]. Unused rows
/// are all ones.
pub const NODE_ROWS: u32 = 500;
pub const NODE_LEVELS: u32 = 3;
/// The most nodes that the kernel holds at once.
pub const MAX_NODES: u32 = 32_768;
/// The most files that the kernel can be asking for at once.
pub const MAX_WANTED: u32 = 256;
/// With this bit, the kernel asks for the names of the code that the process of that pid has made.
pub const WANTED_PROCESS: u32 = 1 << FileKey::BITS;

/// The first word of a record in the ring of details. The second is its id.
#[derive(Clone, Copy, Debug)]
pub enum Detail {
    PythonCode,
    /// The top of a stack that led into a file without a table.
    StackCopy,
}

pub const DETAILS_BYTES: u32 = 2 << 20;

/// The further words of a [`Detail::StackCopy`], by their places. The pages follow.
#[derive(Clone, Copy, Debug)]
pub enum CopyWord {
    Process = 2,
    Pc,
    Sp,
    Fp,
    Link,
    Spare,
    /// Unless it is 0, where the spare register is saved.
    SpareAt,
    AfterCall,
    IsSpGuessed,
    /// The address of the first page.
    Start,
    /// A bit for each page that could be read.
    Copied,
}

pub const COPY_HEADER_BYTES: usize = 8 * (CopyWord::Copied as usize + 1);
pub const COPY_PAGES: usize = 8;
pub const COPY_PAGE_BYTES: usize = 4096;

macro_rules! members {
    ($($variant:ident = $($path:literal)|+,)*) => {
        /// A member of a kernel structure that the unwinder reads.
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub enum Member { TaskThreadPointer, $($variant,)* }

        impl Member {
            pub const ALL: &[Member] = &[Member::TaskThreadPointer, $(Member::$variant,)*];

            /// Its spellings in different kernels, each as `structure.member...`.
            pub fn paths(self, architecture: &Architecture) -> &[&'static str] {
                match self {
                    Member::TaskThreadPointer => std::slice::from_ref(&architecture.thread_pointer),
                    $(Member::$variant => &[$($path),+],)*
                }
            }
        }
    };
}

members! {
    TaskMemory = "task_struct.mm",
    TaskIdAddress = "task_struct.clear_child_tid",
    TaskUprobes = "task_struct.utask",
    MemoryRoot = "mm_struct.mm_mt.ma_root",
    MemoryVdso = "mm_struct.context.vdso",
    MemoryUprobeArea = "mm_struct.uprobes_state.xol_area",
    UprobeAreaStart = "xol_area.vaddr",
    UprobesReturns = "uprobe_task.return_instances",
    ReturnStack = "return_instance.stack",
    ReturnAddress = "return_instance.orig_ret_vaddr",
    ReturnNext = "return_instance.next",
    AreaStart = "vm_area_struct.vm_start",
    AreaEnd = "vm_area_struct.vm_end",
    AreaFlags = "vm_area_struct.vm_flags" | "vm_area_struct.flags",
    AreaPage = "vm_area_struct.vm_pgoff",
    AreaFile = "vm_area_struct.vm_file",
    FileInode = "file.f_inode",
    InodeNumber = "inode.i_ino",
    InodeSize = "inode.i_size",
    InodeSeconds = "inode.i_mtime_sec" | "inode.__i_mtime.tv_sec" | "inode.i_mtime.tv_sec",
    InodeNanoseconds = "inode.i_mtime_nsec" | "inode.__i_mtime.tv_nsec" | "inode.i_mtime.tv_nsec",
}

impl Member {
    /// Whether a kernel may lack it: one without uprobes does.
    pub fn optional(self) -> bool {
        use Member::*;
        matches!(
            self,
            TaskUprobes
                | MemoryUprobeArea
                | UprobeAreaStart
                | UprobesReturns
                | ReturnStack
                | ReturnAddress
                | ReturnNext
        )
    }
}

/// The offset of each [`Member`] in the target kernel. Empty unless the script looks at user code.
#[derive(Clone, Debug, Default)]
pub struct MemberOffsets(pub Vec<Option<u32>>);

impl MemberOffsets {
    pub fn get(&self, member: Member) -> Option<u32> {
        self.0.get(member as usize).copied().flatten()
    }
}

crate::ids::named! {
    /// A way to spell out addresses. The stdlib has each as a macro: `@__AS_NAME`.
    pub enum Style {
        /// `0x401135 `
        Address = "ADDRESS",
        /// `main`
        Name = "NAME",
        /// `main+0x15/0x30 [/bin/true]`
        Data = "DATA",
        /// `/bin/true`
        Module = "MODULE",
        /// A line of `main+0x15`.
        Brief = "BRIEF",
        /// A line of `main+0x15 [true]`.
        Simple = "SIMPLE",
        /// A line of ` 0x401135 : main+0x15/0x30 [/bin/true]`.
        Full = "FULL",
        /// As `Full`, with `at true.c:3` before the module.
        FullWithSource = "FULL_WITH_SOURCE",
        /// `true.c`
        File = "FILE",
        /// `3`
        Line = "LINE",
        /// `true.c:3`
        FileAndLine = "FILE_AND_LINE",
        /// `outer;inner`
        Folded = "FOLDED",
        /// `main 0x401135`, of the second frame alone.
        Caller = "CALLER",
        /// A line of `#0 main at /bin/true.py:3`, for Python's frames alone.
        Python = "PYTHON",
    }
}

impl Style {
    pub fn numbered(number: i64) -> Style {
        Style::ALL.get(number as usize).copied().unwrap_or(Style::Address)
    }

    pub fn shows_source(self) -> bool {
        matches!(self, Style::FullWithSource | Style::File | Style::Line | Style::FileAndLine)
    }

    /// Whether two stacks that differ have texts that differ.
    pub fn tells_stacks_apart(self) -> bool {
        use Style::{Address, Brief, Full, FullWithSource, Simple};
        matches!(self, Address | Brief | Simple | Full | FullWithSource)
    }
}

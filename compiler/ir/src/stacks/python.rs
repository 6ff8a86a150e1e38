//! Python's frames, which follow the native ones in a captured stack.
//!
//! The runtime tells the kernel where an interpreter keeps what. The kernel sends a copy of each code
//! object's names when it first meets it, so they outlive their process.

/// In place of a node of a file's unwind table, this number leads to its [`Layout`].
pub const LAYOUT_NODE: u32 = u32::MAX;
/// The most code objects that the kernel remembers having described.
pub const MAX_DESCRIBED: u32 = 16_384;
/// The most threads that are searched for the current one.
pub const MAX_THREADS: u32 = 4096;
/// From 3.14 on, a frame's pointer to its code has flags in these bits.
pub const CODE_TAGS: u64 = 3;

crate::ids::named! {
    /// A word of a [`Layout`]: the offset of a member, unless it says otherwise.
    pub enum Fact {
        /// The pointer to the newest interpreter, as an offset in the file if its code's mapping ran on.
        Interpreters = "interpreters",
        NextInterpreter = "next interpreter",
        Threads = "threads",
        NextThread = "next thread",
        /// It equals the thread pointer.
        ThreadId = "thread id",
        Frame = "frame",
        /// Before 3.13 that member points to a struct, with the frame here. Else it is negative.
        InnerFrame = "inner frame",
        Caller = "caller",
        Code = "code",
        Instruction = "instruction",
        /// A frame is the first of a native call of the evaluator if this byte is at least `EntryFrom`.
        Entry = "entry",
        EntryFrom = "entry from",
        /// 1 if such a frame is a real one.
        EntryHasCode = "entry has code",
        Name = "name",
        File = "file",
        Lines = "lines",
        FirstLine = "first line",
        Instructions = "instructions",
    }
}

#[derive(Clone, Copy, Debug)]
pub struct Layout(pub [i64; Fact::ALL.len()]);

impl std::ops::Index<Fact> for Layout {
    type Output = i64;
    fn index(&self, fact: Fact) -> &i64 {
        &self.0[fact as usize]
    }
}

/// A frame, in place of a [`Place`](super::Place): an id of its code, or 0, and its instruction.
#[derive(Clone, Copy, Debug)]
pub struct Frame(pub u64);

impl Frame {
    pub const MARK: u64 = 1 << 61;
    /// It is the outermost that one call of the evaluator runs.
    pub const IS_ENTRY: u64 = 1 << 60;
    pub const ID_BITS: u32 = 44;
    pub const INSTRUCTION_BITS: u32 = 16;
    pub const UNKNOWN_INSTRUCTION: u64 = (1 << Self::INSTRUCTION_BITS) - 1;

    pub fn of(word: u64) -> Option<Frame> {
        (word >> Self::MARK.trailing_zeros() == 1).then_some(Frame(word))
    }

    pub fn code(self) -> u64 {
        self.0 >> Self::INSTRUCTION_BITS & ((1 << Self::ID_BITS) - 1)
    }

    /// In units of two bytes.
    pub fn instruction(self) -> Option<u64> {
        Some(self.0 & Self::UNKNOWN_INSTRUCTION).filter(|&it| it != Self::UNKNOWN_INSTRUCTION)
    }
}

/// A [`Detail::PythonCode`](super::Detail) has the interpreter's file key and the first line as its
/// third and fourth word, and then the start of each of these objects: where, and how many bytes.
pub const COPIES: [(Fact, usize, usize); 3] =
    [(Fact::Name, 32, 256), (Fact::File, 288, 480), (Fact::Lines, 768, 3320)];
pub const CODE_RECORD_BYTES: usize = 4088;

/// Python knows a thread by the address of the C library's record of it, which is no larger than this.
pub const THREAD_RECORD_BYTES: u64 = 4096;

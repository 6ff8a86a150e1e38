//! A row of an unwind table: how to get from a frame to its caller's.

crate::ids::named! {
    /// The CFA is the caller's stack pointer. Unless the step says otherwise, the return address lies just
    /// below it. `sp` and `fp` are the stack and frame pointers, and [`Unwinding`](crate::Unwinding)
    /// names the other registers.
    pub enum Step {
        /// The file does not say, so `fp` is taken to point to the caller's, and the return address to
        /// follow that. Where a call does not push that address, this gives only a guess of the CFA.
        FramePointer = "frame-pointer",
        /// The CFA is `sp + words`.
        FromSp = "from-sp",
        /// The CFA is `fp + words`.
        FromFp = "from-fp",
        /// The CFA is `spare + words`.
        FromSpare = "from-spare",
        /// The CFA is the word at `sp + words`, plus 8.
        SavedAboveSp = "saved-above-sp",
        /// A realigned frame: the CFA is the word at `fp - words`, and `fp` points to the caller's.
        SavedBelowFp = "saved-below-fp",
        /// An entry of the procedure linkage table, which has pushed a word from its byte `words` on.
        Plt = "plt",
        /// The kernel's signal frame, which holds the interrupted registers.
        Signal = "signal",
        /// The CFA is `sp + words`, and the return address is in `link`.
        ReturnInLink = "return-in-link",
        /// The CFA is `sp + words`, and a [`Record`] says where the return address is.
        RecordFromSp = "record-from-sp",
        /// The same with `fp + words`.
        RecordFromFp = "record-from-fp",
        /// The thread's first frame.
        Outermost = "outermost",
        /// The file says something that these steps cannot.
        Unsupported = "unsupported",
        /// Not a step: the rows from here on are in node `words`.
        Node = "node",
    }
}

/// Where a function has saved its return address, which may be at either end of a large frame.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Record {
    /// It is `words` above the register that the CFA is found by. Else it is so far below the CFA.
    pub is_from_base: bool,
    pub words: u32,
    pub callers_fp: CallersFp,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum CallersFp {
    Unchanged,
    /// In the word below the return address.
    Below,
    Lost,
}

/// From the lowest bits up: a [`Step`]; a [`Record`], or else how many words below the CFA the caller's
/// `fp` and `spare` are saved (or 0); and the step's `words`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Rule(pub u32);

impl Rule {
    pub const STEP_MASK: u32 = 0xf;
    pub const WORDS_SHIFT: u32 = 14;

    pub const SAVED_FP_SHIFT: u32 = 4;
    pub const SAVED_SPARE_SHIFT: u32 = 10;
    pub const MAX_SAVED_FP: u32 = (1 << (Self::SAVED_SPARE_SHIFT - Self::SAVED_FP_SHIFT)) - 1;
    /// The caller's `spare` is somewhere else. That matters only if a later step needs it.
    pub const SPARE_LOST: u32 = (1 << (Self::WORDS_SHIFT - Self::SAVED_SPARE_SHIFT)) - 1;

    pub const RECORD_FROM_BASE: u32 = 1 << 4;
    pub const FP_BELOW: u32 = 1 << 5;
    pub const FP_LOST: u32 = 1 << 6;
    pub const RECORD_SHIFT: u32 = 7;
    pub const MAX_RECORD_WORDS: u32 = (1 << (Self::WORDS_SHIFT - Self::RECORD_SHIFT)) - 1;

    pub fn bare(step: Step) -> Rule {
        Rule(step as u32)
    }

    pub fn new(step: Step, words: u32, saved_fp: u32) -> Rule {
        if words >> (32 - Self::WORDS_SHIFT) != 0 || saved_fp > Self::MAX_SAVED_FP {
            return Rule::bare(Step::Unsupported);
        }
        Rule(step as u32 | saved_fp << Self::SAVED_FP_SHIFT | words << Self::WORDS_SHIFT)
    }

    pub fn with_saved_spare(self, words: u32) -> Rule {
        Rule(self.0 | words.min(Self::SPARE_LOST) << Self::SAVED_SPARE_SHIFT)
    }

    pub fn with_record(self, record: Record) -> Rule {
        if record.words > Self::MAX_RECORD_WORDS {
            return Rule::bare(Step::Unsupported);
        }
        let base = if record.is_from_base { Self::RECORD_FROM_BASE } else { 0 };
        let fp = match record.callers_fp {
            CallersFp::Unchanged => 0,
            CallersFp::Below => Self::FP_BELOW,
            CallersFp::Lost => Self::FP_LOST,
        };
        Rule(self.0 | base | fp | record.words << Self::RECORD_SHIFT)
    }

    pub fn step(self) -> Step {
        Step::ALL.get((self.0 & Self::STEP_MASK) as usize).copied().unwrap_or(Step::Unsupported)
    }

    pub fn words(self) -> u32 {
        self.0 >> Self::WORDS_SHIFT
    }

    pub fn saved_fp(self) -> u32 {
        self.0 >> Self::SAVED_FP_SHIFT & Self::MAX_SAVED_FP
    }

    pub fn saved_spare(self) -> u32 {
        self.0 >> Self::SAVED_SPARE_SHIFT & Self::SPARE_LOST
    }

    pub fn record(self) -> Record {
        Record {
            is_from_base: self.0 & Self::RECORD_FROM_BASE != 0,
            words: self.0 >> Self::RECORD_SHIFT & Self::MAX_RECORD_WORDS,
            callers_fp: match self.0 & (Self::FP_BELOW | Self::FP_LOST) {
                0 => CallersFp::Unchanged,
                Self::FP_BELOW => CallersFp::Below,
                _ => CallersFp::Lost,
            },
        }
    }
}

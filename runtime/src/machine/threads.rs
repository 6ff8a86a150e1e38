//! What only the kernel knows of a thread that is not running: its task, its registers and its stack.

use std::fs;
use std::path::Path;

use rtap_asm::Reg::{R0, R1, R2, R3, R4, R8};
use rtap_asm::Size::{U32, U64};
use rtap_asm::{Cond, Helper};
use rtap_ir::{Architecture, Register};

use super::snippet::{self, ARGUMENTS, BUFFER, Snippet};
use super::types;
use crate::Error;
use crate::datum::first_word;

// The words of the buffer. The registers follow, and then the stack.
const TASK: usize = 0;
const PROCESS: usize = 1;
const THREAD_POINTER: usize = 2;
const STACK_BYTES: usize = 3;
const REGISTERS: usize = 4;

pub(crate) struct Inspector(Snippet);

pub(crate) struct Thread(Vec<u64>);

fn stack_start() -> usize {
    REGISTERS + Architecture::HOST.register_names.len()
}

impl Inspector {
    /// It keeps up to `frames` of a kernel stack.
    pub fn load(frames: usize) -> Result<Inspector, Error> {
        let types = types::of_kernel()?;
        let offset = |path| {
            let offset = types.offset_of(path).and_then(|offset| i16::try_from(offset).ok());
            offset.ok_or_else(|| Error::error(format!("the kernel's BTF lacks {path}")))
        };
        let (process, thread_pointer) =
            (offset("task_struct.tgid")?, offset(Architecture::HOST.thread_pointer)?);
        let at = |word: usize| 8 * word as i16;
        // The iterator calls once more at its end, without a task.
        let code = snippet::assemble(|asm, _| {
            let (task, last) = (R8, asm.label());
            asm.load(U64, task, ARGUMENTS, 8);
            asm.branch(Cond::Eq, task, 0, last);
            asm.store(U64, BUFFER, at(TASK), task);
            for (size, member, word) in
                [(U32, process, PROCESS), (U64, thread_pointer, THREAD_POINTER)]
            {
                asm.load(size, R0, task, member);
                asm.store(U64, BUFFER, at(word), R0);
            }
            asm.mov(R1, task);
            asm.call(Helper::TaskPtRegs);
            asm.mov(R3, R0);
            asm.address(R1, BUFFER, at(REGISTERS).into());
            asm.mov(R2, i32::from(at(stack_start() - REGISTERS)));
            asm.call(Helper::ProbeReadKernel);
            if frames > 0 {
                asm.mov(R1, task);
                asm.address(R2, BUFFER, at(stack_start()).into());
                asm.mov(R3, 8 * frames as i32);
                asm.mov(R4, 0);
                asm.call(Helper::GetTaskStack);
                asm.store(U64, BUFFER, at(STACK_BYTES), R0);
            }
            asm.bind(last);
        });
        let (iterator, bytes) =
            (types::function_id(&types, "bpf_iter_task")?, 8 * (stack_start() + frames));
        let snippet = Snippet::load_iterator(&code, iterator, bytes as u32);
        snippet.map(Inspector).map_err(|cause| Error::cannot("look at other threads", &cause))
    }

    /// By its id in rtap's namespace. `None` if it has gone.
    pub fn thread(&self, id: u32) -> Option<Thread> {
        self.0.clear().ok()?;
        let words = Vec::from_iter(self.0.iterate(id).ok()?.chunks(8).map(first_word));
        (id != 0 && words[TASK] != 0).then_some(Thread(words))
    }
}

impl Thread {
    pub fn task(&self) -> u64 {
        self.0[TASK]
    }

    /// Its pid, as handlers see it.
    pub fn process(&self) -> u32 {
        self.0[PROCESS] as u32
    }

    pub fn thread_pointer(&self) -> u64 {
        self.0[THREAD_POINTER]
    }

    /// As it was when the thread last entered the kernel.
    pub fn register(&self, register: Register) -> u64 {
        self.0[REGISTERS + register.offset() as usize / 8]
    }

    pub fn kernel_stack(&self) -> &[u64] {
        &self.0[stack_start()..][..(self.0[STACK_BYTES] as i64).max(0) as usize / 8]
    }
}

pub(super) fn numbered_in(folder: impl AsRef<Path>) -> impl Iterator<Item = u32> {
    let entries = fs::read_dir(folder).into_iter().flatten().flatten();
    entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok())
}

/// The ids of the threads in a cgroup and below it, or else of all.
pub(crate) fn thread_ids(cgroup: Option<&Path>) -> Vec<u32> {
    let Some(folder) = cgroup else {
        return numbered_in("/proc")
            .flat_map(|pid| numbered_in(format!("/proc/{pid}/task")))
            .collect();
    };
    let own = fs::read_to_string(folder.join("cgroup.threads")).unwrap_or_default();
    let below = fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path());
    let below = below.filter(|path| path.is_dir()).flat_map(|path| thread_ids(Some(&path)));
    own.lines().filter_map(|line| line.parse().ok()).chain(below).collect()
}

//! Reads kernel memory for userspace blocks, through programs that are loaded on first use.

use rtap_asm::Reg::{R0, R1, R2, R3};
use rtap_asm::Size::U64;
use rtap_asm::{Cond, Helper};

use super::snippet::{self, ARGUMENTS, BUFFER, Snippet};
use crate::Error;
use crate::datum::{before_nul, first_word};
use crate::machine::obstacles;

pub(crate) struct KernelMemory {
    /// The most bytes of one read.
    most: u32,
    read_bytes: Option<Snippet>,
    read_string: Option<Snippet>,
}

fn failure(cause: &std::io::Error) -> Error {
    obstacles::any().unwrap_or_else(|| Error::cannot("read kernel memory", cause))
}

/// Its arguments are an address and a size.
fn reader(helper: Helper, most: u32) -> std::io::Result<Snippet> {
    let code = snippet::assemble(|asm, failed| {
        asm.mov(R1, BUFFER);
        asm.load(U64, R2, ARGUMENTS, 8);
        asm.branch(Cond::Gt, R2, most as i32, failed);
        asm.load(U64, R3, ARGUMENTS, 0);
        asm.call(helper);
        asm.branch(Cond::Slt, R0, 0, failed);
    });
    Snippet::load(&code, most)
}

/// What a helper without arguments gives in this thread.
pub(super) fn ask(helper: Helper) -> Result<u64, Error> {
    let code = snippet::assemble(|asm, _| {
        asm.call(helper);
        asm.store(U64, BUFFER, 0, R0);
    });
    let snippet = Snippet::load(&code, 8);
    let answer = snippet.and_then(|snippet| snippet.run(&[])).map_err(|cause| failure(&cause))?;
    Ok(first_word(&answer.unwrap_or_default()))
}

/// The address of this thread's `task_struct`.
pub(crate) fn current_task() -> Result<u64, Error> {
    ask(Helper::GetCurrentTask)
}

fn read(
    loaded: &mut Option<Snippet>,
    (helper, most): (Helper, u32),
    address: u64,
    size: usize,
) -> Result<Option<Vec<u8>>, Error> {
    let snippet = match loaded {
        Some(snippet) => snippet,
        None => loaded.insert(reader(helper, most).map_err(|cause| failure(&cause))?),
    };
    snippet.run(&[address, size as u64]).map_err(|cause| failure(&cause))
}

impl KernelMemory {
    pub fn new(most: u32) -> KernelMemory {
        KernelMemory { most: most.max(8), read_bytes: None, read_string: None }
    }

    /// `None` is a fault.
    pub fn bytes(&mut self, address: u64, length: usize) -> Result<Option<Vec<u8>>, Error> {
        let reader = (Helper::ProbeReadKernel, self.most);
        Ok(read(&mut self.read_bytes, reader, address, length)?.map(|bytes| bytes[..length].into()))
    }

    pub fn string(&mut self, address: u64, most: usize) -> Result<Option<Vec<u8>>, Error> {
        let reader = (Helper::ProbeReadKernelStr, self.most + 1);
        let bytes = read(&mut self.read_string, reader, address, most + 1)?;
        Ok(bytes.map(|bytes| before_nul(&bytes).into()))
    }
}

//! The few BPF programs that the runtime writes itself, for what only a program can do.
//!
//! A snippet runs on demand in the calling thread, and has one buffer to exchange data through.

use std::io::{self, Read};
use std::os::fd::{AsFd, AsRawFd, OwnedFd};

use aya_obj::generated::{bpf_attach_type, bpf_prog_type};
use rtap_asm::{Assembler, Label, Reg};
use rtap_ir::{Instruction, MapId};

use crate::sys::bpf::{self, Load};
use crate::sys::link;
use crate::sys::map::{Map, MapSpec};

/// Points to a snippet's arguments, which are words.
pub(crate) const ARGUMENTS: Reg = Reg::R6;
/// Points to its buffer.
pub(crate) const BUFFER: Reg = Reg::R7;

/// A snippet's instructions. It succeeds unless `body` jumps to the label that it is given.
pub(crate) fn assemble(body: impl FnOnce(&mut Assembler, Label)) -> Vec<Instruction> {
    let mut asm = Assembler::new();
    let (failed, end) = (asm.label(), asm.label());
    asm.mov(ARGUMENTS, Reg::R1);
    asm.map_value(BUFFER, MapId(0), 0);
    body(&mut asm, failed);
    asm.mov(Reg::R0, 0);
    // The verifier refuses code that no jump leads to, and the body may have none.
    asm.branch(rtap_asm::Cond::Eq, Reg::R0, 0, end);
    asm.bind(failed);
    asm.mov(Reg::R0, -1);
    asm.bind(end);
    asm.exit();
    asm.finish()
}

/// A whole program that does nothing, and needs no buffer.
pub(crate) fn nothing() -> Vec<Instruction> {
    let mut asm = Assembler::new();
    asm.mov(Reg::R0, 0);
    asm.exit();
    asm.finish()
}

pub(crate) struct Snippet {
    program: OwnedFd,
    buffer: Map,
}

impl Snippet {
    pub fn load(code: &[Instruction], buffer_size: u32) -> io::Result<Snippet> {
        let kind = Load::new("rtap_snippet", bpf_prog_type::BPF_PROG_TYPE_RAW_TRACEPOINT, code);
        Snippet::load_as(kind, buffer_size)
    }

    /// One that runs for a task, or for each of something that a task has. `iterator` is the BTF id
    /// of the function that gives its arguments.
    pub fn load_iterator(
        code: &[Instruction],
        iterator: u32,
        buffer_size: u32,
    ) -> io::Result<Snippet> {
        let kind = Load::new("rtap_iterator", bpf_prog_type::BPF_PROG_TYPE_TRACING, code);
        Snippet::load_as(
            Load {
                attach_type: Some(bpf_attach_type::BPF_TRACE_ITER),
                attach_btf_id: iterator,
                ..kind
            },
            buffer_size,
        )
    }

    /// The buffer after an iteration over a thread.
    pub fn iterate(&self, thread: u32) -> io::Result<Vec<u8>> {
        std::fs::File::from(link::task_iterator(self.program.as_fd(), thread)?)
            .read_to_end(&mut Vec::new())?;
        self.buffer()
    }

    pub fn clear(&self) -> io::Result<()> {
        self.set_buffer(&vec![0; self.buffer.value_size()])
    }

    pub fn set_buffer(&self, bytes: &[u8]) -> io::Result<()> {
        self.buffer.update(&[0; 4], bytes)
    }

    fn load_as(load: Load<'_>, buffer_size: u32) -> io::Result<Snippet> {
        let buffer = Map::create(&MapSpec::array("rtap_buffer", buffer_size.max(8), 1))?;
        let maps = [buffer.as_fd().as_raw_fd()];
        Ok(Snippet { program: Load { maps: &maps, ..load }.load()?, buffer })
    }

    fn buffer(&self) -> io::Result<Vec<u8>> {
        let mut bytes = vec![0; self.buffer.value_size()];
        self.buffer.lookup(&[0; 4], &mut bytes).map(|_| bytes)
    }

    /// The buffer after a run, unless the snippet failed.
    pub fn run(&self, arguments: &[u64]) -> io::Result<Option<Vec<u8>>> {
        let failed = (bpf::test_run(self.program.as_fd(), arguments)? as i32) < 0;
        (!failed).then(|| self.buffer()).transpose()
    }
}

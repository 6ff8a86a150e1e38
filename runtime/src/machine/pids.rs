//! Pids as the initial pid namespace numbers them, which is how handlers see every pid.

use std::io::Read;
use std::os::fd::AsFd;
use std::os::unix::fs::MetadataExt;

use aya_obj::generated::{bpf_attach_type, bpf_prog_type};
use rtap_asm::Reg::R0;
use rtap_asm::Size::U64;
use rtap_asm::{Cond, Helper};
use rtap_images::Btf;
use rtap_ir::{Intrinsic, Op, Program};

use super::memory::ask;
use super::snippet::{self, ARGUMENTS, BUFFER, Snippet};
use super::{KernelMemory, types};
use crate::Error;
use crate::datum::first_word;
use crate::sys::bpf::Load;
use crate::sys::link;

/// The inode that the kernel gives the initial pid namespace.
const INITIAL_NAMESPACE: u64 = 0xefff_fffc;

#[derive(Clone, Copy)]
pub(crate) struct Pids {
    pub own: u32,
    /// 0 if there is none.
    pub target: u32,
}

impl Pids {
    /// A script that never looks into the kernel keeps the local numbers, and needs no privilege.
    pub fn find(program: &Program, target: Option<u32>) -> Result<Pids, Error> {
        let local = Pids { own: std::process::id(), target: target.unwrap_or(0) };
        let mut insts = program.module.functions.iter().flat_map(|function| function.insts());
        let sees_kernel = !program.object.programs.is_empty()
            || insts.any(|inst| inst.op == Op::Intrinsic(Intrinsic::ReadKernel));
        let initial = std::fs::metadata("/proc/self/ns/pid")
            .is_ok_and(|namespace| namespace.ino() == INITIAL_NAMESPACE);
        if initial || !sees_kernel {
            return Ok(local);
        }
        let own = (ask(Helper::GetCurrentPidTgid)? >> 32) as u32;
        Ok(Pids { own, target: target.map(translate).transpose()?.unwrap_or(0) })
    }
}

fn translate(pid: u32) -> Result<u32, Error> {
    let types = types::of_kernel()?;
    let offset = types.offset_of("task_struct.tgid");
    let offset = offset.ok_or_else(|| Error::error("the kernel's BTF lacks task_struct.tgid"))?;
    let task = task_of(pid, &types)?;
    let tgid = KernelMemory::new(4).bytes(task.wrapping_add(offset.into()), 4)?;
    let tgid = tgid.ok_or_else(|| Error::error(format!("there is no process {pid}")))?;
    Ok(first_word(&tgid) as u32)
}

/// The address of a process's `task_struct`, or 0.
fn task_of(pid: u32, types: &Btf) -> Result<u64, Error> {
    let kind = Load {
        attach_type: Some(bpf_attach_type::BPF_TRACE_ITER),
        attach_btf_id: types::function_id(types, "bpf_iter_task")?,
        ..Load::new("rtap_find_task", bpf_prog_type::BPF_PROG_TYPE_TRACING, &[])
    };
    let find = || {
        // The iterator calls once more at its end, without a task.
        let code = snippet::assemble(|asm, _| {
            let last = asm.label();
            asm.load(U64, R0, ARGUMENTS, 8);
            asm.branch(Cond::Eq, R0, 0, last);
            asm.store(U64, BUFFER, 0, R0);
            asm.bind(last);
        });
        let snippet = Snippet::load_as(Load { code: &code, ..kind }, 8)?;
        let iterator = link::task_iterator(snippet.program.as_fd(), pid)?;
        std::fs::File::from(iterator).read_to_end(&mut Vec::new())?;
        snippet.buffer()
    };
    let action = format_args!("find process {pid} outside its pid namespace");
    Ok(first_word(&find().map_err(|cause| Error::cannot(action, &cause))?))
}

//! Pids as the initial pid namespace numbers them, which is how handlers see every pid.

use std::os::unix::fs::MetadataExt;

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

/// The inode that the kernel gives the initial pid namespace.
const INITIAL_NAMESPACE: u64 = 0xefff_fffc;

#[derive(Clone, Copy)]
pub(crate) struct Pids {
    pub own: u32,
    /// 0 if there is none.
    pub target: u32,
    /// rtap's own namespace has other numbers.
    is_foreign: bool,
}

impl Pids {
    /// A script that never looks into the kernel keeps the local numbers, and needs no privilege.
    pub fn find(program: &Program, target: Option<u32>) -> Result<Pids, Error> {
        let local =
            Pids { own: std::process::id(), target: target.unwrap_or(0), is_foreign: false };
        let mut insts = program.module.functions.iter().flat_map(|function| function.insts());
        let sees_kernel = !program.object.programs.is_empty()
            || insts.any(|inst| inst.op == Op::Intrinsic(Intrinsic::ReadKernel));
        let initial = std::fs::metadata("/proc/self/ns/pid")
            .is_ok_and(|namespace| namespace.ino() == INITIAL_NAMESPACE);
        if initial || !sees_kernel {
            return Ok(local);
        }
        let own = (ask(Helper::GetCurrentPidTgid)? >> 32) as u32;
        Ok(Pids { own, target: target.map(translate).transpose()?.unwrap_or(0), is_foreign: true })
    }

    /// The number of a process of rtap's own namespace.
    pub fn outer(self, pid: u32) -> Result<u32, Error> {
        if self.is_foreign { translate(pid) } else { Ok(pid) }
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
    let iterator = types::function_id(types, "bpf_iter_task")?;
    // The iterator calls once more at its end, without a task.
    let code = snippet::assemble(|asm, _| {
        let last = asm.label();
        asm.load(U64, R0, ARGUMENTS, 8);
        asm.branch(Cond::Eq, R0, 0, last);
        asm.store(U64, BUFFER, 0, R0);
        asm.bind(last);
    });
    let find = || Snippet::load_iterator(&code, iterator, 8)?.iterate(pid);
    let action = format_args!("find process {pid} outside its pid namespace");
    Ok(first_word(&find().map_err(|cause| Error::cannot(action, &cause))?))
}

//! Finds the inode that the kernel sees behind a mapping of a file in an overlay. Once the file has been
//! copied up, `stat` goes on giving the number of the lower one.

use std::fs::File;

use rtap_asm::Cond;
use rtap_asm::Reg::{R0, R1};
use rtap_asm::Size::U64;
use rtap_images::bytes;

use crate::datum::first_word;
use crate::machine::snippet::{self, ARGUMENTS, BUFFER, Snippet};
use crate::machine::types;

const OVERLAY_MAGIC: i64 = 0x794c_7630;

#[derive(Default)]
pub struct Layers {
    /// Once it has been needed: the program, if it could be loaded.
    finder: Option<Option<Snippet>>,
}

/// The first word of its buffer is the start of one of this process's mappings. It stores the number of that
/// mapping's inode in the second.
fn load_finder() -> Option<Snippet> {
    let types = types::of_kernel().ok()?;
    let offset = |path| i16::try_from(types.offset_of(path)?).ok();
    let (area, start) = (offset("bpf_iter__task_vma.vma")?, offset("vm_area_struct.vm_start")?);
    let steps =
        [offset("vm_area_struct.vm_file")?, offset("file.f_inode")?, offset("inode.i_ino")?];
    let code = snippet::assemble(|asm, _| {
        let other = asm.label();
        asm.load(U64, R0, ARGUMENTS, area);
        asm.branch(Cond::Eq, R0, 0, other);
        asm.load(U64, R1, R0, start);
        asm.load(U64, ARGUMENTS, BUFFER, 0);
        asm.branch(Cond::Ne, R1, ARGUMENTS, other);
        for step in steps {
            asm.load(U64, R0, R0, step);
            asm.branch(Cond::Eq, R0, 0, other);
        }
        asm.store(U64, BUFFER, 8, R0);
        asm.bind(other);
    });
    Snippet::load_iterator(&code, types::function_id(&types, "bpf_iter_task_vma").ok()?, 16).ok()
}

impl Layers {
    /// `None` unless the file is in an overlay.
    pub fn inode_of(&mut self, file: &File) -> Option<u64> {
        rustix::fs::fstatfs(file).ok().filter(|system| system.f_type == OVERLAY_MAGIC)?;
        let (finder, mapped) =
            (self.finder.get_or_insert_with(load_finder).as_ref()?, bytes::map(file).ok()?);
        finder.set_buffer(&[mapped.as_ptr() as u64, 0].map(u64::to_ne_bytes).concat()).ok()?;
        Some(first_word(&finder.iterate(std::process::id()).ok()?[8..])).filter(|&inode| inode != 0)
    }
}

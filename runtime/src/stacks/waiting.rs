//! The threads that a block can go through, and their stacks, captured as the kernel would capture them.

use std::collections::BTreeMap;
use std::fs::File;
use std::os::unix::fs::FileExt;
use std::path::Path;

use rtap_images::bytes::u64_at;
use rtap_ir::stacks;
use rustc_hash::FxHashMap;

use super::walk::{Registers, walk};
use super::watcher::Watcher;
use crate::Error;
use crate::machine::{Inspector, Thread, thread_ids};

pub struct Threads {
    inspector: Inspector,
    max_frames: usize,
    /// The task of each thread of the last listing, and the other way round.
    tasks: BTreeMap<u32, u64>,
    ids: FxHashMap<u64, u32>,
}

impl Threads {
    pub fn new(max_frames: usize) -> Result<Threads, Error> {
        let (tasks, ids) = Default::default();
        Ok(Threads { inspector: Inspector::load(max_frames + 1)?, max_frames, tasks, ids })
    }

    fn list(&mut self, cgroup: Option<&Path>) {
        let task = |id| Some((id, self.inspector.thread(id)?.task()));
        self.tasks = thread_ids(cgroup).into_iter().filter_map(task).collect();
        self.ids = self.tasks.iter().map(|(&id, &task)| (task, id)).collect();
    }

    /// `Intrinsic::NextTask`.
    pub fn next(&mut self, task: u64, cgroup: Option<&Path>) -> u64 {
        if task == 0 {
            self.list(cgroup);
        }
        let after = if task == 0 { Some(&0) } else { self.ids.get(&task) };
        after.and_then(|&id| self.tasks.range(id + 1..).next()).map_or(0, |(_, &task)| task)
    }

    fn find(&mut self, task: u64) -> Option<(u32, Thread)> {
        if !self.ids.contains_key(&task) {
            self.list(None);
        }
        let id = *self.ids.get(&task)?;
        Some((id, self.inspector.thread(id).filter(|thread| thread.task() == task)?))
    }

    pub fn kernel_stack(&mut self, task: u64) -> Vec<u64> {
        let thread = self.find(task);
        [&[0, 0][..], thread.as_ref().map_or(&[][..], |(_, it)| it.kernel_stack())].concat()
    }

    pub fn user_stack(&mut self, task: u64, watcher: &Watcher) -> Vec<u64> {
        self.unwind(task, watcher).unwrap_or(vec![stacks::USER, 0])
    }

    fn unwind(&mut self, task: u64, watcher: &Watcher) -> Option<Vec<u64>> {
        let (id, thread) = self.find(task)?;
        let memory = File::open(format!("/proc/{id}/mem")).ok()?;
        let bytes = |address: u64, most: usize| {
            let mut bytes = vec![0; most];
            let length = memory.read_at(&mut bytes, address).unwrap_or(0);
            bytes.truncate(length);
            bytes
        };
        let mut findings = watcher.findings();
        let mut process = findings.files.process(id);
        let registers = Registers::of(|register| thread.register(register));
        let walked = walk(
            registers,
            self.max_frames,
            |at| process.locate(at),
            |at| u64_at(&bytes(at, 8), 0),
        );
        let mut words: Vec<u64> = walked.frames.iter().map(|(place, _)| place.0).collect();
        let interpreter = walked.frames.iter().find_map(|&(place, address)| {
            let (key, offset) = place.in_file()?;
            Some((findings.files.binary(key)?.python()?, address.wrapping_sub(offset.into())))
        });
        let frames = interpreter
            .iter()
            .flat_map(|(it, base)| it.frames_of(*base, thread.thread_pointer(), bytes));
        for (frame, code) in frames.take(self.max_frames + 1) {
            words.push(findings.details.adopt(thread.process(), frame, code));
        }
        let is_cut = !(walked.is_complete || words.is_empty()) || words.len() > self.max_frames;
        words.truncate(self.max_frames);
        let process = if walked.has_generated_code() { thread.process() } else { 0 };
        let flags = stacks::USER | if is_cut { stacks::TRUNCATED } else { 0 };
        Some([&[flags, process.into()], &words[..]].concat())
    }
}

//! What the kernel's unwinder tells beside its stacks, kept until those are spelt out.

use std::sync::Arc;

use rtap_images::bytes::u64_at;
use rtap_ir::stacks::{self, COPY_HEADER_BYTES, CopyWord, Detail, FileKey, python};
use rustc_hash::FxHashMap;

use super::files::Files;
use super::history::Recent;
use super::jit::PerfMap;
use super::python::Code;
use super::walk::{Registers, Walked, walk};
use crate::load::Ring;
use crate::machine::local_pid;
use crate::sys::map::Map;

/// Each holds two descriptors.
const MOST_PERF_MAPS: usize = 128;

#[derive(Default)]
pub struct Details {
    ring: Option<Ring>,
    /// The kernel's memory of the code that it has described, and how much that is.
    described: Option<(Map, u32)>,
    max_frames: usize,
    codes: Recent<u64, Arc<Code>, 100_000>,
    /// Each with its process.
    continuations: Recent<u64, (Walked, u32), 20_000>,
    /// By the pids that handlers see, each with when it was last needed.
    perf_maps: FxHashMap<u32, (PerfMap, u64)>,
    clock: u64,
}

impl Details {
    pub fn new(ring: Option<Ring>, described: Option<Map>, max_frames: usize) -> Details {
        Details { ring, described: described.map(|map| (map, 0)), max_frames, ..Details::default() }
    }

    /// Takes the waiting records, and says whether there were any. Before each, `learn` takes in what
    /// has been mapped so far.
    pub fn drain(&mut self, files: &mut Files, learn: impl Fn(&mut Files) -> bool) -> bool {
        let Some(mut ring) = self.ring.take() else { return false };
        let (start, mut count) = (ring.position(), 0);
        while count < stacks::DETAILS_BYTES as usize / python::CODE_RECORD_BYTES
            && ring.read(|record| {
                learn(files);
                self.take(record, files);
            })
        {
            count += 1;
        }
        self.ring.insert(ring).position() != start
    }

    fn take(&mut self, record: &[u8], files: &mut Files) -> Option<()> {
        let word = |nth: usize| u64_at(record, 8 * nth);
        if word(0)? == Detail::StackCopy as u64 {
            let walked = self.finish(record, files)?;
            let process = word(CopyWord::Process as usize)? as u32;
            if walked.has_generated_code() {
                self.perf_map(process).hold_file();
            }
            self.continuations.insert(word(1)?, (walked, process));
            return Some(());
        }
        if let Some((map, count)) = &mut self.described {
            *count = (*count + 1) % python::MAX_DESCRIBED;
            (*count == 0).then(|| map.drain(|_, _| {}));
        }
        let code = files.binary(FileKey(word(2)? as u32))?.python()?.described_code(record)?;
        self.codes.insert(word(1)?, Arc::new(code));
        Some(())
    }

    /// The frames beyond the one at which the kernel stopped.
    fn finish(&self, record: &[u8], files: &mut Files) -> Option<Walked> {
        let word = |which: CopyWord| u64_at(record, 8 * which as usize).unwrap_or(0);
        let pages = record.get(COPY_HEADER_BYTES..)?;
        let read = |at: u64| {
            u64_at(pages, at.checked_sub(word(CopyWord::Start))? as usize).filter(|_| {
                word(CopyWord::Copied)
                    >> ((at - word(CopyWord::Start)) as usize / stacks::COPY_PAGE_BYTES)
                    & 1
                    == 1
            })
        };
        let registers = Registers {
            pc: word(CopyWord::Pc),
            sp: word(CopyWord::Sp),
            fp: word(CopyWord::Fp),
            link: word(CopyWord::Link),
            spare: match word(CopyWord::SpareAt) {
                0 => Some(word(CopyWord::Spare)),
                at => read(at),
            },
            is_sp_guessed: word(CopyWord::IsSpGuessed) != 0,
            after_call: word(CopyWord::AfterCall) != 0,
        };
        let mut process = files.process(local_pid(word(CopyWord::Process) as u32)?);
        let mut walked = walk(registers, self.max_frames, |address| process.locate(address), read);
        (!walked.frames.is_empty()).then(|| walked.frames.remove(0))?;
        Some(walked)
    }

    pub fn code(&self, id: u64) -> Option<Arc<Code>> {
        self.codes.get(&id).cloned()
    }

    /// Keeps the code of a frame that was read in userspace, and gives the frame's word.
    pub fn adopt(&mut self, process: u32, frame: python::Frame, code: Option<Code>) -> u64 {
        let Some(code) = code else { return frame.0 };
        let salt =
            u64::from(process).wrapping_mul(FileKey::MULTIPLIER) >> (64 - python::Frame::ID_BITS);
        let frame = python::Frame(frame.0 ^ salt << python::Frame::INSTRUCTION_BITS);
        self.codes.insert(frame.code(), Arc::new(code));
        frame.0
    }

    pub fn continuation(&self, id: u64) -> Option<(Walked, u32)> {
        self.continuations.get(&id).cloned()
    }

    pub fn perf_map(&mut self, process: u32) -> &mut PerfMap {
        self.clock += 1;
        if self.perf_maps.len() >= MOST_PERF_MAPS && !self.perf_maps.contains_key(&process) {
            let oldest =
                self.perf_maps.iter().min_by_key(|(_, (_, used))| *used).map(|(pid, _)| *pid);
            self.perf_maps.retain(|&pid, _| Some(pid) != oldest);
        }
        let open = || (PerfMap::of_process(local_pid(process).unwrap_or(0)), 0);
        let (map, used) = self.perf_maps.entry(process).or_insert_with(open);
        *used = self.clock;
        map
    }
}

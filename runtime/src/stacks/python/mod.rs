//! Python's frames: their names, and their places among the native ones.

mod code;
mod layout;

use rtap_images::bytes::u64_at;
use rtap_ir::stacks::python::{self, Fact, Frame};

pub use self::code::Code;
pub use self::layout::Interpreter;
use super::FrameKind;
use super::style::{FrameSymbol, NamedFrame};

const EVALUATOR: &str = "_PyEval_EvalFrameDefault";

impl Interpreter {
    /// From the record that the kernel sends.
    pub fn described_code(&self, record: &[u8]) -> Option<Code> {
        let parts =
            python::COPIES.map(|(_, at, bytes)| record.get(at..at + bytes).unwrap_or_default());
        Code::read(&self.texts, parts, u64_at(record, 24)? as u32)
    }

    /// Does for a thread that is waiting what the kernel does for the current one. `base` is where its
    /// process would have the start of the file, and `read` gives as many of some bytes as it can.
    pub fn frames_of(
        &self,
        base: u64,
        thread_pointer: u64,
        read: impl Fn(u64, usize) -> Vec<u8>,
    ) -> impl Iterator<Item = (Frame, Option<Code>)> {
        let (layout, texts) = (self.layout, self.texts);
        let word = |at: u64, member| {
            u64_at(&read(at.wrapping_add_signed(layout[member]), 8), 0).unwrap_or(0)
        };
        let chain = |first, link| {
            std::iter::successors(Some(first), move |&at| Some(word(at, link)))
                .take_while(|&at| at != 0)
        };
        let threads = chain(word(base, Fact::Interpreters), Fact::NextInterpreter)
            .take(python::MAX_THREADS as usize)
            .flat_map(|it| chain(word(it, Fact::Threads), Fact::NextThread))
            .take(python::MAX_THREADS as usize);
        let mut next = threads
            .filter(|&it| {
                thread_pointer.wrapping_sub(word(it, Fact::ThreadId)) < python::THREAD_RECORD_BYTES
            })
            .map(|it| word(it, Fact::Frame))
            .map(|it| if layout[Fact::InnerFrame] < 0 { it } else { word(it, Fact::InnerFrame) })
            .find(|&it| it != 0);
        std::iter::from_fn(move || {
            let word = |at: u64, member| {
                u64_at(&read(at.wrapping_add_signed(layout[member]), 8), 0).unwrap_or(0)
            };
            let frame = next.filter(|&it| it != 0)?;
            next = Some(word(frame, Fact::Caller));
            let is_entry = (word(frame, Fact::Entry) & 0xff) as i64 >= layout[Fact::EntryFrom];
            let flags = Frame::MARK | if is_entry { Frame::IS_ENTRY } else { 0 };
            if is_entry && layout[Fact::EntryHasCode] == 0 {
                return Some((Frame(flags), None));
            }
            let code = word(frame, Fact::Code) & !python::CODE_TAGS;
            let instruction = (word(frame, Fact::Instruction).wrapping_sub(code) as i64)
                .wrapping_sub(layout[Fact::Instructions])
                / 2;
            let instruction = if instruction == -1 {
                0
            } else {
                (instruction as u64).min(Frame::UNKNOWN_INSTRUCTION)
            };
            let parts = python::COPIES.map(|(member, _, bytes)| read(word(code, member), bytes));
            let described = Code::read(
                &texts,
                parts.each_ref().map(Vec::as_slice),
                word(code, Fact::FirstLine) as u32,
            );
            let id = code >> 4 & ((1 << Frame::ID_BITS) - 1);
            Some((Frame(flags | id << Frame::INSTRUCTION_BITS | instruction), described))
        })
    }
}

pub fn named(frame: Frame, code: Option<&Code>) -> NamedFrame {
    let name = code.map_or("[python]".into(), |code| code.name.clone());
    let line = |code: &Code| frame.instruction().and_then(|it| code.line(it)).unwrap_or(0);
    NamedFrame {
        kind: FrameKind::Python,
        symbol: Some(FrameSymbol { name, offset: 0, size: 0 }),
        source: code.map(|code| (code.file.clone(), line(code))),
        ..NamedFrame::bare(0)
    }
}

/// Puts in place of each native frame of the evaluator the frames that it runs. All are innermost first.
pub fn interleave(
    native: Vec<NamedFrame>,
    mut runs: Vec<Vec<NamedFrame>>,
    is_truncated: bool,
) -> Vec<NamedFrame> {
    let evaluates =
        |frame: &NamedFrame| frame.symbol.as_ref().is_some_and(|it| it.name.starts_with(EVALUATOR));
    let evaluators = native.iter().filter(|it| evaluates(it)).count();
    // The innermost may have no frame yet, or be in a part of its function that has lost its name.
    let (mut idle, mut spare) = (0, 0);
    if !is_truncated {
        (idle, spare) =
            (evaluators.saturating_sub(runs.len()), runs.len().saturating_sub(evaluators));
    }
    let (mut runs, mut frames) = (runs.drain(..), Vec::new());
    if evaluators == 0 && !is_truncated {
        frames.extend(runs.by_ref().flatten());
    }
    for frame in native {
        if !evaluates(&frame) || runs.len() == 0 {
            frames.push(frame);
        } else if idle > 0 {
            idle -= 1;
            frames.push(frame);
        } else {
            frames.extend(runs.by_ref().take(1 + std::mem::take(&mut spare)).flatten());
        }
    }
    frames.extend(runs.flatten());
    frames
}

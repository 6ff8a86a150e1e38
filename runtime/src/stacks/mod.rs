//! Backtraces and symbols: supplies the kernel's unwinder with tables, and names what it captured.
//!
//! Nothing is read or started until a script needs it.

mod architecture;
mod binary;
mod details;
mod feed;
mod files;
mod history;
mod jit;
mod kernel;
mod layers;
mod lines;
mod prediction;
mod python;
mod recent;
mod style;
#[cfg(test)]
mod tests;
mod unwind;
mod user;
mod waiting;
mod walk;
mod watcher;

use std::collections::BTreeSet;
use std::io;
use std::path::Path;
use std::sync::Arc;

use rtap_images::DebugFiles;
use rtap_ir::stacks::{self, HEADER_WORDS, Place, Style};
use rtap_ir::{Intrinsic, Limits, Program};

use architecture::HOST;
use history::AddressHistory;
use jit::Nameless;
use kernel::KernelSymbols;
use lines::SourceLines;
use recent::RecentTexts;
use style::NamedFrame;
use user::UserStack;
use waiting::Threads;
use watcher::Watcher;

pub use feed::Feed;
pub use files::TableMaps;
pub use watcher::UnwindMaps;

use crate::Error;
use crate::delivery::{FrameKind, Profile};
use crate::structures::Structures;

/// The most names whose kinds are kept.
const MOST_KINDS: usize = 200_000;

/// The nth word of a captured stack; 0 outside it.
pub fn word(stack: &[u8], n: i64) -> i64 {
    let word = usize::try_from(n).ok().and_then(|n| stack.as_chunks().0.get(n));
    word.map_or(0, |word| i64::from_ne_bytes(*word))
}

pub struct Stacks {
    max_frames: usize,
    debug: DebugFiles,
    kernel: KernelSymbols,
    lines: SourceLines,
    watcher: Option<Watcher>,
    /// Kept only if the script names addresses that it has as numbers or text.
    history: Option<AddressHistory>,
    recent: RecentTexts,
    threads: Option<Threads>,
    /// As handlers see it; 0 if there is none.
    target: u32,
    pub nameless: Nameless,
    pub profile: Profile,
}

impl Stacks {
    pub fn new(limits: &Limits) -> Stacks {
        Stacks {
            max_frames: limits.max_backtrace as usize,
            // Records would be lost while a download held up the session.
            debug: DebugFiles::from_environment().without_servers(),
            kernel: KernelSymbols::default(),
            lines: SourceLines::default(),
            watcher: None,
            history: None,
            recent: RecentTexts::default(),
            threads: None,
            target: 0,
            nameless: Nameless::default(),
            profile: Profile::default(),
        }
    }

    /// Starts to follow the files that processes run, if the program looks at user code. It
    /// returns once the tables that the first events will need are in the kernel.
    pub fn follow(
        &mut self,
        program: &Program,
        maps: Option<UnwindMaps>,
        target: Option<u32>,
        seen_target: u32,
    ) -> io::Result<()> {
        self.target = seen_target;
        self.history = program.module.uses(Intrinsic::UserSymbols).then(AddressHistory::default);
        if maps.is_some() || self.history.is_some() || program.module.uses(Intrinsic::WaitingStack)
        {
            self.watcher = Some(Watcher::start(program, maps, target)?);
        }
        Ok(())
    }

    /// What was missing from names and stacks, and how to have it.
    pub fn shortcomings(&self) -> BTreeSet<&'static str> {
        let hidden = "kernel addresses have no names, because the kernel hides its symbols: \
            run as root or with CAP_SYSLOG, and keep kernel.kptr_restrict below 2";
        let late = "user backtraces may be cut short in new programs and libraries, because perf \
            events are not allowed: run as root, or set kernel.perf_event_paranoid to 2";
        let is_late = self.watcher.as_ref().is_some_and(|watcher| watcher.is_late);
        let mut all = self.nameless.advice.clone();
        all.extend(self.kernel.are_hidden().then_some(hidden));
        all.extend(is_late.then_some(late));
        all
    }

    pub fn take_profile(&mut self) -> Profile {
        std::mem::take(&mut self.profile)
    }

    fn threads(threads: &mut Option<Threads>, max_frames: usize) -> Result<&mut Threads, Error> {
        let known = threads.take().map_or_else(|| Threads::new(max_frames), Ok)?;
        Ok(threads.insert(known))
    }

    /// `Intrinsic::NextTask`.
    pub fn next_task(&mut self, task: u64, cgroup: Option<&Path>) -> Result<u64, Error> {
        Ok(Stacks::threads(&mut self.threads, self.max_frames)?.next(task, cgroup))
    }

    /// `Intrinsic::WaitingStack`.
    pub fn waiting(&mut self, task: u64, user: bool) -> Result<Vec<u8>, Error> {
        let threads = Stacks::threads(&mut self.threads, self.max_frames)?;
        let words = match self.watcher.as_ref().filter(|_| user) {
            Some(watcher) => threads.user_stack(task, watcher),
            None => threads.kernel_stack(task),
        };
        Ok(words.into_iter().flat_map(u64::to_ne_bytes).collect())
    }

    /// `Intrinsic::StackText`.
    pub fn stack_text(
        &mut self,
        stack: &[u8],
        style: i64,
        structures: Option<&mut Structures>,
    ) -> Arc<[u8]> {
        self.recent.get(stack, style).unwrap_or_else(|| {
            let (frames, truncated) = self.frames(stack, Style::numbered(style));
            let text =
                style::described_text(Style::numbered(style), &frames, truncated, structures);
            if Style::numbered(style) == Style::Folded && self.profile.kinds.len() < MOST_KINDS {
                let others = frames.iter().filter(|frame| frame.kind != FrameKind::Native);
                self.profile.kinds.extend(others.map(|frame| (frame.folded(), frame.kind)));
            }
            // A frame that has no file may get one, and a bare address goes into the history.
            if frames.iter().all(|frame| frame.module.is_some() || frame.symbol.is_some()) {
                self.recent.keep(stack, style, &text);
            }
            text
        })
    }

    /// Also gives whether the stack had more.
    fn frames(&mut self, stack: &[u8], style: Style) -> (Vec<NamedFrame>, bool) {
        let flags = word(stack, 0) as u64;
        let words = stack.as_chunks().0.iter().skip(HEADER_WORDS as usize);
        let mut words: Vec<u64> = words.map(|word| u64::from_ne_bytes(*word)).collect();
        if flags & stacks::USER != 0 {
            return self.user_frames(
                UserStack { flags, process: word(stack, 1) as u32, words: &words },
                style,
            );
        }
        self.kernel.remove_tracer_frames(&mut words);
        // A kretprobe fires in the caller, and fexit before the function has left.
        let function = word(stack, 1) as u64;
        let at_entry = |frame: &u64| frame.wrapping_sub(function) < HOST.entry_bytes;
        if function != 0 && !words.first().is_some_and(at_entry) {
            words.insert(0, function);
        }
        let truncated = flags & stacks::TRUNCATED != 0 || words.len() > self.max_frames;
        words.truncate(self.max_frames);
        let mut after_call = false;
        let frame = |&address: &u64| {
            let frame = self.kernel_frame(address, after_call, style);
            // The frame after an entry stub was interrupted, perhaps at its first instruction.
            after_call =
                !frame.symbol.as_ref().is_some_and(|s| s.name.starts_with(HOST.entry_stub_prefix));
            frame
        };
        (words.iter().map(frame).collect(), truncated)
    }

    /// `Intrinsic::KernelSymbols`.
    pub fn kernel_symbols(
        &mut self,
        list: &[u8],
        style: i64,
        structures: Option<&mut Structures>,
    ) -> Arc<[u8]> {
        let (style, (addresses, truncated)) = (Style::numbered(style), style::parse_list(list));
        let frames = addresses.iter().map(|&(address, _)| self.kernel_frame(address, false, style));
        style::described_text(style, &frames.collect::<Vec<_>>(), truncated, structures)
    }

    /// `Intrinsic::UserSymbols`.
    pub fn user_symbols(
        &mut self,
        list: &[u8],
        style: i64,
        place: i64,
        structures: Option<&mut Structures>,
    ) -> Arc<[u8]> {
        let (style, (addresses, truncated)) = (Style::numbered(style), style::parse_list(list));
        let recall = |&(address, zeros)| self.history.as_ref()?.place(address, zeros);
        let mut places: Vec<Option<Place>> = addresses.iter().map(recall).collect();
        if let Some(first) = places.first_mut().filter(|_| place != 0) {
            *first = Some(Place(place as u64));
        }
        let frames = addresses.iter().zip(places).map(|(&(address, _), place)| {
            let place = place.or_else(|| self.watcher.as_ref()?.place_of(address));
            self.user_frame(place.unwrap_or(Place(0)), Some(address), self.target, style)
        });
        style::described_text(style, &frames.collect::<Vec<_>>(), truncated, structures)
    }

    fn kernel_frame(&mut self, address: u64, after_call: bool, style: Style) -> NamedFrame {
        if style == Style::Address {
            return NamedFrame { kind: FrameKind::Kernel, ..NamedFrame::bare(address) };
        }
        let mut frame =
            NamedFrame { kind: FrameKind::Kernel, ..self.kernel.describe(address, after_call) };
        if style.shows_source() {
            frame.source =
                self.lines.in_kernel(address - u64::from(after_call), &self.kernel, &self.debug);
        }
        frame
    }
}

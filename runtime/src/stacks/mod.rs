//! Backtraces and symbols: supplies the kernel's unwinder with tables, and names what it captured.
//!
//! Nothing is read or started until a script needs it.

mod architecture;
mod binary;
mod feed;
mod files;
mod history;
mod kernel;
mod layers;
mod lines;
mod prediction;
mod recent;
mod style;
#[cfg(test)]
mod tests;
mod unwind;
mod watcher;

use std::io;
use std::sync::Arc;

use rtap_images::{DebugFiles, Spelling};
use rtap_ir::stacks::{self, HEADER_WORDS, Place, Style};
use rtap_ir::{Intrinsic, Limits, Op, Program};

use architecture::HOST;
use history::AddressHistory;
use kernel::KernelSymbols;
use lines::SourceLines;
use recent::RecentTexts;
use style::{FrameModule, FrameSymbol, NamedFrame};
use watcher::Watcher;

pub use feed::Feed;
pub use files::UnwindMaps;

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
        }
    }

    /// Starts to follow the files that processes run, if the program looks at user code. It
    /// returns once the tables that the first events will need are in the kernel.
    pub fn follow(
        &mut self,
        program: &Program,
        maps: Option<UnwindMaps>,
        target: Option<u32>,
    ) -> io::Result<()> {
        let mut insts = program.module.functions.iter().flat_map(|function| function.insts());
        if insts.any(|inst| inst.op == Op::Intrinsic(Intrinsic::UserSymbols)) {
            self.history = Some(AddressHistory::default());
        }
        if maps.is_some() || self.history.is_some() {
            self.watcher = Some(Watcher::start(program, maps, target)?);
        }
        Ok(())
    }

    /// What was missing from names and stacks, for want of privilege.
    pub fn shortcomings(&self) -> impl Iterator<Item = &'static str> {
        let hidden = "kernel addresses have no names, because the kernel hides its symbols: \
            run as root or with CAP_SYSLOG, and keep kernel.kptr_restrict below 2";
        let late = "user backtraces may be cut short in new programs and libraries, because perf \
            events are not allowed: run as root, or set kernel.perf_event_paranoid to 2";
        let is_late = self.watcher.as_ref().is_some_and(|watcher| watcher.is_late);
        self.kernel.are_hidden().then_some(hidden).into_iter().chain(is_late.then_some(late))
    }

    /// `Intrinsic::StackText`.
    pub fn stack_text(&mut self, stack: &[u8], style: i64) -> Arc<[u8]> {
        self.recent.get(stack, style).unwrap_or_else(|| {
            let (frames, truncated) = self.frames(stack, Style::numbered(style));
            let text = style::text(Style::numbered(style), &frames, truncated).into();
            // A frame that has no file may get one, and a bare address goes into the history.
            if frames.iter().all(|frame| frame.module.is_some()) {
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
        let mut truncated = flags & stacks::TRUNCATED != 0;
        let frames: Vec<NamedFrame> = if flags & stacks::USER == 0 {
            self.kernel.remove_tracer_frames(&mut words);
            // A kretprobe fires in the caller, and fexit before the function has left.
            let function = word(stack, 1) as u64;
            let at_entry = |frame: &u64| frame.wrapping_sub(function) < HOST.entry_bytes;
            if function != 0 && !words.first().is_some_and(at_entry) {
                words.insert(0, function);
            }
            truncated |= words.len() > self.max_frames;
            words.truncate(self.max_frames);
            let mut after_call = false;
            let frame = |&address: &u64| {
                let frame = self.kernel_frame(address, after_call, style);
                // The frame after an entry stub was interrupted, perhaps at its first instruction.
                after_call = !frame
                    .symbol
                    .as_ref()
                    .is_some_and(|s| s.name.starts_with(HOST.entry_stub_prefix));
                frame
            };
            words.iter().map(frame).collect()
        } else if flags & stacks::WITH_ADDRESSES == 0 {
            words.iter().map(|&place| self.user_frame(Place(place), None, style)).collect()
        } else {
            let frame = |&[place, address]: &[u64; 2]| {
                let history = self.history.as_mut().filter(|_| style == Style::Address);
                let zeros = history.map_or(0, |history| history.remember(address, Place(place)));
                NamedFrame { zeros, ..self.user_frame(Place(place), Some(address), style) }
            };
            words.as_chunks().0.iter().map(frame).collect()
        };
        (frames, truncated)
    }

    /// `Intrinsic::KernelSymbols`.
    pub fn kernel_symbols(&mut self, list: &[u8], style: i64) -> Vec<u8> {
        let (style, (addresses, truncated)) = (Style::numbered(style), style::parse_list(list));
        let frames = addresses.iter().map(|&(address, _)| self.kernel_frame(address, false, style));
        style::text(style, &frames.collect::<Vec<_>>(), truncated)
    }

    /// `Intrinsic::UserSymbols`.
    pub fn user_symbols(&mut self, list: &[u8], style: i64, place: i64) -> Vec<u8> {
        let (style, (addresses, truncated)) = (Style::numbered(style), style::parse_list(list));
        let recall = |&(address, zeros)| self.history.as_ref()?.place(address, zeros);
        let mut places: Vec<Option<Place>> = addresses.iter().map(recall).collect();
        if let Some(first) = places.first_mut().filter(|_| place != 0) {
            *first = Some(Place(place as u64));
        }
        let frames = addresses.iter().zip(places).map(|(&(address, _), place)| {
            let place = place.or_else(|| self.watcher.as_ref()?.place_of(address));
            self.user_frame(place.unwrap_or(Place(0)), Some(address), style)
        });
        style::text(style, &frames.collect::<Vec<_>>(), truncated)
    }

    fn kernel_frame(&mut self, address: u64, after_call: bool, style: Style) -> NamedFrame {
        if style == Style::Address {
            return NamedFrame::bare(address);
        }
        let mut frame = self.kernel.describe(address, after_call);
        if style.shows_source() {
            frame.source =
                self.lines.in_kernel(address - u64::from(after_call), &self.kernel, &self.debug);
        }
        frame
    }

    /// Without the address that it had in its process, a frame shows the one it has in its file.
    fn user_frame(&mut self, place: Place, address: Option<u64>, style: Style) -> NamedFrame {
        let Some((key, offset)) = place.in_file().filter(|_| style != Style::Address) else {
            return NamedFrame::bare(address.unwrap_or(place.0 & !Place::AFTER_CALL));
        };
        let mut frame = NamedFrame::bare(address.unwrap_or(offset.into()));
        let Some(binary) = self.watcher.as_ref().and_then(|watcher| watcher.binary(key)) else {
            return frame;
        };
        let before = u64::from(place.after_call());
        let Some(inside) = binary.address_at(u64::from(offset).wrapping_sub(before)) else {
            return frame;
        };
        frame.address = address.unwrap_or(inside + before);
        frame.module = Some(FrameModule {
            path: binary.path.to_string_lossy().into_owned(),
            offset: inside + before,
            size: binary.size_in_memory(),
        });
        let spelling =
            if style == Style::Folded { Spelling::Source } else { Spelling::WithParameters };
        frame.symbol = binary.names(&self.debug).around(inside).map(|named| FrameSymbol {
            name: named.spell(spelling),
            offset: inside + before - named.addresses.start,
            size: named.addresses.end - named.addresses.start,
        });
        if style.shows_source() {
            frame.source = self.lines.in_binary(key, &binary, inside, &self.debug);
        }
        frame
    }
}

//! Names the frames of user stacks: native, inlined, made at run time, and Python's.

use rtap_images::Spelling;
use rtap_ir::stacks::python::Frame;
use rtap_ir::stacks::{self, Place, Style};

use super::style::{FrameModule, FrameSymbol, NamedFrame};
use super::walk::Walked;
use super::{FrameKind, Stacks, python};

/// A captured user stack.
pub(super) struct UserStack<'a> {
    pub flags: u64,
    /// The pid of its process, or 0.
    pub process: u32,
    pub words: &'a [u64],
}

impl Stacks {
    /// Also gives whether the stack had more.
    pub(super) fn user_frames(
        &mut self,
        stack: UserStack<'_>,
        style: Style,
    ) -> (Vec<NamedFrame>, bool) {
        let has_addresses = stack.flags & stacks::WITH_ADDRESSES != 0;
        let mut truncated = stack.flags & stacks::TRUNCATED != 0;
        let (mut places, mut runs) = (Vec::new(), Vec::<Vec<NamedFrame>>::new());
        let (mut process, mut is_in_run) = (stack.process, false);
        for words in stack.words.chunks(1 + usize::from(has_addresses)) {
            let findings = || self.watcher.as_ref().map(|watcher| watcher.findings());
            if let Some(frame) = Frame::of(words[0]) {
                runs.extend((!is_in_run).then(Vec::new));
                let code = findings().and_then(|it| it.details.code(frame.code()));
                let named = (frame.code() != 0).then(|| python::named(frame, code.as_deref()));
                runs.last_mut().into_iter().zip(named).for_each(|(run, named)| run.push(named));
                is_in_run = frame.0 & Frame::IS_ENTRY == 0;
            } else if let Some(id) = Place(words[0]).continuation() {
                let found = findings().and_then(|it| it.details.continuation(id));
                let rest;
                (rest, process) = found.unwrap_or((Walked::default(), process));
                truncated = !rest.is_complete || places.len() + rest.frames.len() > self.max_frames;
                places.extend(
                    rest.frames.into_iter().map(|(place, at)| (place, has_addresses.then_some(at))),
                );
                places.truncate(self.max_frames);
            } else {
                places.push((Place(words[0]), words.get(1).copied()));
            }
        }
        if style == Style::Python {
            return (runs.into_iter().flatten().collect(), truncated && is_in_run);
        }
        let mut native = Vec::new();
        for (place, address) in places {
            let history = self.history.as_mut().zip(address).filter(|_| style == Style::Address);
            let zeros = history.map_or(0, |(history, address)| history.remember(address, place));
            if style == Style::Folded {
                native.extend(self.inlined_frames(place).into_iter().flatten());
            }
            native.push(NamedFrame { zeros, ..self.user_frame(place, address, process, style) });
        }
        (python::interleave(native, runs, truncated), truncated)
    }

    /// Those inside the function that a place is in, innermost first.
    fn inlined_frames(&mut self, place: Place) -> Option<Vec<NamedFrame>> {
        let (key, offset) = place.in_file()?;
        let binary = self.watcher.as_ref()?.binary(key)?;
        let inside =
            binary.address_at(u64::from(offset).wrapping_sub(place.after_call().into()))?;
        let frame = |name| NamedFrame {
            symbol: Some(FrameSymbol { name, offset: 0, size: 0 }),
            ..NamedFrame::bare(0)
        };
        Some(
            self.lines.inlined(key, &binary, inside, &self.debug)?.into_iter().map(frame).collect(),
        )
    }

    /// Without the address that it had in its process, a frame shows the one it has in its file.
    pub(super) fn user_frame(
        &mut self,
        place: Place,
        address: Option<u64>,
        process: u32,
        style: Style,
    ) -> NamedFrame {
        let before = u64::from(place.after_call());
        let Some((key, offset)) = place.in_file().filter(|_| style != Style::Address) else {
            let frame = NamedFrame::bare(address.unwrap_or(place.0 & !Place::AFTER_CALL));
            let watcher = self.watcher.as_ref().filter(|_| process != 0 && style != Style::Address);
            let named = watcher.and_then(|it| {
                let address = frame.address.wrapping_sub(before);
                it.findings().details.perf_map(process).function_at(address, &mut self.nameless)
            });
            let Some((symbol, module)) = named else { return frame };
            let symbol = Some(FrameSymbol { offset: symbol.offset + before, ..symbol });
            return NamedFrame {
                kind: FrameKind::Generated,
                symbol,
                module: Some(module),
                ..frame
            };
        };
        let mut frame = NamedFrame::bare(address.unwrap_or(offset.into()));
        let Some(binary) = self.watcher.as_ref().and_then(|watcher| watcher.binary(key)) else {
            return frame;
        };
        let Some(inside) = binary.address_at(u64::from(offset).wrapping_sub(before)) else {
            return frame;
        };
        frame.address = address.unwrap_or(inside + before);
        let spelling =
            if style == Style::Folded { Spelling::Source } else { Spelling::WithParameters };
        frame.symbol = binary.names(&self.debug).around(inside).map(|named| FrameSymbol {
            name: named.spell(spelling),
            offset: inside + before - named.addresses.start,
            size: named.addresses.end - named.addresses.start,
        });
        // All the samples of one function belong in one box.
        let start = (style == Style::Folded && frame.symbol.is_none())
            .then(|| binary.function_start(inside));
        frame.module = Some(FrameModule {
            path: binary.path.to_string_lossy().into_owned(),
            offset: start.flatten().unwrap_or(inside + before),
            size: binary.size_in_memory(),
        });
        if style.shows_source() {
            frame.source = self.lines.in_binary(key, &binary, inside, &self.debug);
        }
        frame
    }
}

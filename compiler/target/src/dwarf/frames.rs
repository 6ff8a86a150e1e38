//! Call frame information: the canonical frame address, which stack variables are relative to.

use std::ops::Range;

use gimli::{BaseAddresses, CfaRule, CieOrFde, DebugFrame, EhFrame, UnwindContext, UnwindSection};

use super::{Dwarf, Linking};
use crate::Elf;
use rtap_images::bytes::Bytes;

/// No real file has more functions.
const MOST_ENTRIES: usize = 4 << 20;

pub(super) struct FrameTable {
    section: FrameSection,
    bases: BaseAddresses,
    /// The code that each entry describes and the entry's offset, by ascending address.
    entries: Vec<(Range<u64>, usize)>,
}

enum FrameSection {
    Debug(DebugFrame<Bytes>),
    Exceptions(EhFrame<Bytes>),
}

impl FrameTable {
    fn load(elf: &Elf, name: &str) -> Option<FrameTable> {
        let bases = BaseAddresses::default().set_eh_frame(elf.section(name)?.addresses().start);
        let data = elf.data(name).ok()??;
        let (entries, section) = if name == ".eh_frame" {
            let mut section = EhFrame::from(data);
            section.set_vendor(elf.frame_vendor());
            (index(&section, &bases), FrameSection::Exceptions(section))
        } else {
            let mut section = DebugFrame::from(data);
            section.set_vendor(elf.frame_vendor());
            (index(&section, &bases), FrameSection::Debug(section))
        };
        Some(FrameTable { section, bases, entries })
    }

    fn rule(&self, address: u64) -> Option<(u16, i64)> {
        let before = self.entries.partition_point(|(range, _)| range.start <= address);
        let &(_, offset) = self.entries[..before].last().filter(|e| e.0.contains(&address))?;
        match &self.section {
            FrameSection::Debug(section) => rule(section, &self.bases, offset, address),
            FrameSection::Exceptions(section) => rule(section, &self.bases, offset, address),
        }
    }
}

fn index<S: UnwindSection<Bytes>>(section: &S, bases: &BaseAddresses) -> Vec<(Range<u64>, usize)> {
    let (mut rest, mut entries) = (section.entries(bases), Vec::new());
    while let Ok(Some(entry)) = rest.next() {
        if let CieOrFde::Fde(partial) = entry
            && entries.len() < MOST_ENTRIES
            && let Ok(entry) = partial.parse(S::cie_from_offset)
        {
            entries.push((entry.initial_address()..entry.end_address(), entry.offset()));
        }
    }
    entries.sort_unstable_by_key(|(range, _)| (range.start, range.end));
    entries
}

fn rule<S: UnwindSection<Bytes>>(
    section: &S,
    bases: &BaseAddresses,
    offset: usize,
    address: u64,
) -> Option<(u16, i64)> {
    let entry = section.fde_from_offset(bases, offset.into(), S::cie_from_offset).ok()?;
    let mut context = UnwindContext::new();
    match *entry.unwind_info_for_address(section, bases, &mut context, address).ok()?.cfa() {
        CfaRule::RegisterAndOffset { register, offset } => Some((register.0, offset)),
        CfaRule::Expression(_) => None,
    }
}

impl Dwarf {
    /// Where the stack pointer was on entry, seen from an instruction: at a distance from a register.
    pub fn stack_on_entry(&self, address: u64) -> Option<(rtap_ir::Register, i64)> {
        let ((number, offset), architecture) =
            (self.frame_address(address)?, self.elf.architecture());
        Some((architecture.dwarf_register(number)?, offset - architecture.return_address_size))
    }

    /// The canonical frame address at an instruction: a register, and what to add to it.
    pub(super) fn frame_address(&self, address: u64) -> Option<(u16, i64)> {
        let tables = self.frames.get_or_init(|| {
            let exceptions = match &self.linking {
                Linking::Program(program) => FrameTable::load(program, ".eh_frame"),
                Linking::Vmlinux | Linking::Module | Linking::Optimised => None,
            };
            exceptions.into_iter().chain(FrameTable::load(&self.elf, ".debug_frame")).collect()
        });
        tables.iter().find_map(|table| table.rule(address))
    }
}

//! What `.eh_frame` tells of functions: their extents, even in a stripped file, and their frames.

use std::ops::Range;

use gimli::{
    BaseAddresses, CfaRule, CieOrFde, EhFrame, EhFrameOffset, RegisterRule, UnwindContext,
    UnwindSection,
};
use rtap_ir::Architecture;

use super::Instruction;
use crate::Elf;
use crate::bytes::{self, Bytes};

/// What unwind tables have in common is read again for each function. No real entry of that is larger.
pub const LARGEST_COMMON_ENTRY: usize = 256;

pub(super) struct Frames {
    section: EhFrame<Bytes>,
    bases: BaseAddresses,
    architecture: &'static Architecture,
    /// By address, with the offset of each one's entry.
    functions: Vec<(Range<u64>, usize)>,
}

/// The caller's stack pointer is a register, by DWARF's number, and an offset.
#[derive(Clone, Copy)]
pub(super) struct FrameRule {
    register: u16,
    offset: i64,
    /// Where the return address is from there, unless it is in a register.
    saved_at: Option<i64>,
    architecture: &'static Architecture,
}

/// The rules of one function, each with the address that it holds from.
#[derive(Default)]
pub(super) struct FrameRules(Vec<(u64, Option<FrameRule>)>);

impl Frames {
    pub fn of(elf: &Elf) -> Frames {
        let data = elf.data(".eh_frame").ok().flatten().unwrap_or_else(|| bytes::owned(Vec::new()));
        let start_of = |name| elf.section(name).map_or(0, |section| section.addresses().start);
        let bases = BaseAddresses::default()
            .set_eh_frame(start_of(".eh_frame"))
            .set_text(start_of(".text"));
        let (mut section, mut functions) = (EhFrame::from(data), Vec::new());
        section.set_vendor(elf.frame_vendor());
        let mut entries = section.entries(&bases);
        while let Ok(Some(entry)) = entries.next() {
            if let CieOrFde::Fde(partial) = entry
                && let Ok(entry) = partial.parse(EhFrame::cie_from_offset)
                && entry.cie().entry_len() <= LARGEST_COMMON_ENTRY
            {
                functions.push((entry.initial_address()..entry.end_address(), entry.offset()));
            }
        }
        functions.sort_by_key(|(addresses, _)| addresses.start);
        Frames { section, bases, architecture: elf.architecture(), functions }
    }

    fn around(&self, address: u64) -> Option<&(Range<u64>, usize)> {
        let after = self.functions.partition_point(|(addresses, _)| addresses.start <= address);
        self.functions[..after].last().filter(|(addresses, _)| addresses.contains(&address))
    }

    pub fn extent(&self, address: u64) -> Option<Range<u64>> {
        self.around(address).map(|(addresses, _)| addresses.clone())
    }

    pub fn extents(&self) -> impl Iterator<Item = Range<u64>> {
        self.functions.iter().map(|(addresses, _)| addresses.clone())
    }

    pub fn rules(&self, address: u64) -> FrameRules {
        let read = || {
            let (addresses, offset) = self.around(address)?;
            let (section, mut context) = (&self.section, UnwindContext::new());
            let entry = section
                .fde_from_offset(&self.bases, EhFrameOffset(*offset), EhFrame::cie_from_offset)
                .ok()?;
            let (mut rows, mut rules) =
                (entry.rows(section, &self.bases, &mut context).ok()?, Vec::new());
            while let Some(row) = rows.next_row().ok()? {
                let saved_at = match row.register(entry.cie().return_address_register()) {
                    Some(RegisterRule::Offset(offset)) => Some(offset),
                    _ => self
                        .architecture
                        .link_register
                        .is_none()
                        .then_some(-self.architecture.return_address_size),
                };
                let rule = match *row.cfa() {
                    CfaRule::RegisterAndOffset { register, offset } => Some(FrameRule {
                        register: register.0,
                        offset,
                        saved_at,
                        architecture: self.architecture,
                    }),
                    CfaRule::Expression(_) => None,
                };
                rules.push((row.start_address(), rule));
            }
            rules.push((addresses.end, None));
            Some(FrameRules(rules))
        };
        read().unwrap_or_default()
    }
}

impl FrameRules {
    pub fn at(&self, address: u64) -> Option<FrameRule> {
        self.0[..self.0.partition_point(|(start, _)| *start <= address)].last()?.1
    }
}

impl FrameRule {
    fn is_from_stack_pointer(self) -> bool {
        self.architecture.dwarf_register(self.register) == Some(self.architecture.stack_pointer)
    }

    /// Whether the function has nothing of its own on the stack.
    pub fn is_as_on_entry(self) -> bool {
        self.is_from_stack_pointer() && self.offset == self.architecture.return_address_size
    }

    pub fn stack_on_entry(self) -> Option<(rtap_ir::Register, i64)> {
        let distance = self
            .offset
            .checked_sub(self.architecture.return_address_size)
            .filter(|it| it.unsigned_abs() >> 32 == 0);
        self.architecture.dwarf_register(self.register).zip(distance)
    }

    pub fn spares_return_address(self, instruction: &Instruction) -> bool {
        let place = self.offset.wrapping_sub(self.architecture.return_address_size);
        // With a frame pointer, it may only be giving back an array of variable length.
        let is_foreign = instruction.loads_stack_pointer && instruction.names_other_memory;
        let switches = is_foreign
            || (self.is_from_stack_pointer() && (instruction.loads_stack_pointer || place < 0));
        let saved = self.saved_at.map(|at| (self.register, self.offset.wrapping_add(at)));
        let touches =
            instruction.uses_return_address || (saved.is_some() && instruction.memory == saved);
        !switches && !touches
    }
}

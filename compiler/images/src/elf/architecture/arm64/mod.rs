//! What is particular to the ELF files of arm64.

mod flow;
mod instruction;

use std::ops::RangeInclusive;

use object::elf;
use rtap_ir::RegisterSet;
use rtap_ir::arm64::{ARM64, PSTATE};
use yaxpeax_arch::{Decoder, U8Reader};
use yaxpeax_arm::armv8::a64::{InstDecoder, Instruction as Decoded, Opcode, Operand};

use self::flow::{Holding, Tracker, UNKNOWN, flow};
use self::instruction::{
    Exclusive, FRAME_POINTER, GO_TEMPORARY, LINK, STACK_POINTER, exclusive, general_registers,
    is_plain, stack_memory, takes_probe, written,
};
use super::{ElfConventions, Stubs, ThreadLayout};
use crate::{Destination, Flow, Instruction, ResultUse};

pub(super) static CONVENTIONS: ElfConventions = ElfConventions {
    architecture: &ARM64,
    machine: elf::EM_AARCH64,
    name: "arm64",
    frame_vendor: gimli::Vendor::AArch64,
    absolute_relocation_size,
    stubs,
    decode,
    context_bytes: LONGEST_EXCLUSIVE * SIZE,
    result_use,
    changed_by,
    is_frameless,
    seeming_jumps,
    is_marker: |name| matches!(name, [b'$', b'x' | b'd'] | [b'$', b'x' | b'd', b'.', ..]),
    thread_layout: ThreadLayout::AbovePointer { header: 16 },
    thread_offset_relocation: elf::R_AARCH64_TLS_TPREL,
    thread_module_relocation: elf::R_AARCH64_TLS_DTPMOD,
    thread_descriptor_relocation: elf::R_AARCH64_TLSDESC,
};

/// Of every instruction.
const SIZE: u64 = 4;
/// The architecture lets no more instructions lie between an exclusive load and its store.
const LONGEST_EXCLUSIVE: u64 = 32;

fn absolute_relocation_size(kind: u32) -> Option<usize> {
    match kind {
        elf::R_AARCH64_ABS64 => Some(8),
        elf::R_AARCH64_ABS32 => Some(4),
        _ => None,
    }
}

/// Each instruction, with its address. One that the decoder does not know, such as one of SVE, has no operands.
fn instructions(code: &[u8], address: u64) -> impl Iterator<Item = (u64, Decoded)> {
    let unknown = Decoded { opcode: Opcode::Invalid, operands: [Operand::Nothing; 4] };
    let words = code.as_chunks::<{ SIZE as usize }>().0.iter();
    (0..).map(move |nth| address.wrapping_add(nth * SIZE)).zip(words.map(move |word| {
        InstDecoder::default().decode(&mut U8Reader::new(word)).unwrap_or(unknown)
    }))
}

/// A stub ends with its jump. It may start with a landing pad, and may have padding after it.
fn stubs(code: &[u8], address: u64, _: u64) -> Stubs {
    let (mut stubs, mut start) = (Vec::new(), None);
    for it in decode(code, address) {
        if it.flow != Flow::Idle {
            start = start.or(Some(it.address));
        }
        if let Flow::Jump(to, _) = it.flow
            && let (Some(start), Destination::Slot(slot)) = (start.take(), to)
        {
            stubs.push((start..it.next, vec![slot]));
        }
    }
    stubs
}

fn decode(code: &[u8], address: u64) -> Vec<Instruction> {
    let (mut tracker, mut exclusive_until) = (Tracker::new(code, address), 0);
    let describe = |((address, it), word): ((u64, Decoded), &[u8; 4])| {
        let (flow, holding) = tracker.pass(&it, address);
        // A trap before the store makes it fail, and so the loop around it never ends.
        let is_in_exclusive = address < exclusive_until;
        exclusive_until = match exclusive(&it) {
            Some(Exclusive::Load) => address.saturating_add(LONGEST_EXCLUSIVE * SIZE),
            Some(Exclusive::Store) => 0,
            None if matches!(flow, Flow::Return | Flow::Call(_)) => 0,
            None => exclusive_until,
        };
        let names_link = general_registers(&it).any(|number| number == LINK);
        let memory = stack_memory(&it);
        Instruction {
            address,
            next: address.wrapping_add(SIZE),
            flow,
            takes_probe: !is_in_exclusive && (is_vector_group(word) || takes_probe(&it)),
            is_invisible: false,
            restarts_in_go: written(&it) == Some(GO_TEMPORARY),
            is_emulated: matches!(flow, Flow::Jump(Destination::Direct(_), _))
                || matches!(it.opcode, Opcode::ADR | Opcode::ADRP),
            is_plain: is_plain(&it),
            refers_to: if let Holding::Address(address) = holding { Some(address) } else { None },
            memory: memory.filter(|_| !names_link),
            names_other_memory: false,
            loads_stack_pointer: matches!(it.operands,
                [Operand::RegisterOrSP(_, STACK_POINTER), Operand::RegisterOrSP(_, from) | Operand::Register(_, from), ..]
                    if from != STACK_POINTER && written(&it).is_some()),
            uses_return_address: match it.opcode {
                Opcode::XPACLRI => true,
                Opcode::RET => false,
                _ if names_link => !matches!(memory, Some((STACK_POINTER, _))),
                _ => memory == Some((FRAME_POINTER, 8)),
            },
        }
    };
    instructions(code, address).zip(code.as_chunks().0).map(describe).collect()
}

/// That of SVE.
fn is_vector_group(word: &[u8; 4]) -> bool {
    word[3] & 0b1_1110 == 0b0_0100
}

fn changed_by(code: &[u8]) -> RegisterSet {
    let Some((_, it)) = instructions(code, 0).next().filter(|(_, it)| is_plain(it)) else {
        return RegisterSet::ALL;
    };
    let sets_flags = matches!(it.opcode, Opcode::ADDS | Opcode::ANDS | Opcode::SUBS);
    let general = written(&it).and_then(|number| ARM64.dwarf_register(number));
    general.into_iter().chain(sets_flags.then_some(PSTATE)).collect()
}

fn is_frameless(code: &[u8]) -> bool {
    instructions(code, 0).all(|(address, it)| {
        !matches!(flow(&it, address, &UNKNOWN), Flow::Call(_))
            && !matches!(written(&it), Some(LINK | STACK_POINTER))
            && !matches!(stack_memory(&it), Some((STACK_POINTER, _)))
    })
}

fn seeming_jumps(code: &[u8], address: u64, into: RangeInclusive<u64>) -> Vec<(u64, u64)> {
    // Only this group of encodings has branches, and decoding the rest would take most of the time.
    let is_branch_group = |word: &[u8; 4]| word[3] & 0b1_1100 == 0b1_0100;
    let words = (0..).map(|nth| address.wrapping_add(nth * SIZE)).zip(code.as_chunks().0);
    let candidates = words.filter(|(_, word)| is_branch_group(word));
    let jump = |(at, it): (u64, Decoded)| match flow(&it, at, &UNKNOWN) {
        Flow::Call(Destination::Direct(to)) | Flow::Jump(Destination::Direct(to), _) => {
            into.contains(&to).then_some((at, to))
        }
        _ => None,
    };
    candidates.flat_map(|(at, word)| instructions(word, at)).filter_map(jump).collect()
}

/// The register of a result is also that of a call's first argument.
fn result_use(code: &[u8]) -> ResultUse {
    let Some((_, it)) = instructions(code, 0).next() else { return ResultUse::Reads };
    let is_opaque = matches!(it.opcode, Opcode::Invalid | Opcode::SVC)
        || matches!(flow(&it, 0, &UNKNOWN), Flow::Call(_));
    match general_registers(&it).filter(|&number| number == 0).count() {
        0 if !is_opaque => ResultUse::Keeps,
        1 if written(&it) == Some(0) && it.opcode != Opcode::MOVK => ResultUse::Overwrites,
        _ => ResultUse::Reads,
    }
}

#[cfg(test)]
mod tests {
    use super::flow::on_bits;
    use super::*;
    use crate::Condition;

    fn bytes(words: &[u32]) -> Vec<u8> {
        words.iter().flat_map(|word| word.to_le_bytes()).collect()
    }

    fn decoded(words: &[u32]) -> Vec<Instruction> {
        decode(&bytes(words), 0x1000)
    }

    #[test]
    fn stubs_are_found_with_and_without_landing_pads() {
        // adrp x16, 0x2000; ldr x17, [x16, 24]; add x16, x16, 24; br x17
        let plain = [0xb000_0010, 0xf940_0e11, 0x9100_6210, 0xd61f_0220];
        let (bti, nop) = ([0xd503_245f], [0xd503_201f]);
        let code = bytes(&[&plain[..], &bti, &plain, &nop, &bti, &plain].concat());
        let found = [0x1000..0x1010, 0x1010..0x1024, 0x1028..0x103c].map(|it| (it, vec![0x2018]));
        assert_eq!(stubs(&code, 0x1000, 0), found);
    }

    #[test]
    fn each_kind_of_branch_has_its_condition() {
        // b.ne, cbz w3, cbnz x4 and tbnz x5, 40, all to 0x1000
        let flows = decoded(&[0x5400_0001, 0x34ff_ffe3, 0xb5ff_ffc4, 0xb747_ffa5]);
        let conditions = [
            Condition(1),
            on_bits(3, 0, 32, false),
            on_bits(4, 0, 64, true),
            on_bits(5, 40, 1, true),
        ];
        let expected = conditions.map(|it| Flow::Jump(Destination::Direct(0x1000), it));
        assert_eq!(Vec::from_iter(flows.iter().map(|it| it.flow)), expected);
    }

    #[test]
    fn a_switch_is_no_tail_call() {
        // adr x2, .; add x1, x2, w1, sxtb 2; br x1; br x3
        let all = decoded(&[0x1000_0002, 0x8b21_8841, 0xd61f_0020, 0xd61f_0060]);
        let expected = [Destination::Table, Destination::Computed];
        assert_eq!(
            [all[2].flow, all[3].flow],
            expected.map(|to| Flow::Jump(to, Condition::ALWAYS))
        );
    }

    #[test]
    fn a_call_through_a_register_is_known_only_if_all_ways_to_it_agree() {
        // adrp x1, 0x2000; ldr x1, [x1, 24]; blr x1
        let call = [0xb000_0001, 0xf940_0c21, 0xd63f_0020];
        assert_eq!(decoded(&call)[2].flow, Flow::Call(Destination::Slot(0x2018)));
        // cbnz x1, to the call
        let joined = decoded(&[&[0xb500_0061], &call[..]].concat());
        assert_eq!(joined[3].flow, Flow::Call(Destination::Computed));
    }

    #[test]
    fn no_probe_goes_between_an_exclusive_load_and_its_store() {
        // mov w16, w0; ldxr w0, [x1]; add w17, w0, w16; stxr w15, w17, [x1]; cbnz w15; ret
        let all = decoded(&[
            0x2a00_03f0,
            0x885f_7c20,
            0x0b10_0011,
            0x880f_7c31,
            0x35ff_ffaf,
            0xd65f_03c0,
        ]);
        let expected = [true, false, false, false, true, true];
        assert_eq!(Vec::from_iter(all.iter().map(|it| it.takes_probe)), expected);
    }

    #[test]
    fn saving_and_restoring_the_return_address_is_no_use_of_it() {
        // paciasp; stp x29, x30, [sp, -16]!; ldp x29, x30, [sp], 16; ret
        let usual = decoded(&[0xd503_233f, 0xa9bf_7bfd, 0xa8c1_7bfd, 0xd65f_03c0]);
        assert!(usual.iter().all(|it| !it.uses_return_address));
        // mov x0, x30; ldr x0, [x29, 8]; xpaclri; ldp x29, x30, [x0, 80]
        let curious = decoded(&[0xaa1e_03e0, 0xf940_07a0, 0xd503_20ff, 0xa945_781d]);
        assert!(curious.iter().all(|it| it.uses_return_address));
    }
}

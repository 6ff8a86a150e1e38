//! What is particular to the ELF files of x86-64.

use std::ops::RangeInclusive;

use iced_x86::{
    Code, Decoder, DecoderOptions, FlowControl, InstructionInfoFactory, Mnemonic, OpAccess, OpKind,
    Register,
};
use object::elf;
use rtap_ir::RegisterSet;
use rtap_ir::x86_64::{FLAGS, X86_64};

use super::{ElfConventions, Stubs, ThreadLayout};
use crate::{Condition, Destination, Flow, Instruction, ResultUse};

pub(super) static CONVENTIONS: ElfConventions = ElfConventions {
    architecture: &X86_64,
    machine: elf::EM_X86_64,
    name: "x86-64",
    frame_vendor: gimli::Vendor::Default,
    absolute_relocation_size,
    stubs,
    decode,
    context_bytes: 0,
    result_use,
    changed_by,
    is_frameless: |_| false,
    seeming_jumps,
    is_marker: |_| false,
    thread_layout: ThreadLayout::BelowPointer,
    thread_offset_relocation: elf::R_X86_64_TPOFF64,
    thread_module_relocation: elf::R_X86_64_DTPMOD64,
    thread_descriptor_relocation: elf::R_X86_64_TLSDESC,
};

fn absolute_relocation_size(kind: u32) -> Option<usize> {
    match kind {
        elf::R_X86_64_64 => Some(8),
        elf::R_X86_64_32 => Some(4),
        _ => None,
    }
}

/// Not every linker declares the size, and only the stubs of `.plt.got` may be short.
fn stubs(code: &[u8], address: u64, declared_size: u64) -> Stubs {
    let size = if declared_size == 8 { 8 } else { 16 };
    let stub = |(nth, code): (u64, &[u8])| {
        let start = address.wrapping_add(nth * size);
        (start..start.saturating_add(size), stub_slots(code, start))
    };
    (0..).zip(code.chunks(size as usize)).map(stub).collect()
}

/// Each linker puts other instructions before the jump, so it is looked for at every byte.
fn stub_slots(code: &[u8], address: u64) -> Vec<u64> {
    const JUMP_THROUGH_RIP: [u8; 2] = [0xff, 0x25];
    const JUMP_SIZE: usize = 6;
    let slot = |(at, jump): (usize, &[u8])| {
        let distance = i32::from_le_bytes(*jump.strip_prefix(&JUMP_THROUGH_RIP)?.first_chunk()?);
        Some(address.wrapping_add((at + JUMP_SIZE) as u64).wrapping_add_signed(distance.into()))
    };
    code.windows(JUMP_SIZE).enumerate().filter_map(slot).collect()
}

fn decode(code: &[u8], address: u64) -> Vec<Instruction> {
    let decoder = Decoder::with_ip(64, code, address, DecoderOptions::NONE);
    let all: Vec<_> = decoder.into_iter().take_while(|it| !it.is_invalid()).collect();
    let describe = |(nth, it): (usize, &iced_x86::Instruction)| {
        let names_memory = it.op_kinds().any(|kind| kind == OpKind::Memory);
        let dwarf_number = [(Register::RSP, 7), (Register::RBP, 6)]
            .into_iter()
            .find(|known| known.0 == it.memory_base());
        let sets =
            matches!(it.mnemonic(), Mnemonic::Mov | Mnemonic::Xchg | Mnemonic::Pop | Mnemonic::Lea);
        Instruction {
            address: it.ip(),
            next: it.next_ip(),
            flow: flow(it, &all[nth.saturating_sub(6)..nth]),
            takes_probe: takes_probe(it, &code[it.ip().wrapping_sub(address) as usize..]),
            is_invisible: is_invisible(it),
            restarts_in_go: false,
            is_emulated: is_emulated(it),
            is_plain: is_plain(it),
            refers_to: match it.mnemonic() {
                Mnemonic::Lea if it.is_ip_rel_memory_operand() => Some(it.ip_rel_memory_address()),
                Mnemonic::Mov => it.try_immediate(1).ok(),
                _ => None,
            },
            names_other_memory: names_memory
                && dwarf_number.is_none()
                && it.mnemonic() != Mnemonic::Lea,
            memory: dwarf_number
                .filter(|_| names_memory && it.memory_index() == Register::None)
                .map(|(_, number)| (number, it.memory_displacement64() as i64)),
            loads_stack_pointer: sets
                && it.op0_register() == Register::RSP
                && it.memory_base() != Register::RSP,
            uses_return_address: false,
        }
    };
    all.iter().enumerate().map(describe).collect()
}

fn flow(it: &iced_x86::Instruction, before: &[iced_x86::Instruction]) -> Flow {
    let indirect = || {
        if it.is_ip_rel_memory_operand() {
            Destination::Slot(it.ip_rel_memory_address())
        } else {
            Destination::Computed
        }
    };
    match it.flow_control() {
        _ if it.mnemonic() == Mnemonic::Nop => Flow::Idle,
        _ if it.mnemonic() == Mnemonic::Hlt => Flow::Stop,
        FlowControl::Return => Flow::Return,
        FlowControl::Call if it.is_call_near() => {
            Flow::Call(Destination::Direct(it.near_branch_target()))
        }
        FlowControl::IndirectCall => Flow::Call(indirect()),
        FlowControl::UnconditionalBranch => {
            Flow::Jump(Destination::Direct(it.near_branch_target()), Condition::ALWAYS)
        }
        // The conditions are in the order of their encodings, after one for none.
        FlowControl::ConditionalBranch => {
            let condition =
                (it.condition_code() as u32).checked_sub(1).map_or(Condition::ALWAYS, Condition);
            Flow::Jump(Destination::Direct(it.near_branch_target()), condition)
        }
        FlowControl::IndirectBranch if is_switch(it, before) => {
            Flow::Jump(Destination::Table, Condition::ALWAYS)
        }
        FlowControl::IndirectBranch => Flow::Jump(indirect(), Condition::ALWAYS),
        FlowControl::Interrupt | FlowControl::Exception => Flow::Stop,
        _ => Flow::Next,
    }
}

/// Position-independent code adds an entry of its table to the table's address. Other code jumps through
/// a table, as it may also do to call a function: only a mark that asks for no landing pad tells then.
fn is_switch(jump: &iced_x86::Instruction, before: &[iced_x86::Instruction]) -> bool {
    let sets_it = |it: &&iced_x86::Instruction| it.op0_register() == jump.op0_register();
    let is_sum = jump.op0_kind() == OpKind::Register
        && before
            .iter()
            .rfind(sets_it)
            .is_some_and(|it| it.mnemonic() == Mnemonic::Add && it.op1_kind() == OpKind::Register);
    is_sum || jump.segment_prefix() == Register::DS
}

/// It writes only a vector or mask register, which eBPF cannot read.
fn is_invisible(it: &iced_x86::Instruction) -> bool {
    let written = it.op0_register();
    it.mnemonic() == Mnemonic::Vzeroupper
        || ((written.is_vector_register() || written.is_k()) && it.rflags_modified() == 0)
}

/// Calls are left out: with a shadow stack, not every kernel emulates them rightly.
fn is_emulated(it: &iced_x86::Instruction) -> bool {
    it.is_jcc_short_or_near()
        || it.is_jmp_short_or_near()
        || it.code() == Code::Push_r64
        || (it.mnemonic() == Mnemonic::Nop && it.len() == 1)
}

fn is_plain(it: &iced_x86::Instruction) -> bool {
    use Mnemonic::{
        Add, And, Cdqe, Cmp, Dec, Endbr64, Imul, Inc, Lea, Mov, Movapd, Movaps, Movsx, Movsxd,
        Movzx, Neg, Nop, Not, Or, Pxor, Sar, Shl, Shr, Sub, Test, Xor, Xorps,
    };
    let is_ordinary = |nth| match it.op_kind(nth) {
        OpKind::Register => it.op_register(nth).is_gpr() || it.op_register(nth).is_xmm(),
        kind => kind != OpKind::Memory,
    };
    match it.mnemonic() {
        Endbr64 | Lea | Nop => true,
        Add | And | Cdqe | Cmp | Dec | Imul | Inc | Mov | Movapd | Movaps | Movsx | Movsxd
        | Movzx | Neg | Not | Or | Pxor | Sar | Shl | Shr | Sub | Test | Xor | Xorps => {
            (0..it.op_count()).all(is_ordinary)
        }
        _ => false,
    }
}

fn changed_by(code: &[u8]) -> RegisterSet {
    use Register::{R8, R9, R10, R11, R12, R13, R14, R15, RAX, RBP, RBX, RCX, RDI, RDX, RSI, RSP};
    const BY_DWARF_NUMBER: [Register; 16] =
        [RAX, RDX, RCX, RBX, RSI, RDI, RBP, RSP, R8, R9, R10, R11, R12, R13, R14, R15];
    let (instruction, mut factory) =
        (Decoder::new(64, code, DecoderOptions::NONE).decode(), InstructionInfoFactory::new());
    let uses = factory.info(&instruction).used_registers().iter();
    let written = uses.filter(|it| !matches!(it.access(), OpAccess::Read | OpAccess::CondRead));
    let general = written.filter_map(|it| {
        let number =
            BY_DWARF_NUMBER.iter().position(|&own| own == it.register().full_register())?;
        X86_64.dwarf_register(number as u16)
    });
    general.chain((instruction.rflags_modified() != 0).then_some(FLAGS)).collect()
}

fn seeming_jumps(code: &[u8], address: u64, into: RangeInclusive<u64>) -> Vec<(u64, u64)> {
    let mut jumps = Vec::new();
    let mut note = |at: usize, size: usize, distance: i64| {
        let from = address.wrapping_add(at as u64);
        let to = from.wrapping_add(size as u64).wrapping_add_signed(distance);
        jumps.extend(into.contains(&to).then_some((from, to)));
    };
    let word = |at: usize| Some(i32::from_le_bytes(*code.get(at..)?.first_chunk()?));
    for at in memchr::memchr3_iter(0xe8, 0xe9, 0x0f, code) {
        match code[at..] {
            [0x0f, 0x80..=0x8f, ..] => {
                word(at + 2).into_iter().for_each(|it| note(at, 6, it.into()))
            }
            [0x0f, ..] => {}
            _ => word(at + 1).into_iter().for_each(|it| note(at, 5, it.into())),
        }
    }
    const SHORT_REACH: u64 = 130;
    let place = |of: u64| (of.saturating_sub(address) as usize).min(code.len());
    let near = place(into.start().saturating_sub(SHORT_REACH))
        ..place(into.end().saturating_add(SHORT_REACH));
    for at in near {
        if let [0x70..=0x7f | 0xe0..=0xe3 | 0xeb, distance, ..] = code[at..] {
            note(at, 2, distance.cast_signed().into());
        }
    }
    jumps
}

fn result_use(code: &[u8]) -> ResultUse {
    let (instruction, mut factory) =
        (Decoder::new(64, code, DecoderOptions::NONE).decode(), InstructionInfoFactory::new());
    let uses = factory
        .info(&instruction)
        .used_registers()
        .iter()
        .filter(|it| it.register().full_register() == Register::RAX);
    let accesses: Vec<OpAccess> = uses.map(|it| it.access()).collect();
    match accesses.iter().all(|&access| access == OpAccess::Write) {
        true if accesses.is_empty() => ResultUse::Keeps,
        true => ResultUse::Overwrites,
        false => ResultUse::Reads,
    }
}

/// The kernel takes the opcode of a vector instruction for that of a plain one. It then refuses it, or
/// runs it as a jump or the like, which corrupts the program.
fn is_mistaken(code: &[u8]) -> bool {
    let opcode = match code {
        [0xc5, _, opcode, ..] | [0xc4, _, _, opcode, ..] | [0x62, _, _, _, opcode, ..] => opcode,
        _ => return false,
    };
    matches!(opcode, 0x06 | 0x07 | 0x0e | 0x16 | 0x17 | 0x1e | 0x1f | 0x27 | 0x2f | 0x37 | 0x3f | 0x60..=0x62 | 0x6c..=0x7f | 0x82 | 0x90 | 0x9a | 0x9d | 0xc2 | 0xc3 | 0xca..=0xcf | 0xd4..=0xd6 | 0xe4..=0xef | 0xf1 | 0xf4 | 0xfa | 0xfb | 0xff)
}

/// The kernel refuses a lock, most segment prefixes, and what traps or talks to devices.
fn takes_probe(it: &iced_x86::Instruction, code: &[u8]) -> bool {
    use Mnemonic::{Cli, Hlt, In, Int, Int1, Int3, Out, Sti, Ud2};
    !it.has_lock_prefix()
        && !is_mistaken(code)
        && matches!(it.segment_prefix(), Register::None | Register::FS | Register::GS)
        && !matches!(it.mnemonic(), Cli | Hlt | In | Int | Int1 | Int3 | Out | Sti | Ud2)
}

#[cfg(test)]
mod tests {
    use super::stub_slots;

    #[test]
    fn the_jump_is_found_in_the_stubs_of_each_linker() {
        let lazy = b"\xff\x25\xfa\x0f\0\0\x68\0\0\0\0\xe9\xe0\xff\xff\xff";
        let guarded = b"\xf3\x0f\x1e\xfa\xf2\xff\x25\xf5\x0f\0\0\x0f\x1f\x44\0\0";
        let mold = b"\xf3\x0f\x1e\xfa\x41\xbb\x01\0\0\0\xff\x25\xf0\x0f\0\0";
        for stub in [lazy, guarded, mold] {
            assert_eq!(stub_slots(stub, 0x1000), [0x2000]);
        }
    }
}

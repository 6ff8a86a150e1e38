//! What is particular to the ELF files of x86-64.

use object::elf;
use rtap_ir::x86_64::X86_64;

use super::ElfConventions;

pub(super) static CONVENTIONS: ElfConventions = ElfConventions {
    architecture: &X86_64,
    machine: elf::EM_X86_64,
    name: "x86-64",
    absolute_relocation_size,
    stub_size,
    stub_slots,
};

fn absolute_relocation_size(kind: u32) -> Option<usize> {
    match kind {
        elf::R_X86_64_64 => Some(8),
        elf::R_X86_64_32 => Some(4),
        _ => None,
    }
}

/// Not every linker declares the size, and only the stubs of `.plt.got` may be short.
fn stub_size(declared: u64) -> usize {
    if declared == 8 { 8 } else { 16 }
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

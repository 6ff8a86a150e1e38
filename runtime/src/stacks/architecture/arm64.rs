//! The frames of arm64, as the unwinder's rules describe them.

use gimli::{AArch64, CfaRule, RegisterRule, UnwindTableRow};
use rtap_images::Elf;
use rtap_ir::stacks::{CallersFp, Record, Rule, Step};

use super::{Conventions, Stretch, words};

pub const CONVENTIONS: Conventions = Conventions {
    rule,
    undescribed,
    close_gaps: |_, _| {},
    prologue,
    go_frame,
    kernel_start: 0xfff0_0000_0000_0000,
    entry_bytes: 16,
    entry_stub_prefix: "el1h_64_",
};

const SIZE: u64 = 4;

fn rule(row: &UnwindTableRow<usize>, _: &[u8]) -> Option<Rule> {
    let &CfaRule::RegisterAndOffset { register, offset } = row.cfa() else { return None };
    let step = match register {
        AArch64::SP => Step::RecordFromSp,
        AArch64::X29 => Step::RecordFromFp,
        _ => return None,
    };
    let saved_fp = row.register(AArch64::X29).filter(|it| *it != RegisterRule::SameValue);
    let at = match row.register(AArch64::X30) {
        Some(RegisterRule::Offset(at)) => at,
        Some(RegisterRule::Undefined) => return Some(Rule::bare(Step::Outermost)),
        None | Some(RegisterRule::SameValue) if register == AArch64::SP && saved_fp.is_none() => {
            return Some(Rule::new(Step::ReturnInLink, words(offset)?, 0));
        }
        _ => return None,
    };
    // glibc 2.36 leaves what a linkage stub has pushed out of `_dl_runtime_resolve`'s frame.
    let (offset, at) = if at == 8 { (offset.checked_add(16)?, -8) } else { (offset, at) };
    let callers_fp = match saved_fp {
        None => CallersFp::Unchanged,
        Some(RegisterRule::Offset(own)) if own.checked_add(8) == Some(at) => CallersFp::Below,
        _ => CallersFp::Lost,
    };
    let (below_cfa, above_base) =
        (words(at.checked_neg()?)?, offset.checked_add(at).and_then(words));
    let record = match above_base.filter(|&it| it < below_cfa) {
        Some(words) => Record { is_from_base: true, words, callers_fp },
        None => Record { is_from_base: false, words: below_cfa, callers_fp },
    };
    Some(Rule::new(step, words(offset)?, 0).with_record(record))
}

/// Linkers do not describe their stubs, and the kernel does not describe the return from a signal's handler.
fn undescribed(elf: &Elf) -> Vec<Stretch> {
    const SIGNAL_RETURNS: [&[u8]; 2] = [b"__kernel_rt_sigreturn", b"__restore_rt"];
    let stubs = elf.stubs().unwrap_or_default().into_iter();
    let stubs = stubs
        .map(|it| (it.address..it.address.saturating_add(it.size), Rule::bare(Step::ReturnInLink)));
    // The rule for a return address is that of the instruction before.
    let returns = elf.symbol_entries().filter(|it| SIGNAL_RETURNS.contains(&it.name)).map(|it| {
        (
            it.address.saturating_sub(SIZE)..it.address.saturating_add(2 * SIZE),
            Rule::bare(Step::Signal),
        )
    });
    stubs.chain(returns).collect()
}

fn prologue(code: &[u8], start: u64) -> Vec<Stretch> {
    // Hints come first: a landing pad, and the signing of the return address.
    let is_hint = |word: &&[u8; 4]| u32::from_le_bytes(**word) & 0xffff_f01f == 0xd503_201f;
    let hints = code.as_chunks().0.iter().take(2).take_while(is_hint).count() as u64;
    vec![(start..start + (hints + 1) * SIZE, Rule::bare(Step::ReturnInLink))]
}

/// Go keeps the return address at the stack pointer, and its caller's frame pointer below that.
fn go_frame(words: u32) -> Rule {
    let record = Record { is_from_base: true, words: 0, callers_fp: CallersFp::Below };
    match words {
        0 => Rule::bare(Step::ReturnInLink),
        _ => Rule::new(Step::RecordFromSp, words, 0).with_record(record),
    }
}

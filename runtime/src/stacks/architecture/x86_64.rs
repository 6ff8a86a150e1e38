//! The frames of x86-64, as the unwinder's rules describe them.

use gimli::{CfaRule, EndianSlice, LittleEndian, Reader, RegisterRule, UnwindTableRow, X86_64};
use rtap_ir::stacks::{Rule, Step};

use super::{CodeAt, Conventions, Stretch, words};

pub const CONVENTIONS: Conventions = Conventions {
    rule,
    undescribed: |_| Vec::new(),
    close_gaps: add_clone_tails,
    prologue,
    go_frame: |words| Rule::new(Step::FromSp, words.saturating_add(1), 0),
    kernel_start: 0xffff_8000_0000_0000,
    entry_bytes: 16,
    entry_stub_prefix: "asm_",
};

fn rule(row: &UnwindTableRow<usize>, section: &[u8]) -> Option<Rule> {
    match row.register(X86_64::RA) {
        Some(RegisterRule::Offset(-8)) => {}
        None | Some(RegisterRule::Undefined) => return Some(Rule::bare(Step::Outermost)),
        Some(RegisterRule::Register(X86_64::RDI)) => {
            let CfaRule::RegisterAndOffset { register: X86_64::RSP, offset } = row.cfa() else {
                return None;
            };
            return Some(Rule::new(Step::ReturnInLink, words(*offset)?, 0));
        }
        _ => return None,
    }
    let (step, distance) = match row.cfa() {
        CfaRule::RegisterAndOffset { register: X86_64::RSP, offset } => {
            (Step::FromSp, words(*offset)?)
        }
        CfaRule::RegisterAndOffset { register: X86_64::RBP, offset } => {
            (Step::FromFp, words(*offset)?)
        }
        CfaRule::RegisterAndOffset { register: X86_64::RBX, offset } => {
            (Step::FromSpare, words(*offset)?)
        }
        CfaRule::RegisterAndOffset { .. } => return None,
        CfaRule::Expression(expression) => {
            expression_step(section.get(expression.offset..)?.get(..expression.length)?)?
        }
    };
    let saved_bp = match row.register(X86_64::RBP) {
        None | Some(RegisterRule::Undefined | RegisterRule::SameValue) => 0,
        Some(RegisterRule::Offset(offset)) => words(offset.checked_neg()?)?,
        Some(RegisterRule::Expression(_)) if step == Step::SavedBelowFp => 0,
        _ => return None,
    };
    let saved_bx = match row.register(X86_64::RBX) {
        None | Some(RegisterRule::SameValue) => Some(0),
        Some(RegisterRule::Offset(offset)) => offset.checked_neg().and_then(words),
        _ => None,
    };
    Some(Rule::new(step, distance, saved_bp).with_saved_spare(saved_bx.unwrap_or(Rule::SPARE_LOST)))
}

/// Recognises the few expressions that linkers, compilers and cryptographic libraries write.
fn expression_step(code: &[u8]) -> Option<(Step, u32)> {
    const RBP: u8 = gimli::DW_OP_breg6.0;
    const RSP: u8 = gimli::DW_OP_breg7.0;
    const RIP: u8 = gimli::DW_OP_breg16.0;
    const DEREF: u8 = gimli::DW_OP_deref.0;
    const ADD: u8 = gimli::DW_OP_plus_uconst.0;
    const AND: u8 = gimli::DW_OP_and.0;
    const AT_LEAST: u8 = gimli::DW_OP_ge.0;
    const LITERAL: u8 = gimli::DW_OP_lit0.0;
    const FIFTEEN: u8 = gimli::DW_OP_lit15.0;

    let mut code = EndianSlice::new(code, LittleEndian);
    let base = code.read_u8().ok()?;
    let offset = code.read_sleb128().ok()?;
    match (base, code.slice()) {
        (RBP, [DEREF]) => Some((Step::SavedBelowFp, words(offset.checked_neg()?)?)),
        (RSP, [DEREF, ADD, 8]) => Some((Step::SavedAboveSp, words(offset)?)),
        (RSP, &[RIP, 0, FIFTEEN, AND, pushed_at, AT_LEAST, ..]) if offset == 8 => {
            Some((Step::Plt, pushed_at.checked_sub(LITERAL)?.into()))
        }
        _ => None,
    }
}

/// glibc stops describing `clone` just before the system call, as the child will have another
/// stack. For the parent the last rule still holds.
fn add_clone_tails(code_at: CodeAt, stretches: &mut [Stretch]) {
    const SYSCALL_AND_TEST: &[u8] = &[0x0f, 0x05, 0x48, 0x85, 0xc0];
    const TAIL_BYTES: u64 = 10;
    let leaf = Rule::new(Step::FromSp, 1, 0);
    for n in 1..stretches.len() {
        let (end, next) = (stretches[n - 1].0.end, stretches[n].0.start);
        // The gaps that are only padding are many, and reading them would page the whole file in.
        if stretches[n - 1].1 == leaf
            && next.wrapping_sub(end) == TAIL_BYTES
            && code_at(end).is_some_and(|code| code.starts_with(SYSCALL_AND_TEST))
        {
            stretches[n - 1].0.end = next;
        }
    }
}

fn prologue(code: &[u8], start: u64) -> Vec<Stretch> {
    const ENDBR64: &[u8] = &[0xf3, 0x0f, 0x1e, 0xfa];
    const PUSH_AND_SET_RBP: &[u8] = &[0x55, 0x48, 0x89, 0xe5];

    let body = code.strip_prefix(ENDBR64).unwrap_or(code);
    let push = start + (code.len() - body.len()) as u64;
    let mut stretches = vec![(start..push + 1, Rule::new(Step::FromSp, 1, 0))];
    if body.starts_with(PUSH_AND_SET_RBP) {
        stretches.push((push + 1..push + 4, Rule::new(Step::FromSp, 2, 2)));
    }
    stretches
}

//! `-D NAME=VALUE`: the limits that a script runs under.

use std::ops::RangeInclusive;

use rtap_ir::Limits;
use rtap_syntax::{Diagnostic, similar};

type Setter = fn(&mut Limits, u32);

const LARGEST: u32 = i32::MAX as u32;
const LIMITS: [(&str, RangeInclusive<u32>, Setter); 8] = [
    ("MAXSTRINGLEN", 2..=8_192, |limits, bytes| limits.max_string = bytes - 1),
    ("MAXMAPENTRIES", 1..=LARGEST, |limits, value| limits.max_map_entries = Some(value)),
    ("MAXBACKTRACE", 1..=1_000, |limits, value| limits.max_backtrace = value),
    ("MAXNESTING", 1..=1_000_000, |limits, value| limits.max_nesting = Some(value)),
    ("MAXACTION", 1..=LARGEST, |limits, value| limits.max_action = value),
    ("MAXERRORS", 0..=LARGEST, |limits, value| limits.max_errors = value),
    ("HIST_WIDTH", 1..=1_000, |limits, value| limits.bar_width = value),
    ("HIST_ELISION", 0..=LARGEST, |limits, value| limits.empty_rows = value),
];

/// Any other name is a macro of stap's C runtime, and gets a warning only if it looks like a slip.
pub fn from_defines(defines: &[String]) -> Result<(Limits, Vec<Diagnostic>), Diagnostic> {
    let (mut limits, mut warnings) = (Limits::default(), Vec::new());
    for define in defines {
        let (name, value) = define.split_once('=').unwrap_or((define, ""));
        if name == "HIST_ELISION" && value.starts_with('-') {
            limits.empty_rows = LARGEST;
        } else if let Some((_, range, set)) = LIMITS.iter().find(|(known, ..)| *known == name) {
            let (least, most) = (*range.start(), *range.end());
            let value = number(value).filter(|value| *value >= least.into()).ok_or_else(|| {
                Diagnostic::error(format!(
                    "-D {define}: {name} takes a number from {least} to {most}"
                ))
            })?;
            if value > most.into() {
                warnings.push(Diagnostic::warning(format!(
                    "-D {define}: {name} is set to its largest value, {most}"
                )));
            }
            set(&mut limits, value.min(most.into()) as u32);
        } else if let [near, ..] = &similar(name, LIMITS.map(|(known, ..)| known))[..]
            && near.len().abs_diff(name.len()) <= 2
        {
            warnings.push(
                Diagnostic::warning(format!("-D {name} has no effect"))
                    .note(format!("similar: {near}")),
            );
        }
    }
    Ok((limits, warnings))
}

/// The value is C to stap, so it may be hexadecimal, or a product such as `(64*1024)`.
fn number(text: &str) -> Option<u64> {
    text.trim_matches(['(', ')', ' ']).split('*').map(str::trim).try_fold(
        1_u64,
        |product, factor| {
            let (digits, radix) =
                factor.strip_prefix("0x").map_or((factor, 10), |digits| (digits, 16));
            product.checked_mul(u64::from_str_radix(digits, radix).ok()?)
        },
    )
}

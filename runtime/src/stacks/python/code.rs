//! What a code object says of its source, from copies of the first bytes of its parts.

use rtap_images::bytes::{u32_at, u64_at};

use super::layout::Texts;

#[derive(Debug)]
pub struct Code {
    pub name: String,
    pub file: String,
    first_line: u32,
    lines: Vec<u8>,
}

impl Code {
    pub fn read(texts: &Texts, [name, file, lines]: [&[u8]; 3], first_line: u32) -> Option<Code> {
        let length = u64_at(lines, texts.length)? as usize;
        let lines = lines.get(texts.first_byte..)?.iter().copied().take(length).collect();
        Some(Code { name: string(texts, name)?, file: string(texts, file)?, first_line, lines })
    }

    /// Each entry of the table starts with a byte that has its high bit set, a form, and a count of
    /// instructions. Some forms change the line.
    pub fn line(&self, instruction: u64) -> Option<u32> {
        let (mut line, mut end) = (self.first_line, 0);
        for entry in self.lines.chunk_by(|_, next| next & 0x80 == 0) {
            let form = entry[0] >> 3 & 15;
            line = line.wrapping_add_signed(match form {
                10..=12 => i32::from(form) - 10,
                13 | 14 => signed(&entry[1..])?,
                _ => 0,
            });
            end += u64::from(entry[0] & 7) + 1;
            if instruction < end {
                return (form != 15 && line != 0).then_some(line);
            }
        }
        None
    }
}

/// Six bits a byte, the lowest first, with the sign before them all.
fn signed(bytes: &[u8]) -> Option<i32> {
    let last = bytes.iter().take(5).position(|byte| byte & 0x40 == 0)?;
    let bits = bytes[..=last].iter().rev().fold(0, |bits, byte| bits << 6 | i32::from(byte & 0x3f));
    Some(if bits & 1 == 0 { bits >> 1 } else { -(bits >> 1) })
}

fn string(texts: &Texts, object: &[u8]) -> Option<String> {
    let (length, state) =
        (u64_at(object, texts.length)?, u32_at(object, texts.state)? >> texts.state_shift);
    let (width, is_compact, is_ascii) = (state as usize & 7, state & 8 != 0, state & 16 != 0);
    (is_compact && matches!(width, 1 | 2 | 4)).then_some(())?;
    let units = object.get(texts.characters[usize::from(!is_ascii)]..)?.chunks_exact(width);
    let cut = ((units.len() as u64) < length).then_some('…');
    let letter = |unit: &[u8]| {
        char::from_u32(unit.iter().rev().fold(0, |code, &byte| code << 8 | u32::from(byte)))
    };
    let letters =
        units.take(length as usize).map(|unit| letter(unit).unwrap_or(char::REPLACEMENT_CHARACTER));
    Some(letters.chain(cut).collect())
}

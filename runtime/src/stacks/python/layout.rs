//! Where CPython 3.11 to 3.14 keep their frames and names.

use rtap_images::{Elf, bytes};
use rtap_ir::stacks::python::Layout;

use crate::stacks::binary::segments;

/// How an interpreter's strings and byte strings are laid out.
#[derive(Clone, Copy, Debug)]
pub struct Texts {
    /// Of either.
    pub length: usize,
    pub first_byte: usize,
    pub state: usize,
    /// The bits of the state before the width of a character.
    pub state_shift: u32,
    /// Where the characters start: of a string in ASCII, and of any other.
    pub characters: [usize; 2],
}

#[derive(Clone, Copy, Debug)]
pub struct Interpreter {
    pub layout: Layout,
    pub texts: Texts,
}

const TEXTS: Texts =
    Texts { length: 16, first_byte: 32, state: 32, state_shift: 2, characters: [40, 56] };
/// The first `owner` of a frame that only marks a native call.
const OWNED_NATIVELY: i64 = 3;

const V3_11: Layout =
    Layout([40, 0, 16, 8, 152, 56, 8, 48, 32, 56, 68, 1, 1, 128, 112, 136, 72, 184]);
const V3_12: Layout =
    Layout([40, 0, 72, 8, 136, 56, 0, 8, 0, 56, 70, OWNED_NATIVELY, 0, 128, 112, 136, 68, 192]);

/// From 3.13 on, `_PyRuntime` starts with a table of offsets, which differ by build. These are the
/// words of it that are needed, in the order in which `described` takes them.
const TABLE_3_13: [usize; 19] =
    [5, 8, 9, 21, 24, 23, 29, 30, 31, 33, 37, 35, 38, 39, 43, 65, 66, 68, 70];
const TABLE_3_14: [usize; 19] =
    [5, 8, 9, 24, 27, 26, 32, 33, 34, 36, 42, 40, 43, 44, 48, 75, 76, 78, 80];
const IS_FREE_THREADED: usize = 2;

impl Interpreter {
    /// `None` unless the file is one of a known version.
    pub fn of(elf: &Elf) -> Option<Interpreter> {
        // Most files are ruled out without a walk through their symbols.
        elf.section(".PyRuntime")?;
        let symbol = |name: &[u8]| Some(elf.symbol_entries().find(|it| it.name == name)?.address);
        let word = |address: u64| bytes::u64_at(&elf.loaded(address..address.checked_add(8)?)?, 0);
        let (runtime, version) = (symbol(b"_PyRuntime")?, word(symbol(b"Py_Version")?)? >> 16);
        let table =
            |nth: usize| word(runtime.checked_add(8 * nth as u64)?).filter(|it| it >> 20 == 0);
        let mut found = match version {
            0x30b => Interpreter { layout: V3_11, texts: Texts { characters: [48, 72], ..TEXTS } },
            0x30c => Interpreter { layout: V3_12, texts: TEXTS },
            0x30d => described(TABLE_3_13.map(table), false)?,
            0x30e => described(TABLE_3_14.map(table), table(IS_FREE_THREADED)? != 0)?,
            _ => return None,
        };
        let code = segments(elf).into_iter().find(|segment| segment.executable)?;
        let first = &mut found.layout.0[0];
        *first =
            first.wrapping_add(runtime.wrapping_sub(code.address).wrapping_add(code.offset) as i64);
        Some(found)
    }
}

fn described(words: [Option<u64>; 19], has_wide_state: bool) -> Option<Interpreter> {
    let words: Vec<i64> =
        words.into_iter().map(|word| Some(word? as i64)).collect::<Option<_>>()?;
    let facts = [&words[..6], &[-1], &words[6..10], &[OWNED_NATIVELY, 0], &words[10..15]].concat();
    let [length, first_byte, state, ascii] = [15, 16, 17, 18].map(|nth| words[nth] as usize);
    let state_shift = if has_wide_state { 8 } else { 2 };
    let texts = Texts { length, first_byte, state, state_shift, characters: [ascii, ascii + 16] };
    Some(Interpreter { layout: Layout(facts.try_into().ok()?), texts })
}

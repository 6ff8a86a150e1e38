//! Turns elements into the bytes that the kernel stores, and back.

use rtap_ir::abi::TermLayout;
use rtap_ir::{Global, Holds, Module, Type};

use super::{Element, Key};
use crate::abort::Abort;
use crate::datum::{Datum, before_nul, first_word};

/// Runs a term's recipe for the string that it stands for.
pub(crate) trait RecipeRunner {
    fn spell(&mut self, term: &[u8]) -> Result<Datum, Abort>;

    /// Also says whether all generated code in it has a name. If not, the text must not be used,
    /// as the user will not be warned.
    fn try_spelling(&mut self, term: &[u8]) -> Result<(Datum, bool), Abort>;
}

fn decode(
    ty: Type,
    stored: &[u8],
    spell: impl FnOnce(&[u8]) -> Result<Datum, Abort>,
) -> Result<Datum, Abort> {
    let stored = &stored[..ty.stored_size() as usize];
    let counted = || &stored[8..][..(first_word(stored) as usize).min(stored.len() - 8)];
    Ok(match ty {
        Type::Long | Type::Cursor => Datum::Long(first_word(stored) as i64),
        Type::String(_) => Datum::text(before_nul(stored)),
        Type::Bytes(_) => Datum::text(counted()),
        Type::Term(_) => spell(counted())?,
    })
}

pub(super) fn decode_key(
    global: &Global,
    stored: &[u8],
    mut spell: impl FnMut(&[u8]) -> Result<Datum, Abort>,
) -> Result<Key, Abort> {
    let columns = global.keys.iter().enumerate();
    columns
        .map(|(n, &ty)| decode(ty, &stored[global.key_offset(n) as usize..], &mut spell))
        .collect()
}

pub(super) fn decode_element(
    global: &Global,
    stored: &[u8],
    recipes: &mut dyn RecipeRunner,
) -> Result<Element, Abort> {
    Ok(match &global.holds {
        Holds::Value(ty) => Element::Value(decode(*ty, stored, |it| recipes.spell(it))?),
        Holds::Aggregate(statistics) => {
            Element::Samples(stored.chunks(8).take(statistics.words()).map(first_word).collect())
        }
    })
}

/// Appends a value, cut to its bound, and says whether it was whole.
fn encode(ty: Type, value: &Datum, out: &mut Vec<u8>) -> bool {
    let end = out.len() + ty.stored_size() as usize;
    let header = TermLayout::of([Type::String(0)]).fixed_size();
    let room = match ty {
        Type::Term(bound) => bound.saturating_sub(header).min(u16::MAX.into()),
        _ => ty.bound().unwrap_or(0),
    };
    let text = &value.bytes()[..value.bytes().len().min(room as usize)];
    match ty {
        Type::Long | Type::Cursor => out.extend(value.long().to_le_bytes()),
        Type::String(_) => {}
        Type::Bytes(_) => out.extend((text.len() as u64).to_le_bytes()),
        Type::Term(_) if text.is_empty() => {}
        Type::Term(_) => {
            out.extend((u64::from(header) + text.len() as u64).to_le_bytes());
            out.extend(
                (u64::from(Module::TEXT_RECIPE.0) | (text.len() as u64) << 16).to_le_bytes(),
            );
        }
    }
    out.extend(text);
    out.resize(end, 0);
    text.len() == value.bytes().len()
}

/// `None` if a key is longer than any that the kernel can hold.
pub(super) fn encode_key(global: &Global, key: &[Datum]) -> Option<Vec<u8>> {
    let mut out = Vec::with_capacity(global.key_size() as usize);
    let whole = global.keys.iter().zip(key).all(|(&ty, value)| encode(ty, value, &mut out));
    whole.then_some(out)
}

pub(super) fn encode_element(global: &Global, element: &Element) -> Vec<u8> {
    let mut out = Vec::with_capacity(global.payload_size() as usize);
    match (element, &global.holds) {
        (Element::Value(value), Holds::Value(ty)) => _ = encode(*ty, value, &mut out),
        (Element::Samples(row), _) => out.extend(row.iter().flat_map(|word| word.to_le_bytes())),
        (Element::Value(_), Holds::Aggregate(_)) => {}
    }
    out
}

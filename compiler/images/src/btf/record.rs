//! One BTF type, decoded as far as it is asked about.

use super::{Btf, BtfKind, word};

pub struct BtfRecord<'a> {
    pub kind: BtfKind,
    pub name: &'a str,
    pub(super) btf: &'a Btf,
    pub(super) flag: bool,
    pub(super) size_or_id: u32,
    pub(super) tail: &'a [u8],
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct BtfMember<'a> {
    /// Empty for an anonymous struct or union.
    pub name: &'a str,
    pub ty: u32,
    pub bit_offset: u32,
    /// The width, if it is a bitfield.
    pub bits: Option<u32>,
}

impl<'a> BtfRecord<'a> {
    /// The bytes of a number, a struct or a union.
    pub fn size(&self) -> u32 {
        self.size_or_id
    }

    /// The type that any other kind is made from: what a pointer points to, say, or what a
    /// prototype returns. 0 is `void`.
    pub fn target(&self) -> u32 {
        if self.kind == BtfKind::Array { word(self.tail, 0) } else { self.size_or_id }
    }

    /// Of an integer or an enumeration.
    pub fn is_signed(&self) -> bool {
        const SIGNED: u32 = 1 << 24;
        if self.kind == BtfKind::Int { word(self.tail, 0) & SIGNED != 0 } else { self.flag }
    }

    /// Whether it defines or declares a union.
    pub fn is_union(&self) -> bool {
        self.kind == BtfKind::Union || (self.kind == BtfKind::Forward && self.flag)
    }

    /// Of an array.
    pub fn length(&self) -> u32 {
        word(self.tail, 2)
    }

    /// Empty unless it is a struct or a union.
    pub fn members(&self) -> impl Iterator<Item = BtfMember<'a>> + use<'a> {
        let (btf, has_widths) = (self.btf, self.flag);
        self.entries(&[BtfKind::Struct, BtfKind::Union], 3).map(move |entry| {
            let position = word(entry, 2);
            let (bit_offset, bits) =
                if has_widths { (position & 0xff_ffff, position >> 24) } else { (position, 0) };
            let (name, ty) = (btf.string(word(entry, 0)), word(entry, 1));
            BtfMember { name, ty, bit_offset, bits: (bits != 0).then_some(bits) }
        })
    }

    /// The name and type of each parameter. Empty unless it is a prototype.
    pub fn parameters(&self) -> impl Iterator<Item = (&'a str, u32)> + use<'a> {
        let (btf, entries) = (self.btf, self.entries(&[BtfKind::Prototype], 2));
        let all = entries.map(|entry| (btf.string(word(entry, 0)), word(entry, 1)));
        // A last parameter of type void stands for `...`.
        all.filter(|&(_, ty)| ty != 0)
    }

    /// The name and value of each. Empty unless it is an enumeration.
    pub fn enumerators(&self) -> impl Iterator<Item = (&'a str, i64)> + use<'a> {
        let (btf, signed) = (self.btf, self.flag);
        let narrow = self.entries(&[BtfKind::Enum], 2).map(move |entry| {
            // Older BTF has no sign, and its small negative values are no huge flags.
            let value = word(entry, 1);
            (
                entry,
                if signed || value >= 0xffff_0000 { (value as i32).into() } else { value.into() },
            )
        });
        let wide = self.entries(&[BtfKind::Enum64], 3);
        let wide =
            wide.map(|entry| (entry, i64::from(word(entry, 2)) << 32 | i64::from(word(entry, 1))));
        narrow.chain(wide).map(move |(entry, value)| (btf.string(word(entry, 0)), value))
    }

    /// The ids of the variables in a section.
    pub(super) fn variables(&self) -> impl Iterator<Item = u32> + use<'a> {
        self.entries(&[BtfKind::Section], 3).map(|entry| word(entry, 0))
    }

    fn entries(&self, kinds: &[BtfKind], words: usize) -> std::slice::Chunks<'a, u8> {
        if kinds.contains(&self.kind) { self.tail } else { &[] }.chunks(4 * words)
    }
}

//! Types, as BTF describes them.

use std::sync::Arc;

use rtap_images::{Btf, BtfKind, BtfMember, Result};

use crate::types::TypeOrigin;
use crate::{DataType, Member, Parameter, Prototype, Shape, Tag};

/// BTF's records as [`DataType`]s, which hold on to it.
pub trait BtfTypes {
    fn ty(&self, id: u32) -> DataType;
    /// The types with this tag and name: a module's own, or else the kernel's.
    fn named(&self, tag: Tag, name: &str) -> Vec<DataType>;
    /// The prototype of a function, or of a typedef of a pointer to one.
    fn prototype(&self, id: u32) -> Result<Prototype>;
    /// The type of a variable. BTF mostly has only the per-CPU ones.
    fn variable(&self, name: &str) -> Option<DataType>;
}

impl BtfTypes for Arc<Btf> {
    fn ty(&self, id: u32) -> DataType {
        DataType(TypeOrigin::Btf(self.owner(id).clone(), id))
    }

    fn named(&self, tag: Tag, name: &str) -> Vec<DataType> {
        let kinds: &[BtfKind] = match tag {
            Tag::Struct | Tag::Class => &[BtfKind::Struct],
            Tag::Union => &[BtfKind::Union],
            Tag::Enum => &[BtfKind::Enum, BtfKind::Enum64],
            Tag::Plain => &[BtfKind::Typedef],
        };
        let ids = kinds.iter().flat_map(|&kind| self.find(kind, name));
        let own: Vec<_> = ids.map(|id| self.ty(id)).collect();
        match self.base() {
            Some(base) if own.is_empty() => base.named(tag, name),
            _ => own,
        }
    }

    fn prototype(&self, id: u32) -> Result<Prototype> {
        let record = self.prototype_record(id)?;
        let parameter = |(name, ty): (&str, u32)| Parameter { name: name.into(), ty: self.ty(ty) };
        let parameters = record.parameters().map(parameter).collect();
        Ok(Prototype { parameters, result: self.ty(record.target()) })
    }

    fn variable(&self, name: &str) -> Option<DataType> {
        let id = *self.find(BtfKind::Variable, name).first()?;
        Some(self.ty(self.record(id).ok()?.target()))
    }
}

pub(crate) fn shape(btf: &Arc<Btf>, id: u32) -> Result<Shape> {
    if id == 0 {
        return Ok(Shape::Void);
    }
    let record = btf.record(id)?;
    let (name, size, ty) = (record.name.to_owned(), record.size().into(), btf.ty(record.target()));
    let tag = if record.is_union() { Tag::Union } else { Tag::Struct };
    Ok(match record.kind {
        BtfKind::Int => Shape::Integer { name, size, signed: record.is_signed() },
        BtfKind::Float => Shape::Float { name, size },
        BtfKind::Pointer => Shape::Pointer(ty),
        BtfKind::Array => Shape::Array { element: ty, length: Some(record.length().into()) },
        BtfKind::Struct | BtfKind::Union => Shape::Record { tag, name, size: Some(size) },
        BtfKind::Forward => Shape::Record { tag, name, size: None },
        BtfKind::Enum | BtfKind::Enum64 => Shape::Enum { name, size, signed: record.is_signed() },
        BtfKind::Typedef => Shape::Typedef { name, ty },
        BtfKind::Volatile => Shape::Qualified { qualifier: "volatile", ty },
        BtfKind::Const => Shape::Qualified { qualifier: "const", ty },
        BtfKind::Restrict | BtfKind::TypeTag => Shape::Qualified { qualifier: "", ty },
        BtfKind::Function | BtfKind::Prototype => Shape::Function,
        BtfKind::Variable | BtfKind::Section | BtfKind::DeclarationTag => Shape::Void,
    })
}

pub(crate) fn members(btf: &Arc<Btf>, id: u32) -> Result<Vec<Member>> {
    let member = |BtfMember { name, ty, bit_offset, bits }| Member {
        name: name.to_owned(),
        ty: btf.ty(ty),
        bit_offset: bit_offset.into(),
        bits,
    };
    Ok(btf.record(id)?.members().map(member).collect())
}

//! C types, the same whether they come from BTF, from DWARF or from a declaration in a script.

use std::fmt;
use std::hash::{Hash, Hasher};
use std::sync::Arc;

use crate::dwarf::Die;
use crate::{Btf, Dwarf, POINTER_SIZE, Result, btf};

/// No real type nests deeper. A corrupt one may refer to itself.
pub(crate) const MOST_NESTING: usize = 64;

#[derive(Clone)]
pub struct DataType(pub(crate) TypeOrigin);

#[derive(Clone)]
pub(crate) enum TypeOrigin {
    Btf(Arc<Btf>, u32),
    Dwarf(Arc<Dwarf>, Die),
    Made(Arc<Shape>),
}

/// The outermost layer of a type.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Shape {
    Void,
    Integer {
        name: String,
        size: u64,
        signed: bool,
    },
    Float {
        name: String,
        size: u64,
    },
    Pointer(DataType),
    Array {
        element: DataType,
        length: Option<u64>,
    },
    /// `size` is `None` if it is only declared.
    Record {
        tag: Tag,
        name: String,
        size: Option<u64>,
    },
    Enum {
        name: String,
        size: u64,
        signed: bool,
    },
    Typedef {
        name: String,
        ty: DataType,
    },
    /// `qualifier` is empty for one that C does not spell.
    Qualified {
        qualifier: &'static str,
        ty: DataType,
    },
    Function,
}

/// The kinds of type that have a name.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Tag {
    Struct,
    Class,
    Union,
    Enum,
    /// A typedef or a base type.
    Plain,
}

#[derive(Clone, Debug)]
pub struct Member {
    /// Empty for an anonymous member or a base class.
    pub name: String,
    pub ty: DataType,
    pub bit_offset: u64,
    /// The width, if it is a bitfield.
    pub bits: Option<u32>,
}

#[derive(Clone, Debug)]
pub struct Parameter {
    pub name: String,
    pub ty: DataType,
}

#[derive(Clone, Debug)]
pub struct Prototype {
    pub parameters: Vec<Parameter>,
    pub result: DataType,
}

impl From<Shape> for DataType {
    fn from(shape: Shape) -> DataType {
        DataType(TypeOrigin::Made(Arc::new(shape)))
    }
}

impl DataType {
    pub fn integer(name: &str, size: u64, signed: bool) -> DataType {
        Shape::Integer { name: name.to_owned(), size, signed }.into()
    }

    pub fn pointer(self) -> DataType {
        Shape::Pointer(self).into()
    }

    pub fn is_from_dwarf(&self) -> bool {
        matches!(self.0, TypeOrigin::Dwarf(..))
    }

    /// Whether it is a number whose highest byte comes first.
    pub fn is_big_endian(&self) -> bool {
        matches!(self.bare(), Ok((DataType(TypeOrigin::Dwarf(dwarf, die)), _)) if dwarf.is_big_endian(die))
    }

    pub fn shape(&self) -> Result<Shape> {
        match &self.0 {
            TypeOrigin::Btf(btf, id) => btf::shape(btf, *id),
            TypeOrigin::Dwarf(dwarf, die) => dwarf.shape(*die),
            TypeOrigin::Made(shape) => Ok(Shape::clone(shape)),
        }
    }

    /// The type under any typedefs and qualifiers, and its shape.
    pub fn bare(&self) -> Result<(DataType, Shape)> {
        let mut ty = self.clone();
        for _ in 0..MOST_NESTING {
            match ty.shape()? {
                Shape::Typedef { ty: inner, .. } | Shape::Qualified { ty: inner, .. } => ty = inner,
                shape => return Ok((ty, shape)),
            }
        }
        Ok((Shape::Void.into(), Shape::Void))
    }

    /// The size in bytes, if it has one.
    pub fn size(&self) -> Result<Option<u64>> {
        let (mut ty, mut count) = (self.clone(), 1u64);
        for _ in 0..MOST_NESTING {
            let size = match ty.bare()?.1 {
                Shape::Array { element, length: Some(length) } => {
                    (ty, count) = (element, count.saturating_mul(length));
                    continue;
                }
                Shape::Integer { size, .. }
                | Shape::Float { size, .. }
                | Shape::Enum { size, .. } => Some(size),
                Shape::Pointer(_) => Some(POINTER_SIZE.into()),
                Shape::Record { size, .. } => size,
                _ => None,
            };
            return Ok(size.and_then(|size| size.checked_mul(count)));
        }
        Ok(None)
    }

    /// The members of a [`Shape::Record`].
    pub fn members(&self) -> Result<Vec<Member>> {
        match &self.0 {
            TypeOrigin::Btf(btf, id) => btf::members(btf, *id),
            TypeOrigin::Dwarf(dwarf, die) => dwarf.members(*die),
            TypeOrigin::Made(_) => Ok(Vec::new()),
        }
    }

    /// The names and values of a [`Shape::Enum`].
    pub fn enumerators(&self) -> Result<Vec<(String, i64)>> {
        let owned = |(name, value): (&str, i64)| (name.to_owned(), value);
        match &self.0 {
            TypeOrigin::Btf(btf, id) => Ok(btf.record(*id)?.enumerators().map(owned).collect()),
            TypeOrigin::Dwarf(dwarf, die) => dwarf.enumerators(*die),
            TypeOrigin::Made(_) => Ok(Vec::new()),
        }
    }

    /// The type as a declaration spells it.
    fn spell(&self, depth: usize) -> String {
        let or_anonymous = |name: String| if name.is_empty() { "{...}".to_owned() } else { name };
        let Some(shape) = self.shape().ok().filter(|_| depth < MOST_NESTING) else {
            return "?".to_owned();
        };
        match shape {
            Shape::Void => "void".to_owned(),
            Shape::Integer { name, .. }
            | Shape::Float { name, .. }
            | Shape::Typedef { name, .. } => name,
            Shape::Pointer(ty) => ty.spell(depth + 1) + "*",
            Shape::Array { element, .. } => element.spell(depth + 1) + "[]",
            Shape::Record { tag, name, .. } => format!("{} {}", tag.keyword(), or_anonymous(name)),
            Shape::Enum { name, .. } => format!("enum {}", or_anonymous(name)),
            Shape::Qualified { qualifier: "", ty } => ty.spell(depth + 1),
            Shape::Qualified { qualifier, ty } => format!("{} {qualifier}", ty.spell(depth + 1)),
            Shape::Function => "function".to_owned(),
        }
    }
}

impl Tag {
    pub fn keyword(self) -> &'static str {
        match self {
            Tag::Struct => "struct",
            Tag::Class => "class",
            Tag::Union => "union",
            Tag::Enum => "enum",
            Tag::Plain => "typedef",
        }
    }
}

impl fmt::Display for DataType {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(&self.spell(0))
    }
}

impl fmt::Debug for DataType {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl PartialEq for DataType {
    fn eq(&self, other: &DataType) -> bool {
        match (&self.0, &other.0) {
            (TypeOrigin::Btf(a, i), TypeOrigin::Btf(b, j)) => Arc::ptr_eq(a, b) && i == j,
            (TypeOrigin::Dwarf(a, i), TypeOrigin::Dwarf(b, j)) => Arc::ptr_eq(a, b) && i == j,
            (TypeOrigin::Made(a), TypeOrigin::Made(b)) => a == b,
            _ => false,
        }
    }
}

impl Eq for DataType {}

impl Hash for DataType {
    fn hash<H: Hasher>(&self, state: &mut H) {
        match &self.0 {
            TypeOrigin::Btf(_, id) => id.hash(state),
            TypeOrigin::Dwarf(_, die) => die.hash(state),
            TypeOrigin::Made(shape) => shape.hash(state),
        }
    }
}

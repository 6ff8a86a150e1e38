//! Typed objects, and the steps from one to the next: `->`, `[]`, `&` and reading.

use std::rc::Rc;

use rtap_diagnostic::Diagnostic;
use rtap_ir::BinaryOp;
use rtap_target::dwarf::Unavailable;
use rtap_target::{BtfTypes, DataType, Image, Member, POINTER_SIZE, Shape};

use super::place::ObjectPlace;
use super::{Resolved, with_choices};
use crate::{Computation, Resolver, Space};

/// No real type has anonymous members, base classes or pointers that nest deeper.
pub(super) const MOST_NESTING: usize = 16;
/// Bounds the search of a corrupt type that contains itself.
const MOST_ANONYMOUS: usize = 1000;

/// A type, with the image that defines it and the memory that its pointers lead to.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct TypeRef {
    pub(super) ty: DataType,
    pub(super) image: Image,
    pub(super) space: Space,
}

/// A variable, or something that is reached from one.
#[derive(Clone, Debug)]
pub struct Object {
    pub(super) ty: TypeRef,
    pub(super) place: ObjectPlace,
    /// Where in its place it starts, in bits.
    pub(super) offset: u64,
    /// Its width, if it is a bitfield.
    pub(super) bits: Option<u32>,
    pub(super) kind: ObjectKind,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum ObjectKind {
    Plain,
    /// A pointer that the script supplied. `&` of it is the pointer itself.
    Cast,
    /// Each CPU has a copy, at an offset from this address.
    PerCpu,
}

/// An object as a long.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Reading {
    pub value: Computation,
    /// The type of the value, if it is a pointer that `->` or `[]` can follow.
    pub ty: Option<TypeRef>,
}

impl TypeRef {
    /// Whether both point to the same type. Each unit of DWARF, and BTF, describes it anew.
    pub fn is_like(&self, other: &TypeRef) -> bool {
        let pointee = |it: &TypeRef| match it.ty.bare().ok()?.1 {
            Shape::Pointer(to) | Shape::Array { element: to, .. } => {
                let bare = to.bare().ok()?.0;
                Some((bare.to_string(), bare.to_string().contains('{').then(|| to.to_string())))
            }
            _ => None,
        };
        self.ty == other.ty || self.space == other.space && pointee(self) == pointee(other)
    }

    fn with(&self, ty: DataType) -> TypeRef {
        TypeRef { ty, ..self.clone() }
    }
}

impl std::fmt::Display for TypeRef {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        self.ty.fmt(f)
    }
}

impl Object {
    pub(super) fn new(ty: TypeRef, place: ObjectPlace) -> Object {
        Object { ty, place, offset: 0, bits: None, kind: ObjectKind::Plain }
    }

    pub(super) fn shape(&self) -> Resolved<Shape> {
        Ok(self.ty.ty.bare()?.1)
    }

    /// A part of it, so many bits in.
    pub(super) fn part(&self, ty: DataType, offset: u64, bits: Option<u32>) -> Object {
        let (ty, offset) = (self.ty.with(ty), self.offset.wrapping_add(offset));
        Object { ty, place: self.place.clone(), offset, bits, kind: self.kind }
    }

    fn unavailable(&self, why: Unavailable) -> Diagnostic {
        Diagnostic::error(format!("this `{}` {why}", self.ty))
    }

    pub(super) fn read(&self, size: u64, signed: bool) -> Resolved<Computation> {
        if self.kind == ObjectKind::PerCpu {
            let error = Diagnostic::error("a per-CPU variable has no single value");
            return Err(
                error.note("add `&` of it to an element of __per_cpu_offset, and @cast the sum")
            );
        }
        let bits = self.bits.map_or(size.saturating_mul(8), u64::from);
        if !(1..=64).contains(&bits) {
            return Err(Diagnostic::error(format!("a `{}` does not fit in a long", self.ty)));
        }
        let value = match self.ty.ty.is_big_endian() {
            true if self.bits.is_some() => Err(Unavailable::TooComplex),
            true => self.read_reversed(size).map(|value| value.field(0, bits as u32, signed)),
            false => self.place.read(self.ty.space, self.offset, bits as u32, signed),
        };
        value.map_err(|why| self.unavailable(why))
    }

    fn read_reversed(&self, size: u64) -> Result<Computation, Unavailable> {
        (0..size).try_fold(Computation::Const(0), |higher, nth| {
            let byte =
                self.place.read(self.ty.space, self.offset.wrapping_add(8 * nth), 8, false)?;
            Ok(higher.with(BinaryOp::Shl, 8).binary(BinaryOp::Or, byte))
        })
    }

    /// Its value, if it is a pointer.
    pub(super) fn pointer(&self) -> Resolved<Computation> {
        self.read(POINTER_SIZE.into(), false)
    }

    pub(super) fn address(&self) -> Resolved<Computation> {
        if self.bits.is_some() {
            return Err(Diagnostic::error("a bitfield has no address"));
        }
        let bits = self.ty.ty.size()?.unwrap_or(0).saturating_mul(8);
        match self.place.piece(self.offset, bits) {
            Ok((ObjectPlace::Memory(address), offset)) => {
                Ok(address.clone().plus(offset as i64 / 8))
            }
            Err(why @ Unavailable::OptimisedOut) => Err(self.unavailable(why)),
            _ => Err(Diagnostic::error(format!(
                "this `{}` is not in memory, so it has no address",
                self.ty
            ))),
        }
    }
}

impl Resolver<'_> {
    /// `Operand(0)`, as a value of a type that a [`Reading`] gave.
    pub fn typed(&self, ty: &TypeRef) -> Object {
        Object {
            kind: ObjectKind::Cast,
            ..Object::new(ty.clone(), ObjectPlace::Value(Computation::Operand(0)))
        }
    }

    /// What a pointer to `target` leads to.
    pub(super) fn pointee(&self, pointer: &Object, target: DataType) -> Resolved<Object> {
        let target = pointer.ty.with(self.definition(&pointer.ty.image, target));
        Ok(Object::new(target, ObjectPlace::Memory(pointer.pointer()?)))
    }

    /// The best description of a struct that is pointed to. A unit may only declare it. And each unit
    /// of the kernel has its own copy, whereas sites that agree on BTF's can share their code.
    fn definition(&self, image: &Image, ty: DataType) -> DataType {
        let find = || {
            let (bare, Shape::Record { tag, name, size }) = ty.bare().ok()? else { return None };
            if name.is_empty() {
                return None;
            }
            if (bare.is_from_dwarf() || size.is_none())
                && let Ok(btf) = self.target.btf(image)
            {
                let mut same = btf.named(tag, &name);
                same.retain(|other| size.is_none() || other.size().is_ok_and(|own| own == size));
                if same.len() == 1 || size.is_none() {
                    return same.into_iter().next();
                }
            }
            size.is_none().then(|| self.named_type(image, Some(tag), &name).ok()?)?
        };
        self.known.definitions.get(&ty, || find().unwrap_or(ty.clone()))
    }

    pub(super) fn members(&self, record: &DataType) -> Resolved<Rc<[Member]>> {
        let record = record.bare()?.0;
        self.known.members.get(&record, || Ok(record.members()?.into()))
    }

    /// The members that have names, with those of anonymous members and base classes after them.
    pub(super) fn find_member(
        &self,
        record: &DataType,
        mut wanted: impl FnMut(&Member) -> bool,
    ) -> Resolved<Option<Member>> {
        let mut records = vec![(record.clone(), 0u64)];
        for index in 0..MOST_ANONYMOUS {
            let Some((record, start)) = records.get(index).cloned() else { break };
            for member in self.members(&record)?.iter() {
                let bit_offset = start.wrapping_add(member.bit_offset);
                if member.name.is_empty() {
                    records.push((member.ty.clone(), bit_offset));
                } else if wanted(member) {
                    return Ok(Some(Member { bit_offset, ..member.clone() }));
                }
            }
        }
        Ok(None)
    }

    /// `object->name`, through any pointers.
    pub fn member(&self, mut object: Object, name: &str) -> Result<Object, Diagnostic> {
        let written = object.ty.clone();
        for _ in 0..MOST_NESTING {
            object = match object.shape()? {
                Shape::Pointer(target) => self.pointee(&object, target)?,
                Shape::Array { element, .. } => object.part(element, 0, None),
                Shape::Record { size: Some(_), .. } => {
                    if let Some(member) =
                        self.find_member(&object.ty.ty, |member| member.name == name)?
                    {
                        return Ok(object.part(member.ty, member.bit_offset, member.bits));
                    }
                    let mut names = Vec::new();
                    self.find_member(&object.ty.ty, |member| {
                        names.push(member.name.clone());
                        false
                    })?;
                    let error =
                        Diagnostic::error(format!("`{}` has no member `{name}`", object.ty));
                    return Err(with_choices(error, name, "its members are", &names));
                }
                Shape::Record { size: None, .. } => {
                    let message = format!("`{}` is not defined in {}", object.ty, object.ty.image);
                    let advice =
                        "name the module or library that defines it: @cast(p, \"type\", \"name\")";
                    return Err(Diagnostic::error(message).note(advice));
                }
                _ => break,
            };
        }
        let error = Diagnostic::error(format!(
            "`{written}` is no struct or union, so it has no member `{name}`"
        ));
        Err(error.note(format!("if it points to one, say which: @cast(p, \"type\")->{name}")))
    }

    /// `object[index]`. As in C, the index is not checked.
    pub fn index(&self, object: Object, index: Computation) -> Result<Object, Diagnostic> {
        let first = match object.shape()? {
            Shape::Pointer(target) => self.pointee(&object, target)?,
            Shape::Array { element, .. } => object.part(element, 0, None),
            _ => return Err(Diagnostic::error(format!("`{}` is no array or pointer", object.ty))),
        };
        let Some(size) = first.ty.ty.size()? else {
            let error = Diagnostic::error(format!("the elements of `{}` have no size", object.ty));
            return Err(error.note("say what they are: @cast(p, \"type\")[index]"));
        };
        if let (Computation::Const(index), false) =
            (&index, matches!(first.place, ObjectPlace::Memory(_)))
        {
            let offset = (*index as u64).wrapping_mul(size).wrapping_mul(8);
            return Ok(first.part(first.ty.ty.clone(), offset, None));
        }
        let address =
            first.address()?.binary(BinaryOp::Add, index.with(BinaryOp::Mul, size as i64));
        Ok(Object { place: ObjectPlace::Memory(address), offset: 0, ..first })
    }

    fn pointer_to(&self, from: &TypeRef, target: DataType) -> Resolved<Option<TypeRef>> {
        if matches!(target.bare()?.1, Shape::Void | Shape::Function) {
            return Ok(None);
        }
        let target = match target.bare()?.1 {
            // Units agree on a base type, though each has its own entry for it.
            shape @ Shape::Integer { .. } if !target.is_big_endian() => shape.into(),
            Shape::Record { .. } if !matches!(from.image, Image::Program(_)) => {
                self.definition(&from.image, target).bare()?.0
            }
            _ => target,
        };
        Ok(Some(from.with(target.pointer())))
    }

    /// An array gives its address, and a floating-point number its bits.
    pub fn value(&self, object: Object) -> Result<Reading, Diagnostic> {
        let (value, ty) = match object.shape()? {
            Shape::Integer { size, signed, .. } | Shape::Enum { size, signed, .. } => {
                (object.read(size, signed)?, None)
            }
            Shape::Float { size, .. } => (object.read(size, false)?, None),
            Shape::Pointer(target) => (object.pointer()?, self.pointer_to(&object.ty, target)?),
            Shape::Array { element, .. } => {
                (object.address()?, self.pointer_to(&object.ty, element)?)
            }
            Shape::Record { .. } => {
                let first = self.find_member(&object.ty.ty, |_| true)?.map(|member| member.name);
                let first = first.unwrap_or("member".to_owned());
                let error = Diagnostic::error(format!("a `{}` is not a number", object.ty));
                return Err(error.note(format!(
                    "read a member, as in `->{first}`, take its address with `&`, or add `$` to print it"
                )));
            }
            _ => {
                let error = Diagnostic::error("its type is not known, so it cannot be read");
                return Err(
                    error.note("take its address with `&`, and use @cast or kernel_long() on that")
                );
            }
        };
        Ok(Reading { value, ty })
    }

    /// `&object`.
    pub fn address(&self, object: Object) -> Result<Reading, Diagnostic> {
        if object.kind == ObjectKind::Cast {
            return self.value(object);
        }
        let target = match object.shape()? {
            Shape::Array { element, .. } => element,
            _ => object.ty.ty.clone(),
        };
        Ok(Reading { value: object.address()?, ty: self.pointer_to(&object.ty, target)? })
    }
}

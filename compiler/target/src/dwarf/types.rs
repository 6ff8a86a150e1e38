//! Types, as DWARF describes them.

use std::sync::Arc;

use gimli::{Operation, constants as dw};

use super::{Die, Dwarf, Parsed, UnitEntry};
use crate::types::{MOST_NESTING, TypeOrigin};
use crate::{DataType, Member, POINTER_SIZE, Result, Shape, Tag};

impl Dwarf {
    /// The type that an entry refers to.
    pub(super) fn type_of(self: &Arc<Dwarf>, node: &UnitEntry) -> Parsed<DataType> {
        Ok(match self.follow(node, dw::DW_AT_type)? {
            Some(die) => DataType(TypeOrigin::Dwarf(self.clone(), die)),
            None => Shape::Void.into(),
        })
    }

    pub(crate) fn shape(self: &Arc<Dwarf>, die: Die) -> Result<Shape> {
        self.checked(self.node(die).and_then(|node| self.shape_of(&node)))
    }

    pub(crate) fn is_big_endian(&self, die: Die) -> bool {
        self.node(die)
            .is_ok_and(|node| node.number(dw::DW_AT_endianity) == Some(dw::DW_END_big.0.into()))
    }

    fn shape_of(self: &Arc<Dwarf>, node: &UnitEntry) -> Parsed<Shape> {
        let name = node.string(dw::DW_AT_name).unwrap_or_default();
        let (ty, size) = (self.type_of(node)?, node.number(dw::DW_AT_byte_size));
        let record = |tag, name| {
            let declared = node.entry.has_attr(dw::DW_AT_declaration);
            Shape::Record { tag, name, size: size.filter(|_| !declared) }
        };
        Ok(match node.entry.tag {
            dw::DW_TAG_base_type => match encoding(node) {
                dw::DW_ATE_float | dw::DW_ATE_complex_float | dw::DW_ATE_decimal_float => {
                    Shape::Float { name, size: size.unwrap_or(0) }
                }
                _ => Shape::Integer { name, size: size.unwrap_or(0), signed: is_signed(node) },
            },
            dw::DW_TAG_pointer_type
            | dw::DW_TAG_reference_type
            | dw::DW_TAG_rvalue_reference_type => Shape::Pointer(ty),
            dw::DW_TAG_unspecified_type if name == "decltype(nullptr)" => Shape::Pointer(ty),
            // A pointer to a data member is its offset, and one to a method is two words.
            dw::DW_TAG_ptr_to_member_type if !self.refers_to_function(node)? => Shape::Integer {
                name: "pointer to member".into(),
                size: POINTER_SIZE.into(),
                signed: true,
            },
            dw::DW_TAG_structure_type => record(Tag::Struct, name),
            dw::DW_TAG_class_type => record(Tag::Class, name),
            dw::DW_TAG_union_type => record(Tag::Union, name),
            dw::DW_TAG_enumeration_type => {
                Shape::Enum { name, size: size.unwrap_or(4), signed: self.is_signed_enum(node)? }
            }
            dw::DW_TAG_array_type => {
                let mut shape = Shape::Array { element: ty.clone(), length: None };
                let mut element = ty;
                for range in node.children()?.iter().rev().take(MOST_NESTING) {
                    let bound = range.number(dw::DW_AT_upper_bound).map(|n| n.wrapping_add(1));
                    shape =
                        Shape::Array { element, length: range.number(dw::DW_AT_count).or(bound) };
                    element = shape.clone().into();
                }
                shape
            }
            dw::DW_TAG_typedef => Shape::Typedef { name, ty },
            dw::DW_TAG_const_type => Shape::Qualified { qualifier: "const", ty },
            dw::DW_TAG_volatile_type => Shape::Qualified { qualifier: "volatile", ty },
            dw::DW_TAG_restrict_type | dw::DW_TAG_atomic_type => {
                Shape::Qualified { qualifier: "", ty }
            }
            dw::DW_TAG_subroutine_type => Shape::Function,
            _ => Shape::Void,
        })
    }

    fn refers_to_function(&self, node: &UnitEntry) -> Parsed<bool> {
        let target = self.follow(node, dw::DW_AT_type)?.map(|die| self.node(die)).transpose()?;
        Ok(target.is_none_or(|target| target.entry.tag == dw::DW_TAG_subroutine_type))
    }

    /// An enumeration has an encoding of its own, or that of the type that it is based on.
    fn is_signed_enum(&self, node: &UnitEntry) -> Parsed<bool> {
        let mut node = node.clone();
        for _ in 0..MOST_NESTING {
            match self.follow(&node, dw::DW_AT_type)? {
                Some(base) if !node.entry.has_attr(dw::DW_AT_encoding) => node = self.node(base)?,
                _ => break,
            }
        }
        Ok(is_signed(&node))
    }

    pub(crate) fn members(self: &Arc<Dwarf>, die: Die) -> Result<Vec<Member>> {
        let mut members = Vec::new();
        for node in self.checked(self.node(die).and_then(|node| node.children()))? {
            // A static member has no place in the object, and a virtual base has no fixed one.
            if !matches!(node.entry.tag, dw::DW_TAG_member | dw::DW_TAG_inheritance)
                || node.entry.has_attr(dw::DW_AT_declaration)
            {
                continue;
            }
            let Some(offset) = byte_offset(&node) else { continue };
            let ty = self.checked(self.type_of(&node))?;
            let bits = node.number(dw::DW_AT_bit_size);
            let from_top = node.entry.attr_value_raw(dw::DW_AT_bit_offset).and_then(|value| {
                value.udata_value().or(value.sdata_value().map(|negative| negative as u64))
            });
            let within = match from_top {
                // Before DWARF 5 a bitfield is placed from the top of the word that holds it.
                Some(top) => {
                    let word = node.number(dw::DW_AT_byte_size).or(ty.size()?).unwrap_or(0);
                    word.wrapping_mul(8).wrapping_sub(top).wrapping_sub(bits.unwrap_or(0))
                }
                None => node.number(dw::DW_AT_data_bit_offset).unwrap_or(0),
            };
            members.push(Member {
                name: node.string(dw::DW_AT_name).unwrap_or_default(),
                ty,
                bit_offset: offset.wrapping_mul(8).wrapping_add(within),
                bits: bits.map(|bits| bits as u32),
            });
        }
        Ok(members)
    }
}

fn encoding(node: &UnitEntry) -> gimli::DwAte {
    gimli::DwAte(node.number(dw::DW_AT_encoding).unwrap_or(0) as u8)
}

fn is_signed(node: &UnitEntry) -> bool {
    matches!(encoding(node), dw::DW_ATE_signed | dw::DW_ATE_signed_char)
}

fn byte_offset(member: &UnitEntry) -> Option<u64> {
    let Some(value) = member.entry.attr_value(dw::DW_AT_data_member_location) else {
        return Some(0);
    };
    value.udata_value().or_else(|| {
        match value.exprloc_value()?.operations(member.unit.parsed.encoding()).next() {
            Ok(Some(Operation::PlusConstant { value })) => Some(value),
            _ => None,
        }
    })
}

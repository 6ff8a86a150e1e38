//! Where the System V calling convention puts arguments and results. It says where a parameter is when
//! there is only BTF, and at the start of an unoptimised function, whose DWARF holds only later.

use rtap_ir::x86_64::{AX, BX, CX, DI, R8, R9, R10, R11, SI, X86_64};
use rtap_target::dwarf::{Language, Unavailable};
use rtap_target::{DataType, Shape};

use super::super::Placed;
use super::super::go::in_go_registers;
use super::super::vacancies::Vacancies;
use crate::Computation;
use crate::variables::place::ObjectPlace;

enum Class {
    /// So many general registers, or as many words on the stack.
    Integer(usize),
    Float,
    /// So many words on the stack.
    Memory(usize),
    Unknown,
}

/// What a small struct holds. Of its parts, the one that comes last here decides how it is passed.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Makeup {
    Integers,
    Other,
    Misaligned,
}

fn contents(ty: &DataType, bit_offset: u64, budget: &mut u32) -> Makeup {
    *budget = budget.saturating_sub(1);
    let aligned = |size: u64, then| match bit_offset.checked_rem(size.saturating_mul(8)) {
        Some(1..) => Makeup::Misaligned,
        _ => then,
    };
    match ty.bare() {
        _ if *budget == 0 => Makeup::Other,
        Ok((_, Shape::Integer { size, .. } | Shape::Enum { size, .. })) => {
            aligned(size, Makeup::Integers)
        }
        Ok((_, Shape::Pointer(_))) => aligned(8, Makeup::Integers),
        Ok((_, Shape::Float { size: size @ ..=4, .. })) => aligned(size, Makeup::Other),
        Ok((_, Shape::Float { name, size: 8 })) if name == "double" => aligned(8, Makeup::Other),
        Ok((_, Shape::Array { element, .. })) => contents(&element, bit_offset, budget),
        Ok((record, Shape::Record { .. })) if let Ok(members) = record.members() => {
            let whole = members.iter().filter(|member| member.bits.is_none());
            let each =
                whole.map(|it| contents(&it.ty, bit_offset.wrapping_add(it.bit_offset), budget));
            each.max().unwrap_or(Makeup::Integers)
        }
        _ => Makeup::Other,
    }
}

fn classify(ty: &DataType, language: Language) -> Class {
    let words = |size: u64| size.div_ceil(8).min(1 << 20) as usize;
    match ty.bare().map(|bare| bare.1) {
        Ok(Shape::Void) => Class::Integer(0),
        Ok(Shape::Pointer(_)) => Class::Integer(1),
        Ok(Shape::Integer { size: ..=8, .. } | Shape::Enum { size: ..=8, .. }) => Class::Integer(1),
        Ok(Shape::Float { size: ..=8, .. }) => Class::Float,
        // In other languages it depends on more than the layout: on a destructor, say.
        Ok(Shape::Record { size: Some(size), .. }) if language == Language::C => {
            match (size, contents(ty, 0, &mut 200)) {
                (17.., _) | (_, Makeup::Misaligned) => Class::Memory(words(size)),
                (_, Makeup::Integers) => Class::Integer(words(size)),
                (_, Makeup::Other) => Class::Unknown,
            }
        }
        _ => Class::Unknown,
    }
}

pub(super) fn parameters(
    types: &[&DataType],
    result: &DataType,
    language: Language,
) -> Vec<Placed> {
    let (mut places, mut free) = (Vec::new(), Vacancies::new(&X86_64));
    match classify(result, language) {
        // The caller passes the address for the result first.
        Class::Memory(_) => _ = free.in_registers(1),
        Class::Unknown if language != Language::C => return places,
        _ => {}
    }
    for ty in types {
        places.push(match classify(ty, language) {
            // No parameter is void, so this is a type that rtap does not model.
            _ if matches!(ty.bare(), Ok((_, Shape::Void))) => break,
            Class::Integer(words) if let Some(place) = free.in_registers(words) => Ok(place),
            Class::Integer(words) | Class::Memory(words) => Ok(free.on_stack(words)),
            Class::Float if free.take_vectors(1) => Err(Unavailable::VectorRegister),
            Class::Float => Ok(free.on_stack(1)),
            Class::Unknown => break,
        });
    }
    places
}

pub(super) fn result(ty: &DataType, language: Language) -> Placed {
    if language == Language::Go {
        return in_go_registers(ty, &mut &[AX, BX, CX, DI, SI, R8, R9, R10, R11][..], 0)
            .unwrap_or(Err(Unavailable::TooComplex));
    }
    match classify(ty, language) {
        Class::Integer(_) => Ok(ObjectPlace::words(X86_64.return_words.map(Computation::Register))),
        Class::Memory(_) => Ok(ObjectPlace::Memory(Computation::Register(X86_64.return_words[0]))),
        Class::Float => Err(Unavailable::VectorRegister),
        Class::Unknown => Err(Unavailable::TooComplex),
    }
}

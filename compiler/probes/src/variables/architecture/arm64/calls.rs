//! Where the procedure call standard of arm64 puts arguments and results.

use rtap_ir::arm64::ARM64;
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
    /// So many vector registers.
    Float(usize),
    /// The caller makes a copy, and passes its address.
    Copied,
    Unknown,
}

/// The numbers that a type is made of: the size of each float, and `None` for any other. It gives up on what
/// may be passed in a way of its own.
fn gather(ty: &DataType, numbers: &mut Vec<Option<u64>>, budget: &mut u32) -> Option<()> {
    *budget = budget.checked_sub(1)?;
    match ty.bare().ok()? {
        (_, Shape::Integer { size: ..=8, .. } | Shape::Enum { .. } | Shape::Pointer(_)) => {
            numbers.push(None)
        }
        (_, Shape::Float { name, size: size @ ..=8 }) if !name.contains("complex") => {
            numbers.push(Some(size))
        }
        (_, Shape::Array { element, .. }) => gather(&element, numbers, budget)?,
        (record, Shape::Record { .. }) => {
            record.members().ok()?.iter().try_for_each(|it| gather(&it.ty, numbers, budget))?
        }
        _ => return None,
    }
    Some(())
}

fn classify(ty: &DataType, language: Language) -> Class {
    const MOST_FLOATS: u64 = 4;
    match ty.bare().map(|bare| bare.1) {
        Ok(Shape::Void) => Class::Integer(0),
        Ok(Shape::Pointer(_)) => Class::Integer(1),
        Ok(Shape::Integer { size: ..=8, .. } | Shape::Enum { size: ..=8, .. }) => Class::Integer(1),
        Ok(Shape::Float { name, .. }) if !name.contains("complex") => Class::Float(1),
        // In other languages it depends on more than the layout: on a destructor, say.
        Ok(Shape::Record { size: Some(size), .. }) if language == Language::C => {
            let mut numbers = Vec::new();
            match (size, gather(ty, &mut numbers, &mut 200), numbers.first()) {
                (65.., ..) => Class::Copied,
                (_, None, _) => Class::Unknown,
                (_, _, Some(&Some(each @ 1..)))
                    if size <= MOST_FLOATS * each && numbers.iter().all(|&it| it == Some(each)) =>
                {
                    Class::Float((size / each) as usize)
                }
                (17.., ..) => Class::Copied,
                _ => Class::Integer(size.div_ceil(8) as usize),
            }
        }
        _ => Class::Unknown,
    }
}

/// The address for a large result goes in a register of its own.
pub(super) fn parameters(types: &[&DataType], _: &DataType, language: Language) -> Vec<Placed> {
    let (mut places, mut free) = (Vec::new(), Vacancies::new(&ARM64));
    for ty in types {
        places.push(match classify(ty, language) {
            // No parameter is void, so this is a type that rtap does not model.
            _ if matches!(ty.bare(), Ok((_, Shape::Void))) => break,
            Class::Integer(words) if let Some(place) = free.in_registers(words) => Ok(place),
            // No later argument fills the register that is left.
            Class::Integer(words) => {
                free.registers = &[];
                Ok(free.on_stack(words))
            }
            Class::Copied if let Some(&register) = free.registers.split_off_first() => {
                Ok(ObjectPlace::Memory(Computation::Register(register)))
            }
            Class::Copied => {
                free.on_stack(1);
                Err(Unavailable::TooComplex)
            }
            Class::Float(count) if free.take_vectors(count) => Err(Unavailable::VectorRegister),
            Class::Float(1) if ty.size().is_ok_and(|size| size <= Some(8)) => Ok(free.on_stack(1)),
            Class::Float(_) | Class::Unknown => break,
        });
    }
    places
}

pub(super) fn result(ty: &DataType, language: Language) -> Placed {
    if language == Language::Go {
        return in_go_registers(ty, &mut &ARM64.dwarf_registers[..16], 0)
            .unwrap_or(Err(Unavailable::TooComplex));
    }
    match classify(ty, language) {
        Class::Integer(_) => Ok(ObjectPlace::words(ARM64.return_words.map(Computation::Register))),
        Class::Float(_) => Err(Unavailable::VectorRegister),
        // A function need not keep the address that it has written a large result to.
        Class::Copied | Class::Unknown => Err(Unavailable::TooComplex),
    }
}

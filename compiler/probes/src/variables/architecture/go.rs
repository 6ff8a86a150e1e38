//! Where Go puts a result. Only its registers differ between architectures.

use rtap_ir::Register;
use rtap_target::dwarf::Unavailable;
use rtap_target::{DataType, Shape};

use crate::Computation;
use crate::variables::place::ObjectPlace;

/// Go gives each number and pointer in a value a register of its own. `None` if it goes on the stack.
pub(super) fn in_go_registers(
    ty: &DataType,
    registers: &mut &[Register],
    depth: u32,
) -> Option<Result<ObjectPlace, Unavailable>> {
    Some(match ty.bare().ok().filter(|_| depth < 8)? {
        (_, Shape::Integer { .. } | Shape::Pointer(_) | Shape::Function) => {
            Ok(ObjectPlace::Value(Computation::Register(*registers.split_off_first()?)))
        }
        (_, Shape::Float { .. }) => Err(Unavailable::VectorRegister),
        (_, Shape::Array { element, length: Some(1) }) => {
            in_go_registers(&element, registers, depth + 1)?
        }
        (record, Shape::Record { size: Some(size), .. }) => {
            let members = record.members().ok().filter(|members| members.len() <= 16)?;
            let ends = members.iter().skip(1).map(|it| it.bit_offset).chain([size.checked_mul(8)?]);
            let pieces = members.iter().zip(ends).map(|(it, end)| {
                Some((
                    end.checked_sub(it.bit_offset)?,
                    in_go_registers(&it.ty, registers, depth + 1)?,
                ))
            });
            Ok(ObjectPlace::Pieces(pieces.collect::<Option<_>>()?))
        }
        _ => return None,
    })
}

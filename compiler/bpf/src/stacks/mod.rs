//! The routines that capture stacks, laid out as [`rtap_ir::stacks`] says.

mod area;
mod kernel_stack;
mod python;
mod steps;
mod unwind;
mod work;

use rtap_asm::{Routine, Routines};
use rtap_ir::stacks::Member;
use rtap_ir::{Intrinsic, Module, Unit};

use crate::maps::Maps;

/// What a handler asks for. Each distinct request is made once for a program.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Request {
    pub intrinsic: Intrinsic,
    /// Where the argument of `TaskStack` comes from.
    pub task: TaskOrigin,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum TaskOrigin {
    Current,
    /// The probe's nth argument, from 0.
    Argument(u32),
    Unknown,
}

/// A routine that is called with the program's context in R1, a stack's destination in R2, its
/// working memory in R3 and the intrinsic's argument, as a number, in R4. Both areas are map
/// memory, and hold anything. It returns the stack's length in bytes, or the place.
#[derive(Clone, Copy, Debug)]
pub struct Capture {
    pub routine: Routine,
    pub working_bytes: u32,
}

/// The error says why this kind of program cannot do it.
pub fn capture(
    request: Request,
    module: &Module,
    unit: &Unit,
    maps: &mut Maps,
    routines: &mut Routines,
) -> Result<Capture, String> {
    if matches!(request.intrinsic, Intrinsic::KernelStack | Intrinsic::TaskStack) {
        let code = kernel_stack::stack(request, unit.kind, module)?;
        return Ok(Capture { routine: routines.define("kernel_stack", code), working_bytes: 0 });
    }
    let members = &module.members;
    let lacking = Member::ALL.iter().find(|m| !m.optional() && members.get(**m).is_none());
    if let Some(member) = lacking {
        return Err(format!(
            "user stacks and symbols need `{}`, which this kernel's BTF lacks; rtap knows the \
             memory maps of Linux 6.1 and later",
            member.paths(module.architecture)[0]
        ));
    }
    let routine = match request.intrinsic {
        Intrinsic::UserPlace => area::place(module, maps, routines),
        other => unwind::stack(
            other == Intrinsic::UserAddresses,
            unit.kind.moment(),
            module,
            maps,
            routines,
        ),
    };
    Ok(Capture { routine, working_bytes: work::BYTES })
}

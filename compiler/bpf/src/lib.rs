//! rtap's back end: IR to eBPF instructions that the verifier of Linux 6.1 or later accepts.
//!
//! `flow` and `plan` study a handler, `select` writes it as `code` over variables, that is given
//! registers, and `rtap-asm` encodes it. `docs/back-end.md` says why it takes this shape.

mod code;
mod flow;
mod maps;
mod nesting;
mod plan;
mod select;
mod stacks;

pub use rtap_asm::disassemble;
use rtap_diagnostic::Diagnostic;
use rtap_ir::{Attach, BpfObject, Module, Unit};

use crate::flow::Flow;
use crate::maps::Maps;
use crate::select::Input;

/// Makes a program of each unit, and the maps that they use.
pub fn compile(module: &Module, units: &[Unit]) -> Result<BpfObject, Diagnostic> {
    if units.is_empty() {
        return Ok(BpfObject::default());
    }
    let flows: Vec<Flow> = units.iter().map(|unit| Flow::of(&unit.function)).collect();
    let (nesting, mut maps) = (nesting::survey(module, units), Maps::new(module));
    let mut programs = Vec::new();
    for (unit, flow) in units.iter().zip(&flows) {
        if let Attach::Slots { table, .. } = unit.attach {
            maps.dispatch(table);
        }
        programs.push(select::program(Input { module, nesting: &nesting, unit, flow }, &mut maps)?);
    }
    Ok(BpfObject { maps: maps.finish(), programs })
}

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
use rtap_ir::{Attach, BpfObject, Module, Unit, parallel};

use crate::flow::Flow;
use crate::maps::Maps;
use crate::plan::StackBudget;
use crate::select::Input;

/// Makes a program of each unit, and the maps that they use.
pub fn compile(module: &Module, units: &[Unit]) -> Result<BpfObject, Diagnostic> {
    if units.is_empty() {
        return Ok(BpfObject::default());
    }
    let flows = parallel::map(units, |unit| Flow::of(&unit.function));
    let (nesting, mut maps) = (nesting::survey(module, units), Maps::new(module));
    let inputs = units.iter().zip(&flows).map(|(unit, flow)| Input {
        module,
        nesting: &nesting,
        unit,
        flow,
    });
    let mut selections = Vec::new();
    for input in inputs.clone() {
        if let Attach::Slots { table, .. } = input.unit.attach {
            maps.dispatch(table);
        }
        selections.push(select::select(input, StackBudget::ALL[0], &mut maps)?);
    }
    // Most of the time goes into giving out registers, for which the maps do not matter.
    let joined = parallel::map(selections, select::Selection::join);
    let finished =
        inputs.zip(joined).map(|(input, joined)| select::finish(input, joined, &mut maps));
    let programs = finished.collect::<Result<_, _>>()?;
    Ok(BpfObject { maps: maps.finish(), programs })
}

//! Finds the globals that a handler may update while it has interrupted another's update of them.

use rtap_ir::{GlobalId, IndexVec, Module, ProgramKind, Unit};

/// The kernel does not let a program interrupt itself, except in a uprobe.
pub fn survey(module: &Module, units: &[Unit]) -> IndexVec<GlobalId, bool> {
    let (mut nests, mut writers) = (module.per_global(false), module.per_global(None));
    for (index, unit) in units.iter().enumerate() {
        let writes = unit.function.insts().filter(|inst| inst.op.writes());
        for id in writes.filter_map(|inst| inst.op.global()) {
            nests[id] |= *writers[id].get_or_insert(index) != index;
            nests[id] |= matches!(unit.kind, ProgramKind::Uprobe { .. });
        }
    }
    nests
}

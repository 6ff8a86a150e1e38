//! How all of a script's kernel handlers together use each global.

use rtap_ir::{IndexVec, Module, Op, ProgramKind, Unit};

use crate::flow::Flow;

/// The elements that the kernel keeps ready on each CPU for a map that is not preallocated: four,
/// or one if they are larger than this. It gets more only once interrupts are enabled.
const READY_ELEMENT_SIZE: u32 = 256 - 48;

#[derive(Clone, Copy, Debug, Default)]
pub struct Usage {
    /// One run of a handler may insert more elements than the kernel keeps ready.
    pub bursts: bool,
    /// A handler deletes its elements one at a time, so a store mostly finds none.
    pub transient: bool,
    /// An update may interrupt another on the same CPU. The kernel does not let a program do that
    /// to itself, except in a uprobe.
    pub nests: bool,
}

pub type Usages = IndexVec<rtap_ir::GlobalId, Usage>;

pub fn survey(module: &Module, units: &[Unit], flows: &[Flow]) -> Usages {
    let mut usages = module.per_global(Usage::default());
    let mut writers = module.per_global(None);
    for (index, (unit, flow)) in units.iter().zip(flows).enumerate() {
        let mut inserts = module.per_global(0);
        for block in unit.function.block_ids() {
            for inst in &unit.function[block].insts {
                let Some(id) = inst.op.global() else { continue };
                let global = &module[id];
                let usage = &mut usages[id];
                match inst.op {
                    Op::Store(_) | Op::Add(_) | Op::Sample(_) => {
                        let small = global.key_size() + global.value_size() <= READY_ELEMENT_SIZE;
                        inserts[id] += 1;
                        usage.bursts |= flow.nest(block).is_some();
                        usage.bursts |= inserts[id] > if small { 4 } else { 1 };
                        usage.nests |= *writers[id].get_or_insert(index) != index;
                        usage.nests |= matches!(unit.kind, ProgramKind::Uprobe { .. });
                    }
                    Op::Delete(_, mask) => usage.transient |= mask.count() == global.keys.len(),
                    _ => {}
                }
            }
        }
    }
    usages
}

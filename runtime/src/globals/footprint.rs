//! Which globals a userspace block uses, and which it is sure to clear.

use std::collections::BTreeSet;

use rtap_ir::{FunctionId, GlobalId, IndexVec, KeyMask, Module, Op, Terminator};
use rustc_hash::{FxHashMap, FxHashSet};

type Globals = BTreeSet<GlobalId>;

#[derive(Clone, Debug, Default)]
pub(crate) struct Footprint {
    pub uses: Globals,
    /// Cleared on every path that does not end in an error.
    pub clears: Globals,
}

impl Footprint {
    pub fn of(block: FunctionId, module: &Module) -> Footprint {
        let (mut reached, mut pending) = (FxHashSet::from_iter([block]), vec![block]);
        let mut uses = Globals::new();
        while let Some(function) = pending.pop() {
            uses.extend(module[function].insts().filter_map(|inst| inst.op.global()));
            pending.extend(module[function].callees().filter(|&callee| reached.insert(callee)));
        }
        Footprint { uses, clears: cleared(block, module, &mut FxHashMap::default(), 0) }
    }

    pub fn extend(&mut self, other: &Footprint) {
        self.uses.extend(&other.uses);
        self.clears.extend(&other.clears);
    }
}

/// What a function has cleared whenever it returns. A recursive or very deep call counts as
/// clearing nothing, which is always safe.
fn cleared(
    id: FunctionId,
    module: &Module,
    known: &mut FxHashMap<FunctionId, Globals>,
    depth: u32,
) -> Globals {
    if known.contains_key(&id) || depth > 64 {
        return known.get(&id).cloned().unwrap_or_default();
    }
    known.insert(id, Globals::new());
    let function = &module[id];
    // Blocks stand in reverse postorder, and going round a loop only clears more, so one pass does.
    let mut on_entry: IndexVec<rtap_ir::BlockId, Option<Globals>> = function.per_block(None);
    let mut on_return = None;
    let meet = |state: &mut Option<Globals>, path: &Globals| {
        *state = Some(state.as_ref().map_or_else(|| path.clone(), |others| others & path));
    };
    for (index, block) in function.blocks.iter().enumerate() {
        let mut path = on_entry[index].take().unwrap_or_default();
        for inst in &block.insts {
            match inst.op {
                Op::Delete(global, KeyMask::NONE) => _ = path.insert(global),
                Op::Call(callee) => path.extend(cleared(callee, module, known, depth + 1)),
                _ => {}
            }
        }
        match block.terminator {
            Terminator::Return(_) => meet(&mut on_return, &path),
            Terminator::Invoke { callee, ok, error, .. } => {
                meet(&mut on_entry[error], &path);
                path.extend(cleared(callee, module, known, depth + 1));
                meet(&mut on_entry[ok], &path);
            }
            ref other => other.successors().for_each(|to| meet(&mut on_entry[to], &path)),
        }
    }
    let on_return = on_return.unwrap_or_default();
    known.insert(id, on_return.clone());
    on_return
}

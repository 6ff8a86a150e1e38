//! Checks the types that pointers were taken to have.
//!
//! While a body is lowered, a local has the type of the pointer that was last assigned to it in the
//! text. If another path can bring a pointer of another type, `->` would read the wrong member.

use rtap_ir::{BlockId, Function, IndexVec, LocalId, Op, Span, Value};
use rtap_probes::TypeRef;
use rtap_syntax::Diagnostic;
use rustc_hash::{FxHashMap, FxHashSet};

use super::Lowerer;
use super::body::{Body, Typed};

/// What a body does with typed pointers.
#[derive(Default)]
pub struct Pointers {
    /// Those that were assigned to a local.
    assigned: FxHashMap<Value, (TypeRef, Span)>,
    /// Whether some local has had two types. If none has, there is nothing to check.
    mixed: bool,
    followed: Vec<Typed>,
    returned: Vec<Typed>,
}

impl Pointers {
    pub fn note_assigned(&mut self, value: &Typed, before: Option<&TypeRef>) {
        let Some(ty) = &value.pointer else { return };
        self.mixed |= before.is_some_and(|before| !before.is_like(ty));
        self.assigned.insert(value.value, (ty.clone(), value.span));
    }

    pub fn note_followed(&mut self, value: &Typed) {
        self.followed.extend(value.pointer.is_some().then(|| value.clone()));
    }

    pub fn note_returned(&mut self, value: &Typed) {
        self.returned.extend(value.pointer.is_some().then(|| value.clone()));
    }

    /// The type of a function's result, if every path agrees on it.
    pub fn result(&self, function: &Function) -> Option<TypeRef> {
        let first = self.returned.first()?.pointer.clone()?;
        let paths = self.mixed.then(|| Paths::new(function, self));
        let agrees = |value: &Typed| {
            value.pointer.as_ref().is_some_and(|ty| ty.is_like(&first))
                && paths.as_ref().is_none_or(|paths| paths.rival(value.value, &first).is_none())
        };
        self.returned.iter().all(agrees).then_some(first)
    }
}

/// A place between instructions: a block, and how many of its instructions come before.
type Point = (BlockId, usize);

struct Paths<'a> {
    function: &'a Function,
    pointers: &'a Pointers,
    predecessors: IndexVec<BlockId, rtap_ir::BlockIds>,
    /// The values that are read from a local.
    reads: FxHashMap<Value, (LocalId, Point)>,
}

impl<'a> Paths<'a> {
    fn new(function: &'a Function, pointers: &'a Pointers) -> Paths<'a> {
        let mut reads = FxHashMap::default();
        for block in function.block_ids() {
            for (index, inst) in function[block].insts.iter().enumerate() {
                if let Op::GetLocal(local) = inst.op {
                    reads.insert(inst.results[0], (local, (block, index)));
                }
            }
        }
        Paths { function, pointers, predecessors: function.predecessors(), reads }
    }

    /// An assignment that can reach `value` with another type than `ty`.
    fn rival(&self, value: Value, ty: &TypeRef) -> Option<&'a (TypeRef, Span)> {
        let (mut pending, mut seen) =
            (Vec::from_iter(self.reads.get(&value).copied()), FxHashSet::default());
        while let Some((local, (block, end))) = pending.pop() {
            if !seen.insert((local, block, end)) {
                continue;
            }
            let before = &self.function[block].insts[..end];
            let Some(set) = before.iter().rfind(|inst| inst.op == Op::SetLocal(local)) else {
                let ends = self.predecessors[block].iter();
                pending.extend(ends.map(|&from| (local, (from, self.function[from].insts.len()))));
                continue;
            };
            match (self.reads.get(&set.args[0]), self.pointers.assigned.get(&set.args[0])) {
                (Some(&copied), _) => pending.push(copied),
                (None, Some(assigned)) if !assigned.0.is_like(ty) => return Some(assigned),
                (None, _) => {}
            }
        }
        None
    }
}

impl Lowerer<'_, '_> {
    pub(super) fn check_pointers(&mut self, body: &Body) {
        if !body.pointers.mixed {
            return;
        }
        let paths = Paths::new(&body.function, &body.pointers);
        for Typed { value, span, pointer, .. } in &body.pointers.followed {
            if let Some(ty) = pointer
                && let Some((other, assigned)) = paths.rival(*value, ty)
            {
                let error = Diagnostic::error(format!("this may be a `{ty}` or a `{other}`"));
                let error = error.at(*span).secondary(*assigned, format!("a `{other}` from here"));
                self.error(
                    error.note("give each type a variable of its own, or name one with @cast"),
                );
            }
        }
    }
}

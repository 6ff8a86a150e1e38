//! How the handlers use each global.

use rtap_ir::builder::definitions;
use rtap_ir::{
    Change, Event, Function, GlobalId, Handler, Home, IndexVec, Intrinsic, KeyMask, Module, Op,
    Span, Terminator,
};

/// By those in userspace.
#[derive(Clone, Copy, Default)]
pub struct BlockUses {
    pub used: bool,
    /// One may make an element.
    pub inserted: bool,
    pub used_by_timer: bool,
    pub written_by_timer: bool,
}

impl BlockUses {
    pub fn of(handlers: &[Handler], module: &Module) -> IndexVec<GlobalId, BlockUses> {
        let mut all = module.per_global(BlockUses::default());
        for handler in handlers.iter().filter(|handler| !handler.in_kernel()) {
            let is_timer = handler.is_timer();
            for inst in module.insts_from(&handler.function) {
                let Some(uses) = inst.op.global().map(|id| &mut all[id]) else { continue };
                uses.used = true;
                uses.inserted |= matches!(inst.op, Op::Store(_) | Op::Add(_) | Op::Sample(_));
                uses.used_by_timer |= is_timer;
                uses.written_by_timer |= is_timer && inst.op.writes();
            }
        }
        all
    }
}

/// By those in the kernel.
#[derive(Clone, Default)]
pub struct Uses {
    /// The first place where a handler reads it.
    pub read: Option<Span>,
    pub changes: Vec<Change>,
    /// The different values that are stored, with `None` for any that is not a constant.
    stored: Vec<Option<i64>>,
    pub deleted: bool,
    /// One operation uses more than one element.
    pub scanned: bool,
    /// A handler catches the error of finding it full.
    pub caught: bool,
    /// The columns in which some key is not the thread that fired the handler.
    foreign_columns: u32,
}

impl Uses {
    pub fn by_handlers<'h>(
        handlers: impl IntoIterator<Item = &'h Handler>,
        module: &Module,
    ) -> IndexVec<GlobalId, Uses> {
        let mut uses = module.per_global(Uses::default());
        for handler in handlers.into_iter().filter(|handler| handler.in_kernel()) {
            survey(&handler.function, handler.events().all(Event::is_by_thread), module, &mut uses);
        }
        uses
    }

    pub fn is_written(&self) -> bool {
        self.deleted || !self.changes.is_empty()
    }

    pub fn is_used(&self) -> bool {
        self.is_written() || self.read.is_some()
    }

    /// The one way in which handlers change it, if that is all that they do.
    pub fn only_change(&self) -> Option<Change> {
        match self.changes[..] {
            [change] if self.read.is_none() && !self.deleted => Some(change),
            _ => None,
        }
    }

    /// Whether handlers write it, and their order makes no difference.
    pub fn commutes(&self) -> bool {
        self.only_change().is_some() && matches!(self.stored[..], [] | [Some(_)])
    }

    /// Whether no two threads use the same element.
    pub fn is_by_thread(&self, arity: usize) -> bool {
        let all = KeyMask::all(arity).0;
        self.foreign_columns & all != all
    }
}

/// Adds a function's uses. `by_thread` is as in [`Event::is_by_thread`].
fn survey(
    function: &Function,
    by_thread: bool,
    module: &Module,
    uses: &mut IndexVec<GlobalId, Uses>,
) {
    let (counts, definitions) = (function.use_counts(), definitions(function));
    let op_of = |value: rtap_ir::Value| definitions[value].map(|inst| &inst.op);
    for block in &function.blocks {
        for inst in &block.insts {
            let Some(id) = inst.op.global().filter(|&id| module[id].home != Home::Stack) else {
                continue;
            };
            let (uses, arity) = (&mut uses[id], module[id].keys.len());
            let change = match inst.op {
                Op::Store(_) => Some(Change::Store),
                Op::Add(_) => Some(Change::Add),
                Op::Sample(_) => Some(Change::Sample),
                _ => None,
            };
            uses.changes.extend(change.filter(|change| !uses.changes.contains(change)));
            if change == Some(Change::Store) {
                let constant = if let Some(&Op::Const(value)) = op_of(inst.args[arity]) {
                    Some(value)
                } else {
                    None
                };
                uses.stored.extend((!uses.stored.contains(&constant)).then_some(constant));
            }
            uses.deleted |= matches!(inst.op, Op::Delete(..));
            if !inst.op.writes() || inst.results.get(1).is_some_and(|&before| counts[before] > 0) {
                uses.read.get_or_insert(inst.span);
            }
            if let Terminator::Branch { condition, otherwise, .. } = &block.terminator
                && change.is_some()
                && inst.results[0] == *condition
            {
                uses.caught |=
                    !matches!(function[otherwise.to].terminator, Terminator::Raise { .. });
            }
            let is_one =
                inst.op.keys(arity) == KeyMask::all(arity) && !matches!(inst.op, Op::Walk(..));
            uses.scanned |= !is_one;
            for column in 0..arity {
                let own = by_thread
                    && is_one
                    && op_of(inst.args[column]) == Some(&Op::Intrinsic(Intrinsic::Tid));
                uses.foreign_columns |= u32::from(!own) << column;
            }
        }
    }
}

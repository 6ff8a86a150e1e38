//! Learns the shape of each global from its uses: its keys, and whether it is an aggregate.

use std::rc::Rc;

use rtap_ir::{Constant, Global, GlobalId, Holds, Home, Limits, Span, Statistics};
use rtap_stdlib::Kind;
use rtap_syntax::Diagnostic;
use rtap_syntax::ast::{self, Name, TypeName};
use rustc_hash::FxHashMap;

use super::Lowerer;
use crate::library::Declared;
use crate::types::{Ty, Types};

const MAX_KEYS: usize = 16;
/// A scalar of the stdlib whose name starts so is fresh in each run of a handler.
pub const PER_RUN_PREFIX: &str = "__run_";

/// An array of the stdlib whose name starts so is [`Global::relaxed`].
pub const RELAXED_PREFIX: &str = "__relaxed_";

/// The globals that the script has used so far.
#[derive(Default)]
pub struct Globals {
    pub all: rtap_ir::IndexVec<GlobalId, InferredGlobal>,
    declared: FxHashMap<super::Identity, GlobalId>,
    /// The arrays that carry values from a function's entry to its return.
    pub saved: FxHashMap<super::entry::SavedKey, GlobalId>,
}

/// What its uses so far say of a global.
pub struct InferredGlobal {
    pub name: Name,
    pub size: Option<u32>,
    pub wraps: bool,
    pub initial: Option<Constant>,
    pub in_script: bool,
    /// The use that fixed the number of keys.
    shaped: Option<Span>,
    pub keys: Vec<Ty>,
    pub value: Ty,
    /// The first use of each kind. A global can have only one of the two.
    as_value: Option<Span>,
    pub as_aggregate: Option<Span>,
    pub statistics: Statistics,
    pub read: bool,
    pub written: bool,
    /// It is set, deleted or subtracted from somewhere.
    pub may_fall: bool,
    /// The keys of its first use, after which a metric's labels are named.
    pub first_keys: Vec<ast::Expr>,
}

impl InferredGlobal {
    pub fn new(name: Name, keys: Vec<Ty>, value: Ty) -> InferredGlobal {
        InferredGlobal {
            name,
            size: None,
            wraps: false,
            initial: None,
            in_script: false,
            shaped: None,
            keys,
            value,
            as_value: None,
            as_aggregate: None,
            statistics: Statistics::default(),
            read: false,
            written: false,
            may_fall: false,
            first_keys: Vec::new(),
        }
    }

    /// The error of adding an element when it is full, if it can be.
    pub fn overflow_message(&self) -> Option<String> {
        let name = &self.name.text;
        (!self.keys.is_empty() && !self.wraps).then(|| match self.size {
            Some(size) => format!("the array `{name}` is full at {size} elements; declare it larger, as in `global {name}[{}]`", u64::from(size) * 4),
            None => format!("the array `{name}` is full; enlarge it with `global {name}[SIZE]` or -D MAXMAPENTRIES=SIZE"),
        })
    }

    pub fn finish(self, types: &mut Types, default_capacity: u32) -> Global {
        let per_run = !self.in_script && self.name.text.starts_with(PER_RUN_PREFIX);
        Global {
            name: self.name.text.to_string(),
            span: self.name.span,
            holds: if self.as_aggregate.is_some() {
                Holds::Aggregate(self.statistics)
            } else {
                Holds::Value(types.final_type(self.value))
            },
            initial: self.initial,
            capacity: if self.keys.is_empty() { 1 } else { self.size.unwrap_or(default_capacity) },
            sized: self.size.is_some() && !self.keys.is_empty(),
            wraps: self.wraps && !self.keys.is_empty(),
            keys: self.keys.iter().map(|&key| types.final_type(key)).collect(),
            ambiguous_keys: false,
            relaxed: !self.in_script && self.name.text.starts_with(RELAXED_PREFIX),
            home: if per_run { Home::Run } else { Home::User },
        }
    }
}

fn shape(keys: usize) -> String {
    match keys {
        0 => "no keys".into(),
        1 => "1 key".into(),
        _ => format!("{keys} keys"),
    }
}

impl Lowerer<'_, '_> {
    pub(super) fn global(&mut self, id: GlobalId) -> &mut InferredGlobal {
        &mut self.globals.all[id]
    }

    pub(super) fn declare_script_globals(&mut self) {
        self.library.script_globals().to_vec().iter().for_each(|global| _ = self.declare(global));
    }

    /// The global that a name means here, unless a parameter or local hides it.
    pub(super) fn find_global(&mut self, name: &str) -> Option<GlobalId> {
        if self.body.returns.is_some() && self.body.names.contains_key(name) {
            return None;
        }
        let global = self.library.global(name, self.body.file)?;
        Some(self.declare(&global))
    }

    pub(super) fn declare(
        &mut self,
        Declared { item: global, file }: &Declared<ast::Global>,
    ) -> GlobalId {
        *self.globals.declared.entry(Rc::as_ptr(global).cast()).or_insert_with(|| {
            let initial = global.initial.as_ref();
            let name = initial.map(|initial| {
                if let Constant::Long(_) = initial.value {
                    TypeName::Long
                } else {
                    TypeName::String
                }
            });
            let span = initial.map(|initial| initial.span);
            self.globals.all.push(InferredGlobal {
                size: global.size,
                wraps: global.wraps,
                initial: initial.map(|initial| cut(initial.value.clone(), &self.module.limits)),
                in_script: *file == self.library.script_file(),
                shaped: span,
                as_value: span,
                ..InferredGlobal::new(
                    global.name.clone(),
                    Vec::new(),
                    self.types.declared(name, span.unwrap_or_default()),
                )
            })
        })
    }

    /// The array that `name` means, used with so many keys. `None` if that has been refused.
    pub(super) fn array(&mut self, name: &Name, keys: usize) -> Option<GlobalId> {
        let Some(id) = self.find_global(&name.text) else {
            let error = Diagnostic::error(format!("the array `{}` is not declared", name.text))
                .at(name.span);
            let error = error.similar(
                &name.text,
                self.library.names(Kind::Global).filter(|name| !name.starts_with('_')),
            );
            self.error(error.note(format!(
                "arrays are always global: add `global {}` at the top of the script",
                name.text
            )));
            return None;
        };
        self.use_with_keys(id, name, keys).then_some(id)
    }

    /// Says whether the global can have so many keys.
    pub(super) fn use_with_keys(&mut self, id: GlobalId, name: &Name, keys: usize) -> bool {
        let global = &mut self.globals.all[id];
        let error = match global.shaped {
            None if keys > MAX_KEYS => {
                Diagnostic::error(format!("an array has at most {MAX_KEYS} keys")).at(name.span)
            }
            None => {
                (global.shaped, global.keys) =
                    (Some(name.span), (0..keys).map(|_| self.types.unknown()).collect());
                return true;
            }
            Some(_) if global.keys.len() == keys => return true,
            Some(first) => Diagnostic::error(format!(
                "`{}` has {}, but is used with {}",
                name.text,
                shape(global.keys.len()),
                shape(keys)
            ))
            .label(name.span, format!("{} here", shape(keys)))
            .secondary(first, format!("{} here", shape(global.keys.len())))
            .note("every use of a global has the same number of keys"),
        };
        self.error(error);
        false
    }

    /// The type of the global's values.
    pub(super) fn use_as_value(&mut self, id: GlobalId, span: Span) -> Ty {
        let global = self.global(id);
        let (value, sampled) = (global.value, global.as_aggregate);
        global.as_value.get_or_insert(span);
        sampled.into_iter().for_each(|sampled| self.refuse_mixed_use(id, span, sampled));
        if sampled.is_some() { self.types.unknown() } else { value }
    }

    pub(super) fn use_as_aggregate(&mut self, id: GlobalId, span: Span) {
        let global = self.global(id);
        global.as_aggregate.get_or_insert(span);
        global.as_value.into_iter().for_each(|plain| self.refuse_mixed_use(id, plain, span));
    }

    fn refuse_mixed_use(&mut self, id: GlobalId, plain: Span, aggregate: Span) {
        let name = &self.globals.all[id].name.text;
        let error = Diagnostic::error(format!("`{name}` is an aggregate, so it has no single value"))
            .label(plain, "used as a plain value here")
            .secondary(aggregate, "an aggregate, because of this")
            .note(format!("read it through @count, @sum, @min, @max or @avg, add to it with `<<<`, and empty it with `delete {name}`"));
        self.error(error);
    }
}

pub(super) fn cut(value: Constant, limits: &Limits) -> Constant {
    match value {
        Constant::String(text) => Constant::String(limits.cut(&text).into()),
        number => number,
    }
}

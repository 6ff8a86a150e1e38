//! Lowers the use of locals, globals and their elements.

use std::sync::Arc;

use rtap_ir::{BinaryOp, Exchange, GlobalId, Intrinsic, KeyMask, LocalId, Op, Span, Type, Value};
use rtap_syntax::ast::{Access, Expr, ExprKind, Keys, Name, Pretty, Root, Target, TypeName};
use rtap_syntax::{Child, Diagnostic};

use super::Lowerer;
use super::body::Typed;
use crate::library::Reach;

/// Something that can be assigned, with its keys evaluated.
pub struct Assignable {
    pub name: Name,
    pub variable: Variable,
    pub span: Span,
}

pub enum Variable {
    Local(LocalId),
    Global(GlobalId, Vec<Value>),
    /// `$value` in a `procfs` read probe.
    Exchanged,
}

impl Lowerer<'_, '_> {
    /// `None` if it has been refused.
    pub(super) fn place(&mut self, expr: &Expr, writing: bool) -> Option<Assignable> {
        match &expr.kind {
            ExprKind::Variable(text) => {
                self.named_place(&Name { text: text.clone(), span: expr.span })
            }
            ExprKind::Index { array, keys } => {
                let id = self.array(array, keys.len())?;
                if self.module.audience.scrapes && self.global(id).first_keys.is_empty() {
                    self.global(id).first_keys = keys.clone();
                }
                let keys = keys
                    .iter()
                    .enumerate()
                    .map(|(column, key)| self.key(id, array, column, key))
                    .collect();
                Some(Assignable {
                    name: array.clone(),
                    variable: Variable::Global(id, keys),
                    span: expr.span,
                })
            }
            ExprKind::Target(target)
                if matches!(self.exchange(target), Some(Exchange::Read(_))) =>
            {
                let name = Name { text: "$value".into(), span: expr.span };
                Some(Assignable { name, variable: Variable::Exchanged, span: expr.span })
            }
            ExprKind::Target(target) if self.exchange(target).is_some() => {
                self.error(
                    Diagnostic::error("only a `procfs` read probe can set `$value`").at(expr.span),
                );
                None
            }
            _ => {
                let error = if writing {
                    Diagnostic::error(
                        "rtap only observes: it cannot write to a variable of the traced program",
                    )
                    .note("copy the value to a variable of the script, and change that")
                } else {
                    Diagnostic::error("this must be a global or an element of one")
                };
                self.error(error.at(expr.span));
                None
            }
        }
    }

    fn named_place(&mut self, name: &Name) -> Option<Assignable> {
        let variable = if let Some(id) = self.find_global(&name.text) {
            self.use_with_keys(id, name, 0).then_some(Variable::Global(id, Vec::new()))?
        } else if self.body.saving.in_entry && self.body.returns.is_none() {
            let error = Diagnostic::error(format!(
                "`{}` belongs to the return probe, and this is evaluated on entry",
                name.text
            ));
            self.error(error.at(name.span).note("`@entry`, and a parameter in a `.return` probe, can use `$` variables, globals and functions"));
            return None;
        } else if let Some(&local) = self.body.names.get(&name.text) {
            Variable::Local(local)
        } else {
            let ty = self.types.unknown();
            let local = self.new_local(ty);
            self.body.names.insert(name.text.clone(), local);
            Variable::Local(local)
        };
        Some(Assignable { name: name.clone(), variable, span: name.span })
    }

    pub(super) fn read(&mut self, expr: &Expr) -> Typed {
        if let ExprKind::Index { array, keys } = &expr.kind
            && let ([index], Some(local)) = (keys.as_slice(), self.body.names.get(&array.text))
            && self.body.locals[*local].pointer.is_some()
        {
            let root = Root::Value(Expr {
                kind: ExprKind::Variable(array.text.clone()),
                span: array.span,
            });
            return self.target(
                &Target {
                    root,
                    path: vec![Access::Index(index.clone())],
                    address_of: false,
                    pretty: Pretty::None,
                },
                expr.span,
            );
        }
        match self.place(expr, false) {
            Some(place) => self.load(&place, true),
            None => self.placeholder(expr.span),
        }
    }

    /// `counts` is false for the read that only serves to update the variable.
    pub(super) fn load(&mut self, place: &Assignable, counts: bool) -> Typed {
        self.at(place.span);
        match &place.variable {
            Variable::Local(local) => {
                if counts && self.library.is_in_script(place.span) {
                    self.local(*local).first_read.get_or_insert(place.span);
                }
                self.get(*local, place.span)
            }
            Variable::Global(id, keys) => {
                self.global(*id).read |= counts;
                self.load_element(*id, keys, place.span)
            }
            Variable::Exchanged => self.exchanged(place.span),
        }
    }

    pub(super) fn load_element(&mut self, id: GlobalId, keys: &[Value], span: Span) -> Typed {
        let ty = self.use_as_value(id, span);
        self.produce(Op::Load(id), keys, ty, span)
    }

    pub(super) fn assign_name(&mut self, name: &Name, value: &Typed) {
        if let Some(place) = self.named_place(name) {
            self.store(&place, &Typed { span: name.span, ..value.clone() });
        }
    }

    pub(super) fn store(&mut self, place: &Assignable, value: &Typed) {
        let subject = || format!("a value for `{}`", place.name.text);
        self.at(place.span);
        match &place.variable {
            Variable::Local(local) => {
                let ty = self.local(*local).ty;
                self.expect(ty, value, subject);
                self.set(*local, value);
            }
            Variable::Global(id, keys) => {
                let ty = self.use_as_value(*id, place.span);
                self.expect(ty, value, subject);
                self.note_fall(place);
                self.change(Op::Store(*id), *id, keys, value.value, place.span);
            }
            Variable::Exchanged => {
                self.expect_named(TypeName::String, value, &subject(), "");
                self.intrinsic(Intrinsic::Exchange, &[value.value]);
            }
        }
    }

    /// `+=` or `-=`, which is atomic on a global. Gives the values before and after.
    pub(super) fn add(
        &mut self,
        place: &Assignable,
        op: BinaryOp,
        amount: &Typed,
        used: bool,
        span: Span,
    ) -> (Typed, Typed) {
        let Variable::Global(id, keys) = &place.variable else {
            let before = self.load(place, false);
            let after = self.binary(op, &before, amount, span);
            self.store(place, &Typed { ty: before.ty, ..after.clone() });
            return (before, after);
        };
        let ty = self.use_as_value(*id, place.span);
        self.global(*id).read |= used;
        let zero = self.at(span).build().long(0);
        let mut before = Typed { value: zero, ty, span: place.span, pointer: None };
        self.expect_operands(op, &[&before, amount]);
        let change = self.build().binary(op, zero, amount.value);
        before.value = self.change(Op::Add(*id), *id, keys, change, place.span)[1];
        let after = self.build().binary(BinaryOp::Add, before.value, change);
        (before, self.typed(after, TypeName::Long, span))
    }

    pub(super) fn note_fall(&mut self, place: &Assignable) {
        if let Variable::Global(id, _) = place.variable {
            self.global(id).may_fall = true;
        }
    }

    /// Emits a `Store`, `Add` or `Sample`, and the error of a full array.
    pub(super) fn change(
        &mut self,
        op: Op,
        id: GlobalId,
        keys: &[Value],
        value: Value,
        span: Span,
    ) -> rtap_ir::Values {
        self.note_change(id, span);
        self.global(id).written = true;
        let results = if matches!(op, Op::Add(_)) { &[Type::Long; 2][..] } else { &[Type::Long] };
        let results = self.build().emit(op, &[keys, &[value]].concat(), results);
        if let Some(message) = self.global(id).overflow_message() {
            self.ensure(results[0], &message);
        }
        results
    }

    /// Refuses a change to an array that a loop is walking.
    pub(super) fn note_change(&mut self, id: GlobalId, span: Span) {
        if let Some(&walk) = self.body.walking.iter().find(|(walked, _)| *walked == id) {
            self.refuse_change(span, walk);
        }
    }

    /// The same for the functions that such a loop calls. With recursion, they are known only at the end.
    pub(super) fn check_calls_in_walks(&mut self) {
        for (callee, span, walk) in std::mem::take(&mut self.functions.in_walks) {
            let changes = |inst: &rtap_ir::Inst| matches!(inst.op, Op::Store(id) | Op::Add(id) | Op::Sample(id) | Op::Delete(id, _) if id == walk.0);
            if self.module.insts_from(&self.module[callee]).any(changes) {
                self.refuse_change(span, walk);
            }
        }
    }

    fn refuse_change(&mut self, span: Span, (id, walk): (GlobalId, Span)) {
        let name = self.global(id).name.text.clone();
        let error =
            Diagnostic::error(format!("`{name}` cannot be changed inside a `foreach` over it"));
        let error = error.label(span, "changed here").secondary(walk, "the loop walks it");
        self.error(error.note(format!("clear it after the loop with `delete {name}`, or collect the keys in another array and loop over that")));
    }

    fn key(&mut self, id: GlobalId, array: &Name, column: usize, key: &Expr) -> Value {
        let (key, ty) = (self.expression(key), self.global(id).keys[column]);
        self.expect(ty, &key, || format!("key {} of `{}`", column + 1, array.text));
        key.value
    }

    /// The keys that are not wildcards, and which those are.
    pub(super) fn masked_keys(
        &mut self,
        id: GlobalId,
        array: &Name,
        keys: &Keys,
    ) -> (KeyMask, Vec<Value>) {
        if !self.use_with_keys(id, array, keys.len()) {
            return (KeyMask::NONE, Vec::new());
        }
        let given =
            || keys.iter().enumerate().filter_map(|(column, key)| Some((column, key.as_ref()?)));
        (
            KeyMask(given().map(|(column, _)| 1 << column).sum()),
            given().map(|(column, key)| self.key(id, array, column, key)).collect(),
        )
    }

    pub(super) fn contains(&mut self, array: &Name, keys: &Keys, span: Span) -> Typed {
        let Some(id) = self.array(array, keys.len()) else { return self.placeholder(span) };
        let (mask, keys) = self.masked_keys(id, array, keys);
        self.global(id).read = true;
        let found = self.at(span).build().value(Op::Contains(id, mask), &keys, Type::Long);
        self.typed(found, TypeName::Long, span)
    }

    pub(super) fn delete(&mut self, name: &Name, keys: Option<&Keys>) {
        let (id, (mask, keys)) = match (keys, self.find_global(&name.text)) {
            (Some(keys), _) => {
                let Some(id) = self.array(name, keys.len()) else { return };
                (id, self.masked_keys(id, name, keys))
            }
            (None, Some(id)) => (id, (KeyMask::NONE, Vec::new())),
            (None, None) => {
                let nothing = self.placeholder(name.span);
                return self.assign_name(name, &nothing);
            }
        };
        self.global(id).may_fall = true;
        self.at(name.span).note_change(id, name.span);
        self.build().emit(Op::Delete(id, mask), &keys, &[]);
    }

    /// Whether both name one global or element, by keys that give the same value twice.
    pub(super) fn is_same_global(&mut self, a: &Expr, b: &Expr) -> bool {
        let name: &Arc<str> = match &a.kind {
            ExprKind::Variable(name) | ExprKind::Index { array: Name { text: name, .. }, .. } => {
                name
            }
            _ => return false,
        };
        self.find_global(name).is_some()
            && a.to_string() == b.to_string()
            && !self.reach(a).has_effects
    }

    pub(super) fn reach(&mut self, expr: &Expr) -> Reach {
        self.library.reach(Child::Expr(expr), self.body.file)
    }
}

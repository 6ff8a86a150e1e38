//! The state of one handler or function while it is lowered, and what every construct needs of it:
//! emitting, checking a type, and raising an error.

use std::sync::Arc;

use rtap_ir::builder::{Builder, STRING};
use rtap_ir::{
    BlockId, FileId, Function, GlobalId, IndexVec, Intrinsic, LocalId, Op, Span, Terminator, Type,
    Value,
};
use rtap_probes::{Site, TypeRef};
use rtap_syntax::ast::TypeName;
use rustc_hash::FxHashMap;

use super::Lowerer;
use super::call::Callee;
use super::entry::Saving;
use super::pointers::Pointers;
use crate::types::Ty;

/// The value of an expression.
#[derive(Clone)]
pub struct Typed {
    pub value: Value,
    pub ty: Ty,
    pub span: Span,
    /// Its type in the traced program, if it is a pointer there.
    pub pointer: Option<TypeRef>,
}

/// The values of a function whose types were not known when they were made.
pub type Untyped = Vec<(Value, Ty)>;

pub struct Local {
    pub ty: Ty,
    pub pointer: Option<TypeRef>,
    pub assigned: bool,
    pub first_read: Option<Span>,
}

#[derive(Clone, Copy)]
pub struct Loop {
    pub exit: BlockId,
    pub again: BlockId,
}

/// Where an error goes inside `try`.
#[derive(Clone, Copy)]
pub struct Catch {
    pub block: BlockId,
    pub message: LocalId,
}

/// What only a function has.
pub struct Returns {
    pub result: Option<LocalId>,
    /// The overload that `next` tries.
    pub fallback: Option<Callee>,
}

pub struct Body {
    pub function: Function,
    pub untyped: Untyped,
    pub block: BlockId,
    /// The place of the instructions being emitted.
    pub span: Span,
    pub file: FileId,
    /// The place in the script that this code is there for, which stands in for places in tapsets.
    pub origin: Option<Span>,
    pub names: FxHashMap<Arc<str>, LocalId>,
    pub locals: IndexVec<LocalId, Local>,
    pub loops: Vec<Loop>,
    pub catch: Option<Catch>,
    pub returns: Option<Returns>,
    /// One of the sites that a handler is for.
    pub site: Option<Site>,
    /// Numbers the handlers. A function has its caller's number and site if it uses `$variables`, and else 0.
    pub handler: u32,
    pub saving: Saving,
    /// The arrays that enclosing `foreach` loops walk.
    pub walking: Vec<(GlobalId, Span)>,
    pub pointers: Pointers,
}

impl Body {
    pub fn new(name: &str, span: Span, file: FileId) -> Body {
        Body {
            function: Function::new(name, span),
            untyped: Vec::new(),
            block: BlockId(0),
            span,
            file,
            origin: None,
            names: FxHashMap::default(),
            locals: IndexVec::new(),
            loops: Vec::new(),
            catch: None,
            returns: None,
            site: None,
            handler: 0,
            saving: Saving::default(),
            walking: Vec::new(),
            pointers: Pointers::default(),
        }
    }
}

impl Lowerer<'_, '_> {
    /// Gives the next instructions this place, or the script's own if it is in a tapset.
    pub(super) fn at(&mut self, span: Span) -> &mut Self {
        let in_script = self.library.is_in_script(span);
        self.body.span = self.body.origin.filter(|_| !in_script).unwrap_or(span);
        self
    }

    pub(super) fn build(&mut self) -> Builder<'_> {
        Builder::at(&mut self.body.function, self.body.block, self.body.span)
    }

    pub(super) fn new_block(&mut self) -> BlockId {
        self.body.function.add_block()
    }

    /// Jumps to `to`, and carries on in `next`.
    pub(super) fn jump(&mut self, to: BlockId, next: BlockId) {
        self.build().jump(to);
        self.body.block = next;
    }

    /// Ends the block. What follows cannot be reached, but is still checked.
    pub(super) fn leave(&mut self, terminator: Terminator) {
        self.build().end(terminator);
        self.body.block = self.new_block();
    }

    pub(super) fn raise(&mut self, message: Value) {
        if let Some(catch) = self.body.catch {
            self.build().emit(Op::SetLocal(catch.message), &[message], &[]);
            self.leave(Terminator::Jump(rtap_ir::Edge::bare(catch.block)));
        } else {
            self.leave(Terminator::Raise { message, span: self.body.span });
        }
    }

    /// Carries on if `ok` is not 0; else does what `otherwise` emits, which leaves the block.
    pub(super) fn unless(&mut self, ok: Value, otherwise: impl FnOnce(&mut Self)) {
        let mut builder = self.build();
        let failed = builder.require(ok);
        let onward = builder.block;
        self.body.block = failed;
        otherwise(self);
        self.body.block = onward;
    }

    /// Raises `message` if `ok` is 0.
    pub(super) fn ensure(&mut self, ok: Value, message: &str) {
        self.unless(ok, |this| {
            let message = this.build().text(message);
            this.raise(message);
        });
    }

    /// Runs an intrinsic, and raises its error if it fails.
    pub(super) fn intrinsic(&mut self, intrinsic: Intrinsic, args: &[Value]) -> Option<Value> {
        let results = self.build().intrinsic(intrinsic, args);
        if let Some(failure) = intrinsic.signature().failure {
            self.unless(results[1], |this| {
                let format = rtap_ir::format::Format::parse(failure.as_bytes()).unwrap_or_default();
                let shown = &args[..format.conversions().count()];
                let message = this.build().value(Op::Format(Arc::new(format)), shown, STRING);
                this.raise(message);
            });
        }
        results.first().copied()
    }

    pub(super) fn typed(&mut self, value: Value, name: TypeName, span: Span) -> Typed {
        Typed { value, ty: self.types.known(name, span), span, pointer: None }
    }

    /// A new value of a type that may not be known yet.
    pub(super) fn fresh(&mut self, ty: Ty) -> Value {
        let value = self.body.function.add_value(Type::Long);
        self.body.untyped.push((value, ty));
        value
    }

    pub(super) fn produce(&mut self, op: Op, args: &[Value], ty: Ty, span: Span) -> Typed {
        let value = self.fresh(ty);
        self.build().define(op, args, &[value]);
        Typed { value, ty, span, pointer: None }
    }

    /// Stands for an expression that has been refused. It fits anywhere, so it causes no more errors.
    pub(super) fn placeholder(&mut self, span: Span) -> Typed {
        let ty = self.types.unknown();
        let local = self.new_local(ty);
        self.get(local, span)
    }

    pub(super) fn new_local(&mut self, ty: Ty) -> LocalId {
        self.body.locals.push(Local { ty, pointer: None, assigned: false, first_read: None })
    }

    pub(super) fn local(&mut self, local: LocalId) -> &mut Local {
        &mut self.body.locals[local]
    }

    pub(super) fn get(&mut self, local: LocalId, span: Span) -> Typed {
        let (ty, pointer) = (self.local(local).ty, self.local(local).pointer.clone());
        Typed { pointer, ..self.produce(Op::GetLocal(local), &[], ty, span) }
    }

    /// Sets a local, whose type has been checked.
    pub(super) fn set(&mut self, local: LocalId, to: &Typed) {
        self.build().emit(Op::SetLocal(local), &[to.value], &[]);
        let local = &mut self.body.locals[local];
        self.body.pointers.note_assigned(to, local.pointer.as_ref());
        local.assigned = true;
        local.pointer = to.pointer.clone().or(local.pointer.take());
    }

    /// Checks that `found` has the type that `subject` wants. Says whether it does.
    pub(super) fn expect(
        &mut self,
        wanted: Ty,
        found: &Typed,
        subject: impl FnOnce() -> String,
    ) -> bool {
        self.types
            .unify(wanted, found.ty, found.span, subject)
            .map_err(|error| self.error(error))
            .is_ok()
    }

    /// The same for a known type, with a `hint` on how to mend it.
    pub(super) fn expect_named(
        &mut self,
        name: TypeName,
        found: &Typed,
        subject: &str,
        hint: &str,
    ) -> bool {
        let wanted = self.types.known(name, found.span);
        let outcome = self.types.unify(wanted, found.ty, found.span, || subject.into());
        outcome
            .map_err(|error| self.error(if hint.is_empty() { error } else { error.note(hint) }))
            .is_ok()
    }
}

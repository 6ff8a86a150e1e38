//! Lowers `@entry(value)`, and parameters in a return probe: a second handler, on the function's
//! entry, keeps the value in a hidden array until the same call returns.

use rtap_ir::abi::ProbeKind;
use rtap_ir::{BinaryOp, GlobalId, Intrinsic, KeyMask, Op, Span, Type, Value};
use rtap_syntax::Diagnostic;
use rtap_syntax::ast::{Name, TypeName};

use super::Lowerer;
use super::body::{Body, Typed};
use super::globals::{InferredGlobal, PER_RUN_PREFIX, RELAXED_PREFIX};
use super::variable::{Assignable, Variable};

/// Names a hidden array. All the handlers of a probe point share them, or a wildcard would need
/// thousands.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct SavedKey {
    serial: u32,
    span: Span,
    /// A macro can put one span in several places.
    occurrence: usize,
    keys: usize,
}

/// What a return probe saves on entry.
#[derive(Default)]
pub struct Saving {
    /// The number of the probe point.
    pub serial: u32,
    pub handler: Option<Box<Body>>,
    /// Whether this body is itself the entry handler.
    pub in_entry: bool,
    /// Each hidden array, and where the return puts its value.
    values: Vec<(GlobalId, Assignable)>,
}

impl Lowerer<'_, '_> {
    /// The value that `lower` computes on entry.
    pub(super) fn on_entry(&mut self, span: Span, lower: impl FnOnce(&mut Self) -> Typed) -> Typed {
        let Some(site) = self.body.site.as_ref().and_then(rtap_probes::Site::entry) else {
            if self.body.saving.in_entry {
                return lower(self);
            } else if self
                .body
                .site
                .as_ref()
                .is_none_or(|site| site.runs != rtap_probes::Runs::Never)
            {
                self.error(
                    Diagnostic::error(
                        "`@entry` works only in a `.return` probe on a function or system call",
                    )
                    .at(span),
                );
            }
            return self.placeholder(span);
        };
        let mut entry = match self.body.saving.handler.take() {
            Some(entry) => *entry,
            None => self.open_handler(
                &format!("{} (entry)", self.body.function.name),
                self.body.function.span,
                site,
            ),
        };
        (entry.file, entry.saving.in_entry) = (self.body.file, true);
        let occurrence =
            self.body.saving.values.iter().filter(|(_, other)| other.span == span).count();
        let serial = self.body.saving.serial;

        let returning = std::mem::replace(&mut self.body, entry);
        let is_syscall = self.body.site.as_ref().is_some_and(|it| it.kind() == ProbeKind::Syscall);
        if is_syscall && returning.saving.values.is_empty() {
            self.skip_last_calls();
        }
        let value = lower(self);
        let mut args = self.at(span).call_keys();
        let id = self.saved_array(SavedKey { serial, span, occurrence, keys: args.len() }, &value);
        args.push(value.value);
        self.build().emit(Op::Store(id), &args, &[Type::Long]);
        self.body.saving.handler = Some(Box::new(std::mem::replace(&mut self.body, returning)));

        let name =
            Name { text: format!("{PER_RUN_PREFIX}entry{}", self.globals.all.len()).into(), span };
        let variable = match self.body.returns {
            None => Variable::Local(self.new_local(value.ty)),
            // The handler takes the value out, and a function cannot see its locals.
            Some(_) => {
                let global = InferredGlobal::new(name.clone(), Vec::new(), value.ty);
                Variable::Global(self.globals.all.push(global), Vec::new())
            }
        };
        let holder = Assignable { name, variable, span };
        let saved = self.load(&holder, false);
        self.body.saving.values.push((id, holder));
        Typed { pointer: value.pointer, ..saved }
    }

    /// A value that is never taken out would be found by the next task at the same address.
    fn skip_last_calls(&mut self) {
        let (numbers, mut builder) = (self.module.architecture.last_syscalls, self.build());
        let number = builder.fixed(Intrinsic::Argument, 1)[0];
        for last in numbers {
            let returns = builder.immediate(BinaryOp::Ne, number, last.into());
            builder.require(returns);
        }
        self.body.block = builder.block;
    }

    fn saved_array(&mut self, key: SavedKey, value: &Typed) -> GlobalId {
        let id = *self.globals.saved.entry(key).or_insert_with(|| {
            let name = Name {
                text: format!("{}entry{}", RELAXED_PREFIX, self.globals.all.len()).into(),
                span: key.span,
            };
            let keys = vec![self.types.known(TypeName::Long, key.span); key.keys];
            let mut array = InferredGlobal::new(name, keys, value.ty);
            // Calls that never return must not fill it.
            array.wraps = true;
            self.globals.all.push(array)
        });
        let ty = self.use_as_value(id, key.span);
        self.expect(ty, value, || "the value that is saved on entry".into());
        id
    }

    /// What tells this call from all others under way. A thread is in one system call at a time,
    /// but in many functions, and a tail call even keeps the stack pointer.
    fn call_keys(&mut self) -> Vec<Value> {
        let kind = self.body.site.as_ref().map_or(ProbeKind::Userspace, rtap_probes::Site::kind);
        let architecture = self.module.architecture;
        let is_inlined = self.body.site.as_ref().is_some_and(rtap_probes::Site::is_inlined_call);
        if is_inlined || matches!(kind, ProbeKind::Uprobe | ProbeKind::Uretprobe) {
            let span = self.body.function.span;
            let keys = ["__call_owner", "__goroutine", "__stack_position"];
            return keys.map(|function| self.call_stdlib(function, &[], span).value).into();
        }
        let mut builder = self.build();
        if matches!(kind, ProbeKind::Syscall | ProbeKind::SyscallReturn) {
            // Its id can change in `execve`.
            return vec![builder.ask(Intrinsic::CurrentTask, &[])];
        }
        let thread = builder.ask(Intrinsic::Tid, &[]);
        let (site, high) =
            (builder.ask(Intrinsic::SiteId, &[]), builder.immediate(BinaryOp::Shl, thread, 32));
        let place = builder.binary(BinaryOp::Or, high, site);
        // A trampoline has no registers. There, a recursive call costs the outer one its value.
        if matches!(kind, ProbeKind::Fentry | ProbeKind::Fexit) {
            return vec![place];
        }
        let stack = builder.fixed(Intrinsic::Register, architecture.stack_pointer.offset())[0];
        let popped =
            if kind == ProbeKind::Kretprobe { architecture.return_address_size } else { 0 };
        vec![place, builder.immediate(BinaryOp::Sub, stack, popped)]
    }

    /// Takes the saved values out of their arrays. A return whose entry was not seen is skipped.
    pub(super) fn restore_saved_values(&mut self) {
        let values = std::mem::take(&mut self.body.saving.values);
        if values.is_empty() {
            return;
        }
        let keys = self.call_keys();
        let mask = KeyMask::all(keys.len());
        for (id, holder) in values {
            let present = self.build().value(Op::Contains(id, mask), &keys, Type::Long);
            self.build().intrinsic(Intrinsic::Expect, &[present]);
            let value = self.load_element(id, &keys, holder.span);
            self.store(&holder, &value);
            self.build().emit(Op::Delete(id, mask), &keys, &[]);
        }
    }
}

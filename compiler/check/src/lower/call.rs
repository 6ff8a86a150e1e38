//! Lowers calls, and each function when it is first called.

use std::rc::Rc;

use rtap_ir::builder::{STRING, intern};
use rtap_ir::{
    BlockId, Function, FunctionId, GlobalId, Intrinsic, Op, Sort, Span, Table, Terminator, Value,
};
use rtap_probes::TypeRef;
use rtap_stdlib::Kind;
use rtap_syntax::Diagnostic;
use rtap_syntax::ast::{self, Expr, ExprKind, Name, StmtKind, TypeName};
use rustc_hash::FxHashMap;

use super::Lowerer;
use super::body::{Body, Returns, Typed};
use super::print::Printer;
use crate::library::{ANY_TAPSET, Declared, PRINT_NAMES};
use crate::resolve::{Segment, prune};
use crate::types::Ty;

/// How deep calls, and the statements and expressions around them, may be nested in all.
const MAX_DEPTH: usize = 10_000;

/// The functions that have been called so far.
#[derive(Default)]
pub struct Functions {
    /// With the number of the handler that each is for.
    callees: FxHashMap<(super::Identity, u32), Callee>,
    /// The calls inside a `foreach`, each with the array and the place where the loop names it.
    pub in_walks: Vec<(FunctionId, Span, (GlobalId, Span))>,
    /// Each one's result, and its values whose types are yet to be filled in.
    pub untyped: Vec<(FunctionId, Option<Ty>, super::body::Untyped)>,
}

/// What a caller needs to know of a function.
#[derive(Clone)]
pub struct Callee {
    pub id: FunctionId,
    params: Vec<Ty>,
    result: Option<Ty>,
    pointer: Option<TypeRef>,
}

fn returns_a_value(function: &ast::Function) -> bool {
    function.returns.is_some()
        || function.body.holds(|kind| matches!(kind, StmtKind::Return(Some(_))))
}

pub fn count_of_arguments(count: usize) -> String {
    format!("{count} argument{}", if count == 1 { "" } else { "s" })
}

impl Lowerer<'_, '_> {
    /// `None` if the callee gives no value.
    pub(super) fn call(&mut self, name: &Name, args: &[Expr], span: Span) -> Option<Typed> {
        if let Some(printer) = Printer::named(&name.text) {
            return self.print(printer, name, args, span);
        }
        if let ("__row", [index, rows @ ..]) = (&*name.text, args)
            && let Some(row) = self.row(index, rows, span)
        {
            return Some(row);
        }
        let overloads = self.library.functions(&name.text, Some(args.len()), self.body.file);
        // `MAXSTRINGLEN` does not apply to the names of metrics.
        let takes_names = matches!(
            Intrinsic::named(&name.text),
            Some(Intrinsic::StartGlobal | Intrinsic::EndGlobal)
        );
        let lower = |arg: &Expr| match &arg.kind {
            ExprKind::String(text) if takes_names => {
                let text = self.build().text(text);
                self.typed(text, TypeName::String, span)
            }
            _ => self.expression(arg),
        };
        let args: Vec<Typed> = args.iter().map(lower).collect();
        self.at(span);
        match (Intrinsic::named(&name.text), args.as_slice()) {
            _ if !overloads.is_empty() => self.call_overloads(&overloads, &args, span),
            (Some(intrinsic), _) if intrinsic.signature().params.len() == args.len() => {
                self.call_intrinsic(intrinsic, &args, span)
            }
            (_, [message]) if &*name.text == "error" => {
                self.expect_named(TypeName::String, message, "the message of `error`", "");
                self.raise(message.value);
                Some(self.placeholder(span))
            }
            _ => {
                self.refuse_call(name, args.len(), span);
                Some(self.placeholder(span))
            }
        }
    }

    /// `__row(index, "a", "b", ...)`: a look-up in a constant table. `None` unless all are literals.
    fn row(&mut self, index: &Expr, rows: &[Expr], span: Span) -> Option<Typed> {
        let rows = rows.iter().map(|row| match &row.kind {
            ExprKind::String(text) => Some(self.module.limits.cut(text).into()),
            _ => None,
        });
        let rows = Table::Strings(rows.collect::<Option<_>>()?);
        let table = intern(&mut self.module.tables, rows);
        let index = self.long(index, "the index");
        let value = self.at(span).build().value(Op::Table(table), &[index], STRING);
        Some(self.typed(value, TypeName::String, span))
    }

    /// Calls a function that the compiler relies on.
    pub(super) fn call_stdlib(&mut self, name: &str, args: &[Typed], span: Span) -> Typed {
        let overloads = self.library.functions(name, Some(args.len()), ANY_TAPSET);
        if overloads.is_empty() {
            self.error(
                Diagnostic::error(format!("the stdlib lacks `{name}`, which this needs")).at(span),
            );
        }
        self.at(span)
            .call_overloads(&overloads, args, span)
            .unwrap_or_else(|| self.placeholder(span))
    }

    fn refuse_call(&mut self, name: &Name, given: usize, span: Span) {
        let others = self.library.functions(&name.text, None, self.body.file);
        let error = if others.is_empty() && &*name.text != "error" {
            let public = self
                .library
                .names(Kind::Function)
                .filter(|known| !known.starts_with("__") || name.text.starts_with("__"));
            Diagnostic::error(format!("there is no function `{}`", name.text))
                .at(name.span)
                .similar(
                    &name.text,
                    public
                        .chain(PRINT_NAMES)
                        .chain(["error"])
                        .map(String::from)
                        .chain(PRINT_NAMES.map(|name| format!("s{name}"))),
                )
        } else {
            let mut counts: Vec<usize> =
                others.iter().map(|other| other.item.params.len()).collect();
            counts.sort_unstable();
            counts.dedup();
            let last = count_of_arguments(counts.pop().unwrap_or(1));
            let takes =
                counts.iter().map(|count| format!("{count} or ")).collect::<String>() + &last;
            let error =
                Diagnostic::error(format!("`{}` takes {takes}, but is given {given}", name.text))
                    .at(span);
            others
                .iter()
                .take(3)
                .fold(error, |error, other| error.secondary(other.item.name.span, "defined here"))
        };
        self.error(error);
    }

    fn call_intrinsic(
        &mut self,
        intrinsic: Intrinsic,
        args: &[Typed],
        span: Span,
    ) -> Option<Typed> {
        let signature = intrinsic.signature();
        let named = |sort| {
            if matches!(sort, Sort::Long | Sort::Fixed) { TypeName::Long } else { TypeName::String }
        };
        for (&sort, arg) in signature.params.iter().zip(args) {
            self.expect_named(named(sort), arg, "this argument", "");
        }
        let limits = self.module.limits;
        match intrinsic {
            Intrinsic::Cgroup => {
                return Some(self.number(self.module.confinement.cgroup_id as i64, span));
            }
            Intrinsic::RemoteId => {
                let remote = self.module.audience.remote.as_ref();
                return Some(self.number(remote.map_or(-1, |it| it.0.into()), span));
            }
            Intrinsic::RemoteName => {
                let (_, name) = self.module.audience.remote.clone().unwrap_or_default();
                return Some(self.literal(name.as_bytes(), span));
            }
            Intrinsic::MaxString => return Some(self.number(limits.max_string.into(), span)),
            Intrinsic::MaxBacktrace => return Some(self.number(limits.max_backtrace.into(), span)),
            _ => self.provide_speller(intrinsic, span),
        }
        let result =
            self.intrinsic(intrinsic, &args.iter().map(|arg| arg.value).collect::<Vec<_>>());
        let refused = intrinsic == Intrinsic::Refuse;
        result
            .map(|value| self.typed(value, named(signature.result), span))
            .or_else(|| refused.then(|| self.placeholder(span)))
    }

    fn call_overloads(
        &mut self,
        overloads: &[Declared<ast::Function>],
        args: &[Typed],
        span: Span,
    ) -> Option<Typed> {
        if self.depth > MAX_DEPTH {
            self.error(
                Diagnostic::error(format!(
                    "calls and blocks pass the limit on nesting here, which is {MAX_DEPTH} in all"
                ))
                .at(span),
            );
            return Some(self.placeholder(span));
        }
        let callee = self.callee(overloads, span)?;
        let function = &overloads[0].item;
        for ((param, &ty), arg) in function.params.iter().zip(&callee.params).zip(args) {
            self.expect(ty, arg, || {
                format!("the argument `{}` of `{}`", param.name.text, function.name.text)
            });
        }
        self.emit_call(&callee, &args.iter().map(|arg| arg.value).collect::<Vec<_>>(), span)
    }

    fn emit_call(&mut self, callee: &Callee, args: &[Value], span: Span) -> Option<Typed> {
        self.functions
            .in_walks
            .extend(self.body.walking.iter().map(|&walk| (callee.id, span, walk)));
        let result = callee.result.map(|ty| Typed {
            value: self.fresh(ty),
            ty,
            span,
            pointer: callee.pointer.clone(),
        });
        let results: Vec<Value> = result.iter().map(|result| result.value).collect();
        if self.at(span).body.catch.is_none() {
            self.build().define(Op::Call(callee.id), args, &results);
            return result;
        }
        let (ok, error, span) = (self.new_block(), self.new_block(), self.body.span);
        self.build().end(Terminator::Invoke {
            callee: callee.id,
            args: args.to_vec(),
            ok,
            error,
            span,
        });
        self.body.function[ok].params = results;
        self.body.block = error;
        let message = self.body.function.add_param(error, STRING);
        self.raise(message);
        self.body.block = ok;
        result
    }

    /// The first of the overloads, which passes a call on to the others with `next`.
    pub(super) fn callee(
        &mut self,
        overloads: &[Declared<ast::Function>],
        call: Span,
    ) -> Option<Callee> {
        let Declared { item: function, file } = overloads.first()?;
        let uses_site = overloads.iter().any(|overload| self.library.uses_site(overload));
        let identity = (Rc::as_ptr(function).cast(), if uses_site { self.body.handler } else { 0 });
        if let Some(known) = self.functions.callees.get(&identity) {
            return Some(known.clone());
        }
        let gives = overloads.iter().any(|overload| returns_a_value(&overload.item));
        let mut callee = Callee {
            id: self.module.functions.push(Function::new("", function.span)),
            params: function
                .params
                .iter()
                .map(|param| self.types.declared(param.ty, param.name.span))
                .collect(),
            result: gives.then(|| self.types.declared(function.returns, function.name.span)),
            pointer: None,
        };

        self.functions.callees.insert(identity, callee.clone());
        self.depth += 1;
        let fallback = self.callee(&overloads[1..], call);

        let mut body = Body::new(&function.name.text, function.name.span, *file);
        body.function.library = *file != self.library.script_file();
        body.origin = body
            .function
            .library
            .then(|| self.body.origin.filter(|_| !self.library.is_in_script(call)).unwrap_or(call));
        if uses_site {
            (body.site, body.handler) = (self.body.site.clone(), self.body.handler);
            body.saving = std::mem::take(&mut self.body.saving);
        }
        let caller = std::mem::replace(&mut self.body, body);
        self.function_body(function, &callee, fallback);
        let mut body = std::mem::replace(&mut self.body, caller);
        if uses_site {
            self.body.saving = std::mem::take(&mut body.saving);
        }
        self.depth -= 1;

        self.check_pointers(&body);
        callee.pointer = body.pointers.result(&body.function);
        self.module.functions[callee.id] = body.function;
        self.functions.untyped.push((callee.id, callee.result, body.untyped));
        self.functions.callees.insert(identity, callee.clone());
        Some(callee)
    }

    fn function_body(
        &mut self,
        function: &ast::Function,
        callee: &Callee,
        fallback: Option<Callee>,
    ) {
        for (param, &ty) in function.params.iter().zip(&callee.params) {
            let (value, local) = (self.fresh(ty), self.new_local(ty));
            self.body.function[BlockId(0)].params.push(value);
            self.set(local, &Typed { value, ty, span: param.name.span, pointer: None });
            if self.body.names.insert(param.name.text.clone(), local).is_some() {
                self.error(
                    Diagnostic::error(format!("two parameters are named `{}`", param.name.text))
                        .at(param.name.span),
                );
            }
        }
        if let Some(other) = &fallback {
            let pairs = callee
                .params
                .iter()
                .zip(&other.params)
                .chain(callee.result.iter().zip(&other.result));
            let conflict = pairs
                .map(|(&own, &its)| {
                    self.types.unify(its, own, function.name.span, || "each overload's type".into())
                })
                .find_map(Result::err);
            conflict.into_iter().for_each(|error| self.error(error));
        }
        self.body.returns =
            Some(Returns { result: callee.result.map(|ty| self.new_local(ty)), fallback });
        if self.drops_dead_code && !self.library.is_stdlib(self.body.file) {
            let mut body = [Segment {
                statement: function.body.clone(),
                file: self.body.file,
                from_alias: false,
            }];
            prune(&mut body, self.library, true);
            self.statement(&body[0].statement);
        } else {
            self.statement(&function.body);
        }
        self.return_from_function(None);
        self.note_unassigned_locals(&[]);
    }

    pub(super) fn return_from_function(&mut self, value: Option<&Expr>) {
        let value = value.map(|value| self.expression(value));
        self.give(value);
    }

    /// Returns the value, or else 0 or `""` if the function has a result.
    fn give(&mut self, value: Option<Typed>) {
        let Some(result) = self.body.returns.as_ref().and_then(|returns| returns.result) else {
            return self.leave(Terminator::Return(None));
        };
        let value = value.unwrap_or_else(|| self.get(result, self.body.span));
        let (ty, name) = (self.local(result).ty, self.body.function.name.clone());
        self.expect(ty, &value, || format!("the result of `{name}`"));
        self.body.pointers.note_returned(&value);
        self.leave(Terminator::Return(Some(value.value)));
    }

    pub(super) fn next_overload(&mut self, span: Span) {
        // It leaves the function, so no `try` in here applies.
        let catch = self.body.catch.take();
        if let Some(fallback) =
            self.body.returns.as_ref().and_then(|returns| returns.fallback.clone())
        {
            let args = self.body.function.params().to_vec();
            let result = self.emit_call(&fallback, &args, span);
            self.give(result);
        } else {
            let message = format!(
                "`next` in `{}` has no overload left to try; `return` leaves a function",
                self.body.function.name
            );
            let message = self.build().text(message);
            self.raise(message);
        }
        self.body.catch = catch;
    }
}

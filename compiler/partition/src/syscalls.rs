//! Turns the probes on system calls into one tracepoint for entry and one for exit, which dispatch
//! on the call's number.

use std::sync::Arc;

use rtap_ir::abi::DISPATCH_SLOTS;
use rtap_ir::builder::{Builder, intern, rewrite};
use rtap_ir::{
    Architecture, Attach, BinaryOp, BlockId, Calls, Event, Function, Intrinsic, Op, ProgramKind,
    Span, Table, Text, Type, Unit, Value, group_by, parallel,
};
use rtap_optimise::{Call, Side, simplify, size, splice};

use crate::fuse::{Fuser, Part};

/// Up to this many cases, of up to this size in all, are branches of one program. More get a
/// program each, reached by a tail call.
const MOST_BRANCHES: usize = 16;
const MOST_BRANCH_SIZE: usize = 2000;

/// What runs for some numbers, or for all the others if there are none.
struct Case {
    numbers: Vec<u32>,
    function: Function,
}

impl<'a> Fuser<'a> {
    pub(crate) fn syscall_units(&mut self, events: &[(&Event, Vec<Part<'a>>)]) -> Vec<Unit> {
        let sided = events.iter().filter_map(|(event, parts)| match **event {
            Event::Syscall { calls, returns, btf_id } => {
                Some(((returns, btf_id), (calls, parts.as_slice())))
            }
            _ => None,
        });
        let mut units = Vec::new();
        for ((returns, btf_id), calls) in group_by(sided) {
            let cases = self.cases(&calls, returns);
            let subject = self.subject(
                &calls.iter().flat_map(|(_, parts)| parts.iter().cloned()).collect::<Vec<_>>(),
            );
            let kind = ProgramKind::Syscall { btf_id, returns };
            let mut function =
                Function::new(cases[0].function.name.clone(), cases[0].function.span);
            let builder = Builder::at(&mut function, BlockId(0), cases[0].function.span);
            let total: usize = cases.iter().map(|case| size(&case.function)).sum();
            if cases.len() == 1 || (cases.len() <= MOST_BRANCHES && total <= MOST_BRANCH_SIZE) {
                self.branch(builder, &cases, returns);
            } else {
                tail_call(builder, returns, self.module.architecture);
                let taken: Vec<u32> =
                    cases.iter().flat_map(|case| case.numbers.iter().copied()).collect();
                for Case { mut numbers, function } in cases {
                    if numbers.is_empty() {
                        numbers.extend((0..DISPATCH_SLOTS).filter(|slot| !taken.contains(slot)));
                    }
                    units.push(Unit {
                        function,
                        subject,
                        kind,
                        attach: Attach::Slots { table: returns.into(), slots: numbers },
                    });
                }
            }
            simplify(&mut function, self.module, Side::Kernel);
            let event = Event::Syscall { calls: Calls::All, returns, btf_id };
            units.push(Unit { function, subject, kind, attach: Attach::Events(vec![event]) });
        }
        units
    }

    /// The handlers of each number, with those on every call. Numbers whose handlers differ only in
    /// their strings, as with `syscall.* { count[name]++ }`, share a case.
    fn cases(&mut self, calls: &[(Calls, &[Part<'a>])], returns: bool) -> Vec<Case> {
        let handlers = |wanted| {
            let matching =
                calls.iter().filter(|&&(calls, _)| calls == wanted || calls == Calls::All);
            let mut parts: Vec<_> = matching.flat_map(|(_, parts)| parts.iter().cloned()).collect();
            parts.sort_by_key(|&(handler, _)| handler);
            parts
        };
        let mut joined = Vec::new();
        for &(which, _) in calls {
            let Calls::One(number) = which else { continue };
            joined.push((number, self.join(&[&handlers(which)])));
        }
        let shaped = parallel::map(joined, |(number, mut function)| {
            simplify(&mut function, self.module, Side::Kernel);
            (Arc::new(shape(&function)), (number, function))
        });
        let mut cases: Vec<Case> =
            group_by(shaped).into_iter().map(|(_, alike)| self.merge(alike, returns)).collect();
        let others = handlers(Calls::Others);
        if !others.is_empty() {
            cases.push(Case { numbers: Vec::new(), function: self.fuse(&[&others]) });
        }
        cases
    }

    fn merge(&mut self, mut alike: Vec<(u32, Function)>, returns: bool) -> Case {
        let numbers: Vec<u32> = alike.iter().map(|(number, _)| *number).collect();
        if alike.len() == 1 {
            return Case { numbers, function: alike.remove(0).1 };
        }
        let mut others: Vec<_> = alike.iter().map(|(_, function)| function.insts()).collect();
        let mut function = alike[0].1.clone();
        rewrite(&mut function, |builder, inst| {
            let versions: Vec<&Op> =
                others.iter_mut().filter_map(|insts| Some(&insts.next()?.op)).collect();
            if versions.iter().all(|&op| *op == inst.op) {
                return Some(inst);
            }
            let texts = versions
                .into_iter()
                .map(|op| if let Op::Text(text) = op { text.clone() } else { Text::default() });
            let table = intern(
                &mut self.module.tables,
                Table::Strings(by_number(numbers.iter().copied().zip(texts))),
            );
            let number = call_number(builder, returns, self.module.architecture);
            builder.define(Op::Table(table), &[number], &inst.results);
            None
        });
        simplify(&mut function, self.module, Side::Kernel);
        Case { numbers, function }
    }

    fn branch(&mut self, mut builder: Builder<'_>, cases: &[Case], returns: bool) {
        let number = call_number(&mut builder, returns, self.module.architecture);
        // Cases count from 1, and 0 is for the numbers that have none.
        let chosen = match cases {
            [Case { numbers, .. }] | [Case { numbers, .. }, _]
                if numbers.len() == 1 && cases[1..].iter().all(|rest| rest.numbers.is_empty()) =>
            {
                builder.immediate(BinaryOp::Eq, number, numbers[0].into())
            }
            _ => {
                let rows = (1..)
                    .zip(cases)
                    .flat_map(|(nth, case)| case.numbers.iter().map(move |&number| (number, nth)));
                let table = intern(&mut self.module.tables, Table::Longs(by_number(rows)));
                builder.value(Op::Table(table), &[number], Type::Long)
            }
        };
        if cases.iter().all(|case| !case.numbers.is_empty()) {
            builder.require(chosen);
        }
        skip_untraced(&mut builder, self.module.architecture);
        let done = builder.function.add_block();
        for (nth, case) in (1..).zip(cases) {
            let next = (nth < cases.len()).then(|| {
                let matches = builder.immediate(BinaryOp::Eq, chosen, nth as i64);
                builder.require(matches)
            });
            splice(
                builder.function,
                builder.block,
                &case.function,
                &Call { args: Vec::new(), ok: done, error: None, span: builder.span },
            );
            builder.block = next.unwrap_or(done);
        }
    }
}

fn tail_call(mut builder: Builder<'_>, returns: bool, architecture: &Architecture) {
    skip_untraced(&mut builder, architecture);
    let (table, number) =
        (builder.long(returns.into()), call_number(&mut builder, returns, architecture));
    let inside = builder.immediate(BinaryOp::UnsignedLt, number, DISPATCH_SLOTS.into());
    let outside = builder.require(inside);
    builder.intrinsic(Intrinsic::Dispatch, &[table, number]);
    // A number past the table is no known call, and neither is that of the last slot.
    builder.block = outside;
    let last = builder.long((DISPATCH_SLOTS - 1).into());
    builder.intrinsic(Intrinsic::Dispatch, &[table, last]);
}

/// Returns from rtap's own calls, which would feed on its output, and from 32-bit ones, whose
/// numbers mean something else.
fn skip_untraced(builder: &mut Builder<'_>, architecture: &Architecture) {
    let (ids, own) = (builder.ask(Intrinsic::PidTid, &[]), builder.ask(Intrinsic::OwnPid, &[]));
    let pid = builder.immediate(BinaryOp::UnsignedShr, ids, 32);
    let foreign = builder.binary(BinaryOp::Ne, pid, own);
    builder.require(foreign);
    let task = builder.ask(Intrinsic::CurrentTask, &[]);
    let (address, size) = (
        builder.immediate(BinaryOp::Add, task, architecture.compat_syscall.offset),
        builder.long(4),
    );
    let status = builder.intrinsic(Intrinsic::ReadKernel, &[address, size])[0];
    let compat = builder.immediate(BinaryOp::And, status, architecture.compat_syscall.mask);
    let native = builder.immediate(BinaryOp::Eq, compat, 0);
    builder.require(native);
}

pub(crate) fn call_number(
    builder: &mut Builder<'_>,
    returns: bool,
    architecture: &Architecture,
) -> Value {
    if returns {
        builder.fixed(Intrinsic::SyscallRegister, architecture.syscall_number.offset())[0]
    } else {
        builder.fixed(Intrinsic::Argument, 1)[0]
    }
}

fn by_number<T: Default + Clone>(rows: impl Iterator<Item = (u32, T)>) -> Vec<T> {
    let mut table = Vec::new();
    for (number, row) in rows {
        table.resize(table.len().max(number as usize + 1), T::default());
        table[number as usize] = row;
    }
    table
}

/// The function without its name and its strings.
fn shape(function: &Function) -> Function {
    let mut shape = Function { name: String::new(), span: Span::default(), ..function.clone() };
    for inst in shape.insts_mut() {
        if let Op::Text(text) = &mut inst.op {
            *text = Text::default();
        }
        // An error is still blamed on the right place.
        if !matches!(inst.op, Op::Fail(_) | Op::Call(_)) {
            inst.span = Span::default();
        }
    }
    shape
}

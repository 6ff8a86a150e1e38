//! Makes one function of all the handlers on an event, and shares it between the events that have
//! the same handlers.

use std::sync::Arc;

use rtap_ir::abi::Loss;
use rtap_ir::{
    Attach, BinaryOp, BlockId, Constant, Event, Function, GlobalId, IndexVec, Intrinsic, Module,
    Op, ProgramKind, Table, Terminator, Text, Type, Unit, Value,
};

use crate::builder::{Builder, constant_of, constant_op, definitions, intern, rewrite};
use crate::grouping::group_by;
use crate::handler::{Handler, SiteNames};
use crate::inline::{Call, splice};
use crate::optimise::{Side, simplify};

/// What an error that nothing catches does.
#[derive(Clone, Copy, Debug)]
pub enum OnError {
    Stop,
    /// It is counted, and ends only its handler.
    Count,
    /// As `Count`, until this global has counted `MAXERRORS` of them.
    CountThenStop(GlobalId),
}

/// A handler on an event, and the names of its site there.
pub type Part<'h> = (usize, &'h SiteNames);

pub struct Fuser<'a> {
    pub module: &'a mut Module,
    /// In script order.
    pub handlers: &'a [Handler<Event>],
    pub on_error: OnError,
}

/// What events must have in common, besides their handlers, to share a program.
#[derive(PartialEq, Eq, Hash)]
enum Sharing<'h> {
    Kprobes {
        entry: bool,
        returns: bool,
    },
    Uprobes {
        returns: bool,
    },
    /// It has no cookie to tell sites apart.
    Alone(&'h Event),
}

impl<'a> Fuser<'a> {
    pub fn units(&mut self) -> Vec<Unit> {
        let placed = self.handlers.iter().enumerate();
        let placed = placed.flat_map(|(index, handler)| {
            handler.sites.iter().map(move |(event, names)| (event, (index, names)))
        });
        let (syscalls, others): (Vec<_>, Vec<_>) = group_by(placed)
            .into_iter()
            .partition(|(event, _)| matches!(event, Event::Syscall { .. }));
        let keyed = others.into_iter().map(|(event, parts)| {
            let sharing = match *event {
                Event::Kprobe { entry, returns, .. } => Sharing::Kprobes { entry, returns },
                Event::Uprobe { returns, .. } => Sharing::Uprobes { returns },
                _ => Sharing::Alone(event),
            };
            let handlers: Vec<usize> = parts.iter().map(|&(handler, _)| handler).collect();
            (std::rc::Rc::new((sharing, handlers)), (event, parts))
        });
        let mut units = Vec::new();
        for (_, events) in group_by(keyed) {
            let rows: Vec<&[Part<'a>]> = events.iter().map(|(_, parts)| parts.as_slice()).collect();
            let function = self.fuse(&rows);
            let kind = program_kind(events[0].0, &function);
            units.push(Unit {
                function,
                kind,
                attach: Attach::Events(events.iter().map(|(event, _)| (*event).clone()).collect()),
            });
        }
        units.extend(self.syscall_units(&syscalls));
        units
    }

    /// The handlers of `rows`, one after another. Each row is for one cookie.
    pub(super) fn fuse(&mut self, rows: &[&[Part<'a>]]) -> Function {
        let first = &self.handlers[rows[0][0].0].function;
        let mut fused = Function::new(first.name.clone(), first.span);
        let mut at = BlockId(0);
        for (nth, &(handler, _)) in rows[0].iter().enumerate() {
            let mut part = self.handlers[handler].function.clone();
            name_sites(
                &mut part,
                &rows.iter().map(|row| row[nth].1).collect::<Vec<_>>(),
                self.module,
            );
            let next = fused.add_block();
            let call = Call { args: Vec::new(), ok: next, error: None, span: part.span };
            for id in splice(&mut fused, at, &part, &call) {
                if let Terminator::Raise { message, span } = fused[id].terminator {
                    self.report(Builder::at(&mut fused, id, span), message, next);
                }
            }
            at = next;
        }
        simplify(&mut fused, self.module, Side::Kernel);
        fused
    }

    fn report(&self, mut builder: Builder<'_>, message: rtap_ir::Value, next: BlockId) {
        let fatal = match self.on_error {
            OnError::Stop => Some(builder.block),
            OnError::Count => None,
            OnError::CountThenStop(errors) => {
                let one = builder.long(1);
                let earlier = builder.emit(Op::Add(errors), &[one], &[Type::Long, Type::Long])[1];
                let tolerated =
                    builder.immediate(BinaryOp::Lt, earlier, self.module.limits.max_errors.into());
                Some(builder.require(tolerated))
            }
        };
        if fatal != Some(builder.block) {
            builder.fixed(Intrinsic::Lose, Loss::Error as i64);
            builder.jump(next);
        }
        if let Some(fatal) = fatal {
            builder.block = fatal;
            // Deferral gives it the recipe that raises the message.
            builder.emit(Op::Fail(Module::TEXT_RECIPE), &[message], &[]);
            builder.end(Terminator::Return(None));
        }
    }
}

/// Replaces each question about the site by its answer: a constant, or a table by cookie.
pub fn name_sites(function: &mut Function, sites: &[&SiteNames], module: &mut Module) {
    let constants: IndexVec<Value, Option<Constant>> =
        definitions(function).into_iter().map(|inst| constant_of(&inst?.op)).collect();
    let limits = module.limits;
    rewrite(function, |builder, inst| {
        let table = match (&inst.op, inst.args.first().and_then(|arg| constants[*arg].as_ref())) {
            (Op::Intrinsic(Intrinsic::SiteId), _) => {
                Table::Longs(sites.iter().map(|site| site.id.into()).collect())
            }
            (Op::Intrinsic(Intrinsic::SiteText), Some(&Constant::Long(which))) => {
                let row = |text: Option<&Arc<str>>| {
                    text.map_or(Text::default(), |text| limits.cut(text.as_bytes()).into())
                };
                Table::Strings(
                    sites.iter().map(|site| row(site.texts.get(which as usize))).collect(),
                )
            }
            _ => return Some(inst),
        };
        let first = table.get(0);
        if (1..sites.len()).all(|row| table.get(row as i64) == first) {
            builder.define(constant_op(first), &[], &inst.results);
        } else {
            let cookie = builder.ask(Intrinsic::Cookie, &[]);
            builder.define(Op::Table(intern(&mut module.tables, table)), &[cookie], &inst.results);
        }
        None
    });
}

fn program_kind(event: &Event, function: &Function) -> ProgramKind {
    let needs_types =
        || function.insts().any(|inst| inst.op == Op::Intrinsic(Intrinsic::TaskStack));
    match *event {
        Event::Kprobe { returns, .. } => ProgramKind::Kprobe { returns },
        Event::Uprobe { returns, .. } => ProgramKind::Uprobe { returns },
        Event::Trampoline { btf_id, returns, .. } => ProgramKind::Trampoline { btf_id, returns },
        Event::Tracepoint { btf_id: Some(btf_id), .. } if needs_types() => {
            ProgramKind::BtfTracepoint { btf_id }
        }
        Event::Tracepoint { .. } => ProgramKind::RawTracepoint,
        Event::Syscall { btf_id, .. } => ProgramKind::BtfTracepoint { btf_id },
        Event::Perf(_) => ProgramKind::PerfEvent,
    }
}

//! Makes one function of all the handlers on an event, and shares it between the events that have
//! the same handlers.

use rtap_diagnostic::Errors;
use rtap_ir::abi::Loss;
use rtap_ir::builder::{Builder, intern};
use rtap_ir::{
    Attach, BinaryOp, BlockId, Draft, Event, Function, Handler, Intrinsic, Module, Moment, Op,
    ProgramKind, Runs, SiteNames, SubjectId, Terminator, Unit, group_by,
};
use rtap_optimise::{Call, Side, simplify, splice};

use crate::sites::name_sites;

/// What an error that nothing catches does.
#[derive(Clone, Copy, Debug)]
enum OnError {
    Stop,
    /// It is counted, and ends only its handler.
    Count,
    /// As `Count`, until there have been `MAXERRORS` of them.
    CountThenStop,
}

/// A handler on an event, and the names of its site there.
pub type Part<'h> = (usize, &'h SiteNames);

pub struct Fuser<'a> {
    pub module: &'a mut Module,
    /// In script order.
    handlers: &'a [Handler],
    on_error: OnError,
}

pub fn fuse_handlers(draft: &mut Draft) -> Result<(), Errors> {
    let on_error = match draft.module.limits.max_errors {
        _ if draft.suppress_errors => OnError::Count,
        0 => OnError::Stop,
        _ => OnError::CountThenStop,
    };
    let handlers = draft.take_handlers(true);
    draft.units = Fuser { module: &mut draft.module, handlers: &handlers, on_error }.units();
    Ok(())
}

/// What events must have in common, besides their handlers, to share a program.
#[derive(PartialEq, Eq, Hash)]
enum Sharing<'h> {
    Kprobes {
        entry: bool,
        returns: bool,
    },
    Uprobes(Moment),
    /// It has no cookie to tell sites apart.
    Alone(&'h Event),
}

impl<'a> Fuser<'a> {
    fn units(&mut self) -> Vec<Unit> {
        let placed = self.handlers.iter().enumerate();
        let placed = placed.flat_map(|(index, handler)| {
            handler.sites.iter().filter_map(move |(runs, names)| match runs {
                Runs::Kernel(event) => Some((event, (index, names))),
                Runs::User { .. } | Runs::Never => None,
            })
        });
        let (syscalls, others): (Vec<_>, Vec<_>) = group_by(placed)
            .into_iter()
            .partition(|(event, _)| matches!(event, Event::Syscall { .. }));
        let keyed = others.into_iter().map(|(event, mut parts)| {
            parts.sort_by_key(|(_, names)| names.rank);
            let sharing = match *event {
                Event::Kprobe { entry, returns, .. } => Sharing::Kprobes { entry, returns },
                Event::Uprobe { moment, .. } => Sharing::Uprobes(moment),
                _ => Sharing::Alone(event),
            };
            let handlers: Vec<usize> = parts.iter().map(|&(handler, _)| handler).collect();
            (std::rc::Rc::new((sharing, handlers)), (event, parts))
        });
        let mut units = Vec::new();
        for (_, events) in group_by(keyed) {
            let rows: Vec<&[Part<'a>]> = events.iter().map(|(_, parts)| parts.as_slice()).collect();
            let function = self.fuse(&rows);
            let typed = function.insts().any(|inst| inst.op == Op::Intrinsic(Intrinsic::TaskStack));
            let kind = ProgramKind::of(events[0].0, typed, &self.module.features);
            units.push(Unit {
                function,
                subject: self.subject(rows[0]),
                kind,
                attach: Attach::Events(events.iter().map(|(event, _)| (*event).clone()).collect()),
            });
        }
        units.extend(self.syscall_units(&syscalls));
        units
    }

    /// What the losses of these handlers are counted against.
    pub(crate) fn subject(&mut self, parts: &[Part<'a>]) -> SubjectId {
        let probes =
            group_by(parts.iter().map(|&(handler, _)| (self.handlers[handler].function.span, ())));
        intern(&mut self.module.subjects, probes.into_iter().map(|(span, _)| span).collect())
    }

    /// The handlers of `rows`, one after another. Each row is for one cookie.
    pub(crate) fn fuse(&mut self, rows: &[&[Part<'a>]]) -> Function {
        let mut fused = self.join(rows);
        simplify(&mut fused, self.module, Side::Kernel);
        fused
    }

    /// The same, before it is simplified.
    pub(crate) fn join(&mut self, rows: &[&[Part<'a>]]) -> Function {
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
                    let subject = self.subject(&rows[0][nth..=nth]);
                    self.report(Builder::at(&mut fused, id, span), message, subject, next);
                }
            }
            at = next;
        }
        fused
    }

    fn report(
        &self,
        mut builder: Builder<'_>,
        message: rtap_ir::Value,
        subject: SubjectId,
        next: BlockId,
    ) {
        let fatal = match self.on_error {
            OnError::Stop => Some(builder.block),
            OnError::Count => None,
            OnError::CountThenStop => {
                let earlier = builder.ask(Intrinsic::CountError, &[]);
                let tolerated =
                    builder.immediate(BinaryOp::Lt, earlier, self.module.limits.max_errors.into());
                Some(builder.require(tolerated))
            }
        };
        if fatal != Some(builder.block) {
            builder.lose(Loss::Error, subject);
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

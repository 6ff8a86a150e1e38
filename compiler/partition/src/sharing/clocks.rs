//! Moves back to userspace a timer that runs in the kernel only to see which task it interrupts.
//!
//! There it would need a lock to read and clear what other handlers count, and lose its turn whenever
//! it interrupted the lock's owner. So the kernel's clock only notes the task, and the block reads the
//! latest note.

use std::time::Duration;

use rtap_diagnostic::Errors;
use rtap_ir::abi::ProbeKind;
use rtap_ir::builder::{Builder, intern, rewrite, type_of};
use rtap_ir::{
    BlockId, Draft, Event, Function, Global, GlobalId, Handler, Holds, IndexVec, Intrinsic, Module,
    Op, PerfEvent, Runs, Trigger, Type,
};
use rtap_optimise::Effects;

use super::uses::Uses;

const NOTED: [Intrinsic; 5] =
    [Intrinsic::PidTid, Intrinsic::Tid, Intrinsic::GidUid, Intrinsic::Execname, Intrinsic::Cpu];
/// The oldest that a note gets.
const LONGEST_PERIOD: Duration = Duration::from_millis(50);

pub fn sample_context_for_timers(draft: &mut Draft) -> Result<(), Errors> {
    for index in 0..draft.handlers.len() {
        let Some(periods) = periods(&draft.handlers[index]).filter(|_| only_gathers(index, draft))
        else {
            continue;
        };
        let (handler, module) = (&mut draft.handlers[index], &mut draft.module);
        let mut sampler = Function::new(handler.function.name.clone(), handler.function.span);
        let mut notes: IndexVec<GlobalId, Intrinsic> = IndexVec::new();
        let first = module.globals.next_idx().0;
        rewrite(&mut handler.function, |_, mut inst| {
            if let Op::Intrinsic(intrinsic) = inst.op
                && NOTED.contains(&intrinsic)
            {
                inst.op = Op::Load(GlobalId(first + intern(&mut notes, intrinsic).0));
            }
            Some(inst)
        });
        notes.into_iter().for_each(|intrinsic| note(&mut sampler, intrinsic, module));

        let names = handler.sites[0].1.clone();
        for ((runs, _), &period) in handler.sites.iter_mut().zip(&periods) {
            *runs = Runs::User {
                trigger: Trigger::Timer { period, jitter: Duration::ZERO },
                sequence: 0,
            };
        }
        handler.kind = ProbeKind::Userspace;
        let period =
            periods.into_iter().map(|period| period / 2).fold(LONGEST_PERIOD, Duration::min);
        let first_note = Runs::User { trigger: Trigger::Begin, sequence: i64::MIN };
        for runs in [first_note, Runs::Kernel(Event::Perf(PerfEvent::Timer { period }))] {
            let (function, kind) = (sampler.clone(), runs.kind());
            draft.handlers.push(Handler::new(function, kind, vec![(runs, names.clone())]));
        }
    }
    Ok(())
}

/// Those of a handler that is only on the kernel's clocks, and asks only what can be noted.
fn periods(handler: &Handler) -> Option<Vec<Duration>> {
    let can_note = |op: &Op| {
        !Effects::of_op(op).needs_task || matches!(op, Op::Intrinsic(it) if NOTED.contains(it))
    };
    let period = |event: &Event| {
        if let Event::Perf(PerfEvent::Timer { period }) = event { Some(*period) } else { None }
    };
    let periods = handler.events().map(period).collect::<Option<Vec<_>>>()?;
    (handler.in_kernel() && handler.function.insts().all(|inst| can_note(&inst.op)))
        .then_some(periods)
}

/// Whether the handler reads or resets what others count, and shares nothing else that changes.
fn only_gathers(index: usize, Draft { module, handlers, .. }: &Draft) -> bool {
    let (own, all) =
        (Uses::by_handlers([&handlers[index]], module), Uses::by_handlers(handlers, module));
    let others = Uses::by_handlers(handlers[..index].iter().chain(&handlers[index + 1..]), module);
    let is_shared =
        |&id: &GlobalId| own[id].is_used() && others[id].is_used() && all[id].is_written();
    let shared: Vec<GlobalId> = all.indices().filter(is_shared).collect();
    shared.iter().all(|&id| others[id].commutes()) && !shared.iter().all(|&id| all[id].commutes())
}

/// Has `sampler` keep an intrinsic's value in a new global.
fn note(sampler: &mut Function, intrinsic: Intrinsic, module: &mut Module) {
    let holds = Holds::Value(type_of(intrinsic.signature().result).unwrap_or(Type::Long));
    let name = format!("{}{}", intrinsic.signature().name, module.globals.len());
    let id = module.globals.push(Global { holds, ..Global::counter(&name) });
    let span = sampler.span;
    let mut builder = Builder::at(sampler, BlockId(0), span);
    let value = builder.ask(intrinsic, &[]);
    builder.emit(Op::Store(id), &[value], &[Type::Long]);
}

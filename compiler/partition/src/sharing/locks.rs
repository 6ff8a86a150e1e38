//! Makes the runs whose order matters take turns. Globals that one handler uses together share a
//! lock, so no handler needs two.

use petgraph::unionfind::UnionFind;
use rtap_diagnostic::Errors;
use rtap_ir::abi::Loss;
use rtap_ir::builder::{Builder, intern};
use rtap_ir::{
    Draft, Event, Function, Global, GlobalId, Handler, Holds, Home, IndexVec, Inst, Intrinsic,
    Lock, LockId, Module, Op, PerfEvent, Runs, Type, group_by,
};
use rtap_optimise::{Side, simplify};

use super::keys::{Key, common_keys};
use super::region::Region;
use super::shows_order;
use super::uses::{BlockUses, Uses};

pub fn take_locks(Draft { module, handlers, .. }: &mut Draft) -> Result<(), Errors> {
    let uses = Uses::by_handlers(&*handlers, module);
    let by_blocks = BlockUses::of(handlers, module);
    let timed: Vec<GlobalId> = module
        .globals
        .indices()
        .filter(|&id| module[id].home.is_locked() && by_blocks[id].used_by_timer)
        .collect();
    let is_exit = |inst: &Inst| inst.op == Op::Intrinsic(Intrinsic::Exit);
    let can_exit =
        handlers.iter().filter(|it| it.in_kernel()).any(|it| it.function.insts().any(is_exit));
    for globals in groups(handlers, module, &uses, &timed) {
        let is_user = |it: &&mut Handler| {
            it.in_kernel() && it.function.insts().any(|inst| uses_any(inst, &globals))
        };
        let users: Vec<&mut Handler> = handlers.iter_mut().filter(is_user).collect();
        let functions: Vec<&Function> = users.iter().map(|handler| &handler.function).collect();
        let is_one_step = globals.iter().all(|&id| has_atomic_operations(&module[id]))
            && functions.iter().all(|function| has_one_step(function, &globals));
        let is_alone = matches!(&users[..], [only] if is_on_one_clock(only));
        if (is_one_step || is_alone) && !globals.iter().any(|id| timed.contains(id)) {
            continue;
        }
        let needs = |inst: &Inst| uses_any(inst, &globals);
        let regions: Vec<Region> =
            functions.iter().map(|function| Region::of(function, module, needs)).collect();
        let are_known = |keys: &Vec<Key>| {
            let mut all = keys.iter().zip(&regions).zip(&functions);
            all.all(|((key, region), function)| key.is_known_at(&region.starts(function), function))
        };
        let separable = globals.iter().all(|&id| has_separate_elements(&module[id], &uses[id]));
        let keys = separable
            .then(|| common_keys(&functions, &globals, module))
            .flatten()
            .filter(are_known);
        let lock = module.locks.push(Lock { globals, by_key: keys.is_some() });
        let mut keys = keys.into_iter().flatten();
        for (handler, region) in users.into_iter().zip(regions) {
            enclose(handler, &region, (lock, keys.next()), can_exit, module);
            simplify(&mut handler.function, module, Side::Kernel);
        }
    }
    Ok(())
}

/// The globals to which the order of runs matters, gathered by the handlers that use them together.
/// The `timed` ones make one group.
fn groups(
    handlers: &[Handler],
    module: &Module,
    uses: &IndexVec<GlobalId, Uses>,
    timed: &[GlobalId],
) -> Vec<Vec<GlobalId>> {
    let is_contended = |&id: &GlobalId| {
        let (global, uses) = (&module[id], &uses[id]);
        let is_private =
            has_separate_elements(global, uses) && uses.is_by_thread(global.keys.len());
        match global.home {
            Home::User | Home::Run | Home::Stack | Home::Published { .. } => false,
            Home::Locked { .. } => true,
            Home::Logged => !uses.commutes() || global.wraps,
            Home::Changes { .. } | Home::Owned { .. } => {
                !(global.relaxed || uses.commutes() || is_private)
            }
        }
    };
    let mut together = UnionFind::new(module.globals.len());
    timed.windows(2).for_each(|pair| _ = together.union(pair[0].0, pair[1].0));
    for handler in handlers.iter().filter(|handler| handler.in_kernel()) {
        let used =
            handler.function.insts().filter_map(|inst| inst.op.global()).filter(is_contended);
        used.reduce(|first, other| (together.union(first.0, other.0), first).1);
    }
    let members = module.globals.indices().filter(is_contended).map(|id| (together.find(id.0), id));
    group_by(members).into_iter().map(|(_, globals)| globals).collect()
}

/// Whether it is an array in which what is done to one element leaves the others alone.
fn has_separate_elements(global: &Global, uses: &Uses) -> bool {
    !(global.keys.is_empty() || uses.scanned || global.wraps || global.home.is_locked())
}

/// Whether each operation on it takes effect at one instant, without a lock.
fn has_atomic_operations(global: &Global) -> bool {
    let is_number = global.holds == Holds::Value(Type::Long);
    match global.home {
        Home::Logged => true,
        Home::Changes { .. } => is_number,
        _ => is_number && global.keys.is_empty(),
    }
}

/// Whether a run uses the globals at most once, and does nothing else that shows when it ran.
fn has_one_step(function: &Function, globals: &[GlobalId]) -> bool {
    let nests = function.nests();
    let steps = function.blocks.iter_enumerated().map(|(id, block)| {
        let count = block.insts.iter().filter(|inst| uses_any(inst, globals)).count();
        if nests[id].is_some() { 2 * count } else { count }
    });
    steps.sum::<usize>() == 1 && !function.insts().any(shows_order)
}

/// A clock's handler runs on one CPU, and does not interrupt itself.
fn is_on_one_clock(handler: &Handler) -> bool {
    matches!(handler.sites[..], [(Runs::Kernel(Event::Perf(PerfEvent::Timer { .. })), _)])
}

fn uses_any(inst: &Inst, globals: &[GlobalId]) -> bool {
    inst.op.global().is_some_and(|id| globals.contains(&id))
}

/// With `can_exit`, a run that gets the lock after one that ended the session does not happen.
fn enclose(
    handler: &mut Handler,
    region: &Region,
    (lock, key): (LockId, Option<Key>),
    can_exit: bool,
    module: &mut Module,
) {
    // The runtime tries that again.
    let is_instant = handler.events().eq([&Event::Instant]);
    let function = &mut handler.function;
    let subject = intern(&mut module.subjects, vec![function.span]);
    let release = |builder: &mut Builder<'_>| drop(builder.emit(Op::Unlock(lock), &[], &[]));
    let take = |builder: &mut Builder<'_>| {
        let key: Vec<_> = key.iter().map(|key| key.build(builder)).collect();
        let taken = builder.value(Op::Lock(lock), &key, Type::Long);
        let (skipped, span) = (builder.require(taken), builder.span);
        if !is_instant {
            Builder::at(builder.function, skipped, span).lose(Loss::Lock, subject);
        }
        if can_exit {
            let exited = builder.ask(Intrinsic::Exited, &[]);
            let in_time = builder.require(exited);
            release(builder);
            builder.block = in_time;
        }
    };
    region.enclose(function, take, release);
}

//! Makes the runs whose order matters take turns. Globals that one handler uses together share a
//! lock, so no handler needs two.

use petgraph::unionfind::UnionFind;
use rtap_diagnostic::Errors;
use rtap_ir::abi::Loss;
use rtap_ir::builder::{Builder, intern};
use rtap_ir::{
    Change, Draft, Event, Function, Global, GlobalId, Handler, Holds, IndexVec, Inst, Intrinsic,
    Lock, LockId, Module, Op, PerfEvent, Runs, Type, group_by,
};
use rtap_optimise::{Side, simplify};

use super::keys::{Key, common_keys};
use super::region::Region;
use super::shows_order;
use super::uses::Uses;

pub fn take_locks(Draft { module, handlers, .. }: &mut Draft) -> Result<(), Errors> {
    let uses = Uses::by_handlers(&*handlers, module);
    let is_exit = |inst: &Inst| inst.op == Op::Intrinsic(Intrinsic::Exit);
    let can_exit =
        handlers.iter().filter(|it| it.in_kernel()).any(|it| it.function.insts().any(is_exit));
    for globals in groups(handlers, module, &uses) {
        let is_user = |it: &&mut Handler| {
            it.in_kernel() && it.function.insts().any(|inst| uses_any(inst, &globals))
        };
        let users: Vec<&mut Handler> = handlers.iter_mut().filter(is_user).collect();
        let functions: Vec<&Function> = users.iter().map(|handler| &handler.function).collect();
        let is_one_step = globals.iter().all(|&id| has_atomic_operations(&module[id], &uses[id]))
            && functions.iter().all(|function| has_one_step(function, &globals));
        if is_one_step || matches!(&users[..], [only] if is_on_one_clock(only)) {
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
        for (Handler { function, .. }, region) in users.into_iter().zip(regions) {
            enclose(function, &region, (lock, keys.next()), can_exit, module);
            simplify(function, module, Side::Kernel);
        }
    }
    Ok(())
}

/// The globals to which the order of runs matters, gathered by the handlers that use them together.
fn groups(
    handlers: &[Handler],
    module: &Module,
    uses: &IndexVec<GlobalId, Uses>,
) -> Vec<Vec<GlobalId>> {
    let is_contended = |&id: &GlobalId| {
        let (global, uses) = (&module[id], &uses[id]);
        let is_private =
            has_separate_elements(global, uses) && uses.is_by_thread(global.keys.len());
        uses.is_written() && !(global.relaxed || uses.commutes() || is_private)
    };
    let mut together = UnionFind::new(module.globals.len());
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
    !(global.keys.is_empty() || uses.scanned || (global.wraps && global.sized))
}

/// Whether each operation on it takes effect at one instant, without a lock.
fn has_atomic_operations(global: &Global, uses: &Uses) -> bool {
    let is_number = global.holds == Holds::Value(Type::Long);
    // An addition inserts its element first, and the kernel reuses a deleted one at once.
    let elements_stay =
        uses.changes == [Change::Store] && !(uses.deleted || uses.scanned || global.wraps);
    // Only a string in an element that has an age is written in place.
    let is_whole = is_number || !(global.wraps && global.sized);
    (uses.only_change().is_some() && is_whole)
        || (is_number && (global.keys.is_empty() || elements_stay))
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
    function: &mut Function,
    region: &Region,
    (lock, key): (LockId, Option<Key>),
    can_exit: bool,
    module: &mut Module,
) {
    let subject = intern(&mut module.subjects, vec![function.span]);
    let release = |builder: &mut Builder<'_>| drop(builder.emit(Op::Unlock(lock), &[], &[]));
    let take = |builder: &mut Builder<'_>| {
        let key: Vec<_> = key.iter().map(|key| key.build(builder)).collect();
        let taken = builder.value(Op::Lock(lock), &key, Type::Long);
        let (skipped, span) = (builder.require(taken), builder.span);
        Builder::at(builder.function, skipped, span).lose(Loss::Lock, subject);
        if can_exit {
            let exited = builder.ask(Intrinsic::Exited, &[]);
            let in_time = builder.require(exited);
            release(builder);
            builder.block = in_time;
        }
    };
    region.enclose(function, take, release);
}

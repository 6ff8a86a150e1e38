//! Picks the home of each global from how the handlers use it.

use rtap_diagnostic::{Diagnostic, Errors};
use rtap_ir::abi::GATE_FIRST_SWITCH;
use rtap_ir::{
    Attach, Change, Draft, Event, Function, Global, GlobalId, Holds, Home, IndexVec, KeyMask, Op,
    Span, Trigger, Type,
};

use super::uses::{Uses, survey};

/// A larger value is shared between the CPUs, as per-CPU memory is scarce in tracing contexts.
const MOST_PER_CPU_WORDS: usize = 8;
/// So is an array that is declared larger: it expects many keys, and shared ones are quicker to insert.
const MOST_PER_CPU_ELEMENTS: u32 = 65_536;
/// Indexing small keys doubles an array's maps, and a program can use only 64.
const MOST_INDEXED: usize = 4;

/// How the userspace blocks use a global.
#[derive(Clone, Default)]
struct BlockUses {
    used: bool,
    written: bool,
    while_tracing: bool,
    cleared_while_tracing: bool,
}

pub fn place_globals(Draft { module, units, blocks, .. }: &mut Draft) -> Result<(), Errors> {
    let mut uses = module.per_global(Uses::default());
    for unit in &*units {
        let by_thread = match &unit.attach {
            Attach::Events(events) => events.iter().all(Event::is_by_thread),
            Attach::Slots { .. } => true,
        };
        survey(&unit.function, by_thread, module, &mut uses);
    }
    let mut by_blocks = module.per_global(BlockUses::default());
    for timers in [false, true] {
        let roots =
            blocks.iter().filter(|block| matches!(block.trigger, Trigger::Timer { .. }) == timers);
        for id in module.reachable(roots.map(|block| block.function)) {
            survey_userspace(&module[id], timers, &mut by_blocks);
        }
    }
    let (mut slots, mut switches) = (0.., GATE_FIRST_SWITCH..64);
    let mut indexed = 0..MOST_INDEXED;
    let mut errors = Vec::new();
    for ((global, uses), blocks) in module.globals.iter_mut().zip(uses).zip(by_blocks) {
        if !uses.is_used() {
            continue;
        }
        let term_keys = global.has_term_keys();
        let number = global.keys.is_empty() && global.holds == Holds::Value(Type::Long);
        let additive = !uses.deleted && !uses.changes.contains(&Change::Store);
        let exact = global.sized && (global.wraps || uses.caught) && !term_keys;
        global.home = match uses.only_change() {
            Some(change) if !(exact || (number && change == Change::Store)) => {
                let large = global.wraps
                    || (global.sized && global.capacity > MOST_PER_CPU_ELEMENTS)
                    || global.statistics().is_some_and(|all| all.words() > MOST_PER_CPU_WORDS);
                let small = global.keys.is_empty() || !large;
                let per_cpu = change != Change::Store && small;
                let by_number = per_cpu && global.keys == [Type::Long] && !global.sized;
                Home::Changes {
                    change,
                    // Many terms may spell one key, so the runtime merges them as it goes.
                    epochs: blocks.while_tracing || term_keys,
                    per_cpu,
                    small_keys: by_number && indexed.next().is_some(),
                }
            }
            _ if number => Home::Slot { index: slots.next().unwrap_or_default(), additive },
            _ if global.keys == [Type::Long]
                && uses.is_by_thread(1)
                && !(blocks.used || global.sized) =>
            {
                Home::Task
            }
            _ => Home::Shared {
                switch: blocks.cleared_while_tracing.then(|| switches.next()).flatten(),
                additive,
            },
        };
        if let Home::Shared { switch, .. } = global.home {
            if switch.is_none() && blocks.cleared_while_tracing {
                errors.push(
                    Diagnostic::error(
                        "more than 62 arrays are read by kernel handlers and cleared by timers",
                    )
                    .at(global.span),
                );
            }
            if global.ambiguous_keys || (term_keys && blocks.written) {
                errors.push(remote_key_error(global, uses.read));
            }
        }
    }
    rtap_diagnostic::refuse(errors)
}

fn remote_key_error(global: &Global, inspected: Option<Span>) -> Diagnostic {
    let error = Diagnostic::error(format!(
        "a kernel handler cannot look up `{}`, as a key of it is only known in userspace",
        global.name
    ));
    let error = match inspected {
        Some(span) => error
            .label(span, "it is looked up here")
            .secondary(global.span, "keyed by a symbol name or the like"),
        None => error.label(global.span, "kernel handlers change it in more than one way"),
    };
    error
        .note("such an array can be counted into with `++`, `+=` or `<<<`, and read in a timer or in `end`")
        .note("or key it by the address, and name that when you print it")
}

fn survey_userspace(
    function: &Function,
    while_tracing: bool,
    uses: &mut IndexVec<GlobalId, BlockUses>,
) {
    for inst in function.insts() {
        let Some(id) = inst.op.global() else { continue };
        let uses = &mut uses[id];
        uses.used = true;
        uses.written |= matches!(inst.op, Op::Store(_) | Op::Add(_) | Op::Sample(_));
        uses.while_tracing |= while_tracing;
        uses.cleared_while_tracing |=
            while_tracing && matches!(inst.op, Op::Delete(_, KeyMask::NONE));
    }
}

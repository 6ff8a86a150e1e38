//! Picks the home of each global: the cheapest that keeps what the script computes.

use rtap_diagnostic::{Diagnostic, Errors, refuse};
use rtap_ir::{Draft, Function, Global, GlobalId, Home, IndexVec, Type};
use rtap_optimise::Summaries;

use super::instant;
use super::uses::{BlockUses, Uses};
use crate::strings::Deferral;

/// What the choice of a global's home goes by.
struct Facts<'a> {
    global: &'a Global,
    uses: &'a Uses,
    blocks: BlockUses,
    term_keys: bool,
    /// The script, or `-D`, has said how many elements it holds.
    limited: bool,
    /// An error ends only its handler.
    tolerant: bool,
}

pub fn place_globals(draft: &mut Draft) -> Result<(), Errors> {
    let Draft { module, handlers, .. } = &*draft;
    let (uses, blocks) = (Uses::by_handlers(handlers, module), BlockUses::of(handlers, module));
    let in_kernel = handlers.iter().filter(|handler| handler.in_kernel());
    let functions: Vec<&Function> = in_kernel.map(|handler| &handler.function).collect();
    let summaries = Summaries::of(module);
    let deferral = Deferral::of(&functions, module, &summaries);
    let term_keys: IndexVec<GlobalId, bool> =
        uses.indices().map(|id| deferral.has_term_keys(id, module)).collect();
    for id in uses.indices().filter(|&id| uses[id].is_used()) {
        let module = &mut draft.module;
        module.globals[id].ambiguous_keys = deferral.has_ambiguous_keys(id, module);
        let facts = Facts {
            global: &module[id],
            uses: &uses[id],
            blocks: blocks[id],
            term_keys: term_keys[id],
            limited: module[id].sized || module.limits.max_map_entries.is_some(),
            tolerant: draft.suppress_errors || module.limits.max_errors > 0,
        };
        module.globals[id].home = facts.home();
    }
    instant::give_timers_their_turns(draft, &uses, &blocks, &summaries);

    let misfits = uses.indices().map(|id| (id, &draft.module[id])).filter(|&(id, global)| {
        global.home.is_resident()
            && (global.ambiguous_keys || (term_keys[id] && blocks[id].inserted))
    });
    refuse(misfits.map(|(id, global)| remote_key_error(global, &uses[id])).collect())
}

impl Facts<'_> {
    /// A timer's changes may yet need any of these to be `Locked`.
    fn home(&self) -> Home {
        let Facts { global, uses, blocks, term_keys, .. } = *self;
        // Which element goes, or which update fails, depends on the order of all that came before.
        let goes_on_when_full = global.sized && (uses.caught || self.tolerant) && !term_keys;
        let in_order = (global.wraps && !global.relaxed) || goes_on_when_full;
        let watched = if global.relaxed { blocks.written_by_timer } else { blocks.used_by_timer };
        match uses.only_change() {
            _ if !uses.is_written() => Home::Published { switched: blocks.written_by_timer },
            // Many terms may spell one key, so the runtime merges them as it goes.
            Some(change) if !in_order && !global.wraps && (uses.commutes() || !term_keys) => {
                Home::Changes { change, epochs: blocks.used_by_timer || term_keys }
            }
            _ if term_keys && uses.read.is_none() && (global.ambiguous_keys || blocks.inserted) => {
                Home::Logged
            }
            _ if global.keys.is_empty() || uses.scanned || in_order || watched => {
                Home::Locked { snapshots: false }
            }
            _ => {
                let is_for_threads = global.keys == [Type::Long] && uses.is_by_thread(1);
                let is_endless = is_for_threads && !(self.limited || blocks.used);
                Home::Owned { counted: !(global.wraps || is_endless) }
            }
        }
    }
}

fn remote_key_error(global: &Global, uses: &Uses) -> Diagnostic {
    let error = Diagnostic::error(format!(
        "a kernel handler cannot look up `{}`, as a key of it is only known in userspace",
        global.name
    ));
    error
        .label(uses.read.unwrap_or(global.span), "it is looked up here")
        .secondary(global.span, "keyed by a symbol name or the like")
        .note("such an array can be counted into with `++`, `+=` or `<<<`, and read in a timer or in `end`")
        .note("or key it by the address, and name that when you print it")
}

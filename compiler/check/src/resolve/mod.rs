//! From a probe as it is written to the bodies to compile, and the sites that each is for.

mod aliases;
mod groups;
mod probewrite;
mod prune;
mod variables;

use std::sync::Arc;

pub use aliases::Expander;
pub use groups::group_sites;
pub use prune::{assigned_names, prune};
use rtap_ir::FileId;
use rtap_probes::Site;
use rtap_syntax::ast::Stmt;
pub use variables::{Answer, is_saved_on_entry, operands, resolve_target};

/// Part of a handler: the probe's own body, or what an alias puts before or after it.
#[derive(Clone, Debug)]
pub struct Segment {
    pub statement: Stmt,
    /// The file whose private names it sees.
    pub file: FileId,
    pub from_alias: bool,
}

/// Some sites, and the way through aliases that led to them.
#[derive(Clone, Debug, Default)]
pub struct Expansion {
    pub sites: Vec<Site>,
    /// The outermost alias.
    pub alias: Option<Arc<str>>,
    /// `if (!condition) next`, for each probe point that has a condition.
    pub conditions: Vec<Segment>,
    /// Innermost first, as they run.
    pub prologues: Vec<Segment>,
    /// Innermost first, though they run the other way round.
    pub epilogues: Vec<Segment>,
}

impl Expansion {
    /// The variables that the aliases offer, in order.
    pub fn variables(&self) -> Vec<Arc<str>> {
        let mut seen = rustc_hash::FxHashSet::default();
        let assigned = self.prologues.iter().flat_map(|segment| assigned_names(&segment.statement));
        assigned.filter(|name| !name.starts_with('_') && seen.insert(name.clone())).collect()
    }

    /// All that runs at these sites, in order.
    pub fn around(&self, body: Segment) -> Vec<Segment> {
        let before = self.conditions.iter().chain(&self.prologues).cloned();
        let after = self.epilogues.iter().rev().cloned();
        probewrite::answer(before.chain([body]).chain(after).collect())
    }
}

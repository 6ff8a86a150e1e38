//! The script's globals as userspace blocks see them: a table each, which is brought up to date
//! before a block runs, wherever handlers keep the global.

mod encoding;
mod footprint;
mod log;
mod nodes;
mod quarters;
mod table;
mod turns;
mod unnamed;

use std::time::{Duration, Instant};

use rtap_ir::{Global, GlobalId, Home, IndexVec, Module};

use crate::abort::Abort;
pub(crate) use encoding::RecipeRunner;
pub(crate) use footprint::Footprint;
pub(crate) use table::{Element, Key, Table};
pub(crate) use turns::{Entry, Kernel};

pub(crate) struct Globals<'a> {
    module: &'a Module,
    tables: IndexVec<GlobalId, Table<'a>>,
    /// Those that are fresh in each run.
    fresh: Vec<GlobalId>,
    kernel: Option<Kernel<'a>>,
}

impl<'a> Globals<'a> {
    pub fn new(module: &'a Module, kernel: Option<Kernel<'a>>) -> Globals<'a> {
        let fresh = module.globals.indices().filter(|&id| module[id].home == Home::Run).collect();
        Globals { module, tables: module.globals.iter().map(Table::new).collect(), fresh, kernel }
    }

    pub fn table(&mut self, id: GlobalId) -> &mut Table<'a> {
        &mut self.tables[id]
    }

    /// Resets the globals that are fresh in each run of a block.
    pub fn refresh(&mut self) {
        self.fresh.iter().for_each(|&id| self.tables[id] = Table::new(&self.module[id]));
    }

    /// Applies the next update of a logged global, if there is one.
    pub fn take_update(&mut self, recipes: &mut dyn RecipeRunner) -> Option<Result<(), Abort>> {
        self.kernel.as_mut()?.log.as_mut()?.take_one(&mut self.tables, recipes)
    }
}

/// Tries until a handler that is in the way has gone on, which only one that stands still does not.
fn patiently<T>(mut attempt: impl FnMut() -> Option<T>) -> Option<T> {
    const PATIENCE: Duration = Duration::from_secs(10);
    let start = Instant::now();
    loop {
        match attempt() {
            None if start.elapsed() < PATIENCE => std::thread::sleep(Duration::from_micros(20)),
            outcome => return outcome,
        }
    }
}

fn full(global: &Global) -> Abort {
    let Global { name, capacity, .. } = global;
    let larger = u64::from(*capacity) * 4;
    let by_default = if global.sized { "" } else { ", or with -D MAXMAPENTRIES=SIZE" };
    let message = format!(
        "the array `{name}` is full at {capacity} elements; \
         declare it larger, as in `global {name}[{larger}]`{by_default}"
    );
    Abort::raised(message, global.span)
}

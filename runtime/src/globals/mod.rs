//! The script's globals as userspace blocks see them, wherever each one lives.

mod changes;
mod encoding;
mod footprint;
mod shared;
mod slot;
mod table;

use std::io;

use rtap_ir::{Global, GlobalId, IndexVec, MapRole, Module, abi};

use crate::Error;
use crate::abort::Abort;
use crate::datum::Datum;
use crate::load::Maps;
use crate::sys::map::Map;
pub(crate) use encoding::RecipeRunner;
pub(crate) use footprint::Footprint;
use shared::SharedMap;
use slot::Slot;
pub(crate) use table::{Element, Key, Table};

fn map_failure(global: &Global, cause: &io::Error) -> Error {
    Error::cannot(format_args!("use the map of `{}`", global.name), cause).at(global.span)
}

/// One global. A write that gives `false` or `None` found the array full.
pub(crate) enum Access<'a> {
    Table(Table<'a>),
    Slot(Slot<'a>),
    Shared(Box<SharedMap<'a>>),
}

impl<'a> Access<'a> {
    pub fn get(
        &mut self,
        key: &[Datum],
        recipes: &mut dyn RecipeRunner,
    ) -> Result<Option<&Element>, Abort> {
        match self {
            Access::Table(table) => Ok(table.get(key)),
            Access::Slot(slot) => Ok(Some(slot.get())),
            Access::Shared(shared) => shared.get(key, recipes),
        }
    }

    pub fn all(&mut self, recipes: &mut dyn RecipeRunner) -> Result<&Table<'a>, Abort> {
        match self {
            Access::Table(table) => Ok(table),
            Access::Slot(_) => Err(Error::bug("a number is used as an array").into()),
            Access::Shared(shared) => shared.all(recipes),
        }
    }

    pub fn store(
        &mut self,
        key: &[Datum],
        value: Datum,
        recipes: &mut dyn RecipeRunner,
    ) -> Result<bool, Abort> {
        match self {
            Access::Table(table) => {
                Ok(table.update(key, |element| *element = Element::Value(value)).is_some())
            }
            Access::Slot(slot) => {
                slot.store(value.long());
                Ok(true)
            }
            Access::Shared(shared) => shared.store(key, value, recipes),
        }
    }

    /// As [`Element::add`].
    pub fn add(
        &mut self,
        key: &[Datum],
        amount: i64,
        recipes: &mut dyn RecipeRunner,
    ) -> Result<Option<i64>, Abort> {
        match self {
            Access::Table(table) => {
                let global = table.global();
                Ok(table.update(key, |element| element.add(amount, global)))
            }
            Access::Slot(slot) => Ok(Some(slot.add(amount))),
            Access::Shared(shared) => shared.add(key, amount, recipes),
        }
    }

    pub fn remove(&mut self, key: &[Datum], recipes: &mut dyn RecipeRunner) -> Result<(), Abort> {
        match self {
            Access::Table(table) => table.remove(key),
            Access::Slot(slot) => slot.store(0),
            Access::Shared(shared) => shared.remove(key, recipes)?,
        }
        Ok(())
    }

    pub fn clear(&mut self, recipes: &mut dyn RecipeRunner) -> Result<(), Abort> {
        match self {
            Access::Table(table) => table.clear(),
            Access::Slot(slot) => slot.store(0),
            Access::Shared(shared) => shared.clear(recipes)?,
        }
        Ok(())
    }
}

pub(crate) struct Globals<'a> {
    module: &'a Module,
    maps: Option<&'a Maps>,
    homes: IndexVec<GlobalId, Access<'a>>,
    /// Those that are fresh in each run.
    fresh: Vec<GlobalId>,
}

impl<'a> Globals<'a> {
    /// A global that no loaded handler has a map for lives in userspace.
    pub fn new(
        module: &'a Module,
        maps: Option<&'a Maps>,
        recipes: &mut dyn RecipeRunner,
    ) -> Result<Globals<'a>, Abort> {
        let mut globals = Globals { module, maps, homes: IndexVec::new(), fresh: Vec::new() };
        for (id, global) in module.globals.iter_enumerated() {
            let home = match (global.home, maps, globals.map(id, 0)) {
                (rtap_ir::Home::Slot { index, additive }, Some(maps), _) => {
                    let word = maps.control.word(abi::slot_offset(module, index));
                    Access::Slot(Slot::new(word, additive))
                }
                (rtap_ir::Home::Shared { switch, additive }, Some(maps), Some(first)) => {
                    let second = globals.map(id, 1);
                    let (both, switch) = ([first, second.unwrap_or(first)], second.and(switch));
                    Access::Shared(
                        SharedMap::new(global, &maps.control, both, switch, additive).into(),
                    )
                }
                _ => Access::Table(Table::new(global)),
            };
            globals.homes.push(home);
            globals.fresh.extend((global.home == rtap_ir::Home::Run).then_some(id));
            globals.initialise(id, recipes)?;
        }
        Ok(globals)
    }

    fn initialise(&mut self, id: GlobalId, recipes: &mut dyn RecipeRunner) -> Result<(), Abort> {
        if let Some(initial) = self.module[id].initial.clone() {
            self.home(id).store(&[], initial.into(), recipes)?;
        }
        Ok(())
    }

    pub fn home(&mut self, id: GlobalId) -> &mut Access<'a> {
        &mut self.homes[id]
    }

    fn map(&self, global: GlobalId, epoch: usize) -> Option<&'a Map> {
        self.maps?.get(MapRole::Global { global, epoch: epoch as u8 })
    }

    /// Resets the globals that are fresh in each run of a block.
    pub fn refresh(&mut self, recipes: &mut dyn RecipeRunner) -> Result<(), Abort> {
        for id in self.fresh.clone() {
            self.home(id).clear(recipes)?;
            self.initialise(id, recipes)?;
        }
        Ok(())
    }

    /// Brings the globals of some blocks up to date while handlers run. All maps are switched at
    /// once, so the blocks see either all that a run of a handler wrote, or none of it.
    pub fn enter(
        &mut self,
        blocks: &Footprint,
        recipes: &mut dyn RecipeRunner,
    ) -> Result<(), Abort> {
        let Some(Maps { control, .. }) = self.maps else { return Ok(()) };
        let mut switches = 0;
        for &id in &blocks.uses {
            match (self.module[id].home, self.home(id)) {
                (rtap_ir::Home::Changes { epochs: true, .. }, _) => switches |= abi::GATE_EPOCH,
                (_, Access::Slot(slot)) => slot.enter(),
                (_, Access::Shared(shared)) => {
                    shared.enter();
                    switches |= if blocks.clears.contains(&id) { shared.switch() } else { 0 };
                }
                _ => {}
            }
        }
        if switches == 0 {
            return Ok(());
        }
        let old_epoch = control.side(abi::GATE_EPOCH);
        control.switch(switches);
        control.await_handlers()?;
        let mut result = Ok(());
        for &id in &blocks.clears {
            if let Access::Shared(shared) = self.home(id)
                && shared.switch() != 0
            {
                result = result.and(shared.detach(recipes));
            }
        }
        if switches & abi::GATE_EPOCH != 0 {
            // Those that the blocks do not use have switched too, and stores must stay in order.
            result = result.and(self.drain(|epochs| epochs.then_some(old_epoch), recipes));
        }
        result
    }

    /// Commits what the blocks did, and forgets what they saw.
    pub fn leave(&mut self) {
        for home in &mut self.homes {
            match home {
                Access::Table(_) => {}
                Access::Slot(slot) => slot.leave(),
                Access::Shared(shared) => shared.leave(),
            }
        }
    }

    /// Takes in the last changes, once no handler runs any more.
    pub fn take_last_changes(&mut self, recipes: &mut dyn RecipeRunner) -> Result<(), Abort> {
        let Some(Maps { control, .. }) = self.maps else { return Ok(()) };
        let epoch = control.side(abi::GATE_EPOCH);
        self.drain(|epochs| Some(if epochs { epoch } else { 0 }), recipes)
    }

    fn drain(
        &mut self,
        pick_map: impl Fn(bool) -> Option<usize>,
        recipes: &mut dyn RecipeRunner,
    ) -> Result<(), Abort> {
        let mut result = Ok(());
        for (id, global) in self.module.globals.iter_enumerated() {
            if let rtap_ir::Home::Changes { epochs, .. } = global.home
                && let Some(epoch) = pick_map(epochs)
                && let Some((maps, map)) = self.maps.zip(self.map(id, epoch))
                && let Access::Table(table) = self.home(id)
            {
                let small_keys = maps.get(MapRole::SmallKeys { global: id, epoch: epoch as u8 });
                result = result.and(changes::drain(map, small_keys, table, recipes));
            }
        }
        result
    }
}

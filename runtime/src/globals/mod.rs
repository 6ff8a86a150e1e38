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
use crate::datum::Datum;
use crate::interpreter::Abort;
use crate::kernel::Maps;
use crate::sys::map::Map;
pub(crate) use encoding::Speller;
pub(crate) use footprint::Footprint;
use shared::Shared;
use slot::Slot;
pub(crate) use table::{Element, Key, Table};

fn map_failure(global: &Global, cause: &io::Error) -> Error {
    Error::cannot(format_args!("use the map of `{}`", global.name), cause).at(global.span)
}

/// One global. A write that gives `false` or `None` found the array full.
pub(crate) enum Home<'a> {
    Table(Table<'a>),
    Slot(Slot<'a>),
    Shared(Box<Shared<'a>>),
}

impl<'a> Home<'a> {
    pub fn get(
        &mut self,
        key: &[Datum],
        speller: &mut dyn Speller,
    ) -> Result<Option<&Element>, Abort> {
        match self {
            Home::Table(table) => Ok(table.get(key)),
            Home::Slot(slot) => Ok(Some(slot.get())),
            Home::Shared(shared) => shared.get(key, speller),
        }
    }

    pub fn all(&mut self, speller: &mut dyn Speller) -> Result<&Table<'a>, Abort> {
        match self {
            Home::Table(table) => Ok(table),
            Home::Slot(_) => Err(Error::bug("a number is used as an array").into()),
            Home::Shared(shared) => shared.all(speller),
        }
    }

    pub fn store(
        &mut self,
        key: &[Datum],
        value: Datum,
        speller: &mut dyn Speller,
    ) -> Result<bool, Abort> {
        match self {
            Home::Table(table) => {
                Ok(table.update(key, |element| *element = Element::Value(value)).is_some())
            }
            Home::Slot(slot) => {
                slot.store(value.long());
                Ok(true)
            }
            Home::Shared(shared) => shared.store(key, value, speller),
        }
    }

    /// As [`Element::add`].
    pub fn add(
        &mut self,
        key: &[Datum],
        amount: i64,
        speller: &mut dyn Speller,
    ) -> Result<Option<i64>, Abort> {
        match self {
            Home::Table(table) => {
                let global = table.global();
                Ok(table.update(key, |element| element.add(amount, global)))
            }
            Home::Slot(slot) => Ok(Some(slot.add(amount))),
            Home::Shared(shared) => shared.add(key, amount, speller),
        }
    }

    pub fn remove(&mut self, key: &[Datum], speller: &mut dyn Speller) -> Result<(), Abort> {
        match self {
            Home::Table(table) => table.remove(key),
            Home::Slot(slot) => slot.store(0),
            Home::Shared(shared) => shared.remove(key, speller)?,
        }
        Ok(())
    }

    pub fn clear(&mut self, speller: &mut dyn Speller) -> Result<(), Abort> {
        match self {
            Home::Table(table) => table.clear(),
            Home::Slot(slot) => slot.store(0),
            Home::Shared(shared) => shared.clear(speller)?,
        }
        Ok(())
    }
}

pub(crate) struct Globals<'a> {
    module: &'a Module,
    maps: Option<&'a Maps>,
    homes: IndexVec<GlobalId, Home<'a>>,
    /// Those that are fresh in each run.
    fresh: Vec<GlobalId>,
}

impl<'a> Globals<'a> {
    /// A global that no loaded handler has a map for lives in userspace.
    pub fn new(
        module: &'a Module,
        maps: Option<&'a Maps>,
        speller: &mut dyn Speller,
    ) -> Result<Globals<'a>, Abort> {
        let mut globals = Globals { module, maps, homes: IndexVec::new(), fresh: Vec::new() };
        for (id, global) in module.globals.iter_enumerated() {
            let home = match (global.home, maps, globals.map(id, 0)) {
                (rtap_ir::Home::Slot { index, additive }, Some(maps), _) => {
                    let word = maps.control.word(abi::slot_offset(module, index));
                    Home::Slot(Slot::new(word, additive))
                }
                (rtap_ir::Home::Shared { switch, additive }, Some(maps), Some(first)) => {
                    let second = globals.map(id, 1);
                    let (both, switch) = ([first, second.unwrap_or(first)], second.and(switch));
                    Home::Shared(Shared::new(global, &maps.control, both, switch, additive).into())
                }
                _ => Home::Table(Table::new(global)),
            };
            globals.homes.push(home);
            globals.fresh.extend((global.home == rtap_ir::Home::Run).then_some(id));
            globals.initialise(id, speller)?;
        }
        Ok(globals)
    }

    fn initialise(&mut self, id: GlobalId, speller: &mut dyn Speller) -> Result<(), Abort> {
        if let Some(initial) = self.module[id].initial.clone() {
            self.home(id).store(&[], initial.into(), speller)?;
        }
        Ok(())
    }

    pub fn home(&mut self, id: GlobalId) -> &mut Home<'a> {
        &mut self.homes[id]
    }

    fn map(&self, global: GlobalId, epoch: usize) -> Option<&'a Map> {
        self.maps?.get(MapRole::Global { global, epoch: epoch as u8 })
    }

    /// Resets the globals that are fresh in each run of a block.
    pub fn refresh(&mut self, speller: &mut dyn Speller) -> Result<(), Abort> {
        for id in self.fresh.clone() {
            self.home(id).clear(speller)?;
            self.initialise(id, speller)?;
        }
        Ok(())
    }

    /// Brings the globals of some blocks up to date while handlers run. All maps are switched at
    /// once, so the blocks see either all that a run of a handler wrote, or none of it.
    pub fn enter(&mut self, blocks: &Footprint, speller: &mut dyn Speller) -> Result<(), Abort> {
        let Some(Maps { control, .. }) = self.maps else { return Ok(()) };
        let mut switches = 0;
        for &id in &blocks.uses {
            match (self.module[id].home, self.home(id)) {
                (rtap_ir::Home::Changes { epochs: true, .. }, _) => switches |= abi::GATE_EPOCH,
                (_, Home::Slot(slot)) => slot.enter(),
                (_, Home::Shared(shared)) => {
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
            if let Home::Shared(shared) = self.home(id)
                && shared.switch() != 0
            {
                result = result.and(shared.detach(speller));
            }
        }
        if switches & abi::GATE_EPOCH != 0 {
            // Those that the blocks do not use have switched too, and stores must stay in order.
            result = result.and(self.drain(|epochs| epochs.then_some(old_epoch), speller));
        }
        result
    }

    /// Commits what the blocks did, and forgets what they saw.
    pub fn leave(&mut self) {
        for home in &mut self.homes {
            match home {
                Home::Table(_) => {}
                Home::Slot(slot) => slot.leave(),
                Home::Shared(shared) => shared.leave(),
            }
        }
    }

    /// Takes in the last changes, once no handler runs any more.
    pub fn settle(&mut self, speller: &mut dyn Speller) -> Result<(), Abort> {
        let Some(Maps { control, .. }) = self.maps else { return Ok(()) };
        let epoch = control.side(abi::GATE_EPOCH);
        self.drain(|epochs| Some(if epochs { epoch } else { 0 }), speller)
    }

    fn drain(
        &mut self,
        pick_map: impl Fn(bool) -> Option<usize>,
        speller: &mut dyn Speller,
    ) -> Result<(), Abort> {
        let mut result = Ok(());
        for (id, global) in self.module.globals.iter_enumerated() {
            if let rtap_ir::Home::Changes { epochs, .. } = global.home
                && let Some(epoch) = pick_map(epochs)
                && let Some((maps, map)) = self.maps.zip(self.map(id, epoch))
                && let Home::Table(table) = self.home(id)
            {
                let small_keys = maps.get(MapRole::SmallKeys { global: id, epoch: epoch as u8 });
                result = result.and(changes::drain(map, small_keys, table, speller));
            }
        }
        result
    }
}

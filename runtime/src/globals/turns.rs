//! Gives timers their turn among the handlers' runs.

use std::os::fd::AsFd;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::SeqCst;

use rtap_ir::abi::{self, Loss};
use rtap_ir::{GlobalId, Home, IndexVec, MapRole, ProgramKind};

use super::footprint::Role;
use super::log::Log;
use super::quarters::{Originals, Side, Version};
use super::unnamed::Unnamed;
use super::{Footprint, Globals, RecipeRunner, patiently};
use crate::Error;
use crate::abort::Abort;
use crate::load::{Handlers, Maps};
use crate::sys::bpf;

/// What is kept while tracing.
pub(crate) struct Kernel<'a> {
    pub(super) maps: &'a Maps,
    instant: Option<std::os::fd::OwnedFd>,
    /// Counts the turns that timers have missed.
    missed: Option<&'a AtomicU64>,
    pub(super) log: Option<Log>,
    /// The version of its table that each side of a published global holds.
    published: IndexVec<GlobalId, [Option<u64>; 2]>,
    /// Of what a pausing block has downloaded.
    originals: IndexVec<GlobalId, Originals>,
    unnamed: IndexVec<GlobalId, Unnamed<'a>>,
}

impl<'a> Kernel<'a> {
    pub fn new(maps: &'a Maps, handlers: &Handlers<'a>) -> Result<Kernel<'a>, Error> {
        let module = &handlers.program.module;
        let instant = handlers.loaded().find(|(program, _)| program.kind == ProgramKind::Instant);
        let missed = instant
            .map(|(it, _)| maps.control.word(abi::loss_offset(module, it.subject, Loss::Lock)));
        let instant = instant.map(|(_, fd)| fd.try_clone()).transpose();
        Ok(Kernel {
            maps,
            instant: instant.map_err(|cause| Error::cannot("keep the timers' program", &cause))?,
            missed,
            log: Log::open(maps)?,
            published: module.per_global([None; 2]),
            originals: module.globals.iter().map(|_| Originals::default()).collect(),
            unnamed: module.globals.iter().map(Unnamed::new).collect(),
        })
    }

    /// Has the kernel flip the epoch and do the timers' part. Says whether it got its lock in time.
    fn run_instant(&self, turns: u64) -> Result<bool, Error> {
        let program = self.instant.as_ref().ok_or_else(|| Error::bug("timers have no program"))?;
        let control = &self.maps.control;
        let epoch = control.side(abi::GATE_EPOCH);
        // It gives up at once if this thread has preempted the lock's owner.
        let outcome = patiently(|| match bpf::test_run(program.as_fd(), &[turns]) {
            Err(cause) => Some(Err(Error::cannot("run a timer's part in the kernel", &cause))),
            Ok(_) if control.side(abi::GATE_EPOCH) != epoch => Some(Ok(true)),
            Ok(_) => (control.read(abi::EXITED) != 0).then_some(Ok(false)),
        });
        outcome.unwrap_or_else(|| {
            self.missed.inspect(|count| _ = count.fetch_add(1, SeqCst));
            Ok(false)
        })
    }
}

/// What became of some blocks' wish for a turn.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Entry {
    /// They must not run.
    Missed,
    /// Their instant is this one. It has ended an epoch, unless they use nothing that handlers do.
    Now { ended: Option<usize> },
    /// Their instant is when they have run.
    Later,
}

impl<'a> Globals<'a> {
    fn side(&self, maps: &'a Maps, id: GlobalId, side: usize) -> Side<'a> {
        Side::new(maps, self.module, id, side)
    }

    /// Puts in the kernel what `begin` has left.
    pub fn hand_over(&mut self) -> Result<(), Error> {
        let Some(kernel) = &mut self.kernel else { return Ok(()) };
        for (id, table) in
            self.tables.iter_enumerated().filter(|(_, it)| it.global().home.is_resident())
        {
            Side::new(kernel.maps, self.module, id, 0).upload(table, &Originals::default())?;
            kernel.published[id][0] = Some(table.version());
        }
        Ok(())
    }

    /// Gives blocks their turn. [`Globals::catch_up`] must follow, and after them [`Globals::leave`].
    pub fn enter(&mut self, blocks: &Footprint) -> Result<Entry, Error> {
        let Some(kernel) = &self.kernel else { return Ok(Entry::Now { ended: None }) };
        let control = &kernel.maps.control;
        let epoch = control.side(abi::GATE_EPOCH);
        match blocks.role {
            Role::Apart => return Ok(Entry::Now { ended: None }),
            Role::Publishing => return Ok(Entry::Later),
            Role::Watching if blocks.turns == 0 => control.switch(abi::GATE_EPOCH),
            Role::Watching if kernel.run_instant(blocks.turns)? => {}
            Role::Watching => return Ok(Entry::Missed),
            Role::Pausing => {
                let pause = |lock: &AtomicU64| {
                    lock.compare_exchange(0, abi::PAUSED as u64, SeqCst, SeqCst).ok()
                };
                if let Some(lock) = self.lock_of(blocks) {
                    patiently(|| pause(lock)).ok_or_else(|| Error::error("a timer cannot have its turn: a handler holds its lock and stands still"))?;
                }
                control.switch(abi::GATE_EPOCH);
            }
        }
        self.await_earlier_runs()?;
        Ok(Entry::Now { ended: Some(epoch) })
    }

    fn lock_of(&self, blocks: &Footprint) -> Option<&'a AtomicU64> {
        let mut locked = blocks
            .looks
            .iter()
            .chain(&blocks.writes)
            .filter(|&&id| self.module[id].home.is_locked());
        let lock = self.module.lock_of(*locked.next()?)?;
        Some(self.kernel.as_ref()?.maps.control.word(abi::lock_offset(self.module, lock)))
    }

    fn await_earlier_runs(&self) -> Result<(), Error> {
        let Some(Kernel { maps, .. }) = self.kernel else { return Ok(()) };
        let has_sides = self.module.globals.iter().any(|global| global.home.side_bit().is_some());
        if has_sides || maps.get(MapRole::Ring).is_some() {
            maps.await_runs(self.module.switching)
        } else {
            Ok(())
        }
    }

    /// Fetches what the kernel holds of the globals that some blocks use.
    pub fn catch_up(
        &mut self,
        blocks: &Footprint,
        recipes: &mut dyn RecipeRunner,
    ) -> Result<(), Abort> {
        let mut result = self.release(blocks.looks.union(&blocks.writes).copied(), recipes);
        let Some(kernel) = &mut self.kernel else { return result };
        for &id in &blocks.looks {
            let (version, originals) = match self.module[id].home {
                Home::Locked { .. } if blocks.role == Role::Pausing => {
                    (Version::Current, Some(&mut kernel.originals[id]))
                }
                Home::Locked { .. } => (Version::Snapshot, None),
                Home::Owned { .. } => (Version::Current, None),
                _ => continue,
            };
            let side = Side::new(kernel.maps, self.module, id, 0);
            result = result.and(side.download(version, &mut self.tables[id], originals, recipes));
        }
        result
    }

    /// Takes in the changes of an epoch that has ended, whoever wants them, as the next switch
    /// brings handlers back to their side.
    pub fn take_epoch(
        &mut self,
        epoch: usize,
        recipes: &mut dyn RecipeRunner,
    ) -> Result<(), Abort> {
        let drained = self.drain(epoch, |epochs| epochs, recipes);
        let log = self.kernel.as_mut().and_then(|kernel| kernel.log.as_mut());
        drained.and(log.map_or(Ok(()), |log| log.take_epoch(epoch, &mut self.tables, recipes)))
    }

    fn drain(
        &mut self,
        epoch: usize,
        is_wanted: fn(bool) -> bool,
        recipes: &mut dyn RecipeRunner,
    ) -> Result<(), Abort> {
        let Some(Kernel { maps, unnamed, .. }) = &mut self.kernel else { return Ok(()) };
        let mut result = Ok(());
        for (id, global) in self.module.globals.iter_enumerated() {
            if matches!(global.home, Home::Changes { epochs, .. } if is_wanted(epochs)) {
                let side = Side::new(maps, self.module, id, epoch);
                result = result.and(side.drain(&mut self.tables[id], &mut unnamed[id], recipes));
            }
        }
        result
    }

    /// Takes in the changes to some globals that have waited for names.
    fn release(
        &mut self,
        globals: impl Iterator<Item = GlobalId>,
        recipes: &mut dyn RecipeRunner,
    ) -> Result<(), Abort> {
        let Some(Kernel { unnamed, .. }) = &mut self.kernel else { return Ok(()) };
        let mut result = Ok(());
        for id in globals {
            result = result.and(unnamed[id].release(&mut self.tables[id], recipes));
        }
        result
    }

    /// Lets handlers see what the blocks have done. Gives the epoch that this ends, if it ends one.
    pub fn leave(&mut self, blocks: &Footprint) -> Result<Option<usize>, Error> {
        let lock = self.lock_of(blocks);
        let Some(kernel) = &mut self.kernel else { return Ok(None) };
        match blocks.role {
            Role::Apart | Role::Watching => Ok(None),
            Role::Publishing => self.publish(blocks),
            Role::Pausing => {
                let mut written =
                    blocks.writes.iter().filter(|&&id| self.module[id].home.is_locked());
                let uploaded = written.try_for_each(|&id| {
                    Side::new(kernel.maps, self.module, id, 0)
                        .upload(&self.tables[id], &kernel.originals[id])
                });
                lock.inspect(|lock| lock.store(0, SeqCst));
                kernel.originals.iter_mut().for_each(|originals| *originals = Originals::default());
                uploaded.map(|()| None)
            }
        }
    }

    fn publish(&mut self, blocks: &Footprint) -> Result<Option<usize>, Error> {
        let Some(Kernel { maps, published, .. }) = &mut self.kernel else { return Ok(None) };
        let is_switched =
            |id: &GlobalId| self.module[*id].home == Home::Published { switched: true };
        let (used, epoch) = (maps.control.side(abi::GATE_COPY), maps.control.side(abi::GATE_EPOCH));
        let version = |id: GlobalId| Some(self.tables[id].version());
        if blocks
            .writes
            .iter()
            .copied()
            .filter(is_switched)
            .all(|id| published[id][used] == version(id))
        {
            return Ok(None);
        }
        for id in self.tables.indices().filter(is_switched) {
            if std::mem::replace(&mut published[id][1 - used], version(id)) != version(id) {
                Side::new(maps, self.module, id, 1 - used)
                    .upload(&self.tables[id], &Originals::default())?;
            }
        }
        maps.control.switch(abi::GATE_COPY | abi::GATE_EPOCH);
        self.await_earlier_runs().map(|()| Some(epoch))
    }

    /// Takes in what the last `blocks` need, once no handler runs any more.
    pub fn take_last_changes(
        &mut self,
        blocks: &Footprint,
        recipes: &mut dyn RecipeRunner,
    ) -> Result<(), Abort> {
        let Some(Kernel { maps, .. }) = self.kernel else { return Ok(()) };
        let mut result = self.drain(maps.control.side(abi::GATE_EPOCH), |_| true, recipes);
        result = result.and(self.release(self.module.globals.indices(), recipes));
        for &id in &blocks.looks {
            if let Home::Owned { .. } | Home::Locked { .. } = self.module[id].home {
                let side = self.side(maps, id, 0);
                result = result.and(side.download(
                    Version::Current,
                    &mut self.tables[id],
                    None,
                    recipes,
                ));
            }
        }
        result
    }
}

//! The ring that carries records from handlers, in one order for all CPUs.

use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::atomic::Ordering::Acquire;

use aya::maps::{MapData, RingBuf};
use rtap_ir::MapRole;

use super::Maps;
use crate::Error;
use crate::sys::memory::SharedMemory;

/// What the kernel puts before each record.
const HEADER: usize = 8;

pub(crate) struct Ring {
    records: RingBuf<MapData>,
    fd: OwnedFd,
    /// The bytes that have been read, ever.
    position: u64,
}

impl Ring {
    pub fn open(maps: &Maps, role: MapRole) -> Result<Option<Ring>, Error> {
        let Some(map) = maps.get(role) else { return Ok(None) };
        let duplicate = || {
            let fd = map.as_fd().try_clone_to_owned();
            fd.map_err(|cause| Error::cannot("open the ring", &cause))
        };
        let records = MapData::from_fd(duplicate()?)
            .and_then(|data| RingBuf::try_from(aya::maps::Map::RingBuf(data)))
            .map_err(|error| Error::error(format!("cannot map the ring into memory: {error}")))?;
        Ok(Some(Ring { records, fd: duplicate()?, position: 0 }))
    }

    /// Readable while there are records.
    pub fn as_fd(&self) -> BorrowedFd<'_> {
        self.fd.as_fd()
    }

    pub fn position(&self) -> u64 {
        self.position
    }

    /// Visits the next record, and says whether there was one.
    pub fn read(&mut self, visit: impl FnOnce(&[u8])) -> bool {
        let Some(record) = self.records.next() else { return false };
        self.position += (HEADER + record.len().next_multiple_of(HEADER)) as u64;
        visit(&record);
        true
    }

    pub fn end(&self) -> Result<RingEnd, Error> {
        // The reader's position has the first page, and the writers' the second.
        let page = SharedMemory::map_read_only(self.as_fd(), rustix::param::page_size(), 8);
        page.map(RingEnd).map_err(|cause| Error::cannot("map the ring into memory", &cause))
    }
}

/// How far handlers have written, which aya does not tell.
pub(crate) struct RingEnd(SharedMemory);

impl RingEnd {
    /// What [`Ring::position`] will be once all the records that there are now have been read.
    pub fn position(&self) -> u64 {
        self.0.words()[0].load(Acquire)
    }
}

//! The ring that carries records from handlers, in one order for all CPUs.

use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

use aya::maps::{MapData, RingBuf};
use rtap_ir::MapRole;

use super::Maps;
use crate::Error;

/// What the kernel puts before each record.
const HEADER: usize = 8;

pub(crate) struct Ring {
    records: RingBuf<MapData>,
    fd: OwnedFd,
    size: usize,
}

impl Ring {
    pub fn open(maps: &Maps) -> Result<Option<Ring>, Error> {
        let Some(map) = maps.get(MapRole::Ring) else { return Ok(None) };
        let duplicate = || {
            let fd = map.as_fd().try_clone_to_owned();
            fd.map_err(|cause| Error::cannot("open the ring", &cause))
        };
        let records = MapData::from_fd(duplicate()?)
            .and_then(|data| RingBuf::try_from(aya::maps::Map::RingBuf(data)))
            .map_err(|error| Error::error(format!("cannot map the ring into memory: {error}")))?;
        Ok(Some(Ring { records, fd: duplicate()?, size: maps.ring_size as usize }))
    }

    pub fn size(&self) -> usize {
        self.size
    }

    /// Readable while there are records.
    pub fn as_fd(&self) -> BorrowedFd<'_> {
        self.fd.as_fd()
    }

    /// Whether a pause is unsafe after a batch of this size.
    pub fn fills_quickly(&self, batch: usize) -> bool {
        batch > self.size / 16
    }

    /// Visits the records that are there now, and gives their size. It ends even in a flood.
    pub fn read(&mut self, mut visit: impl FnMut(&[u8])) -> usize {
        let mut read = 0;
        while read < self.size
            && let Some(record) = self.records.next()
        {
            read += HEADER + record.len().next_multiple_of(HEADER);
            visit(&record);
        }
        read
    }
}

//! Memory that is shared with the kernel: an mmappable array, or the buffer of a perf event.

use std::io;
use std::os::fd::{AsRawFd, BorrowedFd};
use std::sync::atomic::{AtomicU32, AtomicU64};

use memmap2::{MmapOptions, MmapRaw};

#[derive(Debug)]
pub struct SharedMemory(MmapRaw);

impl SharedMemory {
    /// Maps the first `bytes` of `fd`, for reading and writing.
    pub fn map(fd: BorrowedFd<'_>, bytes: usize) -> io::Result<SharedMemory> {
        SharedMemory::map_from(fd, 0, bytes)
    }

    pub fn map_from(fd: BorrowedFd<'_>, offset: usize, bytes: usize) -> io::Result<SharedMemory> {
        MmapOptions::new()
            .offset(offset as u64)
            .len(bytes)
            .map_raw(fd.as_raw_fd())
            .map(SharedMemory)
    }

    /// Maps `bytes` of `fd` from `offset` on. Its words may only be loaded.
    pub fn map_read_only(
        fd: BorrowedFd<'_>,
        offset: usize,
        bytes: usize,
    ) -> io::Result<SharedMemory> {
        MmapOptions::new()
            .offset(offset as u64)
            .len(bytes)
            .map_raw_read_only(fd.as_raw_fd())
            .map(SharedMemory)
    }

    pub fn words(&self) -> &[AtomicU64] {
        // SAFETY: the mapping is aligned and lives as long as `self`, and atomics allow for the
        // kernel's writes.
        unsafe { std::slice::from_raw_parts(self.0.as_ptr().cast(), self.0.len() / 8) }
    }

    /// One thread must not use a half while another uses its word.
    pub fn halves(&self) -> &[AtomicU32] {
        // SAFETY: as for the words.
        unsafe { std::slice::from_raw_parts(self.0.as_ptr().cast(), self.0.len() / 4) }
    }
}

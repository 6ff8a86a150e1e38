//! Learns what processes map as code, as it happens, from perf records.

use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::atomic::{AtomicBool, Ordering};

use aya_obj::generated::{perf_event_mmap_page, perf_event_type, perf_sw_ids, perf_type_id};
use rtap_images::Mapping;
use rustix::param::page_size;

use crate::sys::memory::SharedMemory;
use crate::sys::perf;

/// The records follow one page of control words.
const DATA_PAGES: usize = 16;

/// The records of one CPU.
pub struct Feed {
    event: OwnedFd,
    memory: SharedMemory,
    has_lost: AtomicBool,
}

impl AsFd for Feed {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.event.as_fd()
    }
}

impl Feed {
    /// One for each CPU: of a process and all that it starts, or of the whole machine.
    pub fn open_all(process: Option<u32>) -> io::Result<Vec<Feed>> {
        let kind = perf_type_id::PERF_TYPE_SOFTWARE as u32;
        let mut attr = perf::attributes(kind, perf_sw_ids::PERF_COUNT_SW_DUMMY as u64);
        attr.set_mmap(1);
        attr.set_mmap2(1);
        attr.set_inherit(process.is_some().into());
        // Wake at once: a table has to be in the kernel before the new code runs.
        attr.set_watermark(1);
        attr.__bindgen_anon_2.wakeup_watermark = 1;
        let open = |cpu| {
            let event = perf::open(&attr, process, Some(cpu))?;
            Ok(Feed {
                memory: SharedMemory::map(event.as_fd(), (1 + DATA_PAGES) * page_size())?,
                event,
                has_lost: false.into(),
            })
        };
        perf::online_cpus()?.into_iter().map(open).collect()
    }

    /// Whether some records have found no room.
    pub fn has_lost(&self) -> bool {
        self.has_lost.load(Ordering::Relaxed)
    }

    /// Takes the waiting records, and says whether there were any, of whatever kind.
    pub fn drain(&self, mappings: &mut Vec<Mapping>) -> bool {
        let (control, data) = self.memory.words().split_at(page_size() / 8);
        let head = control[std::mem::offset_of!(perf_event_mmap_page, data_head) / 8]
            .load(Ordering::Acquire);
        let tail = &control[std::mem::offset_of!(perf_event_mmap_page, data_tail) / 8];
        let first = tail.load(Ordering::Relaxed);
        let mut at = first;
        while at < head {
            let word = |n: u64| data[(at / 8 + n) as usize % data.len()].load(Ordering::Relaxed);
            let (kind, size) = (word(0) as u32, (word(0) >> 48).max(8));
            self.has_lost
                .fetch_or(kind == perf_event_type::PERF_RECORD_LOST as u32, Ordering::Relaxed);
            if kind == perf_event_type::PERF_RECORD_MMAP2 as u32 {
                let name = (9..size / 8).flat_map(|n| word(n).to_ne_bytes());
                let name: Vec<u8> = name.take_while(|&byte| byte != 0).collect();
                let range = word(2)..word(2).wrapping_add(word(3));
                let mapping = Mapping::new(word(1) as u32, range, word(4), &name);
                mappings.extend(mapping.map(|it| Mapping { inode: Some(word(6)), ..it }));
            }
            at += size;
        }
        tail.store(head, Ordering::Release);
        first != head
    }
}

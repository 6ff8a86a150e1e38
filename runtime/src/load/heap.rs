//! The [`heap`](rtap_ir::heap) and the lanes as userspace reaches them, and the heap's growth.

use std::io;
use std::os::fd::{AsFd, AsRawFd};
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicU32, AtomicU64};
use std::sync::{Arc, Mutex, OnceLock, PoisonError};
use std::thread;

use aya_obj::generated::BPF_F_MMAPABLE;
use rtap_ir::abi;
use rtap_ir::heap::{CHUNK_BYTES, Layout};

use super::Control;
use crate::Error;
use crate::sys::map::{Map, MapSpec};
use crate::sys::memory::SharedMemory;

/// What is mapped counts as the process's memory, so the first part is mapped as it is used.
const WINDOW: u32 = 256 << 10;

pub(crate) struct Heap {
    first: Map,
    /// Its references, and how many bytes past any of them can be used.
    first_nodes: std::ops::Range<u32>,
    slack: u32,
    windows: Vec<OnceLock<SharedMemory>>,
    list: Option<Arc<Map>>,
    chunks: Vec<OnceLock<SharedMemory>>,
    /// How many of those there are.
    added: Mutex<usize>,
}

pub(super) fn chunk_spec(bytes: u32) -> MapSpec<'static> {
    MapSpec { flags: BPF_F_MMAPABLE, ..MapSpec::array("rtap_chunk", bytes, 1) }
}

impl Heap {
    pub(super) fn new(layout: &Layout, first: Map, list: Option<Map>, control: &Control) -> Heap {
        let first_nodes = layout.first_node..layout.heap_bytes;
        control.word(abi::HEAP_USED).store(layout.first_node.into(), SeqCst);
        control
            .word(abi::GROW_AT)
            .store((layout.first_node + first_nodes.len() as u32 / 4).into(), SeqCst);
        control.word(abi::HEAP_END).store(layout.heap_bytes.into(), SeqCst);
        control.word(abi::LANES_USED).store(layout.first_lane.into(), SeqCst);
        let cells = |count: u32| (0..count).map(|_| OnceLock::new()).collect();
        Heap {
            first,
            first_nodes,
            slack: layout.slack,
            windows: cells(layout.heap_bytes.div_ceil(WINDOW)),
            list: list.map(Arc::new),
            chunks: cells(layout.chunks),
            added: Mutex::default(),
        }
    }

    /// The memory that a reference is in, and its offset there.
    fn locate(&self, reference: u32) -> Result<(&SharedMemory, usize), Error> {
        if let Some(beyond) = reference.checked_sub(self.first_nodes.end) {
            let chunk = self.chunks.get((beyond / CHUNK_BYTES) as usize).and_then(OnceLock::get);
            let chunk = chunk.ok_or_else(|| Error::bug("a reference leads out of the heap"))?;
            return Ok((chunk, (beyond % CHUNK_BYTES) as usize));
        }
        let (window, within) = (&self.windows[(reference / WINDOW) as usize], reference % WINDOW);
        if let Some(memory) = window.get() {
            return Ok((memory, within as usize));
        }
        let start = reference - within;
        let bytes = WINDOW.min(self.first_nodes.end - start) + self.slack;
        let memory = SharedMemory::map_from(self.first.as_fd(), start as usize, bytes as usize)
            .map_err(|cause| Error::cannot("map the globals into memory", &cause))?;
        Ok((window.get_or_init(|| memory), within as usize))
    }

    /// A node, a scalar or the start of a header, and whatever follows it.
    pub fn words(&self, reference: u32) -> Result<&[AtomicU64], Error> {
        self.locate(reference).map(|(memory, offset)| &memory.words()[offset / 8..])
    }

    /// The link that lies at an offset from a reference.
    pub fn link(&self, reference: u32, offset: u32) -> Result<&AtomicU32, Error> {
        self.locate(reference)
            .map(|(memory, start)| &memory.halves()[(start + offset as usize) / 4])
    }

    /// The reference of a new node.
    pub fn allocate(&self, bytes: u32, control: &Control) -> Result<u32, Error> {
        let reference = control.word(abi::HEAP_USED).fetch_add(bytes.into(), SeqCst);
        if reference + u64::from(bytes) > control.read(abi::GROW_AT) {
            self.grow(control)
                .map_err(|cause| Error::cannot("make room for the arrays in the kernel", &cause))?;
        }
        u32::try_from(reference).map_err(|_| Error::error("the arrays have outgrown 4 GB"))
    }

    /// Adds chunks until there is room to spare, if that is due.
    pub fn grow(&self, control: &Control) -> io::Result<()> {
        let Some(list) = &self.list else { return Ok(()) };
        let mut added = self.added.lock().unwrap_or_else(PoisonError::into_inner);
        while let used = control.read(abi::HEAP_USED)
            && used > control.read(abi::GROW_AT)
        {
            let spare = (used / 2).max(2 * self.first_nodes.len() as u64);
            let wanted =
                (used + spare - u64::from(self.first_nodes.end)).div_ceil(CHUNK_BYTES.into());
            while *added < self.chunks.len().min(wanted as usize) {
                let chunk = Map::create(&chunk_spec(CHUNK_BYTES + self.slack))?;
                let memory = SharedMemory::map(chunk.as_fd(), chunk.value_size())?;
                hand_over(chunk, *added as u32, list)?;
                _ = self.chunks[*added].set(memory);
                *added += 1;
                control.word(abi::HEAP_END).fetch_add(CHUNK_BYTES.into(), SeqCst);
            }
            let is_whole = *added == self.chunks.len();
            control
                .word(abi::GROW_AT)
                .store(if is_whole { u64::MAX / 2 } else { used + spare / 4 }, SeqCst);
        }
        Ok(())
    }
}

/// The update takes effect at once, but returns only after a grace period, so a thread makes it.
fn hand_over(chunk: Map, nth: u32, list: &Arc<Map>) -> io::Result<()> {
    let (key, shared) = (nth.to_le_bytes(), Arc::clone(list));
    let update = move || shared.update(&key, &chunk.as_fd().as_raw_fd().to_le_bytes());
    let updater = thread::Builder::new().spawn(update)?;
    while !list.lookup(&key, &mut [0; 4])? {
        if updater.is_finished() {
            return updater.join().unwrap_or_else(|_| Err(io::ErrorKind::Other.into()));
        }
        thread::sleep(std::time::Duration::from_micros(50));
    }
    Ok(())
}

/// The lanes of all CPUs.
pub(crate) struct Lanes {
    map: Map,
    cpus: usize,
    memory: OnceLock<SharedMemory>,
}

impl Lanes {
    pub(super) fn new(map: Map, cpus: usize) -> Lanes {
        Lanes { map, cpus, memory: OnceLock::new() }
    }

    /// Each CPU's words from an offset on.
    pub fn at(&self, offset: u32) -> Result<impl Iterator<Item = &[AtomicU64]>, Error> {
        let memory = match self.memory.get() {
            Some(memory) => memory,
            None => {
                let memory = SharedMemory::map(self.map.as_fd(), self.cpus * self.map.value_size())
                    .map_err(|cause| Error::cannot("map the globals into memory", &cause))?;
                self.memory.get_or_init(|| memory)
            }
        };
        Ok(memory
            .words()
            .chunks(self.map.value_size() / 8)
            .map(move |cpu| &cpu[offset as usize / 8..]))
    }
}

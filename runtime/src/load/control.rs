//! The control block: the gate, the settings that handlers read, and their counters.

use std::io;
use std::os::fd::{AsFd, AsRawFd};
use std::sync::OnceLock;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicU64};

use aya_obj::generated::bpf_map_type;
use rtap_ir::{Module, abi};

use crate::Error;
use crate::machine::{Pids, kallsyms};
use crate::sys::map::{Map, MapSpec};
use crate::sys::memory::SharedMemory;
use crate::sys::{clock, random};

/// A smaller change in the clocks' distance is noise, which would make the wall clock jitter.
const CLOCK_STEP_NANOSECONDS: u64 = 10_000_000;

pub(crate) struct Control {
    memory: SharedMemory,
    /// A map of maps, and a map to store in it.
    barrier: OnceLock<(Map, Map)>,
    /// The runtime has closed the gate, and not a handler.
    closed_here: AtomicBool,
}

impl Control {
    pub(super) fn map(map: &Map) -> io::Result<Control> {
        let memory = SharedMemory::map(map.as_fd(), map.value_size())?;
        Ok(Control { memory, barrier: OnceLock::new(), closed_here: false.into() })
    }

    pub fn word(&self, offset: u32) -> &AtomicU64 {
        &self.memory.words()[offset as usize / 8]
    }

    /// Fills in what handlers read.
    pub fn prepare(&self, module: &Module, pids: Pids, ring_size: usize) -> Result<(), Error> {
        self.word(abi::TARGET).store(pids.target.into(), SeqCst);
        self.word(abi::OWN_PID).store(pids.own.into(), SeqCst);
        self.word(abi::WAKE_THRESHOLD).store(ring_size as u64 / 8, SeqCst);
        self.word(abi::SEED).store(u64::from(random()) << 32 | u64::from(random()), SeqCst);
        self.align_clocks();
        for (id, symbol) in module.symbols.iter_enumerated() {
            self.word(abi::symbol_offset(id)).store(kallsyms::resolve(symbol)?, SeqCst);
        }
        Ok(())
    }

    /// Follows the wall clock when it is set, or the machine has slept.
    pub fn align_clocks(&self) {
        let (before, wall, after) = (clock::monotonic(), clock::wall(), clock::monotonic());
        let (word, offset) = (self.word(abi::CLOCK_OFFSET), wall - before.midpoint(after));
        let noise = CLOCK_STEP_NANOSECONDS + after.abs_diff(before);
        if offset.abs_diff(word.load(SeqCst) as i64) > noise {
            word.store(offset as u64, SeqCst);
        }
    }

    pub fn open(&self) {
        self.word(abi::GATE).fetch_or(abi::GATE_OPEN, SeqCst);
    }

    pub fn close(&self) {
        self.closed_here.fetch_or(self.side(abi::GATE_OPEN) == 1, SeqCst);
        self.word(abi::GATE).fetch_and(!abi::GATE_OPEN, SeqCst);
        // The first to close it gives the time.
        _ = self.word(abi::CLOSED_AT).compare_exchange(
            0,
            clock::monotonic() as u64,
            SeqCst,
            SeqCst,
        );
    }

    /// Whether a handler has closed the gate, which has been opened.
    pub fn was_closed_by_handler(&self) -> bool {
        self.side(abi::GATE_OPEN) == 0 && !self.closed_here.load(SeqCst)
    }

    /// Which of two sides a bit of the gate picks.
    pub fn side(&self, bit: u64) -> usize {
        usize::from(self.word(abi::GATE).load(SeqCst) & bit != 0)
    }

    /// Sends later runs of handlers to the other side, for each of these bits.
    pub fn switch(&self, bits: u64) {
        self.word(abi::GATE).fetch_xor(bits, SeqCst);
    }

    /// Returns once every handler that is running now has finished: updating a map of maps waits
    /// for an RCU grace period.
    pub fn await_handlers(&self) -> Result<(), Error> {
        let wait = || {
            let (outer, inner) = match self.barrier.get() {
                Some(maps) => maps,
                None => {
                    let spec = MapSpec::array("rtap_barrier", 4, 1);
                    let (inner, kind) =
                        (Map::create(&spec)?, bpf_map_type::BPF_MAP_TYPE_ARRAY_OF_MAPS);
                    let outer = Map::create(&MapSpec { kind, inner: Some(inner.as_fd()), ..spec })?;
                    self.barrier.get_or_init(|| (outer, inner))
                }
            };
            outer.update(&[0; 4], &inner.as_fd().as_raw_fd().to_le_bytes())
        };
        wait().map_err(|cause| Error::cannot("wait for running handlers", &cause))
    }

    pub fn read(&self, offset: u32) -> u64 {
        self.word(offset).load(SeqCst)
    }

    /// Whether an error in a handler has ended the session.
    pub fn count_error(&self) -> u64 {
        self.word(abi::TOLERATED).fetch_add(1, SeqCst)
    }

    pub fn has_failed(&self) -> bool {
        self.word(abi::ERRORS).load(SeqCst) != 0
    }

    /// The term of that error, and whatever follows it.
    pub fn error_term(&self) -> Vec<u8> {
        let offsets = (abi::ERROR_TERM..abi::ERROR_TERM + 2 * abi::MAX_TERM).step_by(8);
        offsets.flat_map(|offset| self.word(offset).load(SeqCst).to_le_bytes()).collect()
    }
}

//! The maps of a script: their kinds and sizes, and the constants that code refers to.

use rtap_ir::{BpfMap, IndexVec, MapId, MapKind, MapRole, Module, abi, heap};
use rustc_hash::FxHashMap;

use crate::code::Address;

/// Handlers nest: task, soft interrupt, interrupt and NMI, and a preempted one keeps its slot.
pub const SCRATCH_SLOTS: u32 = 8;

pub struct Maps {
    maps: IndexVec<MapId, BpfMap>,
    constants: FxHashMap<Vec<u8>, u32>,
}

impl Maps {
    /// The control block.
    pub const CONTROL: MapId = MapId(0);

    pub const HEAP: MapId = MapId(1);
    pub const LANES: MapId = MapId(2);

    /// The control block, and the maps that hold the globals.
    pub fn new(module: &Module) -> Maps {
        let layout = &module.layout;
        let mut maps = Maps { maps: IndexVec::new(), constants: FxHashMap::default() };
        maps.intern(array(MapRole::Control, abi::control_size(module), 1));
        maps.intern(array(MapRole::Heap, layout.heap_bytes + layout.slack, 1));
        // Neighbouring cache lines are fetched in pairs.
        let lanes = (layout.lane_bytes + layout.slack).next_multiple_of(2 * abi::CACHE_LINE);
        maps.intern(array(MapRole::Lanes, lanes, 1));
        if layout.chunks > 0 {
            let chunks = array(MapRole::Chunks, heap::CHUNK_BYTES + layout.slack, layout.chunks);
            maps.intern(BpfMap { kind: MapKind::ArrayOfArrays, ..chunks });
            maps.ring(MapRole::Growth);
        }
        maps
    }

    /// The map that has `map`'s role, which is `map` if there was none.
    pub fn intern(&mut self, map: BpfMap) -> MapId {
        self.find(map.role).unwrap_or_else(|| self.maps.push(map))
    }

    pub fn find(&self, role: MapRole) -> Option<MapId> {
        self.maps.position(|map| map.role == role)
    }

    pub fn ring(&mut self, role: MapRole) -> MapId {
        self.intern(BpfMap { kind: MapKind::Ring, key_size: 0, ..array(role, 0, 0) })
    }

    pub fn dispatch(&mut self, table: u8) -> MapId {
        let slots = array(MapRole::Dispatch(table), 4, abi::DISPATCH_SLOTS);
        self.intern(BpfMap { kind: MapKind::ProgramArray, ..slots })
    }

    pub fn cgroup(&mut self) -> MapId {
        self.intern(BpfMap { kind: MapKind::CgroupArray, ..array(MapRole::Cgroup, 4, 1) })
    }

    pub fn counters(&mut self, count: u32) -> MapId {
        self.intern(BpfMap { kind: MapKind::PerfEventArray, ..array(MapRole::Counters, 4, count) })
    }

    /// The scratch slots, grown to at least `bytes` each.
    pub fn scratch(&mut self, bytes: u32) -> MapId {
        let id = self.intern(array(MapRole::Scratch, 0, SCRATCH_SLOTS));
        let map = &mut self.maps[id];
        map.value_size = map.value_size.max(bytes.next_multiple_of(64));
        id
    }

    /// The address of read-only bytes, which is aligned to a word.
    pub fn constant(&mut self, bytes: Vec<u8>) -> Address {
        let id = self.intern(array(MapRole::Constants, 0, 1));
        let map = &mut self.maps[id];
        let offset = *self.constants.entry(bytes).or_insert_with_key(|bytes| {
            let offset = map.value_size;
            map.value_size += (bytes.len() as u32).max(1).next_multiple_of(8);
            map.contents.extend(bytes);
            map.contents.resize(map.value_size as usize, 0);
            offset
        });
        Address::in_map(id, offset)
    }

    pub fn finish(self) -> IndexVec<MapId, BpfMap> {
        self.maps
    }
}

fn array(role: MapRole, value_size: u32, entries: u32) -> BpfMap {
    BpfMap { role, kind: MapKind::Array, key_size: 4, value_size, entries, contents: Vec::new() }
}

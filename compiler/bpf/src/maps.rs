//! The maps of a script: their kinds and sizes, and the constants that code refers to.

use rtap_ir::{BpfMap, Home, IndexVec, MapId, MapKind, MapRole, Module, abi};
use rustc_hash::FxHashMap;

use crate::code::Address;
use crate::usage::Usages;

/// Handlers nest: task, soft interrupt, interrupt and NMI, and a preempted one keeps its slot.
pub const SCRATCH_SLOTS: u32 = 8;
/// What the kernel adds to each element of a hash map.
const ELEMENT_OVERHEAD: u64 = 48;
/// A map of up to this many bytes is preallocated, which costs about half a millisecond a megabyte.
const SMALL_MAP: u64 = 2 << 20;
/// Per-CPU values are allocated one by one, which is much slower.
const SMALL_PER_CPU_ENTRIES: u32 = 4096;

pub struct Maps {
    maps: IndexVec<MapId, BpfMap>,
    constants: FxHashMap<Vec<u8>, u32>,
}

impl Maps {
    /// The control block.
    pub const CONTROL: MapId = MapId(0);

    /// The control block, and the maps of every global that is not userspace's alone.
    pub fn new(module: &Module, usage: &Usages) -> Maps {
        let mut maps = Maps { maps: IndexVec::new(), constants: FxHashMap::default() };
        maps.intern(array(MapRole::Control, abi::control_size(module), 1));
        for (id, (global, usage)) in
            module.globals.iter_enumerated().map(|(id, global)| (id, (global, usage[id])))
        {
            let (key_size, value_size) = (global.key_size(), global.value_size());
            let entries = if global.keys.is_empty() { 1 } else { global.capacity.max(1) };
            let hash = |per_cpu: bool| {
                if global.wraps && !global.has_age() {
                    return MapKind::LruHash { per_cpu };
                }
                let bytes =
                    u64::from(entries) * (ELEMENT_OVERHEAD + u64::from(key_size + value_size));
                let small = bytes <= SMALL_MAP && (!per_cpu || entries <= SMALL_PER_CPU_ENTRIES);
                MapKind::Hash { per_cpu, preallocated: small || usage.bursts }
            };
            let (kind, entries, twice) = match global.home {
                Home::User | Home::Run | Home::Slot { .. } => continue,
                Home::Changes { epochs, per_cpu: true, .. } if global.keys.is_empty() => {
                    (MapKind::PerCpuArray, 1, epochs)
                }
                Home::Changes { epochs, per_cpu, .. } => (hash(per_cpu), entries, epochs),
                Home::Shared { switch, .. } => (hash(false), entries, switch.is_some()),
                Home::Task => (MapKind::TaskStorage, 0, false),
            };
            let key_size = if kind == MapKind::TaskStorage { 4 } else { key_size };
            for epoch in 0..=u8::from(twice) {
                let role = MapRole::Global { global: id, epoch };
                maps.intern(BpfMap {
                    role,
                    kind,
                    key_size,
                    value_size,
                    entries,
                    contents: Vec::new(),
                });
                if let Home::Changes { small_keys: true, .. } = global.home {
                    let role = MapRole::SmallKeys { global: id, epoch };
                    maps.intern(BpfMap {
                        kind: MapKind::PerCpuArray,
                        ..array(role, value_size + 8, abi::SMALL_KEYS)
                    });
                }
            }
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

    pub fn kind(&self, map: MapId) -> MapKind {
        self.maps[map].kind
    }

    pub fn ring(&mut self) -> MapId {
        self.intern(BpfMap { kind: MapKind::Ring, key_size: 0, ..array(MapRole::Ring, 0, 0) })
    }

    pub fn dispatch(&mut self, table: u8) -> MapId {
        let slots = array(MapRole::Dispatch(table), 4, abi::DISPATCH_SLOTS);
        self.intern(BpfMap { kind: MapKind::ProgramArray, ..slots })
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

//! Creates the program's maps.

use std::io;
use std::os::fd::{AsFd, AsRawFd, RawFd};

use aya_obj::generated::bpf_map_type::*;
use aya_obj::generated::{BPF_F_MMAPABLE, BPF_F_NO_PREALLOC, BPF_F_RDONLY_PROG};
use rtap_ir::{Attach, BpfMap, MapKind, MapRole, Program, ProgramKind};
use rustc_hash::FxHashMap;

use super::{Control, types};
use crate::machine::obstacles;
use crate::stacks::UnwindMaps;
use crate::sys::map::{Map, MapSpec, Update, possible_cpus};
use crate::sys::process;
use crate::{Error, LARGEST_RING};

/// It holds about 100 ms of the fastest flood of records, for when the output stalls.
const DEFAULT_RING: u64 = 16 << 20;
const SMALLEST_RING: u64 = 64 << 10;

pub(crate) struct Maps {
    pub control: Control,
    pub ring_size: u32,
    by_role: FxHashMap<MapRole, usize>,
    maps: Vec<Map>,
}

impl Maps {
    pub fn create(program: &Program, ring_size: Option<u64>) -> Result<Maps, Error> {
        let ring_size = ring_size
            .unwrap_or(DEFAULT_RING)
            .clamp(SMALLEST_RING, LARGEST_RING)
            .next_power_of_two() as u32;
        process::raise_file_limit(descriptors_needed(program));
        let specs = &program.object.maps;
        let maps = specs.iter().map(|map| {
            create(map, program, ring_size).map_err(|cause| failure(map, program, &cause))
        });
        let maps = maps.collect::<Result<Vec<_>, _>>()?;
        let by_role: FxHashMap<_, _> = specs.iter().map(|map| map.role).zip(0usize..).collect();
        let control = by_role.get(&MapRole::Control).ok_or(Error::bug("no control block"))?;
        let control = Control::map(&maps[*control])
            .map_err(|cause| Error::cannot("map the control block into memory", &cause))?;
        Ok(Maps { control, ring_size, by_role, maps })
    }

    pub fn get(&self, role: MapRole) -> Option<&Map> {
        self.by_role.get(&role).map(|&index| &self.maps[index])
    }

    /// The maps that the unwinder needs filled, if a handler has one.
    pub fn for_unwinding(&self) -> Option<io::Result<UnwindMaps>> {
        let (tables, wanted) = (self.get(MapRole::UnwindTables)?, self.get(MapRole::WantedFiles)?);
        Some(
            tables
                .try_clone()
                .and_then(|tables| Ok(UnwindMaps { tables, wanted: wanted.try_clone()? })),
        )
    }

    /// By [`MapId`](rtap_ir::MapId).
    pub(super) fn descriptors(&self) -> Vec<RawFd> {
        self.maps.iter().map(|map| map.as_fd().as_raw_fd()).collect()
    }
}

/// One for each map, each form of a handler and each link, and plenty for everything else.
fn descriptors_needed(program: &Program) -> u64 {
    let cpus = possible_cpus().unwrap_or(1);
    let handlers = program.object.programs.iter().map(|handler| match &handler.attach {
        Attach::Events(events) if handler.kind == ProgramKind::PerfEvent => 1 + events.len() * cpus,
        Attach::Events(events) => 2 + events.len(),
        Attach::Slots { .. } => 1,
    });
    (512 + 2 * cpus + program.object.maps.len() + handlers.sum::<usize>()) as u64
}

fn create(map: &BpfMap, program: &Program, ring_size: u32) -> io::Result<Map> {
    let name = format!("rtap_{}", map.role.name(&program.module));
    let mut spec = MapSpec::array(&name, map.value_size, map.entries);
    spec.key_size = map.key_size;
    spec.kind = match map.kind {
        MapKind::Array => BPF_MAP_TYPE_ARRAY,
        MapKind::PerCpuArray => BPF_MAP_TYPE_PERCPU_ARRAY,
        MapKind::Hash { per_cpu: false, .. } => BPF_MAP_TYPE_HASH,
        MapKind::Hash { per_cpu: true, .. } => BPF_MAP_TYPE_PERCPU_HASH,
        MapKind::LruHash { per_cpu: false } => BPF_MAP_TYPE_LRU_HASH,
        MapKind::LruHash { per_cpu: true } => BPF_MAP_TYPE_LRU_PERCPU_HASH,
        MapKind::TaskStorage => BPF_MAP_TYPE_TASK_STORAGE,
        MapKind::Ring => BPF_MAP_TYPE_RINGBUF,
        MapKind::ProgramArray => BPF_MAP_TYPE_PROG_ARRAY,
    };
    let described;
    match (map.role, map.kind) {
        (MapRole::Control, _) => spec.flags = BPF_F_MMAPABLE,
        (MapRole::Scratch, _) => spec.entries *= possible_cpus()? as u32,
        (_, MapKind::Ring) => (spec.key_size, spec.value_size, spec.entries) = (0, 0, ring_size),
        (_, MapKind::Hash { preallocated: false, .. }) => spec.flags = BPF_F_NO_PREALLOC,
        (_, MapKind::TaskStorage) => {
            let mut builder = types::Builder::new();
            let value = builder.block_of(map.value_size);
            described = builder.load()?;
            spec.types = Some((described.as_fd(), types::INT, value));
            (spec.key_size, spec.entries, spec.flags) = (4, 0, BPF_F_NO_PREALLOC);
        }
        _ if !map.contents.is_empty() => spec.flags = BPF_F_RDONLY_PROG,
        _ => {}
    }
    let created = Map::create(&spec)?;
    if !map.contents.is_empty() {
        for (index, value) in (0u32..).zip(map.contents.chunks(created.value_size())) {
            let mut value = value.to_vec();
            value.resize(created.value_size(), 0);
            created.update(&index.to_le_bytes(), &value, Update::Any)?;
        }
        created.freeze()?;
    }
    Ok(created)
}

fn failure(map: &BpfMap, program: &Program, cause: &io::Error) -> Error {
    obstacles::any().unwrap_or_else(|| match map.role {
        MapRole::Global { global, .. } => {
            let global = &program.module[global];
            Error::cannot(format_args!("make room for `{}` in the kernel", global.name), cause)
                .at(global.span)
                .note(format!("declare a smaller size, such as `global {}[1000]`", global.name))
        }
        MapRole::Ring => Error::cannot("create the ring", cause).note("ask for less with -s MB"),
        _ => Error::cannot("create a BPF map", cause),
    })
}

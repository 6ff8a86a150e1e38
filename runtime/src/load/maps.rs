//! Creates the program's maps.

use std::io;
use std::os::fd::{AsFd, AsRawFd, RawFd};
use std::sync::atomic::Ordering::SeqCst;
use std::time::{Duration, Instant};

use aya_obj::generated::bpf_map_type::*;
use aya_obj::generated::{BPF_F_MMAPABLE, BPF_F_NO_PREALLOC, BPF_F_RDONLY_PROG};
use rtap_ir::{Attach, BpfMap, MapKind, MapRole, Program, ProgramKind, Switching, heap};
use rustc_hash::FxHashMap;

use super::Control;
use super::heap::{Heap, Lanes, chunk_spec};
use crate::machine::obstacles;
use crate::stacks::{TableMaps, UnwindMaps};
use crate::sys::map::{Map, MapSpec, possible_cpus};
use crate::sys::process;
use crate::{Error, LARGEST_RING};

/// It holds about 100 ms of the fastest flood of records, for when the output stalls.
const DEFAULT_RING: u64 = 16 << 20;
const SMALLEST_RING: u64 = 64 << 10;
/// A run that is in flight for longer has been preempted or stopped.
const LONGEST_FLIGHT: Duration = Duration::from_millis(5);

pub(crate) struct Maps {
    pub control: Control,
    pub heap: Heap,
    pub lanes: Lanes,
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
        let maps =
            specs.iter().map(|map| create(map, ring_size).map_err(|cause| failure(map, &cause)));
        let maps = maps.collect::<Result<Vec<_>, _>>()?;
        let by_role: FxHashMap<_, _> = specs.iter().map(|map| map.role).zip(0usize..).collect();
        if let Some((folder, &index)) =
            program.module.confinement.cgroup.as_ref().zip(by_role.get(&MapRole::Cgroup))
        {
            let store = |cgroup: std::fs::File| {
                maps[index].update(&[0; 4], &cgroup.as_raw_fd().to_le_bytes())
            };
            std::fs::File::open(folder).and_then(store).map_err(|cause| {
                Error::cannot(format_args!("confine the script to {}", folder.display()), &cause)
            })?;
        }
        let share = || {
            let get =
                |role| by_role.get(&role).map(|&index: &usize| maps[index].try_clone()).transpose();
            let need = |role| get(role)?.ok_or(io::Error::from(io::ErrorKind::NotFound));
            let control = Control::map(&need(MapRole::Control)?)?;
            let heap = Heap::new(
                &program.module.layout,
                need(MapRole::Heap)?,
                get(MapRole::Chunks)?,
                &control,
            );
            Ok((control, heap, Lanes::new(need(MapRole::Lanes)?, possible_cpus()?)))
        };
        let (control, heap, lanes) =
            share().map_err(|cause| Error::cannot("map the control block into memory", &cause))?;
        Ok(Maps { control, heap, lanes, ring_size, by_role, maps })
    }

    /// Returns once no run is left that went by the gate word as it was before its last switch.
    pub fn await_runs(&self, switching: Switching) -> Result<(), Error> {
        let start = Instant::now();
        let empties = |lanes: &[std::sync::atomic::AtomicU64]| {
            while lanes[0].load(SeqCst) != 0 {
                if start.elapsed() > LONGEST_FLIGHT {
                    return false;
                }
                std::thread::yield_now();
            }
            true
        };
        if switching == Switching::ByCounting && self.lanes.at(heap::IN_FLIGHT)?.all(empties) {
            return Ok(());
        }
        self.control.await_handlers()
    }

    pub fn get(&self, role: MapRole) -> Option<&Map> {
        self.by_role.get(&role).map(|&index| &self.maps[index])
    }

    /// The maps that the unwinder needs filled, if a handler has one.
    pub fn for_unwinding(&self) -> Result<Option<UnwindMaps>, Error> {
        let share = |role| {
            let shared = self.get(role).map(Map::try_clone).transpose();
            shared.map_err(|cause| Error::cannot("prepare for user backtraces", &cause))
        };
        let (described, details) =
            (share(MapRole::DescribedCode)?, super::Ring::open(self, MapRole::StackDetails)?);
        let both = share(MapRole::UnwindTables)?.zip(share(MapRole::WantedFiles)?);
        Ok(both.map(|(tables, wanted)| UnwindMaps {
            tables: TableMaps { tables, wanted },
            described,
            details,
        }))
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
        Attach::Events(events) => 2 + events.len() + program.module.confinement.other_targets.len(),
        Attach::Slots { .. } => 1,
    });
    (512 + 2 * cpus + program.object.maps.len() + handlers.sum::<usize>()) as u64
}

fn create(map: &BpfMap, ring_size: u32) -> io::Result<Map> {
    let name = format!("rtap_{}", map.role.name());
    let mut spec = MapSpec::array(&name, map.value_size, map.entries);
    spec.key_size = map.key_size;
    spec.kind = match map.kind {
        MapKind::Array => BPF_MAP_TYPE_ARRAY,
        MapKind::Hash { .. } => BPF_MAP_TYPE_HASH,
        MapKind::ArrayOfArrays => BPF_MAP_TYPE_ARRAY_OF_MAPS,
        MapKind::Ring => BPF_MAP_TYPE_RINGBUF,
        MapKind::ProgramArray => BPF_MAP_TYPE_PROG_ARRAY,
        MapKind::CgroupArray => BPF_MAP_TYPE_CGROUP_ARRAY,
        MapKind::PerfEventArray => BPF_MAP_TYPE_PERF_EVENT_ARRAY,
    };
    let model;
    match (map.role, map.kind) {
        (MapRole::Control | MapRole::Heap, _) => spec.flags = BPF_F_MMAPABLE,
        (MapRole::Lanes, _) => {
            (spec.entries, spec.flags) = (possible_cpus()? as u32, BPF_F_MMAPABLE)
        }
        (MapRole::Growth, _) => spec.entries = rustix::param::page_size() as u32,
        (MapRole::StackDetails, _) => spec.entries = rtap_ir::stacks::DETAILS_BYTES,
        (MapRole::Scratch | MapRole::Counters, _) => spec.entries *= possible_cpus()? as u32,
        (_, MapKind::Ring) => (spec.key_size, spec.value_size, spec.entries) = (0, 0, ring_size),
        (_, MapKind::Hash { preallocated: false, .. }) => spec.flags = BPF_F_NO_PREALLOC,
        (_, MapKind::ArrayOfArrays) => {
            model = Map::create(&chunk_spec(map.value_size))?;
            (spec.value_size, spec.inner) = (4, Some(model.as_fd()));
        }
        _ if !map.contents.is_empty() => spec.flags = BPF_F_RDONLY_PROG,
        _ => {}
    }
    let created = Map::create(&spec)?;
    if !map.contents.is_empty() {
        for (index, value) in (0u32..).zip(map.contents.chunks(created.value_size())) {
            let mut value = value.to_vec();
            value.resize(created.value_size(), 0);
            created.update(&index.to_le_bytes(), &value)?;
        }
        created.freeze()?;
    }
    Ok(created)
}

fn failure(map: &BpfMap, cause: &io::Error) -> Error {
    obstacles::any().unwrap_or_else(|| match map.role {
        MapRole::Heap | MapRole::Lanes | MapRole::Chunks => {
            Error::cannot("make room for the globals in the kernel", cause)
                .note("declare smaller arrays, such as `global a[1000]`")
        }
        MapRole::Ring | MapRole::Updates => {
            Error::cannot("create the ring", cause).note("ask for less with -s MB")
        }
        _ => Error::cannot("create a BPF map", cause),
    })
}

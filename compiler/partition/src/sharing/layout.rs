//! Finds room in the heap and the lanes for each global, once the sizes of its elements are known.

use rtap_diagnostic::{Diagnostic, Errors, refuse};
use rtap_ir::abi::CACHE_LINE;
use rtap_ir::builder::intern;
use rtap_ir::heap::{self, CHUNK_BYTES, Kind, Layout, Quarters, Shape};
use rtap_ir::{Change, Draft, Global, Home, Op, Type};

/// The memory that an array without a declared size may grow to.
const GROWING_BUDGET: u64 = 256 << 20;
const LEAST_CAPACITY: u64 = 4096;
/// References have 32 bits.
const MAX_MEMORY: u64 = (4 << 30) - 16 * CHUNK_BYTES as u64;
/// The most that is set aside for nodes at the start, at a millisecond or two a megabyte. A loop does
/// not let the runtime have its CPU to add more, so arrays that one fills get more.
const FIRST_NODES: u64 = 4 << 20;
const FIRST_NODES_FOR_LOOPS: u64 = 16 << 20;
/// For the buckets of all arrays without a declared size.
const BUCKET_BUDGET: u64 = 2 << 20;
/// Where keys come and go, each bucket comes to hold a few nodes. This is for one in each.
const CHURN_BUDGET: u64 = 1 << 20;
/// An array that is not counted holds what threads are doing now, which is little.
const UNCOUNTED_BUCKETS: u64 = 8192;
/// For the lanes of nodes: on all CPUs together, and on each.
const LANE_BUDGET: u32 = 4 << 20;
const LANES_OF_ONE_CPU: std::ops::RangeInclusive<u32> = 16 << 10..=128 << 10;

/// What handlers do to an array that bears on its memory.
#[derive(Clone, Copy, Default)]
struct Traffic {
    deleted: bool,
    filled_in_loop: bool,
}

pub fn lay_out(Draft { module, units, .. }: &mut Draft) -> Result<(), Errors> {
    let chosen = module.limits.max_map_entries.is_some();
    let arrays = module.globals.iter_mut().filter(|global| has_nodes(global));
    refuse(arrays.filter_map(|global| fit_capacity(global, chosen).err()).collect())?;

    let mut traffic = module.per_global(Traffic::default());
    for function in units.iter().map(|unit| &unit.function) {
        for (block, nest) in function.blocks.iter().zip(function.nests()) {
            for inst in &block.insts {
                match inst.op {
                    Op::Delete(id, _) => traffic[id].deleted = true,
                    Op::Store(id) | Op::Add(id) | Op::Sample(id) => {
                        traffic[id].filled_in_loop |= nest.is_some()
                    }
                    _ => {}
                }
            }
        }
    }
    let growing = module.globals.iter().filter(|global| has_nodes(global) && !global.sized);
    let most_buckets = BUCKET_BUDGET / 4 / u64::from(growing.map(sides).sum::<u32>().max(1));

    let mut space = Space::new();
    for (global, &traffic) in module.globals.iter().zip(&traffic) {
        let quarters = match global.home {
            Home::User | Home::Run | Home::Stack | Home::Logged => Quarters::default(),
            _ if global.keys.is_empty() => space.scalar(global),
            _ => space.array(global, shape(global, traffic, most_buckets), traffic),
        };
        space.layout.globals.push(quarters);
    }
    module.layout = space.finish(module.features.cpus);
    Ok(())
}

fn has_nodes(global: &Global) -> bool {
    !global.keys.is_empty() && !matches!(global.home, Home::User | Home::Stack | Home::Logged)
}

fn sides(global: &Global) -> u32 {
    1 + u32::from(global.home.side_bit().is_some())
}

fn node_size(global: &Global) -> u64 {
    u64::from(heap::KEY + global.key_size() + global.payload_size())
}

/// Unless the capacity has been `chosen` for all arrays, one without a size gets what fits a budget.
fn fit_capacity(global: &mut Global, chosen: bool) -> Result<(), Diagnostic> {
    let element = node_size(global);
    if !global.sized && !chosen {
        let fitting = (GROWING_BUDGET / element).max(LEAST_CAPACITY);
        global.capacity = u64::from(global.capacity).min(fitting) as u32;
    }
    let memory = element * u64::from(global.capacity);
    if memory <= MAX_MEMORY {
        return Ok(());
    }
    let (name, wanted, most) = (&global.name, memory >> 20, MAX_MEMORY >> 20);
    Err(Diagnostic::error(format!(
        "`{name}` could take {wanted} MB, past the limit on map memory of {most} MB"
    ))
    .at(global.span)
    .note(format!("each element takes {element} bytes, so at most {} fit", MAX_MEMORY / element)))
}

fn shape(global: &Global, traffic: Traffic, most_buckets: u64) -> Shape {
    let (mut capacity, node_size) = (global.capacity.max(1), node_size(global));
    let mut buckets =
        u64::from(capacity / 2).min(if global.sized { u64::MAX } else { most_buckets });
    let kind = match global.home {
        Home::Changes { change, .. } => {
            // Many keys may spell one text here. Userspace tells when the texts are too many.
            if global.ambiguous_keys {
                capacity = capacity.max((GROWING_BUDGET / node_size) as u32);
                buckets = buckets.max(most_buckets.min(32_768));
            }
            Kind::Concurrent { counted: true, lanes: change != Change::Store }
        }
        Home::Owned { counted } => {
            if !counted {
                buckets = buckets.min(UNCOUNTED_BUCKETS);
            }
            if !counted || (traffic.deleted && !global.sized) {
                buckets = buckets.min(CHURN_BUDGET / node_size);
            }
            Kind::Concurrent { counted, lanes: false }
        }
        home => Kind::Ordered { snapshots: home == Home::Locked { snapshots: true } },
    };
    let widened = |key: &Type| match key {
        Type::String(_) => Type::String(key.stored_size() - 1),
        _ => *key,
    };
    Shape {
        keys: global.keys.iter().map(widened).collect(),
        payload_size: global.payload_size(),
        bucket_bits: buckets.max(1).ilog2().clamp(4, 20),
        capacity,
        wraps: global.wraps,
        kind,
    }
}

/// What has been given out so far. The layout's `first_node` and `first_lane` move as it is.
struct Space {
    layout: Layout,
    /// The bytes of nodes that are wanted at the start, by arrays that no loop fills and the others.
    first_nodes: [u64; 2],
    most_nodes: u64,
    node_lanes: u64,
}

fn take(used: &mut u32, bytes: u32, alignment: u32) -> u32 {
    let start = used.next_multiple_of(alignment);
    *used = start + bytes;
    start
}

impl Space {
    fn new() -> Space {
        let layout = Layout {
            first_node: CACHE_LINE,
            first_lane: heap::IN_FLIGHT + 8,
            slack: CACHE_LINE,
            ..Layout::default()
        };
        Space { layout, first_nodes: [0; 2], most_nodes: 0, node_lanes: 0 }
    }

    fn scalar(&mut self, global: &Global) -> Quarters {
        let (size, Layout { first_node, first_lane, .. }) =
            (global.payload_size(), &mut self.layout);
        let (used, size, copies) = match global.home {
            Home::Changes { change: Change::Store, .. } => (first_node, size + 8, sides(global)),
            Home::Changes { .. } => (first_lane, size, sides(global)),
            Home::Locked { snapshots: true } => (first_node, size, 2),
            _ => (first_node, size, sides(global)),
        };
        let offset = take(used, size * copies, 8);
        self.layout.slack = self.layout.slack.max(size);
        Quarters { offset, stride: size * (copies - 1), shape: None }
    }

    fn array(&mut self, global: &Global, shape: Shape, traffic: Traffic) -> Quarters {
        let (size, sides, buckets) =
            (shape.header_size(), sides(global), 1u64 << shape.bucket_bits);
        let (elements, allocation) = (u64::from(global.capacity), u64::from(shape.allocation()));
        let crowded = buckets * u64::from(shape.crowded_bucket());
        let (first, most) = match global.home {
            // The runtime makes its own room.
            Home::Published { .. } => (elements.min(1024), elements),
            Home::Owned { counted: false } if global.wraps => (2 * buckets, 2 * crowded),
            Home::Owned { counted: false } => (2 * buckets, GROWING_BUDGET / allocation),
            Home::Owned { .. } if traffic.deleted => (elements + 2 * buckets, crowded),
            _ if global.ambiguous_keys => (elements.max(1 << 16), shape.capacity.into()),
            _ => (elements, elements),
        };
        let bytes = |nodes: u64| nodes * allocation * u64::from(sides);
        self.first_nodes[usize::from(traffic.filled_in_loop)] += bytes(first);
        self.most_nodes += bytes(most.max(first));
        if let Kind::Concurrent { lanes: true, .. } = shape.kind {
            self.node_lanes += first * u64::from(shape.payload_size * sides);
        }
        let layout = &mut self.layout;
        layout.slack = layout.slack.max(shape.allocation());
        let offset = take(&mut layout.first_node, size * sides, CACHE_LINE);
        Quarters {
            offset,
            stride: size * (sides - 1),
            shape: Some(intern(&mut layout.shapes, shape)),
        }
    }

    fn finish(self, cpus: u32) -> Layout {
        let Space { layout, first_nodes: [usual, for_loops], most_nodes, node_lanes } = self;
        let first_nodes = usual.min(FIRST_NODES) + for_loops.min(FIRST_NODES_FOR_LOOPS);
        // Runs that insert at once may each bring a node, and a few are then left free.
        let margin = if most_nodes == 0 {
            0
        } else {
            (most_nodes / 16).min(1 << 18) + 8 * u64::from(layout.slack)
        };
        let first_node = layout.first_node.next_multiple_of(CACHE_LINE);
        let heap_bytes = (first_node + (first_nodes + margin) as u32).next_multiple_of(CACHE_LINE);
        let beyond = (most_nodes - first_nodes).min(MAX_MEMORY - u64::from(heap_bytes));
        let share =
            (LANE_BUDGET / cpus.max(1)).clamp(*LANES_OF_ONE_CPU.start(), *LANES_OF_ONE_CPU.end());
        Layout {
            first_node,
            heap_bytes,
            chunks: beyond.div_ceil(CHUNK_BYTES.into()) as u32,
            lane_bytes: layout.first_lane + node_lanes.min(share.into()) as u32,
            ..layout
        }
    }
}

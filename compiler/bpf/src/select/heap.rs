//! The [`heap`](rtap_ir::heap): following references, and cutting new nodes.

use rtap_asm::{Alu, Cond, Helper, Routine, Size};
use rtap_ir::heap::{CHUNK_BITS, CHUNK_BYTES};
use rtap_ir::{GlobalId, MapId, MapRole, abi};

use super::output::BPF_RB_FORCE_WAKEUP;
use super::{RoutineKey, Selector, control};
use crate::code::{AGAIN, Address, Code, DONE, Label, MAX_TURNS, Operand, Var, args};
use crate::maps::Maps;

/// A flood can fill memory faster than the kernel clears it, and a handler cannot wait for the runtime,
/// which may need its CPU. So while more is on its way, each allocation takes its share of what is left
/// times these nanoseconds, for each CPU. That makes the rest last for some 200 ms.
const THROTTLE: i64 = 20_000_000;
const LONGEST_DELAY: u32 = 1_000_000;

/// What any code needs to follow a reference.
#[derive(Clone, Copy)]
pub struct Heap {
    bytes: u32,
    /// `(reference) -> the start of its chunk, or 0`, if there can be chunks.
    chunk_of: Option<Routine>,
}

impl Heap {
    /// A pointer to a node. No reference leads to `astray`, but the verifier has to be shown.
    pub fn node(self, code: &mut Code, reference: impl Into<Operand>, astray: Label) -> Var {
        self.follow(code, reference.into(), 8, astray)
    }

    /// The same, for what may also be a bucket.
    pub fn link(self, code: &mut Code, reference: impl Into<Operand>, astray: Label) -> Var {
        self.follow(code, reference.into(), 4, astray)
    }

    /// The same, with a jump to `beyond` if it is in a chunk.
    pub fn near_node(self, code: &mut Code, reference: Var, beyond: Label) -> Var {
        Heap { chunk_of: None, ..self }.node(code, reference, beyond)
    }

    fn follow(self, code: &mut Code, reference: Operand, alignment: i32, astray: Label) -> Var {
        let (pointer, [beyond, end]) = (code.var(), code.labels());
        let aligned = code.alu(Alu::And, reference, -alignment);
        let offset = code.limit(
            aligned,
            self.bytes - 1,
            if self.chunk_of.is_some() { beyond } else { astray },
        );
        let address = code.index(start(), offset);
        code.set(pointer, address);
        if let Some(chunk_of) = self.chunk_of {
            code.jump(end);
            code.bind(beyond);
            let chunk = code.call_routine(chunk_of, args![aligned]);
            code.branch(Cond::Eq, chunk, 0, astray);
            let offset = code.alu(Alu::Sub, aligned, self.bytes);
            let within = code.alu(Alu::And, offset, i64::from(CHUNK_BYTES) - i64::from(alignment));
            let address = code.index(chunk.at(0), within);
            code.set(pointer, address);
            code.bind(end);
        }
        pointer
    }
}

fn start() -> Address {
    Address::in_map(Maps::HEAP, 0)
}

/// The reference of something that is not in a chunk. The verifier knows nothing of the result.
pub fn reference_of(code: &mut Code, pointer: impl Into<Operand>) -> Operand {
    code.alu(Alu::Sub, pointer, start())
}

pub fn load_link(code: &mut Code, from: Address) -> Var {
    code.load_sized(Size::U32, from)
}

pub fn store_link(code: &mut Code, to: Address, link: impl Into<Operand>) {
    code.store_sized(Size::U32, to, link);
}

impl Selector<'_> {
    pub(super) fn heap(&mut self) -> Heap {
        let bytes = self.module.layout.heap_bytes;
        let chunks = self.maps.find(MapRole::Chunks);
        let chunk_of =
            chunks.map(|map| self.routine(RoutineKey::Chunk, "chunk_of", |_| chunk_of(map, bytes)));
        Heap { bytes, chunk_of }
    }

    /// `(size) -> reference or 0`
    pub(super) fn allocator(&mut self) -> Routine {
        self.routine(RoutineKey::Allocate, "allocate", |this| {
            let (mut code, [size]) = Code::new();
            let [in_time, known, none] = code.labels();
            // What is asked for in vain would be lost.
            let (used, end) =
                (code.load(control(abi::HEAP_USED)), code.load(control(abi::HEAP_END)));
            code.branch(Cond::Ge, used, end, none);
            // This also orders the search for the node's chunk after the load of `end`.
            let reference = code.fetch_add(control(abi::HEAP_USED), size);
            code.branch(Cond::Ge, reference, end, none);
            if let Some(growth) = this.maps.find(MapRole::Growth) {
                let (mark, past) =
                    (code.load(control(abi::GROW_AT)), code.alu(Alu::Add, reference, size));
                code.branch(Cond::Le, past, mark, in_time);
                let left = code.alu(Alu::Sub, end, reference);
                let share =
                    code.alu(Alu::Mul, size, THROTTLE * i64::from(this.module.features.cpus));
                let delay = code.alu(Alu::Div, share, left);
                let (delay, deadline) = (code.clamp(delay, LONGEST_DELAY), code.local(8));
                code.store(deadline, delay);
                code.branch(Cond::Gt, reference, mark, known);
                code.call(
                    Helper::RingbufOutput,
                    args![growth, control(abi::ZERO), 8, BPF_RB_FORCE_WAKEUP],
                );
                code.bind(known);
                let now = code.call(Helper::KtimeGetNs, args![]);
                code.add_to(deadline, now);
                code.call(
                    Helper::Loop,
                    args![MAX_TURNS, this.add_routine("linger", linger()), deadline, 0],
                );
            }
            code.bind(in_time);
            code.ret(reference);
            code.bind(none);
            code.ret(0);
            code
        })
    }

    /// This CPU's lanes.
    pub(super) fn lanes(&mut self) -> Address {
        let lanes = self.known.lanes.unwrap_or_else(|| {
            let (key, stop) = (self.temporary_on_stack(8), self.stop());
            let cpu = self.code.query(Helper::GetSmpProcessorId, args![]);
            self.code.store(key, cpu);
            let lanes = self.code.query(Helper::MapLookupElem, args![Maps::LANES, key]);
            self.code.branch(Cond::Eq, lanes, 0, stop);
            lanes
        });
        self.known.lanes.insert(lanes).at(0)
    }

    /// A scalar in the heap, or an array's header.
    pub(super) fn quarters(&mut self, id: GlobalId) -> Address {
        self.on_this_side(id, start())
    }

    /// The place of a global, counted from `start`, on the side that the run uses.
    pub(super) fn on_this_side(&mut self, id: GlobalId, start: Address) -> Address {
        let quarters = self.module.layout.globals[id];
        let Some(bit) = self.module[id].home.side_bit() else { return start + quarters.offset };
        let gate = self.gate();
        let side = self.code.alu(Alu::And, gate, bit as i64);
        let distance = self.code.alu(Alu::Mul, side, quarters.stride / bit as u32);
        self.code.index(start + quarters.offset, distance)
    }
}

/// A callback of `bpf_loop`, which ends at a deadline.
fn linger() -> Code {
    let (mut code, [_turn, deadline]) = Code::new();
    let (now, over) = (code.call(Helper::KtimeGetNs, args![]), code.label());
    let deadline = code.load(deadline.at(0));
    code.branch(Cond::Ge, now, deadline, over);
    code.ret(AGAIN);
    code.bind(over);
    code.ret(DONE);
    code
}

fn chunk_of(chunks: MapId, heap_bytes: u32) -> Code {
    let (mut code, [reference]) = Code::new();
    let (key, none) = (code.local(8), code.label());
    let offset = code.alu(Alu::Sub, reference, heap_bytes);
    let nth = code.alu(Alu::Rsh, offset, CHUNK_BITS);
    code.store(key, nth);
    let chunk = code.query(Helper::MapLookupElem, args![chunks, key]);
    code.branch(Cond::Eq, chunk, 0, none);
    code.store(key, 0);
    let start = code.query(Helper::MapLookupElem, args![chunk, key]);
    code.ret(start);
    code.bind(none);
    code.ret(0);
    code
}

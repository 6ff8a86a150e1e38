//! Joins a main function and the routines that it reaches into one program, within the kernel's limits.

use rtap_ir::{IndexVec, Instruction, Span, Subprogram, id, index_vec};
use rustc_hash::{FxHashMap, FxHashSet};

use super::isa::{self, Fields};
use super::{Assembler, Item, Label};

const MAX_STACK: u32 = 512;
const MAX_FUNCTIONS: usize = 256;
/// The verifier takes a million steps at most, and passes some instructions several times.
const MAX_INSTRUCTIONS: usize = 250_000;
/// A jump reaches 32,767 instructions, and the kernel lengthens code as it inlines helpers. So a
/// long jump goes in hops, between islands that stand this far apart.
const ISLAND_SPACING: usize = 6_000;

id! {
    /// A static function or callback of one program.
    pub struct Routine;
}

/// A limit of the kernel that a program passes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Excess {
    Stack { needed: usize, limit: usize },
    Functions { needed: usize, limit: usize },
    Instructions { needed: usize, limit: usize },
}

#[derive(Default)]
pub struct Routines {
    all: IndexVec<Routine, (&'static str, Assembler)>,
}

/// A whole program.
pub struct Joined {
    pub code: Vec<Instruction>,
    /// For each instruction, the script text that it came from.
    pub spans: Vec<Span>,
    pub subprograms: Vec<Subprogram>,
}

impl Routines {
    /// Adds a routine. It is left out of the program if nothing refers to it.
    pub fn define(&mut self, name: &'static str, code: Assembler) -> Routine {
        self.all.push((name, code))
    }

    /// Names a routine before its code is there.
    pub fn declare(&mut self, name: &'static str) -> Routine {
        self.define(name, Assembler::new())
    }

    pub fn complete(&mut self, routine: Routine, code: Assembler) {
        self.all[routine].1 = code;
    }

    pub fn join(mut self, main: Assembler) -> Result<Joined, Excess> {
        let main = self.define("main", main);
        let (mut order, mut depths) = (Vec::new(), FxHashMap::default());
        let depth = self.reach(main, &mut order, &mut depths);
        if depth > MAX_STACK {
            return Err(Excess::Stack { needed: depth as usize, limit: MAX_STACK as usize });
        }
        if order.len() > MAX_FUNCTIONS {
            return Err(Excess::Functions { needed: order.len(), limit: MAX_FUNCTIONS });
        }

        let (mut code, mut spans) = (Vec::new(), Vec::new());
        let (mut starts, mut references) = (FxHashMap::default(), Vec::new());
        let mut subprograms = Vec::new();
        for routine in order {
            let (name, function) = std::mem::take(&mut self.all[routine]);
            starts.insert(routine, code.len());
            if routine != main {
                subprograms.push(Subprogram { name, start: code.len() as u32 });
            }
            let function = with_islands(function);
            let (mut places, mut jumps): (IndexVec<Label, usize>, _) =
                (index_vec![0; function.labels as usize], Vec::new());
            for (item, span) in function.items {
                match item {
                    Item::Bind(label) => {
                        places[label] = code.len();
                        continue;
                    }
                    Item::Plain(fields) => code.push(fields),
                    Item::Jump(fields, label) => {
                        jumps.push((code.len(), label));
                        code.push(fields);
                    }
                    Item::Refer(fields, routine) => {
                        references.push((code.len(), routine));
                        code.push(fields);
                    }
                }
                spans.push(span);
            }
            for (at, label) in jumps {
                let distance = places[label] as isize - at as isize - 1;
                code[at].offset = i16::try_from(distance).map_err(|_| Excess::Instructions {
                    needed: distance.unsigned_abs(),
                    limit: i16::MAX as usize,
                })?;
            }
        }
        for (at, routine) in references {
            code[at].imm = starts[&routine] as i32 - at as i32 - 1;
        }
        if code.len() > MAX_INSTRUCTIONS {
            return Err(Excess::Instructions { needed: code.len(), limit: MAX_INSTRUCTIONS });
        }
        Ok(Joined { code: code.into_iter().map(Fields::encode).collect(), spans, subprograms })
    }

    /// Lists `routine` and then what it reaches, and gives the stack that its deepest chain of calls takes.
    fn reach(
        &self,
        routine: Routine,
        order: &mut Vec<Routine>,
        depths: &mut FxHashMap<Routine, u32>,
    ) -> u32 {
        if let Some(&depth) = depths.get(&routine) {
            return depth;
        }
        order.push(routine);
        let (_, function) = &self.all[routine];
        let callees = function.items.iter().filter_map(|(item, _)| match *item {
            Item::Refer(_, callee) => Some(self.reach(callee, order, depths)),
            _ => None,
        });
        let depth = callees.max().unwrap_or(0) + function.frame_size.max(1).next_multiple_of(32);
        depths.insert(routine, depth);
        depth
    }
}

/// Sends each forward jump that would pass an island through it.
fn with_islands(mut function: Assembler) -> Assembler {
    if function.items.len() < 2 * ISLAND_SPACING {
        return function;
    }
    let mut bound = FxHashSet::default();
    // The jumps since the last island whose labels are still to come, by position.
    let mut open: Vec<(usize, Label)> = Vec::new();
    let (mut last_island, mut falls_through) = (0, true);
    for (item, span) in std::mem::take(&mut function.items) {
        function.span = span;
        let second_half = matches!(item, Item::Plain(Fields { code: 0, .. }));
        if function.items.len() - last_island >= ISLAND_SPACING && falls_through && !second_half {
            let past = function.label();
            function.jump(past);
            let mut hops: FxHashMap<Label, Label> = FxHashMap::default();
            for (at, target) in std::mem::take(&mut open) {
                if bound.contains(&target) {
                    continue;
                }
                let hop = *hops.entry(target).or_insert_with(|| {
                    let hop = function.label();
                    function.bind(hop);
                    open.push((function.items.len(), target));
                    function.jump(target);
                    hop
                });
                if let Item::Jump(_, label) = &mut function.items[at].0 {
                    *label = hop;
                }
            }
            function.bind(past);
            last_island = function.items.len();
        }
        match item {
            Item::Bind(label) => drop(bound.insert(label)),
            Item::Jump(_, label) => open.push((function.items.len(), label)),
            Item::Plain(_) | Item::Refer(..) => {}
        }
        falls_through = !matches!(
            item,
            Item::Jump(Fields { code: isa::JUMP, .. }, _)
                | Item::Plain(Fields { code: isa::EXIT, .. })
        );
        function.push(item);
    }
    function
}

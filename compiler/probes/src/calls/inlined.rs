//! Where an inlined function has returned: at the first instruction from which none of its own can
//! follow any more.
//!
//! A compiler mixes its instructions with the caller's, and other paths may lead to the same place. So
//! a helper marks each start by the frame that it is in, and an exit counts only if it finds the mark.

use rtap_ir::{Architecture, Event};
use rtap_target::dwarf::Position;
use rtap_target::{Body, Condition, Destination, Dwarf, Flow, Instruction, ProgramCode};
use rustc_hash::{FxHashMap, FxHashSet};

use super::Obstacle;
use crate::Guard;
use crate::site::{CallTracking, Station};

/// An instruction of a function that is inlined, in the code around it.
pub(crate) struct InlinedCall<'a> {
    pub code: &'a ProgramCode,
    pub dwarf: &'a Dwarf,
    pub architecture: &'static Architecture,
    pub position: Position,
}

/// Where control can go from each instruction of a function.
struct Graph<'a> {
    body: &'a Body,
    onward: FxHashMap<u64, Vec<u64>>,
    backward: FxHashMap<u64, Vec<u64>>,
}

impl<'a> Graph<'a> {
    fn of(body: &'a Body, code: &ProgramCode) -> Graph<'a> {
        let mut graph =
            Graph { body, onward: FxHashMap::default(), backward: FxHashMap::default() };
        for it in &body.instructions {
            let plain = match it.flow {
                Flow::Next | Flow::Idle | Flow::Call(_) => [Some(it.next), None],
                Flow::Jump(to, condition) => [
                    if let Destination::Direct(to) = to { Some(to) } else { None },
                    (condition != Condition::ALWAYS).then_some(it.next),
                ],
                Flow::Stop | Flow::Return => [None, None],
            };
            for to in plain.into_iter().flatten().chain(code.hidden_jump(it.address)) {
                if body.starts_at(to) {
                    graph.onward.entry(it.address).or_default().push(to);
                    graph.backward.entry(to).or_default().push(it.address);
                }
            }
        }
        graph
    }

    fn instruction(&self, address: u64) -> Option<&'a Instruction> {
        let all = &self.body.instructions;
        Some(&all[all.binary_search_by_key(&address, |it| it.address).ok()?])
    }
}

/// What some instructions lead to, with themselves, on ways that do not pass `barrier`.
fn reached(
    edges: &FxHashMap<u64, Vec<u64>>,
    from: impl IntoIterator<Item = u64>,
    barrier: u64,
) -> FxHashSet<u64> {
    let (mut work, mut seen) = (Vec::from_iter(from), FxHashSet::default());
    while let Some(address) = work.pop() {
        if seen.insert(address) {
            work.extend(edges.get(&address).into_iter().flatten().filter(|&&to| to != barrier));
        }
    }
    seen
}

impl InlinedCall<'_> {
    /// How its returns are watched. `event` gives the probe on an instruction, if it can have one.
    pub fn returns(
        &self,
        language: &Option<Guard>,
        event: impl Fn(u64) -> Option<Event>,
    ) -> Result<CallTracking, Obstacle> {
        let start = self.position.address;
        let body =
            self.code.body(start).filter(|it| it.starts_at(start)).ok_or(Obstacle::Unreadable)?;
        let (exits, can_be_stale) =
            self.exits(&Graph::of(&body, self.code)).ok_or(Obstacle::UncertainExits)?;
        let rank = -(self.position.depth.min(127) as i8);
        let station = |address, rank| {
            let (register, distance) = self.dwarf.stack_on_entry(address)?;
            let is_known = [self.architecture.stack_pointer, self.architecture.frame_pointer]
                .contains(&register);
            let takes_probe = self.code.instruction_at(address)?.takes_probe;
            let frame = (is_known && takes_probe).then(|| distance * 256 + register.offset())?;
            Some(Station { event: event(address)?, frame, rank })
        };
        let first = station(start, 0).ok_or(Obstacle::UncertainExits)?;
        let exits = exits.into_iter().map(|address| station(address, rank));
        let mut helpers = vec![(first.clone(), Guard::new("__mark_inlined", []))];
        let host =
            self.dwarf.start_of_host(self.position).filter(|&host| can_be_stale && host != start);
        if let Some(host) = host {
            let host = station(host, 0).ok_or(Obstacle::UncertainExits)?;
            helpers.push((host, Guard::new("__unmark_inlined", [])));
        }
        let inlined = || CallTracking {
            language: language.clone(),
            is_inlined: true,
            ..CallTracking::default()
        };
        let entry = CallTracking { frame: first.frame, ..inlined() };
        Ok(CallTracking {
            check: Some(Guard::new("__leave_inlined", [])),
            exits: exits.collect::<Option<_>>().ok_or(Obstacle::UncertainExits)?,
            helpers,
            entry: Some((first.event, entry.into())),
            ..inlined()
        })
    }

    /// Also says whether an exception could leave a mark for a later call of the function around it
    /// to find.
    fn exits(&self, graph: &Graph<'_>) -> Option<(Vec<u64>, bool)> {
        let (start, ranges) = (self.position.address, self.dwarf.ranges_of(self.position).ok()?);
        let after = reached(&graph.onward, [start], start);
        let own = after.iter().copied().filter(|it| ranges.iter().any(|range| range.contains(it)));
        let mut inside = reached(&graph.backward, own.filter(|&it| it != start), start);
        inside.retain(|it| after.contains(it));
        let is_own = ranges.iter().any(|range| range.contains(&start));
        (is_own || !inside.is_empty()).then_some(())?;
        inside.insert(start);

        let (mut exits, mut calls) = (Vec::new(), false);
        for &address in &inside {
            match graph.instruction(address)?.flow {
                Flow::Return => exits.push(address),
                Flow::Jump(to, Condition::ALWAYS) if self.code.is_return(to) => exits.push(address),
                Flow::Jump(Destination::Direct(to), _) if graph.body.starts_at(to) => {}
                Flow::Jump(..) => return None,
                flow => calls |= matches!(flow, Flow::Call(_)),
            }
            let onward = graph.onward.get(&address).map_or(&[][..], Vec::as_slice);
            // That may be a loop of its own, or one that calls it again.
            (!onward.contains(&start)).then_some(())?;
            exits.extend(onward.iter().filter(|to| !inside.contains(to)));
        }
        exits.sort_unstable();
        exits.dedup();
        let is_probeable = |&exit: &u64| exit != start && self.code.hidden_jump(exit).is_none();
        (!exits.is_empty() && exits.iter().all(is_probeable)).then_some(())?;
        if !calls || !self.code.can_unwind() {
            return Some((exits, false));
        }
        // What leads to an exit from nowhere may be where an exception lands.
        let (others, host) = (
            reached(&graph.backward, exits.clone(), start),
            self.dwarf.start_of_host(self.position)?,
        );
        let is_landing = |&it: &u64| {
            it != host
                && !graph.backward.contains_key(&it)
                && graph.instruction(it).is_some_and(|it| it.flow != Flow::Idle)
        };
        (!others.iter().any(is_landing)).then(|| (exits, others.contains(&host)))
    }
}

//! Where a probe sees each call of a function once.

use rtap_target::{Body, Destination, Flow, Instruction};

use super::{Disassembly, Obstacle, Watch};
use crate::Guard;

/// A probe moves past no more instructions, and Go's check of the stack has no more.
const FEW: usize = 8;

/// The jumps that lead to an address, with their conditions.
pub(super) fn jumps_to(body: &Body, address: u64) -> impl Iterator<Item = (u64, i64)> {
    body.instructions.iter().filter_map(move |it| match it.flow {
        Flow::Jump(to, condition) if to == Destination::Direct(address) => {
            Some((it.address, condition.0.into()))
        }
        _ => None,
    })
}

impl Disassembly {
    /// The first instruction from an address on that takes a probe, if those before it change nothing that
    /// a handler can read.
    fn first_probeable(&self, mut address: u64) -> Result<u64, Obstacle> {
        for _ in 0..FEW {
            match self.code.instruction_at(address) {
                Some(Instruction { restarts_in_go: true, next, .. }) if self.is_go(address) => {
                    address = next;
                }
                None | Some(Instruction { takes_probe: true, .. }) => return Ok(address),
                Some(Instruction { is_invisible: true, next, .. }) => address = next,
                Some(_) => break,
            }
        }
        Err(Obstacle::Instruction)
    }

    /// The instruction to probe for the one at an address, which runs just when that does.
    pub fn probeable_for(&self, address: u64) -> Result<u64, Obstacle> {
        let later = self.first_probeable(address)?;
        let is_joined = |body: &Body| {
            let mut passed =
                body.instructions.iter().filter(|it| (address..later).contains(&it.address));
            passed.any(|it| jumps_to(body, it.next).next().is_some())
        };
        let is_alike = later == address || self.body(address).is_some_and(|body| !is_joined(&body));
        if is_alike { Ok(later) } else { Err(Obstacle::Instruction) }
    }

    /// The instruction to probe for a function that starts, or has its frame, at an address.
    pub fn calls(&self, start: u64) -> Result<(u64, Watch), Obstacle> {
        let body = self.body(start);
        let checked = body
            .as_ref()
            .filter(|_| self.is_go(start))
            .and_then(|body| self.after_stack_check(body));
        let start = checked.unwrap_or(start);
        let (address, first) =
            (self.first_probeable(start)?, self.code.extent(start).map_or(start, |it| it.start));
        let mut watch = Watch::default();
        if let Some(body) = &body {
            let passed =
                body.instructions.iter().filter(|it| (start..=address).contains(&it.address));
            let loops = passed
                .flat_map(|it| jumps_to(body, it.address))
                .filter(|(jump, _)| !(first..start).contains(jump));
            watch.helpers.extend(
                loops.map(|(jump, condition)| (jump, Guard::new("__note_loop", [condition]))),
            );
        }
        watch.check = (!watch.helpers.is_empty()).then(|| Guard::new("__guard_call", []));
        Ok((address, watch))
    }

    /// A Go function starts again each time that its stack has grown, or its goroutine has given way.
    fn after_stack_check(&self, body: &Body) -> Option<u64> {
        let grows_stack = |from: u64| {
            let mut rest =
                body.instructions.iter().skip_while(|it| it.address < from).map(|it| it.flow);
            let Some(Flow::Call(Destination::Direct(callee))) =
                rest.find(|flow| !matches!(flow, Flow::Next | Flow::Idle))
            else {
                return false;
            };
            self.code
                .symbols()
                .function_around(callee)
                .is_some_and(|it| it.name.starts_with("runtime.morestack"))
        };
        let is_check = |it: &&Instruction| matches!(it.flow, Flow::Jump(Destination::Direct(to), _) if grows_stack(to));
        body.instructions.iter().take(FEW).rfind(is_check).map(|check| check.next)
    }

    /// As `Intrinsic::SiteFrame` gives it.
    pub fn frame(&self, address: u64) -> i64 {
        self.code
            .stack_on_entry(address)
            .map_or(0, |(register, distance)| distance * 256 + register.offset())
    }

    /// The functions that the resolver of an IFUNC may pick.
    pub fn implementations(&self, resolver: u64) -> Result<Vec<u64>, Obstacle> {
        let body = self.body(resolver).ok_or(Obstacle::ForeignImplementation)?;
        let asks_others = |it: &Instruction| {
            matches!(it.flow, Flow::Call(Destination::Computed | Destination::Slot(_)))
        };
        let is_function = |address: &u64| {
            self.elf.is_code(*address)
                && self.code.extent(*address).is_some_and(|it| it.start == *address)
        };
        let named: Vec<u64> =
            body.instructions.iter().filter_map(|it| it.refers_to).filter(is_function).collect();
        let is_whole = !named.is_empty()
            && body.tail_calls.is_empty()
            && !body.instructions.iter().any(asks_others);
        if is_whole { Ok(named) } else { Err(Obstacle::ForeignImplementation) }
    }
}

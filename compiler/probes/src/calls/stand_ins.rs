//! Finds a [`StandIn`] in the run of instructions that a function starts with.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;
use std::sync::Arc;

use rtap_ir::{Event, RegisterSet, StandIn, group_by};
use rtap_target::{Destination, Flow, Instruction};

use super::Disassembly;
use super::entries::jumps_to;
use crate::Resolver;

/// A probe moves past no more instructions.
const LONGEST_RUN: usize = 16;

/// A stand-in, which holds unless something jumps to one of `joints`.
struct Proposal {
    stand_in: StandIn,
    joints: Vec<u64>,
    /// Only what changes nothing lies between the start and a push, which is where a compiler's
    /// prologue begins. No compiler jumps there.
    is_evident: bool,
}

impl Resolver<'_> {
    /// For [`Draft::stand_ins`](rtap_ir::Draft).
    pub fn stand_ins<'e>(
        &self,
        events: impl Iterator<Item = &'e Event>,
    ) -> BTreeMap<(Arc<Path>, u64), StandIn> {
        let places = events.filter_map(|event| match event {
            Event::Uprobe { address, .. } => Some((&address.path, address.offset)),
            _ => None,
        });
        let mut stand_ins = BTreeMap::new();
        for (path, offsets) in group_by(places) {
            let Ok(code) = self.disassembly(path) else { continue };
            let propose = |offset| Some((offset, code.propose(code.elf.address_at(offset)?)?));
            let proposals: Vec<_> =
                BTreeSet::from_iter(offsets).into_iter().filter_map(propose).collect();
            let joints = proposals.iter().flat_map(|(_, it)| it.joints.iter().copied()).collect();
            let reached = code.code.reached_among(&joints);
            let holds = |proposal: &Proposal| match &reached {
                Some(reached) => !proposal.joints.iter().any(|joint| reached.contains(joint)),
                None => proposal.is_evident,
            };
            let held = proposals.into_iter().filter(|(_, proposal)| holds(proposal));
            stand_ins.extend(held.map(|(offset, it)| ((path.clone(), offset), it.stand_in)));
        }
        stand_ins
    }
}

impl Disassembly {
    fn propose(&self, probed: u64) -> Option<Proposal> {
        let start = self.code.extent(probed)?.start;
        let body = self.body(start)?;
        let first = body.instructions.binary_search_by_key(&start, |it| it.address).ok()?;
        let run = &body.instructions[first..];
        let straight = run.iter().take_while(|it| matches!(it.flow, Flow::Next | Flow::Idle));
        let run = &run[..run.len().min(straight.take(LONGEST_RUN).count() + 1)];
        let run = &run[run.iter().position(|it| it.address == probed)?..];
        let cheap =
            run.iter().position(|it| it.is_emulated && it.takes_probe).filter(|&it| it > 0)?;

        let passed = &run[..cheap];
        let changed: RegisterSet = passed.iter().map(|it| self.code.changed_by(it)).collect();
        let joints: Vec<u64> = passed.iter().map(|it| it.next).collect();
        let is_joined = |&joint: &u64| jumps_to(&body, joint).next().is_some();
        let is_named = |&joint: &u64| self.code.symbols().at(joint).any(|it| it.code);
        let jumps_anywhere = |it: &Instruction| {
            matches!(it.flow, Flow::Jump(Destination::Table | Destination::Computed, _))
        };
        let is_evident =
            probed == start && changed == RegisterSet::default() && run[cheap].flow == Flow::Next;
        let is_sound = passed.iter().all(|it| it.is_plain)
            && !joints.iter().any(is_joined)
            && !joints.iter().any(is_named)
            && (is_evident || !body.instructions.iter().any(jumps_anywhere));
        let shift = (run[cheap].address - probed) as u32;
        is_sound.then_some(Proposal { stand_in: StandIn { shift, changed }, joints, is_evident })
    }
}

//! Where a probe sees each return of a function once.
//!
//! Unless the kernel may replace the return address, a helper marks each call, and the first exit that
//! finds the mark is its return. So it does no harm to watch an instruction that other calls pass too.

use std::collections::VecDeque;

use rtap_ir::Moment;
use rtap_target::{Body, Condition, Destination, Flow, Instruction, TailCall};
use rustc_hash::FxHashSet;

use super::entries::jumps_to;
use super::{Disassembly, Obstacle, Watch};
use crate::Guard;

/// The dynamic linker and the kernel jump to these.
const NEVER_CALLED: [&str; 3] = ["_start", "_dl_start_user", "__restore_rt"];
const RESOLVERS: &str = "_dl_runtime_";
/// The C library has each under further names, which start with `_`.
const RETURNS_ELSEWHERE: [&str; 6] =
    ["setjmp", "sigsetjmp", "vfork", "libc_vfork", "getcontext", "swapcontext"];

/// How many functions the tail calls of one are followed through.
const MOST_FOLLOWED: usize = 8;
/// An exit has a copy of the handler for each function that is followed to it.
const MOST_FOLLOWERS: usize = 12;
/// The most calls of a function that are watched for the returns that its own code does not show.
const MOST_LANDINGS: usize = 32;

fn refuse_by_name(name: &str) -> Result<(), Obstacle> {
    if NEVER_CALLED.contains(&name) || name.starts_with(RESOLVERS) {
        return Err(Obstacle::NeverCalled);
    }
    if RETURNS_ELSEWHERE.contains(&name.trim_start_matches('_')) {
        Err(Obstacle::ReturnsElsewhere)
    } else {
        Ok(())
    }
}

impl Watch {
    /// For the calls that pass an instruction.
    fn marked_at(address: u64) -> Watch {
        let helpers = vec![(address, Guard::new("__mark_call", []))];
        Watch { check: Some(Guard::new("__guard_return", [])), exits: Vec::new(), helpers }
    }

    fn replace_return_at(&mut self, address: u64, tail_calls: u8) {
        self.exits.push((address, Moment::Return, tail_calls));
        self.helpers.push((address, Guard::new("__count_deep_return", [])));
    }

    fn by_kernel(address: u64) -> Watch {
        let mut watch = Watch::default();
        watch.replace_return_at(address, 0);
        watch
    }

    /// A function that never returns is watched where nothing can find its mark.
    fn finish(mut self, entry: u64) -> Watch {
        self.exits.sort_unstable();
        self.exits.dedup_by_key(|(address, moment, _)| (*address, *moment));
        if self.exits.is_empty() {
            self.exits.push((entry, Moment::Landing, 0));
        }
        self
    }
}

impl Disassembly {
    /// Those of the function at `start`, whose calls are seen at `entry`.
    pub fn returns(&self, start: u64, entry: u64, name: &str) -> Result<Watch, Obstacle> {
        self.code
            .symbols()
            .at(start)
            .map(|symbol| symbol.name)
            .chain([name])
            .try_for_each(refuse_by_name)?;
        if self.elf.has_go_code() && self.go_code.is_none() {
            return Err(Obstacle::OldGo);
        }
        let body = self.body(start).ok_or(Obstacle::Unreadable)?;
        let loops = [start, entry].iter().any(|&address| jumps_to(&body, address).next().is_some());
        if !loops && self.can_replace_return(Destination::Direct(start)) {
            return Ok(Watch::by_kernel(entry));
        }
        let mut watch = Watch::marked_at(entry);
        if !self.add_exits(start, &mut watch) && self.callers(start).len() <= MOST_LANDINGS {
            self.add_landings(start, &mut watch);
        }
        self.check(watch.finish(entry))
    }

    /// Those of the function that a linkage stub leads to.
    pub fn returns_to_callers(&self, stub: u64, name: &str) -> Result<Watch, Obstacle> {
        refuse_by_name(name)?;
        if self.can_replace_return(Destination::Direct(stub)) {
            return Ok(Watch::by_kernel(stub));
        }
        let mut watch = Watch::marked_at(stub);
        self.add_landings(stub, &mut watch);
        for caller in self.callers(stub) {
            if let Flow::Jump(_, condition) = caller.flow
                && self.is_instruction(caller.address)
            {
                watch.helpers.push((
                    caller.address,
                    Guard::new("__count_missed_return", [condition.0.into()]),
                ));
            }
        }
        self.check(watch.finish(stub))
    }

    /// A return or a jump that checks a signature takes no probe, and nothing can stand in for it.
    fn check(&self, watch: Watch) -> Result<Watch, Obstacle> {
        let mut places =
            watch.exits.iter().map(|it| it.0).chain(watch.helpers.iter().map(|it| it.0));
        let refuses =
            |it: Instruction| !it.takes_probe && matches!(it.flow, Flow::Return | Flow::Jump(..));
        if places.any(|address| self.code.instruction_at(address).is_some_and(refuses)) {
            return Err(Obstacle::Instruction);
        }
        Ok(watch)
    }

    /// Follows tail calls. Says whether it could follow all.
    fn add_exits(&self, start: u64, watch: &mut Watch) -> bool {
        let (mut work, mut seen, mut is_whole) =
            (VecDeque::from([(start, 0)]), FxHashSet::from_iter([start]), true);
        while let Some((body, depth)) =
            work.pop_front().and_then(|(address, depth)| Some((self.body(address)?, depth)))
        {
            let returns = body.instructions.iter().filter(|it| it.flow == Flow::Return);
            watch.exits.extend(returns.map(|it| (it.address, Moment::Exit, depth)));
            for call in &body.tail_calls {
                if let Some(address) = self.place_to_replace_return(&body, call) {
                    watch.replace_return_at(address, depth + 1);
                } else if let Some(next) = self
                    .follow(call.to, start)
                    .filter(|next| seen.len() < MOST_FOLLOWED || seen.contains(next))
                {
                    work.extend(seen.insert(next).then_some((next, depth + 1)));
                } else {
                    watch.helpers.push((
                        call.address,
                        Guard::new("__note_unseen_exit", [call.condition.0.into()]),
                    ));
                    is_whole = false;
                }
            }
        }
        is_whole
    }

    /// A jump that may not be taken cannot be the place: the function would go on with a false address.
    fn place_to_replace_return(&self, body: &Body, call: &TailCall) -> Option<u64> {
        let is_known =
            self.code.import(call.to).is_some() || matches!(call.to, Destination::Direct(_));
        (body.is_conventional
            && call.has_left_frame
            && is_known
            && self.can_replace_return(call.to))
        .then_some(())?;
        match call.to {
            _ if call.is_jump && call.condition == Condition::ALWAYS => Some(call.address),
            Destination::Direct(address) => self.probeable_for(address).ok(),
            _ => None,
        }
    }

    /// The start of the function of this file that a tail call leads to. A new call of the follower itself
    /// would take over its mark.
    fn follow(&self, to: Destination, follower: u64) -> Option<u64> {
        let address = match (self.code.import(to), to) {
            (Some(name), _) => {
                self.code
                    .symbols()
                    .named(name)
                    .iter()
                    .find(|it| it.code && it.global && !it.indirect)?
                    .address
            }
            (None, Destination::Direct(address)) => address,
            (None, _) => return None,
        };
        let start = self.code.extent(address)?.start;
        (address != follower && self.body(start).is_some()).then_some(())?;
        let mut followers = self.followers.borrow_mut();
        let followers = followers.entry(start).or_default();
        followers.extend((followers.len() < MOST_FOLLOWERS).then_some(follower));
        followers.contains(&follower).then_some(start)
    }

    fn add_landings(&self, function: u64, watch: &mut Watch) {
        let calls = self
            .callers(function)
            .iter()
            .filter(|it| matches!(it.flow, Flow::Call(_)) && self.is_instruction(it.address));
        let takes_probe =
            |address: &u64| self.code.instruction_at(*address).is_some_and(|it| it.takes_probe);
        watch.exits.extend(
            calls
                .map(|call| call.next)
                .filter(takes_probe)
                .map(|address| (address, Moment::Landing, 0)),
        );
    }

    fn is_instruction(&self, address: u64) -> bool {
        self.code
            .extent(address)
            .and_then(|it| self.body(it.start))
            .is_some_and(|body| body.starts_at(address))
    }
}

//! When each timer block is due.

use std::time::{Duration, Instant};

use rtap_ir::{FunctionId, Home, Module, Program, Trigger, Type};

use crate::globals::Footprint;
use crate::interpreter::random;

/// Timers catch up on a delay shorter than this, so that their counts keep their ratios.
const LONGEST_CATCH_UP: Duration = Duration::from_secs(1);
const MERGE_INTERVAL: Duration = Duration::from_secs(5);

struct Timer {
    function: Option<FunctionId>,
    footprint: Footprint,
    period: Duration,
    jitter: Duration,
    /// Since the start.
    due: Duration,
}

impl Timer {
    /// Drains the arrays whose keys userspace spells, which would else fill up with the many
    /// addresses and stacks that have one name.
    fn merging(module: &Module) -> Option<Timer> {
        let globals = module.globals.iter_enumerated().filter(|(_, global)| {
            matches!(global.home, Home::Changes { .. })
                && global.keys.iter().any(|key| matches!(key, Type::Term(_)))
        });
        let footprint =
            Footprint { uses: globals.map(|(id, _)| id).collect(), ..Footprint::default() };
        let (period, jitter) = (MERGE_INTERVAL, Duration::ZERO);
        (!footprint.uses.is_empty()).then_some(Timer {
            function: None,
            footprint,
            period,
            jitter,
            due: period,
        })
    }

    fn interval(&self) -> Duration {
        if self.jitter.is_zero() {
            return self.period;
        }
        let offset = self.jitter.mul_f64(2.0 * f64::from(random()) / f64::from(u32::MAX));
        self.period.saturating_add(offset).saturating_sub(self.jitter)
    }
}

/// The blocks that are due at one instant. They share one view of the globals, so nothing slips
/// in between one that prints and one that clears.
pub(crate) struct Tick {
    pub blocks: Vec<FunctionId>,
    pub footprint: Footprint,
    due: Duration,
    started: Duration,
}

pub(crate) struct Timers {
    start: Instant,
    timers: Vec<Timer>,
}

impl Timers {
    pub fn new(program: &Program, start: Instant) -> Timers {
        let timers = program.blocks.iter().filter_map(|block| {
            let Trigger::Timer { period, jitter } = block.trigger else { return None };
            let (function, period) = (block.function, period.max(Duration::from_nanos(1)));
            let footprint = Footprint::of(function, &program.module);
            let timer =
                Timer { function: Some(function), footprint, period, jitter, due: Duration::ZERO };
            Some(Timer { due: timer.interval(), ..timer })
        });
        Timers { start, timers: timers.chain(Timer::merging(&program.module)).collect() }
    }

    pub fn next(&self) -> Option<Instant> {
        self.start.checked_add(self.timers.iter().map(|timer| timer.due).min()?)
    }

    /// The earliest tick that is due by `time`. It stays due until it is [`done`](Timers::done).
    pub fn due_by(&self, time: Instant) -> Option<Tick> {
        let due = self.next().filter(|&next| next <= time)? - self.start;
        let (blocks, footprint) = Default::default();
        let mut tick = Tick { blocks, footprint, due, started: self.start.elapsed() };
        for timer in self.timers.iter().filter(|timer| timer.due == due) {
            tick.blocks.extend(timer.function);
            tick.footprint.extend(&timer.footprint);
        }
        Some(tick)
    }

    pub fn done(&mut self, tick: &Tick) {
        let now = self.start.elapsed();
        for timer in self.timers.iter_mut().filter(|timer| timer.due == tick.due) {
            timer.due = timer.due.saturating_add(timer.interval());
            let late = now.saturating_sub(timer.due);
            // A block that takes longer than its period would never catch up.
            if !late.is_zero() && (now - tick.started >= timer.period || late > LONGEST_CATCH_UP) {
                let into_period = (late.as_nanos() % timer.period.as_nanos()) as u64;
                timer.due = now + timer.period - Duration::from_nanos(into_period);
            }
        }
    }
}

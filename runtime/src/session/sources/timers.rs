//! When each timer block is due.

use std::time::{Duration, Instant};

use rtap_ir::{FunctionId, Global, Home, Module, Program, Trigger};

use super::Source;
use crate::globals::Footprint;
use crate::session::script::Script;
use crate::sys::random;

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
        let is_spelt = |it: &Global| matches!(it.home, Home::Changes { .. }) && it.has_term_keys();
        module.globals.iter().any(is_spelt).then(|| Timer {
            function: None,
            footprint: Footprint::watching(),
            period: MERGE_INTERVAL,
            jitter: Duration::ZERO,
            due: MERGE_INTERVAL,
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

pub(super) struct Timers(Vec<Timer>);

impl Timers {
    pub fn new(program: &Program) -> Timers {
        let timers = program.blocks.iter().filter_map(|block| {
            let Trigger::Timer { period, jitter } = block.trigger else { return None };
            let (function, period) = (block.function, period.max(Duration::from_nanos(1)));
            let footprint = Footprint::of(block, &program.module);
            let timer =
                Timer { function: Some(function), footprint, period, jitter, due: Duration::ZERO };
            Some(Timer { due: timer.interval(), ..timer })
        });
        Timers(timers.chain(Timer::merging(&program.module)).collect())
    }
}

impl Source for Timers {
    fn due(&self) -> Option<Duration> {
        self.0.iter().map(|timer| timer.due).min()
    }

    fn serve(&mut self, now: Duration, script: &mut Script<'_>) {
        let Some(due) = self.due().filter(|&due| due <= now && script.is_live()) else { return };
        let started = Instant::now();
        let ready = self.0.iter().filter(|timer| timer.due == due);
        script.tick_together(ready.map(|timer| (timer.function, &timer.footprint)));
        let took = started.elapsed();
        let now = now + took;
        for timer in self.0.iter_mut().filter(|timer| timer.due == due) {
            timer.due = timer.due.saturating_add(timer.interval());
            let late = now.saturating_sub(timer.due);
            // A block that takes longer than its period would never catch up.
            if !late.is_zero() && (took >= timer.period || late > LONGEST_CATCH_UP) {
                let into_period = (late.as_nanos() % timer.period.as_nanos()) as u64;
                timer.due = now + timer.period - Duration::from_nanos(into_period);
            }
        }
    }
}

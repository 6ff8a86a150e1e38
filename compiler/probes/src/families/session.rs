//! The probes that run in userspace: `begin`, `end`, `error` and interval timers; and `never`.

use std::time::Duration;

use rtap_ir::Trigger;

use super::Matches;
use crate::point::Point;
use crate::{Resolver, Runs, Site};

const SECOND: u64 = 1_000_000_000;
const SHORTEST_PERIOD: u64 = 100_000;

pub(super) fn boundary(_: &Resolver, point: &Point) -> Matches {
    let name = point.steps[0].0;
    let user = |trigger| Runs::User { trigger, sequence: point.number(name).unwrap_or(0) };
    let runs = match name {
        "begin" => user(Trigger::Begin),
        "end" => user(Trigger::End),
        "error" => user(Trigger::Error),
        _ => Runs::Never,
    };
    Ok(vec![Site::new(runs, point.to_string())].into())
}

pub(super) fn timer(resolver: &Resolver, point: &Point) -> Matches {
    let unit = point.steps[1].0;
    let count = point.number(unit).and_then(|count| u64::try_from(count).ok()).unwrap_or(0);
    if count == 0 {
        return Err(point.error(unit, "a timer needs a positive number"));
    }
    let spread = point.number("randomize").map_or(Ok(0), u64::try_from);
    let Some(spread) = spread.ok().filter(|&spread| spread <= count) else {
        let error = point.error("randomize", "a timer cannot vary by more than its interval");
        return Err(error.note(format!("give a number from 0 to {count}")));
    };
    let nanoseconds = |count: u64| match unit {
        "s" | "sec" => count.checked_mul(SECOND),
        "ms" | "msec" => count.checked_mul(1_000_000),
        "us" | "usec" => count.checked_mul(1_000),
        "jiffies" => count.checked_mul(SECOND / resolver.ticks_per_second()),
        "hz" => Some(SECOND.checked_div(count).unwrap_or(0)),
        _ => Some(count),
    };
    let Some(period) = nanoseconds(count).filter(|&period| period <= i64::MAX as u64 / 2) else {
        return Err(point.error(unit, "the timer's interval is longer than 140 years"));
    };
    if period < SHORTEST_PERIOD {
        let error =
            point.error(unit, format!("an interval of {period} ns is too short for a timer"));
        return Err(
            error.note("the shortest is 100 microseconds: timer.us(100), or timer.hz(10000)")
        );
    }
    let trigger = Trigger::Timer {
        period: Duration::from_nanos(period),
        jitter: Duration::from_nanos(nanoseconds(spread).unwrap_or(0)),
    };
    Ok(vec![Site::new(Runs::User { trigger, sequence: 0 }, point.to_string())].into())
}

impl Resolver<'_> {
    /// The kernel's `HZ`, or the usual one if its configuration is not installed.
    pub fn ticks_per_second(&self) -> u64 {
        let configured = self.target.config("CONFIG_HZ").and_then(|text| text.parse().ok());
        configured.filter(|&hz| hz > 0).unwrap_or(250)
    }
}

//! Decides when a userspace block that will not end is interrupted.

use std::time::{Duration, Instant};

use super::Abort;
use crate::delivery::Outbox;
use crate::sys::signals;

/// Loop turns and calls between two looks at the clock.
const TICKS: u32 = 4096;
/// How long a block may go on once the session should end. An ordinary one finishes its work.
const GRACE: Duration = Duration::from_secs(1);
const FLUSH_INTERVAL: Duration = Duration::from_millis(50);

#[derive(Default)]
pub(crate) struct Watchdog {
    /// When `-T` ends the session.
    pub deadline: Option<Instant>,
    /// The signal that has come is what started these blocks.
    signal_spent: bool,
    ticks: u32,
    interrupt_at: Option<Instant>,
    flush_at: Option<Instant>,
}

impl Watchdog {
    /// For `end` and `error`, which only a new signal interrupts.
    pub fn for_ending() -> Watchdog {
        Watchdog { signal_spent: signals::received(), ..Watchdog::default() }
    }

    pub fn session_is_over(&self, now: Instant) -> bool {
        self.deadline.is_some_and(|deadline| now >= deadline)
            || (signals::received() && !self.signal_spent)
    }

    #[inline]
    pub(super) fn tick(&mut self, outbox: &mut Outbox) -> Result<(), Abort> {
        self.ticks = self.ticks.wrapping_add(1);
        if self.ticks.is_multiple_of(TICKS) { self.check(outbox) } else { Ok(()) }
    }

    #[cold]
    fn check(&mut self, outbox: &mut Outbox) -> Result<(), Abort> {
        let now = Instant::now();
        if self.flush_at.is_none_or(|time| now >= time) {
            outbox.flush();
            self.flush_at = Some(now + FLUSH_INTERVAL);
        }
        let overstays =
            self.session_is_over(now) && now >= *self.interrupt_at.get_or_insert(now + GRACE);
        if overstays || outbox.failure().is_some() { Err(Abort::Interrupted) } else { Ok(()) }
    }
}

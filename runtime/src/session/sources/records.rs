//! The records that handlers send through the ring.

use std::os::fd::BorrowedFd;
use std::time::{Duration, Instant};

use rtap_ir::MapRole;

use super::Source;
use crate::load::{Maps, Ring};
use crate::session::script::Script;
use crate::{Error, Reporter};

/// The pause between batches of records, since reading right behind the handlers would slow them
/// down; and the longest that one batch takes.
const BATCH_INTERVAL: Duration = Duration::from_millis(1);
/// The records between two looks at the clock.
const STRIDE: usize = 32;
/// A session that ends this soon after a loss needs only the final count.
const OVERFLOW_NOTICE: Duration = Duration::from_secs(5);

pub(super) struct Records {
    ring: Ring,
    size: u64,
    next: Next,
    overflow: Overflow,
}

/// When to read again.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Next {
    AtOnce,
    AfterPause,
    /// Handlers wake the reader when the ring fills up.
    WhenWoken,
}

/// Whether the ring has ever been full.
#[derive(Clone, Copy)]
enum Overflow {
    None,
    Since(Duration),
    Announced,
}

impl Records {
    pub fn open(maps: &Maps, script: &mut Script<'_>) -> Result<Option<Records>, Error> {
        let Some(ring) = Ring::open(maps, MapRole::Ring)? else { return Ok(None) };
        script.keep_order_with(ring.end()?);
        Ok(Some(Records {
            ring,
            size: maps.ring_size.into(),
            next: Next::WhenWoken,
            overflow: Overflow::None,
        }))
    }

    /// Runs the next record, and says whether there was one.
    fn run_next(&mut self, script: &mut Script<'_>) -> bool {
        let found = self.ring.read(|record| script.take_record(record));
        script.reach(self.ring.position());
        found
    }

    fn run_batch(&mut self, script: &mut Script<'_>) -> Next {
        let (start, first) = (Instant::now(), self.ring.position());
        while !script.outbox().is_congested() {
            if !(0..STRIDE).all(|_| self.run_next(script)) {
                let read = self.ring.position() - first;
                let fills_slowly = (1..=self.size / 16).contains(&read);
                return if fills_slowly { Next::AfterPause } else { Next::WhenWoken };
            } else if start.elapsed() >= BATCH_INTERVAL {
                return Next::AtOnce;
            }
        }
        Next::AfterPause
    }
}

impl Source for Records {
    fn serve(&mut self, now: Duration, script: &mut Script<'_>) {
        script.reach(self.ring.position());
        self.next = self.run_batch(script);
        // A session that goes on is told that its output has gaps. The count comes at the end.
        match self.overflow {
            Overflow::None if script.has_lost_events() => self.overflow = Overflow::Since(now),
            Overflow::Since(start) if now - start >= OVERFLOW_NOTICE => {
                self.overflow = Overflow::Announced;
                script.outbox().loss("the ring has filled up, so the output has gaps");
            }
            _ => {}
        }
    }

    fn pause(&self) -> Duration {
        match self.next {
            Next::AtOnce => Duration::ZERO,
            Next::AfterPause => BATCH_INTERVAL,
            Next::WhenWoken => super::LOOK_INTERVAL,
        }
    }

    fn descriptor(&self) -> Option<BorrowedFd<'_>> {
        (self.next == Next::WhenWoken).then(|| self.ring.as_fd())
    }

    fn finish(&mut self, script: &mut Script<'_>) {
        script.reach(self.ring.position());
        while self.run_next(script) {}
    }
}

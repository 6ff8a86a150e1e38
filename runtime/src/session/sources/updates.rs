//! The updates that handlers send for logged globals.

use std::time::{Duration, Instant};

use super::Source;
use crate::session::script::Script;

/// The longest that one batch takes, and the pause after one that emptied the ring.
const BATCH_INTERVAL: Duration = Duration::from_millis(1);

pub(super) struct Updates {
    pause: Duration,
}

impl Updates {
    pub fn new() -> Updates {
        Updates { pause: BATCH_INTERVAL }
    }
}

impl Source for Updates {
    fn serve(&mut self, _now: Duration, script: &mut Script<'_>) {
        let start = Instant::now();
        self.pause = Duration::MAX;
        while script.take_update() {
            self.pause = BATCH_INTERVAL;
            if start.elapsed() >= BATCH_INTERVAL {
                self.pause = Duration::ZERO;
                return;
            }
        }
    }

    fn pause(&self) -> Duration {
        self.pause
    }

    fn finish(&mut self, script: &mut Script<'_>) {
        while script.take_update() {}
    }
}

//! Requests for the metrics. All that wait share one answer.

use std::os::fd::BorrowedFd;
use std::sync::Arc;
use std::time::{Duration, Instant};

use rtap_ir::{Exchange, Program};

use super::Source;
use super::exchanges::Blocks;
use crate::delivery::Scraper;
use crate::session::script::Script;

/// After a scrape, the next waits so many times as long, so that no client keeps the session from its records.
const REST: u32 = 4;

pub(super) struct Scrapes {
    scraper: Arc<Scraper>,
    blocks: Blocks,
    rests_until: Option<Instant>,
}

impl Scrapes {
    pub fn new(scraper: Arc<Scraper>, program: &Program) -> Scrapes {
        Scrapes { scraper, blocks: Blocks::on(&Exchange::Scrape, program), rests_until: None }
    }
}

impl Source for Scrapes {
    fn serve(&mut self, _: Duration, script: &mut Script<'_>) {
        let start = Instant::now();
        self.rests_until.take_if(|until| *until <= start);
        let waiting =
            if self.rests_until.is_none() { self.scraper.take_waiting() } else { Vec::new() };
        if waiting.is_empty() {
            return;
        }
        if let Some(answer) = self.blocks.scrape(script).map(Arc::<[u8]>::from) {
            waiting.into_iter().for_each(|reply| reply(answer.clone()));
        }
        self.rests_until = Some(Instant::now() + start.elapsed() * REST);
    }

    fn pause(&self) -> Duration {
        self.rests_until
            .map_or(Duration::MAX, |until| until.saturating_duration_since(Instant::now()))
    }

    fn descriptor(&self) -> Option<BorrowedFd<'_>> {
        self.rests_until.is_none().then(|| self.scraper.waker())
    }
}

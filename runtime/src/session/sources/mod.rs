//! What gives the script work while tracing, and the loop that serves each in turn.

mod exchanges;
mod files;
mod hotplug;
mod input;
mod records;
mod scrapes;
mod signals;
mod timers;
mod unmapped;
mod updates;

use std::os::fd::BorrowedFd;
use std::time::{Duration, Instant};

use rtap_ir::{MapRole, Program};

use super::endings::Endings;
use super::script::Script;
use super::targets::Targets;
use crate::Error;
use crate::delivery::Scraper;
use crate::load::Maps;

/// A handler that prints a little, or ends the session, wakes nobody. So the loop looks this often by
/// itself; and if there are no records to wait for, less often as the session goes on.
const LOOK_INTERVAL: Duration = Duration::from_millis(20);
const LONGEST_LOOK_INTERVAL: Duration = Duration::from_millis(250);

pub(super) trait Source {
    /// Does some of the work that is due by `now`, the time since tracing began. It must return
    /// within about a millisecond, unless one piece takes longer.
    fn serve(&mut self, now: Duration, script: &mut Script<'_>);

    /// When it next has work by the clock, as a time since tracing began.
    fn due(&self) -> Option<Duration> {
        None
    }

    /// How long it can be left alone at most, though nothing is due.
    fn pause(&self) -> Duration {
        Duration::MAX
    }

    /// Becomes readable when it has work.
    fn descriptor(&self) -> Option<BorrowedFd<'_>> {
        None
    }

    /// Does what is left, once no handler runs any more.
    fn finish(&mut self, _script: &mut Script<'_>) {}
}

/// The sources that the program needs.
pub(super) fn open(
    program: &Program,
    maps: Option<&Maps>,
    targets: &Targets,
    scraper: Option<std::sync::Arc<Scraper>>,
    script: &mut Script<'_>,
) -> Result<Vec<Box<dyn Source>>, Error> {
    let mut sources: Vec<Box<dyn Source>> = vec![Box::new(timers::Timers::new(program))];
    if let Some(maps) = maps
        && let Some(records) = records::Records::open(maps, script)?
    {
        sources.push(Box::new(records));
    }
    if maps.is_some_and(|maps| maps.get(MapRole::Updates).is_some()) {
        sources.push(Box::new(updates::Updates::new()));
    }
    let name = script.name().to_owned();
    sources
        .extend(files::Files::open(program, &name, script.outbox())?.map(|it| Box::new(it) as _));
    sources.extend(input::Input::open(program).map(|it| Box::new(it) as _));
    sources.extend(hotplug::Hotplug::open(program).map(|it| Box::new(it) as _));
    sources.extend(unmapped::Unmapped::open(program, targets).map(|it| Box::new(it) as _));
    sources.extend(scraper.map(|it| Box::new(scrapes::Scrapes::new(it, program)) as _));
    sources.push(Box::new(signals::Signals));
    Ok(sources)
}

/// Serves the sources until the session is over. What is due by the deadline is still done.
pub(super) fn serve(
    sources: &mut [Box<dyn Source>],
    endings: &Endings<'_>,
    start: Instant,
    script: &mut Script<'_>,
) {
    script.set_deadline(endings.deadline);
    let last = endings.deadline.map_or(Duration::MAX, |deadline| deadline - start);
    loop {
        let now = start.elapsed().min(last);
        sources.iter_mut().for_each(|source| source.serve(now, script));
        script.outbox().flush();
        let due = sources.iter().filter_map(|source| source.due()).min().unwrap_or(Duration::MAX);
        if !script.is_live() || (now == last && due > last) {
            return;
        }
        script.follow_clock();
        let look = (now / 25).clamp(LOOK_INTERVAL, LONGEST_LOOK_INTERVAL);
        let pause = sources.iter().map(|source| source.pause()).fold(look, Duration::min);
        let descriptors: Vec<_> = sources.iter().filter_map(|source| source.descriptor()).collect();
        if endings.wait(&descriptors, Some(start + due.min(start.elapsed() + pause))) {
            return;
        }
    }
}

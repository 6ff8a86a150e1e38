//! SIGUSR1 and SIGUSR2, which are for the sinks.

use std::time::Duration;

use super::Source;
use crate::session::script::Script;
use crate::sys::signals::UserSignal;

pub(super) struct Signals;

impl Source for Signals {
    fn serve(&mut self, _: Duration, script: &mut Script<'_>) {
        UserSignal::take_all().for_each(|signal| script.outbox().signalled(signal));
    }
}

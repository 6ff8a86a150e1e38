//! One run of a program, from starting the command to detaching the probes.

mod bystanders;
mod command;
mod command_line;
mod endings;
mod growth;
mod losses;
mod order;
mod script;
mod sources;
mod targets;

use std::time::Instant;

use rtap_ir::Program;

use self::command::HeldCommand;
pub use self::command_line::command_program;
use self::endings::Endings;
use self::losses::Missed;
use self::script::Script;
use self::targets::Targets;
use crate::attach::{self, Links, Processes};
use crate::delivery::Outbox;
use crate::globals::{Globals, Kernel};
use crate::interpreter::Host;
use crate::load::{Handlers, Maps};
use crate::machine::Pids;
use crate::sys::{map, process, signals};
use crate::{Error, Extras, Options, Outcome, Reporter};

/// `task` is what `task_current()` gives in a block, if the script asks.
pub(crate) fn run(
    program: &Program,
    (options, extras): (&Options, &Extras),
    task: Option<Result<u64, Error>>,
    mut outbox: Outbox,
) -> Result<Outcome, Error> {
    let signalled = signals::catch().map_err(|cause| Error::cannot("catch signals", &cause))?;
    let mut command = options.command.as_deref().map(HeldCommand::start).transpose()?;
    let named = options.target.iter().chain(&program.module.confinement.other_targets);
    named.copied().try_for_each(check_target)?;
    let target = command.as_ref().map(HeldCommand::pid).or(options.target);

    let traces = !program.object.programs.is_empty();
    let maps = traces.then(|| Maps::create(program, options.ring_size)).transpose()?;
    let pids = Pids::find(program, target)?;
    let targets = Targets::new(program, target);
    let mut attached = None;
    if let Some(maps) = &maps {
        maps.control.prepare(&program.module, pids, maps.ring_size as usize)?;
        let mut handlers = Handlers::load(program, maps, attach::first_form, &mut outbox)?;
        attach::start_counters(program, maps)?;
        let processes = Processes { named: &targets.named, alone: targets.alone() };
        let links = Links::attach(&mut handlers, processes, options.verbose, &mut outbox)?;
        command.iter().for_each(|command| command.raise_semaphores(program));
        targets.warn_of_32_bits(program, &mut outbox);
        bystanders::warn(program, &targets, &mut outbox);
        attached = Some((handlers, links));
    }
    let control = maps.as_ref().map(|maps| &maps.control);
    let name = extras.name.clone().unwrap_or_else(|| format!("rtap_{}", std::process::id()));
    let mut host = Host::new(pids, task, control, &program.module.limits, name);
    let unwind_maps = maps.as_ref().map(Maps::for_unwinding).transpose()?.flatten();
    (host.stacks.follow(program, unwind_maps, target, pids.target))
        .map_err(|cause| Error::cannot("prepare for user backtraces", &cause))?;
    let kernel = maps.as_ref().zip(attached.as_ref()).map(|(maps, (it, _))| Kernel::new(maps, it));
    let globals = Globals::new(&program.module, kernel.transpose()?);
    let missed_since = |before: &Missed| {
        let count = |(handlers, links): &(_, _)| losses::missed(handlers, links, before);
        attached.as_ref().map(count).unwrap_or_default()
    };
    let mut script = Script::new(program, globals, control, host, outbox);
    let mut sources =
        sources::open(program, maps.as_ref(), &targets, extras.scraper.clone(), &mut script)?;

    script.begin(options.timeout);
    if !script.is_over() {
        let missed_before = missed_since(&Missed::new());
        script.missed = Box::new(move || missed_since(&missed_before));
        map::spare_probes(attach::can_be_skipped_by_map_calls(program));
        let held = command.as_mut();
        growth::keep_up(maps.as_ref(), || {
            Endings::guard(control, |endings| {
                let start = Instant::now();
                control.inspect(|control| control.open());
                attached.as_ref().inspect(|(_, links)| script.outbox().live(links.sites()));
                let exited = held.map(|command| {
                    command.release();
                    HeldCommand::exited(command)
                });
                let endings = endings.get_or_init(|| Endings {
                    deadline: options.timeout.and_then(|timeout| start.checked_add(timeout)),
                    readable: [signalled].into_iter().chain(exited).collect(),
                });
                sources::serve(&mut sources, endings, start, &mut script)
            })
        })?;
        map::spare_probes(false);
        let missed = (script.missed)();
        script.missed = Box::new(move || missed.clone());
        script.await_handlers();
        sources.iter_mut().for_each(|source| source.finish(&mut script));
        script.take_last_changes();
    }
    let failure = command.as_mut().and_then(HeldCommand::failure);
    let failure = failure.filter(|_| !signals::received());
    // The script may ask where the command is stuck.
    let (now, later) =
        if script.looks_at_threads() { (None, command.as_mut()) } else { (command.as_mut(), None) };
    now.map(HeldCommand::terminate);
    script.end();
    later.map(HeldCommand::terminate);
    let result = script.conclude(failure);
    let mut outbox = script.into_outbox();
    outbox.finished();
    if let Some((_, links)) = attached {
        links.detach(&mut outbox);
    }
    result
}

fn check_target(pid: u32) -> Result<(), Error> {
    process::watch(pid).map(drop).map_err(|cause| match cause.raw_os_error() {
        Some(libc::ESRCH | libc::EINVAL | libc::ENOENT) => {
            Error::error(format!("there is no process {pid}"))
                .note("-x takes the id of a running process, not that of one of its threads")
        }
        _ => Error::cannot(format_args!("watch process {pid}"), &cause),
    })
}

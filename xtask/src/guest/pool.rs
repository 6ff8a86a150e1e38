//! Spreads tasks over several guests, and replaces a guest that dies.

use std::collections::{BTreeMap, VecDeque};
use std::num::NonZero;
use std::path::{Path, PathBuf};
use std::sync::Mutex;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::{fs, thread};

use anyhow::{Result, bail, ensure};

use super::machine::{Death, Ending, Machine, Step};
use super::{Architecture, Platform, last_lines};

/// A further guest is booted for a queue only if it would get this many tasks.
const WORTH_A_BOOT: usize = 3;
/// After this many deaths in one run, no more guests are booted: the fault is not the emulator's.
const MOST_DEATHS: usize = 12;

#[derive(clap::Args)]
pub struct PoolOptions {
    /// How many guests run at once [default: one more than there are CPUs]
    #[arg(short, long, value_name = "N")]
    jobs: Option<NonZero<usize>>,
    /// Give no second try to what was running when its guest died
    #[arg(long)]
    once: bool,
    /// Boot nothing: `PROGRAM KERNEL COMMAND` runs a command on a machine that shares this checkout
    #[arg(long, value_name = "PROGRAM")]
    pub via: Option<PathBuf>,
}

/// The kind of guest that a task needs.
#[derive(Clone, Debug, PartialEq)]
pub struct Boot {
    pub platform: Platform,
    /// More for the kernel's command line.
    pub arguments: String,
}

pub struct Pool<'a> {
    options: &'a PoolOptions,
    /// For each architecture.
    rtap: &'a BTreeMap<Architecture, PathBuf>,
    /// Holds the folders of all steps.
    shared: &'a Path,
    deaths: AtomicUsize,
}

impl<'a> Pool<'a> {
    pub fn new(
        options: &'a PoolOptions,
        rtap: &'a BTreeMap<Architecture, PathBuf>,
        shared: &'a Path,
    ) -> Pool<'a> {
        Pool { options, rtap, shared, deaths: AtomicUsize::new(0) }
    }

    /// How many guests have died.
    pub fn deaths(&self) -> usize {
        self.deaths.load(Ordering::Relaxed)
    }

    /// Does `work` for each task, and gives the results in the tasks' order. Those that need one kind
    /// of guest also start in that order.
    pub fn run<T: Sync, R: Send>(
        &self,
        tasks: &[T],
        boot: impl Fn(&T) -> Boot,
        work: impl Fn(&T, &mut Seat) -> R + Sync,
    ) -> Result<Vec<R>> {
        // A remote machine is the only one of its kind, and tasks must not meet on it.
        let most_guests = if self.options.via.is_some() { 1 } else { usize::MAX };
        let queues = Mutex::new(Queues::new(tasks.iter().map(boot), most_guests));
        let queues = || queues.lock().expect("no worker panics");
        let worker = || {
            let mut results = Vec::new();
            while let Some(boot) = { queues().join() } {
                let mut seat = Seat { pool: self, boot, machine: None };
                while let Some(task) = { queues().next(&seat.boot) } {
                    results.push((task, work(&tasks[task], &mut seat)));
                }
                seat.machine.map_or(Ok(()), Machine::release)?;
            }
            anyhow::Ok(results)
        };
        // A guest often waits, for a timer or a grace period, so one for each CPU would leave some idle.
        let jobs = self.options.jobs.unwrap_or(thread::available_parallelism()?.saturating_add(1));
        let mut results = Vec::new();
        thread::scope(|scope| {
            for worker in Vec::from_iter((0..jobs.get()).map(|_| scope.spawn(worker))) {
                results.extend(worker.join().expect("no worker panics")?);
            }
            anyhow::Ok(())
        })?;
        results.sort_by_key(|&(task, _)| task);
        Ok(results.into_iter().map(|(_, result)| result).collect())
    }
}

/// One worker's guest, which is booted on first use.
pub struct Seat<'a> {
    pool: &'a Pool<'a>,
    boot: Boot,
    machine: Option<Machine>,
}

impl Seat<'_> {
    /// Runs a step. An emulator has faults of its own, so if the guest dies, and for no other reason,
    /// the step gets a second try in a new one.
    pub fn run(&mut self, step: &Step) -> Result<Ending> {
        let mut outcome = self.attempt(step)?;
        if let Err(Death { console }) = &outcome
            && !self.pool.options.once
        {
            let kept = step.folder.with_added_extension("died");
            fs::rename(step.folder, &kept)?;
            let (platform, name, console) = (self.boot.platform, step.name, last_lines(console));
            println!("DIED {platform} in {name}; that try is in {}\n{console}", kept.display());
            outcome = self.attempt(step)?;
        }
        match outcome {
            Ok(ending) => Ok(ending),
            Err(Death { console }) => bail!("the guest died\n{}", last_lines(&console)),
        }
    }

    fn attempt(&mut self, step: &Step) -> Result<Result<Ending, Death>> {
        let Pool { options, rtap, shared, deaths } = self.pool;
        let mut machine = match self.machine.take() {
            Some(machine) => machine,
            None => {
                ensure!(self.pool.deaths() < MOST_DEATHS, "not run: too many guests have died");
                Machine::start(
                    &self.boot,
                    &rtap[&self.boot.platform.architecture],
                    shared,
                    options.via.as_deref(),
                )?
            }
        };
        let outcome = machine.run(step)?;
        match &outcome {
            Ok(_) => self.machine = Some(machine),
            Err(Death { console }) if machine.is_booting() && !options.once => {
                deaths.fetch_add(1, Ordering::Relaxed);
                println!("DIED {} as it booted\n{}", self.boot.platform, last_lines(console));
                return self.attempt(step);
            }
            Err(Death { console }) => {
                deaths.fetch_add(1, Ordering::Relaxed);
                fs::write(step.folder.join("console"), console)?;
            }
        }
        Ok(outcome)
    }
}

/// The tasks that have not started, by the kind of guest that they need.
struct Queues {
    queues: Vec<Queue>,
    most_guests: usize,
}

struct Queue {
    boot: Boot,
    tasks: VecDeque<usize>,
    guests: usize,
}

impl Queues {
    fn new(boots: impl Iterator<Item = Boot>, most_guests: usize) -> Queues {
        let mut queues: Vec<Queue> = Vec::new();
        for (task, boot) in boots.enumerate() {
            match queues.iter_mut().find(|queue| queue.boot == boot) {
                Some(queue) => queue.tasks.push_back(task),
                None => queues.push(Queue { boot, tasks: [task].into(), guests: 0 }),
            }
        }
        Queues { queues, most_guests }
    }

    /// Picks the queue that a free worker should boot a guest for: one that has none, or else the one
    /// in which it gets most tasks.
    fn join(&mut self) -> Option<Boot> {
        let share = |queue: &Queue| queue.tasks.len() / (queue.guests + 1);
        let wanting = self.queues.iter_mut().filter(|queue| match queue.guests {
            0 => true,
            guests => guests < self.most_guests && share(queue) >= WORTH_A_BOOT,
        });
        let queue = wanting.max_by_key(|queue| (queue.guests == 0, share(queue)))?;
        queue.guests += 1;
        Some(queue.boot.clone())
    }

    fn next(&mut self, boot: &Boot) -> Option<usize> {
        self.queues.iter_mut().find(|queue| queue.boot == *boot)?.tasks.pop_front()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn boots(arguments: &str, count: usize) -> Vec<Boot> {
        vec![Boot { platform: Platform::V6_1, arguments: arguments.into() }; count]
    }

    #[test]
    fn every_queue_gets_a_guest_and_a_long_one_gets_more() {
        let (short, long) = (boots("preempt=full", 1), boots("", 7));
        let joined = |most_guests| {
            let mut queues = Queues::new(short.iter().chain(&long).cloned(), most_guests);
            Vec::from_iter(std::iter::from_fn(|| Some(queues.join()?.arguments)))
        };
        assert_eq!(joined(usize::MAX), ["", "preempt=full", ""]);
        assert_eq!(joined(1), ["", "preempt=full"]);
    }

    /// Runs one step on a stand-in for a machine, which dies at its first `deaths` starts and then gives
    /// the step the exit status 1. Returns that status, the number of starts, and the folder.
    fn attempt(deaths: usize, once: bool) -> (Option<i32>, usize, tempfile::TempDir) {
        let shared = tempfile::tempdir().unwrap();
        let (via, folder) = (shared.path().join("via"), shared.path().join("step"));
        let program = format!(
            "#!/bin/sh\ncd {}; echo >>starts; [ $(wc -l <starts) -gt {deaths} ] || exit
            until [ -e step/run.sh ]; do sleep 0.01; done; echo 1 0 >step/result\n",
            shared.path().display()
        );
        // Written by another process: a file that this one had open could be busy in a sibling's fork.
        let mut write = crate::process::bash(r#"printf %s "$0" >"$1"; chmod +x "$1""#);
        assert!(write.arg(program).arg(&via).status().unwrap().success());
        let options = PoolOptions { jobs: None, once, via: Some(via) };
        let step = Step {
            name: "step",
            script: "",
            files: None,
            parallel: false,
            seconds: 60,
            folder: &folder,
        };
        let rtap = [(Architecture::X86_64, "rtap".into())].into();
        let (pool, tasks) = (Pool::new(&options, &rtap, shared.path()), boots("", 1));
        let statuses = pool.run(&tasks, Boot::clone, |_, seat| Some(seat.run(&step).ok()?.status));
        let starts = fs::read(shared.path().join("starts")).unwrap().len();
        (statuses.unwrap()[0], starts, shared)
    }

    #[test]
    fn only_a_death_earns_a_second_try() {
        assert!(matches!(attempt(0, false), (Some(1), 1, _)));
        assert!(matches!(attempt(1, true), (None, 1, _)));
        assert!(matches!(attempt(2, false), (None, 2, _)));
        let (status, starts, shared) = attempt(1, false);
        assert_eq!((status, starts), (Some(1), 2));
        assert!(shared.path().join("step.died/console").exists());
    }
}

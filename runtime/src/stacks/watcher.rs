//! The thread that keeps the kernel's unwind tables ahead of the processes that need them.

use std::io::{self, PipeReader, PipeWriter};
use std::os::fd::{AsFd, OwnedFd};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, mpsc};
use std::time::{Duration, Instant};

use rtap_images::Mapping;
use rtap_ir::Program;
use rtap_ir::stacks::{FileKey, Place, WANTED_PROCESS};

use super::binary::Binary;
use super::details::Details;
use super::feed::Feed;
use super::files::{Files, Preload, TableMaps};
use crate::load::Ring;
use crate::sys::{self, map::Map};

pub struct UnwindMaps {
    pub tables: TableMaps,
    pub details: Option<Ring>,
    pub described: Option<Map>,
}

/// How often the kernel is asked which files it has missed: soon after anything new, and at the least.
const ASK_INTERVAL: Duration = Duration::from_millis(50);
const LONGEST_ASK_INTERVAL: Duration = Duration::from_millis(500);

pub struct Watcher {
    watched: Arc<Watched>,
    /// It hears of a new program or library only once a handler has missed its table.
    pub is_late: bool,
    /// The thread ends when this is closed.
    _alive: PipeWriter,
}

/// What the thread and the session both use.
struct Watched {
    feeds: Vec<Feed>,
    /// Readable while the ring of details has records.
    details: Option<OwnedFd>,
    findings: Mutex<Findings>,
}

pub struct Findings {
    pub files: Files,
    pub details: Details,
    next_scan: Instant,
}

impl Watcher {
    pub fn start(
        program: &Program,
        maps: Option<UnwindMaps>,
        target: Option<u32>,
    ) -> io::Result<Watcher> {
        let programs = &program.object.programs;
        // Uprobes fire only in the target and in what it starts. Other probes fire everywhere.
        let (only_uprobes, others) =
            (programs.iter().all(|it| it.kind.moment().is_some()), &program.module.confinement);
        let confined = target.filter(|_| only_uprobes && others.other_targets.is_empty());
        let feeds = Feed::open_all(confined).unwrap_or_default();
        // A script without kernel handlers runs without privilege, and needs none.
        let is_late = feeds.is_empty() && maps.is_some();

        let (tables, ring, described) =
            maps.map_or((None, None, None), |it| (Some(it.tables), it.details, it.described));
        let details = ring.as_ref().map(|ring| ring.as_fd().try_clone_to_owned()).transpose()?;
        let mut findings = Findings {
            details: Details::new(ring, described, program.module.limits.max_backtrace as usize),
            files: Files::new(tables, target.or(others.members.first().copied())),
            next_scan: Instant::now(),
        };
        let mut probed: Vec<_> =
            program.object.user_addresses().map(|address| &address.path).collect();
        probed.dedup();
        for mapping in others
            .other_targets
            .iter()
            .chain(&others.members)
            .flat_map(|&pid| Mapping::of_process(pid))
        {
            findings.files.add_mapping(&mapping, Preload::Always);
        }
        let mut expected: Vec<_> = probed.into_iter().map(|path| path.to_path_buf()).collect();
        if let Some(pid) = target {
            let mappings = Mapping::of_process(pid);
            mappings
                .iter()
                .for_each(|mapping| findings.files.add_mapping(mapping, Preload::Always));
            expected.push(format!("/proc/{pid}/exe").into());
            findings.files.add_named_by(pid);
        }
        findings.files.add_programs(expected, Preload::Always);
        if confined.is_none() {
            findings.scan();
        }

        let watched = Arc::new(Watched { feeds, details, findings: Mutex::new(findings) });
        let (closed, alive) = io::pipe()?;
        let for_thread = Arc::clone(&watched);
        let (started, has_started) = mpsc::channel::<()>();
        std::thread::Builder::new().name("rtap-unwind".into()).spawn(move || {
            sys::process::raise_priority();
            drop(started);
            for_thread.run(&closed);
        })?;
        // On a busy machine a new thread may wait longer than a command takes.
        let _ = has_started.recv();
        Ok(Watcher { watched, is_late, _alive: alive })
    }

    pub fn binary(&self, key: FileKey) -> Option<Arc<Binary>> {
        let mut findings = self.watched.lock();
        if !findings.files.knows(key) {
            self.watched.catch_up(&mut findings);
            findings.find(key);
        }
        findings.files.binary(key)
    }

    pub fn place_of(&self, address: u64) -> Option<Place> {
        self.findings().files.place_of(address)
    }

    /// All that the kernel has told so far.
    pub fn findings(&self) -> MutexGuard<'_, Findings> {
        let mut findings = self.watched.lock();
        self.watched.catch_up(&mut findings);
        findings
    }
}

impl Watched {
    fn lock(&self) -> MutexGuard<'_, Findings> {
        self.findings.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn run(&self, closed: &PipeReader) {
        let mut fds = vec![closed.as_fd()];
        fds.extend(self.feeds.iter().map(Feed::as_fd));
        fds.extend(self.details.as_ref().map(AsFd::as_fd));
        let (mut asked, mut stirred) = (Instant::now(), Instant::now());
        loop {
            let ready =
                sys::poll(&fds, (stirred.elapsed() / 10).clamp(ASK_INTERVAL, LONGEST_ASK_INTERVAL));
            if ready[0] {
                return;
            }
            let mut findings = self.lock();
            let busy = self.catch_up(&mut findings);
            if busy {
                stirred = Instant::now();
            }
            let has_details = self.details.is_some() && ready.last() == Some(&true);
            if has_details || asked.elapsed() >= ASK_INTERVAL {
                findings.files.take_wanted().into_iter().for_each(|key| findings.provide(key));
                asked = Instant::now();
            }
            drop(findings);
            // The feed of a process that has exited is ready for ever.
            if !busy && ready.contains(&true) {
                sys::poll(&fds[..1], Duration::from_millis(1));
            }
        }
    }

    /// Says whether there were any records.
    fn catch_up(&self, findings: &mut Findings) -> bool {
        let learn = |files: &mut Files| {
            let mut mappings = Vec::new();
            let busy = self.feeds.iter().filter(|feed| feed.drain(&mut mappings)).count() > 0;
            mappings.iter().for_each(|mapping| files.add_mapping(mapping, Preload::IfSmall));
            busy
        };
        learn(&mut findings.files) | findings.details.drain(&mut findings.files, learn)
    }
}

impl Findings {
    fn provide(&mut self, key: FileKey) {
        if key.0 & WANTED_PROCESS != 0 {
            self.details.perf_map(key.0 & !WANTED_PROCESS).hold_file();
        } else if self.find(key) {
            self.files.load(key, Preload::Always);
            self.files.give_up(key);
        }
    }

    /// Looks for a file that no record has told of. Such searches get a twentieth of the time, and it
    /// gives false if this one has to wait.
    fn find(&mut self, key: FileKey) -> bool {
        let start = Instant::now();
        if !self.files.knows(key) && start >= self.next_scan {
            sys::process::at_normal_priority(|| self.scan());
            self.next_scan = start + start.elapsed() * 20;
            return true;
        }
        self.files.knows(key)
    }

    fn scan(&mut self) {
        for mapping in Mapping::of_all_processes() {
            self.files.add_mapping(&mapping, Preload::IfSmall);
        }
    }
}

//! The files of `procfs` probes, which are FIFOs.
//!
//! A FIFO has one stream for all who open it. So once someone has, a new FIFO takes its name, and the
//! old one is that visitor's alone. No visitor can hold up the session.

mod folder;

use std::fs::{self, File};
use std::io::{self, ErrorKind, Read, Write};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use rtap_ir::{Exchange, Program, Trigger, group_by};
use rustix::event::{PollFd, PollFlags, Timespec};
use rustix::fs::{CWD, Mode, inotify};

use self::folder::Folder;
use super::Source;
use super::exchanges::{Blocks, Lines};
use crate::session::script::Script;
use crate::{Error, Reporter};

/// How long a visitor to a file that goes both ways has to write, before it is looked at.
const TIME_TO_WRITE: Duration = Duration::from_millis(10);
const WHILE_VISITED: Duration = Duration::from_millis(2);
const PIECE: usize = 4096;

pub(super) struct Files {
    openings: OwnedFd,
    files: Vec<ServedFile>,
    visitors: Vec<Visitor>,
    _folder: Folder,
}

struct ServedFile {
    path: PathBuf,
    on_read: Blocks,
    on_write: Blocks,
    /// Both ends of the FIFO that has the name, so that opening it never waits; and its watch.
    fifo: Option<(File, i32)>,
}

struct Visitor {
    file: usize,
    fifo: File,
    role: Role,
}

enum Role {
    Unknown {
        since: Duration,
    },
    Writer(Lines),
    /// With what it has yet to be given, once the blocks have run.
    Reader(Option<Vec<u8>>),
}

fn open(path: impl AsRef<Path>, read: bool, write: bool) -> io::Result<File> {
    File::options().read(read).write(write).custom_flags(libc::O_NONBLOCK).open(path)
}

/// Gives up all ends of a FIFO but one.
fn keep_end(fifo: &mut File, read: bool) -> io::Result<()> {
    *fifo = open(format!("/proc/self/fd/{}", fifo.as_raw_fd()), read, !read)?;
    Ok(())
}

fn readiness(fifo: &File) -> PollFlags {
    let mut polled = [PollFd::new(fifo, PollFlags::IN)];
    _ = rustix::event::poll(&mut polled, Some(&Timespec::default()));
    polled[0].revents()
}

impl ServedFile {
    /// Puts a new FIFO under the name, and gives the one that had it.
    fn renew(&mut self, openings: &OwnedFd) -> io::Result<Option<File>> {
        let (fresh, folder) = (self.path.with_added_extension("~"), self.path.parent());
        folder.map_or(Ok(()), fs::create_dir_all)?;
        rustix::fs::mkfifoat(CWD, &fresh, Mode::RUSR | Mode::WUSR)?;
        let mut fifo = open(&fresh, true, true)?;
        if self.on_read.is_empty() {
            // A full FIFO holds its first writer until the name has moved on, so none can join it.
            let size = rustix::pipe::fcntl_setpipe_size(&fifo, 1)?;
            fifo.write_all(&vec![0; size])?;
        }
        let watch = inotify::add_watch(openings, &fresh, inotify::WatchFlags::OPEN)?;
        fs::rename(fresh, &self.path)?;
        let Some((old, watch)) = self.fifo.replace((fifo, watch)) else { return Ok(None) };
        inotify::remove_watch(openings, watch)?;
        Ok(Some(old))
    }
}

impl Files {
    /// `None` if the script has no such probe.
    pub fn open(
        program: &Program,
        name: &str,
        reporter: &mut dyn Reporter,
    ) -> Result<Option<Files>, Error> {
        let names = group_by(program.blocks.iter().filter_map(|block| match &block.trigger {
            Trigger::Exchange(Exchange::Read(name) | Exchange::Write(name)) => Some((name, ())),
            _ => None,
        }));
        if names.is_empty() {
            return Ok(None);
        }
        let folder = Folder::claim(name)?;
        let flags = inotify::CreateFlags::CLOEXEC | inotify::CreateFlags::NONBLOCK;
        let openings = inotify::init(flags)
            .map_err(|cause| Error::cannot("watch the script's files", &cause.into()))?;
        let mut files = Vec::new();
        for (name, _) in names {
            let [on_read, on_write] = [Exchange::Read, Exchange::Write]
                .map(|way| Blocks::on(&way(name.clone()), program));
            let mut file =
                ServedFile { path: folder.path.join(&**name), on_read, on_write, fifo: None };
            file.renew(&openings).map_err(|cause| {
                Error::cannot(format_args!("make the file {}", file.path.display()), &cause)
            })?;
            files.push(file);
        }
        reporter.status(&format!("The script's files are in {}.", folder.path.display()));
        Ok(Some(Files { openings, files, visitors: Vec::new(), _folder: folder }))
    }

    fn welcome(&mut self, now: Duration) -> io::Result<()> {
        let mut buffer = [MaybeUninit::uninit(); PIECE];
        let mut events = inotify::Reader::new(&self.openings, &mut buffer);
        while let Ok(event) = events.next() {
            let is_it = |file: &ServedFile| file.fifo.as_ref().is_some_and(|it| it.1 == event.wd());
            let Some(file) = self.files.iter().position(is_it) else { continue };
            let fifo = self.files[file].renew(&self.openings)?;
            let role = Role::Unknown { since: now };
            self.visitors.extend(fifo.map(|fifo| Visitor { file, fifo, role }));
        }
        Ok(())
    }
}

impl Visitor {
    fn find_role(&mut self, file: &ServedFile, now: Duration) -> io::Result<()> {
        let Role::Unknown { since } = self.role else { return Ok(()) };
        let mut writes = !file.on_write.is_empty() && readiness(&self.fifo).contains(PollFlags::IN);
        if !writes && !file.on_write.is_empty() && now < since + TIME_TO_WRITE {
            return Ok(());
        }
        if !writes {
            keep_end(&mut self.fifo, false)?;
            writes = readiness(&self.fifo).contains(PollFlags::ERR);
        }
        self.role = Role::Reader(None);
        if writes {
            keep_end(&mut self.fifo, true)?;
            self.role = Role::Writer(Lines::default());
        }
        Ok(())
    }

    /// Says whether the visit goes on.
    fn serve(&mut self, file: &ServedFile, script: &mut Script<'_>) -> io::Result<bool> {
        match &mut self.role {
            Role::Unknown { .. } => Ok(true),
            Role::Reader(rest) => {
                let rest = rest.get_or_insert_with(|| file.on_read.ask(script));
                rest.drain(..self.fifo.write(rest)?);
                Ok(!rest.is_empty())
            }
            Role::Writer(lines) => {
                let mut bytes = [0; 2 * PIECE];
                let count = self.fifo.read(&mut bytes)?;
                let mut whole: Vec<_> =
                    bytes[..count].iter().filter_map(|&it| lines.push(it)).collect();
                whole.extend((count == 0).then(|| lines.rest()).flatten());
                whole.iter().for_each(|line| file.on_write.give(line, script));
                Ok(count > 0)
            }
        }
    }
}

impl Source for Files {
    fn descriptor(&self) -> Option<BorrowedFd<'_>> {
        Some(self.openings.as_fd())
    }

    fn pause(&self) -> Duration {
        if self.visitors.is_empty() { Duration::MAX } else { WHILE_VISITED }
    }

    /// Visitors are served in the order in which they came, so that one reads what an earlier wrote.
    fn serve(&mut self, now: Duration, script: &mut Script<'_>) {
        if let Err(cause) = self.welcome(now) {
            let cause = rtap_diagnostic::describe(&cause);
            script.outbox().loss(&format!("a file of the script can no longer be served: {cause}"));
        }
        self.visitors.retain_mut(|visitor| {
            let file = &self.files[visitor.file];
            let mut step =
                || visitor.find_role(file, now).and_then(|()| visitor.serve(file, script));
            // A writer's last bytes and its leaving are two reads.
            let goes_on = step().and_then(|goes_on| if goes_on { step() } else { Ok(false) });
            goes_on.unwrap_or_else(|cause| cause.kind() == ErrorKind::WouldBlock)
        });
    }

    fn finish(&mut self, _: &mut Script<'_>) {
        self.visitors.clear();
    }
}

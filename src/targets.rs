//! The running processes that `-x`, `--cgroup` and `--container` name.

use std::collections::BTreeSet;
use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use rtap_ir::Confinement;
use rtap_syntax::Diagnostic;

use crate::cgroups;
use crate::cli::Cli;

/// The kernel keeps no more of a process's name.
const NAME_BYTES: usize = 15;
/// The files of no more of a cgroup's programs are looked at.
const MOST_PROGRAMS: usize = 64;

#[derive(Clone, Debug)]
pub enum Process {
    Numbered(u32),
    Named(String),
}

pub fn process(text: &str) -> Result<Process, &'static str> {
    if !text.bytes().all(|byte| byte.is_ascii_digit()) {
        return Ok(Process::Named(text.to_owned()));
    }
    let pid = text.parse::<i32>().ok().filter(|&pid| pid > 0);
    pid.map(|pid| Process::Numbered(pid as u32)).ok_or("expected a pid from 1 up, or a name")
}

pub struct Targets {
    /// That of `target()`, unless it is a command.
    pub first: Option<u32>,
    pub confinement: Confinement,
}

impl Targets {
    pub fn find(cli: &Cli) -> Result<Targets, Diagnostic> {
        let (mut pids, mut seen) = (Vec::new(), BTreeSet::new());
        for process in &cli.targets {
            match process {
                Process::Numbered(pid) => pids.push(*pid),
                Process::Named(name) => pids.extend(named(name)?),
            }
        }
        pids.retain(|&pid| seen.insert(pid));
        let cgroup = match (&cli.cgroup, &cli.container) {
            (Some(path), _) => Some(cgroups::named(path)?),
            (None, id) => id.as_deref().map(cgroups::of_container).transpose()?,
        };
        let members = cgroup.as_deref().map(one_for_each_program).unwrap_or_default();
        let other_targets = pids.split_off(pids.len().min(1));
        Ok(Targets {
            first: pids.pop(),
            confinement: Confinement {
                other_targets,
                without_children: cli.no_children,
                cgroup_id: cgroup
                    .as_ref()
                    .and_then(|it| fs::metadata(it).ok())
                    .map_or(0, |it| it.ino()),
                cgroup,
                members,
            },
        })
    }

    /// Those whose files a path in the script means.
    pub fn running(&self) -> Vec<u32> {
        let Confinement { other_targets, members, .. } = &self.confinement;
        let named: Vec<u32> = self.first.iter().chain(other_targets).copied().collect();
        if named.is_empty() { members.clone() } else { named }
    }
}

/// When a process started, which is the 22nd field of its `stat`. `None` for one that has ended.
fn start_time(pid: u32) -> Option<u64> {
    let stat = fs::read(format!("/proc/{pid}/stat")).ok()?;
    let rest = str::from_utf8(stat.rsplit(|&byte| byte == b')').next()?).ok()?;
    let fields: Vec<&str> = rest.split_whitespace().collect();
    let (state, threads) = (*fields.first()?, *fields.get(17)?);
    fields.get(19).filter(|_| state != "Z" || threads != "1")?.parse().ok()
}

fn oldest_first(pids: impl Iterator<Item = u32>) -> Vec<u32> {
    let started: BTreeSet<_> = pids.filter_map(|pid| Some((start_time(pid)?, pid))).collect();
    started.into_iter().map(|(_, pid)| pid).collect()
}

/// The processes that have this name, or run a program that has.
fn named(name: &str) -> Result<Vec<u32>, Diagnostic> {
    let names = |pid: u32| {
        let own = fs::read(format!("/proc/{pid}/comm")).unwrap_or_default();
        (
            own.strip_suffix(b"\n").unwrap_or(&own).to_vec(),
            fs::read_link(format!("/proc/{pid}/exe")).unwrap_or_default(),
        )
    };
    let has_name = |pid: &u32| {
        let ((own, program), wanted) = (names(*pid), name.as_bytes());
        own == wanted[..wanted.len().min(NAME_BYTES)]
            || program == Path::new(name)
            || program.file_name().is_some_and(|file| file.as_bytes() == wanted)
    };
    let entries = fs::read_dir("/proc").into_iter().flatten().flatten();
    let all = entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok());
    let all: Vec<u32> = all.filter(|&pid| pid != std::process::id()).collect();
    let found = oldest_first(all.iter().copied().filter(has_name));
    if found.is_empty() {
        let known: BTreeSet<String> =
            all.iter().map(|&pid| names(pid).0.escape_ascii().to_string()).collect();
        return Err(Diagnostic::error(format!("no process is named `{name}`"))
            .similar(name, known)
            .note("-x takes a pid, or a name that `ps -e` shows"));
    }
    Ok(found)
}

fn one_for_each_program(cgroup: &Path) -> Vec<u32> {
    let (mut pids, mut seen) = (oldest_first(cgroups::processes(cgroup)), BTreeSet::new());
    let file = |pid: u32, link| {
        fs::metadata(format!("/proc/{pid}/{link}")).ok().map(|it| (it.dev(), it.ino()))
    };
    pids.retain(|&pid| {
        file(pid, "exe").is_some_and(|program| seen.insert((program, file(pid, "root"))))
    });
    pids.truncate(MOST_PROGRAMS);
    pids
}

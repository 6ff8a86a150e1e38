//! Tells of the running processes that will trap at breakpoints, though the script is not about them.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::{self, Metadata};
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::time::{Duration, Instant};

use rtap_images::{Mapping, live_thread};
use rtap_ir::Program;

use super::targets::{Targets, is_proc_ours};
use crate::{Reporter, attach};

/// The search holds up the start. Once it has found some, it goes on for no longer.
const LONGEST_SEARCH: Duration = Duration::from_millis(500);

pub(super) fn warn(program: &Program, targets: &Targets, reporter: &mut dyn Reporter) {
    let files = files_with_breakpoints_for_all(program, targets);
    if files.is_empty() || !is_proc_ours() {
        return;
    }
    let named = program.object.user_addresses().filter_map(|address| address.process);
    let own: BTreeSet<u32> = named.chain(targets.all()).chain([std::process::id()]).collect();
    let own: BTreeSet<u32> = own.into_iter().map(live_thread).collect();
    let is_own = |pid| {
        own.contains(&pid)
            || program.module.confinement.cgroup.as_deref().is_some_and(|cgroup| is_in(pid, cgroup))
    };
    let (start, mut others, mut bound) =
        (Instant::now(), BTreeMap::<&Path, BTreeSet<u32>>::new(), "");
    for mapping in Mapping::of_all_processes() {
        if !others.is_empty() && start.elapsed() > LONGEST_SEARCH {
            bound = "at least ";
            break;
        }
        for (path, _) in
            files.iter().filter(|(_, file)| is_of(&mapping, file) && !is_own(mapping.pid))
        {
            others.entry(path).or_default().insert(mapping.pid);
        }
    }
    let remedy = if targets.named.is_empty() || !targets.alone().is_empty() {
        "process(PID)"
    } else {
        "--no-children"
    };
    for (path, pids) in others {
        let (count, path) = (pids.len(), path.display());
        let have = if count == 1 { "process has" } else { "processes have" };
        reporter.warning(&format!("{bound}{count} other {have} {path} mapped, and will be slowed at its probes too ({remedy} spares them)"));
    }
}

/// Leaves out those whose probes are meant for every process.
fn files_with_breakpoints_for_all<'p>(
    program: &'p Program,
    targets: &Targets,
) -> BTreeMap<&'p Path, Metadata> {
    let is_confined = !targets.named.is_empty() || program.module.confinement.cgroup.is_some();
    let files: BTreeMap<_, _> =
        program.object.user_addresses().map(|it| ((&it.path, it.process), it)).collect();
    let meant_for_some = files.into_values().filter(|it| is_confined || it.process.is_some());
    let for_all =
        meant_for_some.filter(|it| attach::probed_processes(it, targets.alone()).is_empty());
    for_all.filter_map(|it| Some((&*it.path, fs::metadata(&it.path).ok()?))).collect()
}

/// Containers of one image share its files, though each has them on a device of its own.
fn is_of(mapping: &Mapping, file: &Metadata) -> bool {
    let [mapped, ..] = mapping.ways_to_file();
    mapping.inode == Some(file.ino())
        && fs::metadata(mapped).is_ok_and(|it| it.size() == file.size())
}

/// Only the topmost cgroup has no type.
fn is_in(pid: u32, cgroup: &Path) -> bool {
    let listing = fs::read_to_string(format!("/proc/{pid}/cgroup")).unwrap_or_default();
    let path =
        Path::new(listing.lines().find_map(|line| line.strip_prefix("0::/")).unwrap_or_default());
    !cgroup.join("cgroup.type").exists()
        || path.ancestors().any(|above| above.file_name().is_some() && cgroup.ends_with(above))
}

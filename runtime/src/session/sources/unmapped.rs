//! Tells at the end of a probed file that the targets never mapped, as its counts of 0 mean nothing.

use std::collections::BTreeSet;
use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use rtap_images::{DynamicLinker, Mapping, Root};
use rtap_ir::{Architecture, Program};

use super::Source;
use crate::Reporter;
use crate::session::script::Script;
use crate::session::targets::{Targets, is_proc_ours};
use crate::stacks::Feed;

pub(super) struct Unmapped {
    files: Vec<AwaitedFile>,
    /// They tell of the targets' main threads, and of what those start.
    feeds: Vec<Feed>,
    processes: BTreeSet<u32>,
}

struct AwaitedFile {
    path: Arc<Path>,
    inode: u64,
    /// What the first target calls it, if it is in that one's root. An overlay may show another inode.
    name: Option<PathBuf>,
}

impl Unmapped {
    /// `None` if each file is sure to be mapped, or if that cannot be followed.
    pub fn open(program: &Program, targets: &Targets) -> Option<Unmapped> {
        let first = *targets.named.first().filter(|_| is_proc_ours())?;
        let paths: BTreeSet<_> =
            program.object.user_addresses().map(|address| &address.path).collect();
        let awaited = |path: &Arc<Path>| {
            let (root, name) = Root::containing(path);
            Some(AwaitedFile {
                path: path.clone(),
                inode: fs::metadata(path).ok()?.ino(),
                name: (root == Root::of_process(first)).then_some(name),
            })
        };
        let files: Vec<_> = paths.into_iter().filter_map(awaited).collect();
        (!files.is_empty()).then_some(())?;
        let mut unmapped = Unmapped { files, feeds: Vec::new(), processes: targets.all() };
        unmapped.look();
        (!unmapped.files.is_empty()).then_some(())?;
        // A command has not loaded its libraries yet.
        let program =
            Root::default().resolve(format!("/proc/{first}/exe").as_ref()).unwrap_or_default();
        let linked = DynamicLinker::of_process(first, Architecture::HOST).linked_by(&program);
        unmapped.files.retain(|file| !linked.iter().any(|library| library.path == file.path));
        (!unmapped.files.is_empty()).then_some(())?;
        for &pid in &targets.named {
            unmapped.feeds.extend(Feed::open_all(Some(pid)).ok()?);
        }
        Some(unmapped)
    }

    fn look(&mut self) {
        let mappings: Vec<_> =
            self.processes.iter().flat_map(|&pid| Mapping::of_process(pid)).collect();
        self.strike_out(&mappings);
        // Of a file that an overlay has copied up, both copies are probed.
        let maps = |file: &AwaitedFile, it: &Mapping| {
            it.path.file_name() == file.path.file_name()
                && it.files().iter().any(|path| **path == *file.path)
        };
        self.files.retain(|file| !mappings.iter().any(|mapping| maps(file, mapping)));
    }

    fn strike_out(&mut self, mappings: &[Mapping]) {
        let maps = |file: &AwaitedFile, it: &Mapping| {
            it.inode == Some(file.inode) || file.name.as_ref() == Some(&it.path)
        };
        self.files.retain(|file| !mappings.iter().any(|mapping| maps(file, mapping)));
    }
}

impl Source for Unmapped {
    fn serve(&mut self, _: Duration, _: &mut Script<'_>) {
        let mut mappings = Vec::new();
        self.feeds.iter().for_each(|feed| _ = feed.drain(&mut mappings));
        self.strike_out(&mappings);
        if self.files.is_empty() || self.feeds.iter().any(Feed::has_lost) {
            (self.files, self.feeds) = Default::default();
        }
    }

    fn finish(&mut self, script: &mut Script<'_>) {
        self.serve(Duration::MAX, script);
        self.look();
        for file in &self.files {
            script.outbox().loss(&format!(
                "the target never mapped {}, so its probes could not fire (/proc/PID/maps lists the files of a process)",
                file.path.display()
            ));
        }
    }
}

//! The file system as a process sees it, which in a container is not as rtap does.
//!
//! A file there is named by a path through `/proc/PID`, so that anything can open it, and the path
//! itself tells whose root it is in.

use std::ffi::OsStr;
use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Component, Path, PathBuf};

/// The kernel follows no more links in one path.
const MOST_LINKS: usize = 40;

/// By default, rtap's own.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Root(Option<u32>);

pub(crate) fn is_same_file(one: &Path, other: &Path) -> bool {
    let identity = |path| fs::metadata(path).ok().map(|file| (file.dev(), file.ino()));
    identity(one).is_some_and(|one| Some(one) == identity(other))
}

/// The id under which `/proc` shows a process's memory and files: another thread's if the first has ended.
pub fn live_thread(pid: u32) -> u32 {
    let is_live = |id: &u32| fs::read_link(format!("/proc/{id}/exe")).is_ok();
    let others = || {
        let threads = fs::read_dir(format!("/proc/{pid}/task")).ok()?.flatten();
        threads.filter_map(|thread| thread.file_name().to_str()?.parse().ok()).find(is_live)
    };
    Some(pid).filter(is_live).or_else(others).unwrap_or(pid)
}

/// The pid in a path that starts `/proc/PID/`, and the rest.
fn in_proc(path: &Path) -> Option<(u32, &Path)> {
    let mut rest = path.strip_prefix("/proc").ok()?.components();
    Some((rest.next()?.as_os_str().to_str()?.parse().ok()?, rest.as_path()))
}

impl Root {
    pub fn of_process(pid: u32) -> Root {
        let id = live_thread(pid);
        let own = |link: &str| Path::new("/proc/self").join(link);
        let its = |link: &str| PathBuf::from(format!("/proc/{id}/{link}"));
        let differs = |link: &&str| its(link).exists() && !is_same_file(&its(link), &own(link));
        Root(["root", "ns/mnt"].iter().any(differs).then_some(id))
    }

    /// The root that a file is in, and its name there.
    pub fn containing(path: &Path) -> (Root, PathBuf) {
        let Some((pid, rest)) = in_proc(path) else { return (Root(None), path.to_owned()) };
        if let Ok(name) = rest.strip_prefix("root") {
            return (Root(Some(pid)), Path::new("/").join(name));
        }
        match fs::read_link(path) {
            Ok(name) => (Root::of_process(pid), as_seen_by(pid, &name)),
            Err(_) => (Root(None), path.to_owned()),
        }
    }

    pub fn is_own(self) -> bool {
        self.0.is_none()
    }

    /// It may still lead out of the root, through a link.
    pub(crate) fn join(self, name: &Path) -> PathBuf {
        match (self.0, name.strip_prefix("/")) {
            (Some(pid), Ok(name)) if in_proc(&Path::new("/").join(name)).is_none() => {
                Path::new(&format!("/proc/{pid}/root")).join(name)
            }
            _ => name.to_owned(),
        }
    }

    /// The path, free of links, of the file that has a name here. A relative name is rtap's own.
    pub fn resolve(self, name: &Path) -> Option<PathBuf> {
        let joined = self.join(name);
        let Some((_, rest)) = in_proc(&joined) else { return joined.canonicalize().ok() };
        let (root, name) = Root::containing(&joined);
        if !rest.starts_with("root") {
            // Only such a link leads to a file that has been deleted or replaced.
            let named = (name != joined).then(|| root.resolve(&name)).flatten();
            let named = named.filter(|named| is_same_file(named, &joined));
            return named.or(joined.exists().then_some(joined));
        }
        let name = root.follow_links(&name)?;
        let path = root.join(&name);
        Some(if is_same_file(&name, &path) { name } else { path })
    }

    fn follow_links(self, name: &Path) -> Option<PathBuf> {
        let (mut done, mut rest, mut links) = (PathBuf::from("/"), name.to_owned(), 0..MOST_LINKS);
        loop {
            let mut steps = rest.components();
            let Some(step) = steps.next() else { return Some(done) };
            let mut after = steps.as_path().to_owned();
            match step {
                Component::RootDir => done = "/".into(),
                Component::ParentDir => _ = done.pop(),
                Component::Normal(step) => {
                    let path = self.join(&done).join(step);
                    if fs::symlink_metadata(&path).ok()?.is_symlink() {
                        links.next()?;
                        after = fs::read_link(&path).ok()?.join(after);
                    } else {
                        done.push(step);
                    }
                }
                Component::CurDir | Component::Prefix(_) => {}
            }
            rest = after;
        }
    }

    /// The files that match a pattern, unless it is itself a name. Each is resolved.
    pub fn expand(self, pattern: &Path) -> Vec<PathBuf> {
        if let Some(path) = self.resolve(pattern) {
            return vec![path];
        }
        let folder = pattern.parent().and_then(|folder| self.resolve(folder));
        let pattern = folder
            .zip(pattern.file_name())
            .map_or_else(|| self.join(pattern), |(folder, file)| folder.join(file));
        let paths = glob::glob(&pattern.to_string_lossy()).into_iter().flatten().flatten();
        paths.filter_map(|path| Root(None).resolve(&path)).filter(|path| path.is_file()).collect()
    }
}

/// A name that `/proc/PID` shows, as that process would write it. Under `chroot` the two differ.
pub(crate) fn as_seen_by(pid: u32, name: &Path) -> PathBuf {
    let name = name.as_os_str().as_bytes();
    let name = Path::new(OsStr::from_bytes(name.strip_suffix(b" (deleted)").unwrap_or(name)));
    let root = fs::read_link(format!("/proc/{pid}/root")).unwrap_or_else(|_| "/".into());
    name.strip_prefix(root).map_or_else(|_| name.to_owned(), |name| Path::new("/").join(name))
}

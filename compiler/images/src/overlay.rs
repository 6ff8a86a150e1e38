//! The layers of an overlay file system. A process that mapped a file before that was copied up goes
//! on running the lower one, which its path no longer leads to.

use std::fs;
use std::path::{Path, PathBuf};

/// The lower files of a name that has been copied up, in the view of a process.
pub(crate) fn hidden_files(pid: u32, name: &Path) -> Vec<PathBuf> {
    let mounts = fs::read_to_string(format!("/proc/{pid}/mountinfo")).unwrap_or_default();
    let Some((upper, mut lower)) = layers(&mounts, name) else { return Vec::new() };
    lower.retain(|path| upper.is_file() && path.is_file());
    lower
}

/// Where a name would be in the upper layer, and in each lower one. A line of `mounts` is
/// `ID PARENT DEVICE ROOT POINT ... - TYPE SOURCE OPTIONS`.
fn layers(mounts: &str, name: &Path) -> Option<(PathBuf, Vec<PathBuf>)> {
    let holding = mounts.lines().filter_map(|line| {
        let (mount, system) = line.split_once(" - ")?;
        let [root, point] = [3, 4].map(|nth| mount.split(' ').nth(nth).unwrap_or_default());
        let within = Path::new(root.trim_start_matches('/')).join(name.strip_prefix(point).ok()?);
        Some((point.len(), within, system))
    });
    let (_, within, system) = holding.max_by_key(|(length, ..)| *length)?;
    let options =
        system.strip_prefix("overlay ")?.split([' ', ',']).filter_map(|it| it.split_once('='));
    let (mut upper, mut lower) = (None, Vec::new());
    for (option, folders) in options {
        let paths =
            folders.split(':').filter(|it| !it.is_empty()).map(|it| Path::new(it).join(&within));
        match option {
            "upperdir" => upper = paths.into_iter().next(),
            "lowerdir" | "lowerdir+" => lower.extend(paths),
            _ => {}
        }
    }
    Some((upper?, lower))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_innermost_mount_decides() {
        let mounts = "1 0 0:5 / / rw - overlay overlay rw,lowerdir=/a:/b,upperdir=/u,workdir=/w\n\
                      2 1 0:6 / /tmp rw shared:1 - tmpfs none rw\n";
        let expected = ("/u/bin/x".into(), vec!["/a/bin/x".into(), "/b/bin/x".into()]);
        assert_eq!(layers(mounts, Path::new("/bin/x")), Some(expected));
        assert_eq!(layers(mounts, Path::new("/tmp/x")), None);
    }
}

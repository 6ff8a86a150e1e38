//! The session's folder under `/var/tmp`, which only its user can enter.

use std::fs::{self, DirBuilder, File, Permissions};
use std::io::{self, ErrorKind};
use std::os::unix::fs::{DirBuilderExt, FileTypeExt, MetadataExt, OpenOptionsExt, PermissionsExt};
use std::path::{Path, PathBuf};

use crate::Error;

const PRIVATE: u32 = 0o700;

pub(super) struct Folder {
    pub path: PathBuf,
    /// Holds a lock, which tells a folder in use from one that a killed session has left.
    _open: File,
}

impl Folder {
    /// It is where `stap --bpf` has it.
    pub fn claim(name: &str) -> Result<Folder, Error> {
        if name.contains('/') || matches!(name, "" | "." | "..") {
            let error = Error::error(format!("-m {name:?} cannot name a folder"));
            return Err(error.note("give a plain name, without a slash"));
        }
        let user = rustix::process::geteuid().as_raw();
        let all = PathBuf::from(format!("/var/tmp/systemtap-{}", user_name(user)));
        let path = all.join(name);
        let make = |path: &Path| {
            make_private(path, user).map_err(|cause| {
                Error::cannot(format_args!("make the folder {}", path.display()), &cause)
            })
        };
        let open = make(&all).and_then(|_| make(&path))?;
        if open.try_lock().is_err() {
            let error = Error::error(format!("another session is using {}", path.display()));
            return Err(error.note("give this one another name with -m NAME"));
        }
        clear(&path);
        Ok(Folder { path, _open: open })
    }
}

impl Drop for Folder {
    fn drop(&mut self) {
        clear(&self.path);
        _ = fs::remove_dir(&self.path);
    }
}

fn user_name(user: u32) -> String {
    let (accounts, id) = (fs::read_to_string("/etc/passwd").unwrap_or_default(), user.to_string());
    let own = accounts.lines().find(|line| line.split(':').nth(2) == Some(&id));
    own.and_then(|line| line.split(':').next()).unwrap_or(&id).to_owned()
}

/// Anyone may have put something under this name before.
fn make_private(path: &Path, user: u32) -> io::Result<File> {
    match DirBuilder::new().mode(PRIVATE).create(path) {
        Err(cause) if cause.kind() != ErrorKind::AlreadyExists => return Err(cause),
        _ => {}
    }
    let folder =
        File::options().read(true).custom_flags(libc::O_DIRECTORY | libc::O_NOFOLLOW).open(path)?;
    if folder.metadata()?.uid() != user {
        return Err(io::Error::other("it belongs to another user"));
    }
    folder.set_permissions(Permissions::from_mode(PRIVATE))?;
    Ok(folder)
}

/// Removes the FIFOs and the folders that they leave empty, and nothing else.
fn clear(folder: &Path) {
    for entry in fs::read_dir(folder).into_iter().flatten().flatten() {
        match entry.file_type() {
            Ok(kind) if kind.is_fifo() => _ = fs::remove_file(entry.path()),
            Ok(kind) if kind.is_dir() => {
                clear(&entry.path());
                _ = fs::remove_dir(entry.path());
            }
            _ => {}
        }
    }
}

//! The code that a process has mapped, as `/proc/PID/maps` lists it.

use std::ffi::OsStr;
use std::fs;
use std::ops::Range;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::{Path, PathBuf};

use crate::root::{as_seen_by, live_thread};
use crate::{Elf, Root, overlay};

/// An executable mapping of a file, or of the vDSO.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Mapping {
    /// In this pid namespace; 0 outside it.
    pub pid: u32,
    pub range: Range<u64>,
    pub offset: u64,
    pub inode: Option<u64>,
    /// As the process spells it. The file may be gone, or in another root.
    pub path: PathBuf,
}

impl Mapping {
    /// `name` is the kernel's name for the mapping. `None` if that is of anonymous memory.
    pub fn new(pid: u32, range: Range<u64>, offset: u64, name: &[u8]) -> Option<Mapping> {
        let name = name.strip_suffix(b" (deleted)").unwrap_or(name);
        let path = OsStr::from_bytes(name).into();
        let mapping = Mapping { pid, range, offset, inode: None, path };
        let is_file = name.starts_with(b"/") && !name.starts_with(b"//");
        (is_file || mapping.is_vdso()).then_some(mapping)
    }

    /// Empty if the process is gone, or may not be looked at.
    pub fn of_process(pid: u32) -> Vec<Mapping> {
        let pid = live_thread(pid);
        Mapping::parse(pid, &fs::read(format!("/proc/{pid}/maps")).unwrap_or_default())
    }

    pub fn of_all_processes() -> impl Iterator<Item = Mapping> {
        let entries = fs::read_dir("/proc").into_iter().flatten().flatten();
        let pids = entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok());
        pids.flat_map(Mapping::of_process)
    }

    /// Those of this process, whose pid means another if `/proc` is of an outer namespace.
    pub fn own() -> Vec<Mapping> {
        Mapping::parse(0, &fs::read("/proc/self/maps").unwrap_or_default())
    }

    /// Reads lines of `START-END PERMISSIONS OFFSET DEVICE INODE NAME`.
    fn parse(pid: u32, listing: &[u8]) -> Vec<Mapping> {
        let parse_line = |line: &[u8]| {
            let mut fields = line.splitn(6, |&byte| byte == b' ');
            let mut field = || str::from_utf8(fields.next()?).ok();
            let hex = |digits| u64::from_str_radix(digits, 16).ok();
            let (start, end) = field()?.split_once('-')?;
            field().filter(|permissions| permissions.contains('x'))?;
            let (offset, _device, inode) = (hex(field()?)?, field()?, field()?.parse().ok());
            let name = fields.next()?.trim_ascii_start();
            Some(Mapping { inode, ..Mapping::new(pid, hex(start)?..hex(end)?, offset, name)? })
        };
        listing.split(|&byte| byte == b'\n').filter_map(parse_line).collect()
    }

    pub fn is_vdso(&self) -> bool {
        self.path == Path::new("[vdso]")
    }

    /// The name that the process knows the file by.
    pub fn name(&self) -> PathBuf {
        as_seen_by(self.pid, &self.path)
    }

    /// The file that is really mapped. Of one that has been copied up unchanged, it may be either copy.
    pub fn files(&self) -> Vec<PathBuf> {
        let ([link, ..], name) = (self.ways_to_file(), self.name());
        let is_it =
            |path: &PathBuf| fs::metadata(path).is_ok_and(|it| Some(it.ino()) == self.inode);
        // Only root may follow the link.
        let by_name = || Root::of_process(self.pid).resolve(&name).filter(is_it);
        let mut files = Vec::from_iter(Root::default().resolve(&link).or_else(by_name));
        let hidden = overlay::hidden_files(self.pid, &name);
        if !hidden.is_empty() {
            files.extend(hidden);
            files.retain(|path| self.holds(path).unwrap_or(false));
        }
        files
    }

    /// How far the process has its file from the addresses that it is linked at.
    pub fn displacement(&self, elf: &Elf) -> Option<u64> {
        let page = rustix::param::page_size() as u64;
        let code = elf
            .segments()
            .iter()
            .rfind(|it| it.executable && it.offset / page * page <= self.offset)?;
        Some(
            self.range
                .start
                .wrapping_sub(self.offset)
                .wrapping_sub(code.address.wrapping_sub(code.offset)),
        )
    }

    /// Whether the process has this file's first page, with its headers and its build id.
    fn holds(&self, path: &Path) -> Option<bool> {
        let elf = Elf::open(path).ok()?;
        let (first, moved) = (elf.segments().first()?, self.displacement(&elf)?);
        let mut held = vec![0; first.file_size.min(1024) as usize];
        let memory = fs::File::open(format!("/proc/{}/mem", self.pid)).ok()?;
        memory.read_exact_at(&mut held, moved.wrapping_add(first.address)).ok()?;
        Some(elf.contents().starts_with(&held))
    }

    /// Its name, as a path that leads through the root of the process where that is another.
    pub fn in_its_root(&self) -> PathBuf {
        Root::of_process(self.pid).join(&self.name())
    }

    /// Where the file may be opened: the surest way first, and the one that lasts longest last.
    pub fn ways_to_file(&self) -> [PathBuf; 3] {
        let Mapping { pid, range, path, .. } = self;
        let mut in_its_root = PathBuf::from(format!("/proc/{pid}/root")).into_os_string();
        in_its_root.push(path);
        let mapped = format!("/proc/{pid}/map_files/{:x}-{:x}", range.start, range.end);
        [mapped.into(), in_its_root.into(), path.clone()]
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const LISTING: &[u8] = b"\
00400000-00401000 r--p 00000000 fe:00 917   /opt/my server
00401000-00402000 r-xp 00001000 fe:00 917   /opt/my server
7f0000000000-7f0000001000 rwxp 00000000 00:00 0 \n\
7f0000002000-7f0000004000 r-xp 00026000 fe:00 33    /lib/libold.so (deleted)
7ffd00000000-7ffd00002000 r-xp 00000000 00:00 0     [vdso]
ffffffffff600000-ffffffffff601000 --xp 00000000 00:00 0 [vsyscall]
";

    #[test]
    fn only_the_code_of_files_and_the_vdso_is_listed() {
        let mappings = Mapping::parse(7, LISTING);
        let paths: Vec<_> = mappings.iter().map(|it| it.path.to_str().unwrap()).collect();
        assert_eq!(paths, ["/opt/my server", "/lib/libold.so", "[vdso]"]);
        assert_eq!((mappings[1].offset, mappings[1].inode), (0x26000, Some(33)));
        assert!(mappings[2].is_vdso());
    }

    #[test]
    fn map_files_has_no_leading_zeros() {
        let ways =
            ["/proc/7/map_files/401000-402000", "/proc/7/root/opt/my server", "/opt/my server"];
        assert_eq!(Mapping::parse(7, LISTING)[0].ways_to_file(), ways.map(PathBuf::from));
    }
}

//! The code that a process has mapped, as `/proc/PID/maps` lists it.

use std::ffi::OsStr;
use std::fs;
use std::ops::Range;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

/// An executable mapping of a file, or of the vDSO.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Mapping {
    /// In this pid namespace; 0 outside it.
    pub pid: u32,
    pub range: Range<u64>,
    pub offset: u64,
    /// Only a listing tells it.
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

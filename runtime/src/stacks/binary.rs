//! A file that some process has mapped as code. It is held open, so it can be read after the
//! process, its mount namespace or the file's name has gone.

use std::fs::{self, File, Metadata};
use std::os::fd::AsRawFd;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};

use rtap_images::{AddressNames, DebugFiles, Elf, Mapping, ProgramCode, Segment, bytes};
use rtap_ir::stacks::{Rule, Step};

use super::python::Interpreter;
use super::unwind::{self, UnwindRow};

/// What a [`FileKey`](rtap_ir::stacks::FileKey) is made from.
pub type FileIdentity = [u32; 4];

pub fn identity(metadata: &Metadata) -> FileIdentity {
    let (seconds, nanoseconds) = (metadata.mtime(), metadata.mtime_nsec());
    [metadata.ino() as u32, metadata.size() as u32, seconds as u32, nanoseconds as u32]
}

/// Opens a file so as not to keep its file system from being unmounted: through a copy of the mount.
/// That is slow, so it is not done for the file systems that stay.
pub fn hold(path: &Path) -> Option<File> {
    use rustix::mount::{OpenTreeFlags, open_tree};
    let device = |path: &Path| fs::metadata(path).ok().map(|file| file.dev());
    let stays =
        ["/proc/self/exe", "/bin/sh"].iter().any(|system| device(system.as_ref()) == device(path));
    let flags = OpenTreeFlags::OPEN_TREE_CLONE | OpenTreeFlags::OPEN_TREE_CLOEXEC;
    let copy = (!stays).then(|| open_tree(rustix::fs::CWD, path, flags).ok()).flatten();
    let through_copy = copy.and_then(|copy| {
        bytes::open_regular(format!("/proc/self/fd/{}", copy.as_raw_fd()).as_ref()).ok()
    });
    through_copy.or_else(|| bytes::open_regular(path).ok())
}

/// The size of a file, and its first bytes, which hold its headers and its build id.
fn fingerprint(file: &File) -> Option<(u64, Vec<u8>)> {
    let size = file.metadata().ok()?.size();
    let mut start = vec![0; size.min(1024) as usize];
    file.read_exact_at(&mut start, 0).ok().map(|()| (size, start))
}

/// Those whose numbers cannot overflow when they are added.
pub fn segments(elf: &Elf) -> Vec<Segment> {
    let sane = |s: &Segment| (s.offset | s.address | s.file_size | s.size) >> 56 == 0;
    elf.segments().iter().copied().filter(sane).collect()
}

enum Contents {
    File { file: File, identity: FileIdentity, place: PathBuf, fingerprint: Option<(u64, Vec<u8>)> },
    Memory(Arc<Elf>),
}

pub struct Binary {
    /// As the process that mapped it spells it.
    pub path: PathBuf,
    contents: Contents,
    segments: OnceLock<Vec<Segment>>,
    names: OnceLock<AddressNames>,
    code: OnceLock<Option<ProgramCode>>,
    python: OnceLock<Option<Interpreter>>,
    /// Its unwind table, once a stack has been unwound through it in userspace.
    pub rows: OnceLock<Vec<UnwindRow>>,
}

impl Binary {
    /// `place` is where its debug files are looked for.
    pub fn new(path: PathBuf, place: PathBuf, file: File, identity: FileIdentity) -> Binary {
        Binary::holding(
            path,
            Contents::File { fingerprint: fingerprint(&file), file, identity, place },
        )
    }

    fn holding(path: PathBuf, contents: Contents) -> Binary {
        let (segments, names, code, python, rows) = Default::default();
        Binary { path, contents, segments, names, code, python, rows }
    }

    /// The vDSO, which is the same in every 64-bit process.
    pub fn vdso() -> Option<Binary> {
        let own = Mapping::own();
        let range = &own.iter().find(|mapping| mapping.is_vdso())?.range;
        let mut image = vec![0; (range.end - range.start) as usize];
        File::open("/proc/self/mem").ok()?.read_exact_at(&mut image, range.start).ok()?;
        let path = PathBuf::from("vdso");
        let elf = Elf::new(&path, bytes::owned(image)).ok()?;
        Some(Binary::holding(path, Contents::Memory(Arc::new(elf))))
    }

    pub fn identity(&self) -> Option<FileIdentity> {
        match self.contents {
            Contents::File { identity, .. } => Some(identity),
            Contents::Memory(_) => None,
        }
    }

    /// `None` if it is no ELF file, or another has been written over it since.
    pub fn elf(&self) -> Option<Arc<Elf>> {
        match &self.contents {
            Contents::Memory(elf) => Some(elf.clone()),
            Contents::File { file, place, fingerprint: known, .. }
                if fingerprint(file) == *known =>
            {
                Elf::of_file(place, file).ok().map(Arc::new)
            }
            Contents::File { .. } => None,
        }
    }

    pub fn segments(&self) -> &[Segment] {
        self.segments.get_or_init(|| self.elf().as_deref().map(segments).unwrap_or_default())
    }

    /// The address that the file gives to an offset. Offsets run on into zero-filled data.
    pub fn address_at(&self, offset: u64) -> Option<u64> {
        let within = |size: fn(&Segment) -> u64| {
            self.segments().iter().find(|s| (s.offset..s.offset + size(s)).contains(&offset))
        };
        let segment = within(|s| s.file_size).or_else(|| within(|s| s.size))?;
        Some(segment.address + (offset - segment.offset))
    }

    pub fn size_in_memory(&self) -> u64 {
        let ends = self.segments().first().zip(self.segments().last());
        ends.map_or(0, |(first, last)| (last.address + last.size).saturating_sub(first.address))
    }

    /// Where the function around an address starts, by the unwind information.
    pub fn function_start(&self, address: u64) -> Option<u64> {
        let read = |elf: Arc<Elf>| ProgramCode::new(elf.clone(), elf.symbols().clone());
        Some(self.code.get_or_init(|| self.elf().map(read)).as_ref()?.extent(address)?.start)
    }

    pub fn python(&self) -> Option<Interpreter> {
        *self.python.get_or_init(|| Interpreter::of(&*self.elf()?))
    }

    /// Code in a file that is not ELF was written at run time.
    pub fn read_rows(&self) -> Vec<UnwindRow> {
        self.elf().map_or(vec![(0, Rule::bare(Step::FramePointer))], |elf| unwind::rows(&elf))
    }

    pub fn rule_at(&self, offset: u32) -> Rule {
        let rows = self.rows.get_or_init(|| self.read_rows());
        rows[rows.partition_point(|row| row.0 <= offset).saturating_sub(1)].1
    }

    pub fn names(&self, debug: &DebugFiles) -> &AddressNames {
        let read = |elf: Arc<Elf>| AddressNames::read(&elf, debug.symbols_of(&elf).as_ref());
        self.names.get_or_init(|| self.elf().map(read).unwrap_or_default())
    }
}

//! A file that some process has mapped as code. It is held open, so it can be read after the
//! process, its mount namespace or the file's name has gone.

use std::fs::{File, Metadata};
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::PathBuf;
use std::sync::{Arc, OnceLock};

use rtap_images::{AddressNames, DebugFiles, Elf, Mapping, Segment, bytes};

/// What a [`FileKey`](rtap_ir::stacks::FileKey) is made from.
pub type FileIdentity = [u32; 4];

pub fn identity(metadata: &Metadata) -> FileIdentity {
    let (seconds, nanoseconds) = (metadata.mtime(), metadata.mtime_nsec());
    [metadata.ino() as u32, metadata.size() as u32, seconds as u32, nanoseconds as u32]
}

/// Those whose numbers cannot overflow when they are added.
pub fn segments(elf: &Elf) -> Vec<Segment> {
    let sane = |s: &Segment| (s.offset | s.address | s.file_size | s.size) >> 56 == 0;
    elf.segments().iter().copied().filter(sane).collect()
}

enum Contents {
    File(File, FileIdentity),
    Memory(Arc<Elf>),
}

pub struct Binary {
    /// As the process that mapped it spells it.
    pub path: PathBuf,
    contents: Contents,
    segments: OnceLock<Vec<Segment>>,
    names: OnceLock<AddressNames>,
}

impl Binary {
    pub fn new(path: PathBuf, file: File, identity: FileIdentity) -> Binary {
        Binary::holding(path, Contents::File(file, identity))
    }

    fn holding(path: PathBuf, contents: Contents) -> Binary {
        Binary { path, contents, segments: OnceLock::new(), names: OnceLock::new() }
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
            Contents::File(_, identity) => Some(identity),
            Contents::Memory(_) => None,
        }
    }

    /// `None` if it is no ELF file, or has been written to since. It is mapped for each use, as a
    /// mapping faults once its file is cut short.
    pub fn elf(&self) -> Option<Arc<Elf>> {
        match &self.contents {
            Contents::Memory(elf) => Some(elf.clone()),
            Contents::File(file, known) if identity(&file.metadata().ok()?) == *known => {
                Elf::of_file(&self.path, file).ok().map(Arc::new)
            }
            Contents::File(..) => None,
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

    pub fn names(&self, debug: &DebugFiles) -> &AddressNames {
        let read = |elf: Arc<Elf>| AddressNames::read(&elf, debug.symbols_of(&elf).as_ref());
        self.names.get_or_init(|| self.elf().map(read).unwrap_or_default())
    }
}

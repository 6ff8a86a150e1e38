//! Shared, immutable bytes: part of a mapped file or of a buffer.

use std::fs::{self, File};
use std::io::{self, Read};
use std::ops::Deref;
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;
use std::sync::Arc;

use gimli::{CloneStableDeref, EndianReader, LittleEndian, StableDeref};
use memmap2::{Mmap, MmapOptions};

use crate::{Error, Result};

pub type Bytes = EndianReader<LittleEndian, Backing>;

#[derive(Clone, Debug)]
pub enum Backing {
    Mapped(Arc<Mmap>),
    Owned(Arc<Vec<u8>>),
}

impl Deref for Backing {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        match self {
            Backing::Mapped(map) => map,
            Backing::Owned(bytes) => bytes,
        }
    }
}

// SAFETY: the bytes lie behind an `Arc`, so neither a move nor a clone changes their address.
#[expect(unsafe_code, reason = "gimli keeps pointers into the mapping")]
unsafe impl StableDeref for Backing {}
#[expect(unsafe_code, reason = "gimli keeps pointers into the mapping")]
unsafe impl CloneStableDeref for Backing {}

pub fn owned(bytes: Vec<u8>) -> Bytes {
    Bytes::new(Backing::Owned(Arc::new(bytes)), LittleEndian)
}

/// Opens a regular file. Opening a FIFO would block, and a device may never end.
pub fn open_regular(path: &Path) -> io::Result<File> {
    let require = |file: fs::Metadata| {
        file.is_file().then_some(()).ok_or_else(|| io::Error::other("it is not a regular file"))
    };
    require(fs::metadata(path)?)?;
    // It may have been replaced meanwhile, or its owner may hold a lease on it.
    let file =
        File::options().read(true).custom_flags(libc::O_NONBLOCK | libc::O_NOCTTY).open(path)?;
    require(file.metadata()?).map(|()| file)
}

/// The start of a regular file of settings; nothing if it cannot be read.
pub(crate) fn read_settings(path: &Path) -> Vec<u8> {
    const LARGEST: u64 = 16 << 20;
    let mut bytes = Vec::new();
    _ = open_regular(path).and_then(|file| file.take(LARGEST).read_to_end(&mut bytes));
    bytes
}

/// Maps one of the kernel's own files, or reads it where it cannot be mapped, as under `/proc`.
pub(crate) fn map_or_read(path: &Path) -> Result<Bytes> {
    let read = || {
        let mut file = open_regular(path)?;
        if let Some(mapped) = map_as(&file, true).ok().filter(|mapped| !mapped.is_empty()) {
            return Ok(mapped);
        }
        let mut bytes = Vec::new();
        file.read_to_end(&mut bytes)?;
        Ok(owned(bytes))
    };
    read().map_err(|error| Error::unreadable(path, &error))
}

/// Maps a regular file. One that cannot be mapped is not read, as that may block or take its contents
/// away, as with `/proc/kmsg`.
pub fn map_regular(path: &Path) -> Result<Bytes> {
    open_regular(path).and_then(|file| map(&file)).map_err(|error| Error::unreadable(path, &error))
}

pub fn map(file: &File) -> io::Result<Bytes> {
    map_as(file, false)
}

/// The kernel maps its BTF only privately. But it puts each uprobe's breakpoint in every private
/// mapping of a program.
fn map_as(file: &File, private: bool) -> io::Result<Bytes> {
    if file.metadata()?.len() == 0 {
        return Ok(owned(Vec::new()));
    }
    crate::truncation::survive();
    let options = MmapOptions::new();
    // SAFETY: the mapping is read-only. If its owner writes into the file, readers see other bytes, and
    // check each before they rely on it.
    #[expect(unsafe_code, reason = "debuginfo is far too large to copy")]
    let map =
        unsafe { if private { options.map_copy_read_only(file) } else { options.map(file) } }?;
    Ok(Bytes::new(Backing::Mapped(Arc::new(map)), LittleEndian))
}

/// `length` bytes from `start`, if there are that many.
pub(crate) fn part(bytes: &Bytes, start: u64, length: u64) -> Option<Bytes> {
    let end = start.checked_add(length).filter(|&end| end <= bytes.len() as u64)?;
    Some(bytes.range(start as usize..end as usize))
}

/// The bytes from `start` up to the next NUL; none if `start` is out of range. No real name is as
/// long as the limit.
pub fn c_string(bytes: &[u8], start: usize) -> &[u8] {
    let rest = longest_string(bytes, start);
    &rest[..memchr::memchr(0, rest).unwrap_or(rest.len())]
}

/// A [`c_string`] without any `@VERSION`.
pub(crate) fn symbol_name(bytes: &[u8], start: usize) -> &[u8] {
    let rest = longest_string(bytes, start);
    &rest[..memchr::memchr2(0, b'@', rest).unwrap_or(rest.len())]
}

fn longest_string(bytes: &[u8], start: usize) -> &[u8] {
    const LONGEST: usize = 16 << 10;
    let rest = bytes.get(start..).unwrap_or_default();
    &rest[..rest.len().min(LONGEST)]
}

/// Names are text. One that is not is taken as empty, and so matches nothing.
pub fn text(bytes: &[u8]) -> &str {
    str::from_utf8(bytes).unwrap_or_default()
}

pub fn u32_at(bytes: &[u8], offset: usize) -> Option<u32> {
    Some(u32::from_le_bytes(*bytes.get(offset..)?.first_chunk()?))
}

pub fn u64_at(bytes: &[u8], offset: usize) -> Option<u64> {
    Some(u64::from_le_bytes(*bytes.get(offset..)?.first_chunk()?))
}

//! BPF maps, whose sizes are known only at run time.

use std::io;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use aya_obj::generated::{bpf_attr, bpf_cmd, bpf_map_type};

use super::bpf::{address, attributes, call, object_name, open};

#[derive(Clone, Copy)]
pub struct MapSpec<'a> {
    pub name: &'a str,
    pub kind: bpf_map_type,
    pub key_size: u32,
    pub value_size: u32,
    pub entries: u32,
    pub flags: u32,
    /// The model of the maps that a map of maps holds.
    pub inner: Option<BorrowedFd<'a>>,
}

impl<'a> MapSpec<'a> {
    pub fn array(name: &'a str, value_size: u32, entries: u32) -> MapSpec<'a> {
        let kind = bpf_map_type::BPF_MAP_TYPE_ARRAY;
        MapSpec { name, kind, key_size: 4, value_size, entries, flags: 0, inner: None }
    }
}

#[derive(Debug)]
pub struct Map {
    fd: OwnedFd,
    key_size: usize,
    value_size: usize,
}

impl AsFd for Map {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.fd.as_fd()
    }
}

pub fn possible_cpus() -> io::Result<usize> {
    aya::util::nr_cpus().map_err(|(_, error)| error)
}

/// Turns "no such element" into `false`.
fn found(result: io::Result<i64>) -> io::Result<bool> {
    match result {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(false),
        result => result.map(|_| true),
    }
}

static SPARING_PROBES: AtomicBool = AtomicBool::new(false);

/// Until a call on elements returns, the kernel skips every kprobe's and perf event's program on that
/// CPU, even if another task has preempted the caller. This keeps ordinary tasks from doing so, for
/// some microseconds a call.
pub fn spare_probes(wanted: bool) {
    SPARING_PROBES.store(wanted, Relaxed);
}

/// Makes a call on elements.
///
/// # Safety
/// As for [`call`].
unsafe fn access(command: bpf_cmd, attr: &mut bpf_attr) -> io::Result<i64> {
    // SAFETY: the caller vouches for it.
    let mut call = || unsafe { call(command, attr) };
    if SPARING_PROBES.load(Relaxed) { super::process::unpreempted(call) } else { call() }
}

impl Map {
    pub fn create(spec: &MapSpec<'_>) -> io::Result<Map> {
        let mut attr = attributes();
        // SAFETY: any bits are valid for any member of the union.
        let create = unsafe { &mut attr.__bindgen_anon_1 };
        (create.map_type, create.map_flags) = (spec.kind as u32, spec.flags);
        (create.key_size, create.value_size) = (spec.key_size, spec.value_size);
        (create.max_entries, create.map_name) = (spec.entries, object_name(spec.name));
        create.inner_map_fd = spec.inner.map_or(0, |fd| fd.as_raw_fd() as u32);
        // SAFETY: there are no addresses.
        let fd = unsafe { open(bpf_cmd::BPF_MAP_CREATE, &mut attr)? };
        Ok(Map { fd, key_size: spec.key_size as usize, value_size: spec.value_size as usize })
    }

    pub fn try_clone(&self) -> io::Result<Map> {
        Ok(Map { fd: self.fd.try_clone()?, ..*self })
    }

    pub fn value_size(&self) -> usize {
        self.value_size
    }

    fn element(&self, key: &[u8], value: u64) -> bpf_attr {
        assert_eq!(key.len(), self.key_size);
        let mut attr = attributes();
        attr.__bindgen_anon_2.map_fd = self.fd.as_raw_fd() as u32;
        attr.__bindgen_anon_2.key = address(key);
        attr.__bindgen_anon_2.__bindgen_anon_1.value = value;
        attr
    }

    /// Fills `value`, and says whether the element is there.
    pub fn lookup(&self, key: &[u8], value: &mut [u8]) -> io::Result<bool> {
        assert_eq!(value.len(), self.value_size);
        let mut attr = self.element(key, value.as_mut_ptr() as u64);
        // SAFETY: both buffers have the map's sizes.
        found(unsafe { access(bpf_cmd::BPF_MAP_LOOKUP_ELEM, &mut attr) })
    }

    pub fn update(&self, key: &[u8], value: &[u8]) -> io::Result<()> {
        assert_eq!(value.len(), self.value_size);
        let mut attr = self.element(key, address(value));
        // SAFETY: both buffers have the map's sizes.
        unsafe { access(bpf_cmd::BPF_MAP_UPDATE_ELEM, &mut attr).map(drop) }
    }

    /// Says whether the element was there.
    pub fn delete(&self, key: &[u8]) -> io::Result<bool> {
        // SAFETY: the key has the map's size.
        found(unsafe { access(bpf_cmd::BPF_MAP_DELETE_ELEM, &mut self.element(key, 0)) })
    }

    /// Empties a hash map, and visits each key and value, a batch to a call.
    pub fn drain(&self, mut visit: impl FnMut(&[u8], &[u8])) -> io::Result<()> {
        const BATCH_BYTES: usize = 128 << 10;
        let command = bpf_cmd::BPF_MAP_LOOKUP_AND_DELETE_BATCH;
        let mut room = (BATCH_BYTES / (self.key_size + self.value_size)).max(8);
        let (mut keys, mut values) = (Vec::new(), Vec::new());
        let (mut position, mut started) = (vec![0u8; self.key_size.max(8)], false);
        loop {
            keys.resize(room * self.key_size, 0u8);
            values.resize(room * self.value_size, 0u8);
            let mut attr = attributes();
            attr.batch.map_fd = self.fd.as_raw_fd() as u32;
            let at = position.as_mut_ptr() as u64;
            (attr.batch.in_batch, attr.batch.out_batch) = (if started { at } else { 0 }, at);
            attr.batch.keys = keys.as_mut_ptr() as u64;
            attr.batch.values = values.as_mut_ptr() as u64;
            attr.batch.count = room as u32;
            // SAFETY: both buffers have room for `count` items, and a position is at most a key.
            let more = match found(unsafe { access(command, &mut attr) }) {
                // A bucket comes whole or not at all.
                Err(error) if error.kind() == io::ErrorKind::StorageFull => {
                    room *= 2;
                    continue;
                }
                result => result?,
            };
            // SAFETY: the kernel has set it.
            let count = unsafe { attr.batch.count } as usize;
            let elements = keys.chunks(self.key_size).zip(values.chunks(self.value_size));
            elements.take(count).for_each(|(key, value)| visit(key, value));
            if !more {
                return Ok(());
            }
            started = true;
        }
    }

    /// Forbids further changes from userspace, so that the verifier may rely on the contents.
    pub fn freeze(&self) -> io::Result<()> {
        let mut attr = attributes();
        attr.__bindgen_anon_2.map_fd = self.fd.as_raw_fd() as u32;
        // SAFETY: there are no addresses.
        unsafe { call(bpf_cmd::BPF_MAP_FREEZE, &mut attr).map(drop) }
    }
}

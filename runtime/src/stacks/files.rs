//! The files that processes run, by key, and their unwind tables in the kernel. Both are bounded:
//! what was used longest ago makes room, and comes back if the kernel asks for it.

use std::collections::{BTreeSet, VecDeque};
use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use rtap_images::{DynamicLinker, Elf, Mapping, Root};
use rtap_ir::stacks::{FileKey, MAX_NODES, MAX_WANTED, NODE_ROWS, Place, Rule, Step, python};
use rustc_hash::FxHashMap;

use super::binary::{self, Binary, FileIdentity};
use super::layers::Layers;
use super::{prediction, unwind};
use crate::sys::map::Map;
use crate::sys::process;

/// Each is held open. So few are taken from the spare descriptors if the limit cannot be raised.
const MAX_FILES: u64 = 4096;
const MIN_FILES: u64 = 256;
/// The mappings that are kept of the target, and of all other processes together.
const MAX_MAPPINGS: usize = 4096;
/// Unwind information of this size takes some 50 ms to read.
const LARGE: u64 = 1 << 20;

/// The maps with the roles `UnwindTables` and `WantedFiles`.
pub struct TableMaps {
    pub tables: Map,
    pub wanted: Map,
}

/// Whether to load a file's table along with learning of it.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Preload {
    Always,
    /// A large one waits until the kernel asks for it.
    IfSmall,
}

struct KnownFile {
    /// `None` if two files have this key, so that neither can be told from the other.
    binary: Option<Arc<Binary>>,
    /// The key of the same file in an overlay's layer, if that is another.
    twin: Option<FileKey>,
    table: TableState,
    used: u64,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum TableState {
    Absent,
    Large,
    Nodes(u32),
}

#[derive(Clone)]
struct SeenMapping {
    pid: u32,
    start: u64,
    end: u64,
    offset: u64,
    key: FileKey,
}

pub struct Files {
    maps: Option<TableMaps>,
    /// Those that have no table to be had. The kernel has one that says so, and asks no more.
    hopeless: VecDeque<FileKey>,
    target: Option<u32>,
    linker: DynamicLinker,
    layers: Layers,
    entries: FxHashMap<FileKey, KnownFile>,
    most_entries: usize,
    nodes: u32,
    clock: u64,
    of_target: VecDeque<SeenMapping>,
    of_others: VecDeque<SeenMapping>,
}

fn node_key(file: FileKey, node: u32) -> [u8; 8] {
    (u64::from(node) << 32 | u64::from(file.0)).to_le_bytes()
}

impl Files {
    pub fn new(maps: Option<TableMaps>, target: Option<u32>) -> Files {
        let mut files = Files {
            maps,
            hopeless: VecDeque::new(),
            target,
            linker: prediction::linker_of(target),
            layers: Layers::default(),
            entries: FxHashMap::default(),
            most_entries: process::widen_file_limit(MAX_FILES).max(MIN_FILES) as usize,
            nodes: 0,
            clock: 0,
            of_target: VecDeque::new(),
            of_others: VecDeque::new(),
        };
        if let Some(vdso) = Binary::vdso() {
            let binary = Some(Arc::new(vdso));
            files.entries.insert(
                FileKey::VDSO,
                KnownFile { binary, twin: None, table: TableState::Absent, used: u64::MAX },
            );
            files.load(FileKey::VDSO, Preload::Always);
        }
        files
    }

    pub fn knows(&self, key: FileKey) -> bool {
        self.entries.contains_key(&key)
    }

    pub fn binary(&mut self, key: FileKey) -> Option<Arc<Binary>> {
        self.touch(key)?.binary.clone()
    }

    fn touch(&mut self, key: FileKey) -> Option<&mut KnownFile> {
        self.clock += 1;
        let entry = self.entries.get_mut(&key)?;
        entry.used = entry.used.max(self.clock);
        Some(entry)
    }

    /// A wrong way to the file does no harm, as the kernel looks for it by its identity.
    fn learn(&mut self, mapping: &Mapping) -> Option<SeenMapping> {
        let key = match mapping.is_vdso() {
            true => Some(FileKey::VDSO),
            false => mapping
                .ways_to_file()
                .iter()
                .find_map(|way| self.add(way, &mapping.path, &mapping.in_its_root())),
        };
        let Mapping { pid, range, offset, .. } = mapping;
        Some(SeenMapping {
            pid: *pid,
            start: range.start,
            end: range.end,
            offset: *offset,
            key: key?,
        })
    }

    /// What a process has mapped, or had if it has gone.
    pub fn process(&mut self, pid: u32) -> ProcessFiles<'_> {
        let seen = self.of_target.iter().chain(&self.of_others).filter(|seen| seen.pid == pid);
        ProcessFiles { live: Mapping::of_process(pid), seen: seen.cloned().collect(), files: self }
    }

    pub fn add_mapping(&mut self, mapping: &Mapping, load: Preload) {
        let Some(seen) = self.learn(mapping) else { return };
        let ours = Some(mapping.pid) == self.target;
        self.load(seen.key, if ours { Preload::Always } else { load });
        let list = if ours { &mut self.of_target } else { &mut self.of_others };
        list.truncate(MAX_MAPPINGS - 1);
        list.push_front(seen);
    }

    pub fn add_named_by(&mut self, pid: u32) {
        self.add_programs(prediction::named_by(pid, &self.linker), Preload::IfSmall);
    }

    /// Loads the tables of ELF files, and of all the libraries that they need.
    pub fn add_programs(&mut self, paths: Vec<PathBuf>, load: Preload) {
        let programs =
            BTreeSet::from_iter(paths.iter().filter_map(|path| Root::default().resolve(path)));
        let beside = programs.iter().flat_map(|program| self.linker.mapped_with(program));
        let files: BTreeSet<_> = beside.chain(programs.clone()).collect();
        for path in files.iter().filter(|path| Elf::open(path).is_ok()) {
            if let Some(key) = self.add(path, &Root::containing(path).1, path) {
                self.load(key, load);
            }
        }
    }

    /// `place` is where its debug files are looked for.
    fn add(&mut self, way: &Path, name: &Path, place: &Path) -> Option<FileKey> {
        let identity = binary::identity(&fs::metadata(way).ok().filter(fs::Metadata::is_file)?);
        let key = FileKey::of(identity);
        if let Some(entry) = self.touch(key) {
            if entry.binary.take_if(|known| known.identity() != Some(identity)).is_some() {
                self.unload(key);
            }
            return Some(key);
        }
        // A descriptor that was opened through /proc/PID/map_files outlives the process too.
        let file = binary::hold(way)?;
        let inner = self
            .layers
            .inode_of(&file)
            .map(|inode| [inode as u32, identity[1], identity[2], identity[3]]);
        let binary = Arc::new(Binary::new(name.to_owned(), place.to_owned(), file, identity));
        let twin = inner
            .filter(|&inner| inner != identity)
            .and_then(|inner| self.insert(inner, binary.clone(), None));
        self.insert(identity, binary, twin)
    }

    fn insert(
        &mut self,
        identity: FileIdentity,
        binary: Arc<Binary>,
        twin: Option<FileKey>,
    ) -> Option<FileKey> {
        let key = FileKey::of(identity);
        self.unload(key);
        if self.entries.len() >= self.most_entries {
            let oldest = self.oldest(|_| true)?;
            self.unload(oldest);
            self.entries.remove(&oldest);
        }
        self.entries.insert(
            key,
            KnownFile { binary: Some(binary), twin, table: TableState::Absent, used: self.clock },
        );
        Some(key)
    }

    fn oldest(&self, eligible: impl Fn(&KnownFile) -> bool) -> Option<FileKey> {
        let entries = self.entries.iter().filter(|(_, entry)| eligible(entry));
        entries.min_by_key(|(_, entry)| entry.used).map(|(key, _)| *key)
    }

    /// Puts a known file's table in the kernel, unless it is there.
    pub fn load(&mut self, key: FileKey, load: Preload) -> Option<()> {
        self.maps.as_ref()?;
        if let Some(twin) = self
            .entries
            .get(&key)?
            .twin
            .filter(|twin| self.entries.get(twin).is_some_and(|it| it.twin.is_none()))
        {
            self.load(twin, load);
        }
        let entry = self.touch(key)?;
        let binary = entry.binary.clone()?;
        if matches!(
            (entry.table, load),
            (TableState::Nodes(_), _) | (TableState::Large, Preload::IfSmall)
        ) {
            return None;
        }
        let is_large = binary.elf().is_some_and(|elf| unwind::cost(&elf) >= LARGE);
        let rows = match (binary.rows.get(), is_large, load) {
            (Some(rows), ..) => rows.clone(),
            (_, false, _) => binary.read_rows(),
            (_, true, Preload::Always) => process::at_normal_priority(|| binary.read_rows()),
            (_, true, Preload::IfSmall) => {
                entry.table = TableState::Large;
                return None;
            }
        };
        self.hopeless.retain(|&other| other != key);
        let nodes = unwind::nodes(rows);
        let count = nodes.len() as u32;
        while self.nodes + count > MAX_NODES {
            self.unload(self.oldest(|entry| matches!(entry.table, TableState::Nodes(_)))?);
        }
        self.entries.get_mut(&key)?.table = TableState::Nodes(count);
        self.nodes += count;
        // The root goes last, so that a handler sees all of a table or none.
        let tables = &self.maps.as_ref()?.tables;
        if let Some(interpreter) = binary.python() {
            let mut node = interpreter.layout.0.map(i64::to_ne_bytes).concat();
            node.resize(NODE_ROWS as usize * 8, 0);
            store(tables, node_key(key, python::LAYOUT_NODE), &node);
        }
        if !(0..count).rev().all(|n| store(tables, node_key(key, n), &nodes[n as usize])) {
            self.unload(key);
        }
        Some(())
    }

    fn unload(&mut self, key: FileKey) {
        let (Some(entry), Some(maps)) = (self.entries.get_mut(&key), &self.maps) else { return };
        if let TableState::Nodes(count) = std::mem::replace(&mut entry.table, TableState::Absent) {
            self.nodes -= count;
            (0..count)
                .chain([python::LAYOUT_NODE])
                .for_each(|n| drop(maps.tables.delete(&node_key(key, n))));
        }
    }

    /// Unless the file has a table now, stacks will end in it.
    pub fn give_up(&mut self, key: FileKey) {
        let has_table =
            self.entries.get(&key).is_some_and(|it| matches!(it.table, TableState::Nodes(_)));
        let Some(maps) = self.maps.as_ref().filter(|_| !has_table && !self.hopeless.contains(&key))
        else {
            return;
        };
        if self.hopeless.len() >= MAX_WANTED as usize {
            self.hopeless.pop_front().map(|oldest| maps.tables.delete(&node_key(oldest, 0)));
        }
        self.hopeless.push_back(key);
        store(
            &maps.tables,
            node_key(key, 0),
            &unwind::nodes(vec![(0, Rule::bare(Step::Unsupported))])[0],
        );
    }

    /// The files that handlers have missed since the last call.
    pub fn take_wanted(&self) -> Vec<FileKey> {
        let mut keys = Vec::new();
        if let Some(maps) = &self.maps {
            // Whatever is lost here is asked for again.
            let _ = maps.wanted.drain(|key, _| {
                keys.extend(key.first_chunk().map(|key| FileKey(u32::from_ne_bytes(*key))));
            });
        }
        keys
    }

    /// Where an address of no known process lies: in the target if it can, else in the one file
    /// that some process had at that randomised address.
    pub fn place_of(&self, address: u64) -> Option<Place> {
        let place = |seen: &SeenMapping, must_move: bool| {
            let segments = self.entries.get(&seen.key)?.binary.as_ref()?.segments();
            let code =
                segments.iter().find(|s| s.executable && seen.offset < s.offset + s.file_size)?;
            let linked_at = (code.address + seen.offset).wrapping_sub(code.offset);
            if must_move && linked_at == seen.start {
                return None;
            }
            let linked = address.wrapping_sub(seen.start).wrapping_add(linked_at);
            let segment =
                segments.iter().find(|s| (s.address..s.address + s.size).contains(&linked))?;
            let offset = segment.offset + (linked - segment.address);
            (offset >> Place::OFFSET_BITS == 0).then(|| Place::new(seen.key, offset as u32))
        };
        self.of_target.iter().find_map(|seen| place(seen, false)).or_else(|| {
            let covering =
                self.of_others.iter().filter(|seen| (seen.start..seen.end).contains(&address));
            let mut places = covering.map(|seen| place(seen, true));
            let first = places.next()?;
            first.filter(|_| places.all(|other| other == first))
        })
    }
}

pub struct ProcessFiles<'a> {
    files: &'a mut Files,
    live: Vec<Mapping>,
    /// The newest first.
    seen: Vec<SeenMapping>,
}

impl ProcessFiles<'_> {
    /// The place of an address, and how to unwind from there. What lies in no file was made at run time.
    pub fn locate(&mut self, address: u64) -> Option<(Place, Rule)> {
        let live = self.live.iter().find(|it| it.range.contains(&address));
        let earlier = || self.seen.iter().find(|it| (it.start..it.end).contains(&address)).cloned();
        let Some(seen) = live.and_then(|it| self.files.learn(it)).or_else(earlier) else {
            let is_plausible = live.is_none()
                && !self.live.is_empty()
                && (1..1 << 56).contains(&(address >> 12 << 12));
            return is_plausible.then(|| (Place(address), Rule::bare(Step::FramePointer)));
        };
        let offset = u32::try_from(address - seen.start + seen.offset)
            .ok()
            .filter(|it| (it + 1) >> Place::OFFSET_BITS == 0)?;
        Some((Place::new(seen.key, offset), self.files.binary(seen.key)?.rule_at(offset)))
    }
}

/// The kernel takes elements from a small pool, which it refills a moment after it runs dry.
fn store(tables: &Map, key: [u8; 8], node: &[u8]) -> bool {
    (0..10).any(|attempt| {
        std::thread::sleep(Duration::from_micros(100) * attempt);
        tables.update(&key, node).is_ok()
    })
}

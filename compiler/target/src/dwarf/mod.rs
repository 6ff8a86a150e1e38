//! DWARF, read through gimli with no index: functions, lines, variables and types.

mod enumerators;
mod frames;
mod functions;
mod lines;
mod location;
mod names;
mod nesting;
mod paths;
mod sources;
mod types;
mod variables;

use std::sync::{Arc, OnceLock};

use gimli::{AttributeValue, DebugInfoOffset, DwAt, UnitOffset, constants as dw};

pub use functions::{Declaration, Instance, PathTest, Query};
pub use lines::Statement;
pub use location::{Formula, Location, LocationPiece, Unavailable};
pub use variables::{Convention, Language, Position, Scope, Variable};

use crate::memo::Memo;
use crate::{Elf, Error, Result};
use rtap_images::bytes::{self, Bytes, text};

type RawEntry = gimli::DebuggingInformationEntry<Bytes>;
type Attribute = AttributeValue<Bytes>;
type Parsed<T> = gimli::Result<T>;

/// A parsed unit takes some 50 KB, and a kernel has thousands.
const UNITS_KEPT: usize = 64;
/// For arm64, GCC before 12.3 leaves out of a function the idle instructions that it starts with, which
/// are there for tracers to patch.
const MOST_PADDING: u64 = 32;
/// No real entry has a longer chain of origins. A corrupt one may be its own.
const MOST_ORIGINS: usize = 8;

/// How the units of an image were put together.
pub(crate) enum Linking {
    /// These two without link-time optimisation, so that no unit refers to another.
    Vmlinux,
    Module,
    /// Either of them, with it.
    Optimised,
    /// With the program itself, which has the unwind tables that its debuginfo file lacks.
    Program(Arc<Elf>),
}

pub struct Dwarf {
    elf: Arc<Elf>,
    linking: Linking,
    main: DwarfFile,
    supplement: Option<DwarfFile>,
    units: Memo<UnitId, Parsed<Arc<DebugUnit>>>,
    frames: OnceLock<Vec<frames::FrameTable>>,
    spans: OnceLock<Vec<(std::ops::Range<u64>, UnitId)>>,
    sources: OnceLock<Option<sources::SourceIndex>>,
}

struct DwarfFile {
    dwarf: Arc<gimli::Dwarf<Bytes>>,
    unit_offsets: OnceLock<Parsed<Vec<usize>>>,
    /// `.debug_loc` and `.debug_loclists`, whose lists of views gimli does not read.
    locations: [Bytes; 2],
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
struct UnitId {
    supplement: bool,
    offset: usize,
}

/// A debugging information entry.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Die {
    unit: UnitId,
    offset: usize,
}

struct DebugUnit {
    id: UnitId,
    dwarf: Arc<gimli::Dwarf<Bytes>>,
    parsed: gimli::Unit<Bytes>,
    location_section: Bytes,
}

/// An entry, with the unit that its attributes are relative to.
#[derive(Clone)]
struct UnitEntry {
    unit: Arc<DebugUnit>,
    entry: RawEntry,
}

impl DwarfFile {
    fn load(elf: &Elf, supplement: Option<&DwarfFile>) -> Result<DwarfFile> {
        use gimli::SectionId::{DebugLoc, DebugLocLists, DebugMacinfo, DebugMacro, DebugNames};
        let empty = bytes::owned(Vec::new());
        let mut locations = [empty.clone(), empty.clone()];
        let mut dwarf = gimli::Dwarf::load(|id| {
            let unused = matches!(id, DebugMacinfo | DebugMacro | DebugNames);
            let data = if unused { None } else { elf.data(id.name())? };
            let data = data.unwrap_or_else(|| empty.clone());
            if matches!(id, DebugLoc | DebugLocLists) {
                locations[usize::from(id == DebugLocLists)] = data.clone();
            }
            Ok::<_, Error>(data)
        })?;
        dwarf.sup = supplement.map(|file| file.dwarf.clone());
        Ok(DwarfFile { dwarf: Arc::new(dwarf), unit_offsets: OnceLock::new(), locations })
    }

    fn unit_offsets(&self) -> Parsed<&[usize]> {
        let list = || self.dwarf.units().map(|header| Ok(header?.offset().0)).collect();
        self.unit_offsets.get_or_init(list).as_deref().map_err(|error| *error)
    }
}

impl Dwarf {
    pub(crate) fn new(elf: Arc<Elf>, sup: Option<&Elf>, linking: Linking) -> Result<Arc<Dwarf>> {
        let supplement = sup.map(|elf| DwarfFile::load(elf, None)).transpose()?;
        Ok(Arc::new(Dwarf {
            main: DwarfFile::load(&elf, supplement.as_ref())?,
            supplement,
            elf,
            linking,
            units: Memo::bounded(UNITS_KEPT),
            frames: OnceLock::new(),
            spans: OnceLock::new(),
            sources: OnceLock::new(),
        }))
    }

    /// The file that it is in.
    pub fn elf(&self) -> &Arc<Elf> {
        &self.elf
    }

    fn checked<T>(&self, result: Parsed<T>) -> Result<T> {
        result.map_err(|error| self.elf.corrupt(format!("bad DWARF: {error}")))
    }

    fn file(&self, supplement: bool) -> Parsed<&DwarfFile> {
        match &self.supplement {
            _ if !supplement => Ok(&self.main),
            Some(file) => Ok(file),
            None => Err(gimli::Error::UnsupportedOffset),
        }
    }

    fn unit_ids(&self, supplement: bool) -> Parsed<Vec<UnitId>> {
        let offsets = self.file(supplement)?.unit_offsets()?;
        Ok(offsets.iter().map(|&offset| UnitId { supplement, offset }).collect())
    }

    fn unit(&self, id: UnitId) -> Parsed<Arc<DebugUnit>> {
        self.units.get(&id, || {
            let DwarfFile { dwarf, locations, .. } = self.file(id.supplement)?;
            let parsed = dwarf.unit(dwarf.unit_header(DebugInfoOffset(id.offset))?)?;
            let location_section = locations[usize::from(parsed.header.version() >= 5)].clone();
            Ok(Arc::new(DebugUnit { id, dwarf: dwarf.clone(), parsed, location_section }))
        })
    }

    fn node(&self, die: Die) -> Parsed<UnitEntry> {
        self.unit(die.unit)?.node(die.offset)
    }

    /// The entry that a reference in `unit` leads to.
    fn referred(&self, unit: UnitId, reference: &Attribute) -> Parsed<Option<Die>> {
        let (supplement, offset) = match *reference {
            Attribute::UnitRef(offset) => return Ok(Some(Die { unit, offset: offset.0 })),
            Attribute::DebugInfoRef(offset) => (unit.supplement, offset.0),
            Attribute::DebugInfoRefSup(offset) => (true, offset.0),
            _ => return Ok(None),
        };
        let starts = self.file(supplement)?.unit_offsets()?;
        let start = starts[..starts.partition_point(|&start| start <= offset)].last();
        Ok(start.map(|&at| Die { unit: UnitId { supplement, offset: at }, offset: offset - at }))
    }

    fn follow(&self, node: &UnitEntry, name: DwAt) -> Parsed<Option<Die>> {
        node.entry.attr_value(name).map_or(Ok(None), |value| self.referred(node.unit.id, &value))
    }

    /// An entry, and then those that it takes its missing attributes from.
    fn lineage(&self, node: UnitEntry) -> Parsed<Lineage> {
        let mut nodes = vec![node];
        while let Some(last) = nodes.last().filter(|_| nodes.len() < MOST_ORIGINS) {
            let origin = self.follow(last, dw::DW_AT_abstract_origin)?;
            let Some(die) = origin.or(self.follow(last, dw::DW_AT_specification)?) else { break };
            let same = die.unit == last.unit.id;
            nodes.push(if same { last.unit.node(die.offset)? } else { self.node(die)? });
        }
        Ok(Lineage(nodes))
    }
}

/// Never empty.
struct Lineage(Vec<UnitEntry>);

impl Lineage {
    fn own(&self) -> &UnitEntry {
        &self.0[0]
    }

    /// The first entry that has an attribute, or else any.
    fn having(&self, name: DwAt) -> &UnitEntry {
        self.0.iter().find(|node| node.entry.has_attr(name)).unwrap_or(self.own())
    }

    fn string(&self, name: DwAt) -> Option<String> {
        self.having(name).string(name)
    }

    fn number(&self, name: DwAt) -> Option<u64> {
        self.having(name).number(name)
    }
}

impl DebugUnit {
    fn node(self: &Arc<DebugUnit>, offset: usize) -> Parsed<UnitEntry> {
        Ok(UnitEntry { unit: self.clone(), entry: self.parsed.entry(UnitOffset(offset))? })
    }

    fn root(self: &Arc<DebugUnit>) -> Parsed<UnitEntry> {
        self.node(self.parsed.header.root_offset().0)
    }

    fn string(&self, value: Attribute) -> Option<Bytes> {
        self.dwarf.attr_string(&self.parsed, value).ok()
    }

    fn address(&self, value: Attribute) -> Option<u64> {
        self.dwarf.attr_address(&self.parsed, value).ok()?
    }
}

impl UnitEntry {
    fn die(&self) -> Die {
        Die { unit: self.unit.id, offset: self.entry.offset.0 }
    }

    fn string(&self, name: DwAt) -> Option<String> {
        Some(text(&self.unit.string(self.entry.attr_value(name)?)?).to_owned())
    }

    fn number(&self, name: DwAt) -> Option<u64> {
        self.entry.attr_value_raw(name)?.udata_value()
    }

    fn children(&self) -> Parsed<Vec<UnitEntry>> {
        let mut tree = self.unit.parsed.entries_tree(Some(self.entry.offset))?;
        let (mut rest, mut children) = (tree.root()?.children(), Vec::new());
        while let Some(child) = rest.next()? {
            children.push(UnitEntry { unit: self.unit.clone(), entry: child.entry().clone() });
        }
        Ok(children)
    }

    /// The code that it covers.
    fn ranges(&self) -> Parsed<Vec<gimli::Range>> {
        self.unit.dwarf.die_ranges(&self.unit.parsed, &self.entry)?.collect()
    }

    /// Where a call of this function or inlined instance starts.
    fn entry_address(&self) -> Parsed<Option<u64>> {
        let address = |name| self.unit.address(self.entry.attr_value(name)?);
        if let Some(entry) = address(dw::DW_AT_entry_pc) {
            return Ok(Some(entry));
        }
        let start = match address(dw::DW_AT_low_pc) {
            None => self.ranges()?.first().map(|range| range.begin),
            low => low,
        };
        Ok(start.map(|start| start.wrapping_add(self.number(dw::DW_AT_entry_pc).unwrap_or(0))))
    }

    fn covers(&self, address: u64) -> Parsed<bool> {
        Ok(self.ranges()?.iter().any(|range| (range.begin..range.end).contains(&address)))
    }
}

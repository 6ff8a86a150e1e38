//! The BTF reader. Opening only notes where each type starts; types are decoded when they are used.
//! aya-obj's reader decodes everything at once, and cannot read a module's split BTF.

mod record;
mod writer;

use std::fmt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};

use rtap_ir::IndexVec;

pub use record::{BtfMember, BtfRecord};
pub use writer::BtfWriter;

use crate::bytes::{self, Bytes, c_string, text, u32_at};
use crate::names::NameIndex;
use crate::{Elf, Error, Result};

const MAGIC: [u8; 3] = [0x9f, 0xeb, 1];
const HEADER_SIZE: u32 = 24;
/// The part of a record that every kind has.
const HEAD_SIZE: usize = 12;
/// No real struct has so many anonymous members and typedefs on the way to a member. A corrupt one
/// may contain itself.
const MOST_STEPS: usize = 1000;

rtap_ir::id! {
    /// The position of a type among an image's own. A module's ids continue the kernel's.
    struct TypeIndex;
}

rtap_ir::id! {
    /// The position of a type among those of its kind.
    struct Row;
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum BtfKind {
    Int = 1,
    Pointer,
    Array,
    Struct,
    Union,
    Enum,
    Forward,
    Typedef,
    Volatile,
    Const,
    Restrict,
    Function,
    Prototype,
    Variable,
    Section,
    Float,
    DeclarationTag,
    TypeTag,
    Enum64,
}

impl BtfKind {
    /// The kind, and the size of what follows the head of a record.
    fn of(info: u32) -> Option<(BtfKind, usize)> {
        let count = (info & 0xff_ffff) as usize;
        Some(match info >> 24 & 0x7f {
            1 => (BtfKind::Int, 4),
            2 => (BtfKind::Pointer, 0),
            3 => (BtfKind::Array, 12),
            4 => (BtfKind::Struct, 12 * count),
            5 => (BtfKind::Union, 12 * count),
            6 => (BtfKind::Enum, 8 * count),
            7 => (BtfKind::Forward, 0),
            8 => (BtfKind::Typedef, 0),
            9 => (BtfKind::Volatile, 0),
            10 => (BtfKind::Const, 0),
            11 => (BtfKind::Restrict, 0),
            12 => (BtfKind::Function, 0),
            13 => (BtfKind::Prototype, 8 * count),
            14 => (BtfKind::Variable, 4),
            15 => (BtfKind::Section, 12 * count),
            16 => (BtfKind::Float, 0),
            17 => (BtfKind::DeclarationTag, 4),
            18 => (BtfKind::TypeTag, 0),
            19 => (BtfKind::Enum64, 12 * count),
            _ => return None,
        })
    }
}

/// The types of the kernel, or those that a module adds to them.
pub struct Btf {
    path: PathBuf,
    base: Option<Arc<Btf>>,
    first_id: u32,
    types: Bytes,
    strings: Bytes,
    entries: IndexVec<TypeIndex, TypeEntry>,
    /// By kind. Each is gathered when it is first asked for.
    catalogues: [OnceLock<Catalogue>; BtfKind::Enum64 as usize + 1],
}

/// The types of one kind.
struct Catalogue {
    /// The offset of each one's name, and its id.
    rows: IndexVec<Row, (u32, u32)>,
    names: NameIndex,
}

#[derive(Clone, Copy)]
struct TypeEntry {
    kind: BtfKind,
    /// In [`Btf::types`].
    offset: u32,
}

impl fmt::Debug for Btf {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Btf").field("path", &self.path).finish_non_exhaustive()
    }
}

fn word(bytes: &[u8], index: usize) -> u32 {
    u32_at(bytes, 4 * index).unwrap_or(0)
}

impl Btf {
    /// Reads raw BTF. A module's continues its `base`. `path` is for messages.
    pub fn parse(path: &Path, data: Vec<u8>, base: Option<Arc<Btf>>) -> Result<Arc<Btf>> {
        Btf::new(path, &bytes::owned(data), base)
    }

    /// The running kernel's, or what a loaded module adds to that. `None` if the kernel has none.
    pub fn running(module: Option<(&str, Arc<Btf>)>) -> Result<Option<Arc<Btf>>> {
        let (name, base) = module.unzip();
        let path = Path::new("/sys/kernel/btf").join(name.unwrap_or("vmlinux"));
        path.exists().then(|| Btf::new(&path, &bytes::map_or_read(&path)?, base)).transpose()
    }

    /// `None` if the file has none.
    pub fn of_file(elf: &Elf, base: Option<Arc<Btf>>) -> Result<Option<Arc<Btf>>> {
        elf.data(".BTF")?.map(|data| Btf::new(elf.path(), &data, base)).transpose()
    }

    fn new(path: &Path, data: &Bytes, base: Option<Arc<Btf>>) -> Result<Arc<Btf>> {
        let corrupt = |cause| Error::corrupt(path, cause);
        if !data.starts_with(&MAGIC) {
            return Err(corrupt("it is not little-endian BTF"));
        }
        let field = |index| u64::from(word(data, index));
        let section = |index| bytes::part(data, field(1) + field(index), field(index + 1));
        let (types, strings) =
            (section(2).zip(section(4)).filter(|_| field(1) >= HEADER_SIZE.into()))
                .ok_or_else(|| corrupt("its BTF is cut short"))?;
        let all: &[u8] = &types;
        let (mut entries, mut offset) = (IndexVec::with_capacity(all.len() / 32), 0);
        while offset < all.len() {
            let info = u32_at(all, offset + 4).unwrap_or(0);
            let (kind, tail) =
                BtfKind::of(info).ok_or_else(|| corrupt("a BTF type is of an unknown kind"))?;
            entries.push(TypeEntry { kind, offset: offset as u32 });
            offset += HEAD_SIZE + tail;
        }
        if offset > all.len() {
            return Err(corrupt("its last BTF type is cut short"));
        }
        let first_id = base.as_ref().map_or(1, |base| base.first_id + base.entries.len() as u32);
        let (path, catalogues) = (path.to_owned(), Default::default());
        Ok(Arc::new(Btf { path, base, first_id, types, strings, entries, catalogues }))
    }

    /// The string section from an offset on. A module's offsets continue the kernel's.
    fn strings_from(&self, offset: u32) -> &[u8] {
        let (strings, offset) = match &self.base {
            Some(base) if (offset as usize) < base.strings.len() => (&base.strings, offset),
            Some(base) => (&self.strings, offset - base.strings.len() as u32),
            None => (&self.strings, offset),
        };
        strings.get(offset as usize..).unwrap_or_default()
    }

    fn string(&self, offset: u32) -> &str {
        text(c_string(self.strings_from(offset), 0))
    }

    fn catalogue(&self, kind: BtfKind) -> &Catalogue {
        self.catalogues[kind as usize].get_or_init(|| {
            let own = self.entries.iter().zip(self.first_id..).filter(|(it, _)| it.kind == kind);
            let name = |entry: &TypeEntry| u32_at(&self.types, entry.offset as usize).unwrap_or(0);
            let rows = own.map(|(entry, id)| (name(entry), id)).collect();
            Catalogue { rows, names: NameIndex::default() }
        })
    }

    /// For a module's: the kernel's.
    pub fn base(&self) -> Option<&Arc<Btf>> {
        self.base.as_ref()
    }

    /// The BTF that defines a type: this, or its base.
    pub fn owner(self: &Arc<Btf>, id: u32) -> &Arc<Btf> {
        self.base.as_ref().filter(|_| id < self.first_id).map_or(self, |base| base.owner(id))
    }

    pub fn record(&self, id: u32) -> Result<BtfRecord<'_>> {
        if let Some(base) = self.base.as_ref().filter(|_| id < self.first_id) {
            return base.record(id);
        }
        let position = id.checked_sub(self.first_id).map(TypeIndex);
        let &TypeEntry { kind, offset } = (position
            .and_then(|position| self.entries.get(position)))
        .ok_or_else(|| Error::corrupt(&self.path, format!("it has no BTF type {id}")))?;
        let (head, rest) = (*self.types)[offset as usize..].split_at(HEAD_SIZE);
        let info = word(head, 1);
        let tail = &rest[..BtfKind::of(info).map_or(0, |(_, size)| size)];
        let (name, size_or_id) = (self.string(word(head, 0)), word(head, 2));
        Ok(BtfRecord { kind, name, btf: self, flag: info >> 31 == 1, size_or_id, tail })
    }

    /// The ids of this image's own types of a kind and name.
    pub fn find(&self, kind: BtfKind, name: &str) -> Vec<u32> {
        let (name, Catalogue { rows, names }) = (name.as_bytes(), self.catalogue(kind));
        let name_onwards = |row: Row| self.strings_from(rows[row].0);
        let is_it = |row| {
            let rest = name_onwards(row);
            rest.get(name.len()) == Some(&0) && rest.starts_with(name)
        };
        let found = names.find(name, rows.len(), |row| c_string(name_onwards(row), 0), is_it);
        found.into_iter().map(|row| rows[row].1).collect()
    }

    /// The name and id of each of this image's own types of a kind.
    pub fn all(&self, kind: BtfKind) -> impl Iterator<Item = (&str, u32)> {
        self.catalogue(kind).rows.iter().map(|&(name, id)| (self.string(name), id))
    }

    /// The prototype of a function, or of a typedef of a pointer to one.
    pub fn prototype_record(&self, id: u32) -> Result<BtfRecord<'_>> {
        let mut record = self.record(id)?;
        for _ in 0..2 {
            if record.kind != BtfKind::Prototype {
                record = self.record(record.target())?;
            }
        }
        if record.kind != BtfKind::Prototype {
            return Err(Error::corrupt(&self.path, format!("BTF type {id} is no function")));
        }
        Ok(record)
    }

    pub fn is_per_cpu(&self, variable: &str) -> bool {
        let ids = self.find(BtfKind::Variable, variable);
        let sections = self.find(BtfKind::Section, ".data..percpu");
        let sections = sections.iter().flat_map(|&id| self.record(id));
        sections.flat_map(|section| section.variables()).any(|id| ids.contains(&id))
    }

    /// The offset in bytes of a `structure.member...`, in the first struct of that name to have it.
    pub fn offset_of(&self, path: &str) -> Option<u32> {
        let (structure, members) = path.split_once('.')?;
        let step = |(outer, ty): (u32, u32), name| {
            let member = self.member(ty, name)?;
            Some((outer.checked_add(member.bit_offset)?, member.ty))
        };
        let mut candidates = self.find(BtfKind::Struct, structure).into_iter();
        candidates
            .find_map(|id| members.split('.').try_fold((0, id), step))
            .map(|(bits, _)| bits / 8)
    }

    /// A member of a struct or union, or of one of its anonymous members.
    pub fn member(&self, id: u32, name: &str) -> Option<BtfMember<'_>> {
        use BtfKind::{Const, Restrict, TypeTag, Typedef, Volatile};
        let mut pending = vec![(id, 0u32)];
        for _ in 0..MOST_STEPS {
            let (id, start) = pending.pop()?;
            let record = self.record(id).ok()?;
            if matches!(record.kind, Typedef | Const | Volatile | Restrict | TypeTag) {
                pending.push((record.target(), start));
            }
            for member in record.members() {
                let bit_offset = start.checked_add(member.bit_offset)?;
                if member.name == name {
                    return Some(BtfMember { bit_offset, ..member });
                } else if member.name.is_empty() && member.bits.is_none() {
                    pending.push((member.ty, bit_offset));
                }
            }
        }
        None
    }
}

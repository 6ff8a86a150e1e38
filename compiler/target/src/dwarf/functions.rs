//! Finds functions, and the places where they are inlined.

use std::collections::BTreeSet;
use std::sync::{Arc, Mutex};

use gimli::{UnitOffset, constants as dw};
use rtap_ir::parallel;
use rustc_hash::FxHashMap;

use super::paths::FileFilter;
use super::{
    Attribute, DebugUnit, Die, Dwarf, Language, Linking, MOST_PADDING, Parsed, Position, UnitId,
};
use crate::{Result, Symbol};

/// A function in the source.
#[derive(Debug, PartialEq, Eq, Hash)]
pub struct Declaration {
    pub name: Arc<str>,
    /// The mangled name, if the debuginfo has it.
    pub linkage_name: Option<String>,
    pub file: Arc<str>,
    pub line: u32,
    pub external: bool,
}

/// A function in the code: one that is called, or a copy that is inlined.
#[derive(Clone, Debug)]
pub struct Instance {
    pub declaration: Arc<Declaration>,
    pub inlined: bool,
    /// Where it starts.
    pub position: Position,
}

pub type PathTest<'a> = &'a (dyn Fn(&str) -> bool + Sync);

/// Which functions to find.
#[derive(Clone, Copy)]
pub struct Query<'a> {
    /// The one name that `name` accepts, if there is only one.
    pub exact: Option<&'a str>,
    /// Tests the name and the mangled name.
    pub name: &'a (dyn Fn(&str, Option<&str>) -> bool + Sync),
    /// Tests the declaring file.
    pub file: Option<PathTest<'a>>,
    /// Tests the file that was compiled.
    pub unit: Option<PathTest<'a>>,
    /// Whether to find inlined instances too.
    pub inlined: bool,
}

/// The state of a search within one unit.
struct Scan<'a> {
    dwarf: &'a Dwarf,
    unit: &'a Arc<DebugUnit>,
    query: Query<'a>,
    /// By the entry that instances refer to. `None` is for a function that is not wanted.
    declarations: FxHashMap<Die, Option<Arc<Declaration>>>,
    files: FxHashMap<(UnitId, u64), Option<Arc<str>>>,
}

/// An instance that the entry being read is inside.
struct Nesting {
    depth: isize,
    inlined_calls: u16,
    origin: Die,
    frame: Die,
}

impl Dwarf {
    /// The instances that the query accepts, in the order of the debuginfo.
    pub fn functions(&self, query: Query, mut found: impl FnMut(Instance)) -> Result<()> {
        let scan = |unit: &Arc<DebugUnit>| {
            let mut instances = Vec::new();
            self.scan(unit, query, &mut |instance| instances.push(instance)).map(|()| instances)
        };
        self.checked(self.each_unit(query, scan, &mut found))
    }

    /// The innermost function around an address, of those that are called or also of the `inlined`.
    pub fn function_at(&self, address: u64, inlined: bool) -> Result<Option<Instance>> {
        let Some(id) = self.unit_at(address) else { return Ok(None) };
        let search = || {
            let (unit, mut instances) = (self.unit(id)?, Vec::new());
            self.scan(&unit, Query { inlined, ..Query::ALL }, &mut |instance| {
                instances.push(instance)
            })?;
            for instance in instances.into_iter().rev() {
                if unit.node(instance.position.function.offset)?.covers(address)? {
                    return Ok(Some(instance));
                }
            }
            Ok(None)
        };
        self.checked(search())
    }

    /// The function that starts where a symbol does.
    pub fn function_of(&self, symbol: &Symbol) -> Result<Option<Instance>> {
        let padded = symbol.address.saturating_add(symbol.size.saturating_sub(1).min(MOST_PADDING));
        let function = match self.function_at(symbol.address, false)? {
            None => self.function_at(padded, false)?,
            found => found,
        };
        Ok(function.filter(|it| it.position.is_entry_of(symbol)))
    }

    /// Searches the units that may hold what the query asks for, side by side.
    pub(super) fn each_unit<T: Send>(
        &self,
        query: Query,
        search: impl Fn(&Arc<DebugUnit>) -> Parsed<Vec<T>> + Sync,
        found: &mut dyn FnMut(T),
    ) -> Parsed<()> {
        let indexed =
            query.file.filter(|_| query.exact.is_none()).and_then(|it| self.units_using(it));
        // After dwz or link-time optimisation, a unit's functions may be declared in another.
        let whole = !matches!(self.linking, Linking::Program(_));
        let files = query.file.filter(|_| whole && indexed.is_none());
        let files = files.map(|accepts| Mutex::new(FileFilter::new(accepts)));
        let ids = match (indexed, query.exact) {
            (Some(ids), _) => ids,
            (None, Some(name)) => match self.only_units(name, query)? {
                Some(ids) => ids,
                None => {
                    let may_name = self.may_name(name)?;
                    let kept =
                        parallel::map(self.unit_ids(false)?, |id| may_name(&id).then_some(id));
                    kept.into_iter().flatten().collect()
                }
            },
            (None, None) => {
                self.units_of_symbols(query).map_or_else(|| self.unit_ids(false), Ok)?
            }
        };
        let search = |id: &UnitId| {
            let unit = self.unit(*id)?;
            let mut files = files.as_ref().and_then(|files| files.lock().ok());
            let wanted = query.unit.is_none_or(|accepts| accepts(&self.unit_path(&unit)))
                && files.take().is_none_or(|mut files| files.accepts_any(self, &unit));
            drop(files);
            if wanted { search(&unit) } else { Ok(Vec::new()) }
        };
        parallel::stream(&ids, search, |all| all.map(|all| all.into_iter().for_each(&mut *found)))
    }

    /// The units of a kernel's functions that are really called: each of those has a symbol.
    fn units_of_symbols(&self, query: Query) -> Option<Vec<UnitId>> {
        if query.inlined || !matches!(self.linking, Linking::Vmlinux) || self.spans().is_empty() {
            return None;
        }
        let symbols = Some(self.elf.symbols()).filter(|symbols| !symbols.is_empty())?;
        let matching = symbols.iter().filter(|it| it.code && (query.name)(it.source_name(), None));
        let ids: BTreeSet<_> = matching.filter_map(|symbol| self.unit_at(symbol.address)).collect();
        Some(ids.into_iter().collect())
    }

    /// The units of a kernel function, where its symbols tell. Other units cannot inline a global
    /// function that a `.c` file defines, and would clash with its name.
    fn only_units(&self, name: &str, query: Query) -> Parsed<Option<Vec<UnitId>>> {
        if !matches!(self.linking, Linking::Vmlinux) {
            return Ok(None);
        }
        let symbols = self.elf.symbols().starting_with(name);
        let symbols: Vec<_> = symbols.filter(|s| s.code && s.source_name() == name).collect();
        let mut ids: Vec<_> = symbols.iter().filter_map(|s| self.unit_at(s.address)).collect();
        ids.sort_unstable();
        ids.dedup();
        if !query.inlined {
            return Ok(Some(ids));
        }
        let mut confined = false;
        if symbols.iter().any(|symbol| symbol.global) {
            for &id in &ids {
                let called = Query { inlined: false, file: None, ..query };
                self.scan(&self.unit(id)?, called, &mut |Instance { declaration, .. }| {
                    confined |= declaration.external && declaration.file.ends_with(".c");
                })?;
            }
        }
        Ok(confined.then_some(ids))
    }

    pub(super) fn scan(
        &self,
        unit: &Arc<DebugUnit>,
        query: Query,
        found: &mut dyn FnMut(Instance),
    ) -> Parsed<()> {
        let (declarations, files) = Default::default();
        Scan { dwarf: self, unit, query, declarations, files }.run(found)
    }
}

impl Query<'_> {
    pub const ALL: Query<'static> =
        Query { exact: None, name: &|_, _| true, file: None, unit: None, inlined: true };
}

impl Scan<'_> {
    fn run(&mut self, found: &mut dyn FnMut(Instance)) -> Parsed<()> {
        let unit = self.unit;
        // In C no function is inside a type, and most entries are.
        let flat = Language::of(&unit.root()?) == Language::C;
        let mut entries = unit.parsed.entries_raw(None)?;
        let mut base_depth = 0;
        let mut enclosing: Vec<Nesting> = Vec::new();
        while !entries.is_empty() {
            let (offset, depth) = (entries.next_offset().0, base_depth + entries.next_depth());
            let Some(abbreviation) = entries.read_abbreviation()? else { continue };
            let (tag, specs) = (abbreviation.tag(), abbreviation.attributes());
            let inlined = tag == dw::DW_TAG_inlined_subroutine;
            let has_code = (inlined || tag == dw::DW_TAG_subprogram)
                && specs.iter().any(|s| matches!(s.name(), dw::DW_AT_low_pc | dw::DW_AT_ranges));
            let holds_code = if has_code || tag == dw::DW_TAG_lexical_block {
                self.query.inlined || !flat
            } else {
                !flat
            };
            let (mut sibling, mut origin) = (None, None);
            if has_code {
                for &spec in specs {
                    if spec.name() == dw::DW_AT_abstract_origin {
                        let value = entries.read_attribute(spec)?.raw_value();
                        origin = self.dwarf.referred(unit.id, &value)?;
                    } else if spec.name() == dw::DW_AT_sibling {
                        sibling = Some(entries.read_attribute(spec)?.raw_value());
                    } else {
                        entries.skip_attributes(&[spec])?;
                    }
                }
            } else if let [rest @ .., last] = specs
                && last.name() == dw::DW_AT_sibling
            {
                entries.skip_attributes(rest)?;
                sibling = Some(entries.read_attribute(*last)?.raw_value());
            } else {
                entries.skip_attributes(specs)?;
            }
            if has_code {
                let die = Die { unit: unit.id, offset };
                enclosing.retain(|outer| outer.depth < depth);
                let (origin, outer) = (origin.unwrap_or(die), enclosing.last().filter(|_| inlined));
                let (frame, in_itself) =
                    outer.map_or((die, false), |o| (o.frame, o.origin == origin));
                let mut inlined_calls = outer.map_or(0, |o| o.inlined_calls.saturating_add(1));
                if (!inlined || (self.query.inlined && outer.is_some()))
                    && let Some(mut instance) = self.instance(die, origin, frame, in_itself)?
                {
                    instance.position.depth = inlined_calls;
                    found(instance);
                }
                inlined_calls -= u16::from(in_itself && self.is_own_part(die)?);
                enclosing.push(Nesting { depth, inlined_calls, origin, frame });
            }
            if let Some(Attribute::UnitRef(UnitOffset(next))) = sibling
                && !holds_code
                && next > offset
            {
                (entries, base_depth) = (unit.parsed.entries_raw(Some(UnitOffset(next)))?, depth);
            }
        }
        Ok(())
    }

    fn instance(
        &mut self,
        die: Die,
        origin: Die,
        frame: Die,
        in_itself: bool,
    ) -> Parsed<Option<Instance>> {
        let declaration = match self.declarations.get(&origin) {
            Some(known) => known.clone(),
            None => {
                let declaration = self.declaration(origin)?;
                self.declarations.insert(origin, declaration.clone());
                declaration
            }
        };
        let Some(declaration) = declaration else { return Ok(None) };
        let (node, inlined) = (self.unit.node(die.offset)?, die != frame);
        if in_itself && self.is_own_part(die)? {
            return Ok(None);
        }
        // A linker that drops a function leaves its entry, with a made-up address.
        let address = node.entry_address()?.filter(|&address| self.dwarf.elf.is_code(address));
        let view = node.number(dw::DW_AT_GNU_entry_view).unwrap_or(0) as u32;
        Ok(address.map(|address| {
            let position =
                Position { function: die, frame, depth: 0, address, view, at_start: true };
            Instance { declaration, inlined, position }
        }))
    }

    /// GCC splits a function in two, and may inline the second part back. That looks like a call from
    /// the function's own first line, and a probe on it would count one call twice.
    fn is_own_part(&self, die: Die) -> Parsed<bool> {
        let lineage = self.dwarf.lineage(self.unit.node(die.offset)?)?;
        Ok(lineage.own().number(dw::DW_AT_call_line)
            == Some(lineage.number(dw::DW_AT_decl_line).unwrap_or(0)))
    }

    fn declaration(&mut self, die: Die) -> Parsed<Option<Arc<Declaration>>> {
        let same = die.unit == self.unit.id;
        let node = if same { self.unit.node(die.offset)? } else { self.dwarf.node(die)? };
        let lineage = self.dwarf.lineage(node)?;
        let linkage_name = lineage.string(dw::DW_AT_linkage_name);
        let Some(name) = lineage.string(dw::DW_AT_name) else { return Ok(None) };
        if !(self.query.name)(&name, linkage_name.as_deref()) {
            return Ok(None);
        }
        let holder = lineage.having(dw::DW_AT_decl_file);
        let index = holder.number(dw::DW_AT_decl_file).unwrap_or(u64::MAX);
        let file = self.files.entry((holder.unit.id, index)).or_insert_with(|| {
            let path = self.dwarf.file_path(&holder.unit, index).unwrap_or_default();
            self.query.file.is_none_or(|accepts| accepts(&path)).then_some(path)
        });
        Ok(file.clone().map(|file| {
            Arc::new(Declaration {
                name: name.into(),
                linkage_name,
                file,
                line: lineage.number(dw::DW_AT_decl_line).unwrap_or(0) as u32,
                external: lineage.having(dw::DW_AT_external).entry.has_attr(dw::DW_AT_external),
            })
        }))
    }
}

//! Finds types and variables by name, and the few units that are worth reading for a name.

use std::ops::Range;
use std::sync::Arc;

use gimli::{DwTag, Section, constants as dw};
use memchr::memmem;

use super::{DebugUnit, Die, Dwarf, Linking, Parsed, UnitEntry, UnitId, Variable};
use crate::types::TypeOrigin;
use crate::{DataType, Result, Tag};

/// A search of the bytes for each of so many needles still beats reading every entry.
const MOST_NEEDLES: usize = 4;

impl Dwarf {
    /// The units that may have an entry of this name, in order. Each test is made when it is needed.
    pub(super) fn units_naming(&self, name: &str) -> Parsed<impl Iterator<Item = UnitId>> {
        let mut ids = self.unit_ids(false)?;
        if self.supplement.is_some() {
            ids.extend(self.unit_ids(true)?);
        }
        Ok(ids.into_iter().filter(self.may_name(name)?))
    }

    /// A test that each unit passes which uses a name.
    pub(super) fn may_name(&self, name: &str) -> Parsed<impl Fn(&UnitId) -> bool + Sync> {
        let needles = self.needles(name);
        let (info, starts) = (self.main.dwarf.debug_info.reader(), self.main.unit_offsets()?);
        Ok(move |id: &UnitId| {
            let Some(needles) = &needles else { return true };
            let next = starts.get(starts.partition_point(|&start| start <= id.offset));
            let unit = &(**info)[id.offset..next.map_or(info.len(), |next| *next)];
            needles.iter().any(|needle| needle.find(unit).is_some())
        })
    }

    /// Bytes of which a unit must hold some to use a name: its offset among the strings, or a short
    /// name itself.
    fn needles(&self, name: &str) -> Option<Vec<memmem::Finder<'static>>> {
        let dwarf = &self.main.dwarf;
        let indexed = !dwarf.debug_str_offsets.reader().is_empty();
        let apart = matches!(self.linking, Linking::Vmlinux | Linking::Module);
        if !apart || indexed || self.supplement.is_some() {
            return None;
        }
        let name = [name.as_bytes(), &[0]].concat();
        let offsets = memmem::find_iter(dwarf.debug_str.reader(), &name);
        let mut needles: Vec<_> = offsets.map(|at| (at as u32).to_le_bytes().to_vec()).collect();
        needles.extend((name.len() <= 4).then_some(name));
        let finder = |needle: &Vec<u8>| memmem::Finder::new(needle).into_owned();
        (needles.len() <= MOST_NEEDLES).then(|| needles.iter().map(finder).collect())
    }

    /// The code of each unit, by ascending address.
    pub(super) fn spans(&self) -> &[(Range<u64>, UnitId)] {
        self.spans.get_or_init(|| {
            let mut spans = Vec::new();
            for header in self.main.dwarf.debug_aranges.headers().map_while(Parsed::ok) {
                let id = UnitId { supplement: false, offset: header.debug_info_offset().0 };
                let ranges = header.entries().map_while(Parsed::ok).map(|entry| entry.range());
                let live = ranges.filter(|it| it.begin < it.end && self.elf.is_code(it.begin));
                spans.extend(live.map(|range| (range.begin..range.end, id)));
            }
            spans.sort_by_key(|(range, _)| range.start);
            spans
        })
    }

    /// The unit whose code an address is in.
    pub(super) fn unit_at(&self, address: u64) -> Option<UnitId> {
        let spans = self.spans();
        let before = spans[..spans.partition_point(|(range, _)| range.start <= address)].last();
        let listed = before.filter(|(range, _)| range.contains(&address)).map(|span| span.1);
        // Clang writes no table of ranges.
        let covers =
            |id: &UnitId| self.unit(*id).and_then(|u| u.root()?.covers(address)) == Ok(true);
        listed.or_else(|| {
            spans.is_empty().then(|| self.unit_ids(false).ok()?.into_iter().find(covers))?
        })
    }

    /// The entries outside functions that have one of these tags and a name, which may be qualified.
    /// Also those without a name of their own, which complete a declaration that has it.
    pub(super) fn declared(
        &self,
        unit: &Arc<DebugUnit>,
        tags: &[DwTag],
        name: &str,
    ) -> Parsed<Vec<UnitEntry>> {
        let (wanted_scopes, last) = split_scopes(name);
        let (mut found, mut scopes) = (Vec::<UnitEntry>::new(), Vec::new());
        let mut cursor = unit.parsed.entries();
        cursor.next_entry()?;
        let mut descend = true;
        loop {
            let entry = if descend { cursor.next_dfs()? } else { cursor.next_sibling()? };
            let Some(entry) = entry else {
                if std::mem::replace(&mut descend, true) {
                    return Ok(found);
                }
                continue;
            };
            scopes.truncate(entry.depth.max(1) as usize - 1);
            descend = match entry.tag {
                dw::DW_TAG_namespace => true,
                dw::DW_TAG_class_type | dw::DW_TAG_structure_type => !wanted_scopes.is_empty(),
                _ => false,
            };
            if !descend && !tags.contains(&entry.tag) {
                continue;
            }
            let own = entry.attr_value(dw::DW_AT_name).and_then(|name| unit.string(name));
            if tags.contains(&entry.tag) {
                let inner = scopes.iter().rev().map(Option::as_deref);
                let in_scope = wanted_scopes.iter().rev().map(|scope| Some(scope.as_bytes()));
                let completed = match entry.attr_value(dw::DW_AT_specification) {
                    Some(reference) => self.referred(unit.id, &reference)?,
                    None => None,
                };
                if (own.as_deref() == Some(last.as_bytes())
                    && inner.take(wanted_scopes.len()).eq(in_scope))
                    || found.iter().any(|node| Some(node.die()) == completed)
                {
                    found.push(UnitEntry { unit: unit.clone(), entry: entry.clone() });
                }
            }
            if descend {
                scopes.push(own);
            }
        }
    }

    /// The first definition of a type.
    pub fn named_type(self: &Arc<Dwarf>, tag: Tag, name: &str) -> Result<Option<DataType>> {
        let tags: &[DwTag] = match tag {
            Tag::Struct | Tag::Class => &[dw::DW_TAG_structure_type, dw::DW_TAG_class_type],
            Tag::Union => &[dw::DW_TAG_union_type],
            Tag::Enum => &[dw::DW_TAG_enumeration_type],
            Tag::Plain => &[dw::DW_TAG_typedef, dw::DW_TAG_base_type],
        };
        let search = || {
            for id in self.units_naming(split_scopes(name).1)? {
                let nodes = self.declared(&self.unit(id)?, tags, name)?;
                if let Some(node) = nodes.iter().find(|n| !n.entry.has_attr(dw::DW_AT_declaration))
                {
                    return Ok(Some(DataType(TypeOrigin::Dwarf(self.clone(), node.die()))));
                }
            }
            Ok(None)
        };
        self.checked(search())
    }

    /// The variable that the unit of `near` declares outside its functions.
    pub fn global_near(self: &Arc<Dwarf>, name: &str, near: Die) -> Result<Option<Variable>> {
        self.checked(self.unit(near.unit).and_then(|unit| self.global_in(&unit, name)))
    }

    /// A variable outside functions, in the first unit that has it and whose path is accepted.
    pub fn global(
        self: &Arc<Dwarf>,
        name: &str,
        accepts: &dyn Fn(&str) -> bool,
    ) -> Result<Option<Variable>> {
        let search = || {
            for id in self.units_naming(split_scopes(name).1)? {
                let unit = self.unit(id)?;
                if accepts(&self.unit_path(&unit))
                    && let Some(variable) = self.global_in(&unit, name)?
                {
                    return Ok(Some(variable));
                }
            }
            Ok(None)
        };
        self.checked(search())
    }

    fn global_in(self: &Arc<Dwarf>, unit: &Arc<DebugUnit>, name: &str) -> Parsed<Option<Variable>> {
        let mut nodes = self.declared(unit, &[dw::DW_TAG_variable, dw::DW_TAG_member], name)?;
        nodes.retain(|node| node.entry.tag == dw::DW_TAG_variable);
        nodes.sort_by_key(|node| node.entry.has_attr(dw::DW_AT_location));
        nodes.pop().map_or(Ok(None), |node| self.variable(node))
    }
}

/// Splits `a::b<c::d>::e` into `a`, `b<c::d>` and the last name, `e`.
fn split_scopes(name: &str) -> (Vec<&str>, &str) {
    let (mut scopes, mut start, mut depth) = (Vec::new(), 0, 0);
    for (at, byte) in name.bytes().enumerate() {
        match byte {
            b'<' => depth += 1,
            b'>' => depth -= 1,
            b':' if depth == 0 && at >= start && name[at..].starts_with("::") => {
                scopes.push(&name[start..at]);
                start = at + 2;
            }
            _ => {}
        }
    }
    (scopes, &name[start..])
}

//! The named values of enumerations.

use std::sync::Arc;

use gimli::constants as dw;

use super::{DebugUnit, Die, Dwarf, Parsed, UnitEntry};
use crate::Result;

/// One that has the name which is looked for.
struct Candidate {
    value: i64,
    /// The offset of the function that it is local to, if it is.
    function: Option<usize>,
}

impl Dwarf {
    pub(crate) fn enumerators(&self, enumeration: Die) -> Result<Vec<(String, i64)>> {
        let children = self.checked(self.node(enumeration).and_then(|node| node.children()))?;
        let named = |node: &UnitEntry| Some((node.string(dw::DW_AT_name)?, value(node)?));
        Ok(children.iter().filter_map(named).collect())
    }

    /// The values that a name has as seen from a function: the one of its own, or else those of its unit.
    pub fn enumerator_near(&self, name: &str, function: Die) -> Result<Vec<i64>> {
        let search = || {
            let lineage = self.lineage(self.node(function)?)?;
            let mut values = Vec::new();
            for node in &lineage.0 {
                let all = candidates(&node.unit, name)?;
                let own = all.iter().find(|it| it.function == Some(node.die().offset));
                if let Some(own) = own {
                    return Ok(vec![own.value]);
                }
                values.extend(all.iter().filter(|it| it.function.is_none()).map(|it| it.value));
            }
            Ok(values)
        };
        self.checked(search())
    }

    /// The values that a name has in any unit.
    pub fn enumerator(&self, name: &str) -> Result<Vec<i64>> {
        let search = || {
            let mut values = Vec::new();
            for id in self.units_naming(name.rsplit("::").next().unwrap_or(name))? {
                values.extend(candidates(&self.unit(id)?, name)?.iter().map(|it| it.value));
            }
            Ok(values)
        };
        self.checked(search())
    }
}

/// GCC and LLVM give a negative value a signed form.
fn value(node: &UnitEntry) -> Option<i64> {
    match node.entry.attr_value_raw(dw::DW_AT_const_value)? {
        super::Attribute::Sdata(value) => Some(value),
        other => other.udata_value().map(|value| value as i64),
    }
}

/// The name may start with some of its scopes, as in `Colour::Red`.
fn candidates(unit: &Arc<DebugUnit>, name: &str) -> Parsed<Vec<Candidate>> {
    let (mut found, mut around, mut cursor) = (Vec::new(), Vec::new(), unit.parsed.entries());
    while let Some(entry) = cursor.next_dfs()? {
        around.truncate(entry.depth.max(0) as usize);
        around.push((entry.tag, entry.offset.0, entry.attr_value(dw::DW_AT_name)));
        if entry.tag != dw::DW_TAG_enumerator {
            continue;
        }
        let mut scopes = around.iter().rev().filter_map(|(.., name)| unit.string(name.clone()?));
        let mut wanted = name.rsplit("::").map(str::as_bytes);
        if scopes.next().as_deref() == wanted.next()
            && wanted.all(|it| scopes.any(|own| *own == *it))
        {
            let function = around.iter().rfind(|it| it.0 == dw::DW_TAG_subprogram).map(|it| it.1);
            let value = value(&UnitEntry { unit: unit.clone(), entry: entry.clone() });
            found.extend(value.map(|value| Candidate { value, function }));
        }
    }
    Ok(found)
}

//! The variables that are in scope at a place in the code.

use std::sync::Arc;

use gimli::constants as dw;

use super::{Die, Dwarf, MOST_PADDING, Parsed, UnitEntry};
use crate::{DataType, Result, Symbol};

/// An instruction, as part of one instance of a function.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Position {
    pub function: Die,
    /// The function that is really called: `function`, or the one that it is inlined in.
    pub(super) frame: Die,
    /// How many inlined calls lead from `frame` to `function`.
    pub depth: u16,
    pub address: u64,
    /// Optimised code does several things at one address. This counts them.
    pub(super) view: u32,
    /// It is the start of `function`.
    pub(super) at_start: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Language {
    C,
    Cxx,
    Go,
    Other,
}

/// What the debuginfo says of the way in which a function is called.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Convention {
    Usual,
    /// The optimiser has taken away a parameter or the result.
    Changed,
    /// Such as that of Windows.
    Other,
}

#[derive(Clone, Debug)]
pub struct Variable {
    pub name: String,
    pub ty: DataType,
    pub(super) die: Die,
}

/// What a function can name at one place.
#[derive(Clone, Debug)]
pub struct Scope {
    /// In the order of the declaration. One may have no name.
    pub parameters: Vec<Variable>,
    /// The innermost first.
    pub locals: Vec<Variable>,
    pub result: DataType,
    pub language: Language,
    /// Whether callers follow the calling convention, unless the symbol says that it is a clone.
    /// LLVM changes the convention of a static function, and keeps its name.
    pub conventional: bool,
    /// Whether a location on the stack holds before the prologue has run. LLVM's are relative to the
    /// stack pointer as it is afterwards.
    pub exact_at_entry: bool,
    pub convention: Convention,
    /// Clang describes a function's calls only if it optimises.
    pub is_optimised: bool,
}

impl Position {
    /// Another instruction of the same instance.
    pub fn moved(self, address: u64, view: u32) -> Position {
        Position { address, view, at_start: self.at_start && address == self.address, ..self }
    }

    /// Whether it is the first instruction of a function that is called.
    pub fn is_entry(&self) -> bool {
        self.at_start && !self.is_inlined()
    }

    pub fn is_entry_of(&self, symbol: &Symbol) -> bool {
        let padding = self.address.checked_sub(symbol.address);
        self.is_entry()
            && padding.is_some_and(|it| it == 0 || (it <= MOST_PADDING && it < symbol.size))
    }

    pub fn is_inlined(&self) -> bool {
        self.function != self.frame
    }
}

impl Language {
    pub(super) fn of(root: &UnitEntry) -> Language {
        const C17: u16 = 0x2c;
        match gimli::DwLang(root.number(dw::DW_AT_language).unwrap_or(0) as u16) {
            dw::DW_LANG_C | dw::DW_LANG_C89 | dw::DW_LANG_C99 | dw::DW_LANG_C11 => Language::C,
            gimli::DwLang(C17) => Language::C,
            dw::DW_LANG_C_plus_plus
            | dw::DW_LANG_C_plus_plus_03
            | dw::DW_LANG_C_plus_plus_11
            | dw::DW_LANG_C_plus_plus_14 => Language::Cxx,
            dw::DW_LANG_Go => Language::Go,
            _ => Language::Other,
        }
    }
}

impl Dwarf {
    pub fn scope(self: &Arc<Dwarf>, position: Position) -> Result<Scope> {
        self.checked(self.read_scope(position))
    }

    fn read_scope(self: &Arc<Dwarf>, position: Position) -> Parsed<Scope> {
        let function = self.lineage(self.node(position.function)?)?;
        let own = function.own().children()?;
        // An instance lists only what the optimiser left, in any order. Its origin has all, in order.
        let origin = match self.follow(function.own(), dw::DW_AT_abstract_origin)? {
            Some(origin) => self.node(origin)?.children()?,
            None => Vec::new(),
        };
        let concrete = |node: &UnitEntry| {
            let completes = |other: &&UnitEntry| {
                self.follow(other, dw::DW_AT_abstract_origin) == Ok(Some(node.die()))
            };
            // The origin of a C++ constructor has the hidden parameters of all its variants.
            let is_hidden = node.entry.has_attr(dw::DW_AT_artificial)
                && node.string(dw::DW_AT_name).is_some_and(|name| name.starts_with("__"));
            own.iter().find(completes).or((!is_hidden).then_some(node)).cloned()
        };
        let added = own.iter().filter(|node| !node.entry.has_attr(dw::DW_AT_abstract_origin));
        let declared: Vec<UnitEntry> =
            origin.iter().filter_map(concrete).chain(added.cloned()).collect();

        let (mut parameters, mut locals, mut results) = (Vec::new(), Vec::new(), Vec::new());
        // Go lists its results among the parameters.
        let is_result = |node: &UnitEntry| {
            let marked = self.lineage(node.clone()).ok().and_then(|it| {
                it.having(dw::DW_AT_variable_parameter)
                    .entry
                    .attr_value(dw::DW_AT_variable_parameter)
            });
            marked == Some(super::Attribute::Flag(true))
        };
        let root = function.own().unit.root()?;
        for node in declared {
            match node.entry.tag {
                dw::DW_TAG_formal_parameter
                    if Language::of(&root) == Language::Go && is_result(&node) =>
                {
                    results.extend(self.variable(node)?)
                }
                dw::DW_TAG_formal_parameter => parameters.extend(self.variable(node)?),
                dw::DW_TAG_GNU_formal_parameter_pack => {
                    for node in node.children()? {
                        parameters.extend(self.variable(node)?);
                    }
                }
                dw::DW_TAG_variable => locals.extend(self.variable(node)?),
                _ => {}
            }
        }
        let mut nodes = own;
        while let Some(block) = block_around(&nodes, position.address)? {
            nodes = block.children()?;
            let variables = nodes.iter().filter(|node| node.entry.tag == dw::DW_TAG_variable);
            let inner: Parsed<Vec<_>> = variables.map(|node| self.variable(node.clone())).collect();
            locals.splice(..0, inner?.into_iter().flatten());
        }
        locals.extend(results.iter().filter(|it| !it.name.starts_with('~')).cloned());
        locals.retain(|local| !local.name.is_empty());

        let by_gcc = root.string(dw::DW_AT_producer).is_some_and(|name| name.starts_with("GNU"));
        let external = function.having(dw::DW_AT_external).entry.has_attr(dw::DW_AT_external);
        Ok(Scope {
            parameters,
            locals,
            result: results.first().map_or_else(
                || self.type_of(function.having(dw::DW_AT_type)),
                |first| Ok(first.ty.clone()),
            )?,
            convention: match function
                .number(dw::DW_AT_calling_convention)
                .map(|it| gimli::DwCc(it as u8))
            {
                None | Some(dw::DW_CC_normal | dw::DW_CC_program) => Convention::Usual,
                Some(dw::DW_CC_nocall) => Convention::Changed,
                Some(_) => Convention::Other,
            },
            language: Language::of(&root),
            exact_at_entry: by_gcc,
            is_optimised: [dw::DW_AT_call_all_calls, dw::DW_AT_GNU_all_call_sites]
                .iter()
                .any(|&name| function.own().entry.has_attr(name)),
            conventional: by_gcc
                || (external && matches!(Language::of(&root), Language::C | Language::Cxx)),
        })
    }

    pub(super) fn variable(self: &Arc<Dwarf>, node: UnitEntry) -> Parsed<Option<Variable>> {
        let die = node.die();
        let lineage = self.lineage(node)?;
        let typed = lineage.having(dw::DW_AT_type);
        if !typed.entry.has_attr(dw::DW_AT_type) {
            return Ok(None);
        }
        let name = lineage.string(dw::DW_AT_name).unwrap_or_default();
        Ok(Some(Variable { name, ty: self.type_of(typed)?, die }))
    }
}

fn block_around(nodes: &[UnitEntry], address: u64) -> Parsed<Option<UnitEntry>> {
    let mut rangeless = None;
    for node in nodes.iter().filter(|node| node.entry.tag == dw::DW_TAG_lexical_block) {
        if node.covers(address)? {
            return Ok(Some(node.clone()));
        }
        // A block that says nothing of its code covers that of its parent.
        if !node.entry.has_attr(dw::DW_AT_low_pc) && !node.entry.has_attr(dw::DW_AT_ranges) {
            rangeless = rangeless.or(Some(node));
        }
    }
    Ok(rangeless.filter(|node| node.entry.has_attr(dw::DW_AT_abstract_origin)).cloned())
}

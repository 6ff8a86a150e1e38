//! Statements and labels: places inside functions, by their lines in the source.

use std::sync::Arc;

use gimli::{ColumnType, constants as dw};
use rustc_hash::{FxHashMap, FxHashSet};

use super::{DebugUnit, Dwarf, Instance, Parsed, Position, Query, UnitEntry};
use crate::{Elf, Result};

/// Where a line starts, in one instance of a function.
#[derive(Clone, Debug)]
pub struct Statement {
    pub function: Instance,
    pub line: u32,
    pub position: Position,
}

struct LineRow {
    address: u64,
    /// How many rows come before it at the same address.
    view: u32,
    file: u64,
    line: u32,
    column: u64,
    is_statement: bool,
    prologue_end: bool,
}

impl DebugUnit {
    /// When GCC optimises, it marks the start of each statement and nothing else.
    fn marks_statements_exactly(self: &Arc<DebugUnit>) -> Parsed<bool> {
        let producer = self.root()?.string(dw::DW_AT_producer).unwrap_or_default();
        let level = producer.split(' ').rfind(|word| word.starts_with("-O"));
        Ok(producer.starts_with("GNU") && level.is_some_and(|level| level != "-O0"))
    }

    /// The rows of the line table, by ascending address.
    fn rows(&self, elf: &Elf) -> Parsed<Vec<LineRow>> {
        let Some(program) = self.parsed.line_program.clone() else { return Ok(Vec::new()) };
        let (mut all, mut rows, mut last) = (program.rows(), Vec::new(), None);
        let mut is_live = false;
        while let Some((_, row)) = all.next_row()? {
            let address = row.address();
            // A linker that drops a function leaves its rows, counted from a made-up address.
            is_live = if last.is_none() { elf.is_code(address) } else { is_live };
            let view = last.filter(|&(at, _)| at == address).map_or(0, |(_, view)| view + 1);
            last = (!row.end_sequence()).then_some((address, view));
            if let Some(line) = row.line().filter(|_| is_live && !row.end_sequence()) {
                let (file, line) = (row.file_index(), line.get() as u32);
                let (is_statement, prologue_end) = (row.is_stmt(), row.prologue_end());
                let column = match row.column() {
                    ColumnType::Column(column) => column.get(),
                    ColumnType::LeftEdge => 0,
                };
                rows.push(LineRow {
                    address,
                    view,
                    file,
                    line,
                    column,
                    is_statement,
                    prologue_end,
                });
            }
        }
        rows.sort_by_key(|row| row.address);
        Ok(rows)
    }
}

/// Where each line of one function starts, given its rows by ascending address.
///
/// An optimiser copies statements, and each copy needs a probe. They can be told from the several
/// statements of a macro, which share a line and a column too, by those being next to each other. Any
/// other line gets one probe: where its statement starts, or else at its first instruction.
fn starts<'a>(rows: &[&'a LineRow], entry: u64, exact: bool) -> Vec<&'a LineRow> {
    let marked: Vec<_> = rows.iter().filter(|row| row.is_statement).collect();
    let place = |row: &LineRow| (row.line, row.column);
    let pairs = marked.windows(2).filter(|pair| place(pair[0]) == place(pair[1]));
    let macros: FxHashSet<_> = pairs.map(|pair| place(pair[0])).collect();
    // Cold code may lie before the function, but does not run before it.
    let mut rows = rows.to_vec();
    rows.sort_by_key(|row| {
        let column = if exact && row.is_statement { row.column } else { 0 };
        (row.line, !row.is_statement, column, row.address < entry)
    });
    let mut starts = Vec::new();
    for line in rows.chunk_by(|a, b| a.line == b.line) {
        let first = line[0];
        let has_copies = exact && !macros.contains(&place(first));
        let is_copy =
            |row: &&&LineRow| has_copies && row.is_statement && row.column == first.column;
        starts.push(first);
        starts.extend(line[1..].iter().filter(is_copy));
    }
    starts.dedup_by_key(|row| (row.line, row.address));
    starts
}

impl Dwarf {
    /// Every line that has code, in the functions that the query accepts.
    pub fn statements(&self, query: Query) -> Result<Vec<Statement>> {
        let mut statements = Vec::new();
        let search = |unit: &Arc<DebugUnit>| {
            let mut own = Vec::new();
            self.statements_in(unit, query, &mut own).map(|()| own)
        };
        self.checked(self.each_unit(query, search, &mut |statement| statements.push(statement)))?;
        Ok(statements)
    }

    /// The statements of the instance that a position is in.
    pub(super) fn statements_of(&self, position: Position) -> Parsed<Vec<Statement>> {
        let mut statements = Vec::new();
        self.statements_in(&self.unit(position.function.unit)?, Query::ALL, &mut statements)?;
        statements.retain(|statement| statement.position.function == position.function);
        Ok(statements)
    }

    fn statements_in(
        &self,
        unit: &Arc<DebugUnit>,
        query: Query,
        out: &mut Vec<Statement>,
    ) -> Parsed<()> {
        let mut wanted = FxHashSet::default();
        self.scan(unit, query, &mut |instance| _ = wanted.insert(instance.position.function))?;
        if wanted.is_empty() {
            return Ok(());
        }
        let mut instances = Vec::new();
        self.scan(unit, Query { file: query.file, ..Query::ALL }, &mut |i| instances.push(i))?;
        let rows = unit.rows(&self.elf)?;
        let mut paths = FxHashMap::default();

        // The code of an inlined function is also inside its callers. A row goes to the innermost
        // instance, and a line to the function that is declared last before it.
        let mut owners: Vec<Option<&Instance>> = vec![None; rows.len()];
        let mut nearest = FxHashMap::default();
        for instance in &instances {
            let (start, declared) = (instance.position.address, &instance.declaration);
            let mut ranges = unit.node(instance.position.function.offset)?.ranges()?;
            ranges.push(gimli::Range { begin: start, end: start.saturating_add(1) });
            for range in ranges {
                let first = rows.partition_point(|row| row.address < range.begin);
                let inside = rows.iter().enumerate().skip(first);
                for (index, row) in inside.take_while(|(_, row)| row.address < range.end) {
                    let path =
                        paths.entry(row.file).or_insert_with(|| self.file_path(unit, row.file));
                    if path.as_ref() == Some(&declared.file)
                        && declared.line <= row.line
                        && owners[index].is_none_or(|other| other.declaration.line <= declared.line)
                    {
                        owners[index] = Some(instance);
                        let line = nearest.entry((row.file, row.line)).or_insert(0);
                        *line = declared.line.max(*line);
                    }
                }
            }
        }

        let mut by_function = FxHashMap::<_, Vec<&LineRow>>::default();
        for (row, owner) in rows.iter().zip(owners) {
            if let Some(owner) = owner
                && nearest.get(&(row.file, row.line)) == Some(&owner.declaration.line)
            {
                by_function.entry(owner.position.function).or_default().push(row);
            }
        }
        let exact = unit.marks_statements_exactly()?;
        for function in instances.iter().filter(|i| wanted.contains(&i.position.function)) {
            let rows = by_function.remove(&function.position.function).unwrap_or_default();
            out.extend(starts(&rows, function.position.address, exact).into_iter().map(|row| {
                let position = function.position.moved(row.address, row.view);
                Statement { function: function.clone(), line: row.line, position }
            }));
        }
        Ok(())
    }

    /// The first place in a function at which its parameters are where the debuginfo says.
    pub fn after_prologue(&self, start: Position) -> Result<Position> {
        let search = || {
            let node = self.node(start.function)?;
            let ranges = node.ranges()?;
            let end = ranges.iter().find(|range| range.begin == start.address).map_or(0, |r| r.end);
            let rows = node.unit.rows(&self.elf)?;
            let mut inside = rows
                .iter()
                .filter(|row| row.is_statement && row.address > start.address && row.address < end);
            let marked = inside.clone().find(|row| row.prologue_end);
            Ok(marked.or(inside.next()).map_or(start, |row| start.moved(row.address, row.view)))
        };
        self.checked(search())
    }

    /// The file and line of the statement that an address is in, and whether it starts there.
    pub fn line_at(&self, position: Position) -> Result<Option<(Arc<str>, u32, bool)>> {
        let search = || {
            let unit = self.unit(position.function.unit)?;
            let rows = unit.rows(&self.elf)?;
            let row = rows.iter().rfind(|row| row.address <= position.address);
            Ok(row.and_then(|row| {
                Some((self.file_path(&unit, row.file)?, row.line, row.address == position.address))
            }))
        };
        self.checked(search())
    }

    /// The C labels in a function that have code, with their names.
    pub fn labels(&self, function: &Instance) -> Result<Vec<(String, Statement)>> {
        let search = || {
            let mut labels = Vec::new();
            let mut pending: Vec<UnitEntry> = self.node(function.position.function)?.children()?;
            while let Some(node) = pending.pop() {
                if node.entry.tag == dw::DW_TAG_lexical_block {
                    pending.extend(node.children()?);
                } else if node.entry.tag == dw::DW_TAG_label
                    && let Some(address) = node.entry_address()?
                {
                    let lineage = self.lineage(node)?;
                    let statement = Statement {
                        function: function.clone(),
                        line: lineage.number(dw::DW_AT_decl_line).unwrap_or(0) as u32,
                        position: function.position.moved(address, u32::MAX),
                    };
                    labels.extend(lineage.string(dw::DW_AT_name).map(|name| (name, statement)));
                }
            }
            Ok(labels)
        };
        self.checked(search())
    }
}

//! Points that give an address. `function(ADDRESS)` is the function around it, and `statement(ADDRESS)`
//! what starts there. A probe in the middle of an instruction would corrupt it.

use rtap_diagnostic::Diagnostic;
use rtap_target::ProgramCode;
use rtap_target::dwarf::Instance;

use super::{CodeSearch, Hit, OnHit};

impl CodeSearch<'_> {
    fn address(&self) -> u64 {
        self.point.number(self.point.subject()).unwrap_or(0) as u64
    }

    pub(super) fn at_address<'s>(&'s self, visit: OnHit<'_, 's>) -> Result<(), Diagnostic> {
        let (point, subject) = (self.point, self.point.subject());
        let (address, dwarf) = (self.address(), self.dwarf_for("an address")?);
        let is_statement = subject == "statement";
        let around = self.symbols.function_around(address);
        let inlined = is_statement || point.wants_inlined();
        let within = around.filter(|_| !inlined).map_or(address, |symbol| symbol.address);
        let function = match (dwarf.function_at(within, inlined), around) {
            (Ok(None), Some(symbol)) if !is_statement => dwarf.function_of(&symbol),
            (found, _) => found,
        };
        let Some(Instance { declaration, position, .. }) = self.checked(function)? else {
            return Ok(());
        };
        let (position, line) = if is_statement {
            let position = position.moved(address, u32::MAX);
            let Some((_, line, true)) = self.checked(dwarf.line_at(position))? else {
                let error = point.error(subject, format!("no statement starts at {address:#x}"));
                let all = format!("{}.statement(\"{}@*:*\")", self.prefix, declaration.name);
                return Err(error.note(format!("list the statements with: rtap -l '{all}'")));
            };
            (position, line)
        } else {
            (position, declaration.line)
        };
        visit(self.hit(
            &declaration,
            self.spell(subject, &declaration, line, &point.suffix()),
            position,
        ));
        Ok(())
    }

    /// In code that no debuginfo describes, the unwind tables tell where a function starts.
    pub(super) fn at_bare_address<'s>(
        &'s self,
        code: &ProgramCode,
        visit: OnHit<'_, 's>,
    ) -> Result<(), Diagnostic> {
        let (point, subject, written) = (self.point, self.point.subject(), self.address());
        let Some(start) = code.extent(written).map(|extent| extent.start) else { return Ok(()) };
        let address = if subject == "statement" { written } else { start };
        if address != start && !code.body(address).is_some_and(|body| body.starts_at(address)) {
            let error = point.error(subject, format!("no instruction starts at {address:#x}"));
            return Err(error.note(format!(
                "`objdump -d --start-address={start:#x}` lists those of its function"
            )));
        }
        let symbol = self.symbols.function_around(start);
        let name = symbol.map(|it| it.demangled().unwrap_or(it.source_name().to_owned()));
        visit(Hit {
            function: name.unwrap_or(format!("{start:#x}")).into(),
            linkage_name: None,
            point: format!("{}.{subject}({address:#x}){}", self.prefix, point.suffix()).into(),
            address,
            position: None,
            symbol,
            is_entry: address == start,
            callers: Vec::new(),
        });
        Ok(())
    }
}

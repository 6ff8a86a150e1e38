//! Finds the instructions that a `function` or `statement` point names, in the kernel or in a
//! program: from DWARF where there is some, and else from symbols.

mod addresses;
mod callees;
mod no_match;

use std::sync::Arc;

use rtap_diagnostic::Diagnostic;
use rtap_ir::Architecture;
use rtap_target::dwarf::{Declaration, Instance, PathTest, Position, Query, Statement};
use rtap_target::{Dwarf, Error, Image, ProgramCode, Spelling, Symbol, Symbols, demangle};
use rustc_hash::{FxHashMap, FxHashSet};

use crate::Resolver;
use crate::calls::InlinedCall;
use crate::pattern::{FunctionPattern, LinePattern, Wildcard};
use crate::point::{Point, quoted};

/// An instruction that matches.
#[derive(Clone)]
pub(super) struct Hit<'a> {
    pub function: Arc<str>,
    /// The mangled name, if the debuginfo has it.
    pub linkage_name: Option<String>,
    /// The resolved point, such as `kernel.function("name@file:line").call`.
    pub point: Arc<str>,
    pub address: u64,
    pub position: Option<Position>,
    /// The symbol whose code it is in.
    pub symbol: Option<Symbol<'a>>,
    /// It is where a call arrives.
    pub is_entry: bool,
    /// For a callee, the return addresses on its stack, innermost first.
    pub callers: Vec<u64>,
}

impl<'a> Hit<'a> {
    /// The start of a function that only its symbol describes.
    pub fn of_symbol(symbol: Symbol<'a>, function: Arc<str>, point: Arc<str>) -> Hit<'a> {
        let (linkage_name, position, callers) = Default::default();
        Hit {
            function,
            linkage_name,
            point,
            address: symbol.address,
            position,
            symbol: Some(symbol),
            is_entry: true,
            callers,
        }
    }
}

/// A search of one image.
pub(super) struct CodeSearch<'a> {
    pub point: &'a Point<'a>,
    pub image: &'a Image,
    pub architecture: &'static Architecture,
    /// What resolved points start with, such as `kernel`.
    pub prefix: String,
    pub symbols: Arc<Symbols>,
    pub dwarf: Result<Arc<Dwarf>, Error>,
    /// Limits it to some of the files that were compiled.
    pub units: Option<PathTest<'a>>,
    /// Its machine code, if it is a program or the point needs that.
    pub code: Option<&'a ProgramCode>,
}

type OnHit<'v, 'a> = &'v mut dyn FnMut(Hit<'a>);

impl Point<'_> {
    /// The component that holds the pattern or the address.
    pub(super) fn subject(&self) -> &'static str {
        if self.has("statement") { "statement" } else { "function" }
    }

    pub(super) fn pattern(&self) -> Result<Option<FunctionPattern>, Diagnostic> {
        let pattern = self.string(self.subject()).map(|text| FunctionPattern::parse(&text));
        pattern.transpose().map_err(|message| self.error(self.subject(), message))
    }

    fn wants_inlined(&self) -> bool {
        self.has("inline")
            || self.has_callees()
            || !["call", "return", "exported", "kprobe"].iter().any(|name| self.has(name))
    }

    /// What a plain `.return` on one function means if that is always inlined. A script that can do
    /// without the point most likely wants the result, and has another way to it.
    pub(super) fn for_inlined_returns(&self) -> Option<Point<'_>> {
        let is_plain = self.has("return") && self.own_suffix() == ".return" && !self.has_callees();
        let pattern = self.pattern().ok()?.filter(|_| is_plain && !self.needs.is_excusable)?;
        let steps = [&self.steps[..], &[("inline", None)]].concat();
        pattern.name.exact().map(|_| Point { steps, ..*self })
    }

    /// What follows the function that its pattern names.
    fn suffix(&self) -> String {
        if self.has_callees() { String::new() } else { self.own_suffix() }
    }

    fn own_suffix(&self) -> String {
        let names = ["call", "inline", "exported", "return"].into_iter();
        names.filter(|name| self.has(name)).flat_map(|name| [".", name]).collect()
    }
}

impl<'a> CodeSearch<'a> {
    pub fn new(
        resolver: &Resolver,
        point: &'a Point,
        image: &'a Image,
        prefix: String,
    ) -> Result<CodeSearch<'a>, Diagnostic> {
        let lacks = |error| point.lacks(point.subject(), &error);
        let dwarf = if point.has("kprobe") {
            let what = "kprobe.function does not read debuginfo".to_owned();
            Err(Error::missing(what, ["use kernel.function, which does"]))
        } else {
            resolver.target.dwarf(image)
        };
        if let Err(error @ Error::Unusable(_)) = dwarf {
            return Err(lacks(error));
        }
        let pattern = point.string(point.subject()).unwrap_or_default();
        let is_by_file = pattern.split_once('@').is_some_and(|(name, _)| name.contains('*'));
        let read_symbols = || resolver.target.symbols(image).map_err(lacks);
        let symbols = match &dwarf {
            Ok(dwarf) if is_by_file => dwarf.while_indexing_sources(read_symbols)?,
            _ => read_symbols()?,
        };
        let architecture = resolver.target.architecture();
        Ok(CodeSearch {
            point,
            image,
            architecture,
            prefix,
            symbols,
            dwarf,
            units: None,
            code: None,
        })
    }

    fn is_program(&self) -> bool {
        matches!(self.image, Image::Program(_))
    }

    fn checked<T>(&self, result: rtap_target::Result<T>) -> Result<T, Diagnostic> {
        result.map_err(|error| self.point.lacks(self.point.subject(), &error))
    }

    /// The DWARF, which `feature` cannot do without.
    pub fn dwarf_for(&self, feature: &str) -> Result<&Arc<Dwarf>, Diagnostic> {
        self.dwarf.as_ref().map_err(|error| {
            let message = format!("{feature} needs debuginfo, and {error}");
            let advised = self.point.error(self.point.subject(), message);
            let name = self.point.string(self.point.subject()).unwrap_or_default();
            let name = name.split('@').next().filter(|name| !matches!(*name, "" | "*"));
            let example =
                format!("{}.function({})", self.prefix, quoted(name.unwrap_or("prefix_*")));
            (error.advice().iter().fold(advised, Diagnostic::note))
                .note(format!("or probe functions by name, which needs none: {example}"))
        })
    }

    /// Visits what the point matches. Gives a line for each match that is known to be out of reach.
    pub fn hits<'s>(
        &'s self,
        pattern: Option<&FunctionPattern>,
        visit: OnHit<'_, 's>,
    ) -> Result<Vec<String>, Diagnostic> {
        match self.code.filter(|_| self.point.has_callees()) {
            Some(code) => self.callees(pattern, code, visit),
            None => self.run(pattern, visit).map(|()| Vec::new()),
        }
    }

    /// The call that a hit is the start of, if that is inlined.
    pub fn inlined_call(&self, hit: &Hit) -> Option<InlinedCall<'_>> {
        let position = hit.position.filter(Position::is_inlined)?;
        let (code, dwarf) = (self.code?, self.dwarf.as_ref().ok()?);
        Some(InlinedCall { code, dwarf, architecture: self.architecture, position })
    }

    fn run<'s>(
        &'s self,
        pattern: Option<&FunctionPattern>,
        visit: OnHit<'_, 's>,
    ) -> Result<(), Diagnostic> {
        let point = self.point;
        let Some(pattern) = pattern else {
            let mut any = false;
            if self.dwarf.is_ok() || self.code.is_none() {
                self.at_address(&mut |hit| {
                    any = true;
                    visit(hit)
                })?;
            }
            return self
                .code
                .filter(|_| !any)
                .map_or(Ok(()), |code| self.at_bare_address(code, visit));
        };
        if point.has("statement") && pattern.lines.is_some() {
            return self.statements(pattern, visit);
        }
        if let Some(label) = point.string("label") {
            return self.labels(pattern, &Wildcard::new(&label), visit);
        }
        let feature = pattern.file.as_ref().map(|_| "`@file`");
        let feature = feature.or(point.has("inline").then_some("`.inline`"));
        if let Some(feature) = feature {
            self.dwarf_for(feature)?;
        }
        let (mut entries, mut any) = (FxHashSet::default(), false);
        if self.dwarf.is_ok() {
            self.functions(pattern, &mut |hit| {
                any = true;
                entries.extend(hit.is_entry.then_some(hit.address));
                visit(hit);
            })?;
        }
        // Symbols add aliases, and functions in assembly. In a program they also add the C runtime's
        // own code, which a wildcard is not meant to match.
        let wanted = !any || !self.is_program() || pattern.name.exact().is_some();
        if wanted && feature.is_none() && (self.units.is_none() || self.dwarf.is_err()) {
            self.by_symbol(&pattern.name, &mut entries, visit)?;
        }
        Ok(())
    }

    /// Calls `search` with the query for a pattern. Names are tested again by [`Self::accepts`].
    fn query<T>(
        &self,
        pattern: &FunctionPattern,
        inlined: bool,
        search: impl FnOnce(Query) -> T,
    ) -> T {
        let wildcard = &pattern.name;
        let by_scopes = self.goes_by_scopes(wildcard);
        let name = |name: &str, mangled: Option<&str>| {
            (by_scopes && mangled.is_none())
                || wildcard.matches(name)
                || (self.is_program() && self.has_name(wildcard, name, mangled))
        };
        let file = |path: &str| pattern.file.as_ref().is_none_or(|file| file.matches_path(path));
        search(Query {
            exact: wildcard.exact(),
            name: &name,
            file: pattern.file.is_some().then_some(&file),
            unit: self.units,
            inlined,
        })
    }

    /// Whether a pattern may match a function by its scopes.
    fn goes_by_scopes(&self, wildcard: &Wildcard) -> bool {
        let has_scopes =
            || ["_Z", "_R"].iter().any(|start| self.symbols.starting_with(start).next().is_some());
        wildcard.text().contains("::")
            || (self.is_program()
                && wildcard.exact().is_none()
                && wildcard.text() != "*"
                && has_scopes())
    }

    fn has_name(&self, wildcard: &Wildcard, name: &str, mangled: Option<&str>) -> bool {
        wildcard.matches_qualified(name)
            || mangled.is_some_and(|mangled| {
                let is_mangled =
                    wildcard.text().starts_with("_Z") || wildcard.text().starts_with("_R");
                let qualified = (wildcard.exact().is_none() || wildcard.text().contains("::"))
                    .then(|| demangle(mangled, Spelling::Source))
                    .flatten();
                (is_mangled && wildcard.matches(mangled))
                    || qualified.is_some_and(|name| wildcard.matches_qualified(&name))
            })
    }

    /// A static C++ function has its scopes only in its symbol.
    fn accepts(&self, pattern: &FunctionPattern, instance: &Instance) -> bool {
        let Declaration { name, linkage_name, .. } = &*instance.declaration;
        if pattern.name.matches(name) {
            return true;
        }
        let symbol = self.symbols.at(instance.position.address).find(|_| !instance.inlined);
        self.has_name(&pattern.name, name, linkage_name.as_deref().or(symbol.map(|s| s.name)))
    }

    fn instances(
        &self,
        pattern: &FunctionPattern,
        inlined: bool,
        mut visit: impl FnMut(Instance),
    ) -> Result<(), Diagnostic> {
        let dwarf = self.dwarf_for("this probe point")?;
        let visit = |instance| {
            if self.accepts(pattern, &instance) {
                visit(instance);
            }
        };
        self.checked(self.query(pattern, inlined, |query| dwarf.functions(query, visit)))
    }

    /// Every line with code in the functions that match.
    fn all_statements(&self, pattern: &FunctionPattern) -> Result<Vec<Statement>, Diagnostic> {
        let dwarf = self.dwarf_for("a line number")?;
        let mut all = self.checked(self.query(pattern, true, |query| dwarf.statements(query)))?;
        all.retain(|statement| self.accepts(pattern, &statement.function));
        Ok(all)
    }

    fn hit(&self, declaration: &Declaration, point: Arc<str>, position: Position) -> Hit<'_> {
        let (name, address) = (&declaration.name, position.address);
        let own = self.symbols.at(address).find(|s| s.code && s.source_name() == &**name);
        let symbol = own.or_else(|| self.symbols.function_around(address));
        let is_entry = position.is_entry();
        let address = symbol.filter(|it| position.is_entry_of(it)).map_or(address, |it| it.address);
        let linkage_name = declaration.linkage_name.clone();
        Hit {
            function: name.clone(),
            linkage_name,
            point,
            address,
            position: Some(position),
            symbol,
            is_entry,
            callers: Vec::new(),
        }
    }

    fn spell(&self, kind: &str, declaration: &Declaration, line: u32, suffix: &str) -> Arc<str> {
        let place = format!("{}@{}:{line}", declaration.name, declaration.file);
        format!("{}.{kind}({}){suffix}", self.prefix, quoted(&place)).into()
    }

    fn functions<'s>(
        &'s self,
        pattern: &FunctionPattern,
        visit: OnHit<'_, 's>,
    ) -> Result<(), Diagnostic> {
        let (point, suffix) = (self.point, self.point.suffix());
        let chosen =
            pattern.lines.as_ref().map(|l| self.declared_around(pattern, l)).transpose()?;
        let (only_inlined, only_external) = (point.has("inline"), point.has("exported"));
        let mut texts = FxHashMap::<Arc<Declaration>, Arc<str>>::default();
        let mut seen = FxHashSet::default();
        self.instances(
            pattern,
            point.wants_inlined(),
            |Instance { declaration, inlined, position }| {
                if (only_inlined && !inlined)
                    || (only_external && !declaration.external)
                    || chosen.as_ref().is_some_and(|chosen| !chosen.contains(&declaration))
                {
                    return;
                }
                let spell = || self.spell(point.subject(), &declaration, declaration.line, &suffix);
                let text = texts.entry(declaration.clone()).or_insert_with(spell);
                let hit = self.hit(&declaration, text.clone(), position);
                // No call starts in a piece that was split off. The linker may merge equal functions.
                let is_piece = !inlined && hit.symbol.is_some_and(|symbol| symbol.is_fragment());
                if !is_piece && seen.insert((position.address, Arc::as_ptr(text).cast::<u8>())) {
                    visit(hit);
                }
            },
        )
    }

    /// The functions whose source includes any of the lines.
    fn declared_around(
        &self,
        pattern: &FunctionPattern,
        lines: &LinePattern,
    ) -> Result<FxHashSet<Arc<Declaration>>, Diagnostic> {
        let mut last_lines = FxHashMap::<Arc<Declaration>, u32>::default();
        for Statement { function, line, .. } in self.all_statements(pattern)? {
            let last = last_lines.entry(function.declaration).or_default();
            *last = line.max(*last);
        }
        self.instances(pattern, true, |instance| {
            let line = instance.declaration.line;
            last_lines.entry(instance.declaration).or_insert(line);
        })?;
        let overlaps = |(declared, last): &(Arc<Declaration>, u32)| match lines {
            LinePattern::Absolute(all) => {
                all.iter().any(|r| *r.start() <= *last && declared.line <= *r.end())
            }
            LinePattern::Relative(_) => lines.first(declared.line) <= *last,
        };
        Ok(last_lines.into_iter().filter(overlaps).map(|(declared, _)| declared).collect())
    }

    fn statements<'s>(
        &'s self,
        pattern: &FunctionPattern,
        visit: OnHit<'_, 's>,
    ) -> Result<(), Diagnostic> {
        let Some(lines) = &pattern.lines else { return Ok(()) };
        let all = self.all_statements(pattern)?;
        let declared = |statement: &Statement| statement.function.declaration.line;
        let mut chosen: Vec<_> =
            all.iter().filter(|s| lines.includes(s.line, declared(s))).collect();
        if chosen.is_empty() && self.point.has("nearest") {
            // Of two lines that are as near, the later one runs next.
            let distance = |s: &Statement| (s.line.abs_diff(lines.first(declared(s))), !s.line);
            let nearest = all.iter().map(distance).min();
            chosen = all.iter().filter(|statement| Some(distance(statement)) == nearest).collect();
        }
        for Statement { function: Instance { declaration, .. }, line, position } in chosen {
            let text = self.spell("statement", declaration, *line, "");
            visit(self.hit(declaration, text, *position));
        }
        Ok(())
    }

    fn labels<'s>(
        &'s self,
        pattern: &FunctionPattern,
        label: &Wildcard,
        visit: OnHit<'_, 's>,
    ) -> Result<(), Diagnostic> {
        let (dwarf, mut instances) = (self.dwarf_for("`.label`")?, Vec::new());
        self.instances(pattern, true, |instance| instances.push(instance))?;
        for instance in &instances {
            let labels = self.checked(dwarf.labels(instance))?;
            for (name, statement) in labels.iter().filter(|(name, _)| label.matches(name)) {
                let suffix = format!(".label({})", quoted(name));
                let text = self.spell("function", &instance.declaration, statement.line, &suffix);
                visit(self.hit(&instance.declaration, text, statement.position));
            }
        }
        Ok(())
    }

    fn by_symbol<'s>(
        &'s self,
        name: &Wildcard,
        seen: &mut FxHashSet<u64>,
        visit: OnHit<'_, 's>,
    ) -> Result<(), Diagnostic> {
        let (point, program) = (self.point, self.is_program());
        for symbol in self.symbols.starting_with(if program { "" } else { name.prefix() }) {
            if !symbol.code || (point.has("exported") && !symbol.global) {
                continue;
            }
            let plain = program.then(|| symbol.demangled()).flatten();
            let shown = plain.as_deref().unwrap_or(symbol.source_name());
            let matches = name.exact() == Some(symbol.name)
                || (!symbol.is_fragment()
                    && (name.matches(symbol.source_name())
                        || plain.as_deref().is_some_and(|plain| name.matches_qualified(plain))));
            // A kernel that hides its addresses gives them all as 0. DWARF knows an IFUNC by the name
            // of its resolver.
            if !matches || !(symbol.address == 0 || seen.insert(symbol.address) || symbol.indirect)
            {
                continue;
            }
            let dwarf = self.dwarf.as_ref().ok().filter(|_| name.exact().is_some());
            let function = dwarf.map(|dwarf| dwarf.function_of(&symbol)).transpose();
            let position = self.checked(function)?.flatten().map(|instance| instance.position);
            let text =
                format!("{}.{}({}){}", self.prefix, point.subject(), quoted(shown), point.suffix());
            visit(Hit { position, ..Hit::of_symbol(symbol, shown.into(), text.into()) });
        }
        Ok(())
    }
}

//! The functions, globals and aliases that a script can name: its own, those of `-I`, and the
//! stdlib's, whose files are parsed only when one of their names is looked up.

mod facts;
mod included;
mod reach;

use rtap_diagnostic::Errors;
use std::rc::Rc;
use std::sync::Arc;

use rtap_ir::{Confinement, FileId, Span};
use rtap_stdlib::Kind;
use rtap_syntax::ast::{Alias, Function, Global, Probe, ProbePoint, Script, StmtKind};
use rtap_syntax::{Diagnostic, Sources};
use rtap_target::Target;
use rustc_hash::{FxHashMap, FxHashSet};

use self::facts::Facts;
pub use self::included::tapsets_in;
pub use self::reach::Reach;
use crate::Options;

/// These take any number of arguments, and so are in no tapset. With an `s` in front, each gives
/// its text as a string.
pub const PRINT_NAMES: [&str; 5] = ["print", "println", "printd", "printdln", "printf"];

/// Stands for a file that sees only what every file sees.
pub const ANY_TAPSET: FileId = FileId(u32::MAX - 1);

/// A declaration, and the file that holds it.
#[derive(Debug)]
pub struct Declared<T> {
    pub item: Rc<T>,
    pub file: FileId,
}

impl<T> Clone for Declared<T> {
    fn clone(&self) -> Self {
        Declared { item: Rc::clone(&self.item), file: self.file }
    }
}

/// Where a declaration comes from. A name in an earlier tier hides the same name in a later one.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Tier {
    Script,
    Included,
    Stdlib,
}

type Index<T> = FxHashMap<Arc<str>, Vec<(Tier, Declared<T>)>>;

pub struct Library<'a> {
    sources: &'a mut Sources,
    facts: Facts<'a>,
    script: FileId,
    functions: Index<Function>,
    globals: Index<Global>,
    aliases: Index<Alias>,
    /// The script's globals, in order.
    own_globals: Vec<Declared<Global>>,
    parsed: FxHashSet<&'static str>,
    /// The probes of the files that nothing has used yet.
    dormant: FxHashMap<FileId, Vec<Probe>>,
    probes: Vec<Declared<Probe>>,
    /// How many of them have been handed out.
    taken: usize,
    /// The script's own file, and those of `-E`.
    script_files: Vec<FileId>,
    reaches: FxHashMap<*const Function, Reach>,
    pub errors: Errors,
}

fn passes_on(function: &Function) -> bool {
    function.body.holds(|kind| matches!(kind, StmtKind::Next))
}

/// A probe point's components without their arguments: what aliases are indexed by.
pub fn dotted(point: &ProbePoint) -> String {
    point.components.iter().map(|component| &*component.name).collect::<Vec<_>>().join(".")
}

impl<'a> Library<'a> {
    pub fn new(
        target: &'a dyn Target,
        options: &'a Options,
        (confinement, audience): (Confinement, rtap_ir::Audience),
        sources: &'a mut Sources,
        warnings: &mut Vec<Diagnostic>,
    ) -> Library<'a> {
        let mut library = Library {
            sources,
            facts: Facts {
                target,
                options,
                confinement,
                audience,
                macros: FxHashMap::default(),
                added: Default::default(),
            },
            script: FileId(u32::MAX),
            functions: Index::default(),
            globals: Index::default(),
            aliases: Index::default(),
            own_globals: Vec::new(),
            parsed: FxHashSet::default(),
            dormant: FxHashMap::default(),
            probes: Vec::new(),
            taken: 0,
            script_files: Vec::new(),
            reaches: FxHashMap::default(),
            errors: Vec::new(),
        };
        library.include(warnings);
        library
    }

    pub fn confinement(&self) -> &Confinement {
        &self.facts.confinement
    }

    pub fn audience(&self) -> &rtap_ir::Audience {
        &self.facts.audience
    }

    pub fn sources(&self) -> &Sources {
        self.sources
    }

    pub fn architecture(&self) -> &'static rtap_ir::Architecture {
        self.facts.target.architecture()
    }

    pub fn is_stdlib(&self, file: FileId) -> bool {
        self.sources[file].in_stdlib
    }

    pub fn script_file(&self) -> FileId {
        self.script
    }

    /// Whether the user has written it as the script, or as part of it.
    pub fn is_in_script(&self, span: Span) -> bool {
        span.file == self.script || self.script_files.contains(&span.file)
    }

    pub fn parse_script(&mut self, file: FileId) -> Result<Script, Errors> {
        self.script_files.push(file);
        self.script = self.script.min(file);
        rtap_syntax::parse(self.sources, file, &self.facts)
    }

    pub fn parse_points(&mut self, file: FileId) -> Result<Vec<ProbePoint>, Errors> {
        self.script = file;
        rtap_syntax::parse_probe_points(self.sources, file, &self.facts)
    }

    pub fn add_script(&mut self, script: Script) {
        self.add(script, self.script, Tier::Script);
        self.wake(self.script);
    }

    fn add_stdlib(&mut self, path: &str, text: &str) {
        let file = self.sources.add_stdlib(path, text);
        match rtap_syntax::parse(self.sources, file, &self.facts) {
            Ok(script) => self.add(script, file, Tier::Stdlib),
            Err(errors) => self.errors.extend(errors),
        }
    }

    fn add(&mut self, script: Script, file: FileId, tier: Tier) {
        for function in script.functions {
            let known = self.functions.entry(function.name.text.clone()).or_default();
            known.push((tier, Declared { item: Rc::new(function), file }));
        }
        for global in script.globals {
            let known = self.globals.entry(global.name.text.clone()).or_default();
            if let Some((_, first)) = known.iter().find(|(_, other)| other.file == file) {
                let error = Diagnostic::error(format!(
                    "the global `{}` is declared twice",
                    global.name.text
                ));
                self.errors.push(
                    error
                        .at(global.name.span)
                        .secondary(first.item.name.span, "first declared here"),
                );
                continue;
            }
            let global = Declared { item: Rc::new(global), file };
            self.own_globals.extend((tier == Tier::Script).then(|| global.clone()));
            known.push((tier, global));
        }
        for alias in script.aliases.into_iter().map(Rc::new) {
            let names: FxHashSet<String> = alias.names.iter().map(dotted).collect();
            for name in names {
                self.aliases
                    .entry(name.into())
                    .or_default()
                    .push((tier, Declared { item: Rc::clone(&alias), file }));
            }
        }
        self.dormant.insert(file, script.probes);
    }

    /// A file's probes join the script once something in the file is used.
    fn wake(&mut self, file: FileId) {
        let probes = self.dormant.remove(&file).into_iter().flatten();
        self.probes.extend(probes.map(|probe| Declared { item: Rc::new(probe), file }));
    }

    /// The next probe to compile: the script's, and then those of the tapsets that it uses.
    pub fn next_probe(&mut self) -> Option<Declared<Probe>> {
        self.probes.get(self.taken).cloned().inspect(|_| self.taken += 1)
    }

    /// Hands out the probes again, and says whether there are any.
    pub fn restart(&mut self) -> bool {
        std::mem::take(&mut self.taken) > 0
    }

    fn load(&mut self, kind: Kind, name: &str) {
        for tapset in rtap_stdlib::Index::of(self.architecture().name).defining(kind, name) {
            if self.parsed.insert(tapset.name) {
                self.add_stdlib(tapset.name, tapset.text);
            }
        }
    }

    /// The declarations of a name that `from` can see and that `fit`, from the first tier with any.
    /// A tapset's own names never mean the script's.
    fn find<T>(
        &mut self,
        index: fn(&Self) -> &Index<T>,
        kind: Kind,
        name: &str,
        from: FileId,
        fits: impl Fn(&Declared<T>) -> bool,
    ) -> Vec<Declared<T>> {
        for tier in [Tier::Script, Tier::Included, Tier::Stdlib] {
            if tier == Tier::Stdlib {
                self.load(kind, name);
            } else if tier == Tier::Script && from != self.script {
                continue;
            }
            let known = index(self).get(name).into_iter().flatten();
            let mut found: Vec<Declared<T>> = known
                .filter(|(its, declared)| *its == tier && fits(declared))
                .map(|(_, declared)| declared.clone())
                .collect();
            if kind != Kind::Alias && found.iter().any(|declared| declared.file == from) {
                found.retain(|declared| declared.file == from);
            }
            if !found.is_empty() {
                found.iter().for_each(|declared| self.wake(declared.file));
                return found;
            }
        }
        Vec::new()
    }

    /// The overloads that take `arity` arguments, or any number, in the order in which they are tried.
    pub fn functions(
        &mut self,
        name: &str,
        arity: Option<usize>,
        from: FileId,
    ) -> Vec<Declared<Function>> {
        let fits = |function: &Declared<Function>| {
            (!function.item.private || function.file == from)
                && arity.is_none_or(|arity| arity == function.item.params.len())
        };
        let mut found = self.find(|library| &library.functions, Kind::Function, name, from, fits);
        // A tapset may leave a function for the script to define, or state a priority to let the
        // script's come first.
        let is_open = found.iter().all(|function| function.item.priority.is_some());
        if is_open && from != self.script && from != ANY_TAPSET {
            found =
                self.find(|library| &library.functions, Kind::Function, name, self.script, fits);
        }
        let script = self.script;
        let rank = |it: &Declared<Function>| it.item.priority.unwrap_or((it.file != script).into());
        found.sort_by_key(rank);
        // The script's last overload may pass a call on to a tapset's.
        if found.last().is_some_and(|last| last.file == script && passes_on(&last.item)) {
            found.extend(self.functions(name, arity, ANY_TAPSET));
            found.sort_by_key(rank);
        }
        found
    }

    pub fn global(&mut self, name: &str, from: FileId) -> Option<Declared<Global>> {
        let numbered =
            name.strip_prefix("argv_").is_some_and(|number| number.parse::<u8>().is_ok());
        if (numbered || name == "argv" || name == "argc") && self.parsed.insert("argv") {
            self.add_stdlib("argv.rtp", &self.facts.argument_tapset());
        }
        let fits = |global: &Declared<Global>| !global.item.private || global.file == from;
        self.find(|library| &library.globals, Kind::Global, name, from, fits).pop()
    }

    pub fn aliases(&mut self, name: &str, from: FileId) -> Vec<Declared<Alias>> {
        self.find(|library| &library.aliases, Kind::Alias, name, from, |_| true)
    }

    pub fn script_globals(&self) -> &[Declared<Global>] {
        &self.own_globals
    }

    /// Every name of a kind, for wildcards and for suggestions. It may hold repeats.
    pub fn names(&self, kind: Kind) -> impl Iterator<Item = &str> {
        let parsed: Vec<&Arc<str>> = match kind {
            Kind::Function => self.functions.keys().collect(),
            Kind::Global => self.globals.keys().collect(),
            // The stdlib leaves second names out, so that a wildcard finds each event once.
            _ => self
                .aliases
                .iter()
                .filter(|(_, all)| all.iter().any(|(tier, _)| *tier != Tier::Stdlib))
                .map(|(name, _)| name)
                .collect(),
        };
        parsed.into_iter().map(|name| &**name).chain(
            rtap_stdlib::Index::of(self.architecture().name)
                .names(kind)
                .map(|name| -> &str { name }),
        )
    }
}

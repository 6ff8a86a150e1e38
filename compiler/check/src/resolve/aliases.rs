//! Expands probe points through aliases, wildcards, `?` and `!`, down to sites.

use std::rc::Rc;

use rtap_ir::FileId;
use rtap_probes::{Needs, Resolver};
use rtap_stdlib::Kind;
use rtap_syntax::Diagnostic;
use rtap_syntax::ast::{Alias, Component, Expr, ProbePoint, Stmt, StmtKind};

use super::{Expansion, Segment};
use crate::Remarks;
use crate::library::{Declared, Library, dotted};

/// The most aliases that one probe point may pass through, in depth and in all.
const MAX_DEPTH: usize = 100;
const MAX_EXPANSIONS: usize = 50_000;
/// Why a probe point gives no site.
#[derive(Clone)]
struct Failure {
    error: Diagnostic,
    /// No alias and no family has its name.
    unknown: bool,
}

impl From<Diagnostic> for Failure {
    fn from(error: Diagnostic) -> Failure {
        Failure { error, unknown: false }
    }
}

pub struct Expander<'e, 'a> {
    library: &'e mut Library<'a>,
    resolver: &'e Resolver<'a>,
    remarks: &'e mut Remarks,
    needs: Needs,
    /// The aliases being expanded.
    open: Vec<Rc<Alias>>,
    expanded: usize,
    /// A fault that `?` and wildcards do not excuse.
    fatal: Option<Diagnostic>,
}

/// An alias that a probe point names, and how many of the point's components its name took.
struct Match {
    alias: Declared<Alias>,
    name: ProbePoint,
    taken: usize,
}

impl<'e, 'a> Expander<'e, 'a> {
    pub fn new(
        library: &'e mut Library<'a>,
        resolver: &'e Resolver<'a>,
        remarks: &'e mut Remarks,
        needs: Needs,
    ) -> Self {
        Expander { library, resolver, remarks, needs, open: Vec::new(), expanded: 0, fatal: None }
    }

    /// What a probe's points expand to, each with the point that it came from.
    pub fn probe(
        mut self,
        points: &[ProbePoint],
        file: FileId,
    ) -> (Vec<(&ProbePoint, Expansion)>, Vec<Diagnostic>) {
        let (mut found, mut errors) = (Vec::new(), Vec::new());
        for point in points {
            match self.point(point, file) {
                Ok(expansions) => {
                    found.extend(expansions.into_iter().map(|expansion| (point, expansion)));
                    if point.sufficient {
                        break;
                    }
                }
                Err(_) if point.optional || self.fatal.is_some() => {}
                Err(failure) => errors.push(failure.error),
            }
        }
        errors.extend(self.fatal);
        (found, errors)
    }

    /// The points that an alias stands for, each with the `suffix` that followed the alias's name.
    fn list(
        &mut self,
        points: &[ProbePoint],
        suffix: &[Component],
        file: FileId,
    ) -> Result<Vec<Expansion>, Failure> {
        let (mut found, mut excused) = (Vec::new(), None);
        for point in points {
            let mut point = point.clone();
            point.components.extend_from_slice(suffix);
            match self.point(&point, file) {
                Ok(expansions) => {
                    found.extend(expansions);
                    if point.sufficient {
                        break;
                    }
                }
                Err(error) if point.optional => _ = excused.get_or_insert(error),
                Err(error) => return Err(error),
            }
        }
        excused.filter(|_| found.is_empty()).map_or(Ok(found), Err)
    }

    fn point(&mut self, point: &ProbePoint, file: FileId) -> Result<Vec<Expansion>, Failure> {
        let wild = point.components.iter().any(|component| component.name.contains('*'));
        if let [rest @ .., last] = &point.components[..]
            && !rest.is_empty()
            && &*last.name == "anywhere"
            && last.argument.is_none()
        {
            let mut expansions =
                self.point(&ProbePoint { components: rest.to_vec(), ..point.clone() }, file)?;
            expansions
                .iter_mut()
                .flat_map(|it| &mut it.sites)
                .for_each(|site| site.is_anywhere = true);
            return Ok(expansions);
        }
        let outer = self.needs;
        self.needs.is_excusable |= wild || point.optional;
        let expansions = self.expand(point, wild, file);
        self.needs = outer;
        expansions
    }

    fn expand(
        &mut self,
        point: &ProbePoint,
        wild: bool,
        file: FileId,
    ) -> Result<Vec<Expansion>, Failure> {
        let count = point.components.len();
        let mut matches = self.matches(point, count, file);
        let mut outcomes = Vec::new();
        if wild || matches.is_empty() {
            outcomes.extend(self.primitive(point));
        }
        if matches.is_empty() && outcomes.is_empty() {
            let mut shorter = (1..count).rev().map(|taken| self.matches(point, taken, file));
            matches = shorter.find(|matches| !matches.is_empty()).unwrap_or_default();
        }
        outcomes.extend(matches.iter().map(|found| self.alias(found, point)));

        // A wildcard stands for what can be probed here, so it fails only if nothing can.
        let failed = |outcome: &Result<_, _>| outcome.is_err();
        if (!wild || outcomes.iter().all(failed))
            && let Some(failure) = outcomes.iter().find_map(|outcome| outcome.as_ref().err())
        {
            // A wrong component after an alias of the stdlib is a mistake in this point.
            let has_suffix = matches.iter().any(|found| found.taken < count);
            let in_stdlib =
                failure.error.span().is_some_and(|span| self.library.is_stdlib(span.file));
            let is_ours = has_suffix && in_stdlib && failure.unknown;
            return Err(if is_ours { self.unknown(point) } else { failure.clone() });
        }
        if outcomes.is_empty() {
            return Err(self.unknown(point));
        }
        let mut expansions: Vec<Expansion> = outcomes.into_iter().flatten().flatten().collect();
        if let Some(condition) = &point.condition {
            expansions
                .iter_mut()
                .for_each(|expansion| expansion.conditions.insert(0, unless(condition, file)));
        }
        Ok(expansions)
    }

    /// `None` if no family of probes has this shape.
    fn primitive(&mut self, point: &ProbePoint) -> Option<Result<Vec<Expansion>, Failure>> {
        Some(self.resolver.sites(point, self.needs).transpose()?.map_err(Failure::from).map(
            |found| {
                self.remarks.warnings.extend(found.warnings);
                self.remarks.skipped.extend(found.skipped);
                vec![Expansion { sites: found.sites, ..Expansion::default() }]
            },
        ))
    }

    /// The aliases whose names match the first `taken` components of `point`.
    fn matches(&mut self, point: &ProbePoint, taken: usize, file: FileId) -> Vec<Match> {
        let wanted = ProbePoint {
            components: point.components[..taken].to_vec(),
            condition: None,
            ..*point
        };
        let pattern = dotted(&wanted);
        let mut names = vec![pattern.clone()];
        if pattern.contains('*') {
            let all = self.library.names(Kind::Alias);
            let visible = |name: &&str| !name.starts_with('_') || pattern.starts_with('_');
            names = all
                .filter(visible)
                .filter(|name| matches_dotted(pattern.as_bytes(), name.as_bytes()))
                .map(String::from)
                .collect();
            names.sort_unstable();
            names.dedup();
        }
        let arguments = |point: &ProbePoint| -> Vec<_> {
            point
                .components
                .iter()
                .filter_map(|component| Some(component.argument.as_ref()?.value.clone()))
                .collect()
        };
        let mut found = Vec::new();
        for name in names {
            for alias in self.library.aliases(&name, file) {
                let same =
                    alias.item.names.iter().find(|known| {
                        dotted(known) == name && arguments(known) == arguments(&wanted)
                    });
                found.extend(same.cloned().map(|name| Match { alias: alias.clone(), name, taken }));
            }
        }
        found
    }

    fn alias(
        &mut self,
        Match { alias, name, taken }: &Match,
        used: &ProbePoint,
    ) -> Result<Vec<Expansion>, Failure> {
        let Declared { item, file } = alias;
        self.expanded += 1;
        if self.fatal.is_none() && self.open.iter().any(|open| Rc::ptr_eq(open, item)) {
            let error =
                Diagnostic::error(format!("the alias `{name}` is defined in terms of itself"));
            self.fatal = Some(error.at(used.span).secondary(name.span, "defined here"));
        } else if self.fatal.is_none()
            && (self.open.len() >= MAX_DEPTH || self.expanded > MAX_EXPANSIONS)
        {
            let limits = format!("{MAX_DEPTH} deep, and {MAX_EXPANSIONS} for one probe");
            self.fatal = Some(
                Diagnostic::error(format!("this passes the limit on alias expansion: {limits}"))
                    .at(used.span),
            );
        }
        self.fatal.clone().map_or(Ok(()), Err)?;

        let suffix = &used.components[*taken..];
        self.open.push(Rc::clone(item));
        // `.maxactive` changes nothing, and not every return that an alias leads to takes it.
        let is_idle = |last: &Component| &*last.name == "maxactive" && last.argument.is_some();
        let idle =
            suffix.last().is_some_and(is_idle) && dotted(used).ends_with(".return.maxactive");
        let outcome = self.list(&item.points, &suffix[..suffix.len() - usize::from(idle)], *file);
        self.open.pop();
        let in_script = self.library.is_in_script(used.span);
        let mut expansions = outcome.map_err(|Failure { mut error, unknown }| {
            if in_script {
                error = error.secondary(used.span, "needed for this probe");
            }
            Failure { error, unknown }
        })?;
        let full = ProbePoint {
            components: [&name.components, suffix].concat(),
            condition: None,
            optional: false,
            sufficient: false,
            span: name.span,
        };
        let segment = |statement: &Stmt| Segment {
            statement: statement.clone(),
            file: *file,
            from_alias: true,
        };
        for expansion in &mut expansions {
            expansion.alias = Some(full.to_string().into());
            expansion.prologues.extend(item.prologue.as_ref().map(segment));
            expansion.epilogues.extend(item.epilogue.as_ref().map(segment));
        }
        Ok(expansions)
    }

    fn unknown(&self, point: &ProbePoint) -> Failure {
        Failure { error: self.explain_unknown(point), unknown: true }
    }

    fn explain_unknown(&self, point: &ProbePoint) -> Diagnostic {
        let error = Diagnostic::error(format!("there is no probe point `{point}`")).at(point.span);
        // Looking for near names is slow, and a wildcard can fail in hundreds of the stdlib's aliases.
        if point.optional || self.library.is_stdlib(point.span.file) {
            return error;
        }
        let name = dotted(point);
        let aliases = self.library.names(Kind::Alias).filter(|name| !name.starts_with('_'));
        let error = error.similar(
            &name,
            aliases
                .chain(Resolver::shapes().iter().copied())
                .filter(|known| known.contains('.') == name.contains('.')),
        );
        match &*point.components[0].name {
            "start" | "BEGIN" | "main" => error.note("the block that runs first is `probe begin`"),
            "stop" | "END" | "exit" | "finish" => error.note("the block that runs last is `probe end`"),
            family if point.components.len() > 1 && self.library.names(Kind::Alias).any(|name| name.split('.').next() == Some(family)) => {
                error.note(format!("list this family with: rtap -l '{family}.**'"))
            }
            _ => error.note("the main ones are begin, end, timer.s(N), syscall.NAME, kernel.function(\"NAME\"), kernel.trace(\"NAME\") and process(\"PATH\").function(\"NAME\")"),
        }
    }
}

/// `if (condition) ; else next`.
fn unless(condition: &Expr, file: FileId) -> Segment {
    let statement = |kind| Stmt { kind, span: condition.span };
    let (then, otherwise) = (
        Box::new(statement(StmtKind::Block(Vec::new()))),
        Some(Box::new(statement(StmtKind::Next))),
    );
    Segment {
        statement: statement(StmtKind::If { condition: condition.clone(), then, otherwise }),
        file,
        from_alias: false,
    }
}

/// `*` matches within a component, and `**` across components.
fn matches_dotted(pattern: &[u8], name: &[u8]) -> bool {
    // Whether the pattern so far can have taken each length of the name.
    let mut reached = vec![false; name.len() + 1];
    reached[0] = true;
    for run in pattern.chunk_by(|a, b| *a == b'*' && *b == b'*') {
        if run[0] == b'*' {
            (0..name.len()).for_each(|at| {
                reached[at + 1] |= reached[at] && (run.len() > 1 || name[at] != b'.')
            });
        } else {
            (0..name.len())
                .rev()
                .for_each(|at| reached[at + 1] = reached[at] && name[at] == run[0]);
            reached[0] = false;
            if !reached.contains(&true) {
                return false;
            }
        }
    }
    reached[name.len()]
}

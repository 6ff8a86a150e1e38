//! Functions, statements and linkage stubs in user programs: uprobes.

use std::sync::Arc;

use rtap_ir::{Event, Moment};
use rtap_target::{Image, Spelling, demangle};
use rustc_hash::FxHashSet;

use super::Matches;
use super::code::{CodeSearch, Hit};
use super::programs::ProbedFile;
use crate::calls::{Disassembly, Obstacle, Watch};
use crate::pattern::Wildcard;
use crate::point::{Point, quoted};
use crate::site::{CallTracking, ProbedCode, Station, VariableSource};
use crate::{Found, Guard, Resolver, Site};

/// The sites of one point, as they are found.
struct Collector<'a> {
    resolver: &'a Resolver<'a>,
    point: &'a Point<'a>,
    found: Found,
    /// The matches that could have fired, and cannot be probed.
    unseen: Vec<String>,
}

impl ProbedFile {
    fn tracking(&self, watch: Watch, language: &Option<Guard>) -> CallTracking {
        let exit = |(address, moment, tail_calls): (_, _, u8)| {
            Some(Station { event: self.event(address, moment)?, frame: 0, rank: tail_calls as i8 })
        };
        let helper = |(address, task)| Some((exit((address, Moment::Instruction, 0))?, task));
        CallTracking {
            language: language.clone(),
            check: watch.check,
            exits: watch.exits.into_iter().filter_map(exit).collect(),
            helpers: watch.helpers.into_iter().filter_map(helper).collect(),
            ..CallTracking::default()
        }
    }

    /// `entry` is how the instruction is watched, and `returns` how the returns of its function are.
    fn watching(
        &self,
        code: ProbedCode,
        entry: CallTracking,
        returns: Option<Watch>,
        point: Arc<str>,
    ) -> Option<Site> {
        let (event, callers) =
            (self.event(code.address, Moment::Instruction)?, entry.callers.clone());
        let Some(watch) = returns else { return Some(self.tracked(event, code, entry, point)) };
        let returns = self.tracking(watch, &entry.language);
        let first = returns.exits.first()?.event.clone();
        let tracking = CallTracking { entry: Some((event, Arc::new(entry))), callers, ..returns };
        Some(self.tracked(first, code, tracking, point))
    }

    fn tracked(
        &self,
        event: Event,
        code: ProbedCode,
        tracking: CallTracking,
        point: Arc<str>,
    ) -> Site {
        let (tracking, scope) = (Some(Arc::new(tracking)), VariableSource::Code(Arc::new(code)));
        Site { tracking, scope, ..self.site(event, point) }
    }
}

pub(super) fn sites(resolver: &Resolver, point: &Point) -> Matches {
    let pattern = point.pattern()?;
    resolver.search_programs(point, |programs| {
        let (mut collector, mut failure) = (Collector::new(resolver, point), None);
        for program in programs {
            let image = Image::Program(program.path.clone());
            let searched = CodeSearch::new(resolver, point, &image, program.prefix.clone())
                .and_then(|search| {
                    let disassembly = resolver
                        .disassembly(&program.path)
                        .map_err(|error| point.lacks("process", &error))?;
                    let search = CodeSearch { code: Some(&disassembly.code), ..search };
                    let mut hits = Vec::new();
                    let unseen = search.hits(pattern.as_ref(), &mut |hit| hits.push(hit))?;
                    collector.found.skipped.extend_from_slice(&unseen);
                    collector.unseen.extend(unseen);
                    for hit in collector.implementations(&disassembly, hits) {
                        let name = hit.function.clone();
                        let site = collector.site(&search, program, &disassembly, hit);
                        collector.add(&name, site);
                    }
                    if collector.found.is_empty() && failure.is_none() {
                        Err(search.no_match(pattern.as_ref()))
                    } else {
                        Ok(())
                    }
                });
            failure = failure.or(searched.err());
        }
        match failure {
            Some(error) if collector.found.is_empty() || programs.len() == 1 => Err(error),
            _ => collector.finish(),
        }
    })
}

pub(super) fn stubs(resolver: &Resolver, point: &Point) -> Matches {
    let pattern = Wildcard::new(&point.string("plt").unwrap_or("*".into()));
    let suffix = if point.has("return") { ".return" } else { "" };
    resolver.search_programs(point, |programs| {
        let (mut names, mut collector) = (Vec::new(), Collector::new(resolver, point));
        for program in programs {
            let lacks = |error| point.lacks("process", &error);
            let disassembly = resolver.disassembly(&program.path).map_err(lacks)?;
            for stub in program.elf.stubs().map_err(lacks)? {
                if !pattern.matches(&stub.name) {
                    names.push(stub.name);
                    continue;
                }
                let text = format!("{}.plt({}){suffix}", program.prefix, quoted(&stub.name));
                let (image, address) = (Image::Program(program.path.clone()), stub.address);
                let code = ProbedCode { image, address, position: None, as_declared: false };
                let returns = point
                    .has("return")
                    .then(|| disassembly.returns_to_callers(address, &stub.name))
                    .transpose();
                let site = returns.map(|returns| {
                    program.watching(code, CallTracking::default(), returns, text.into())
                });
                collector.add(
                    &stub.name,
                    site.map(|site| {
                        site.map(|site| Site { function: stub.name.as_str().into(), ..site })
                    }),
                );
            }
        }
        if collector.found.is_empty() {
            let error =
                point.error("plt", format!("no linkage stub matches {}", quoted(pattern.text())));
            let advice = "a static program has none, nor has one that is built with -fno-plt";
            return Err(if names.is_empty() {
                error.note(advice)
            } else {
                error.similar(pattern.text(), names)
            });
        }
        collector.finish()
    })
}

impl<'a> Collector<'a> {
    fn new(resolver: &'a Resolver<'a>, point: &'a Point<'a>) -> Collector<'a> {
        Collector { resolver, point, found: Found::default(), unseen: Vec::new() }
    }

    fn add(&mut self, name: &str, site: Result<Option<Site>, Obstacle>) {
        let obstacle = match site {
            Ok(site) => return self.found.sites.extend(site),
            Err(obstacle) => obstacle,
        };
        let text = format!("{name}: {}", obstacle.text());
        if obstacle != Obstacle::NeverCalled {
            self.unseen.push(text.clone());
        }
        self.found.skipped.push(text);
    }

    fn finish(mut self) -> Matches {
        self.point.warn_of(&self.unseen, &mut self.found);
        self.point.attachable(self.found)
    }

    /// Puts in place of each IFUNC the functions that it may pick, unless they match already.
    fn implementations<'h>(
        &mut self,
        disassembly: &'h Disassembly,
        hits: Vec<Hit<'h>>,
    ) -> Vec<Hit<'h>> {
        let symbols = disassembly.code.symbols();
        let is_indirect = |hit: &Hit| {
            hit.is_entry
                && symbols.at(hit.address).any(|it| {
                    it.indirect
                        && (it.source_name() == &*hit.function
                            || it.demangled().as_deref() == Some(&*hit.function))
                })
        };
        let (indirect, mut hits): (Vec<_>, Vec<_>) = hits.into_iter().partition(is_indirect);
        let mut taken: FxHashSet<u64> = hits.iter().map(|hit| hit.address).collect();
        for hit in indirect {
            match disassembly.implementations(hit.address) {
                Ok(all) => hits.extend(
                    all.into_iter().filter(|&address| taken.insert(address)).map(|address| Hit {
                        linkage_name: None,
                        address,
                        position: None,
                        symbol: symbols.function_around(address),
                        ..hit.clone()
                    }),
                ),
                Err(obstacle) => self.add(&hit.function, Err(obstacle)),
            }
        }
        hits
    }

    fn site(
        &self,
        search: &CodeSearch,
        program: &ProbedFile,
        disassembly: &Disassembly,
        hit: Hit,
    ) -> Result<Option<Site>, Obstacle> {
        let (returns, start) = (self.point.has("return"), hit.address);
        let as_declared = hit.is_entry && hit.symbol.is_none_or(|symbol| !symbol.is_clone());
        let mut code = ProbedCode {
            image: search.image.clone(),
            address: start,
            position: hit.position,
            as_declared,
        };
        let mut frame = 0;
        if let (Ok(dwarf), Some(position)) = (&search.dwarf, hit.position)
            && hit.is_entry
            && !returns
            && self.resolver.needs_prologue(&code)
            && let Ok(later) = dwarf.after_prologue(position)
        {
            frame = disassembly.frame(later.address);
            code = ProbedCode {
                address: later.address,
                position: Some(later),
                as_declared: false,
                ..code
            };
        }
        let (language, point) = (disassembly.language(start), hit.point.clone());
        let site = if let Some(call) = search.inlined_call(&hit).filter(|_| returns) {
            let returns =
                call.returns(&language, |address| program.event(address, Moment::Instruction))?;
            Some(program.tracked(returns.exits[0].event.clone(), code, returns, point))
        } else {
            let mut watch = Watch::default();
            if hit.is_entry {
                (code.address, watch) = disassembly.calls(code.address)?;
            } else {
                code.address = disassembly.probeable_for(code.address)?;
            }
            let returns = returns
                .then(|| disassembly.returns(start, code.address, &hit.function))
                .transpose()?;
            let callers = hit.caller_guards(code.address);
            let entry = CallTracking { frame, callers, ..program.tracking(watch, &language) };
            program.watching(code, entry, returns, point)
        };
        let is_inlined = hit.position.is_some_and(|position| position.is_inlined());
        // A static C++ function has its scopes only in its symbol.
        let own =
            hit.symbol.filter(|_| !is_inlined && hit.position.is_some()).map(|symbol| symbol.name);
        let full_name = hit
            .linkage_name
            .as_deref()
            .or(own)
            .and_then(|name| demangle(name, Spelling::Source))
            .map(Arc::from);
        Ok(site.map(|site| Site { function: hit.function, full_name, ..site }))
    }
}

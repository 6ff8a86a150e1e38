//! USDT marks: `process(...).provider(...).mark(...)`.

use std::sync::Arc;

use rtap_diagnostic::Diagnostic;
use rtap_ir::{Event, Moment};
use rtap_target::Image;

use super::Matches;
use super::programs::ProbedFile;
use crate::pattern::Wildcard;
use crate::point::{Point, list, quoted};
use crate::site::VariableSource;
use crate::{Found, Resolver, Site};

pub(super) fn sites(resolver: &Resolver, point: &Point) -> Matches {
    resolver.search_programs(point, |programs| sites_in(resolver, point, programs))
}

/// The kernel raises a semaphore in the first writable mapping that has its page of the file. That is
/// the wrong one until the dynamic linker has protected it. The runtime mends this for `-c`.
fn misses_new_processes(resolver: &Resolver, program: &ProbedFile, semaphore: u64) -> bool {
    let is_loaded = || {
        let programs = resolver.target.programs().into_iter();
        let has_it = |it: &rtap_target::Programs, pid| {
            it.of_process(pid).contains(&program.path)
                || it.loaded_by(pid).iter().any(|library| library.path == program.path)
        };
        programs
            .flat_map(|it| {
                resolver
                    .running_targets()
                    .into_iter()
                    .chain(resolver.named_processes())
                    .map(move |pid| (it, pid))
            })
            .any(|(it, pid)| has_it(it, pid))
    };
    program.elf.is_mapped_twice(semaphore) && !resolver.is_command(&program.path) && !is_loaded()
}

fn sites_in(resolver: &Resolver, point: &Point, programs: &[ProbedFile]) -> Matches {
    let written = point.string("mark").unwrap_or_default();
    // DTrace spells `__` as `-`.
    let names = [Wildcard::new(&written), Wildcard::new(&written.replace('-', "__"))];
    let provider = point.string("provider").map(|name| Wildcard::new(&name));
    let (mut found, mut others) = (Found::default(), Vec::new());
    for program in programs {
        for mark in program.elf.marks().map_err(|error| point.lacks("process", &error))? {
            if !names.iter().any(|name| name.matches(&mark.name))
                || provider.as_ref().is_some_and(|provider| !provider.matches(&mark.provider))
            {
                others.push(mark);
                continue;
            }
            let mut text = program.prefix.clone();
            if provider.is_some() {
                text += &format!(".provider({})", quoted(&mark.provider));
            }
            text += &format!(".mark({})", quoted(&mark.name));
            let semaphore = mark.semaphore.and_then(|address| program.elf.offset_of(address));
            let Some(mut event) = program.event(mark.address, Moment::Instruction) else {
                continue;
            };
            if let (Event::Uprobe { address, .. }, Some(offset)) = (&mut event, semaphore) {
                address.semaphore = offset;
                if !point.needs.listing
                    && found.warnings.is_empty()
                    && misses_new_processes(resolver, program, offset)
                {
                    let message = format!(
                        "this mark will not fire in a process that loads {} from now on",
                        program.path.display()
                    );
                    let cause = "its linker has put the semaphore in a page that is mapped twice, and the kernel raises the wrong copy";
                    let advice = "start the process first, and name it with -x; or link with -z separate-loadable-segments";
                    found.warnings.push(
                        Diagnostic::warning(message)
                            .at(point.span("mark"))
                            .note(cause)
                            .note(advice),
                    );
                }
            }
            let around = program.elf.symbols().function_around(mark.address);
            let function = around.map_or("", |symbol| symbol.source_name()).into();
            let full_name = around.and_then(|symbol| symbol.demangled()).map(Arc::from);
            let scope = VariableSource::Mark(program.path.clone(), Arc::new(mark));
            found.sites.push(Site {
                function,
                full_name,
                scope,
                ..program.site(event, text.into())
            });
        }
    }
    if !found.is_empty() {
        return Ok(found);
    }
    let (image, prefix) = (Image::Program(programs[0].path.clone()), &programs[0].prefix);
    if others.is_empty() {
        let error = point.error("mark", format!("{image} has no USDT marks"));
        return Err(
            error.note("they may be in one of its libraries: try .library(\"*\").mark(\"*\")")
        );
    }
    let mut providers: Vec<_> = others.iter().map(|mark| &mark.provider).collect();
    providers.sort_unstable();
    providers.dedup();
    let error = match provider.filter(|wanted| !providers.iter().any(|name| wanted.matches(name))) {
        Some(wanted) => point
            .error("provider", format!("no provider in {image} matches {}", quoted(wanted.text())))
            .note(format!("it has {}", list(&providers, 12))),
        None => point
            .error("mark", format!("no mark in {image} matches {}", quoted(&written)))
            .similar(&written, others.iter().map(|mark| &mark.name)),
    };
    Err(error.note(format!("list them with: rtap -l '{prefix}.provider(\"*\").mark(\"*\")'")))
}

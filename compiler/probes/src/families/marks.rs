//! USDT marks: `process(...).provider(...).mark(...)`.

use std::sync::Arc;

use rtap_target::Image;

use super::Matches;
use crate::pattern::Wildcard;
use crate::point::{Point, list, quoted};
use crate::site::VariableSource;
use crate::{Resolver, Site};

pub(super) fn sites(resolver: &Resolver, point: &Point) -> Matches {
    let written = point.string("mark").unwrap_or_default();
    // DTrace spells `__` as `-`.
    let names = [Wildcard::new(&written), Wildcard::new(&written.replace('-', "__"))];
    let provider = point.string("provider").map(|name| Wildcard::new(&name));
    let (programs, mut sites, mut others) = (resolver.programs(point)?, Vec::new(), Vec::new());
    for program in &programs {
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
            let site = program.site(mark.address, semaphore.unwrap_or(0), false, text.into());
            let around = program.elf.symbols().function_around(mark.address);
            let function = around.map_or("", |symbol| symbol.source_name()).into();
            let scope = VariableSource::Mark(program.path.clone(), Arc::new(mark));
            sites.extend(site.map(|site| Site { function, scope, ..site }));
        }
    }
    if !sites.is_empty() {
        return Ok(sites.into());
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

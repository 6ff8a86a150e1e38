//! Functions, statements and linkage stubs in user programs: uprobes.

use std::sync::Arc;

use rtap_ir::{Event, UserAddress};
use rtap_target::Image;

use super::Matches;
use super::code::{CodeSearch, Hit};
use super::programs::ProbedFile;
use crate::pattern::Wildcard;
use crate::point::{Point, quoted};
use crate::site::{ProbedCode, VariableSource};
use crate::{Found, Resolver, Runs, Site};

/// The dynamic linker and the kernel jump to these. What a return probe would take for the return
/// address, and replace, is something else.
const NEVER_CALLED: [&str; 4] = ["_start", "_dl_start_user", "_dl_runtime_*", "__restore_rt"];
/// These return twice or elsewhere, or depend on who called them, and a return probe breaks them. The
/// C library has each under further names, which start with `_`.
const RETURN_SENSITIVE: [&str; 8] =
    ["setjmp", "sigsetjmp", "vfork", "libc_vfork", "getcontext", "swapcontext", "dlsym", "dlvsym"];

impl ProbedFile {
    pub(super) fn site(
        &self,
        address: u64,
        semaphore: u64,
        returns: bool,
        point: Arc<str>,
    ) -> Option<Site> {
        let offset = self.elf.offset_of(address).filter(|_| self.elf.is_code(address))?;
        let address = UserAddress { path: self.path.clone(), offset, semaphore };
        Some(Site {
            module: self.path.to_string_lossy().into(),
            guard: self.guard.clone(),
            ..Site::new(Runs::Kernel(Event::Uprobe { address, returns }), point)
        })
    }

    fn refuses_return(&self, function: &str) -> Option<&'static str> {
        if self.elf.has_section(".gopclntab") {
            Some("a return probe would crash a Go program, whose stacks move")
        } else if NEVER_CALLED.iter().any(|name| Wildcard::new(name).matches(function)) {
            Some("it is not called, so it has no return")
        } else {
            let plain = function.trim_start_matches('_').split('@').next().unwrap_or_default();
            RETURN_SENSITIVE.contains(&plain).then_some("a return probe would break it")
        }
    }
}

pub(super) fn sites(resolver: &Resolver, point: &Point) -> Matches {
    let (pattern, programs) = (point.pattern()?, resolver.programs(point)?);
    let (mut found, mut failure) = (Found::default(), None);
    for program in &programs {
        let image = Image::Program(program.path.clone());
        let searched =
            CodeSearch::new(resolver, point, &image, program.prefix.clone()).and_then(|search| {
                search.run(pattern.as_ref(), &mut |hit| {
                    attach(resolver, &search, program, hit, &mut found)
                })?;
                if found.is_empty() && failure.is_none() {
                    Err(search.no_match(pattern.as_ref()))
                } else {
                    Ok(())
                }
            });
        failure = failure.or(searched.err());
    }
    match failure {
        Some(error) if found.is_empty() || programs.len() == 1 => Err(error),
        _ => point.attachable(found),
    }
}

fn attach(
    resolver: &Resolver,
    search: &CodeSearch,
    program: &ProbedFile,
    hit: Hit,
    found: &mut Found,
) {
    let (returns, name) = (search.point.has("return"), &hit.function);
    if hit.is_entry && search.symbols.at(hit.address).any(|symbol| symbol.indirect) {
        let why = "it is an IFUNC, which only picks an implementation when the program starts";
        let advice = format!("probe \"__{name}_*\", or the caller's .plt(\"{name}\")");
        return found.skipped.push(format!("{name}: {why}; {advice}"));
    }
    let aliases = || search.symbols.at(hit.address).map(|symbol| symbol.name);
    let refusal = || aliases().chain([&**name]).find_map(|name| program.refuses_return(name));
    if returns && let Some(why) = refusal() {
        return found.skipped.push(format!("{name}: {why}"));
    }
    let as_declared = hit.is_entry && hit.symbol.is_none_or(|symbol| !symbol.is_clone());
    let (image, address, position) = (search.image.clone(), hit.address, hit.position);
    let mut code = ProbedCode { image, address, position, as_declared };
    if let (Ok(dwarf), Some(start)) = (&search.dwarf, position)
        && hit.is_entry
        && !returns
        && resolver.needs_prologue(&code)
        && let Ok(later) = dwarf.after_prologue(start)
    {
        code = ProbedCode {
            address: later.address,
            position: Some(later),
            as_declared: false,
            ..code
        };
    }
    let site = program.site(code.address, 0, returns, hit.point);
    found.sites.extend(site.map(|site| Site {
        function: hit.function,
        scope: VariableSource::Code(Arc::new(code)),
        ..site
    }));
}

pub(super) fn stubs(resolver: &Resolver, point: &Point) -> Matches {
    let pattern = Wildcard::new(&point.string("plt").unwrap_or("*".into()));
    let (returns, mut names, mut found) = (point.has("return"), Vec::new(), Found::default());
    for program in resolver.programs(point)? {
        for stub in program.elf.stubs().map_err(|error| point.lacks("process", &error))? {
            if !pattern.matches(&stub.name) {
                names.push(stub.name);
            } else if let Some(why) = program.refuses_return(&stub.name).filter(|_| returns) {
                found.skipped.push(format!("{}: {why}", stub.name));
            } else {
                let suffix = if returns { ".return" } else { "" };
                let text = format!("{}.plt({}){suffix}", program.prefix, quoted(&stub.name));
                let (image, address) = (Image::Program(program.path.clone()), stub.address);
                let code = ProbedCode { image, address, position: None, as_declared: false };
                let scope = VariableSource::Code(Arc::new(code));
                let site = program.site(address, 0, returns, text.into());
                found.sites.extend(site.map(|site| Site {
                    function: stub.name.into(),
                    scope,
                    ..site
                }));
            }
        }
    }
    if found.is_empty() {
        let error =
            point.error("plt", format!("no linkage stub matches {}", quoted(pattern.text())));
        let advice = "a static program has none, nor has one that is built with -fno-plt";
        return Err(if names.is_empty() {
            error.note(advice)
        } else {
            error.similar(pattern.text(), names)
        });
    }
    point.attachable(found)
}

//! Functions and statements in the kernel and its modules: kprobes, or fentry and fexit.

use std::cell::LazyCell;
use std::sync::Arc;

use rtap_diagnostic::Diagnostic;
use rtap_ir::{Event, KernelAddress};
use rtap_target::{
    BtfKind, Image, KernelFeature, Presence, ProgramCode, Symbol, SymbolIndex, Traceability,
};
use rustc_hash::FxHashMap;

use super::Matches;
use super::code::{CodeSearch, Hit};
use crate::calls::Obstacle;
use crate::pattern::{FunctionPattern, Wildcard};
use crate::point::{Point, quoted};
use crate::site::{CallTracking, ProbedCode, VariableSource, address_of};
use crate::{Found, Resolver, Runs, Site};

const SOURCE_MOVES: &str = include_str!("../../data/source-moves.txt");

/// The kernel, or one of the modules that a point names.
pub(super) struct KernelImage {
    pub image: Image,
    /// `kernel`, or the module's name.
    pub name: Arc<str>,
    /// For a module that is built in: its place in the source, such as `fs/ext4/ext4`.
    pub built_in: Option<String>,
}

impl Resolver<'_> {
    pub(super) fn kernel_parts(&self, point: &Point) -> Result<Vec<KernelImage>, Diagnostic> {
        let Some(written) = point.string("module") else {
            return Ok(vec![KernelImage {
                image: Image::Kernel,
                name: "kernel".into(),
                built_in: None,
            }]);
        };
        let base = written.rsplit('/').next().unwrap_or_default();
        let pattern =
            Wildcard::new(&base.split(".ko").next().unwrap_or_default().replace('-', "_"));
        let modules = self.target.modules();
        let matching = modules.iter().filter(|module| pattern.matches(&module.name));
        // A wildcard means the modules that can be probed now. `*` does not mean the kernel itself.
        let usable = matching.filter(|module| match module.presence {
            Presence::Loaded => true,
            Presence::BuiltIn => pattern.text() != "*",
            Presence::Installed => pattern.exact().is_some() || !self.target.is_running(),
        });
        let part = |module: &rtap_target::KernelModule| {
            let (name, built_in) = (module.name.clone(), module.presence == Presence::BuiltIn);
            let image = if built_in { Image::Kernel } else { Image::Module(name.clone()) };
            KernelImage {
                image,
                name,
                built_in: built_in.then(|| module.source().unwrap_or_default().to_owned()),
            }
        };
        let parts: Vec<_> = usable.map(part).collect();
        if parts.is_empty() {
            let error = point.error("module", format!("no module matches {}", quoted(&written)));
            let error = error.similar(pattern.text(), modules.iter().map(|module| &module.name));
            return Err(error.note("`lsmod` lists the loaded modules"));
        }
        Ok(parts)
    }
}

impl KernelImage {
    /// Whether a compiled file belongs to the built-in module. One that is named after its folder has
    /// all of that folder, and one that shares a folder has the files that start with its name.
    fn owns(&self, file: &str) -> bool {
        let Some(source) = &self.built_in else { return true };
        let (folder, name) = source.rsplit_once('/').unwrap_or_default();
        let is_namesake = folder.rsplit('/').next().is_some_and(|last| name.ends_with(last));
        let start = if is_namesake { format!("{folder}/") } else { source.clone() };
        let (file, start) =
            (format!("/{file}").replace('-', "_"), format!("/{start}").replace('-', "_"));
        file.contains(&start)
    }
}

pub(super) fn sites(resolver: &Resolver, point: &Point) -> Matches {
    let (pattern, parts) = (point.pattern()?, resolver.kernel_parts(point)?);
    let (mut found, mut failure) = (Found::default(), None);
    for part in &parts {
        // Finding suggestions is slow, and pointless for one module among many.
        match sites_in(resolver, point, part, pattern.as_ref(), parts.len() == 1) {
            Ok(more) => found.append(more),
            Err(error) => failure = failure.or(Some(error)),
        }
    }
    if found.is_empty() {
        let message = format!("no {} in these modules matches", point.subject());
        return Err(failure.unwrap_or_else(|| point.error(point.subject(), message)));
    }
    point.attachable(found)
}

fn sites_in(
    resolver: &Resolver,
    point: &Point,
    part: &KernelImage,
    pattern: Option<&FunctionPattern>,
    explain: bool,
) -> Matches {
    let prefix = match (point.has("kprobe"), point.has("module")) {
        (false, false) => "kernel".to_owned(),
        (false, true) => format!("module({})", quoted(&part.name)),
        (true, false) => "kprobe".to_owned(),
        (true, true) => format!("kprobe.module({})", quoted(&part.name)),
    };
    let owns = |file: &str| part.owns(file);
    let search = CodeSearch::new(resolver, point, &part.image, prefix)?;
    let code = machine_code(&search)?;
    let mut search = CodeSearch { code: code.as_ref(), ..search };
    search.units = part.built_in.is_some().then_some(&owns);
    let mut found = attach(resolver, &search, part, pattern)?;
    if let Some(pattern) = pattern.filter(|_| found.is_empty()) {
        found = attach_moved(resolver, &search, part, pattern)?;
    }
    if found.is_empty() && explain {
        return Err(search.no_match(pattern));
    }
    Ok(found)
}

/// The kernel's instructions, if the point needs them.
fn machine_code(search: &CodeSearch) -> Result<Option<ProgramCode>, Diagnostic> {
    let point = search.point;
    let feature = match point.has("inline") && point.has("return") {
        true => "`.inline.return`",
        false if point.has_callees() => "`.callee`",
        false => return Ok(None),
    };
    if *search.image != Image::Kernel {
        let error = point.error(
            "module",
            format!("{feature} cannot read a module's code, which is not linked yet"),
        );
        return Err(
            error.note("probe the line of the call, or the one after it, with `.statement`")
        );
    }
    Ok(Some(ProgramCode::new(search.dwarf_for(feature)?.elf().clone(), search.symbols.clone())))
}

/// Tries the new path of a source file that has moved.
fn attach_moved(
    resolver: &Resolver,
    search: &CodeSearch,
    part: &KernelImage,
    pattern: &FunctionPattern,
) -> Matches {
    let (Some(file), None) = (&pattern.file, &pattern.lines) else { return Ok(Found::default()) };
    for row in SOURCE_MOVES.lines().filter(|line| !line.starts_with('#')) {
        let [old, new, since] = row.split_whitespace().collect::<Vec<_>>()[..] else { continue };
        // `fs/*.c` does not name the files that have left fs/.
        if !file.matches_path(old) || file.text().trim_end_matches('*').contains(['*', '?']) {
            continue;
        }
        let moved = FunctionPattern { file: Some(Wildcard::new(new)), ..pattern.clone() };
        let mut found = attach(resolver, search, part, Some(&moved))?;
        if !found.is_empty() {
            let message = format!("{old} became {new} in Linux {since}: probing that instead");
            found
                .warnings
                .push(Diagnostic::warning(message).at(search.point.span(search.point.subject())));
            return Ok(found);
        }
    }
    Ok(Found::default())
}

/// What is known of a symbol that has sites in it.
struct HostSymbol {
    address: KernelAddress,
    reach: Traceability,
}

fn attach(
    resolver: &Resolver,
    search: &CodeSearch,
    part: &KernelImage,
    pattern: Option<&FunctionPattern>,
) -> Matches {
    let (target, point, symbols) = (resolver.target, search.point, &*search.symbols);
    let (returns, exact) = (point.has("return"), pattern.is_none_or(|p| p.name.exact().is_some()));
    let no_kprobes = !target.has(KernelFeature::Kprobes);
    let anywhere = point.needs.listing || target.has(KernelFeature::KprobesInNotrace);
    // Without debuginfo the list comes from the kernel, and is slow to get. One name is just tried.
    let traceable =
        (search.dwarf.is_ok() || !exact).then(|| target.traceable(&part.image)).flatten();
    let reach =
        |symbol: &Symbol| traceable.as_ref().map_or(Traceability::Ftrace, |all| all.reach(symbol));
    let init_code = LazyCell::new(|| {
        let id = |name| symbols.named(name).first().map_or(SymbolIndex(0), |symbol| symbol.id);
        id("_sinittext")..id("_einittext")
    });
    let is_freed = |symbol: &Symbol| match &search.dwarf {
        Ok(dwarf) => dwarf.elf().section_at(symbol.address).is_some_and(|section| {
            section.starts_with(".init") || (part.image == Image::Kernel && section != ".text")
        }),
        Err(_) => init_code.contains(&symbol.id),
    };
    // Only debuginfo says which functions are those of a built-in module.
    let by_prefix = part.built_in.is_some() && search.dwarf.is_err() && !exact;

    let (mut found, mut hosts) =
        (Found::default(), FxHashMap::<SymbolIndex, Option<HostSymbol>>::default());
    let inside = |address| {
        let symbol = symbols.function_around(address)?;
        let address = KernelAddress {
            offset: address - symbol.address,
            ..address_of(&part.image, symbols, &symbol)
        };
        let entry =
            address.offset == 0 && !symbol.is_fragment() && reach(&symbol) == Traceability::Ftrace;
        Some(Event::Kprobe { address, entry, returns: false })
    };
    let unseen = search.hits(pattern, &mut |hit: Hit| {
        // The body of a weak function that was overridden has no symbol, and never runs.
        let Some(symbol) = hit.symbol else { return };
        if by_prefix && !hit.function.trim_start_matches('_').starts_with(&*part.name) {
            return;
        }
        let host = hosts.entry(symbol.id).or_insert_with(|| {
            (!symbol.is_marker() && !is_freed(&symbol)).then(|| HostSymbol {
                address: address_of(&part.image, symbols, &symbol),
                // The kernel judges a piece such as `name.cold` by the function that it came from.
                reach: match (reach(&symbol), symbols.named(symbol.source_name()).first()) {
                    (Traceability::Notrace, Some(whole)) if symbol.is_fragment() => reach(whole),
                    (own, _) => own,
                },
            })
        });
        let Some(host) = host else { return };
        let address = KernelAddress { offset: hit.address - symbol.address, ..host.address.clone() };
        let starts = address.offset == 0 && !symbol.is_fragment();
        let as_declared = hit.is_entry && starts && !symbol.is_clone();
        let event = match host.reach {
            Traceability::Blacklisted => Err("the kernel forbids probes in it"),
            Traceability::Notrace if !anywhere => Err("it is in code that is compiled without tracing (notrace)"),
            _ if no_kprobes || point.needs.typed_arguments => {
                let usable = as_declared && address.duplicate.is_none();
                usable.then(|| trampoline(resolver, part, symbol.name, returns)).flatten().ok_or(
                    if no_kprobes {
                        "this kernel has no kprobes, and fentry reaches only functions that BTF describes"
                    } else {
                        "this handler needs fentry, which reaches only functions that BTF describes"
                    },
                )
            }
            reach => Ok(Event::Kprobe { address, entry: starts && reach == Traceability::Ftrace, returns }),
        };
        let as_declared = as_declared && (hit.position.is_some() || host.address.duplicate.is_none());
        let (image, address, position) = (part.image.clone(), hit.address, hit.position);
        let tracked = event.and_then(|event| match search.inlined_call(&hit).filter(|_| returns) {
            Some(call) => call.returns(&None, inside).map(|it| (it.exits[0].event.clone(), Some(it))).map_err(Obstacle::text),
            None if hit.callers.is_empty() => Ok((event, None)),
            None => Ok((event, Some(CallTracking { callers: hit.caller_guards(address), ..CallTracking::default() }))),
        });
        match tracked {
            Ok((event, tracking)) => found.sites.push(Site {
                runs: Runs::Kernel(event),
                point: hit.point,
                function: hit.function,
                module: part.name.clone(),
                guard: None,
                full_name: None,
                is_anywhere: false,
                is_first: false,
                tracking: tracking.map(Arc::new),
                scope: VariableSource::Code(Arc::new(ProbedCode { image, address, position, as_declared })),
            }),
            Err(why) if hit.is_entry => found.skipped.push(format!("{}: {why}", hit.function)),
            Err(why) => found.skipped.push(format!("{} in {}: {why}", hit.function, symbol.name)),
        }
    })?;
    found.skipped.extend(unseen);
    if search.code.is_some() {
        point.warn_of(&found.skipped.clone(), &mut found);
    }
    if by_prefix && !found.is_empty() {
        let name = &part.name;
        let message = format!(
            "{name} is built in: without debuginfo, only functions named {name}* are probed"
        );
        found.warnings.push(Diagnostic::warning(message).at(point.span("module")));
    }
    Ok(found)
}

fn trampoline(resolver: &Resolver, part: &KernelImage, name: &str, returns: bool) -> Option<Event> {
    let btf_id = *resolver.target.btf(&part.image).ok()?.find(BtfKind::Function, name).first()?;
    Some(Event::Trampoline {
        module: part.image.module().cloned(),
        name: name.into(),
        btf_id,
        returns,
    })
}

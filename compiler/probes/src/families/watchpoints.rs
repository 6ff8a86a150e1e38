//! Hardware watchpoints: `kernel.data` and `process.data`.

use std::sync::Arc;

use rtap_diagnostic::Diagnostic;
use rtap_ir::{PerfEvent, Watch};
use rtap_target::{Image, Symbol, Symbols};

use super::Matches;
use super::perf::{positive, site};
use crate::Resolver;
use crate::point::Point;
use crate::site::address_of;

fn symbols(resolver: &Resolver, point: &Point, image: &Image) -> Result<Arc<Symbols>, Diagnostic> {
    resolver.target.symbols(image).map_err(|error| point.lacks("data", &error))
}

fn variable<'s>(
    point: &Point,
    name: &str,
    image: &Image,
    symbols: &'s Symbols,
) -> Result<Symbol<'s>, Diagnostic> {
    symbols.named(name).into_iter().max_by_key(|symbol| symbol.global).ok_or_else(|| {
        let data = symbols.iter().filter(|symbol| !symbol.code).map(|symbol| symbol.name);
        point.error("data", format!("{image} has no variable \"{name}\"")).similar(name, data)
    })
}

/// Where the variable's `size` is not known, every write still touches its first byte.
fn watch(point: &Point, size: u64) -> Result<Watch, Diagnostic> {
    let usual = if matches!(size, 2 | 4 | 8) { size } else { 1 };
    match positive(point, "length")?.unwrap_or(usual) {
        length @ (1 | 2 | 4 | 8) => Ok(Watch { length: length as u8, on_read: point.has("rw") }),
        _ => Err(point.error("length", "a watchpoint covers 1, 2, 4 or 8 bytes")),
    }
}

pub(super) fn in_kernel(resolver: &Resolver, point: &Point) -> Matches {
    let (mut symbol, mut size) = (None, 0);
    if let Some(name) = point.string("data") {
        let symbols = symbols(resolver, point, &Image::Kernel)?;
        let found = variable(point, &name, &Image::Kernel, &symbols)?;
        (symbol, size) = (Some(address_of(&Image::Kernel, &symbols, &found)), found.size);
    }
    let offset = point.number("data").unwrap_or(0) as u64;
    let event = PerfEvent::Watchpoint { symbol, offset, watch: watch(point, size)? };
    Ok(vec![site(point, event)].into())
}

pub(super) fn in_process(resolver: &Resolver, point: &Point) -> Matches {
    let programs = resolver.executables(point)?;
    let (mut file, mut address, mut size) = (None, point.number("data").unwrap_or(0) as u64, 0);
    if let Some(name) = point.string("data") {
        let [program] = &programs[..] else {
            let error = point.error("data", "the targets run more than one program");
            return Err(error.note("name one process: process(PID).data(...)"));
        };
        let image = Image::Program(program.path.clone());
        let symbols = symbols(resolver, point, &image)?;
        let found = variable(point, &name, &image, &symbols)?;
        (file, address, size) = (Some(program.path.clone()), found.address, found.size);
    }
    let (process, watch) = (programs.first().and_then(|it| it.pid), watch(point, size)?);
    Ok(vec![site(point, PerfEvent::UserWatchpoint { process, file, address, watch })].into())
}

//! Which kernel functions take probes. The kernel refuses those that ftrace cannot reach, and those
//! on its kprobe blacklist.

use std::ops::Range;

use rustc_hash::FxHashSet;

use crate::{Elf, POINTER_SIZE, Symbol};
use rtap_images::bytes::u64_at;

/// The parts of vmlinux that no kprobe may be in, by their bounding symbols.
const FORBIDDEN: [&str; 4] =
    ["__kprobes_text", "__noinstr_text", "__entry_text", "__irqentry_text"];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Traceability {
    Ftrace,
    /// It is compiled without the call that ftrace patches.
    Notrace,
    Blacklisted,
}

pub struct Traceable(Evidence);

enum Evidence {
    /// From the image's own tables, for the addresses of its ELF symbols. Both lists are sorted.
    Tables { calls: Vec<u64>, blacklist: Vec<u64>, forbidden: Vec<Range<u64>> },
    /// From the running kernel.
    Names { functions: FxHashSet<String>, blacklist: FxHashSet<String> },
}

impl Traceable {
    pub(crate) fn of_image(elf: &Elf) -> Option<Traceable> {
        let between = |start: &str, end: &str| {
            let address = |name| Some(elf.symbols().named(name).first()?.address);
            Some(address(start)?..address(end)?)
        };
        let table = |section: &str, name: &str| {
            let bytes = match elf.data(section).ok()? {
                Some(bytes) => bytes,
                None => {
                    elf.pointers(between(&format!("__start{name}"), &format!("__stop{name}"))?)?
                }
            };
            let mut addresses: Vec<_> =
                bytes.chunks(POINTER_SIZE.into()).filter_map(|word| u64_at(word, 0)).collect();
            addresses.sort_unstable();
            Some(addresses)
        };
        let mut calls = table("__mcount_loc", "_mcount_loc")
            .or_else(|| table("__patchable_function_entries", "_mcount_loc"))?;
        let lead = elf.architecture().ftrace_lead;
        calls.iter_mut().for_each(|call| *call = call.saturating_add(lead));
        let blacklist = table("_kprobe_blacklist", "_kprobe_blacklist").unwrap_or_default();
        let part = |name| between(&format!("{name}_start"), &format!("{name}_end"));
        let forbidden = FORBIDDEN.iter().filter_map(part).collect();
        Some(Traceable(Evidence::Tables { calls, blacklist, forbidden }))
    }

    /// From `available_filter_functions` and `kprobes/blacklist`.
    pub(crate) fn of_lists(functions: &str, blacklist: &str) -> Traceable {
        let column = |text: &str, index| {
            let names = text.lines().filter_map(|line| line.split_whitespace().nth(index));
            names.map(str::to_owned).collect()
        };
        let (functions, blacklist) = (column(functions, 0), column(blacklist, 1));
        Traceable(Evidence::Names { functions, blacklist })
    }

    pub fn reach(&self, function: &Symbol) -> Traceability {
        let (blacklisted, traced) = match &self.0 {
            Evidence::Tables { calls, blacklist, forbidden } => {
                let start = function.address;
                let call = calls.get(calls.partition_point(|&call| call < start));
                (
                    blacklist.binary_search(&start).is_ok()
                        || forbidden.iter().any(|part| part.contains(&start)),
                    call.is_some_and(|call| call - start < function.size),
                )
            }
            Evidence::Names { functions, blacklist } => {
                (blacklist.contains(function.name), functions.contains(function.name))
            }
        };
        match (blacklisted, traced) {
            (true, _) => Traceability::Blacklisted,
            (false, true) => Traceability::Ftrace,
            (false, false) => Traceability::Notrace,
        }
    }
}

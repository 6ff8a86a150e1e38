//! The addresses of kernel symbols, from `/proc/kallsyms`. Reading that is slow, so it is done at
//! most once, and only on demand.

use std::sync::OnceLock;

use rtap_ir::KernelAddress;
use rustc_hash::FxHashMap;

use crate::Error;

/// A module, if any, and a name.
type Name = (Option<&'static str>, &'static str);

pub(crate) struct Kallsyms {
    addresses: FxHashMap<Name, u64>,
    /// In ascending order, for the names that several symbols have.
    duplicates: FxHashMap<Name, Vec<u64>>,
}

impl Kallsyms {
    pub fn get() -> &'static Kallsyms {
        static SYMBOLS: OnceLock<Kallsyms> = OnceLock::new();
        let read = || std::fs::read_to_string("/proc/kallsyms").unwrap_or_default().leak();
        SYMBOLS.get_or_init(|| Kallsyms::parse(read()))
    }

    fn parse(text: &'static str) -> Kallsyms {
        let mut symbols =
            Kallsyms { addresses: Default::default(), duplicates: Default::default() };
        symbols.addresses.reserve(text.len() / 48);
        for (name, address) in text.lines().filter_map(parse_line) {
            if let Some(other) = symbols.addresses.insert(name, address) {
                symbols.duplicates.entry(name).or_insert_with(|| vec![other]).push(address);
            }
        }
        symbols.duplicates.values_mut().for_each(|addresses| addresses.sort_unstable());
        symbols
    }

    /// Whether the symbol is there, and its name is enough to tell it from all others.
    pub fn is_only_one(&self, address: &KernelAddress) -> bool {
        let addresses: &FxHashMap<_, _> = &self.addresses;
        let has = |module| addresses.contains_key(&(module, &*address.symbol));
        address.duplicate.is_none()
            && has(address.module.as_deref())
            && (address.module.is_none() || !has(None))
    }

    pub fn resolve(&self, address: &KernelAddress) -> Result<u64, Error> {
        let name = (address.module.as_deref(), &*address.symbol);
        // Shortens the keys' lifetime to that of `name`.
        let (addresses, duplicates): (&FxHashMap<_, _>, &FxHashMap<_, _>) =
            (&self.addresses, &self.duplicates);
        let found = match duplicates.get(&name) {
            Some(all) => all.get(address.duplicate.unwrap_or(0) as usize),
            None => addresses.get(&name),
        };
        match (found, &address.module) {
            (Some(0), _) => Err(Error::error("the kernel hides the addresses of its symbols")
                .note("run as root or with CAP_SYSLOG, and keep kernel.kptr_restrict below 2")),
            (Some(base), _) => Ok(base.wrapping_add(address.offset)),
            (None, None) => Err(Error::error(format!("/proc/kallsyms has no symbol `{}`", name.1))),
            (None, Some(module)) => {
                Err(Error::error(format!("module {module} is not loaded, or lacks the symbol"))
                    .note(format!("load it for `{}` with: modprobe {module}", name.1)))
            }
        }
    }
}

/// `ffffffffc0a01000 t name\t[module]`
fn parse_line(line: &'static str) -> Option<(Name, u64)> {
    let address = u64::from_str_radix(line.get(..16)?, 16).ok()?;
    let name = match line.get(19..)?.split_once("\t[") {
        Some((name, module)) => (module.strip_suffix(']'), name),
        None => (None, &line[19..]),
    };
    Some((name, address))
}

//! The addresses of kernel symbols, from `/proc/kallsyms`. Reading that is slow, so it is done at
//! most once, and only on demand.

use std::sync::OnceLock;

use rtap_images::{Kallsyms, Symbol};
use rtap_ir::KernelAddress;

use crate::Error;

fn find(module: Option<&str>, address: &KernelAddress) -> Option<Symbol<'static>> {
    static LIST: OnceLock<Kallsyms> = OnceLock::new();
    let symbols = LIST.get_or_init(Kallsyms::running).symbols(module)?;
    symbols.nth_named(&address.symbol, address.duplicate)
}

/// Whether the symbol is there, and its name is enough to tell it from all others.
pub(crate) fn is_only_one(address: &KernelAddress) -> bool {
    address.duplicate.is_none()
        && find(address.module.as_deref(), address).is_some()
        && (address.module.is_none() || find(None, address).is_none())
}

pub(crate) fn resolve(address: &KernelAddress) -> Result<u64, Error> {
    let (module, name) = (address.module.as_deref(), &address.symbol);
    match (find(module, address).map(|symbol| symbol.address), module) {
        (Some(0), _) => Err(Error::error("the kernel hides the addresses of its symbols")
            .note("run as root or with CAP_SYSLOG, and keep kernel.kptr_restrict below 2")),
        (Some(base), _) => Ok(base.wrapping_add(address.offset)),
        (None, None) => Err(Error::error(format!("/proc/kallsyms has no symbol `{name}`"))),
        (None, Some(module)) => {
            Err(Error::error(format!("module {module} is not loaded, or lacks the symbol"))
                .note(format!("load it for `{name}` with: modprobe {module}")))
        }
    }
}

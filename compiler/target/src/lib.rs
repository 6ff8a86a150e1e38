//! What the compiler knows about kernels and programs, behind the [`Target`] interface.
//!
//! Everything is read when it is first asked for, and none of it needs privilege. The files are not
//! trusted: a corrupt one gives an [`Error`]. `rtap-images` finds and opens the files, and this
//! crate reads their DWARF and their types. It knows nothing of scripts or probe points.

mod btf;
pub mod dwarf;
mod features;
mod fixed;
mod machine;
mod memo;
#[cfg(test)]
mod tests;
mod traceable;
mod tracefs;
mod types;

use std::fmt;
use std::path::Path;
use std::sync::Arc;

use rtap_ir::{Architecture, Paging};

pub use rtap_images::{
    Body, Btf, BtfKind, BuildId, Condition, Destination, Elf, Error, Flow, Instruction,
    KernelModule, Mark, POINTER_SIZE, Presence, ProgramCode, Programs, Progress, Result, ResultUse,
    SharedLibrary, Spelling, Symbol, SymbolIndex, Symbols, TailCall, ThreadBlock, demangle,
    distinct_files,
};

pub use btf::BtfTypes;
pub use dwarf::Dwarf;
pub use features::KernelFeature;
pub use fixed::Fixed;
pub use machine::Machine;
pub use memo::Memo;
pub use traceable::{Traceability, Traceable};
pub use tracefs::Subsystems;
pub use types::{DataType, Member, Parameter, Prototype, Shape, Tag};

/// Code that has symbols and types of its own.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Image {
    Kernel,
    /// A loadable module, with `_` for any `-` in its name.
    Module(Arc<str>),
    /// A user program or library.
    Program(Arc<Path>),
}

/// A kernel, and the programs that run on it.
pub trait Target {
    /// As `uname -r` prints it.
    fn release(&self) -> &str;
    fn architecture(&self) -> &'static Architecture;
    fn paging(&self) -> Paging {
        if self.is_running() {
            return rtap_images::running_paging();
        }
        let number = |name| self.config(name)?.parse::<u32>().ok();
        let (usual, shift) = (Paging::default(), number("CONFIG_PAGE_SHIFT"));
        Paging {
            page_shift: shift.or(number("CONFIG_ARM64_PAGE_SHIFT")).unwrap_or(usual.page_shift),
            address_bits: number("CONFIG_ARM64_VA_BITS").unwrap_or(usual.address_bits),
        }
    }
    /// The value of an option such as `CONFIG_HZ`, without quotes, if it is set.
    fn config(&self, name: &str) -> Option<String>;
    fn has(&self, feature: KernelFeature) -> bool {
        feature.is_in(self)
    }
    /// The CPUs that there can be, if this is the kernel that runs now.
    fn cpus(&self) -> Option<u32> {
        let list = self.setting("/sys/devices/system/cpu/possible")?;
        Some(list.rsplit(['-', ',']).next()?.trim().parse::<u32>().ok()? + 1)
    }
    /// Whether this is the kernel that runs now.
    fn is_running(&self) -> bool;
    /// A value of the running kernel, by its path under `/proc` or `/sys`.
    fn setting(&self, path: &str) -> Option<String>;
    fn modules(&self) -> &[KernelModule];
    fn btf(&self, image: &Image) -> Result<Arc<Btf>>;
    fn dwarf(&self, image: &Image) -> Result<Arc<Dwarf>>;
    /// The best symbols that there are. Their addresses may be hidden, but not their order.
    fn symbols(&self, image: &Image) -> Result<Arc<Symbols>>;
    /// Which functions of the kernel or of a module take probes, if that can be known.
    fn traceable(&self, image: &Image) -> Option<Arc<Traceable>>;
    /// The subsystem of each tracepoint, if the kernel tells.
    fn subsystems(&self) -> Option<&Subsystems>;
    /// Where programs are looked up, if the target has any.
    fn programs(&self) -> Option<&Programs>;
    fn program(&self, path: &Arc<Path>) -> Result<Arc<Elf>>;
}

impl Image {
    /// The module's name, if it is one.
    pub fn module(&self) -> Option<&Arc<str>> {
        match self {
            Image::Module(name) => Some(name),
            Image::Kernel | Image::Program(_) => None,
        }
    }
}

impl fmt::Display for Image {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Image::Kernel => f.write_str("the kernel"),
            Image::Module(name) => write!(f, "module {name}"),
            Image::Program(path) => path.display().fmt(f),
        }
    }
}

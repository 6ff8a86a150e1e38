//! Reads kernels, programs and libraries, and finds their files. The compiler and the runtime both
//! ask here, so they cannot disagree on a name, an address or a debug file.
//!
//! The files are not trusted: a corrupt one gives an [`Error`]. This crate knows nothing of scripts,
//! of eBPF, or of what DWARF says.

mod btf;
pub mod bytes;
mod debuginfo;
mod debuginfod;
mod demangle;
mod elf;
mod error;
mod kernel;
mod labels;
mod linker;
mod mappings;
mod names;
mod programs;
mod symbols;

pub use btf::{Btf, BtfKind, BtfMember, BtfRecord, BtfWriter};
pub use debuginfo::DebugFiles;
pub use debuginfod::{Debuginfod, Progress};
pub use demangle::{Spelling, demangle};
pub use elf::{Elf, Mark, POINTER_SIZE, Section, Segment, Stub, SymbolEntry, SymbolKind};
pub use error::{Error, Result};
pub use kernel::{
    Kallsyms, KallsymsLine, KernelFiles, LoadedModule, Module, Presence, loaded_modules,
};
pub use labels::{Label, Labels};
pub use linker::{Library, Linker};
pub use mappings::Mapping;
pub use programs::Programs;
pub use symbols::{Symbol, SymbolId, Symbols};

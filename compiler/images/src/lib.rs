//! Reads kernels, programs and libraries, and finds their files. The compiler and the runtime both
//! ask here, so they cannot disagree on a name, an address or a debug file.
//!
//! The files are not trusted: a corrupt one gives an [`Error`]. This crate knows nothing of scripts,
//! of eBPF, or of what DWARF says.

mod address_names;
mod btf;
mod build_ids;
pub mod bytes;
mod code;
mod debuginfo;
mod debuginfod;
mod demangle;
mod elf;
mod error;
mod kernel;
mod linker;
mod mappings;
mod names;
mod overlay;
mod programs;
mod root;
mod symbols;
mod truncation;

pub use address_names::{AddressNames, NamedRange};
pub use btf::{Btf, BtfKind, BtfMember, BtfRecord, BtfWriter};
pub use build_ids::BuildId;
pub use code::{
    Body, Condition, Destination, Flow, Instruction, LARGEST_COMMON_ENTRY, ProgramCode, ResultUse,
    TailCall,
};
pub use debuginfo::DebugFiles;
pub use debuginfod::{Debuginfod, Progress};
pub use demangle::{Spelling, demangle};
pub use elf::{
    Elf, Mark, POINTER_SIZE, Section, Segment, Stub, SymbolEntry, SymbolKind, ThreadBlock,
};
pub use error::{Error, Result};
pub use kernel::{
    Kallsyms, KallsymsLine, KernelFiles, KernelModule, LoadedModule, Presence, loaded_modules,
    running_paging,
};
pub use linker::{DynamicLinker, SharedLibrary};
pub use mappings::Mapping;
pub use programs::{Programs, distinct_files};
pub use root::{Root, live_thread};
pub use symbols::{Symbol, SymbolIndex, Symbols};

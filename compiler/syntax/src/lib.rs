//! Lexer, preprocessor and parser for the SystemTap language.
//!
//! Text passes through `lexer`, `preprocessor`, `layout` and the grammar, in that order. This crate
//! knows nothing of types, tapsets or kernels, beyond what an [`Environment`] tells the preprocessor.

pub mod ast;
mod builder;
mod condition;
mod explain;
mod layout;
mod lexer;
pub mod limits;
mod operators;
mod parser;
mod preprocessor;
mod print;
mod token;
mod visit;

lalrpop_util::lalrpop_mod!(
    #[allow(clippy::all, clippy::allow_attributes_without_reason, reason = "generated code")]
    grammar
);

pub use lexer::parse_number;
pub use parser::{parse, parse_probe_points};
pub use print::symbol;
pub use rtap_diagnostic::{Diagnostic, Severity, Sources, render_all, similar};
use rtap_ir::{FileId, Text};
pub use visit::{Child, ChildMut};

/// The version of SystemTap whose language this is: the value of `systemtap_v`.
pub const LANGUAGE_VERSION: &str = "5.0";

/// What the preprocessor may ask about the world outside the file.
pub trait Environment {
    /// The values of `$1`, `@1` and so on.
    fn arguments(&self) -> &[Text];

    fn kernel_release(&self) -> &str;

    fn architecture(&self) -> &'static rtap_ir::Architecture;

    fn paging(&self) -> rtap_ir::Paging {
        rtap_ir::Paging::default()
    }

    /// The value of a kernel option, which is named with its `CONFIG_`.
    fn config(&self, name: &str) -> Option<String>;

    /// The library file that defines a macro, which is named without its `@`. A file is added to
    /// the sources only once.
    fn library_macro(&self, name: &str, sources: &mut Sources) -> Option<FileId>;

    fn guru_mode(&self) -> bool {
        false
    }

    /// What is traced: `command` with `-c`, `process` with `-x`, `alone` for either with
    /// `--no-children`, or else `none`.
    fn target(&self) -> &str {
        "none"
    }

    /// Whether `--listen` is given.
    fn is_listening(&self) -> bool {
        false
    }

    /// A value for `systemtap_v` other than [`LANGUAGE_VERSION`].
    fn language_version(&self) -> Option<&str> {
        None
    }
}

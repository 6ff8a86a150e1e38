//! What the preprocessor may ask about, and the script's arguments as globals.

use std::cell::RefCell;
use std::fmt::Write;

use rtap_ir::{FileId, Text};
use rtap_stdlib::{Index, Kind, Tapset};
use rtap_syntax::{Environment, Sources};
use rtap_target::Target;
use rustc_hash::FxHashMap;

use crate::{Options, Traced};

pub(super) struct Facts<'a> {
    pub target: &'a dyn Target,
    pub options: &'a Options,
    pub confinement: rtap_ir::Confinement,
    pub audience: rtap_ir::Audience,
    /// The macro files of `-I`, by the names that they define.
    pub macros: FxHashMap<String, FileId>,
    /// The stdlib's macro files that are among the sources.
    pub added: RefCell<FxHashMap<&'static str, FileId>>,
}

impl Environment for Facts<'_> {
    fn arguments(&self) -> &[Text] {
        &self.options.arguments
    }

    fn kernel_release(&self) -> &str {
        self.target.release()
    }

    fn config(&self, name: &str) -> Option<String> {
        self.target.config(name)
    }

    fn architecture(&self) -> &'static rtap_ir::Architecture {
        self.target.architecture()
    }

    fn paging(&self) -> rtap_ir::Paging {
        self.target.paging()
    }

    fn library_macro(&self, name: &str, sources: &mut Sources) -> Option<FileId> {
        self.macros.get(name).copied().or_else(|| {
            let Tapset { name, text } =
                Index::of(self.architecture().name).defining(Kind::Macro, name).next()?;
            Some(
                *self
                    .added
                    .borrow_mut()
                    .entry(name)
                    .or_insert_with(|| sources.add_stdlib(name, text)),
            )
        })
    }

    fn guru_mode(&self) -> bool {
        self.options.guru_mode
    }

    fn is_listening(&self) -> bool {
        self.audience.scrapes
    }

    fn language_version(&self) -> Option<&str> {
        self.options.language_version.as_deref()
    }

    fn target(&self) -> &str {
        match self.options.traced {
            Traced::Nothing => "none",
            _ if self.confinement.without_children => "alone",
            Traced::Command(_) => "command",
            Traced::Process(_) => "process",
        }
    }
}

impl Facts<'_> {
    /// The text of a tapset that declares `argc`, `argv` and `argv_N`.
    pub fn argument_tapset(&self) -> String {
        const NAMED: usize = 32;
        let count = self.options.arguments.len();
        let (mut text, mut filling) = (format!("global argc = {count}, argv\n"), String::new());
        for nth in 1..=count.max(NAMED) {
            let value = if nth <= count { format!("@{nth}") } else { "\"\"".into() };
            _ = writeln!(text, "global argv_{nth} = {value}");
            _ = write!(filling, "if ({nth} <= argc) argv[{nth}] = {value}; ");
        }
        _ = writeln!(text, "probe begin(-9223372036854775807) {{ {filling}}}");
        text
    }
}

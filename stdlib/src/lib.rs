//! The tapsets, embedded and indexed by the names that they define.
//!
//! The index is built with the crate and is plain static data, so a script pays only for the
//! files that it uses. This crate does not parse or check a tapset: the compiler does.

mod kind;

pub use kind::Kind;

/// One file of the library.
#[derive(Debug)]
pub struct Tapset {
    /// Its path under `tapsets/`, such as `text/strings.rtp`.
    pub name: &'static str,
    pub text: &'static str,
}

impl Tapset {
    /// The lines of the `//!` comment that opens the file. The first is its title.
    pub fn introduction(&self) -> impl Iterator<Item = &'static str> {
        self.text.lines().map_while(|line| line.strip_prefix("//!")).map(strip_space)
    }
}

/// A documented function, global, alias or macro.
#[derive(Clone, Copy, Debug)]
pub struct Entry {
    pub kind: Kind,
    pub name: &'static str,
    pub tapset: &'static Tapset,
    /// The declaration without its keyword: `substr:string(text:string, start:long, length:long)`.
    pub signature: &'static str,
    comment: &'static str,
}

impl Entry {
    /// The lines of its doc comment, which are Markdown.
    pub fn lines(&self) -> impl Iterator<Item = &'static str> + use<> {
        self.comment.lines().filter_map(|line| line.strip_prefix("///")).map(strip_space)
    }

    /// The variables that an alias documents.
    pub fn variables(&self) -> impl Iterator<Item = &'static str> + use<> {
        self.lines()
            .filter_map(|line| line.strip_prefix("- `")?.split_once("`:"))
            .flat_map(|(names, _)| names.split("`, `"))
    }

    /// Whether both come from one definition.
    pub fn shares_comment(&self, other: &Entry) -> bool {
        std::ptr::eq(self.comment, other.comment)
    }

    pub fn needs_debuginfo(&self) -> bool {
        self.lines().any(|line| line.starts_with("Needs debuginfo"))
    }

    /// Whether using it is a compile error that gives the reason.
    pub fn is_refused(&self) -> bool {
        self.lines().any(|line| line.starts_with("Refused"))
    }
}

/// A range of bytes. Offsets, unlike pointers, need no relocation when the program starts.
#[derive(Clone, Copy)]
struct Range(u32, u32);

impl Range {
    fn of(self, text: &'static str) -> &'static str {
        &text[self.0 as usize..self.1 as usize]
    }
}

/// A row of the index. Rows are sorted by kind and name.
struct Row {
    kind: Kind,
    /// In the index's names.
    name: Range,
    tapset: u16,
    /// In the tapset's text, as is the comment.
    signature: Range,
    comment: Range,
    listed: bool,
}

/// The library, as it is for one architecture.
pub struct Index {
    architecture: &'static str,
    tapsets: &'static [Tapset],
    rows: &'static [Row],
    names: &'static str,
    /// A line for each, with its name and its value.
    constants: &'static str,
}

include!(concat!(env!("OUT_DIR"), "/index.rs"));

impl Index {
    /// By the name that the preprocessor's `arch` has.
    pub fn of(architecture: &str) -> &'static Index {
        let found = INDEXES.iter().find(|index| index.architecture == architecture);
        found.expect("every architecture has an index")
    }

    /// That of this process.
    pub fn host() -> &'static Index {
        Index::of(if cfg!(target_arch = "aarch64") { "arm64" } else { "x86_64" })
    }

    /// Every tapset, sorted by name.
    pub fn tapsets(&self) -> &'static [Tapset] {
        self.tapsets
    }

    /// The tapsets that define a name, each once. Private names are not indexed.
    pub fn defining(
        &'static self,
        kind: Kind,
        name: &str,
    ) -> impl Iterator<Item = &'static Tapset> + use<> {
        self.rows_named(kind, name)
            .chunk_by(|a, b| a.tapset == b.tapset)
            .map(|rows| self.tapset(&rows[0]))
    }

    /// The names of a kind, sorted. An alias's name is dotted, and a macro's has no `@`. Aliases that
    /// wildcards must skip, such as a second name of a system call, are left out.
    pub fn names(&'static self, kind: Kind) -> impl Iterator<Item = &'static str> {
        let rows = &self.rows[self.rows.partition_point(|row| row.kind < kind)..];
        let rows = &rows[..rows.partition_point(|row| row.kind == kind)];
        let firsts = rows.chunk_by(|a, b| self.key(a) == self.key(b)).map(|rows| &rows[0]);
        firsts.filter(|row| row.listed).map(|row| self.key(row).1)
    }

    /// The documentation of a name: one entry for each kind and overload that has it.
    pub fn documentation(&'static self, name: &str) -> impl Iterator<Item = Entry> {
        let name = name.trim_start_matches('@').trim_end_matches("()");
        let rows = Kind::ALL.into_iter().flat_map(move |kind| self.rows_named(kind, name));
        rows.filter_map(|row| self.entry(row))
    }

    /// Everything that is documented, in the order of the tapsets and of their text.
    pub fn entries(&self) -> Vec<Entry> {
        let mut rows: Vec<_> = self.rows.iter().collect();
        rows.sort_by_key(|row| (row.tapset, row.signature.0));
        rows.into_iter().filter_map(|row| self.entry(row)).collect()
    }

    /// The value of a constant of the kernel's interface, such as `O_RDWR`.
    pub fn constant(&self, name: &str) -> Option<i64> {
        self.constants
            .lines()
            .find_map(|line| line.strip_prefix(name)?.strip_prefix(' ')?.parse().ok())
    }

    fn key(&self, row: &Row) -> (Kind, &'static str) {
        (row.kind, row.name.of(self.names))
    }

    fn tapset(&self, row: &Row) -> &'static Tapset {
        &self.tapsets[usize::from(row.tapset)]
    }

    fn entry(&self, row: &Row) -> Option<Entry> {
        let ((kind, name), tapset) = (self.key(row), self.tapset(row));
        let (signature, comment) = (row.signature.of(tapset.text), row.comment.of(tapset.text));
        (!comment.is_empty()).then_some(Entry { kind, name, tapset, signature, comment })
    }

    fn rows_named(&self, kind: Kind, name: &str) -> &'static [Row] {
        let rows = &self.rows[self.rows.partition_point(|row| self.key(row) < (kind, name))..];
        &rows[..rows.partition_point(|row| self.key(row) == (kind, name))]
    }
}

/// [`Index::documentation`], for this machine.
pub fn documentation(name: &str) -> impl Iterator<Item = Entry> {
    Index::host().documentation(name)
}

/// [`Index::entries`], for this machine.
pub fn entries() -> Vec<Entry> {
    Index::host().entries()
}

fn strip_space(line: &str) -> &str {
    line.strip_prefix(' ').unwrap_or(line)
}

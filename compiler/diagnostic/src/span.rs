//! Places in script text.

/// A script or tapset file, by its position in the list of sources.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct FileId(pub u32);

impl FileId {
    pub fn index(self) -> usize {
        self.0 as usize
    }
}

/// A range of bytes in a file.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Span {
    pub file: FileId,
    pub start: u32,
    pub end: u32,
}

impl Span {
    /// From the start of `self` to the end of `last`; just `self` if a macro put them apart.
    pub fn to(self, last: Span) -> Span {
        if self.file == last.file && self.start <= last.end {
            Span { end: last.end, ..self }
        } else {
            self
        }
    }
}

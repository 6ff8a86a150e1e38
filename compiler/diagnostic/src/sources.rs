//! The text of every script and tapset file that a compilation has read.

use std::ops::Index;
use std::sync::Arc;

use crate::{FileId, Span};

#[derive(Clone, Debug)]
pub struct SourceFile {
    pub name: String,
    pub text: Arc<str>,
    /// It is built into rtap, whatever its name says.
    pub in_stdlib: bool,
}

impl SourceFile {
    /// The line and the column of a byte, both from 1.
    pub fn position(&self, offset: u32) -> (usize, usize) {
        let before = self.text.get(..offset as usize).unwrap_or("");
        let line_start = before.rfind('\n').map_or(0, |newline| newline + 1);
        (before.matches('\n').count() + 1, before[line_start..].chars().count() + 1)
    }
}

#[derive(Clone, Debug, Default)]
pub struct Sources {
    files: Vec<SourceFile>,
    /// For each file, the offsets of the characters that stand for a byte that was not UTF-8.
    latin1: Vec<Vec<u32>>,
}

impl Sources {
    /// Adds a file, less its byte order mark and with LF for CRLF. A byte that is not UTF-8 is shown
    /// as Latin-1, and keeps its value inside a string literal.
    pub fn add(&mut self, name: impl Into<String>, bytes: impl AsRef<[u8]>) -> FileId {
        let bytes = bytes.as_ref();
        let bytes = bytes.strip_prefix(b"\xef\xbb\xbf").unwrap_or(bytes);
        let mut text = String::with_capacity(bytes.len());
        let mut latin1 = Vec::new();
        for chunk in bytes.utf8_chunks() {
            let mut lines = chunk.valid().split("\r\n");
            text.extend(lines.next());
            text.extend(lines.flat_map(|line| ["\n", line]));
            for &byte in chunk.invalid() {
                latin1.push(text.len() as u32);
                text.push(char::from(byte));
            }
        }
        self.files.push(SourceFile { name: name.into(), text: Arc::from(text), in_stdlib: false });
        self.latin1.push(latin1);
        FileId(self.files.len() as u32 - 1)
    }

    /// Adds a file of the stdlib, by its path there.
    pub fn add_stdlib(&mut self, path: &str, bytes: impl AsRef<[u8]>) -> FileId {
        let id = self.add(format!("<stdlib>/{path}"), bytes);
        self.files[id.index()].in_stdlib = true;
        id
    }

    pub fn get(&self, id: FileId) -> Option<&SourceFile> {
        self.files.get(id.index())
    }

    /// `file:line:column`.
    pub fn locate(&self, span: Span) -> String {
        let Some(file) = self.get(span.file) else { return "<unknown>".into() };
        let (line, column) = file.position(span.start);
        format!("{}:{line}:{column}", file.name)
    }

    pub fn text(&self, span: Span) -> &str {
        let file = self.get(span.file);
        file.and_then(|file| file.text.get(span.start as usize..span.end as usize)).unwrap_or("")
    }

    /// The bytes that the file itself holds at `span`.
    pub fn bytes(&self, span: Span) -> Vec<u8> {
        let latin1 = self.latin1.get(span.file.index()).map_or(&[][..], Vec::as_slice);
        let mut bytes = Vec::new();
        for (offset, character) in self.text(span).char_indices() {
            if latin1.binary_search(&(span.start + offset as u32)).is_ok() {
                bytes.push(character as u8);
            } else {
                bytes.extend(character.encode_utf8(&mut [0; 4]).bytes());
            }
        }
        bytes
    }

    pub fn files(&self) -> &[SourceFile] {
        &self.files
    }
}

impl From<Vec<SourceFile>> for Sources {
    fn from(files: Vec<SourceFile>) -> Sources {
        Sources { latin1: vec![Vec::new(); files.len()], files }
    }
}

impl Index<FileId> for Sources {
    type Output = SourceFile;
    fn index(&self, id: FileId) -> &SourceFile {
        &self.files[id.index()]
    }
}

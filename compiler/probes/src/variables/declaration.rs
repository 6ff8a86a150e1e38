//! C types as text: the type of a `@cast`, and the parameters of a system call.

use rtap_target::{DataType, Shape, Tag};

/// Such as `const struct iovec *`.
#[derive(Debug, PartialEq, Eq)]
pub(super) struct CTypeName {
    pub tag: Option<Tag>,
    pub name: String,
    pub pointers: usize,
}

impl CTypeName {
    pub fn parse(text: &str) -> CTypeName {
        let noise = |word: &&str| matches!(*word, "const" | "volatile" | "restrict" | "__user");
        // A template's arguments may hold anything.
        let (head, tail) = text.split_at(text.rfind('>').map_or(0, |at| at + 1));
        let plain = format!("{head}{}", tail.replace('*', " "));
        let mut words: Vec<&str> =
            plain.split_whitespace().filter(|w| !noise(w) || !head.is_empty()).collect();
        let tags = [Tag::Struct, Tag::Class, Tag::Union, Tag::Enum];
        let tag = tags.into_iter().find(|tag| words.first() == Some(&tag.keyword()));
        words.drain(..usize::from(tag.is_some()));
        CTypeName { tag, name: words.join(" "), pointers: tail.matches('*').count() }
    }

    /// The type before any `*`, if it is one that every 64-bit program of an architecture agrees on.
    pub fn built_in(&self, architecture: &rtap_ir::Architecture) -> Option<DataType> {
        let words: Vec<&str> = self.name.split(' ').collect();
        let has = |word| words.contains(&word);
        let is_keyword = |word: &&str| {
            matches!(*word, "signed" | "unsigned" | "char" | "short" | "int" | "long")
        };
        let (size, signed) = match self.name.trim_start_matches("__") {
            _ if self.tag.is_some() => return None,
            "void" => return Some(Shape::Void.into()),
            "char" => (1, architecture.has_signed_char),
            _ if words.iter().all(is_keyword) => {
                let sizes = [("char", 1), ("short", 2), ("long", 8)];
                (sizes.iter().find(|size| has(size.0)).map_or(4, |size| size.1), !has("unsigned"))
            }
            "u8" | "uint8_t" => (1, false),
            "s8" | "int8_t" => (1, true),
            "u16" | "uint16_t" | "umode_t" => (2, false),
            "s16" | "int16_t" => (2, true),
            "u32" | "uint32_t" | "uid_t" | "gid_t" | "qid_t" => (4, false),
            "s32" | "int32_t" | "pid_t" | "clockid_t" | "key_t" | "mqd_t" => (4, true),
            "u64" | "uint64_t" | "size_t" | "uintptr_t" => (8, false),
            "s64" | "int64_t" | "ssize_t" | "off_t" | "loff_t" | "intptr_t" => (8, true),
            _ => return None,
        };
        Some(DataType::integer(&self.name, size, signed))
    }

    pub fn around(&self, base: DataType) -> DataType {
        (0..self.pointers.min(super::object::MOST_NESTING)).fold(base, |ty, _| ty.pointer())
    }
}

/// The name and type of each parameter in `long read(unsigned int fd, char *buf, size_t count)`.
pub(super) fn parameters(prototype: &str) -> impl Iterator<Item = (&str, CTypeName)> {
    let list =
        prototype.split_once('(').map_or("", |(_, rest)| rest.trim_end().trim_end_matches(')'));
    list.split(',').filter_map(|parameter| {
        let parameter = parameter.trim();
        let (ty, name) = parameter.split_at(parameter.rfind([' ', '*'])? + 1);
        Some((name, CTypeName::parse(ty)))
    })
}

//! Writes BTF: for the programs and maps that are loaded, and for the kernel that tests pretend.

use rustc_hash::FxHashMap;

use super::{BtfKind, HEADER_SIZE, MAGIC};

pub struct BtfWriter {
    words: Vec<u32>,
    count: u32,
    strings: Vec<u8>,
    offsets: FxHashMap<String, u32>,
}

impl Default for BtfWriter {
    fn default() -> BtfWriter {
        let offsets = FxHashMap::from_iter([(String::new(), 0)]);
        BtfWriter { words: Vec::new(), count: 0, strings: vec![0], offsets }
    }
}

impl BtfWriter {
    /// The offset of a string, which is stored once.
    pub fn string(&mut self, text: &str) -> u32 {
        if let Some(&offset) = self.offsets.get(text) {
            return offset;
        }
        let offset = self.strings.len() as u32;
        self.strings.extend(text.bytes().filter(|&byte| byte != 0).chain([0]));
        self.offsets.insert(text.to_owned(), offset);
        offset
    }

    /// The id that the next type will have.
    pub fn next_id(&self) -> u32 {
        self.count + 1
    }

    fn add(&mut self, kind: BtfKind, name: &str, info: u32, size_or_id: u32, tail: &[u32]) -> u32 {
        let head = [self.string(name), (kind as u32) << 24 | info, size_or_id];
        self.words.extend(head.iter().chain(tail));
        self.count += 1;
        self.count
    }

    pub fn integer(&mut self, name: &str, size: u32, signed: bool) -> u32 {
        self.add(BtfKind::Int, name, 0, size, &[u32::from(signed) << 24 | (size * 8)])
    }

    pub fn pointer(&mut self, to: u32) -> u32 {
        self.add(BtfKind::Pointer, "", 0, to, &[])
    }

    pub fn array(&mut self, element: u32, index: u32, length: u32) -> u32 {
        self.add(BtfKind::Array, "", 0, 0, &[element, index, length])
    }

    pub fn typedef(&mut self, name: &str, of: u32) -> u32 {
        self.add(BtfKind::Typedef, name, 0, of, &[])
    }

    /// Each member is its name, its type, its offset in bits, and its width as a bitfield or 0.
    pub fn structure(&mut self, name: &str, size: u32, members: &[(&str, u32, u32, u32)]) -> u32 {
        let entry = |&(name, ty, offset, bits)| [self.string(name), ty, bits << 24 | offset];
        let tail: Vec<u32> = members.iter().flat_map(entry).collect();
        self.add(BtfKind::Struct, name, 1 << 31 | members.len() as u32, size, &tail)
    }

    pub fn prototype(&mut self, result: u32, parameters: &[(&str, u32)]) -> u32 {
        let entry = |&(name, ty)| [self.string(name), ty];
        let tail: Vec<u32> = parameters.iter().flat_map(entry).collect();
        self.add(BtfKind::Prototype, "", parameters.len() as u32, result, &tail)
    }

    pub fn function(&mut self, name: &str, prototype: u32) -> u32 {
        self.add(BtfKind::Function, name, 0, prototype, &[])
    }

    pub fn bytes(&self) -> Vec<u8> {
        let size = 4 * self.words.len() as u32;
        let header = [HEADER_SIZE, 0, size, size, self.strings.len() as u32];
        let words = header.iter().chain(&self.words).flat_map(|word| word.to_le_bytes());
        MAGIC.into_iter().chain([0]).chain(words).chain(self.strings.iter().copied()).collect()
    }
}

//! The little BTF that loading needs: functions, source lines, and values of task storage.

use std::io;
use std::os::fd::OwnedFd;

use aya_obj::btf::{Btf, BtfKind};
use aya_obj::generated::{bpf_func_info, bpf_line_info};
use rtap_ir::{BpfProgram, FileId, Program, Span};
use rustc_hash::FxHashMap;

use crate::sys::bpf;
use crate::{Error, features};

pub(super) const INT: u32 = 1;
const PROTOTYPE: u32 = 2;
/// The kernel takes lines of any length, but each is kept in its memory and its log.
const LONGEST_LINE: usize = 120;

/// The id of a function in the kernel's own BTF, all of which this parses.
pub(crate) fn kernel_function(name: &str) -> Result<u32, Error> {
    let btf = Btf::from_sys_fs().map_err(|_| features::no_btf())?;
    let id = btf.id_by_type_name_kind(name, BtfKind::Func);
    id.map_err(|_| Error::error(format!("the kernel's BTF lacks the function {name}")))
}

pub(super) struct Builder<'a> {
    types: Vec<u32>,
    count: u32,
    strings: Vec<u8>,
    offsets: FxHashMap<&'a str, u32>,
    line_starts: FxHashMap<FileId, Vec<usize>>,
}

impl<'a> Builder<'a> {
    pub fn new() -> Builder<'a> {
        const SIGNED_32_BITS: u32 = 1 << 24 | 32;
        let (types, offsets, line_starts) = Default::default();
        let mut builder = Builder { types, count: 0, strings: vec![0], offsets, line_starts };
        builder.add("int", BtfKind::Int, &[4, SIGNED_32_BITS]);
        builder.add("", BtfKind::FuncProto, &[INT]);
        builder
    }

    fn string(&mut self, text: &'a str) -> u32 {
        if text.is_empty() {
            return 0;
        }
        *self.offsets.entry(text).or_insert_with(|| {
            let offset = self.strings.len() as u32;
            self.strings.extend(text.bytes().filter(|&byte| byte != 0).chain([0]));
            offset
        })
    }

    fn add(&mut self, name: &'a str, kind: BtfKind, rest: &[u32]) -> u32 {
        let name = self.string(name);
        self.types.extend([name, (kind as u32) << 24].iter().chain(rest));
        self.count += 1;
        self.count
    }

    /// A type of this size, which is a multiple of 4.
    pub fn block_of(&mut self, bytes: u32) -> u32 {
        self.add("", BtfKind::Array, &[0, INT, INT, bytes / 4])
    }

    pub fn functions(&mut self, handler: &BpfProgram) -> Vec<bpf_func_info> {
        let subprograms = handler.subprograms.iter().map(|sub| (sub.name, sub.start));
        let functions = [("rtap_handler", 0)].into_iter().chain(subprograms);
        let identifier = |name: &str| name.bytes().all(|b| b.is_ascii_alphanumeric() || b == b'_');
        functions
            .map(|(name, insn_off)| {
                let name = if identifier(name) { name } else { "rtap_function" };
                bpf_func_info { insn_off, type_id: self.add(name, BtfKind::Func, &[PROTOTYPE]) }
            })
            .collect()
    }

    /// An entry wherever the source changes, and at the start of each function.
    pub fn lines(&mut self, program: &'a Program, handler: &BpfProgram) -> Vec<bpf_line_info> {
        let (mut lines, mut last) = (Vec::new(), None);
        for (index, (instruction, &span)) in (0..).zip(handler.code.iter().zip(&handler.spans)) {
            let starts_function = handler.subprograms.iter().any(|sub| sub.start == index);
            let second_half = instruction.0[0] == 0;
            if (last != Some(span) || starts_function) && !second_half {
                lines.push(self.line(program, span, index));
                last = Some(span);
            }
        }
        lines
    }

    fn line(&mut self, program: &'a Program, span: Span, insn_off: u32) -> bpf_line_info {
        let file = program.sources.get(span.file.index());
        let (name, text) = file.map_or(("", ""), |file| (&*file.name, &*file.text));
        let starts = self.line_starts.entry(span.file).or_insert_with(|| {
            [0].into_iter().chain(text.match_indices('\n').map(|(at, _)| at + 1)).collect()
        });
        let number = starts.partition_point(|&start| start <= span.start as usize);
        let (start, rest) = (starts[number - 1], &text[starts[number - 1]..]);
        let line = rest[..rest.floor_char_boundary(LONGEST_LINE)].lines().next().unwrap_or("");
        let column = (span.start - start as u32 + 1).min(1023);
        let (file_name_off, line_off) = (self.string(name), self.string(line));
        bpf_line_info {
            insn_off,
            file_name_off,
            line_off,
            line_col: (number as u32) << 10 | column,
        }
    }

    pub fn load(self) -> io::Result<OwnedFd> {
        const MAGIC_AND_VERSION: u32 = 0x0001_eb9f;
        const HEADER_SIZE: u32 = 24;
        let (types, strings) = (self.types.len() as u32 * 4, self.strings.len() as u32);
        let header = [MAGIC_AND_VERSION, HEADER_SIZE, 0, types, types, strings];
        let words = header.iter().chain(&self.types).flat_map(|word| word.to_le_bytes());
        bpf::load_btf(&words.chain(self.strings).collect::<Vec<u8>>())
    }
}

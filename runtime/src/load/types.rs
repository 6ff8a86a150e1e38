//! The little BTF that loading needs: functions and source lines.

use std::io;
use std::os::fd::OwnedFd;

use aya_obj::generated::{bpf_func_info, bpf_line_info};
use rtap_images::BtfWriter;
use rtap_ir::{BpfProgram, FileId, Program, Span};
use rustc_hash::FxHashMap;

use crate::sys::bpf;

const INT: u32 = 1;
const PROTOTYPE: u32 = 2;
/// The kernel takes lines of any length, but each is kept in its memory and its log.
const LONGEST_LINE: usize = 120;

pub(super) struct Builder {
    btf: BtfWriter,
    line_starts: FxHashMap<FileId, Vec<usize>>,
}

impl Builder {
    pub fn new() -> Builder {
        let mut btf = BtfWriter::default();
        let ids = [btf.integer("int", 4, true), btf.prototype(INT, &[])];
        debug_assert_eq!(ids, [INT, PROTOTYPE]);
        Builder { btf, line_starts: FxHashMap::default() }
    }

    pub fn functions(&mut self, handler: &BpfProgram) -> Vec<bpf_func_info> {
        let subprograms = handler.subprograms.iter().map(|sub| (sub.name, sub.start));
        let functions = [("rtap_handler", 0)].into_iter().chain(subprograms);
        let identifier = |name: &str| name.bytes().all(|b| b.is_ascii_alphanumeric() || b == b'_');
        functions
            .map(|(name, insn_off)| {
                let name = if identifier(name) { name } else { "rtap_function" };
                bpf_func_info { insn_off, type_id: self.btf.function(name, PROTOTYPE) }
            })
            .collect()
    }

    /// An entry wherever the source changes, and at the start of each function.
    pub fn lines(&mut self, program: &Program, handler: &BpfProgram) -> Vec<bpf_line_info> {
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

    fn line(&mut self, program: &Program, span: Span, insn_off: u32) -> bpf_line_info {
        let file = program.sources.get(span.file.index());
        let (name, text) = file.map_or(("", ""), |file| (&*file.name, &*file.text));
        let starts = self.line_starts.entry(span.file).or_insert_with(|| {
            [0].into_iter().chain(text.match_indices('\n').map(|(at, _)| at + 1)).collect()
        });
        let number = starts.partition_point(|&start| start <= span.start as usize);
        let (start, rest) = (starts[number - 1], &text[starts[number - 1]..]);
        let line = rest[..rest.floor_char_boundary(LONGEST_LINE)].lines().next().unwrap_or("");
        let column = (span.start - start as u32 + 1).min(1023);
        let (file_name_off, line_off) = (self.btf.string(name), self.btf.string(line));
        bpf_line_info {
            insn_off,
            file_name_off,
            line_off,
            line_col: (number as u32) << 10 | column,
        }
    }

    pub fn load(self) -> io::Result<OwnedFd> {
        bpf::load_btf(&self.btf.bytes())
    }
}

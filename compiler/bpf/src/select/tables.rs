//! Constant tables, which lie among the other constants, so that they take no map of their own.

use rtap_asm::{Alu, Helper, Size};
use rtap_ir::{Table, TableId, Value};

use super::Selector;
use crate::code::{Operand, Var, args};

impl Selector<'_> {
    pub(super) fn table(&mut self, table: TableId, index: Value, result: Value) {
        let index = self.long(index);
        match &self.module[table] {
            Table::Longs(rows) => {
                let entry = self.entry(rows, index);
                self.define(result, entry);
            }
            Table::Strings(rows) => {
                // Offset 0 is the empty string.
                let (mut texts, mut offsets) = (vec![0], Vec::new());
                for row in rows {
                    offsets.push(texts.len() as i64);
                    texts.extend(row.iter().chain(&[0]));
                }
                let last = texts.len() as u32 - 1;
                let (offset, stop) = (self.entry(&offsets, index), self.stop());
                let offset = self.code.limit(offset, last, stop);
                let texts = self.maps.constant(texts);
                let (from, to) = (self.code.index(texts, offset), self.blank_string(result, false));
                self.code.call(Helper::ProbeReadKernelStr, args![to, self.bound(result) + 1, from]);
            }
        }
    }

    /// `rows[index]`, or 0. The rows are stored as narrow as they can be.
    pub(super) fn entry(&mut self, rows: &[i64], index: Operand) -> Var {
        let widest = rows.iter().fold(0, |bits, &row| bits | row as u64);
        let (width, size) = [(1, Size::U8), (2, Size::U16), (4, Size::U32)]
            .into_iter()
            .find(|(width, _)| widest >> (8 * width) == 0)
            .unwrap_or((8, Size::U64));
        let bytes =
            rows.iter().chain(&[0]).flat_map(|row| row.to_le_bytes().into_iter().take(width));
        let start = self.maps.constant(bytes.collect());
        let mut offset = self.code.clamp(index, rows.len() as u32);
        if width > 1 {
            offset = self.code.alu(Alu::Lsh, offset, width.ilog2());
        }
        let address = self.code.index(start, offset);
        self.code.load_sized(size, address)
    }
}

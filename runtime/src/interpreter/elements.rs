//! The operations on globals.

use rtap_ir::{Field, GlobalId, Holds, Inst, KeyMask, Op};

use super::{Abort, Frame, Interpreter, misplaced};
use crate::datum::Datum;
use crate::globals::{Element, Globals};

impl<'a> Interpreter<'a> {
    pub(super) fn access(
        &mut self,
        globals: &mut Globals<'_>,
        id: GlobalId,
        operands: &[Datum],
        inst: &Inst,
        frame: &Frame<'a>,
    ) -> Result<(), Abort> {
        let global = &self.program.module[id];
        let (keys, rest) = operands.split_at(inst.op.keys(global.keys.len()).count());
        let table = globals.table(id);
        let result = match (&inst.op, &global.holds) {
            (Op::Load(_), Holds::Value(ty)) => match table.get(keys) {
                Some(Element::Value(value)) => value.clone(),
                _ => Datum::zero(*ty),
            },
            (Op::Store(_), _) => table.store(keys, rest[0].clone()).into(),
            (Op::Add(_), _) => {
                let previous = table.add(keys, rest[0].long());
                let results = [previous.is_some().into(), Datum::Long(previous.unwrap_or(0))];
                self.set_results(inst, frame, results);
                return Ok(());
            }
            (Op::Sample(_), _) => table.add(keys, rest[0].long()).is_some().into(),
            (&Op::Extract(_, field), Holds::Aggregate(statistics)) => {
                Datum::Long(match (table.get(keys), field, statistics.word(field)) {
                    (Some(Element::Samples(row)), Field::Bucket(_), Some(first)) => {
                        let bucket = first.wrapping_add(rest[0].long() as usize);
                        row.get(bucket).map_or(0, |&count| count as i64)
                    }
                    (Some(Element::Samples(row)), ..) => statistics.field(row, field),
                    _ => 0,
                })
            }
            (&Op::Buckets(_, nth), Holds::Aggregate(statistics)) => {
                let counts = match (table.get(keys), statistics.word(Field::Bucket(nth))) {
                    (Some(Element::Samples(row)), Some(first)) => {
                        &row[first..][..statistics.histograms[usize::from(nth)].buckets()]
                    }
                    _ => &[],
                };
                Datum::uncut(counts.iter().flat_map(|n| n.to_le_bytes()).collect::<Vec<_>>())
            }
            (&Op::Contains(_, mask), _) if mask == KeyMask::all(global.keys.len()) => {
                table.get(keys).is_some().into()
            }
            (&Op::Contains(_, mask), _) => table.matching(mask, keys).next().is_some().into(),
            (&Op::Delete(_, mask), _) => {
                table.delete(mask, keys);
                return Ok(());
            }
            (&Op::Walk(_, mask, order), _) => {
                let limit = rest[0].long().max(0) as usize;
                let walk = table.walk(mask, keys, order, limit);
                let register = frame.register(inst.results[0]);
                self.cursors.retain(|&(other, _)| other != register);
                self.cursors.push((register, walk.into_iter()));
                return Ok(());
            }
            (Op::Step(_), _) => {
                let register = frame.register(inst.args[0]);
                let cursor = self.cursors.iter_mut().rfind(|(other, _)| *other == register);
                match cursor.and_then(|(_, keys)| keys.next()) {
                    Some(key) => {
                        let results = std::iter::once(true.into()).chain(key.iter().cloned());
                        self.set_results(inst, frame, results);
                        return Ok(());
                    }
                    None => false.into(),
                }
            }
            _ => return Err(misplaced(inst)),
        };
        self.set_results(inst, frame, [result]);
        Ok(())
    }
}

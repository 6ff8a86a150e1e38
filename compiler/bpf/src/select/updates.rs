//! Sends userspace each update of a [`Home::Logged`](rtap_ir::Home) global.

use rtap_diagnostic::Diagnostic;
use rtap_ir::abi::{Update, UpdateHeader};
use rtap_ir::{GlobalId, Inst, MapRole, Op, Type};

use super::Selector;

impl Selector<'_> {
    /// `held` is the type of the value or the amount. Userspace finds out if the array is full.
    pub(super) fn send_update(
        &mut self,
        id: GlobalId,
        inst: &Inst,
        held: Type,
    ) -> Result<(), Diagnostic> {
        let update = match inst.op {
            Op::Add(_) | Op::Sample(_) => Update::Add,
            Op::Store(_) => Update::Store,
            Op::Delete(..) => Update::Delete,
            _ => return Err(self.fault("a handler reads a logged global")),
        };
        let global = &self.module[id];
        let mask = inst.op.keys(global.keys.len());
        let (keys, rest) = inst.args.split_at(mask.count());
        let size = 8 + global.key_size() + held.stored_size();
        let record = self.temporary(size);
        if update == Update::Delete {
            self.code.clear(record, size);
        }
        let header = self.mark_epoch(UpdateHeader { global: id, update, keys: mask }.word() as i64);
        self.code.store(record, header);
        self.write_columns(record + 8, id, mask, keys);
        rest.iter()
            .for_each(|&value| self.write(record + 8 + global.key_size(), held, value, false));
        self.send(MapRole::Updates, record, size.into(), self.dropped(id));
        inst.results.iter().zip([1, 0]).for_each(|(&result, value)| self.define(result, value));
        Ok(())
    }
}

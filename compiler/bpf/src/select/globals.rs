//! The operations on a global.

use rtap_asm::Alu;
use rtap_diagnostic::Diagnostic;
use rtap_ir::{GlobalId, Holds, Home, Inst, KeyMask, Op, Type, Value};

use super::Selector;
use super::elements::Payload;
use crate::code::{Address, Operand, Var};

impl Selector<'_> {
    pub(super) fn global_operation(&mut self, id: GlobalId, inst: &Inst) -> Result<(), Diagnostic> {
        let global = &self.module[id];
        let mask = inst.op.keys(global.keys.len());
        let (keys, rest) = inst.args.split_at(mask.count());
        self.check_bounds(id, mask, inst)?;
        let whole_key = keys.len() == global.keys.len();
        let held = match global.holds {
            Holds::Value(ty) => ty,
            Holds::Aggregate(_) => Type::Long,
        };
        match global.home {
            Home::User | Home::Run => {
                return Err(self.fault(&format!("{} is not in the kernel", global.name)));
            }
            Home::Stack => {
                self.stack_operation(id, inst, held);
                return Ok(());
            }
            Home::Logged => return self.send_update(id, inst, held),
            Home::Changes { .. }
            | Home::Published { .. }
            | Home::Owned { .. }
            | Home::Locked { .. } => {}
        }
        match inst.op {
            Op::Load(_) if held == Type::Long => {
                let number =
                    self.number_in(id, keys, |this, element| this.code.load(element).into());
                self.define(inst.results[0], number);
            }
            Op::Load(_) => self.buffer_in(id, keys, inst.results[0], |this, element| {
                this.read(inst.results[0], element, held);
            }),
            Op::Store(_) => {
                let ok =
                    self.change(id, keys, |this, to| this.write(to.address, held, rest[0], false));
                self.define(inst.results[0], ok);
            }
            Op::Add(_) => {
                let previous = self.code.copy_of(0);
                let ok = self.change(id, keys, |this, element| {
                    let amount = this.long(rest[0]);
                    let held = this.add(element, amount);
                    this.code.set(previous, held);
                });
                self.define(inst.results[0], ok);
                self.define(inst.results[1], previous);
            }
            Op::Sample(_) => {
                let ok = self.change(id, keys, |this, element| this.sample(id, element, rest[0]));
                self.define(inst.results[0], ok);
            }
            Op::Extract(_, field) => {
                self.extract(id, keys, field, rest.first().copied(), inst.results[0])?
            }
            Op::Buckets(_, nth) => self.buckets(id, keys, nth, inst.results[0])?,
            Op::Snapshot(_) => self.snapshot(id),
            Op::Contains(..) if whole_key => {
                let present = self.number_in(id, keys, |_, _| 1.into());
                self.define(inst.results[0], present);
            }
            Op::Delete(..) if whole_key => self.delete(id, keys),
            Op::Contains(..) => self.contains_any(id, mask, keys, inst.results[0]),
            Op::Delete(..) => self.delete_all(id, mask, keys),
            Op::Walk(..) => self.walk(id, inst),
            _ => self.step(id, inst)?,
        }
        Ok(())
    }

    /// A load or a store. The elements lie one after another in scratch.
    fn stack_operation(&mut self, id: GlobalId, inst: &Inst, held: Type) {
        let (depth, stop) = (self.long(inst.args[0]), self.stop());
        let depth = self.code.limit(depth, self.module[id].capacity - 1, stop);
        let offset = self.code.alu(Alu::Mul, depth, held.stored_size());
        let first = self.scratch() + self.stacks[&id];
        let element = self.code.index(first, offset);
        match inst.op {
            Op::Store(_) => {
                self.write(element, held, inst.args[1], false);
                self.define(inst.results[0], 1);
            }
            _ if held == Type::Long => {
                let number = self.code.load(element);
                self.define(inst.results[0], number);
            }
            _ => self.read(inst.results[0], element, held),
        }
    }

    /// A string that is longer than its column could be there would be cut, and taken for another.
    fn check_bounds(&self, id: GlobalId, mask: KeyMask, inst: &Inst) -> Result<(), Diagnostic> {
        let global = &self.module[id];
        let stored = match (&inst.op, &global.holds) {
            (Op::Store(_), Holds::Value(ty)) => Some(*ty),
            _ => None,
        };
        let mut columns =
            mask.columns().map(|column| global.keys[column]).chain(stored).zip(&inst.args);
        if columns
            .any(|(column, &arg)| self.is_string(arg) && Some(self.bound(arg)) > column.bound())
        {
            return Err(self.fault(&format!("a string is too long for {}", global.name)));
        }
        Ok(())
    }

    /// What `read` takes from an element, or 0 if it is absent.
    pub(super) fn number_in(
        &mut self,
        id: GlobalId,
        keys: &[Value],
        read: impl FnOnce(&mut Self, Address) -> Operand,
    ) -> Var {
        let [absent, end] = self.code.labels();
        let element = self.existing(id, keys, absent);
        let number = read(self, element);
        let number = self.code.copy_of(number);
        self.code.jump(end);
        self.code.bind(absent);
        self.code.set(number, 0);
        self.code.bind(end);
        number
    }

    /// Has `read` define the buffer `result` from an element, and leaves it empty if that is absent.
    pub(super) fn buffer_in(
        &mut self,
        id: GlobalId,
        keys: &[Value],
        result: Value,
        read: impl FnOnce(&mut Self, Address),
    ) {
        let [absent, end] = self.code.labels();
        let element = self.existing(id, keys, absent);
        read(self, element);
        self.code.jump(end);
        self.code.bind(absent);
        self.blank_string(result, false);
        self.code.bind(end);
    }

    /// Adds to a word of an element, and gives what it held.
    pub(super) fn add(&mut self, word: Payload, amount: Operand) -> Var {
        if word.exclusive {
            self.code.add_to(word.address, amount)
        } else {
            self.code.fetch_add(word.address, amount)
        }
    }
}

//! The operations on one element of a global, in each of its homes.

use rtap_asm::{Alu, BPF_ANY, Cond};
use rtap_diagnostic::Diagnostic;
use rtap_ir::{GlobalId, Holds, Home, Inst, KeyMask, Op, Type, Value, abi};

use super::elements::{Outcomes, remove};
use super::{Selector, control};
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
                return Err(self.fault(&format!("{} has no map", global.name)));
            }
            Home::Slot { index, .. } => {
                return self.slot_operation(control(abi::slot_offset(self.module, index)), inst);
            }
            Home::Changes { .. } | Home::Shared { .. } | Home::Task => {}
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
            Op::Store(_) => self.store(id, keys, held, rest[0], inst.results[0]),
            Op::Add(_) => {
                let previous = self.code.copy_of(0);
                let ok = self.change(id, keys, None, |this, element| {
                    let amount = this.long(rest[0]);
                    let held = this.add(id, element, amount);
                    this.code.set(previous, held);
                });
                self.define(inst.results[0], ok);
                self.define(inst.results[1], previous);
            }
            Op::Sample(_) => {
                let ok =
                    self.change(id, keys, None, |this, element| this.sample(id, element, rest[0]));
                self.define(inst.results[0], ok);
            }
            Op::Extract(_, field) => {
                self.extract(id, keys, field, rest.first().copied(), inst.results[0])?
            }
            Op::Buckets(_, nth) => self.buckets(id, keys, nth, inst.results[0])?,
            Op::Contains(..) if whole_key => {
                let present = self.number_in(id, keys, |this, element| match global.home {
                    Home::Task => this.code.load(element + global.payload_size()).into(),
                    _ => 1.into(),
                });
                self.define(inst.results[0], present);
            }
            Op::Delete(..) if whole_key => self.delete(id, keys),
            _ if global.home == Home::Task => {
                return Err(self.fault("a scan of task-local storage"));
            }
            Op::Contains(..) => self.contains_any(id, mask, keys, inst.results[0]),
            Op::Delete(..) => self.delete_all(id, mask, keys),
            Op::Walk(..) => self.walk(id, inst),
            _ => self.step(id, inst)?,
        }
        Ok(())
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

    fn slot_operation(&mut self, slot: Address, inst: &Inst) -> Result<(), Diagnostic> {
        match inst.op {
            Op::Load(_) => self.read(inst.results[0], slot, Type::Long),
            Op::Delete(..) => self.code.store(slot, 0),
            Op::Store(_) => {
                self.write(slot, Type::Long, inst.args[0], false);
                self.define(inst.results[0], 1);
            }
            Op::Add(_) => {
                let amount = self.long(inst.args[0]);
                let previous = self.code.fetch_add(slot, amount);
                self.define(inst.results[0], 1);
                self.define(inst.results[1], previous);
            }
            _ => return Err(self.fault(&format!("{:?} on a slot", inst.op))),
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
        let (pointer, [absent, end]) = (self.find(id, keys), self.code.labels());
        self.code.branch(Cond::Eq, pointer, 0, absent);
        let number = read(self, pointer.at(0));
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
        let (pointer, [absent, end]) = (self.find(id, keys), self.code.labels());
        self.code.branch(Cond::Eq, pointer, 0, absent);
        read(self, pointer.at(0));
        self.code.jump(end);
        self.code.bind(absent);
        self.blank_string(result, false);
        self.code.bind(end);
    }

    /// Has `apply` change an element, which is inserted if need be. Gives `ok`.
    fn change(
        &mut self,
        id: GlobalId,
        keys: &[Value],
        stored: Option<Value>,
        apply: impl FnOnce(&mut Self, Address),
    ) -> Var {
        let [full, done] = self.code.labels();
        let pointer = self.find_or_insert(id, keys, stored, Outcomes { full, done });
        apply(self, pointer.at(0));
        self.code.bind(done);
        self.code.flag(full)
    }

    fn store(&mut self, id: GlobalId, keys: &[Value], ty: Type, value: Value, ok: Value) {
        let global = &self.module[id];
        if ty == Type::Long || global.has_age() || global.home == Home::Task {
            let stored = self.change(id, keys, Some(value), |this, element| {
                this.write(element, ty, value, true)
            });
            return self.define(ok, stored);
        }
        // The whole element is replaced, so that no other CPU sees half of a string.
        let (key, value) = (self.key(id, keys), self.in_stored_form(value, ty));
        let [full, done] = self.code.labels();
        self.with_map(id, |this, map| {
            let error = this.update(map, key, value, BPF_ANY);
            this.code.branch(Cond::Eq, error, 0, done);
            this.insert_failed(id, error, Outcomes { full, done });
        });
        self.forget_elements(id);
        self.code.bind(done);
        let stored = self.code.flag(full);
        self.define(ok, stored);
    }

    /// Whether nothing else can change an element while this handler does.
    pub(super) fn is_exclusive(&self, id: GlobalId) -> bool {
        matches!(self.module[id].home, Home::Changes { per_cpu: true, .. }) && !self.usage[id].nests
    }

    /// Adds to a word of an element, and gives what it held.
    pub(super) fn add(&mut self, id: GlobalId, word: Address, amount: Operand) -> Var {
        if !self.is_exclusive(id) {
            return self.code.fetch_add(word, amount);
        }
        let held = self.code.load(word);
        let sum = self.code.alu(Alu::Add, held, amount);
        self.code.store(word, sum);
        held
    }

    fn delete(&mut self, id: GlobalId, keys: &[Value]) {
        let global = &self.module[id];
        if global.home == Home::Task {
            // Keeping the storage is much cheaper than making it again.
            let (pointer, lost) = (self.find(id, keys), self.code.label());
            self.code.branch(Cond::Eq, pointer, 0, lost);
            self.code.clear(pointer.at(0), global.value_size());
            return self.code.bind(lost);
        }
        let key = self.key(id, keys);
        let dropped = self.dropped(id);
        self.with_map(id, |this, map| remove(&mut this.code, map, key, dropped));
        self.forget_elements(id);
    }
}

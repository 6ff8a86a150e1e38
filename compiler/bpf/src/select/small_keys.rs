//! Finds an element by index, without hashing, where its key is a small number.

use rtap_asm::{Cond, Helper};
use rtap_ir::{GlobalId, MapRole, Value, abi};

use super::Selector;
use crate::code::{Label, Var, args};

impl Selector<'_> {
    /// Jumps to `found` with `pointer` set if the key is small, and carries on if it is not.
    pub(super) fn try_small_key(&mut self, id: GlobalId, key: Value, pointer: Var, found: Label) {
        let (key, large) = (self.long(key), self.code.label());
        let key = self.code.limit(key, abi::SMALL_KEYS - 1, large);
        let index = self.temporary(8);
        self.code.store(index, key);
        self.with_epoch(id, |this, epoch| {
            let map = this.maps.find(MapRole::SmallKeys { global: id, epoch });
            let args = args![map.expect("its home has this map"), index];
            let element = this.code.query(Helper::MapLookupElem, args);
            this.code.set(pointer, element);
        });
        self.code.branch(Cond::Eq, pointer, 0, large);
        self.code.store(pointer.at(self.module[id].value_size()), 1);
        self.code.jump(found);
        self.code.bind(large);
    }
}

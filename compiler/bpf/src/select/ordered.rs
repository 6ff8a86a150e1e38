//! Inserting into and deleting from an array of [`Kind::Ordered`](rtap_ir::heap::Kind).

use rtap_asm::{Alu, Cond, Routine};
use rtap_ir::heap::{BACK, CHAIN, COUNT, HASH, KEY, NEXT, PREVIOUS, SPARE, ShapeId};

use super::elements::FULL;
use super::heap::{load_link, reference_of, store_link};
use super::search::Missed;
use super::{RoutineKey, Selector};
use crate::code::{Code, args};

impl Selector<'_> {
    /// `(header, key) -> reference, FULL or 0`: a new node is the youngest.
    pub(super) fn ordered_obtainer(&mut self, id: ShapeId) -> Code {
        let shape = &self.module.layout.shapes[id];
        let (heap, allocate, unlink) = (self.heap(), self.allocator(), self.unlinker());
        let mut missed = self.search(id);
        let Missed { ref mut code, header, key, hash, bucket, nothing } = missed;
        let [has_room, no_spare, got, first_in_bucket] = code.labels();
        let count = code.load(header.at(COUNT));
        code.branch(Cond::Lt, count, shape.capacity, has_room);
        if shape.wraps {
            let oldest = load_link(code, header.at(NEXT));
            let oldest = heap.node(code, oldest, nothing);
            code.call_routine(unlink, args![header, oldest]);
        } else {
            code.ret(FULL);
        }

        code.bind(has_room);
        let (own, node) = (code.load(header.at(SPARE)), code.var());
        code.branch(Cond::Eq, own, 0, no_spare);
        let spare = heap.node(code, own, nothing);
        let next = load_link(code, spare.at(CHAIN));
        code.store(header.at(SPARE), next);
        code.set(node, spare);
        code.jump(got);
        code.bind(no_spare);
        let fresh = code.call_routine(allocate, args![shape.allocation()]);
        code.set(own, fresh);
        code.branch(Cond::Eq, own, 0, nothing);
        let fresh = heap.node(code, own, nothing);
        code.set(node, fresh);

        code.bind(got);
        code.store(node.at(HASH), hash);
        code.copy(node.at(KEY), key.at(0), shape.key_size());
        code.clear(node.at(shape.payload()), shape.payload_size);
        let (back, second) = (reference_of(code, bucket), load_link(code, bucket));
        let back = code.alu(Alu::Sub, back, CHAIN);
        store_link(code, node.at(BACK), back);
        store_link(code, node.at(CHAIN), second);
        store_link(code, bucket, own);
        code.branch(Cond::Eq, second, 0, first_in_bucket);
        let second = heap.node(code, second, nothing);
        store_link(code, second.at(BACK), own);

        code.bind(first_in_bucket);
        let (end, youngest) = (reference_of(code, header), load_link(code, header.at(PREVIOUS)));
        store_link(code, node.at(NEXT), end);
        store_link(code, node.at(PREVIOUS), youngest);
        store_link(code, header.at(PREVIOUS), own);
        let youngest = heap.node(code, youngest, nothing);
        store_link(code, youngest.at(NEXT), own);
        code.add_to(header.at(COUNT), 1);
        code.ret(own);
        missed.finish()
    }

    /// `(header, node)`: makes a node spare.
    pub(super) fn unlinker(&mut self) -> Routine {
        self.routine(RoutineKey::Unlink, "unlink", |this| {
            let (heap, (mut function, [header, node])) = (this.heap(), Code::new());
            let (end, code) = (function.label(), &mut function);
            for (toward, from) in [(NEXT, PREVIOUS), (PREVIOUS, NEXT)] {
                let neighbour = load_link(code, node.at(toward));
                let neighbour = heap.node(code, neighbour, end);
                let beyond = load_link(code, node.at(from));
                store_link(code, neighbour.at(from), beyond);
            }
            let back = load_link(code, node.at(BACK));
            let before = heap.link(code, back, end);
            let (own, after) = (load_link(code, before.at(CHAIN)), load_link(code, node.at(CHAIN)));
            store_link(code, before.at(CHAIN), after);
            let spare = code.load(header.at(SPARE));
            store_link(code, node.at(CHAIN), spare);
            code.store(header.at(SPARE), own);
            code.add_to(header.at(COUNT), -1);
            code.branch(Cond::Eq, after, 0, end);
            let after = heap.node(code, after, end);
            let back = load_link(code, node.at(BACK));
            store_link(code, after.at(BACK), back);
            code.bind(end);
            code.ret(0);
            function
        })
    }
}

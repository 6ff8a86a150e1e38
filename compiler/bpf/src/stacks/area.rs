//! Finds the mapping, and so the file, behind a user address.
//!
//! It reads the process's maple tree without a lock, and checks what it finds. A node that another
//! thread has just replaced has lost its first pivots and leads astray, so after a miss it starts
//! again at the root. `bpf_find_vma` will not do: with interrupts off it works once, and then is busy.

use rtap_asm::Reg::{R0, R1, R2, R3, R4, R7, R8, R9};
use rtap_asm::Size::{U32, U64};
use rtap_asm::{Alu, Cond, Helper, Label, Reg, Routine, Routines, Source};
use rtap_ir::stacks::{FileKey, MAX_NODES, Member, NODE_ROWS, Place};
use rtap_ir::{BpfMap, MapKind, MapRole, Module};

use super::work::{Builder, TREE_NODE_BYTES, Variable, WORK};
use crate::maps::Maps;

/// A pointer to a node has the node's type in these bits.
const TYPE_BITS: i32 = 0xf << 3;
const LEAF: i32 = 1 << 3;
/// An inner node that also tracks gaps, and so has fewer slots.
const WITH_GAPS: i32 = 3 << 3;
/// The nodes that are read for one address. A thousand mappings take three levels, and a million seven.
const MAX_STEPS: i32 = 32;

/// Sets the variables that describe the process, given its `mm_struct`.
pub fn enter_process(b: &mut Builder<'_>, memory: Reg) {
    b.member(R0, memory, Member::MemoryRoot);
    b.set(Variable::Root, R0);
    b.member(R0, memory, Member::MemoryVdso);
    b.set(Variable::Vdso, R0);
    b.set(Variable::AreaEnd, 0);
}

/// Sets the `Area` variables for an address, or jumps if nothing is mapped there.
pub fn find(b: &mut Builder<'_>, search_turn: Routine, address: Reg, missing: Label) {
    let (search, found) = (b.label(), b.label());
    b.get(R1, Variable::AreaStart);
    b.branch(Cond::Lt, address, R1, search);
    b.get(R1, Variable::AreaEnd);
    b.branch(Cond::Lt, address, R1, found);
    b.bind(search);
    b.set(Variable::Sought, address);
    b.get(R1, Variable::Root);
    b.set(Variable::Entry, R1);
    b.set(Variable::AreaEnd, 0);
    b.repeat(MAX_STEPS, search_turn);
    b.get(R1, Variable::AreaEnd);
    b.branch(Cond::Eq, R1, 0, missing);
    b.bind(found);
}

/// Goes down one level of the tree, and at a leaf describes the mapping. Only then is `AreaEnd` set.
pub fn search_turn(module: &Module, routines: &mut Routines) -> Routine {
    let mut b = Builder::for_turn(&module.members);
    let (address, entry, end) = (R7, R8, R9);
    let [with_gaps, chosen, anonymous, found, again, onward] = [(); 6].map(|()| b.label());
    b.get(address, Variable::Sought);
    b.get(entry, Variable::Entry);
    b.mov(R3, entry);
    b.alu(Alu::And, R3, -TREE_NODE_BYTES);
    b.read(Helper::ProbeReadKernel, Variable::Node, TREE_NODE_BYTES, R3, 0);
    b.branch(Cond::Ne, R0, 0, again);
    b.mov(R2, entry);
    b.alu(Alu::And, R2, TYPE_BITS);
    b.branch(Cond::Eq, R2, WITH_GAPS, with_gaps);
    choose_slot(&mut b, 16, address, entry, chosen);
    b.bind(with_gaps);
    choose_slot(&mut b, 10, address, entry, chosen);
    b.bind(chosen);
    b.branch(Cond::Ne, R2, LEAF, onward);

    for (variable, member) in [
        (Variable::AreaStart, Member::AreaStart),
        (Variable::AreaFlags, Member::AreaFlags),
        (Variable::AreaFile, Member::AreaFile),
        (Variable::AreaBias, Member::AreaPage),
    ] {
        b.member(R1, entry, member);
        b.set(variable, R1);
    }
    b.member(end, entry, Member::AreaEnd);
    // A mapping that is being split or joined gets another start, and with it another page.
    let start = entry;
    b.member(start, entry, Member::AreaStart);
    b.get(R1, Variable::AreaStart);
    b.branch(Cond::Ne, start, R1, again);
    b.branch(Cond::Lt, address, start, again);
    b.branch(Cond::Ge, address, end, again);
    b.set(Variable::AreaEnd, end);
    b.get(R7, Variable::AreaFile);
    b.branch(Cond::Eq, R7, 0, anonymous);

    b.get(R1, Variable::AreaBias);
    b.alu(Alu::Lsh, R1, module.features.paging.page_shift as i32);
    b.alu(Alu::Sub, R1, start);
    b.set(Variable::AreaBias, R1);
    let (inode, hash) = (R7, R8);
    b.member(inode, R7, Member::FileInode);
    b.mov(hash, 0);
    for fact in
        [Member::InodeNumber, Member::InodeSize, Member::InodeSeconds, Member::InodeNanoseconds]
    {
        b.member(R1, inode, fact);
        b.keep_low_bits(R1, 32);
        b.alu(Alu::Xor, hash, R1);
        b.constant(R1, FileKey::MULTIPLIER as i64);
        b.alu(Alu::Mul, hash, R1);
    }
    b.alu(Alu::Rsh, hash, 64 - FileKey::BITS as i32);
    b.set(Variable::AreaFile, hash);
    b.jump(found);

    b.bind(anonymous);
    b.get(R1, Variable::Vdso);
    b.branch(Cond::Ne, R1, start, found);
    b.set(Variable::AreaFile, FileKey::VDSO.0 as i32);
    b.negate(R1);
    b.set(Variable::AreaBias, R1);
    b.bind(found);
    b.leave(1);

    b.bind(again);
    b.call(Helper::GetCurrentTask);
    b.member(entry, R0, Member::TaskMemory);
    b.member(entry, entry, Member::MemoryRoot);
    b.set(Variable::Root, entry);
    b.bind(onward);
    b.set(Variable::Entry, entry);
    b.leave(0);
    routines.define("search_areas", b.asm)
}

/// A node is its parent, the last address of each slot but the last, and the slots.
fn choose_slot(b: &mut Builder<'_>, slots: i16, address: Reg, entry: Reg, chosen: Label) {
    let word = |n: i16| Variable::Node.offset() + 8 * n;
    for slot in 0..slots - 1 {
        b.load(U64, entry, WORK, word(slots + slot));
        b.load(U64, R1, WORK, word(1 + slot));
        b.branch(Cond::Le, address, R1, chosen);
    }
    b.load(U64, entry, WORK, word(2 * slots - 1));
    b.jump(chosen);
}

/// Puts in R0 the place of an address in the last mapping. It destroys R1 and R2.
pub fn compose_place(b: &mut Builder<'_>, address: Reg) {
    let (nowhere, done) = (b.label(), b.label());
    b.get(R1, Variable::AreaFile);
    b.branch(Cond::Eq, R1, 0, nowhere);
    b.get(R0, Variable::AreaBias);
    b.alu(Alu::Add, R0, address);
    b.branch(Cond::Gt, R0, ((1u32 << Place::OFFSET_BITS) - 1) as i32, nowhere);
    b.alu(Alu::Lsh, R1, Place::OFFSET_BITS as i32);
    b.alu(Alu::Or, R0, R1);
    b.constant(R2, Place::IN_FILE as i64);
    b.alu(Alu::Or, R0, R2);
    b.jump(done);
    b.bind(nowhere);
    b.mov(R0, address);
    b.keep_low_bits(R0, Place::AFTER_CALL.trailing_zeros() as i32);
    b.bind(done);
}

/// Looks up a node of the unwind table of the last mapping's file. R0 is then the node, or null.
pub fn look_up_node(b: &mut Builder<'_>, maps: &mut Maps, node: impl Into<Source>) {
    let tables = maps.intern(BpfMap {
        role: MapRole::UnwindTables,
        kind: MapKind::Hash { preallocated: false },
        key_size: 8,
        value_size: NODE_ROWS * 8,
        entries: MAX_NODES,
        contents: Vec::new(),
    });
    let key = Variable::Word.offset();
    b.store(U32, WORK, key + 4, node);
    b.get(R1, Variable::AreaFile);
    b.store(U32, WORK, key, R1);
    b.map(R1, tables);
    b.address(R2, WORK, key.into());
    b.call(Helper::MapLookupElem);
}

/// The routine of `Intrinsic::UserPlace`.
pub fn place(module: &Module, maps: &mut Maps, routines: &mut Routines) -> Routine {
    let step = search_turn(module, routines);
    let mut b = Builder::new(&module.members);
    let [in_file, nowhere, done] = [(); 3].map(|()| b.label());
    let address = R7;
    b.mov(WORK, R3);
    b.mov(address, R4);
    b.call(Helper::GetCurrentTask);
    b.member(R8, R0, Member::TaskMemory);
    enter_process(&mut b, R8);
    b.mov(R2, address);
    // Zero-filled data is a mapping without a file, right after one with the rest of the data.
    for _ in 0..2 {
        find(&mut b, step, R2, nowhere);
        b.get(R1, Variable::AreaFile);
        b.branch(Cond::Ne, R1, 0, in_file);
        b.get(R2, Variable::AreaStart);
        b.alu(Alu::Sub, R2, 1);
    }
    b.bind(nowhere);
    b.set(Variable::AreaFile, 0);
    b.jump(done);
    b.bind(in_file);
    look_up_node(&mut b, maps, 0);
    b.branch(Cond::Ne, R0, 0, done);
    b.want(maps, Variable::AreaFile);
    b.bind(done);
    compose_place(&mut b, address);
    b.exit();
    routines.define("user_place", b.asm)
}

//! Damaged BTF, and every question that the compiler and the runtime ask of it.
#![no_main]

use std::hint::black_box;
use std::path::Path;
use std::sync::Arc;

use rtap_target::{Btf, BtfKind, BtfTypes, DataType, Fixed, Tag};

fn inspect(ty: &DataType) {
    let _ = black_box((ty.to_string(), ty.size(), ty.bare()));
    for member in ty.members().into_iter().flatten() {
        let _ = black_box((member.ty.to_string(), member.ty.size()));
    }
}

fn question(btf: &Arc<Btf>) {
    black_box((btf.offset_of("task_struct.tgid"), btf.offset_of("file.f_path.dentry")));
    for id in (0..128).chain([u32::MAX]) {
        inspect(&btf.ty(id));
        btf.prototype(id).iter().for_each(|prototype| inspect(&prototype.result));
    }
    for (name, _) in btf.all(BtfKind::Struct).chain(btf.all(BtfKind::Function)).take(32) {
        black_box((btf.find(BtfKind::Function, name), btf.variable(name)));
        btf.named(Tag::Struct, name).iter().for_each(inspect);
    }
}

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    let parse = |bytes, base| Btf::parse(Path::new("fuzz"), bytes, base);
    // Read as changes to valid BTF, the input gets past the header without a corpus.
    let mut damaged = Fixed::raw_btf();
    for &[low, high, value] in data.as_chunks().0 {
        let at = usize::from(u16::from_le_bytes([low, high])) % damaged.len();
        damaged[at] = value;
    }
    let kernel = parse(Fixed::raw_btf(), None).ok();
    for bytes in [data.to_vec(), damaged] {
        for base in [None, kernel.clone()] {
            parse(bytes.clone(), base).iter().for_each(question);
        }
    }
});

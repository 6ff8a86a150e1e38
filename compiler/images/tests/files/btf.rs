//! BTF as a compiler writes it, and as rtap does.

use std::path::Path;

use rtap_images::{Btf, BtfKind, BtfWriter};

use crate::Folder;

const TYPES: &str = "
typedef const struct { int low, high; } pair;
struct task { long state; unsigned urgent : 3; union { struct { int pid, tgid; }; long ids; }; pair range; };
int report(struct task *task, short code, ...) { return code; }
";

#[test]
fn members_and_parameters_are_where_the_compiler_put_them() {
    let folder = Folder::new();
    folder.write("t.c", TYPES);
    folder.run("gcc -gbtf -c t.c");
    let btf = Btf::of_file(&folder.elf("t.o"), None).unwrap().unwrap();
    let paths = ["task.state", "task.tgid", "task.range.high", "task.high", "thread.state"];
    assert_eq!(paths.map(|path| btf.offset_of(path)), [Some(0), Some(20), Some(28), None, None]);

    let task = btf.record(btf.find(BtfKind::Struct, "task")[0]).unwrap();
    let urgent = task.members().nth(1).unwrap();
    assert_eq!(
        (task.size(), urgent.name, urgent.bit_offset, urgent.bits),
        (32, "urgent", 64, Some(3))
    );

    let report = btf.prototype_record(btf.find(BtfKind::Function, "report")[0]).unwrap();
    let kind = |(name, id)| (name, btf.record(id).unwrap().kind);
    let parameters: Vec<_> = report.parameters().map(kind).collect();
    assert_eq!(parameters, [("task", BtfKind::Pointer), ("code", BtfKind::Int)]);
    assert!(btf.record(report.target()).unwrap().is_signed());
}

#[test]
fn a_module_continues_the_ids_and_strings_of_the_kernel() {
    let mut writer = BtfWriter::default();
    let int = writer.integer("int", 4, true);
    let (int_name, strings_end) = (writer.string("int"), "\0int\0".len() as u32);
    let kernel = Btf::parse(Path::new("vmlinux"), writer.bytes(), None).unwrap();
    // A header, and a struct `m` with one member, whose name and type are the kernel's.
    let words = [0x0001_eb9f, 24, 0, 24, 24, 2, strings_end, 4 << 24 | 1, 8, int_name, int, 32];
    let bytes = words.into_iter().flat_map(u32::to_le_bytes).chain(*b"m\0").collect();
    let module = Btf::parse(Path::new("module"), bytes, Some(kernel)).unwrap();
    assert_eq!(module.find(BtfKind::Struct, "m"), [int + 1]);
    assert!(module.find(BtfKind::Int, "int").is_empty());
    assert_eq!(module.record(int).unwrap().name, "int");
    assert_eq!(module.offset_of("m.int"), Some(4));
    assert!(module.record(int + 2).is_err());
}

#[test]
fn a_struct_that_contains_itself_has_no_other_members() {
    let mut writer = BtfWriter::default();
    let itself = writer.next_id();
    writer.structure("knot", 8, &[("", itself, 0, 0), ("", itself, 0, 0)]);
    let btf = Btf::parse(Path::new("btf"), writer.bytes(), None).unwrap();
    assert_eq!(btf.offset_of("knot.end"), None);
}

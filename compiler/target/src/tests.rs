//! The target's answers about a small program that the system's compiler builds here.

use std::fs;
use std::process::Command;
use std::sync::Arc;

use rtap_images::{DebugFiles, Kallsyms, KernelFiles};
use rtap_ir::Architecture;

use crate::dwarf::{Formula, Instance, Location, Query};
use crate::*;

const PROGRAM: &str = "\
struct item { char tag; unsigned urgent : 3; const long *counts[2]; union { int id; } key; };
struct item first;
static inline __attribute__((always_inline)) long twice(volatile long n) { return n + n; }
__attribute__((noipa)) long weigh(struct item *item, long scale) {
    long weight = twice(scale);
    return weight * item->tag;
}
int main(void) { return weigh(&first, 2); }
";

struct Built {
    machine: Machine,
    image: Image,
    folder: tempfile::TempDir,
}

/// `script` makes `p` from `p.c`.
fn build(script: &str) -> Built {
    let folder = tempfile::tempdir().unwrap();
    fs::write(folder.path().join("p.c"), PROGRAM).unwrap();
    let status = Command::new("sh").args(["-ec", script]).current_dir(&folder).status();
    assert!(status.unwrap().success(), "{script}");
    let debug = DebugFiles::from_environment().without_servers();
    let image = Image::Program(folder.path().join("p").into());
    Built { machine: Machine::new(KernelFiles::running(), debug), image, folder }
}

impl Built {
    fn dwarf(&self) -> Arc<Dwarf> {
        self.machine.dwarf(&self.image).unwrap()
    }

    fn instances(&self, wanted: &str) -> Vec<Instance> {
        let (name, mut found) = (|name: &str, _: Option<&str>| name == wanted, Vec::new());
        self.dwarf().functions(Query { name: &name, ..Query::ALL }, |it| found.push(it)).unwrap();
        found
    }
}

#[test]
fn functions_are_found_where_they_are_called_and_where_they_are_inlined() {
    for version in [4, 5] {
        let built = build(&format!("gcc -O2 -gdwarf-{version} p.c -o p"));
        let [weigh, twice] = ["weigh", "twice"].map(|name| built.instances(name).remove(0));
        assert_eq!((weigh.inlined, weigh.declaration.line), (false, 4));
        assert_eq!((twice.inlined, twice.declaration.line), (true, 3));
        assert!(weigh.declaration.file.ends_with("/p.c"));
        let symbols = built.machine.symbols(&built.image).unwrap();
        assert_eq!(symbols.named("weigh")[0].address, weigh.position.address);
        assert_eq!(symbols.function_around(twice.position.address).unwrap().name, "weigh");
    }
}

#[test]
fn each_line_of_a_function_starts_once() {
    let built = build("gcc -O0 -g p.c -o p");
    let query = Query { name: &|name, _| name == "weigh", ..Query::ALL };
    let statements = built.dwarf().statements(query).unwrap();
    assert_eq!(Vec::from_iter(statements.iter().map(|statement| statement.line)), [4, 5, 6, 7]);
}

#[test]
fn parameters_are_in_the_architectures_registers_and_globals_at_their_symbols() {
    let built = build("gcc -O2 -g p.c -o p");
    let (dwarf, position) = (built.dwarf(), built.instances("weigh")[0].position);
    let scope = dwarf.scope(position).unwrap();
    let declared = scope.parameters.iter().map(|it| format!("{} {}", it.ty, it.name));
    assert_eq!(Vec::from_iter(declared), ["struct item* item", "long int scale"]);
    for (parameter, &register) in scope.parameters.iter().zip(Architecture::HOST.function_arguments)
    {
        let expected = Location::Value(Formula::Register(register));
        assert_eq!(dwarf.locate(parameter, Some(position)), Ok(expected));
    }
    let first = dwarf.global("first", &|_| true).unwrap().unwrap();
    let address = dwarf.elf().symbols().named("first")[0].address;
    assert_eq!(dwarf.locate(&first, None), Ok(Location::Memory(Formula::Address(address))));
}

#[test]
fn btf_and_dwarf_describe_a_struct_alike() {
    let built = build("gcc -g p.c -o p; gcc -gbtf -c p.c");
    let object = Elf::open(&built.folder.path().join("p.o")).unwrap();
    let from_btf =
        Btf::of_file(&object, None).unwrap().unwrap().named(Tag::Struct, "item").remove(0);
    let from_dwarf = built.dwarf().named_type(Tag::Struct, "item").unwrap().unwrap();
    for item in [from_btf, from_dwarf] {
        let describe =
            |it: &Member| format!("{} {} {} {:?}", it.ty, it.name, it.bit_offset, it.bits);
        let expected = [
            "char tag 0 None",
            "unsigned int urgent 8 Some(3)",
            "long int const*[] counts 64 None",
            "union {...} key 192 None",
        ];
        let members = item.members().unwrap();
        assert_eq!(Vec::from_iter(members.iter().map(describe)), expected);
        assert_eq!((item.size().unwrap(), members[2].ty.size().unwrap()), (Some(32), Some(16)));
    }
}

#[test]
fn a_stripped_program_has_the_symbols_of_a_debug_file_without_dwarf() {
    let built = build(
        "gcc p.c -o p; objcopy --only-keep-debug p p.debug
         objcopy --strip-all --add-gnu-debuglink=p.debug p",
    );
    assert!(matches!(built.machine.dwarf(&built.image), Err(Error::Missing(_))));
    assert_eq!(built.machine.symbols(&built.image).unwrap().named("weigh").len(), 1);
}

#[test]
fn the_kernels_lists_say_which_functions_take_probes() {
    let list =
        "0000000000000001 T vfs_read\n0000000000000002 T memcpy\n0000000000000003 T do_int3\n";
    let list = Kallsyms::new(list.into());
    let traceable =
        Traceable::of_lists("vfs_read\ndo_int3\nloop_probe [loop]\n", "0x3-0x4\tdo_int3\n");
    let answers = list.symbols(None).unwrap().iter().map(|symbol| traceable.reach(&symbol));
    let expected = [Traceability::Ftrace, Traceability::Notrace, Traceability::Blacklisted];
    assert_eq!(Vec::from_iter(answers), expected);
}

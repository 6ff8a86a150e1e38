//! Symbols, linkage stubs and sections.

use rtap_images::{AddressNames, Elf, Error, Spelling};

use crate::Folder;

fn name_at(names: &AddressNames, address: u64) -> Option<String> {
    names.around(address).map(|named| named.spell(Spelling::WithParameters))
}

#[test]
fn symbols_are_found_by_name_and_by_address() {
    let folder = Folder::new();
    folder.run("cc p.c -o p");
    let elf = folder.elf("p");
    let symbols = elf.symbols();
    let [work, hidden, total] = ["work", "hidden", "total"].map(|name| symbols.named(name)[0]);
    assert_eq!([work.code, hidden.code, total.code], [true, true, false]);
    assert_eq!([work.global, hidden.global], [true, false]);
    assert_eq!((total.size, elf.section_at(total.address)), (4, Some(".data")));
    assert_eq!(symbols.at(work.address).count(), 2);
    assert_eq!(symbols.function_around(hidden.address + hidden.size - 1).unwrap().name, "hidden");
    assert!(symbols.function_around(total.address).is_none());
    assert!(symbols.named("puts").is_empty());
    assert_eq!(*elf.loaded(total.address..total.address + 4).unwrap(), 5i32.to_le_bytes());
}

#[test]
fn a_stripped_library_has_its_exported_symbols_without_versions() {
    let folder = Folder::new();
    folder.write("versions", "V1 { global: work; local: *; };");
    folder.run("cc -shared -fPIC -Wl,--version-script=versions p.c -o p.so; strip p.so");
    let elf = folder.elf("p.so");
    assert!(!elf.has_symbol_table());
    assert_eq!(Vec::from_iter(elf.symbols().iter().map(|symbol| symbol.name)), ["work"]);
}

#[test]
fn an_address_has_the_name_that_a_programmer_would_write() {
    let folder = Folder::new();
    folder.run("cc p.c -o p");
    let elf = folder.elf("p");
    let (names, work) = (AddressNames::read(&elf, None), elf.symbols().named("__work")[0]);
    assert_eq!(name_at(&names, work.address + 1).unwrap(), "work");
    assert_eq!(name_at(&names, 1), None);
}

#[test]
fn a_stub_is_named_after_the_function_that_it_calls() {
    let folder = Folder::new();
    for flags in ["", "-Wl,-z,now", "-fcf-protection -Wl,-z,ibtplt"] {
        folder.run(&format!("cc {flags} p.c -o p"));
        let elf = folder.elf("p");
        let stubs = Vec::from_iter(elf.stubs().unwrap().into_iter().filter(|it| it.name == "puts"));
        assert_eq!(stubs.len(), 1, "{flags}");
        let last_byte = stubs[0].address + stubs[0].size - 1;
        assert_eq!(name_at(&AddressNames::read(&elf, None), last_byte).unwrap(), "puts@plt");
    }
}

#[test]
fn a_section_reads_the_same_however_it_is_compressed() {
    let folder = Folder::new();
    folder.run("cc -g p.c -o p");
    let plain = folder.elf("p").data(".debug_info").unwrap().unwrap();
    for format in ["zlib", "zlib-gnu"] {
        folder.run(&format!("objcopy --compress-debug-sections={format} p packed"));
        let packed = folder.elf("packed");
        assert!(packed.section(".debug_info").unwrap().size() < plain.len() as u64);
        assert_eq!(*packed.data(".debug_info").unwrap().unwrap(), *plain);
    }
}

#[test]
fn the_addresses_in_a_module_are_filled_in() {
    let folder = Folder::new();
    folder.write("m.c", "int a, b; __attribute__((section(\"table\"))) char *at = (char *)&b + 1;");
    folder.run("cc -c m.c -o m.ko");
    let elf = folder.elf("m.ko");
    let address = elf.symbols().named("b")[0].address;
    assert_eq!(elf.section_at(address), Some(".bss"));
    assert_eq!(*elf.data("table").unwrap().unwrap(), (address + 1).to_le_bytes());
}

#[test]
fn what_is_no_program_is_refused_without_waiting() {
    let folder = Folder::new();
    folder.run("mkfifo fifo; echo '#!/bin/sh' >script; : >empty; cc p.c -o p; head -c 99 p >cut");
    let refusal = |name| Elf::open(&folder.path(name)).err().unwrap();
    assert_eq!(refusal("script").advice(), ["it is a script: probe its interpreter"]);
    assert!(matches!(refusal("empty"), Error::Missing(_)));
    for name in ["fifo", "cut", "absent"] {
        assert!(matches!(refusal(name), Error::Unusable(_)), "{name}");
    }
}

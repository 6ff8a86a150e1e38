//! The index, which is made without the parser, agrees with it.

use std::collections::BTreeSet;

use rtap_ir::{FileId, Text};
use rtap_stdlib::{Kind, defining, documentation, names, tapsets};
use rtap_syntax::{Environment, Sources, parse, render_all};

struct Library;

impl Environment for Library {
    fn arguments(&self) -> &[Text] {
        &[]
    }

    fn kernel_release(&self) -> &str {
        "6.1.0"
    }

    fn config(&self, _: &str) -> Option<String> {
        None
    }

    fn architecture(&self) -> &'static rtap_ir::Architecture {
        &rtap_ir::x86_64::X86_64
    }

    fn library_macro(&self, name: &str, sources: &mut Sources) -> Option<FileId> {
        let tapset = defining(Kind::Macro, name).next()?;
        Some(sources.add_stdlib(tapset.name, tapset.text))
    }
}

#[test]
fn every_tapset_parses_and_its_names_are_indexed() {
    let mut faults = String::new();
    for tapset in tapsets() {
        let mut sources = Sources::default();
        let file = sources.add(tapset.name, tapset.text);
        let script = parse(&mut sources, file, &Library).unwrap_or_else(|errors| {
            faults += &render_all(&errors, &sources, false);
            Default::default()
        });
        let functions = script.functions.iter().filter(|each| !each.private);
        let globals = script.globals.iter().filter(|each| !each.private);
        let aliases = script.aliases.iter().flat_map(|alias| &alias.names);
        let defined = (functions.map(|each| (Kind::Function, each.name.text.to_string())))
            .chain(globals.map(|each| (Kind::Global, each.name.text.to_string())))
            .chain(aliases.map(|name| (Kind::Alias, name.path())));
        for (kind, name) in defined.filter(|(_, name)| !name.contains('(')) {
            if !defining(kind, &name).any(|found| found.name == tapset.name) {
                faults += &format!("{}: {name} is not indexed\n", tapset.name);
            }
        }
    }
    assert!(faults.is_empty(), "{faults}");
}

#[test]
fn every_public_name_is_documented() {
    let public = Kind::ALL.into_iter().flat_map(names).filter(|name| !name.starts_with('_'));
    let undocumented: Vec<_> = public.filter(|name| documentation(name).next().is_none()).collect();
    assert_eq!(undocumented, [""; 0]);
}

#[test]
fn no_function_is_defined_in_two_files() {
    let twice = names(Kind::Function).filter(|name| defining(Kind::Function, name).count() > 1);
    assert_eq!(twice.collect::<Vec<_>>(), [""; 0]);
}

#[test]
fn wildcards_find_each_system_call_once() {
    let entries = names(Kind::Alias)
        .filter(|name| name.starts_with("syscall.") && !name.ends_with(".return"))
        .filter(|&name| name != "syscall.unknown");
    let mut numbers = BTreeSet::new();
    for entry in entries.flat_map(documentation) {
        let number = entry.lines().next().unwrap().split([' ', ',']).nth(3).unwrap();
        assert!(numbers.insert(number.parse::<u32>().unwrap()), "{} fires twice", entry.name);
    }
    assert_eq!(numbers, (0..=336).chain(424..=471).collect());
    assert_eq!(defining(Kind::Alias, "syscall.pread64").count(), 1);
}

//! The index, which is made without the parser, agrees with it.

use std::collections::BTreeSet;

use rtap_ir::{Architecture, FileId, Text};
use rtap_stdlib::{Index, Kind};
use rtap_syntax::{Environment, Sources, parse, render_all};

struct Library(&'static Architecture);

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

    fn architecture(&self) -> &'static Architecture {
        self.0
    }

    fn library_macro(&self, name: &str, sources: &mut Sources) -> Option<FileId> {
        let tapset = Index::of(self.0.name).defining(Kind::Macro, name).next()?;
        Some(sources.add_stdlib(tapset.name, tapset.text))
    }
}

#[test]
fn every_tapset_parses_and_its_names_are_indexed() {
    let mut faults = String::new();
    let tapsets = |it: &'static Architecture| {
        Index::of(it.name).tapsets().iter().map(move |tapset| (it, tapset))
    };
    for (architecture, tapset) in Architecture::ALL.into_iter().flat_map(tapsets) {
        let mut sources = Sources::default();
        let file = sources.add(tapset.name, tapset.text);
        let script = parse(&mut sources, file, &Library(architecture)).unwrap_or_else(|errors| {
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
            if !Index::of(architecture.name)
                .defining(kind, &name)
                .any(|found| found.name == tapset.name)
            {
                faults += &format!("{}: {name} is not indexed\n", tapset.name);
            }
        }
    }
    assert!(faults.is_empty(), "{faults}");
}

fn indexes() -> [&'static Index; 2] {
    Architecture::ALL.map(|architecture| Index::of(architecture.name))
}

#[test]
fn every_public_name_is_documented() {
    for index in indexes() {
        let public = Kind::ALL
            .into_iter()
            .flat_map(|kind| index.names(kind))
            .filter(|name| !name.starts_with('_'));
        let undocumented: Vec<_> =
            public.filter(|name| index.documentation(name).next().is_none()).collect();
        assert_eq!(undocumented, [""; 0]);
    }
}

#[test]
fn every_architecture_has_each_function_in_one_file() {
    let [first, second] = indexes().map(|index| Vec::from_iter(index.names(Kind::Function)));
    assert_eq!(first, second);
    for index in indexes() {
        let twice = first.iter().filter(|name| index.defining(Kind::Function, name).count() > 1);
        assert_eq!(twice.collect::<Vec<_>>(), [&""; 0]);
    }
}

#[test]
fn wildcards_find_each_system_call_once() {
    let older =
        [("x86_64", Vec::from_iter(0..=336)), ("arm64", (0..=243).chain(260..=294).collect())];
    for (architecture, older) in older {
        let index = Index::of(architecture);
        let entries = index
            .names(Kind::Alias)
            .filter(|name| name.starts_with("syscall.") && !name.ends_with(".return"))
            .filter(|&name| name != "syscall.unknown");
        let mut numbers = BTreeSet::new();
        for entry in entries.flat_map(|name| index.documentation(name)) {
            let number = entry.lines().next().unwrap().split([' ', ',']).nth(3).unwrap();
            assert!(numbers.insert(number.parse::<u32>().unwrap()), "{} fires twice", entry.name);
        }
        assert_eq!(numbers, older.into_iter().chain(424..=471).collect());
        assert_eq!(index.defining(Kind::Alias, "syscall.pread64").count(), 1);
    }
}

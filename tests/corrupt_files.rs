//! Damaged ELF, DWARF and BTF give errors or wrong answers, but never a panic or a hang.

use std::fs;
use std::path::Path;
use std::process::Command;

use rtap_ir::{Constant, Span};
use rtap_probes::{Computation, Needs, Resolver};
use rtap_syntax::ast::{Component, Literal, ProbePoint};
use rtap_target::{Btf, BtfKind, BtfTypes, Fixed, Machine};

/// A xorshift generator, so that a failure repeats.
struct Random(u64);

impl Random {
    fn below(&mut self, bound: usize) -> usize {
        self.0 ^= self.0 << 13;
        self.0 ^= self.0 >> 7;
        self.0 ^= self.0 << 17;
        (self.0 % bound as u64) as usize
    }

    /// Cuts the file short, or changes a few of its bytes.
    fn damage(&mut self, whole: &[u8]) -> Vec<u8> {
        let mut bytes = whole.to_vec();
        if self.below(16) == 0 {
            bytes.truncate(self.below(whole.len()));
            return bytes;
        }
        for _ in 0..=self.below(12) {
            let at = self.below(whole.len());
            let end = whole.len().min(at + [1, 1, 1, 4, 8][self.below(5)]);
            let byte = [0, 0xff, 0x7f, whole[at].wrapping_add(1), self.below(256) as u8];
            bytes[at..end].fill(byte[self.below(byte.len())]);
        }
        bytes
    }
}

fn rounds() -> usize {
    std::env::var("ROUNDS").map_or(400, |text| text.parse().unwrap())
}

fn point(path: &Path, steps: &[(&str, &str)]) -> ProbePoint {
    let span = Span::default();
    let component = |&(name, text): &(&str, &str)| {
        let literal = Literal { value: Constant::String(text.as_bytes().into()), span };
        Component { name: name.into(), argument: (!text.is_empty()).then_some(literal), span }
    };
    let process = [("process", path.to_str().unwrap())];
    let components = process.iter().chain(steps).map(component).collect();
    ProbePoint { components, optional: false, sufficient: false, condition: None, span }
}

/// Asks all that a script could about a program, and counts the variables that can be read.
fn explore(path: &Path) -> usize {
    let machine = Machine::running();
    let (resolver, mut readable) = (Resolver::new(&machine, rtap_probes::Traced::Nothing), 0);
    let points: [&[_]; 8] = [
        &[("function", "*")],
        &[("function", "by_value"), ("return", "")],
        &[("function", "steps"), ("label", "*")],
        &[("function", "missing@values.c")],
        &[("statement", "steps@*:*")],
        &[("library", "ld-*"), ("mark", "*")],
        &[("mark", "*")],
        &[("plt", "*")],
    ];
    for steps in points {
        let found = resolver.sites(&point(path, steps), Needs::default());
        for site in found.into_iter().flatten().flat_map(|found| found.sites) {
            readable += resolver.listing(&site).len();
            _ = resolver.context(&site, "vars", Some(true));
            _ = resolver.global(Some(&site), "total", None);
            if let Ok(record) = resolver.variable(&site, "r") {
                let grid = resolver.member(record, "grid");
                _ = grid
                    .and_then(|grid| resolver.value(resolver.index(grid, Computation::Const(1))?));
            }
        }
    }
    let record = resolver.cast(None, "record", path.to_str(), None);
    _ = record.and_then(|record| resolver.value(resolver.member(record, "inner")?));
    readable
}

#[test]
fn a_damaged_program_is_survived() {
    let folder = tempfile::tempdir().unwrap();
    let (program, damaged) = (folder.path().join("whole"), folder.path().join("damaged"));
    let mut random = Random(0x9e37_79b9_7f4a_7c15);
    for flags in ["-O2 -gdwarf-5", "-O0 -gdwarf-4", "-O2 -g -gz"] {
        let mut gcc = Command::new("gcc");
        gcc.args(flags.split(' '));
        gcc.args([
            "-Wl,-z,noseparate-code",
            "-fstack-protector-all",
            "tests/kernel/probes/values.c",
        ]);
        assert!(gcc.arg("-o").arg(&program).status().unwrap().success());
        let (whole, intact) = (fs::read(&program).unwrap(), explore(&program));
        assert!(intact > 30);
        let mut noticed = 0;
        for _ in 0..rounds() / 3 {
            fs::write(&damaged, random.damage(&whole)).unwrap();
            noticed += usize::from(explore(&damaged) != intact);
        }
        assert!(noticed > rounds() / 30, "the damage does not reach the readers");
    }
}

#[test]
fn damaged_btf_is_survived() {
    let (whole, mut random, mut refused) = (Fixed::raw_btf(), Random(0x2545_f491_4f6c_dd1d), 0);
    for _ in 0..rounds() * 5 {
        let Ok(btf) = Btf::parse(Path::new("btf"), random.damage(&whole), None) else {
            refused += 1;
            continue;
        };
        _ = btf.offset_of("file.f_path.dentry");
        for (_, id) in btf.all(BtfKind::Function).chain(btf.all(BtfKind::Struct)) {
            let members = btf.ty(id).members().into_iter().flatten().map(|member| member.ty);
            let parameters = btf.prototype(id).into_iter().flat_map(|found| found.parameters);
            for ty in members.chain(parameters.map(|parameter| parameter.ty)) {
                _ = (ty.size(), ty.to_string());
            }
        }
    }
    assert!(refused > 0 && refused < rounds() * 5);
}

//! Predicts the files that a process is about to run, so that their tables are ready in time. A
//! wrong prediction costs only that time.

use std::collections::BTreeSet;
use std::ffi::OsStr;
use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use rtap_images::{DynamicLinker, Elf, bytes};
use rtap_ir::Architecture;

fn path(bytes: &[u8]) -> &Path {
    Path::new(OsStr::from_bytes(bytes))
}

fn variable<'a>(environment: &'a [u8], name: &str) -> Option<&'a [u8]> {
    let mut settings = environment.split(|&byte| byte == 0);
    settings.find_map(|line| line.strip_prefix(name.as_bytes())?.strip_prefix(b"="))
}

fn listed_in<'a>(environment: &'a [u8], name: &str) -> impl Iterator<Item = &'a [u8]> + use<'a> {
    variable(environment, name).into_iter().flat_map(|value| value.split(|&byte| byte == b':'))
}

/// The dynamic linker as the environment of a process sets it up, or as none does.
pub fn linker_of(process: Option<u32>) -> DynamicLinker {
    process.map_or_else(
        || DynamicLinker::new(Architecture::HOST, None),
        |pid| DynamicLinker::of_process(pid, Architecture::HOST),
    )
}

/// The files that a process may run or load later: those that its command line and `LD_PRELOAD`
/// name, and those that these name in turn, as a script does in its text and a program in its
/// strings.
pub fn named_by(pid: u32, linker: &DynamicLinker) -> Vec<PathBuf> {
    const MAX_WORDS: usize = 256;
    let read = |name| fs::read(format!("/proc/{pid}/{name}")).unwrap_or_default();
    let (line, environment) = (read("cmdline"), read("environ"));
    let folder = PathBuf::from(format!("/proc/{pid}/cwd"));
    let find = |word: &[u8]| {
        let in_path = listed_in(&environment, "PATH").map(|at| path(at).join(path(word)));
        let library = || is_library(word).then(|| linker.library(OsStr::from_bytes(word)))?;
        [folder.join(path(word))]
            .into_iter()
            .chain(in_path)
            .chain(std::iter::once_with(library).flatten())
            .filter_map(|it| linker.root().resolve(&it))
            .find(|it| it.is_file())
    };
    let preloaded = listed_in(&environment, "LD_PRELOAD");
    let mut files = vec![PathBuf::from(format!("/proc/{pid}/exe"))];
    files.extend(words(&line).skip(1).take(MAX_WORDS).chain(preloaded).filter_map(find));
    // Two rounds reach from a launcher through a program to its plugins.
    let mut searched = 0;
    for _ in 0..2 {
        let mentioned: BTreeSet<_> = files[searched..].iter().flat_map(|at| mentions(at)).collect();
        searched = files.len();
        files.extend(mentioned.iter().take(MAX_WORDS).filter_map(|word| find(word)));
    }
    files
}

fn words(text: &[u8]) -> impl Iterator<Item = &[u8]> {
    let words = text.split(|byte| !byte.is_ascii_graphic() || b";&|()<>'\"`=".contains(byte));
    words.filter(|word| word.len() > 1)
}

fn is_library(word: &[u8]) -> bool {
    word.ends_with(b".so") || word.windows(4).any(|part| part == b".so.")
}

/// The words of a small script, or the paths and library names among a small program's strings.
fn mentions(file: &Path) -> Vec<Vec<u8>> {
    const MAX_STRINGS: usize = 64 << 10;
    const MAX_SCRIPT: usize = 4 << 10;
    let Ok(bytes) = bytes::map_regular(file) else { return Vec::new() };
    let Ok(elf) = Elf::new(file, bytes.clone()) else {
        return words(&(*bytes)[..bytes.len().min(MAX_SCRIPT)]).map(<[u8]>::to_vec).collect();
    };
    let strings = elf.data(".rodata").ok().flatten().filter(|strings| strings.len() <= MAX_STRINGS);
    let strings = words(strings.as_deref().unwrap_or_default());
    let is_path = |word: &[u8]| [&b"/"[..], b"./", b"../"].iter().any(|at| word.starts_with(at));
    strings.filter(|word| is_path(word) || is_library(word)).map(<[u8]>::to_vec).collect()
}

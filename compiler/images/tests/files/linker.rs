//! The search for libraries, against what the real dynamic linker does.

use std::collections::BTreeSet;
use std::io::Read;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use rtap_images::{DynamicLinker, Mapping, Programs};
use rtap_ir::Architecture;

use crate::Folder;

/// `p` needs `libouter.so`, which needs `libinner.so`. Both are in `own` and in `other`.
fn build(flags: &str) -> Folder {
    let folder = Folder::new();
    folder.write("inner.c", "int inner(void) { return 1; }");
    folder.write("outer.c", "int inner(void); int outer(void) { return inner(); }");
    let main = "int outer(void); int main(void) { char c; write(1, &c, outer()); read(0, &c, 1); }";
    folder.write("p.c", format!("#include <unistd.h>\n{main}"));
    folder.run(&format!(
        "mkdir own; cc -shared -fPIC inner.c -o own/libinner.so
         cc -shared -fPIC outer.c -Lown -linner -o own/libouter.so; cp -r own other
         cc p.c -Lown -louter -Wl,-rpath-link,own,-rpath,'$ORIGIN/own' {flags} -o p"
    ));
    folder
}

/// Starts `p`, and asks about it once its libraries are loaded.
fn while_running<T>(folder: &Folder, library_path: &Path, ask: impl FnOnce(u32) -> T) -> T {
    let mut command = Command::new(folder.path("p"));
    command.env_clear().env("LD_LIBRARY_PATH", library_path);
    let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
    child.stdout.as_mut().unwrap().read_exact(&mut [0]).unwrap();
    let answer = ask(child.id());
    child.wait().unwrap();
    answer
}

#[test]
fn the_files_that_are_foreseen_are_those_that_get_mapped() {
    // An RPATH comes before LD_LIBRARY_PATH and is handed down, and a RUNPATH does neither.
    for (flags, used) in [("-Wl,--disable-new-dtags", "own"), ("-Wl,--enable-new-dtags", "other")] {
        let folder = build(flags);
        let (program, library_path) = (folder.path("p"), folder.path("other"));
        let mappings = while_running(&folder, &library_path, Mapping::of_process);
        let files = mappings.into_iter().filter(|it| !it.is_vdso() && it.path != program);
        let mapped: BTreeSet<PathBuf> = files.map(|mapping| mapping.path).collect();
        assert!(mapped.contains(&folder.path(used).join("libinner.so")));
        let linker = DynamicLinker::new(Architecture::HOST, Some(library_path.as_os_str()));
        let foreseen = linker.mapped_with(&program).into_iter().flat_map(|it| it.canonicalize());
        assert_eq!(foreseen.collect::<BTreeSet<_>>(), mapped, "{flags}");
    }
}

#[test]
fn a_file_that_is_not_for_this_machine_hides_no_library() {
    let folder = build("");
    folder.write("own/libinner.so", b"\x7fELF\x01\x01\x01");
    let folders = std::env::join_paths([folder.path("own"), folder.path("other")]).unwrap();
    let linker = DynamicLinker::new(Architecture::HOST, Some(&folders));
    assert_eq!(linker.library("libinner.so".as_ref()), Some(folder.path("other/libinner.so")));
    assert_eq!(linker.library("libouter.so".as_ref()), Some(folder.path("own/libouter.so")));
    assert_eq!(linker.library("libabsent.so".as_ref()), None);
}

#[test]
fn a_process_tells_its_program_and_its_libraries() {
    let folder = build("-Wl,--enable-new-dtags");
    let programs = Programs::from_environment(Architecture::HOST);
    let ask = |pid| (programs.of_process(pid).pop().unwrap(), programs.loaded_by(pid));
    let (program, libraries) = while_running(&folder, &folder.path("other"), ask);
    assert_eq!(*program, folder.path("p"));
    let has = |name| libraries.iter().filter(|it| *it.path == folder.path(name)).count();
    assert_eq!(["other/libouter.so", "own/libouter.so", "p"].map(has), [1, 0, 0]);
}

#[test]
fn a_pattern_finds_each_file_once() {
    let folder = build("");
    folder.run("ln -s libinner.so own/libinner.so.1");
    let programs = Programs::from_environment(Architecture::HOST);
    let found = programs.find(folder.path("own/lib*").to_str().unwrap());
    assert_eq!(found, ["own/libinner.so", "own/libouter.so"].map(|name| folder.path(name).into()));
    assert_eq!(programs.openable_by(&folder.path("p"), "libout*"), found[1..]);
}

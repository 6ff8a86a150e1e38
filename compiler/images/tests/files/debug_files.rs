//! The search for the debug files of programs and kernels.

use std::path::PathBuf;

use rtap_images::{DebugFiles, Debuginfod, KernelFiles, Result};

use crate::Folder;

const SPLIT: &str = "objcopy --only-keep-debug p p.debug; strip p";
const LINK: &str = "objcopy --add-gnu-debuglink=p.debug p";

impl Folder {
    fn debug_files(&self) -> DebugFiles {
        let (servers, cache) = (Vec::new(), Some(self.path("cache")));
        let debuginfod =
            Debuginfod { servers, unverifiable: Vec::new(), cache, report: Box::new(|_| ()) };
        DebugFiles { root: self.path("root"), debuginfod }
    }

    fn debug_path(&self) -> Result<PathBuf> {
        self.debug_files().of_program(&self.elf("p")).map(|file| file.path().to_owned())
    }
}

#[test]
fn each_place_is_searched() {
    let folder = Folder::new();
    folder.run("cc -g -Wl,--build-id=0xab0123456789 p.c -o p");
    assert_eq!(folder.debug_path().unwrap(), folder.path("p"));
    folder.run(&format!("{SPLIT}; {LINK}; mv p.debug kept"));
    let mirrored = format!("root{}", folder.path("p.debug").display());
    let by_id = ["root/.build-id/ab/0123456789.debug", "cache/ab0123456789/debuginfo"];
    for place in ["p.debug", ".debug/p.debug", &mirrored].into_iter().chain(by_id) {
        assert!(folder.debug_path().is_err());
        folder.run(&format!("install -D kept {place}"));
        assert_eq!(folder.debug_path().unwrap(), folder.path(place));
        folder.run(&format!("rm {place}"));
    }
}

#[test]
fn a_file_of_another_build_is_told_by_its_id_or_its_checksum() {
    for id in ["sha1", "none"] {
        let folder = Folder::new();
        folder.run(&format!("cc -g -Wl,--build-id={id} p.c -o p; {SPLIT}; {LINK}"));
        assert_eq!(folder.debug_path().unwrap(), folder.path("p.debug"));
        folder.run(&format!("cc -g -O2 -Wl,--build-id={id} p.c -o p.debug"));
        let note = format!("{} belongs to another build", folder.path("p.debug").display());
        assert_eq!(folder.debug_path().unwrap_err().advice()[0], note);
        assert!(folder.debug_files().symbols_of(&folder.elf("p")).is_none());
    }
}

#[test]
fn a_file_without_dwarf_still_gives_symbols() {
    let folder = Folder::new();
    folder.run(&format!("cc p.c -o p; {SPLIT}; {LINK}"));
    assert!(folder.debug_path().is_err());
    let file = folder.debug_files().symbols_of(&folder.elf("p")).unwrap();
    assert_eq!(file.symbols().named("hidden").len(), 1);
}

#[test]
fn the_file_that_dwz_shares_is_found_beside_the_debuginfo() {
    let folder = Folder::new();
    folder.write("link", b"shared\0\xab\x01\x02\x03");
    folder.run("cc -g p.c -o p");
    assert!(folder.debug_files().supplement(&folder.elf("p")).unwrap().is_none());
    folder.run("objcopy --add-section .gnu_debugaltlink=link p");
    assert!(folder.debug_files().supplement(&folder.elf("p")).is_err());
    folder.run("cc -g -Wl,--build-id=0xab010203 p.c -o shared");
    let found = folder.debug_files().supplement(&folder.elf("p")).unwrap().unwrap();
    assert_eq!(found.path(), folder.path("shared"));
}

#[test]
fn a_kernel_that_is_not_running_is_found_by_its_release() {
    let (folder, release) = (Folder::new(), "0.1.2-test");
    let debug = folder.debug_files();
    assert!(KernelFiles::installed(release, &debug).is_err());
    let vmlinux = format!("root/boot/vmlinux-{release}");
    folder.run(&format!("mkdir -p root/boot; cc -g p.c -o {vmlinux}"));
    folder.write(&format!("root/boot/System.map-{release}"), "ffffffff81000000 T _text\n");
    let kernel = KernelFiles::installed(release, &debug).unwrap();
    assert!(!kernel.is_running());
    assert_eq!(kernel.debug_file(None, &debug).unwrap().path(), folder.path(&vmlinux));
    let list = kernel.read_kallsyms(&debug).unwrap();
    assert_eq!(list.symbols(None).unwrap().named("_text")[0].address, 0xffff_ffff_8100_0000);

    folder.run(&format!("strip -g {vmlinux}"));
    assert!(kernel.debug_file(None, &debug).is_err());
    assert_eq!(kernel.any_file(None, &debug).unwrap().path(), folder.path(&vmlinux));
}

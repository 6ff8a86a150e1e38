//! Each reader, on files that the system's compiler and binutils make here.

mod btf;
mod debug_files;
mod elf;
mod linker;

use std::fs;
use std::path::PathBuf;
use std::process::Command;
use std::sync::Arc;

use rtap_images::Elf;

const PROGRAM: &str = r#"
#include <stdio.h>
int total = 5;
static int hidden(int n) { return n + total; }
int __work(int n) { return hidden(n); }
int work(int) __attribute__((alias("__work")));
int main(void) { puts("hello"); return work(-5); }
"#;

/// A temporary folder, which starts with [`PROGRAM`] in `p.c`.
struct Folder(tempfile::TempDir);

impl Folder {
    fn new() -> Folder {
        let folder = Folder(tempfile::tempdir().unwrap());
        folder.write("p.c", PROGRAM);
        folder
    }

    fn path(&self, name: &str) -> PathBuf {
        self.0.path().canonicalize().unwrap().join(name)
    }

    fn write(&self, name: &str, contents: impl AsRef<[u8]>) {
        fs::write(self.path(name), contents).unwrap();
    }

    fn run(&self, script: &str) {
        let status = Command::new("sh").args(["-ec", script]).current_dir(&self.0).status();
        assert!(status.unwrap().success(), "{script}");
    }

    fn elf(&self, name: &str) -> Arc<Elf> {
        Arc::new(Elf::open(&self.path(name)).unwrap())
    }
}

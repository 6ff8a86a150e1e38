//! Names, lines and unwind tables of a small program that the system's compiler builds here.

use std::fs::{self, File};
use std::process::Command;

use rtap_images::{DebugFiles, Elf, Spelling};
use rtap_ir::stacks::{FileKey, Rule, Step};

use super::binary::{Binary, identity};
use super::lines::SourceLines;
use super::unwind;

const PROGRAM: &str = "int total;\nstatic int hidden(void) { return total; }\n\
    int main(void) { return hidden(); }\n";

struct Built {
    binary: Binary,
    /// The address of the static function.
    hidden: u64,
    folder: tempfile::TempDir,
}

/// Compiles `whole`, and then has `script` make `p` of it.
fn build(flags: &str, script: &str) -> Built {
    let folder = tempfile::tempdir().unwrap();
    fs::write(folder.path().join("p.c"), PROGRAM).unwrap();
    let script = format!("cc {flags} p.c -o whole; {script}");
    let status = Command::new("sh").args(["-ec", &script]).current_dir(&folder).status();
    assert!(status.unwrap().success(), "{script}");
    let whole = Elf::open(&folder.path().join("whole")).unwrap();
    let (hidden, path) = (whole.symbols().named("hidden")[0].address, folder.path().join("p"));
    let file = File::open(&path).unwrap();
    let identity = identity(&file.metadata().unwrap());
    Built { binary: Binary::new(path.clone(), path, file, identity), hidden, folder }
}

impl Built {
    /// The name and the line that a backtrace gives to the static function.
    fn describe(&self) -> (Option<String>, Option<u32>) {
        let mut debug = DebugFiles::from_environment().without_servers();
        debug.debuginfod.cache = Some(self.folder.path().join("cache"));
        let name = self.binary.names(&debug).around(self.hidden);
        let source =
            SourceLines::default().in_binary(FileKey(2), &self.binary, self.hidden, &debug);
        (name.map(|named| named.spell(Spelling::Source)), source.map(|(_, line)| line))
    }
}

#[test]
fn a_stripped_function_has_neither_name_nor_line() {
    assert_eq!(build("-g", "strip whole -o p").describe(), (None, None));
}

#[test]
fn the_cache_of_debuginfod_gives_both() {
    let script = "strip whole -o p; install -D whole cache/ab0123456789/debuginfo";
    let built = build("-g -Wl,--build-id=0xab0123456789", script);
    assert_eq!(built.describe(), (Some("hidden".into()), Some(2)));
}

#[test]
fn a_debug_link_without_a_build_id_gives_both() {
    let built = build("-g -Wl,--build-id=none", "objcopy -S --add-gnu-debuglink=whole whole p");
    assert_eq!(built.describe(), (Some("hidden".into()), Some(2)));
}

#[test]
fn a_program_with_its_own_debuginfo_gives_both_after_it_is_deleted() {
    let built = build("-g -gz", "cp whole p");
    fs::remove_file(&built.binary.path).unwrap();
    assert_eq!(built.describe(), (Some("hidden".into()), Some(2)));
}

#[test]
fn the_entry_of_a_function_can_be_unwound_from_either_section_or_neither() {
    let without = "-fno-asynchronous-unwind-tables";
    for flags in ["", &format!("{without} -g"), without] {
        let built = build(flags, "cp whole p");
        let elf = built.binary.elf().unwrap();
        let (rows, offset) = (unwind::rows(&elf), elf.offset_of(built.hidden).unwrap());
        let (_, rule) = rows.iter().rfind(|(start, _)| u64::from(*start) <= offset).unwrap();
        assert_eq!(*rule, Rule::new(Step::FromSp, 1, 0), "{flags}");
    }
}

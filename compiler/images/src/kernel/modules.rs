//! The modules of a kernel: built in, loaded or only installed.

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;
use std::sync::Arc;

#[derive(Clone, Debug)]
pub struct KernelModule {
    /// With `_` for any `-`.
    pub name: Arc<str>,
    pub presence: Presence,
    /// Its file under `/lib/modules/RELEASE`, such as `kernel/fs/xfs/xfs.ko.xz`, if that is known.
    pub file: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Presence {
    BuiltIn,
    Loaded,
    Installed,
}

impl KernelModule {
    /// Its place in the source tree, such as `fs/xfs/xfs`.
    pub fn source(&self) -> Option<&str> {
        Some(self.file.as_deref()?.strip_prefix("kernel/")?.rsplit_once(".ko")?.0)
    }
}

/// A line of `/proc/modules`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct LoadedModule {
    pub name: Arc<str>,
    /// 0 if the kernel hides it.
    pub address: u64,
}

/// The modules that the running kernel has now.
pub fn loaded_modules() -> Vec<LoadedModule> {
    parse_loaded(&fs::read_to_string("/proc/modules").unwrap_or_default())
}

/// Reads lines of `NAME SIZE USES USERS STATE ADDRESS`.
fn parse_loaded(listing: &str) -> Vec<LoadedModule> {
    let parse_line = |line: &str| {
        let mut fields = line.split(' ');
        let name = fields.next()?.into();
        let digits = fields.nth(4).and_then(|address| address.strip_prefix("0x"));
        let address = digits.and_then(|digits| u64::from_str_radix(digits, 16).ok());
        Some(LoadedModule { name, address: address.unwrap_or(0) })
    };
    listing.lines().filter_map(parse_line).collect()
}

/// The modules under `folder`, and those that are loaded, sorted by name.
pub(super) fn list(folder: &Path, loaded: &[LoadedModule]) -> Vec<KernelModule> {
    let mut modules = BTreeMap::new();
    let lists = [
        ("modules.order", Presence::Installed),
        ("modules.dep", Presence::Installed),
        ("modules.builtin", Presence::BuiltIn),
    ];
    for (list, presence) in lists {
        for line in fs::read_to_string(folder.join(list)).unwrap_or_default().lines() {
            let file = line.split(':').next().unwrap_or_default();
            let base = file.rsplit('/').next().unwrap_or_default();
            let Some((stem, _)) = base.rsplit_once(".ko") else { continue };
            let name: Arc<str> = stem.replace('-', "_").into();
            modules
                .insert(name.clone(), KernelModule { name, presence, file: Some(file.to_owned()) });
        }
    }
    for LoadedModule { name, .. } in loaded {
        let unlisted = KernelModule { name: name.clone(), presence: Presence::Loaded, file: None };
        modules.entry(name.clone()).or_insert(unlisted).presence = Presence::Loaded;
    }
    modules.into_values().collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_module_is_built_in_loaded_or_only_installed() {
        let folder = tempfile::tempdir().unwrap();
        let installed = "kernel/fs/xfs/xfs.ko.xz: kernel/lib/crc.ko\nkernel/md/dm-mod.ko:\n";
        fs::write(folder.path().join("modules.dep"), installed).unwrap();
        fs::write(folder.path().join("modules.builtin"), "kernel/fs/ext4/ext4.ko\n").unwrap();
        let loaded = parse_loaded(
            "dm_mod 184320 0 - Live 0xffffffffc0400000\nown 16384 0 - Live 0x0000000000000000 (OE)\n",
        );
        assert_eq!([loaded[0].address, loaded[1].address], [0xffff_ffff_c040_0000, 0]);
        let modules = list(folder.path(), &loaded);
        let found: Vec<_> =
            modules.iter().map(|it| (&*it.name, it.presence, it.source())).collect();
        let expected = [
            ("dm_mod", Presence::Loaded, Some("md/dm-mod")),
            ("ext4", Presence::BuiltIn, Some("fs/ext4/ext4")),
            ("own", Presence::Loaded, None),
            ("xfs", Presence::Installed, Some("fs/xfs/xfs")),
        ];
        assert_eq!(found, expected);
    }
}

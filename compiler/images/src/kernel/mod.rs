//! The files of a kernel: vmlinux, its modules, its configuration and its lists of symbols.

mod kallsyms;
mod modules;

use std::path::{Path, PathBuf};
use std::sync::{Arc, LazyLock, OnceLock};
use std::{fs, io};

use rtap_ir::Paging;

pub use kallsyms::{Kallsyms, KallsymsLine};
pub use modules::{KernelModule, LoadedModule, Presence, loaded_modules};

use crate::debuginfo::Wanted;
use crate::{DebugFiles, Elf, Error, Result, elf};

const MODULES: &str = "/lib/modules";

/// A kernel that is installed, or that runs. Where a method takes a `module`, `None` means vmlinux.
pub struct KernelFiles {
    release: String,
    running: bool,
    modules: OnceLock<Vec<KernelModule>>,
}

/// `setarch` can make `uname` lie, and a bare root may have no `/proc`.
fn running_release() -> String {
    let told = fs::read_to_string("/proc/sys/kernel/osrelease");
    told.map_or_else(
        |_| rustix::system::uname().release().to_string_lossy().into(),
        |it| it.trim().to_owned(),
    )
}

/// That of the running kernel, which may depend on the processor.
pub fn running_paging() -> Paging {
    static PAGING: LazyLock<Paging> = LazyLock::new(|| Paging {
        page_shift: rustix::param::page_size().ilog2(),
        address_bits: high_address().map_or(Paging::default().address_bits, |it| it.ilog2() + 1),
    });
    *PAGING
}

/// An address in the upper half of all that a program can have. It gets the highest only if it asks for them.
#[expect(unsafe_code, reason = "the kernel says it in no other way")]
fn high_address() -> Option<usize> {
    use rustix::mm::{MapFlags, ProtFlags, mmap_anonymous, munmap};
    let beyond = std::ptr::without_provenance_mut(1 << 54);
    // SAFETY: The address is only a hint, so the page replaces nothing. Nothing else knows of it.
    unsafe {
        let page = mmap_anonymous(beyond, 1, ProtFlags::empty(), MapFlags::PRIVATE).ok()?;
        munmap(page, 1).ok()?;
        Some(page.addr())
    }
}

impl KernelFiles {
    pub fn running() -> KernelFiles {
        KernelFiles { release: running_release(), running: true, modules: OnceLock::new() }
    }

    /// The kernel with this release, whether it runs or not.
    pub fn installed(release: &str, debug: &DebugFiles) -> Result<KernelFiles> {
        let running = release == running_release();
        let kernel = KernelFiles { release: release.to_owned(), running, modules: OnceLock::new() };
        let exists =
            || kernel.folder().is_dir() || kernel.paths(None, debug).iter().any(|p| p.is_file());
        if running || (!release.is_empty() && !release.contains('/') && exists()) {
            return Ok(kernel);
        }
        let folders = fs::read_dir(MODULES).into_iter().flatten().flatten();
        let mut known: Vec<_> = folders.filter_map(|f| f.file_name().into_string().ok()).collect();
        known.push(running_release());
        known.sort();
        known.dedup();
        let what = format!("kernel {release} is not installed");
        Err(Error::missing(what, [format!("these are: {}", known.join(", "))]))
    }

    /// As `uname -r` prints it.
    pub fn release(&self) -> &str {
        &self.release
    }

    pub fn is_running(&self) -> bool {
        self.running
    }

    /// Sorted by name.
    pub fn modules(&self) -> &[KernelModule] {
        let loaded = || if self.running { loaded_modules() } else { Vec::new() };
        self.modules.get_or_init(|| modules::list(&self.folder(), &loaded()))
    }

    /// The text of its `.config`.
    pub fn read_config(&self) -> Option<String> {
        let unpack = |file| io::read_to_string(flate2::read::GzDecoder::new(file)).ok();
        let own = self.running.then(|| fs::File::open("/proc/config.gz").ok()).flatten();
        let paths = [
            format!("/boot/config-{}", self.release).into(),
            self.folder().join("config"),
            self.folder().join("build/.config"),
        ];
        own.and_then(unpack).or_else(|| paths.iter().find_map(|p| fs::read_to_string(p).ok()))
    }

    /// The list that it prints if it runs, and else its `System.map`.
    pub fn read_kallsyms(&self, debug: &DebugFiles) -> Option<Kallsyms> {
        if self.running {
            return Some(Kallsyms::running());
        }
        let map = format!("boot/System.map-{}", self.release);
        let paths = [Path::new("/").join(&map), debug.root.join(&map)];
        // Debian's System.map is a note of one line, which has the form of a symbol.
        let mut lists = paths.iter().flat_map(|path| Kallsyms::open(path));
        lists.find(|list| list.lines().any(|line| line.is_code()))
    }

    /// The file with the DWARF of vmlinux or of a module.
    pub fn debug_file(&self, module: Option<&str>, debug: &DebugFiles) -> Result<Arc<Elf>> {
        let name = match module {
            Some(name) => format!("module {name}"),
            None => format!("kernel {}", self.release),
        };
        let build_id = &self.live_build_id(module).unwrap_or_default();
        let (paths, advice) = (self.paths(module, debug), self.package_advice());
        debug.find(Wanted { name, build_id, checksum: None, paths, advice })
    }

    /// An installed ELF file of vmlinux or of a module, which need not have debuginfo.
    pub fn any_file(&self, module: Option<&str>, debug: &DebugFiles) -> Option<Elf> {
        let live = self.live_build_id(module);
        let is_live = |elf: &Elf| live.as_deref().is_none_or(|id| elf.build_id() == id);
        self.paths(module, debug).iter().flat_map(|path| Elf::open(path)).find(is_live)
    }

    /// How to get its debuginfo on this distribution.
    pub fn package_advice(&self) -> String {
        let (release, system) = (&self.release, fs::read_to_string("/etc/os-release"));
        let system = system.unwrap_or_default();
        let is = |name| system.lines().any(|line| line.starts_with("ID") && line.contains(name));
        let package = if is("ubuntu") {
            format!("linux-image-{release}-dbgsym")
        } else if is("debian") {
            format!("linux-image-{release}-dbg")
        } else if is("suse") {
            "kernel-default-debuginfo".to_owned()
        } else {
            format!("kernel-debuginfo-{release}")
        };
        format!("install the package {package}, or set DEBUGINFOD_URLS")
    }

    fn folder(&self) -> PathBuf {
        Path::new(MODULES).join(&self.release)
    }

    /// Where distributions and kernel builds put the file.
    fn paths(&self, module: Option<&str>, debug: &DebugFiles) -> Vec<PathBuf> {
        let (release, root) = (&self.release, debug.root.display());
        let Some(name) = module else {
            let paths = [
                format!("{root}/boot/vmlinux-{release}"),
                format!("{root}/boot/vmlinux-{release}.debug"),
                format!("{root}{MODULES}/{release}/vmlinux"),
                format!("{root}/usr{MODULES}/{release}/vmlinux.debug"),
                format!("{root}/vmlinux-{release}"),
                format!("/boot/vmlinux-{release}"),
                format!("{MODULES}/{release}/build/vmlinux"),
                format!("{MODULES}/{release}/vmlinux"),
            ];
            return paths.map(PathBuf::from).into();
        };
        let module = self.modules().iter().find(|module| &*module.name == name);
        let Some((stem, _)) = module.and_then(|m| m.file.as_ref()?.rsplit_once(".ko")) else {
            return Vec::new();
        };
        let file = format!("{MODULES}/{release}/{stem}.ko");
        let paths = [
            format!("{root}{file}"),
            format!("{root}{file}.debug"),
            format!("{root}/usr{file}.debug"),
            file,
        ];
        paths.map(PathBuf::from).into()
    }

    /// The build id of the running kernel, or of one of its loaded modules.
    fn live_build_id(&self, module: Option<&str>) -> Option<Vec<u8>> {
        let path = match module {
            Some(name) => format!("/sys/module/{name}/notes/.note.gnu.build-id"),
            None => "/sys/kernel/notes".to_owned(),
        };
        let notes = self.running.then(|| fs::read(path).ok())??;
        elf::build_id_among(&notes).map(<[u8]>::to_vec)
    }
}

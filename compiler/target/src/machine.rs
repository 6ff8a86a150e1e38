//! The real target: this machine's files, with its running kernel or another that is installed.

use std::fs;
use std::path::Path;
use std::sync::{Arc, OnceLock};

use memchr::memmem;
use rtap_images::{DebugFiles, Kallsyms, KernelFiles};
use rtap_ir::Architecture;

use crate::dwarf::Linking;
use crate::{
    Btf, Dwarf, Elf, Error, Image, KernelModule, Memo, Programs, Progress, Result, Subsystems,
    Symbols, Target, Traceable, tracefs,
};

pub struct Machine {
    kernel: KernelFiles,
    debug: DebugFiles,
    architecture: OnceLock<&'static Architecture>,
    /// Its text, after a line break.
    config: OnceLock<String>,
    kallsyms: OnceLock<Option<Kallsyms>>,
    subsystems: OnceLock<Option<Subsystems>>,
    listed: OnceLock<Option<Arc<Traceable>>>,
    /// The running processes whose files a path means.
    targets: Vec<u32>,
    programs: OnceLock<Programs>,
    files: Memo<Arc<Path>, Result<Arc<Elf>>>,
    debug_files: Memo<Image, Result<Arc<Elf>>>,
    debug_files_here: Memo<Image, Option<Arc<Elf>>>,
    btf: Memo<Image, Result<Arc<Btf>>>,
    dwarf: Memo<Image, Result<Arc<Dwarf>>>,
    /// By whether there is a debug file, which may yet be fetched.
    symbols: Memo<(Image, bool), Result<Arc<Symbols>>>,
    traceable: Memo<Image, Option<Arc<Traceable>>>,
}

fn module_of(image: &Image) -> Option<&str> {
    image.module().map(|name| &**name)
}

impl Machine {
    pub fn running() -> Machine {
        Machine::new(KernelFiles::running(), DebugFiles::from_environment())
    }

    /// The kernel with this release, whether it runs or not.
    pub fn installed(release: &str) -> Result<Machine> {
        let debug = DebugFiles::from_environment();
        Ok(Machine::new(KernelFiles::installed(release, &debug)?, debug))
    }

    /// Has `report` called as debuginfo is downloaded.
    pub fn with_progress(mut self, report: impl Fn(Progress) + Send + Sync + 'static) -> Machine {
        self.debug.debuginfod.report = Box::new(report);
        self
    }

    /// Has programs and libraries looked up as these processes see them.
    pub fn with_targets(self, targets: Vec<u32>) -> Machine {
        Machine { targets, ..self }
    }

    pub(crate) fn new(kernel: KernelFiles, debug: DebugFiles) -> Machine {
        Machine {
            kernel,
            debug,
            architecture: OnceLock::new(),
            config: OnceLock::new(),
            kallsyms: OnceLock::new(),
            subsystems: OnceLock::new(),
            listed: OnceLock::new(),
            targets: Vec::new(),
            programs: OnceLock::new(),
            debug_files_here: Memo::default(),
            files: Memo::default(),
            debug_files: Memo::default(),
            btf: Memo::default(),
            dwarf: Memo::default(),
            symbols: Memo::default(),
            traceable: Memo::default(),
        }
    }

    fn debug_file(&self, image: &Image) -> Result<Arc<Elf>> {
        self.debug_files.get(image, || self.find_debug_file(image, &self.debug))
    }

    fn find_debug_file(&self, image: &Image, debug: &DebugFiles) -> Result<Arc<Elf>> {
        match image {
            Image::Program(path) => debug.of_program(&self.program(path)?),
            Image::Kernel | Image::Module(_) => self.kernel.debug_file(module_of(image), debug),
        }
    }

    /// For a caller that can do without it, and so must not start a download of the running kernel's.
    fn optional_debug_file(&self, image: &Image) -> Option<Arc<Elf>> {
        if self.debug.debuginfod.servers.is_empty()
            || matches!(image, Image::Program(_))
            || !self.is_running()
        {
            return self.debug_file(image).ok();
        }
        let here =
            || self.find_debug_file(image, &DebugFiles::from_environment().without_servers()).ok();
        self.debug_files
            .get_if_known(image)
            .map_or_else(|| self.debug_files_here.get(image, here), Result::ok)
    }

    /// An ELF file of the kernel or of a module, with or without debuginfo.
    fn any_file(&self, image: &Image) -> Option<Arc<Elf>> {
        let installed = || self.kernel.any_file(module_of(image), &self.debug).map(Arc::new);
        self.debug_file(image).ok().or_else(installed)
    }

    fn unavailable(&self, image: &Image, what: &str) -> Error {
        let package = self.kernel.package_advice();
        let advice = match image {
            _ if !self.is_running() => package,
            Image::Module(name) => format!("load it with `modprobe {name}`, or {package}"),
            Image::Kernel | Image::Program(_) => {
                "rtap needs a kernel built with CONFIG_DEBUG_INFO_BTF and CONFIG_KALLSYMS, with \
                 /sys and /proc mounted"
                    .to_owned()
            }
        };
        Error::missing(format!("found no {what} for {image} ({})", self.release()), [advice])
    }

    fn read_btf(&self, image: &Image) -> Result<Option<Arc<Btf>>> {
        let base = match image {
            Image::Kernel => None,
            Image::Module(_) => Some(self.btf(&Image::Kernel)?),
            Image::Program(_) => return Ok(None),
        };
        if self.is_running() {
            let live = Btf::running(module_of(image).zip(base.clone()))?;
            // The kernel resolves ids against its own BTF, so a file cannot stand in for that.
            if live.is_some() || *image == Image::Kernel {
                return Ok(live);
            }
        }
        self.any_file(image).map_or(Ok(None), |file| Btf::of_file(&file, base))
    }

    fn read_symbols(&self, image: &Image) -> Result<Arc<Symbols>> {
        let debug = || self.optional_debug_file(image).filter(|debug| debug.has_symbol_table());
        if let Image::Program(path) = image {
            let program = self.program(path)?;
            let fuller = || debug().or_else(|| self.debug.symbols_of(&program).map(Arc::new));
            let file = if program.has_symbol_table() { None } else { fuller() };
            return Ok(
                file.map_or_else(|| program.symbols().clone(), |file| program.symbols_with(&file))
            );
        }
        // Mapping a file is much faster than having the kernel print its symbols.
        if let Some(debug) = debug() {
            return Ok(debug.symbols().clone());
        }
        let list = self.kallsyms.get_or_init(|| self.kernel.read_kallsyms(&self.debug));
        let listed = list.as_ref().and_then(|list| list.symbols(module_of(image)));
        (listed.filter(|table| table.iter().any(|symbol| symbol.code)).cloned())
            .or_else(|| Some(self.any_file(image)?.symbols().clone()).filter(|s| !s.is_empty()))
            .ok_or_else(|| self.unavailable(image, "symbols"))
    }
}

impl Target for Machine {
    fn release(&self) -> &str {
        self.kernel.release()
    }

    fn architecture(&self) -> &'static Architecture {
        let told = || {
            let is_set = |it: &&Architecture| {
                self.config(&format!("CONFIG_{}", it.name.to_uppercase())).is_some()
            };
            let of_file = || Some(self.kernel.any_file(None, &self.debug)?.architecture());
            Architecture::ALL.into_iter().find(is_set).or_else(of_file)
        };
        self.architecture
            .get_or_init(|| (!self.is_running()).then(told).flatten().unwrap_or(Architecture::HOST))
    }

    fn config(&self, name: &str) -> Option<String> {
        let read = || format!("\n{}", self.kernel.read_config().unwrap_or_default());
        let (text, start) = (self.config.get_or_init(read), format!("\n{name}="));
        let rest = &text[memmem::find(text.as_bytes(), start.as_bytes())? + start.len()..];
        Some(rest.lines().next().unwrap_or_default().trim_matches('"').to_owned())
    }

    fn is_running(&self) -> bool {
        self.kernel.is_running()
    }

    fn setting(&self, path: &str) -> Option<String> {
        Some(self.is_running().then(|| fs::read_to_string(path).ok())??.trim().to_owned())
    }

    fn modules(&self) -> &[KernelModule] {
        self.kernel.modules()
    }

    fn btf(&self, image: &Image) -> Result<Arc<Btf>> {
        self.btf.get(image, || self.read_btf(image)?.ok_or_else(|| self.unavailable(image, "BTF")))
    }

    fn dwarf(&self, image: &Image) -> Result<Arc<Dwarf>> {
        self.dwarf.get(image, || {
            let debug = self.debug_file(image)?;
            let supplement = self.debug.supplement(&debug)?;
            let linking = match image {
                Image::Program(path) => Linking::Program(self.program(path)?),
                _ if self.config("CONFIG_LTO_CLANG").is_some() => Linking::Optimised,
                Image::Kernel => Linking::Vmlinux,
                Image::Module(_) => Linking::Module,
            };
            Dwarf::new(debug, supplement.as_deref(), linking)
        })
    }

    fn symbols(&self, image: &Image) -> Result<Arc<Symbols>> {
        let has_debug_file =
            !matches!(image, Image::Program(_)) && self.optional_debug_file(image).is_some();
        self.symbols.get(&(image.clone(), has_debug_file), || self.read_symbols(image))
    }

    fn traceable(&self, image: &Image) -> Option<Arc<Traceable>> {
        let listed = || {
            let functions =
                self.is_running().then(|| tracefs::read("available_filter_functions"))??;
            let blacklist = self.setting("/sys/kernel/debug/kprobes/blacklist").unwrap_or_default();
            Some(Arc::new(Traceable::of_lists(&functions, &blacklist)))
        };
        self.traceable.get(image, || {
            let own = self.optional_debug_file(image).and_then(|elf| Traceable::of_image(&elf));
            own.map(Arc::new).or_else(|| self.listed.get_or_init(listed).clone())
        })
    }

    fn subsystems(&self) -> Option<&Subsystems> {
        self.subsystems.get_or_init(|| self.is_running().then(tracefs::subsystems)?).as_ref()
    }

    fn programs(&self) -> Option<&Programs> {
        Some(
            self.programs
                .get_or_init(|| Programs::seen_by(self.targets.clone(), self.architecture())),
        )
    }

    fn program(&self, path: &Arc<Path>) -> Result<Arc<Elf>> {
        self.files.get(path, || {
            let elf = Elf::open(path)?;
            let (own, kernels) = (elf.architecture().name, self.architecture().name);
            if own != kernels {
                let what = format!("{} is for {own}, and the kernel for {kernels}", path.display());
                let advice = format!("trace it on a machine with {own}");
                return Err(Error::missing(what, [advice]));
            }
            Ok(Arc::new(elf))
        })
    }
}

//! A small kernel that is the same on every machine, for tests of the compiler. It has BTF and
//! symbols, but no debuginfo, modules or programs.

use std::path::Path;
use std::sync::Arc;

use rtap_images::{BtfWriter, Kallsyms};
use rtap_ir::{Architecture, x86_64};

use crate::{
    Btf, Dwarf, Elf, Error, Image, KernelModule, Programs, Result, Subsystems, Symbols, Target,
    Traceable,
};

pub struct Fixed {
    btf: Result<Arc<Btf>>,
    kallsyms: Kallsyms,
}

/// The BTF and the list of symbols, as they are written.
struct Description {
    btf: BtfWriter,
    symbols: String,
}

impl Description {
    fn symbol(&mut self, kind: char, name: &str) {
        let address = 0xffff_ffff_8100_0000 + 16 * self.symbols.len();
        self.symbols += &format!("{address:016x} {kind} {name}\n");
    }

    fn function(&mut self, name: &str, result: u32, parameters: &[(&str, u32)]) {
        let prototype = self.btf.prototype(result, parameters);
        self.btf.function(name, prototype);
        self.symbol('T', name);
    }

    fn tracepoint(&mut self, name: &str, arguments: &[(&str, u32)]) {
        let parameters = [&[("__data", self.btf.pointer(0))], arguments].concat();
        let prototype = self.btf.prototype(0, &parameters);
        let pointer = self.btf.pointer(prototype);
        self.btf.typedef(&format!("btf_trace_{name}"), pointer);
        self.btf.function(&format!("__traceiter_{name}"), prototype);
    }
}

fn kernel() -> Description {
    let mut w = BtfWriter::default();
    let (char, short) = (w.integer("char", 1, true), w.integer("short int", 2, true));
    let (int, uint) = (w.integer("int", 4, true), w.integer("unsigned int", 4, false));
    let (long, ulong) = (w.integer("long int", 8, true), w.integer("long unsigned int", 8, false));
    let size = w.typedef("size_t", ulong);
    let text = w.pointer(char);
    let comm = w.array(char, int, 16);

    // A pointer comes before the type that it points to, which may then refer to itself.
    let task = w.pointer(w.next_id() + 2);
    let thread =
        w.structure("thread_info", 24, &[("flags", ulong, 0, 0), ("status", uint, 128, 0)]);
    let members = [
        ("thread_info", thread, 0, 0),
        ("__state", uint, 192, 0),
        ("flags", uint, 224, 0),
        ("pid", int, 256, 0),
        ("tgid", int, 288, 0),
        ("real_parent", task, 320, 0),
        ("group_leader", task, 384, 0),
        ("comm", comm, 448, 0),
        ("prio", short, 576, 0),
        ("in_execve", uint, 592, 1),
        ("in_iowait", uint, 593, 1),
    ];
    w.structure("task_struct", 80, &members);
    let name = w.structure("qstr", 16, &[("len", uint, 32, 0), ("name", text, 64, 0)]);
    let dentry = w.pointer(w.next_id() + 1);
    w.structure("dentry", 24, &[("d_parent", dentry, 0, 0), ("d_name", name, 64, 0)]);
    let path = w.structure("path", 16, &[("dentry", dentry, 64, 0)]);
    let file = w.pointer(w.next_id() + 1);
    w.structure("file", 24, &[("f_path", path, 0, 0), ("f_flags", uint, 128, 0)]);
    let page = w.pointer(w.next_id() + 1);
    w.structure("page", 8, &[("flags", ulong, 0, 0)]);
    let registers = w.pointer(w.next_id() + 1);
    w.structure("pt_regs", 168, &[("di", ulong, 896, 0), ("orig_ax", ulong, 960, 0)]);
    let position = w.pointer(long);

    let mut w = Description { btf: w, symbols: String::new() };
    w.symbol('T', "_text");
    let transfer = [("file", file), ("buf", text), ("count", size), ("pos", position)];
    w.function("vfs_read", long, &transfer);
    w.function("vfs_write", long, &transfer);
    w.function("vfs_fsync", int, &[("file", file), ("datasync", int)]);
    w.function("do_exit", 0, &[("code", long)]);
    w.function("schedule", 0, &[]);
    w.symbol('D', "jiffies_64");
    w.symbol('D', "init_pid_ns");
    w.tracepoint("sys_enter", &[("regs", registers), ("id", long)]);
    w.tracepoint("sys_exit", &[("regs", registers), ("ret", long)]);
    w.tracepoint("sched_switch", &[("preempt", uint), ("prev", task), ("next", task)]);
    w.tracepoint("sched_wakeup", &[("p", task)]);
    w.tracepoint("sched_wakeup_new", &[("p", task)]);
    w.tracepoint("sched_process_fork", &[("parent", task), ("child", task)]);
    w.tracepoint("sched_process_exec", &[("p", task), ("old_pid", int)]);
    w.tracepoint("sched_process_exit", &[("p", task)]);
    w.tracepoint("mm_page_alloc", &[("page", page), ("order", uint)]);
    w.tracepoint("mm_page_free", &[("page", page), ("order", uint)]);
    w.tracepoint("mm_page_free_batched", &[("page", page)]);
    w
}

impl Fixed {
    pub fn new() -> Fixed {
        let kernel = kernel();
        Fixed {
            btf: Btf::parse(Path::new("vmlinux"), kernel.btf.bytes(), None),
            kallsyms: Kallsyms::new(kernel.symbols.into_bytes()),
        }
    }

    /// Its BTF, as a kernel would give it.
    pub fn raw_btf() -> Vec<u8> {
        kernel().btf.bytes()
    }
}

impl Default for Fixed {
    fn default() -> Fixed {
        Fixed::new()
    }
}

fn absent(image: &Image) -> Error {
    Error::missing(format!("{image} does not exist"), ["this target has only a kernel"])
}

impl Target for Fixed {
    fn release(&self) -> &str {
        "6.1.0-fixed"
    }

    fn architecture(&self) -> &'static Architecture {
        &x86_64::X86_64
    }

    fn config(&self, name: &str) -> Option<String> {
        match name {
            "CONFIG_HZ" => Some("250".to_owned()),
            "CONFIG_KPROBES" | "CONFIG_UPROBES" | "CONFIG_SCHEDSTATS" => Some("y".to_owned()),
            _ => None,
        }
    }

    fn is_running(&self) -> bool {
        false
    }

    fn setting(&self, _: &str) -> Option<String> {
        None
    }

    fn modules(&self) -> &[KernelModule] {
        &[]
    }

    fn btf(&self, image: &Image) -> Result<Arc<Btf>> {
        if *image == Image::Kernel { self.btf.clone() } else { Err(absent(image)) }
    }

    fn dwarf(&self, _: &Image) -> Result<Arc<Dwarf>> {
        let release = self.release();
        let advice = format!("install the package linux-image-{release}-dbg");
        Err(Error::missing(format!("kernel {release} has no debuginfo"), [advice]))
    }

    fn symbols(&self, image: &Image) -> Result<Arc<Symbols>> {
        self.kallsyms
            .symbols(None)
            .filter(|_| *image == Image::Kernel)
            .cloned()
            .ok_or_else(|| absent(image))
    }

    fn traceable(&self, _: &Image) -> Option<Arc<Traceable>> {
        None
    }

    fn subsystems(&self) -> Option<&Subsystems> {
        None
    }

    fn programs(&self) -> Option<&Programs> {
        None
    }

    fn program(&self, path: &Arc<Path>) -> Result<Arc<Elf>> {
        Err(absent(&Image::Program(path.clone())))
    }
}

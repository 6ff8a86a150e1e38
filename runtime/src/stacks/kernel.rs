//! Names the addresses of the running kernel, and takes the tracer's own frames out of its stacks.

use std::ops::Range;
use std::time::{Duration, Instant};

use rtap_images::bytes::{c_string, text};
use rtap_images::{Kallsyms, LoadedModule, loaded_modules};
use rtap_ir::IndexVec;

use super::architecture::HOST;
use super::style::{FrameModule, FrameSymbol, NamedFrame};

/// What lies between a tracepoint and its BPF program.
const TRACER_PREFIXES: [&str; 8] = [
    "bpf_trace_run",
    "__bpf_trace_",
    "__traceiter_",
    "__probestub_",
    "bpf_get_task_stack",
    "__bpf_get_task_stack",
    "bpf_get_stack",
    "__bpf_get_stack",
];

/// Reads the symbols when they are first needed, and again if modules have come or gone.
#[derive(Default)]
pub struct KernelSymbols {
    table: AddressTable,
    modules: Vec<LoadedModule>,
    checked: Option<Instant>,
}

rtap_ir::id! {
    struct ModuleId;
}

/// Vmlinux and all modules together. It copies only the names, which are half of the list.
#[derive(Default)]
struct AddressTable {
    /// Each ends in a NUL.
    names: Vec<u8>,
    /// `None` is vmlinux.
    modules: IndexVec<ModuleId, Option<String>>,
    /// By address.
    entries: Vec<AddressEntry>,
}

struct AddressEntry {
    address: u64,
    /// Its start in [`AddressTable::names`].
    name: u32,
    module: ModuleId,
    /// The bytes before it that are no part of the symbol before.
    padding: u8,
}

struct KernelSymbol<'a> {
    name: &'a str,
    module: Option<&'a str>,
    range: Range<u64>,
    /// As the kernel gives it.
    size: u64,
}

impl AddressTable {
    fn of(list: &Kallsyms) -> AddressTable {
        let (mut table, mut last_module) = (AddressTable::default(), None);
        let mut padded = 0;
        for line in list.lines().filter(|line| line.address >= HOST.kernel_start) {
            // The padding before a function is where a last call in the one before returns to.
            if line.name.starts_with(b"__pfx_") || line.module == b"bpf" {
                padded = line.address;
                continue;
            }
            if last_module.replace(line.module) != Some(line.module) {
                table.modules.push((!line.module.is_empty()).then(|| text(line.module).to_owned()));
            }
            let (name, module) = (table.names.len() as u32, table.modules.last_idx());
            table.names.extend_from_slice(line.name);
            table.names.push(0);
            let padding = u8::try_from(line.address.wrapping_sub(padded)).unwrap_or(0);
            padded = 0;
            table.entries.push(AddressEntry { address: line.address, name, module, padding });
        }
        table.entries.sort_by_key(|entry| entry.address);
        table
    }

    fn label(&self, entry: &AddressEntry) -> (&str, Option<&str>) {
        (text(c_string(&self.names, entry.name as usize)), self.modules[entry.module].as_deref())
    }

    fn find(&self, address: u64) -> Option<KernelSymbol<'_>> {
        let after = self.entries.partition_point(|entry| entry.address <= address);
        let start = self.entries[..after].last()?.address;
        // Of several names the kernel itself shows the first.
        let first = self.entries.partition_point(|entry| entry.address < start);
        let (name, module) = self.label(&self.entries[first]);
        let next = self.entries.get(after).filter(|next| self.label(next).1 == module);
        // The last symbol of a module's section has no neighbour to end it, and BPF programs may
        // lie in the gap. A guard page follows each section.
        let page = rustix::param::page_size() as u64;
        let last_page = (start | (page - 1)).saturating_add(page);
        let end = match next {
            Some(next) if module.is_none() || next.address - start < 16 * page => next.address,
            None if module.is_none() => start,
            _ => last_page,
        };
        let padding = next.filter(|next| next.address == end).map_or(0, |next| next.padding);
        let size = (end - start).saturating_sub(padding.into());
        (address < end).then_some(KernelSymbol { name, module, range: start..end, size })
    }

    fn remove_tracer_frames(&self, frames: &mut Vec<u64>) {
        // A timer may interrupt a handler, deep in the kernel's helpers.
        let names = frames.iter().map(|&address| self.find(address).map_or("", |found| found.name));
        let mut innermost = names.take_while(|name| !name.starts_with(HOST.entry_stub_prefix));
        let in_handler = innermost.position(|name| name.starts_with(TRACER_PREFIXES[0]));
        frames.drain(..in_handler.unwrap_or(0));
        let is_tracer = |address| {
            self.find(address).is_none_or(|found| {
                TRACER_PREFIXES.iter().any(|prefix| found.name.starts_with(prefix))
            })
        };
        frames.drain(..frames.iter().take_while(|&&address| is_tracer(address)).count());
        // A function with an fexit probe calls a trampoline, which calls the function's body.
        let mut at = 1;
        while at + 1 < frames.len() {
            let [body, trampoline, entry] = [at - 1, at, at + 1].map(|n| self.find(frames[n]));
            let entry = entry.filter(|entry| frames[at + 1] - entry.range.start < HOST.entry_bytes);
            if let (None, Some(entry)) = (trampoline, entry) {
                let repeated = body.is_some_and(|body| body.range == entry.range);
                frames.drain(at..=at + usize::from(repeated));
            }
            at += 1;
        }
    }
}

impl KernelSymbols {
    /// Makes sure that the table is as good as it can be for an address.
    fn cover(&mut self, address: u64) {
        let recent = self.checked.is_some_and(|at| at.elapsed() < Duration::from_millis(100));
        // Another module may have taken the place of the one that the table has.
        let is_in_vmlinux = || self.table.find(address).is_some_and(|found| found.module.is_none());
        if address < HOST.kernel_start || recent || is_in_vmlinux() {
            return;
        }
        let modules = loaded_modules();
        if self.checked.is_none() || modules != self.modules {
            self.table = AddressTable::of(&Kallsyms::running());
            self.modules = modules;
        }
        self.checked = Some(Instant::now());
    }

    /// Whether names were asked for, and the kernel does not tell its addresses.
    pub fn are_hidden(&self) -> bool {
        self.checked.is_some() && self.table.entries.is_empty()
    }

    pub fn describe(&mut self, address: u64, after_call: bool) -> NamedFrame {
        self.cover(address);
        let mut frame = NamedFrame::bare(address);
        if let Some(found) = self.table.find(address.wrapping_sub(after_call.into())) {
            let (offset, size) = (address - found.range.start, found.size);
            frame.symbol = Some(FrameSymbol { name: found.name.to_owned(), offset, size });
            frame.module = Some(FrameModule {
                path: found.module.unwrap_or("kernel").to_owned(),
                offset,
                size,
            });
        }
        frame
    }

    pub fn remove_tracer_frames(&mut self, frames: &mut Vec<u64>) {
        frames.iter().for_each(|&address| self.cover(address));
        // Where the kernel hides its addresses, every frame would pass for a BPF program's.
        if !self.table.entries.is_empty() {
            self.table.remove_tracer_frames(frames);
        }
    }

    pub fn address_of(&self, name: &str) -> Option<u64> {
        let mut entries = self.table.entries.iter();
        entries.find(|entry| self.table.label(entry) == (name, None)).map(|entry| entry.address)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const LISTING: &str = "0000000000001000 A per_cpu_thing
ffffffff81000100 T bpf_trace_run2
ffffffff81000200 T vfs_read
ffffffff810002f0 T __pfx_ksys_read
ffffffff81000300 T ksys_read
ffffffff81000400 T _etext
ffffffffc0001000 t loop_probe\t[loop]
ffffffffc0900000 d loop_table\t[loop]
ffffffffc0100000 t bpf_prog_1234\t[bpf]
";

    #[test]
    fn symbols_have_modules_and_ends() {
        let table = AddressTable::of(&Kallsyms::new(LISTING.into()));
        let name = |address| table.find(address).map(|found| (found.name, found.module));
        assert_eq!(name(0xffff_ffff_8100_02f0), Some(("vfs_read", None)));
        assert_eq!(name(0xffff_ffff_c000_1010), Some(("loop_probe", Some("loop"))));
        assert_eq!([0x1000, 0xffff_ffff_9000_0000, 0xffff_ffff_c010_0010].map(name), [None; 3]);
    }

    #[test]
    fn tracer_frames_go() {
        let (bpf, text) = (0xffff_ffff_c010_0010, 0xffff_ffff_8100_0000);
        let mut frames =
            vec![text + 0x340, bpf, text + 0x120, text + 0x280, bpf, text + 0x205, text + 0x330];
        AddressTable::of(&Kallsyms::new(LISTING.into())).remove_tracer_frames(&mut frames);
        assert_eq!(frames, [text + 0x280, text + 0x330]);
    }
}

//! bpf(2) itself, and its commands for programs and BTF.

use std::ffi::c_char;
use std::io;
use std::os::fd::{AsRawFd, BorrowedFd, OwnedFd, RawFd};

use aya_obj::generated::{
    bpf_attach_type, bpf_attr, bpf_btf_info, bpf_cmd, bpf_func_info, bpf_line_info, bpf_prog_info,
    bpf_prog_type,
};
use rtap_ir::Instruction;

use super::{check, own};

pub(super) fn attributes() -> bpf_attr {
    // SAFETY: it holds only integers.
    unsafe { std::mem::zeroed() }
}

/// # Safety
/// Each address in `attr` is valid for what `command` does with it.
pub(super) unsafe fn call(command: bpf_cmd, attr: &mut bpf_attr) -> io::Result<i64> {
    let attr = std::ptr::from_mut(attr);
    check(unsafe { libc::syscall(libc::SYS_bpf, command as u32, attr, size_of::<bpf_attr>()) })
}

/// # Safety
/// As [`call`], and the command returns a descriptor.
pub(super) unsafe fn open(command: bpf_cmd, attr: &mut bpf_attr) -> io::Result<OwnedFd> {
    unsafe { Ok(own(call(command, attr)?)) }
}

/// The address of a slice, or null if it is empty.
pub(super) fn address<T>(slice: &[T]) -> u64 {
    if slice.is_empty() { 0 } else { slice.as_ptr() as u64 }
}

/// As much of a name as the kernel accepts.
pub(super) fn object_name(name: &str) -> [c_char; 16] {
    let mut stored = [0; 16];
    for (to, byte) in stored[..15].iter_mut().zip(name.bytes()) {
        *to = if byte.is_ascii_alphanumeric() { byte } else { b'_' } as c_char;
    }
    stored
}

/// What it takes to load a program.
#[derive(Clone, Copy)]
pub struct Load<'a> {
    pub name: &'a str,
    pub kind: bpf_prog_type,
    pub attach_type: Option<bpf_attach_type>,
    /// The BTF id of what a tracing program attaches to, and the module's BTF if it is in one.
    pub attach_btf_id: u32,
    pub attach_btf: Option<BorrowedFd<'a>>,
    pub code: &'a [Instruction],
    /// What `BPF_PSEUDO_MAP_IDX` indexes. It must hold every index in `code`.
    pub maps: &'a [RawFd],
    pub btf: Option<BorrowedFd<'a>>,
    pub functions: &'a [bpf_func_info],
    pub lines: &'a [bpf_line_info],
    pub may_sleep: bool,
}

impl<'a> Load<'a> {
    pub fn new(name: &'a str, kind: bpf_prog_type, code: &'a [Instruction]) -> Load<'a> {
        Load {
            name,
            kind,
            attach_type: None,
            attach_btf_id: 0,
            attach_btf: None,
            code,
            maps: &[],
            btf: None,
            functions: &[],
            lines: &[],
            may_sleep: false,
        }
    }

    pub fn load(&self) -> io::Result<OwnedFd> {
        self.load_with_log(&mut [])
    }

    /// Loads the program again for the end of the verifier's log.
    pub fn log(&self) -> String {
        let mut log = vec![0; 16 << 20];
        drop(self.load_with_log(&mut log));
        let end = log.iter().position(|&byte| byte == 0).unwrap_or(log.len());
        String::from_utf8_lossy(&log[..end]).into_owned()
    }

    fn load_with_log(&self, log: &mut [u8]) -> io::Result<OwnedFd> {
        let code: Vec<[u8; 8]> = self.code.iter().map(|instruction| instruction.0).collect();
        let mut attr = attributes();
        // SAFETY: any bits are valid for any member of the union.
        let load = unsafe { &mut attr.__bindgen_anon_3 };
        load.prog_type = self.kind as u32;
        load.prog_name = object_name(self.name);
        load.prog_flags = if self.may_sleep { aya_obj::generated::BPF_F_SLEEPABLE } else { 0 };
        (load.insns, load.insn_cnt) = (address(&code), code.len() as u32);
        // The kernel keeps its tracing helpers for programs under a GPL-compatible licence.
        load.license = c"Dual MIT/GPL".as_ptr() as u64;
        load.expected_attach_type = self.attach_type.map_or(0, |kind| kind as u32);
        load.attach_btf_id = self.attach_btf_id;
        load.__bindgen_anon_1.attach_btf_obj_fd =
            self.attach_btf.map_or(0, |fd| fd.as_raw_fd() as u32);
        load.fd_array = address(self.maps);
        if let Some(btf) = self.btf {
            load.prog_btf_fd = btf.as_raw_fd() as u32;
            load.func_info_rec_size = size_of::<bpf_func_info>() as u32;
            load.func_info = address(self.functions);
            load.func_info_cnt = self.functions.len() as u32;
            load.line_info_rec_size = size_of::<bpf_line_info>() as u32;
            (load.line_info, load.line_info_cnt) = (address(self.lines), self.lines.len() as u32);
        }
        if !log.is_empty() {
            (load.log_buf, load.log_size) = (log.as_mut_ptr() as u64, log.len() as u32);
            load.log_level = 1;
        }
        // The verifier gives up with EAGAIN when a signal is pending.
        let mut attempts = 0..5;
        loop {
            // SAFETY: the buffers outlive the call, and only `log` is written.
            match unsafe { open(bpf_cmd::BPF_PROG_LOAD, &mut attr) } {
                Err(error)
                    if error.kind() == io::ErrorKind::WouldBlock && attempts.next().is_some() => {}
                result => return result,
            }
        }
    }
}

pub fn load_btf(btf: &[u8]) -> io::Result<OwnedFd> {
    let mut attr = attributes();
    attr.__bindgen_anon_7.btf = address(btf);
    attr.__bindgen_anon_7.btf_size = btf.len() as u32;
    // SAFETY: `btf` is only read.
    unsafe { open(bpf_cmd::BPF_BTF_LOAD, &mut attr) }
}

/// Runs a raw tracepoint program once, in this thread, and gives what it returned.
pub fn test_run(program: BorrowedFd<'_>, arguments: &[u64]) -> io::Result<u32> {
    let mut attr = attributes();
    attr.test.prog_fd = program.as_raw_fd() as u32;
    attr.test.ctx_in = address(arguments);
    attr.test.ctx_size_in = size_of_val(arguments) as u32;
    // SAFETY: `arguments` is only read, and the kernel sets `retval`.
    unsafe { call(bpf_cmd::BPF_PROG_TEST_RUN, &mut attr).map(|_| attr.test.retval) }
}

/// # Safety
/// `T` is the kernel's description of this kind of object, or its start, with valid addresses.
pub(super) unsafe fn describe<T>(object: BorrowedFd<'_>, info: &mut T) -> io::Result<()> {
    let mut attr = attributes();
    attr.info.bpf_fd = object.as_raw_fd() as u32;
    attr.info.info_len = size_of::<T>() as u32;
    attr.info.info = std::ptr::from_mut(info) as u64;
    unsafe { call(bpf_cmd::BPF_OBJ_GET_INFO_BY_FD, &mut attr).map(drop) }
}

/// How often the kernel skipped a program because it, or another, was already running.
pub fn recursion_misses(program: BorrowedFd<'_>) -> io::Result<u64> {
    // SAFETY: it holds only integers, and with all addresses null nothing else is written.
    unsafe {
        let mut info: bpf_prog_info = std::mem::zeroed();
        describe(program, &mut info).map(|()| info.recursion_misses)
    }
}

/// The BTF of a loaded module. Looking for it needs `CAP_SYS_ADMIN`.
pub fn module_btf(module: &str) -> io::Result<OwnedFd> {
    use std::os::fd::AsFd;
    let mut id = 0;
    loop {
        let (mut next, mut by_id, mut name) = (attributes(), attributes(), [0u8; 64]);
        next.__bindgen_anon_6.__bindgen_anon_1.start_id = id;
        // SAFETY: the only address is that of `name`, with its length.
        unsafe {
            call(bpf_cmd::BPF_BTF_GET_NEXT_ID, &mut next)?;
            id = next.__bindgen_anon_6.next_id;
            by_id.__bindgen_anon_6.__bindgen_anon_1.btf_id = id;
            let Ok(btf) = open(bpf_cmd::BPF_BTF_GET_FD_BY_ID, &mut by_id) else { continue };
            let mut info: bpf_btf_info = std::mem::zeroed();
            (info.name, info.name_len) = (name.as_mut_ptr() as u64, name.len() as u32);
            describe(btf.as_fd(), &mut info)?;
            if info.kernel_btf != 0 && name.get(..info.name_len as usize) == Some(module.as_bytes())
            {
                return Ok(btf);
            }
        }
    }
}

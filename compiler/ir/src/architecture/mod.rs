//! What rtap knows of a processor, as plain data. The target says which one a script is for.

pub mod arm64;
pub mod x86_64;

use crate::stacks::Step;

/// Names the words of `pt_regs`, in order.
macro_rules! registers {
    ($($name:ident)*) => {
        #[allow(non_camel_case_types, clippy::upper_case_acronyms, reason = "named as the constants")]
        enum Word { $($name,)* }
        $(pub const $name: Register = Register(Word::$name as u8);)*
        const NAMES: &[&str] = &[$(stringify!($name),)*];
    };
}
use registers;

/// A general register, by its place among the words of `pt_regs`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Register(u8);

impl Register {
    /// The offset in `pt_regs`.
    pub fn offset(self) -> i64 {
        i64::from(self.0) * 8
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct RegisterSet(u64);

impl RegisterSet {
    pub const ALL: RegisterSet = RegisterSet(u64::MAX);

    /// Of the register that an offset in `pt_regs` is in.
    pub fn at(offset: i64) -> RegisterSet {
        RegisterSet(1u64.checked_shl((offset / 8) as u32).unwrap_or(u64::MAX))
    }

    pub fn meets(self, other: RegisterSet) -> bool {
        self.0 & other.0 != 0
    }
}

impl FromIterator<Register> for RegisterSet {
    fn from_iter<I: IntoIterator<Item = Register>>(registers: I) -> RegisterSet {
        RegisterSet(registers.into_iter().fold(0, |bits, register| bits | 1 << register.0))
    }
}

impl FromIterator<RegisterSet> for RegisterSet {
    fn from_iter<I: IntoIterator<Item = RegisterSet>>(sets: I) -> RegisterSet {
        RegisterSet(sets.into_iter().fold(0, |bits, set| bits | set.0))
    }
}

/// Some bits of a 32-bit member of `task_struct`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct TaskFlag {
    pub offset: i64,
    pub mask: i64,
}

/// What the unwinder works with, besides the program counter and the stack and frame pointers.
#[derive(Debug, PartialEq, Eq)]
pub struct Unwinding {
    /// Has the return address under [`Step::ReturnInLink`].
    pub link: Register,
    /// The base of [`Step::FromSpare`].
    pub spare: Option<Register>,
    /// Those that its rules can have, with the most usual first.
    pub steps: &'static [Step],
    /// How far above the stack pointer the kernel's signal frame has the interrupted program counter,
    /// stack pointer, frame pointer, `link` and `spare`.
    pub signal_frame: [i32; 5],
    /// A register, a mask, and what those bits are in 64-bit code.
    pub mode: (Register, i32, i32),
}

/// How a kernel is built to divide memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Paging {
    pub page_shift: u32,
    /// Of a user address. Above them, a return address may have a signature.
    pub address_bits: u32,
}

impl Default for Paging {
    fn default() -> Paging {
        Paging { page_shift: 12, address_bits: 48 }
    }
}

/// Picks the module to use where architectures differ in code, and not only in data.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum InstructionSet {
    X86_64,
    Arm64,
}

#[derive(Debug, PartialEq, Eq)]
pub struct Architecture {
    pub instruction_set: InstructionSet,
    /// As the preprocessor's `arch` has it.
    pub name: &'static str,
    /// As `uname -m` prints it.
    pub machine_name: &'static str,
    /// Every word of `pt_regs`, in order, by the name that the stdlib knows it by.
    pub register_names: &'static [&'static str],
    /// By DWARF's numbers.
    pub dwarf_registers: &'static [Register],
    /// It is an `int`, and the rest of its word is something else.
    pub narrow_register: Option<Register>,
    pub stack_pointer: Register,
    pub frame_pointer: Register,
    pub program_counter: Register,
    /// Where a call puts the return address, if not on the stack.
    pub link_register: Option<Register>,
    pub unwinding: Unwinding,
    pub function_arguments: &'static [Register],
    /// How many floating-point arguments are passed in registers.
    pub float_arguments: usize,
    /// The registers of a result of two words. The first holds a result of one.
    pub return_words: [Register; 2],
    /// How far the stack pointer is above its value at a function's entry once that has returned.
    pub return_address_size: i64,
    pub syscall_arguments: [Register; 6],
    /// Holds the number of a system call until it has returned.
    pub syscall_number: Register,
    /// The numbers of `exit` and `exit_group`, which never return.
    pub last_syscalls: [u32; 2],
    /// Starts the name of the kernel function that unpacks a system call's registers.
    pub syscall_wrapper_prefix: &'static str,
    /// A new task passes the tracepoint of a return from the system call that made it.
    pub traces_child_return: bool,
    /// How far before a kernel function the place that ftrace lists for it may be.
    pub ftrace_lead: u64,
    /// Set while the system call under way is a 32-bit one, with other numbers.
    pub compat_syscall: TaskFlag,
    /// The member of `task_struct` that holds a thread's pointer to its own variables.
    pub thread_pointer: &'static str,
    /// Else a program sets that without the kernel, which learns of it when the thread next gives way.
    pub knows_thread_pointer: bool,
    /// Other CPUs may see plain loads and stores in any order.
    pub orders_memory_weakly: bool,
    pub has_signed_char: bool,
    /// Where distributions put the system's libraries.
    pub library_folders: &'static [&'static str],
}

impl Architecture {
    /// That of this process, and so of the running kernel.
    #[cfg(target_arch = "x86_64")]
    pub const HOST: &Architecture = &x86_64::X86_64;
    #[cfg(target_arch = "aarch64")]
    pub const HOST: &Architecture = &arm64::ARM64;

    pub const ALL: [&Architecture; 2] = [&x86_64::X86_64, &arm64::ARM64];

    /// By either of its names.
    pub fn named(name: &str) -> Option<&'static Architecture> {
        Architecture::ALL.into_iter().find(|it| [it.name, it.machine_name].contains(&name))
    }

    /// Those that the unwinder starts from, besides the program counter.
    pub fn unwinding_registers(&self) -> impl Iterator<Item = Register> + use<> {
        let usual = [self.stack_pointer, self.frame_pointer, self.unwinding.link];
        usual.into_iter().chain(self.unwinding.spare)
    }

    pub fn dwarf_register(&self, number: u16) -> Option<Register> {
        self.dwarf_registers.get(usize::from(number)).copied()
    }

    /// Each register, with its name.
    pub fn registers(&self) -> impl Iterator<Item = (&'static str, Register)> + use<> {
        self.register_names.iter().copied().zip((0..).map(Register))
    }
}

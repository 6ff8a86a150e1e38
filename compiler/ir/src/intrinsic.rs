//! The intrinsics: what the language cannot express. Everything else lives in the stdlib.
//!
//! A tapset calls an intrinsic by its name. To add one, add a row here, its eBPF in the back end
//! and its meaning in the interpreter, as far as its [`RunsIn`] needs them.
//!
//! `__row` and the printing functions take any number of arguments, so they are lowered by name.

/// The type of an intrinsic's parameter or result.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Sort {
    Long,
    /// A long that is an [`Op::Const`](crate::Op::Const) by the time it is executed in the kernel.
    Fixed,
    String,
    /// A string of at most so many bytes.
    Short(u32),
    /// Raw bytes. A tapset sees a string, and passes it straight to an intrinsic that takes bytes.
    Bytes,
    Nothing,
}

/// What an optimiser may assume.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Effect {
    /// The result depends on the arguments alone.
    Pure,
    /// The same throughout one run of a handler.
    Context,
    /// May differ from one use to the next, but changes nothing.
    Reads,
    /// Changes only what the user sees, so userspace can do it later.
    Output,
    Writes,
}

/// Where an intrinsic can run.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RunsIn {
    Anywhere,
    /// Anywhere, but it describes the current task. In userspace that is rtap itself, and a timer
    /// that uses it runs in the kernel.
    Task,
    /// Only in a kernel handler. A timer that uses it runs in the kernel.
    Kernel,
    /// Only in userspace. A kernel handler may use it on the way to its output.
    User,
    /// The compiler replaces it, and no executor sees it.
    Compiler,
}

#[derive(Clone, Copy, Debug)]
pub struct Signature {
    pub name: &'static str,
    pub params: &'static [Sort],
    pub result: Sort,
    pub effect: Effect,
    pub runs_in: RunsIn,
    /// If it can fail, the error's message: a format that may show the first argument.
    pub failure: Option<&'static str>,
}

macro_rules! intrinsics {
    ($($(#[$doc:meta])* $variant:ident = $name:literal ($($param:expr),*) -> $result:expr,
        $effect:ident, $runs_in:ident $(, fails $failure:literal)?;)*) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
        pub enum Intrinsic { $($(#[$doc])* $variant,)* }

        impl Intrinsic {
            pub const ALL: &[Intrinsic] = &[$(Intrinsic::$variant,)*];

            pub fn signature(self) -> &'static Signature {
                use Sort::*;
                match self {
                    $(Intrinsic::$variant => &const { Signature {
                        name: $name,
                        params: &[$($param),*],
                        result: $result,
                        effect: Effect::$effect,
                        runs_in: RunsIn::$runs_in,
                        failure: [$(Some($failure),)? None][0],
                    }},)*
                }
            }

            pub fn named(name: &str) -> Option<Intrinsic> {
                match name {
                    $($name => Some(Intrinsic::$variant),)*
                    _ => None,
                }
            }
        }
    };
}

intrinsics! {
    /// The length in bytes of any buffer.
    Length = "__length"(String) -> Long, Pure, Anywhere;
    /// The byte at an index, from 1 to 255; 0 outside the string.
    ByteAt = "__byte_at"(String, Long) -> Long, Pure, Anywhere;
    /// The string of one byte, the argument's lowest; `""` if that is 0.
    Character = "__character"(Long) -> Short(1), Pure, Anywhere;
    /// `(text, start, length)`: `""` if either is negative, and no more than there is.
    Substring = "__substring"(String, Long, Long) -> String, Pure, Anywhere;
    /// -1, 0 or 1, by unsigned bytes.
    Compare = "__compare"(String, String) -> Long, Pure, Anywhere;
    /// `(value, radix, upper)`: the digits of an unsigned value in radix 8, 10 or 16.
    Digits = "__digits"(Long, Fixed, Fixed) -> Short(22), Pure, Anywhere;

    /// Two strings joined, and cut only at [`abi::LONG_TEXT`](crate::abi::LONG_TEXT).
    Append = "__append"(String, String) -> Short(crate::abi::LONG_TEXT), Pure, Anywhere;

    /// `pid << 32 | tid`, as the initial pid namespace numbers them.
    PidTid = "__pid_tid"() -> Long, Context, Task;
    /// The low half of that, by a name that says whose elements a key picks.
    Tid = "__tid"() -> Long, Context, Task;
    /// `gid << 32 | uid`.
    GidUid = "__gid_uid"() -> Long, Context, Task;
    Execname = "__execname"() -> Short(15), Context, Task;
    /// The address of the current `task_struct`.
    CurrentTask = "__current_task"() -> Long, Context, Task;
    /// The same, for a caller that any task would serve, so it keeps a timer in userspace.
    AnyTask = "__any_task"() -> Long, Context, Anywhere;
    Cpu = "__cpu"() -> Long, Context, Task;
    /// 1 if the current task is in the cgroup of [`Confinement`](crate::Confinement), or below it.
    IsConfined = "__is_confined"() -> Long, Context, Kernel;
    /// What the initial pid namespace calls a process of rtap's own; 0 if there is none.
    OuterPid = "__outer_pid"(Long) -> Long, Reads, User;
    /// The pid of `-c` or `-x` in the initial pid namespace, or 0.
    Target = "__target"() -> Long, Context, Anywhere;
    /// rtap's own pid in the initial pid namespace.
    OwnPid = "__own_pid"() -> Long, Context, Anywhere;
    /// Nanoseconds since 1970.
    WallClock = "__wall_clock"() -> Long, Reads, Anywhere;
    /// Nanoseconds of `CLOCK_MONOTONIC`.
    MonotonicClock = "__monotonic_clock"() -> Long, Reads, Anywhere;
    /// 32 random bits.
    Random = "__random"() -> Long, Reads, Anywhere;

    /// The word at an offset in the `pt_regs` of a kprobe, uprobe or perf event.
    Register = "__register"(Fixed) -> Long, Context, Kernel;
    /// The nth word, from 0, that a tracepoint, fentry or fexit passes.
    Argument = "__argument"(Fixed) -> Long, Context, Kernel;
    /// The word at an offset in the `pt_regs` that `sys_enter` and `sys_exit` pass.
    SyscallRegister = "__syscall_register"(Fixed) -> Long, Context, Kernel;
    /// The word at an offset in the `pt_regs` that the current task left userspace with.
    UserRegister = "__user_register"(Fixed) -> Long, Context, Kernel;
    /// The probed function's address in a kprobe, fentry or fexit; 0 for a kprobe at an offset.
    FunctionAddress = "__function_address"() -> Long, Context, Kernel;
    /// What the function returned, in an fexit.
    FunctionResult = "__function_result"() -> Long, Context, Kernel;
    /// The cookie of the site that fired, in a kprobe or uprobe.
    Cookie = "__cookie"() -> Long, Context, Kernel;
    /// What the nth of [`Module::counters`](crate::Module) has counted on this CPU.
    ReadCounter = "__read_counter"(Long) -> Long, Reads, Kernel,
        fails "cannot read a counter: the processor has too few, or this CPU came online later";
    /// `(table, slot)`: ends the handler, and continues in the program in that slot, if any.
    Dispatch = "__dispatch"(Fixed, Long) -> Nothing, Writes, Kernel;

    /// `(address, size)`: 1, 2, 4 or 8 bytes, zero-extended. Userspace reads them through BPF.
    ReadKernel = "__read_kernel"(Long, Fixed) -> Long, Reads, Anywhere,
        fails "cannot read kernel memory at %p";
    /// `(address, most)`: a C string, cut to `most` bytes; `""` if `most` is not positive.
    ReadKernelString = "__read_kernel_string"(Long, Long) -> String, Reads, Anywhere,
        fails "cannot read a kernel string at %p";
    /// `(address, length)`: at most [`Limits::max_string`](crate::Limits) bytes.
    ReadKernelBytes = "__read_kernel_bytes"(Long, Long) -> Bytes, Reads, Anywhere,
        fails "cannot read kernel memory at %p";
    ReadUser = "__read_user"(Long, Fixed) -> Long, Reads, Task,
        fails "cannot read user memory at %p (a bad address, or a page that is not resident)";
    ReadUserString = "__read_user_string"(Long, Long) -> String, Reads, Task,
        fails "cannot read a user string at %p (a bad address, or a page that is not resident)";
    ReadUserBytes = "__read_user_bytes"(Long, Long) -> Bytes, Reads, Task,
        fails "cannot read user memory at %p (a bad address, or a page that is not resident)";

    /// Waits until the page of a user address is resident, if it can be. Only a program that may sleep can.
    Prefault = "__prefault"(Long) -> Nothing, Writes, Kernel;

    /// The kernel stack, as [`abi::stack_bytes`](crate::abi::stack_bytes) bounds it.
    KernelStack = "__kernel_stack"() -> Bytes, Context, Kernel;
    /// The kernel stack of a task that the probe passes, or of the current one.
    TaskStack = "__task_stack"(Long) -> Bytes, Reads, Kernel;
    /// The user stack as places in files, which are the same in every process. Here and below, the
    /// argument is what `SiteShift` gives.
    UserStack = "__user_stack"(Long) -> Bytes, Context, Kernel;
    /// The user stack as places and addresses, as [`stacks::bound`](crate::stacks::bound) bounds it.
    UserAddresses = "__user_addresses"(Long) -> Bytes, Context, Kernel;
    /// The [`Place`](crate::stacks::Place) of an address of the current process; 0 in userspace.
    UserPlace = "__user_place"(Long) -> Long, Reads, Anywhere;
    /// The task of the next thread after one, or of the first after 0.
    NextTask = "__next_task"(Long) -> Long, Writes, User;
    /// `(task, user)`: the stack of a thread that is not running.
    WaitingStack = "__waiting_stack"(Long, Long) -> Bytes, Writes, User;
    /// `(title, unit)`: what the folded stacks of the output are.
    DescribeProfile = "__describe_profile"(String, String) -> Nothing, Output, User;
    /// `(stack, n)`: the nth word of a captured stack; 0 outside it.
    StackWord = "__stack_word"(Bytes, Long) -> Long, Pure, Anywhere;
    /// `(address, after_call)`: the kernel's own `name+0x5/0x310 [module]`, or the address.
    KernelName = "__kernel_name"(Long, Fixed) -> Short(511), Reads, Kernel,
        fails "the kernel is too busy formatting to name %p";
    /// `(stack, style)`: a captured stack, spelt out.
    StackText = "__stack_text"(Bytes, Long) -> String, Pure, User;
    /// `(addresses, style)`: a list of kernel addresses, by name.
    KernelSymbols = "__kernel_symbols"(String, Long) -> String, Pure, User;
    /// `(addresses, style, place)`: a list of user addresses, by name. `place` is that of the
    /// first, or 0.
    UserSymbols = "__user_symbols"(String, Long, Long) -> String, Pure, User;

    /// `(buckets, start, step)`: the table that `print(@hist_*)` shows. `step` is 0 for `@hist_log`.
    HistogramText = "__histogram_text"(Bytes, Long, Long) -> String, Pure, User;
    /// `(pattern, subject, n)`: group n of the leftmost longest match, or `""`. The pattern is in
    /// the syntax of `regex-automata`, without Unicode.
    RegexGroup = "__regex_group"(String, String, Long) -> String, Pure, User;
    /// The text with an octal escape for each byte that a terminal would take for a command.
    Printable = "__printable"(String) -> String, Pure, User;
    /// Seconds east of UTC in the local time zone, at a time in seconds since 1970.
    ZoneOffset = "__zone_offset"(Long) -> Long, Pure, User;
    /// The local time zone's abbreviation at a time.
    ZoneName = "__zone_name"(Long) -> String, Pure, User;
    /// Writes `WARNING: text` to stderr.
    Warn = "__warn"(String) -> Nothing, Output, User;
    /// Runs a shell command.
    System = "__system"(String) -> Nothing, Output, User;
    /// Has the output go on in another file.
    SwitchFile = "__switch_file"() -> Nothing, Output, User;
    /// `(name, keys)`: until `EndGlobal`, the values of each print are an element of this global, its
    /// keys first. In a scrape, these are the metric's name and the names of its labels.
    StartGlobal = "__start_global"(String, String) -> Nothing, Output, User;
    /// `(kind)`: which a metric is, as Prometheus calls it.
    EndGlobal = "__end_global"(String) -> Nothing, Output, User;
    /// A text as a JSON string, which is never cut.
    JsonText = "__json_text"(String) -> String, Pure, User;
    /// What `-m` calls the session.
    SessionName = "__session_name"() -> String, Pure, User;
    /// The text of a block's [`Exchange`](crate::Exchange), which is never cut; and setting it.
    Exchanged = "__exchanged"() -> String, Reads, User;
    Exchange = "__exchange"(String) -> Nothing, Writes, User;
    /// Counts an error against `MAXERRORS`, and gives how many came before.
    CountError = "__count_error"() -> Long, Writes, Kernel;
    /// Ends the session once this handler has finished.
    Exit = "__exit"() -> Nothing, Writes, Anywhere;
    /// Whether a handler has called `exit()`.
    Exited = "__exited"() -> Long, Reads, Kernel;
    /// Nanoseconds of `CLOCK_MONOTONIC` when tracing stopped; until then, 0.
    ClosedAt = "__closed_at"() -> Long, Reads, Anywhere;
    /// Counts this run as one in flight, and reads the gate word anew.
    Enter = "__enter"() -> Nothing, Writes, Kernel;
    /// Sends what has been emitted, and counts the run out again.
    Leave = "__leave"() -> Nothing, Writes, Kernel;
    /// Flips [`abi::GATE_EPOCH`](crate::abi::GATE_EPOCH).
    Switch = "__switch"() -> Nothing, Writes, Kernel;
    /// `(loss, subject)`: counts an [`abi::Loss`](crate::abi::Loss).
    Lose = "__lose"(Fixed, Fixed) -> Nothing, Writes, Kernel;
    /// Adds to this unit's count of [`Loss::Return`](crate::abi::Loss).
    MissReturns = "__miss_returns"(Long) -> Nothing, Writes, Kernel;

    /// The [`abi::ProbeKind`](crate::abi::ProbeKind) of the running handler.
    ProbeKind = "__probe_kind"() -> Long, Context, Compiler;
    /// The nth [`abi::SiteText`](crate::abi::SiteText) of the site that fired.
    SiteText = "__site_text"(Fixed) -> String, Context, Compiler;
    /// [`Limits::max_string`](crate::Limits).
    MaxString = "__max_string"() -> Long, Pure, Compiler;
    /// The two parts of [`Audience::remote`](crate::Audience), or -1 and `""`.
    RemoteId = "__remote_id"() -> Long, Pure, Compiler;
    RemoteName = "__remote_name"() -> String, Pure, Compiler;
    /// The id of the cgroup of [`Confinement`](crate::Confinement), or 0.
    Cgroup = "__cgroup"() -> Long, Pure, Compiler;
    /// [`Limits::max_backtrace`](crate::Limits).
    MaxBacktrace = "__max_backtrace"() -> Long, Pure, Compiler;
    /// `Exit`, and the end of this run of the handler. No `try` catches it. The compiler leaves it only
    /// in a recursive function of userspace.
    Abort = "__abort"() -> Nothing, Writes, Compiler;
    /// A number that a function's entry site and its return site share, and no other has.
    SiteId = "__site_id"() -> Long, Context, Compiler;
    /// Where the return address is, in a user function whose prologue has run: 256 times its distance
    /// from a register, plus that register's offset. Elsewhere it is 0.
    SiteFrame = "__site_frame"() -> Long, Context, Compiler;
    /// How far the probe lies after the instruction that it stands in for.
    SiteShift = "__site_shift"() -> Long, Context, Compiler;
    /// Counts a turn of a loop: 0 once a kernel handler has used up `MAXACTION`.
    Spend = "__spend"() -> Long, Writes, Compiler;
    /// Unless this is true, the run is skipped and counted, if it would otherwise do anything.
    Expect = "__expect"(Long) -> Nothing, Writes, Compiler;
    /// A compile error with this message, unless folding removes the branch that it is in.
    Refuse = "__refuse"(String) -> Nothing, Writes, Compiler;
}

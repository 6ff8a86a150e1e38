//! The flags, spelled as stap spells them. The help, the manual page and completions come from here.

use std::ffi::OsString;
use std::io::Read;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::{Path, PathBuf};
use std::time::Duration;

use clap::{ArgAction, ArgGroup, Args, Parser, ValueEnum, ValueHint};
use rtap_syntax::Diagnostic;

const USAGE: &str = "\
rtap [OPTIONS] FILE [ARGUMENTS]
       rtap [OPTIONS] -e SCRIPT [ARGUMENTS]
       rtap [OPTIONS] -l PROBE";

pub const EXAMPLES: &str = r#"Examples:
  rtap -e 'probe oneshot { println("hello") }'
  rtap -e 'probe syscall.openat { if (pid() == target()) println(filename) }' -c ls
  rtap -e 'global n probe syscall.* { n[execname()]++ }' -T 5
  rtap -L 'kernel.function("vfs_read")'
  rtap --example wallclock -c 'sleep 1' --flamegraph profile.svg
  rtap --doc execname"#;

/// Traces the Linux kernel and programs with SystemTap scripts, compiled straight to eBPF.
#[derive(Debug, Parser)]
#[command(name = "rtap", version, override_usage = USAGE, after_help = EXAMPLES)]
#[command(args_override_self = true, max_term_width = 100)]
#[command(group = ArgGroup::new("traced").args(["command", "targets"]))]
#[command(group = ArgGroup::new("job").args([
    "script", "list", "list_variables", "example", "doc", "doctor", "completions", "manual",
    "dump_functions", "dump_probe_aliases", "dump_probe_types",
]))]
pub struct Cli {
    /// The script's file (- for stdin), then the values of $1, @1 and so on
    #[arg(value_name = "FILE ARGUMENTS", allow_negative_numbers = true, value_hint = ValueHint::FilePath)]
    pub operands: Vec<OsString>,

    /// Run this script
    #[arg(short = 'e', value_name = "SCRIPT", help_heading = "Script")]
    pub script: Option<OsString>,
    /// Also run this script
    #[arg(short = 'E', value_name = "SCRIPT", help_heading = "Script")]
    pub more_scripts: Vec<OsString>,
    /// FILE is a built-in tool. Alone, list them; with -p1, show it
    #[arg(long, help_heading = "Script")]
    pub example: bool,
    /// Give a global its first value
    #[arg(short = 'G', value_name = "NAME=VALUE", value_parser = assignment, help_heading = "Script")]
    pub globals: Vec<(String, String)>,
    /// Also take tapsets from this folder
    #[arg(short = 'I', value_name = "DIR", value_hint = ValueHint::DirPath, help_heading = "Script")]
    pub include_dirs: Vec<PathBuf>,
    /// Set a limit, such as MAXMAPENTRIES, MAXSTRINGLEN or MAXACTION
    #[arg(short = 'D', value_name = "LIMIT=N", help_heading = "Script")]
    pub defines: Vec<String>,
    /// Read 0 for a $variable that is not available
    #[arg(long, help_heading = "Script")]
    pub skip_badvars: bool,
    /// Let an error end only its handler, and count it
    #[arg(long, help_heading = "Script")]
    pub suppress_handler_errors: bool,
    /// Do not print the globals that are never read
    #[arg(long, help_heading = "Script")]
    pub no_global_var_display: bool,
    /// The value of systemtap_v
    #[arg(long, value_name = "VERSION", hide = true)]
    pub compatible: Option<String>,
    /// The value of guru_mode; it allows nothing more
    #[arg(short = 'g', hide = true)]
    pub guru: bool,

    /// Start this command as target(), and stop when it ends
    #[arg(short = 'c', value_name = "COMMAND", value_hint = ValueHint::CommandString, help_heading = "Running")]
    pub command: Option<String>,
    /// Take this running process as target(); may be repeated
    #[arg(
        short = 'x',
        value_name = "PID|NAME",
        conflicts_with = "command",
        help_heading = "Running"
    )]
    #[arg(value_parser = crate::targets::process)]
    pub targets: Vec<crate::targets::Process>,
    /// Trace the target alone, and put breakpoints only there
    #[arg(long, requires = "traced", help_heading = "Running")]
    pub no_children: bool,
    /// Run handlers only for the processes in or below this cgroup
    #[arg(long, value_name = "PATH", help_heading = "Running")]
    pub cgroup: Option<PathBuf>,
    /// The same for a container, by its id or the start of that
    #[arg(long, value_name = "ID", conflicts_with = "cgroup", help_heading = "Running")]
    pub container: Option<String>,
    /// Stop after this long
    #[arg(short = 'T', value_name = "SECONDS", value_parser = seconds, help_heading = "Running")]
    pub timeout: Option<Duration>,
    /// Name the session, and so the folder of its procfs files
    #[arg(short = 'm', value_name = "NAME", help_heading = "Running")]
    pub name: Option<String>,
    /// Run on this host, through ssh; may be repeated
    #[arg(long = "remote", value_name = "[USER@]HOST", value_parser = crate::remote::host, help_heading = "Running")]
    pub hosts: Vec<String>,
    /// Start each line with the number of its host
    #[arg(long, requires = "hosts", help_heading = "Running")]
    pub remote_prefix: bool,
    /// Be the far end of --remote
    #[arg(long, value_name = "CHECKSUM", hide = true, exclusive = true)]
    pub serve: Option<String>,
    #[arg(skip)]
    pub commission: Option<crate::remote::Commission>,

    /// Write it to this file, whose name may hold strftime's patterns
    #[arg(short = 'o', value_name = "FILE", help_heading = "Output")]
    pub output: Option<PathBuf>,
    /// Go on in FILE.0, FILE.1 and so on at this size, and keep the last N
    #[arg(short = 'S', value_name = "MB[,N]", requires = "output", help_heading = "Output")]
    #[arg(value_parser = crate::sinks::rotation)]
    pub rotation: Option<crate::sinks::Rotation>,
    /// Keep only the newest, and write it on SIGUSR1 and at the end
    #[arg(short = 'F', help_heading = "Output")]
    pub flight_recorder: bool,
    /// text, or json for one object a line
    #[arg(long, value_enum, default_value_t = OutputFormat::Text, help_heading = "Output")]
    #[arg(hide_possible_values = true, hide_default_value = true)]
    pub format: OutputFormat,
    /// Serve /metrics to Prometheus; a bare port is on loopback
    #[arg(long, value_name = "ADDRESS", value_parser = crate::listen::address, help_heading = "Output")]
    pub listen: Option<std::net::SocketAddr>,
    /// Draw its folded stacks (a;b;c COUNT) as a flame graph
    #[arg(long, value_name = "FILE.svg", help_heading = "Output")]
    pub flamegraph: Option<PathBuf>,
    /// Write them as a profile for pprof
    #[arg(long, value_name = "FILE", help_heading = "Output")]
    pub pprof: Option<PathBuf>,
    /// The size of its buffer in the kernel, and of that of -F
    #[arg(short = 's', value_name = "MB", help_heading = "Output")]
    #[arg(value_parser = clap::value_parser!(u64).range(1..=rtap_runtime::LARGEST_RING >> 20))]
    pub ring_megabytes: Option<u64>,

    /// List the probe points that match
    #[arg(short = 'l', value_name = "PROBE", help_heading = "Looking")]
    pub list: Option<OsString>,
    /// List them with their variables
    #[arg(short = 'L', value_name = "PROBE", help_heading = "Looking")]
    pub list_variables: Option<OsString>,
    /// Explain a function, probe alias, macro or example
    #[arg(long, value_name = "NAME", help_heading = "Looking")]
    pub doc: Option<String>,
    /// Say which probes work on this machine, and how to get the rest
    #[arg(long, conflicts_with = "release", help_heading = "Looking")]
    pub doctor: bool,
    /// Stop after a pass and print its result: 1 script, 2 probes, 3 IR, 4 eBPF
    #[arg(short = 'p', value_name = "PASS", help_heading = "Looking")]
    #[arg(value_parser = clap::value_parser!(u8).range(1..=5))]
    pub last_pass: Option<u8>,
    /// Compile and pass the kernel's verifier, but run nothing
    #[arg(long, help_heading = "Looking")]
    pub dry_run: bool,
    /// Compile or list for an installed kernel that is not running
    #[arg(short = 'r', value_name = "RELEASE", help_heading = "Looking")]
    pub release: Option<String>,
    /// Check that the kernel is for x86_64 or arm64
    #[arg(short = 'a', hide = true)]
    pub architecture: Option<String>,
    #[arg(long, hide = true)]
    pub dump_functions: bool,
    #[arg(long, hide = true)]
    pub dump_probe_aliases: bool,
    #[arg(long, hide = true)]
    pub dump_probe_types: bool,

    /// Show the time of each pass, and name the probes that are skipped
    #[arg(short = 'v', long, action = ArgAction::Count)]
    pub verbose: u8,
    /// Hide warnings, except those about lost data
    #[arg(short = 'w')]
    pub no_warnings: bool,
    /// Treat the compiler's warnings as errors
    #[arg(short = 'W')]
    pub warnings_are_errors: bool,
    /// Colour messages: auto, always or never
    #[arg(long, alias = "colour", value_name = "WHEN", value_enum, default_value_t = When::Auto)]
    #[arg(num_args = 0..=1, require_equals = true, default_missing_value = "always")]
    #[arg(hide_possible_values = true, hide_default_value = true)]
    pub color: When,
    /// Print completions for bash, zsh, fish, elvish or powershell
    #[arg(long, value_name = "SHELL", hide_possible_values = true)]
    pub completions: Option<clap_complete::Shell>,
    /// Print the manual page, in roff
    #[arg(long, hide = true)]
    pub manual: bool,

    #[command(flatten)]
    foreign: Foreign,
    #[command(flatten)]
    _ignored: Ignored,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub enum When {
    Auto,
    Always,
    Never,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub enum OutputFormat {
    Text,
    Json,
}

/// The flags of stap that ask for something that rtap does not do.
#[derive(Debug, Args)]
struct Foreign {
    #[arg(short = 'i', long, hide = true)]
    interactive: bool,
    #[arg(long, hide = true, num_args = 0..=1, require_equals = true)]
    monitor: Option<Option<String>>,
    #[arg(long, hide = true)]
    sysroot: Option<String>,
    #[arg(long, hide = true)]
    target_namespaces: Option<String>,
}

/// The flags of stap that steer the building of a kernel module, and so mean nothing here.
#[derive(Debug, Args)]
struct Ignored {
    #[arg(long = "no-effect", hide = true, action = ArgAction::Count)]
    #[arg(short = 'k', short_aliases = ['u', 'b', 't', 'P'])]
    #[arg(aliases = [
        "bpf", "dyninst", "ldd", "all-modules", "suppress-time-limits", "disable-cache", "poison-cache",
        "check-version", "unprivileged", "save-uprobes", "sign-module",
    ])]
    switches: u8,
    #[arg(long = "modinfo", hide = true, allow_hyphen_values = true)]
    #[arg(short = 'd', short_aliases = ['B', 'R'])]
    #[arg(aliases = [
        "runtime", "vp", "tmpdir", "sysenv", "rlimit-as", "rlimit-cpu", "rlimit-nproc", "rlimit-stack",
        "rlimit-fsize",
    ])]
    values: Vec<OsString>,
    #[arg(long = "privilege", hide = true, num_args = 0..=1, require_equals = true, default_missing_value = "")]
    #[arg(aliases = ["prologue-searching", "download-debuginfo", "use-server-on-error"])]
    optional_values: Vec<OsString>,
}

impl Cli {
    pub fn wants_profile(&self) -> bool {
        self.flamegraph.is_some() || self.pprof.is_some()
    }

    pub fn script_file(&self) -> Option<&Path> {
        let is_inline =
            self.script.is_some() || self.list.is_some() || self.list_variables.is_some();
        self.operands.first().filter(|_| !is_inline && !self.example).map(Path::new)
    }

    /// Refuses the flags that rtap cannot honour.
    pub fn check(&self) -> Result<(), Diagnostic> {
        let runs = self.script.is_some()
            || self.script_file().is_some()
            || (self.example && !self.operands.is_empty());
        let looks =
            self.doc.is_some() || self.doctor || self.last_pass.is_some_and(|pass| pass < 5);
        if self.format == OutputFormat::Json && (looks || !runs) {
            return Err(Diagnostic::error("--format json is for the output of a script that runs")
                .note("give a script, or leave the flag out"));
        }
        let flags = &self.foreign;
        let refusals = [
            (flags.interactive, "-i", "give each script with -e"),
            (flags.monitor.is_some(), "--monitor", "print the globals from `probe timer.s(1)`"),
            (
                flags.sysroot.is_some(),
                "--sysroot",
                "name programs by their whole paths, and an installed kernel with -r",
            ),
            (
                flags.target_namespaces.is_some(),
                "--target-namespaces",
                "-x and --container find programs as the target does; for its ids, run rtap under nsenter",
            ),
        ];
        match refusals.into_iter().find(|(given, ..)| *given) {
            Some((_, flag, instead)) => {
                Err(Diagnostic::error(format!("stap's {flag} is not supported")).note(instead))
            }
            None => Ok(()),
        }
    }
}

/// The process's arguments. The kernel passes all the flags of a `#!` line as one, which is split.
pub fn arguments() -> Vec<OsString> {
    let mut arguments: Vec<_> = std::env::args_os().collect();
    if let [_, flags, script, ..] = &arguments[..]
        && flags.as_bytes().starts_with(b"-")
        && flags.as_bytes().iter().any(u8::is_ascii_whitespace)
        && interpreter_line(script)
            .is_some_and(|line| line.trim_ascii_end().ends_with(flags.as_bytes().trim_ascii_end()))
    {
        let words = flags.as_bytes().split(u8::is_ascii_whitespace).filter(|word| !word.is_empty());
        let words: Vec<_> = words.map(|word| OsString::from_vec(word.to_vec())).collect();
        arguments.splice(1..2, words);
    }
    arguments
}

fn interpreter_line(script: &OsString) -> Option<Vec<u8>> {
    /// All that the kernel reads of it.
    const LONGEST: u64 = 256;
    let mut start = Vec::new();
    std::fs::metadata(script).ok().filter(std::fs::Metadata::is_file)?;
    std::fs::File::open(script).ok()?.take(LONGEST).read_to_end(&mut start).ok()?;
    Some(start.strip_prefix(b"#!")?.split(|byte| *byte == b'\n').next()?.to_vec())
}

fn assignment(text: &str) -> Result<(String, String), &'static str> {
    let (name, value) = text.split_once('=').ok_or("expected NAME=VALUE")?;
    Ok((name.into(), value.into()))
}

fn seconds(text: &str) -> Result<Duration, &'static str> {
    let seconds =
        text.parse().ok().filter(|seconds| (0.001..=f64::from(u32::MAX)).contains(seconds));
    seconds
        .map(Duration::from_secs_f64)
        .ok_or("expected a positive number of seconds, such as 5 or 0.5")
}

//! A throwaway QEMU guest that runs one shell command as root.
//!
//! It has no network. It sees the host's files under a copy-on-write layer, so the host's tools and
//! fresh builds work in it and nothing is copied. Only an arm64 guest has a `/usr` of its own. The command and
//! its results pass through a shared folder.

mod cpus;
mod emulator;
mod kernel;
mod machine;
mod platform;
mod pool;

use std::fs::{self, File};
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::Duration;
use std::{env, io, thread};

use anyhow::{Context, Result, bail, ensure};
use tempfile::TempDir;

use crate::process::{Run, Running, quote};
use crate::{arm64, debian};
pub use kernel::Kernel;
pub use machine::{Ending, Step};
pub use platform::{Architecture, Choice, Platform, Series};
pub use pool::{Boot, Pool, PoolOptions, Seat};

/// The shell command that hides the kernel's debuginfo, for use in a mount namespace in a guest.
pub const HIDE_DEBUGINFO: &str =
    "mount -t tmpfs none /usr/lib/debug/boot; mount -t tmpfs none /usr/lib/debug/lib/modules";

/// How often to look for news from a guest.
const POLL: Duration = Duration::from_millis(50);

/// Installs what fetching a kernel and booting it need.
pub fn install_tools(platforms: &[Platform]) -> Result<()> {
    ensure!(debian::is_root()?, "guests need root, to share this machine's files with them");
    // The first has virtiofsd.
    let mut packages = vec!["qemu-system-common", "busybox-static", "kmod", "xz-utils", "iproute2"];
    if platforms.contains(&Platform::ARM64) {
        packages.extend(arm64::COMPILERS);
    }
    debian::install(&packages)
}

/// What a guest is to do.
pub struct Job<'a> {
    /// Run by bash, in the current folder.
    pub command: &'a str,
    /// Its folder goes first on the PATH.
    pub rtap: &'a Path,
    pub debuginfo: bool,
    /// A folder whose changes reach the host.
    pub writable: Option<&'a Path>,
    /// More for the kernel's command line.
    pub boot_arguments: &'a str,
}

impl<'a> Job<'a> {
    pub fn new(command: &'a str, rtap: &'a Path) -> Job<'a> {
        Job { command, rtap, debuginfo: true, writable: None, boot_arguments: "" }
    }
}

pub struct Guest {
    qemu: Running,
    _file_servers: Vec<Running>,
    stdout: File,
    stderr: File,
    folder: TempDir,
}

impl Guest {
    /// The guest lives no longer than the calling thread. Its file servers end when it does.
    pub fn boot(kernel: &Kernel, job: &Job) -> Result<Guest> {
        let folder = tempfile::Builder::new().prefix("rtap-guest").tempdir()?;
        let file = |name: &str| folder.path().join(name);
        fs::write(file("settings"), settings(kernel, job)?)?;
        fs::write(file("boot"), include_str!("boot.sh"))?;
        fs::write(file("command"), job.command)?;
        if kernel.platform == Platform::ARM64 {
            std::os::unix::fs::symlink(arm64::userland(&[])?, file("userland"))?;
        }
        let (stdout, stderr) =
            (File::create_new(file("stdout"))?, File::create_new(file("stderr"))?);

        let mut qemu = emulator::command(kernel, job.boot_arguments)?;
        qemu.arg("-serial").arg(format!("file:{}", file("console").display()));
        let mut shares = vec![("root", Path::new("/"), "always"), ("job", folder.path(), "none")];
        shares.extend(job.writable.map(|writable| ("writable", writable, "auto")));
        let mut file_servers = Vec::new();
        for (tag, source, cache) in shares {
            let socket = file(&format!("{tag}.socket"));
            file_servers.push(serve(source, cache, &socket)?);
            qemu.arg("-chardev").arg(format!("socket,id={tag},path={}", socket.display()));
            qemu.arg("-device").arg(format!("vhost-user-fs-pci,chardev={tag},tag={tag}"));
        }
        let qemu = qemu.stdin(Stdio::null()).stderr(File::create(file("qemu"))?).start()?;
        Ok(Guest { qemu, _file_servers: file_servers, stdout, stderr, folder })
    }

    /// Passes on the command's new output, and gives its exit status once it has one.
    fn poll(&mut self) -> Result<Option<u8>> {
        let stopped = self.qemu.has_ended()?;
        let status = self.read("status").trim().parse().ok();
        io::copy(&mut self.stdout, &mut io::stdout())?;
        io::copy(&mut self.stderr, &mut io::stderr())?;
        ensure!(!stopped || status.is_some(), "the guest stopped before its command ended");
        Ok(status)
    }

    pub fn wait(mut self) -> Result<u8> {
        loop {
            match self.poll() {
                Ok(Some(status)) => return Ok(status),
                Ok(None) => thread::sleep(POLL),
                Err(error) => bail!("{error:#}\n{}", last_lines(&self.console())),
            }
        }
    }

    /// What the kernel and QEMU have said.
    fn console(&self) -> String {
        self.read("console") + &self.read("qemu")
    }

    fn read(&self, name: &str) -> String {
        String::from_utf8_lossy(&fs::read(self.folder.path().join(name)).unwrap_or_default()).into()
    }
}

fn last_lines(console: &str) -> String {
    let lines: Vec<_> = console.lines().collect();
    lines[lines.len().saturating_sub(60)..].join("\n")
}

/// The variables that `boot.sh` reads.
fn settings(kernel: &Kernel, job: &Job) -> Result<String> {
    anyhow::ensure!(job.rtap.ends_with("rtap"), "a guest finds the program by the name rtap");
    let programs = job.rtap.parent().context("rtap has no folder")?;
    Ok(format!(
        "export HOME=/root PATH={}:{}:/usr/sbin:/sbin\n\
         kernel={} release={} debuginfo={} writable={} start={}\n",
        quote(programs),
        quote(match kernel.platform.architecture {
            Architecture::X86_64 => env::var_os("PATH").unwrap_or_default(),
            Architecture::Arm64 => "/usr/bin:/bin".into(),
        }),
        quote(kernel.root()),
        quote(&kernel.release),
        job.debuginfo,
        quote(job.writable.unwrap_or(Path::new(""))),
        quote(env::current_dir()?),
    ))
}

/// Starts a virtiofs server for `source`, and waits until it listens.
fn serve(source: &Path, cache: &str, socket: &Path) -> Result<Running> {
    let program = ["/usr/lib/qemu/virtiofsd", "/usr/libexec/virtiofsd"]
        .into_iter()
        .find(|path| Path::new(path).exists())
        .context("virtiofsd is missing; install the package of that name")?;
    let log = socket.with_extension("log");
    let mut server = Command::new(program)
        .arg(format!("--socket-path={}", socket.display()))
        .args(["-o", &format!("source={},cache={cache},sandbox=chroot", source.display())])
        .stdin(Stdio::null())
        .stderr(File::create(&log)?)
        .start()?;
    while !socket.exists() {
        ensure!(!server.has_ended()?, "virtiofsd failed: {}", fs::read_to_string(&log)?);
        thread::sleep(POLL);
    }
    Ok(server)
}

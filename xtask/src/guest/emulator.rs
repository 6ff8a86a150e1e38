//! QEMU, and the machine that it gives a kernel.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};

use super::{Architecture, Kernel};
use crate::debian::{self, Archive};
use crate::process::tethered;

/// The release of Debian that QEMU comes from. Debian 12's QEMU 7.2 runs a stale copy of patched kernel
/// code, which kills the guest, some twenty times as often as this one's.
const SUITE: &str = "trixie";

/// A guest stops at an oops, or once it has been locked up for 40 seconds, so that no test goes on
/// with a damaged kernel.
///
/// It must zero each page that it allocates. QEMU does not see virtiofsd fill a page, and would go on
/// running its translation of the code that was there before.
const KERNEL_FLAGS: &str = "quiet panic=-1 oops=panic softlockup_panic=1 \
    watchdog_thresh=20 mitigations=off cryptomgr.notests init_on_alloc=1";

/// Boots `kernel` on two CPUs, with no devices.
pub fn command(kernel: &Kernel, boot_arguments: &str) -> Result<Command> {
    let architecture = kernel.platform.architecture;
    let mut qemu = program(architecture)?;
    let (machine, console) = match architecture {
        Architecture::X86_64 => (x86_64_machine(), "ttyS0"),
        Architecture::Arm64 => (arm64_machine(), "ttyAMA0"),
    };
    qemu.args(machine.concat())
        .args(["-smp", "2", "-m", "4G", "-name", "debug-threads=on"])
        // virtiofsd reaches into the guest's memory.
        .args(["-object", "memory-backend-memfd,id=mem,size=4G,share=on"])
        .args(["-numa", "node,memdev=mem"])
        .args(["-nodefaults", "-nic", "none", "-display", "none", "-no-reboot"])
        .args(["-append", &format!("console={console} {KERNEL_FLAGS} {boot_arguments}")]);
    qemu.arg("-kernel").arg(kernel.image()).arg("-initrd").arg(kernel.initrd());
    Ok(qemu)
}

fn arm64_machine() -> Vec<[&'static str; 2]> {
    vec![
        // With a thread for each CPU, QEMU can miss a patch of a busy tracepoint, which then never fires.
        ["-accel", "tcg,thread=single"],
        ["-machine", "virt,gic-version=3"],
        // Emulation is slow at the architecture's own signatures, at long vectors, and at 52-bit addresses.
        ["-cpu", "max,pauth-impdef=on,sve128=on,sme=off,lpa2=off"],
    ]
}

fn x86_64_machine() -> Vec<[&'static str; 2]> {
    // A machine that is itself virtual may have /dev/kvm without the processor's support for it.
    let processor = fs::read_to_string("/proc/cpuinfo").unwrap_or_default();
    let has_kvm = processor.split_whitespace().any(|flag| flag == "vmx" || flag == "svm");
    let mut options = Vec::from_iter(has_kvm.then_some(["-accel", "kvm"]));
    // Emulation is slow at string instructions that move single bytes, and at a fifth level of paging.
    options.extend([["-accel", "tcg"], ["-cpu", "max,-erms,-fsrm,-la57"]]);
    options
}

/// Starts QEMU with the loader, libraries and firmware of its own release.
fn program(architecture: Architecture) -> Result<Command> {
    let usr = installation()?.join("usr");
    let libraries = usr.join("lib/x86_64-linux-gnu");
    let mut qemu = tethered(libraries.join("ld-linux-x86-64.so.2"));
    qemu.arg("--library-path").arg(libraries);
    qemu.arg(usr.join(format!("bin/qemu-system-{}", architecture.machine_name())));
    for firmware in ["share/seabios", "share/qemu"] {
        qemu.arg("-L").arg(usr.join(firmware));
    }
    Ok(qemu)
}

/// Finds QEMU in the cache, fetching it on first use.
fn installation() -> Result<PathBuf> {
    let fetch = |folder: &Path| {
        eprintln!("Fetching QEMU into {}", folder.display());
        let apt_state = tempfile::tempdir_in(folder)?;
        let archive = Archive::other(SUITE, apt_state.path())?;
        let packages = archive.closure(&["qemu-system-x86".into(), "qemu-system-arm".into()])?;
        archive.unpack(&packages, folder)
    };
    debian::fetched(&format!("qemu-{SUITE}"), fetch).context("cannot fetch QEMU from Debian")
}

//! Debian's packages: the tools that the chores need, and the guests' kernels.

use std::fs;
use std::path::Path;
use std::process::Command;
use std::sync::Mutex;

use anyhow::{Context, Result, ensure};

use crate::process::Run;

/// Installs those of `packages` that are missing or, without privilege, names them.
pub fn install(packages: &[&str]) -> Result<()> {
    let installed = Command::new("dpkg-query")
        .args(["--show", "--showformat=${db:Status-Status} ${Package}\n"])
        .read()
        .with_context(|| format!("this needs Debian 12, with {}", packages.join(", ")))?;
    let installed: Vec<_> =
        installed.lines().filter_map(|line| line.strip_prefix("installed ")).collect();
    let mut missing: Vec<_> = packages.iter().copied().filter(|p| !installed.contains(p)).collect();
    missing.sort_unstable();
    missing.dedup();
    if missing.is_empty() {
        return Ok(());
    }
    let names = missing.join(" ");
    ensure!(is_root()?, "packages are missing; install them with: sudo apt-get install {names}");
    eprintln!("Installing {names}");
    update_lists()?;
    Command::new("apt-get")
        .env("DEBIAN_FRONTEND", "noninteractive")
        .args(["install", "--yes", "--no-install-recommends", "-o", "DPkg::Lock::Timeout=300"])
        .args(missing)
        .read()?;
    Ok(())
}

/// Refreshes apt's lists, once in a run: the versions in stale ones are gone from the mirrors.
fn update_lists() -> Result<()> {
    static FRESH: Mutex<bool> = Mutex::new(false);
    let mut fresh = FRESH.lock().unwrap_or_else(|poisoned| poisoned.into_inner());
    if !*fresh {
        Command::new("apt-get").arg("update").read()?;
        *fresh = true;
    }
    Ok(())
}

/// The packages of one Debian release, to look up and download.
pub struct Archive {
    /// The options that point apt at it.
    options: Vec<String>,
}

impl Archive {
    /// The release that this machine runs.
    pub fn own() -> Result<Archive> {
        update_lists()?;
        Ok(Archive { options: Vec::new() })
    }

    /// Another release, from this machine's mirror. Its apt state is in `folder`, so the machine's
    /// own sources stay as they are.
    pub fn other(suite: &str, folder: &Path) -> Result<Archive> {
        let mirrors = Archive::own()?
            .apt("apt-get")
            .args(["indextargets", "--format", "$(REPO_URI)", "Origin: Debian", "Label: Debian"])
            .read()?;
        let mirror = mirrors.lines().next().context("apt's sources have no Debian mirror")?;
        for name in ["lists/partial", "archives/partial", "none"] {
            fs::create_dir_all(folder.join(name))?;
        }
        fs::write(folder.join("status"), "")?;
        let keyring = "/usr/share/keyrings/debian-archive-keyring.gpg";
        let source = format!("deb [signed-by={keyring}] {mirror} {suite} main\n");
        fs::write(folder.join("sources.list"), source)?;
        let options = [
            ("Etc::sourcelist", "sources.list"),
            ("Etc::sourceparts", "none"),
            ("State::lists", "lists"),
            ("State::status", "status"),
            ("Cache", ""),
        ];
        let options =
            options.map(|(key, name)| format!("-oDir::{key}={}", folder.join(name).display()));
        let archive = Archive { options: options.into() };
        archive.apt("apt-get").args(["update", "--error-on=any"]).read()?;
        Ok(archive)
    }

    pub fn dependencies(&self, package: &str) -> Result<Vec<String>> {
        let lines = self.apt("apt-cache").args(["depends", package]).read()?;
        Ok(lines.lines().filter_map(|l| Some(l.trim().strip_prefix("Depends: ")?.into())).collect())
    }

    /// Puts the `.deb` files of `packages` into `folder`.
    pub fn download(&self, packages: &[String], folder: &Path) -> Result<()> {
        self.apt("apt-get").arg("download").args(packages).current_dir(folder).read().map(drop)
    }

    fn apt(&self, program: &str) -> Command {
        let mut apt = Command::new(program);
        apt.env("LC_ALL", "C").args(&self.options);
        apt
    }
}

pub fn is_root() -> Result<bool> {
    Ok(Command::new("id").arg("-u").read()?.trim() == "0")
}

//! Debian's packages: the tools that the chores need, and the guests' kernels and emulator.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::Mutex;
use std::{env, fs};

use anyhow::{Context, Result, ensure};

use crate::process::{Run, bash};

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

    /// The same for another architecture. Its apt state is in `folder`, and has nothing installed.
    pub fn foreign(architecture: &str, folder: &Path) -> Result<Archive> {
        let options =
            ["Architecture", "Architectures"].map(|key| format!("-oAPT::{key}={architecture}"));
        Archive::apart(options.into(), folder)
    }

    /// Another release, from this machine's mirror. Its apt state is in `folder`, so the machine's
    /// own sources stay as they are.
    pub fn other(suite: &str, folder: &Path) -> Result<Archive> {
        let mirrors = Archive::own()?
            .apt("apt-get")
            .args(["indextargets", "--format", "$(REPO_URI)", "Origin: Debian", "Label: Debian"])
            .read()?;
        let mirror = mirrors.lines().next().context("apt's sources have no Debian mirror")?;
        fs::create_dir_all(folder.join("none"))?;
        let keyring = "/usr/share/keyrings/debian-archive-keyring.gpg";
        let source = format!("deb [signed-by={keyring}] {mirror} {suite} main\n");
        fs::write(folder.join("sources.list"), source)?;
        let sources = [("Etc::sourcelist", "sources.list"), ("Etc::sourceparts", "none")];
        Archive::apart(sources.map(|(key, name)| place(key, &folder.join(name))).into(), folder)
    }

    fn apart(mut options: Vec<String>, folder: &Path) -> Result<Archive> {
        for name in ["lists/partial", "archives/partial"] {
            fs::create_dir_all(folder.join(name))?;
        }
        fs::write(folder.join("status"), "")?;
        let state = [("State::lists", "lists"), ("State::status", "status"), ("Cache", "")];
        options.extend(state.map(|(key, name)| place(key, &folder.join(name))));
        let archive = Archive { options };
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

    /// Those of `packages` and of all that they depend on, by name.
    pub fn closure(&self, packages: &[String]) -> Result<Vec<String>> {
        let plan = self
            .apt("apt-get")
            .args(["install", "--simulate", "--no-install-recommends"])
            .args(packages)
            .read()?;
        Ok(plan
            .lines()
            .filter_map(|line| Some(line.strip_prefix("Inst ")?.split(' ').next()?.into()))
            .collect())
    }

    /// Puts the files of `packages` under `root`. None of their scripts is run.
    pub fn unpack(&self, packages: &[String], root: &Path) -> Result<()> {
        let downloads = tempfile::tempdir_in(root)?;
        self.download(packages, downloads.path())?;
        let script = r#"for package in *.deb; do dpkg-deb --fsys-tarfile "$package" | tar -xC "$0" --keep-directory-symlink; done"#;
        bash(script).arg(root).current_dir(&downloads).read().map(drop)
    }

    fn apt(&self, program: &str) -> Command {
        let mut apt = Command::new(program);
        apt.env("LC_ALL", "C").args(&self.options);
        apt
    }
}

fn place(key: &str, path: &Path) -> String {
    format!("-oDir::{key}={}", path.display())
}

/// A folder in the cache of what has been fetched, and a lock on it.
pub fn cached(name: &str) -> Result<(PathBuf, fs::File)> {
    let cache = env::var_os("XDG_CACHE_HOME").map(PathBuf::from);
    let cache = cache.or_else(|| Some(env::home_dir()?.join(".cache")));
    let cache =
        std::path::absolute(cache.context("set HOME or XDG_CACHE_HOME")?)?.join("rtap-guests");
    fs::create_dir_all(&cache).with_context(|| format!("cannot create {}", cache.display()))?;
    let lock = fs::File::create(cache.join(format!("{name}.lock")))?;
    lock.lock()?;
    Ok((cache.join(name), lock))
}

/// A folder in the cache, which `fetch` fills on first use. An interrupted fetch starts again.
pub fn fetched(name: &str, fetch: impl FnOnce(&Path) -> Result<()>) -> Result<PathBuf> {
    let (folder, _lock) = cached(name)?;
    let stamp = folder.join("complete");
    if !stamp.exists() {
        fs::create_dir_all(&folder)?;
        fetch(&folder)?;
        fs::write(stamp, "")?;
    }
    Ok(folder)
}

pub fn is_root() -> Result<bool> {
    Ok(Command::new("id").arg("-u").read()?.trim() == "0")
}

//! The guests' kernels: fetched from Debian with their debuginfo, and kept in a cache.

use std::path::{Path, PathBuf};
use std::{env, fmt, fs};

use anyhow::{Context, Result};
use clap::ValueEnum;

use crate::debian::Archive;
use crate::process::{Run, bash, quote};

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub enum Series {
    #[value(name = "6.1")]
    V6_1,
    #[value(name = "6.12")]
    V6_12,
    /// That of Debian testing
    Newest,
}

impl Series {
    pub const ALL: [Series; 3] = [Series::V6_1, Series::V6_12, Series::Newest];

    /// The package that depends on the series' newest kernel. Exact versions vanish from the mirrors.
    fn meta_package(self) -> &'static str {
        match self {
            Series::V6_1 | Series::Newest => "linux-image-cloud-amd64",
            Series::V6_12 => "linux-image-6.12-cloud-amd64",
        }
    }
}

impl fmt::Display for Series {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.to_possible_value().ok_or(fmt::Error)?.get_name())
    }
}

/// A kernel in the cache.
pub struct Kernel {
    /// What `uname -r` prints.
    pub release: String,
    folder: PathBuf,
}

impl Kernel {
    /// Finds the kernel in the cache, fetching it on first use.
    pub fn get(series: Series) -> Result<Kernel> {
        let cache = cache()?;
        fs::create_dir_all(&cache).with_context(|| format!("cannot create {}", cache.display()))?;
        let lock = fs::File::create(cache.join(format!("{series}.lock")))?;
        lock.lock()?;
        let folder = cache.join(series.to_string());
        // Written last, so that an interrupted fetch starts again.
        let stamp = folder.join("release");
        if !stamp.exists() {
            let release = fetch(series, &folder)
                .with_context(|| format!("cannot fetch the {series} kernel from Debian"))?;
            fs::write(&stamp, release)?;
        }
        Ok(Kernel { release: fs::read_to_string(stamp)?.trim().to_owned(), folder })
    }

    /// Where its packages are unpacked.
    pub fn root(&self) -> PathBuf {
        self.folder.join("root")
    }

    pub fn image(&self) -> PathBuf {
        self.root().join(format!("boot/vmlinuz-{}", self.release))
    }

    pub fn initrd(&self) -> PathBuf {
        self.folder.join("initrd")
    }

    /// The shell commands that make it look installed, for `-r $RELEASE`, in a mount namespace on
    /// the host.
    pub fn installation(&self) -> String {
        format!(
            "export RELEASE={}
            for folder in /lib/modules /usr/lib/debug /boot; do
              mkdir -p $folder; mount -t overlay -o lowerdir={}$folder:$folder none $folder
            done\n",
            quote(&self.release),
            quote(self.root()),
        )
    }
}

fn cache() -> Result<PathBuf> {
    let cache = env::var_os("XDG_CACHE_HOME").map(PathBuf::from);
    let cache = cache.or_else(|| Some(env::home_dir()?.join(".cache")));
    Ok(std::path::absolute(cache.context("set HOME or XDG_CACHE_HOME")?)?.join("rtap-guests"))
}

/// Fills `folder` and returns the kernel's release.
fn fetch(series: Series, folder: &Path) -> Result<String> {
    if folder.exists() {
        fs::remove_dir_all(folder)?;
    }
    fs::create_dir_all(folder.join("initramfs"))?;
    let apt_state = tempfile::tempdir_in(folder)?;
    let (archive, prefix) = match series {
        Series::Newest => (Archive::other("testing", apt_state.path())?, String::new()),
        _ => (Archive::own()?, format!("{series}.")),
    };
    let meta = series.meta_package();
    let images = archive.dependencies(meta)?;
    let release = images
        .iter()
        .find_map(|package| package.strip_prefix("linux-image-"))
        .filter(|release| release.starts_with(&prefix))
        .with_context(|| format!("{meta} does not lead to a {series} kernel"))?;
    eprintln!("Fetching Linux {release} and its debuginfo into {}", folder.display());
    // Newer releases split the image into several packages.
    let image = format!("linux-image-{release}");
    let mut packages = archive.dependencies(&image)?;
    packages.retain(|package| package.ends_with(release));
    packages.extend([format!("{image}-dbg"), image]);
    archive.download(&packages, folder)?;
    fs::write(folder.join("initramfs/init"), include_str!("init.sh"))?;
    bash(include_str!("unpack.sh")).env("RELEASE", release).current_dir(folder).read()?;
    Ok(release.to_owned())
}

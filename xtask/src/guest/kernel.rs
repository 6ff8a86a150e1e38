//! The guests' kernels: fetched from Debian with their debuginfo, and kept in a cache.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

use super::{Architecture, Platform, Series};
use crate::arm64;
use crate::debian::{self, Archive};
use crate::process::{Run, bash, quote};

/// A kernel in the cache.
pub struct Kernel {
    pub platform: Platform,
    /// What `uname -r` prints.
    pub release: String,
    folder: PathBuf,
}

impl Kernel {
    /// Finds the kernel in the cache, fetching it on first use.
    pub fn get(platform: Platform) -> Result<Kernel> {
        let (folder, _lock) = debian::cached(&platform.to_string())?;
        // Written last, so that an interrupted fetch starts again.
        let stamp = folder.join("release");
        if !stamp.exists() {
            let release = fetch(platform, &folder)
                .with_context(|| format!("cannot fetch the {platform} kernel from Debian"))?;
            fs::write(&stamp, release)?;
        }
        Ok(Kernel { platform, release: fs::read_to_string(stamp)?.trim().to_owned(), folder })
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

/// Fills `folder` and returns the kernel's release.
fn fetch(Platform { architecture, series }: Platform, folder: &Path) -> Result<String> {
    if folder.exists() {
        fs::remove_dir_all(folder)?;
    }
    fs::create_dir_all(folder.join("initramfs"))?;
    let apt_state = tempfile::tempdir_in(folder)?;
    let (archive, userland) = match (architecture, series) {
        (Architecture::Arm64, _) => {
            (Archive::foreign("arm64", apt_state.path())?, arm64::userland(&[])?)
        }
        (_, Series::Newest) => (Archive::other("testing", apt_state.path())?, "/".into()),
        _ => (Archive::own()?, "/".into()),
    };
    let prefix = if series == Series::Newest { String::new() } else { format!("{series}.") };
    // It depends on the series' newest kernel. Exact versions vanish from the mirrors.
    let infix = if series == Series::V6_12 { "6.12-" } else { "" };
    let meta = &format!("linux-image-{infix}cloud-{}", architecture.debian_name());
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
    bash(include_str!("unpack.sh"))
        .env("RELEASE", release)
        .env("BUSYBOX", userland.join("bin/busybox"))
        .current_dir(folder)
        .read()?;
    Ok(release.to_owned())
}

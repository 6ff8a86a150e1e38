//! Building for arm64 on an x86-64 machine, and the programs of an arm64 guest. All come from Debian.

use std::collections::BTreeSet;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

use anyhow::{Context, Result};

use crate::debian::{self, Archive};
use crate::guest::Architecture;

pub const COMPILERS: &[&str] = &["g++-aarch64-linux-gnu", "libc6-dev-arm64-cross"];
/// Starts the names of their programs.
pub const PREFIX: &str = "aarch64-linux-gnu-";

/// What every guest has.
const USUAL_PACKAGES: &str = "bash binutils busybox-static coreutils dash diffutils findutils grep gzip iproute2 kmod \
    libc-bin libc6-dbg libstdc++6 mawk mount procps sed systemtap-sdt-dev util-linux";
/// Tests need these only on the host.
const BUILD_PACKAGES: [&str; 5] = ["clang", "dwz", "g++", "golang-go", "lld"];
const BUILD_PROGRAMS: [&str; 8] =
    ["as", "g++", "gcc", "nm", "objcopy", "objdump", "readelf", "strip"];
const OTHER_NAMES: [(&str, &str); 2] = [("cc", "gcc"), ("c++", "g++")];

/// The root that a guest's `/usr` is in, with these packages besides the usual ones.
pub fn userland(packages: &[&str]) -> Result<PathBuf> {
    let (folder, _lock) = debian::cached("arm64-userland")?;
    let (root, list) = (folder.join("root"), folder.join("unpacked"));
    let unpacked = fs::read_to_string(&list).unwrap_or_default();
    let is_new = |name: &String| !unpacked.lines().any(|line| line == name);
    let wanted = USUAL_PACKAGES.split_whitespace().chain(packages.iter().copied());
    let wanted = wanted.filter(|name| !BUILD_PACKAGES.contains(name)).map(String::from);
    let wanted = Vec::from_iter(wanted.filter(is_new).collect::<BTreeSet<_>>());
    if wanted.is_empty() {
        return Ok(root);
    }
    eprintln!("Fetching for arm64: {}", wanted.join(" "));
    for name in ["bin", "lib", "sbin"] {
        fs::create_dir_all(root.join("usr").join(name))?;
        link(Path::new("usr").join(name), &root.join(name))?;
    }
    link("mawk", &root.join("bin/awk"))?;
    let apt_state = tempfile::tempdir_in(&folder)?;
    let archive = Archive::foreign("arm64", apt_state.path())?;
    let missing: Vec<String> = archive.closure(&wanted)?.into_iter().filter(is_new).collect();
    archive.unpack(&missing, &root)?;
    fs::write(list, unpacked + &missing.join("\n") + "\n")?;
    Ok(root)
}

fn link(target: impl AsRef<Path>, at: &Path) -> Result<()> {
    if !at.is_symlink() {
        symlink(target, at)?;
    }
    Ok(())
}

/// Debian's Rust, with the standard library for both architectures. Not every mirror of rustup has that.
fn rust() -> Result<PathBuf> {
    let folder = debian::fetched("arm64-rust", |folder| {
        eprintln!("Fetching Rust for arm64 into {}", folder.display());
        let (own, apt_state) = (Archive::own()?, tempfile::tempdir_in(folder)?);
        let of = |package: &str, start: &str| {
            let found = own.dependencies(package)?.into_iter().find(|it| it.starts_with(start));
            found.with_context(|| format!("{package} does not depend on {start}"))
        };
        let (development, library) =
            ("libstd-rust-web-dev", of("libstd-rust-web-dev", "libstd-rust-web-")?);
        let llvm = of(&library, "libllvm")?;
        debian::install(&[&llvm])?;
        own.unpack(&["rustc-web".into(), development.into(), library], folder)?;
        Archive::foreign("arm64", apt_state.path())?.unpack(&[development.into()], folder)
    })?;
    Ok(folder.join("usr"))
}

fn write_script(path: &Path, command: &str) -> Result<()> {
    if !path.exists() {
        fs::write(path, format!("#!/bin/sh\n{command} \"$@\"\n"))?;
        fs::set_permissions(path, fs::Permissions::from_mode(0o755))?;
    }
    Ok(())
}

/// A program that starts that Rust's compiler.
fn rustc() -> Result<PathBuf> {
    debian::install(COMPILERS)?;
    let (rust, (folder, _lock)) = (rust()?, debian::cached("arm64-rust")?);
    let (rustc, path) = (folder.join("rustc"), rust.display());
    let libraries = format!("LD_LIBRARY_PATH='{path}/lib/x86_64-linux-gnu'");
    write_script(&rustc, &format!("{libraries} exec '{path}/bin/rustc' --sysroot '{path}'"))?;
    Ok(rustc)
}

/// Has cargo build for arm64. As that is another compiler, it has a folder of its own.
pub fn cross_compile(cargo: &mut Command, folder: &Path) -> Result<()> {
    cargo
        .env("RUSTC", rustc()?)
        .env("CARGO_TARGET_DIR", folder)
        // Optimising across a crate's units takes longer than it saves the few tests that run here.
        .env("CARGO_PROFILE_DEV_LTO", "off")
        .env("CARGO_BUILD_TARGET", Architecture::Arm64.rust_target())
        .env("CARGO_TARGET_AARCH64_UNKNOWN_LINUX_GNU_LINKER", format!("{PREFIX}gcc"));
    Ok(())
}

/// Has `gcc`, `go`, `rustc`, `strip` and the like in a shell work for arm64.
pub fn use_cross_tools(shell: &mut Command) -> Result<()> {
    let headers = userland(&[])?.join("usr/include/aarch64-linux-gnu");
    let (folder, _lock) = debian::cached("arm64-tools")?;
    fs::create_dir_all(&folder)?;
    for (name, program) in BUILD_PROGRAMS.map(|it| (it, it)).into_iter().chain(OTHER_NAMES) {
        link(format!("/usr/bin/{PREFIX}{program}"), &folder.join(name))?;
    }
    link("/usr/bin/ld.lld", &folder.join(format!("{PREFIX}ld.lld")))?;
    let (rustc, target) = (rustc()?, Architecture::Arm64.rust_target());
    write_script(&folder.join("rustc"), &format!("exec '{}' --target {target}", rustc.display()))?;
    let usual = env::var_os("PATH").unwrap_or_default();
    let path = env::join_paths([folder].into_iter().chain(env::split_paths(&usual)))?;
    shell.env("PATH", path).env("CPATH", headers).env("GOARCH", "arm64");
    Ok(())
}

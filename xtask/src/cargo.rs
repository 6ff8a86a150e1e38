//! Building the workspace, and finding what was built.

use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use anyhow::{Context, Result};
use serde_json::Value;

use crate::arm64;
use crate::guest::Architecture;
use crate::process::Run;

pub fn command() -> Command {
    let mut command = Command::new(std::env::var_os("CARGO").unwrap_or_else(|| "cargo".into()));
    // `cargo run` describes xtask in these. A build script that watches one would be rerun for nothing.
    for (name, _) in std::env::vars_os() {
        let text = name.to_string_lossy();
        if text.starts_with("CARGO_PKG_") || text.starts_with("CARGO_MANIFEST_") {
            command.env_remove(name);
        }
    }
    command
}

/// The top of the checkout.
pub fn workspace_root() -> Result<PathBuf> {
    let manifest =
        command().args(["locate-project", "--workspace", "--message-format=plain"]).read()?;
    Ok(Path::new(manifest.trim()).parent().context("the workspace has no folder")?.to_owned())
}

/// A program or a test that cargo built.
#[derive(Clone)]
pub struct Executable {
    pub path: PathBuf,
    /// The folder of its package.
    pub folder: PathBuf,
    pub package: String,
    /// The target's name, or `lib`.
    pub target: String,
    pub is_test: bool,
}

/// Runs a cargo command that builds.
fn build(architecture: Architecture, arguments: &[&str]) -> Result<Vec<Executable>> {
    let mut cargo = command();
    cargo.args(arguments).arg("--message-format=json-render-diagnostics");
    if architecture == Architecture::Arm64 {
        arm64::cross_compile(&mut cargo, &workspace_root()?.join("target/arm64"))?;
    }
    let messages = cargo.stderr(Stdio::inherit()).read()?;
    Ok(messages.lines().filter_map(|line| executable(&serde_json::from_str(line).ok()?)).collect())
}

fn executable(message: &Value) -> Option<Executable> {
    let folder = Path::new(message["manifest_path"].as_str()?).parent()?;
    // An id ends in `#name@version`, or in `#version` if the folder has the package's name.
    let (_, id) = message["package_id"].as_str()?.rsplit_once('#')?;
    let package = id.split_once('@').map(|(name, _)| name).or(folder.file_name()?.to_str())?;
    let target = &message["target"];
    Some(Executable {
        path: message["executable"].as_str()?.into(),
        folder: folder.to_owned(),
        package: package.to_owned(),
        target: if target["kind"][0] == "lib" { "lib" } else { target["name"].as_str()? }.into(),
        is_test: message["profile"]["test"].as_bool()?,
    })
}

/// Builds every program and test. With fewer packages, cargo would pick other features and build
/// the dependencies again.
pub fn build_tests() -> Result<Vec<Executable>> {
    build(Architecture::X86_64, &["test", "--workspace", "--no-run"])
}

/// Builds rtap for arm64, and only these of its package's tests.
pub fn build_arm64_tests<'a>(names: impl Iterator<Item = &'a str>) -> Result<Vec<Executable>> {
    let mut arguments = vec!["build", "--package=rtap", "--bins"];
    arguments.extend(names.flat_map(|name| ["--test", name]));
    build(Architecture::Arm64, &arguments)
}

/// The rtap program among `built`.
pub fn find_rtap(built: &[Executable]) -> Result<PathBuf> {
    let rtap = built.iter().find(|file| file.target == "rtap" && !file.is_test);
    Ok(rtap.context("cargo did not build rtap")?.path.clone())
}

/// A release build with the C library in it.
pub fn build_static_rtap(architecture: Architecture) -> Result<PathBuf> {
    // With a target named, the flag does not reach the build scripts and macros.
    let target = architecture.rust_target();
    let flags = format!("target.{target}.rustflags=['-Ctarget-feature=+crt-static']");
    find_rtap(&build(
        architecture,
        &["build", "--package=rtap", "--release", "--target", &target, "--config", &flags],
    )?)
}

/// Builds rtap in a cargo profile (`dev` or `release`), and returns its path.
pub fn build_rtap(architecture: Architecture, profile: &str) -> Result<PathBuf> {
    find_rtap(&build(architecture, &["build", "--package=rtap", "--profile", profile])?)
}

//! `cargo xtask dist`: a static program, in a tarball and a .deb with its manual page, completions and
//! systemd unit, and in an OCI image.

use std::process::ExitCode;

use anyhow::Result;

use crate::process::{Run, bash};
use crate::{cargo, debian};

pub fn run() -> Result<ExitCode> {
    debian::install(&["binutils", "libc6-dev"])?;
    // The workspace has one version.
    let (root, rtap, version) =
        (cargo::workspace_root()?, cargo::build_static_rtap()?, env!("CARGO_PKG_VERSION"));
    let image = root.join(format!("target/dist/rtap-{version}-{}-oci.tar", std::env::consts::ARCH));
    for script in [include_str!("package.sh"), include_str!("image.sh"), "ls target/dist/*"] {
        bash(script)
            .env("RTAP", &rtap)
            .env("VERSION", version)
            .env("IMAGE", &image)
            .current_dir(&root)
            .run()?;
    }
    Ok(ExitCode::SUCCESS)
}

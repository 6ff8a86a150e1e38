//! `cargo xtask dist`: for each architecture a static program, in a tarball and a .deb with its manual page,
//! completions and systemd unit, and in an OCI image.

use std::fs;
use std::process::ExitCode;

use anyhow::Result;

use crate::guest::Architecture;
use crate::process::{Run, bash};
use crate::{arm64, cargo, debian};

pub fn run() -> Result<ExitCode> {
    debian::install(&["binutils", "libc6-dev"])?;
    // The workspace has one version.
    let (root, version) = (cargo::workspace_root()?, env!("CARGO_PKG_VERSION"));
    let dist = root.join("target/dist");
    if dist.exists() {
        fs::remove_dir_all(&dist)?;
    }
    fs::create_dir_all(&dist)?;
    let native = cargo::build_static_rtap(Architecture::X86_64)?;
    for architecture in Architecture::ALL {
        let (strip, library) = match architecture {
            Architecture::X86_64 => ("strip".to_owned(), "libc6-dev"),
            Architecture::Arm64 => (format!("{}strip", arm64::PREFIX), "libc6-dev-arm64-cross"),
        };
        let (rtap, machine) =
            (cargo::build_static_rtap(architecture)?, architecture.machine_name());
        for script in [include_str!("package.sh"), include_str!("image.sh")] {
            bash(script)
                .envs([("RTAP", &rtap), ("NATIVE_RTAP", &native)])
                .envs([
                    ("VERSION", version),
                    ("MACHINE", machine),
                    ("STRIP", &strip),
                    ("LIBC", library),
                ])
                .env("ARCHITECTURE", architecture.debian_name())
                .env("IMAGE", dist.join(format!("rtap-{version}-{machine}-oci.tar")))
                .current_dir(&root)
                .run()?;
        }
    }
    bash("ls target/dist/*").current_dir(&root).run()?;
    Ok(ExitCode::SUCCESS)
}

//! The list of examples. The scripts themselves are read where Debian installs them.

use std::path::{Path, PathBuf};

use anyhow::{Result, bail};

/// The kernel modules that examples probe.
pub const MODULES: &[&str] = &["autofs4", "bridge", "nfs", "nfsd", "scsi_mod"];

pub struct Example {
    pub path: &'static str,
    /// Whether SystemTap 4.8 resolves it on 6.1.
    pub stap: bool,
    /// Whether `stap --bpf` compiles it there.
    pub stap_bpf: bool,
    /// Shell words.
    pub arguments: &'static str,
}

impl Example {
    pub fn file(&self) -> PathBuf {
        Path::new("/usr/share/systemtap/examples").join(self.path)
    }
}

pub fn all() -> Result<Vec<Example>> {
    let rows = include_str!("examples.tsv").lines().filter(|line| !line.starts_with('#'));
    rows.map(|row| match row.split('\t').collect::<Vec<_>>()[..] {
        [path, stap, stap_bpf, ref rest @ ..] if rest.len() < 2 => Ok(Example {
            path,
            stap: stap == "yes",
            stap_bpf: stap_bpf == "yes",
            arguments: rest.first().copied().unwrap_or_default(),
        }),
        _ => bail!("examples.tsv has a bad row: {row}"),
    })
    .collect()
}

//! The kinds of guest that there are.

use std::fmt;
use std::path::Path;

use anyhow::{Result, ensure};
use clap::ValueEnum;

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub enum Series {
    #[value(name = "6.1")]
    V6_1,
    #[value(name = "6.12")]
    V6_12,
    /// That of Debian testing
    Newest,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, ValueEnum)]
pub enum Architecture {
    #[value(name = "x86_64")]
    X86_64,
    Arm64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Platform {
    pub architecture: Architecture,
    pub series: Series,
}

/// The flags that pick some of them.
#[derive(clap::Args)]
pub struct Choice {
    /// Only this kernel; without --arch, on x86-64
    #[arg(long)]
    kernel: Vec<Series>,
    /// Only this architecture; arm64 has 6.12
    #[arg(long)]
    arch: Option<Architecture>,
}

impl Architecture {
    pub const ALL: [Architecture; 2] = [Architecture::X86_64, Architecture::Arm64];

    pub fn debian_name(self) -> &'static str {
        match self {
            Architecture::X86_64 => "amd64",
            Architecture::Arm64 => "arm64",
        }
    }

    /// As `uname -m` prints it.
    pub fn machine_name(self) -> &'static str {
        match self {
            Architecture::X86_64 => "x86_64",
            Architecture::Arm64 => "aarch64",
        }
    }

    pub fn rust_target(self) -> String {
        format!("{}-unknown-linux-gnu", self.machine_name())
    }
}

impl Platform {
    pub const V6_1: Platform = Platform::x86_64(Series::V6_1);
    pub const V6_12: Platform = Platform::x86_64(Series::V6_12);
    pub const ARM64: Platform =
        Platform { architecture: Architecture::Arm64, series: Series::V6_12 };
    const ALL: [Platform; 4] =
        [Platform::V6_1, Platform::V6_12, Platform::x86_64(Series::Newest), Platform::ARM64];

    pub const fn x86_64(series: Series) -> Platform {
        Platform { architecture: Architecture::X86_64, series }
    }
}

impl Choice {
    /// There is at least one.
    pub fn platforms(&self) -> Result<Vec<Platform>> {
        self.platforms_for(None)
    }

    /// The same, if `rtap` is the only program that there is to run.
    pub fn platforms_for(&self, rtap: Option<&Path>) -> Result<Vec<Platform>> {
        let is_narrowed = rtap.is_some() || !self.kernel.is_empty();
        let architecture = self.arch.or(is_narrowed.then_some(Architecture::X86_64));
        let mut platforms = Vec::from(Platform::ALL);
        platforms.retain(|it| {
            architecture.is_none_or(|asked| asked == it.architecture)
                && (self.kernel.is_empty() || self.kernel.contains(&it.series))
        });
        ensure!(!platforms.is_empty(), "the only arm64 kernel is 6.12");
        Ok(platforms)
    }
}

fn name(value: &impl ValueEnum, f: &mut fmt::Formatter<'_>) -> fmt::Result {
    f.pad(value.to_possible_value().ok_or(fmt::Error)?.get_name())
}

impl fmt::Display for Series {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        name(self, f)
    }
}

impl fmt::Display for Architecture {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        name(self, f)
    }
}

/// One word tells each from the others.
impl fmt::Display for Platform {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.architecture {
            Architecture::X86_64 => self.series.fmt(f),
            Architecture::Arm64 => self.architecture.fmt(f),
        }
    }
}

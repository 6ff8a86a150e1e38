//! The test file format, which `tests/kernel/README.md` describes.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use clap::ValueEnum;

use super::losses::Losses;
use super::pattern::Pattern;
use crate::guest::{Architecture, Platform, Series};

const SECTIONS: [&str; 8] =
    ["script", "build", "setup", "workload", "shell", "stdout", "stderr", "check"];

pub struct TestFile {
    /// `AREA/NAME`.
    pub name: String,
    pub flags: String,
    pub status: i32,
    pub platforms: Vec<Platform>,
    /// With debuginfo, without, or both.
    pub debuginfo: Vec<bool>,
    pub cflags: Vec<String>,
    pub copy: Vec<PathBuf>,
    pub needs: Vec<String>,
    pub slow: Vec<Platform>,
    on_arm64: OnArm64,
    pub timeout: u64,
    /// Each set of extra arguments that the kernel is booted with.
    pub boot: Vec<String>,
    /// It only compiles, so it runs on the host, against the guest kernel's files.
    pub on_host: bool,
    pub parallel: bool,
    pub losses: Losses,
    pub rust: Option<RustTarget>,
    sections: BTreeMap<String, String>,
}

/// Whether a test of 6.12 runs on arm64 too.
#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum OnArm64 {
    Yes,
    Slow,
    No,
    Only,
}

pub struct RustTarget {
    pub package: String,
    pub target: String,
}

/// Reads the tests under `top` whose names contain one of `filters`, or all if there are none.
pub fn find(top: &Path, filters: &[String]) -> Result<Vec<TestFile>> {
    let mut tests = Vec::new();
    let mut folders = vec![top.to_owned()];
    while let Some(folder) = folders.pop() {
        for entry in fs::read_dir(&folder)? {
            let path = entry?.path();
            let whole = path.to_string_lossy();
            let name = path.strip_prefix(top)?.with_extension("").to_string_lossy().into_owned();
            // A filter may also be the file's path, as a shell completes it.
            let wanted = filters.iter().any(|text| name.contains(text) || whole.ends_with(text));
            if path.is_dir() {
                folders.push(path);
            } else if whole.ends_with(".test") && (wanted || filters.is_empty()) {
                let test = TestFile::parse(name, &folder, &fs::read_to_string(&path)?);
                tests.push(test.with_context(|| format!("in {whole}"))?);
            }
        }
    }
    tests.sort_by(|a, b| a.name.cmp(&b.name));
    Ok(tests)
}

impl TestFile {
    fn parse(name: String, folder: &Path, text: &str) -> Result<TestFile> {
        let mut test = TestFile {
            name,
            flags: String::new(),
            status: 0,
            platforms: platforms("6.1 6.12 newest")?,
            on_arm64: OnArm64::Slow,
            debuginfo: vec![true],
            cflags: vec!["-O2 -g".into()],
            copy: Vec::new(),
            needs: Vec::new(),
            slow: Vec::new(),
            timeout: 180,
            boot: vec![String::new()],
            on_host: false,
            parallel: false,
            losses: Losses::default(),
            rust: None,
            sections: BTreeMap::new(),
        };
        let mut section = None;
        for (line, number) in text.lines().zip(1..) {
            // A line such as `--- a b` is content: scripts print rules like that.
            if let Some(name) = line.strip_prefix("--- ").filter(|name| !name.contains(' ')) {
                let known = SECTIONS.contains(&name) || name.contains('.');
                ensure!(known, "line {number}: a section is a file or {}", SECTIONS.join(", "));
                ensure!(!test.sections.contains_key(name), "line {number}: a second `{name}`");
                section = Some(test.sections.entry(name.to_owned()).or_default());
            } else if let Some(body) = &mut section {
                body.extend([line, "\n"]);
            } else if !line.starts_with('#') && !line.trim().is_empty() {
                test.set(line, folder).with_context(|| format!("line {number}"))?;
                section = None;
            }
        }
        test.validate()?;
        if test.on_arm64 != OnArm64::No && test.platforms.contains(&Platform::V6_12) {
            test.platforms.retain(|_| test.on_arm64 != OnArm64::Only);
            test.platforms.push(Platform::ARM64);
            test.slow.extend((test.on_arm64 == OnArm64::Slow).then_some(Platform::ARM64));
        }
        Ok(test)
    }

    fn set(&mut self, line: &str, folder: &Path) -> Result<()> {
        let (key, value) = line.split_once(':').context("expected `KEY: VALUE` or `--- NAME`")?;
        let value = value.trim();
        ensure!(!value.is_empty(), "`{key}` has no value");
        let (words, sets) = (value.split_whitespace(), value.split('|').map(str::trim));
        match key {
            "flags" => self.flags = value.into(),
            "status" => self.status = value.parse()?,
            "kernels" => self.platforms = platforms(value)?,
            "slow" => self.slow = platforms(value)?,
            "arm64" => {
                self.on_arm64 = OnArm64::from_str(value, false)
                    .ok()
                    .context("`arm64` is yes, slow, no or only")?
            }
            "boot" => {
                self.boot = sets.map(|set| if set == "-" { "" } else { set }.into()).collect()
            }
            "on" => {
                ensure!(value == "guest" || value == "host", "`on` is guest or host");
                self.on_host = value == "host";
            }
            "parallel" => self.parallel = yes_or_no(key, value)?,
            "loses" => self.losses.certain.push(value.into()),
            "may-lose" => self.losses.possible.push(value.into()),
            "timeout" => self.timeout = value.parse()?,
            "cflags" => self.cflags = sets.map(String::from).collect(),
            "copy" => self.copy.extend(words.map(|file| folder.join(file))),
            "needs" => self.needs.extend(words.map(String::from)),
            "debuginfo" => {
                self.debuginfo = match value {
                    "yes" => vec![true],
                    "no" => vec![false],
                    "both" => vec![true, false],
                    _ => bail!("`debuginfo` is yes, no or both"),
                }
            }
            "rust" => {
                let (package, target) = value.split_once(' ').context("expected PACKAGE TARGET")?;
                self.rust = Some(RustTarget { package: package.into(), target: target.into() });
            }
            _ => bail!("no setting is called `{key}`; see tests/kernel/README.md"),
        }
        Ok(())
    }

    fn validate(&self) -> Result<()> {
        let any = |names: &[&str]| names.iter().any(|name| self.section(name).is_some());
        if self.rust.is_none() {
            ensure!(any(&["script", "shell"]), "nothing to run: add `script` or `shell`");
            let expects = any(&["stdout", "stderr", "check"]);
            ensure!(expects, "nothing is expected: add `stdout`, `stderr` or `check`");
        }
        for stream in ["stdout", "stderr"] {
            for architecture in Architecture::ALL {
                Pattern::new(self.section(stream).unwrap_or_default(), architecture)
                    .context(stream)?;
            }
        }
        Ok(())
    }

    /// That of the rtap which tests a kernel of an architecture.
    pub fn runs_as(&self, kernel: Architecture) -> Architecture {
        if self.on_host { Architecture::X86_64 } else { kernel }
    }

    pub fn section(&self, name: &str) -> Option<&str> {
        self.sections.get(name).map(String::as_str)
    }

    /// The sections that become files in the test's folder, under their file names.
    pub fn files(&self) -> impl Iterator<Item = (&str, &str)> {
        self.sections.iter().filter_map(|(name, body)| {
            let file = match name.as_str() {
                "script" => "script.rtp",
                "workload" => "workload.sh",
                name if name.contains('.') => name,
                _ => return None,
            };
            Some((file, body.as_str()))
        })
    }
}

fn yes_or_no(key: &str, value: &str) -> Result<bool> {
    ensure!(value == "yes" || value == "no", "`{key}` is yes or no");
    Ok(value == "yes")
}

fn platforms(names: &str) -> Result<Vec<Platform>> {
    let series = names
        .split_whitespace()
        .map(|name| Series::from_str(name, false).ok().map(Platform::x86_64));
    series.collect::<Option<_>>().context("the kernels are 6.1, 6.12 and newest")
}

#[cfg(test)]
mod tests {
    use super::*;

    fn error(text: &str) -> String {
        let test = TestFile::parse("a".into(), Path::new("."), text);
        format!("{:#}", test.err().expect("the file is refused"))
    }

    #[test]
    fn a_test_that_could_pass_by_mistake_is_refused() {
        assert!(error("--- script\n").contains("nothing is expected"));
        assert!(error("--- stdout\n").contains("nothing to run"));
        assert!(error("--- script\n--- stdot\n").contains("line 2"));
        assert!(error("kernels:\n--- script\n--- stdout\n").contains("no value"));
        assert!(error("kernels: 6\n--- script\n--- stdout\n").contains("6.1, 6.12"));
        assert!(error("may-lose:\n--- script\n--- stdout\n").contains("no value"));
        assert!(error("statos: 1\n--- script\n--- stdout\n").contains("`statos`"));
        assert!(error("--- script\n--- stdout\n--- stdout\n").contains("a second"));
    }
}

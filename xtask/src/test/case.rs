//! One run of one test file: building its programs, the shell that runs it, and the verdict.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Instant;

use anyhow::{Context, Result, bail, ensure};

use super::file::TestFile;
use super::pattern::Pattern;
use super::{Programs, libtest};
use crate::arm64;
use crate::cargo::Executable;
use crate::guest::{Architecture, Boot, Ending, HIDE_DEBUGINFO, Kernel, Seat, Step};
use crate::process::{bash, quote};

/// The files that hold what a case printed. The last has the warnings that it sent elsewhere.
const STREAMS: [&str; 4] = ["setup", "stdout", "stderr", "warnings"];

/// A test's files and programs, built on the host for one architecture with one set of compiler flags.
pub struct Build<'a> {
    pub test: &'a TestFile,
    pub architecture: Architecture,
    pub cflags: &'a str,
    pub repository: &'a Path,
    pub folder: PathBuf,
}

impl Build<'_> {
    pub fn make(&self) -> Result<()> {
        fs::create_dir_all(&self.folder)?;
        for source in &self.test.copy {
            let name = source.file_name().context("`copy` takes files")?;
            fs::copy(source, self.folder.join(name))
                .with_context(|| format!("cannot copy {}", source.display()))?;
        }
        for (name, body) in self.test.files() {
            fs::write(self.folder.join(name), body)?;
        }
        let script = self.test.section("build").unwrap_or(
            r#"shopt -s nullglob
            for source in *.c; do gcc -pthread "$source" $CFLAGS -o "${source%.c}"; done
            for source in *.cpp; do g++ -pthread "$source" $CFLAGS -o "${source%.cpp}"; done"#,
        );
        passes(self.shell(script)?.current_dir(&self.folder)).context("the build failed")
    }

    fn shell(&self, script: &str) -> Result<Command> {
        let mut shell = bash(script);
        shell
            .env("CFLAGS", self.cflags)
            .env("REPOSITORY", self.repository)
            .env("ARCH", self.architecture.to_string());
        if self.architecture == Architecture::Arm64 {
            arm64::use_cross_tools(&mut shell)?;
        }
        Ok(shell)
    }
}

pub struct Case<'a> {
    pub build: &'a Build<'a>,
    pub boot: Boot,
    pub debuginfo: bool,
    /// Where the guest finds its instructions and leaves its results.
    pub folder: PathBuf,
}

impl Case<'_> {
    fn name(&self) -> String {
        let test = self.build.test;
        let mut name = test.name.clone();
        if test.cflags.len() > 1 {
            name += &format!(" [{}]", self.build.cflags);
        }
        if test.boot.len() > 1 && !self.boot.arguments.is_empty() {
            name += &format!(" [{}]", self.boot.arguments);
        }
        if !self.debuginfo {
            name += " [no debuginfo]";
        }
        name
    }

    /// Runs the case, prints the verdict, and says whether it passed.
    pub fn run(&self, built: &Programs, seat: &mut Seat) -> bool {
        let ending = self.execute(built, seat);
        let seconds = ending.as_ref().map_or(0.0, |ending| ending.time.as_secs_f64());
        let line = format!("{:6} {seconds:5.1}s {}", self.boot.platform, self.name());
        let verdict = ending.and_then(|ending| self.judge(&ending));
        match &verdict {
            Ok(()) => println!("ok   {line}"),
            Err(error) => println!("FAIL {line}\n{error:#}\n{}", self.transcript()),
        }
        verdict.is_ok()
    }

    fn execute(&self, built: &Programs, seat: &mut Seat) -> Result<Ending> {
        let test = self.build.test;
        let script = &self.script(&built.tests[&test.runs_as(self.build.architecture)])?;
        if test.on_host {
            return self.execute_on_host(script, &built.rtap[&Architecture::X86_64]);
        }
        let (files, folder) = (Some(self.build.folder.as_path()), &self.folder);
        let (parallel, seconds) = (test.parallel, test.timeout);
        seat.run(&Step { name: &self.name(), script, files, parallel, seconds, folder })
    }

    fn execute_on_host(&self, script: &str, rtap: &Path) -> Result<Ending> {
        let installation = Kernel::get(self.boot.platform)?.installation();
        let (programs, files) = (quote(rtap.with_file_name("")), quote(&self.build.folder));
        let prologue =
            format!("exec >setup 2>&1\nPATH={programs}:$PATH\ncp -a {files} work\ncd work");
        fs::create_dir_all(&self.folder)?;
        fs::write(self.folder.join("run.sh"), format!("{prologue}\n{installation}{script}"))?;
        let mut shell =
            bash(r#"timeout -k 5 $0 unshare --mount bash -eu -o pipefail run.sh "$PWD""#);
        let start = Instant::now();
        let output =
            shell.arg(self.build.test.timeout.to_string()).current_dir(&self.folder).output();
        Ok(Ending { status: output?.status.code().unwrap_or(-1), time: start.elapsed() })
    }

    /// The shell script of the case, which writes `stdout` and `stderr` in the folder `$1`.
    fn script(&self, built: &[Executable]) -> Result<String> {
        let Build { test, cflags, repository, .. } = self.build;
        let mut script = format!(
            "export KERNEL={} ARCH={} CFLAGS={} REPOSITORY={}\n",
            self.boot.platform.series,
            self.boot.platform.architecture,
            quote(cflags),
            quote(repository)
        );
        if !self.debuginfo {
            script += &format!("{HIDE_DEBUGINFO}\n");
        }
        script += test.section("setup").unwrap_or_default();
        script += "exec >\"$1/stdout\" 2>\"$1/stderr\"\nshift\n";
        Ok(script + &self.command(built)?)
    }

    fn command(&self, built: &[Executable]) -> Result<String> {
        let test = self.build.test;
        let flags = &test.flags;
        Ok(if let Some(rust) = &test.rust {
            let program = built
                .iter()
                .find(|it| it.package == rust.package && it.target == rust.target)
                .with_context(|| format!("{} has no test `{}`", rust.package, rust.target))?;
            format!("cd {}\n{} {flags}", quote(&program.folder), quote(&program.path))
        } else if let Some(shell) = test.section("shell") {
            shell.to_owned()
        } else if test.section("workload").is_some() {
            format!("rtap script.rtp {flags} -c 'bash -eu -o pipefail workload.sh'")
        } else if self.build.folder.join("workload").exists() {
            format!("rtap script.rtp {flags} -c ./workload")
        } else {
            format!("rtap script.rtp {flags}")
        })
    }

    fn judge(&self, &Ending { status, time }: &Ending) -> Result<()> {
        let test = self.build.test;
        ensure!(time.as_secs() < test.timeout, "killed after {} seconds", test.timeout);
        ensure!(self.folder.join("stdout").exists(), "the setup failed");
        ensure!(status == test.status, "the exit status was {status}, not {}", test.status);
        test.losses.check(&STREAMS.map(|name| self.read(name)).join("\n"))?;
        if test.rust.is_some() {
            let passed =
                self.read("stdout").lines().map(|l| libtest::tally(l).passed).sum::<usize>();
            ensure!(passed > 0, "no Rust test ran");
            return Ok(());
        }
        let check = test.section("check");
        let stdout = test.section("stdout").unwrap_or(if check.is_some() { "..." } else { "" });
        let expected = |text| Pattern::new(text, self.boot.platform.architecture);
        expected(stdout)?.check(&self.read("stdout")).context("stdout")?;
        let stderr = test.section("stderr").unwrap_or_default();
        let said = self.read("stderr");
        let said = said.split_inclusive('\n').filter(|line| !test.losses.expects(line));
        expected(stderr)?.check(&said.collect::<String>()).context("stderr")?;
        if let Some(check) = check {
            let mut shell = self.build.shell(check)?;
            shell.env("KERNEL", self.boot.platform.series.to_string()).current_dir(&self.folder);
            passes(&mut shell).context("the check failed")?;
        }
        Ok(())
    }

    /// What the test printed, for the report of a failure.
    fn transcript(&self) -> String {
        const SHOWN: usize = 60;
        let mut transcript = String::new();
        for stream in STREAMS {
            let text = self.read(stream);
            let count = text.lines().count();
            if count > 0 {
                transcript += &format!("--- {stream}\n");
                transcript.extend(text.lines().take(SHOWN).flat_map(|line| [line, "\n"]));
            }
            if count > SHOWN {
                let path = self.folder.join(stream);
                transcript += &format!("({count} lines in {})\n", path.display());
            }
        }
        transcript
    }

    fn read(&self, name: &str) -> String {
        String::from_utf8_lossy(&fs::read(self.folder.join(name)).unwrap_or_default()).into()
    }
}

/// Runs a test's shell section on the host. The error is all that it printed.
fn passes(shell: &mut Command) -> Result<()> {
    let output = shell.output().context("cannot start bash")?;
    if !output.status.success() {
        bail!(
            "{}\n{}",
            output.status,
            String::from_utf8_lossy(&[output.stdout, output.stderr].concat())
        );
    }
    Ok(())
}

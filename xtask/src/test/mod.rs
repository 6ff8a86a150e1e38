//! `cargo xtask test`: the Rust tests on the host, then `tests/kernel` in the guests.

mod case;
mod file;
mod libtest;
mod losses;
mod pattern;

use std::cmp::Reverse;
use std::ops::AddAssign;
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::{fs, thread};

use anyhow::{Context, Result, ensure};

use crate::cargo::{self, Executable};
use crate::debian;
use crate::guest::{self, Boot, Kernel, Pool, PoolOptions, Series};
use case::{Build, Case};
use file::TestFile;

#[derive(clap::Args)]
pub struct Options {
    /// Run only the kernel tests whose names (AREA/NAME) contain one of these
    filters: Vec<String>,
    /// The guest kernels to test on
    #[arg(long, default_values_t = Series::ALL)]
    kernel: Vec<Series>,
    /// Also run the tests marked slow
    #[arg(long)]
    slow: bool,
    /// Test this program instead of building rtap
    #[arg(long, value_name = "PATH")]
    rtap: Option<PathBuf>,
    #[command(flatten)]
    pool: PoolOptions,
}

/// What cargo built for a run.
struct Programs {
    rtap: PathBuf,
    tests: Vec<Executable>,
}

#[derive(Default)]
struct Tally {
    passed: usize,
    failed: usize,
}

impl AddAssign for Tally {
    fn add_assign(&mut self, other: Tally) {
        self.passed += other.passed;
        self.failed += other.failed;
    }
}

impl Options {
    /// The guests that this run gives a test.
    fn boots(&self, test: &TestFile) -> Vec<Boot> {
        let mut boots = Vec::new();
        for &series in &self.kernel {
            if test.kernels.contains(&series) && (self.slow || !test.slow.contains(&series)) {
                boots.extend(test.boot.iter().cloned().map(|arguments| Boot { series, arguments }));
            }
        }
        boots
    }
}

pub fn run(options: &Options) -> Result<ExitCode> {
    let repository = cargo::workspace_root()?;
    let mut tests = file::find(&repository.join("tests/kernel"), &options.filters)?;
    if options.pool.via.is_some() {
        for test in &mut tests {
            for arguments in test.boot.extract_if(.., |arguments| !arguments.is_empty()) {
                println!("not run with --via, which boots nothing: {} [{arguments}]", test.name);
            }
        }
    }
    tests.retain(|test| !options.boots(test).is_empty());
    ensure!(!tests.is_empty(), "no kernel test matches; those marked slow need --slow");
    // The long ones start first, so that the guests finish together.
    tests.sort_by_key(|test| Reverse(test.timeout));

    guest::install_tools()?;
    let mut packages = vec!["gcc", "g++", "libc6-dev"];
    packages.extend(tests.iter().flat_map(|test| &test.needs).map(String::as_str));
    debian::install(&packages)?;

    let mut tally = Tally::default();
    let built = thread::scope(|scope| {
        let fetch = |&series| scope.spawn(move || Kernel::get(series));
        let kernels = options.kernel.iter().filter(|_| options.pool.via.is_none());
        let kernels: Vec<_> = kernels.map(fetch).collect();
        let built = build_rust(options, &tests)?;
        if options.filters.is_empty() {
            tally += libtest::run_on_host()?;
        }
        for kernel in kernels {
            kernel.join().expect("fetching does not panic")?;
        }
        anyhow::Ok(built)
    })?;

    let scratch = repository.join("target/kernel-tests");
    fs::create_dir_all(&scratch)?;
    let mut scratch = tempfile::Builder::new().prefix("run").tempdir_in(scratch)?;
    let builds = build_workloads(&tests, &repository, scratch.path(), &mut tally);
    let cases = cases(options, &builds, scratch.path());
    let pool = Pool::new(&options.pool, &built.rtap, scratch.path());
    for passed in pool.run(&cases, |case| case.boot.clone(), |case, seat| case.run(&built, seat))? {
        tally += Tally { passed: passed.into(), failed: (!passed).into() };
    }

    let (Tally { passed, failed }, deaths) = (tally, pool.deaths());
    // The reports of failures and deaths point into it.
    scratch.disable_cleanup(failed + deaths > 0);
    let died = if deaths > 0 { format!("; guests that died: {deaths}") } else { String::new() };
    println!("{passed} passed, {failed} failed{died}");
    Ok(if failed == 0 { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

/// Builds rtap and the Rust tests that this run needs.
fn build_rust(options: &Options, tests: &[TestFile]) -> Result<Programs> {
    let mut built = Vec::new();
    if options.rtap.is_none()
        || options.filters.is_empty()
        || tests.iter().any(|test| test.rust.is_some())
    {
        built.extend(cargo::build_tests()?);
    }
    let rtap = match &options.rtap {
        Some(rtap) => rtap.canonicalize().with_context(|| format!("no {}", rtap.display()))?,
        None => cargo::find_rtap(&built)?,
    };
    ensure!(rtap.ends_with("rtap"), "the tests look for a program named rtap");
    built.retain(|executable| executable.is_test);
    Ok(Programs { rtap, tests: built })
}

/// Builds each test's programs with each of its sets of flags. One that does not build has failed.
fn build_workloads<'a>(
    tests: &'a [TestFile],
    repository: &'a Path,
    scratch: &Path,
    tally: &mut Tally,
) -> Vec<Build<'a>> {
    let mut builds = Vec::new();
    for test in tests {
        for (index, cflags) in test.cflags.iter().enumerate() {
            let folder = scratch.join(format!("build/{}.{index}", test.name));
            let build = Build { test, cflags, repository, folder };
            match build.make() {
                Ok(()) => builds.push(build),
                Err(error) => {
                    tally.failed += 1;
                    println!("FAIL {}\n{error:#}", test.name);
                }
            }
        }
    }
    builds
}

fn cases<'a>(options: &Options, builds: &'a [Build], scratch: &Path) -> Vec<Case<'a>> {
    let mut cases = Vec::new();
    for build in builds {
        for boot in options.boots(build.test) {
            for &debuginfo in &build.test.debuginfo {
                let name = format!("{}/{}.{}", boot.series, build.test.name, cases.len());
                let folder = scratch.join(name);
                cases.push(Case { build, boot: boot.clone(), debuginfo, folder });
            }
        }
    }
    cases
}

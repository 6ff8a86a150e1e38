//! `cargo xtask test`: the Rust tests on the host, then `tests/kernel` in the guests.

mod case;
mod file;
mod libtest;
mod losses;
mod pattern;

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::ops::AddAssign;
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::{fs, thread};

use anyhow::{Context, Result, ensure};

use crate::cargo::{self, Executable};
use crate::guest::{self, Architecture, Boot, Choice, Kernel, Platform, Pool, PoolOptions};
use crate::{arm64, debian};
use case::{Build, Case};
use file::TestFile;

#[derive(clap::Args)]
pub struct Options {
    /// Run only the kernel tests whose names (AREA/NAME) contain one of these
    filters: Vec<String>,
    #[command(flatten)]
    guests: Choice,
    /// Also run the tests marked slow
    #[arg(long)]
    slow: bool,
    /// Test this program instead of building rtap; without --arch, only on x86-64
    #[arg(long, value_name = "PATH")]
    rtap: Option<PathBuf>,
    #[command(flatten)]
    pool: PoolOptions,
}

/// What cargo built for a run.
#[derive(Default)]
struct Programs {
    rtap: BTreeMap<Architecture, PathBuf>,
    tests: BTreeMap<Architecture, Vec<Executable>>,
}

/// A test, and the guests that this run gives it.
type Planned = (TestFile, Vec<Boot>);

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

fn plan(test: TestFile, platforms: &[Platform], slow: bool) -> Option<Planned> {
    let mut boots = Vec::new();
    for &platform in platforms {
        if test.platforms.contains(&platform) && (slow || !test.slow.contains(&platform)) {
            // Debian builds its arm64 kernel with one model of preemption.
            let applies = |it: &&String| platform != Platform::ARM64 || !it.contains("preempt=");
            let sets = test.boot.iter().filter(applies).cloned();
            boots.extend(sets.map(|arguments| Boot { platform, arguments }));
        }
    }
    (!boots.is_empty()).then_some((test, boots))
}

fn architectures(boots: &[Boot]) -> BTreeSet<Architecture> {
    boots.iter().map(|boot| boot.platform.architecture).collect()
}

/// The tests that run programs of an architecture.
fn running_as(tests: &[Planned], architecture: Architecture) -> Vec<&TestFile> {
    let runs = |(test, boots): &&Planned| {
        architectures(boots).into_iter().any(|it| test.runs_as(it) == architecture)
    };
    tests.iter().filter(runs).map(|(test, _)| test).collect()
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
    let mut platforms = options.guests.platforms_for(options.rtap.as_deref())?;
    let mut tests: Vec<_> =
        tests.into_iter().filter_map(|test| plan(test, &platforms, options.slow)).collect();
    platforms
        .retain(|&it| tests.iter().flat_map(|(_, boots)| boots).any(|boot| boot.platform == it));
    ensure!(!tests.is_empty(), "no kernel test matches; those marked slow need --slow");
    // The long ones start first, so that the guests finish together.
    tests.sort_by_key(|(test, _)| Reverse(test.timeout));

    guest::install_tools(&platforms)?;
    let mut packages = vec!["gcc", "g++", "libc6-dev"];
    packages.extend(tests.iter().flat_map(|(test, _)| &test.needs).map(String::as_str));
    debian::install(&packages)?;

    let mut tally = Tally::default();
    let built = thread::scope(|scope| {
        let on_arm64 = running_as(&tests, Architecture::Arm64);
        let needs: Vec<_> =
            on_arm64.iter().flat_map(|test| &test.needs).map(String::as_str).collect();
        let fetch = |&platform| {
            let needs = (platform == Platform::ARM64).then(|| needs.clone());
            scope.spawn(move || {
                needs.map(|it| arm64::userland(&it)).transpose().and(Kernel::get(platform))
            })
        };
        let kernels = platforms.iter().filter(|_| options.pool.via.is_none());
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
    let cases = cases(&builds, scratch.path());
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
fn build_rust(options: &Options, tests: &[Planned]) -> Result<Programs> {
    let mut programs = Programs::default();
    for architecture in Architecture::ALL {
        let own = running_as(tests, architecture);
        if own.is_empty() {
            continue;
        }
        let mut rust =
            own.iter().filter_map(|test| Some(test.rust.as_ref()?.target.as_str())).peekable();
        let mut built = match architecture {
            _ if options.rtap.is_some() && rust.peek().is_none() => Vec::new(),
            Architecture::X86_64 => cargo::build_tests()?,
            Architecture::Arm64 => cargo::build_arm64_tests(rust)?,
        };
        let rtap = match &options.rtap {
            Some(rtap) => rtap.canonicalize().with_context(|| format!("no {}", rtap.display()))?,
            None => cargo::find_rtap(&built)?,
        };
        ensure!(rtap.ends_with("rtap"), "the tests look for a program named rtap");
        built.retain(|executable| executable.is_test);
        programs.rtap.insert(architecture, rtap);
        programs.tests.insert(architecture, built);
    }
    Ok(programs)
}

/// Builds each test's programs with each of its sets of flags. One that does not build has failed.
fn build_workloads<'a>(
    tests: &'a [Planned],
    repository: &'a Path,
    scratch: &Path,
    tally: &mut Tally,
) -> Vec<(Build<'a>, &'a [Boot])> {
    let mut builds = Vec::new();
    for (test, boots) in tests {
        let kinds = architectures(boots)
            .into_iter()
            .flat_map(|it| test.cflags.iter().map(move |flags| (it, flags)));
        for (index, (architecture, cflags)) in kinds.enumerate() {
            let folder = scratch.join(format!("build/{}.{index}", test.name));
            let build = Build { test, architecture, cflags, repository, folder };
            match build.make() {
                Ok(()) => builds.push((build, &boots[..])),
                Err(error) => {
                    tally.failed += 1;
                    println!("FAIL {architecture} {}\n{error:#}", test.name);
                }
            }
        }
    }
    builds
}

fn cases<'a>(builds: &'a [(Build, &[Boot])], scratch: &Path) -> Vec<Case<'a>> {
    let mut cases = Vec::new();
    for (build, boots) in builds {
        for boot in boots.iter().filter(|boot| boot.platform.architecture == build.architecture) {
            for &debuginfo in &build.test.debuginfo {
                let name = format!("{}/{}.{}", boot.platform, build.test.name, cases.len());
                let folder = scratch.join(name);
                cases.push(Case { build, boot: boot.clone(), debuginfo, folder });
            }
        }
    }
    cases
}

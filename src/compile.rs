//! Takes a script through the compiler's passes, as far as the flags ask.

use std::ffi::OsString;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::thread;
use std::time::Instant;

use rtap_ir::parallel::STACK_BYTES;
use rtap_ir::{Architecture, Audience, FileId, Program};
use rtap_passes::{Compiler, Options, Traced};
use rtap_syntax::ast::Script;
use rtap_syntax::{Diagnostic, Severity, Sources};
use rtap_target::{Machine, Target};

use crate::cli::{Cli, OutputFormat};
use crate::console::{Console, Measure};
use crate::targets::Targets;
use crate::{Failure, examples, files, limits};

/// What has to do under `ulimit -v`.
const SMALL_STACK_BYTES: usize = 32 << 20;
/// The name of text that came from the command line.
const INLINE: &str = "<input>";

pub enum Product {
    Text(String),
    Program(Box<Program>),
}

pub fn compile(cli: &Cli, targets: &Targets, console: &Console) -> Result<Product, Failure> {
    let product = thread::scope(|scope| {
        let start = |stack_bytes| {
            let compiler = thread::Builder::new().name("compiler".into()).stack_size(stack_bytes);
            compiler.spawn_scoped(scope, || passes(cli, targets, console))
        };
        start(STACK_BYTES)
            .or_else(|_| start(SMALL_STACK_BYTES))
            .map_err(|error| Diagnostic::cannot("start the compiler's thread", &error))?
            .join()
            .map_err(|_| {
                Diagnostic::error("the compiler failed, which is a bug in rtap")
                    .note("please report it, with the script")
            })?
    });
    console.idle();
    let name = cli.operands.first().filter(|_| cli.example && product.is_err());
    if let Some(example) = name.and_then(|name| examples::find(&name.to_string_lossy()).ok()) {
        example.usage().for_each(|line| console.remark(&format!("usage: {line}")));
    }
    product
}

/// The kernel that the flags name.
pub fn machine(cli: &Cli, console: &Console) -> Result<Machine, Diagnostic> {
    let machine = match &cli.release {
        Some(release) => Machine::installed(release).map_err(target_error)?,
        None => Machine::running(),
    };
    if let Some(name) = &cli.architecture {
        check_architecture(name, &machine)?;
    }
    let console = console.clone();
    Ok(machine.with_progress(move |download| {
        if download.finished {
            console.busy("reading debuginfo");
        } else {
            let step = format!("fetching the debuginfo of {}", download.name);
            console.progress(&step, download.bytes, download.total, Measure::Bytes);
        }
    }))
}

/// A kernel's files say what it is for, so `-a` only has to agree.
fn check_architecture(name: &str, machine: &Machine) -> Result<(), Diagnostic> {
    let Some(asked) = Architecture::named(name) else {
        let known = Architecture::ALL.map(|it| it.name).join(" and ");
        return Err(Diagnostic::error(format!("rtap does not know the architecture {name}"))
            .note(format!("it compiles for {known}")));
    };
    let (release, own) = (machine.release(), machine.architecture());
    if asked != own {
        return Err(Diagnostic::error(format!("kernel {release} is for {}, not {name}", own.name))
            .note(format!("name an installed kernel for {name} with -r")));
    }
    Ok(())
}

pub fn target_error(error: rtap_target::Error) -> Diagnostic {
    Diagnostic { notes: error.advice().to_vec(), ..Diagnostic::error(error.to_string()) }
}

fn passes(cli: &Cli, targets: &Targets, console: &Console) -> Result<Product, Failure> {
    let mut sources = Sources::default();
    let (file, arguments) = read(cli, &mut sources)?;
    let more: Vec<_> =
        cli.more_scripts.iter().map(|text| sources.add(INLINE, text.as_bytes())).collect();
    let listing = cli.list.is_some() || cli.list_variables.is_some();
    let last = cli.last_pass.unwrap_or(5);
    let runs = !listing && last == 5;
    let machine = machine(cli, console)?.with_targets(targets.running());
    if runs && !machine.is_running() {
        return Err(Diagnostic::error(format!(
            "kernel {} is not the one that is running",
            machine.release()
        ))
        .note("with -r, stop after a pass (-p1 to -p4) or list probes (-l, -L)")
        .into());
    }
    let (options, warnings) = options(cli, targets.first, arguments)?;
    let audience = Audience {
        wants_json: cli.format == OutputFormat::Json,
        scrapes: cli.listen.is_some(),
        remote: cli.commission.as_ref().map(|it| it.request.host.clone()),
    };
    let compiler = Compiler::in_setting(
        &machine,
        &options,
        (targets.confinement.clone(), audience),
        &mut sources,
    );
    let mut run = Run { compiler, warnings, cli, console };

    if listing {
        let lines = run.pass(2, "resolving probes", |compiler| {
            compiler.list(file, cli.list_variables.is_some())
        })?;
        return match lines.is_empty() {
            true => Err(Diagnostic::error("no probe point matches").into()),
            false => Ok(Product::Text(lines.join("\n") + "\n")),
        };
    }
    let script = run.pass(1, "parsing", |compiler| parse(compiler, file, &more))?;
    if last == 1 {
        return Ok(Product::Text(script.to_string()));
    }
    let checked = run.pass(2, "resolving probes and types", |compiler| compiler.check(script))?;
    for site in run.compiler.skipped().iter().filter(|_| cli.verbose > 0) {
        console.detail(&format!("skipped {site}"));
    }
    if last == 2 {
        let text = checked.points().flat_map(|point| [point, "\n"]).collect();
        // The process is about to end, and a wildcard can leave a million things to free.
        std::mem::forget((checked, run));
        return Ok(Product::Text(text));
    }
    let optimised = run.pass(3, "optimising", |compiler| compiler.optimise(checked))?;
    if last == 3 {
        return Ok(Product::Text(optimised.to_string()));
    }
    let program = run.pass(4, "generating eBPF", |compiler| compiler.generate(optimised))?;
    if last == 4 {
        let listings =
            program.object.programs.iter().map(|code| rtap_bpf::disassemble(code, &program));
        return Ok(Product::Text(listings.collect::<Vec<_>>().join("\n")));
    }
    Ok(Product::Program(Box::new(program)))
}

/// Adds the script, or the probe points to list. Also gives the operands that are its arguments.
fn read<'a>(cli: &'a Cli, sources: &mut Sources) -> Result<(FileId, &'a [OsString]), Diagnostic> {
    if let Some(text) = [&cli.script, &cli.list, &cli.list_variables].into_iter().flatten().next() {
        return Ok((sources.add(INLINE, text.as_bytes()), &cli.operands));
    }
    let (first, arguments) = cli.operands.split_first().ok_or_else(|| {
        Diagnostic::error("no script is given")
            .note("try: rtap -e 'probe oneshot { println(\"hello\") }'")
            .note("rtap --example lists scripts that are built in, and rtap --help the options")
    })?;
    let name = first.to_string_lossy();
    if cli.example {
        let example = examples::find(&name)?;
        return Ok((sources.add(format!("{}.rtp", example.name), example.text), arguments));
    }
    let sent = cli.commission.as_ref().and_then(|it| it.request.script.clone());
    let text = sent.map_or_else(|| files::read_script(Path::new(first)), Ok).map_err(|error| {
        let error = Diagnostic::cannot(format!("read {name}"), &error);
        match examples::find(&name) {
            Ok(example) => error
                .note(format!("run the built-in example with: rtap --example {}", example.name)),
            Err(_) if name.contains("probe ") => {
                error.note("a script on the command line follows -e")
            }
            Err(_) => error,
        }
    })?;
    Ok((sources.add(if name == "-" { "<stdin>" } else { &name }, text), arguments))
}

fn options(
    cli: &Cli,
    target: Option<u32>,
    arguments: &[OsString],
) -> Result<(Options, Vec<Diagnostic>), Diagnostic> {
    let (limits, warnings) = limits::from_defines(&cli.defines)?;
    let traced = match (&cli.command, target) {
        (Some(line), _) => Traced::Command(rtap_runtime::command_program(line)?),
        (None, Some(pid)) => Traced::Process(pid),
        (None, None) => Traced::Nothing,
    };
    let options = Options {
        arguments: arguments.iter().map(|argument| argument.as_bytes().into()).collect(),
        globals: cli.globals.clone(),
        include_dirs: cli.include_dirs.clone(),
        limits,
        traced,
        skip_bad_variables: cli.skip_badvars,
        suppress_errors: cli.suppress_handler_errors,
        hide_unread_globals: cli.no_global_var_display,
        guru_mode: cli.guru,
        language_version: cli.compatible.clone(),
    };
    Ok((options, warnings))
}

/// The scripts of `-E` come after the main one.
fn parse(
    compiler: &mut Compiler,
    file: FileId,
    more: &[FileId],
) -> Result<Script, Vec<Diagnostic>> {
    let mut whole = compiler.parse(file)?;
    for &file in more {
        let Script { globals, functions, probes, aliases } = compiler.parse(file)?;
        whole.globals.extend(globals);
        whole.functions.extend(functions);
        whole.probes.extend(probes);
        whole.aliases.extend(aliases);
    }
    Ok(whole)
}

struct Run<'a> {
    compiler: Compiler<'a>,
    /// Those that have not been shown yet.
    warnings: Vec<Diagnostic>,
    cli: &'a Cli,
    console: &'a Console,
}

impl<'a> Run<'a> {
    /// Runs one pass, times it, and reports what it found.
    fn pass<T>(
        &mut self,
        number: u8,
        step: &str,
        pass: impl FnOnce(&mut Compiler<'a>) -> Result<T, Vec<Diagnostic>>,
    ) -> Result<T, Failure> {
        self.console.busy(step);
        let start = Instant::now();
        let result = pass(&mut self.compiler);
        let milliseconds = start.elapsed().as_secs_f64() * 1e3;
        let mut found = std::mem::take(&mut self.warnings);
        found.extend(self.compiler.take_warnings());
        if self.cli.warnings_are_errors {
            found.iter_mut().for_each(|warning| warning.severity = Severity::Error);
        }
        let result = result.map_err(|errors| found.extend(errors)).ok();
        self.console.report(&found, self.compiler.sources());
        self.console.detail(&format!("Pass {number}: {step} took {milliseconds:.1} ms"));
        result.filter(|_| !found.iter().any(Diagnostic::is_error)).ok_or(Failure::Reported)
    }
}

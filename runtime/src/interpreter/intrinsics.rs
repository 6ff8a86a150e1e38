//! What each intrinsic means in userspace, where the current task is rtap itself.

use std::os::unix::fs::FileExt;

use rtap_ir::{Inst, Intrinsic, Limits, format};

use super::regexes::Regexes;
use super::{Abort, Frame, Interpreter, histogram, misplaced};
use crate::datum::{Datum, Text, before_nul, first_word};
use crate::load::Control;
use crate::machine::{KernelMemory, Pids};
use crate::stacks::{self, Stacks};
use crate::sys::{clock, process, random};
use crate::{Error, Reporter};

/// What intrinsics need of the world, and what they ask of the session.
pub(crate) struct Host<'a> {
    pids: Pids,
    /// rtap's own `task_struct`, if the script asks for it.
    task: Option<Result<u64, Error>>,
    control: Option<&'a Control>,
    pub name: String,
    /// The `$value` of the block that runs.
    pub exchanged: Vec<u8>,
    /// `exit()` has been called.
    pub exiting: bool,
    /// The monotonic clock when a script without a gate stopped, or 0.
    closed_at: i64,
    pub stacks: Stacks,
    kernel: KernelMemory,
    regexes: Regexes,
}

impl<'a> Host<'a> {
    pub fn new(
        pids: Pids,
        task: Option<Result<u64, Error>>,
        control: Option<&'a Control>,
        limits: &Limits,
        name: String,
    ) -> Host<'a> {
        Host {
            name,
            exchanged: Vec::new(),
            pids,
            task,
            control,
            exiting: false,
            closed_at: 0,

            stacks: Stacks::new(limits),
            kernel: KernelMemory::new(limits.max_string),
            regexes: Regexes::default(),
        }
    }

    /// Stops tracing, unless that has happened.
    pub fn close(&mut self) {
        match self.control {
            Some(control) => control.close(),
            None if self.closed_at == 0 => self.closed_at = clock::monotonic(),
            None => {}
        }
    }

    fn closed_at(&self) -> i64 {
        self.control.map_or(self.closed_at, |control| control.read(rtap_ir::abi::CLOSED_AT) as i64)
    }

    /// `length` bytes, or with `string` at most so many before a NUL. `None` is a fault.
    fn read(
        &mut self,
        intrinsic: Intrinsic,
        address: u64,
        length: usize,
    ) -> Result<Option<Vec<u8>>, Error> {
        use Intrinsic::{ReadKernel, ReadKernelBytes, ReadKernelString, ReadUserString};
        Ok(match intrinsic {
            _ if length == 0 => Some(Vec::new()),
            ReadKernel | ReadKernelBytes => self.kernel.bytes(address, length)?,
            ReadKernelString => self.kernel.string(address, length)?,
            _ => {
                let mut bytes = vec![0; length];
                let memory = std::fs::File::open("/proc/self/mem");
                let read = memory.and_then(|file| file.read_at(&mut bytes, address)).unwrap_or(0);
                let text = before_nul(&bytes[..read]).len();
                let wanted = if intrinsic == ReadUserString && text < read { text } else { length };
                bytes.truncate(wanted);
                (wanted <= read).then_some(bytes)
            }
        })
    }
}

fn substring(text: &Datum, start: i64, length: i64) -> Datum {
    let rest = usize::try_from(start).ok().and_then(|start| text.bytes().get(start..));
    let rest = rest.unwrap_or(&[]);
    let bytes = rest[..rest.len().min(length.max(0) as usize)].into();
    Datum::Text(Text { bytes, uncut: text.is_uncut() })
}

fn printable(text: &[u8]) -> Vec<u8> {
    let escaped = |bytes: &[u8]| {
        bytes.iter().flat_map(|byte| format!("\\{byte:03o}").into_bytes()).collect::<Vec<u8>>()
    };
    let mut shown = Vec::with_capacity(text.len());
    for chunk in text.utf8_chunks() {
        for letter in chunk.valid().chars() {
            let bytes = letter.encode_utf8(&mut [0; 4]).as_bytes().to_vec();
            shown.extend(if letter.is_control() && !matches!(letter, '\t' | '\n') {
                escaped(&bytes)
            } else {
                bytes
            });
        }
        shown.extend(chunk.invalid());
    }
    shown
}

impl<'a> Interpreter<'a> {
    pub(super) fn intrinsic(
        &mut self,
        intrinsic: Intrinsic,
        args: &[Datum],
        inst: &Inst,
        frame: &Frame<'a>,
    ) -> Result<(), Abort> {
        use Intrinsic::*;
        let (long, bytes) = (|nth: usize| args[nth].long(), |nth: usize| args[nth].bytes());
        let here = |error: Error| error.at(inst.span);
        let host = &mut self.host;
        let result = match intrinsic {
            Length => Datum::Long(bytes(0).len() as i64),
            ByteAt => Datum::Long(bytes(0).get(long(1) as usize).map_or(0, |&byte| byte.into())),
            Character => Datum::text(before_nul(&[long(0) as u8])),
            Substring => substring(&args[0], long(1), long(2)),
            Compare => Datum::Long(bytes(0).cmp(bytes(1)) as i64),
            Append => Datum::uncut([bytes(0), bytes(1)].concat()),
            Digits => {
                let (value, radix) = (long(0) as u64, long(1) as u64);
                Datum::text(format::digits(value, radix, long(2) != 0, &mut [0; 22]))
            }

            PidTid => Datum::Long(i64::from(host.pids.own) << 32 | i64::from(host.pids.own)),
            Tid => Datum::Long(host.pids.own.into()),
            GidUid => {
                let (uid, gid) = process::user();
                Datum::Long(i64::from(gid) << 32 | i64::from(uid))
            }
            Execname => {
                let name = std::fs::read("/proc/self/comm").unwrap_or_else(|_| b"rtap".into());
                Datum::text(name.strip_suffix(b"\n").unwrap_or(&name))
            }
            CurrentTask | AnyTask => {
                Datum::Long(host.task.clone().ok_or_else(|| misplaced(inst))?.map_err(here)? as i64)
            }
            Cpu => Datum::Long(process::current_cpu()),
            Target => Datum::Long(host.pids.target.into()),
            OwnPid => Datum::Long(host.pids.own.into()),
            OuterPid => Datum::Long(host.pids.outer(long(0) as u32).map_err(here)?.into()),
            WallClock => Datum::Long(clock::wall()),
            MonotonicClock => Datum::Long(clock::monotonic()),
            ClosedAt => Datum::Long(host.closed_at()),
            Random => Datum::Long(random().into()),

            ReadKernel | ReadKernelString | ReadKernelBytes | ReadUser | ReadUserString
            | ReadUserBytes => {
                let number = matches!(intrinsic, ReadKernel | ReadUser);
                let most = if number { 8 } else { self.program.module.limits.max_string };
                let length = long(1).clamp(0, most.into()) as usize;
                let read = host.read(intrinsic, long(0) as u64, length).map_err(here)?;
                let (ok, read) = (read.is_some(), read.unwrap_or_default());
                let value =
                    if number { Datum::Long(first_word(&read) as i64) } else { Datum::text(read) };
                self.set_results(inst, frame, [value, ok.into()]);
                return Ok(());
            }

            UserPlace => Datum::Long(0),
            StackWord => Datum::Long(stacks::word(bytes(0), long(1))),
            NextTask => {
                let cgroup = self.program.module.confinement.cgroup.as_deref();
                Datum::Long(host.stacks.next_task(long(0) as u64, cgroup).map_err(here)? as i64)
            }
            WaitingStack => {
                Datum::uncut(host.stacks.waiting(long(0) as u64, long(1) != 0).map_err(here)?)
            }
            DescribeProfile => {
                let [title, unit] =
                    [0, 1].map(|nth| String::from_utf8_lossy(bytes(nth)).into_owned());
                host.stacks.profile.labels = Some((title, unit));
                return Ok(());
            }
            StackText | KernelSymbols | UserSymbols => {
                let (stacks, structures) = (&mut host.stacks, self.printer.structures_of_stacks());
                Datum::uncut(match intrinsic {
                    StackText => stacks.stack_text(bytes(0), long(1), structures),
                    KernelSymbols => stacks.kernel_symbols(bytes(0), long(1), structures),
                    _ => stacks.user_symbols(bytes(0), long(1), long(2), structures),
                })
            }

            HistogramText => {
                let counts: Vec<u64> = bytes(0).chunks(8).map(first_word).collect();
                let limits = &self.program.module.limits;
                let text = histogram::table(&counts, long(1), long(2), limits).into_bytes().into();
                if let Some(structures) = self.printer.structures_of_histograms() {
                    structures.attach(&text, histogram::structure(&counts, long(1), long(2)));
                }
                Datum::uncut(text)
            }
            StartGlobal => {
                self.printer.start_global(bytes(0), bytes(1));
                return Ok(());
            }
            EndGlobal => {
                self.printer.end_global(bytes(0), &mut self.outbox);
                return Ok(());
            }
            RegexGroup => {
                let group = host.regexes.group(bytes(0), bytes(1), long(2)).map_err(here)?;
                Datum::Text(Text { bytes: group.into(), uncut: args[1].is_uncut() })
            }
            JsonText => {
                let text = serde_json::Value::from(String::from_utf8_lossy(bytes(0)));
                Datum::uncut(text.to_string().as_bytes())
            }
            SessionName => Datum::text(host.name.as_bytes()),
            Exchanged => Datum::uncut(host.exchanged.as_slice()),
            Exchange => {
                host.exchanged = bytes(0).to_vec();
                return Ok(());
            }
            SwitchFile => {
                self.outbox.switch_file();
                return Ok(());
            }
            Printable => match printable(bytes(0)) {
                // So it keeps its structure.
                shown if shown == bytes(0) => args[0].clone(),
                shown => Datum::Text(Text { bytes: shown.into(), uncut: args[0].is_uncut() }),
            },
            ZoneOffset => Datum::Long(clock::zone(long(0)).0),
            ZoneName => Datum::text(clock::zone(long(0)).1),
            Warn => {
                self.outbox.script_warning(bytes(0).strip_suffix(b"\n").unwrap_or(bytes(0)));
                return Ok(());
            }
            System => {
                self.outbox.start_command(bytes(0));
                return Ok(());
            }
            Exit | Intrinsic::Abort => {
                host.exiting = true;
                host.close();
                return if intrinsic == Exit { Ok(()) } else { Err(super::Abort::Left) };
            }
            // Only the kernel has these.
            Register | Argument | SyscallRegister | UserRegister | FunctionAddress
            | FunctionResult | Cookie | Dispatch | Enter | Leave | Switch | KernelStack
            | TaskStack | UserStack | UserAddresses | Lose | Exited | IsConfined | Prefault
            | MissReturns | KernelName | ReadCounter | CountError => return Err(misplaced(inst)),
            // The compiler replaces these.
            ProbeKind | SiteText | MaxString | MaxBacktrace | Cgroup | RemoteId | RemoteName
            | SiteId | SiteFrame | SiteShift | Spend | Expect | Refuse => {
                return Err(misplaced(inst));
            }
        };
        self.set_results(inst, frame, [result]);
        Ok(())
    }
}

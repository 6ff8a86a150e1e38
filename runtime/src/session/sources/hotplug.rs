//! Hears of a CPU or a module that comes during the session. The kernel carries no probe over to it.

use std::collections::BTreeSet;
use std::os::fd::OwnedFd;
use std::time::Duration;

use rtap_ir::{Event, Program};
use rustix::net::netlink::{KOBJECT_UEVENT, SocketAddrNetlink};
use rustix::net::{AddressFamily, RecvFlags, SocketFlags, SocketType};

use super::Source;
use crate::Reporter;
use crate::session::script::Script;

/// The group that the kernel itself sends to.
const FROM_KERNEL: u32 = 1;
const LONGEST_HEADER: usize = 256;
const MOST_AT_ONCE: usize = 256;

pub(super) struct Hotplug {
    socket: OwnedFd,
    samples_cpus: bool,
    modules: BTreeSet<String>,
    told: BTreeSet<String>,
}

impl Hotplug {
    /// `None` if the script has no such probe.
    pub fn open(program: &Program) -> Option<Hotplug> {
        let samples_cpus = program.object.events().any(|event| matches!(event, Event::Perf(_)));
        let modules = program.object.events().filter_map(|event| match event {
            Event::Kprobe { address, .. } => address.module.as_deref().map(str::to_owned),
            _ => None,
        });
        let modules: BTreeSet<String> = modules.collect();
        (samples_cpus || !modules.is_empty()).then_some(())?;
        let flags = SocketFlags::CLOEXEC | SocketFlags::NONBLOCK;
        let socket = rustix::net::socket_with(
            AddressFamily::NETLINK,
            SocketType::DGRAM,
            flags,
            Some(KOBJECT_UEVENT),
        )
        .ok()?;
        rustix::net::bind(&socket, &SocketAddrNetlink::new(0, FROM_KERNEL)).ok()?;
        Some(Hotplug { socket, samples_cpus, modules, told: BTreeSet::new() })
    }

    /// A message starts with `ACTION@PATH` and a NUL.
    fn warning(&self, message: &[u8]) -> Option<String> {
        let header = str::from_utf8(crate::datum::before_nul(message)).ok()?;
        if let Some(cpu) =
            header.strip_prefix("online@/devices/system/cpu/cpu").filter(|_| self.samples_cpus)
        {
            return Some(format!(
                "CPU {cpu} has come online, and is not sampled (start rtap again)"
            ));
        }
        let module =
            header.strip_prefix("add@/module/").filter(|name| self.modules.contains(*name))?;
        Some(format!(
            "module {module} has been loaded again, and its probes no longer fire (start rtap again)"
        ))
    }
}

impl Source for Hotplug {
    fn serve(&mut self, _: Duration, script: &mut Script<'_>) {
        let mut message = [0; LONGEST_HEADER];
        for _ in 0..MOST_AT_ONCE {
            let Ok((length, _)) = rustix::net::recv(&self.socket, &mut message, RecvFlags::empty())
            else {
                return;
            };
            if let Some(warning) =
                self.warning(&message[..length]).filter(|it| self.told.insert(it.clone()))
            {
                script.outbox().loss(&warning);
            }
        }
    }

    fn finish(&mut self, script: &mut Script<'_>) {
        self.serve(Duration::MAX, script);
    }
}

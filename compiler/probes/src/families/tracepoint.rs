//! `kernel.trace`: tracepoints, found in BTF.

use std::sync::Arc;

use rtap_diagnostic::{Diagnostic, similar};
use rtap_ir::Event;
use rtap_target::{BtfKind, Image, Presence};

use super::Matches;
use crate::pattern::Wildcard;
use crate::point::{Point, quoted};
use crate::site::{Tracepoint, VariableSource};
use crate::{Found, Resolver, Runs, Site};

const TYPEDEF: &str = "btf_trace_";
const SUBSYSTEMS: &str = include_str!("../../data/subsystems.txt");

/// The subsystem that a tracepoint's name suggests.
fn usual_subsystem(name: &str) -> &str {
    let mut best = ("", name.split('_').next().unwrap_or_default());
    for line in SUBSYSTEMS.lines().filter(|line| !line.starts_with('#')) {
        let Some((subsystem, starts)) = line.split_once(' ') else { continue };
        for start in starts.split(' ') {
            let rest = name.strip_prefix(start);
            if start.len() > best.0.len()
                && rest.is_some_and(|r| r.is_empty() || r.starts_with('_'))
            {
                best = (start, subsystem);
            }
        }
    }
    best.1
}

struct TracepointSearch<'a> {
    resolver: &'a Resolver<'a>,
    subsystem: Wildcard,
    name: Wildcard,
}

impl TracepointSearch<'_> {
    fn subsystem_of(&self, name: &str) -> String {
        // Asking the kernel takes longer than all else that a small script needs.
        if self.name.exact().is_some() && self.subsystem.matches(usual_subsystem(name)) {
            return usual_subsystem(name).to_owned();
        }
        let told = self.resolver.target.subsystems().and_then(|all| all.get(name));
        told.map_or_else(|| usual_subsystem(name).to_owned(), String::clone)
    }

    fn within(&self, image: &Image) -> rtap_target::Result<Vec<Tracepoint>> {
        let btf = self.resolver.target.btf(image)?;
        let named: Vec<(&str, u32)> = match self.name.exact() {
            Some(name) => {
                let ids = btf.find(BtfKind::Typedef, &format!("{TYPEDEF}{name}"));
                ids.first().map(|&id| (name, id)).into_iter().collect()
            }
            None => (btf.all(BtfKind::Typedef))
                .filter_map(|(name, id)| Some((name.strip_prefix(TYPEDEF)?, id)))
                .filter(|(name, _)| self.name.matches(name))
                .collect(),
        };
        let tracepoints = named.into_iter().map(|(name, id)| Tracepoint {
            image: image.clone(),
            btf: btf.clone(),
            id,
            subsystem: self.subsystem_of(name),
            name: name.into(),
        });
        Ok(tracepoints.filter(|found| self.subsystem.matches(&found.subsystem)).collect())
    }

    /// In the kernel and in its loaded modules. Of a kernel that is not running, any module may be
    /// loaded, but reading them all is slow: only those with a like name are tried.
    fn everywhere(&self) -> rtap_target::Result<Vec<Tracepoint>> {
        let (target, mut found) = (self.resolver.target, self.within(&Image::Kernel)?);
        if self.name.exact().is_some() && !found.is_empty() {
            return Ok(found);
        }
        let hints =
            [self.subsystem.prefix(), self.name.prefix(), usual_subsystem(self.name.prefix())];
        let is_like =
            |name: &str| hints.iter().any(|h| h.get(..3).is_some_and(|h| name.starts_with(h)));
        for module in target.modules() {
            if module.presence == Presence::Loaded
                || (module.presence == Presence::Installed
                    && !target.is_running()
                    && is_like(&module.name))
            {
                found.extend(self.within(&Image::Module(module.name.clone())).unwrap_or_default());
            }
        }
        Ok(found)
    }
}

/// `trace`, or its other name.
fn component(point: &Point) -> &'static str {
    point.steps[1].0
}

pub(super) fn sites(resolver: &Resolver, point: &Point) -> Matches {
    let text = point.string(component(point)).unwrap_or_default();
    let (subsystem, name) = text.split_once(':').unwrap_or(("*", &text));
    let search = TracepointSearch {
        resolver,
        subsystem: Wildcard::new(subsystem),
        name: Wildcard::new(name),
    };
    let lacks = |error| point.lacks(component(point), &error);
    let mut tracepoints = Vec::new();
    if point.has("module") {
        for part in resolver.kernel_parts(point)? {
            let found = search.within(&part.image).map_err(lacks)?;
            let own =
                |found: &Tracepoint| part.built_in.is_none() || *found.subsystem == *part.name;
            tracepoints.extend(found.into_iter().filter(own));
        }
    } else {
        tracepoints = search.everywhere().map_err(lacks)?;
    }
    if tracepoints.is_empty() {
        return Err(no_match(resolver, point, subsystem, name));
    }
    tracepoints.sort_by(|a, b| (&a.subsystem, &a.name).cmp(&(&b.subsystem, &b.name)));
    let silent = tracepoints.iter().any(|tracepoint| needs_schedstats(&tracepoint.name))
        && search.name.prefix().starts_with("sched_stat")
        && resolver.target.setting("/proc/sys/kernel/sched_schedstats").as_deref() == Some("0");
    let sites =
        tracepoints.into_iter().map(|it| Site { is_first: point.has("__first"), ..site(it) });
    let mut found = Found::from(sites.collect::<Vec<_>>());
    if silent {
        let warning =
            Diagnostic::warning(format!("{name} does not fire while kernel.sched_schedstats is 0"));
        let advice = "run `sysctl kernel.sched_schedstats=1`, or see `rtap --example sleeptime`";
        found.warnings.push(warning.at(point.span(component(point))).note(advice));
    }
    Ok(found)
}

fn needs_schedstats(name: &str) -> bool {
    name.strip_prefix("sched_stat_").is_some_and(|rest| rest != "runtime")
}

fn site(tracepoint: Tracepoint) -> Site {
    let Tracepoint { image, id, name, .. } = &tracepoint;
    let event = Event::Tracepoint {
        name: name.clone(),
        btf_id: (*image == Image::Kernel).then_some(*id),
        by_thread: matches!(&**name, "sys_enter" | "sys_exit"),
    };
    let point = format!("kernel.trace({})", quoted(&tracepoint.full_name()));
    Site {
        module: image.module().cloned().unwrap_or("kernel".into()),
        scope: VariableSource::Tracepoint(Arc::new(tracepoint)),
        ..Site::new(Runs::Kernel(event), point)
    }
}

fn no_match(resolver: &Resolver, point: &Point, subsystem: &str, name: &str) -> Diagnostic {
    let text = point.string(component(point)).unwrap_or_default();
    let mut error =
        point.error(component(point), format!("no tracepoint matches {}", quoted(&text)));
    if !point.is_required() {
        return error;
    }
    for (prefix, suffix) in [("sys_enter_", ""), ("sys_exit_", ".return")] {
        if let Some(call) = name.strip_prefix(prefix) {
            return error.note(format!("to probe one system call, use syscall.{call}{suffix}"));
        }
    }
    let search =
        TracepointSearch { resolver, subsystem: Wildcard::new("*"), name: Wildcard::new("*") };
    let all = search.everywhere().unwrap_or_default();
    let mut near = similar(name.trim_matches('*'), all.iter().map(|tracepoint| &tracepoint.name));
    near.insert(0, name.to_owned());
    let in_full = |name: &String| Some(all.iter().find(|t| *t.name == **name)?.full_name());
    let near: Vec<_> = near.iter().filter_map(in_full).collect();
    if !near.is_empty() {
        error = error.note(format!("similar: {}", near.join(", ")));
    }
    let owner = if subsystem == "*" { usual_subsystem(name) } else { subsystem };
    let mut modules = resolver.target.modules().iter();
    let known = all.iter().any(|tracepoint| tracepoint.subsystem == owner);
    if !known
        && modules.any(|module| *module.name == *owner && module.presence == Presence::Installed)
    {
        error = error.note(format!("module {owner} is not loaded: run `modprobe {owner}` first"));
    }

    let pattern = if known { format!("{owner}:*") } else { "*".to_owned() };
    error.note(format!("list them with: rtap -l 'kernel.trace(\"{pattern}\")'"))
}

impl Resolver<'_> {
    /// The BTF id of a tracepoint in vmlinux that a family is built on.
    pub(super) fn tracepoint_id(
        &self,
        point: &Point,
        name: &'static str,
    ) -> Result<u32, Diagnostic> {
        let btf = self.target.btf(&Image::Kernel).map_err(|error| point.lacks("", &error))?;
        let find = || btf.find(BtfKind::Typedef, &format!("{TYPEDEF}{name}")).first().copied();
        let id = self.tracepoint_ids.get(&name, find);
        id.ok_or_else(|| {
            let error = point
                .error("", format!("this needs the tracepoint {name}, which the kernel lacks"));
            error.note("rtap needs a kernel built with CONFIG_BPF_EVENTS")
        })
    }
}

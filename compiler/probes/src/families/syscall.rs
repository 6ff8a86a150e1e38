//! `__syscall`, which the `syscall.*` aliases are built on.

use std::sync::Arc;

use rtap_diagnostic::Diagnostic;
use rtap_ir::abi::DISPATCH_SLOTS;
use rtap_ir::{Calls, Event};

use super::Matches;
use crate::point::Point;
use crate::site::VariableSource;
use crate::{Resolver, Runs, Site};

pub(super) fn sites(resolver: &Resolver, point: &Point) -> Matches {
    let number = point.number("__syscall");
    if number.is_some_and(|number| !(0..DISPATCH_SLOTS.into()).contains(&number)) {
        return Err(point.error("__syscall", "no system call has this number"));
    }
    let calls = match number {
        Some(number) => Calls::One(number as u32),
        None if point.has("others") => Calls::Others,
        None => Calls::All,
    };
    let returns = point.has("return");
    let signature: Option<Arc<str>> = point.string("signature").map(Into::into);
    let mut site = resolver.syscall_site(point, calls, returns, signature.clone())?;
    let suffix = if returns { ".return" } else { "" };
    site.point = match signature.as_deref().and_then(|text| text.split('(').next()) {
        Some(head) => {
            site.function = head.rsplit([' ', '*']).next().unwrap_or_default().into();
            format!("syscall.{}{suffix}", site.function).into()
        }
        None if calls == Calls::Others => format!("syscall.unknown{suffix}").into(),
        None => format!("syscall_any{suffix}").into(),
    };
    Ok(vec![site].into())
}

impl Resolver<'_> {
    pub(super) fn syscall_site(
        &self,
        point: &Point,
        calls: Calls,
        returns: bool,
        signature: Option<Arc<str>>,
    ) -> Result<Site, Diagnostic> {
        let entry_id = self.tracepoint_id(point, "sys_enter")?;
        let btf_id = if returns { self.tracepoint_id(point, "sys_exit")? } else { entry_id };
        Ok(Site {
            module: "kernel".into(),
            scope: VariableSource::Syscall { signature, entry_id },
            ..Site::new(Runs::Kernel(Event::Syscall { calls, returns, btf_id }), point.to_string())
        })
    }
}

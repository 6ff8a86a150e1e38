//! What comes before a handler's body: the calls of the stdlib that say whether an event is for it.

use rtap_ir::abi::ProbeKind;
use rtap_ir::{Intrinsic, Span, Terminator};
use rtap_probes::{Guard, Site};
use rtap_syntax::ast::TypeName;

use super::Lowerer;
use super::body::{Body, Typed};
use crate::Traced;

impl Lowerer<'_, '_> {
    /// A body for a handler at `site`, which starts by leaving if the event is not for it.
    pub(super) fn open_handler(&mut self, name: &str, span: Span, site: Site) -> Body {
        let mut body = Body::new(name, span, self.body.file);
        self.probes.opened += 1;
        (body.origin, body.site, body.handler) =
            (Some(span), Some(site.clone()), self.probes.opened);
        let outer = std::mem::replace(&mut self.body, body);
        let leave = |this: &mut Self| this.leave(Terminator::Return(None));
        // The stdlib's own probes keep track of all that a handler may ask about.
        if self.module.confinement.cgroup.is_some()
            && site.kind() != ProbeKind::Userspace
            && !site.is_anywhere
            && !self.library.is_stdlib(span.file)
        {
            let is_inside = self.at(span).build().ask(Intrinsic::IsConfined, &[]);
            let is_inside = self.typed(is_inside, TypeName::Long, span).value;
            self.unless(is_inside, leave);
        }
        let in_target_only = self.options.traced != Traced::Nothing
            && matches!(site.kind(), ProbeKind::Uprobe | ProbeKind::Uretprobe);
        let in_target = in_target_only.then(|| Guard::new("__in_target_set", []));
        for guard in in_target.iter().chain(site.guards()) {
            let passes = self.call_guard(guard, span).value;
            self.unless(passes, leave);
        }
        std::mem::replace(&mut self.body, outer)
    }

    fn call_guard(&mut self, guard: &Guard, span: Span) -> Typed {
        let args: Vec<_> = guard.args.iter().map(|&arg| self.number(arg, span)).collect();
        self.call_stdlib(guard.function, &args, span)
    }

    /// Leaves unless the call came the way that a `.callee` asks for.
    pub(super) fn check_callers(&mut self, site: &Site, span: Span) {
        for guard in site.caller_guards() {
            let call = |this: &mut Self| this.call_guard(guard, span);
            let passes = if site.returns() { self.on_entry(span, call) } else { call(self) };
            self.unless(passes.value, |this| this.leave(Terminator::Return(None)));
        }
    }

    /// Tells the stdlib of the pids that the user has named, before any `begin`.
    pub(super) fn introduce_processes(&mut self) {
        let others = self.module.confinement.other_targets.iter().map(|&pid| ("__add_target", pid));
        let named = self.resolver.named_processes().into_iter().map(|pid| ("__name_process", pid));
        for (function, pid) in others.chain(named).collect::<Vec<_>>() {
            self.call_before_all(Guard::new(function, [pid.into()]));
        }
    }

    pub(super) fn call_before_all(&mut self, call: Guard) {
        let Some((first, _)) = self.probes.handlers.first() else { return };
        let site = Site::before_all(call);
        let body = self.open_handler("begin", first.function.span, site.clone());
        self.add_handler(body, &[(0, &site)], None);
    }
}

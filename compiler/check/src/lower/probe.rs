//! Lowers a probe: once for each group of sites that its points match.

use std::sync::Arc;

use rtap_ir::abi::ProbeKind;
use rtap_ir::{Handler, SiteNames, Span, group_by};
use rtap_probes::{Needs, Occasion, Runs, Site};
use rtap_syntax::ast::{Probe, ProbePoint};
use rtap_syntax::{Child, Diagnostic};
use rustc_hash::FxHashMap;

use super::Lowerer;
use super::body::Body;
use crate::library::Declared;
use crate::resolve::{Expander, Segment, group_sites, prune};

/// How many errors a probe may cause before its remaining sites are given up.
const MOST_ERRORS: usize = 20;
/// More sites than this fail all together only if a feature is missing, which is an error anyway.
const MOST_REQUIRED: usize = 1000;

/// The probes that have been lowered so far.
#[derive(Default)]
pub struct Probes {
    pub handlers: Vec<(Handler, super::body::Untyped)>,
    /// The script's own sites, as probe points.
    pub points: Vec<Arc<str>>,
    /// The number of sites and of probe points so far, which gives each a number of its own.
    serial: u32,
    /// How many handlers have been started.
    pub opened: u32,
    /// The first read of each local that some handler never assigns; `None` once one does.
    pub unassigned: FxHashMap<Span, Option<Diagnostic>>,
}

fn borrowed(sites: &[(u32, Site)]) -> Vec<(u32, &Site)> {
    sites.iter().map(|(id, site)| (*id, site)).collect()
}

impl Lowerer<'_, '_> {
    pub(super) fn probe(&mut self, Declared { item: probe, file }: &Declared<Probe>) {
        let typed_arguments = self.library.reach(Child::Stmt(&probe.body), *file).other_stacks;
        let needs = Needs { typed_arguments, ..Needs::default() };
        let (expansions, errors) = Expander::new(self.library, self.resolver, self.remarks, needs)
            .probe(&probe.points, *file);
        self.errors.extend(errors);
        for point in probe.points.iter().filter(|point| !point.optional) {
            let own = expansions.iter().filter(|(of, _)| std::ptr::eq(*of, point));
            self.require(point, own.flat_map(|(_, expansion)| &expansion.sites));
        }
        let (first_error, first_serial) = (self.errors.len(), self.probes.serial);
        self.probes.serial += probe.points.len() as u32;
        for (point, mut expansion) in expansions {
            let mut segments = expansion.around(Segment {
                statement: probe.body.clone(),
                file: *file,
                from_alias: false,
            });
            prune(&mut segments, self.library, self.drops_dead_code);
            let serial =
                first_serial + probe.points.element_offset(point).unwrap_or_default() as u32;
            if *file == self.library.script_file() {
                self.probes.points.extend(expansion.sites.iter().map(|site| site.point.clone()));
            }
            for sites in group_sites(
                std::mem::take(&mut expansion.sites),
                &segments,
                self.library,
                self.resolver,
            ) {
                if self.errors.len() < first_error + MOST_ERRORS {
                    self.handler_body(point, serial, &sites[0], &segments);
                    self.finish_handler(sites, expansion.alias.as_ref(), &expansion.variables());
                }
            }
        }
    }

    /// Notes that the session must not start unless one of these sites is attached.
    fn require<'s>(&mut self, point: &ProbePoint, sites: impl Iterator<Item = &'s Site>) {
        let events =
            sites.flat_map(Site::occasions).take(MOST_REQUIRED + 1).map(|it| match it.runs {
                Runs::Kernel(event) => Some(event),
                Runs::User { .. } | Runs::Never => None,
            });
        if let Some(events) = events.collect::<Option<Vec<_>>>()
            && (1..=MOST_REQUIRED).contains(&events.len())
        {
            self.module.required.push((point.span, events));
        }
    }

    /// Lowers the segments into a new body, which becomes the current one.
    pub(super) fn handler_body(
        &mut self,
        point: &ProbePoint,
        serial: u32,
        site: &Site,
        segments: &[Segment],
    ) {
        let name = ProbePoint { condition: None, components: point.components.clone(), ..*point }
            .to_string();
        self.body = self.open_handler(&name, point.span, site.clone());
        self.body.saving.serial = serial;
        let (restore, start) = (self.body.block, self.new_block());
        self.body.block = start;
        self.check_callers(site, point.span);
        for segment in segments {
            self.body.file = segment.file;
            self.statement(&segment.statement);
        }
        self.body.block = restore;
        self.at(point.span).restore_saved_values();
        self.build().jump(start);
    }

    fn finish_handler(&mut self, sites: Vec<Site>, alias: Option<&Arc<str>>, offered: &[Arc<str>]) {
        if sites[0].runs != Runs::Never {
            self.note_unassigned_locals(offered);
        }
        let numbered = (self.probes.serial..).zip(&sites);
        self.probes.serial += sites.len() as u32;
        if let Some(entry) = self.body.saving.handler.take() {
            let entries: Vec<_> =
                numbered.clone().filter_map(|(id, site)| Some((id, site.entry()?))).collect();
            self.add_handler(*entry, &borrowed(&entries), alias);
        }
        let idle = Body::new("", Span::default(), self.body.file);
        let body = std::mem::replace(&mut self.body, idle);
        self.add_handler(body, &Vec::from_iter(numbered), alias);
    }

    /// Each site comes with its number, which its helpers share.
    pub(super) fn add_handler(
        &mut self,
        body: Body,
        sites: &[(u32, &Site)],
        alias: Option<&Arc<str>>,
    ) {
        let helpers =
            sites.iter().flat_map(|(id, site)| site.helpers().map(|(task, it)| (task, (*id, it))));
        for (_, helpers) in group_by(helpers) {
            let name = format!("{} (helper)", body.function.name);
            let helper = self.open_handler(&name, body.function.span, helpers[0].1.clone());
            self.add_handler(helper, &borrowed(&helpers), alias);
        }
        let mut named = Vec::with_capacity(sites.len());
        for &(id, site) in sites {
            let (name, full_name) =
                (alias.unwrap_or(&site.point), site.full_name.as_ref().unwrap_or(&site.function));
            let texts = [&site.point, name, &site.function, &site.module, full_name];
            named.extend(site.occasions().map(|Occasion { runs, frame, rank }| {
                (runs, SiteNames { texts: texts.map(Arc::clone), id, frame, shift: 0, rank })
            }));
        }
        self.check_pointers(&body);
        let kind = body.site.map_or(ProbeKind::Userspace, |site| site.kind());
        self.probes.handlers.push((Handler::new(body.function, kind, named), body.untyped));
    }

    /// A local that is read and never assigned is most likely a slip, or a variable that the alias
    /// does not have. It is none if the same body assigns it at another of its probe points.
    pub(super) fn note_unassigned_locals(&mut self, offered: &[Arc<str>]) {
        for (name, id) in &self.body.names {
            let local = &self.body.locals[*id];
            let Some(span) = local.first_read.filter(|&span| self.library.is_in_script(span))
            else {
                continue;
            };
            if local.assigned {
                self.probes.unassigned.insert(span, None);
                continue;
            }
            let globals = self.library.script_globals().iter().map(|global| &global.item.name.text);
            let known = self.body.names.keys().chain(globals).chain(offered);
            self.probes.unassigned.entry(span).or_insert_with(|| {
                Some(
                    Diagnostic::warning(format!(
                        "`{name}` is never assigned, so it is always 0 or \"\""
                    ))
                    .at(span)
                    .similar(name, known),
                )
            });
        }
    }
}

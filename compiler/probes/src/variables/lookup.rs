//! Looks up `$name` among the variables of a site, and says why one cannot be read.

use rtap_diagnostic::Diagnostic;
use rtap_ir::Event;
use rtap_target::dwarf::Unavailable;

use super::frame::{Completeness, FrameSlot, Role, VariableFrame};
use super::{Object, TypeRef, because, with_choices};
use crate::site::{ProbedCode, VariableSource};
use crate::{Resolver, Runs, Site};

/// Finding the lines that have a variable is slow, and a wildcard may fail at thousands of sites.
const MOST_EXPLANATIONS: u32 = 3;

impl Site {
    /// Whether its handler sees the arguments as they were passed. A return probe must save them.
    fn has_arguments(&self) -> bool {
        !self.returns()
            || !matches!(self.runs, Runs::Kernel(Event::Kprobe { .. } | Event::Uprobe { .. }))
    }
}

impl Resolver<'_> {
    pub(super) fn slot_object(
        &self,
        site: &Site,
        frame: &VariableFrame,
        slot: &FrameSlot,
    ) -> Result<Object, Unavailable> {
        if slot.role == Role::Parameter && !site.has_arguments() {
            return Err(Unavailable::OptimisedOut);
        }
        let ty = TypeRef { ty: slot.ty.clone(), image: site.image(), space: frame.space };
        Ok(Object::new(ty, slot.place.clone()?))
    }

    /// `$name`. At the return of a function, a parameter must be asked of [`Site::entry`].
    pub fn variable(&self, site: &Site, name: &str) -> Result<Object, Diagnostic> {
        let frame = self.frame(site)?;
        // An inner local hides a parameter.
        let named = frame.slots.iter().filter(|slot| slot.name == name);
        let Some(slot) = named.min_by_key(|slot| slot.role != Role::Local) else {
            let outer = self.outer_variable(site, name).transpose();
            let found = outer.or_else(|| self.enumerator_variable(site, name).transpose());
            return found.unwrap_or_else(|| Err(unknown(site, &frame, name)));
        };
        if slot.role == Role::Parameter && !site.has_arguments() {
            let error =
                Diagnostic::error(format!("`${name}` is gone when {} returns", site.function));
            return Err(error.note(format!("use its value at the call: @entry(${name})")));
        }
        self.slot_object(site, &frame, slot).map_err(|why| self.explain(site, slot, why))
    }

    fn explain(&self, site: &Site, slot: &FrameSlot, why: Unavailable) -> Diagnostic {
        let error = Diagnostic::error(format!("`${}` {why} at {}", slot.name, site.point));
        let VariableSource::Code(code) = &site.scope else { return error };
        if slot.role == Role::Result && site.is_inlined_call() {
            return error
                .note("an inlined function leaves its result nowhere in particular")
                .note("probe the statement that uses it");
        }
        if why == Unavailable::Dropped {
            return error
                .note("probe the statement that computes it, or build with -fno-ipa-sra or -O0");
        }
        let ProbedCode { image, position, .. } = &**code;
        let (Some(position), Some(variable)) = (position, &slot.variable) else { return error };
        let advice =
            format!("@choose_defined(${}, 0) or --skip-badvars goes on without it", slot.name);
        let mut explained = self.known.explained.borrow_mut();
        let count = explained.entry(slot.name.clone()).or_default();
        *count += 1;
        let Some(dwarf) = self.target.dwarf(image).ok().filter(|_| *count <= MOST_EXPLANATIONS)
        else {
            return error.note(advice);
        };
        let lines: Vec<_> =
            dwarf.lines_with(variable, *position).iter().map(u32::to_string).collect();
        let error = match lines.as_slice() {
            [] => error.note("it is available at no line of this copy of the function"),
            lines => error.note(format!(
                "a statement probe can read it at line {}",
                crate::point::list(lines, 12)
            )),
        };
        error.note(advice)
    }

    /// `$name:type` for each variable that can be read, as `-L` prints them.
    pub fn listing(&self, site: &Site) -> Vec<String> {
        let Ok(frame) = self.frame(site) else { return Vec::new() };
        let readable =
            frame.slots.iter().filter(|slot| slot.role != Role::Synonym && slot.place.is_ok());
        readable.map(|slot| format!("${}:{}", slot.name, slot.ty)).collect()
    }

    /// The name of each parameter of a site, readable or not.
    pub fn parameters(&self, site: &Site) -> Vec<String> {
        let Ok(frame) = self.frame(site) else { return Vec::new() };
        let parameters = frame.slots.iter().filter(|slot| slot.role == Role::Parameter);
        parameters.map(|slot| slot.name.clone()).collect()
    }
}

fn unknown(site: &Site, frame: &VariableFrame, name: &str) -> Diagnostic {
    if name == "return" && !(site.returns() && matches!(frame.knowledge, Completeness::Nothing(_)))
    {
        return match site.returns() {
            true => Diagnostic::error(format!(
                "{} returns nothing, so there is no `$return`",
                site.function
            )),
            false => Diagnostic::error("`$return` exists only in a `.return` probe"),
        };
    }
    let listed = frame.slots.iter().filter(|slot| slot.role != Role::Synonym);
    let names: Vec<_> = listed.map(|slot| format!("${}", slot.name)).collect();
    let mut error = Diagnostic::error(format!("there is no `${name}` at {}", site.point));
    error = with_choices(error, &format!("${name}"), "the variables here are", &names);
    match &frame.knowledge {
        Completeness::Prototype(why) | Completeness::Nothing(why) => because(error, why),
        Completeness::Everything if names.is_empty() => {
            error.note("this probe point has no variables")
        }
        Completeness::Everything => error,
    }
}

//! `.callee` and `.callees`: the functions that another calls by name, or has inlined.

use std::ops::Range;

use rtap_diagnostic::Diagnostic;
use rtap_target::{Destination, Flow, ProgramCode};

use super::{CodeSearch, Hit, OnHit};
use crate::Guard;
use crate::pattern::{FunctionPattern, Wildcard};
use crate::point::{Point, quoted};

/// Each way to a function is a site, and their number can grow fast with the depth.
const MOST_WAYS: usize = 5_000;

impl Point<'_> {
    pub(in crate::families) fn has_callees(&self) -> bool {
        self.has("callee") || self.has("callees")
    }
}

impl Hit<'_> {
    /// What tells the calls that came this way, for a probe at `address`.
    pub(in crate::families) fn caller_guards(&self, address: u64) -> Vec<Guard> {
        let distances = self.callers.iter().map(|back| back.wrapping_sub(address) as i64);
        (1..)
            .zip(distances)
            .map(|(frame, distance)| Guard::new("__returns_to", [frame, distance]))
            .collect()
    }
}

impl CodeSearch<'_> {
    /// Visits the callees of the functions that match. Gives a line for each call that cannot be followed.
    pub(super) fn callees<'s>(
        &'s self,
        pattern: Option<&FunctionPattern>,
        code: &ProgramCode,
        visit: OnHit<'_, 's>,
    ) -> Result<Vec<String>, Diagnostic> {
        let point = self.point;
        let wanted = FunctionPattern::parse(&point.string("callee").unwrap_or("*".into()));
        let wanted = wanted.map_err(|message| point.error("callee", message))?;
        let depth = point.number("callees").unwrap_or(1);
        if depth < 1 {
            return Err(point.error("callees", "the depth starts at 1"));
        }
        let (mut callers, mut unseen, mut ways) = (Vec::new(), Vec::new(), 0);
        self.run(pattern, &mut |hit| callers.push(hit))?;
        for _ in 0..depth {
            let mut next = Vec::new();
            for caller in &callers {
                for callee in self.called_by(caller, code, &wanted.name, &mut unseen)? {
                    let is_wanted = self.has_name(
                        &wanted.name,
                        &callee.function,
                        callee.linkage_name.as_deref(),
                    ) && (callee.is_entry
                        || !(point.has("call") || point.has("return")));
                    let name = callee.point.rsplit_once(".function(").map_or("", |(_, name)| name);
                    let text = format!("{}.callee({name}{}", caller.point, point.own_suffix());
                    is_wanted.then(|| visit(Hit { point: text.into(), ..callee.clone() }));
                    next.push(callee);
                }
            }
            ways += next.len();
            if ways > MOST_WAYS {
                let error = point.error("callees", format!("this leads to over {MOST_WAYS} calls"));
                return Err(error.note("ask for less depth, or for fewer callers"));
            }
            if next.is_empty() {
                break;
            }
            callers = next;
        }
        Ok(unseen)
    }

    fn called_by(
        &self,
        caller: &Hit<'_>,
        code: &ProgramCode,
        wanted: &Wildcard,
        unseen: &mut Vec<String>,
    ) -> Result<Vec<Hit<'_>>, Diagnostic> {
        let Some(body) = code.body(caller.address) else {
            unseen.push(format!("{}: its instructions cannot be told from data", caller.function));
            return Ok(Vec::new());
        };
        let (mut found, mut own, mut inlined) = (Vec::new(), None, Vec::new());
        if let (Ok(dwarf), Some(position)) = (&self.dwarf, caller.position) {
            own = Some(self.checked(dwarf.ranges_of(position))?);
            for instance in self.checked(dwarf.inlined_in(position))? {
                inlined.extend(self.checked(dwarf.ranges_of(instance.position))?);
                let text =
                    self.spell("function", &instance.declaration, instance.declaration.line, "");
                let hit = self.hit(&instance.declaration, text, instance.position);
                found.push(Hit { callers: caller.callers.clone(), ..hit });
            }
        }
        let has = |ranges: &[Range<u64>], address| ranges.iter().any(|it| it.contains(&address));
        let is_own =
            |address| own.as_ref().is_none_or(|own| has(own, address)) && !has(&inlined, address);
        for call in body.instructions.iter().filter(|it| is_own(it.address)) {
            if let Flow::Call(to) = call.flow
                && let Some(hit) = self.function_at(to, code)?
            {
                found.push(Hit { callers: [&[call.next], &caller.callers[..]].concat(), ..hit });
            }
        }
        for jump in body.tail_calls.iter().filter(|it| it.is_jump && is_own(it.address)) {
            let callee = self.function_at(jump.to, code)?.filter(|it| wanted.matches(&it.function));
            unseen.extend(callee.map(|callee| {
                format!(
                    "{}: {} jumps to it, which leaves no return address to tell that by",
                    callee.function, caller.function
                )
            }));
        }
        Ok(found)
    }

    /// The function of this image that a call leads to, unless the compiler put it in for its own ends.
    fn function_at(
        &self,
        to: Destination,
        code: &ProgramCode,
    ) -> Result<Option<Hit<'_>>, Diagnostic> {
        let symbol = match (code.import(to), to) {
            (Some(name), _) => {
                self.symbols.named(name).into_iter().find(|it| it.code && it.global && !it.indirect)
            }
            (None, Destination::Direct(address)) => self.symbols.at(address).find(|it| it.code),
            (None, _) => None,
        };
        let Some(symbol) = symbol.filter(|it| !it.is_fragment() && !code.is_thunk(it.name)) else {
            return Ok(None);
        };
        let instance = self.dwarf.as_ref().ok().map(|dwarf| dwarf.function_of(&symbol));
        Ok(Some(match self.checked(instance.transpose())?.flatten() {
            Some(it) => {
                let text = self.spell("function", &it.declaration, it.declaration.line, "");
                self.hit(&it.declaration, text, it.position)
            }
            None => {
                let name = symbol.demangled().unwrap_or(symbol.source_name().to_owned());
                let point = format!("{}.function({})", self.prefix, quoted(&name));
                Hit::of_symbol(symbol, name.into(), point.into())
            }
        }))
    }
}

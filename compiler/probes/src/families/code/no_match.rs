//! Says why a `function` or `statement` point matches nothing, and what would.

use std::collections::BTreeSet;

use rtap_diagnostic::{Diagnostic, similar};
use rtap_target::Image;

use super::CodeSearch;
use crate::Found;
use crate::pattern::{FunctionPattern, Wildcard};
use crate::point::{Point, list, quoted};

const MOST_LISTED: usize = 12;

impl Point<'_> {
    /// Fails if everything that matched was skipped.
    pub(in crate::families) fn attachable(&self, found: Found) -> Result<Found, Diagnostic> {
        if !found.sites.is_empty() {
            return Ok(found);
        }
        let text = self.string(self.subject()).unwrap_or_default();
        let error = self
            .error(self.subject(), format!("nothing that {} matches can be probed", quoted(&text)));
        Err(found.skipped.into_iter().take(3).fold(error, Diagnostic::note))
    }

    /// Warns of the matches that could have fired, and cannot be probed.
    pub(in crate::families) fn warn_of(&self, unseen: &[String], found: &mut Found) {
        let Some(first) = unseen.first().filter(|_| !self.needs.listing) else { return };
        let (count, all) = (unseen.len(), unseen.len() + found.sites.len());
        let warning = Diagnostic::warning(format!("{count} of {all} matches cannot be probed"));
        let warning = warning.at(self.written.span).note(first);
        found.warnings.push(if count > 1 { warning.note("-v names them all") } else { warning });
    }
}

impl CodeSearch<'_> {
    pub fn no_match(&self, pattern: Option<&FunctionPattern>) -> Diagnostic {
        let (point, subject) = (self.point, self.point.subject());
        let Some(pattern) = pattern else {
            return point
                .error(subject, format!("no function of {} is at this address", self.image));
        };
        let text = point.string(subject).unwrap_or_default();
        let error = point
            .error(subject, format!("no {subject} in {} matches {}", self.image, quoted(&text)));
        if !point.is_required() {
            return error;
        }
        let (mut called, mut callers) = (false, BTreeSet::new());
        _ = self.instances(pattern, true, |instance| {
            let around = self.symbols.function_around(instance.position.address);
            called |= !instance.inlined && around.is_none_or(|symbol| !symbol.is_fragment());
            if let Some(symbol) = around.filter(|_| instance.inlined) {
                callers.insert(symbol.demangled().unwrap_or(symbol.source_name().to_owned()));
            }
        });
        let callers = Vec::from_iter(callers);
        if !called && callers.is_empty() {
            self.suggest(pattern, error)
        } else if let Some(label) = point.string("label") {
            let all = format!("{}.function({}).label(\"*\")", self.prefix, quoted(&text));
            let error =
                point.error("label", format!("no label with code matches {}", quoted(&label)));
            error.note(format!("list them with: rtap -l '{all}'"))
        } else if pattern.lines.is_some() && (called || point.wants_inlined()) {
            self.suggest_lines(pattern, error)
        } else if point.has_callees() {
            point
                .error(subject, format!("{} calls nothing that matches", quoted(&text)))
                .note("only calls by name count, and none through a pointer or into another file")
        } else if point.has("inline") {
            error.note("it is never inlined: leave out `.inline`")
        } else if !called {
            let (what, advice) = if point.has("return") {
                (
                    "has no return to probe",
                    "try `.inline.return`, or the return of a function that it is inlined in",
                )
            } else {
                ("is never called", "leave out `.call`, or probe a function that it is inlined in")
            };
            point
                .error(subject, format!("{} is always inlined, so it {what}", quoted(&text)))
                .note(format!("{advice}: {}", list(&callers, MOST_LISTED)))
        } else if point.has("exported") {
            error.note("it is static: leave out `.exported`")
        } else {
            error.note("its code is discarded, or freed once the kernel or the module has started")
        }
    }

    fn suggest_lines(&self, pattern: &FunctionPattern, error: Diagnostic) -> Diagnostic {
        let all = self.all_statements(pattern).unwrap_or_default();
        let (Some(first), Some(lines)) = (all.first(), &pattern.lines) else { return error };
        let wanted = lines.first(first.function.declaration.line);
        let mut near = Vec::from_iter(all.iter().map(|s| s.line).collect::<BTreeSet<_>>());
        near.sort_by_key(|line| line.abs_diff(wanted));
        near.truncate(4);
        near.sort_unstable();
        let near: Vec<_> = near.iter().map(u32::to_string).collect();
        let error = error.note(format!("the nearest lines with code are {}", near.join(", ")));
        if self.point.has("statement") {
            error.note("add `.nearest` to take the nearest one")
        } else {
            error
        }
    }

    fn suggest(&self, pattern: &FunctionPattern, mut error: Diagnostic) -> Diagnostic {
        let name = pattern.name.text().trim_matches('*');
        if let (Some(file), Ok(dwarf)) = (&pattern.file, &self.dwarf) {
            let files = dwarf.files();
            if !files.iter().any(|path| file.matches_path(path)) {
                let message =
                    format!("no source file of {} matches {}", self.image, quoted(file.text()));
                let error = self.point.error(self.point.subject(), message);
                let near = similar_files(file.text().trim_matches('*'), &files);
                return near.into_iter().fold(error, Diagnostic::note);
            }
            let mut declaring = BTreeSet::new();
            if pattern.name.exact().is_some() {
                let anywhere = FunctionPattern { file: None, lines: None, ..pattern.clone() };
                _ = self.instances(&anywhere, true, |i| {
                    _ = declaring.insert(i.declaration.file.clone())
                });
            }
            if !declaring.is_empty() {
                return error
                    .note(format!("it is in {}", list(&Vec::from_iter(declaring), MOST_LISTED)));
            }
            let (all, mut names) =
                (FunctionPattern { name: Wildcard::new("*"), ..pattern.clone() }, BTreeSet::new());
            _ = self.instances(&all, true, |instance| {
                _ = names.insert(instance.declaration.name.clone())
            });
            let listing =
                format!("{}.function({})", self.prefix, quoted(&format!("*@{}", file.text())));
            return error.similar(name, names).note(format!("list them with: rtap -l '{listing}'"));
        }
        let call = ["sys_", "SyS_", "SYSC_"].iter().find_map(|prefix| name.strip_prefix(prefix));
        if let Some(call) = call.filter(|_| *self.image == Image::Kernel) {
            let suffix = if self.point.has("return") { ".return" } else { "" };
            let wrapper = format!(
                "since Linux 4.17 the function is {}{call}, which takes only registers",
                self.architecture.syscall_wrapper_prefix
            );
            error = error
                .note(format!("to probe the system call, use syscall.{call}{suffix}"))
                .note(wrapper);
        }
        let functions = self.symbols.iter().filter(|symbol| symbol.code && !symbol.is_marker());
        error = error
            .similar(name, functions.map(|s| s.demangled().unwrap_or(s.source_name().to_owned())));
        if let Err(cause) = &self.dwarf {
            error = error.note(format!(
                "a function that is inlined or stripped needs debuginfo, and {cause}"
            ));
            error = cause.advice().iter().fold(error, Diagnostic::note);
        }
        error
    }
}

/// A note with the files of the same name in other folders, or else those of a like name.
fn similar_files(wanted: &str, files: &[String]) -> Option<String> {
    fn base(path: &str) -> &str {
        path.rsplit('/').next().unwrap_or_default()
    }
    let mut near = if wanted.contains('/') { similar(wanted, files) } else { Vec::new() };
    let mut names = vec![base(wanted).to_owned()];
    if near.is_empty() {
        names.extend(similar(base(wanted), files.iter().map(|path| base(path))));
    }
    for path in names.iter().flat_map(|name| files.iter().filter(move |path| base(path) == name)) {
        if !near.contains(path) {
            near.push(path.clone());
        }
    }
    (!near.is_empty()).then(|| format!("similar: {}", list(&near, 5)))
}

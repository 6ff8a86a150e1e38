//! `-G NAME=VALUE`: first values from the command line.

use rtap_ir::Constant;
use rtap_syntax::ast::TypeName;
use rtap_syntax::{Diagnostic, parse_number};

use super::Lowerer;
use super::globals::cut;

impl Lowerer<'_, '_> {
    pub(super) fn apply_overrides(&mut self) {
        for (name, text) in &self.options.globals {
            let Some(global) = self.library.global(name, self.library.script_file()) else {
                let error =
                    Diagnostic::error(format!("-G {name}: the script has no global of this name"));
                self.errors.push(error.similar(
                    name,
                    self.library.script_globals().iter().map(|global| &global.item.name.text),
                ));
                continue;
            };
            let id = self.declare(&global);
            let global = &mut self.globals.all[id];
            let refusal = |why: &str| {
                Diagnostic::error(format!("-G {name}={text}: {why}")).at(global.name.span)
            };
            let (value, ty) = match (self.types.name(global.value), parse_long(text)) {
                _ if !global.keys.is_empty() || global.as_aggregate.is_some() => {
                    self.errors.push(refusal("only a plain number or string can be set"));
                    continue;
                }
                (Some(TypeName::Long), None) => {
                    self.errors.push(refusal("this global is a number"));
                    continue;
                }
                (Some(TypeName::String), _) | (None, None) => {
                    (Constant::String(text.as_bytes().into()), TypeName::String)
                }
                (_, Some(number)) => (Constant::Long(number), TypeName::Long),
            };
            global.initial = Some(cut(value, &self.module.limits));
            let given = self.types.known(ty, global.name.span);
            _ = self.types.unify(global.value, given, global.name.span, String::new);
        }
    }
}

fn parse_long(text: &str) -> Option<i64> {
    let (sign, digits) = text.strip_prefix('-').map_or((1, text), |digits| (-1, digits));
    Some(parse_number(digits).ok()?.wrapping_mul(sign))
}

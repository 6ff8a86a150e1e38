//! Asks the resolver what a target expression, such as `$file->f_pos`, means at a site.

use rtap_ir::abi::ProbeKind;
use rtap_probes::{Reading, Resolver, Site, TextPart, TypeRef};
use rtap_stdlib::Index;
use rtap_syntax::Diagnostic;
use rtap_syntax::ast::{Access, Expr, ExprKind, Name, Pretty, Root, Target};

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Answer {
    Number(Reading),
    Text(Vec<TextPart>),
}

/// Whether the expression means what it was when the function was entered.
pub fn is_saved_on_entry(target: &Target, site: &Site) -> bool {
    site.returns()
        && site.kind() != ProbeKind::SyscallReturn
        && match &target.root {
            Root::Variable(name) => &*name.text != "return",
            Root::Context(name) => !matches!(&*name.text, "return" | "name"),
            _ => false,
        }
}

/// The script's expressions that the answer refers to by number, from 1: the indexes that vary.
pub fn operands(target: &Target) -> impl Iterator<Item = &Expr> {
    target.path.iter().filter_map(|access| match access {
        Access::Index(index) if !matches!(index.kind, ExprKind::Long(_)) => Some(index),
        _ => None,
    })
}

/// What `@const` makes of a text, which is C to stap.
fn constant(resolver: &Resolver<'_>, site: Option<&Site>, text: &str) -> Result<i64, Diagnostic> {
    let sized = || text.strip_prefix("sizeof")?.trim_start().strip_prefix('(')?.strip_suffix(')');
    let page_shift = || resolver.target.paging().page_shift;
    let known = match text {
        "PAGE_SHIFT" => Some(page_shift().into()),
        "PAGE_SIZE" => Some(1 << page_shift()),
        "PAGE_MASK" => Some(-1 << page_shift()),
        _ => Index::of(resolver.target.architecture().name).constant(text),
    };
    let known = known.or(rtap_syntax::parse_number(text).ok());
    match (known, sized()) {
        (Some(value), _) => Ok(value),
        (_, Some(ty)) => resolver.size_of(site, ty.trim()),
        _ if text == "HZ" => Ok(resolver.ticks_per_second() as i64),
        _ => resolver.enumerator(site, text)?.ok_or_else(|| {
            let unknown = format!("rtap reads no headers, and does not know the constant `{text}`");
            Diagnostic::error(unknown + "; write its value instead")
        }),
    }
}

/// `carried` is the type of the script's value that the expression starts from, if it does.
pub fn resolve_target(
    resolver: &Resolver<'_>,
    site: Option<&Site>,
    target: &Target,
    carried: Option<&TypeRef>,
) -> Result<Answer, Diagnostic> {
    fn text(name: &Option<Name>) -> Option<&str> {
        name.as_ref().map(|name| &*name.text)
    }
    let unresolved = |message: &str, note: &str| Diagnostic::error(message).note(note);
    let in_probe = || site.ok_or_else(|| Diagnostic::error("only a probe has `$` variables"));
    let deep = (target.pretty != Pretty::None).then_some(target.pretty == Pretty::Deep);
    let mut object = match &target.root {
        Root::Variable(name) => resolver.variable(in_probe()?, &name.text)?,
        Root::Context(name) => {
            return resolver.context(in_probe()?, &name.text, deep).map(Answer::Text);
        }
        Root::Const(name) => resolver.number(constant(resolver, site, &name.text)?),
        Root::Enum(Name { text, .. }) => resolver.number(resolver.enumerator(site, text)?.ok_or_else(|| {
            let advice = "those of the kernel and of the probed program or module are known, but no macro";
            unresolved(&format!("there is no enumerator `{text}`"), advice)
        })?),
        Root::Var { name, module } => resolver.global(site, &name.text, text(module))?,
        Root::Cast { ty, module, .. } => {
            let member = target.path.iter().find_map(|access| match access {
                Access::Member(name) => Some(&*name.text),
                Access::Index(_) => None,
            });
            resolver.cast(site, &ty.text, text(module), member)?
        }
        Root::Value(_) => resolver.typed(carried.ok_or_else(|| {
            unresolved(
                "it is not known what this value points to",
                "name the type, as in `@cast(value, \"task_struct\")->pid`",
            )
        })?),
    };
    let mut varying = 1..;
    for access in &target.path {
        object = match access {
            Access::Member(name) => resolver.member(object, &name.text)?,
            Access::Index(Expr { kind: ExprKind::Long(index), .. }) => {
                resolver.index(object, rtap_probes::Computation::Const(*index))?
            }
            Access::Index(_) => resolver.index(
                object,
                rtap_probes::Computation::Operand(varying.next().unwrap_or_default()),
            )?,
        };
    }
    match deep {
        _ if target.pretty == Pretty::EnumeratorName => {
            Ok(Answer::Text(vec![resolver.enumerator_name(object)?]))
        }
        Some(deep) => resolver.pretty(object, deep).map(Answer::Text),
        None if target.address_of
            && target.path.is_empty()
            && matches!(target.root, Root::Cast { .. }) =>
        {
            resolver.value(object).map(Answer::Number)
        }
        None if target.address_of => resolver.address(object).map(Answer::Number),
        None => resolver.value(object).map(Answer::Number),
    }
}

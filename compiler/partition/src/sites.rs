//! Answers what a handler asks about the site that fired.

use std::sync::Arc;

use rtap_ir::builder::{constant_of, constant_op, definitions, intern, rewrite};
use rtap_ir::{Constant, Function, IndexVec, Intrinsic, Module, Op, SiteNames, Table, Text, Value};

/// Replaces each question about the site by its answer: a constant, or a table by cookie.
pub fn name_sites(function: &mut Function, sites: &[&SiteNames], module: &mut Module) {
    let constants: IndexVec<Value, Option<Constant>> =
        definitions(function).into_iter().map(|inst| constant_of(&inst?.op)).collect();
    let limits = module.limits;
    rewrite(function, |builder, inst| {
        let table = match (&inst.op, inst.args.first().and_then(|arg| constants[*arg].as_ref())) {
            (Op::Intrinsic(Intrinsic::SiteId), _) => {
                Table::Longs(sites.iter().map(|site| site.id.into()).collect())
            }
            (Op::Intrinsic(Intrinsic::SiteFrame), _) => {
                Table::Longs(sites.iter().map(|site| site.frame).collect())
            }
            (Op::Intrinsic(Intrinsic::SiteShift), _) => {
                Table::Longs(sites.iter().map(|site| site.shift.into()).collect())
            }
            (Op::Intrinsic(Intrinsic::SiteText), Some(&Constant::Long(which))) => {
                let row = |text: Option<&Arc<str>>| {
                    text.map_or(Text::default(), |text| limits.cut(text.as_bytes()).into())
                };
                Table::Strings(
                    sites.iter().map(|site| row(site.texts.get(which as usize))).collect(),
                )
            }
            _ => return Some(inst),
        };
        let first = table.get(0);
        if (1..sites.len()).all(|row| table.get(row as i64) == first) {
            builder.define(constant_op(first), &[], &inst.results);
        } else {
            let cookie = builder.ask(Intrinsic::Cookie, &[]);
            builder.define(Op::Table(intern(&mut module.tables, table)), &[cookie], &inst.results);
        }
        None
    });
}

//! Turns a print into text, a JSON object, or a part of a scrape's answer.

use std::io::Write;

use rtap_ir::Audience;
use rtap_ir::format::{Argument, Format};
use serde_json::{Value, json};

use super::metrics;
use crate::delivery::Outbox;
use crate::structures::Structures;

#[derive(Default)]
pub(crate) struct Printer {
    wants_json: bool,
    structures: Structures,
    /// The answer so far, during a scrape.
    pub scraped: Option<Vec<u8>>,
    global: Option<ShownGlobal>,
}

/// What has been printed since `Intrinsic::StartGlobal`.
pub(super) struct ShownGlobal {
    pub name: String,
    pub labels: Vec<String>,
    /// The keys of each element, and then its values.
    pub rows: Vec<Vec<Value>>,
}

impl Printer {
    pub fn new(audience: &Audience) -> Printer {
        Printer { wants_json: audience.wants_json, ..Printer::default() }
    }

    /// `None` if nobody would see them.
    pub fn structures_of_stacks(&mut self) -> Option<&mut Structures> {
        self.wants_json.then_some(&mut self.structures)
    }

    pub fn structures_of_histograms(&mut self) -> Option<&mut Structures> {
        (self.wants_json || self.scraped.is_some()).then_some(&mut self.structures)
    }

    pub fn print<'a>(
        &mut self,
        format: &Format,
        args: impl Iterator<Item = Argument<'a>> + Clone,
        outbox: &mut Outbox,
    ) {
        let values = |mut args: std::iter::Fuse<_>| -> Vec<Value> {
            // Widths and precisions come before each value.
            let own = format.conversions().filter_map(|it| args.nth(it.arity() - 1));
            own.map(|argument| self.structures.value_of(argument)).collect()
        };
        match (&mut self.global, &mut self.scraped) {
            (Some(global), _) => global.rows.push(values(args.fuse())),
            (None, Some(answer)) => format.render(args, answer),
            (None, None) if self.wants_json => {
                let mut text = Vec::new();
                format.render(args.clone(), &mut text);
                outbox.append(|out| write_print(&text, values(args.fuse()), out));
            }
            (None, None) => outbox.append(|out| format.render(args, out)),
        }
    }

    pub fn start_global(&mut self, name: &[u8], labels: &[u8]) {
        let [name, labels] = [name, labels].map(String::from_utf8_lossy);
        let labels = labels.split_whitespace().map(str::to_owned).collect();
        self.global = Some(ShownGlobal { name: name.into(), labels, rows: Vec::new() });
    }

    pub fn end_global(&mut self, kind: &[u8], outbox: &mut Outbox) {
        let (Some(global), kind) = (self.global.take(), String::from_utf8_lossy(kind)) else {
            return;
        };
        match &mut self.scraped {
            Some(answer) => answer.extend(metrics::family(&global, &kind).into_bytes()),
            None => outbox.append(|out| write_global(global, kind == "histogram", out)),
        }
    }

    /// A block that is stopped may leave a global half shown.
    pub fn end_block(&mut self) {
        self.global = None;
    }
}

fn write_print(text: &[u8], values: Vec<Value>, out: &mut Vec<u8>) {
    let (shown, values) = (Value::from(String::from_utf8_lossy(text)), Value::from(values));
    _ = write!(out, r#"{{"type":"print","text":{shown},"values":{values}"#);
    if str::from_utf8(text).is_err() {
        _ = write!(out, r#","hex":"{}""#, hex::encode(text));
    }
    out.extend(b"}\n");
}

fn write_global(
    ShownGlobal { name, labels, rows }: ShownGlobal,
    is_aggregate: bool,
    out: &mut Vec<u8>,
) {
    let mut elements = rows.into_iter().map(|mut keys| {
        let value = match &keys.split_off(labels.len().min(keys.len()))[..] {
            [count, min, max, sum, avg] => {
                json!({ "count": count, "min": min, "max": max, "sum": sum, "avg": avg })
            }
            [value] if !is_aggregate => value.clone(),
            _ => json!({ "count": 0 }),
        };
        (keys, value)
    });
    let (field, content) = match labels.is_empty() {
        true => ("value", elements.next().map(|(_, value)| value).into()),
        false => (
            "elements",
            Value::from_iter(elements.map(|(keys, value)| json!({ "keys": keys, "value": value }))),
        ),
    };
    _ = writeln!(out, r#"{{"type":"global","name":{},"{field}":{content}}}"#, Value::from(name));
}

//! A global in Prometheus's text format.

use std::collections::BTreeMap;
use std::fmt::Write;

use serde_json::Value;

use super::printer::ShownGlobal;

/// The buckets end at one below each power of two up to this. All series have the same ones, or their
/// sum would be wrong.
const HIGHEST_POWER: u32 = 40;

fn bounds() -> impl Iterator<Item = i64> {
    (0..=HIGHEST_POWER).map(|power| (1 << power) - 1)
}

pub(super) fn family(ShownGlobal { name, labels, rows }: &ShownGlobal, kind: &str) -> String {
    // Keys that differ only in bytes that are not UTF-8 make one series.
    let mut series: BTreeMap<Vec<String>, Vec<i64>> = BTreeMap::new();
    for (keys, values) in rows.iter().filter_map(|row| row.split_at_checked(labels.len())) {
        let mut pairs: Vec<_> =
            labels.iter().zip(keys).map(|(label, key)| pair(label, key)).collect();
        let numbers = match values {
            [Value::Number(number)] => Vec::from_iter(number.as_i64()),
            [text] => {
                pairs.push(pair("value", text));
                vec![1]
            }
            _ => histogram(values),
        };
        let totals = series.entry(pairs).or_insert_with(|| vec![0; numbers.len()]);
        totals
            .iter_mut()
            .zip(numbers)
            .for_each(|(total, number)| *total = total.wrapping_add(number));
    }
    let mut text = format!("# HELP {name} A global of the script.\n# TYPE {name} {kind}\n");
    for (pairs, numbers) in series {
        let mut sample = |ending: &str, bound: Option<String>, number: i64| {
            let all: Vec<_> =
                pairs.iter().cloned().chain(bound.map(|it| format!("le=\"{it}\""))).collect();
            let labels =
                if all.is_empty() { String::new() } else { format!("{{{}}}", all.join(",")) };
            _ = writeln!(text, "{name}{ending}{labels} {number}");
        };
        let [count, sum, buckets @ ..] = &numbers[..] else {
            numbers.into_iter().for_each(|number| sample("", None, number));
            continue;
        };
        bounds()
            .zip(buckets)
            .for_each(|(bound, &up_to)| sample("_bucket", Some(bound.to_string()), up_to));
        sample("_bucket", Some("+Inf".into()), *count);
        sample("_sum", None, *sum);
        sample("_count", None, *count);
    }
    text
}

/// The count, the sum, and the samples up to each bound.
fn histogram(values: &[Value]) -> Vec<i64> {
    let number = |value: &Value| value.as_i64().unwrap_or(0);
    let buckets =
        values.get(2).and_then(|it| it["buckets"].as_array()).map_or(&[][..], Vec::as_slice);
    let up_to = |bound| {
        buckets.iter().filter(|it| number(&it["max"]) <= bound).map(|it| number(&it["count"])).sum()
    };
    values.iter().take(2).map(number).chain(bounds().map(up_to)).collect()
}

fn pair(label: &str, value: &Value) -> String {
    let text =
        value.as_str().or(value["text"].as_str()).map_or_else(|| value.to_string(), str::to_owned);
    format!("{label}=\"{}\"", text.replace('\\', "\\\\").replace('"', "\\\"").replace('\n', "\\n"))
}

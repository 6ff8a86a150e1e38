//! The table that `print(@hist_log(..))` and `print(@hist_linear(..))` show, as stap lays it out.

use std::fmt::Write;

use rtap_ir::Limits;

/// The empty rows that can come before the first row with samples, and after the last.
const MARGIN: usize = 2;
/// The bucket of a logarithmic histogram that holds 0.
const ZERO: usize = 64;

/// `step` is 0 for a logarithmic histogram.
pub(super) fn table(counts: &[u64], start: i64, step: i64, limits: &Limits) -> String {
    let (widest, beside) = (limits.bar_width as usize, limits.empty_rows as usize);
    let rows = shown_rows(counts, step == 0);
    let label = |bucket: usize| {
        let lowest = |bucket: usize| i128::from(start) + (bucket as i128 - 1) * i128::from(step);
        match bucket {
            ZERO if step == 0 => "0".to_owned(),
            ..ZERO if step == 0 => (-1i128 << (ZERO - 1 - bucket)).to_string(),
            _ if step == 0 => (1i128 << ((bucket - ZERO - 1) % ZERO)).to_string(),
            0 => format!("<{start}"),
            _ if bucket == counts.len() - 1 => format!(">{}", lowest(bucket - 1)),
            _ => lowest(bucket).to_string(),
        }
    };
    let mut widths: Vec<usize> = rows.clone().map(|bucket| label(bucket).len()).collect();
    if step != 0 && !rows.is_empty() {
        // stap also leaves room for the start, and for the bound that follows the last row.
        let bound = i128::from(start) + (rows.end as i128 - 1) * i128::from(step);
        let overflows = rows.end == counts.len();
        widths.extend([start.to_string().len(), bound.to_string().len() + usize::from(overflows)]);
    }
    let width = widths.into_iter().fold("value".len(), usize::max);
    let highest = counts.iter().copied().max().unwrap_or(0);
    let (scale, digits) = (highest.div_ceil(widest as u64).max(1), highest.to_string().len());

    let mut table = format!("{:>width$} |{} count\n", "value", "-".repeat(widest));
    let mut eliding = false;
    for bucket in rows {
        let near = &counts[bucket.saturating_sub(beside)..counts.len().min(bucket + beside + 1)];
        let was_eliding = std::mem::replace(&mut eliding, near.iter().all(|&count| count == 0));
        if was_eliding && !eliding {
            _ = writeln!(table, "{:width$} ~", "");
        }
        if !eliding {
            let (count, label) = (counts[bucket], label(bucket));
            let bar = "@".repeat((count / scale) as usize);
            _ = writeln!(table, "{label:>width$} |{bar:widest$} {count:digits$}");
        }
    }
    table + "\n"
}

/// The buckets that have samples, each with the least and the greatest value that it can hold.
pub(super) fn structure(counts: &[u64], start: i64, step: i64) -> serde_json::Value {
    let edge = |bucket: usize| match bucket {
        0 => i128::from(i64::MIN),
        _ if bucket == counts.len() => i128::from(i64::MAX) + 1,
        _ if step != 0 => i128::from(start) + (bucket as i128 - 1) * i128::from(step),
        1..=ZERO => 1 - (1 << (ZERO - bucket)),
        _ => 1 << (bucket - ZERO - 1),
    };
    let long = |value: i128| value.min(i64::MAX.into()) as i64;
    let used = counts.iter().enumerate().filter(|(_, count)| **count > 0);
    let bucket = |(nth, count)| serde_json::json!({ "min": long(edge(nth)), "max": long(edge(nth + 1) - 1), "count": count });
    serde_json::json!({ "type": "histogram", "buckets": Vec::from_iter(used.map(bucket)) })
}

fn shown_rows(counts: &[u64], logarithmic: bool) -> std::ops::Range<usize> {
    let used = |count: &u64| *count != 0;
    let (Some(first), Some(last)) = (counts.iter().position(used), counts.iter().rposition(used))
    else {
        return 0..0;
    };
    // A margin never reaches into the negative rows, or those for values out of range.
    let (floor, ceiling) = match logarithmic {
        true => (if first < ZERO { 0 } else { ZERO }, counts.len()),
        false => (first.min(1), (last + 1).max(counts.len() - 1)),
    };
    first.saturating_sub(MARGIN).max(floor)..(last + MARGIN + 1).min(ceiling)
}

#[cfg(test)]
mod tests {
    use rtap_ir::Histogram;

    /// The rows, without the bars' padding. The expected ones are what SystemTap 4.8 printed.
    fn rows(histogram: Histogram, samples: &[i64]) -> Vec<String> {
        let mut counts = vec![0; histogram.buckets()];
        samples.iter().for_each(|&sample| counts[histogram.bucket_of(sample)] += 1);
        let table = match histogram {
            Histogram::Log | Histogram::Fine => super::table(&counts, 0, 0, &Default::default()),
            Histogram::Linear { start, step, .. } => {
                super::table(&counts, start, step, &Default::default())
            }
        };
        let label = |row: &str| row.split('|').take(1).collect();
        table.trim_end().lines().skip(1).map(label).collect()
    }

    #[test]
    fn linear_labels_leave_room_for_the_next_bound() {
        let histogram = Histogram::Linear { start: 0, step: 10_000, steps: 10 };
        assert_eq!(rows(histogram, &[999_999]), ["  80000 ", "  90000 ", " >90000 "]);
        let histogram = Histogram::Linear { start: 0, step: 11_111, steps: 10 };
        assert_eq!(rows(histogram, &[99_999]), [" 77777 ", " 88888 ", " 99999 "]);
    }

    #[test]
    fn logarithmic_labels_reach_both_ends_of_a_long() {
        let rows = rows(Histogram::Log, &[i64::MIN, i64::MAX]);
        assert_eq!(rows.len(), 7);
        assert_eq!(rows[0], "-9223372036854775808 ");
        assert_eq!(rows[3], "                     ~");
        assert_eq!(rows[6], " 4611686018427387904 ");
    }
}

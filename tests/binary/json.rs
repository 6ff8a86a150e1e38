//! `--format json`.

use serde_json::{Value, json};

use crate::{Run, rtap};

pub fn objects(run: &Run) -> Vec<Value> {
    str::from_utf8(&run.stdout)
        .unwrap()
        .lines()
        .map(|line| serde_json::from_str(line).unwrap())
        .collect()
}

fn run(script: &str) -> Vec<Value> {
    objects(&rtap(["--format", "json", "-e", script]))
}

#[test]
fn a_print_has_its_text_and_its_typed_values() {
    let all = run(
        r#"probe oneshot { printf("%s=%*d\n", "a\"b", 4, 1 << 63); print("\377\001"); system("echo noise") }"#,
    );
    assert_eq!(
        all,
        [
            json!({ "type": "print", "text": "a\"b=-9223372036854775808\n", "values": ["a\"b", i64::MIN] }),
            json!({ "type": "print", "text": "\u{fffd}\u{1}", "values": ["\u{fffd}\u{1}"], "hex": "ff01" }),
        ]
    );
}

#[test]
fn globals_have_their_structure() {
    let all = run(
        r#"global n, a, s, e probe oneshot { n = 3; a["x\033", 1] = "y"; s[7] <<< 2; s[7] <<< 6; if (!pid()) e <<< 1 }"#,
    );
    let aggregate = json!({ "count": 2, "min": 2, "max": 6, "sum": 8, "avg": 4 });
    assert_eq!(
        all,
        [
            json!({ "type": "global", "name": "n", "value": 3 }),
            json!({ "type": "global", "name": "a", "elements": [{ "keys": ["x\u{1b}", 1], "value": "y" }] }),
            json!({ "type": "global", "name": "s", "elements": [{ "keys": [7], "value": aggregate }] }),
            json!({ "type": "global", "name": "e", "value": { "count": 0 } }),
        ]
    );
}

#[test]
fn each_bucket_holds_its_samples() {
    let samples = [i64::MIN, -5, -1, 0, 1, 9, 10, 25, i64::MAX];
    let adding: String = samples.iter().map(|&it| format!("s <<< {};", it as u64)).collect();
    let all = run(&format!(
        "global s probe oneshot {{ {adding} print(@hist_log(s)); print(@hist_linear(s, 0, 10, 10)) }}"
    ));
    let buckets = |nth: usize| {
        let buckets = all[nth]["values"][0]["buckets"].as_array().unwrap().iter();
        Vec::from_iter(
            buckets.map(|it| ["min", "max", "count"].map(|field| it[field].as_i64().unwrap())),
        )
    };
    let (least, most) = (i64::MIN, i64::MAX);
    assert_eq!(
        buckets(0),
        [
            [least, least, 1],
            [-7, -4, 1],
            [-1, -1, 1],
            [0, 0, 1],
            [1, 1, 1],
            [8, 15, 2],
            [16, 31, 1],
            [1 << 62, most, 1]
        ]
    );
    assert_eq!(buckets(1), [[least, -1, 3], [0, 9, 3], [10, 19, 1], [20, most, 2]]);
}

#[test]
fn messages_are_objects_in_their_order() {
    let all = run("probe begin { print(1); warn(\"odd\")\n  error(\"bad\") }");
    assert_eq!(all[1], json!({ "type": "warning", "message": "odd" }));
    assert_eq!(
        (&all[2]["type"], &all[2]["line"], &all[2]["column"]),
        (&json!("error"), &json!(2), &json!(3))
    );
    assert_eq!(run("probe begin { nosuch() }")[0]["file"], "<input>");
    let script = r#"probe begin { error("x") } probe oneshot {}"#;
    let loss = &objects(&rtap(["--format=json", "--suppress-handler-errors", "-e", script]))[0];
    assert_eq!(
        (&loss["type"], &loss["kind"], &loss["count"]),
        (&json!("loss"), &json!("failed_runs"), &json!(1))
    );
}

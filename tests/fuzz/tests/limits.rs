//! Checks that input past each limit of size, nesting or expansion is refused in little memory.
//! `--nocapture` shows how long each case takes.

#![allow(clippy::unwrap_used)]

use std::time::Instant;

use pennant_api::limits;
use pennant_fuzz::TARGETS;
use pennant_proto::blob;
use rustix::process::{Resource, Rlimit, setrlimit};
use serde_json::{Value, json};

const MEMORY: u64 = 768 << 20;

fn map(name: &str, data: Value) -> Value {
    json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": name}, "data": data})
}

fn spec(manifests: Vec<Value>, mut options: Value) -> Vec<u8> {
    options["workload"] = json!({"manifests": manifests});
    options.to_string().into()
}

fn rule(field: &str, rule: Value) -> Vec<u8> {
    let config = json!({"resourceIdentifier": {"resource": "*", "name": "*"}, field: [rule]});
    spec(
        vec![map("a", json!({}))],
        json!({"manifestConfigs": [config]}),
    )
}

fn file(data: &str) -> Vec<u8> {
    format!("apiVersion: v1\nkind: ConfigMap\nmetadata: {{name: a}}\ndata:\n{data}\n").into()
}

fn nested(levels: usize) -> String {
    "[".repeat(levels) + &"]".repeat(levels)
}

fn aliases(levels: usize, leaf: &str) -> String {
    let level = |n: usize| format!("  a{n}: &a{n} [{}]\n", format!("*a{},", n - 1).repeat(9));
    format!(
        "  a0: &a0 {leaf}\n{}",
        String::from_iter((1..levels).map(level))
    )
}

fn patched(kind: &str, patch: Value) -> Vec<u8> {
    json!([map("a", json!({"a": "x".repeat(1000)})), [{"target": {}, "type": kind, "patch": patch}]]).to_string().into()
}

/// Returns many small compressed frames, each of which unpacks to a megabyte.
fn bomb(megabytes: usize) -> Vec<u8> {
    let line = map("a", json!({"a": "x".repeat(1 << 20)})).to_string();
    let [first, next] =
        [line.clone(), format!("\n{line}")].map(|it| blob::compress(it.as_bytes()).unwrap());
    [first, next.repeat(megabytes - 1)].concat()
}

/// A name, a target, a maker of input of a given size, an accepted size and a refused size.
type Case = (
    &'static str,
    &'static str,
    fn(usize) -> Vec<u8>,
    usize,
    usize,
);

#[test]
fn input_past_each_limit_is_refused_in_little_memory() {
    setrlimit(
        Resource::Data,
        Rlimit {
            current: Some(MEMORY),
            maximum: Some(MEMORY),
        },
    )
    .unwrap();
    let cases: [Case; 14] = [
        (
            "a token",
            "tokens",
            |n| format!("pnt1.abcdef.{}.{}", "a".repeat(n), "0".repeat(64)).into(),
            128,
            1 << 20,
        ),
        (
            "a file's size",
            "files",
            |n| [file("  a: b"), vec![b' '; n]].concat(),
            1,
            128 << 20,
        ),
        (
            "a file's nesting",
            "files",
            |n| file(&format!("  a: {}", nested(n))),
            90,
            1_000_000,
        ),
        (
            "aliases of text",
            "files",
            |n| file(&aliases(n, &"x".repeat(1000))),
            3,
            30,
        ),
        (
            "aliases of maps",
            "files",
            |n| file(&aliases(n, "{a: {b: 1}}")),
            3,
            30,
        ),
        (
            "an object's size",
            "specs",
            |n| spec(vec![map("a", json!({"a": "x".repeat(n)}))], json!({})),
            1,
            limits::OBJECT_BYTES,
        ),
        (
            "a bundle's objects",
            "specs",
            |n| {
                spec(
                    Vec::from_iter((0..n).map(|n| map(&format!("m{n}"), json!({})))),
                    json!({}),
                )
            },
            2,
            limits::BUNDLE_OBJECTS + 1,
        ),
        (
            "a JSONPath",
            "specs",
            |n| {
                rule(
                    "feedbackRules",
                    json!({"type": "JSONPaths", "jsonPaths": [{"name": "a", "path": ".a".repeat(n)}]}),
                )
            },
            10,
            100_000,
        ),
        (
            "a CEL expression",
            "specs",
            |n| {
                rule(
                    "conditionRules",
                    json!({"type": "CEL", "condition": "A", "celExpressions": [nested(n) + " == []"]}),
                )
            },
            5,
            2_000,
        ),
        ("packed content", "content", bomb, 1, 10_000),
        (
            "content's nesting",
            "content",
            |n| format!("{{\"a\": {}}}", nested(n)).into(),
            90,
            1_000_000,
        ),
        (
            "a patch that copies",
            "patches",
            |n| {
                patched(
                    "JSONPatch",
                    Value::from_iter((0..n).map(
                        |n| json!({"op": "copy", "from": "/data", "path": format!("/data/c{n}")}),
                    )),
                )
            },
            3,
            60,
        ),
        (
            "a patch's aliases",
            "patches",
            |n| {
                patched(
                    "StrategicMerge",
                    json!(format!("data:\n{}", aliases(n, "x"))),
                )
            },
            2,
            30,
        ),
        (
            "a patch's nesting",
            "patches",
            |n| {
                patched(
                    "StrategicMerge",
                    json!(format!("data: {{b: {}}}", nested(n))),
                )
            },
            10,
            1_000_000,
        ),
    ];
    for (what, target, make, good, bad) in cases {
        let run = TARGETS.iter().find(|it| it.name == target).unwrap().run;
        assert!(run(&make(good)), "{what}: {good} is refused");
        let (input, started) = (make(bad), Instant::now());
        assert!(!run(&input), "{what}: {bad} is taken");
        println!("{what}: {:.2?}", started.elapsed());
    }
}

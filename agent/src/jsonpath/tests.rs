//! Tests of the JSONPath dialect.

use proptest::prelude::*;
use serde_json::{Value, json};

use super::{Error, JsonPath};

fn object() -> Value {
    json!({
        "labels": {"app.kubernetes.io/name": "web", "a~b": "tilde"},
        "numbers": [10, 11, 12, 13],
        "ports": [
            {"name": "http", "port": 80, "target": 80},
            {"name": "https", "port": 443, "target": 8443, "tls": true, "hosts": ["a)]"]},
        ],
    })
}

#[track_caller]
fn check(path: &str, expected: Value) {
    let path = JsonPath::parse(path).unwrap();
    assert_eq!(json!(path.select(&object())), expected);
}

#[test]
fn braces_and_the_root_are_optional() {
    for path in [
        ".numbers[0]",
        "$.numbers[0]",
        "{.numbers[0]}",
        " { $.numbers[ 0 ] } ",
        "numbers[0]",
        "['numbers'].[0]",
    ] {
        check(path, json!([10]));
    }
    check("{.}", json!([object()]));
}

#[test]
fn names_may_hold_dots() {
    check(r".labels.app\.kubernetes\.io/name", json!(["web"]));
    check(".labels['app.kubernetes.io/name']", json!(["web"]));
    check(r#".labels["app\.kubernetes\.io/name"]"#, json!(["web"]));
}

#[test]
fn indexes_slices_and_unions() {
    check(".numbers[-1]", json!([13]));
    check(".numbers[1:3]", json!([11, 12]));
    check(".numbers[-2:]", json!([12, 13]));
    check(".numbers[-9:9:2]", json!([10, 12]));
    check(".numbers[3,0,3]", json!([13, 10]));
    check(".ports[0]['port','name']", json!([80, "http"]));
}

#[test]
fn wildcards_and_descent() {
    check(".ports[*].port", json!([80, 443]));
    check(".labels.*", json!(["web", "tilde"]));
    check("..name", json!(["http", "https"]));
}

#[test]
fn what_is_absent_matches_nothing() {
    for path in [
        ".missing.field",
        ".numbers[4]",
        ".numbers[-5]",
        ".numbers[3:1]",
        ".numbers.name",
        ".labels[0]",
    ] {
        check(path, json!([]));
    }
}

#[test]
fn filters() {
    for (filter, ports) in [
        (r#"@.name=="http""#, json!([80])),
        ("@.name != 'http'", json!([443])),
        ("@.port<443", json!([80])),
        ("@.port<=443", json!([80, 443])),
        ("@.port>80.5", json!([443])),
        ("@.port>=80", json!([80, 443])),
        ("@.port==@.target", json!([80])),
        ("@.port=='80'", json!([])),
        ("@.tls", json!([443])),
        ("@.tls==true", json!([443])),
        ("@.tls!=true", json!([])),
        ("@['hosts'][0]=='a)]'", json!([443])),
    ] {
        check(&format!(".ports[?({filter})].port"), ports);
    }
    check(".numbers[?(@>12)]", json!([13]));
}

#[test]
fn pointers_are_escaped() {
    assert_eq!(
        JsonPath::parse(".labels.*").unwrap().locate(&object()),
        ["/labels/app.kubernetes.io~1name", "/labels/a~0b"]
    );
}

#[test]
fn malformed_paths_are_refused() {
    for path in [
        "",
        "{}",
        "{.a",
        ".a.",
        ".a..",
        ".a[",
        ".a[]",
        ".a['b]",
        ".a[::0]",
        ".a[99999999999999999999]",
        ".a[?(@.b=1)]",
        ".a[?(@.b==c)]",
        ".a[?(@.b==1 && @.c==2)]",
        ".a[?(@.b[?(@.c)])]",
        "{range .items[*]}{.a}{end}",
        ".a\\",
    ] {
        assert!(JsonPath::parse(path).is_err(), "{path}");
    }
    let error = |path: &str| JsonPath::parse(path).unwrap_err();
    assert_eq!(error(".é[0").to_string(), "expected `]` at character 5");
    assert_eq!(error(&"a".repeat(1025)), Error::TooLong);
    assert_eq!(error(&".a".repeat(65)), Error::TooManySteps);
}

#[test]
fn repeated_descent_does_not_multiply_matches() {
    let deep = (0..100).fold(json!(1), |inner, _| json!([inner]));
    let path = JsonPath::parse(&"..*".repeat(32)).unwrap();
    assert_eq!(path.select(&deep).len(), 69);
}

proptest! {
    #[test]
    fn pointers_lead_to_the_selected_values(
        path in r"(\.\.?(\*|ports|labels|name)|\[(\*|-?[0-2]|[0-2]?:-?[0-2]|\?\(@\.tls\))\]){1,3}",
    ) {
        let (path, object) = (JsonPath::parse(&path).unwrap(), object());
        let pointers = path.locate(&object);
        let found: Vec<_> = pointers.iter().map(|at| object.pointer(at).unwrap()).collect();
        prop_assert_eq!(found, path.select(&object));
    }

    #[test]
    fn no_text_panics(text in r#"[.\[\]{}()?@$*'"\\:,=<é01a -]{0,12}"#) {
        if let Ok(path) = JsonPath::parse(&text) {
            path.locate(&object());
        }
    }
}

use proptest::prelude::*;
use serde_json::{Value, json};

use super::{MAX_BYTES, for_each, parse};

/// Returns a Secret in three lines of YAML.
fn yaml(name: &str) -> String {
    format!("apiVersion: v1\nkind: Secret\nmetadata: {{name: {name}}}\n")
}

fn object(name: &str) -> Value {
    json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": name}})
}

/// Returns each object as `NAME:LINE`.
fn places(bytes: impl AsRef<[u8]>) -> Vec<String> {
    let documents = parse("f", bytes.as_ref()).unwrap();
    let name = |object: &Value| object["metadata"]["name"].as_str().unwrap().to_owned();
    documents
        .iter()
        .map(|document| format!("{}:{}", name(&document.object), document.line))
        .collect()
}

/// Returns a file whose fourth line starts with `data:`.
fn with_data(text: &str) -> String {
    format!("{}data: {text}\n", yaml("a"))
}

fn data(text: &str) -> Value {
    parse("f", with_data(text).as_bytes()).unwrap()[0].object["data"].clone()
}

fn refusal(bytes: impl AsRef<[u8]>) -> String {
    parse("f", bytes.as_ref()).unwrap_err().to_string()
}

fn utf16(text: &str, unit: fn(u16) -> [u8; 2]) -> Vec<u8> {
    text.encode_utf16().flat_map(unit).collect()
}

#[test]
fn empty_documents_are_skipped() {
    let (a, b) = (yaml("a"), yaml("b"));
    let text = format!("---\n# note\n---\n{a}---#end\n--- # more\n\n{b}...\n");
    assert_eq!(places(text), ["a:4", "b:10"]);
    assert!(places("").is_empty());
    assert!(places("# nothing\n").is_empty());
}

#[test]
fn json_objects_may_follow_one_another() {
    let tabbed = format!("{:#}", object("a")).replace("  ", "\t");
    let (b, c, d) = (object("b"), object("c"), object("d"));
    let text = format!("{tabbed}\n{b}\u{feff}{c}\n---\n{d}");
    assert_eq!(places(text), ["a:1", "b:8", "c:8", "d:10"]);
    let mixed = format!("{tabbed}\n---\n{}", yaml("b"));
    assert_eq!(places(mixed), ["a:1", "b:9"]);
    let flow = "{apiVersion: v1, kind: Secret, metadata: {name: a}}";
    assert_eq!(places(flow), ["a:1"]);
}

#[test]
fn lists_are_flattened_and_items_keep_their_lines() {
    let (a, b) = (object("a"), object("b"));
    let text = format!("kind: List\nitems:\n- {a}\n- kind: List\n  items:\n  - {b}\n");
    assert_eq!(places(text), ["a:3", "b:6"]);
    let list = |items: String| format!("{{\"kind\": \"List\", \"items\": [\n{items}]}}");
    let text = list(format!("{a},\n{}", list(b.to_string())));
    assert_eq!(places(text), ["a:2", "b:4"]);
    assert!(places("kind: List\nitems:\n").is_empty());
}

#[test]
fn a_typed_list_lends_its_type_to_its_items() {
    let text = "apiVersion: v1\nkind: SecretList\nitems:\n- metadata: {name: a}\n";
    assert_eq!(parse("f", text.as_bytes()).unwrap()[0].object, object("a"));
    let custom = yaml("a").replace("Secret", "AllowList");
    assert_eq!(places(&custom), ["a:1"]);
    assert_eq!(places(custom + "\nitems: [x]"), ["a:1"]);
}

#[test]
fn scalars_have_kubectls_types() {
    for (text, expected) in [
        (
            "[yes, N, On, oN, 'no']",
            json!([true, false, true, "oN", "no"]),
        ),
        ("[0644, 0o17, -0x1F, 0b11]", json!([420, 15, -31, 3])),
        ("[0, 089, 1_000, +1]", json!([0, 89, 1000, 1])),
        ("[2.0, 1e3, .5, 1e999]", json!([2, 1000, 0.5, "1e999"])),
        ("[1.2.3, 500m, -inf]", json!(["1.2.3", "500m", "-inf"])),
        ("[2025-01-01, 1:30, ~]", json!(["2025-01-01", "1:30", null])),
        ("[!!str 1, !!int '2', !!binary aGk=]", json!(["1", 2, "hi"])),
        (
            "{80: a, on: b, a: 1, a: 2}",
            json!({"80": "a", "true": "b", "a": 2}),
        ),
        ("", json!(null)),
    ] {
        assert_eq!(data(text), expected, "{text}");
    }
}

#[test]
fn what_kubectl_and_helm_take_against_the_standard_is_taken() {
    for (text, expected) in [
        ("\"v\"# c", json!("v")),
        ("[a]#c", json!(["a"])),
        (r#""a\'b\\'\'""#, json!(r"a'b\''")),
        (r"'a\''b'", json!(r"a\'b")),
        ("[-, -x, {a: -}]", json!(["-", "-x", {"a": "-"}])),
        ("[host:, {a: b:}]", json!(["host:", {"a": "b:"}])),
        ("{\n\t\"a\": [\n\t\t1\n\t]\n}", json!({"a": [1]})),
        ("\n|\n  text", json!("text\n")),
        ("|\n  \"v\"# [-, a:] \\'", json!("\"v\"# [-, a:] \\'\n")),
    ] {
        assert_eq!(data(text), expected, "{text}");
    }
    let lax = with_data("[-, 'é']# c");
    assert_eq!(
        places(format!("{lax}---\n{lax}...\n---\n{lax}")),
        ["a:1", "a:6", "a:12"]
    );
    assert!(
        refusal(format!("{lax}---\n{}", with_data("\n\ta: 1"))).starts_with("f:10: invalid YAML")
    );
}

#[test]
fn a_server_stops_at_too_many_maps() {
    let maps = format!("[{}]", "{},".repeat(100_000).trim_end_matches(','));
    let json = object("a")
        .to_string()
        .replacen('{', &format!("{{\"data\":{maps},"), 1);
    for text in [with_data(&maps), json] {
        assert!(parse("f", text.as_bytes()).is_ok());
        let error = for_each("f", text.as_bytes(), drop).unwrap_err();
        assert!(error.to_string().ends_with("more than 48 MiB"), "{error}");
    }
}

#[test]
fn whole_numbers_lose_their_point_in_json_too() {
    let mut written = object("a");
    written["data"] = json!([2.0, 2.5]);
    let documents = parse("f", written.to_string().as_bytes()).unwrap();
    assert_eq!(documents[0].object["data"], json!([2, 2.5]));
}

#[test]
fn anchors_and_merge_keys() {
    let merged = data("[&a {p: 1, q: 1}, &b {q: 2, r: 2}, {<<: [*a, *b], p: 3}, *a]");
    assert_eq!(merged[2], json!({"p": 3, "q": 1, "r": 2}));
    assert_eq!(merged[3], merged[0]);
    assert_eq!(data("{p: 1, <<: {p: 2}}"), json!({"p": 2}));
    assert_eq!(data("{'<<': 1}"), json!({"<<": 1}));
}

#[test]
fn files_from_windows_read_the_same() {
    let first = with_data("|\n  é😀\n  two");
    let second = yaml("b");
    let expected = parse("f", format!("{first}---\n{second}").as_bytes()).unwrap();
    let joined = format!("\u{feff}{first}\u{feff}---\n\u{feff}{second}").replace('\n', "\r\n");
    for bytes in [
        utf16(&joined, u16::to_le_bytes),
        utf16(&joined, u16::to_be_bytes),
        joined.into_bytes(),
    ] {
        assert_eq!(parse("f", &bytes).unwrap(), expected);
    }
}

#[test]
fn errors_give_the_line_and_the_cause() {
    for (text, start) in [
        (
            "\nkind: Secret".to_owned(),
            "f:2: the object has no apiVersion",
        ),
        (yaml("''"), "f:1: the object has no metadata.name"),
        (yaml("123"), "f:1: metadata.name must be a string"),
        (yaml("a, namespace: no"), "f:1: metadata.namespace must be"),
        (yaml("a") + &yaml("b"), "f:5: a second `kind`"),
        (yaml("a") + "---\n- 1", "f:5: expected an object"),
        ("kind: List".to_owned(), "f:1: a List must have"),
        (with_data("{{ .Values.a }}"), "f:4: a key is a map"),
        (with_data("&a [*a]"), "f:4: an alias is inside"),
        (with_data("a: b"), "f:4: invalid YAML"),
        (with_data("a\0b"), "f:4: a control character"),
        (
            format!("{}\n{{\n\"a\" 1}}", object("a")),
            "f:3: invalid JSON",
        ),
    ] {
        let message = refusal(text);
        assert!(message.starts_with(start), "{message}");
    }
    assert!(refusal(b"a: 1\nb: \xe9").starts_with("f:2: bytes that are not"));
    assert!(refusal(b"\xff\xfea\0b").starts_with("f:1: bytes that are not"));
    // This is UTF-16 without a byte order mark.
    assert!(refusal(b"a\0:\0").ends_with("save the file as UTF-8 text"));
}

#[test]
fn limits_hold() {
    let nested = |levels| "[".repeat(levels) + &"]".repeat(levels);
    assert!(data(&nested(99)).is_array());
    for text in [
        with_data(&nested(100)),
        with_data(&nested(100_000)),
        with_data(&format!("[&a {}, [*a]]", nested(98))),
        format!("{{\"a\": {}}}", nested(100)),
    ] {
        assert!(refusal(text).ends_with("nest more than 100 levels"));
    }
    let mut laughs = format!("a0: &a0 {}\n", "x".repeat(10_000));
    for level in 1..20 {
        let aliases = format!("*a{},", level - 1).repeat(9);
        laughs += &format!("a{level}: &a{level} [{aliases}]\n");
    }
    assert!(refusal(laughs).ends_with("expand to more than 128 MiB"));
    assert!(refusal(vec![0; MAX_BYTES + 1]).ends_with("larger than 128 MiB"));
}

#[test]
fn an_object_of_a_megabyte_passes() {
    let fields = (0..40_000).map(|index| format!("\n  field{index}: {{type: string}}"));
    let parsed = data(&fields.collect::<String>());
    assert_eq!(parsed.as_object().unwrap().len(), 40_000);
}

fn values() -> impl Strategy<Value = Value> {
    let text = || "[ -~é\n\t]{0,8}";
    let scalar = prop_oneof![
        any::<Option<bool>>().prop_map(Value::from),
        any::<i64>().prop_map(Value::from),
        text().prop_map(Value::from),
    ];
    scalar.prop_recursive(3, 16, 4, move |inner| {
        prop_oneof![
            prop::collection::vec(inner.clone(), 0..4).prop_map(Value::from),
            prop::collection::vec((text(), inner), 0..4).prop_map(Value::from_iter),
        ]
    })
}

proptest! {
    #[test]
    fn json_reads_the_same_through_either_reader(value in values()) {
        let mut expected = object("a");
        expected["data"] = value;
        for text in [format!("{expected:#}"), format!("# YAML\n{expected:#}")] {
            prop_assert_eq!(&parse("f", text.as_bytes()).unwrap()[0].object, &expected);
        }
    }

    #[test]
    fn errors_show_nothing_of_the_file(
        text in r#"(§|ZZ|: |- |!!int |<<|[\[\]{},&*!%|>'"\\ \t\n]){1,12}"#,
    ) {
        for text in [with_data(&text), format!("{{{text}"), text] {
            if let Err(error) = parse("f", text.as_bytes()) {
                let message = error.to_string();
                prop_assert!(!message.contains(['§', 'Z', '\n']), "{message}");
            }
        }
    }
}

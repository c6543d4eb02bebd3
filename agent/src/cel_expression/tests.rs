//! Tests of compiling and running CEL expressions.

use std::thread;

use proptest::prelude::*;
use serde_json::{Value, json};

use super::{Error, Expression};

fn object() -> Value {
    json!({
        "data": {"password": "hunter2"},
        "spec": {"replicas": 3, "ratio": 0.5, "image": "web:1.2", "nothing": null},
        "status": {"conditions": [
            {"type": "Ready", "status": "True"},
            {"type": "Degraded", "status": "False"},
        ]},
    })
}

fn test_on(source: &str, object: &Value) -> Result<bool, Error> {
    Expression::compile(source)?.test(object)
}

fn test(source: &str) -> Result<bool, Error> {
    test_on(source, &object())
}

#[test]
fn conditions_read_the_object() {
    for source in [
        "object.spec.replicas == 3 && object.spec.replicas - 4 < 0",
        "object.spec.ratio < 1 && object.spec.nothing == null",
        "object.status.conditions.exists(c, c.type == 'Ready' && c.status == 'True')",
        "object.status.conditions.filter(c, c.status == 'True').map(c, c.type) == ['Ready']",
        "object.status.conditions.exists_one(c, c['status'] == 'False')",
        "object.status.conditions.all(c, has(c.type)) && !has(object.status.phase)",
        "object.?status.?phase.orValue('none') == 'none' && optional.of(1).hasValue()",
        "object.status.phase == 'Done' || true",
        "object.spec.image.matches('^web:') && object.spec.image.split(':')[1] == '1.2'",
        "type(object.spec.replicas) == int && 'password' in object.data",
        "timestamp('2025-01-01T00:00:00Z') + duration('1h') > timestamp('2025-01-01T00:30:00Z')",
        "hasConditions(object.status) && !hasConditions(object.spec)",
        "!hasConditions({'conditions': []}) && !hasConditions(null)",
    ] {
        assert_eq!(test(source), Ok(true), "{source}");
    }
    assert_eq!(test("object.spec.replicas > 3"), Ok(false));
    assert_eq!(test("object.spec"), Err(Error::WrongType("boolean")));
}

#[test]
fn messages_see_the_result() {
    let message = |source, result| Expression::compile(source)?.message(&object(), result);
    let source = "result ? 'up' : string(object.spec.replicas) + ' down'";
    assert_eq!(message(source, true).unwrap(), "up");
    assert_eq!(message(source, false).unwrap(), "3 down");
    assert_eq!(message("result", true), Err(Error::WrongType("string")));
    assert_eq!(
        test("result").unwrap_err().to_string(),
        "unknown name: result"
    );
}

#[test]
fn errors_are_one_line_and_hold_nothing_of_the_object() {
    let error = |source| test(source).unwrap_err().to_string();
    assert_eq!(error("object.status.phase == ''"), "no such key: phase");
    for source in [
        "object.data + 1",
        "object.data < object.data",
        "object.data.password",
        "object.data.password ? true : false",
        "object.spec[object.data.password]",
        "object.status.conditions[object.data.password]",
        "int(object.data.password) == 1",
        "timestamp(object.data.password) == 1",
        "'a'.matches(object.data.password + '(')",
        "{object.data.password: 1, object.data.password: 2} == {}",
        "object.spec.replicas ==\n\n",
        "'unclosed\n",
        "Widget{a: 1}",
        "",
    ] {
        let text = error(source);
        assert!(!text.contains("hunter2") && !text.contains('\n'), "{text}");
        assert!(text.len() < 160, "{text}");
    }
}

#[test]
fn any_nesting_is_refused_or_fits_a_small_stack() {
    let shapes = [
        ("(", "1", ")"),
        ("[", "1", "]"),
        ("{1:", "1", "}"),
        ("dyn(", "object", ")"),
        ("!(", "true", ")"),
        ("false?1:", "1", ""),
        ("", "1", "+1"),
        ("", "object", ".a"),
        ("", "object", "[0]"),
        ("", "'a'", ".replace('a','a')"),
        ("", "[object]", ".map(x,x)"),
        ("", "[object]", ".filter(x,true)"),
    ];
    let run = move || {
        let deep = (0..127).fold(json!(1), |inner, _| json!({"a": inner}));
        for (before, core, after) in shapes {
            let nested = |n| format!("{}{core}{}", before.repeat(n), after.repeat(n));
            let deepest = (1..40)
                .rev()
                .find_map(|n| Expression::compile(&nested(n)).ok());
            assert_ne!(deepest.unwrap().test(&deep), Err(Error::Library));
            let longest = 4000 / (before.len() + after.len());
            let refusal = Expression::compile(&nested(longest)).unwrap_err();
            assert_eq!(refusal, Error::TooDeep, "{before}{after}");
        }
    };
    let small = thread::Builder::new().stack_size(2 << 20);
    small.spawn(run).unwrap().join().unwrap();
}

#[test]
fn length_and_loops_are_limited() {
    assert_eq!(test(&" ".repeat(4097)), Err(Error::TooLong));
    let loops = |n| format!("{}true{}", "[1].all(x, ".repeat(n), ")".repeat(n));
    assert_eq!(test(&loops(3)), Ok(true));
    assert_eq!(test(&loops(4)), Err(Error::TooDeep));
}

#[test]
fn runaway_work_is_cut_short() {
    let big = json!({"list": vec![1; 2000], "text": "x".repeat(1 << 20)});
    let linear = "object.list.map(a, a + 1).all(a, a == 2) && object.text.contains('x')";
    assert_eq!(test_on(linear, &big), Ok(true));
    for source in [
        "object.list.all(a, object.list.all(b, object.list.all(c, true))) || true",
        "object.text.replace('x', object.text) == ''",
        &format!("[object.text]{} == []", ".map(s, s + s)".repeat(20)),
    ] {
        assert_eq!(test_on(source, &big), Err(Error::TooCostly), "{source}");
    }
}

#[test]
fn expressions_cross_threads() {
    fn shared<T: Send + Sync>() {}
    shared::<Expression>();
}

proptest! {
    #[test]
    fn integers_equal_their_literals(number: i64) {
        prop_assert_eq!(test_on(&format!("object == {number}"), &json!(number)), Ok(true));
    }

    #[test]
    fn no_text_panics(source in r#"(object|\.all\(x,|has|[-.,?:!+()\[\]{}'"\\é1xu ]|&&){0,10}"#) {
        let _ = test(&source);
    }
}

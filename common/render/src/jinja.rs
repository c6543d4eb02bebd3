//! Evaluates templates with MiniJinja, set up so that an undefined value is an error wherever it is
//! used.

use std::sync::LazyLock;

use base64::{Engine, engine::general_purpose::STANDARD};
use minijinja::{
    AutoEscape, Environment, Error, ErrorKind, UndefinedBehavior,
    value::{Rest, Serde, ValueKind, ValueOrKwargs},
};
use serde_json::Value;

const FUEL: u64 = 5_000_000;
/// A Jinja namespace can contain itself, so the check for undefined values needs a limit.
const DEPTH: usize = 256;

/// These filters would turn an undefined value into null, false or an empty string.
const GUARDED: &str = "abs attr batch bool capitalize chain dictsort e escape float format groupby indent \
    int items join lines list lower max min pprint replace reverse round safe slice sort split string sum \
    title tojson trim unique upper zip";

static BUILTINS: LazyLock<Environment<'static>> = LazyLock::new(strict);

fn strict() -> Environment<'static> {
    let mut environment = Environment::new();
    environment.set_undefined_behavior(UndefinedBehavior::Strict);
    environment.set_fuel(Some(FUEL));
    environment.set_auto_escape_callback(|_| AutoEscape::None);
    environment
}

/// Fails if anything in `value` is undefined.
fn check_defined(value: &minijinja::Value, depth: usize) -> Result<(), Error> {
    let check = |part: &minijinja::Value| check_defined(part, depth + 1);
    match value.kind() {
        ValueKind::Undefined => Err(ErrorKind::UndefinedError.into()),
        _ if depth > DEPTH => Err(Error::new(
            ErrorKind::InvalidOperation,
            "a value nests too deeply",
        )),
        ValueKind::Seq | ValueKind::Iterable => value.try_iter()?.try_for_each(|item| check(&item)),
        ValueKind::Map => value
            .try_iter()?
            .try_for_each(|key| check(&key).and_then(|()| check(&value.get_item(&key)?))),
        _ => Ok(()),
    }
}

pub fn evaluate(text: &str, context: &Value) -> Result<String, String> {
    let mut environment = strict();
    for name in GUARDED.split(' ') {
        environment.add_filter(name, move |given: Rest<ValueOrKwargs>| {
            let given: Vec<_> = given.0.into_iter().map(ValueOrKwargs::into_value).collect();
            given.iter().try_for_each(|it| check_defined(it, 0))?;
            BUILTINS.empty_state().apply_filter(name, &given)
        });
    }
    environment.add_filter("b64encode", |text: &str| STANDARD.encode(text));
    // MiniJinja would print Python's True and None.
    environment.set_formatter(|out, state, value| match value.kind() {
        ValueKind::Bool | ValueKind::None | ValueKind::Seq | ValueKind::Map => {
            check_defined(value, 0)?;
            let json = serde_json::to_string(value).map_err(|_| ErrorKind::BadSerialization)?;
            Ok(out.write_str(&json)?)
        }
        ValueKind::Iterable => {
            check_defined(value, 0).and_then(|()| minijinja::escape_formatter(out, state, value))
        }
        _ => minijinja::escape_formatter(out, state, value),
    });
    // The last line break is part of a block scalar that ends the template.
    (environment.render_named_str("template", &format!("{text}\n"), Serde(context))).map_err(
        |error| {
            let line = error.line().unwrap_or(1);
            let source = text.lines().nth(line.saturating_sub(1)).unwrap_or_default();
            let tag = source
                .find('{')
                .and_then(|start| source.get(start..=source.rfind('}')?))
                .unwrap_or_default();
            let detail = error
                .detail()
                .map(|detail| format!(": {detail}"))
                .unwrap_or_default();
            format!(
                "line {line}: {}{detail} {}",
                error.kind(),
                pennant_api::text::clip(tag, 120)
            )
        },
    )
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn values_print_as_yaml_reads_them() {
        let context = json!({"v": {"on": true, "list": [1, "a"], "text": "a\nb: c"}});
        let text = evaluate(
            "{{ v.on }} {{ none }} {{ v.list }} {{ v.text | tojson }} {{ 'a' | b64encode }}\n",
            &context,
        );
        assert_eq!(text.unwrap(), "true null [1,\"a\"] \"a\\nb: c\" YQ==\n");
    }

    fn on_a_cluster(expression: &str) -> Result<String, String> {
        let context = json!({"labels": {"env": "prod"}, "all": [{"a": 1}, {"b": 2}]});
        evaluate(&format!("{{{{ {expression} }}}}"), &context)
    }

    #[test]
    fn a_missing_label_fails_through_every_filter_but_default() {
        let described = format!("{:?}", Environment::new());
        let (_, rest) = described.split_once("filters: [").unwrap();
        let names: Vec<&str> = rest
            .split(']')
            .next()
            .unwrap()
            .split('"')
            .skip(1)
            .step_by(2)
            .collect();
        assert!(GUARDED.split(' ').all(|name| names.contains(&name)));
        for name in names
            .into_iter()
            .chain(["b64encode"])
            .filter(|name| !["default", "d"].contains(name))
        {
            for arguments in ["", "('a')", "(1)", "('a', 'a')", "(attribute='a')"] {
                let expression = format!("(labels.ring | {name}{arguments}) is none");
                assert!(on_a_cluster(&expression).is_err(), "{expression}");
            }
        }
    }

    #[test]
    fn a_missing_label_fails_inside_other_values_too() {
        for expression in [
            "[labels.ring]",
            "{'a': [labels.ring]} | tojson",
            "dict(a=labels.ring)",
            "([1] + [labels.ring])[1:]",
            "all | map(attribute='a') | join(',')",
            "[labels.ring] | map('tojson') | first",
            "[] | first | tojson",
            "'%s' | format(labels.ring)",
            "'a' ~ labels.ring",
        ] {
            let failure = on_a_cluster(expression).unwrap_err();
            assert!(failure.contains("undefined"), "{expression}: {failure}");
        }
    }

    #[test]
    fn a_template_can_still_ask_whether_a_label_is_there() {
        for (expression, text) in [
            ("labels.ring | default('none') | tojson", "\"none\""),
            ("labels.ring is defined", "false"),
            ("'a' if 'ring' in labels", ""),
            ("all | map(attribute='a') | select('defined') | list", "[1]"),
            ("labels | tojson(indent=1)", "{\n \"env\": \"prod\"\n}"),
        ] {
            assert_eq!(on_a_cluster(expression).unwrap(), text);
        }
    }

    #[test]
    fn a_typo_an_endless_loop_and_an_include_all_fail() {
        let failure = |text| evaluate(text, &json!({"values": {}})).unwrap_err();
        assert!(failure("a: 1\nb: {{ values.typo }}").starts_with("line 2: undefined value"));
        assert!(
            failure("{% for a in range(9999) %}{% for b in range(9999) %}{% endfor %}{% endfor %}")
                .contains("fuel")
        );
        assert!(failure("{% include '/etc/hostname' %}").contains("syntax error"));
    }
}

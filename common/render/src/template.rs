//! MiniJinja templates.
//!
//! Fuel bounds a template's steps but not its memory, so each runs in a child: this same binary,
//! started with one hidden argument.

use std::{collections::BTreeSet, io::Write, path::PathBuf, process::ExitCode};

use base64::{Engine, engine::general_purpose::STANDARD};
use minijinja::{
    AutoEscape, Environment, ErrorKind, UndefinedBehavior,
    value::{Serde, ValueKind},
};
use serde_json::{Value, json};

use super::{Error, Inputs, sandbox};

const CHILD_ARGUMENT: &str = "--internal-render-template";
const FUEL: u64 = 5_000_000;

pub(super) async fn render(
    text: &str,
    inputs: &Inputs<'_>,
    values: Value,
    apis: &BTreeSet<String>,
) -> Result<Vec<u8>, Error> {
    let facts = inputs.facts;
    // A template has no defaults for a null to remove, so the null itself goes.
    let mut merged = json!({});
    json_patch::merge(&mut merged, &values);
    let mut context = json!({
        "addon": {"name": inputs.addon, "namespace": inputs.namespace()},
        "cluster": {"name": facts.name, "labels": facts.labels},
        "values": merged,
    });
    if facts.apis.is_some() {
        context["cluster"]["kubernetesVersion"] = facts.kubernetes_version.as_str().into();
        context["cluster"]["apiVersions"] = json!(apis);
    } else if ["kubernetesVersion", "apiVersions"]
        .iter()
        .any(|name| text.contains(name))
    {
        return Err(Error::no_apis());
    }
    let failed =
        |error: &dyn std::fmt::Display| Error::failed(format!("the template fails: {error}"));
    // On Linux this is still the running binary after an upgrade has replaced its file.
    let own = Some(PathBuf::from("/proc/self/exe"))
        .filter(|path| path.exists())
        .map_or_else(std::env::current_exe, Ok);
    let mut command = sandbox::command(&own.map_err(|error| failed(&error))?, [CHILD_ARGUMENT]);
    sandbox::run(&mut command, json!([text, context]).to_string().as_bytes())
        .await
        .map_err(|error| failed(&error))
}

/// Call it first in `main`. If this process is such a child, it renders and says how to exit.
pub fn serve_if_child() -> Option<ExitCode> {
    std::env::args_os()
        .nth(1)
        .filter(|argument| argument == CHILD_ARGUMENT)?;
    let request = serde_json::from_reader::<_, (String, Value)>(std::io::stdin().lock());
    let output = request
        .map_err(|_| "the values nest too deeply".to_owned())
        .and_then(|(text, context)| evaluate(&text, &context));
    Some(
        match output.and_then(|text| {
            std::io::stdout()
                .write_all(text.as_bytes())
                .and_then(|()| std::io::stdout().flush())
                .map_err(|e| e.to_string())
        }) {
            Ok(()) => ExitCode::SUCCESS,
            Err(message) => {
                drop(writeln!(std::io::stderr(), "{message}"));
                ExitCode::FAILURE
            }
        },
    )
}

fn evaluate(text: &str, context: &Value) -> Result<String, String> {
    let mut environment = Environment::new();
    environment.set_undefined_behavior(UndefinedBehavior::Strict);
    environment.set_fuel(Some(FUEL));
    environment.set_auto_escape_callback(|_| AutoEscape::None);
    environment.add_filter("b64encode", |text: &str| STANDARD.encode(text));
    // MiniJinja would print Python's True and None.
    environment.set_formatter(|out, state, value| match value.kind() {
        ValueKind::Bool | ValueKind::None | ValueKind::Seq | ValueKind::Map => {
            let json = serde_json::to_string(value).map_err(|_| ErrorKind::BadSerialization)?;
            Ok(out.write_str(&json)?)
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
                pennant_common::text::clip(tag, 120)
            )
        },
    )
}

#[cfg(test)]
mod tests {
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

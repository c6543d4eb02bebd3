//! Runs MiniJinja templates in a child process.
//!
//! Fuel bounds a template's steps but not its memory, so each needs a process of its own. The child
//! is this same binary, started with one hidden argument.

use std::{collections::BTreeSet, io::Write, path::PathBuf, process::ExitCode};

use pennant_api::Problem;
use serde_json::{Value, json};

use super::{Inputs, inputs, jinja::evaluate, sandbox};
use crate::problem;

const CHILD_ARGUMENT: &str = "--internal-render-template";

pub(super) async fn render(
    text: &str,
    inputs: &Inputs<'_>,
    values: Value,
    apis: Option<&BTreeSet<String>>,
) -> Result<Vec<u8>, Problem> {
    let facts = inputs.facts;
    // A template has no defaults for a null to remove, so the null itself goes.
    let mut merged = json!({});
    json_patch::merge(&mut merged, &values);
    let mut context = json!({
        "addon": {"name": inputs.addon, "namespace": inputs.namespace()},
        "cluster": {"name": facts.name, "labels": facts.labels},
        "values": merged,
    });
    if inputs::uses_annotations(text) {
        context["cluster"]["annotations"] = json!(facts.annotations);
    }
    if facts.apis.is_some() {
        context["cluster"]["kubernetesVersion"] = facts.kubernetes_version.as_str().into();
        if let Some(apis) = apis {
            context["cluster"]["apiVersions"] = json!(apis);
        }
    } else if ["kubernetesVersion", "apiVersions"]
        .iter()
        .any(|name| text.contains(name))
    {
        return Err(problem::no_apis());
    }
    let failed =
        |error: &dyn std::fmt::Display| problem::failed(format!("the template fails: {error}"));
    // On Linux this is still the running binary after an upgrade has replaced its file.
    let own = Some(PathBuf::from("/proc/self/exe"))
        .filter(|path| path.exists())
        .map_or_else(std::env::current_exe, Ok);
    let mut command = sandbox::command(&own.map_err(|error| failed(&error))?, [CHILD_ARGUMENT]);
    sandbox::run(&mut command, json!([text, context]).to_string().as_bytes())
        .await
        .map_err(|error| failed(&error))
}

/// Call this first in `main`. If the process was started to render a template, it does so and
/// returns the exit code.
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

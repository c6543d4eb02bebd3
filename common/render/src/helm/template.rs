//! Runs `helm template` once.
//!
//! `--dry-run=server` gives the chart real capabilities and lookups. `--output-dir` keeps Helm from
//! also matching the objects to the cluster's kinds, which fails for a chart that brings a CRD.

use std::{collections::BTreeSet, fs, io, path::Path, sync::Arc};

use pennant_api::{Problem, Reason, addon::CrdPolicy, options::HelmRelease};
use pennant_runtime::{client, request::Lookup};
use serde_json::{Value, json};
use tempfile::TempDir;

use super::{Helm, api_server::ApiServer, explain, output, values};
pub use super::{api_server::MAX_LOOKUPS, output::Output};
use crate::{
    Capabilities, Inputs,
    agent::Answers,
    chart::{self, Chart},
    problem, sandbox,
};

pub(crate) struct Run<'a> {
    pub chart: &'a Chart,
    pub crds: CrdPolicy,
    pub inputs: &'a Inputs<'a>,
    pub release: &'a HelmRelease,
    pub capabilities: &'a Capabilities,
    pub values: &'a Value,
    pub answers: &'a Arc<Answers>,
    pub checks_schema: bool,
}

impl Helm {
    /// Adds to `unanswered` the lookups that the run made and that had no answer yet.
    pub(crate) async fn template(
        &self,
        run: &Run<'_>,
        unanswered: &mut BTreeSet<Lookup>,
    ) -> Result<Output, Problem> {
        let home = TempDir::new().map_err(problem::aborted)?;
        let server = ApiServer::start(run.capabilities, run.answers.clone())
            .await
            .map_err(problem::aborted)?;
        prepare(home.path(), run, &server.url).map_err(problem::aborted)?;
        let mut command = self.command(home.path(), arguments(run));
        command.env("KUBECONFIG", home.path().join("kubeconfig"));
        // No later run would read Helm's cache of discovery, and it goes on without one.
        command.env("KUBECACHEDIR", "/dev/null");
        let log = sandbox::run(&mut command, client::as_yaml(run.values).as_bytes()).await;
        unanswered.extend(server.unanswered());
        let log = log.map_err(|error| match error {
            sandbox::Error::Start(error) if error.kind() == io::ErrorKind::ArgumentListTooLong => {
                problem::failed("the values have more integers than fit on helm's command line")
            }
            sandbox::Error::Failed(_) => explain(Reason::RenderFailed, "the chart fails", error),
            other => explain(Reason::RenderAborted, "the chart fails", other),
        })?;
        let log = String::from_utf8_lossy(&log);
        tokio::task::block_in_place(|| {
            output::read(home.path(), &log, run.inputs, &run.chart.title(), run.crds)
        })
    }
}

fn prepare(home: &Path, run: &Run<'_>, server: &str) -> io::Result<()> {
    // Helm has no flag for the revision. It renders the deepest template first, and all share `.Release`.
    let path = format!("templates/{}revision.yaml", "z/".repeat(chart::MAX_DEPTH));
    let template = format!(
        r#"{{{{ $_ := set .Release "Revision" {} }}}}"#,
        run.release.revision
    );
    fs::write(
        home.join("chart.tgz"),
        run.chart.with_file(&path, template.as_bytes())?,
    )?;
    let kubeconfig = json!({
        "apiVersion": "v1",
        "kind": "Config",
        "current-context": "render",
        "contexts": [{"name": "render", "context": {"cluster": "render"}}],
        "clusters": [{"name": "render", "cluster": {"server": server}}],
    });
    fs::write(home.join("kubeconfig"), kubeconfig.to_string())
}

fn arguments(run: &Run<'_>) -> Vec<String> {
    let always = [
        "template",
        "--dry-run=server",
        "--disable-openapi-validation",
        "--skip-tests",
        "--values=-",
        "--qps=10000",
        "--burst-limit=10000",
    ];
    let switches = [
        (run.release.is_upgrade(), "--is-upgrade"),
        (run.crds != CrdPolicy::Skip, "--include-crds"),
        (!run.checks_schema, "--skip-schema-validation"),
    ];
    let switches = switches
        .into_iter()
        .filter_map(|(is_on, flag)| is_on.then_some(flag));
    let mut all: Vec<String> = always
        .into_iter()
        .chain(switches)
        .map(str::to_owned)
        .collect();
    all.push(format!("--output-dir={}", output::FOLDER));
    all.push(format!("--namespace={}", run.release.namespace));
    all.extend(values::integer_flags(run.values, &run.inputs.values(&[])));
    all.extend(["--", &run.release.name, "./chart.tgz"].map(str::to_owned));
    all
}

//! `pennant deploy --dry-run`, which shows the plan for the object that would be written.

use anyhow::{Result, ensure};
use k8s_openapi::ByteString;
use pennant_api::text::{count, printable};
use pennant_runtime::{
    content::Content,
    request::plan::{Group, Plan, Proposal},
};
use serde_json::Value;

use super::args::DeployArgs;
use crate::{
    client::ClusterClient,
    ops::plan::{self, show},
    output,
};

/// Fails if the change would. Returns false if the hub makes no plan, since someone who may deploy
/// need not be allowed to ask for one.
pub async fn show_plan(
    hub: &ClusterClient,
    args: &DeployArgs,
    object: Value,
    contents: Vec<Content>,
) -> Result<bool> {
    let proposal = Proposal {
        objects: vec![(args.name.clone(), object)],
        contents: contents
            .into_iter()
            .map(|it| (it.address, ByteString(it.bytes)))
            .collect(),
        ..Proposal::default()
    };
    let plan = match plan::ask(hub, &proposal).await {
        Ok(plan) => plan,
        Err(error) => {
            let why = plan::explain(hub, error);
            output::note(&printable(&format!(
                "warning: it has not been rendered or checked against any cluster: {why:#}"
            )));
            return Ok(false);
        }
    };
    let clusters = if args.cluster.is_none() {
        clusters(&plan)
    } else {
        String::new()
    };
    output::print_or_note(
        args.output.is_some(),
        &format!("{clusters}\n{}", show::text(&plan)),
    )?;
    ensure!(
        plan.errors.is_empty(),
        "it would fail: {}",
        pennant_api::text::first_of(&plan.errors)
    );
    Ok(true)
}

/// Lists each cluster that would gain, change or lose the Addon.
fn clusters(plan: &Plan) -> String {
    let groups = plan.addons.iter().flat_map(|it| &it.groups);
    let rows = groups.flat_map(|group| group.clusters.iter().map(|it| [it.clone(), would(group)]));
    let mut rows: Vec<_> = rows.collect();
    rows.sort();
    let mut text = String::new();
    if !rows.is_empty() {
        text = format!("{}\n", output::table(["CLUSTER", "WOULD"], rows).trim_end());
    }
    if let same @ 1.. = plan.addons.iter().map(|it| it.unchanged).sum::<usize>() {
        text += &format!("{} would keep it unchanged.\n", count(same, "cluster"));
    }
    text
}

fn would(group: &Group) -> String {
    let held = group.held.as_ref().map(|why| format!(", but {why}"));
    format!("{}{}", show::verb(group.action), held.unwrap_or_default())
}

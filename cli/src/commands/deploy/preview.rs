//! Lists the clusters that a change to an Addon would affect, when the hub makes no plan.

use std::collections::{BTreeMap, HashMap};

use anyhow::Result;
use kube::{ResourceExt, core::SelectorExt};
use pennant_api::{
    addon::{AddonSpec, AddonTemplate},
    text,
    work::is_generated,
};
use pennant_render::{Facts, layers};
use pennant_runtime::client::Meta;
use serde_json::{Value, json};

use crate::{
    client::{ClusterClient, works_named},
    output,
};

pub async fn changes(
    hub: &ClusterClient,
    name: &str,
    before: Option<&AddonSpec>,
    after: &AddonSpec,
) -> Result<String> {
    let clusters = hub.clusters().await?;
    let works: Vec<Meta> = hub.list(works_named(name).metadata_list()).await?;

    let works: HashMap<_, _> = works
        .iter()
        .map(|Meta { metadata }| (metadata.namespace.clone(), is_generated(metadata)))
        .collect();
    let selector = layers::selector(
        &after.cluster_selector.clone().unwrap_or_default(),
        "the selector",
    )?;

    let (mut rows, mut same) = (Vec::new(), 0);
    for cluster in &clusters {
        let labels = Facts::of(&cluster.metadata, &cluster.spec, &Default::default()).labels;
        let would = match (selector.matches(&labels), works.get(&cluster.metadata.name)) {
            (true, None) => "gain it",
            (true, Some(false)) => "keep its hand-written work of that name",
            (true, Some(true))
                if before.is_some_and(|before| {
                    effective_template(&before.addon_template, &labels)
                        == effective_template(&after.addon_template, &labels)
                }) =>
            {
                same += 1;
                continue;
            }
            (true, Some(true)) => "change",
            (false, Some(true)) => "lose it",
            (false, _) => continue,
        };
        rows.push([cluster.name_any(), would.to_owned()]);
    }
    let rest = format!("{} would keep it unchanged.", text::count(same, "cluster"));
    Ok(match (rows.is_empty(), same) {
        (true, 0) => "It would select no cluster.".to_owned(),
        (true, _) => rest,
        (false, 0) => output::table(["CLUSTER", "WOULD"], rows),
        (false, _) => format!("{}\n{rest}", output::table(["CLUSTER", "WOULD"], rows)),
    })
}

/// Returns the parts of a template that apply to a cluster with these labels.
fn effective_template(
    template: &AddonTemplate,
    labels: &BTreeMap<String, String>,
) -> Option<Value> {
    let choice = layers::choose(template, labels).ok()??;
    Some(json!([
        choice.origin,
        layers::values(template, &[], &choice, None),
        template.namespace,
        template.work
    ]))
}

//! `pennant status`.

use kube::ResourceExt;
use pennant_common::{
    api::{
        self,
        addon::Addon,
        cluster::ManagedCluster,
        condition::{self, APPLIED, CONNECTED, Condition, DRIFTED, PAUSED, READY, STALLED, Truth},
    },
    client::Call,
    text,
};

use crate::{
    args::Status,
    hub::{self, Hub, Work},
    output::{self, table},
    rollout,
};

pub async fn status(hub: &Hub, args: &Status) -> anyhow::Result<()> {
    if let (Some(name), Some(cluster)) = (&args.name, &args.cluster) {
        let work = hub.work(cluster, name).await?;
        if hub.is_offline(cluster).await {
            output::note(&format!(
                "The agent of {cluster} is offline; this is what it last reported."
            ));
        }
        return output::print(&details(&work));
    }
    let explain = |error| hub.explain(error);
    let (clusters, mut list) = match &args.cluster {
        Some(name) => (
            vec![hub.cluster(name).await?],
            Call::get(api::works_path(name)),
        ),
        None => (
            hub.client
                .list(Call::get(api::CLUSTERS))
                .await
                .map_err(explain)?,
            Call::get(api::ALL_WORKS),
        ),
    };
    if let Some(name) = &args.name {
        list = list.query("fieldSelector", &format!("metadata.name={name}"));
    }
    let mut works: Vec<Work> = hub.client.list(list).await.map_err(explain)?;

    let mut addons: Vec<Addon> = match args.cluster {
        Some(_) => Vec::new(),
        None => hub.list(Call::get(api::ADDONS)).await?,
    };
    addons.retain(|addon| args.name.is_none() || addon.metadata.name == args.name);
    // On a whole fleet an Addon's row stands for its works.
    works.retain(|work| {
        args.name.is_some()
            || !work.is_generated()
            || !addons
                .iter()
                .any(|addon| addon.metadata.name == work.metadata.name)
    });

    let mut sections = Vec::new();
    match (&args.name, clusters.is_empty()) {
        (Some(name), _) if works.is_empty() && addons.is_empty() => {
            anyhow::bail!("there is no work {name} on any cluster")
        }
        (Some(_), _) => {}
        (None, true) => {
            sections.push("No clusters yet. Add one with `pennant token create NAME`.".to_owned())
        }
        (None, false) => sections.push(table(
            ["CLUSTER", "CONNECTED", "KUBERNETES", "AGENT", "NOTE"],
            clusters.iter().map(cluster_row),
        )),
    }
    if !addons.is_empty() {
        sections.push(table(
            ["ADDON", "REVISION", "STATE", "READY", "NOTE"],
            addons.iter().map(addon_row),
        ));
    }
    if !works.is_empty() {
        sections.push(table(
            ["CLUSTER", "WORK", "STATE", "HEALTHY", "NOTE"],
            works.iter().map(|work| work_row(work, &clusters)),
        ));
    }
    output::print(&sections.join("\n\n"))
}

fn addon_row(addon: &Addon) -> [String; 5] {
    let status = rollout::current(addon).cloned().unwrap_or_default();
    let ready = condition::find(&status.conditions, READY);
    let paused =
        condition::find(&status.conditions, PAUSED).filter(|paused| !paused.message.is_empty());
    let note = paused.or(ready.filter(|ready| ready.reason != "Ready"));
    [
        addon.name_any(),
        status.revision.to_string(),
        ready.map_or("Pending", |ready| &ready.reason).to_owned(),
        format!("{}/{}", status.counts.ready, status.counts.desired),
        text::clip(note.map_or("", |found| &found.message), 160),
    ]
}

fn cluster_row(cluster: &ManagedCluster) -> [String; 5] {
    let status = cluster.status.clone().unwrap_or_default();
    let message =
        |kind| condition::find(&status.conditions, kind).map(|found| found.message.clone());
    let orphans = (!status.orphaned_works.is_empty())
        .then(|| format!("orphaned: {}", status.orphaned_works.join(", ")));
    let notes = [message(READY), message(PAUSED), orphans]
        .into_iter()
        .flatten()
        .filter(|note| !note.is_empty());
    let connected = if condition::holds(&status.conditions, CONNECTED).is_some() {
        "yes"
    } else {
        "no"
    };
    let notes = notes.collect::<Vec<_>>().join("; ");
    [
        cluster.name_any(),
        connected.to_owned(),
        status.kubernetes_version,
        status.agent_version,
        notes,
    ]
}

fn work_row(work: &Work, clusters: &[ManagedCluster]) -> [String; 5] {
    let (state, mut note) = headline(work);
    let cluster = clusters
        .iter()
        .find(|cluster| cluster.metadata.name == work.metadata.namespace);
    let conditions = cluster
        .and_then(|cluster| cluster.status.as_ref())
        .map_or(&[][..], |status| &status.conditions);
    if note.is_empty() && condition::holds(conditions, CONNECTED).is_none() {
        note = "as last reported; the agent is offline".to_owned();
    }
    let healthy = work.status.healthy.clone();
    [
        work.metadata.namespace.clone().unwrap_or_default(),
        work.metadata.name.clone().unwrap_or_default(),
        state.to_owned(),
        healthy,
        text::clip(&note, 160),
    ]
}

/// The one thing to know about a work.
fn headline(work: &Work) -> (&'static str, String) {
    let Some(all) = hub::current(work) else {
        return ("Pending", "no status for this generation yet".to_owned());
    };
    let is = |kind, status| condition::find(all, kind).filter(|found| found.status == status);
    let removing = work.metadata.deletion_timestamp.is_some();
    let states: [(&str, Option<&Condition>); 8] = [
        ("Paused", is(PAUSED, Truth::True)),
        ("Pausing", is(PAUSED, Truth::Unknown)),
        ("Stalled", is(STALLED, Truth::True)),
        ("Removing", condition::find(all, READY).filter(|_| removing)),
        (
            "Nil",
            is(APPLIED, Truth::Unknown).filter(|applied| applied.reason == "NoManifests"),
        ),
        ("Reconciling", is(READY, Truth::False)),
        ("Drifted", is(DRIFTED, Truth::True)),
        // Its message names any objects that are paused on their own.
        (
            "Ready",
            condition::find(all, PAUSED).filter(|_| is(READY, Truth::True).is_some()),
        ),
    ];
    let first = states
        .into_iter()
        .find_map(|(state, found)| Some((state, found?.message.clone())));
    first.unwrap_or(("Unknown", String::new()))
}

fn details(work: &Work) -> String {
    let status = work.status.clone();
    let (cluster, generation) = (
        work.metadata.namespace.clone().unwrap_or_default(),
        work.metadata.generation.unwrap_or_default(),
    );
    let mut sections = vec![format!(
        "{} on {cluster}, generation {generation}: {}",
        work.metadata.name.clone().unwrap_or_default(),
        headline(work).0
    )];
    if !status.conditions.is_empty() {
        let rows = status
            .conditions
            .into_iter()
            .map(|c| [c.kind, format!("{:?}", c.status), c.reason, c.message]);
        sections.push(table(["CONDITION", "STATUS", "REASON", "MESSAGE"], rows));
    }
    if !status.resources.is_empty() {
        let rows = status.resources.into_iter().map(|entry| {
            let feedback = entry
                .feedback
                .iter()
                .map(|(name, value)| format!("{name}={value}"));
            let notes: Vec<String> = Some(entry.message)
                .filter(|text| !text.is_empty())
                .into_iter()
                .chain(feedback)
                .collect();
            [
                entry.kind,
                entry.namespace,
                entry.name,
                format!("{:?}", entry.state),
                notes.join(" "),
            ]
        });
        sections.push(table(["KIND", "NAMESPACE", "NAME", "STATE", "NOTE"], rows));
    }
    if status.omitted_resources > 0 {
        sections.push(format!("{} more are not listed.", status.omitted_resources));
    }
    sections.join("\n\n")
}

//! `pennant why`.

mod causes;

use std::sync::Arc;

use anyhow::Result;
use clap::Args;
use jiff::Timestamp;
use pennant_api::{addon::Addon, text::printable};
use pennant_runtime::{
    paths,
    request::{PodProblem, Query, WarningEvent},
};
use serde_json::json;

use self::causes::{Cause, Details};
use crate::{
    client::{ClusterClient, Work, is_offline},
    flags::WorkArgs,
    ops::{
        fleet::{
            assessment::Subject,
            hub::HubState,
            rows::{AddonRow, ClusterRow, Row, WorkRow},
        },
        query,
        target::Target,
    },
    output::{self, Format},
};

const MAX_PODS: usize = 3;

#[derive(Args)]
pub struct WhyArgs {
    #[command(flatten)]
    pub work: WorkArgs,

    /// Print it as data
    #[arg(short, long, value_name = "FORMAT")]
    pub output: Option<Format>,
}

pub async fn run(hub: &ClusterClient, args: &WhyArgs) -> Result<()> {
    let (name, target) = (&args.work.name, Target::Cluster(args.work.cluster.clone()));
    let cluster = hub.cluster(target.name()).await?;
    let addon: Option<Addon> = hub.find(paths::addon_path(name)).await?;
    let work: Option<Work> = hub.find(target.path(name)).await?;
    let is_orphan = cluster
        .status
        .iter()
        .any(|status| status.orphaned_works.contains(name));
    if addon.is_none() && work.is_none() && !is_orphan {
        let hint = hub.suggest(paths::ADDONS, name).await;
        return match hint {
            Some(hint) => Err(anyhow::anyhow!(
                "there is no Addon {name}, and no such work on {}; {hint}",
                target.name()
            )),
            None => target.work(hub, name).await.map(drop),
        };
    }
    let details = match &work {
        Some(work) if !is_offline(&cluster, Some(&work.instance())) => {
            ask(hub, &target, work).await
        }
        _ => Details::default(),
    };
    let state = HubState::read(hub).await?;
    let (cluster_row, addon_row) = (ClusterRow::of(&cluster), addon.as_ref().map(AddonRow::of));
    let subject = Subject {
        cluster: Some(&cluster_row),
        addon: addon_row.as_ref(),
        work: work.as_ref().map(|work| Arc::new(WorkRow::of(work))),
    };
    let assessment = subject.assess(target.name(), name, &state);
    let causes = causes::find(
        &assessment,
        &state,
        &cluster,
        addon.as_ref(),
        work.as_ref(),
        &details,
    );
    let next = Vec::from_iter(
        assessment
            .next
            .iter()
            .filter(|it| !it.starts_with("pennant why ")),
    );
    if let Some(format) = args.output {
        let all = json!({"state": assessment.state, "causes": causes, "next": next});
        return output::data(format, &all);
    }
    let next = next.iter().map(|command| format!("Next: {command}"));
    if !state.is_stale() {
        state.notice().inspect(|notice| output::note(notice));
    }
    let head = format!("{name} on {}: {}", target.name(), assessment.state);
    let lines = [head]
        .into_iter()
        .chain(causes.iter().map(show))
        .chain(next);
    output::print(&Vec::from_iter(lines).join("\n"))
}

/// Asks the agent about the work's unhealthy objects, if it has any.
async fn ask(hub: &ClusterClient, target: &Target, work: &Work) -> Details {
    let unhealthy = work
        .unhealthy_objects()
        .into_iter()
        .take(causes::MAX_OBJECTS);
    let objects: Vec<_> = unhealthy.map(|(object, ..)| object).collect();
    if objects.is_empty() {
        return Details::default();
    }
    let events = Query::Events { objects };
    let (pods, events) = tokio::join!(
        query::send::<Vec<PodProblem>>(hub, target, work.name(), &Query::Pods),
        query::send::<Vec<WarningEvent>>(hub, target, work.name(), &events),
    );
    if let Err(error) = &pods {
        output::note(&printable(&format!("Cannot ask about the pods: {error:#}")));
    }
    Details {
        pods: pods.unwrap_or_default().concat(),
        // An older hub or agent refuses this query, and the rest of the answer holds without it.
        events: events.unwrap_or_default().concat(),
    }
}

fn show_event(event: &WarningEvent) -> String {
    let WarningEvent {
        kind,
        name,
        reason,
        message,
        count,
        ..
    } = event;
    let age = output::since(Some(&event.last_seen), Timestamp::now()).unwrap_or_default();
    let times = if *count > 1 {
        format!(", {count} times")
    } else {
        String::new()
    };
    let line = format!("  event on {kind} {name} ({age} ago{times}): {reason}: {message}");
    printable(line.trim_end_matches([':', ' ']))
}

fn show(cause: &Cause) -> String {
    let reason = output::paint(anstyle::Style::new().bold(), &printable(&cause.reason));
    let pod = |pod: &PodProblem| {
        let container = pod
            .container
            .as_ref()
            .map(|name| format!(", container {name}"))
            .unwrap_or_default();
        printable(
            format!(
                "  pod {}{container}: {}: {}",
                pod.pod, pod.reason, pod.message
            )
            .trim_end_matches([':', ' ']),
        )
    };
    let more = (cause.pods.len() > MAX_PODS)
        .then(|| format!("  and {} more pods", cause.pods.len() - MAX_PODS));
    let lines = [format!("{reason}: {}", printable(&cause.message))]
        .into_iter()
        .chain(cause.pods.iter().take(MAX_PODS).map(pod));
    let events = cause.events.iter().map(show_event);
    lines
        .chain(more)
        .chain(events)
        .collect::<Vec<_>>()
        .join("\n")
}

//! `pennant why`.

use clap::Args;
use jiff::Timestamp;
use pennant_api::{
    Reason,
    addon::Addon,
    cluster::ManagedCluster,
    condition,
    condition::{APPLIED, ConditionStatus, DRIFTED, READY, STALLED},
    pause::{Pause, Scope},
    status::ResourceState,
    text::printable,
};
use pennant_manifest::object_ref::ObjectRef;
use pennant_render::masking;
use pennant_runtime::{
    paths,
    request::{PodProblem, Query},
};
use serde::Serialize;
use serde_json::json;

use crate::{
    client::{ClusterClient, connectivity::is_offline, work::WorkSummary},
    flags::WorkArgs,
    ops::{
        addon::{current_status, progress_message},
        fleet::rows::{AddonRow, ClusterRow, Row, WorkRow},
        query,
        target::Target,
    },
    output,
    output::Format,
};

const MAX_OBJECTS: usize = 10;
const MAX_PODS: usize = 3;

#[derive(Args)]
pub struct WhyArgs {
    #[command(flatten)]
    pub work: WorkArgs,

    /// Print it as data
    #[arg(short, long, value_name = "FORMAT")]
    pub output: Option<Format>,
}

#[derive(Debug, Serialize)]
struct Cause {
    /// One word, for programs.
    reason: String,
    message: String,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pods: Vec<PodProblem>,
}

fn cause(reason: impl ToString, message: impl Into<String>) -> Cause {
    Cause {
        reason: reason.to_string(),
        message: message.into(),
        pods: Vec::new(),
    }
}

pub async fn run(hub: &ClusterClient, args: &WhyArgs) -> anyhow::Result<()> {
    let (name, target) = (&args.work.name, Target::Cluster(args.work.cluster.clone()));
    let cluster = hub.cluster(target.name()).await?;
    let (addon, work): (Option<Addon>, Option<WorkSummary>) = (
        hub.find(paths::addon_path(name)).await?,
        hub.find(target.path(name)).await?,
    );
    let is_orphan = cluster
        .status
        .iter()
        .any(|status| status.orphaned_works.contains(name));
    if addon.is_none() && work.is_none() && !is_orphan {
        let hint = hub.suggest(paths::ADDONS.to_owned(), name).await;
        return match hint {
            Some(hint) => Err(anyhow::anyhow!(
                "there is no Addon {name}, and no such work on {}; {hint}",
                target.name()
            )),
            None => target.work(hub, name).await.map(drop),
        };
    }
    let unhealthy_objects = work.as_ref().is_some_and(|work| {
        !unhealthy_objects(work).is_empty() && !is_offline(&cluster, Some(&work.instance()))
    });
    let pods = match unhealthy_objects {
        true => query::send::<Vec<PodProblem>>(hub, &target, name, &Query::Pods)
            .await
            .unwrap_or_else(|error| {
                output::note(&printable(&format!("Cannot ask about the pods: {error:#}")));
                Vec::new()
            }),
        false => Vec::new(),
    };
    let causes = causes(
        name,
        &cluster,
        addon.as_ref(),
        work.as_ref(),
        &pods.concat(),
    );
    match args.output {
        Some(format) => output::data(format, &json!({"causes": causes})),
        None => output::print(&causes.iter().map(show).collect::<Vec<_>>().join("\n")),
    }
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
    lines.chain(more).collect::<Vec<_>>().join("\n")
}

/// Everything that keeps the work from being Ready and current, from the outside in. Pure.
fn causes(
    name: &str,
    cluster: &ManagedCluster,
    addon: Option<&Addon>,
    work: Option<&WorkSummary>,
    pods: &[PodProblem],
) -> Vec<Cause> {
    let (row, now) = (ClusterRow::of(cluster), Timestamp::now());
    let target = Target::Cluster(row.name.clone());
    let mut all = Vec::new();
    if !row.connected {
        all.push(match output::since(row.last_contact.as_deref(), now) {
            Some(age) => cause(
                Reason::Offline,
                format!(
                    "the agent of {} has been offline for {age}; the rest is as it last reported",
                    row.name
                ),
            ),
            None => cause(
                Reason::Offline,
                format!("no agent has connected as {}", row.name),
            ),
        });
    }
    if let Some(instance) = work
        .map(WorkSummary::instance)
        .filter(|it| row.connected && is_offline(cluster, Some(it)))
    {
        let message = format!(
            "the instance {instance} of {} is offline; the rest is as it last reported",
            row.name
        );
        all.push(cause(Reason::Offline, message));
    }
    let own_addon = addon.filter(|_| work.is_none_or(WorkSummary::is_generated));
    let on_hub = [
        (Scope::ManifestWork, work.map(|work| &work.metadata)),
        (Scope::ManagedCluster, Some(&cluster.metadata)),
        (Scope::Addon, own_addon.map(|addon| &addon.metadata)),
    ];
    let on_hub = on_hub
        .into_iter()
        .filter_map(|(scope, metadata)| Pause::read(scope, metadata?.annotations.as_ref()));
    let local = work
        .iter()
        .flat_map(|work| &work.status.pauses)
        .filter(|pause| !pause.scope.is_on_hub());
    let pauses: Vec<Pause> = on_hub
        .chain(local.cloned())
        .filter(|pause| pause.in_force(now))
        .collect();
    for pause in &pauses {
        let reason = if pause.is_render_only() {
            Reason::RenderOnly
        } else {
            Reason::Paused
        };
        all.push(cause(
            reason,
            format!("{}; {}", pause.describe(), target.how_to_lift(pause, name)),
        ));
    }
    let is_blocked = pauses.iter().any(|pause| pause.scope != Scope::Object);
    all.extend(addon.and_then(|addon| addon_cause(addon, &row, work, is_blocked)));
    match work {
        Some(work) => all.extend(work_causes(work, pods)),
        None if row.orphaned_works.iter().any(|orphan| orphan == name) => {
            all.push(cause(
                Reason::Orphaned,
                format!(
                    "the agent has it and the hub does not; `pennant remove {name} {}` removes it",
                    target.flag()
                ),
            ));
        }
        None => {}
    }
    all
}

/// Why the cluster lacks the Addon's latest revision, if it does.
fn addon_cause(
    addon: &Addon,
    cluster: &ClusterRow,
    work: Option<&WorkSummary>,
    paused: bool,
) -> Option<Cause> {
    let (row, held) = (AddonRow::of(addon), work.map(WorkRow::of));
    let (revision, name) = (row.revision, &cluster.name);
    let Some(stage) = row.stage_of(&cluster.labels) else {
        let labels = Some(cluster.own_labels()).filter(|labels| !labels.is_empty());
        let labels = labels.as_deref().unwrap_or("no labels");
        let is_blocked = work.is_some_and(WorkSummary::is_generated)
            && current_status(addon).is_some_and(|it| it.held_removals.is_some());
        return match row.selector() {
            Some(selector) if is_blocked => Some(cause(
                Reason::RemovalHeld,
                format!(
                    "the Addon selects {selector}, and {name} has {labels}; {}",
                    progress_message(addon)
                ),
            )),
            _ if held.is_some_and(|held| held.revision_digest.is_none()) => None,
            Some(selector) => Some(cause(
                "NotSelected",
                format!("the Addon selects {selector}, and {name} has {labels}"),
            )),
            None => Some(cause(
                "NotSelected",
                format!("the Addon selects no cluster: {}", progress_message(addon)),
            )),
        };
    };
    let has_latest =
        held.is_some_and(|held| held.revision_digest.as_ref() == Some(&row.revision_digest));
    if let Some(masked) = masking_patch(addon, name).filter(|_| has_latest) {
        return Some(cause(
            Reason::MaskedByPatch,
            format!("revision {revision}: {masked}"),
        ));
    }
    if has_latest && row.counts.failed == 0 {
        return None;
    }
    let Some(status) = current_status(addon) else {
        return Some(cause(Reason::Pending, progress_message(addon)));
    };
    let holdout = status.holdouts.iter().find(|it| {
        it.cluster == *name
            && ![
                Reason::Queued,
                Reason::Paused,
                Reason::Offline,
                Reason::Updating,
            ]
            .contains(&it.reason)
    });
    Some(match holdout {
        Some(holdout) => cause(
            &holdout.reason,
            format!("revision {revision}: {}", holdout.message),
        ),
        None if has_latest => return None,
        None if work.is_some_and(|work| !work.is_generated()) => cause(
            Reason::NameTaken,
            format!("{name} has a hand-written work of the Addon's name"),
        ),
        None if row.stalled || row.state == Reason::NoSource.as_str() => {
            cause(&row.state, progress_message(addon))
        }
        None if paused => cause(
            "Waiting",
            format!("revision {revision} waits for the resume"),
        ),
        None if !cluster.connected => cause(
            "Waiting",
            format!("revision {revision} waits for the agent"),
        ),
        None => cause(
            "WaitingItsTurn",
            format!(
                "{name} is in the stage {stage}, and revision {revision} has yet to reach it: {}",
                progress_message(addon)
            ),
        ),
    })
}

/// What the status says of a patch of this cluster's that hides the latest revision.
fn masking_patch<'a>(addon: &'a Addon, cluster: &str) -> Option<&'a String> {
    let status = current_status(addon)?;
    let holdout = status
        .holdouts
        .iter()
        .find(|it| it.cluster == cluster && it.reason == Reason::MaskedByPatch);
    let start = masking::warning(cluster, "", "");
    let start = start.trim_end_matches([':', ' ']);
    holdout
        .map(|it| &it.message)
        .or_else(|| status.warnings.iter().find(|it| it.starts_with(start)))
}

/// The objects that are not healthy, the failed ones first.
fn unhealthy_objects(work: &WorkSummary) -> Vec<(ObjectRef, ResourceState, &str)> {
    let mut all: Vec<_> = (work.status.resources.iter())
        .filter(|entry| {
            !matches!(entry.state, ResourceState::Ready | ResourceState::Released)
                && !entry.message.is_empty()
        })
        .map(|entry| {
            let [group, kind, namespace, name] =
                [&entry.group, &entry.kind, &entry.namespace, &entry.name].map(String::clone);
            (
                ObjectRef {
                    group,
                    kind,
                    namespace,
                    name,
                },
                entry.state,
                entry.message.as_str(),
            )
        })
        .collect();
    all.sort_by_key(|(_, state, _)| {
        (
            *state != ResourceState::Failed,
            *state == ResourceState::Pending,
        )
    });
    all
}

fn work_causes(work: &WorkSummary, pods: &[PodProblem]) -> Vec<Cause> {
    let conditions = work.current_conditions().unwrap_or_default();
    let Some(ready) = condition::find(conditions, READY) else {
        return vec![cause(Reason::Pending, work.progress_message())];
    };
    let unhealthy_objects = unhealthy_objects(work);
    let mut all = Vec::new();
    if let Some(nil) =
        condition::find(conditions, APPLIED).filter(|applied| applied.reason == Reason::NoManifests)
    {
        all.push(cause(&nil.reason, &nil.message));
    }
    // Otherwise its message only repeats that of an object.
    let about_an_object = unhealthy_objects
        .iter()
        .any(|(object, ..)| ready.message.contains(&format!("{object}: ")));
    if ready.status != ConditionStatus::True && !about_an_object && all.is_empty() {
        let stalled = condition::holds(conditions, STALLED).is_some();
        all.push(cause(
            if stalled || ready.reason != Reason::Paused {
                ready.reason.as_str()
            } else {
                "Waiting"
            },
            &ready.message,
        ));
    }
    for (object, state, message) in unhealthy_objects.iter().take(MAX_OBJECTS) {
        let pods = pods
            .iter()
            .filter(|pod| pod.owner == *object)
            .cloned()
            .collect();
        all.push(Cause {
            pods,
            ..cause(format!("{state:?}"), format!("{object}: {message}"))
        });
    }
    if unhealthy_objects.len() > MAX_OBJECTS {
        all.push(cause(
            "More",
            format!(
                "`pennant status` lists {} more objects",
                unhealthy_objects.len() - MAX_OBJECTS
            ),
        ));
    }
    if ready.status == ConditionStatus::True && condition::holds(conditions, DRIFTED).is_none() {
        all.push(cause(
            Reason::Ready,
            format!("{} objects are healthy", work.status.healthy),
        ));
    }
    all
}

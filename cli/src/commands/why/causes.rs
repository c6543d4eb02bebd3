//! Decides what keeps a work from being Ready and current on a cluster. It does no I/O.

use jiff::Timestamp;
use pennant_api::{
    Reason,
    addon::Addon,
    cluster::ManagedCluster,
    condition::{self, APPLIED, ConditionStatus, DRIFTED, READY, STALLED},
    pause::{Pause, Scope},
};
use pennant_render::masking;
use pennant_runtime::request::{PodProblem, WarningEvent};
use serde::Serialize;

use crate::{
    client::{Work, is_offline},
    ops::{
        addon::{current_status, progress_message},
        fleet::{
            assessment::{self, Assessment},
            hub::HubState,
            rows::{AddonRow, ClusterRow, Row},
        },
        target::Target,
    },
    output,
};

pub const MAX_OBJECTS: usize = 10;

/// What the agent has said about the unhealthy objects.
#[derive(Default)]
pub struct Details {
    pub pods: Vec<PodProblem>,
    pub events: Vec<WarningEvent>,
}

#[derive(Debug, Serialize)]
pub struct Cause {
    /// A single word that programs can match on.
    pub reason: String,
    pub message: String,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub pods: Vec<PodProblem>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub events: Vec<WarningEvent>,
}

fn cause(reason: impl ToString, message: impl Into<String>) -> Cause {
    Cause {
        reason: reason.to_string(),
        message: message.into(),
        pods: Vec::new(),
        events: Vec::new(),
    }
}

/// Returns every cause, in the order of hub, cluster, pauses, Addon and work.
pub fn find(
    assessment: &Assessment,
    hub: &HubState,
    cluster: &ManagedCluster,
    addon: Option<&Addon>,
    work: Option<&Work>,
    details: &Details,
) -> Vec<Cause> {
    let (row, now) = (ClusterRow::of(cluster), Timestamp::now());
    let target = Target::Cluster(row.name.clone());
    let name = assessment.name.as_str();
    let no_hub = hub.notice().filter(|_| hub.is_stale());
    let mut all = Vec::from_iter(no_hub.map(|notice| cause("NoHub", notice)));
    all.extend(offline_cause(cluster, &row, work, now));

    let pauses = pauses_in_force(cluster, addon, work, now);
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
    all.extend(
        addon
            .into_iter()
            .flat_map(|addon| addon_causes(addon, &row, work, assessment)),
    );
    match work {
        Some(work) => all.extend(work_causes(
            work,
            details,
            hub.is_stale() || assessment.offline,
        )),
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

fn offline_cause(
    cluster: &ManagedCluster,
    row: &ClusterRow,
    work: Option<&Work>,
    now: Timestamp,
) -> Option<Cause> {
    const STALE: &str = "the rest is as it last reported";
    let name = &row.name;
    let message = match output::since(row.last_contact.as_deref(), now) {
        _ if row.connected => {
            let instance = Some(work?.instance()).filter(|it| is_offline(cluster, Some(it)))?;
            format!("the instance {instance} of {name} is offline; {STALE}")
        }
        Some(age) => format!("the agent of {name} has been offline for {age}; {STALE}"),
        None => format!("no agent has connected as {name}"),
    };
    Some(cause(Reason::Offline, message))
}

fn pauses_in_force(
    cluster: &ManagedCluster,
    addon: Option<&Addon>,
    work: Option<&Work>,
    now: Timestamp,
) -> Vec<Pause> {
    let own_addon = addon.filter(|_| work.is_none_or(Work::is_generated));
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
    on_hub
        .chain(local.cloned())
        .filter(|pause| pause.in_force(now))
        .collect()
}

/// Explains a cluster that the Addon does not select, unless its work is hand-written.
fn unselected_cause(
    addon: &Addon,
    row: &AddonRow,
    cluster: &ClusterRow,
    work: Option<&Work>,
) -> Option<Cause> {
    if work.is_some_and(|work| !work.is_generated()) {
        return None;
    }
    let progress = progress_message(addon);
    let Some(selector) = row.selector() else {
        let message = format!("the Addon selects no cluster: {progress}");
        return Some(cause("NotSelected", message));
    };
    let labels = Some(cluster.own_labels()).filter(|labels| !labels.is_empty());
    let (name, labels) = (&cluster.name, labels.as_deref().unwrap_or("no labels"));
    let mismatch = format!("the Addon selects {selector}, and {name} has {labels}");
    let holds_removals = current_status(addon).is_some_and(|it| it.held_removals.is_some());
    Some(match work.is_some() && holds_removals {
        true => cause(Reason::RemovalHeld, format!("{mismatch}; {progress}")),
        false => cause("NotSelected", mismatch),
    })
}

/// Says why the cluster lacks the Addon's latest revision or has failed it, and why the Addon may
/// lack a newer one.
fn addon_causes(
    addon: &Addon,
    cluster: &ClusterRow,
    work: Option<&Work>,
    assessment: &Assessment,
) -> Vec<Cause> {
    let row = AddonRow::of(addon);
    if row.stage_of(&cluster.labels).is_none() {
        return Vec::from_iter(unselected_cause(addon, &row, cluster, work));
    }
    let masked = masking_patch(addon, &cluster.name).map(|it| {
        cause(
            Reason::MaskedByPatch,
            format!("revision {}: {it}", row.revision),
        )
    });
    let own = assessment
        .rollout
        .as_ref()
        .map(|it| match it.reason.as_str() {
            assessment::WAITING_ITS_TURN => cause(&it.reason, format!("{it}: {}", row.progress)),
            _ => cause(&it.reason, &it.message),
        });
    let is_told = own
        .as_ref()
        .is_some_and(|it| it.reason == row.reason.as_str());
    let source = ((row.reason.is_source_failure() || row.reason == Reason::OutsideTeam)
        && !is_told)
        .then(|| cause(&row.reason, &row.progress));
    [own.or(masked), source].into_iter().flatten().collect()
}

/// Returns the status message about a patch on this cluster that hides the latest revision.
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

fn work_causes(work: &Work, details: &Details, is_stale: bool) -> Vec<Cause> {
    let conditions = work.current_conditions().unwrap_or_default();
    let Some(ready) = condition::find(conditions, READY) else {
        return vec![cause(Reason::Pending, work.progress_message())];
    };
    let unhealthy = work.unhealthy_objects();
    let mut all = Vec::new();
    if let Some(nil) =
        condition::find(conditions, APPLIED).filter(|applied| applied.reason == Reason::NoManifests)
    {
        all.push(cause(&nil.reason, &nil.message));
    }
    // Skip the Ready condition if its message only repeats that of an object.
    let about_an_object = unhealthy
        .iter()
        .any(|(object, ..)| ready.message.contains(&format!("{object}: ")));
    if ready.status != ConditionStatus::True && !about_an_object && all.is_empty() {
        let stalled = condition::find_true(conditions, STALLED).is_some();
        all.push(cause(
            if stalled || ready.reason != Reason::Paused {
                ready.reason.as_str()
            } else {
                "Waiting"
            },
            &ready.message,
        ));
    }
    for (object, state, message) in unhealthy.iter().take(MAX_OBJECTS) {
        let pods = details.pods.iter().filter(|it| it.owner == *object);
        let events = details.events.iter().filter(|it| it.owner == *object);
        all.push(Cause {
            pods: pods.cloned().collect(),
            events: events.cloned().collect(),
            ..cause(format!("{state:?}"), format!("{object}: {message}"))
        });
    }
    if unhealthy.len() > MAX_OBJECTS {
        all.push(cause(
            "More",
            format!(
                "`pennant status` lists {} more objects",
                unhealthy.len() - MAX_OBJECTS
            ),
        ));
    }
    if ready.status == ConditionStatus::True && condition::find_true(conditions, DRIFTED).is_none()
    {
        all.push(cause(
            Reason::Ready,
            match is_stale {
                true => format!(
                    "{} objects were healthy when it last reported",
                    work.status.healthy
                ),
                false => format!("{} objects are healthy", work.status.healthy),
            },
        ));
    }
    all
}

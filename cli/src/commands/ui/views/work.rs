//! One work: its state, its holds, its diff, its objects and what has happened to it.

use std::{sync::Arc, time::Duration};

use jiff::Timestamp;
use pennant_api::status::{ResourceState, WorkStatus};
use serde_json::{Value, json};

use super::{Page, Params, read_timeline};
use crate::{
    commands::ui::{
        on_demand::Answer,
        state::{Dashboard, Snapshot},
    },
    ops::{
        diff::{self, show},
        fleet::{assessment::Assessment, rows::WorkState, search::Search, sessions::OpenSessions},
        target::Target,
    },
};

const STATUS_AGE: Duration = Duration::from_secs(2);
/// A further edit to the same field changes no status, so a work that can be edited is polled.
const EDITED_DIFF_AGE: Duration = Duration::from_secs(2);
/// A diff costs the agent a read of every object.
const QUIET_DIFF_AGE: Duration = Duration::from_secs(60);
const EVENTS: usize = 20;

pub fn view(
    dashboard: &Dashboard,
    Snapshot { fleet, works }: &Snapshot,
    sessions: &OpenSessions,
    search: &Search,
    params: &Params,
) -> Value {
    let (cluster, name) = (params.cluster.as_str(), params.addon.as_str());
    let Some(work) = works
        .iter()
        .find(|it| it.cluster == cluster && it.name == name)
    else {
        return json!({"work": null});
    };
    // An Addon's pause does not hold a hand-written work of its name.
    let is_generated = work
        .work
        .as_ref()
        .is_none_or(|it| it.revision_digest.is_some());
    let mut changes = fleet.manual_changes();
    changes.extend(sessions.iter().flatten());
    changes.retain(|it| {
        it.cluster.as_ref().map_or(is_generated, |it| it == cluster)
            && it.work.as_ref().is_none_or(|it| it == name)
    });
    let timeline = read_timeline(dashboard);
    let events = timeline
        .iter()
        .flat_map(|it| it.value.iter().flatten())
        .rev();
    let events = events.filter(|it| it.bears_on(Some(cluster), Some(name)));

    let status = work
        .work
        .as_ref()
        .and_then(|_| read_status(dashboard, work));
    let status = status.as_ref().and_then(|it| it.value.as_ref());
    let mut objects = Vec::from_iter(status.iter().flat_map(|it| &it.resources));
    objects.retain(|it| {
        let state = format!("{:?}", it.state);
        search.is_in([&it.kind, &it.namespace, &it.name, &state, &it.message].map(String::as_str))
    });
    objects.sort_by_key(|it| {
        (
            it.state != ResourceState::Failed,
            it.state == ResourceState::Ready,
        )
    });
    let has_edits = |status: &WorkStatus| {
        let mut states = status.resources.iter().map(|it| it.state);
        states.any(|it| matches!(it, ResourceState::Drifted | ResourceState::Paused))
    };
    let is_editable =
        work.paused || work.state == WorkState::Drifted || status.is_some_and(has_edits);
    let revision = fleet.addons.get(name).map(|it| it.revision);
    let diff = (work.work.as_ref()).and_then(|row| {
        let version = format!(
            "{:?}",
            (
                row.generation,
                work.state,
                is_editable,
                revision,
                &params.again
            )
        );
        let max_age = if is_editable {
            EDITED_DIFF_AGE
        } else {
            QUIET_DIFF_AGE
        };
        read_diff(dashboard, work, version, max_age)
    });
    json!({
        "work": work,
        "changes": changes,
        "events": Vec::from_iter(events.take(EVENTS)),
        "conditions": status.map(|it| &it.conditions),
        "objects": Page::of(objects, params),
        "omittedObjects": status.map_or(0, |it| it.omitted_resources),
        "diff": diff,
    })
}

fn read_status(dashboard: &Dashboard, work: &Assessment) -> Option<Arc<Answer<WorkStatus>>> {
    let (hub, cluster, name) = (
        dashboard.hub.clone(),
        work.cluster.clone(),
        work.name.clone(),
    );
    let key = format!("{cluster}/{name}");
    let fetch = async move { Ok(hub.work(&cluster, &name).await?.status) };
    (dashboard.statuses).get(&key, work.note.clone(), STATUS_AGE, fetch)
}

fn read_diff(
    dashboard: &Dashboard,
    work: &Assessment,
    version: String,
    max_age: Duration,
) -> Option<Arc<Answer<Value>>> {
    let (hub, name) = (dashboard.hub.clone(), work.name.clone());
    let (key, target) = (
        format!("{}/{name}", work.cluster),
        Target::named(&work.cluster),
    );
    let fetch = async move {
        let diff = diff::fetch(&hub, &target, &target.work(&hub, &name).await?).await?;
        Ok(json!({"lines": show::all(&diff, Timestamp::now()), "errors": diff.errors}))
    };
    dashboard.diffs.get(&key, version, max_age, fetch)
}

//! Lists the pauses, patches and sessions that people have made by hand. It does no I/O.

use jiff::Timestamp;
use kube::api::ObjectMeta;
use pennant_api::{
    pause::{Pause, Scope},
    session::{Access, DebugSession},
};
use serde::Serialize;

use crate::{
    client::Work,
    ops::{offered::aimed, target::Target},
};

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
pub enum ManualChangeKind {
    Pause,
    RenderPause,
    Patch,
    Session,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct ManualChange {
    #[serde(rename = "type")]
    pub kind: ManualChangeKind,
    /// For this field and `work`, `None` means all.
    pub cluster: Option<String>,
    pub work: Option<String>,
    /// The kind or the object that carries the pause, or the object that the patch changes. For a
    /// session, it is the level in words.
    pub on: String,
    pub by: Option<String>,
    pub reason: Option<String>,
    pub since: Option<String>,
    /// When the pause or the session expires, if it has a valid expiry.
    pub until: Option<String>,
    /// The level in force, which only a session has.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub access: Option<Access>,
    /// The command that lifts the pause, or takes the patch out.
    pub next: Option<String>,
    #[serde(skip)]
    is_of_object: bool,
}

impl ManualChange {
    fn of(pause: &Pause, cluster: Option<&str>, work: Option<&str>) -> Self {
        let target = match pause.scope {
            Scope::Addon => Target::Cluster(String::new()),
            _ => Target::named(cluster.unwrap_or_default()),
        };
        Self {
            is_of_object: pause.scope == Scope::Object,
            next: target
                .resume_command(pause, work.unwrap_or_default())
                .map(aimed),
            kind: if pause.is_render_only() {
                ManualChangeKind::RenderPause
            } else {
                ManualChangeKind::Pause
            },
            cluster: cluster.map(str::to_owned),
            work: work.map(str::to_owned),
            on: pause
                .object
                .clone()
                .unwrap_or(pause.scope.name().to_owned()),
            by: pause.by.clone(),
            reason: pause.reason.clone(),
            since: pause.since.clone(),
            until: pause.expiry().map(|end| end.to_string()),
            access: None,
        }
    }

    pub fn is_pause(&self) -> bool {
        matches!(
            self.kind,
            ManualChangeKind::Pause | ManualChangeKind::RenderPause
        )
    }

    /// Whether it is a pause of more than one object.
    pub fn pauses_whole_work(&self) -> bool {
        self.is_pause() && !self.is_of_object
    }
}

/// Returns the pause that is in force by an object's own annotations.
pub fn from_annotations(scope: Scope, metadata: &ObjectMeta) -> Option<ManualChange> {
    let pause =
        Pause::read_dated(scope, metadata).filter(|pause| pause.in_force(Timestamp::now()))?;
    let name = metadata.name.as_deref();
    Some(match scope {
        Scope::ManagedCluster => ManualChange::of(&pause, name, None),
        _ => ManualChange::of(&pause, metadata.namespace.as_deref(), name),
    })
}

pub fn of_work(work: &Work) -> Vec<ManualChange> {
    let (cluster, name) = (work.metadata.namespace.as_deref(), Some(work.name()));
    let local = work
        .status
        .pauses
        .iter()
        .filter(|pause| !pause.scope.is_on_hub() && pause.in_force(Timestamp::now()));
    let patches = work.spec.patches.iter().map(|patch| {
        let [kind, object] =
            [&patch.target.kind, &patch.target.name].map(|part| part.as_deref().unwrap_or("*"));
        ManualChange {
            kind: ManualChangeKind::Patch,
            cluster: cluster.map(str::to_owned),
            work: name.map(str::to_owned),
            on: format!("{kind} {object}"),
            by: patch.by.clone(),
            reason: patch.reason.clone(),
            since: patch.at.clone(),
            until: None,
            is_of_object: true,
            next: cluster
                .map(|it| format!("kubectl edit manifestwork {} -n {it}", work.name()))
                .map(aimed),
            access: None,
        }
    });
    let from_annotations =
        from_annotations(Scope::ManifestWork, &work.metadata).filter(|_| cluster.is_some());
    let mut all: Vec<ManualChange> = from_annotations
        .into_iter()
        .chain(local.map(|pause| ManualChange::of(pause, cluster, name)))
        .chain(patches)
        .collect();
    // One edit can produce two patches, and is listed once.
    all.dedup_by(|a, b| a == b && a.since.is_some());
    all
}

/// Returns the sessions that are open at `now`.
pub fn of_sessions(sessions: &[DebugSession], now: Timestamp) -> Vec<ManualChange> {
    let change = |session: &DebugSession| {
        let (access, metadata) = (session.status.as_ref()?.access, &session.metadata);
        Some(ManualChange {
            kind: ManualChangeKind::Session,
            cluster: metadata.namespace.clone(),
            work: Some(session.spec.work.clone()),
            on: format!("{access} access"),
            by: Some(session.spec.user.clone()),
            reason: session.spec.reason.clone(),
            since: metadata
                .creation_timestamp
                .as_ref()
                .map(|it| it.0.to_string()),
            until: Some(session.expiry().to_string()),
            access: Some(access),
            next: None,
            is_of_object: false,
        })
    };
    let open = sessions.iter().filter(|session| session.is_open(now));
    open.filter_map(change).collect()
}

//! Takes objects out of a work: by deleting them, or by letting go of them.

use std::collections::HashSet;

use futures::FutureExt;
use jiff::Timestamp;
use pennant_api::{Reason, applied::Prune, names, pause::Pause};
use pennant_runtime::{client, client::Request, paths};
use serde_json::json;

use super::{
    errand::Errand,
    failure::{Failure, Stop},
    pass,
    pass::Pass,
    report::{Finding, Role, State},
    spare,
    sync::ATTEMPTS,
    write::Cascade,
};
use crate::{
    bundle::settings,
    cluster::{
        catalog::{Catalog, Served},
        live::Seen,
        object::{FOREGROUND_FINALIZER, Summary},
    },
    drift::derived,
    key::{ObjectRef, Wave},
    roster::{Denial, Purpose},
};

enum Fate {
    /// Deleted, absent, or somebody else's now.
    Gone,
    /// Left on the cluster, for this reason.
    Released(String),
    Terminating,
    Paused(Pause),
}

pub fn leftover(key: &ObjectRef, state: State) -> Finding {
    Finding {
        role: Role::Leftover,
        ..Finding::new(key.clone(), false, state)
    }
}

/// Returns whether all of `keys` have left the inventory.
pub async fn prune(pass: &Pass<'_>, mut keys: Vec<ObjectRef>) -> Result<bool, client::Error> {
    if keys.is_empty() {
        return Ok(true);
    }
    let (client, discovery) = (&pass.agent.client, &pass.agent.discovery);
    let mut catalog = discovery.read(client, None).await?;
    let known = |key: &ObjectRef| catalog.find(key, None).is_some();
    let due = |key: &ObjectRef| {
        let state = pass.state();
        let setback = state
            .memory
            .memos
            .get(key)
            .and_then(|memo| memo.setback.as_ref());
        setback.is_none_or(|setback| setback.again <= tokio::time::Instant::now())
    };
    if keys.iter().any(|key| !known(key) && due(key)) {
        catalog = discovery.read(client, Some(pass.started)).await?;
    }
    let kept: HashSet<String> = {
        let leaving: HashSet<&ObjectRef> = keys.iter().collect();
        let state = pass.state();
        let staying = state
            .memory
            .inventory
            .iter()
            .filter(|(key, _)| !leaving.contains(key));
        staying.filter_map(|(_, entry)| entry.uid.clone()).collect()
    };

    keys.sort_by_key(|key| std::cmp::Reverse(Wave::of(key)));
    let (mut unfinished, mut blocked) = (false, false);
    for wave in keys.chunk_by(|a, b| Wave::of(a) == Wave::of(b)) {
        let kind = wave.first().map(Wave::of);
        if blocked || (unfinished && kind == Some(Wave::Containers)) {
            pass.state()
                .findings
                .extend(wave.iter().map(|key| leftover(key, State::Queued)));
            continue;
        }
        // A pod that is stopping still needs its account and its settings.
        let is_followed = keys.last().map(Wave::of) < kind;
        let left = pass::each(wave, |key| {
            let has_pods = derived::pod_spec(key).is_some()
                && !key.is("", "Pod")
                && kind == Some(Wave::Workloads);
            let cascade = if has_pods && is_followed {
                Cascade::Foreground
            } else {
                Cascade::Background
            };
            one(pass, &catalog, key, &kept, cascade).boxed()
        })
        .await;
        let left: Vec<Finding> = left.into_iter().flatten().collect();
        unfinished |= !left.is_empty();
        // What is left may need all that comes after it: a custom resource its operator, and a pod
        // its account and its settings. A setting that is only held needs nothing.
        let is_needy = |finding: &Finding| match finding.state {
            State::Held(..) => kind >= Some(Wave::Workloads),
            _ => true,
        };
        blocked = left.iter().any(is_needy);
        pass.state().findings.extend(left);
    }
    Ok(!unfinished)
}

/// `None` once the object has left the inventory.
async fn one(
    pass: &Pass<'_>,
    catalog: &Catalog,
    key: &ObjectRef,
    kept: &HashSet<String>,
    cascade: Cascade,
) -> Option<Finding> {
    let served = catalog.find(key, None);
    let unserved = Served {
        group: key.group.clone(),
        version: String::new(),
        kind: key.kind.clone(),
        resource: pass.state().memory.inventory.resource(key).to_owned(),
        namespaced: !key.namespace.is_empty(),
        stored: false,
    };
    let mut errand = Errand::begin(pass, key, served.unwrap_or(&unserved));
    let seen = if served.is_some() {
        errand.seen().await
    } else {
        Seen::Unknown
    };
    let result = match (&seen, errand.setback()) {
        _ if errand.entry.prune == Some(Prune::ReadOnly) => Ok(Fate::Gone),
        (Seen::Present(summary), _) if summary.deleting && !is_overdue(summary) => {
            Ok(Fate::Terminating)
        }
        (_, Some(state)) => Err(state),
        _ => {
            let _turn = pass.agent.turns.for_object().await;
            let mut result = Err(Stop::Stale);
            for _ in 0..ATTEMPTS {
                result = match served {
                    Some(_) => errand.let_go(kept, cascade).await,
                    None => errand.confirm_kind_is_gone(catalog).await,
                };
                if !matches!(result, Err(Stop::Stale)) {
                    break;
                }
            }
            result.map_err(|stop| errand.stopped(stop))
        }
    };
    let finding = match result {
        Ok(Fate::Gone) => None,
        Ok(Fate::Released(why)) => {
            pass.state()
                .memory
                .released
                .push(super::report::released(key, &why));
            None
        }
        Ok(Fate::Terminating) => {
            let due = errand.summary.as_ref().and_then(|summary| summary.pods_due);
            due.filter(|due| *due > Timestamp::now())
                .inspect(|due| pass.wake_at(pass::instant_of(*due)));
            let why = if due.is_some() {
                "its pods are stopping"
            } else {
                "it is being deleted"
            };
            Some(leftover(
                key,
                State::Waiting(Reason::Pruning, why.to_owned()),
            ))
        }
        Ok(Fate::Paused(pause)) => {
            pause
                .expiry()
                .inspect(|end| pass.wake_at(pass::instant_of(*end)));
            Some(Finding {
                pause: Some(pause),
                ..leftover(
                    key,
                    State::Held(
                        Reason::Paused,
                        "it is paused, so it is not pruned".to_owned(),
                    ),
                )
            })
        }
        Err(state) => Some(leftover(key, state)),
    };
    match finding {
        Some(_) => errand.end(),
        None => errand.forget(),
    }
    finding
}

/// Whether its deletion has waited long enough for its pods.
fn is_overdue(summary: &Summary) -> bool {
    let now = Timestamp::now();
    summary.pods_due.is_some_and(|due| due <= now) && summary.pause_in_force(now).is_none()
}

impl Errand<'_, '_> {
    async fn let_go(&mut self, kept: &HashSet<String>, cascade: Cascade) -> Result<Fate, Stop> {
        let pass = self.pass;
        if !pass.agent.roster.read(|board| board.is_settled()) {
            return Err(Denial::Unsettled.into());
        }
        let Some((live, summary)) = self.read().await?.zip(self.summary.clone()) else {
            return Ok(Fate::Gone);
        };
        let is_ours = live.works().next().is_some()
            || (self.entry.uid.as_ref() == Some(&summary.uid)
                && self.entry.stamp.is_some()
                && live.is_labelled());
        // The same object can be served under two groups, and still be wanted under the other.
        if !is_ours || kept.contains(&summary.uid) {
            return Ok(Fate::Gone);
        }
        if summary.deleting {
            if is_overdue(&summary) {
                let permit = self.permit(Purpose::Prune)?;
                let rest = (live.metadata.finalizers.iter().flatten())
                    .filter(|name| *name != FOREGROUND_FINALIZER);
                let patch = json!({"metadata": {"finalizers": Vec::from_iter(rest)}});
                self.merge(&permit, &summary, patch).await?;
            }
            self.keep_watching(&live).await;
            return Ok(Fate::Terminating);
        }
        if let Some(pause) = summary.pause_in_force(Timestamp::now()) {
            if pass.order.is_removal() {
                tracing::warn!(object = %self.key, "left behind, since it is paused");
                return Ok(Fate::Released("it is paused".to_owned()));
            }
            self.keep_watching(&live).await;
            return Ok(Fate::Paused(pause.clone()));
        }

        let keepers = pass
            .agent
            .roster
            .leave(pass.work, pass.revision, self.key)?;
        let orphaned = settings::orphans(pass.pruning_options(), self.key, &self.served.resource);
        if !keepers.is_empty() {
            // If no keeper has applied it yet, giving up our share would empty it.
            let written = live.works().any(|work| work == pass.work);
            let shared = written && live.works().any(|work| keepers.iter().any(|k| k == work));
            let stays = orphaned || self.entry.prune == Some(Prune::Never);
            match self.permit(Purpose::Write) {
                Ok(permit) if written && stays => {
                    self.disown(&permit, &live, &summary, false).await?
                }
                Ok(permit) if shared => self.release_share(&permit, &summary).await?,
                Ok(_) | Err(Denial::Shielded(_)) => {}
                Err(denial) => return Err(denial.into()),
            }
            return Ok(Fate::Gone);
        }

        let reason = match self.entry.prune {
            _ if orphaned => Some("deleteOption says to leave it".to_owned()),
            Some(Prune::Never) if live.annotation(names::CRDS).is_some() => {
                Some("a chart's CRDs are never deleted".to_owned())
            }
            Some(Prune::Never) if live.annotation(names::HELM_HOOK).is_some() => {
                Some("a hook made it, and the release may still need it".to_owned())
            }
            Some(Prune::Never) if live.annotation(names::GENERATED).is_some() => {
                Some("its generated values may be the key to data that stays".to_owned())
            }
            Some(Prune::Never | Prune::ReadOnly) => {
                Some("its manifest says never to prune it".to_owned())
            }
            Some(Prune::Always) => spare::claim_of_volume(self, &live).await?,
            None => spare::reason(self, &live).await?,
        };
        let permit = self.permit(Purpose::Prune)?;
        if let Some(why) = reason {
            self.disown(&permit, &live, &summary, true).await?;
            if !orphaned {
                let message = format!(
                    "The work {} no longer has this object. Pennant left it, since {why}.",
                    pass.work
                );
                self.announce(&permit, &summary, "Released", &message).await;
            }
            return Ok(Fate::Released(why));
        }
        let gone = self.delete_in(&permit, &summary, cascade).await?;
        tracing::info!(object = %self.key, "deleted");
        if self.key.is("autoscaling", "HorizontalPodAutoscaler") {
            pass.doubt_workloads(&self.key.namespace);
        }
        if gone {
            return Ok(Fate::Gone);
        }
        self.keep_watching(&live).await;
        Ok(Fate::Terminating)
    }

    /// Discovery that lacks a kind is not proof that its objects are gone. The lack of its CRD is.
    async fn confirm_kind_is_gone(&mut self, catalog: &Catalog) -> Result<Fate, Stop> {
        let group = &self.key.group;
        let read = Request::get(paths::crd_path(&format!(
            "{}.{group}",
            self.served.resource
        )))
        .metadata();
        let crd: Option<client::Meta> = self
            .pass
            .agent
            .client
            .find(read)
            .await
            .map_err(|error| self.failure(&error))?;
        if crd.is_some() || catalog.down.contains(group) {
            return Err(Failure::passing(
                Reason::ApiUnavailable,
                format!("the API {group} is not serving it, so it cannot be pruned yet"),
            )
            .into());
        }
        Ok(Fate::Gone)
    }
}

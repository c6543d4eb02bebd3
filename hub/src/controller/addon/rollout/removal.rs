//! Which deselected clusters may lose an Addon, and which are held for approval. Pure.

use std::collections::{BTreeMap, BTreeSet, HashSet};

use jiff::{SignedDuration, Timestamp};
use pennant_api::{
    addon::{AddonStatus, Amount, HeldRemovals},
    digest::Digest,
};
use serde::{Deserialize, Serialize};

use super::target::{Phase, RolloutTarget};

const WINDOW: SignedDuration = SignedDuration::from_hours(1);
/// Labels change one cluster at a time. This wait makes one command count as one change.
const QUIET: SignedDuration = SignedDuration::from_secs(2);
const NAMED: usize = 100;

/// `spec.removalLimit`. The admission policy for Addons reads it in the same way.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct RemovalLimit(pub Option<Amount>);

impl RemovalLimit {
    fn is_off(&self) -> bool {
        matches!(&self.0, Some(Amount::Percent(text)) if text == "100%")
    }

    /// A percentage other than zero allows at least one.
    pub fn of(&self, clusters: usize) -> usize {
        match &self.0 {
            None => (clusters / 10).max(1),
            Some(share @ Amount::Percent(_)) => share.of(clusters).max(share.of(100).min(1)),
            Some(count) => count.of(clusters),
        }
    }
}

/// Part of the stored history, so that a hold survives a change of leader.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Removals {
    /// A cluster stays here until it is approved or selected again. Otherwise, while a mistake is
    /// being corrected, the last few clusters would fit the limit and lose the Addon.
    held: BTreeSet<String>,
    /// The clusters whose removal is allowed, and has yet to start.
    allowed: BTreeSet<String>,
    /// The removals that were allowed without approval in the last hour, and when.
    recent: BTreeMap<String, Timestamp>,
    /// The limit that was in force when `held` was decided.
    limit: RemovalLimit,
    /// The last value of `pennant.dev/approve` that was acted on.
    approved: String,
}

impl Removals {
    /// Rebuilds the holds from a status. `approval` may be for an old hold, so it counts as used.
    pub fn from_status(status: &AddonStatus, limit: Option<Amount>, approval: &str) -> Self {
        let held = status.held_removals.iter().flat_map(|it| &it.clusters);
        Self {
            held: held.cloned().collect(),
            limit: RemovalLimit(limit),
            approved: approval.to_owned(),
            ..Self::default()
        }
    }

    pub fn is_unused(&self) -> bool {
        *self == Self::default()
    }

    pub fn holds(&self, cluster: &str) -> bool {
        self.held.contains(cluster)
    }

    pub fn holds_any(&self) -> bool {
        !self.held.is_empty()
    }

    pub fn allows(&self, cluster: &str) -> bool {
        self.allowed.contains(cluster)
    }

    pub fn status(&self) -> Option<HeldRemovals> {
        self.holds_any().then(|| HeldRemovals {
            id: Digest::of_parts(&self.held).short(),
            count: self.held.len() as i64,
            clusters: self.held.iter().take(NAMED).cloned().collect(),
        })
    }

    /// Holds or allows each new removal, applies `approval`, and returns when to review again.
    pub fn review(
        &mut self,
        targets: &[RolloutTarget],
        limit: &RemovalLimit,
        approval: &str,
        now: Timestamp,
    ) -> Option<Timestamp> {
        let deselected: Vec<&RolloutTarget> =
            targets.iter().filter(|it| would_lose_objects(it)).collect();
        self.forget_all_but(&deselected, targets, now);
        self.approve(approval);
        if self.limit != *limit {
            self.limit = limit.clone();
            self.held.clear();
        }
        let (recreated, new): (Vec<&RolloutTarget>, Vec<&RolloutTarget>) = (deselected.into_iter())
            .filter(|it| !self.holds(&it.name) && !self.allows(&it.name))
            .partition(|it| it.is_recreated);
        self.held.extend(recreated.iter().map(|it| it.name.clone()));
        let quiet_at = new.iter().filter_map(|it| it.deselected_at).max()? + QUIET;
        let names = new.iter().map(|it| it.name.clone());
        if limit.is_off() {
            self.allowed.extend(names);
        } else if self.is_too_many(new.len(), targets) {
            self.held.extend(names);
        } else if now < quiet_at {
            return Some(quiet_at);
        } else {
            self.recent.extend(names.clone().map(|name| (name, now)));
            self.allowed.extend(names);
        }
        None
    }

    fn forget_all_but(
        &mut self,
        deselected: &[&RolloutTarget],
        targets: &[RolloutTarget],
        now: Timestamp,
    ) {
        let deselected: HashSet<&String> = deselected.iter().map(|it| &it.name).collect();
        self.held.retain(|name| deselected.contains(name));
        self.allowed.retain(|name| deselected.contains(name));
        self.recent.retain(|_, at| now.duration_since(*at) < WINDOW);
        for target in targets.iter().filter(|it| it.stage.is_some()) {
            self.recent.remove(&target.name);
        }
    }

    /// An approval that does not match is used up too, so that it cannot match a later mistake.
    fn approve(&mut self, request: &str) {
        if request.is_empty() || request == self.approved {
            return;
        }
        request.clone_into(&mut self.approved);
        if self
            .status()
            .is_some_and(|held| request.split('/').next() == Some(&held.id))
        {
            self.allowed.append(&mut self.held);
        }
    }

    fn is_too_many(&self, new: usize, targets: &[RolloutTarget]) -> bool {
        let live_targets = || {
            targets.iter().filter(|it| {
                it.work().is_some_and(|work| work.phase == Phase::Live) && !self.allows(&it.name)
            })
        };
        let before = live_targets().count() + self.recent.len();
        let takes_the_last = live_targets().all(|it| it.stage.is_none());
        takes_the_last || self.recent.len() + self.held.len() + new > self.limit.of(before)
    }
}

/// Deleting a work that no agent has heard of removes nothing.
fn would_lose_objects(target: &RolloutTarget) -> bool {
    target.stage.is_none()
        && target
            .work()
            .is_some_and(|work| work.phase == Phase::Live && work.attached)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_share_is_rounded_down_and_only_zero_allows_none() {
        for (limit, clusters, allowed) in [
            (json!(null), 3, 1),
            (json!(null), 299, 29),
            (json!("25%"), 3, 1),
            (json!("25%"), 11, 2),
            (json!("0%"), 300, 0),
            (json!(0), 300, 0),
            (json!(5), 3, 5),
        ] {
            let read: RemovalLimit = serde_json::from_value(limit.clone()).unwrap();
            assert_eq!(read.of(clusters), allowed, "{limit} of {clusters}");
        }
    }
}

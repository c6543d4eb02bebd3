//! Keeps a team's Addon away from what others have left under its name, and on its Team's executor.

use std::collections::HashSet;

use jiff::Timestamp;
use pennant_api::{Problem, Reason, addon::AddonStatus};

use super::AddonReconciler;
use crate::{
    controller::addon::{
        rollout::{History, Summary, status},
        sources::team,
    },
    model::Addon,
};

impl AddonReconciler {
    pub(super) fn is_name_taken(&self, addon: &Addon) -> bool {
        let history = &self.store.history;
        match addon.team() {
            Some(team) if history.revisions.is_empty() => {
                self.ctx.cache.has_work_outside(&self.name, team)
            }
            team => history.is_closed_to(&addon.meta.uid, team),
        }
    }

    /// Leaves alone the works and the history that an earlier Addon of this name has left behind.
    pub(super) async fn refuse_name(&mut self, addon: &Addon) -> Result<(), Problem> {
        if addon.meta.deleting {
            return self.remove_finalizer(addon).await.map(drop);
        }
        let message = "works from outside the team have this name; choose another";
        let summary = Summary::Stalled(Reason::OutsideTeam, message.to_owned());
        let (status, none) = (AddonStatus::default(), History::default());
        let status = status::finish(status, &summary, addon, &none, &[], Timestamp::now());
        self.write_status(addon, status).await
    }

    /// Forgets the renders that were made for another executor.
    pub(super) fn follow_team(&mut self, addon: &Addon) {
        let team = team::of(&self.ctx.cache, addon);
        if team != self.team {
            self.team = team;
            self.renders.keep_only(&HashSet::new());
        }
    }
}

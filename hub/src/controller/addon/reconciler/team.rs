//! Keeps a team's Addon away from what others have left under its name, and on its Team's executor.

use std::{collections::HashSet, sync::Arc};

use jiff::Timestamp;
use pennant_api::{
    Problem, Reason,
    addon::{AddonStatus, AddonTemplate},
};

use super::AddonReconciler;
use crate::{
    controller::addon::rollout::{History, Summary, status},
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
        let team = addon.team().and_then(|name| self.ctx.cache.team(name));
        let team = addon.team.clone().zip(team.map(|it| it.executor.clone()));
        if team != self.team {
            self.team = team;
            self.renders.keep_only(&HashSet::new());
        }
    }

    /// Returns the revision with the Team's present executor. A member could otherwise keep an
    /// earlier one in force, by holding the rollout or by failing it.
    pub(super) async fn confined_template(
        &mut self,
        revision: &str,
    ) -> Result<Arc<AddonTemplate>, Problem> {
        let mut template = self.store.template(&self.ctx, revision).await?;
        if let Some((team, executor)) = &self.team
            && (template.team.as_ref(), template.work.executor.as_ref())
                != (Some(team), Some(executor))
        {
            let own = Arc::make_mut(&mut template);
            (own.team, own.work.executor) = (Some(team.clone()), Some(executor.clone()));
        }
        Ok(template)
    }
}

//! Turns a plan's wishes into renders and writes.

use std::collections::HashSet;

use futures::StreamExt;
use jiff::{SignedDuration, Timestamp};
use pennant_api::{Problem, Reason, digest::Digest};

use super::Task;
use crate::addon::{
    member::{Member, Site},
    plan::{Plan, Standing, Wish},
    record::Addon,
    survey::Survey,
    workshop::Ticket,
    write,
    write::Write,
};

const WRITES_AT_ONCE: usize = 4;
/// After a restore every work needs one, and a pause must not wait for them all.
const UIDS_AT_ONCE: usize = 100;
const REMOVAL_RETRY: SignedDuration = SignedDuration::from_secs(5);

impl Task {
    /// Starts the renders that the plan needs. Returns the writes that are ready, and whether every
    /// work is known to be as it should.
    pub(super) async fn dispatch(
        &mut self,
        addon: &Addon,
        survey: &Survey,
        plan: &Plan,
    ) -> (Vec<(usize, Write)>, bool) {
        let (mut writes, mut settled, mut in_use) = (Vec::new(), true, HashSet::new());
        let option = || {
            addon
                .spec
                .as_ref()
                .and_then(|spec| spec.recipe.work.delete_option.clone())
        };
        for (n, (member, site)) in survey.members.iter().zip(&survey.sites).enumerate() {
            let wish = &plan.wishes[n];
            let revision = match wish {
                Some(Wish::Revision(revision)) => revision.clone(),
                Some(removal) => {
                    let again = self
                        .refusals
                        .get(&member.name)
                        .map(|(again, _)| *again)
                        .filter(|again| Timestamp::now() < *again);
                    if again.is_some() {
                        self.wake_at(again);
                        continue;
                    }
                    let write = if *removal == Wish::Empty {
                        Write::Empty(option())
                    } else {
                        Write::Delete(option())
                    };
                    writes.extend(
                        site.work
                            .as_ref()
                            .is_some_and(|work| !write.is_done(work))
                            .then_some((n, write)),
                    );
                    continue;
                }
                // It is only tried, to see whether the fault has gone.
                None if member.fault.is_some()
                    && member.stage.is_some()
                    && plan.standings[n] != Standing::Paused =>
                {
                    self.shelf.history.target().to_owned()
                }
                None => continue,
            };
            let Some(ticket) = self.ticket(&member.name, site, revision) else {
                continue;
            };
            in_use.insert(member.name.as_str());
            settled &= self.workshop.is_right(&member.name, &ticket);
            if let Some(prepared) = self
                .workshop
                .prepared(&member.name, &ticket)
                .filter(|_| wish.is_some())
            {
                writes.push((n, Write::Spec(Box::new(prepared.clone()))));
            } else if self.workshop.has_room() && self.workshop.lacks(&member.name, &ticket) {
                let recipe = self.shelf.recipe(&self.hub, &ticket.revision).await;
                recipe
                    .iter()
                    .for_each(|recipe| self.secrets.follow(&self.hub.client, recipe, &self.wake));
                self.workshop.start(&member.name, ticket, recipe, site);
            }
        }
        self.workshop.keep_only(&in_use);
        if writes.is_empty() {
            writes.extend(self.unrecorded_clusters(survey));
        }
        (writes, settled)
    }

    /// The selected clusters whose works were made for another ManagedCluster of their name.
    fn unrecorded_clusters(&mut self, survey: &Survey) -> Vec<(usize, Write)> {
        let is_due = |(_, (member, site)): &(usize, (&Member, &Site))| {
            let work = site
                .work
                .as_ref()
                .filter(|work| member.stage.is_some() && !work.deleting);
            work.is_some_and(|work| work.stamp.cluster_uid != site.cluster_uid)
        };
        let all = survey
            .members
            .iter()
            .zip(&survey.sites)
            .enumerate()
            .filter(is_due);
        let writes: Vec<_> = all
            .take(UIDS_AT_ONCE)
            .map(|(n, _)| (n, Write::ClusterUid))
            .collect();
        if !writes.is_empty() && Timestamp::now() < self.uids_retry_at {
            self.wake_at([self.uids_retry_at]);
            return Vec::new();
        }
        writes
    }

    /// Shows why a wish does not come true, where the plan does not know.
    pub(super) fn add_obstacles(&mut self, survey: &Survey, plan: &mut Plan) {
        let mut refusals = std::mem::take(&mut self.refusals);
        for ((member, wish), standing) in survey
            .members
            .iter()
            .zip(&plan.wishes)
            .zip(&mut plan.standings)
        {
            let obstacle = match wish {
                Some(Wish::Revision(revision)) if member.fault.is_none() => {
                    self.workshop.fault(&member.name, revision)
                }
                Some(Wish::Empty | Wish::Delete) => {
                    refusals.remove_entry(&member.name).map(|(name, refusal)| {
                        self.refusals
                            .entry(name)
                            .insert_entry(refusal)
                            .get()
                            .1
                            .clone()
                    })
                }
                _ => None,
            };
            match (obstacle, self.workshop.notice(&member.name)) {
                (Some(error), _) if !error.is_waiting() => {
                    *standing = Standing::Unrenderable(error)
                }
                (None, Some(notice)) if *standing == Standing::Queued => {
                    *standing = Standing::Updating(notice)
                }
                _ => {}
            }
        }
    }

    fn ticket(&self, cluster: &str, site: &Site, revision: String) -> Option<Ticket> {
        let work = site.work.as_ref().map(|work| {
            let stamp = &work.stamp;
            let digest = Digest::of_parts([
                &stamp.revision,
                &stamp.inputs,
                &stamp.capabilities,
                &stamp.spec,
                &work.digest,
            ]);
            // Only a chart is rendered otherwise once it is installed.
            (
                digest,
                work.spec.release.as_ref().map(|_| work.release),
                work.lacks_content,
            )
        });
        Some(Ticket {
            revision,
            facts: site.facts.as_ref()?.1,
            secrets: self.secrets.version(cluster),
            losses: self.hub.content_store.losses(),
            work,
        })
    }

    pub(super) async fn write_works(
        &mut self,
        addon: &Addon,
        survey: &Survey,
        writes: Vec<(usize, Write)>,
    ) {
        let hub = &*self.hub;
        let only_uids = writes
            .iter()
            .all(|(_, write)| matches!(write, Write::ClusterUid));
        let each = writes.into_iter().map(|(n, write)| async move {
            let (cluster, renders) = (&survey.members[n].name, matches!(write, Write::Spec(_)));
            (
                cluster,
                renders,
                write::perform(hub, addon, cluster, &survey.sites[n], write).await,
            )
        });
        let outcomes: Vec<_> = futures::stream::iter(each.collect::<Vec<_>>())
            .buffer_unordered(WRITES_AT_ONCE)
            .collect()
            .await;
        let mut newest = 0;
        for (cluster, renders, outcome) in outcomes {
            let error = match outcome {
                Ok(Some(version)) => {
                    newest = newest.max(version);
                    self.refusals.remove(cluster);
                    continue;
                }
                Err(error) if error.is_transient() && !error.is_conflict() => Problem::from(error),
                Err(error) if !error.is_conflict() && !error.is_not_found() => Problem::clipped(
                    Reason::WorkRefused,
                    format!("the hub's API server refuses the change to its work: {error}"),
                ),
                // The watch is about to show what has changed.
                Ok(None) | Err(_) => {
                    self.wake_at(
                        Timestamp::now()
                            .checked_add(SignedDuration::from_millis(500))
                            .ok(),
                    );
                    continue;
                }
            };
            match renders {
                true => self.workshop.refused(cluster, error),
                false if only_uids => self.uids_retry_at = Timestamp::now() + REMOVAL_RETRY,
                false => drop(
                    self.refusals
                        .insert(cluster.clone(), (Timestamp::now() + REMOVAL_RETRY, error)),
                ),
            }
            self.wake.notify_one();
        }
        self.hub.index.reached(newest).await;
    }
}

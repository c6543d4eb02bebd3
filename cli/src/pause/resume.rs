//! `pennant resume`. No pause is lifted until the edits have been shown, or the agent has their patches.

use anyhow::{bail, ensure};
use futures::StreamExt;
use pennant_api::{
    Reason, condition,
    condition::{APPLIED, PAUSED, STALLED},
    options::Patch,
    pause,
    pause::{Pause, Scope},
    text,
    text::printable,
};
use pennant_runtime::{
    client::{Meta, Request},
    paths,
    request::Query,
};
use serde::de::IgnoredAny;
use serde_json::json;

use super::{
    stake::{Reach, Stake, Surroundings},
    subject,
    subject::Subject,
};
use crate::{
    args::Resume,
    ask, hub,
    hub::{Hub, Progress, Work},
    output, patches,
    place::Place,
};

const DIFFS_AT_ONCE: usize = 16;

struct Resumption<'a> {
    hub: &'a Hub,
    args: &'a Resume,
    subject: Subject,
    own: Option<Pause>,
    around: Surroundings,
}

pub async fn resume(hub: &Hub, args: &Resume) -> anyhow::Result<()> {
    let subjects = Subject::all(hub, &args.subject).await?;
    let [addon @ Subject::Addon(name)] = &subjects[..] else {
        return resume_each(hub, args, subjects).await;
    };
    let (name, created) = (name.clone(), created_paused(hub, addon).await?);
    let is_spare = !created.is_empty() && addon.read(hub).await?.own.is_none();
    let all = subjects.into_iter().filter(|_| !is_spare).chain(created);
    resume_each(hub, args, all.collect()).await?;
    if hub.addon(&name).await?.spec.create_paused {
        let patch = json!({"spec": {"createPaused": null}});
        hub.send::<Meta>(Request::merge_patch(paths::addon_path(&name), &patch).metadata())
            .await?;
        // A stage that these resumes have let begin may have made more.
        resume_each(hub, args, created_paused(hub, &Subject::Addon(name)).await?).await?;
    }
    Ok(())
}

async fn resume_each(hub: &Hub, args: &Resume, subjects: Vec<Subject>) -> anyhow::Result<()> {
    let mut outcome = Ok(());
    for subject in subjects {
        let (own, around) = (
            subject.read(hub).await?.own,
            Surroundings::read(hub, &subject).await,
        );
        let resumed = Resumption {
            hub,
            args,
            subject,
            own,
            around,
        }
        .run()
        .await;
        // One work's trouble keeps no other paused.
        if resumed.is_err()
            && let Err(earlier) = std::mem::replace(&mut outcome, resumed)
        {
            output::note(&printable(&format!("error: {earlier:#}")));
        }
    }
    outcome
}

/// The works that an Addon's `createPaused` has paused.
async fn created_paused(hub: &Hub, addon: &Subject) -> anyhow::Result<Vec<Subject>> {
    let works = addon.works(hub).await?.into_iter();
    let is_untouched = |(_, work): &(Place, Work)| {
        let own = Pause::read(Scope::ManifestWork, work.metadata.annotations.as_ref());
        own.is_some_and(|own| own.by.as_deref() == Some(pause::CREATOR))
    };
    Ok(works
        .filter(is_untouched)
        .map(|(place, work)| Subject::Work(place, work.name().to_owned()))
        .collect())
}

impl Resumption<'_> {
    async fn run(&self) -> anyhow::Result<()> {
        let works = self.subject.works(self.hub).await?;
        let local: Vec<(Place, String, Vec<Pause>)> = (works.iter())
            .map(|(place, work)| {
                (
                    place.clone(),
                    work.name().to_owned(),
                    self.local_pauses(work),
                )
            })
            .filter(|(.., pauses)| !pauses.is_empty())
            .collect();
        let stakes = self.stakes(works).await;
        match self.args.keep {
            true => self.keep(&stakes).await?,
            false => self.confirm(&stakes)?,
        }
        ensure!(
            self.subject
                .read(self.hub)
                .await?
                .own
                .is_none_or(|now| Some(now) == self.own),
            "{} has been paused again meanwhile",
            self.subject.label()
        );
        // These go first: they can be refused, and then nothing has been discarded.
        for (place, name, pauses) in &local {
            ask::ask::<IgnoredAny>(
                self.hub,
                place,
                name,
                &Query::Resume {
                    pauses: pauses.clone(),
                },
            )
            .await?;
        }
        self.subject.annotate(self.hub, pause::lifted()).await?;
        let lifted: Vec<&Pause> = local.iter().flat_map(|(.., pauses)| pauses).collect();
        let works = hub::wait(self.args.subject.timeout, async || {
            self.acted_on(&lifted).await
        })
        .await?;
        self.report(&works, !lifted.is_empty())
    }

    /// Those that --also-local lifts.
    fn local_pauses(&self, work: &Work) -> Vec<Pause> {
        let is_lifted = |pause: &&Pause| {
            self.args.also_local && !pause.scope.is_on_hub() && pause.scope != self.subject.scope()
        };
        work.status
            .pauses
            .iter()
            .filter(is_lifted)
            .cloned()
            .collect()
    }

    /// `None` if the resume is about none of its edits.
    fn reach(&self, place: &Place, work: &Work) -> Option<Reach> {
        let (local, mut left) = (self.local_pauses(work), self.around.pauses(place, work));
        // A pause that stays can expire, so --keep does not count on it.
        left.retain(|pause| {
            !self.args.keep && pause.scope != self.subject.scope() && !local.contains(pause)
        });
        let reach = Reach::leaving(&left, self.args.also_local);
        let lifts = self.own.is_some() || !local.is_empty();
        (self.args.keep || (lifts && (reach.live || (reach.work && work.is_generated()))))
            .then_some(reach)
    }

    /// Every agent is asked, since what a status says of drift may be out of date.
    async fn stakes(&self, works: Vec<(Place, Work)>) -> Vec<Stake> {
        let reached = works
            .into_iter()
            .filter_map(|(place, work)| Some((self.reach(&place, &work)?, place, work)));
        let weigh = async |(reach, place, work): (Reach, Place, Work)| Stake {
            diff: reach.edits(self.hub, &place, &work).await,
            place,
            work,
            reach,
        };
        futures::stream::iter(reached)
            .map(weigh)
            .buffered(DIFFS_AT_ONCE)
            .collect()
            .await
    }

    fn confirm(&self, stakes: &[Stake]) -> anyhow::Result<()> {
        let mut loses = false;
        for stake in stakes {
            loses |= stake.show("Discarding")?;
            let doubts = stake.doubts();
            if !doubts.is_empty() {
                loses = true;
                output::note(&printable(&format!(
                    "Cannot show all that {} loses: {}",
                    stake.label(),
                    text::first_of(&doubts)
                )));
            }
        }
        let go_on = !loses
            || self.args.yes
            || output::confirm("Discard the edits and resume? --keep would keep them.")?;
        ensure!(go_on, "nothing was changed");
        Ok(())
    }

    async fn keep(&self, stakes: &[Stake]) -> anyhow::Result<()> {
        for stake in stakes {
            let doubts = stake.doubts();
            ensure!(
                doubts.is_empty(),
                "nothing was changed, since not all edits of {} can be read: {}",
                stake.label(),
                text::first_of(&doubts)
            );
            let refused = stake.obstacles();
            ensure!(
                refused.is_empty(),
                "nothing was changed, since --keep cannot keep {}. Make that change in the source, undo it, or give a live object a pause of its own with {}=true",
                text::first_of(&refused),
                pause::PAUSED
            );
        }
        let mut any = false;
        for stake in stakes {
            if stake.show("Keeping")? {
                any = true;
                self.store(stake).await?;
            }
        }
        if any {
            Ok(())
        } else {
            output::print("There are no edits to keep.")
        }
    }

    async fn store(&self, stake: &Stake) -> anyhow::Result<()> {
        let (hub, Stake { place, work, .. }) = (self.hub, stake);
        let mut all: Vec<Patch> = stake.all().flat_map(|edit| edit.patches.clone()).collect();
        // Edits to the work were made under its patches, and edits to live objects on top of them.
        let early = stake
            .diff
            .iter()
            .flat_map(|diff| &diff.work_edits)
            .map(|edit| edit.patches.len())
            .sum();
        let mut pauses = self.own.iter().chain(&work.status.pauses);
        patches::sign(
            hub,
            &mut all,
            pauses.find_map(|pause| pause.reason.as_deref()),
        )
        .await;
        let patched = patches::add(hub, place, work.name(), &all, early).await?;
        hub::wait(self.args.subject.timeout, async || {
            Ok(match stake.reach.edits(hub, place, &patched).await?.edits.first() {
                None => Progress::Done(()),
                Some(edit) => Progress::Waiting(format!("the patches are stored and the pause still holds, but {} has edits that they lack", edit.object)),
            })
        })
        .await?;
        patches::print_for_git(place, work, &all)
    }

    /// Gives the works once their agents have acted on the resume.
    async fn acted_on(&self, lifted: &[&Pause]) -> anyhow::Result<Progress<Vec<(Place, Work)>>> {
        let standing = self.subject.read(self.hub).await?;
        if standing.own.is_some() {
            bail!("{} has been paused again meanwhile", self.subject.label());
        }
        let is_lifted =
            |pause: &Pause| pause.scope == self.subject.scope() || lifted.contains(&pause);
        let is_pending = |work: &Work| {
            let paused = condition::find(&work.status.conditions, PAUSED);
            work.status.pauses.iter().any(is_lifted)
                || paused.is_some_and(|paused| paused.reason == Reason::Resuming)
        };
        let works = self.subject.works(self.hub).await?;
        let pending: Vec<Place> = works
            .iter()
            .filter(|(_, work)| is_pending(work))
            .map(|(place, _)| place.clone())
            .collect();
        if let Some(offline) = subject::all_offline(self.hub, &pending, self.subject.name()).await {
            bail!("the pause is lifted, but {offline}; it resumes when it is back");
        }
        Ok(
            match pending.is_empty() && !standing.acknowledged.iter().any(is_lifted) {
                true => Progress::Done(works),
                false => Progress::Waiting(
                    "the pause is lifted, but the agent has yet to act on that".to_owned(),
                ),
            },
        )
    }

    fn report(&self, works: &[(Place, Work)], lifted_local: bool) -> anyhow::Result<()> {
        let (label, mut others, mut stalls) = (self.subject.label(), Vec::new(), Vec::new());
        for (place, work) in works {
            let which = match self.subject {
                Subject::Work(..) => String::new(),
                Subject::Cluster(_) => format!("{}: ", work.name()),
                Subject::Addon(_) => format!("{}: ", place.name()),
            };
            let still = |pause| {
                format!(
                    "Still in force: {which}{}; {}",
                    Pause::describe(pause),
                    super::how_to_lift(pause, place, work.name())
                )
            };
            let pauses = self.around.pauses(place, work);
            others.extend(
                pauses
                    .iter()
                    .filter(|pause| pause.scope != self.subject.scope())
                    .map(still),
            );
            let conditions = &work.status.conditions;
            let stalled = condition::holds(conditions, STALLED)
                .filter(|_| condition::holds(conditions, APPLIED).is_none());
            let hint = patches::how_to_remove(place, work)
                .map(|how| format!("; {how}"))
                .unwrap_or_default();
            stalls.extend(stalled.map(|stalled| format!("{which}{}{hint}", stalled.message)));
        }
        output::print(
            &match (self.own.is_some() || lifted_local, others.is_empty()) {
                (true, true) => format!("Resumed {label}."),
                (true, false) => format!("Lifted the pause on {label}."),
                (false, _) => format!("There is no pause on {label} itself."),
            },
        )?;
        others
            .iter()
            .try_for_each(|line| output::print(&printable(line)))?;
        match (&self.subject, stalls.first()) {
            (Subject::Work(..), Some(stall)) => bail!("the work has stalled: {stall}"),
            _ => stalls
                .iter()
                .try_for_each(|stall| output::print(&printable(&format!("Stalled: {stall}")))),
        }
    }
}

//! `pennant resume`. No pause is lifted until the edits have been shown, or the agent has their patches.

use anyhow::{bail, ensure};
use futures::StreamExt;
use jiff::Timestamp;
use pennant_common::{
    api::{
        condition::{self, DRIFTED, PAUSED, STALLED},
        options::Patch,
    },
    diff::{Diff, ObjectDiff},
    pause::{self, Pause, Scope},
    request::Question,
    text::{self, printable},
};
use serde::de::IgnoredAny;

use super::subject::{self, Subject};
use crate::{
    args::Resume,
    ask,
    diff::{self, show},
    hub::{self, Hub, Progress, Work},
    output, patches,
    place::Place,
};

const DIFFS_AT_ONCE: usize = 8;

/// One work that the resume bears on.
struct Stake {
    place: Place,
    work: Work,
    /// Only the edits that the resume would discard.
    diff: anyhow::Result<Diff>,
}

struct Resumption<'a> {
    hub: &'a Hub,
    args: &'a Resume,
    subject: Subject,
    own: Option<Pause>,
}

pub async fn resume(hub: &Hub, args: &Resume) -> anyhow::Result<()> {
    for subject in Subject::all(hub, &args.subject).await? {
        let own = subject.read(hub).await?.own;
        Resumption {
            hub,
            args,
            subject,
            own,
        }
        .run()
        .await?;
    }
    Ok(())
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
                &Question::Lift {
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

    /// Whether the work can have edits that this resume is about.
    fn is_at_stake(&self, work: &Work) -> bool {
        let local = self.local_pauses(work);
        let stays = |pause: &Pause| {
            ![Scope::Object, self.subject.scope()].contains(&pause.scope) && !local.contains(pause)
        };
        let frees =
            (self.own.is_some() || !local.is_empty()) && !work.status.pauses.iter().any(stays);
        // Of many works, only those are asked that may have something to say.
        let may_differ = matches!(self.subject, Subject::Work(..))
            || condition::holds(&work.status.conditions, DRIFTED).is_some()
            || self.own.as_ref().is_some_and(Pause::is_render_only);
        (frees || self.args.keep) && may_differ
    }

    async fn stakes(&self, mut works: Vec<(Place, Work)>) -> Vec<Stake> {
        works.retain(|(_, work)| self.is_at_stake(work));
        let weigh = async |(place, work): (Place, Work)| Stake {
            diff: self.edits(&place, &work).await,
            place,
            work,
        };
        futures::stream::iter(works)
            .map(weigh)
            .buffered(DIFFS_AT_ONCE)
            .collect()
            .await
    }

    async fn edits(&self, place: &Place, work: &Work) -> anyhow::Result<Diff> {
        let mut diff = diff::fetch(self.hub, place, work).await?;
        diff.edits
            .retain(|edit| !edit.paused || self.args.also_local);
        Ok(diff)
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
            let refused: Vec<String> = stake
                .all()
                .filter_map(|edit| Some(format!("{}: {}", edit.object, edit.obstacle()?)))
                .collect();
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
            Ok(match self.edits(place, &patched).await?.edits.first() {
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
                || paused.is_some_and(|paused| paused.reason == pause::RESUMING)
        };
        let works = self.subject.works(self.hub).await?;
        let pending: Vec<Place> = works
            .iter()
            .filter(|(_, work)| is_pending(work))
            .map(|(place, _)| place.clone())
            .collect();
        if let Some(offline) = subject::all_offline(self.hub, &pending).await {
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
            others.extend(work.status.pauses.iter().map(still));
            stalls.extend(
                condition::holds(&work.status.conditions, STALLED)
                    .map(|stalled| format!("Stalled: {which}{}", stalled.message)),
            );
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
            .chain(&stalls)
            .try_for_each(|line| output::print(&printable(line)))
    }
}

impl Stake {
    fn label(&self) -> String {
        format!("{} on {}", self.work.name(), self.place.name())
    }

    fn all(&self) -> impl Iterator<Item = &ObjectDiff> {
        self.diff
            .iter()
            .flat_map(|diff| diff.work_edits.iter().chain(&diff.edits))
    }

    /// Why there may be more edits than are known.
    fn doubts(&self) -> Vec<String> {
        self.diff.as_ref().map_or_else(
            |error| vec![format!("{error:#}")],
            |diff| diff.errors.clone(),
        )
    }

    /// Returns whether there was anything to show.
    fn show(&self, doing: &str) -> anyhow::Result<bool> {
        let edits: Vec<ObjectDiff> = self.all().cloned().collect();
        diff::print(&show::section(
            &format!("{doing} these edits to {}", self.label()),
            &edits,
            Timestamp::now(),
        ))?;
        Ok(!edits.is_empty())
    }
}

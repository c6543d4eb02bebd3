//! Lifts a pause, but only after the edits have been shown or kept as patches.

use anyhow::{Result, bail, ensure};
use futures::StreamExt;
use jiff::SignedDuration;
use pennant_api::{
    Reason,
    condition::{self, APPLIED, PAUSED, STALLED},
    options::Patch,
    pause::{self, Pause},
    text::{self, printable},
};
use pennant_runtime::request::Query;
use serde::de::IgnoredAny;

use super::{
    discard_preview::{DiscardPreview, ParentPauses, ResumeScope},
    subject::{self, PauseSubject},
};
use crate::{
    client::{ClusterClient, Work},
    ops::{
        patches, query,
        target::Target,
        wait::{Progress, wait_for},
    },
    output,
};

const DIFFS_AT_ONCE: usize = 16;

pub struct ResumeOptions {
    pub keep: bool,
    pub also_local: bool,
    /// Discard edits without asking.
    pub yes: bool,
    /// The caller has just shown the edits.
    pub has_shown: bool,
    pub timeout: SignedDuration,
}

struct Resumer<'a> {
    client: &'a ClusterClient,
    options: &'a ResumeOptions,
    subject: PauseSubject,
    own: Option<Pause>,
    parents: ParentPauses,
}

pub async fn resume(
    client: &ClusterClient,
    subject: PauseSubject,
    options: &ResumeOptions,
) -> Result<()> {
    let resumer = Resumer {
        own: subject.read(client).await?.own,
        parents: ParentPauses::read(client, &subject).await,
        client,
        options,
        subject,
    };
    resumer.run().await
}

impl Resumer<'_> {
    async fn run(&self) -> Result<()> {
        let works = self.subject.works(self.client).await?;
        let local: Vec<(Target, String, Vec<Pause>)> = (works.iter())
            .map(|(target, work)| {
                (
                    target.clone(),
                    work.name().to_owned(),
                    self.local_pauses(work),
                )
            })
            .filter(|(.., pauses)| !pauses.is_empty())
            .collect();
        let previews = self.previews(works).await;
        match self.options.keep {
            true => self.keep(&previews).await?,
            false => self.confirm(&previews)?,
        }
        ensure!(
            self.subject
                .read(self.client)
                .await?
                .own
                .is_none_or(|now| Some(now) == self.own),
            "{} has been paused again meanwhile",
            self.subject.label()
        );
        // Lift local pauses first. The agent may refuse, and then nothing has been discarded.
        for (target, name, pauses) in &local {
            query::send::<IgnoredAny>(
                self.client,
                target,
                name,
                &Query::Resume {
                    pauses: pauses.clone(),
                },
            )
            .await?;
        }
        self.subject
            .annotate(self.client, pause::removal_patch())
            .await?;
        let lifted: Vec<&Pause> = local.iter().flat_map(|(.., pauses)| pauses).collect();
        let works = wait_for(self.options.timeout, async || self.acted_on(&lifted).await).await?;
        self.report(&works, !lifted.is_empty())
    }

    /// Returns the pauses that `--also-local` lifts.
    fn local_pauses(&self, work: &Work) -> Vec<Pause> {
        let is_lifted = |pause: &&Pause| {
            self.options.also_local
                && !pause.scope.is_on_hub()
                && pause.scope != self.subject.scope()
        };
        work.status
            .pauses
            .iter()
            .filter(is_lifted)
            .cloned()
            .collect()
    }

    /// Returns `None` if the resume affects none of the work's edits.
    fn scope(&self, target: &Target, work: &Work) -> Option<ResumeScope> {
        let (local, mut left) = (self.local_pauses(work), self.parents.pauses(target, work));
        // A remaining pause can expire, so --keep does not rely on it to preserve edits.
        left.retain(|pause| {
            !self.options.keep && pause.scope != self.subject.scope() && !local.contains(pause)
        });
        let scope = ResumeScope::with_remaining(&left, self.options.also_local);
        let lifts = self.own.is_some() || !local.is_empty();
        (self.options.keep || (lifts && (scope.live || (scope.work && work.is_generated()))))
            .then_some(scope)
    }

    /// Asks every agent for a diff, since the drift in a status may be out of date.
    async fn previews(&self, works: Vec<(Target, Work)>) -> Vec<DiscardPreview> {
        let reached = works
            .into_iter()
            .filter_map(|(target, work)| Some((self.scope(&target, &work)?, target, work)));
        let preview_of =
            async |(scope, target, work): (ResumeScope, Target, Work)| DiscardPreview {
                diff: scope.edits(self.client, &target, &work).await,
                target,
                work,
                scope,
            };
        futures::stream::iter(reached)
            .map(preview_of)
            .buffered(DIFFS_AT_ONCE)
            .collect()
            .await
    }

    /// Returns whether there are any edits.
    fn show(&self, preview: &DiscardPreview, doing: &str) -> Result<bool> {
        if !self.options.has_shown {
            preview.show(doing)?;
        }
        Ok(preview.all().next().is_some())
    }

    fn confirm(&self, previews: &[DiscardPreview]) -> Result<()> {
        let mut loses = false;
        for preview in previews {
            loses |= self.show(preview, "Discarding")?;
            let read_errors = preview.read_errors();
            if !read_errors.is_empty() {
                loses = true;
                output::note(&printable(&format!(
                    "Cannot show all that {} loses: {}",
                    preview.label(),
                    text::first_of(&read_errors)
                )));
            }
        }
        let question = "Discard the edits and resume? --keep would keep them.";
        output::confirm_unless(!loses || self.options.yes, question)
    }

    async fn keep(&self, previews: &[DiscardPreview]) -> Result<()> {
        for preview in previews {
            let read_errors = preview.read_errors();
            ensure!(
                read_errors.is_empty(),
                "nothing was changed, since not all edits of {} can be read: {}",
                preview.label(),
                text::first_of(&read_errors)
            );
            let refused = preview.obstacles();
            ensure!(
                refused.is_empty(),
                "nothing was changed, since --keep cannot keep {}. Make that change in the source, undo it, or give a live object a pause of its own with {}=true",
                text::first_of(&refused),
                pause::PAUSED
            );
        }
        let mut any = false;
        for preview in previews {
            if self.show(preview, "Keeping")? {
                any = true;
                self.store(preview).await?;
            }
        }
        if any {
            Ok(())
        } else {
            output::print("There are no edits to keep.")
        }
    }

    async fn store(&self, preview: &DiscardPreview) -> Result<()> {
        let (client, DiscardPreview { target, work, .. }) = (self.client, preview);
        let mut all: Vec<Patch> = preview
            .all()
            .flat_map(|edit| edit.patches.clone())
            .collect();
        // Edits to the ManifestWork go before its existing patches, and live edits after them.
        let early = preview
            .diff
            .iter()
            .flat_map(|diff| &diff.work_edits)
            .map(|edit| edit.patches.len())
            .sum();
        let mut pauses = self.own.iter().chain(&work.status.pauses);
        patches::set_author(
            client,
            &mut all,
            pauses.find_map(|pause| pause.reason.as_deref()),
        )
        .await;
        let patched = patches::add(client, target, work.name(), &all, early).await?;
        wait_for(self.options.timeout, async || {
            Ok(match preview.scope.edits(client, target, &patched).await?.edits.first() {
                None => Progress::Done(()),
                Some(edit) => Progress::Waiting(format!("the patches are stored and the pause still holds, but {} has edits that they lack", edit.object)),
            })
        })
        .await?;
        patches::print_for_git(target, work, &all)
    }

    /// Returns the works once their agents have acted on the resume.
    async fn acted_on(&self, lifted: &[&Pause]) -> Result<Progress<Vec<(Target, Work)>>> {
        let state = self.subject.read(self.client).await?;
        if state.own.is_some() {
            bail!("{} has been paused again meanwhile", self.subject.label());
        }
        let is_lifted =
            |pause: &Pause| pause.scope == self.subject.scope() || lifted.contains(&pause);
        let is_pending = |work: &Work| {
            let paused = condition::find(&work.status.conditions, PAUSED);
            work.status.pauses.iter().any(is_lifted)
                || paused.is_some_and(|paused| paused.reason == Reason::Resuming)
        };
        let works = self.subject.works(self.client).await?;
        let pending: Vec<Target> = works
            .iter()
            .filter(|(_, work)| is_pending(work))
            .map(|(target, _)| target.clone())
            .collect();
        if let Some(offline) =
            subject::all_offline(self.client, &pending, self.subject.name()).await
        {
            bail!("the pause is lifted, but {offline}; it resumes when it is back");
        }
        if pending.is_empty() && !state.acknowledged.iter().any(is_lifted) {
            return Ok(Progress::Done(works));
        }
        let what = "the pause is lifted, but the agent has yet to act on that";
        Ok(Progress::Waiting(what.to_owned()))
    }

    fn report(&self, works: &[(Target, Work)], lifted_local: bool) -> Result<()> {
        let (label, mut others, mut stalls) = (self.subject.label(), Vec::new(), Vec::new());
        for (target, work) in works {
            let which = match self.subject {
                PauseSubject::Work(..) => String::new(),
                PauseSubject::Cluster(_) => format!("{}: ", work.name()),
                PauseSubject::Addon(_) => format!("{}: ", target.name()),
            };
            let still = |pause| {
                format!(
                    "Still in force: {which}{}; {}",
                    Pause::describe(pause),
                    target.how_to_lift(pause, work.name())
                )
            };
            let pauses = self.parents.pauses(target, work);
            others.extend(
                pauses
                    .iter()
                    .filter(|pause| pause.scope != self.subject.scope())
                    .map(still),
            );
            let conditions = &work.status.conditions;
            let stalled = condition::find_true(conditions, STALLED)
                .filter(|_| condition::find_true(conditions, APPLIED).is_none());
            let hint = patches::how_to_remove(target, work)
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
            (PauseSubject::Work(..), Some(stall)) => bail!("the work has stalled: {stall}"),
            _ => stalls
                .iter()
                .try_for_each(|stall| output::print(&printable(&format!("Stalled: {stall}")))),
        }
    }
}

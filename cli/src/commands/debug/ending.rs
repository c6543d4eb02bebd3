//! Ends a session: shows the edits, and keeps them, discards them or leaves the work paused.

use anyhow::{Context, Result};
use jiff::Timestamp;
use pennant_api::{session::DebugSession, text::printable};
use pennant_manifest::diff::Diff;
use pennant_runtime::{client::Request, paths};

use super::DebugArgs;
use crate::{
    client::ClusterClient,
    flags::WorkArgs,
    ops::{
        diff::{self, show},
        pause::{
            resume::{self, ResumeOptions},
            subject::PauseSubject,
        },
        target::Target,
    },
    output,
};

#[derive(Clone, Copy, Debug, PartialEq)]
enum Choice {
    Keep,
    Discard,
    StayPaused,
}

impl Choice {
    /// With no answer, nothing is lost.
    fn of_edits(answer: &str) -> Option<Self> {
        match answer {
            "k" | "keep" => Some(Self::Keep),
            "d" | "discard" => Some(Self::Discard),
            "" | "s" | "stay" => Some(Self::StayPaused),
            _ => None,
        }
    }

    fn of_resume(answer: &str, by_default: bool) -> Option<Self> {
        match answer {
            "y" | "yes" => Some(Self::Discard),
            "" if by_default => Some(Self::Discard),
            "" | "n" | "no" => Some(Self::StayPaused),
            _ => None,
        }
    }
}

pub struct Ending<'a> {
    pub hub: &'a ClusterClient,
    pub args: &'a DebugArgs,
    pub subject: PauseSubject,
    /// The work had a pause before the session, which someone may still need.
    pub was_paused: bool,
    pub may_ask: bool,
}

impl Ending<'_> {
    pub async fn run(&self) -> Result<()> {
        let WorkArgs { name, cluster } = &self.args.work;
        let flags = format!("{name} --cluster {cluster}");
        let outcome = tokio::select! {
            outcome = Box::pin(self.review()) => outcome,
            () = output::interrupted() => {
                // The cursor is still after the question.
                output::note("");
                Ok(())
            }
        };
        let state = self.subject.read(self.hub).await;
        if state.is_ok_and(|state| state.own.is_none()) {
            return outcome;
        }
        output::note(&format!(
            "{name} stays paused on {cluster}. To end that, run one of:\n  \
             pennant resume {flags} --keep    # keeps the edits\n  \
             pennant resume {flags}           # discards them"
        ));
        // A script wants its command's exit code, and has lost nothing if the diff is missing.
        match outcome {
            Err(error) if !self.may_ask => {
                output::note(&printable(&format!("{error:#}")));
                Ok(())
            }
            other => other,
        }
    }

    async fn review(&self) -> Result<()> {
        if self.subject.read(self.hub).await?.own.is_none() {
            let WorkArgs { name, cluster } = &self.args.work;
            output::note(&format!(
                "The pause was lifted during the session. \
                 `pennant diff {name} --cluster {cluster} --discarded` shows any edits that this undid."
            ));
            return Ok(());
        }
        let mut shown = self.show_edits().await?;
        if !self.may_ask {
            return Ok(());
        }
        loop {
            let options = ResumeOptions {
                keep: match self.ask(&shown).await {
                    Choice::StayPaused => return Ok(()),
                    choice => choice == Choice::Keep,
                },
                also_local: false,
                yes: true,
                has_shown: true,
                timeout: self.args.timeout,
            };
            // The question may have been open for a long time, and others can edit too.
            if self.edits().await?.edits != shown.edits {
                output::note("The edits have changed meanwhile.");
                shown = self.show_edits().await?;
                continue;
            }
            let resumed = resume::resume(self.hub, self.subject.clone(), &options).await;
            match resumed {
                Err(error) if options.keep && self.subject.read(self.hub).await?.own.is_some() => {
                    output::note(&printable(&format!("error: {error:#}")));
                }
                other => return other,
            }
        }
    }

    async fn edits(&self) -> Result<Diff> {
        let WorkArgs { name, cluster } = &self.args.work;
        let (target, work) = (
            Target::Cluster(cluster.clone()),
            self.hub.work(cluster, name).await?,
        );
        (diff::fetch(self.hub, &target, &work).await).context("cannot show your edits")
    }

    /// Without a terminal, standard output is the command's.
    async fn show_edits(&self) -> Result<Diff> {
        let found = self.edits().await?;
        let edits = [&found.work_edits[..], &found.edits].concat();
        let title = format!("Edits to {}", self.subject.label());
        let lines = show::section(&title, &edits, Timestamp::now());
        match self.may_ask {
            true => diff::print(&lines)?,
            false => lines.iter().for_each(|line| output::note(&line.text)),
        }
        for error in &found.errors {
            output::note(&printable(&format!("Cannot show all edits: {error}")));
        }
        Ok(found)
    }

    async fn ask(&self, diff: &Diff) -> Choice {
        let others = self.other_people().await;
        for user in &others {
            output::note(&printable(&format!(
                "{user} has a session here too, and needs the pause."
            )));
        }
        let has_edits =
            !(diff.edits.is_empty() && diff.work_edits.is_empty() && diff.errors.is_empty());
        let resumes_by_default = others.is_empty() && !self.was_paused;
        let question = match (has_edits, resumes_by_default) {
            (true, _) => "[k]eep these edits, [d]iscard them, or [S]tay paused?",
            (false, true) => "There are no edits. Resume? [Y/n]",
            (false, false) => "There are no edits. Resume? [y/N]",
        };
        while let Some(answer) = output::ask(question).await {
            let choice = match has_edits {
                true => Choice::of_edits(&answer),
                false => Choice::of_resume(&answer, resumes_by_default),
            };
            if let Some(choice) = choice {
                return choice;
            }
        }
        // Ctrl-D does not end the question's line.
        output::note("");
        Choice::StayPaused
    }

    async fn other_people(&self) -> Vec<String> {
        let WorkArgs { name, cluster } = &self.args.work;
        let sessions = self
            .hub
            .list::<DebugSession>(Request::get(paths::sessions_path(cluster)));
        let (sessions, own) = tokio::join!(sessions, self.hub.user());
        let open = sessions
            .into_iter()
            .flatten()
            .filter(|it| it.is_open(Timestamp::now()) && it.spec.work == *name);
        let users = open.map(|it| it.spec.user);
        users.filter(|user| Some(user) != own.as_ref()).collect()
    }
}

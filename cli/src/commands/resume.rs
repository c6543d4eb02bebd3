//! `pennant resume`.

use anyhow::Result;
use clap::Args;
use pennant_api::{pause, text::printable};
use pennant_runtime::paths;
use serde_json::json;

use crate::{
    client::{ClusterClient, Work},
    flags::Connection,
    ops::{
        pause::{
            resume::{ResumeOptions, resume},
            subject::{PauseSubject, SubjectArgs},
        },
        target::Target,
    },
    output,
};

#[derive(Args)]
pub struct ResumeArgs {
    #[command(flatten)]
    pub subject: SubjectArgs,

    /// Turn the edits into patches of the work, so that they outlive the resume and upgrades
    #[arg(long)]
    pub keep: bool,

    /// Also lift the pauses that were set on the managed cluster, those on single objects too
    #[arg(long)]
    pub also_local: bool,

    /// Don't ask before discarding edits
    #[arg(short, long)]
    pub yes: bool,
}

pub async fn run(connection: &Connection, args: &ResumeArgs) -> Result<()> {
    let client = &args.subject.target.connect(connection).await?;
    let subjects = PauseSubject::all(client, &args.subject).await?;
    let [addon @ PauseSubject::Addon(name)] = &subjects[..] else {
        return resume_each(client, args, subjects).await;
    };
    let (name, created) = (name.clone(), works_created_paused(client, addon).await?);
    let addon_is_unpaused = !created.is_empty() && addon.read(client).await?.own.is_none();
    let all = subjects
        .into_iter()
        .filter(|_| !addon_is_unpaused)
        .chain(created);
    resume_each(client, args, all.collect()).await?;
    if client.addon(&name).await?.spec.create_paused {
        let patch = json!({"spec": {"createPaused": null}});
        client
            .merge_patch(&paths::addon_path(&name), &patch)
            .await?;
        // These resumes may have started the next stage, and so created more paused works.
        resume_each(
            client,
            args,
            works_created_paused(client, &PauseSubject::Addon(name)).await?,
        )
        .await?;
    }
    Ok(())
}

async fn resume_each(
    client: &ClusterClient,
    args: &ResumeArgs,
    subjects: Vec<PauseSubject>,
) -> Result<()> {
    let options = ResumeOptions {
        keep: args.keep,
        also_local: args.also_local,
        yes: args.yes,
        has_shown: false,
        timeout: args.subject.timeout,
    };
    let mut outcome = Ok(());
    for subject in subjects {
        let resumed = resume(client, subject, &options).await;
        // A failure on one work must not keep the others paused.
        if resumed.is_err()
            && let Err(earlier) = std::mem::replace(&mut outcome, resumed)
        {
            output::note(&printable(&format!("error: {earlier:#}")));
        }
    }
    outcome
}

/// Returns the works that an Addon's `createPaused` has paused.
async fn works_created_paused(
    client: &ClusterClient,
    addon: &PauseSubject,
) -> Result<Vec<PauseSubject>> {
    let works = addon.works(client).await?.into_iter();
    let is_untouched = |(_, work): &(Target, Work)| {
        let own = work.own_pause();
        own.is_some_and(|own| own.by.as_deref() == Some(pause::CREATOR))
    };
    Ok(works
        .filter(is_untouched)
        .map(|(target, work)| PauseSubject::Work(target, work.name().to_owned()))
        .collect())
}

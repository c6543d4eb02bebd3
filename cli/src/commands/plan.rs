//! `pennant plan`.

use std::{path::PathBuf, process::ExitCode};

use anyhow::{Context, Result, ensure};
use clap::{Args, ValueEnum};
use pennant_api::text::printable;
use pennant_render::pack::Manifest;
use pennant_runtime::request::plan::{Proposal, Push};

use crate::{
    client::ClusterClient,
    input,
    ops::plan::{self, markdown, show},
    output::{self, Format},
};

#[derive(Args)]
pub struct PlanArgs {
    /// A file, a directory with its subdirectories, or - for standard input
    #[arg(short, long, num_args = 1.., value_name = "PATH", required = true)]
    filename: Vec<PathBuf>,

    /// Also delete what the field manager has applied and the files no longer have
    #[arg(long)]
    prune: bool,

    /// The name that the files are applied under, such as kustomize-controller or argocd-controller
    #[arg(long, default_value = "kubectl", value_name = "NAME")]
    field_manager: String,

    /// Plan as if this branch of a Git source were at this commit, as after a merge
    #[arg(long, value_name = "URL#BRANCH=COMMIT", value_parser = push)]
    assume_push: Vec<Push>,

    /// Print JSON, or Markdown that fits a pull request comment
    #[arg(short, long, value_name = "FORMAT")]
    output: Option<PlanFormat>,
}

#[derive(Clone, Copy, ValueEnum)]
enum PlanFormat {
    Json,
    Markdown,
}

pub async fn run(hub: &ClusterClient, args: &PlanArgs) -> Result<ExitCode> {
    let all = input::read_files(&args.filename, true)?.into_iter();
    // Other objects stay on this machine, since they may be Secrets.
    let (own, others): (Vec<_>, Vec<_>) = all.partition(is_meant_for_pennant);
    ensure!(
        args.prune || !own.is_empty(),
        "the files have no Addon, ManagedCluster or ManifestWork"
    );
    let proposal = Proposal {
        objects: own.into_iter().map(|it| (it.place, it.object)).collect(),
        field_manager: Some(args.field_manager.clone()),
        prune: args.prune,
        pushes: args.assume_push.clone(),
        ..Proposal::default()
    };
    let mut plan = plan::ask(hub, &proposal)
        .await
        .map_err(|error| plan::explain(hub, error))?;
    plan.warnings.extend(others.iter().map(|it| {
        let kind = it.object["kind"].as_str().unwrap_or_default();
        printable(&format!("{}: this {kind} is no part of the plan", it.place))
    }));
    match args.output {
        None => output::print(&show::text(&plan)),
        Some(PlanFormat::Json) => output::data(Format::Json, &plan),
        Some(PlanFormat::Markdown) => output::print(&markdown::comment(
            &show::summary(&plan),
            &show::sections(&plan),
        )),
    }?;
    Ok(ExitCode::from(match plan.errors.is_empty() {
        true => u8::from(plan.has_changes()),
        false => 2,
    }))
}

fn push(text: &str) -> Result<Push> {
    let parts = text
        .split_once('#')
        .and_then(|(url, rest)| Some((url, rest.rsplit_once('=')?)));
    let (url, (branch, commit)) = parts.context("write it as URL#BRANCH=COMMIT")?;
    let is_hash = commit.len() == 40 && commit.bytes().all(|it| it.is_ascii_hexdigit());
    ensure!(is_hash, "give the whole hash of the commit");
    Ok(Push {
        url: url.into(),
        branch: branch.into(),
        commit: commit.to_lowercase(),
    })
}

/// A slip in the kind or in the group must be an error, and not an object that is passed over.
fn is_meant_for_pennant(Manifest { object, .. }: &Manifest) -> bool {
    let text = |field: &str| object[field].as_str().unwrap_or_default();
    text("apiVersion").starts_with("pennant")
        || ["Addon", "ManagedCluster", "ManifestWork", "Team"].contains(&text("kind"))
}

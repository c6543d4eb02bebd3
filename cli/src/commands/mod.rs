//! The subcommands. Each has a module with its flags and a `run`, and none imports another.

mod backup;
mod cluster;
mod completion;
mod crds;
mod debug;
mod deploy;
mod diff;
mod doctor;
mod edit;
mod events;
mod import;
mod install;
mod kubectl;
mod logs;
mod pause;
mod pauses;
mod plan;
mod remove;
mod render;
mod resume;
mod rollout;
mod status;
mod token;
mod ui;
mod uninstall;
mod why;

use std::process::ExitCode;

use anyhow::Result;
use clap::{CommandFactory, Parser, Subcommand};

use self::{
    backup::{
        BackupArgs,
        restore::{self, RestoreArgs},
    },
    cluster::ClusterCommand,
    completion::CompletionArgs,
    crds::CrdsArgs,
    debug::DebugArgs,
    deploy::args::DeployArgs,
    diff::DiffArgs,
    doctor::DoctorArgs,
    edit::EditArgs,
    events::EventsArgs,
    import::ImportCommand,
    install::InstallCommand,
    kubectl::KubectlArgs,
    logs::LogsArgs,
    pause::PauseArgs,
    pauses::PausesArgs,
    plan::PlanArgs,
    remove::RemoveArgs,
    render::RenderArgs,
    resume::ResumeArgs,
    rollout::RolloutCommand,
    status::StatusArgs,
    token::TokenCommand,
    ui::UiArgs,
    uninstall::UninstallCommand,
    why::WhyArgs,
};
use crate::{client::ClusterClient, flags::Connection, ops::offered};

/// Keeps addons running on a fleet of Kubernetes clusters, and pauses them so you can debug.
#[derive(Parser)]
#[command(version)]
pub struct Cli {
    #[command(flatten)]
    pub connection: Connection,
    #[command(subcommand)]
    pub command: Command,
}

#[derive(Subcommand)]
pub enum Command {
    /// Deliver manifests to one cluster, or manifests or a chart to many
    // The name comes first, because -f takes every word that follows it.
    #[command(
        override_usage = "pennant deploy <NAME> <-f <PATH>...|-k <DIR>|--chart <REF>|--empty> \
<--cluster <CLUSTER>|-l <SELECTOR>|--all-clusters> [OPTIONS]"
    )]
    #[command(after_help = "Examples:
  pennant deploy logging -f manifests/ --cluster edge-1 --namespace logging --wait
  pennant deploy logging -k overlays/prod --selector env=prod --dry-run
  pennant deploy cert-manager --all-clusters --namespace cert-manager \\
    --chart oci://quay.io/jetstack/charts/cert-manager --version v1.19.0 --set crds.enabled=true")]
    Deploy(Box<DeployArgs>),
    /// Show what applying files of Addons, clusters, works and Teams would do; it changes nothing
    #[command(
        after_help = "It exits with 0 for no change, 1 for changes, and 2 if anything would fail.

Examples:
  pennant plan -f fleet/
  pennant plan -f fleet/ --prune -o markdown"
    )]
    Plan(PlanArgs),
    /// Delete a work or an Addon, and what it applied
    #[command(
        after_help = "Examples:\n  pennant remove logging --cluster edge-1\n  pennant remove cert-manager --all-clusters --keep"
    )]
    Remove(RemoveArgs),
    /// Print what an Addon gives one cluster
    #[command(after_help = "Example:\n  pennant render cert-manager --cluster edge-1")]
    Render(RenderArgs),
    /// Follow and steer an Addon's rollout
    #[command(
        subcommand,
        after_help = "Examples:\n  pennant rollout status cert-manager\n  pennant rollout undo cert-manager"
    )]
    Rollout(RolloutCommand),
    /// Show clusters and works, or one work in full
    #[command(after_help = "Examples:
  pennant status --watch
  pennant status logging -l env=prod
  pennant status logging --cluster edge-1
  pennant status --local")]
    Status(StatusArgs),
    /// Say what keeps a work from being Ready and current on a cluster
    #[command(after_help = "Example:\n  pennant why logging --cluster edge-1")]
    Why(WhyArgs),
    /// List what has happened: revisions, stages, halts, removals, pauses and lost connections
    #[command(
        after_help = "Examples:\n  pennant events\n  pennant events logging --cluster edge-1"
    )]
    Events(EventsArgs),
    /// Print the logs of a work's pods, through its agent
    #[command(after_help = "Examples:
  pennant logs logging --cluster edge-1 -f
  pennant logs logging --cluster edge-1 --previous -c collector")]
    Logs(LogsArgs),
    /// Pause an addon on one cluster, and open a shell in which kubectl works within it
    #[command(after_help = "Examples:
  pennant debug logging --cluster edge-1 --reason 'chasing a leak'
  pennant debug logging --cluster edge-1 --for 4h -- k9s")]
    Debug(DebugArgs),
    /// Run one kubectl command within an addon, through the hub
    #[command(after_help = "Examples:
  pennant kubectl logging --cluster edge-1 -- get pods
  pennant kubectl logging --cluster edge-1 -- exec -it deploy/collector -- sh")]
    Kubectl(KubectlArgs),
    /// Stop the agent from writing, so that you can edit by hand
    #[command(after_help = "Examples:
  pennant pause logging --cluster edge-1 --for 2h --reason 'chasing a leak'
  pennant pause logging --all-clusters
  pennant pause --cluster edge-1
  pennant pause logging --local")]
    Pause(PauseArgs),
    /// Show hand edits, and the hub's changes that are waiting
    #[command(
        after_help = "It exits with 0 if nothing differs, 1 if something does, and 2 on an error.

Examples:
  pennant diff logging --cluster edge-1
  pennant diff logging --local --discarded"
    )]
    Diff(DiffArgs),
    /// Change one object in $EDITOR, and store the change as a patch for this cluster
    #[command(
        after_help = "Example:\n  pennant edit logging --cluster edge-1 deploy/collector --reason 'more logs'"
    )]
    Edit(EditArgs),
    /// Lift a pause, and discard or keep the edits made under it
    #[command(after_help = "Examples:
  pennant resume logging --cluster edge-1
  pennant resume logging --cluster edge-1 --keep
  pennant resume logging --local --keep")]
    Resume(ResumeArgs),
    /// List every pause, patch and open session: who, why, and until when
    #[command(after_help = "Example:\n  pennant pauses -o wide")]
    Pauses(PausesArgs),
    /// Serve a read-only dashboard on this machine
    #[command(after_help = "Example:\n  pennant ui --port 8484")]
    Ui(UiArgs),
    /// Put the hub on this cluster, or upgrade it
    #[command(
        subcommand,
        after_help = "Example:\n  pennant install hub --image registry.example.com/pennant:0.2.0 --service-type LoadBalancer"
    )]
    Install(InstallCommand),
    /// Take the hub off this cluster
    #[command(subcommand, after_help = "Example:\n  pennant uninstall hub")]
    Uninstall(UninstallCommand),
    /// Find what is wrong with the hub or the agent on a cluster, and say what to do
    #[command(after_help = "It exits with 1 if it finds a fault.

Examples:
  pennant doctor
  pennant doctor --context edge-1 --hub-context management")]
    Doctor(DoctorArgs),
    /// Add, list and remove clusters
    #[command(
        subcommand,
        after_help = "Examples:\n  pennant cluster join edge-1 --context edge-1\n  pennant cluster list\n  pennant cluster remove edge-1"
    )]
    Cluster(ClusterCommand),
    /// Manage join tokens
    #[command(
        subcommand,
        after_help = "Example:\n  pennant token create edge-1 > edge-1.token"
    )]
    Token(TokenCommand),
    /// Save all of the hub's state to an encrypted file, its CA and Secrets included
    #[command(
        after_help = "Examples:\n  pennant backup hub.backup --recipient age1...\n  pennant backup hub.backup --passphrase"
    )]
    Backup(BackupArgs),
    /// Fill a new hub from a backup; every cluster comes back paused
    #[command(after_help = "Example:\n  pennant restore hub.backup --identity key.txt")]
    Restore(RestoreArgs),
    /// Print another tool's objects as Pennant's; it changes nothing
    #[command(
        subcommand,
        after_help = "Example:\n  pennant import ocm -f addon/ > pennant.yaml"
    )]
    Import(ImportCommand),
    /// Print the CRDs for a managed cluster, or the CRDs and admission policies for the hub
    #[command(after_help = "Example:\n  pennant crds hub | kubectl apply --server-side -f -")]
    Crds(CrdsArgs),
    /// Print a completion script for a shell
    #[command(after_help = "Example:\n  source <(pennant completion bash)")]
    Completion(CompletionArgs),
}

pub async fn run(cli: Cli) -> Result<ExitCode> {
    let connection = &cli.connection;
    offered::aim_at(connection);
    let hub = || ClusterClient::connect(connection);
    match &cli.command {
        Command::Deploy(args) => deploy::run(connection, args).await,
        Command::Plan(args) => return plan::run(&hub().await?, args).await,
        Command::Remove(args) => remove::run(&hub().await?, args).await,
        Command::Render(args) => render::run(&hub().await?, args).await,
        Command::Rollout(command) => rollout::run(&hub().await?, command).await,
        Command::Status(args) => status::run(connection, args).await,
        Command::Why(args) => why::run(&hub().await?, args).await,
        Command::Events(args) => events::run(&hub().await?, args).await,
        Command::Logs(args) => logs::run(&hub().await?, args).await,
        Command::Debug(args) => return debug::run(connection, args).await,
        Command::Kubectl(args) => return kubectl::run(&hub().await?, args).await,
        Command::Pause(args) => pause::run(connection, args).await,
        Command::Diff(args) => return diff::run(connection, args).await,
        Command::Edit(args) => edit::run(&hub().await?, args).await,
        Command::Resume(args) => resume::run(connection, args).await,
        Command::Pauses(args) => pauses::run(&hub().await?, args).await,
        Command::Ui(args) => ui::run(hub().await?, args).await,
        Command::Install(InstallCommand::Hub(args)) => install::run(connection, args).await,
        Command::Uninstall(UninstallCommand::Hub(args)) => uninstall::run(connection, args).await,
        Command::Doctor(args) => return doctor::run(connection, args).await,
        Command::Cluster(command) => cluster::run(connection, command).await,
        Command::Token(command) => token::run(&hub().await?, command).await,
        Command::Backup(args) => backup::run(&hub().await?, args).await,
        Command::Restore(args) => restore::run(&hub().await?, args).await,
        Command::Import(ImportCommand::Ocm(args)) => return import::run(connection, args).await,
        Command::Crds(args) => crds::run(args),
        Command::Completion(args) => completion::run(Cli::command(), args),
    }
    .map(|()| ExitCode::SUCCESS)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_pause_and_a_token_must_last_but_a_wait_need_not() {
        let parses = |line: &str, time| Cli::try_parse_from(line.split(' ').chain([time])).is_ok();
        for line in [
            "pennant pause --cluster a --for",
            "pennant token create a --ttl",
        ] {
            assert!(parses(line, "1s") && !parses(line, "0s"), "{line}");
        }
        assert!(parses("pennant rollout status a --timeout", "0s"));
    }

    #[test]
    fn rollout_has_the_subcommands_that_its_messages_name() {
        for verb in ["status", "history", "undo", "promote", "retry", "approve"] {
            let parsed = Cli::try_parse_from(["pennant", "rollout", verb, "a"]);
            assert!(parsed.is_ok(), "{verb}");
        }
    }

    #[test]
    fn every_command_has_examples_and_they_parse() {
        for command in <Cli as clap::CommandFactory>::command().get_subcommands() {
            let help = command
                .get_after_help()
                .unwrap()
                .to_string()
                .replace("\\\n", "");
            let examples: Vec<&str> = help
                .lines()
                .filter_map(|line| line.split_once("pennant "))
                .map(|(_, rest)| rest)
                .collect();
            assert!(!examples.is_empty(), "{command}");
            for example in examples {
                let line = example
                    .split(['|', '>', ')'])
                    .next()
                    .unwrap()
                    .replace(" '", " ");
                let end = line.find("--reason").unwrap_or(line.len());
                let parsed = Cli::try_parse_from(
                    ["pennant"]
                        .into_iter()
                        .chain(line[..end].split_whitespace()),
                );
                assert!(parsed.is_ok(), "{example}");
            }
        }
    }
}

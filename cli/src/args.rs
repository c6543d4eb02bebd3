//! Commands and flags.

use std::path::PathBuf;

use clap::{Args, Parser, Subcommand, ValueEnum};
use jiff::{SignedDuration, Span, SpanRelativeTo};
use pennant_common::{api::Side, names};

/// Keeps addons running on a fleet of Kubernetes clusters, and pauses them so you can debug.
#[derive(Parser)]
#[command(version)]
pub struct Cli {
    #[command(flatten)]
    pub connection: Connection,
    #[command(subcommand)]
    pub command: Command,
}

#[derive(Args)]
#[command(next_help_heading = "Management cluster")]
pub struct Connection {
    /// Kubeconfig to use, in place of KUBECONFIG
    #[arg(long, global = true, env = "PENNANT_KUBECONFIG", value_name = "FILE")]
    pub kubeconfig: Option<PathBuf>,

    /// Context to use, in place of the current one
    #[arg(long, global = true, env = "PENNANT_CONTEXT", value_name = "NAME")]
    pub context: Option<String>,

    /// Namespace that the hub runs in
    #[arg(long, global = true, env = "PENNANT_HUB_NAMESPACE", default_value = names::DEFAULT_NAMESPACE, value_parser = label, value_name = "NAME")]
    pub hub_namespace: String,
}

#[derive(Subcommand)]
pub enum Command {
    /// Deliver manifests to a cluster
    #[command(
        after_help = "Example:\n  pennant deploy logging -f manifests/ --cluster edge-1 --namespace logging --wait"
    )]
    Deploy(Deploy),
    /// Delete a work, and what it applied
    #[command(after_help = "Example:\n  pennant remove logging --cluster edge-1")]
    Remove(Remove),
    /// Show clusters and works, or one work in full
    #[command(
        after_help = "Examples:\n  pennant status\n  pennant status logging --cluster edge-1"
    )]
    Status(Status),
    /// Stop the agent from writing, so that you can edit by hand
    #[command(
        after_help = "Example:\n  pennant pause logging --cluster edge-1 --for 2h --reason 'chasing a leak'"
    )]
    Pause(Pause),
    /// Lift a pause; the agent undoes your edits
    #[command(after_help = "Example:\n  pennant resume logging --cluster edge-1")]
    Resume(Subject),
    /// Manage join tokens
    #[command(subcommand)]
    Token(TokenCommand),
    /// Print the CRDs for the hub or for a managed cluster
    #[command(after_help = "Example:\n  pennant crds hub | kubectl apply --server-side -f -")]
    Crds { side: Side },
}

#[derive(Subcommand)]
pub enum TokenCommand {
    /// Print a token that lets one agent join, and create its ManagedCluster if need be
    #[command(after_help = "Example:\n  pennant token create edge-1 > edge-1.token")]
    Create(CreateToken),
}

#[derive(Args)]
pub struct CreateToken {
    /// The cluster that the agent will be
    #[arg(value_parser = label)]
    pub cluster: String,

    /// How long the token can be used
    #[arg(long, env = "PENNANT_TTL", default_value = "24h", value_parser = duration, value_name = "TIME")]
    pub ttl: SignedDuration,
}

#[derive(Clone, Copy, ValueEnum)]
pub enum Format {
    Yaml,
    Json,
}

#[derive(Args)]
pub struct Deploy {
    /// The work's name
    #[arg(value_parser = work_name)]
    pub name: String,

    /// A file, a directory of .yaml, .yml and .json files, or - for standard input
    #[arg(short, long, num_args = 1.., value_name = "PATH", required_unless_present_any = ["kustomize", "empty"])]
    pub filename: Vec<PathBuf>,

    /// Read the directories of -f with their subdirectories
    #[arg(short = 'R', long)]
    pub recursive: bool,

    /// A directory with a kustomization
    #[arg(short, long, value_name = "DIR", conflicts_with = "filename")]
    pub kustomize: Option<PathBuf>,

    /// Allow input with no objects, which removes everything that the work applied
    #[arg(long)]
    pub empty: bool,

    /// The cluster to deliver to
    #[arg(long, env = "PENNANT_CLUSTER", value_parser = label)]
    pub cluster: String,

    /// Namespace for objects that name none [default: the work's current one, else default]
    #[arg(short, long, value_parser = label)]
    pub namespace: Option<String>,

    /// Wait until the work is Ready, and fail if it stalls
    #[arg(long, conflicts_with = "dry_run")]
    pub wait: bool,

    /// How long to wait
    #[arg(long, env = "PENNANT_TIMEOUT", default_value = "5m", value_parser = duration, value_name = "TIME")]
    pub timeout: SignedDuration,

    /// Check everything and write nothing
    #[arg(long)]
    pub dry_run: bool,

    /// Print the ManifestWork
    #[arg(short, long, value_name = "FORMAT")]
    pub output: Option<Format>,
}

#[derive(Args)]
pub struct Remove {
    /// The work's name
    #[arg(value_parser = work_name)]
    pub name: String,

    /// The cluster to remove it from
    #[arg(long, env = "PENNANT_CLUSTER", value_parser = label)]
    pub cluster: String,

    /// Delete the work and leave its objects running
    #[arg(long)]
    pub keep: bool,

    /// How long to wait for the agent
    #[arg(long, env = "PENNANT_TIMEOUT", default_value = "5m", value_parser = duration, value_name = "TIME")]
    pub timeout: SignedDuration,
}

#[derive(Args)]
pub struct Status {
    /// Show only works of this name
    #[arg(value_parser = work_name)]
    pub name: Option<String>,

    /// Show only this cluster
    #[arg(long, env = "PENNANT_CLUSTER", value_parser = label)]
    pub cluster: Option<String>,
}

/// A work, or a whole cluster.
#[derive(Args)]
pub struct Subject {
    /// The work's name; without it, the whole cluster
    #[arg(value_parser = work_name)]
    pub name: Option<String>,

    /// The cluster
    #[arg(long, env = "PENNANT_CLUSTER", value_parser = label)]
    pub cluster: String,

    /// How long to wait for the agent
    #[arg(long, env = "PENNANT_TIMEOUT", default_value = "1m", value_parser = duration, value_name = "TIME")]
    pub timeout: SignedDuration,
}

#[derive(Args)]
pub struct Pause {
    #[command(flatten)]
    pub subject: Subject,

    /// End the pause after this long, such as 30m, 2h or 1d
    #[arg(long = "for", value_parser = duration, value_name = "TIME")]
    pub duration: Option<SignedDuration>,

    /// Why, for whoever finds the pause
    #[arg(long, value_name = "TEXT")]
    pub reason: Option<String>,
}

fn label(text: &str) -> Result<String, &'static str> {
    (names::is_label(text).then(|| text.to_owned()))
        .ok_or("use at most 63 lower-case letters, digits and hyphens")
}

fn work_name(text: &str) -> Result<String, &'static str> {
    (names::is_work_name(text).then(|| text.to_owned()))
        .ok_or("use at most 63 lower-case letters, digits, hyphens and dots")
}

fn duration(text: &str) -> Result<SignedDuration, &'static str> {
    const TEN_YEARS: SignedDuration = SignedDuration::from_hours(24 * 3650);
    let span = text.parse::<Span>().ok();
    (span.and_then(|span| span.to_duration(SpanRelativeTo::days_are_24_hours()).ok()))
        .filter(|time| time.is_positive() && *time <= TEN_YEARS)
        .ok_or("use a time such as 90s, 30m, 2h or 7d, of at most ten years")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn times_take_days_and_must_be_positive() {
        assert_eq!(duration("1d2h"), Ok(SignedDuration::from_hours(26)));
        for bad in ["0s", "-1h", "2", "soon", "1y", "9999999h"] {
            assert!(duration(bad).is_err(), "{bad}");
        }
    }
}

//! The flags of the commands for looking at a fleet and debugging it.

use anyhow::anyhow;
use clap::{Args, Subcommand, ValueEnum};
use jiff::SignedDuration;
use pennant_api::text::duration;

use super::{Format, Join, Leave, label, lifetime, work_name};

/// How to print what is otherwise a table.
#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum Listing {
    Json,
    Yaml,
    /// More columns, and nothing cut short
    Wide,
}

#[derive(Args)]
pub struct Output {
    /// Print data, or a wider table
    #[arg(short, long, value_name = "FORMAT")]
    output: Option<Listing>,
}

impl Output {
    pub fn data(&self) -> Option<Format> {
        match self.output? {
            Listing::Json => Some(Format::Json),
            Listing::Yaml => Some(Format::Yaml),
            Listing::Wide => None,
        }
    }

    pub fn is_wide(&self) -> bool {
        self.output == Some(Listing::Wide)
    }
}

#[derive(Args)]
pub struct Where {
    /// The cluster [env: PENNANT_CLUSTER]
    #[arg(long, value_parser = label)]
    cluster: Option<String>,

    /// The kubeconfig is the managed cluster's own; do without the hub
    #[arg(long, conflicts_with = "cluster")]
    pub local: bool,
}

impl Where {
    /// The variable is read here, since to clap it would conflict with the other ways to say where.
    pub fn cluster(&self) -> anyhow::Result<Option<String>> {
        let variable = std::env::var("PENNANT_CLUSTER")
            .ok()
            .filter(|name| !name.is_empty() && !self.local);
        match (&self.cluster, variable) {
            (None, Some(name)) => label(&name)
                .map(Some)
                .map_err(|cause| anyhow!("PENNANT_CLUSTER: {cause}")),
            (given, _) => Ok(given.clone()),
        }
    }
}

/// One work, through the hub.
#[derive(Args)]
pub struct OnCluster {
    /// The name of the work or the Addon
    #[arg(value_parser = work_name)]
    pub name: String,

    /// The cluster
    #[arg(long, env = "PENNANT_CLUSTER", value_parser = label)]
    pub cluster: String,
}

#[derive(Args)]
pub struct Status {
    /// Show only works of this name
    #[arg(value_parser = work_name)]
    pub name: Option<String>,

    #[command(flatten)]
    pub place: Where,

    /// Keep showing it as it changes
    #[arg(short, long)]
    pub watch: bool,

    #[command(flatten)]
    pub output: Output,
}

/// A work, a whole cluster or a whole Addon.
#[derive(Args)]
pub struct Subject {
    /// The name of the work or the Addon; without it, the whole cluster
    #[arg(value_parser = work_name)]
    pub name: Option<String>,

    #[command(flatten)]
    pub place: Where,

    /// The Addon, on every cluster
    #[arg(long, requires = "name", conflicts_with_all = ["cluster", "local"])]
    pub all_clusters: bool,

    /// How long to wait for the agent
    #[arg(long, env = "PENNANT_TIMEOUT", default_value = "1m", value_parser = duration, value_name = "TIME")]
    pub timeout: SignedDuration,
}

#[derive(Args)]
pub struct Pause {
    #[command(flatten)]
    pub subject: Subject,

    /// End the pause after this long, such as 30m, 2h or 1d
    #[arg(long = "for", value_parser = lifetime, value_name = "TIME")]
    pub duration: Option<SignedDuration>,

    /// Why, for whoever finds the pause
    #[arg(long, value_name = "TEXT")]
    pub reason: Option<String>,

    /// Stop only the Addon from regenerating the work, so that edits to the work are delivered
    #[arg(long, conflicts_with = "local")]
    pub render_only: bool,
}

#[derive(Args)]
pub struct Resume {
    #[command(flatten)]
    pub subject: Subject,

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

#[derive(Args)]
pub struct Diff {
    /// The work's name
    #[arg(value_parser = work_name)]
    pub name: String,

    #[command(flatten)]
    pub place: Where,

    /// Show the edits that the last resume discarded
    #[arg(long)]
    pub discarded: bool,

    /// Print it as data
    #[arg(short, long, value_name = "FORMAT")]
    pub output: Option<Format>,
}

#[derive(Args)]
pub struct Edit {
    #[command(flatten)]
    pub work: OnCluster,

    /// The object, as in deploy/collector
    #[arg(value_parser = object, value_name = "KIND/OBJECT")]
    pub object: (String, String),

    /// The object's namespace, if the work has several of that name
    #[arg(short, long, value_parser = label)]
    pub namespace: Option<String>,

    /// Why, for whoever finds the patch
    #[arg(long, value_name = "TEXT")]
    pub reason: Option<String>,

    /// How long to wait for the agent
    #[arg(long, env = "PENNANT_TIMEOUT", default_value = "1m", value_parser = duration, value_name = "TIME")]
    pub timeout: SignedDuration,
}

fn object(text: &str) -> Result<(String, String), &'static str> {
    let parts = text
        .split_once('/')
        .filter(|(kind, name)| !kind.is_empty() && !name.is_empty());
    parts
        .map(|(kind, name)| (kind.to_owned(), name.to_owned()))
        .ok_or("use KIND/OBJECT, as in deploy/collector")
}

#[derive(Args)]
pub struct Logs {
    #[command(flatten)]
    pub work: OnCluster,

    /// Keep printing, from new pods too
    #[arg(short, long)]
    pub follow: bool,

    /// Print the logs of the containers' previous runs
    #[arg(short, long, conflicts_with = "follow")]
    pub previous: bool,

    /// Only containers of this name
    #[arg(short, long, value_parser = label)]
    pub container: Option<String>,

    /// How many recent lines of each container to start with; -1 for all
    #[arg(
        long,
        default_value = "200",
        allow_negative_numbers = true,
        value_name = "LINES"
    )]
    pub tail: i64,
}

#[derive(Args)]
pub struct Why {
    #[command(flatten)]
    pub work: OnCluster,

    /// Print it as data
    #[arg(short, long, value_name = "FORMAT")]
    pub output: Option<Format>,
}

#[derive(Args)]
pub struct Pauses {
    /// Only those that bear on this cluster
    #[arg(long, value_parser = label)]
    pub cluster: Option<String>,

    #[command(flatten)]
    pub output: Output,
}

#[derive(Subcommand)]
pub enum Cluster {
    /// Install or upgrade the agent on the cluster of --context, and wait until it has connected
    #[command(
        after_help = "The agent runs the hub's image, unless you name one. A flag that is left out keeps the value of the last run.

Examples:
  pennant cluster join edge-1 --context edge-1
  pennant cluster join edge-1 --context edge-1 --hub-url https://hub.example.com:8443 --host-network"
    )]
    Join(Box<Join>),
    /// Remove the agent from the cluster of --context, and the cluster from the hub; workloads stay, unless you purge
    #[command(after_help = "Example:\n  pennant cluster leave edge-1 --context edge-1")]
    Leave(Leave),
    /// List the clusters and their agents
    #[command(after_help = "Example:\n  pennant cluster list -o wide")]
    List(Output),
    /// Detach a cluster and delete its works from the hub; what runs on it stays
    #[command(
        after_help = "Examples:\n  pennant cluster remove edge-1\n  pennant cluster remove edge-1 --orphans"
    )]
    Remove(RemoveCluster),
}

#[derive(Args)]
pub struct RemoveCluster {
    /// The cluster
    #[arg(value_parser = label)]
    pub cluster: String,

    /// Keep the cluster, and remove the works that its agent has and the hub does not
    #[arg(long)]
    pub orphans: bool,

    /// Leave the orphans' objects running
    #[arg(long, requires = "orphans")]
    pub keep: bool,

    /// Don't ask
    #[arg(short, long)]
    pub yes: bool,

    /// How long to wait for the hub and the agent
    #[arg(long, env = "PENNANT_TIMEOUT", default_value = "5m", value_parser = duration, value_name = "TIME")]
    pub timeout: SignedDuration,
}

#[derive(Args)]
pub struct Ui {
    /// The port on 127.0.0.1; 0 picks a free one
    #[arg(long, env = "PENNANT_PORT", default_value = "8484")]
    pub port: u16,
}

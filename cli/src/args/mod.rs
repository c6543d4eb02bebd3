//! Commands and flags.

mod backup;
mod debug;
mod import;
mod install;

use std::path::PathBuf;

use clap::{
    ArgGroup, Args, Parser, Subcommand, ValueEnum,
    builder::{PossibleValue, PossibleValuesParser, TypedValueParser},
};
use jiff::SignedDuration;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector;
use pennant_api::{Side, instance::Instance, names, options::Tool, text::duration};

pub use self::{backup::*, debug::*, import::*, install::*};
use crate::selector;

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
#[command(next_help_heading = "Connection")]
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

    /// Namespace that the agent runs in
    #[arg(long, global = true, env = "PENNANT_AGENT_NAMESPACE", default_value = names::DEFAULT_NAMESPACE, value_parser = label, value_name = "NAME")]
    pub agent_namespace: String,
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
    Deploy(Box<Deploy>),
    /// Delete a work or an Addon, and what it applied
    #[command(
        after_help = "Examples:\n  pennant remove logging --cluster edge-1\n  pennant remove cert-manager --all-clusters --keep"
    )]
    Remove(Remove),
    /// Print what an Addon gives one cluster
    #[command(after_help = "Example:\n  pennant render cert-manager --cluster edge-1")]
    Render(Render),
    /// Follow and steer an Addon's rollout
    #[command(
        subcommand,
        after_help = "Examples:\n  pennant rollout status cert-manager\n  pennant rollout undo cert-manager"
    )]
    Rollout(Rollout),
    /// Show clusters and works, or one work in full
    #[command(after_help = "Examples:
  pennant status --watch
  pennant status logging --cluster edge-1
  pennant status --local")]
    Status(Status),
    /// Say what keeps a work from being Ready and current on a cluster
    #[command(after_help = "Example:\n  pennant why logging --cluster edge-1")]
    Why(Why),
    /// Print the logs of a work's pods, through its agent
    #[command(after_help = "Examples:
  pennant logs logging --cluster edge-1 -f
  pennant logs logging --cluster edge-1 --previous -c collector")]
    Logs(Logs),
    /// Stop the agent from writing, so that you can edit by hand
    #[command(after_help = "Examples:
  pennant pause logging --cluster edge-1 --for 2h --reason 'chasing a leak'
  pennant pause logging --all-clusters
  pennant pause --cluster edge-1
  pennant pause logging --local")]
    Pause(Pause),
    /// Show hand edits, and the hub's changes that are waiting
    #[command(
        after_help = "It exits with 0 if nothing differs, 1 if something does, and 2 on an error.

Examples:
  pennant diff logging --cluster edge-1
  pennant diff logging --local --discarded"
    )]
    Diff(Diff),
    /// Change one object in $EDITOR, and store the change as a patch for this cluster
    #[command(
        after_help = "Example:\n  pennant edit logging --cluster edge-1 deploy/collector --reason 'more logs'"
    )]
    Edit(Edit),
    /// Lift a pause, and discard or keep the edits made under it
    #[command(after_help = "Examples:
  pennant resume logging --cluster edge-1
  pennant resume logging --cluster edge-1 --keep
  pennant resume logging --local --keep")]
    Resume(Resume),
    /// List every pause and patch: who, why, and until when
    #[command(after_help = "Example:\n  pennant pauses -o wide")]
    Pauses(Pauses),
    /// Serve a read-only dashboard on this machine
    #[command(after_help = "Example:\n  pennant ui --port 8484")]
    Ui(Ui),
    /// Put the hub on this cluster, or upgrade it
    #[command(
        subcommand,
        after_help = "Example:\n  pennant install hub --image registry.example.com/pennant:0.1.0 --service-type LoadBalancer"
    )]
    Install(Install),
    /// Take the hub off this cluster
    #[command(subcommand, after_help = "Example:\n  pennant uninstall hub")]
    Uninstall(Uninstall),
    /// Find what is wrong with the hub or the agent on a cluster, and say what to do
    #[command(after_help = "It exits with 1 if it finds a fault.

Examples:
  pennant doctor
  pennant doctor --context edge-1 --hub-context management")]
    Doctor(Doctor),
    /// Add, list and remove clusters
    #[command(
        subcommand,
        after_help = "Examples:\n  pennant cluster join edge-1 --context edge-1\n  pennant cluster list\n  pennant cluster remove edge-1"
    )]
    Cluster(Cluster),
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
    Backup(Backup),
    /// Fill a new hub from a backup; every cluster comes back paused
    #[command(after_help = "Example:\n  pennant restore hub.backup --identity key.txt")]
    Restore(Restore),
    /// Print another tool's objects as Pennant's; it changes nothing
    #[command(
        subcommand,
        after_help = "Example:\n  pennant import ocm -f addon/ > pennant.yaml"
    )]
    Import(Import),
    /// Print the CRDs for a managed cluster, or the CRDs and admission policies for the hub
    #[command(after_help = "Example:\n  pennant crds hub | kubectl apply --server-side -f -")]
    Crds {
        #[arg(value_parser = side())]
        side: Side,
    },
    /// Print a completion script for a shell
    #[command(after_help = "Example:\n  source <(pennant completion bash)")]
    Completion { shell: clap_complete::Shell },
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
    #[arg(long, env = "PENNANT_TTL", default_value = "24h", value_parser = lifetime, value_name = "TIME")]
    pub ttl: SignedDuration,

    /// Let it take the name from a cluster that has it, and rename a cluster that has had another
    #[arg(long)]
    pub replace: bool,
}

#[derive(Clone, Copy, ValueEnum)]
pub enum Format {
    Yaml,
    Json,
}

#[derive(Args)]
#[command(group(ArgGroup::new("where").args(["cluster", "selector", "all_clusters"]).required(true)))]
#[command(group(ArgGroup::new("what").args(["filename", "kustomize", "chart", "empty"]).required(true).multiple(true)))]
pub struct Deploy {
    /// The name of the work or the Addon
    #[arg(value_parser = work_name)]
    pub name: String,

    /// A file, a directory of .yaml, .yml and .json files, or - for standard input
    #[arg(short, long, num_args = 1.., value_name = "PATH")]
    pub filename: Vec<PathBuf>,

    /// Read the directories of -f with their subdirectories
    #[arg(short = 'R', long, requires = "filename", conflicts_with_all = ["kustomize", "chart", "empty"])]
    pub recursive: bool,

    /// A directory with a kustomization
    #[arg(short, long, value_name = "DIR", conflicts_with = "filename")]
    pub kustomize: Option<PathBuf>,

    /// A Helm chart: a folder, an archive, https://REPOSITORY/NAME or oci://REGISTRY/PATH/NAME
    #[arg(long, value_name = "REF", conflicts_with_all = ["filename", "kustomize", "empty", "cluster"])]
    pub chart: Option<String>,

    /// The version of a chart from a repository
    #[arg(long, requires = "chart", value_name = "VERSION")]
    pub version: Option<String>,

    /// A file of values for the chart; later ones win [default: the Addon's current values]
    #[arg(long, requires = "chart", value_name = "FILE")]
    pub values: Vec<PathBuf>,

    /// One value, as in image.tag=v2; it goes on top of the others
    #[arg(long, requires = "chart", value_name = "KEY=VALUE")]
    pub set: Vec<String>,

    /// As --set, and the value stays text
    #[arg(long, requires = "chart", value_name = "KEY=VALUE")]
    pub set_string: Vec<String>,

    /// As --set, with the text of a file for the value
    #[arg(long, requires = "chart", value_name = "KEY=FILE")]
    pub set_file: Vec<String>,

    /// Allow input with no objects, which removes everything that the work applied
    #[arg(long)]
    pub empty: bool,

    /// Make a work for this one cluster
    #[arg(long, value_parser = label)]
    pub cluster: Option<String>,

    /// Make an Addon for the clusters with these labels, as in 'env=prod,zone in (a,b)'
    #[arg(short = 'l', long, value_parser = selector::parse)]
    pub selector: Option<LabelSelector>,

    /// Make an Addon for every cluster
    #[arg(long)]
    pub all_clusters: bool,

    /// Namespace for objects that name none [default: the current one, else default]
    #[arg(short, long, value_parser = label)]
    pub namespace: Option<String>,

    /// The agent instance that is to run it [default: the current one, else default]
    #[arg(long, value_name = "NAME")]
    pub instance: Option<Instance>,

    /// Create it paused, so that `pennant diff` shows what would change before anything does
    #[arg(long, conflicts_with = "wait")]
    pub paused: bool,

    /// Take its objects over from this tool, so that removing the tool deletes nothing
    #[arg(long, ignore_case = true, value_name = "TOOL", value_parser = tool())]
    pub adopt: Option<Tool>,

    /// Wait until it is Ready, and fail if it stalls
    #[arg(long, conflicts_with = "dry_run")]
    pub wait: bool,

    /// How long to wait
    #[arg(long, env = "PENNANT_TIMEOUT", default_value = "5m", value_parser = duration, value_name = "TIME")]
    pub timeout: SignedDuration,

    /// Check everything and write nothing; for an Addon, list the clusters that would change
    #[arg(long)]
    pub dry_run: bool,

    /// Print the ManifestWork or the Addon
    #[arg(short, long, value_name = "FORMAT")]
    pub output: Option<Format>,
}

#[derive(Args)]
pub struct Render {
    /// The Addon's name
    #[arg(value_parser = work_name)]
    pub name: String,

    /// The cluster to render it for
    #[arg(long, env = "PENNANT_CLUSTER", value_parser = label)]
    pub cluster: String,

    /// Render this revision, in place of the spec
    #[arg(long, value_name = "NUMBER")]
    pub revision: Option<i64>,
}

#[derive(Subcommand)]
pub enum Rollout {
    /// Show progress until the rollout is over; fail on a stall or a timeout
    Status {
        #[command(flatten)]
        addon: Named,
        /// How long to wait
        #[arg(long, env = "PENNANT_TIMEOUT", default_value = "1h", value_parser = duration, value_name = "TIME")]
        timeout: SignedDuration,
    },
    /// List the last ten revisions
    History(Named),
    /// Take back the last change to the spec: go back to the last good revision, or the earlier selector
    Undo {
        #[command(flatten)]
        addon: Named,
        /// Go back to this revision instead
        #[arg(long, value_name = "NUMBER")]
        to_revision: Option<i64>,
    },
    /// Pass the current stage now
    Promote(Named),
    /// Lift a halt, and try the same revision again
    Retry(Named),
    /// Let the removals that are held go ahead, asking first at a terminal
    Approve {
        #[command(flatten)]
        addon: Named,
        /// Don't ask
        #[arg(short, long)]
        yes: bool,
    },
}

#[derive(Args)]
pub struct Named {
    /// The Addon's name
    #[arg(value_parser = work_name)]
    pub name: String,
}

#[derive(Args)]
#[command(group(ArgGroup::new("where").args(["cluster", "all_clusters"]).required(true)))]
pub struct Remove {
    /// The name of the work or the Addon
    #[arg(value_parser = work_name)]
    pub name: String,

    /// Delete the work on this cluster
    #[arg(long, value_parser = label)]
    pub cluster: Option<String>,

    /// Delete the Addon, asking first at a terminal
    #[arg(long)]
    pub all_clusters: bool,

    /// Leave its objects running
    #[arg(long)]
    pub keep: bool,

    /// Don't ask
    #[arg(short, long)]
    pub yes: bool,

    /// How long to wait for the agent
    #[arg(long, env = "PENNANT_TIMEOUT", default_value = "5m", value_parser = duration, value_name = "TIME")]
    pub timeout: SignedDuration,
}

fn side() -> impl TypedValueParser<Value = Side> {
    let sides = [
        PossibleValue::new("hub").help("The management cluster"),
        PossibleValue::new("agent").help("A managed cluster"),
    ];
    PossibleValuesParser::new(sides).map(|name| {
        if name == "hub" {
            Side::Hub
        } else {
            Side::Agent
        }
    })
}

fn tool() -> impl TypedValueParser<Value = Tool> {
    PossibleValuesParser::new(["helm", "ocm"]).map(|name| {
        if name.eq_ignore_ascii_case("helm") {
            Tool::Helm
        } else {
            Tool::Ocm
        }
    })
}

fn label(text: &str) -> Result<String, &'static str> {
    (names::is_label(text).then(|| text.to_owned()))
        .ok_or("use at most 63 lower-case letters, digits and hyphens")
}

fn work_name(text: &str) -> Result<String, &'static str> {
    (names::is_work_name(text).then(|| text.to_owned()))
        .ok_or("use at most 63 lower-case letters, digits, hyphens and dots")
}

fn lifetime(text: &str) -> Result<SignedDuration, &'static str> {
    Some(duration(text)?)
        .filter(SignedDuration::is_positive)
        .ok_or("it would end at once; use a time above zero")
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

    fn deploy(flags: &str) -> Result<Box<Deploy>, clap::Error> {
        let line = format!("pennant deploy a --all-clusters {flags}");
        match Cli::try_parse_from(line.split(' '))?.command {
            Command::Deploy(args) => Ok(args),
            _ => panic!("{line} is another command"),
        }
    }

    #[test]
    fn deploy_refuses_recursive_without_a_filename() {
        assert!(deploy("-R -f dir").unwrap().recursive);
        for source in ["-k dir", "--chart dir", "--empty"] {
            assert!(deploy(source).is_ok(), "{source}");
            let error = deploy(&format!("-R {source}")).err().unwrap();
            assert!(error.to_string().contains("--recursive"), "{error}");
        }
    }

    #[test]
    fn adopt_takes_a_tool_in_any_case() {
        for (name, tool) in [
            ("helm", Tool::Helm),
            ("Helm", Tool::Helm),
            ("ocm", Tool::Ocm),
            ("OCM", Tool::Ocm),
        ] {
            let args = deploy(&format!("--empty --adopt {name}")).unwrap();
            assert_eq!(args.adopt, Some(tool), "{name}");
        }
        assert!(deploy("--empty --adopt flux").is_err());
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

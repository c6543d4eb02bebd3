//! `pennant token`.

use anyhow::{Result, ensure};
use clap::{Args, Subcommand};
use jiff::{SignedDuration, Timestamp};
use pennant_api::{
    names, text,
    token::{Grant, Group, MAX_CLUSTERS, TokenState},
};
use pennant_runtime::paths;
use serde_json::json;

use crate::{
    client::ClusterClient,
    flags::{label, lifetime},
    ops::token,
    output, selector,
};

#[derive(Subcommand)]
pub enum TokenCommand {
    /// Print a token that lets one agent join, or with --group many new clusters
    #[command(after_help = "Examples:
  pennant token create edge-1 > edge-1.token
  pennant token create --group stores --max 300 --label env=prod --ttl 30d > stores.token")]
    Create(CreateTokenArgs),
    /// List the tokens, and how far each is used
    List,
    /// Delete a token, or all of a group's. The clusters that have joined stay
    #[command(after_help = "Example:\n  pennant token revoke stores")]
    Revoke {
        /// A token's ID, or a group's name
        #[arg(value_parser = label)]
        name: String,
    },
}

#[derive(Args)]
pub struct CreateTokenArgs {
    /// The cluster that the agent will be; its ManagedCluster is created if need be
    #[arg(value_parser = label, required_unless_present = "group", conflicts_with = "group")]
    pub cluster: Option<String>,

    /// Make a token for new clusters, each under its agent's --cluster-name
    #[arg(long, value_parser = label, value_name = "NAME", requires = "max")]
    pub group: Option<String>,

    /// How many clusters the group's token can enrol
    #[arg(long, requires = "group", value_name = "NUMBER", value_parser = clap::value_parser!(u16).range(1..=MAX_CLUSTERS as i64))]
    pub max: Option<u16>,

    /// A label for each cluster of the group
    #[arg(long, requires = "group", value_name = "KEY=VALUE", value_parser = cluster_label)]
    pub label: Vec<(String, String)>,

    /// How long the token can be used
    #[arg(long, env = "PENNANT_TTL", default_value = "24h", value_parser = lifetime, value_name = "TIME")]
    pub ttl: SignedDuration,

    /// Let it take the name from a cluster that has it, and rename a cluster that has had another
    #[arg(long, conflicts_with = "group")]
    pub replace: bool,
}

fn cluster_label(text: &str) -> Result<(String, String), &'static str> {
    let parsed = selector::parse(text)
        .ok()
        .filter(|it| it.match_expressions.is_none());
    let mut all = parsed.and_then(|it| it.match_labels).unwrap_or_default();
    match all.pop_first().filter(|_| all.is_empty()) {
        Some((key, _)) if key.starts_with("pennant.dev/") => {
            Err("the hub sets the labels of pennant.dev/")
        }
        found => found.ok_or("expected KEY=VALUE"),
    }
}

pub async fn run(hub: &ClusterClient, command: &TokenCommand) -> Result<()> {
    match command {
        TokenCommand::Create(args) => {
            let expires = Timestamp::now().checked_add(args.ttl)?;
            match &args.cluster {
                Some(name) => create(hub, name, expires, args.replace).await,
                None => create_for_group(hub, args, expires).await,
            }
        }
        TokenCommand::List => list(hub).await,
        TokenCommand::Revoke { name } => revoke(hub, name).await,
    }
}

async fn create(hub: &ClusterClient, name: &str, expires: Timestamp, replace: bool) -> Result<()> {
    let token = token::issue(hub, name, expires, replace).await?;
    output::note(&format!(
        "The token lets one agent join as {name}, until {expires:.0}."
    ));
    if !replace && !hub.cluster(name).await?.spec.enrolled_keys.is_empty() {
        output::note(&format!(
            "{name} has joined already, so only that same cluster can use it. For another, pass --replace."
        ));
    }
    output::print(&token.reveal())
}

async fn create_for_group(
    hub: &ClusterClient,
    args: &CreateTokenArgs,
    expires: Timestamp,
) -> Result<()> {
    let group = Group {
        name: args.group.clone().unwrap_or_default(),
        max: args.max.unwrap_or_default().into(),
        labels: args.label.iter().cloned().collect(),
        joined: Default::default(),
    };
    let clusters = text::count(group.max, "new cluster");
    let token = token::issue_for_group(hub, group, expires).await?;
    output::note(&format!(
        "The token lets {clusters} join, until {expires:.0}."
    ));
    output::print(&token.reveal())
}

async fn list(hub: &ClusterClient) -> Result<()> {
    let all = token::list(hub).await?;
    if all.is_empty() {
        return output::print("There are no tokens.");
    }
    let rows = all.into_iter().map(|(id, record)| {
        let (subject, used, max, labels) = match record.grant {
            Grant::Cluster(it) => (
                it.cluster,
                usize::from(it.used != TokenState::Fresh),
                1,
                [].into(),
            ),
            Grant::Group(it) => (
                format!("group {}", it.name),
                it.joined.len(),
                it.max,
                it.labels,
            ),
        };
        let labels = Vec::from_iter(labels.iter().map(|(key, value)| format!("{key}={value}")));
        let expires = match record.expires.duration_since(Timestamp::now()) {
            left if left.is_positive() => format!("in {}", output::age(left)),
            _ => "expired".to_owned(),
        };
        [
            id,
            subject,
            format!("{used}/{max}"),
            expires,
            labels.join(","),
        ]
    });
    output::print(&output::table(
        ["ID", "FOR", "USED", "EXPIRES", "LABELS"],
        rows,
    ))
}

async fn revoke(hub: &ClusterClient, name: &str) -> Result<()> {
    let mut all = token::list(hub).await?;
    all.retain(|(id, it)| id == name || matches!(&it.grant, Grant::Group(it) if it.name == name));
    ensure!(
        !all.is_empty(),
        "there is no token or group {name}; `pennant token list` lists them"
    );
    for (id, _) in &all {
        let secret = format!("{}{id}", names::prefix::TOKEN);
        (hub.delete(&paths::secret_path(&hub.namespace, &secret), &json!({}))).await?;
    }
    let tokens = text::count(all.len(), "token");
    output::print(&format!(
        "Revoked {tokens}. The clusters that have joined stay."
    ))
}

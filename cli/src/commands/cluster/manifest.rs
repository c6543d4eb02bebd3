//! `pennant cluster manifest`.

use std::path::PathBuf;

use anyhow::{Context, Result};
use clap::Args;
use jiff::{SignedDuration, Timestamp};
use pennant_api::{Side, instance::Instance, token::Token};
use serde_json::json;

use super::agent_flags::{self, AgentArgs};
use crate::{
    flags::{Connection, label, lifetime},
    ops::{
        install::{Installation, objects, settings::AgentSettings},
        token,
    },
    output,
};

#[derive(Args)]
pub struct ManifestArgs {
    /// The name that the cluster gets on the hub [default with a group's token: the group's name
    /// and the start of the cluster's ID]
    #[arg(value_parser = label, required_unless_present = "token_file")]
    pub cluster: Option<String>,

    /// Use the token in this file, such as a group's, and make no new one
    #[arg(long, value_name = "FILE")]
    pub token_file: Option<PathBuf>,

    /// How long a new token can be used
    #[arg(long, default_value = "24h", value_parser = lifetime, value_name = "TIME", conflicts_with = "token_file")]
    pub ttl: SignedDuration,

    #[command(flatten)]
    pub agent: AgentArgs,
}

pub async fn run(connection: &Connection, args: &ManifestArgs) -> Result<()> {
    // With a token, an image and an address, it needs no kubeconfig.
    let hub = async || Installation::connect(connection, Side::Hub).await;
    let mut settings = AgentSettings::default().with(&args.agent)?;
    let image = match &settings.pod.image {
        Some(image) => image.clone(),
        None => agent_flags::image_of(&hub().await?).await?,
    };
    let url = match &settings.hub_url {
        Some(url) => url.clone(),
        None => agent_flags::outside_url(&hub().await?).await?,
    };
    let token: Token = match &args.token_file {
        Some(path) => {
            let read = || anyhow::Ok(std::fs::read_to_string(path)?.parse()?);
            read().with_context(|| format!("cannot use {}", path.display()))?
        }
        None => {
            let (name, expires) = (
                args.cluster.as_deref(),
                Timestamp::now().checked_add(args.ttl)?,
            );
            token::issue(&*hub().await?, name.unwrap_or_default(), expires, false).await?
        }
    };
    (settings.token_id, settings.cluster_name) = (Some(token.id.clone()), args.cluster.clone());
    let (namespace, instance) = (&connection.agent_namespace, Instance::default());
    let mut all =
        vec![json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": namespace}})];
    all.extend(objects::with_keep_policy(Side::Agent.crds()));
    all.push(objects::token(namespace, &instance, &token));
    all.extend(objects::agent(
        namespace, &instance, &image, &url, &settings,
    )?);
    output::note("The output has a join token, so keep it secret.");
    output::yaml(&all)
}

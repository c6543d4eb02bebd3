//! `pennant kubectl`.

use std::{ffi::OsString, process::ExitCode};

use anyhow::Result;
use clap::Args;
use pennant_api::session;
use rustix::process::Signal;
use tokio::process::Command;

use crate::{
    client::ClusterClient,
    flags::WorkArgs,
    ops::{child, tunnel::Tunnel},
};

#[derive(Args)]
pub struct KubectlArgs {
    #[command(flatten)]
    pub work: WorkArgs,

    /// The arguments for kubectl
    #[arg(
        trailing_var_arg = true,
        allow_hyphen_values = true,
        required = true,
        value_name = "ARGS"
    )]
    pub arguments: Vec<OsString>,
}

pub async fn run(hub: &ClusterClient, args: &KubectlArgs) -> Result<ExitCode> {
    let tunnel = Tunnel::open(hub, &args.work, session::LONGEST, None).await?;
    let mut kubectl = Command::new("kubectl");
    tunnel.configure(kubectl.args(&args.arguments));
    Ok(child::run(&mut kubectl, Signal::TERM).await?.exit_code())
}

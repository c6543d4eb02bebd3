//! The flags and value parsers that several commands share.

use std::path::PathBuf;

use clap::{Args, ValueEnum};
use jiff::SignedDuration;
use pennant_api::{names, text::duration};

use crate::output::Format;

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

/// How to print what is otherwise a table.
#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum ListFormat {
    Json,
    Yaml,
    /// More columns, and nothing cut short
    Wide,
}

#[derive(Args)]
pub struct OutputArgs {
    /// Print data, or a wider table
    #[arg(short, long, value_name = "FORMAT")]
    output: Option<ListFormat>,
}

impl OutputArgs {
    pub fn data(&self) -> Option<Format> {
        match self.output? {
            ListFormat::Json => Some(Format::Json),
            ListFormat::Yaml => Some(Format::Yaml),
            ListFormat::Wide => None,
        }
    }

    pub fn is_wide(&self) -> bool {
        self.output == Some(ListFormat::Wide)
    }
}

/// One work, through the hub.
#[derive(Args)]
pub struct WorkArgs {
    /// The name of the work or the Addon
    #[arg(value_parser = work_name)]
    pub name: String,

    /// The cluster
    #[arg(long, env = "PENNANT_CLUSTER", value_parser = label)]
    pub cluster: String,
}

pub fn label(text: &str) -> Result<String, &'static str> {
    (names::is_label(text).then(|| text.to_owned()))
        .ok_or("use at most 63 lower-case letters, digits and hyphens")
}

pub fn work_name(text: &str) -> Result<String, &'static str> {
    (names::is_work_name(text).then(|| text.to_owned()))
        .ok_or("use at most 63 lower-case letters, digits, hyphens and dots")
}

pub fn lifetime(text: &str) -> Result<SignedDuration, &'static str> {
    Some(duration(text)?)
        .filter(SignedDuration::is_positive)
        .ok_or("it would end at once; use a time above zero")
}

//! `pennant import ocm`, which converts Open Cluster Management's (OCM's) objects to Pennant's.
//!
//! Only this file and `ocm_hub` do I/O. The other modules read their input through `fields`, which
//! reports every unread field, so that none is silently dropped.

mod addon;
mod catalog;
mod config;
mod convert;
mod decorate;
mod draft;
mod fields;
mod groups;
mod metadata;
mod ocm_hub;
mod placement;
mod report;
mod rollout;
mod schema;
mod template;
mod terms;
#[cfg(test)]
mod tests;
mod work;

use std::{path::PathBuf, process::ExitCode};

use anyhow::{Result, ensure};
use clap::{Args, Subcommand};
use pennant_api::text::{count, printable};

use self::report::Level;
use crate::{flags::Connection, input, output};

/// The exit code for an incomplete conversion. 1 means an error, and 2 a wrong flag.
const INCOMPLETE: u8 = 3;

#[derive(Subcommand)]
pub enum ImportCommand {
    /// Convert Open Cluster Management's objects, from files or from its hub
    #[command(
        after_help = "It exits with 0 if all is carried over, 3 if standard error lists something that is not, and 1 on an error.

Examples:
  pennant import ocm -f addon/ > pennant.yaml
  pennant import ocm --context ocm-hub --paused > pennant.yaml"
    )]
    Ocm(ImportOcmArgs),
}

#[derive(Args)]
pub struct ImportOcmArgs {
    /// A file, a directory of .yaml, .yml and .json files, or - for standard input [default: read the kubeconfig's cluster]
    #[arg(short, long, num_args = 1.., value_name = "PATH")]
    pub filename: Vec<PathBuf>,

    /// Read the directories of -f with their subdirectories
    #[arg(short = 'R', long, requires = "filename")]
    pub recursive: bool,

    /// Make every work start paused, so that `pennant diff` shows what it would change
    #[arg(long)]
    pub paused: bool,
}

pub async fn run(connection: &Connection, args: &ImportOcmArgs) -> Result<ExitCode> {
    let input = match args.filename.is_empty() {
        true => ocm_hub::read(connection).await?,
        false => input::read_files(&args.filename, args.recursive)?,
    };
    ensure!(!input.is_empty(), "the input has no objects");
    let (objects, remarks) = convert::all(input, args.paused)?;

    if !objects.is_empty() {
        let mut text = String::new();
        for object in &objects {
            text += &format!("---\n{}", output::to_yaml(object)?);
        }
        // Printing trims trailing whitespace, so a last comment protects that of the last value.
        output::print(&format!("{text}# Converted by `pennant import ocm`."))?;
    }
    for remark in &remarks {
        output::note(&printable(&remark.to_string()));
    }
    let listed = remarks.iter().filter(|r| r.level > Level::Note).count();
    let printed = count(objects.len(), "object");
    if listed == 0 {
        output::note(&format!("{printed} printed; all is carried over"));
        return Ok(ExitCode::SUCCESS);
    }
    let listed = count(listed, "item");
    output::note(&format!("{printed} printed; {listed} not carried over"));
    Ok(ExitCode::from(INCOMPLETE))
}

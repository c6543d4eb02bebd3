//! `pennant diff`.

use std::process::ExitCode;

use anyhow::{Result, bail};
use clap::Args;
use jiff::Timestamp;
use pennant_api::text;
use pennant_runtime::request::Query;

use crate::{
    flags::{Connection, work_name},
    ops::{
        diff::{self, show},
        query,
        target::{Target, TargetArgs},
    },
    output::{self, Format},
};

#[derive(Args)]
pub struct DiffArgs {
    /// The work's name
    #[arg(value_parser = work_name)]
    pub name: String,

    #[command(flatten)]
    pub target: TargetArgs,

    /// Show the edits that the last resume discarded
    #[arg(long)]
    pub discarded: bool,

    /// Print it as data
    #[arg(short, long, value_name = "FORMAT")]
    pub output: Option<Format>,
}

pub async fn run(connection: &Connection, args: &DiffArgs) -> Result<ExitCode> {
    let client = &args.target.connect(connection).await?;
    let target = Target::of(&args.target)?;
    let work = target.work(client, &args.name).await?;
    let diff = match args.discarded {
        true => diff::combine(query::send(client, &target, &args.name, &Query::Discarded).await?),
        false => diff::fetch(client, &target, &work).await?,
    };
    match args.output {
        Some(format) => output::data(format, &diff)?,
        None if args.discarded => {
            let sections = [
                ("Discarded by the last resume", &diff.edits),
                (
                    "Hand edits to the ManifestWork that its Addon last discarded",
                    &diff.work_edits,
                ),
            ];
            let lines = sections
                .into_iter()
                .flat_map(|(title, edits)| show::section(title, edits, Timestamp::now()));
            diff::print(&Vec::from_iter(lines))?
        }
        None => diff::print(&show::all(&diff, Timestamp::now()))?,
    }
    if !diff.errors.is_empty() {
        bail!("the diff is not whole: {}", text::first_of(&diff.errors));
    }
    Ok(ExitCode::from(u8::from(!diff.is_empty())))
}
